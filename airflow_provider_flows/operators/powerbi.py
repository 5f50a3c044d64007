"""The Power BI operators: declare a push dataset, push rows to it, and refresh a semantic model."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING, ClassVar, Generic, Literal, NoReturn, TypeVar, Unpack, cast, get_args

from airflow.sdk import BaseOperator, BaseOperatorLink, conf
from airflow.sdk.exceptions import AirflowNotFoundException

from airflow_provider_flows.destinations.postgres.options import WriteMode
from airflow_provider_flows.destinations.powerbi.definitions import DataType
from airflow_provider_flows.destinations.powerbi.options import (
    DatasetOptions,
    Measure,
    PushOptions,
    Relationship,
    RetentionPolicy,
    check_refresh_body,
    check_table_name,
    check_types,
    is_enhanced_refresh,
)
from airflow_provider_flows.errors import ConfigError, TransientError
from airflow_provider_flows.operators.arguments import DatasetArguments, DeferrableDatasetArguments, TaskArguments
from airflow_provider_flows.operators.base import NO_TABLE, FlowsOperator, Summary, TaskContext
from airflow_provider_flows.operators.lineage import DatabaseTable, LineageItem, NamedDataset
from airflow_provider_flows.operators.links import FlowsLink
from airflow_provider_flows.operators.selecting import SelectsRows
from airflow_provider_flows.operators.write import check_batch
from airflow_provider_flows.pg.identifiers import TableName
from airflow_provider_flows.templates import is_literal

if TYPE_CHECKING:
    from airflow.triggers.base import BaseTrigger
    from psycopg.sql import Composable

    from airflow_provider_flows.destinations.powerbi.client.errors import LongWait
    from airflow_provider_flows.destinations.powerbi.client.resources import Dataset, Workspace
    from airflow_provider_flows.destinations.powerbi.push.runner import DeferredPush
    from airflow_provider_flows.destinations.powerbi.refresh import DeferredRefresh, Refresh, RefreshStore
    from airflow_provider_flows.pg.connection import Connection, Warehouse

DEFAULT_DEFERRABLE = conf.getboolean("operators", "default_deferrable", fallback=False)

State = TypeVar("State", bound=Mapping[str, object])


class DatasetLink(BaseOperatorLink):
    """Opens the task's dataset in Power BI. Airflow stores this class's path, so it stays in this module."""

    name = "Power BI dataset"

    def get_link(self, operator: BaseOperator, *, ti_key: object) -> str:
        return getattr(operator, "dataset_url", "")


def dataset_summary(dataset: Dataset, **details: object) -> Summary:
    return {**NO_TABLE, "workspace_id": dataset.workspace_id, "dataset_id": dataset.id, **details}


class PowerBIOperator(FlowsOperator):
    """The base of the operators that work on one dataset."""

    template_fields: Sequence[str] = ("conn_id", "workspace", "dataset")
    operator_extra_links = (DatasetLink(), FlowsLink())
    ui_color = "#f2c811"

    def __init__(
        self, *, conn_id: str = "flows_powerbi_default", workspace: str, dataset: str, **kwargs: Unpack[TaskArguments]
    ) -> None:
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.workspace = workspace
        self.dataset = dataset
        self.dataset_url = ""

    @contextmanager
    def open_workspace(self, *, deferrable: bool = False) -> Iterator[Workspace]:
        from airflow_provider_flows.destinations.powerbi.client.resources import Workspace
        from airflow_provider_flows.hooks.powerbi import PowerBIHook

        with closing(PowerBIHook(self.conn_id).create_client(deferrable=deferrable)) as client:
            yield Workspace.find(client, str(self.workspace))

    def lineage_outputs(self) -> list[LineageItem]:
        return [self.lineage_dataset()]

    def lineage_dataset(self, *table: str) -> NamedDataset:
        """Name the Power BI dataset, or one of its tables."""
        return NamedDataset("powerbi", "/".join(map(str, (self.workspace, self.dataset, *table))))


class DeferrablePowerBIOperator(PowerBIOperator, Generic[State]):
    """Defers the task instead of waiting for long, and applies `execution_timeout` to the task as a whole."""

    rate_limit_hint: ClassVar[str]

    def __init__(self, *, deferrable: bool = DEFAULT_DEFERRABLE, **kwargs: Unpack[DatasetArguments]) -> None:
        super().__init__(**kwargs)
        self.deferrable = deferrable
        self._deadline: float | None = None

    def run_from(self, state: State | None, workspace: Workspace, context: TaskContext) -> Summary:
        """Do the task's work, from the start or from the state that a deferral saved, and return its summary."""
        raise NotImplementedError

    def perform(self, context: TaskContext) -> Summary:
        return self._run(context, state=None, deadline=None, rate_limited_since=None)

    def resume(
        self,
        context: TaskContext,
        event: object = None,
        state: State | None = None,
        deadline: float | None = None,
        rate_limited_since: float | None = None,
    ) -> Summary:
        """Airflow stores this method's name and arguments while a task is deferred, so they never change."""
        if isinstance(event, Mapping):  # A timer's event is only a time, but a RefreshTrigger's is the new state.
            state = cast(State, event)
        with self.translate_errors():
            self._summary = self._run(context, state, deadline, rate_limited_since)
        return self._summary

    def defer_to(self, trigger: BaseTrigger, **kwargs: object) -> NoReturn:
        kwargs["deadline"] = self._deadline
        self.defer(trigger=trigger, method_name="resume", kwargs=kwargs, timeout=self.time_left(self._deadline, _now()))

    def _run(
        self, context: TaskContext, state: State | None, deadline: float | None, rate_limited_since: float | None
    ) -> Summary:
        from airflow_provider_flows.destinations.powerbi.client.errors import LongWait
        from airflow_provider_flows.http.retry import RequestFailed

        if deadline is None and self.execution_timeout:
            deadline = _now() + self.execution_timeout.total_seconds()
        self._deadline = deadline
        self.time_left(self._deadline, _now())
        try:
            with self.open_workspace(deferrable=self.deferrable) as workspace:
                return self.run_from(state, workspace, context)
        except LongWait as wait:
            self._defer_for(wait, wait.state or state, None if wait.made_progress else rate_limited_since)
        except RequestFailed as error:
            if error.status == 429:
                raise TransientError(f"{error} {self.rate_limit_hint}") from None
            raise

    def _defer_for(self, wait: LongWait, state: object, rate_limited_since: float | None) -> NoReturn:
        from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger

        from airflow_provider_flows.destinations.powerbi.client.api import RATE_LIMIT_SECONDS

        since = (rate_limited_since or _now()) if wait.rate_limited else None
        if since and _now() - since > RATE_LIMIT_SECONDS:
            raise TransientError(f"Power BI has answered 429 for two hours. {self.rate_limit_hint}")
        self.defer_to(TimeDeltaTrigger(timedelta(seconds=wait.seconds)), state=state, rate_limited_since=since)


