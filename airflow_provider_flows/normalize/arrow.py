"""Small operations on Arrow tables and string arrays, and the mapping from Arrow's types to PostgreSQL's."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TypeVar

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.normalize.batches import declared_type, typed_field
from airflow_provider_flows.normalize.conversion import array_of, one_value, scalar

ArrowColumn = tuple[pa.Field, pa.Array]
_Value = TypeVar("_Value")

NULL_TEXT = pa.nulls(1, pa.string())[0]

_POSTGRES_TYPES = {
    pa.bool_(): "boolean",
    pa.int8(): "smallint",
    pa.uint8(): "smallint",
    pa.int16(): "smallint",
    pa.uint16(): "integer",
    pa.int32(): "integer",
    pa.uint32(): "bigint",
    pa.int64(): "bigint",
    pa.uint64(): "numeric",
    pa.float16(): "real",
    pa.float32(): "real",
    pa.float64(): "double precision",
    pa.date32(): "date",
    pa.date64(): "date",
}
_MIN_VALUES_TO_JOIN = 3000
_NUMBER_PARTS = r"^[+-]?0*(?P<whole>\d*)\.?(?P<fraction>\d*)(?:[eE]\+?(?P<exponent>-?\d+))?$"
_JSON = msgspec.json.Encoder(decimal_format="number")
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}  # as PostgreSQL's to_jsonb writes them
_DECIMAL_PLACES = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def table_of(columns: Sequence[ArrowColumn], rows: int) -> pa.Table:
    """Build a table that has `rows` rows even if it has no columns."""
    if not columns:
        return pa.table([pa.nulls(rows)], names=[""]).select([])
    return pa.Table.from_arrays([values for _, values in columns], schema=pa.schema(field for field, _ in columns))


def columns_of(table: pa.Table) -> list[ArrowColumn]:
    return [(field, contiguous(values)) for field, values in zip(table.schema, table.columns, strict=True)]


def with_column(table: pa.Table, field: pa.Field, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Put a column in place of the one of that name, or else at the end."""
    index = table.schema.get_field_index(field.name)
    return table.set_column(index, field, values) if index >= 0 else table.append_column(field, values)


