"""Opens the right session for a DB-API driver, and translates the driver's errors."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Protocol

from airflow_provider_flows.errors import ConfigError, DataError, PermanentError, TransientError
from airflow_provider_flows.normalize.arrow import ArrowColumn
from airflow_provider_flows.sources.sql.dbapi import DbApiConnection, DbApiCursor, DbApiModule, DbApiSession, driver_of
from airflow_provider_flows.sources.sql.mysql import MysqlClientSession, MysqlConnectorSession
from airflow_provider_flows.sources.sql.sqlite import SqliteSession

_SQL_IDENTIFIER_QUOTE_CHAR = 29  # This is the ODBC constant of that name.
# SQL Server numbers its errors of syntax, names, permissions and conversions in these ranges. The exceptions report
# a lost or killed connection.
_SQL_SERVER_PERMANENT_ERRORS = {*range(100, 600), 916, *range(1000, 1100), *range(4100, 4200), *range(8100, 8200)}
_SQL_SERVER_PERMANENT_ERRORS -= {121, 233, 596}


class SqlServerSession(DbApiSession):
    """Reads SQL Server through pymssql."""

    not_code = re.compile(r"""(?P<comment>--[^\n]*|/\*)|'[^']*'|"[^"]*"|\[(?:[^\]]|\]\])*\]""")

    def configure(self) -> None:
        self.quotes = "[]"

    def is_permanent(self, error: Exception) -> bool:
        """pymssql classes nearly every error as operational, so the server's error number decides."""
        number = error.args[0] if error.args else None
        if isinstance(number, tuple):  # Some versions pass the number and the message as one argument.
            number = number[0]
        return number in _SQL_SERVER_PERMANENT_ERRORS or super().is_permanent(error)


class _OdbcConnection(DbApiConnection, Protocol):
    def getinfo(self, info_type: int, /) -> str: ...


class OdbcSession(DbApiSession):
    """Reads any database through pyodbc."""

    connection: _OdbcConnection

    def configure(self) -> None:
        quote = self.connection.getinfo(_SQL_IDENTIFIER_QUOTE_CHAR).strip()
        if quote:
            self.quotes = quote + quote


class _OracleDefaults(Protocol):
    fetch_decimals: bool
    fetch_lobs: bool


class _OracleModule(DbApiModule, Protocol):
    defaults: _OracleDefaults


class OracleSession(DbApiSession):
    """Reads Oracle through python-oracledb."""

    driver: _OracleModule

    def configure(self) -> None:
        # By default a NUMBER with a fraction arrives as a float, and a LOB as a handle.
        self.driver.defaults.fetch_decimals = True
        self.driver.defaults.fetch_lobs = False

    def declared_types(self, cursor: DbApiCursor, select: str) -> list[str | None]:
        type_names = [str(getattr(column[1], "name", column[1])) for column in cursor.description or ()]
        return ["timestamptz" if re.search("TIMESTAMP_L?TZ", name) else None for name in type_names]

    def column(self, name: str, declared: str | None, values: Sequence[object]) -> ArrowColumn:
        if declared == "timestamptz" and any(isinstance(value, datetime) and not value.tzinfo for value in values):
            raise DataError(
                f"Column {name!r} is a TIMESTAMP WITH TIME ZONE, and Oracle's driver returns it without its offset. "
                f"Select SYS_EXTRACT_UTC({self.quoted(name)}) in sql=, which gives the time in UTC."
            )
        return super().column(name, declared, values)


_SESSION_CLASSES: dict[str, type[DbApiSession]] = {
    "sqlite3": SqliteSession,
    "MySQLdb": MysqlClientSession,
    "mysql.connector": MysqlConnectorSession,
    "pymssql": SqlServerSession,
    "pyodbc": OdbcSession,
    "oracledb": OracleSession,
}


@contextmanager
def dbapi_session(open_connection: Callable[[], DbApiConnection], name: str, quotes: str) -> Iterator[DbApiSession]:
    """Connect to a database. The driver's errors leave the block as the provider's own.

    :param name: What messages call the database.
    :param quotes: The two characters around a quoted name, unless the session knows better.
    """
    try:
        connection = open_connection()
    except Exception as error:  # The driver is not known yet, so neither is the class of its errors.
        raise TransientError(f"Cannot reach {name}: {_one_line(error)}. Check its host, port and login.") from None
    driver = driver_of(connection)
    if driver is None:
        raise ConfigError(f"The hook of {name} gives no DB-API connection. Use a connection of another type.")
    session = None
    try:
        session = _SESSION_CLASSES.get(driver.__name__, DbApiSession)(connection, driver, quotes)
        yield session
    except driver.Error as error:
        if session and session.is_permanent(error):
            raise PermanentError(f"The database of {name} refused: {_one_line(error)}. {session.advice()}") from error
        raise TransientError(
            f"The database of {name} stopped the read: {_one_line(error)}. It is safe to run the task again."
        ) from error
    finally:
        if session and session.active_cursor:
            with suppress(driver.Error):
                session.cancel_query(open_connection)
            session.active_cursor = None
        with suppress(driver.Error):
            connection.close()


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".")
