"""Checks that values fit a column's type exactly. PostgreSQL itself would round, cut or guess at some of them.

A pattern passes the plainly valid values in bulk, and Python looks at each distinct value among the rest.
"""

import re
from collections.abc import Callable
from datetime import datetime, time
from decimal import Decimal
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.normalize import patterns
from airflow_provider_flows.normalize.arrow import NULL_TEXT, all_match, matches, trimmed
from airflow_provider_flows.normalize.conversion import array_of, scalar
from airflow_provider_flows.normalize.types import (
    INTEGER_TYPES,
    JSON_TYPES,
    NUMERIC_TYPES,
    TEMPORAL_TYPES,
    TEXT_TYPES,
    base_type,
    modifiers_of,
)

_BOOLEAN = r"(?i:true|false|t|f|yes|no|y|n|on|off|1|0)"
_INTEGER_BITS = {"smallint": 15, "integer": 31, "bigint": 63}
_ISO_PATTERNS = {
    "date": patterns.ISO_DATE,
    "timestamp": f"{patterns.ISO_TIMESTAMP}|{patterns.ISO_DATE}",
    "timestamptz": f"{patterns.ISO_TIMESTAMPTZ}|{patterns.ISO_TIMESTAMP}|{patterns.ISO_DATE}",
}
# The text that may join a column whose type was inferred. It is what inference would read as that type, or what
# converts to it without a guess.
INFERRED_PATTERNS = {
    "boolean": patterns.PLAIN_BOOLEAN,
    "numeric": patterns.PLAIN_NUMBER,
    "date": _ISO_PATTERNS["timestamp"],
    "timestamp": _ISO_PATTERNS["timestamp"],
    "timestamptz": patterns.ISO_TIMESTAMPTZ,
    "uuid": patterns.UUID,
}
_JSON_CONTAINER = r"(?s:[\[{].*)"


class _InvalidValue(Exception):
    """Its message completes the sentence "The value ..."."""


class _Rule(NamedTuple):
    # Values that match it need no closer look.
    pattern: str | None
    # It takes a value and the type. It returns the value as PostgreSQL should get it, or raises `_InvalidValue`.
    coerce: Callable[[str, str], str]


def validate(text: pa.Array, type_: str) -> tuple[pa.Array, pa.Array | None]:
    """Return the values as PostgreSQL should get them, and the reason for each invalid one (None if all are valid)."""
    rule = _rule_for(type_)
    if rule is None or (rule.pattern and all_match(text, rule.pattern)):
        return text, None
    unchecked = text.filter(pc.invert(matches(text, rule.pattern))) if rule.pattern else text.drop_null()
    distinct = pc.unique(unchecked)
    coerced: list[str | None] = []
    reasons: list[str | None] = []
    for value in distinct.to_pylist():
        try:
            coerced.append(rule.coerce(value, type_))
            reasons.append(None)
        except _InvalidValue as error:
            coerced.append(None)
            reasons.append(f"the column is {type_}, and the value {error}")
    index = pc.index_in(text, distinct)
    text = pc.coalesce(array_of(coerced, str).take(index), text)
    return text, array_of(reasons, str).take(index) if any(reasons) else None


def validate_as_inferred(
    text: pa.Array, column: str, type_: str, *, is_key: bool = False
) -> tuple[pa.Array, pa.Array | None]:
    """Validate values for a column whose type was inferred. Nobody has said that `007` in it is the number 7."""
    base = base_type(type_)
    pattern = _JSON_CONTAINER if base in JSON_TYPES else INFERRED_PATTERNS.get(base)
    mismatch = "is of another kind"
    if base in TEMPORAL_TYPES:
        mismatch = "differs from the stored ones in its form, its offset or its decimal places"
    elif base in NUMERIC_TYPES and is_key:
        pattern, mismatch = patterns.SHORTEST_NUMBER, "would, as a number, equal a key that is written differently"
    elif base in NUMERIC_TYPES:
        pattern, mismatch = patterns.PLAIN_NUMBER, "is not a plain number, and may be a code"
    text = trimmed(text)
    is_mismatch = pc.invert(matches(text, pattern)) if pattern else text.is_valid()
    text, invalid = validate(text, type_)
    reasons = pc.if_else(is_mismatch, scalar(f"the column is {type_}, and the value {mismatch}"), NULL_TEXT)
    if base in NUMERIC_TYPES and is_mismatch.true_count:
        not_finite = f"the column is {type_}, and the value is no finite number, which would spoil the column's sums"
        reasons = pc.if_else(matches(text, patterns.NOT_FINITE), not_finite, reasons)
    if invalid is not None:
        reasons = pc.coalesce(invalid, reasons)
    if reasons.null_count == len(reasons):
        return text, None
    advice = (
        f"List it in null_values if it stands for null. To accept it, pin the column to a type, as in "
        f"types={{{column!r}: 'text'}}, or set type_changes='widen'"
    )
    return text, pc.binary_join_element_wise(reasons, advice, ". ")


