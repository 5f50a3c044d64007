"""SQL that runs inside the warehouse."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.operators.sql_templates import GuardedSql, refuse_printed_params
from airflow_provider_flows.operators.writing import WritingOperator
from airflow_provider_flows.warehouse.options import WriteOptions


class TransformSqlOperator(GuardedSql, WritingOperator):
    """Writes the result of a SELECT to `table`. Without `table`, runs a script in one transaction.

    :param sql: The SQL, or the path of a `.sql` file.
    :param parameters: Values for the `%(name)s` placeholders.
    """

    template_fields: Sequence[str] = (*WritingOperator.template_fields, "sql", "parameters")
    template_fields_renderers = {"sql": "postgresql", "parameters": "json"}  # noqa: RUF012

    def __init__(
        self, *, sql: str, table: str | None = None, parameters: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(table=table, **kwargs)
        self.sql = sql
        self.parameters = parameters
        refuse_printed_params(sql)
        if isinstance(parameters, list | tuple):
            raise ConfigError("parameters maps names to values: write %(name)s in the SQL and pass {'name': value}.")
        if table is None and self.options != WriteOptions():
            raise ConfigError(
                "Without table= the SQL runs as a script, so the options for writing a table do nothing. "
                "Add table=, or remove them."
            )

    def perform(self, context: Mapping[str, Any]) -> dict[str, Any]:
        from airflow_provider_flows.warehouse.queries import Query
        from airflow_provider_flows.warehouse.scripts import run_script
        from airflow_provider_flows.warehouse.writer import write_query

        query = Query(self.sql_text(), self.parameters)
        if self.table is None:
            changed = run_script(self.warehouse(), query)
            self.log.info("The script committed. Its statements wrote or deleted %s rows.", f"{changed:,}")
            return {"table": None, "rows_read": 0, "rows_written": changed, "rows_rejected": 0}
        return self.report(write_query(self.warehouse(), self.load(context), query.bound), context)
