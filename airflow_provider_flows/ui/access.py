"""What the signed-in user may see, and what Airflow's own database knows of it. The auth manager decides."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import ConnectionDetails, DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.configuration import conf

from airflow_provider_flows import compat
from airflow_provider_flows.operators.assets import DEFAULT_WAREHOUSE, table_asset
from airflow_provider_flows.state.overview import TableStatus
from airflow_provider_flows.state.reads import Read

# This stands for the loads that ran outside any DAG. No DAG can have it as its id.
_NO_DAG = "(no DAG)"
_TABLE_ASSET = re.compile(r"(?P<conn_id>[\w.-]+)/[^/.]+\.[^/]+")


@dataclass(frozen=True)
class Failure:
    """The last failure of a task, or of one instance of a mapped task."""

    dag_id: str
    task_id: str
    map_index: int
    run_id: str
    try_number: int
    end_date: datetime


class Viewer:
    """The user of one request."""

    def __init__(self, user: GetUserDep) -> None:
        self._user = user
        self._manager = get_auth_manager()
        self._readable = self._manager.get_authorized_dag_ids(user=user)
        self._has_teams = conf.getboolean("core", "multi_team")

    def visible(self, tables: Collection[TableStatus]) -> list[TableStatus]:
        """Return the tables that readable DAGs write, each with only those DAGs' tasks."""
        readable = self._readable_among({writer.last.dag_id or _NO_DAG for each in tables for writer in each.writers})
        narrowed = (
            replace(table, writers=[each for each in table.writers if (each.last.dag_id or _NO_DAG) in readable])
            for table in tables
        )
        return [table for table in narrowed if table.writers]

    def may_see(self, read: Read) -> bool:
        return read.dag_id in self._readable

    def may_read_logs(self, dag_id: str | None) -> bool:
        return self._may_read(dag_id or _NO_DAG, DagAccessEntity.TASK_LOGS)

    def may_read_connection(self, conn_id: str) -> bool:
        team = compat.team_of_connection(conn_id) if self._has_teams else None
        details = ConnectionDetails(conn_id=conn_id, team_name=team)
        return self._manager.is_authorized_connection(method="GET", details=details, user=self._user)

    def is_paused(self, dag_id: str | None) -> bool:
        return self._paused_by_dag.get(dag_id or _NO_DAG, False)

    def failures(self, dag_ids: Collection[str]) -> list[Failure]:
        last = [Failure(*row) for row in compat.last_failures(dag_ids)]
        shown = {dag for dag in {each.dag_id for each in last} if self._may_read(dag, DagAccessEntity.TASK_INSTANCE)}
        return [each for each in last if each.dag_id in shown]

    def warehouses(self) -> list[str]:
        """Return the default, those of `[flows] warehouses`, and those that the assets of readable DAGs name."""
        matches = (_TABLE_ASSET.fullmatch(name) for _, _, name in self._outlets)
        configured = conf.get("flows", "warehouses", fallback="").replace(",", " ").split()
        return list(dict.fromkeys([DEFAULT_WAREHOUSE, *configured, *sorted(m["conn_id"] for m in matches if m)]))

    def tasks_writing(self, conn_id: str, table: str) -> set[tuple[str, str]]:
        """Return the DAG and task ids of the readable tasks that have the table's asset as an outlet."""
        asset = table_asset(table, conn_id).name
        return {(dag_id, task_id) for dag_id, task_id, name in self._outlets if name == asset}

    def may_see_any_table(self) -> bool:
        """Whether the user may know of a table whose DAG is unknown."""
        return _NO_DAG in self._readable_among({_NO_DAG})

    def _readable_among(self, dag_ids: set[str]) -> set[str]:
        # A DAG that Airflow no longer has belongs to no team, so with teams it would be open to them all.
        if self._has_teams:
            return self._readable
        unknown = dag_ids - self._paused_by_dag.keys()
        return self._readable | self._manager.filter_authorized_dag_ids(dag_ids=unknown, user=self._user)

    def _may_read(self, dag_id: str, entity: DagAccessEntity) -> bool:
        team = compat.team_of_dag(dag_id) if self._has_teams else None
        details = DagDetails(id=dag_id, team_name=team)
        return self._manager.is_authorized_dag(method="GET", access_entity=entity, details=details, user=self._user)

    @cached_property
    def _outlets(self) -> list[tuple[str, str, str]]:
        return [outlet for outlet in compat.outlet_assets() if outlet[0] in self._readable]

    @cached_property
    def _paused_by_dag(self) -> dict[str, bool]:
        return compat.paused_by_dag()
