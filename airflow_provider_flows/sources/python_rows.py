"""Converts the dicts and data frames of a user's function to batches.

Dicts become JSON records, so that they are flattened exactly as an API's records are. The types that JSON lacks, such
as `uuid`, go with them in `Records.types`.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain, repeat
from types import NoneType
from typing import Any, Protocol, runtime_checkable
from uuid import UUID

import msgspec
import numpy as np
import pyarrow as pa

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.formats.base import rows_per_batch
from airflow_provider_flows.normalize.arrow import declared_column, table_of
from airflow_provider_flows.normalize.batches import ELEMENTS, Records
from airflow_provider_flows.normalize.json_shape import MAX_COLUMNS
from airflow_provider_flows.normalize.naming import Path, field_id
from airflow_provider_flows.sources.python_values import (
    UnsupportedValue,
    classes_of,
    format_value,
    type_of_values,
    utc_offsets,
)

Row = dict[str, object]

MAPPINGS = (dict, Mapping)  # `isinstance` finds a dict many times faster under its own class.

_FIRST_BATCH_ROWS = 100
_MAX_BATCH_ROWS = 1000
_ENCODER = msgspec.json.Encoder(decimal_format="number")
# The encoder writes these classes in a form that PostgreSQL reads. `_encodes_exactly` knows the exceptions.
_ENCODED_CLASSES = frozenset({NoneType, str, bool, int, float, Decimal, date, datetime, time, UUID})
# These need no entry in `Records.types`. `text` is also what a mixture of classes widens to.
_TYPES_THAT_JSON_HAS = (None, "text", "boolean", "bigint", "jsonb")
_MINUTE = timedelta(minutes=1)


@runtime_checkable
class DataFrame(Protocol):
    """This is the Arrow PyCapsule interface, which pyarrow, pandas, polars and DuckDB implement."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


Item = Mapping[str, object] | DataFrame


def to_batches(items: Iterable[Item]) -> Iterator[Records | pa.Table]:
    """Gather dicts into batches and cut data frames into them, keeping their order."""
    rows: list[Row] = []
    limit = _FIRST_BATCH_ROWS
    try:
        for item in items:
            if isinstance(item, MAPPINGS):
                rows.append(_copy_mapping(item))
                if len(rows) >= limit:
                    records = _to_records(rows)
                    yield records
                    limit = min(rows_per_batch(1, len(rows), sum(map(len, records.items))), _MAX_BATCH_ROWS)
                    rows = []
                continue
            if rows:
                yield _to_records(rows)
                rows = []
            yield from _frame_batches(item)
        if rows:
            yield _to_records(rows)
    except RecursionError:
        raise DataError("A row contains itself, or nests too deeply. Convert it to plain data first.") from None


def _copy_mapping(mapping: Mapping[str, object]) -> Row:
    """Copy a row deeply, because the function may change it as soon as it resumes."""
    if _ENCODED_CLASSES.issuperset(map(type, mapping.values())):
        return dict(mapping)
    return {key: value if type(value) in _ENCODED_CLASSES else _copy_value(value) for key, value in mapping.items()}


