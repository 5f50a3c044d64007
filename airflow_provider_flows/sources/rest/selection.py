"""Finds the records in a decoded response, and notices one that reports an error in their place."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import Raw

from airflow_provider_flows.errors import ConfigError, DataError, TransientError, user_code
from airflow_provider_flows.formats.exact_json import (
    as_records,
    decode,
    decode_shallow,
    elements_of,
    encode,
    is_array,
    is_object,
    members_of,
)
from airflow_provider_flows.formats.expressions import MISSING, JsonPath, compile_expression, follow, replace_at
from airflow_provider_flows.formats.xml_records import records_advice
from airflow_provider_flows.sources.rest.client import RestClient
from airflow_provider_flows.sources.rest.content import HeldRows, StoredRows
from airflow_provider_flows.sources.rest.endpoint import Endpoint, RecordsFunction, qualified_name
from airflow_provider_flows.sources.rest.metadata import PaginationMetadata, body_hints, header_hints
from airflow_provider_flows.sources.rest.page import Page

_FAILURE_FLAGS: dict[str, list[object]] = {
    "ok": [False],
    "success": [False],
    "status": ["error", "fail", "failed", "failure"],
}
_USUAL_RECORDS_NAMES = {"data", "items", "records", "results", "rows", "value"}
_USUAL_ENVELOPE_NAME = re.compile(
    r"@.*|_?(links|meta)\w*|(error|next|prev|has|total|pag|status|message|detail|request|trace)\w*"
    r"|code|count|cursor|extensions|limit|object|offset|ok|per_?page|success|timestamp",
    re.IGNORECASE,
)
_XML_ERROR = re.compile(r"errors?|fault|err(or)?[-_]?(code|message|msg|text|description)", re.IGNORECASE)
_XML_REPORT = re.compile(r"message|code|details?|reason", re.IGNORECASE)


class _Selection(NamedTuple):
    """The records of a response, and the rows that they came from. The fields are those of `Page`."""

    records: Sequence[Raw]
    rows: Sequence[Raw]
    rows_path: JsonPath
    is_countable: bool


class RecordSelector:
    """Applies an endpoint's `records`, `records_key` and `fail_when`.

    :param raw: Whether records are stored whole, so that a response which looks like an envelope may be meant as one.
    """

    def __init__(self, client: RestClient, endpoint: Endpoint, *, raw: bool) -> None:
        self.client = client
        self.endpoint = endpoint
        self._raw = raw
        records = endpoint.records or "@"
        self._function = None if isinstance(records, str) else records
        self._expression = compile_expression(records if isinstance(records, str) else "@")
        is_whole = self._function is None and self._expression.is_path and not self._expression.path
        self._takes_whole_body = is_whole and not endpoint.records_key

    def keep_rows(self, page: Page, indexes: Sequence[int]) -> Page:
        """Return the page with only these rows, and the records that come from them."""
        if len(indexes) == len(page):
            return page
        if isinstance(page.content, HeldRows):
            return self._with_content(page, page.content.take(indexes))
        rows = [page.rows[index] for index in indexes]
        if page.records is page.rows or not rows:
            return replace(page, rows=rows, records=rows)
        names = list(members_of(follow(page.document, page.rows_path)))
        holder = {names[index]: page.rows[index] for index in indexes} if names else rows
        selection = self._select(replace(page, document=replace_at(page.document, page.rows_path, holder)))
        return replace(page, rows=rows, records=selection.records if selection else [])

    def read(self, page: Page) -> Page:
        """Return the page with its records, and with what it says about further pages."""
        if page.content is not None:
            page = self._with_content(page, page.content)
            self._check_for_errors(page)
            if page.is_xml:
                self._check_for_xml_errors(page, has_records=True)
            if len(page) == 1 and page.records and not page.types and _is_envelope(members_of(page.records[0])):
                self._check_for_errors(replace(page, document=page.records[0]))  # A report is valid JSON Lines too.
            envelopes = list(_envelopes(page.document, page.rows_path))
            hints = [*header_hints(page.headers), *body_hints(envelopes, search_all=True)]
            return replace(page, metadata=PaginationMetadata(hints, len(page), is_countable=True))
        self._check_for_errors(page)
        selection = self._select(page)
        if page.is_xml:
            self._check_for_xml_errors(page, has_records=bool(selection and selection.records))
        if selection is None:
            raise self._missing_records(page)
        top = members_of(page.document)
        is_one_record = bool(top) and self._takes_whole_body
        if is_one_record:
            self._refuse_envelope(page, top)
            may_be_envelope = "id" not in top and any(map(is_array, top.values()))
            envelopes = [top] if may_be_envelope else []
        elif self.endpoint.records_key and not selection.rows_path:
            envelopes = []  # Every member is a record, whatever its key.
        else:
            envelopes = list(_envelopes(page.document, selection.rows_path))
        hints = [*header_hints(page.headers), *body_hints(envelopes, search_all=not is_one_record)]
        return replace(
            page,
            records=selection.records,
            rows=selection.rows,
            rows_path=selection.rows_path,
            metadata=PaginationMetadata(hints, len(selection.rows), selection.is_countable),
        )

    def _with_content(self, page: Page, content: HeldRows | StoredRows) -> Page:
        """Put the rows that a format's reader found into the page's document."""
        if self.endpoint.records_key:
            raise ConfigError(f"`records_key` needs an object keyed by id, but {page.label} answered with a list.")
        if isinstance(content, StoredRows):
            return replace(page, rows=[content.summary])
        records = content.records
        document = replace_at(page.document, page.rows_path, records)
        types = {**(page.types or {}), **content.types}
        page = replace(page, content=content, document=document, types=types, rows=content.rows, records=records)
        if page.is_selected or not records:
            return page
        selection = self._select(page)
        if selection is None:
            raise self._missing_records(page)
        return replace(page, records=selection.records)

    def _select(self, page: Page) -> _Selection | None:
        """Return None if there are no records where they should be, which is not the same as an empty list."""
        if self._function:
            return _select_by_function(self._function, page)
        expression = self._expression
        target = follow(page.document, expression.path)
        if target is MISSING:
            return None
        result = expression.search(page.document)
        if self.endpoint.records_key and decode_shallow(result) not in (None, []):
            keyed = _keyed_records(result, self.endpoint.records_key, page)
            return _Selection(keyed, keyed, expression.path, is_countable=expression.is_path)
        records = result if expression.is_path and isinstance(result, list) else as_records(result)
        if result is None and (expression.path or self.endpoint.records_key) and target in (None, []):
            records = []
        if records is None or (expression.maps and not records and target):
            return None
        rows = _entries_of(target) if expression.iterates else records
        is_countable = (expression.maps or expression.filters) and not is_object(target)
        return _Selection(records, rows, expression.path, is_countable)

    def _check_for_errors(self, page: Page) -> None:
        """Raise if a response with a status of success reports an error."""
        top, fail_when = members_of(page.document), self.endpoint.fail_when
        if fail_when:
            if page.search(fail_when):
                raise self._reported_error(page, f"fail_when={fail_when!r} holds", page.document)
            return
        if page.is_xml:
            return
        name = self._error_member(top)
        if name:
            raise self._reported_error(page, f"it has `{name}`", top[name])
        name = self._failure_flag(top)
        if name:
            raise self._reported_error(page, f"`{name}` says so", top)

    def _check_for_xml_errors(self, page: Page, *, has_records: bool) -> None:
        """XML leaves out an empty list, so a response without records must not be taken for one if it has an error."""
        if self.endpoint.fail_when:
            return
        path = self._expression.path or tuple(members_of(page.document))
        for depth in range(len(path) + (not has_records)):
            members = members_of(follow(page.document, path[:depth]))
            others = {name: value for name, value in members.items() if path[depth : depth + 1] != (name,)}
            for name, value in others.items():
                if _reports_xml_error(name, decode_shallow(value), has_records=has_records):
                    raise self._reported_error(page, f"`{name}` says so", others)
            if not has_records and "message" in map(str.lower, others) and all(map(_XML_REPORT.fullmatch, others)):
                raise self._reported_error(page, "it has only a message; `fail_when` can say which are errors", others)

    def _error_member(self, top: Mapping[str, object]) -> str | None:
        """Return the member that reports an error, unless the response is a record or that member holds the records."""
        path = self._expression.path
        if self._takes_whole_body and (self.endpoint.records or not _is_envelope(top)):
            return None
        for name in ("errors", "error"):
            is_set = decode_shallow(top.get(name)) and path[:1] != (name,)
            if is_set and (name == "errors" or not path or not self._has_records(top)):
                return name
        return None

    def _failure_flag(self, top: Mapping[str, object]) -> str | None:
        """Return the member by which an empty envelope says that it failed. A record's own status is data."""
        if "id" in top or self._has_records(top):
            return None
        return next((name for name, failed in _FAILURE_FLAGS.items() if decode_shallow(top.get(name)) in failed), None)

    def _has_records(self, top: Mapping[str, object]) -> bool:
        if self._function:
            return any(_entries_of(value) for _, value in _containers(top, ()) if is_array(value))
        target = follow(top, self._expression.path)
        return target is not MISSING and bool(target)

    def _refuse_envelope(self, page: Page, top: Mapping[str, object]) -> None:
        if self.endpoint.records or self._raw or not _is_envelope(top):
            return
        for name, value in top.items():
            if name.lower() in _USUAL_RECORDS_NAMES and is_array(value):
                raise ConfigError(
                    f"{page.label} answered with an envelope. Set records={name!r} for a row from each element, "
                    "or records='@' for the whole response as one row."
                )

    def _reported_error(self, page: Page, sign: str, report: object) -> TransientError:
        excerpt = self.client.excerpt(encode(report))
        return TransientError(f"{page.label} answered {page.status} with an error ({sign}): {excerpt}")

    def _missing_records(self, page: Page) -> DataError:
        path = self._expression.path
        holders = [members_of(follow(page.document, path[:depth])) for depth in range(max(len(path), 1))]
        names = list(next(filter(None, reversed(holders)), {}))[:20]
        members = self.client.secrets.scrub(f"The members there are: {', '.join(names)}. ") if names else ""
        advice = self.client.secrets.scrub(records_advice(decode(page.document))) if page.is_xml else "Check `records`."
        return DataError(
            f"{page.label} answered without records at {self._expression.text!r}. {members}"
            f"{advice} The response: {self.client.excerpt(encode(page.document))}"
        )