def contiguous(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def as_text(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return source text as it is, and format native values in the usual way."""
    values = contiguous(values)
    return values if values.type == pa.string() else values.cast(pa.string())


def value_bytes(text: pa.Array) -> memoryview:
    """Return all values of a string or binary array end to end, without a copy."""
    _, offsets, data = text.buffers()
    if not (data and len(text)):
        return memoryview(b"")
    bounds = memoryview(offsets).cast("B")[: 4 * (text.offset + len(text) + 1)].cast("i")
    return memoryview(data).cast("B")[bounds[text.offset] : bounds[-1]]


def text_bytes(text: pa.Array) -> bytes:
    """Return bytes in which to search a whole array at once. They may include old values of slots that are null."""
    return bytes(value_bytes(text))


def joined(text: pa.Array, separator: str) -> pa.Buffer:
    """Join the values of a string array, which must have no nulls, into one buffer."""
    if not len(text):
        return pa.py_buffer(b"")
    one_list = pa.ListArray.from_arrays(pa.arange(0, len(text) + 1, len(text)).cast(pa.int32()), text)
    return pc.binary_join(one_list, scalar(separator))[0].as_buffer()


def trimmed(text: pa.Array) -> pa.Array:
    return pc.ascii_trim(text, " ") if b" " in text_bytes(text) else text


def max_length(text: pa.Array) -> int:
    """Return the length of the longest value, in bytes."""
    return pc.max(pc.binary_length(text)).as_py() or 0


def keep_where(text: pa.Array, wanted: pa.Array) -> pa.Array:
    """Replace each value with null unless `wanted` is true for it."""
    return pc.if_else(wanted, text, NULL_TEXT)


def first_where(text: pa.Array, wanted: pa.Array) -> str | None:
    found = text.filter(wanted)
    return found[0].as_py() if len(found) else None


def map_distinct(convert: Callable[[str], str | None], text: pa.Array) -> pa.Array:
    """Convert a string array in Python, with one call for each distinct value."""
    distinct = pc.unique(text.drop_null())
    return array_of(list(map(convert, distinct.to_pylist())), str).take(pc.index_in(text, distinct))


def matches(text: pa.Array, pattern: str) -> pa.Array:
    """Say for each value whether the whole of it matches an RE2 pattern. A null gives null."""
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def all_match(text: pa.Array, pattern: str) -> bool:
    """Say whether every value that is not null matches a pattern, which must not match a line break."""
    if text.null_count == len(text):
        return True
    if len(text) < _MIN_VALUES_TO_JOIN or b"\n" in text_bytes(text):
        return bool(pc.all(matches(text, pattern)).as_py())
    # Each call of RE2 has a fixed cost, so the values are matched as the lines of one long string.
    one_string = one_value(joined(text.drop_null(), "\n")).view(pa.string())
    return bool(matches(one_string, f"(?:{pattern})(?:\\n(?:{pattern}))*")[0].as_py())


def only_matching(text: pa.Array, pattern: str) -> pa.Array:
    """Replace each value that does not match with null."""
    return text if all_match(text, pattern) else keep_where(text, matches(text, pattern))


def decimal_digits(text: pa.Array) -> tuple[int, int] | None:
    """Return the most digits that the values have before the point and after it, or None if one is no number."""
    parts = pc.extract_regex(text.drop_null(), _NUMBER_PARTS)
    if parts.null_count:
        return None
    exponent = parts.field("exponent")
    shift = pc.if_else(pc.equal(exponent, scalar("")), scalar("0"), exponent).cast(pa.int64())
    whole = pc.max(pc.add(pc.binary_length(parts.field("whole")), shift)).as_py()
    scale = pc.max(pc.subtract(pc.binary_length(parts.field("fraction")), shift)).as_py()
    return max(whole or 0, 0), max(scale or 0, 0)


def known_type(field: pa.Field) -> str | None:
    """Return a column's PostgreSQL type, or None if it holds only nulls or text whose type has to be inferred."""
    if field.type == pa.string():
        return declared_type(field)
    return _postgres_type(field.type)


@cache
def _postgres_type(type_: pa.DataType) -> str | None:
    if pa.types.is_decimal(type_):
        return "numeric"
    if pa.types.is_time(type_):
        return "time without time zone"
    if pa.types.is_timestamp(type_):
        return "timestamptz" if type_.tz else "timestamp"
    return _POSTGRES_TYPES.get(type_)


def declared_column(name: str, values: pa.Array) -> ArrowColumn:
    """Convert a column whose source states its type. Its strings stay text, even if they look like dates."""
    value_type = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    field, values = storable(pa.field(name, values.type), values)
    if value_type in (pa.string(), pa.large_string(), pa.string_view()):
        return typed_field(name, "text"), values
    return field, values


def storable(field: pa.Field, values: pa.Array) -> ArrowColumn:
    """Convert a column of any Arrow type to one of the few that the rest of a load handles."""
    type_ = values.type
    if pa.types.is_dictionary(type_):
        field, dictionary = storable(field.with_type(type_.value_type), values.dictionary)
        return field, dictionary.take(values.indices)
    if pa.types.is_large_string(type_) or pa.types.is_string_view(type_):
        return field.with_type(pa.string()), values.cast(pa.string())
    if pa.types.is_timestamp(type_):
        values = values.cast(pa.timestamp(type_.unit, "UTC" if type_.tz else None))
        if type_.unit == "ns":
            # PostgreSQL keeps microseconds. Type inference makes this text a timestamp only if that loses nothing.
            values = as_text(values)
        return field.with_type(values.type), values
    if type_ in (pa.string(), pa.null()) or (known_type(field) and type_ != pa.time64("ns")):
        return field, values
    postgres_type, text = _as_postgres_text(values)
    return typed_field(field.name, postgres_type), text


def _as_postgres_text(values: pa.Array) -> tuple[str, pa.Array]:
    """Return a PostgreSQL type and the values as its text. Times that it would round to microseconds stay text."""
    type_ = values.type
    if pa.types.is_time64(type_):
        return "text" if _has_nanoseconds(values) else "time without time zone", values.cast(pa.string())
    if pa.types.is_duration(type_):
        places = _DECIMAL_PLACES[type_.unit]
        intervals = _format_each(values.view(pa.int64()), partial(format_interval, places=places))
        return "text" if _has_nanoseconds(values) else "interval", intervals
    if type_ == pa.uuid():
        return "uuid", _format_each(values, str)
    if isinstance(type_, pa.JsonType):
        return "jsonb", _format_each(values, str)
    if "binary" in str(type_) and not pa.types.is_nested(type_):
        return "bytea", _format_each(values, format_bytea)
    if "[ns" in str(type_):
        values = values.cast(_nanoseconds_as_text(type_))
    return "jsonb", _format_each(values, json_text)


def _has_nanoseconds(values: pa.Array) -> bool:
    counts = values.view(pa.int64())
    return values.type.unit == "ns" and not counts.equals(pc.multiply(pc.divide(counts, 1000), 1000))


def _format_each(values: pa.Array, format_value: Callable[[_Value], str]) -> pa.Array:
    cells = values.to_pylist(maps_as_pydicts="strict")
    return array_of([None if cell is None else format_value(cell) for cell in cells], str)


def format_interval(count: int, places: int) -> str:
    """Format a count of units, each a second with that many decimal places, as a PostgreSQL interval."""
    days, rest = divmod(count, 86_400 * 10**places)
    seconds, fraction = divmod(rest, 10**places)
    return f"{days} days {seconds}.{fraction:0{places}} seconds"


def format_bytea(value: bytes) -> str:
    return "\\x" + value.hex()


def _nanoseconds_as_text(type_: pa.DataType) -> pa.DataType:
    """Replace nanosecond types with strings at any depth, since Python's own types would cut those values."""
    if pa.types.is_struct(type_):
        return pa.struct(field.with_type(_nanoseconds_as_text(field.type)) for field in type_)
    if pa.types.is_map(type_):
        return pa.map_(_nanoseconds_as_text(type_.key_type), _nanoseconds_as_text(type_.item_type))
    if pa.types.is_nested(type_):
        return pa.large_list(_nanoseconds_as_text(type_.value_type))
    return pa.string() if getattr(type_, "unit", None) == "ns" else type_


def json_text(value: object) -> str:
    """Encode a Python value as JSON, with exact decimals. NaN and infinity become strings."""
    text = _JSON.encode(value)
    if b"null" in text:  # The encoder writes null for a float that is not finite.
        text = _JSON.encode(_quote_non_finite(value))
    return text.decode()


def _quote_non_finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _quote_non_finite(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_quote_non_finite(element) for element in value]
    if isinstance(value, float) and not math.isfinite(value):
        return _NOT_FINITE[str(value)]
    return value
