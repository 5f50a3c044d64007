"""What every operator shares: the warehouse, how errors end a task, and cancelling when killed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows.errors import FlowsError, PermanentError
from airflow_provider_flows.warehouse.runs import Run

if TYPE_CHECKING:
    from airflow_provider_flows.warehouse.connection import Warehouse


class FlowsOperator(BaseOperator):
    """Subclasses implement `perform`. Their modules import nothing heavy, since every DAG parse pays for that."""

    def __init__(self, *, postgres_conn_id: str = "postgres_default", **kwargs: Any) -> None:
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
            self._warehouses = {}

    def run_of(self, context: Mapping[str, Any]) -> Run:
        dag_run = context.get("dag_run")
        map_index = getattr(context.get("ti"), "map_index", None)
        return Run(
            dag_id=self.dag_id if self.has_dag() else None,
            task_id=self.task_id,
            run_id=context.get("run_id") or getattr(dag_run, "run_id", None),
            map_index=-1 if map_index is None else map_index,
            logical_date=context.get("logical_date"),
            backfill=getattr(dag_run, "run_type", None) == "backfill",
        )
