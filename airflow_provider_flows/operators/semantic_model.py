"""The operator that ends a flow in a Power BI semantic model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, ClassVar, Unpack

from airflow.sdk import XComArg

from airflow_provider_flows.destinations.powerbi.definitions import DataType
from airflow_provider_flows.destinations.powerbi.options import (
    Measure,
    ModelOptions,
    Relationship,
    StorageName,
    check_connection_id,
    check_storage,
    is_id,
)
from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.operators.arguments import TaskArguments
from airflow_provider_flows.operators.base import FlowsOperator, Summary, TaskContext
from airflow_provider_flows.operators.lineage import DatabaseTable, LineageItem, NamedDataset
from airflow_provider_flows.operators.powerbi import PowerBIOperator, dataset_summary
from airflow_provider_flows.templates import is_literal

if TYPE_CHECKING:
    from pathlib import Path

    from airflow_provider_flows.destinations.powerbi.client.fabric import FabricClient
    from airflow_provider_flows.destinations.powerbi.model.storage import Storage

_POSTGRES_PORT = 5432


class DeploySemanticModelOperator(FlowsOperator):
    """Generate a semantic model from warehouse tables, and create or update it. What people added in Power BI stays.

    :param workspace: A name or an id.
    :param name: The model's name.
    :param tables: Each table of the model and the warehouse table or view behind it, such as `{"Sales": "mart.sales"}`.
    :param relationships: Those that no foreign key gives.
    :param types: Power BI types by table and column, such as `{"Sales": {"amount": "Decimal"}}`.
    :param formats: Format strings by table and column, such as `{"Sales": {"amount": "#,0.00"}}`.
    :param storage: `import` reads PostgreSQL at each refresh. `direct_lake` reads Delta tables in `lakehouse`.
    :param server: The `host:port` at which Power BI or its gateway reaches the warehouse, if Airflow uses another.
    :param lakehouse: The name or id of a Lakehouse in the workspace.
    :param lakehouse_tables: Tables that the Lakehouse names otherwise, such as `{"Sales": "gold.sales"}`.
    :param connection_id: The id of the connection in Fabric that holds the credential for the model's source.
    """

    template_fields: Sequence[str] = (
        "conn_id",
        "workspace",
        "name",
        "tables",
        "server",
        "lakehouse",
        "lakehouse_tables",
        "connection_id",
    )
    template_fields_renderers: ClassVar[dict[str, str]] = {"tables": "json"}
    operator_extra_links = PowerBIOperator.operator_extra_links
    ui_color = PowerBIOperator.ui_color

    def __init__(
        self,
        *,
        conn_id: str = "flows_powerbi_default",
        workspace: str,
        name: str,
        tables: Mapping[str, str],
        relationships: Sequence[Relationship] = (),
        measures: Sequence[Measure] = (),
        types: Mapping[str, Mapping[str, DataType]] | None = None,
        formats: Mapping[str, Mapping[str, str]] | None = None,
        storage: StorageName = "import",
        server: str | None = None,
        lakehouse: str | None = None,
        lakehouse_tables: Mapping[str, str] | None = None,
        connection_id: str | None = None,
        **kwargs: Unpack[TaskArguments],
    ) -> None:
        super().__init__(**kwargs)
        check_storage(storage, server=server, types=types, lakehouse=lakehouse, lakehouse_tables=lakehouse_tables)
        if is_literal(connection_id):
            check_connection_id(connection_id)
        self.conn_id = conn_id
        self.workspace = workspace
        self.name = name
        self.tables = tables
        self.relationships = relationships
        self.measures = measures
        self.types = types or {}
        self.formats = formats or {}
        self.storage = storage
        self.server = server
        self.lakehouse = lakehouse
        self.lakehouse_tables = lakehouse_tables
        self.connection_id = connection_id
        self.dataset_url = ""
        if not isinstance(tables, XComArg):
            self.reads_tables(*self._options().tables.values(), option="tables")

    def perform(self, context: TaskContext) -> Summary:
        from airflow_provider_flows.destinations.powerbi.model import deploy

        options = self._options(self.run_of(context).dag_id)
        check_connection_id(self.connection_id)
        with closing(self._client()) as client:
            workspace_id = client.workspace_id(str(self.workspace))
            if self.storage == "import":
                storage = self._import_storage()
            else:
                storage = deploy.find_lakehouse(client, workspace_id, options)
            deployment = deploy.deploy_model(self.warehouse(), client, workspace_id, options, storage)
            self.dataset_url = deployment.model.url
            self.log.info("Model %r: %s.", options.name, "; ".join(deployment.changes) or "nothing to change")
            if self.connection_id:
                deploy.bind_connection(client, deployment.model, self.connection_id)
            else:
                deploy.warn_if_unbound(client, deployment.model)
        return dataset_summary(
            deployment.model, dataset_created=deployment.created, tables=list(self.tables), changes=deployment.changes
        )

    def write_project(self, folder: Path) -> tuple[Path, list[str]]:
        """Write the model as a Power BI project, and return the project's file and what changed in the model."""
        from airflow_provider_flows.destinations.powerbi.model.project import write_project

        storage = self._import_storage() if self.storage == "import" else self._project_lakehouse()
        with self.warehouse().connect() as connection:
            return write_project(connection, self._options(), storage, folder)

    def lineage_inputs(self) -> list[LineageItem]:
        return [DatabaseTable(self.postgres_conn_id, table) for table in dict.fromkeys(self.tables.values())]

    def lineage_outputs(self) -> list[LineageItem]:
        return [NamedDataset("powerbi", f"{self.workspace}/{self.name}")]

    def _options(self, dag_id: str | None = None) -> ModelOptions:
        return ModelOptions(
            name=str(self.name),
            dag_id=dag_id,
            tables=self.tables,
            relationships=self.relationships,
            measures=self.measures,
            types=self.types,
            formats=self.formats,
            lakehouse=self.lakehouse,
            lakehouse_tables=self.lakehouse_tables if isinstance(self.lakehouse_tables, Mapping) else {},
        )

    def _client(self) -> FabricClient:
        from airflow_provider_flows.hooks.powerbi import PowerBIHook

        return PowerBIHook(self.conn_id).create_fabric_client()

    def _import_storage(self) -> Storage:
        from airflow_provider_flows.destinations.powerbi.model.storage import ImportStorage

        with self.warehouse().connect() as connection:
            host, port, database = connection.info.host, connection.info.port, connection.info.dbname
        if host.startswith("/") and not self.server:
            raise ConfigError(f"Power BI cannot reach the warehouse through the socket in {host}. Set `server`.")
        host = f"[{host}]" if ":" in host else host
        server = self.server or (host if port == _POSTGRES_PORT else f"{host}:{port}")
        return ImportStorage(server, database)

    def _project_lakehouse(self) -> Storage:
        """Direct Lake needs ids, so only names make a project depend on the API."""
        from airflow_provider_flows.destinations.powerbi.model.deploy import find_lakehouse
        from airflow_provider_flows.destinations.powerbi.model.storage import DirectLakeStorage

        options, workspace, lakehouse = self._options(), str(self.workspace), str(self.lakehouse)
        if is_id(workspace) and is_id(lakehouse):
            return DirectLakeStorage(workspace.lower(), lakehouse.lower(), "dbo", options.lakehouse_tables)
        with closing(self._client()) as client:
            return find_lakehouse(client, client.workspace_id(workspace), options)
