import sqlite3
from contextlib import closing
from datetime import datetime
from decimal import Decimal

import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowTaskTimeout
from airflow.sdk.execution_time.timeout import timeout

from airflow_provider_flows import Duplicate, Incremental, Rename, ToTimestamp
from airflow_provider_flows.errors import ConfigError, TransientError
from tests.sources.sql.extracting import AWKWARD, backfill, extract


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


@pytest.mark.parametrize("layout", ["2026-05-0{} 08:00:00", "2026-05-0{}T08:00:00", "2026-05-0{}T03:00:00-05:00"])
def test_incremental_in_any_time_format(sqlite, db, layout):
    early, late = layout.format(3), layout.format(4)
    sqlite(f"CREATE TABLE t (id INTEGER, UpdatedAt TEXT); INSERT INTO t VALUES (1, '{early}'), (2, '{late}')")
    options = {"key": "id", "incremental": Incremental("updated_at")}
    extract("t", **options)
    sqlite(f"INSERT INTO t VALUES (3, '{late}')")
    assert extract("t", **options)["rows_read"] == 2
    assert extract("t", context=backfill(3), **options)["rows_read"] == 1
    assert extract("t", context=backfill(9), **options)["rows_read"] == 0
    assert db.column("SELECT id FROM raw.t ORDER BY 1") == [1, 2, 3]


@pytest.mark.parametrize("format_", ["iso", "unix"])
def test_a_number_that_is_kept_as_text_is_compared_as_a_number(sqlite, db, format_):
    sqlite("CREATE TABLE t (id TEXT); INSERT INTO t VALUES (8), (9)")
    options = {"key": "id", "incremental": Incremental("id", format=format_, lookback=0)}
    extract("t", **options)
    sqlite("INSERT INTO t VALUES (10)")
    assert extract("t", **options)["rows_read"] == 2


def test_a_backfill_drops_no_time_that_sqlite_cannot_read(sqlite, db):
    sqlite("CREATE TABLE t (id, at); INSERT INTO t VALUES (1, '2026-05-03T08:00:00+0200'), (2, NULL)")
    extract("t", context=backfill(3), key="id", incremental=Incremental("at"))
    assert db.column("SELECT id FROM raw.t") == [1]


@pytest.mark.parametrize("layout", ["2026-05-0{}", "2026-05-0{} 00:00:00", "2026-05-0{}T00:00:00Z"])
def test_bounds_that_the_sql_places_take_in_the_start_and_not_the_end(sqlite, db, layout):
    sqlite("CREATE TABLE t (id, at);" + "".join(f"INSERT INTO t VALUES ({n}, '{layout.format(n)}');" for n in (3, 4)))
    sql = "SELECT * FROM t WHERE at >= %(start)s AND at < %(end)s"
    extract(sql=sql, context=backfill(3), key="id", incremental=Incremental("at", start="2026-05-01"))
    assert db.column("SELECT id FROM raw.t") == [3]


def test_a_timeout_stops_a_query_that_has_given_no_row_yet(sqlite):
    endless = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
    with pytest.raises((TransientError, AirflowTaskTimeout)), timeout(1):
        extract(sql=endless)


@pytest.mark.parametrize(
    "steps",
    [
        [ToTimestamp("at", from_timezone="Asia/Tokyo")],
        [ToTimestamp("changed", from_timezone="Asia/Tokyo"), Rename("changed", "at")],
        [ToTimestamp("changed", from_timezone="Asia/Tokyo"), Duplicate("changed", "at")],
    ],
)
def test_a_cursor_that_a_step_moves_to_another_zone_is_refused(steps):
    with pytest.raises(ConfigError, match="another time zone"):
        extract("t", key="id", incremental=Incremental("at"), steps=steps)


@pytest.mark.parametrize(("lookback", "expected"), [(None, [1, 2]), (0, [1])])
def test_a_row_that_commits_late_arrives_by_default(sqlite, db, lookback, expected):
    sqlite("CREATE TABLE t (id, at); INSERT INTO t VALUES (1, '2026-05-04 08:05:00')")
    options = {"key": "id", "incremental": Incremental("at", lookback=lookback)}
    extract("t", **options)
    sqlite("INSERT INTO t VALUES (2, '2026-05-04 08:00:00')")
    extract("t", **options)
    assert db.column("SELECT id FROM raw.t ORDER BY 1") == expected


def test_a_row_keeps_its_number_after_one_that_is_not_utf8(sqlite):
    sqlite("CREATE TABLE t (id); INSERT INTO t VALUES (1), (CAST(x'e9' AS TEXT)), (NULL)")
    with pytest.raises(AirflowFailException, match="row 3 of the query, column 'id'"):
        extract("t", key="id", max_bad_rows=1)


def test_a_binary_cursor_such_as_a_rowversion_names_the_cast_that_it_needs(sqlite):
    sqlite("CREATE TABLE t (id, version); INSERT INTO t VALUES (1, x'00000000000007d1')")
    with pytest.raises(AirflowFailException, match="Cast it to bigint"):
        extract("t", key="id", incremental=Incremental("version"))


def test_a_missing_table_is_not_retried(sqlite):
    sqlite("CREATE TABLE t (id)")
    with pytest.raises(AirflowFailException, match=r"no such table: gone\. Fix source_table"):
        extract("gone")


@pytest.mark.parametrize(("name", "message"), [("mistyped.db", "Check the path"), ("t.csv", "an intact SQLite file")])
def test_a_wrong_path_is_named_as_the_cause(tmp_path, db, set_connection, name, message):
    (tmp_path / "t.csv").write_text("id\n1\n")
    set_connection("source", conn_type="sqlite", host=str(tmp_path / name))
    with pytest.raises(AirflowFailException, match=message):
        extract("t")


@pytest.mark.parametrize("bad", [[1], [2, 3], [150, 300]])
def test_a_row_whose_text_is_not_utf8_is_set_aside(sqlite, db, bad):
    sqlite(f"""CREATE TABLE t (id INTEGER, name TEXT, photo BLOB);
               WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 300)
               INSERT INTO t SELECT i, 'é', x'ff' FROM n;
               UPDATE t SET name = CAST(x'636166e9' AS TEXT) WHERE id IN ({", ".join(map(str, bad))})""")
    with pytest.raises(AirflowFailException, match=f"row {bad[0]} of the query, column 'name'.*UTF-8.*max_bad_rows"):
        extract("t")
    assert extract("t", max_bad_rows=5)["rows_rejected"] == len(bad)
    assert db.rows("TABLE raw.t ORDER BY id") == [(n, "é", b"\xff") for n in range(1, 301) if n not in bad]
