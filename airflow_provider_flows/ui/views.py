"""Turns what the warehouses and Airflow know into what the templates show."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum
from functools import cached_property
from statistics import median

from airflow_provider_flows.dag_factory.slots import DAY, HOUR, WEEK
from airflow_provider_flows.pg.connection import Connection
from airflow_provider_flows.state.overview import LoadRecord, TableStatus, table_statuses
from airflow_provider_flows.state.reads import FirstLoad, Read, first_loads, open_reads
from airflow_provider_flows.state.runs import RunSlot
from airflow_provider_flows.ui.access import Failure, Viewer

SPANS = {"Hour": HOUR, "6 hours": 6 * HOUR, "Day": DAY, "Week": WEEK}
_MINUTE = timedelta(minutes=1)
_A_MONDAY = datetime.fromisoformat("2024-01-01T00:00Z")


class Problem(Enum):
    """What the list points out, the gravest first."""

    FAILED = "Failed"
    STALE = "Stale"
    REJECTED = "Rejected rows"
    SCHEMA = "Schema changed"


@dataclass(frozen=True)
class Contents:
    """What one warehouse has on record, whoever asks."""

    tables: list[TableStatus]
    reads: Sequence[Read] = ()
    first_loads: Sequence[FirstLoad] = ()


def read_contents(connection: Connection, tables: Sequence[str] = ()) -> Contents:
    reads = [read for read in open_reads(connection) if not tables or read.table_name in tables]
    return Contents(table_statuses(connection, tables), reads, first_loads(connection, tables))


@dataclass(frozen=True)
class ListedTable:
    """A table as one user sees it.

    :param failure: The last failure of a task that writes it, unless that task has loaded it since.
    """

    warehouse: str
    status: TableStatus
    failure: Failure | None
    is_paused: bool
    reads: list[Read]

    @cached_property
    def problems(self) -> list[Problem]:
        status = self.status
        signs = (self.failure, status.is_stale, status.rejecting, status.schema_changes)
        return [] if status.is_retired else [problem for problem, sign in zip(Problem, signs, strict=True) if sign]


def list_tables(viewer: Viewer, by_warehouse: Mapping[str, Contents]) -> list[ListedTable]:
    """Return the tables that the user may see, problems first."""
    visible = [
        (conn_id, table) for conn_id, contents in by_warehouse.items() for table in viewer.visible(contents.tables)
    ]
    failures = _open_failures(viewer, visible)

    listed = []
    for conn_id, table in visible:
        failure = failures.get((conn_id, table.name))
        # Behind a pooler, the session of a failed read lives on. What has happened since shows that it has ended.
        outdated_at = failure.end_date if failure else table.last.started_at
        own = (read for read in by_warehouse[conn_id].reads if read.table_name == table.name)
        reads = [read for read in own if (viewer.may_see(read) if read.dag_id else read.started_at > outdated_at)]
        listed.append(ListedTable(conn_id, table, failure, viewer.is_paused(table.last.dag_id), reads))
    return sorted(listed, key=lambda each: ([kind not in each.problems for kind in Problem], each.status.name))


def _open_failures(viewer: Viewer, tables: Collection[tuple[str, TableStatus]]) -> dict[tuple[str, str], Failure]:
    """Return the last failure that no load has made good, by warehouse and table."""
    by_task: dict[tuple[str | None, str | None], list[tuple[str, LoadRecord]]] = defaultdict(list)
    for conn_id, table in tables:
        for writer in table.writers:
            by_task[writer.last.dag_id, writer.last.task_id].append((conn_id, writer.last))

    found = {}
    for failure in sorted(viewer.failures({dag for dag, _ in by_task if dag}), key=lambda each: each.end_date):
        loads = by_task[failure.dag_id, failure.task_id]
        # A task may have written several tables, as when it is mapped or its table was changed. A failure concerns the
        # one that its own instance loaded last, or the one that all instances share.
        is_shared = len(loads) == 1 and not loads[0][1].replaces_table
        own = [(conn_id, load) for conn_id, load in loads if is_shared or _is_same_instance(failure, load)]
        if not own:
            continue
        conn_id, last = max(own, key=lambda each: each[1].finished_at)
        is_siblings_load = last.run_id == failure.run_id and not _is_same_instance(failure, last)
        if is_siblings_load or failure.end_date > last.finished_at:
            found[conn_id, last.table_name] = failure
    return found


def _is_same_instance(failure: Failure, load: LoadRecord) -> bool:
    return load.map_index in (None, failure.map_index)


def first_reads(viewer: Viewer, contents: Contents) -> list[Read]:
    """Return the reads of tables that have no load yet, and so no row in the list."""
    loaded = {table.name for table in viewer.visible(contents.tables)}
    return [read for read in contents.reads if read.table_name not in loaded and viewer.may_see(read)]


@dataclass(frozen=True)
class FailedTable:
    """A table whose first load has failed. There is a `failure` once Airflow has no retry left for its task."""

    warehouse: str
    load: FirstLoad
    dag_ids: list[str]
    failure: Failure | None


def failed_tables(viewer: Viewer, by_warehouse: Mapping[str, Contents]) -> list[FailedTable]:
    """`_flows` does not say whose such a load was, so its task is known only from the table's asset."""
    loads = [
        (conn_id, load, viewer.tasks_writing(conn_id, load.table_name))
        for conn_id, contents in by_warehouse.items()
        for load in contents.first_loads
    ]
    if not loads:
        return []
    sees_any = viewer.may_see_any_table()
    failures = viewer.failures({dag_id for _, _, tasks in loads for dag_id, _ in tasks})
    failed = []
    for conn_id, load, tasks in loads:
        own = (each for each in failures if (each.dag_id, each.task_id) in tasks and each.end_date > load.started_at)
        failure = max(own, key=lambda each: each.end_date, default=None)
        # Behind a pooler, the session of a failed load lives on.
        if (load.has_ended or failure) and (tasks or sees_any):
            failed.append(FailedTable(conn_id, load, sorted({dag_id for dag_id, _ in tasks}), failure))
    return failed


