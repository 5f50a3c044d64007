"""Reads a database through its DB-API driver (PEP 249), one batch of rows at a time."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import Any, Protocol, TypeVar, cast

import pyarrow as pa

from airflow_provider_flows.errors import ConfigError, DataError
from airflow_provider_flows.formats.base import rows_per_batch
from airflow_provider_flows.normalize.arrow import ArrowColumn, as_text, json_text, table_of
from airflow_provider_flows.normalize.batches import BadRow, mixed_field, typed_field
from airflow_provider_flows.normalize.naming import field_id, field_ids, replace_nul
from airflow_provider_flows.normalize.types import is_text, widen
from airflow_provider_flows.sources.python_values import UnsupportedValue, as_typed_array, format_value, type_of_class
from airflow_provider_flows.sources.sql.base import SUBQUERY, Session

Result = TypeVar("Result")
Row = Sequence[object]
# A column's name, its type code, and further items that each driver defines for itself.
ColumnDescription = Sequence[Any]

_FIRST_BATCH_ROWS = 100
# This encloses a value's index in a query, until the driver's own placeholder replaces both.
VALUE_MARK = "\0"
_PLACEHOLDERS = {"qmark": "?", "format": "%s", "numeric": ":{}", "named": ":flows{}", "pyformat": "%(flows{})s"}
_ARROW_TYPES = {"bigint": pa.int64(), "boolean": pa.bool_(), None: pa.string()}
_SURROGATE = re.compile("[\ud800-\udfff]")
# These drivers search for their placeholders, so they would leave a doubled percent sign doubled.
_DRIVERS_WITHOUT_PERCENT_ESCAPE = ("mysql.connector", "pymssql")


class DbApiCursor(Protocol):
    @property
    def description(self) -> Sequence[ColumnDescription] | None: ...

    def execute(self, operation: str, parameters: Sequence[object] | Mapping[str, object] = ..., /) -> object: ...

    def fetchmany(self, size: int, /) -> Sequence[Row]: ...

    def fetchall(self) -> Sequence[Row]: ...

    def close(self) -> None: ...


class DbApiConnection(Protocol):
    def cursor(self) -> DbApiCursor: ...

    def close(self) -> None: ...


class DbApiModule(Protocol):
    __name__: str
    paramstyle: str
    Error: type[Exception]
    DataError: type[Exception]
    NotSupportedError: type[Exception]
    ProgrammingError: type[Exception]


def driver_of(connection: object) -> DbApiModule | None:
    """Find the DB-API module that made a connection."""
    for cls in type(connection).__mro__:
        parts = cls.__module__.split(".")
        for length in range(1, len(parts) + 1):
            module = sys.modules.get(".".join(parts[:length]))
            if hasattr(module, "paramstyle"):
                return cast(DbApiModule, module)
    return None


class DbApiSession(Session):
    """This class works with any driver. Subclasses adapt it to one database."""

    no_rows_clause = "WHERE 1 = 0"

    def __init__(self, connection: DbApiConnection, driver: DbApiModule, quotes: str) -> None:
        self.connection = connection
        self.driver = driver
        self.quotes = quotes
        self.active_cursor: DbApiCursor | None = None  # It is set while a query has unread rows.
        self._values: list[object] = []
        self.configure()

    def value(self, value: object) -> str:
        if isinstance(value, list | tuple):
            if not value:
                raise ConfigError("A parameter is an empty list, and SQL has no IN (). Give it at least one value.")
            return f"({', '.join(map(self.value, value))})"
        if isinstance(value, datetime):
            # Drivers refuse subclasses such as pendulum's, and several of them drop an offset.
            plain = datetime.fromisoformat(value.isoformat())
            value = plain.astimezone(UTC) if plain.tzinfo else plain
        self._values.append(value)
        return f"{VALUE_MARK}{len(self._values) - 1}{VALUE_MARK}"

    def columns(self, select: str) -> list[str]:
        return [column[0] for column in self.describe(select)]

    def describe(self, select: str) -> list[ColumnDescription]:
        """Return the driver's description of the query's columns, without reading a row."""
        cursor = self._execute(f"SELECT * FROM ({select}) {SUBQUERY} {self.no_rows_clause}")
        description = list(cursor.description or ())
        cursor.fetchall()
        cursor.close()
        self.active_cursor = None
        return description

    def batches(self, select: str) -> Iterator[pa.Table | BadRow]:
        cursor = self._execute(select)
        if not cursor.description:
            raise ConfigError("sql gives no result. It must be one SELECT.")
        rows = self.fetch(cursor, _FIRST_BATCH_ROWS)
        names = [column[0] for column in cursor.description]
        field_ids([(name, "") for name in names])  # This refuses a repeated name.
        types = dict(zip(names, self.declared_types(cursor, select), strict=True))
        if not rows:
            yield self._table(types, rows)
        while rows:
            if isinstance(rows[0], Mapping):  # A connection's extras can ask for this, as pymssql's as_dict does.
                rows = [[row[name] for name in names] for row in cast(Sequence[Mapping[str, object]], rows)]
            batches = self._convert(types, rows)
            yield from batches
            size = sum(batch.nbytes for batch in batches if isinstance(batch, pa.Table))
            # Batches grow gradually, because later rows may be much larger.
            rows = self.fetch(cursor, min(rows_per_batch(len(names), len(rows), size), 4 * len(rows)))
        self.active_cursor = None

    # Subclasses override the following methods.

    def configure(self) -> None:
        """Prepare the connection before its first query."""

    def cursor(self) -> DbApiCursor:
        """Return a cursor that streams its rows, as the default cursor of most drivers does."""
        return self.connection.cursor()

    def call_driver(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Make a call that may wait long for the database."""
        return function(*arguments)

    def fetch(self, cursor: DbApiCursor, size: int) -> Sequence[Row]:
        return self.call_driver(cursor.fetchmany, size)

    def declared_types(self, cursor: DbApiCursor, select: str) -> list[str | None]:
        """Return each column's PostgreSQL type, or None where only its values can tell."""
        return [type_of_class(column[1]) for column in cursor.description or ()]

    def column(self, name: str, declared: str | None, values: Sequence[object]) -> ArrowColumn:
        """Convert one column of a batch, and state its PostgreSQL type."""
        try:
            found, array = as_typed_array(values)
        except UnsupportedValue as error:
            raise DataError(
                f"The driver returns column {name!r} as {error}, which has no PostgreSQL type. Cast it in sql=."
            ) from None
        type_ = widen(declared, found)
        if type_ == "text" and declared and not is_text(declared):
            return mixed_field(field_id(name)), as_text(array)
        if type_ in _ARROW_TYPES:
            return pa.field(field_id(name), _ARROW_TYPES[type_]), array.cast(_ARROW_TYPES[type_])
        return typed_field(field_id(name), str(type_)), as_text(array)

    def cancel_query(self, open_connection: Callable[[], DbApiConnection]) -> None:
        """Stop the query of `active_cursor`, if closing the connection would not."""

    def is_permanent(self, error: Exception) -> bool:
        """Tell whether a retry would meet the driver's error again."""
        return isinstance(error, (self.driver.ProgrammingError, self.driver.DataError, self.driver.NotSupportedError))

    def advice(self) -> str:
        """Say what the user can do about a permanent error."""
        return "Fix source_table or sql, or the login's rights."

    def _convert(self, types: Mapping[str, str | None], rows: Sequence[Row]) -> list[pa.Table | BadRow]:
        """Return the rows as one table, or as several with the bad rows between them."""
        try:
            return [self._table(types, rows)]
        except UnicodeEncodeError:
            bad_rows = [_undecodable(list(types), row) for row in rows]
        batches: list[pa.Table | BadRow] = []
        start = 0
        for index, bad_row in enumerate(bad_rows):
            if bad_row:
                batches += [self._table(types, rows[start:index]), bad_row]
                start = index + 1
        return [*batches, self._table(types, rows[start:])]

    def _table(self, types: Mapping[str, str | None], rows: Sequence[Row]) -> pa.Table:
        cells = list(chain.from_iterable(rows))  # Slices of this cost far less than `zip` of so many rows.
        converted = [self.column(name, types[name], cells[index :: len(types)]) for index, name in enumerate(types)]
        return table_of(converted, len(rows))

    def _execute(self, select: str) -> DbApiCursor:
        cursor = self.active_cursor = self.cursor()
        if VALUE_MARK in select:
            self.call_driver(cursor.execute, *self._with_placeholders(select))
        else:
            self.call_driver(cursor.execute, select)
        return cursor

    def _with_placeholders(self, select: str) -> tuple[str, Sequence[object] | Mapping[str, object]]:
        """Return the query and its parameters in the driver's own style."""
        style = self.driver.paramstyle
        if style in ("format", "pyformat") and self.driver.__name__ not in _DRIVERS_WITHOUT_PERCENT_ESCAPE:
            select = select.replace("%", "%%")
        pieces = select.split(VALUE_MARK)  # The odd pieces are the indexes of values.
        values = {number: self._values[int(index)] for number, index in enumerate(pieces[1::2], start=1)}
        pieces[1::2] = [_PLACEHOLDERS[style].format(number) for number in values]
        if style in ("named", "pyformat"):
            return "".join(pieces), {f"flows{number}": value for number, value in values.items()}
        return "".join(pieces), tuple(values.values())


def _undecodable(names: Sequence[str], row: Row) -> BadRow | None:
    """Return the row as a bad one if its text has surrogate escapes, which stand for bytes that are not UTF-8."""
    cells = dict(zip(names, row, strict=True))
    for name, value in cells.items():
        if isinstance(value, str) and _SURROGATE.search(value):
            record = {key: None if cell is None else _printable(cell) for key, cell in cells.items()}
            return BadRow("", name, record[name], "the text is not valid UTF-8", json_text(record))
    return None


def _printable(value: object) -> str:
    return replace_nul(_SURROGATE.sub("\ufffd", format_value(value)))