def _reports_xml_error(name: str, value: object, *, has_records: bool) -> bool:
    """As in JSON, only a list of `errors` counts beside records."""
    text = value.lower() if isinstance(value, str) else value
    if text in (None, [], "0", "none", "ok", "success") or (has_records and name.lower() != "errors"):
        return False
    if _XML_ERROR.fullmatch(name):
        return text != "false"
    return (False if text == "false" else text) in _FAILURE_FLAGS.get(name.lower(), ())


def _keyed_records(holder: object, field: str, page: Page) -> list[Raw]:
    """Return the members of an object as records, each with its key in `field`. A plain value lands in `value`."""
    if not is_object(holder):
        raise DataError(f"`records_key` needs an object keyed by id, and {page.label} has none at `records`.")
    records = []
    for key, value in members_of(holder).items():
        members = members_of(value) if is_object(value) else {"value": value}
        own = decode(members.get(field))
        if own is None:
            members = {field: key, **{name: member for name, member in members.items() if name != field}}
        elif str(own) != key:
            raise DataError(
                f"A record of {page.label} has its own {field!r}, which differs from its key. Give `records_key` "
                "another name, so that both are kept."
            )
        records.append(members)
    return elements_of(Raw(encode(records)))


def _select_by_function(function: RecordsFunction, page: Page) -> _Selection:
    name = f"the `records` function {qualified_name(function)}"
    with user_code(name):
        result = function(page)
        if result is None or isinstance(result, str | bytes):
            raise ConfigError(f"`records` returned {type(result).__name__} for {page.label}. Return a list of dicts.")
        items = [result] if isinstance(result, Mapping) else list(result)
    records = elements_of(Raw(encode(items)))

    # Offsets and totals count the API's rows. The records stand for them if some part of the response has as many
    # entries. Otherwise the function filtered or expanded its rows, which are then the longest array.
    containers = list(_containers(page.document, ()))
    arrays = [(path, elements_of(value)) for path, value in containers if _is_array_of_rows(value)]
    if not arrays or any(_could_be_rows(path, value, len(records)) for path, value in containers):
        return _Selection(records, records, (), is_countable=True)
    path, rows = max(arrays, key=lambda array: len(array[1]))
    return _Selection(records, rows, path, is_countable=len(records) <= len(rows))


