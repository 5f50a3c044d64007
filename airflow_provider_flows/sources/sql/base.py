"""The interface through which a SQL source reads a database, whatever its dialect."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager

import pyarrow as pa

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.normalize.batches import BadRow
from airflow_provider_flows.pg.queries import NOT_CODE
from airflow_provider_flows.sources.watermarks import OpenTransactions
from airflow_provider_flows.sources.windows import Bound

SUBQUERY = "flows_rows"  # This is the alias of a SELECT that is wrapped in another.


class Session(ABC):
    """An open connection to a source database.

    Each `select` argument is a SELECT in that database's dialect, with its values written by `value`.
    """

    not_code: re.Pattern[str] = NOT_CODE  # This matches the dialect's comments and quoted text.
    quotes = '""'  # These characters open and close a quoted name.

    @abstractmethod
    def value(self, value: object) -> str:
        """Return a literal or a placeholder for the value, which the database can never read as code."""

    @abstractmethod
    def columns(self, select: str) -> list[str]:
        """Return the names of the query's columns, without reading a row."""

    @abstractmethod
    def batches(self, select: str) -> Iterator[pa.Table | BadRow]:
        """Stream the query's rows. An empty result gives one empty table, so that its columns are known.

        A bad row has no position yet, since the query may be only the rest of an earlier try's.
        """

    def quoted(self, name: str) -> str:
        if not name or "\0" in name:
            raise ConfigError(f"{name!r} cannot be the name of a schema, a table or a column. Check source_table.")
        opening, closing = self.quotes[0], self.quotes[-1]
        return opening + name.replace(closing, closing * 2) + closing

    def table(self, name: str) -> str:
        return ".".join(map(self.quoted, name.split(".")))

    def qualified(self, column: str) -> str:
        """Name a column of `SUBQUERY`. Some dialects would read a bare name in double quotes as a string."""
        return f"{SUBQUERY}.{self.quoted(column)}"

    def range_condition(self, select: str, column: str, start: Bound | None, end: Bound | None) -> str:
        """Return the condition that the column is at least `start` and below `end`. One of the two may be None."""
        conditions = []
        for operator, bound in ((">=", start), ("<", end)):
            if bound is not None:
                left, right = self.operands(select, column, bound)
                conditions.append(f"{left} {operator} {right}")
        return " AND ".join(conditions)

    def operands(self, select: str, column: str, bound: Bound) -> tuple[str, str]:
        """Return the column and the bound as two expressions that the database compares correctly."""
        return self.qualified(column), self.value(bound)

    def bound_parameters(self, select: str, cursor: str, bounds: Mapping[str, Bound]) -> Mapping[str, Bound]:
        """Convert the bounds for a query that compares them itself. `cursor` is the stored name of its column."""
        return bounds

    def key_order(self, select: str, table: str | None, columns: Sequence[str]) -> Sequence[str]:
        """Return the columns in the order of a unique index on just them. Without one, a read cannot resume.

        :param table: The table that the query reads, if it is no SELECT of the user's.
        """
        return ()

    def is_better_read_unordered(self, select: str, order: Sequence[str]) -> bool:
        """Say whether a read in `key_order` would cost the database much more, and take too little time to resume."""
        return False

    def storage(self, select: str) -> Sequence[int]:
        """Return numbers that change when a table of the query is emptied or made anew, where the database has any."""
        return ()

    def key_value(self, column: str, text: str) -> str:
        """Return a value of a column of `key_order`, given as `batches` wrote it, for a comparison with that column."""
        return self.value(text)

    def open_transactions(self, select: str) -> OpenTransactions:
        """Return the other transactions that may yet commit rows of the query, where the database shows them."""
        return OpenTransactions()


OpenSession = Callable[[], AbstractContextManager[Session]]
