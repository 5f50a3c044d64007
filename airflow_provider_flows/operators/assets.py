"""Tables as Airflow assets."""

from airflow.sdk import Asset

DEFAULT_WAREHOUSE = "postgres_default"


def table_asset(table: str, postgres_conn_id: str = DEFAULT_WAREHOUSE) -> Asset:
    """The asset that a task which writes `table` updates: `schedule=[table_asset("raw.orders")]`.

    It has only a name, since a URI needs the host, which is not known while DAGs are parsed.
    """
    return Asset(table if postgres_conn_id == DEFAULT_WAREHOUSE else f"{postgres_conn_id}/{table}")
