"""Reads SQLite, where each value has a type of its own and a column's declared type is only a hint."""

import re
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from itertools import islice
from operator import methodcaller
from typing import cast

import pyarrow as pa

from airflow_provider_flows.incremental import to_utc
from airflow_provider_flows.normalize.arrow import ArrowColumn
from airflow_provider_flows.normalize.batches import declared_type
from airflow_provider_flows.sources.sql.dbapi import VALUE_MARK, DbApiCursor, DbApiSession, Row
from airflow_provider_flows.sources.windows import Bound

# The first pattern that occurs in a column's declaration gives its type.
_DECLARED_TYPES = {
    "BOOL": "boolean",
    "INT": "bigint",
    "DEC|NUMERIC|MONEY": "numeric",
    "REAL|FLOA|DOUB": "double precision",
}
_BOOLEANS: dict[object, bool] = {0: False, 1: True}
_INSTRUCTIONS_BETWEEN_SIGNALS = 1_000_000
_TRANSIENT_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_INTERRUPT")


class SqliteSession(DbApiSession):
    connection: sqlite3.Connection
    not_code = re.compile(r"""(?P<comment>--[^\n]*|/\*.*?\*/)|'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]""", re.DOTALL)

    def configure(self) -> None:
        self.quotes = "``"  # SQLite reads an unknown name in double quotes as a string.
        # Python handles a signal, such as a task's timeout, only while Python code runs. This gives it the chance.
        self.connection.set_progress_handler(lambda: None, _INSTRUCTIONS_BETWEEN_SIGNALS)

    def fetch(self, cursor: DbApiCursor, size: int) -> Sequence[Row]:
        """SQLite stores any bytes as text. The decoder that lets those pass is slow, so it waits for the first."""
        rows: list[Row] = []
        try:
            rows += islice(cast(sqlite3.Cursor, cursor), size)
        except sqlite3.OperationalError as error:
            if not str(error).startswith("Could not decode"):
                raise
            # The list keeps the rows so far, and the cursor stays on the one that failed.
            self.connection.text_factory = methodcaller("decode", "utf-8", "surrogateescape")
            rows += cursor.fetchmany(1)
        return rows

    def value(self, value: object) -> str:
        if isinstance(value, Decimal):
            return f"CAST({super().value(str(value))} AS NUMERIC)"
        if isinstance(value, datetime):
            return super().value(value.isoformat(" "))
        if isinstance(value, date):
            return super().value(value.isoformat())
        return super().value(value)

    def range_condition(self, select: str, column: str, start: Bound | None, end: Bound | None) -> str:
        condition = super().range_condition(select, column, start, end)
        if not isinstance(start or end, date):
            return condition
        # A value that SQLite cannot parse as a time may still lie in the range, so its row is read.
        name = self.qualified(column)
        return f"{condition} OR julianday({name}) IS NULL AND {name} IS NOT NULL"

    def operands(self, select: str, column: str, bound: Bound) -> tuple[str, str]:
        """SQLite keeps times as text, in any layout and with any offset. Numbers may be text too."""
        left, right = super().operands(select, column, bound)
        if isinstance(bound, date):
            return f"julianday({left})", f"julianday({right})"
        return left, f"CAST({right} AS NUMERIC)"

    def bound_parameters(self, select: str, cursor: str, bounds: Mapping[str, Bound]) -> Mapping[str, Bound]:
        return {name: _shortest_text(bound) if isinstance(bound, date) else bound for name, bound in bounds.items()}

    def key_order(self, select: str, table: str | None, columns: Sequence[str]) -> Sequence[str]:
        if table is None:
            return ()
        schema, _, name = table.rpartition(".")
        query = 'SELECT name, type, "notnull" FROM pragma_table_info(?, ?) WHERE pk ORDER BY pk'
        key = self.connection.execute(query, [name, schema or None]).fetchall()
        # Only a column of these types compares a text as it does its own values. A lone null key sorts first.
        is_comparable = all(re.search("(?i)INT|CHAR|TEXT", type_) and (len(key) == 1 or full) for _, type_, full in key)
        names = [name for name, _, _ in key]
        return names if is_comparable and set(names) == set(columns) else ()

    def declared_types(self, cursor: DbApiCursor, select: str) -> list[str | None]:
        """Python's driver does not report them, so they are read from a temporary view of the query."""
        without_values = "NULL".join(select.split(VALUE_MARK)[::2])
        with suppress(sqlite3.Error):
            self.connection.execute(f"CREATE TEMP VIEW flows_types AS {without_values}")
            return [_postgres_type(column[2]) for column in self.connection.execute("PRAGMA table_info(flows_types)")]
        return super().declared_types(cursor, select)

    def column(self, name: str, declared: str | None, values: Sequence[object]) -> ArrowColumn:
        if declared == "boolean":
            values = list(map(_BOOLEANS.get, values, values))
        field, text = super().column(name, declared, values)
        if declared is None and declared_type(field) == "text":
            # SQLite has no type for dates, so they are inferred from the text, as they are in JSON.
            return pa.field(field.name, pa.string()), text
        return field, text

    def is_permanent(self, error: Exception) -> bool:
        return not getattr(error, "sqlite_errorname", "").startswith(_TRANSIENT_ERRORS)

    def advice(self) -> str:
        try:
            if self.connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                return super().advice()
        except sqlite3.Error:
            return "Check that the connection's host is the path of an intact SQLite file."
        return "It has no tables. Check the path in the connection's host: SQLite makes an empty file where none is."


def _postgres_type(declaration: str) -> str | None:
    for pattern, type_ in _DECLARED_TYPES.items():
        if re.search(pattern, declaration, re.IGNORECASE):
            return type_
    return None


def _shortest_text(bound: date) -> str:
    """Compared as text, the shortest form of a time sorts before all its longer forms."""
    return to_utc(bound).replace(tzinfo=None).isoformat(" ").removesuffix(" 00:00:00")
