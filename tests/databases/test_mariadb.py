from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows import ExtractSqlOperator, Incremental
from airflow_provider_flows.errors import TransientError
from tests.databases.extracting import AWKWARD, EXACT, backfill, extract

COLUMNS = [
    ("TINYINT", "-1", "smallint", -1),
    ("INT", "NULL", "integer", None),
    ("INT UNSIGNED", "4294967295", "bigint", 2**32 - 1),
    ("BIGINT UNSIGNED", "18446744073709551615", "numeric", 2**64 - 1),
    ("DECIMAL(9,4)", "0.1", "numeric", Decimal("0.1000")),
    ("DOUBLE", "0.1e0 + 0.2e0", "double precision", 0.1 + 0.2),
    ("VARCHAR(20)", "'2026-05-04'", "text", "2026-05-04"),
    ("TEXT COLLATE utf8mb4_bin", "'😀'", "text", "😀"),
    ("ENUM('a')", "'a'", "text", "a"),
    ("SET('a', 'b')", "'a,b'", "text", "a,b"),
    ("BLOB", "x'00ff'", "bytea", b"\0\xff"),
    ("BIT(9)", "257", "numeric", 257),
    ("DATE", "'2026-05-04'", "date", date(2026, 5, 4)),
    ("TIME(3)", "'01:02:03.5'", "time without time zone", time(1, 2, 3, 500000)),
    ("DATETIME(6)", "'2026-05-04 09:00:00.000001'", "timestamp without time zone", datetime(2026, 5, 4, 9, 0, 0, 1)),
    ("TIMESTAMP NULL", "'2026-05-04 09:00:00'", "timestamp with time zone", datetime(2026, 5, 4, tzinfo=UTC)),
]


def test_types_and_values_are_kept(mariadb, db):
    declared, given, types, values = zip(*COLUMNS, strict=True)
    mariadb(f"CREATE TABLE t ({', '.join(f'c{number} {each}' for number, each in enumerate(declared))})")
    mariadb(f"INSERT INTO t VALUES ({', '.join(given)}), ({', '.join(['NULL'] * len(given))})")
    extract("t")
    assert tuple(db.types("raw.t").values()) == types
    assert db.rows("TABLE raw.t") == [values, (None,) * len(values)]


def test_values_that_postgres_lacks_are_never_nulled(mariadb, db):
    mariadb("CREATE TABLE t (d DATE, t TIME)")
    mariadb("INSERT INTO t VALUES ('2026-05-04', '-30:00:00'), ('2026-00-00', '01:00:00')")
    extract("t")
    assert db.rows("TABLE raw.t") == [("2026-05-04", "-30:00:00"), ("2026-00-00", "01:00:00")]
    db.execute("DROP TABLE raw.t")
    assert extract("t", types={"d": "date"}, max_bad_rows=1)["rows_rejected"] == 1


def test_names_and_values_stay_text(mariadb, db):
    mariadb("CREATE TABLE `a``; %s` (`i``d%` INT)")
    mariadb("INSERT INTO `a``; %s` VALUES (1), (2)")
    assert extract("a`; %s", key="i_d", incremental=Incremental("i_d", start=2))["rows_written"] == 1
    db.execute("DROP TABLE raw.t")
    extract(sql="SELECT 'it\\'s 5%' AS w, %(v)s AS v # it's %(gone)s", parameters={"v": AWKWARD})
    assert db.rows("TABLE raw.t") == [("it's 5%", AWKWARD)]
    with pytest.raises(AirflowFailException, match="inside quotes"):
        extract(sql="SELECT 'it\\'s %(v)s'", parameters={"v": AWKWARD})


@pytest.mark.parametrize("type_", ["DATETIME", "TIMESTAMP"])
def test_decimals_are_exact_in_a_full_and_in_an_incremental_run(mariadb, db, type_):
    mariadb(f"CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, amount DECIMAL(40,12), at {type_})")
    options = {"key": "id", "incremental": Incremental("at")}
    for day in (4, 5):
        for amount in EXACT:
            mariadb("INSERT INTO t (amount, at) VALUES (%s, %s)", [amount, f"2026-05-0{day} 12:00"])
        extract("t", **options)
    assert db.column("SELECT amount FROM raw.t ORDER BY id") == [*map(Decimal, EXACT)] * 2
    assert extract("t", **options)["rows_read"] == 3
    assert extract("t", context=backfill(4), **options)["rows_read"] == 3


def test_rows_are_streamed(mariadb):
    task = ExtractSqlOperator(task_id="t", conn_id="source", sql="SELECT * FROM seq_1_to_9000000000", table="raw.t")
    batches = task.source({}).batches
    assert next(batches).num_rows > 0
    batches.close()


def test_a_read_that_is_cut_short_writes_nothing(mariadb, db):
    with pytest.raises(TransientError, match="stopped the read"):
        extract(sql="SET STATEMENT max_statement_time = 0.2 FOR SELECT * FROM seq_1_to_9000000000")
    assert db.tables() == []


@pytest.mark.parametrize("sql", ["SELECT * FROM gone", "SELECT gone"])
def test_a_mistake_is_not_retried(mariadb, sql):
    with pytest.raises(AirflowFailException, match="gone"):
        extract(sql=sql)
