import sqlite3
from contextlib import closing
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows import Incremental
from airflow_provider_flows.databases.values import as_typed_text
from tests.databases.extracting import AWKWARD, backfill, extract


@pytest.fixture
def sqlite(tmp_path, db, set_connection):
    set_connection("source", conn_type="sqlite", host=str(tmp_path / "source.db"))
    with closing(sqlite3.connect(tmp_path / "source.db")) as connection:
        yield connection.executescript


@pytest.mark.parametrize(
    "options", [{"source_table": "t"}, {"sql": "SELECT * FROM t LIMIT %(n)s", "parameters": {"n": 5}}]
)
def test_types_follow_the_declarations_and_the_values(sqlite, db, options):
    sqlite("""CREATE TABLE t (ID INTEGER, price DECIMAL(9,2), ratio REAL, zip TEXT, at DATETIME,
                              ok BOOLEAN, b BLOB, n INT);
              INSERT INTO t
              VALUES (9223372036854775807, 0.1, 0.1 + 0.2, '007', '2026-05-04 08:00:00', 1, x'00ff', NULL)""")
    extract(**options)
    assert db.rows("TABLE raw.t") == [
        (2**63 - 1, Decimal("0.1"), 0.1 + 0.2, "007", datetime(2026, 5, 4, 8), True, b"\0\xff", None)
    ]
    assert [db.types("raw.t")[name] for name in ("price", "ratio", "n")] == ["numeric", "double precision", "bigint"]


def test_a_value_of_another_type_in_a_late_row_widens_the_column(sqlite, db):
    sqlite("""CREATE TABLE t (a INTEGER, b INTEGER);
              WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 9000)
              INSERT INTO t SELECT i, i FROM n;
              INSERT INTO t VALUES (0.5, 'a' || char(0))""")
    assert extract("t")["nul_characters"] == 1
    assert db.types("raw.t") == {"a": "numeric", "b": "text"}
    assert db.rows("SELECT count(*), sum(a), max(b) FROM raw.t") == [(9001, Decimal("40504500.5"), "a\ufffd")]


def test_names_and_values_stay_text(sqlite, db):
    sqlite("""CREATE TABLE "a`""; ?" (v); INSERT INTO "a`""; ?" VALUES ('x')""")
    assert extract('a`"; ?')["rows_written"] == 1
    extract(sql="SELECT %(v)s AS v, '?%' AS w WHERE 2 IN %(ids)s", parameters={"v": AWKWARD, "ids": [1, 2]})
    assert db.rows("TABLE raw.t") == [(AWKWARD, "?%")]


@pytest.mark.parametrize("spelling", ["2026-05-0{} 08:00:00", "2026-05-0{}T08:00:00", "2026-05-0{}T03:00:00-05:00"])
def test_incremental_in_any_spelling_of_a_time(sqlite, db, spelling):
    early, late = spelling.format(3), spelling.format(4)
    sqlite(f"CREATE TABLE t (id INTEGER, UpdatedAt TEXT); INSERT INTO t VALUES (1, '{early}'), (2, '{late}')")
    options = {"key": "id", "incremental": Incremental("updated_at")}
    extract("t", **options)
    sqlite(f"INSERT INTO t VALUES (3, '{late}')")
    assert extract("t", **options)["rows_read"] == 2
    assert extract("t", context=backfill(3), **options)["rows_read"] == 1
    assert extract("t", context=backfill(9), **options)["rows_read"] == 0
    assert db.column("SELECT id FROM raw.t ORDER BY 1") == [1, 2, 3]


def test_a_missing_table_is_not_retried(sqlite):
    with pytest.raises(AirflowFailException, match="no such table: gone"):
        extract("gone")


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
    found, text = as_typed_text("a", [value, None])
    assert (found, text.null_count) == (type_, 1)
    assert db.value(f"SELECT CAST(%s::text AS {found})", [text[0].as_py()]) == value