def _containers(value: object, path: JsonPath) -> Iterator[tuple[JsonPath, object]]:
    """Yield each object and array that is not inside an array."""
    if is_object(value) or is_array(value):
        value = decode_shallow(value)
        yield path, value
    for name, member in members_of(value).items():
        yield from _containers(member, (*path, name))


def _could_be_rows(path: JsonPath, container: object, count: int) -> bool:
    entries = _entries_of(container)
    if len(entries) != count or path[-1:] in (("errors",), ("warnings",)):
        return False
    return is_array(container) or (bool(entries) and all(map(is_object, entries)))


def _is_array_of_rows(value: object) -> bool:
    return any(is_object(first) or is_array(first) for first in elements_of(value)[:1])


def _entries_of(value: object) -> list[Raw]:
    """Return the elements of an array, or the values of an object."""
    value = decode_shallow(value)
    return elements_of(list(value.values()) if isinstance(value, dict) else value)


def _envelopes(document: object, path: JsonPath) -> Iterator[dict[str, object]]:
    """Yield the objects on the way to the records, outermost first, without the member that leads on."""
    for depth in range(max(len(path), 1)):
        holder = follow(document, path[:depth])
        if is_object(holder):
            yield {name: value for name, value in members_of(holder).items() if path[depth : depth + 1] != (name,)}
        elif path and is_array(follow(document, path[: depth + 1])):  # The response is like `[metadata, records]`.
            yield from (members_of(element) for element in elements_of(holder))


def _is_envelope(members: Mapping[str, object]) -> bool:
    return all(name.lower() in _USUAL_RECORDS_NAMES or _USUAL_ENVELOPE_NAME.fullmatch(name) for name in members)
