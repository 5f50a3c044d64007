"""The Arrow code of the `Filter` step."""

import operator
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.normalize.arrow import as_text, known_type, matches, trimmed
from airflow_provider_flows.normalize.conversion import array_of, scalar
from airflow_provider_flows.normalize.patterns import NUMBER
from airflow_provider_flows.normalize.type_inference import inferred_type
from airflow_provider_flows.normalize.types import NUMERIC_TYPES, TEMPORAL_TYPES
from airflow_provider_flows.steps.base import reject_rows
from airflow_provider_flows.steps.columns import read_numbers
from airflow_provider_flows.steps.timestamps import TimestampReader

_ARROW_ORDERINGS = {"<": pc.less, "<=": pc.less_equal, ">": pc.greater, ">=": pc.greater_equal}
_PYTHON_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def passes(batch: pa.Table, column: str, op: str, values: Sequence[object]) -> pa.Array:
    """Say for each row whether it is kept. A null equals only None, and is neither less nor greater than anything."""
    field = batch.field(column)
    wanted = [_to_column_type(value, field, op, len(values) > 1) for value in values if value is not None]
    match wanted:
        case [bool(), *_]:
            actual = _read_booleans(batch, column)
            holds = _compare(op, actual, array_of([bool(value) for value in wanted], bool))
        case [int() | float() | Decimal(), *_]:
            actual = read_numbers(batch, column)
            holds = _compare_numbers(op, actual, [Decimal(str(value)) for value in wanted])
        case [date(), *_]:
            actual = TimestampReader(column, from_timezone="UTC").read(batch)
            instants = [_to_instant(value) for value in wanted if isinstance(value, date)]
            holds = _compare(op, actual, pa.array(instants, actual.type))
        case _:
            actual, texts = as_text(batch[column]), array_of([str(value) for value in wanted], str)
            if inferred_type(field) == "boolean":  # A template prints `True` where the source has `true`.
                actual, texts = pc.ascii_lower(actual), pc.ascii_lower(texts)
            holds = _compare(op, actual, texts)
    holds = pc.if_else(actual.is_null(), scalar(None in values), holds)
    return pc.invert(holds) if op in ("!=", "not in") else holds


def _to_column_type(value: object, field: pa.Field, op: str, is_in_list: bool) -> object:
    """Read a text as a number or a time if the column holds those, since templates give text and '10' < '9'.

    A test for equality with source text stays a comparison of texts.
    """
    is_ordering = op in _ARROW_ORDERINGS
    if not isinstance(value, str) or not (is_ordering or known_type(field)):
        return value
    type_ = inferred_type(field)
    # Numbers that come as strings, and dates that are not ISO 8601, are in columns of text.
    may_be_either = type_ == "text" and is_ordering
    if (type_ in NUMERIC_TYPES or may_be_either) and re.fullmatch(NUMBER, value):
        return Decimal(value)
    if type_ in TEMPORAL_TYPES or may_be_either:
        with suppress(ValueError):
            return datetime.fromisoformat(value)
    if type_ in (*NUMERIC_TYPES, *TEMPORAL_TYPES) and (is_ordering or is_in_list):
        raise ConfigError(
            f"Filter compares {field.name!r}, a column of {type_}, with {value!r}, which is not of that type. "
            "Fix the value."
        )
    return value


def _compare(op: str, actual: pa.Array, wanted: pa.Array) -> pa.Array:
    return _ARROW_ORDERINGS[op](actual, wanted[0]) if op in _ARROW_ORDERINGS else pc.is_in(actual, wanted)


def _compare_numbers(op: str, text: pa.Array, wanted: list[Decimal]) -> pa.Array:
    """Rounding keeps the order of two numbers or makes them equal, so floats settle all but the ties."""
    members = set(wanted)

    def holds_exactly(number: Decimal) -> bool:
        return _PYTHON_ORDERINGS[op](number, wanted[0]) if op in _PYTHON_ORDERINGS else number in members

    floats, wanted_floats = _to_floats(text), _to_floats(array_of(list(map(str, wanted)), str))
    is_tie = pc.is_in(floats, wanted_floats)
    ties_that_hold = [each for each in pc.unique(text.filter(is_tie)).to_pylist() if holds_exactly(Decimal(each))]
    exact = pc.is_in(text, array_of(ties_that_hold, str))
    return pc.if_else(is_tie, exact, _compare(op, floats, wanted_floats))


def _to_floats(text: pa.Array) -> pa.Array:
    return pc.add(text.cast(pa.float64()), scalar(0))  # Adding zero turns -0 into 0.


def _to_instant(value: date) -> datetime:
    timestamp = value if isinstance(value, datetime) else datetime.combine(value, time())
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _read_booleans(batch: pa.Table, column: str) -> pa.Array:
    text = trimmed(as_text(batch[column]))
    reject_rows(pc.invert(matches(text, "(?i:true|false|1|0)")), "it is neither true nor false", column)
    return text.cast(pa.bool_())
