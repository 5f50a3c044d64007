"""What every operator shares: the warehouse, how errors end a task, and cancelling when killed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows.errors import FlowsError, PermanentError
from airflow_provider_flows.operators.assets import DEFAULT_WAREHOUSE, table_asset
from airflow_provider_flows.warehouse.runs import Run

if TYPE_CHECKING:
    from airflow_provider_flows.warehouse.connection import Warehouse


def is_final(value: object) -> bool:
    """Whether a templated option is known while the DAG is parsed."""
    return isinstance(value, str) and "{{" not in value and "{%" not in value


class FlowsOperator(BaseOperator):
    """Subclasses implement `perform`. Their modules import nothing heavy, since every DAG parse pays for that."""

    def __init__(self, *, postgres_conn_id: str = DEFAULT_WAREHOUSE, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.postgres_conn_id = postgres_conn_id
        self._warehouses: dict[str, Warehouse] = {}

    def perform(self, context: Mapping[str, Any]) -> dict[str, Any]:
        """Do the task's work and return its summary."""
        raise NotImplementedError

    def execute(self, context: Any) -> dict[str, Any]:
        with self.failing_clearly():
            return self.perform(context)

    def warehouse(self, conn_id: str | None = None) -> Warehouse:
        """The warehouse, or another PostgreSQL connection. Killing the task cancels its queries."""
        from airflow_provider_flows.hooks.warehouse import warehouse_for

        conn_id = conn_id or self.postgres_conn_id
        if conn_id not in self._warehouses:
            self._warehouses[conn_id] = warehouse_for(conn_id)
        return self._warehouses[conn_id]

    def reads_tables(self, *tables: object) -> None:
        """Make warehouse tables the task's inlets. Those that are templated are not known in time."""
        assets = [table_asset(str(table), self.postgres_conn_id) for table in tables if is_final(table)]
        self.inlets = [*self.inlets, *(asset for asset in dict.fromkeys(assets) if asset not in self.inlets)]

    def on_kill(self) -> None:
        for warehouse in list(self._warehouses.values()):
            warehouse.cancel()

    @contextmanager
    def failing_clearly(self) -> Iterator[None]:
        """Log the provider's errors on one line, and spend no retry on those that no retry can mend."""
        try:
            yield
        except FlowsError as error:
            self.log.error("%s", error)
            if isinstance(error, PermanentError):
                raise AirflowFailException(str(error)) from error
            raise
        finally:
            self._warehouses.clear()

    def run_of(self, context: Mapping[str, Any]) -> Run:
        dag_run = context.get("dag_run")
        map_index = getattr(context.get("ti"), "map_index", None)
        return Run(
            dag_id=dag.dag_id if (dag := self.get_dag()) else None,
            task_id=self.task_id,
            run_id=context.get("run_id") or getattr(dag_run, "run_id", None),
            map_index=-1 if map_index is None else map_index,
            logical_date=context.get("logical_date"),
            backfill=getattr(dag_run, "run_type", None) == "backfill",
        )
