"""SQL Server and Oracle, against stand-ins that behave as their drivers' sources and documentation say."""

import sys
from datetime import UTC, datetime, timedelta, timezone
from types import ModuleType, SimpleNamespace

import pytest

from airflow_provider_flows.errors import DataError, PermanentError, TransientError
from airflow_provider_flows.normalize.arrow import as_text, known_type
from airflow_provider_flows.sources.sql.dialects import dbapi_session


class DriverError(Exception):
    pass


class Cursor:
    def __init__(self, columns, rows):
        self.description = list(columns.items())
        self.rows = rows

    def execute(self, operation):
        if isinstance(self.rows, Exception):
            raise self.rows

    def fetchmany(self, size):
        rows, self.rows = self.rows[:size], self.rows[size:]
        return rows


@pytest.fixture
def read(monkeypatch):
    """read(driver, columns, rows) gives the type and the text of each column."""

    def through(name, columns, rows):
        driver = ModuleType(name)
        driver.paramstyle, driver.Error, driver.defaults = "named", DriverError, SimpleNamespace()
        driver.ProgrammingError = driver.DataError = driver.NotSupportedError = type("Other", (DriverError,), {})
        monkeypatch.setitem(sys.modules, name, driver)
        members = {"__module__": name, "cursor": lambda self: Cursor(columns, rows), "close": lambda self: None}
        with dbapi_session(type("Connection", (), members), "the source", '""') as session:
            [table] = session.batches("SELECT")
        return [(known_type(field), as_text(table[field.name]).to_pylist()) for field in table.schema]

    return through


def test_rows_that_the_driver_gives_as_dicts_keep_their_values(read):
    rows = [{"name": "Ada", "id": 1}, {"name": None, "id": 2}]
    assert read("pymssql", {"id": 3, "name": 1}, rows) == [("bigint", ["1", "2"]), ("text", ["Ada", None])]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((229, b"The SELECT permission was denied"), PermanentError),
        (((245, b"Conversion failed"),), PermanentError),
        ((8115, b"Arithmetic overflow"), PermanentError),
        ((1205, b"Transaction was deadlocked"), TransientError),
        ((20047, b"DBPROCESS is dead"), TransientError),
        ((40613, b"Database is not currently available"), TransientError),
        ((), TransientError),
    ],
)
def test_sql_server_errors_are_retried_only_if_that_can_help(read, arguments, expected):
    with pytest.raises(expected):
        read("pymssql", {}, DriverError(*arguments))


@pytest.mark.parametrize("type_", ["DB_TYPE_TIMESTAMP_TZ", "DB_TYPE_TIMESTAMP_LTZ"])
def test_an_oracle_time_keeps_its_offset_or_fails(read, type_):
    columns = {"AT": SimpleNamespace(name=type_)}
    with pytest.raises(DataError, match=r"'AT'.*without its offset.*SYS_EXTRACT_UTC"):
        read("oracledb", columns, [(None,), (datetime(2026, 5, 4, 19),)])
    [(found, [text])] = read("oracledb", columns, [(datetime(2026, 5, 4, 19, tzinfo=timezone(timedelta(hours=8))),)])
    assert (found, datetime.fromisoformat(text)) == ("timestamptz", datetime(2026, 5, 4, 11, tzinfo=UTC))


def test_an_oracle_time_without_a_zone_loads(read):
    columns = {"AT": SimpleNamespace(name="DB_TYPE_TIMESTAMP")}
    assert read("oracledb", columns, [(datetime(2026, 5, 4, 19),)]) == [("timestamp", ["2026-05-04 19:00:00"])]


def test_an_integer_beyond_64_bits_is_numeric(read):
    rows = [(2**63,), (None,), (-(10**30),)]
    assert read("oracledb", {"n": int}, rows) == [("numeric", [str(2**63), None, str(-(10**30))])]
