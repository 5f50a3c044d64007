from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows import Duplicate, Filter, Rename, Replace, Select, ToNumber, ToTimestamp
from airflow_provider_flows.errors import DataError
from airflow_provider_flows.normalize.rejects import Rejects
from airflow_provider_flows.normalize.spool import Spool
from airflow_provider_flows.steps.runner import named_batches, run_steps
from tests.docs import run_example
from tests.loading import cells, load

NEW_YORK = {"from_timezone": "America/New_York"}


def through(steps, values, decimal_comma="unlikely"):
    """The column `v` after the steps, which must not depend on where batches split."""
    results = []
    for size in (len(values), 1):
        with Spool() as spool:
            spool.extend(cells(decimal_comma, v=values[at : at + size]) for at in range(0, len(values), size))
            batches = run_steps(named_batches(spool, {'["v"]': "v"}), steps, Rejects(0, str), lambda name: False)
            results.append([value for batch in batches for value in batch["v"].to_pylist()])
    assert results[0] == results[1]
    return results[0]


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def test_columns_are_selected_renamed_copied_and_edited(db):
    steps = [
        Rename("a", "n"),
        Duplicate("b", "c"),
        Replace("c", r"(\d+)-(\d+)", r"\2.\1", regex=True),
        Select("c", "n"),
    ]
    load([{"a": 1, "b": "1-2"}, {"a": 2, "b": None}], steps=steps)
    assert db.dicts("TABLE raw.t") == [{"c": "2.1", "n": 1}, {"c": None, "n": 2}]


def test_a_column_under_its_old_and_its_new_name_becomes_one(db):
    load(cells(old=["1"]), cells(new=["2"]), steps=[Rename("old", "new", missing_ok=True), Rename("x", "y", True)])
    assert db.rows("TABLE raw.t") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (Rename("a", "b"), "would overwrite"),
        (Duplicate("a", "b"), "would overwrite"),
        (Rename("a", "b", missing_ok=True), "over the row's value"),
        (Select("a", "c"), "only: a, b"),
        (Replace("a", "(?=1)", "", regex=True), "RE2"),
        (Filter("a", ">", "many"), "a column of bigint"),
    ],
)
def test_a_step_that_cannot_run_says_why(db, step, message):
    with pytest.raises(AirflowFailException, match=message):
        load([{"a": 1, "b": 2}], steps=[step])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Select(["a", "b"]),
        lambda: Replace("a", "", "x"),
        lambda: Replace("a", "(", "x", regex=True),
        lambda: Replace("a", "(a)(b)", "$2$1", regex=True),
        lambda: Filter("a", "=", 1),
        lambda: Filter("a", "in", "abc"),
        lambda: Filter("a", "in", [1, "a"]),
        lambda: Filter("a", "<", None),
        lambda: ToTimestamp("a", "MM/dd/yyyy"),
        lambda: ToTimestamp("a", "%Y %I:%M"),
        lambda: ToTimestamp("a", "%Y-%M-%d %H:%M"),
        lambda: ToTimestamp("a", "%Y-%M-%d"),
        lambda: ToTimestamp("a", "%d/%M/%Y"),
        lambda: ToTimestamp("a", "%Y-%m-%d %H:%S"),
        lambda: ToTimestamp("a", "%Y-W%W"),
        lambda: ToTimestamp("a", "%Y-%m-%D"),
        lambda: ToTimestamp("a", to_timezone="Tokyo"),
    ],
)
def test_a_bad_step_is_refused_while_the_dag_is_parsed(make):
    with pytest.raises(ValueError, match=r"\w+"):
        make()


@pytest.mark.parametrize(
    ("values", "decimal_comma", "numbers"),
    [
        (
            ["007", " +5 ", "0.10", "4E+2", "\u22121", " ", None],
            "unlikely",
            ["007", "+5", "0.10", "4E+2", "-1", None, None],
        ),
        (["1,234", "1,234.5"], "unlikely", ["1234", "1234.5"]),
        (["1.234", "12,5"], "likely", ["1234", "12.5"]),
        (["1,234", "1 234,5"], "always", ["1.234", "1234.5"]),
    ],
)
def test_to_number_is_exact(values, decimal_comma, numbers):
    assert through([ToNumber("v")], values, decimal_comma) == numbers


def test_a_comma_replaced_by_a_point_is_a_decimal_point():
    assert through([Replace("v", ",", "."), ToNumber("v")], ["1,234", "2,5"], "always") == ["1.234", "2.5"]


