"""What Fabric's REST API has to say about a Lakehouse table, before and after its files are written."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from airflow_provider_flows.destinations.delta.location import LakehouseTable
from airflow_provider_flows.destinations.powerbi.client.api import JsonObject
from airflow_provider_flows.destinations.powerbi.client.errors import error_messages
from airflow_provider_flows.destinations.powerbi.client.fabric import FabricClient
from airflow_provider_flows.errors import ConfigError, TransientError

log = logging.getLogger(__name__)


@contextmanager
def publishing_to(fabric: FabricClient, table: LakehouseTable) -> Iterator[None]:
    """Check the table's address before the block. After it, wait until the SQL endpoint shows what was written."""
    workspace_id = fabric.workspace_id(table.workspace)
    lakehouse = fabric.find_item(workspace_id, "lakehouses", table.lakehouse)
    if lakehouse is None:
        raise ConfigError(f"The workspace {table.workspace!r} has no Lakehouse {table.lakehouse!r}. Check `uri`.")
    properties = lakehouse.get("properties") or {}
    _check_schema(table, properties.get("defaultSchema"))
    yield
    _sync_sql_endpoint(fabric, workspace_id, properties.get("sqlEndpointProperties") or {}, table)


def _check_schema(table: LakehouseTable, default_schema: str | None) -> None:
    """OneLake takes files at any path, but a Lakehouse shows a table only at the right depth."""
    if default_schema and not table.schema:
        kind, path = "has schemas", f"{default_schema}/{table.name}"
    elif table.schema and not default_schema:
        kind, path = "has no schemas", table.name
    else:
        return
    raise ConfigError(
        f"The Lakehouse {table.lakehouse!r} {kind}, so nobody could query a table at this address. Nothing was "
        f"written. Let `uri` end in /Tables/{path}."
    )


def _sync_sql_endpoint(fabric: FabricClient, workspace_id: str, endpoint: JsonObject, table: LakehouseTable) -> None:
    """Left to itself, the endpoint lags by minutes, and a model that is refreshed next would read the old rows."""
    status = endpoint.get("provisioningStatus")
    if status == "InProgress":
        raise TransientError(
            f"The table is published, but Fabric is still creating the SQL endpoint of {table.lakehouse!r}. "
            "Run the task again in a few minutes."
        )
    if status != "Success":
        log.warning("The Lakehouse %r has no working SQL endpoint, so none was refreshed.", table.lakehouse)
        return
    path = ("workspaces", workspace_id, "sqlEndpoints", endpoint["id"], "refreshMetadata")
    for sync in fabric.run_operation(*path, body={}, repeatable=True).get("value", ()):
        if sync.get("status") == "Failure" and _is_named(table, str(sync.get("tableName"))):
            reason = fabric.reason(error_messages(sync.get("error")))
            raise TransientError(
                f"The table is published, but the SQL endpoint of {table.lakehouse!r} could not take it up: {reason}. "
                "It is safe to run the task again."
            )
    log.info("The SQL endpoint of %r has been refreshed.", table.lakehouse)


def _is_named(table: LakehouseTable, name: str) -> bool:
    """The specification does not say whether a name has its schema, or brackets."""
    return re.sub(r"[\[\]]", "", name) in (table.name, f"{table.schema or 'dbo'}.{table.name}")
