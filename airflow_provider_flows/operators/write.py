"""The bases of the operators that write a table. Each gives a source, and `pipeline.run_load` does the rest."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Unpack

from airflow.sdk import XComArg
from airflow.sdk.exceptions import AirflowNotFoundException

from airflow_provider_flows.destinations.postgres.checks import Check
from airflow_provider_flows.destinations.postgres.options import (
    Load,
    MissingColumns,
    NewColumns,
    OnDelete,
    PartitionValue,
    TypeChanges,
    WriteMode,
    WriteModeName,
    WriteOptions,
    as_names,
)
from airflow_provider_flows.errors import ConfigError, FlowsError
from airflow_provider_flows.incremental import Incremental
from airflow_provider_flows.normalize.naming import NameStyle
from airflow_provider_flows.operators.arguments import TaskArguments
from airflow_provider_flows.operators.assets import table_asset
from airflow_provider_flows.operators.base import ROW_COUNTS, FlowsOperator, Summary, TaskContext
from airflow_provider_flows.operators.lineage import DatabaseTable, LineageItem
from airflow_provider_flows.pg.identifiers import TableName
from airflow_provider_flows.state.runs import digest
from airflow_provider_flows.steps.base import Step
from airflow_provider_flows.steps.definitions import Filter
from airflow_provider_flows.templates import KeepingTypes, is_literal, is_template

if TYPE_CHECKING:
    import pyarrow as pa
    from airflow.sdk import Asset

    from airflow_provider_flows.destinations.postgres.loader import PostgresLoader
    from airflow_provider_flows.pg.connection import Warehouse
    from airflow_provider_flows.sources.base import Source
    from airflow_provider_flows.sources.watermarks import IncrementalRun
    from airflow_provider_flows.state.loads import LoadResult

log = logging.getLogger(__name__)


def check_batch(batch: str | None, write_mode: str) -> None:
    if batch is not None and write_mode != WriteMode.APPEND:
        raise ConfigError("batch says which appended rows a rerun replaces, so it needs write_mode='append'.")


class WritingOperator(FlowsOperator):
    """Takes the options for writing a table, which docs/writing.md describes. Subclasses implement `source`."""

    template_fields: Sequence[str] = ("table", "batch", "partition")

    def __init__(
        self,
        *,
        table: str | None,
        write_mode: WriteModeName = "replace",
        key: str | Sequence[str] | None = None,
        newest_by: str | None = None,
        types: Mapping[str, str] | None = None,
        names: NameStyle = "snake",
        new_columns: NewColumns = "add",
        missing_columns: MissingColumns = "null",
        type_changes: TypeChanges = "fail",
        max_bad_rows: int = 0,
        checks: Sequence[Check] = (),
        allow_empty: bool = False,
        batch: str | None = None,
        partition: Mapping[str, PartitionValue] | None = None,
        on_delete: OnDelete = "remove",
        fresh_within: timedelta | None = None,
        **kwargs: Unpack[TaskArguments],
    ) -> None:
        super().__init__(**kwargs)
        self.table = table
        self.batch = batch
        self.partition = partition
        self.options = WriteOptions(
            write_mode=WriteMode.parse(write_mode),
            key=as_names(key),
            newest_by=newest_by,
            types=types or {},
            names=names,
            new_columns=new_columns,
            missing_columns=missing_columns,
            type_changes=type_changes,
            max_bad_rows=max_bad_rows,
            checks=checks or (),
            allow_empty=allow_empty,
            partition=_known_values(partition),
            on_delete=on_delete,
            fresh_within=fresh_within,
        )
        check_batch(batch, write_mode)
        if table is not None and is_literal(table):
            TableName.parse(table)
            asset = self.asset_of(table)
            if asset and asset not in self.outlets:
                self.outlets = [*self.outlets, asset]

    def source(self, context: TaskContext) -> Source:
        """Return the source, with its templates rendered. It must not read yet."""
        raise NotImplementedError

    def asset_of(self, table: str) -> Asset | None:
        return table_asset(table, self.postgres_conn_id)

    def destination(self) -> Warehouse:
        return self.warehouse()

    def load(self, context: TaskContext) -> Load:
        options, run = self.rendered_options(context), self.run_of(context)
        if run.map_index >= 0:
            arguments = [[getattr(self, name) for name in self.template_fields], options.steps]
            run = replace(run, map_arguments=digest(_fingerprint(arguments)))
        run_arguments = self.run_arguments(context)
        return Load(
            table=TableName.parse(str(self.table)),
            options=options,
            run=run,
            batch=self.batch,
            run_arguments=_fingerprint(run_arguments) if any(run_arguments) else "",
        )

    def run_arguments(self, context: TaskContext) -> list[object]:
        """Return what picks this run's rows and is no part of the source's request, such as a parameter's value.

        If two periods differ in these or in their requests, a cleared run of the earlier one gives way to the later.
        """
        return []

    def rendered_options(self, context: TaskContext) -> WriteOptions:
        partition = self.partition or {}
        options = replace(self.options, partition=partition)
        key = tuple(dict.fromkeys([*partition, *options.key])) if options.key else ()
        return replace(options, key=key)

    def perform(self, context: TaskContext) -> Summary:
        from airflow_provider_flows.destinations.postgres.loader import open_loader

        load = self.load(context)
        try:
            source = self.source(context)
        except (FlowsError, AirflowNotFoundException):
            self._leave_trace(load)
            raise
        with open_loader(self.destination(), load, source.request, source.coverage) as loader:
            result = self.run_pipeline(source, loader)
        return self._report(result, context)

    def run_pipeline(self, source: Source, loader: PostgresLoader) -> LoadResult:
        from airflow_provider_flows.pipeline import run_load

        return run_load(source, loader)

    def lineage_outputs(self) -> list[LineageItem]:
        return [DatabaseTable(self.postgres_conn_id, str(self.table))]

    def _leave_trace(self, load: Load) -> None:
        """Register a load that fails before it can begin, as over a connection, so that its table shows as failed."""
        from airflow_provider_flows.state.reads import register_failure

        with suppress(FlowsError, AirflowNotFoundException), self.destination().connect() as connection:
            register_failure(connection, str(load.table))

    def _report(self, result: LoadResult, context: TaskContext) -> Summary:
        for line in result.log_lines():
            log.info("%s", line)
        summary, asset = result.summary(), self.asset_of(result.table)
        if not result.table_exists:
            # Airflow sends an event for each outlet of a task that succeeds, and there is no table to read yet.
            self.outlets = [outlet for outlet in self.outlets if outlet != asset]
        elif "outlet_events" in context and asset in self.outlets:
            context["outlet_events"][asset].extra = {name: summary[name] for name in (*ROW_COUNTS, "schema_changes")}
        return summary


class ExtractOperator(WritingOperator):
    """Writes rows that pass through the worker, and so can have steps and child tables."""

    def __init__(
        self,
        *,
        table: str,
        steps: Sequence[Step | Callable[[pa.Table], pa.Table]] = (),
        children: bool | str | Sequence[str] = (),
        null_values: str | Sequence[str] = (),
        deleted_when: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(table=table, **kwargs)
        listed = children if isinstance(children, bool) else as_names(children)
        self.options = replace(
            self.options,
            steps=steps or (),
            children=listed,
            null_values=as_names(null_values),
            deleted_when=deleted_when,
        )
        if deleted_when is not None:
            _check_deleted_when(deleted_when)

    def rendered_options(self, context: TaskContext) -> WriteOptions:
        def render(step: Filter) -> Filter:
            value = step.values if step.has_list else step.value
            return replace(step, value=self.render_value(KeepingTypes(value), context))

        steps = [render(step) if isinstance(step, Filter) else step for step in self.options.steps]
        return replace(super().rendered_options(context), steps=steps)

    def load(self, context: TaskContext) -> Load:
        from airflow_provider_flows.hooks.keys import with_hash_keys

        load = super().load(context)
        load = replace(load, options=replace(load.options, steps=with_hash_keys(load.options.steps)))
        shape = _fingerprint([load.options.children or None, load.options.steps, *as_names(load.options.deleted_when)])
        filters = _fingerprint([step for step in load.options.steps if isinstance(step, Filter)])
        return replace(load, shape=shape, filters=filters)

    def run_arguments(self, context: TaskContext) -> list[object]:
        pairs = zip(self.options.steps, self.rendered_options(context).steps, strict=True)
        return [step for given, step in pairs if isinstance(given, Filter) and any(map(is_template, given.values))]


class IncrementalOperator(ExtractOperator):
    """Can read only what is new. A subclass hands `incremental_run` to its source."""

    def __init__(
        self,
        *,
        incremental: Incremental | None = None,
        write_mode: WriteModeName | None = None,
        key: str | Sequence[str] | None = None,
        newest_by: str | None = None,
        **kwargs: Any,
    ) -> None:
        if incremental is not None:
            _check_incremental(incremental, write_mode)
            newest_by = newest_by or (incremental.cursor if key else None)
        # A merge without a key is valid only once the options say that reads are partial.
        mode = "replace" if incremental and write_mode == "merge" else write_mode or "replace"
        super().__init__(write_mode=mode, key=key, newest_by=newest_by, **kwargs)
        if incremental:
            cursor_format = incremental.format if newest_by == incremental.cursor else None
            options = self.options.for_partial_reads()
            self.options = replace(options, cursor=incremental.cursor, cursor_format=cursor_format)
        self.incremental = incremental

    def incremental_run(self, context: TaskContext) -> IncrementalRun | None:
        from airflow_provider_flows.sources.watermarks import IncrementalRun

        incremental = self.incremental
        if incremental is None:
            return None
        if is_template(incremental.start):
            start = self.render_value(incremental.start, context)
            incremental = replace(incremental, start=None if start in ("", "None") else start)
        filters = (step for step in self.rendered_options(context).steps if isinstance(step, Filter))
        return IncrementalRun(
            incremental,
            backfill=_data_interval(context) if self.run_of(context).backfill else None,
            filters="".join(json.dumps([each.column, each.op, sorted(map(str, each.values))]) for each in filters),
            key=self.options.key,
            replaces_range=not self.options.key,
        )


def _known_values(partition: Mapping[str, PartitionValue] | None) -> Mapping[str, PartitionValue]:
    """Return what can be checked while the DAG is parsed. An upstream task's output is known only later."""
    if partition is None or isinstance(partition, XComArg):
        return {}
    if not isinstance(partition, Mapping):
        return partition
    return {name: str(value) if isinstance(value, XComArg) else value for name, value in partition.items()}


