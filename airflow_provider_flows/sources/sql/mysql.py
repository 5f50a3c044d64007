"""Reads MySQL and MariaDB. Values stay the server's own text, because the drivers convert some of them to None."""

import logging
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date, timedelta
from importlib import import_module
from typing import Protocol, cast

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.incremental import to_utc
from airflow_provider_flows.normalize.arrow import ArrowColumn, all_match
from airflow_provider_flows.normalize.batches import BadRow, typed_field
from airflow_provider_flows.normalize.naming import field_id
from airflow_provider_flows.normalize.parsers import DATE
from airflow_provider_flows.normalize.types import TEMPORAL_TYPES
from airflow_provider_flows.sources.sql.base import SUBQUERY
from airflow_provider_flows.sources.sql.dbapi import (
    ColumnDescription,
    DbApiConnection,
    DbApiCursor,
    DbApiSession,
    Result,
)
from airflow_provider_flows.sources.windows import Bound

log = logging.getLogger(__name__)

# The keys are the type codes of MySQL's protocol. A number has one type if it is signed and another if it is not.
_NUMBER_TYPES = {
    0: ("numeric", "numeric"),  # DECIMAL
    1: ("smallint", "smallint"),  # TINYINT
    2: ("smallint", "integer"),  # SMALLINT
    3: ("integer", "bigint"),  # INT
    4: ("real", "real"),  # FLOAT
    5: ("double precision", "double precision"),  # DOUBLE
    8: ("bigint", "numeric"),  # BIGINT
    9: ("integer", "integer"),  # MEDIUMINT
    13: ("smallint", "smallint"),  # YEAR
    246: ("numeric", "numeric"),  # NEWDECIMAL
}
_TIME = "time without time zone"
_OTHER_TYPES = {7: "timestamptz", 10: "date", 11: _TIME, 12: "timestamp", 14: "date", 245: "jsonb"}
_FLOAT_CODE = 4
_NULL_CODE = 6
_BIT_CODE = 16
_UNSIGNED_FLAG = 32
_BINARY_FLAG = 128
_BINARY_CHARSET = 63
_NO_LIMIT = 2**64 - 1
_INTEGER = r"(tiny|small|medium|big)?int"
# The drivers class these as operational: access denied, an unknown database or column, and mistakes in a query.
_PERMANENT_ERRORS = {1044, 1045, 1049, 1052, 1054, 1060, 1142, 1143, 1305, 1370}


