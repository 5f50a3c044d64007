"""Runs the user's statements, all or none."""

from airflow_provider_flows.warehouse.connection import Warehouse
from airflow_provider_flows.warehouse.queries import Query

_WRITING = ("INSERT", "UPDATE", "DELETE", "MERGE", "SELECT")


def run_script(warehouse: Warehouse, query: Query) -> int:
    """The number of rows that its statements wrote or deleted."""
    with warehouse.connect() as connection, connection.transaction():
        cursor = connection.execute(query.script(connection))
        changed = 0
        for result in cursor.results():
            # CREATE TABLE AS reports itself as a SELECT, but returns no rows.
            status = result.statusmessage or ""
            if status.startswith(_WRITING) and not (status.startswith("SELECT") and result.description):
                changed += result.rowcount
        return changed
