"""From an Airflow connection id to a `Warehouse`."""

from airflow.providers.postgres.hooks.postgres import PostgresHook

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.pg.connection import Warehouse


def warehouse_for(conn_id: str) -> Warehouse:
    """Look the connection up now, in the task's own thread; the result can then connect from any thread."""
    connection = PostgresHook.get_connection(conn_id)
    if str(connection.conn_type).startswith(("flows_", "http")):
        raise ConfigError(
            f"Connection {conn_id!r} has the type {connection.conn_type!r}. Name a PostgreSQL connection instead."
        )
    return Warehouse(
        lambda: PostgresHook(postgres_conn_id=conn_id, connection=connection).get_conn(), f"connection {conn_id!r}"
    )