class MysqlSession(DbApiSession):
    """This class holds what the two drivers of Airflow's MySQL provider have in common."""

    not_code = re.compile(
        r"""(?P<comment>(?:--\s|\#)[^\n]*|/\*(?!M?!).*?\*/)|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`""", re.DOTALL
    )
    no_rows_clause = "LIMIT 0"

    @abstractmethod
    def column_flags(self, cursor: DbApiCursor) -> Sequence[int]:
        """Return the protocol's flags for each column."""

    @abstractmethod
    def string_type(self, column: ColumnDescription, flags: int) -> str | None:
        """Return `text` or `bytea` for a string column, or None if only its values can tell."""

    def configure(self) -> None:
        self.quotes = "``"
        self._warned_columns: set[str] = set()
        self._float_columns: set[str] = set()
        self._key_types: dict[str, str] = {}
        self._driver_thread = ThreadPoolExecutor(1)
        with closing(self.cursor()) as cursor:
            # The server sends a TIMESTAMP in the session's time zone, and only UTC has no ambiguous hour.
            cursor.execute(f"SET time_zone = '+00:00', sql_select_limit = {_NO_LIMIT}")
            cursor.execute("SELECT CONNECTION_ID()")
            self._connection_id = int(cast(bytes, cursor.fetchall()[0][0]))

    def range_condition(self, select: str, column: str, start: Bound | None, end: Bound | None) -> str:
        if isinstance(start or end, date):
            code = next(code for name, code, *_ in self.describe(select) if name == column)
            if code in _NUMBER_TYPES:
                raise ConfigError(
                    f"The cursor's column {column!r} holds numbers, which cannot be compared with {start or end}. "
                    "For seconds since 1970, set format='unix' (or 'unix_ms')."
                )
            if code not in _OTHER_TYPES:
                # Text sorts by its local date, which may be a day before or after the date in UTC.
                start, end = _date_text(start, days=-1), _date_text(end, days=2)
        return super().range_condition(select, column, start, end)

    def key_order(self, select: str, table: str | None, columns: Sequence[str]) -> Sequence[str]:
        if table is None:
            return ()
        key = [row[4] for row in self._show(f"KEYS FROM {self.table(table)}") if row[2] == "PRIMARY"]
        if set(key) != set(columns):
            return ()
        self._key_types = {row[0]: row[1] for row in self._show(f"COLUMNS FROM {self.table(table)}")}
        # An ENUM, for one, is sorted in one way and compared in another.
        return key if all(re.match(rf"{_INTEGER}|(var)?char|date\b", self._key_types[name]) for name in key) else ()

    def key_value(self, column: str, text: str) -> str:
        """A large integer would lose digits in a comparison with a text."""
        return self.value(int(text) if re.match(_INTEGER, self._key_types[column]) else text)

    def batches(self, select: str) -> Iterator[pa.Table | BadRow]:
        return super().batches(self._with_exact_floats(select))

    def call_driver(self, function: Callable[..., Result], *arguments: object) -> Result:
        """The call runs in another thread, because a waiting driver blocks signals such as a task's timeout."""
        return self._driver_thread.submit(function, *arguments).result()

    def declared_types(self, cursor: DbApiCursor, select: str) -> list[str | None]:
        columns = zip(cursor.description or (), self.column_flags(cursor), strict=True)
        return [self._declared_type(column, flags) for column, flags in columns]

    def column(self, name: str, declared: str | None, values: Sequence[object]) -> ArrowColumn:
        if declared is None or declared == "bytea":
            return super().column(name, declared, values)
        if declared == "bit":
            numbers = [None if value is None else int.from_bytes(cast(bytes, value)) for value in values]
            return super().column(name, "numeric", numbers)
        text = pa.array(values, pa.string())
        if name in self._float_columns:
            return typed_field(field_id(name), "real"), text.cast(pa.float64()).cast(pa.float32()).cast(pa.string())
        if declared == "timestamptz":
            text = pc.binary_join_element_wise(text, "+00", "")
        if not _valid_in_postgres(text, declared):
            self._warn_once(name, declared)
            declared = "text"
        return typed_field(field_id(name), declared), text

    def cancel_query(self, open_connection: Callable[[], DbApiConnection]) -> None:
        """Both drivers would read all remaining rows before they close the connection."""
        with self._driver_thread, closing(open_connection()) as other:
            other.cursor().execute(f"KILL QUERY {self._connection_id}")

    def is_permanent(self, error: Exception) -> bool:
        number = error.args[0] if error.args else None
        return number in _PERMANENT_ERRORS or super().is_permanent(error)

    def _show(self, what: str) -> list[list[str]]:
        with closing(self.cursor()) as cursor:
            self.call_driver(cursor.execute, f"SHOW {what}")
            rows = cursor.fetchall()
        return [[cell.decode() if isinstance(cell, bytes | bytearray) else str(cell) for cell in row] for row in rows]

    def _with_exact_floats(self, select: str) -> str:
        """Select each FLOAT as a DOUBLE. The server prints a FLOAT with six digits, so 12345.67 would be 12345.7."""
        subqueries = [select]
        if re.search(r"\border\s+by\b", select, re.IGNORECASE):
            # A subquery keeps its order only if it has a LIMIT. This form fails if the query has one already.
            subqueries.insert(0, f"{select} LIMIT {_NO_LIMIT}")
        for subquery in subqueries:
            try:
                description = self.describe(subquery)
            except self.driver.Error:
                continue
            self._float_columns = {name for name, code, *_ in description if code == _FLOAT_CODE}
            if self._float_columns:
                columns = ", ".join(self._exact_column(name) for name, *_ in description)
                return f"SELECT {columns} FROM ({subquery}) {SUBQUERY}"
            break
        return select

    def _exact_column(self, name: str) -> str:
        to_double = " + 0e0" if name in self._float_columns else ""
        return f"{self.qualified(name)}{to_double} AS {self.quoted(name)}"

    def _declared_type(self, column: ColumnDescription, flags: int) -> str | None:
        code = column[1]
        if code in _NUMBER_TYPES:
            signed, unsigned = _NUMBER_TYPES[code]
            return unsigned if flags & _UNSIGNED_FLAG else signed
        if code in _OTHER_TYPES:
            return _OTHER_TYPES[code]
        if code == _BIT_CODE:
            return "bit"
        if code == _NULL_CODE:
            return None
        return self.string_type(column, flags)

    def _warn_once(self, name: str, type_: str) -> None:
        if name not in self._warned_columns:
            self._warned_columns.add(name)
            log.warning(
                "Column %r has a value that is not a valid %s in PostgreSQL, such as 0000-00-00 or 25:00:00, so it is "
                "read as text. Use NULLIF in sql=, or give its type in types= and set max_bad_rows.",
                name,
                type_,
            )


