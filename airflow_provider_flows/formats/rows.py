"""Writes the rows of an Arrow table as JSON records, for the parts of a load that look at records."""

import json

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw

from airflow_provider_flows.normalize.arrow import all_match, as_text, columns_of, known_type, text_bytes
from airflow_provider_flows.normalize.batches import Records, cell_format, cell_type
from airflow_provider_flows.normalize.conversion import scalar
from airflow_provider_flows.normalize.naming import Path, path_of
from airflow_provider_flows.normalize.patterns import JSON_NUMBER
from airflow_provider_flows.normalize.repeated_headers import repeats_in
from airflow_provider_flows.normalize.types import NUMERIC_TYPES

_ESCAPED = b'\\"' + bytes(range(32))  # The backslash goes first, since the other escapes add more.
_UNESCAPED = bytes(set(range(256)) - set(_ESCAPED))


def as_json_records(table: pa.Table) -> Records:
    """Return the same rows. `Records.types` gives each column the type that it has in the table."""
    columns = {path_of(field.name) or (field.name,): (field, values) for field, values in columns_of(table)}
    types = repeats_in(table)
    for path, (field, _) in columns.items():
        cells = cell_format(field)
        if type_ := cell_type(cells) if cells else known_type(field):
            types[path] = type_
    if not (columns and table.num_rows):
        return Records([Raw(b"{}")] * table.num_rows, types=types)
    texts = _objects({path: _as_json(*column) for path, column in columns.items()})
    return Records(list(map(Raw, texts.cast(pa.binary()).to_pylist())), types=types)


def _objects(columns: dict[Path, pa.Array]) -> pa.Array:
    members: dict[str, dict[Path, pa.Array]] = {}
    for path, values in columns.items():
        members.setdefault(path[0], {})[path[1:]] = values
    pieces: list[pa.Scalar | pa.Array] = []
    for name, inside in members.items():
        label = scalar(f"{',' if pieces else '{'}{json.dumps(name)}:")
        pieces += [label, inside[()] if () in inside else _objects(inside)]
    return pc.binary_join_element_wise(*pieces, scalar("}"), scalar(""))


def _as_json(field: pa.Field, values: pa.Array) -> pa.Array:
    text, type_ = as_text(values), known_type(field) or ""
    is_number = type_.startswith(NUMERIC_TYPES) and all_match(text, JSON_NUMBER)
    if not (is_number or type_ in ("boolean", "jsonb")):
        present = set(text_bytes(text).translate(None, _UNESCAPED))
        for character in (chr(code) for code in _ESCAPED if code in present):
            text = pc.replace_substring(text, character, json.dumps(character)[1:-1])
        text = pc.binary_join_element_wise(scalar('"'), text, scalar('"'), scalar(""))
    return text.fill_null(scalar("null"))
