import threading
from decimal import Decimal

import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowTaskTimeout
from airflow.sdk.execution_time.timeout import timeout

from airflow_provider_flows import ExtractSqlOperator, Filter, Hash, Incremental, RowCount
from airflow_provider_flows.errors import ConfigError, TransientError
from tests.sources.sql.extracting import AWKWARD, EXACT, backfill, extract
from tests.waiting import wait_until

# A step, even one that changes nothing, takes the rows through Arrow and not through binary COPY.
both_ways = pytest.mark.parametrize("steps", [[], [lambda rows: rows]], ids=["binary", "arrow"])

VALUES = r"""1::smallint a, 9223372036854775807 b, 0.10::numeric(5,2) c, 0.1::float8 + 0.2 d, 'x'::char(3) e, '' f,
  E'\uFEFF\\N\t"\r\n,' g, date '2026-05-04' h, timestamptz '1880-05-04 01:02:03.456789+09' i, true j,
  interval '1 mon -2 days' k, '\x00ff'::bytea l, '{"n": 1.10}'::jsonb m, ARRAY['a b', NULL] n, int4range(1, 3) o,
  md5('')::uuid p, time '01:02' q, NULL::integer r, B'101' s, '10.0.0.1'::inet t, timestamp '2026-05-04 01:02' u"""


@both_ways
def test_types_and_values_are_kept(source, db, steps):
    source.execute(f"CREATE TABLE t AS SELECT {VALUES}")
    for setting in ("DateStyle = 'SQL, DMY'", "TimeZone = 'Asia/Tokyo'", "IntervalStyle = sql_standard"):
        source.execute(f"ALTER DATABASE {source.name} SET {setting}")
    for _ in range(2):
        assert extract("t", steps=steps)["rows_written"] == 1
        assert db.types("raw.t") == source.types("t")
        assert db.rows("SELECT x::text FROM raw.t x") == source.rows("SELECT x::text FROM t x")


@pytest.mark.parametrize("steps", [[], [Hash("n", into="id")]], ids=["binary", "arrow"])
def test_odd_values_cross(source, db, steps):
    rows = """SELECT * FROM (VALUES (E'\\uFEFFa', 'NaN'::numeric, 'infinity'::timestamptz),
              ('\\.', 1, '0044-03-15 12:00+00 BC'), (NULL, 2, NULL)) AS _(t, n, at)"""
    extract(sql=rows, steps=steps)
    as_text = "SELECT t, n::text, at::text FROM ({}) AS _"
    assert db.rows(as_text.format("TABLE raw.t")) == source.rows(as_text.format(rows))


@both_ways
def test_rows_of_one_null_are_rows(source, db, steps):
    extract(sql="SELECT NULL::text AS a UNION ALL SELECT '' UNION ALL SELECT NULL", steps=steps)
    assert db.column("TABLE raw.t") == [None, "", None]


@both_ways
def test_types_that_only_the_source_has(source, db, steps):
    source.execute("""CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN price AS numeric(6,2); CREATE TYPE pair AS (x int);
                      CREATE TABLE t (a mood, b mood[], c price, d price[], e pair, f money, g regclass);
                      INSERT INTO t VALUES ('ok', '{ok}', 1.5, '{2.5}', '(1)', 1234.5, 't')""")
    extract("t", steps=steps)
    assert list(db.types("raw.t").values()) == [
        "text",
        "text[]",
        "numeric(6,2)",
        "numeric[]",
        "jsonb",
        "numeric",
        "text",
    ]
    assert db.rows("TABLE raw.t") == [
        ("ok", ["ok"], Decimal("1.5"), [Decimal("2.5")], {"x": 1}, Decimal("1234.5"), "t")
    ]


@both_ways
@pytest.mark.parametrize(
    ("write_mode", "expected"),
    [
        ("replace", [(2, "new"), (3, "new")]),
        ("append", [(2, "new"), (3, "new")]),
        ("merge", [(1, "old"), (2, "new"), (3, "new")]),
        ("history", [(1, "old"), (2, "new"), (2, "old"), (3, "new")]),
    ],
)
@pytest.mark.parametrize("repeated", ["", "(2, 'lost'),"])
def test_every_mode(source, db, write_mode, expected, repeated, steps):
    options = {"write_mode": write_mode, "key": "id", "context": {"run_id": "r"}, "steps": steps}
    extract(sql=f"SELECT * FROM (VALUES {repeated} (1, 'old'), (2, 'old')) AS _(\"ID\", v)", **options)
    extract(sql=f"SELECT * FROM (VALUES {repeated} (2, 'new'), (3, 'new')) AS _(\"ID\", v)", **options)
    assert db.rows("SELECT id, v FROM raw.t ORDER BY 1, 2") == expected
    assert db.tables() == ["raw.t"]


