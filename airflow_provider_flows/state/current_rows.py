"""Which rows of a loaded table are current: not marked as deleted, and not closed versions of a history."""

from collections.abc import Collection

from psycopg import sql

from airflow_provider_flows.normalize.naming import DELETED_AT, PARENT_ROW_ID, ROW_ID, VALID_FROM, VALID_TO
from airflow_provider_flows.pg.catalog import find_relation
from airflow_provider_flows.pg.connection import Connection, fetch_value
from airflow_provider_flows.pg.identifiers import TableName
from airflow_provider_flows.state.migrate import state_table_exists
from airflow_provider_flows.state.tables import stored_names


def select_current_rows(connection: Connection, table: TableName, *, all_versions: bool) -> sql.Composable:
    condition = current_rows(connection, table, all_versions=all_versions)
    return sql.SQL("SELECT * FROM {} WHERE {}").format(table.identifier, condition or True)


def current_rows(connection: Connection, table: TableName, *, all_versions: bool = False) -> sql.Composable | None:
    """Return the condition that is true of the table's current rows, or None if all rows are."""
    _, columns = find_relation(connection, (table.schema, table.name))
    conditions: list[sql.Composable] = []
    if DELETED_AT in columns:
        conditions.append(sql.SQL("{} IS NULL").format(sql.Identifier(DELETED_AT)))
    if VALID_TO in columns and not all_versions and is_history(connection, table):
        conditions.append(sql.SQL("{} IS NULL").format(sql.Identifier(VALID_TO)))
    parent = parent_of(connection, table) if PARENT_ROW_ID in columns else None
    if parent and (of_parent := current_rows(connection, parent, all_versions=all_versions)):
        names = sql.Identifier(PARENT_ROW_ID), sql.Identifier(ROW_ID), parent.identifier
        conditions.append(sql.SQL("{} IN (SELECT {} FROM {} WHERE {})").format(*names, of_parent))
    return sql.SQL(" AND ").join(conditions) if conditions else None


def tells_versions_apart(connection: Connection, table: TableName, key: Collection[str]) -> bool:
    """Say whether the key differs between a row's versions. A source's field may only be named like a row id."""
    if VALID_FROM in key or (PARENT_ROW_ID in key and parent_of(connection, table)):
        return True
    return ROW_ID in key and ROW_ID not in stored_names(connection, table).values()


def is_history(connection: Connection, table: TableName) -> bool:
    """Whether `write_mode="history"` fills it. Other tables have a `valid_to` too, but not this index and a record."""
    query = """SELECT true FROM _flows.tables JOIN pg_index ON indrelid = relation
               WHERE relation = to_regclass(%s) AND indisunique AND pg_get_expr(indpred, indrelid) = %s"""
    parameters = [table.identifier.as_string(connection), f"({VALID_TO} IS NULL)"]
    return state_table_exists(connection) and bool(fetch_value(connection, query, parameters))


def parent_of(connection: Connection, table: TableName) -> TableName | None:
    """Return the table whose arrays this child table holds."""
    query = "SELECT parent FROM _flows.tables WHERE table_name = %s AND relation = to_regclass(%s)"
    parameters = [str(table), table.identifier.as_string(connection)]
    parent = state_table_exists(connection) and fetch_value(connection, query, parameters)
    return TableName.parse(parent) if parent else None
