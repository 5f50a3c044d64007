"""Tells steps, which see one batch at a time, what all the values of a text column add up to."""

import pyarrow as pa

from airflow_provider_flows.records.arrays import known_type
from airflow_provider_flows.records.profiles import Profile
from airflow_provider_flows.records.readings import COMMA
from airflow_provider_flows.records.source import decimal_comma_of
from airflow_provider_flows.records.types import NUMBERS, base_of

_TYPE_KEY = b"flows.inferred"
_MARK_KEY = b"flows.inferred_comma"


def with_inferred(profile: Profile) -> pa.Field:
    field = profile.field
    if known_type(field) or profile.type in (None, "text"):
        return field
    found = {_TYPE_KEY: profile.type}
    if profile.type in NUMBERS:
        found[_MARK_KEY] = "always" if profile.number_reading(field) is COMMA else "never"
    return field.with_metadata((field.metadata or {}) | found)


def inferred_type(field: pa.Field) -> str:
    """The type that a column would be stored as, without its length or precision."""
    return base_of(known_type(field) or (field.metadata or {}).get(_TYPE_KEY, b"text").decode())


def inferred_comma(field: pa.Field) -> str | None:
    """As `decimal_comma_of`, but settled by the column's values where they settle it."""
    if known_type(field) in NUMBERS:
        return "never"
    return str((field.metadata or {}).get(_MARK_KEY, b"").decode()) or decimal_comma_of(field)