@pytest.mark.parametrize(
    ("value", "decimal_comma", "message"),
    [("1,234", "unlikely", "decimal="), ("1.234", "likely", "decimal="), ("1,2", "never", "not a number")],
)
def test_to_number_guesses_nothing(value, decimal_comma, message):
    with pytest.raises(DataError, match=message):
        through([ToNumber("v")], ["1", value], decimal_comma)


@pytest.mark.parametrize(
    ("op", "value", "values", "kept"),
    [
        (">", 9, ["10", "9", "9.0", "9.00000000000000000001", None], ["10", "9.00000000000000000001"]),
        (">", "9", ["10", "9"], ["10"]),
        ("==", 0.1, ["0.10", "0.1000000000000000055"], ["0.10"]),
        ("==", 0, ["-0.0", "1e-999"], ["-0.0"]),
        ("in", {2**53 + 1}, [str(2**53), str(2**53 + 1)], [str(2**53 + 1)]),
        ("<=", Decimal("1.5"), ["1.50", "2"], ["1.50"]),
        ("==", "1.1", ["1.1", "1.10"], ["1.1"]),
        ("!=", "a", ["a", "b", None], ["b", None]),
        ("not in", ["a", None], ["a", "b", None], ["b"]),
        ("==", None, ["a", None], [None]),
        ("in", [], ["a", None], []),
        ("==", True, ["TRUE", "false"], ["TRUE"]),
        ("!=", "True", ["TRUE", "true", "false"], ["false"]),
        (">", "9", ["10", "007"], ["10"]),
        (">", "b", ["a", "c"], ["c"]),
        (">=", "2026-01", ["2025-12", "2026-02"], ["2026-02"]),
        (">=", date(2026, 1, 2), ["2026-01-01", "2026-01-02"], ["2026-01-02"]),
        ("<", "2026-01-02", ["2026-01-02T08:00:00+09:00", "2026-01-01T23:00:00-05:00"], ["2026-01-02T08:00:00+09:00"]),
    ],
)
def test_filter_compares_exactly_and_leaves_values_as_written(op, value, values, kept):
    assert through([Filter("v", op, value)], values) == kept


def test_a_merge_deletes_what_a_filter_leaves_out_after_a_function_that_drops_rows(db):
    steps = [lambda batch: batch.filter(pc.field("id") != 3), Filter("status", "==", "open")]
    for statuses in (["open", "open"], ["open", "closed", "open"]):
        records = [{"id": id_, "status": status} for id_, status in enumerate(statuses, 1)]
        load(records, write_mode="merge", key="id", steps=steps)
    assert db.column("SELECT id FROM raw.t") == [1]


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize("op", ["!=", "not in"])
def test_a_filter_compares_with_the_value_of_an_enum(db, kind, op):
    member = Enum("Status", {"CANCELLED": kind(1)}, type=kind).CANCELLED
    load([{"n": kind(1)}, {"n": kind(2)}], steps=[Filter("n", op, member if op == "!=" else [member])])
    assert db.column("TABLE raw.t") == [kind(2)]


@pytest.mark.parametrize("kind", [int, str])
def test_a_filter_takes_a_template(db, kind):
    records = [{"n": kind(n)} for n in (8, 10, 95)]
    load(records, steps=[Filter("n", ">", "{{ params.least }}")], context={"params": {"least": 9}})
    assert db.column("TABLE raw.t") == [kind(10), kind(95)]


@pytest.mark.parametrize(
    ("op", "given", "kept"), [("!=", None, ["x", "y"]), ("not in", ["x"], ["y", None]), ("==", "x", ["x"])]
)
def test_a_filters_template_keeps_its_type(db, op, given, kept):
    records = [{"a": value} for value in ("x", "y", None)]
    load(records, steps=[Filter("a", op, "{{ params.a }}")], context={"params": {"a": given}})
    assert db.column("TABLE raw.t") == kept


@pytest.mark.parametrize(("value", "values"), [("2026-01-02", ["31/12/2025"]), ("9", ["10", "N/A"])])
def test_a_filter_never_orders_dates_or_numbers_by_the_alphabet(value, values):
    with pytest.raises(DataError, match="it is not a"):
        through([Filter("v", ">=", value)], values)