class _MysqlClientCursor(DbApiCursor, Protocol):
    description_flags: Sequence[int]


class _MysqlClientConnection(DbApiConnection, Protocol):
    converter: dict[int, Callable[[str], object]]

    def cursor(self, cursorclass: type = ...) -> DbApiCursor: ...

    def set_character_set(self, charset: str) -> None: ...


class MysqlClientSession(MysqlSession):
    """Reads through mysqlclient."""

    connection: _MysqlClientConnection

    def configure(self) -> None:
        self.connection.set_character_set("utf8mb4")  # Any other set turns the characters it lacks into "?".
        self.connection.converter.update(dict.fromkeys([*_NUMBER_TYPES, *_OTHER_TYPES], str))
        super().configure()

    def cursor(self) -> DbApiCursor:
        return self.connection.cursor(import_module("MySQLdb.cursors").SSCursor)

    def column_flags(self, cursor: DbApiCursor) -> Sequence[int]:
        return cast(_MysqlClientCursor, cursor).description_flags

    def string_type(self, column: ColumnDescription, flags: int) -> str | None:
        return None if flags & _BINARY_FLAG else "text"  # Text in a binary collation has that flag too.


class _MysqlConnectorConnection(DbApiConnection, Protocol):
    def cursor(self, raw: bool = ..., buffered: bool = ...) -> DbApiCursor: ...


class MysqlConnectorSession(MysqlSession):
    """Reads through mysql-connector-python."""

    connection: _MysqlConnectorConnection

    def cursor(self) -> DbApiCursor:
        return self.connection.cursor(raw=True, buffered=False)

    def column_flags(self, cursor: DbApiCursor) -> Sequence[int]:
        return [column[7] for column in cursor.description or ()]

    def string_type(self, column: ColumnDescription, flags: int) -> str | None:
        return "bytea" if column[8] == _BINARY_CHARSET else "text"


def _date_text(bound: Bound | None, days: int) -> str | None:
    """Return the bound's date in UTC, moved by that many days."""
    if not isinstance(bound, date):
        return None
    return str(to_utc(bound).date() + timedelta(days))


def _valid_in_postgres(text: pa.Array, type_: str) -> bool:
    """MySQL allows dates such as 2026-00-00, and times that are negative or longer than a day."""
    if type_ == _TIME:
        return all_match(text, r"(?:[01]\d|2[0-3]):.*")
    if type_ in TEMPORAL_TYPES:
        return DATE.fits(pc.utf8_slice_codeunits(text, 0, 10))
    return True
