"""A scope is the stored rows that a load answers for. Those in scope that the load does not bring are gone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from psycopg import sql

from airflow_provider_flows.destinations.postgres.catalog import StoredTable
from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.pg.connection import Connection, column_list, fetch_value
from airflow_provider_flows.pg.identifiers import TableName

# A scan of a table's page costs about as much as this many lookups in its index.
_LOOKUPS_PER_PAGE = 10
_SMALL_TABLE_PAGES = 8


@dataclass(frozen=True)
class Scope:
    """The rows that meet all of `conditions`. With none, that is the whole table.

    :param columns: The columns that the conditions read.
    :param lookups: How many lookups in an index on those columns find the rows, or None if only a scan does.
    """

    conditions: tuple[sql.Composable, ...] = ()
    columns: tuple[str, ...] = ()
    lookups: int | None = None

    @classmethod
    def equal_to(cls, column: str, value: object) -> "Scope":
        return cls((sql.SQL("{} = {}").format(sql.Identifier(column), value),), (column,), lookups=1)

    @classmethod
    def null_in(cls, column: str) -> "Scope":
        return cls((sql.SQL("{} IS NULL").format(sql.Identifier(column)),), (column,), lookups=1)

    @classmethod
    def among(cls, columns: Sequence[str], select: sql.Composable, rows: int | None) -> "Scope":
        """The rows whose values in `columns` are one of the `rows` rows of `select`."""
        return cls((sql.SQL("({}) IN ({})").format(column_list(columns), select),), tuple(columns), rows)

    def __and__(self, other: "Scope") -> "Scope":
        lookups = [scope.lookups for scope in (self, other) if scope.lookups is not None]
        return Scope(self.conditions + other.conditions, self.columns + other.columns, min(lookups, default=None))

    def __invert__(self) -> "Scope":
        return Scope((sql.SQL("({}) IS NOT TRUE").format(self.condition),))

    @property
    def is_whole_table(self) -> bool:
        return not self.conditions

    @property
    def condition(self) -> sql.Composable:
        return sql.SQL(" AND ").join(self.conditions or [sql.SQL("true")])

    def select(self, table: TableName, columns: Sequence[str] = ()) -> sql.Composable:
        selected = column_list(columns) if columns else sql.SQL("*")
        return sql.SQL("SELECT {} FROM {} WHERE {}").format(selected, table.identifier, self.condition)


WHOLE_TABLE = Scope()
NO_ROWS = ~WHOLE_TABLE


def has_rows(connection: Connection, table: StoredTable, scope: Scope = WHOLE_TABLE) -> bool:
    if not set(scope.columns) <= table.columns.keys():
        return False
    # The planner expects a scan to meet a row soon. If there is none, that scan would read the whole table.
    with planner_without(connection, ["seqscan"]) if prefers_index(connection, table, scope) else nullcontext():
        return bool(fetch_value(connection, sql.SQL("SELECT EXISTS ({})").format(scope.select(table.name))))


def count_rows(connection: Connection, table: StoredTable, scope: Scope) -> int:
    return int(fetch_value(connection, sql.SQL("SELECT count(*) FROM ({}) AS _").format(scope.select(table.name))))


def change_rows(connection: Connection, table: StoredTable, statement: sql.Composable, scope: Scope) -> int:
    """Run a DELETE, or an UPDATE that takes rows out of the scope, on the rows in scope. Return their number."""
    with joins_planned(connection, by_index=prefers_index(connection, table, scope)):
        changed = connection.execute(sql.SQL("{} WHERE {}").format(statement, scope.condition)).rowcount
        if table.row_security and count_rows(connection, table, scope):
            raise refused_by_policy(table)
    return changed


def refused_by_policy(table: StoredTable) -> ConfigError:
    """A policy that forbids a change raises no error. PostgreSQL just passes over the rows."""
    return ConfigError(
        f"Row-level security on {table.name} keeps the connection's role from some of this load's rows, so old ones "
        "would stay beside the new. Nothing was written. Give that role policies for SELECT, UPDATE and DELETE."
    )


def prefers_index(connection: Connection, table: StoredTable, scope: Scope) -> bool:
    """Say whether looking the scope's rows up costs less than a scan of the table."""
    if scope.lookups is None or table.indexed_columns.isdisjoint(scope.columns):
        return False
    size = "SELECT sum(pg_relation_size(part)) / current_setting('block_size')::int FROM unnest(%s::oid[]) AS part"
    pages = int(fetch_value(connection, size, [list(table.parts)]))
    return pages > _SMALL_TABLE_PAGES and scope.lookups < pages * _LOOKUPS_PER_PAGE


@contextmanager
def joins_planned(connection: Connection, *, by_index: bool, in_order: bool = False) -> Iterator[None]:
    """Choose the kind of join for the statements inside.

    Staging tables have no statistics, and a table's own are out of date after each load. Left to itself, the planner
    would sometimes scan a large table for ten rows, and sometimes loop over one staging table for each row.
    It would also expect 200 distinct keys, and hash a million of them in many passes over the disk.

    :param in_order: Whether both sides lie in the order of their indexes. Merging them is then about three times as
        fast as hashing them, though the planner rates the two alike.
    """
    joins = ["hashjoin", "mergejoin", "material"] if by_index else ["nestloop", "hashjoin" if in_order else "mergejoin"]
    with planner_without(connection, [*joins, "hashagg"]):
        yield


@contextmanager
def planner_without(connection: Connection, methods: Sequence[str]) -> Iterator[None]:
    # A method that is turned off gets a huge cost, which would set off JIT compilation.
    settings = ["jit", *(f"enable_{method}" for method in methods)]
    connection.execute("".join(f"SET LOCAL {setting} = off;" for setting in settings))
    yield
    connection.execute("".join(f"SET LOCAL {setting} TO DEFAULT;" for setting in settings))
