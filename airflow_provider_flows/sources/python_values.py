"""Converts Python values, from a database driver or a user's function, to PostgreSQL types and their text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from types import NoneType
from typing import Any
from uuid import UUID

import pyarrow as pa

from airflow_provider_flows.normalize.arrow import format_bytea, format_interval, json_text
from airflow_provider_flows.normalize.conversion import array_of
from airflow_provider_flows.normalize.types import widen


class UnsupportedValue(Exception):
    """A value's class has no PostgreSQL type. The message is the name of that class."""


@dataclass(frozen=True)
class Conversion:
    """How the values of one Python class are stored.

    :param aware_type: The type of a value that has a UTC offset, if the class allows one.
    """

    type: str
    format: Callable[[Any], str]
    aware_type: str | None = None


def _format_timedelta(value: timedelta) -> str:
    return format_interval(value // timedelta(microseconds=1), 6)


_CONVERSIONS: dict[type, Conversion] = {
    str: Conversion("text", str.__str__),  # A subclass may print as something else, or stay itself.
    bool: Conversion("boolean", {True: "true", False: "false"}.__getitem__),
    int: Conversion("bigint", int.__repr__),
    float: Conversion("double precision", float.__repr__),
    Decimal: Conversion("numeric", "{:f}".format),
    datetime: Conversion("timestamp", str, aware_type="timestamptz"),
    date: Conversion("date", str),
    time: Conversion("time without time zone", str, aware_type="time with time zone"),
    timedelta: Conversion("interval", _format_timedelta),
    UUID: Conversion("uuid", str),
    **dict.fromkeys([bytes, bytearray, memoryview], Conversion("bytea", format_bytea)),
    **dict.fromkeys([dict, list, tuple], Conversion("jsonb", json_text)),
}


def conversion_for(cls: type) -> Conversion:
    for base in cls.__mro__:
        if base in _CONVERSIONS:
            return _CONVERSIONS[base]
    raise UnsupportedValue(cls.__name__)


def type_of_class(cls: object) -> str | None:
    """Return the type of a column that a driver describes by its Python class, or None if that does not settle it."""
    if not isinstance(cls, type):
        return None
    try:
        conversion = conversion_for(cls)
    except UnsupportedValue:
        return None
    return None if conversion.aware_type else conversion.type


def type_of_values(values: Sequence[object], classes: set[type]) -> str | None:
    """Return the narrowest type that holds the values of those classes, or None if there are no classes."""
    types: set[str | None] = set()
    for cls in classes:
        conversion = conversion_for(cls)
        if conversion.aware_type is None:
            types.add(conversion.type)
            continue
        for offset in utc_offsets(values, cls):
            types.add(conversion.type if offset is None else conversion.aware_type)
    return reduce(widen, types, None)


def utc_offsets(values: Sequence[object], cls: Any) -> set[timedelta | None]:
    """Return the offsets of the values of that class, which is a kind of `datetime` or `time`."""
    return set(map(cls.utcoffset, [value for value in values if type(value) is cls]))


def classes_of(values: Sequence[object]) -> set[type]:
    """Return the classes of the values that are not null."""
    return set(map(type, values)) - {NoneType}


def format_value(value: object) -> str:
    return conversion_for(type(value)).format(value)


def as_typed_array(values: Sequence[Any]) -> tuple[str | None, pa.Array]:
    """Return the type of a column, or None if all of it is null, and its values.

    Integers and booleans stay native, since Arrow prints them as Python does. All others become text.
    """
    classes = classes_of(values)
    type_ = type_of_values(values, classes)
    if classes in ({str}, {int}, {bool}):
        try:
            return type_, array_of(values, *classes)
        except OverflowError:
            type_ = "numeric"
    formatter = conversion_for(classes.pop()).format if len(classes) == 1 else format_value
    return type_, array_of([None if value is None else formatter(value) for value in values], str)
