"""SQL that runs inside the warehouse."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from airflow_provider_flows.destinations.postgres.options import WriteOptions
from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.log import pluralize
from airflow_provider_flows.normalize.naming import MAX_NAME_BYTES, NameStyle
from airflow_provider_flows.operators.arguments import WriteArguments
from airflow_provider_flows.operators.base import NO_TABLE, Summary, TaskContext
from airflow_provider_flows.operators.lineage import LineageItem, TablesInSql
from airflow_provider_flows.operators.templating import GuardedSql
from airflow_provider_flows.operators.write import WritingOperator
from airflow_provider_flows.pg.identifiers import TableName
from airflow_provider_flows.templates import is_literal, is_template

if TYPE_CHECKING:
    from airflow.sdk import Context
    from psycopg.sql import Composable

    from airflow_provider_flows.pg.connection import Connection
    from airflow_provider_flows.sources.base import Source


class TransformSqlOperator(GuardedSql, WritingOperator):
    """Writes the result of a SELECT to `table`. Without `table`, runs a script in one transaction.

    :param sql: The SQL, or the path of a `.sql` file.
    :param parameters: Values for the `%(name)s` placeholders.
    :param inputs: The tables that names in the SQL stand for, such as `{"orders": "raw.shop_orders"}`.
    """

    template_fields: Sequence[str] = (*WritingOperator.template_fields, "sql", "parameters", "inputs")
    template_fields_renderers = {"sql": "postgresql", "parameters": "json", "inputs": "json"}  # noqa: RUF012

    def __init__(
        self,
        *,
        sql: str,
        table: str | None = None,
        parameters: Mapping[str, object] | None = None,
        inputs: Mapping[str, str] | None = None,
        names: NameStyle = "snake",
        **kwargs: Unpack[WriteArguments],
    ) -> None:
        super().__init__(table=table, names=names, **kwargs)
        self.set_sql(sql, parameters)
        self.inputs = inputs
        self._sql_is_templated = False
        if isinstance(inputs, str | list | tuple | set):
            raise ConfigError("inputs maps names in the SQL to tables, such as {'orders': 'raw.shop_orders'}.")
        if isinstance(inputs, Mapping):
            _parsed({name: table for name, table in inputs.items() if is_literal(table)})
            self.reads_tables(*inputs.values())
        if table is None and self.options != WriteOptions():
            raise ConfigError(
                "Without table= the SQL runs as a script, so the options for writing a table do nothing. "
                "Add table=, or remove them."
            )

    def source(self, context: TaskContext) -> Source:
        from airflow_provider_flows.sources.base import Extract, StatelessSource

        return StatelessSource(Extract(query=self._select))

    def render_template(self, content: Any, context: Context, jinja_env: Any = None, seen_oids: Any = None) -> Any:
        if content is self.sql:
            self._sql_is_templated = is_template(self.sql_text())
        return super().render_template(content, context, jinja_env, seen_oids)

    def run_arguments(self, context: TaskContext) -> list[object]:
        # Plain SQL differs between runs only because it was edited, and then the edited one has to win.
        return [self.sql if self._sql_is_templated else None, self.parameters, self.inputs]

    def perform(self, context: TaskContext) -> Summary:
        return self._run_script() if self.table is None else super().perform(context)

    def lineage_inputs(self) -> list[LineageItem]:
        return [TablesInSql(self.postgres_conn_id, self.sql_text(), self.inputs or {})]

    def lineage_outputs(self) -> list[LineageItem]:
        if self.table is None:
            return [TablesInSql(self.postgres_conn_id, self.sql_text(), self.inputs or {})]
        return super().lineage_outputs()

    def _run_script(self) -> Summary:
        from airflow_provider_flows.destinations.postgres.scripts import run_script
        from airflow_provider_flows.pg.queries import Query

        counts = run_script(self.warehouse(), Query(self.sql_text(), self.parameters), _parsed(self.inputs or {}))
        changed = sum(counts.values())
        self.log.info("The script committed. Its statements wrote or deleted %s.", pluralize(changed, "row"))
        return {**NO_TABLE, **counts, "rows_written": changed}

    def _select(self, connection: Connection) -> Composable:
        from airflow_provider_flows.destinations.postgres.scripts import select_with
        from airflow_provider_flows.pg.queries import Query

        return select_with(_parsed(self.inputs or {}), Query(self.sql_text(), self.parameters).bound(connection))


def _parsed(inputs: Mapping[str, object]) -> dict[str, TableName]:
    for name in inputs:
        if not isinstance(name, str) or not 0 < len(name.encode()) <= MAX_NAME_BYTES or "\0" in name:
            raise ConfigError(f"inputs has the name {name!r}. A name is text of 1 to {MAX_NAME_BYTES} bytes.")
    return {name: TableName.parse(str(table), f"inputs[{name!r}]") for name, table in inputs.items()}