@both_ways
def test_many_rows_with_a_column_more_and_one_less(source, db, steps):
    extract(sql="SELECT n, repeat('x', 99) AS a FROM generate_series(1, 30000) n", steps=steps)
    summary = extract(sql="SELECT 1 AS b, n::bigint FROM generate_series(1, 40000) n", steps=steps)
    assert (summary["rows_read"], summary["rows_written"]) == (40000, 40000)
    assert db.rows("SELECT sum(n), count(a), count(b) FROM raw.t") == [(800020000, 0, 40000)]


def test_names_and_values_stay_text(source, db):
    source.execute('CREATE SCHEMA "S"; CREATE TABLE "S"."a"";.%%" AS SELECT 1 AS "x""{0}%s"')
    extract('S.a";.%%', names="keep", steps=[lambda rows: rows])
    assert db.dicts("TABLE raw.t") == [{'x"{0}%s': 1}]
    extract(sql="SELECT %(v)s AS v, '5%' AS w; -- end", parameters={"v": AWKWARD})
    assert db.rows("SELECT v, w FROM raw.t") == [(AWKWARD, "5%")]


def test_pins_and_null_keys_set_rows_aside(source, db):
    rows = "SELECT * FROM (VALUES (1, '5'), (2, 'five'), (NULL, '6')) AS _(id, n)"
    with pytest.raises(AirflowFailException, match="row 2 of the query, column 'n'"):
        extract(sql=rows, types={"n": "integer"})
    assert extract(sql=rows, key="id", max_bad_rows=1)["rows_rejected"] == 1
    db.execute("DROP TABLE raw.t")
    assert extract(sql=rows, types={"n": "integer"}, key="id", max_bad_rows=2)["rows_rejected"] == 2
    assert db.rows("TABLE raw.t") == [(1, 5)]


@both_ways
@pytest.mark.parametrize("filled", [False, True])
def test_a_source_that_fails_late_changes_nothing(source, db, steps, filled):
    if filled:
        extract(sql="SELECT 7 AS n")
    with pytest.raises(AirflowFailException, match=r"connection 'source'.*division by zero"):
        extract(sql="SELECT 1 / (200000 - n) AS n FROM generate_series(1, 200000) n", steps=steps)
    with pytest.raises(AirflowFailException, match="RowCount"):
        extract(sql="SELECT 1 AS n", checks=[RowCount(min=2)], steps=steps)
    assert db.tables() == ["raw.t"] * filled
    assert not filled or db.column("TABLE raw.t") == [7]


def test_a_lost_source_is_worth_a_retry(source, db):
    with pytest.raises(TransientError, match="connection 'source'"):
        extract(sql="SELECT n < 5 OR pg_terminate_backend(pg_backend_pid()) AS a FROM generate_series(1, 9) n")
    assert db.tables() == []


@pytest.mark.parametrize("steps", [[], [Hash("n", into="id")]], ids=["binary", "arrow"])
def test_an_empty_source_makes_a_table_and_wipes_none(source, db, steps):
    extract(sql="SELECT 1 AS n WHERE false", steps=steps)
    assert db.types("raw.t")["n"] == "integer"
    extract(sql="SELECT 1 AS n", steps=steps)
    with pytest.raises(AirflowFailException, match="allow_empty"):
        extract(sql="SELECT 1 AS n WHERE false", steps=steps)


@pytest.mark.parametrize("filled", [False, True])
def test_a_slow_source_holds_no_lock_and_never_overwrites_a_later_load(source, db, filled):
    if filled:
        extract(sql="SELECT 0 AS n")
    source.execute("SELECT pg_advisory_lock(1)")
    summaries = []
    slow = threading.Thread(target=lambda: summaries.append(extract(sql="SELECT 1 AS n FROM pg_advisory_xact_lock(1)")))
    slow.start()
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory' AND query ~ '^COPY'"
    wait_until(lambda: source.value(waiting))
    extract(sql="SELECT 2 AS n")
    source.execute("SELECT pg_advisory_unlock(1)")
    slow.join(60)
    assert summaries[0]["superseded"]
    assert (db.tables(), db.column("TABLE raw.t")) == (["raw.t"], [2])


@both_ways
def test_decimals_are_exact_in_a_full_and_in_an_incremental_run(source, db, steps):
    source.execute('CREATE TABLE t (id serial, amount numeric, "ModifiedDate" timestamptz)')
    for day in ("2026-05-04", "2026-05-05"):
        source.execute('INSERT INTO t (amount, "ModifiedDate") SELECT unnest(%s::numeric[]), %s', [EXACT, day])
        extract("t", key="id", incremental=Incremental("modified_date"), steps=steps)
        assert db.column("SELECT amount::text FROM raw.t ORDER BY id")[-3:] == [EXACT[0], "0.10", "400"]
    assert extract("t", key="id", incremental=Incremental("modified_date"), steps=steps)["rows_read"] == 3
    assert db.value("SELECT count(*) FROM raw.t") == 6