def _now() -> float:
    from airflow_provider_flows.hooks.powerbi import PowerBIHook

    return PowerBIHook.clock.now()


class CreateDatasetOperator(PowerBIOperator):
    """Create a push dataset with all its tables, relationships and measures. Running it again changes nothing.

    :param workspace: A name or an id.
    :param dataset: A name.
    :param tables: Each Power BI table and the table that its columns come from, such as `{"Sales": "mart.sales"}`.
    :param types: Power BI types by table and column, such as `{"Sales": {"id": "String"}}`. Pushes keep to them.
    :param formats: Format strings by table and column, such as `{"Sales": {"amount": "#,0.00"}}`.
    """

    template_fields: Sequence[str] = (*PowerBIOperator.template_fields, "tables")
    template_fields_renderers: ClassVar[dict[str, str]] = {"tables": "json"}

    def __init__(
        self,
        *,
        tables: Mapping[str, str],
        relationships: Sequence[Relationship] = (),
        measures: Sequence[Measure] = (),
        types: Mapping[str, Mapping[str, DataType]] | None = None,
        formats: Mapping[str, Mapping[str, str]] | None = None,
        **kwargs: Unpack[DatasetArguments],
    ) -> None:
        super().__init__(**kwargs)
        self.tables = tables
        self.relationships = relationships
        self.measures = measures
        self.types = types or {}
        self.formats = formats or {}
        if isinstance(tables, Mapping):  # Otherwise it is the output of an upstream task.
            self.reads_tables(*self._options().tables.values(), option="tables")

    def perform(self, context: TaskContext) -> Summary:
        from airflow_provider_flows.destinations.powerbi.dataset import declare_dataset

        with self.open_workspace() as workspace:
            dataset, created = declare_dataset(self.warehouse(), workspace, self._options())
        self.dataset_url = dataset.url
        return dataset_summary(dataset, tables=list(self.tables), dataset_created=created)

    def lineage_inputs(self) -> list[LineageItem]:
        return [DatabaseTable(self.postgres_conn_id, table) for table in dict.fromkeys(self.tables.values())]

    def lineage_outputs(self) -> list[LineageItem]:
        return [self.lineage_dataset(table) for table in self.tables]

    def _options(self) -> DatasetOptions:
        return DatasetOptions(
            name=str(self.dataset),
            tables=self.tables,
            relationships=self.relationships,
            measures=self.measures,
            types=self.types,
            formats=self.formats,
        )


