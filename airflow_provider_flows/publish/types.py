"""PostgreSQL's text as the Arrow types that Parquet holds. A value fits exactly, or is an error."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.records.types import base_of, modifiers_of

MAX_DIGITS = 38
USUAL_SCALE = 18  # leaves later loads room on both sides of the point

_TYPES = {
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


def natural_type(name: str, type_: str, texts: Iterable[pa.Array]) -> pa.DataType:
    """`texts` is read only for a numeric whose declaration does not say which decimal holds it."""
    if base_of(type_) != "numeric":
        return _TYPES.get(base_of(type_), pa.string())
    if (modifiers := modifiers_of(type_)) and 0 <= modifiers[1] <= modifiers[0] <= MAX_DIGITS:
        return pa.decimal128(*modifiers)
    whole = scale = 0
    for text in texts:
        parts = pc.extract_regex(text, r"^-?0*(?P<whole>\d*)\.?(?P<fraction>\d*?)0*$").drop_null()
        whole = max(whole, pc.max(pc.binary_length(parts.field("whole"))).as_py() or 0)
        scale = max(scale, pc.max(pc.binary_length(parts.field("fraction"))).as_py() or 0)
    if whole + scale > MAX_DIGITS:
        raise DataError(
            f"Column {name!r} needs {whole} digits before the point and {scale} after it, and the destination holds "
            f"{MAX_DIGITS} in all. Nothing was written. Round it, or cast it to text, in sql=."
        )
    return pa.decimal128(MAX_DIGITS, max(scale, min(USUAL_SCALE, MAX_DIGITS - whole)))


def typed(field: pa.Field, type_: str, text: pa.Array) -> pa.Array:
    try:
        return _cast(text, base_of(type_), field.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f"Column {field.name!r} is {field.type} at the destination, which cannot hold one of its values: {error}. "
            "Nothing was written. Cast or round it in sql=, or change the column's type there."
        ) from None


def _cast(text: pa.Array, source: str, wanted: pa.DataType) -> pa.Array:
    if source == "bytea" and wanted == pa.binary():
        return pa.array([value and bytes.fromhex(value[2:]) for value in text.to_pylist()], wanted)
    if source == "timestamp" and pa.types.is_timestamp(wanted):
        return text.cast(pa.timestamp(wanted.unit)).cast(wanted)  # where the column has a zone, it reads as UTC
    if source == "numeric" and not pa.types.is_string(wanted):
        text = pc.replace_substring_regex(text, r"(\.\d*[1-9])0+$|\.0+$", r"\1")
    if pa.types.is_decimal(wanted):
        # Arrow wraps a number of very many digits around, so the digits are counted first.
        pattern = rf"^-?0*\d{{0,{wanted.precision - wanted.scale}}}(\.\d{{1,{max(wanted.scale, 1)}}}0*)?(e[-+]\d+)?$"
        if len(misfits := text.filter(pc.invert(pc.match_substring_regex(text, pattern)))):
            raise pa.ArrowInvalid(misfits[0].as_py())
    return text.cast(wanted)