@pytest.mark.parametrize("type_", ["timestamp", "timestamptz", "date"])
@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Asia/Tokyo"])
def test_ties_and_null_cursors_are_read_in_any_time_zone(source, db, type_, zone):
    source.execute(f"ALTER DATABASE {source.name} SET TimeZone = '{zone}'")
    source.execute(f"CREATE TABLE t (id int, at {type_}); INSERT INTO t VALUES (1, '2026-05-03'), (2, '2026-05-04')")
    options = {"key": "id", "incremental": Incremental("at")}
    extract("t", **options)
    source.execute("INSERT INTO t VALUES (3, '2026-05-04'), (4, NULL)")
    assert extract("t", **options)["rows_read"] == 3
    assert db.column("SELECT id FROM raw.t ORDER BY 1") == [1, 2, 3, 4]
    assert extract("t", context=backfill(3), **options)["rows_read"] == 1


@pytest.mark.parametrize("type_", ["timestamp", "timestamptz", "date"])
@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Asia/Tokyo"])
def test_bounds_that_sql_places_itself_mean_the_same_in_any_time_zone(source, db, type_, zone):
    source.execute(f"ALTER DATABASE {source.name} SET TimeZone = '{zone}'")
    source.execute(f'CREATE TABLE t (id int, "At" {type_}, other timestamptz)')
    source.execute("INSERT INTO t VALUES (1, '2026-05-02 23:00Z'), (2, '2026-05-03 00:00Z'), (3, '2026-05-04 00:00Z')")
    rows = """SELECT * FROM t WHERE "At" >= %(start)s - interval '0 days' AND "At" < %(end)s"""
    extract(sql=rows, key="id", incremental=Incremental("at", start="2026-05-03"), context=backfill(3))
    assert db.column("SELECT id FROM raw.t") == [2]
    extract(sql=rows, key="id", incremental=Incremental("at", start="2026-05-03"))
    assert db.column("SELECT id FROM raw.t ORDER BY 1") == [2, 3]


def test_a_changed_filter_reads_the_rows_behind_the_cursor(source, db):
    source.execute("CREATE TABLE t AS SELECT n, mod(n, 2) AS odd FROM generate_series(1, 6) n")
    read = [
        extract("t", key="n", incremental=Incremental("n"), steps=[Filter("odd", "in", wanted)])["rows_read"]
        for wanted in ([0], [0], [0, 1])
    ]
    assert read == [6, 1, 6]
    assert db.column("SELECT n FROM raw.t ORDER BY 1") == [1, 2, 3, 4, 5, 6]


def test_a_timeout_cancels_the_query_at_the_source(source, db):
    with pytest.raises(AirflowTaskTimeout), timeout(1):
        extract(sql="SELECT pg_sleep(600)::text AS slept")
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
    wait_until(lambda: not source.value(sleeping), seconds=30)


def test_sql_can_place_the_bound_itself(source, db):
    rows = "SELECT n FROM generate_series(1, 5) n WHERE n >= %(start)s"
    with pytest.raises(AirflowFailException, match="start="):
        extract(sql=rows, key="n", incremental=Incremental("n"))
    read = [extract(sql=rows, key="n", incremental=Incremental("n", start=2))["rows_read"] for _ in range(2)]
    assert read == [4, 1]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"source_table": "gone"}, "connection 'source'.*\"gone\" does not exist"),
        ({"sql": "SELECT 1 AS a, 2 AS a"}, "more than one column named a"),
        ({"sql": "SELECT 1; SELECT 2"}, "one SELECT"),
        ({"sql": "SELECT 1 AS a", "key": "a", "incremental": Incremental("b")}, "no column for the cursor 'b'"),
        ({"sql": 'SELECT 1 AS "RowVersion"', "incremental": Incremental("RowVersion")}, "only: row_version"),
    ],
)
def test_mistakes_are_named(source, options, said):
    with pytest.raises(AirflowFailException, match=said):
        extract(**options)


def test_a_connection_that_is_no_database_is_refused(db, set_connection):
    set_connection("source", conn_type="flows_rest", host="http://127.0.0.1")
    with pytest.raises(AirflowFailException, match="Name a database's"):
        extract("t")


def test_the_connection_of_an_api_is_refused_as_the_warehouse(source, set_connection):
    set_connection("api", conn_type="flows_rest", host="http://127.0.0.1")
    with pytest.raises(AirflowFailException, match="'api' has the type 'flows_rest'"):
        extract(sql="SELECT 1 AS a", postgres_conn_id="api")


@pytest.mark.parametrize(
    "options",
    [{}, {"source_table": "a", "sql": "b"}, {"source_table": "a", "parameters": {}}, {"sql": "SELECT {{ params.a }}"}],
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(ConfigError):
        ExtractSqlOperator(task_id="t", conn_id="source", table="raw.t", **options)
