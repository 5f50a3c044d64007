"""`_flows.tables`: what the provider remembers of each table that it loads, beyond PostgreSQL's own catalog."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

from psycopg import sql
from psycopg.types.json import Jsonb

from airflow_provider_flows.pg.connection import Connection, advisory_lock, execute
from airflow_provider_flows.pg.identifiers import TableName, scratch_name
from airflow_provider_flows.state.deleted_keys import forget_deleted_keys
from airflow_provider_flows.state.migrate import state_table_exists

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TableMetadata:
    """A row of `_flows.tables`.

    :param names: The column that each source field was given.
    :param types: The type that inference chose for each column, or None while it has held only nulls. Pinned and
        user-managed columns are not listed.
    :param filled: Every column that a load has filled. The others are the user's own, and loads leave them alone.
    :param missing: The columns that the source has stopped sending, which have been reported as such.
    """

    names: Mapping[str, str] = field(default_factory=dict)
    types: Mapping[str, str | None] = field(default_factory=dict)
    filled: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()


@dataclass(frozen=True)
class ParentColumn:
    """The column whose arrays a child table holds."""

    table: TableName
    column: str


def read_metadata(connection: Connection, table: TableName) -> TableMetadata | None:
    """Return None unless a load has written this very table, and not an earlier one of the same name."""
    if not state_table_exists(connection):
        return None
    # A preview migrates nothing, so it may read format 1, which has no column `missing`.
    query = """SELECT names, types, filled, to_jsonb(t) -> 'missing' FROM _flows.tables t
               WHERE table_name = %s AND relation = to_regclass(%s)"""
    row = connection.execute(query, [str(table), table.identifier.as_string(connection)]).fetchone()
    if row is None:
        return None
    names, types, filled, missing = row
    return TableMetadata(names, types, tuple(filled), tuple(missing or ()))


def stored_names(connection: Connection, table: TableName) -> Mapping[str, str]:
    return (read_metadata(connection, table) or TableMetadata()).names


def save_metadata(
    connection: Connection, table: TableName, metadata: TableMetadata, parent: ParentColumn | None
) -> None:
    connection.execute(
        """INSERT INTO _flows.tables (table_name, relation, parent, parent_column, names, types, filled, missing)
           VALUES (%(table)s, %(relation)s::regclass, %(parent)s, %(column)s, %(names)s, %(types)s, %(filled)s,
                   %(missing)s)
           ON CONFLICT (table_name) DO UPDATE SET (relation, parent, parent_column, names, types, filled, missing) = (
             excluded.relation, excluded.parent, excluded.parent_column,
             excluded.names, excluded.types, excluded.filled, excluded.missing)""",
        {
            "table": str(table),
            "relation": table.identifier.as_string(connection),
            "parent": parent and str(parent.table),
            "column": parent and parent.column,
            "names": Jsonb(metadata.names),
            "types": Jsonb(metadata.types),
            "filled": list(metadata.filled),
            "missing": list(metadata.missing),
        },
    )


def forget_metadata(connection: Connection, table: TableName) -> None:
    connection.execute("DELETE FROM _flows.tables WHERE table_name = %s", [str(table)])


def child_tables(connection: Connection, table: TableName) -> dict[str, TableName]:
    """Return the child tables that earlier loads made, by the column whose arrays they hold."""
    if not state_table_exists(connection):
        return {}
    query = """SELECT parent_column, table_name FROM _flows.tables
               JOIN pg_class c ON c.oid = relation
               JOIN pg_namespace n ON n.oid = c.relnamespace AND table_name = n.nspname || '.' || c.relname
               WHERE parent = %s ORDER BY 1"""
    return {column: TableName.parse(name) for column, name in connection.execute(query, [str(table)])}


def descendants(connection: Connection, table: TableName) -> dict[TableName, bool]:
    """Return the child tables on record at any depth, and for each whether the last load left rows in it."""
    query = """WITH RECURSIVE below AS (
                 SELECT table_name, had_rows FROM _flows.tables WHERE parent = %s
                 UNION SELECT t.table_name, t.had_rows FROM _flows.tables t JOIN below ON t.parent = below.table_name)
               TABLE below"""
    return {TableName.parse(name): had_rows for name, had_rows in connection.execute(query, [str(table)])}


def save_had_rows(connection: Connection, table: TableName, had_rows: bool) -> None:
    connection.execute("UPDATE _flows.tables SET had_rows = %s WHERE table_name = %s", [had_rows, str(table)])


# After a restore, the oid of a table that was dropped before the dump may belong to any other. So a relation counts
# only if no record has it under its present name, and if it has the columns that were loaded.
_RENAMED = """
SELECT t.table_name, now.name
FROM _flows.tables t
JOIN pg_class c ON c.oid = t.relation AND c.relkind IN ('r', 'p')
JOIN pg_namespace n ON n.oid = c.relnamespace
CROSS JOIN LATERAL (SELECT n.nspname || '.' || c.relname) AS now (name)
WHERE t.table_name <> now.name
  AND NOT EXISTS (SELECT FROM _flows.tables WHERE table_name = now.name AND relation = t.relation)
  AND t.filled && ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid)"""

_NAME_COLUMNS = (
    ("tables", "table_name"),
    ("tables", "parent"),
    ("cursors", "table_name"),
    ("loads", "table_name"),
    ("load_keys", "table_name"),
    ("load_coverage", "table_name"),
    ("deleted_keys", "table_name"),
    ("rejected_rows", "table_name"),
)
# Under a name that has no loads any more, these would show as a first load that has failed.
_DELETE_FAILED_LOADS = """
DELETE FROM _flows.running_loads WHERE table_name = %s AND pid NOT IN (SELECT pid FROM pg_stat_activity)"""


def follow_renames(connection: Connection) -> None:
    """Move all that `_flows` has on a renamed table to its new name. Call it in a transaction."""
    if not connection.execute(_RENAMED).rowcount:
        return
    advisory_lock(connection, "renames")
    renames: dict[str, str] = dict(connection.execute(_RENAMED).fetchall())
    # Two tables may have swapped their names, so each goes by way of a name that nothing has.
    interim = {old: scratch_name() for old in renames}
    for old in renames:
        _rename(connection, old, interim[old])
        connection.execute(_DELETE_FAILED_LOADS, [old])
    for old, new in renames.items():
        # What is still under the new name belongs to a table that was dropped.
        connection.execute("DELETE FROM _flows.tables WHERE %s IN (table_name, parent)", [new])
        connection.execute("DELETE FROM _flows.cursors WHERE table_name = %s", [new])
        forget_deleted_keys(connection, new)
        _rename(connection, interim[old], new)
        log.info("%s was renamed to %s, and its record in _flows follows it.", old, new)


def _rename(connection: Connection, old: str, new: str) -> None:
    for table, column in _NAME_COLUMNS:
        execute(
            connection,
            "UPDATE {table} SET {column} = {new} WHERE {column} = {old}",
            table=sql.Identifier("_flows", table),
            column=sql.Identifier(column),
            old=sql.Literal(old),
            new=sql.Literal(new),
        )