def _rule_for(type_: str) -> _Rule | None:
    """Return None for a type whose values only PostgreSQL can judge."""
    base, modifiers = base_type(type_), modifiers_of(type_)
    if base in INTEGER_TYPES:
        safe_digits = len(str(2 ** _INTEGER_BITS[base])) - 1
        return _Rule(rf"-?\d{{1,{safe_digits}}}", _coerce_integer)
    if base in NUMERIC_TYPES:
        return _Rule(_numeric_pattern(*modifiers) if modifiers else patterns.NUMBER, _coerce_numeric)
    if base in TEMPORAL_TYPES:
        return _Rule(None if modifiers else _ISO_PATTERNS[base], _coerce_timestamp)
    if base in TEXT_TYPES and modifiers:
        return _Rule(f".{{0,{min(modifiers[0], 255)}}}", _check_length)
    if base in JSON_TYPES:
        return _Rule(None, _check_json)
    if base == "boolean":
        return _pattern_rule(_BOOLEAN, "is neither true nor false")
    if base == "uuid":
        return _pattern_rule(patterns.UUID, "is not a UUID")
    return None


def _pattern_rule(pattern: str, otherwise: str) -> _Rule:
    def coerce(value: str, type_: str) -> str:
        if not re.fullmatch(pattern, value.strip()):
            raise _InvalidValue(otherwise)
        return value.strip()

    return _Rule(pattern, coerce)


def _numeric_pattern(precision: int, scale: int) -> str | None:
    if not 0 <= scale < precision:
        return None
    return rf"-?\d{{1,{precision - scale}}}(?:\.\d{{0,{scale}}}0*)?"


def _parse_number(value: str) -> Decimal:
    if re.fullmatch(patterns.NUMBER, value.strip(), re.ASCII):
        return Decimal(value)
    if re.fullmatch(r"[-+\d.,\s]*,[\d.,]+", value):
        raise _InvalidValue("is not a number as written: say what its comma means with decimal=")
    raise _InvalidValue("is not a number")


def _decimal_places(number: Decimal) -> int:
    """Return how many decimal places a number needs. It is negative for a multiple of ten."""
    _, digits, exponent = number.as_tuple()
    trailing_zeros = len(digits) - len("".join(map(str, digits)).rstrip("0"))
    return -int(exponent) - trailing_zeros


def _coerce_integer(value: str, type_: str) -> str:
    number = _parse_number(value)
    if number and _decimal_places(number) > 0:
        raise _InvalidValue("has a fraction")
    limit = 2 ** _INTEGER_BITS[type_]
    if number < -limit or number >= limit:
        raise _InvalidValue("is out of its range")
    return str(int(number))


def _coerce_numeric(value: str, type_: str) -> str:
    if re.fullmatch(patterns.NOT_FINITE, value):
        return value
    number, modifiers = _parse_number(value), modifiers_of(type_)
    if number and modifiers:
        precision, scale = modifiers
        if _decimal_places(number) > scale:
            raise _InvalidValue("would be rounded")
        if number.adjusted() >= precision - scale:
            raise _InvalidValue("is out of its range")
    return value.strip()


def _coerce_timestamp(value: str, type_: str) -> str:
    if value in ("infinity", "-infinity"):
        return value
    try:
        timestamp = datetime.fromisoformat(value.strip())
    except ValueError:
        raise _InvalidValue(
            "is not a valid ISO 8601 date or time: read it with dayfirst=, or with a ToTimestamp step and its format"
        ) from None
    base, modifiers = base_type(type_), modifiers_of(type_)
    if base != "timestamptz" and timestamp.utcoffset():
        raise _InvalidValue("would lose its offset: use timestamptz, or a ToTimestamp step with to_timezone")
    if base == "date" and timestamp.time() != time():
        raise _InvalidValue("would lose its time of day")
    if modifiers and timestamp.microsecond % 10 ** (6 - modifiers[0]):
        raise _InvalidValue("would be rounded")
    return timestamp.date().isoformat() if base == "date" else timestamp.isoformat()


def _check_length(value: str, type_: str) -> str:
    if len(value) > modifiers_of(type_)[0]:
        raise _InvalidValue(f"has {len(value):,} characters")
    return value


def _check_json(value: str, type_: str) -> str:
    try:
        msgspec.json.decode(value, type=msgspec.Raw)
    except msgspec.DecodeError:
        raise _InvalidValue("is not JSON") from None
    return value
