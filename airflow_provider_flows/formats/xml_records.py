"""Finds the records in XML, which writes a list of one as a single element, and an empty list as nothing at all."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, cast

import msgspec

from airflow_provider_flows.errors import ConfigError, DataError
from airflow_provider_flows.formats.base import NamedStream, NumberedBatch, numbered_records
from airflow_provider_flows.formats.exact_json import decode_shallow, elements_of, encode, is_array, members_of
from airflow_provider_flows.formats.expressions import (
    MISSING,
    Expression,
    JsonPath,
    as_jmespath,
    compile_expression,
    follow,
    replace_at,
)
from airflow_provider_flows.formats.headers import FieldNames
from airflow_provider_flows.formats.json import records_in
from airflow_provider_flows.formats.options import FormatOptions
from airflow_provider_flows.formats.tabular import STATED_DECIMAL_COMMA
from airflow_provider_flows.formats.xml import Value, XmlParser
from airflow_provider_flows.normalize.batches import ALL_TEXT, ELEMENT_TEXT, CellFormat, Records, cell_type
from airflow_provider_flows.normalize.naming import Path

#: The elements that stand beside records, and so are no sign of a misspelt path when the records are absent.
_BESIDE_RECORDS = re.compile(
    r"\w*(meta|pag|link|status|header|summary|info|error|warning)\w*|author|image|generator|owner", re.IGNORECASE
)
_NAME = re.compile(r"[^\W\d][\w.-]*")


class SoapFault(NamedTuple):
    code: str
    message: str

    @property
    def blames_request(self) -> bool:
        return bool(re.match(r"(\w[\w.-]*:)?(Client|Sender|VersionMismatch|MustUnderstand)", self.code))

    def __str__(self) -> str:
        return f"a SOAP fault ({self.code}): {self.message}"


class XmlRecords:
    """One document, read for a `records` expression. Go through `streamed()`, and then ask for the `document`.

    :param may_stream: If false, the records stay in the document even where `records` is a plain path.
    """

    def __init__(self, file: NamedStream, options: FormatOptions, *, may_stream: bool = True) -> None:
        self.types = text_types(options)
        self._expression = compile_expression(options.records or "@")
        path = self._expression.path
        may_hide_fault = path in (("Envelope",), ("Envelope", "Body"))
        streams = may_stream and self._expression.is_path and all(map(_is_name, path)) and not may_hide_fault
        self._parser = XmlParser(file, options.encoding, list(map(str, path)) if streams else ())

    def streamed(self) -> Iterator[NumberedBatch]:
        count = 0
        for values in self._parser.records():
            # An element without any content is how some writers say that a list is empty.
            records = elements_of(msgspec.Raw(encode([value for value in values if value is not None])))
            yield numbered_records(Records(records, types=self.types), count)
            count += len(records)

    def document(self) -> Value:
        """Return the tree, with a list wherever the expression expects one."""
        document = _with_absent_list(self._parser.document, self._expression.path)
        return cast(Value, with_lists_for(document, self._expression))


def read_xml(file: NamedStream, options: FormatOptions, names: FieldNames) -> Iterator[NumberedBatch]:
    if not file.stream.read(1):
        return
    xml = XmlRecords(file, options)
    yield from xml.streamed()
    document = xml.document()
    if fault := soap_fault(document):
        raise DataError(f"{file.name} holds {fault}")
    if not options.records:
        raise ConfigError(f"{file.name} is XML. {records_advice(document)}")
    records = records_in(document, options.records)
    if records is None:
        raise DataError(f"{file.name} has no records at {options.records!r}. {records_advice(document)}")
    yield numbered_records(Records(records, types=xml.types))


def text_types(options: FormatOptions) -> Mapping[Path, str]:
    """Return the `Records.types` with which all text is typed as the cells of a CSV file are."""
    return {ALL_TEXT: cell_type(CellFormat(STATED_DECIMAL_COMMA.get(options.decimal, "unlikely"), options.dayfirst))}


def soap_fault(document: object) -> SoapFault | None:
    """Return the fault in a SOAP 1.1 or 1.2 envelope, if it has one."""
    fault = members_of(follow(document, ("Envelope", "Body", "Fault")))
    if not fault:
        return None
    code = fault.get("faultcode") or members_of(fault.get("Code")).get("Value")
    message = fault.get("faultstring") or members_of(fault.get("Reason")).get("Text")
    detail = fault.get("detail") or fault.get("Detail")
    return SoapFault(_text_of(code), f"{_text_of(message)} {encode(detail).decode() if detail else ''}".strip())


def records_advice(document: Value) -> str:
    """Say which path is likeliest to lead to the records: that of the longest list, or else of the last object."""
    candidates = list(_candidates(document, ()))
    _, path = max(reversed(candidates), key=lambda each: each[0], default=(0, tuple(members_of(document))))
    return f"Set `records` to the element that is one row, such as records={as_jmespath(path)!r}."


def _candidates(value: Value, path: Path) -> Iterator[tuple[int, Path]]:
    if isinstance(value, list):
        yield len(value), path
    elif isinstance(value, dict):
        if path:
            yield 1, path
        for name, member in value.items():
            yield from _candidates(member, (*path, name))


def with_lists_for(document: object, expression: Expression) -> object:
    """Return the tree with a list wherever an expression's path takes an index, or leads to a loop."""

    def along(value: object, path: JsonPath) -> object:
        wants_list = isinstance(path[0], int) if path else expression.iterates_array
        if wants_list and not is_array(value) and decode_shallow(value) is not None:
            value = [value]
        inner = follow(value, path[:1]) if path else MISSING
        return value if inner is MISSING or inner is None else replace_at(value, path[:1], along(inner, path[1:]))

    return along(document, expression.path)


def _with_absent_list(value: object, path: JsonPath, is_root: bool = True) -> object:
    """Return the tree with an empty list at the end of a path, if no element is there."""
    if not path:
        return [] if value is None else value
    step, rest = path[0], path[1:]
    if isinstance(step, int) or not isinstance(value, dict | None):
        return value
    holder = value or {}
    if step in holder or not holder or not (rest or is_root or _has_other_records(holder, step)):
        return {**holder, step: _with_absent_list(holder.get(step), rest, is_root=False)}
    return value


def _has_other_records(holder: Mapping[str, Value], wanted: str) -> bool:
    """Tell a misspelt path from an empty list."""
    for name, value in holder.items():
        has_fields = isinstance(value, list) or (isinstance(value, dict) and ELEMENT_TEXT not in value)
        if name.lower() == wanted.lower() or (has_fields and not _BESIDE_RECORDS.fullmatch(name)):
            return True
    return False


def _is_name(step: str | int) -> bool:
    return isinstance(step, str) and bool(_NAME.fullmatch(step))


def _text_of(value: object) -> str:
    first = value[0] if isinstance(value, list) else value
    return str((first.get(ELEMENT_TEXT) if isinstance(first, dict) else first) or "")
