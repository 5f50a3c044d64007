"""What every operator shares: the warehouse, how errors end a task, and cancelling when killed."""

from __future__ import annotations

import re
import signal
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, cast

from airflow.sdk import BaseOperator, BaseOperatorLink
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowNotFoundException, AirflowTaskTimeout
from jinja2 import StrictUndefined, TemplateError

from airflow_provider_flows.compat import CustomRendering
from airflow_provider_flows.errors import (
    ConfigError,
    FlowsError,
    MissingTableError,
    PermanentError,
    TransientError,
    UserCodeError,
)
from airflow_provider_flows.memory import older_objects_frozen
from airflow_provider_flows.operators.assets import DEFAULT_WAREHOUSE, table_asset
from airflow_provider_flows.operators.failures import log_failure
from airflow_provider_flows.operators.links import FlowsLink
from airflow_provider_flows.pg.identifiers import TableName
from airflow_provider_flows.state.runs import Run, RunSlot
from airflow_provider_flows.templates import KeepingTypes, is_literal

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_flows.operators.lineage import DatabaseTable, LineageItem
    from airflow_provider_flows.operators.openlineage import Lineage
    from airflow_provider_flows.pg.connection import Warehouse


# Airflow's context, or any part of it, since `execute({})` works in a plain script too.
TaskContext = Mapping[str, Any]
Summary = dict[str, object]

# The keys of a summary that count rows.
ROW_COUNTS = (
    "rows_read",
    "rows_written",
    "rows_rejected",
    "rows_inserted",
    "rows_updated",
    "rows_deleted",
    "rows_unchanged",
)
# How the summary of a task that writes no table begins.
NO_TABLE: Mapping[str, object] = {"table": None, **dict.fromkeys(ROW_COUNTS, 0)}


class _Killed(BaseException):
    """Like KeyboardInterrupt, it passes every handler that would retry or carry on."""


