"""A table or a query's rows to a table of a Power BI push dataset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, ClassVar

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.operators.base import FlowsOperator
from airflow_provider_flows.operators.sql_templates import GuardedSql
from airflow_provider_flows.powerbi.options import PushOptions, check_table_name, check_types
from airflow_provider_flows.warehouse.tables import TableName

if TYPE_CHECKING:
    from psycopg.sql import Composable

    from airflow_provider_flows.warehouse.connection import Connection


class PushRowsOperator(GuardedSql, FlowsOperator):
    """Push `source_table`, or the rows of `sql`, to `table` of a push dataset, so that each row arrives once.

    :param workspace: A name or an id.
    :param dataset: A name or an id. With `create`, a name that does not exist becomes a dataset of this one table.
    :param write_mode: `replace` clears the table first. `append` adds to it, once for each run or `batch`.
    :param types: Power BI types for columns, such as `{"id": "String"}`.
    :param allow_empty: Whether an empty source may clear a filled table.
    """

    template_fields: Sequence[str] = (
        "conn_id",
        "workspace",
        "dataset",
        "table",
        "source_table",
        "sql",
        "parameters",
        "batch",
    )
    template_fields_renderers: ClassVar[dict[str, str]] = {"sql": "postgresql", "parameters": "json"}
    ui_color = "#f2c811"

    def __init__(
        self,
        *,
        conn_id: str = "flows_powerbi_default",
        workspace: str,
        dataset: str,
        table: str,
        source_table: str | None = None,
        sql: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        write_mode: str = "replace",
        batch: str | None = None,
        create: bool = True,
        types: Mapping[str, str] | None = None,
        allow_empty: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if (source_table is None) == (sql is None):
            raise ConfigError("Give either source_table or sql, to say which rows are pushed.")
        if parameters is not None and sql is None:
            raise ConfigError("parameters are bound into sql. Give sql instead of source_table, or leave them out.")
        if write_mode not in ("replace", "append"):
            raise ConfigError(f"write_mode={write_mode!r}: Power BI cannot update rows. Use 'replace' or 'append'.")
        if batch is not None and write_mode != "append":
            raise ConfigError("batch names the rows of an append. Set write_mode='append', or leave it out.")
        if _is_literal(table):
            check_table_name(table)
        if source_table is not None and _is_literal(source_table):
            TableName.parse(source_table, "source_table")
        check_types(types or {})
        self.conn_id = conn_id
        self.workspace = workspace
        self.dataset = dataset
        self.table = table
        self.source_table = source_table
        self.sql = sql
        self.parameters = parameters
        self.write_mode = write_mode
        self.batch = batch
        self.create = create
        self.types = types or {}
        self.allow_empty = allow_empty

    def perform(self, context: Mapping[str, Any]) -> dict[str, Any]:
        from airflow_provider_flows.hooks.powerbi import PowerBIHook
        from airflow_provider_flows.powerbi.push import Push

        options = PushOptions(
            dataset=str(self.dataset),
            table=str(self.table),
            write_mode=self.write_mode,
            load_id=self.run_of(context).load_id(self.batch),
            types=self.types,
            create=self.create,
            allow_empty=self.allow_empty,
        )
        check_table_name(options.table)
        hook, warehouse = PowerBIHook(self.conn_id), self.warehouse()
        with closing(hook.get_conn()), warehouse.connect() as connection:
            source = self._select(connection)
            return Push(warehouse, connection, source, hook.workspace(str(self.workspace)), options).run()

    def _select(self, connection: Connection) -> Composable:
        from psycopg.sql import SQL

        from airflow_provider_flows.warehouse.queries import Query

        if self.sql is not None:
            return Query(self.sql_text(), self.parameters).bound(connection)
        return SQL("SELECT * FROM {}").format(TableName.parse(str(self.source_table), "source_table").identifier)


def _is_literal(option: object) -> bool:
    return isinstance(option, str) and "{{" not in option and "{%" not in option