def _fingerprint(options: object) -> str:
    """Return a text that is the same in every process for the same options."""

    def describe(value: object) -> object:
        if is_dataclass(value) and not isinstance(value, type):
            given = {each.name: getattr(value, each.name) for each in fields(value) if each.compare}
            # An option at its default is left out, so that a release which adds one changes no fingerprint.
            return [type(value).__name__, {name: item for name, item in given.items() if item not in (None, False)}]
        if isinstance(value, set | frozenset):
            return sorted(map(str, value))
        if isinstance(value, Step) or callable(value):
            return getattr(value, "__qualname__", type(value).__qualname__)
        return str(value)

    return json.dumps(options, default=describe, skipkeys=True)


def _check_deleted_when(expression: object) -> None:
    from airflow_provider_flows.sources.rest.paginators import check_expression

    if not isinstance(expression, str):
        raise ConfigError(f"""deleted_when takes JMESPath, such as "status == 'deleted'", not {expression!r}.""")
    check_expression("deleted_when", expression)


def _check_incremental(incremental: object, write_mode: str | None) -> None:
    if not isinstance(incremental, Incremental):
        raise ConfigError(
            f"`incremental` takes an Incremental, such as Incremental('updated_at'), not {incremental!r}."
        )
    if write_mode not in (None, WriteMode.MERGE, WriteMode.HISTORY):
        raise ConfigError(
            f"An incremental load reads only some rows, and some of them twice, so write_mode={write_mode!r} would "
            "lose or repeat rows. Use write_mode='merge' or 'history', or leave `incremental` out."
        )


def _data_interval(context: TaskContext) -> tuple[datetime, datetime]:
    start, end = (
        context.get(name) or getattr(context.get("dag_run"), name, None)
        for name in ("data_interval_start", "data_interval_end")
    )
    if not (start and end and start < end):
        raise ConfigError(
            "This backfill run has an empty data interval, as runs of a plain cron or timedelta schedule do, so it "
            "would read nothing. Give the DAG schedule=CronDataIntervalTimetable('0 0 * * *', timezone='UTC')."
        )
    return start, end
