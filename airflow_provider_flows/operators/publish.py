"""The operators that publish a warehouse table or query to another PostgreSQL, to Snowflake or to a Delta table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal, Unpack
from urllib.parse import urlsplit

from airflow_provider_flows.destinations.delta.location import ONELAKE_SCOPE, DeltaLocation
from airflow_provider_flows.destinations.postgres.options import WriteMode, WriteOptions, as_names, check_choice
from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.normalize.naming import NameStyle
from airflow_provider_flows.operators.arguments import TaskArguments, WriteArguments
from airflow_provider_flows.operators.assets import table_asset
from airflow_provider_flows.operators.base import FlowsOperator, Summary, TaskContext
from airflow_provider_flows.operators.lineage import DatabaseTable, LineageItem, NamedDataset, dataset_at
from airflow_provider_flows.operators.selecting import SELECTING_FIELDS, SelectsRows
from airflow_provider_flows.operators.write import WritingOperator, check_batch
from airflow_provider_flows.pg.identifiers import TableName
from airflow_provider_flows.templates import is_literal

if TYPE_CHECKING:
    from airflow.sdk import Asset

    from airflow_provider_flows.destinations.export import Export
    from airflow_provider_flows.hooks.powerbi import PowerBIHook
    from airflow_provider_flows.pg.connection import Warehouse
    from airflow_provider_flows.sources.base import Source

_EXPORT_MODES = (WriteMode.REPLACE, WriteMode.APPEND, WriteMode.MERGE)


class PublishTableOperator(SelectsRows, WritingOperator):
    """Publish `source_table`, or the rows of `sql`, to `table` in another PostgreSQL or in Snowflake, atomically.

    PostgreSQL takes every option for writing a table. Snowflake takes `write_mode`, `key`, `batch` and `allow_empty`.
    """

    template_fields: Sequence[str] = (*WritingOperator.template_fields, *SELECTING_FIELDS)

    def __init__(
        self,
        *,
        conn_id: str,
        table: str,
        source_table: str | None = None,
        sql: str | None = None,
        parameters: Mapping[str, object] | None = None,
        names: NameStyle = "keep",
        **kwargs: Unpack[WriteArguments],
    ) -> None:
        self.conn_id = conn_id  # The base class needs it for the outlet.
        super().__init__(table=table, names=names, **kwargs)
        self.set_rows(source_table, sql, parameters)
        self.reads_tables(source_table)

    def asset_of(self, table: str) -> Asset | None:
        return table_asset(table, self.conn_id) if is_literal(self.conn_id) else None

    def source(self, context: TaskContext) -> Source:
        from airflow_provider_flows.sources.sql.source import SqlSource

        return SqlSource(self.warehouse(), self.selection())

    def destination(self) -> Warehouse:
        return self.warehouse(self.conn_id)

    def perform(self, context: TaskContext) -> Summary:
        from airflow_provider_flows.hooks.databases import connection_type

        kind = connection_type(self.conn_id)
        if kind == "snowflake":
            return self._publish_to_snowflake(context)
        if kind != "postgres":
            raise ConfigError(f"Connection {self.conn_id!r} has the type {kind!r}. Name a postgres or snowflake one.")
        return super().perform(context)

    def lineage_inputs(self) -> list[LineageItem]:
        return [self.selected_tables(self.postgres_conn_id)]

    def lineage_outputs(self) -> list[LineageItem]:
        return [DatabaseTable(self.conn_id, str(self.table))]

    def _publish_to_snowflake(self, context: TaskContext) -> Summary:
        _require_extra("snowflake", module="airflow.providers.snowflake")
        from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

        from airflow_provider_flows.destinations.snowflake import publish_snowflake, with_time_zone

        load = self.load(context)
        options = load.options
        supported = WriteOptions(
            write_mode=options.write_mode, key=options.key, names="keep", allow_empty=options.allow_empty
        )
        if options != supported or options.write_mode not in _EXPORT_MODES:
            raise ConfigError(
                "Snowflake takes only key, batch, allow_empty, and 'replace', 'append' or 'merge' as write_mode. "
                "Put the other options on the task that writes the source table."
            )
        session_parameters = SnowflakeHook.get_connection(self.conn_id).extra_dejson.get("session_parameters")
        hook = SnowflakeHook(snowflake_conn_id=self.conn_id, session_parameters=with_time_zone(session_parameters))
        table, connection_name = str(self.table), f"connection {self.conn_id!r}"
        with _export_rows(self, f"{connection_name} {table}", load.id) as export:
            return asdict(publish_snowflake(export, hook.get_conn, connection_name, table))


class PublishDeltaOperator(SelectsRows, FlowsOperator):
    """Publish `source_table`, or the rows of `sql`, to a Delta table in one commit.

    :param uri: A local path, or the OneLake address of a table in a Fabric Lakehouse.
    :param conn_id: The Power BI connection whose service principal signs in to OneLake.
    :param write_mode: `replace`, `append` (once for each run or `batch`) or `merge` (an upsert on `key`, which also
        deletes the rows that `source_table` no longer has).
    :param fabric_limits: Whether a value that Fabric's readers would cut or refuse is an error. By default it is for
        a table of a Lakehouse.
    """

    template_fields: Sequence[str] = ("uri", "batch", *SELECTING_FIELDS)

    def __init__(
        self,
        *,
        uri: str,
        conn_id: str | None = "flows_powerbi_default",
        source_table: str | None = None,
        sql: str | None = None,
        parameters: Mapping[str, object] | None = None,
        write_mode: Literal["replace", "append", "merge"] = "replace",
        key: str | Sequence[str] | None = None,
        batch: str | None = None,
        allow_empty: bool = False,
        fabric_limits: bool | None = None,
        **kwargs: Unpack[TaskArguments],
    ) -> None:
        super().__init__(**kwargs)
        check_choice("write_mode", write_mode, _EXPORT_MODES)
        check_batch(batch, write_mode)
        if is_literal(uri):
            DeltaLocation.parse(uri)
        self.uri = uri
        self.conn_id = conn_id
        self.batch = batch
        self.fabric_limits = fabric_limits
        self.options = WriteOptions(write_mode=WriteMode(write_mode), key=as_names(key), allow_empty=allow_empty)
        self.set_rows(source_table, sql, parameters)
        self.reads_tables(source_table)

    def perform(self, context: TaskContext) -> Summary:
        _require_extra("delta", module="deltalake")
        from airflow_provider_flows.destinations.delta.publisher import DeltaPublisher

        location = DeltaLocation.parse(str(self.uri))
        load_id = self.run_of(context).load_id(self.batch)
        with (
            self._in_lakehouse(location),
            _export_rows(self, location.uri, load_id, without_deleted=self.sql is None) as export,
        ):
            publisher = DeltaPublisher(
                export,
                location,
                self.storage_options(location),
                source_table=f"{self.postgres_conn_id} {self.source_table}" if self.sql is None else None,
                fabric_limits=bool(location.lakehouse_table) if self.fabric_limits is None else self.fabric_limits,
            )
            return asdict(publisher.publish())

    def storage_options(self, location: DeltaLocation) -> dict[str, str]:
        """Return a token for OneLake. Given one, deltalake looks for no credential of its own."""
        return {"bearer_token": self._hook().token_for(ONELAKE_SCOPE)} if location.is_onelake else {}

    @contextmanager
    def _in_lakehouse(self, location: DeltaLocation) -> Iterator[None]:
        if location.lakehouse_table is None:
            yield
            return
        from airflow_provider_flows.destinations.delta.lakehouse import publishing_to

        with closing(self._hook().create_fabric_client()) as fabric, publishing_to(fabric, location.lakehouse_table):
            yield

    def _hook(self) -> PowerBIHook:
        from airflow_provider_flows.hooks.powerbi import PowerBIHook

        return PowerBIHook(self.conn_id or PowerBIHook.default_conn_name)

    def lineage_inputs(self) -> list[LineageItem]:
        return [self.selected_tables(self.postgres_conn_id)]

    def lineage_outputs(self) -> list[LineageItem]:
        location = DeltaLocation.parse(str(self.uri))
        if not location.is_onelake:
            return [dataset_at(location.uri)]
        url = urlsplit(location.uri)  # What looks like a user is the workspace, so it stays in the namespace.
        return [NamedDataset(f"abfss://{url.netloc}", url.path.removeprefix("/"))]


@contextmanager
def _export_rows(
    task: PublishTableOperator | PublishDeltaOperator, destination: str, load_id: str, *, without_deleted: bool = False
) -> Iterator[Export]:
    """Lock the destination for the block, and give the task's rows as they are once the lock is held."""
    from airflow_provider_flows.destinations.export import export_query, publication_lock
    from airflow_provider_flows.normalize.spool import Spool
    from airflow_provider_flows.sources.sql.postgres import postgres_session

    with publication_lock(task.warehouse(), destination), Spool() as spool:
        undeleted = _select_undeleted(task) if without_deleted else None
        with postgres_session(task.warehouse()) as session:
            export = export_query(session, undeleted or task.selection().select(session), spool, task.options, load_id)
        yield export


def _select_undeleted(task: PublishTableOperator | PublishDeltaOperator) -> str:
    """A key that does not tell a row's versions apart leaves room for only one, which must be the current one."""
    from airflow_provider_flows.state.current_rows import select_current_rows, tells_versions_apart

    table, key = TableName.parse(str(task.source_table), "source_table"), task.options.key
    with task.warehouse().connect() as connection:
        all_versions = not key or tells_versions_apart(connection, table, key)
        return select_current_rows(connection, table, all_versions=all_versions).as_string(connection)


def _require_extra(extra: str, module: str) -> None:
    if find_spec(module) is None:
        raise ConfigError(f"{module} is not installed. Install airflow-provider-flows[{extra}] on the workers.")
