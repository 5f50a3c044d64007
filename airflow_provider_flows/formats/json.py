"""Reads JSON and JSON Lines. An array of any length is read block by block, and each record stays its own text."""

import re
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.formats.base import NamedStream, NumberedBatch, location, numbered_records
from airflow_provider_flows.formats.exact_json import as_records
from airflow_provider_flows.formats.expressions import MISSING, compile_expression, follow
from airflow_provider_flows.formats.headers import FieldNames
from airflow_provider_flows.formats.options import FormatOptions
from airflow_provider_flows.formats.text import TextBuffer, count_lines, line_at
from airflow_provider_flows.normalize.batches import BadRow, Records
from airflow_provider_flows.normalize.conversion import array_of
from airflow_provider_flows.normalize.excerpts import excerpt
from airflow_provider_flows.normalize.naming import replace_nul

T = TypeVar("T")

_VALUE = msgspec.json.Decoder(msgspec.Raw)
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
_SYNTAX_ERRORS = (msgspec.DecodeError, RecursionError)
_STRUCTURE = re.compile(rb'["\[\]{},]')
_ALL_BUT_QUOTES_AND_BRACKETS = bytes(set(range(256)) - set(b'"[]{}'))


def read_json(file: NamedStream, options: FormatOptions, names: FieldNames) -> Iterator[NumberedBatch | BadRow]:
    """Read an array of records, a single record, or JSON Lines in a file that is named like JSON."""
    text = TextBuffer(file, options.encoding)
    while not text.at_end and text.data.isspace():
        text.read_more()
    text.consume(len(text.data) - len(text.data.lstrip()))
    if options.records and text.data:
        yield _read_document(text, options.records)
    elif text.data.startswith(b"["):
        yield from _read_array(text)
    elif _starts_with_a_record_on_one_line(text):
        yield from _read_lines(text)
    elif text.data:
        yield numbered_records(Records([_read_whole(text)]))


def read_json_lines(file: NamedStream, options: FormatOptions, names: FieldNames) -> Iterator[NumberedBatch | BadRow]:
    """An empty file gives a batch too, because that is how JSON Lines says that there are no records."""
    return _read_lines(TextBuffer(file, options.encoding))


def records_in(document: object, records: str) -> list[msgspec.Raw] | None:
    """Return what a JMESPath expression selects. None means that it does not fit, which is not an empty list."""
    expression = compile_expression(records)
    return None if follow(document, expression.path) is MISSING else as_records(expression.search(document))


def _read_document(text: TextBuffer, records: str) -> NumberedBatch:
    found = records_in(_read_whole(text), records)
    if found is None:
        raise DataError(f"{text.name} has no records at {records!r}. Check `records`.")
    return numbered_records(Records(found))


def _read_whole(text: TextBuffer) -> msgspec.Raw:
    while not text.at_end:
        text.read_more()
    return _decode(_VALUE, text.data, text)


def _starts_with_a_record_on_one_line(text: TextBuffer) -> bool:
    while not text.at_end and not text.complete_lines():
        text.read_more()
    first_line, _ = line_at(text.data)
    try:
        _VALUE.decode(first_line)
    except _SYNTAX_ERRORS:
        return False
    return True


def _read_lines(text: TextBuffer) -> Iterator[NumberedBatch | BadRow]:
    while True:
        block = text.complete_lines()
        lines = block.splitlines()
        numbers = range(text.line, text.line + len(lines))
        text.consume(len(block))
        try:
            records = list(map(_VALUE.decode, lines))
        except _SYNTAX_ERRORS:
            yield from _read_line_by_line(text.name, lines, numbers)
        else:
            yield NumberedBatch(Records(records), "line", numbers)
        if text.at_end:
            return
        text.read_more()


def _read_line_by_line(name: str, lines: list[bytes], numbers: range) -> Iterator[NumberedBatch | BadRow]:
    """Skip blank lines, and give a bad row for each line that is not JSON."""
    records, record_numbers = [], []
    for number, line in zip(numbers, lines, strict=True):
        if not line.strip():
            continue
        try:
            records.append(_VALUE.decode(line))
        except _SYNTAX_ERRORS as error:
            written = replace_nul(line.decode())
            reason = f"{excerpt(written)} is not one JSON value ({error})"
            yield BadRow(location(name, "line", number), None, None, reason, msgspec.json.encode(written).decode())
        else:
            record_numbers.append(number)
    if records:
        yield NumberedBatch(Records(records), "line", array_of(record_numbers, int))


def _read_array(text: TextBuffer) -> Iterator[NumberedBatch]:
    """Cut the array after the last complete element of each block, and decode each piece as an array of its own."""
    text.consume(len(b"["))
    count = 0
    while not text.at_end:
        comma = _last_comma_between_elements(text.data)
        if comma:
            records = _decode(_ARRAY, b"[" + text.data[:comma] + b"]", text)
            yield numbered_records(Records(records), count)
            count += len(records)
            text.consume(comma + 1)
        text.read_more()
    yield numbered_records(Records(_decode(_ARRAY, b"[" + text.data, text)), count)


def _last_comma_between_elements(data: bytes) -> int | None:
    """Find that comma's offset by walking back from the end of `data`, which starts at an element of the array."""
    if b"\\" in data:
        # Blank out the escapes, so that every quote that is left opens or closes a string.
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    depth, in_string = _state_at_end(data)
    for token in _STRUCTURE.finditer(data[::-1]):
        if token[0] == b'"':
            in_string = not in_string
        elif in_string:
            continue
        elif token[0] in b"]}":
            depth += 1
        elif token[0] in b"[{":
            depth -= 1
        elif depth == 0:
            return len(data) - token.end()
    return None


def _state_at_end(data: bytes) -> tuple[int, bool]:
    """Give the number of brackets that are open at the end of `data`, and whether it ends inside a string."""
    skeleton = data.translate(None, _ALL_BUT_QUOTES_AND_BRACKETS).replace(b'""', b"")
    pieces = skeleton.split(b'"')  # They lie outside and inside a string by turns.
    brackets = b"".join(pieces[::2])
    opened = brackets.count(b"[") + brackets.count(b"{")
    closed = len(brackets) - opened
    return opened - closed, len(pieces) % 2 == 0


def _decode(decoder: msgspec.json.Decoder[T], data: bytes, text: TextBuffer) -> T:
    """Decode `data`, which starts on the current line of `text`."""
    try:
        return decoder.decode(data)
    except _SYNTAX_ERRORS as error:
        cause, _, byte = str(error).partition(" (byte ")
        offset = int(byte.rstrip(")")) if byte else len(data)
        line = text.line + count_lines(data[:offset])
        near = excerpt(data[max(offset - 20, 0) : offset + 20].decode(errors="ignore"))
        raise DataError(
            f"{location(text.name, 'line', line)} is not valid JSON, near {near}: {cause}. "
            "Nothing was written. Fix the file, or give format='jsonl' if it has a record on each line."
        ) from None