def _copy_value(value: object) -> object:
    """Return a copy that is made of dicts, lists and scalars."""
    if isinstance(value, MAPPINGS):
        return _copy_mapping(value)
    if isinstance(value, (list, tuple, Set)):
        items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        return [item if type(item) in _ENCODED_CLASSES else _copy_value(item) for item in items]
    if isinstance(value, Enum):
        return _copy_value(value.value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufUO":  # These are not times.
        return _copy_value(value.tolist())
    if isinstance(value, datetime) and value != value:  # This is NaT, the missing time of pandas.
        return None
    if isinstance(value, datetime) and getattr(value, "nanosecond", None):  # A timestamp would round these.
        return value.isoformat()
    return value


def _to_records(rows: Sequence[Row]) -> Records:
    fields = _FieldTypes()
    fields.inspect_objects(rows, ())
    try:
        encodable = rows if fields.encode_exactly else map(_encodable, rows)
        return Records(list(map(_ENCODER.encode, encodable)), types=fields.types)
    except ValueError as error:  # The text has a lone surrogate, or an integer has thousands of digits.
        raise DataError(f"A row has a value that cannot be stored: {error}. Convert it in the function.") from None


class _FieldTypes:
    """Finds the type of each field of some rows, one whole column at a time."""

    def __init__(self) -> None:
        self.types: dict[Path, str] = {}
        self.encode_exactly = True  # Whether the encoder can take the rows as they are.

    def inspect_objects(self, objects: Sequence[Row], path: Path) -> None:
        keys: Row = {}
        for each in objects:
            keys |= each
        for key in keys:
            if not isinstance(key, str):
                place = f"Field {_dotted(path)!r}" if path else "A row"
                raise DataError(f"{place} has the key {key!r}, which is not text. Convert the keys with str().")
        if len(keys) > MAX_COLUMNS:
            # So many keys can only be stored as JSON, where their types do not matter.
            self._inspect(list(chain.from_iterable(map(dict.values, objects))), (*path, "*"))
            return
        for key in keys:
            self._inspect(list(map(dict.get, objects, repeat(key))), (*path, key))

    def _inspect(self, values: Sequence[object], path: Path) -> None:
        classes = classes_of(values)
        if dict in classes:
            self.inspect_objects([value for value in values if type(value) is dict], path)
            classes.remove(dict)
        if list in classes:
            self._inspect(list(chain.from_iterable(v for v in values if type(v) is list)), (*path, ELEMENTS))
        try:
            type_ = type_of_values(values, classes)
        except UnsupportedValue as error:
            raise DataError(
                f"Field {_dotted(path)!r} holds a value of the class {error}, which has no PostgreSQL type. "
                "Convert it in the function, for example to a dict or with str()."
            ) from None
        if type_ not in _TYPES_THAT_JSON_HAS:
            self.types[path] = str(type_)
        if not all(_encodes_exactly(values, cls) for cls in classes - {list}):
            self.encode_exactly = False


def _dotted(path: Path) -> str:
    return ".".join(key for key in path if key != ELEMENTS)


def _encodes_exactly(values: Sequence[Any], cls: type) -> bool:
    """Tell whether the encoder keeps the values of that class. It has no NaN, and it rounds an offset to minutes."""
    if cls is float:
        return all(map(math.isfinite, [value for value in values if type(value) is float]))
    if cls is Decimal:
        return all(map(Decimal.is_finite, [value for value in values if type(value) is Decimal]))
    if cls in (datetime, time):
        return not any(offset and offset % _MINUTE for offset in utc_offsets(values, cls))
    return cls in _ENCODED_CLASSES


def _encodable(value: object) -> object:
    """Replace each value that the encoder would refuse or alter by its PostgreSQL text."""
    if type(value) is dict:
        return {key: _encodable(member) for key, member in value.items()}
    if type(value) is list:
        return list(map(_encodable, value))
    if _encodes_exactly([value], type(value)):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(Decimal(value))  # Decimal prints NaN and Infinity.
    if isinstance(value, int):
        return int(value)
    return value.isoformat() if isinstance(value, date) else format_value(value)


def _frame_batches(frame: DataFrame) -> Iterator[Records | pa.Table]:
    name = f"{type(frame).__module__.partition('.')[0]} {type(frame).__name__}"
    try:
        reader = frame if isinstance(frame, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(frame)
    except (pa.ArrowException, OverflowError, ValueError) as error:
        raise DataError(
            f"Arrow cannot read the {name}: {' '.join(map(str, error.args))}. "
            "Give each column one type, or yield the rows as dicts."
        ) from None
    columns = _data_columns(reader.schema, name)
    is_nested = any(pa.types.is_nested(reader.schema.field(column).type) for column in columns)
    for batch in _slices(reader):
        batch = batch.select(columns)
        if is_nested:
            yield from to_batches(batch.to_pylist(maps_as_pydicts="strict"))
        else:
            yield table_of([declared_column(field_id(column), batch[column]) for column in columns], batch.num_rows)


def _data_columns(schema: pa.Schema, frame: str) -> list[str]:
    """Return the names of the columns to load, and refuse a column whose values did not survive the export."""
    columns = []
    for field in schema:
        if field.name in columns:
            raise DataError(f"The {frame} has more than one column named {field.name!r}. Rename one of them.")
        # polars exports Python objects as their addresses, and pandas exports a period as a count.
        is_address = frame.startswith("polars") and pa.types.is_fixed_size_binary(field.type)
        if is_address or getattr(field.type, "extension_name", "").startswith("pandas."):
            raise DataError(
                f"Column {field.name!r} of the {frame} has no PostgreSQL type. Cast it, or yield the rows as dicts."
            )
        # pandas exports the row numbers of a filtered frame as a column.
        if not (re.fullmatch(r"__index_level_\d+__", field.name) and pa.types.is_integer(field.type)):
            columns.append(field.name)
    return columns


def _slices(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """Yield batches of a bounded size. A frame without rows gives one empty batch, which carries its columns."""
    is_empty = True
    for batch in reader:
        size = rows_per_batch(batch.num_columns, batch.num_rows, batch.nbytes)
        for start in range(0, batch.num_rows, size):
            is_empty = False
            yield batch.slice(start, size)
    if is_empty:
        yield pa.record_batch([pa.nulls(0, field.type) for field in reader.schema], schema=reader.schema)
