"""The loads that have not committed, for the Flows page and the command line."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from airflow_provider_flows.pg.connection import Connection
from airflow_provider_flows.state.migrate import ensure_state, state_table_exists
from airflow_provider_flows.state.overview import RECENT, fetch_rows


@dataclass(frozen=True)
class Read:
    """A load that has not ended. Its task and its progress are known from its first checkpoint on.

    :param waits_until: When a deferred task goes on.
    """

    table_name: str
    started_at: datetime
    is_running: bool
    dag_id: str | None
    task_id: str | None
    run_id: str | None
    map_index: int | None
    rows_read: int | None
    waits_until: datetime | None
    expires_at: datetime | None


@dataclass(frozen=True)
class FirstLoad:
    """The latest try to load a table that no load has reached yet.

    :param has_ended: Whether it has failed or was stopped. If not, it is running or deferred.
    """

    table_name: str
    started_at: datetime
    has_ended: bool
    now: datetime


_UNCOMMITTED = """_flows.running_loads r LEFT JOIN _flows.checkpoints c ON c.load = r.id,
LATERAL (SELECT stopped IS NOT TRUE AND r.pid IN (SELECT pid FROM pg_stat_activity)) AS _ (is_running)"""

_READS = f"""
SELECT table_name, started_at, is_running, c.dag_id, c.task_id, c.run_id, c.map_index, rows_read,
       waits_until, expires_at
FROM {_UNCOMMITTED} WHERE is_running OR expires_at > now() ORDER BY started_at"""

# A load that has failed stays registered until another load of its table commits.
_FIRST_LOADS = f"""
SELECT DISTINCT ON (table_name) table_name, started_at, NOT is_running AND waits_until IS NULL AS has_ended, now()
FROM {_UNCOMMITTED}
WHERE (is_running OR started_at > now() - %(recent)s)
  AND (cardinality(%(tables)s::text[]) = 0 OR table_name = ANY (%(tables)s))
  AND NOT EXISTS (SELECT FROM _flows.loads l WHERE l.table_name = r.table_name)
ORDER BY table_name, has_ended, started_at DESC"""


def open_reads(connection: Connection) -> list[Read]:
    return fetch_rows(connection, Read, _READS, {}) if state_table_exists(connection, "checkpoints") else []


def first_loads(connection: Connection, tables: Sequence[str] = ()) -> list[FirstLoad]:
    """Return the recent first loads of the given tables, or of all, in the order of their names."""
    if not state_table_exists(connection, "checkpoints"):
        return []
    return fetch_rows(connection, FirstLoad, _FIRST_LOADS, {"tables": list(tables), "recent": RECENT})


def register_failure(connection: Connection, table: str) -> None:
    """Register a load that has ended already. It has no session, so no other load keeps keys for it."""
    ensure_state(connection, "loads")
    insert = "INSERT INTO _flows.running_loads (id, table_name, pid) VALUES (gen_random_uuid(), %s, 0)"
    connection.execute(insert, [table])