class PushRowsOperator(SelectsRows, DeferrablePowerBIOperator["DeferredPush"]):
    """Push `source_table`, or the rows of `sql`, to `table` of a push dataset, so that each row arrives exactly once.

    :param workspace: A name or an id.
    :param dataset: A name or an id. With `create`, a name that does not exist becomes a dataset of this one table.
    :param write_mode: `replace` makes the table equal to the source. `append` adds to it, once for each run or `batch`.
    :param types: Power BI types for columns, such as `{"id": "String"}`.
    :param formats: Format strings for columns, such as `{"amount": "#,0.00"}`.
    :param allow_empty: Whether an empty source may clear a filled table.
    :param full_reload: Whether a replace clears and reloads even where it could send only new rows.
    :param retention: `"None"` or `"basicFIFO"`: the retention policy of a dataset that the provider did not create.
    :param deferrable: Whether a long wait frees the worker.
    """

    template_fields: Sequence[str] = (
        *PowerBIOperator.template_fields,
        "table",
        "source_table",
        "sql",
        "parameters",
        "batch",
    )
    rate_limit_hint = "Check who else writes to the dataset."

    def __init__(
        self,
        *,
        table: str,
        source_table: str | None = None,
        sql: str | None = None,
        parameters: Mapping[str, object] | None = None,
        write_mode: Literal["replace", "append"] = "replace",
        batch: str | None = None,
        create: bool = True,
        types: Mapping[str, DataType] | None = None,
        formats: Mapping[str, str] | None = None,
        allow_empty: bool = False,
        full_reload: bool = False,
        retention: RetentionPolicy | None = None,
        **kwargs: Unpack[DeferrableDatasetArguments],
    ) -> None:
        super().__init__(**kwargs)
        self.set_rows(source_table, sql, parameters)
        if write_mode not in (WriteMode.REPLACE, WriteMode.APPEND):
            raise ConfigError(f"write_mode={write_mode!r}: Power BI cannot update rows. Use 'replace' or 'append'.")
        check_batch(batch, write_mode)
        if full_reload and WriteMode(write_mode) is not WriteMode.REPLACE:
            raise ConfigError("full_reload clears the table. Set write_mode='replace', or leave it out.")
        if retention not in (None, *get_args(RetentionPolicy)):
            raise ConfigError(f"retention={retention!r}: use 'None' or 'basicFIFO', as the dataset was created.")
        if is_literal(table):
            check_table_name(table)
        check_types(types or {})
        self.reads_tables(source_table)
        self.table = table
        self.write_mode = write_mode
        self.batch = batch
        self.create = create
        self.types = types or {}
        self.formats = formats or {}
        self.allow_empty = allow_empty
        self.full_reload = full_reload
        self.retention = retention

    def run_from(self, state: DeferredPush | None, workspace: Workspace, context: TaskContext) -> Summary:
        from airflow_provider_flows.destinations.powerbi.push.runner import PushRunner

        options, warehouse = self._options(context), self.warehouse()
        with warehouse.connect() as connection:
            runner = PushRunner(warehouse, connection, workspace, options)
            try:
                return asdict(runner.resume(state) if state else runner.run(self._source_query(connection)))
            finally:
                if runner.dataset:
                    self.dataset_url = runner.dataset.url

    def lineage_inputs(self) -> list[LineageItem]:
        return [self.selected_tables(self.postgres_conn_id)]

    def lineage_outputs(self) -> list[LineageItem]:
        return [self.lineage_dataset(self.table)]

    def _options(self, context: TaskContext) -> PushOptions:
        check_table_name(str(self.table))
        run = self.run_of(context)
        return PushOptions(
            dataset=str(self.dataset),
            table=str(self.table),
            source_table=self.source_table,
            write_mode=WriteMode(self.write_mode),
            load_id=run.load_id(self.batch),
            run_id=run.run_id,
            types=self.types,
            formats=self.formats,
            retention=self.retention,
            create=self.create,
            allow_empty=self.allow_empty,
            full_reload=self.full_reload,
        )

    def _source_query(self, connection: Connection) -> Composable:
        from airflow_provider_flows.pg.queries import Query
        from airflow_provider_flows.state.current_rows import select_current_rows

        if self.sql is not None:
            return Query(self.sql_text(), self.parameters).bound(connection)
        table = TableName.parse(str(self.source_table), "source_table")
        return select_current_rows(connection, table, all_versions=True)


