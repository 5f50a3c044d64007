from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from uuid import UUID

import pytest

from airflow_provider_flows.sources.python_values import as_typed_array, format_value


@pytest.mark.parametrize(
    ("value", "type_"),
    [
        (2**70, "numeric"),
        (Decimal("4E+2"), "numeric"),
        (date(2026, 5, 4), "date"),
        (datetime(2026, 5, 4, 1, 2, 3, 4), "timestamp"),
        (datetime(2026, 5, 4, tzinfo=timezone(timedelta(hours=9))), "timestamptz"),
        (time(1, 2), "time without time zone"),
        (timedelta(seconds=-1.5), "interval"),
        (UUID(int=1), "uuid"),
        ({"a": [1]}, "jsonb"),
    ],
)
def test_values_of_other_drivers_reach_postgres_unchanged(db, value, type_):
    found, text = as_typed_array([value, None])
    assert (found, text.null_count) == (type_, 1)
    assert db.value(f"SELECT CAST(%s::text AS {found})", [text[0].as_py()]) == value


def test_a_nan_inside_a_drivers_list_does_not_become_null():
    type_, text = as_typed_array([(1.5, None, float("nan"))])
    assert (type_, text.to_pylist()) == ("jsonb", ['[1.5,null,"NaN"]'])


def test_a_subclass_is_stored_as_its_value_however_it_prints():
    class SafeText(str):
        def __str__(self):
            return self

    assert type(format_value(SafeText("a"))) is str
    for kind in (str, int):
        member = Enum("Status", {"OPEN": kind(1)}, type=kind).OPEN
        assert as_typed_array([member])[1].to_pylist() == ["1"]