@pytest.mark.parametrize(
    ("value", "options", "moment"),
    [
        ("2026-01-02", {}, datetime(2026, 1, 2)),
        ("2026-01-02T03:04:05.1234567+01:00", {}, utc(2026, 1, 2, 2, 4, 5, 123456)),
        ("2026-12-31T16:00:00Z", {"to_timezone": "Asia/Tokyo"}, datetime(2027, 1, 1, 1)),
        ("2040-07-01T12:00:00Z", {"to_timezone": "Europe/Paris"}, datetime(2040, 7, 1, 14)),
        ("2026-07-01 12:00", NEW_YORK, utc(2026, 7, 1, 16)),
        ("2040-07-01 12:00", NEW_YORK, utc(2040, 7, 1, 16)),
        ("2026-07-01T12:00Z", NEW_YORK, utc(2026, 7, 1, 12)),
        ("2026-11-01 01:30", NEW_YORK | {"ambiguous": "later"}, utc(2026, 11, 1, 6, 30)),
        ("2026-11-01 01:30 EDT", NEW_YORK | {"format": "%F %R %Z"}, utc(2026, 11, 1, 5, 30)),
        ("03/04/2026 05:06:07 UTC", {"format": "%m/%d/%Y %H:%M:%S %Z"}, utc(2026, 3, 4, 5, 6, 7)),
        ("2026-03-04T05:06:07.5Z", {"format": "%Y-%m-%dT%H:%M:%S.%fZ"}, utc(2026, 3, 4, 5, 6, 7, 500000)),
        ("3.4.26 5:06 -0330", {"format": "%d.%m.%y %H:%M %z"}, utc(2026, 4, 3, 8, 36)),
        ("Fri, 2 JAN 2026 12:05 am", {"format": "%a, %d %b %Y %I:%M %p"}, datetime(2026, 1, 2, 0, 5)),
        ("2026年1月2日", {"format": "%Y年%m月%d日"}, datetime(2026, 1, 2)),
        ("2026-032", {"format": "%Y-%j"}, datetime(2026, 2, 1)),
        ("13/01/2026", {"format": ["%m/%d/%Y", "%d/%m/%Y"]}, datetime(2026, 1, 13)),
        ("1767225600", {"format": "unix"}, utc(2026, 1, 1)),
        ("-1500.5", {"format": "unix_ms"}, utc(1969, 12, 31, 23, 59, 58, 499500)),
    ],
)
def test_to_timestamp(value, options, moment):
    assert through([ToTimestamp("v", **options)], [None, value, " "]) == [None, moment, None]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["30/02/2026"], {"format": "%d/%m/%Y"}, "not a valid date"),
        (["2026-02-30"], {}, "not a valid date"),
        (["03/04/2026"], {}, "give ToTimestamp its format"),
        (["2026-01-02 03:04 +0100"], {"format": "%F %R"}, "not a valid date"),
        (["2026-01-02 03:04 CST"], {"format": "%F %R %Z"}, "CST may stand for several zones"),
        (["2026-01-02 03:04 JST"], NEW_YORK | {"format": "%F %R %Z"}, "was on EST"),
        (["2026-03-08 02:30"], NEW_YORK, "does not exist"),
        (["2026-11-01 01:30"], NEW_YORK, "comes twice"),
        (["2026-01-02 03:04"], {"to_timezone": "UTC"}, "from_timezone"),
        (["2026-01-02 03:04", "2026-01-02 03:04Z"], {}, "from_timezone"),
        (["2026-01-02 03:04Z", "2026-01-02 03:04"], {}, "from_timezone"),
    ],
)
def test_to_timestamp_guesses_nothing(values, options, message):
    with pytest.raises(DataError, match=message):
        through([ToTimestamp("v", **options)], values)


def test_steps_read_typed_columns_too(db):
    rows = pa.table({'["at"]': [utc(2026, 1, 1), utc(2026, 1, 2)], '["n"]': [0.5, 1.5]})
    load(rows, steps=[Filter("n", ">", 1), ToTimestamp("at", to_timezone="Asia/Tokyo")])
    assert db.rows("TABLE raw.t") == [(datetime(2026, 1, 2, 9), 1.5)]


def test_bad_values_are_set_aside(db):
    records = [{"n": "1", "at": "2026-01-02"}, {"n": "x", "at": "2026-01-02"}, {"n": "3", "at": "2026-02-30"}]
    load(records, steps=[ToNumber("n"), ToTimestamp("at")], max_bad_rows=2)
    assert db.rows("TABLE raw.t") == [(1, datetime(2026, 1, 2))]
    assert db.rows("SELECT position, value FROM _flows.rejected_rows") == [
        ("record 2", "x"),
        ("record 3", "2026-02-30"),
    ]


def test_the_example_in_the_docs_and_a_function_after_it(db):
    def with_tax(rows):
        return rows.append_column("gross", pc.multiply(rows["total"], Decimal("1.19")))

    steps = [*run_example("steps.md")["steps"], with_tax]
    load(cells(amount=["$1,200.50", "$0"], placed=["31.12.2026 23:30", "1.1.2027 0:00"], x=["a", "b"]), steps=steps)
    assert db.rows("TABLE raw.t") == [(utc(2026, 12, 31, 22, 30), Decimal("1200.5"), Decimal("1428.595"))]