class FlowsOperator(CustomRendering, BaseOperator):
    """Subclasses implement `perform`. Their modules import nothing heavy, since every DAG parse pays for that."""

    operator_extra_links: Collection[BaseOperatorLink] = (FlowsLink(),)
    # `table_dags` sets this, and each load records it for the Flows page.
    slot: RunSlot | None = None

    def __init__(self, *, postgres_conn_id: str = DEFAULT_WAREHOUSE, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.postgres_conn_id = postgres_conn_id
        self._warehouses: dict[str, Warehouse] = {}
        self._summary: Summary = {}
        self._working_thread: int | None = None
        self._is_rendered = False

    def perform(self, context: TaskContext) -> Summary:
        """Do the task's work and return its summary."""
        raise NotImplementedError

    def execute(self, context: TaskContext) -> Summary:
        with self.translate_errors(), older_objects_frozen():
            if not self._is_rendered:
                from airflow_provider_flows.operators.unrendered import refuse_templates

                refuse_templates(self)
            self._summary = self.perform(context)
        return self._summary

    @contextmanager
    def while_rendering(self) -> Iterator[None]:
        self._is_rendered = True
        try:
            yield
        except (FlowsError, TemplateError) as error:
            log_failure(error)
            raise

    def time_left(self, deadline: float | None, now: float) -> timedelta | None:
        """Hold a task that defers to the `deadline` of its first start. Return what is left, and fail if nothing is.

        Airflow stops its timer while a task is deferred, and starts it again with the whole `execution_timeout`.
        """
        if deadline is None:
            return None
        if (seconds := deadline - now) <= 0:
            raise AirflowTaskTimeout(f"The task did not finish within its execution_timeout, {self.execution_timeout}.")
        if seconds < signal.getitimer(signal.ITIMER_REAL)[0]:
            signal.setitimer(signal.ITIMER_REAL, seconds)
        return timedelta(seconds=seconds)

    def render_template(self, content: Any, context: Context, jinja_env: Any = None, seen_oids: Any = None) -> Any:
        if not isinstance(content, KeepingTypes):
            return super().render_template(content, context, jinja_env, seen_oids)
        from airflow_provider_flows.operators.rendering import Renderer

        # Airflow would turn None into the text 'None', and a list into its repr.
        return Renderer(jinja_env or self.get_template_env(), context).value(content.value)

    def render_value(self, value: object, context: TaskContext) -> Any:
        """Render an option that is no template field, since it lies inside another."""
        environment = self.get_template_env()
        if self.get_dag() is None:  # Airflow would print nothing for a name that the context lacks.
            environment.undefined = StrictUndefined
        try:
            return self.render_template(value, cast("Context", context), environment)
        except TemplateError as error:
            raise ConfigError(f"A template cannot be rendered: {error}.") from None

    def lineage_inputs(self) -> list[LineageItem]:
        """Return what the task reads. Its templates have been rendered."""
        return []

    def lineage_outputs(self) -> list[LineageItem]:
        """Return what the task writes, without child tables."""
        return []

    @property
    def warehouse_table(self) -> DatabaseTable | None:
        """The table of the warehouse that the task writes, or else the first that it reads."""
        from airflow_provider_flows.operators.lineage import DatabaseTable

        with suppress(FlowsError):  # The task may have failed over one of these very options.
            for items in (self.lineage_outputs, self.lineage_inputs):
                for item in items():
                    if isinstance(item, DatabaseTable) and item.conn_id == self.postgres_conn_id:
                        return item
        return None

    def get_openlineage_facets_on_start(self) -> Lineage:
        return self._lineage(summary={})

    def get_openlineage_facets_on_complete(self, task_instance: object) -> Lineage:
        return self._lineage(self._summary)

    def _lineage(self, summary: Summary) -> Lineage:
        from airflow_provider_flows.operators.openlineage import build_lineage

        return build_lineage(self.lineage_inputs(), self.lineage_outputs(), self.postgres_conn_id, summary)

    def warehouse(self, conn_id: str | None = None) -> Warehouse:
        """The warehouse, or another PostgreSQL connection. Killing the task cancels its queries."""
        from airflow_provider_flows.hooks.warehouse import warehouse_for

        conn_id = conn_id or self.postgres_conn_id
        if conn_id not in self._warehouses:
            self._warehouses[conn_id] = warehouse_for(conn_id)
        return self._warehouses[conn_id]

    def reads_tables(self, *tables: object, option: str = "source_table") -> None:
        """Check the names of warehouse tables, and make them inlets. Those that are templated are not known in time."""
        known = [str(table) for table in tables if is_literal(table)]
        for table in known:
            TableName.parse(table, option)
        assets = [table_asset(table, self.postgres_conn_id) for table in known]
        self.inlets = [*self.inlets, *(asset for asset in dict.fromkeys(assets) if asset not in self.inlets)]

    def on_kill(self) -> None:
        for warehouse in list(self._warehouses.values()):
            warehouse.cancel()
        # Airflow calls this from its handler for SIGTERM and then lets the task go on, which could still commit.
        if self._working_thread == threading.get_ident():
            self._working_thread = None
            raise _Killed

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """End the log with what happened and what to do, and spend no retry on what no retry can fix."""
        self._working_thread = threading.get_ident()
        try:
            try:
                yield
            except _Killed:
                raise TransientError("The task was stopped, and its queries cancelled. It can run again.") from None
            except MissingTableError as error:
                raise self._blame_empty_source(error) from error.__cause__
        except UserCodeError as error:
            if isinstance(error.__cause__, AirflowException):
                raise error.__cause__ from None  # The user's code asks Airflow to skip or fail the task.
            log_failure(error)
            raise AirflowFailException(str(error)) from error.__cause__
        except PermanentError as error:
            log_failure(error)
            raise AirflowFailException(str(error)) from error
        except (FlowsError, AirflowNotFoundException, AirflowTaskTimeout) as error:
            log_failure(error)
            raise
        finally:
            self._working_thread = None
            self._warehouses.clear()

    def _blame_empty_source(self, error: MissingTableError) -> MissingTableError:
        """A table is not created until its source gives rows, which is easy to take for a mistake in the SQL."""
        from airflow_provider_flows.state.overview import table_statuses

        with suppress(FlowsError, AirflowException), self.warehouse().connect() as connection:
            for table in (status.name for status in table_statuses(connection) if status.never_created):
                if re.search(rf"(?<![\w.]){re.escape(table)}(?!\w)", str(error)):
                    return MissingTableError(
                        f"{table} does not exist yet, because its source was empty: its last load read no rows. "
                        "Check that source, and run this task again when the table has been loaded."
                    )
        return error

    def run_of(self, context: TaskContext) -> Run:
        dag_run = context.get("dag_run")
        map_index = getattr(context.get("ti"), "map_index", None)
        return Run(
            dag_id=dag.dag_id if (dag := self.get_dag()) else None,
            task_id=self.task_id,
            run_id=context.get("run_id") or getattr(dag_run, "run_id", None),
            map_index=-1 if map_index is None else map_index,
            logical_date=context.get("logical_date"),
            run_type=getattr(dag_run, "run_type", None),
            try_number=getattr(context.get("ti"), "try_number", None),
            slot=self.slot,
        )
