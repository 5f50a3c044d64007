"""A push: take the table's turn, copy and check the rows, then deliver them."""

import logging
from contextlib import ExitStack
from typing import Any

from psycopg import sql

from airflow_provider_flows.errors import ConfigError, DataError, PermanentError
from airflow_provider_flows.powerbi.delivery import Delivery, check_resumable, table_definition
from airflow_provider_flows.powerbi.lease import turn_at
from airflow_provider_flows.powerbi.ledger import Contents, Ledger
from airflow_provider_flows.powerbi.options import PushOptions
from airflow_provider_flows.powerbi.outbox import Outbox, fill_outbox
from airflow_provider_flows.powerbi.workspaces import Dataset, Workspace, is_id
from airflow_provider_flows.reporting import Stages
from airflow_provider_flows.warehouse.connection import Connection, Warehouse, transaction
from airflow_provider_flows.warehouse.state import ensure_state

log = logging.getLogger(__name__)

MAX_ROWS = 5_000_000
FIFO_ROWS = 200_000


class Push:
    def __init__(
        self,
        warehouse: Warehouse,
        connection: Connection,
        source: sql.Composable,
        workspace: Workspace,
        options: PushOptions,
    ) -> None:
        self._warehouse = warehouse
        self._connection = connection
        self._source = source
        self._workspace = workspace
        self._options = options
        self._appending = options.write_mode == "append"
        self._turns = ExitStack()

    def run(self) -> dict[str, Any]:
        options, stages = self._options, Stages()
        ensure_state(self._connection)
        with self._turns:
            with stages("prepare"):
                # Two tasks that both found no dataset would both create one.
                with turn_at(self._warehouse, f"{self._workspace.id} {options.dataset}", repr(options.dataset)):
                    found = self._workspace.find_dataset(options.dataset)
                    if found is None:
                        delivery, types = self._prepare_new()
                if found is not None:
                    delivery, types = self._prepare(found)
            resumed_at = delivery.rows_sent
            with stages("push"):
                if self._appending:
                    delivery.append()
                else:
                    delivery.replace(types, is_new=found is None)
        written = delivery.rows_sent - resumed_at
        log.info("Pushed %s rows to table %r of dataset %r.", f"{written:,}", options.table, delivery.dataset.name)
        return {
            "table": options.table,
            "rows_read": delivery.outbox.rows,
            "rows_written": written,
            "rows_rejected": 0,
            "workspace_id": self._workspace.id,
            "dataset_id": delivery.dataset.id,
            "dataset_created": found is None,
            "seconds": stages.seconds,
        }

    def _prepare_new(self) -> tuple[Delivery, dict[str, str]]:
        options = self._options
        if not options.create or is_id(options.dataset):
            raise ConfigError(
                f"The workspace has no dataset {options.dataset!r}. Check `dataset` and `workspace`, or have it made: "
                "by CreateDatasetOperator, or by a push that gives its name and create=True."
            )
        with transaction(self._connection):
            outbox, types = fill_outbox(self._connection, self._source, options.types, {}, keep_types=False)
            self._check_room(outbox.rows, MAX_ROWS)
            definition = table_definition(options.table, types)
            dataset = self._workspace.create_dataset(options.dataset, [definition])
            log.info("Created dataset %r (%s). It cannot gain a second table later.", dataset.name, dataset.id)
            ledger = self._take_lease(dataset)
            ledger.defined(definition)
            return self._begin(dataset, ledger, outbox), types

    def _prepare(self, dataset: Dataset) -> tuple[Delivery, dict[str, str]]:
        options = self._options
        self._check_target(dataset)
        # The lease comes before the snapshot, so the later of two pushes always has the newer rows.
        ledger = self._take_lease(dataset)
        before = ledger.contents()
        most = FIFO_ROWS if dataset.drops_oldest_rows else MAX_ROWS
        with transaction(self._connection):
            outbox, types = fill_outbox(self._connection, self._source, options.types, before.types, self._appending)
            if not self._appending:
                self._check_not_wiping(outbox, before)
                self._check_room(outbox.rows, most)
            elif earlier := ledger.earlier_append(options.load_id):
                check_resumable(earlier, outbox.digest(), options.table)
                outbox.discard()
                log.info("An earlier try has sent %s of these rows.", f"{earlier.rows_sent:,}")
                return Delivery(dataset, options.table, ledger, earlier.outbox, earlier.rows_sent), types
            else:
                self._check_appendable(types, before)
                self._check_room(before.rows + outbox.rows, most)
            return self._begin(dataset, ledger, outbox), types

    def _take_lease(self, dataset: Dataset) -> Ledger:
        table = self._options.table
        self._turns.enter_context(turn_at(self._warehouse, f"{dataset.id} {table}", f"table {table!r}"))
        return Ledger(self._connection, dataset.id, table)

    def _begin(self, dataset: Dataset, ledger: Ledger, outbox: Outbox) -> Delivery:
        options = self._options
        ledger.begin(outbox, options.write_mode, options.load_id, outbox.digest() if self._appending else None)
        return Delivery(dataset, options.table, ledger, outbox)

    def _check_target(self, dataset: Dataset) -> None:
        if not dataset.takes_rows:
            raise ConfigError(
                f"{dataset.name!r} is not a push dataset, so it takes no rows. Refresh it with "
                "RefreshDatasetOperator, or push to a dataset of another name."
            )
        tables = dataset.table_names()
        if self._options.table not in tables:
            raise ConfigError(
                f"Dataset {dataset.name!r} has no table {self._options.table!r}, only {tables}, and a dataset cannot "
                "gain a table. Declare all tables in a new dataset with CreateDatasetOperator."
            )

    def _check_not_wiping(self, outbox: Outbox, before: Contents) -> None:
        maybe_filled = before.rows or before.incomplete or not before.definition
        if not outbox.rows and maybe_filled and not self._options.allow_empty:
            raise DataError(
                f"The source is empty, so table {self._options.table!r} keeps its rows. "
                "Set allow_empty=True if it should be cleared."
            )

    def _check_appendable(self, types: dict[str, str], before: Contents) -> None:
        table, way_out = self._options.table, "Push all the rows that it should hold with write_mode='replace'"
        if before.incomplete:
            raise PermanentError(f"Table {table!r} is incomplete, as a push to it did not finish. {way_out}.")
        for name, data_type in types.items():
            if before.types and before.types.get(name) != data_type:
                raise DataError(
                    f"Table {table!r} has no column {name!r} of type {data_type}, and changing a table's columns may "
                    f"cost its rows. {way_out}, or leave the column out."
                )

    def _check_room(self, rows: int, most: int) -> None:
        if rows > most:
            raise DataError(
                f"Table {self._options.table!r} would get {rows:,} rows, and Power BI drops all but {most:,} in "
                "silence. Push fewer rows, or refresh an import model instead."
            )
