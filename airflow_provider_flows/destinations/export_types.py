"""Converts PostgreSQL's text to the Arrow types that Parquet holds. A value either fits exactly or is an error."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.log import quote_value
from airflow_provider_flows.normalize.arrow import as_text, decimal_digits, text_bytes
from airflow_provider_flows.normalize.types import NUMERIC_TYPES, base_type, modifiers_of

MAX_PRECISION = 38
MAX_SCALE = 37  # This is Snowflake's limit.
DEFAULT_SCALE = 18  # This leaves later loads room on both sides of the point.

_ARROW_TYPES = {
    "boolean": pa.bool_(),
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "bytea": pa.binary(),
}


def default_arrow_type(name: str, pg_type: str, values: Iterable[pa.Array]) -> pa.DataType:
    """Return the type of a new column. Its `values` are read only for a `numeric` with no usable precision."""
    if base_type(pg_type) != "numeric":
        return _ARROW_TYPES.get(base_type(pg_type), pa.string())
    if declared := _declared_decimal(pg_type):
        return declared
    whole = scale = 0
    for text in values:
        digits = decimal_digits(_without_trailing_zeros(text))
        if digits:  # A batch that has a NaN has no digits, and `convert_exactly` refuses it later.
            whole, scale = max(whole, digits[0]), max(scale, digits[1])
    if whole + scale > MAX_PRECISION or scale > MAX_SCALE:
        raise DataError(
            f"Column {name!r} needs {whole} digits before the point and {scale} after it, and the destination holds "
            f"{MAX_PRECISION} in all, up to {MAX_SCALE} of them after the point. Nothing was written. Round it, or "
            "cast it to text, in sql=."
        )
    return pa.decimal128(MAX_PRECISION, max(scale, min(DEFAULT_SCALE, MAX_PRECISION - whole)))


def convert_exactly(field: pa.Field, pg_type: str, text: pa.Array) -> pa.Array:
    """Convert the text of a PostgreSQL column to the field's type, and fail if that would change a value."""
    source = base_type(pg_type)
    if source == "numeric" and _declared_decimal(pg_type) == field.type and b"NaN" not in text_bytes(text):
        return text.cast(field.type)  # PostgreSQL has already enforced this precision and scale.
    values = _try_convert(text, source, field.type)
    if values is not None:
        return values
    while len(text) > 1:  # Bisect to the first value that does not fit.
        first_half, second_half = text[: len(text) // 2], text[len(text) // 2 :]
        text = first_half if _try_convert(first_half, source, field.type) is None else second_half
    raise DataError(
        f"Column {field.name!r} is {field.type} at the destination, which cannot hold the {source} "
        f"{quote_value(text[0].as_py())} as it is. Nothing was written. Cast or round it in sql=, or change the "
        "column's type there."
    )


def _declared_decimal(numeric_type: str) -> pa.DataType | None:
    """Return the decimal that equals a `numeric(p, s)`, if the destinations have it."""
    modifiers = modifiers_of(numeric_type)
    if not modifiers:
        return None
    precision, scale = modifiers
    if precision <= MAX_PRECISION and 0 <= scale <= min(precision, MAX_SCALE):
        return pa.decimal128(precision, scale)
    return None


def _try_convert(text: pa.Array, source: str, target: pa.DataType) -> pa.Array | None:
    """Return the values in the target type, or None if one of them would change."""
    if text.null_count == len(text):
        return pa.nulls(len(text), target)
    if target == pa.string():
        return text
    if source == "bytea" and target == pa.binary():
        return pa.array([value and bytes.fromhex(value[2:]) for value in text.to_pylist()], target)
    try:
        if source in ("date", "timestamp") and pa.types.is_timestamp(target):
            return text.cast(pa.timestamp(target.unit)).cast(target)  # A column with a time zone takes them as UTC.
        if target == _ARROW_TYPES.get(source) or (source == "timestamptz" and pa.types.is_timestamp(target)):
            return text.cast(target)
        return _try_convert_to_other_type(text, source, target)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _try_convert_to_other_type(text: pa.Array, source: str, target: pa.DataType) -> pa.Array | None:
    """Arrow's cast would round a number, read '007' as 7 and read 1 as true, so its result is checked."""
    is_number = source in NUMERIC_TYPES
    if is_number and pa.types.is_floating(target):
        values = text.cast(target)
        return values if _significant_digits(as_text(values)).equals(_significant_digits(text)) else None
    if source == "numeric":
        text = _without_trailing_zeros(text)
    if pa.types.is_decimal(target):
        if not _fits_decimal(text, target):
            return None
        if is_number:
            return text.cast(target)
    values = text.cast(target)
    return values if as_text(values).equals(text) else None


def _fits_decimal(text: pa.Array, decimal: pa.DataType) -> bool:
    """Arrow's cast overflows silently on a number of very many digits, so the digits are counted first."""
    digits = decimal_digits(text)
    if digits is None:
        return False
    whole, scale = digits
    return bool(whole <= decimal.precision - decimal.scale and scale <= decimal.scale)


def _without_trailing_zeros(numerics: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(numerics, r"(\.\d*[1-9])0+$|\.0+$", r"\1")


def _significant_digits(numbers: pa.Array) -> pa.Array:
    """Return each number's digits, without its sign, point, exponent and outer zeros."""
    return pc.ascii_trim(pc.replace_substring_regex(numbers, r"e.*|\D", ""), "0")