@dataclass(frozen=True)
class Lane:
    """A table's slot, and the seconds that its recent loads took, the latest first."""

    table: ListedTable
    slot: RunSlot
    seconds: list[float]

    @property
    def median_seconds(self) -> float:
        return median(self.seconds)

    @property
    def needed_minutes(self) -> float:
        """As in `airflow flows schedule`, one slow load in the past needs no longer slot."""
        return max(self.median_seconds, self.seconds[0]) / 60

    @property
    def is_outgrown(self) -> bool:
        return self.needed_minutes > self.slot.takes


@dataclass(frozen=True)
class Timeline:
    """The hour, day or other `span` of minutes in which `now` lies."""

    now: datetime
    span: int

    @property
    def start(self) -> datetime:
        return self.now - (self.now - _A_MONDAY) % (self.span * _MINUTE)

    @property
    def ticks(self) -> list[datetime]:
        count = 7 if self.span == WEEK else 6
        return [self.start + self.span * step / count * _MINUTE for step in range(count)]

    @property
    def now_minute(self) -> float:
        return (self.now - self.start) / _MINUTE

    def first_minute(self, slot: RunSlot) -> int:
        """Return the start of the last run before the timeline, which may reach into it."""
        return (slot.offset - (self.start - _A_MONDAY) // _MINUTE) % slot.every - slot.every

    def next_start(self, slot: RunSlot) -> datetime:
        return self.now + (_A_MONDAY + slot.offset * _MINUTE - self.now) % (slot.every * _MINUTE)


def fitting_span(lanes: Collection[Lane]) -> int:
    """Return the shortest span in which most tables run."""
    usual = median(lane.slot.every for lane in lanes) if lanes else HOUR
    return next(span for span in SPANS.values() if span >= usual)