class RefreshDatasetOperator(DeferrablePowerBIOperator["DeferredRefresh"]):
    """Refresh a semantic model, and succeed only when that very refresh has completed.

    :param workspace: A name or an id.
    :param dataset: A name or an id.
    :param request_body: The options of an enhanced refresh, such as `{"objects": [{"table": "Sales"}]}`.
    :param deferrable: Whether to wait in the triggerer, which frees the worker.
    :param check_interval: The most seconds between two polls of the refresh.
    """

    template_fields: Sequence[str] = (*PowerBIOperator.template_fields, "request_body")
    template_fields_renderers: ClassVar[dict[str, str]] = {"request_body": "json"}
    rate_limit_hint = (
        "The model may have reached its daily limit: shared capacity allows 8 refreshes a day, scheduled ones "
        "included. Refresh less often, or move the workspace to a capacity."
    )

    def __init__(
        self,
        *,
        request_body: Mapping[str, object] | None = None,
        check_interval: float = 30,
        **kwargs: Unpack[DeferrableDatasetArguments],
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(request_body, Mapping):  # Otherwise it is the output of an upstream task.
            check_refresh_body(request_body)
        if check_interval <= 0:
            raise ConfigError(f"check_interval={check_interval!r}: give a number of seconds above 0.")
        self.request_body = request_body
        self.check_interval = check_interval
        self._running: Refresh | None = None

    def run_from(self, state: DeferredRefresh | None, workspace: Workspace, context: TaskContext) -> Summary:
        from airflow_provider_flows.destinations.powerbi.client.errors import LongWait
        from airflow_provider_flows.destinations.powerbi.refresh import Refresh

        dataset = workspace.dataset(state["dataset_id"] if state else str(self.dataset))
        self.dataset_url = dataset.url
        store = self._refresh_store(context, dataset.id)
        if state:
            refresh = Refresh(dataset, state["state"])
            wait_is_over = refresh.poll()
            if state.get("error") and not wait_is_over:
                raise TransientError(f"The triggerer cannot follow the refresh: {state['error']}")
        else:
            check_refresh_body(self.request_body or {})
            refresh = Refresh.new(dataset, is_enhanced_refresh(self.request_body or {}))
            earlier_request_id = store.load()
            wait_is_over = earlier_request_id is None or refresh.reattach(earlier_request_id)
        try:
            self._follow(refresh, store, wait_is_over)
        except LongWait as wait:
            wait.state = {"dataset_id": dataset.id, "state": refresh.state}
            raise
        return dataset_summary(dataset, request_id=refresh.request_id, status="Completed")

    def on_kill(self) -> None:
        from airflow_provider_flows.hooks.powerbi import PowerBIHook

        if self._running:
            PowerBIHook(self.conn_id).cancel_refresh(self._running)
        super().on_kill()

    def _follow(self, refresh: Refresh, store: RefreshStore, wait_is_over: bool) -> None:
        """Wait for any other refresh, start the task's own, and wait for that."""
        self._running = refresh
        while not (wait_is_over and refresh.request_id):
            if wait_is_over:
                refresh.start(self.request_body or {})
                if refresh.request_id:
                    store.save(refresh.request_id)
            if self.deferrable:
                self.defer_to(self._trigger(refresh))
            refresh.dataset.client.wait(refresh.poll_interval(self.check_interval))
            wait_is_over = refresh.poll()
        self._running = None
        store.delete()
        refresh.raise_unless_completed()

    def _trigger(self, refresh: Refresh) -> BaseTrigger:
        from airflow_provider_flows.triggers.powerbi import RefreshTrigger

        dataset = refresh.dataset
        return RefreshTrigger(
            self.conn_id, dataset.workspace_id, dataset.id, refresh.state, self.check_interval, self._deadline
        )

    def _refresh_store(self, context: TaskContext, dataset_id: str) -> RefreshStore:
        from airflow_provider_flows.destinations.powerbi.refresh import RefreshStore

        run = self.run_of(context)
        # Clearing a task raises its max_tries. A cleared task needs a new refresh, as its data may be new.
        task = json.dumps([run.load_id(), run.run_id, getattr(context.get("ti"), "max_tries", None)])
        return RefreshStore(self._defined_warehouse, dataset_id, task)

    def _defined_warehouse(self) -> Warehouse:
        try:
            return self.warehouse()
        except AirflowNotFoundException:
            raise ConfigError(f"There is no connection {self.postgres_conn_id!r}. Set postgres_conn_id.") from None
