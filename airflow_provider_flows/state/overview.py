"""How each table stands, for the Flows page and the command line.

Nothing here writes or migrates. Rows are read as JSON, so that a column which format 1 lacks takes its default.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, TypeVar

import msgspec

from airflow_provider_flows.pg.connection import Connection, transaction
from airflow_provider_flows.state.migrate import state_table_exists
from airflow_provider_flows.state.runs import RunSlot

Row = TypeVar("Row")

RECENT_LOADS = 10
# Rejected rows and schema changes are pointed out for this long.
RECENT = timedelta(days=7)


@dataclass(frozen=True, kw_only=True)
class LoadRecord:
    """A row of `_flows.loads`."""

    table_name: str
    write_mode: str
    dag_id: str | None
    task_id: str | None
    run_id: str | None
    started_at: datetime
    finished_at: datetime
    rows_read: int
    rows_written: int
    rows_rejected: int
    schema_changes: list[str]
    rows_inserted: int | None = None
    rows_updated: int | None = None
    rows_deleted: int | None = None
    partition: dict[str, str] = field(default_factory=dict)
    map_index: int | None = None
    try_number: int | None = None
    backfill: bool = False
    in_place: bool = False
    slot: RunSlot | None = None
    fresh_within_seconds: float | None = None

    @property
    def seconds(self) -> float:
        return round((self.finished_at - self.started_at).total_seconds(), 3)

    @property
    def replaces_table(self) -> bool:
        return self.write_mode == "replace" and not self.partition

    @property
    def rows_changed(self) -> int:
        if self.rows_inserted is None:
            return self.rows_written
        return self.rows_inserted + (self.rows_updated or 0) + (self.rows_deleted or 0)


@dataclass(frozen=True)
class Writer:
    """What one task has lately done to one table.

    :param fresh_at: The end of its last load that was no backfill.
    :param rejecting: Its last recent load that rejected rows.
    :param schema_changes: Its recent schema changes, the latest first.
    :param first_partition: The partition of its first load on record.
    """

    last: LoadRecord
    fresh_at: datetime | None
    rejecting: LoadRecord | None
    schema_changes: list[str]
    first_partition: dict[str, str] | None


@dataclass(frozen=True)
class StalePartition:
    """A partition whose own task has not loaded it for longer than that task's `fresh_within`."""

    values: dict[str, str]
    age: timedelta
    fresh_within: timedelta


@dataclass(frozen=True)
class TableStatus:
    """A table, and the tasks that write it, the latest first.

    :param is_recorded: Whether `_flows.tables` has it, as it does once a load has created it.
    :param now: The warehouse's time.
    """

    name: str
    exists: bool
    is_recorded: bool
    fresh_within: timedelta | None
    fresh_at: datetime | None
    now: datetime
    writers: list[Writer]

    @property
    def last(self) -> LoadRecord:
        return self.writers[0].last

    @property
    def never_created(self) -> bool:
        """Whether the table does not exist because its source has given no rows yet."""
        return not (self.exists or self.is_recorded)

    @property
    def is_retired(self) -> bool:
        """A drop alone may be an accident, so the table's limit must have been given up too."""
        return self.is_recorded and not self.exists and self.fresh_within is None

    @property
    def is_stale(self) -> bool:
        return self.is_stale_as_a_whole or bool(self.stale_partitions)

    @property
    def stale_partitions(self) -> list[StalePartition]:
        """Only a task that always writes the same partition counts, since yesterday's is not meant to stay fresh."""
        stale: list[StalePartition] = []
        for writer in self.writers:
            values, limit = writer.last.partition, _fresh_within([writer])
            if not values or values != writer.first_partition or limit is None:
                continue
            # The latest of the tasks that write this partition answers for it, so that a task can be renamed.
            covering = [each for each in self.writers if each.last.partition.items() <= values.items()]
            fresh_at = _fresh_at(covering)
            if writer is covering[0] and fresh_at and self.now - fresh_at > limit:
                stale.append(StalePartition(values, self.now - fresh_at, limit))
        return stale

    @property
    def is_stale_as_a_whole(self) -> bool:
        if self.fresh_within is None:
            return False
        return self.fresh_at is None or self.now - self.fresh_at > self.fresh_within

    @property
    def rejecting(self) -> LoadRecord | None:
        """The last recent load that rejected rows, unless a replace has read the whole source again since."""
        loads = [writer.rejecting for writer in self.writers if writer.rejecting]
        latest = max(loads, key=lambda load: load.finished_at, default=None)
        is_outdated = latest != self.last and self.last.replaces_table
        return None if is_outdated else latest

    @property
    def schema_changes(self) -> list[str]:
        return [change for writer in self.writers for change in writer.schema_changes]


@dataclass(frozen=True)
class Watermark:
    """The watermark that moved last, of the `count` that one partition of a table has."""

    table_name: str
    partition: dict[str, str]
    cursor_column: str
    position: str
    saved_at: datetime
    count: int


_WRITER = "table_name, coalesce(dag_id, ''), coalesce(task_id, '')"
_LOADS_OF_WRITER = f"_flows.loads l WHERE ({_WRITER}) = (w.name, w.dag, w.task)"
# This names the writer in a way that its index cannot serve, so that the far smaller index of notable loads is used.
_NOTABLE_LOADS = """_flows.loads WHERE table_name = w.name AND (concat(dag_id), concat(task_id)) = (w.dag, w.task)
    AND finished_at > now() - %(recent)s AND (rows_rejected > 0 OR schema_changes <> '{}')"""
# The recursion steps along an index from one writer to the next, so the cost does not grow with the number of loads.
# OFFSET 0 keeps the JSON from being made for every load before they are sorted.
_WRITERS = f"""
WITH RECURSIVE w (name, dag, task) AS (
  (SELECT {_WRITER} FROM _flows.loads ORDER BY 1, 2, 3 LIMIT 1)
  UNION ALL
  SELECT next.* FROM w, LATERAL (
    SELECT {_WRITER} FROM _flows.loads WHERE ({_WRITER}) > (w.name, w.dag, w.task) ORDER BY 1, 2, 3 LIMIT 1) AS next)
SELECT
  (SELECT to_jsonb(l) FROM (SELECT * FROM {_LOADS_OF_WRITER} ORDER BY finished_at DESC LIMIT 1) AS l) AS last,
  (SELECT to_jsonb(l) -> 'partition' FROM (SELECT * FROM {_LOADS_OF_WRITER} ORDER BY finished_at LIMIT 1) AS l)
    AS first_partition,
  (SELECT finished_at FROM (SELECT * FROM {_LOADS_OF_WRITER} ORDER BY finished_at DESC OFFSET 0) AS l
   WHERE NOT starts_with(coalesce(run_id, ''), 'backfill__') AND NOT to_jsonb(l) @> '{{"backfill": true}}'
   ORDER BY finished_at DESC LIMIT 1) AS fresh_at,
  (SELECT to_jsonb(l) FROM (SELECT * FROM {_NOTABLE_LOADS} AND rows_rejected > 0
                            ORDER BY finished_at DESC LIMIT 1) AS l) AS rejecting,
  ARRAY(SELECT change FROM (SELECT unnest(schema_changes), finished_at FROM {_NOTABLE_LOADS}) AS _ (change, finished_at)
        WHERE change !~ '^created with |: created with ' ORDER BY finished_at DESC) AS schema_changes
FROM w WHERE cardinality(%(tables)s::text[]) = 0 OR name = ANY (%(tables)s)"""

# Unlike to_regclass, this needs no right on the table's schema.
RELATIONS = """(SELECT nspname || '.' || relname, c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                WHERE relkind IN ('r', 'p', 'v', 'f')) AS relations (table_name, relation)"""

_TABLES = f"""
SELECT table_name, relations.relation IS NOT NULL, t.relation IS NOT NULL, to_jsonb(now()) #>> '{{}}'
FROM unnest(%s::text[]) AS _ (table_name)
LEFT JOIN {RELATIONS} USING (table_name) LEFT JOIN _flows.tables t USING (table_name)
ORDER BY table_name"""

_WATERMARKS = f"""
SELECT DISTINCT ON (table_name, own.partition) table_name, own.partition, cursor_column, position, saved_at,
       count(*) OVER (PARTITION BY table_name, own.partition)
FROM _flows.cursors c JOIN {RELATIONS} USING (table_name, relation),
LATERAL (SELECT coalesce(to_jsonb(c) -> 'partition', '{{}}')) AS own (partition)
WHERE table_name = ANY (%(tables)s)
  AND (%(tasks)s::text[] IS NULL OR split_part(to_jsonb(c) ->> 'task', '[', 1) = ANY (%(tasks)s))
ORDER BY table_name, own.partition, saved_at DESC"""

_LAST_OF_EACH_PARTITION = """
SELECT DISTINCT ON (to_jsonb(l) -> 'partition') * FROM _flows.loads l WHERE table_name = %(table)s
ORDER BY to_jsonb(l) -> 'partition', finished_at DESC"""


def fetch_rows(connection: Connection, kind: type[Row], query: str, parameters: Mapping[str, Any]) -> list[Row]:
    """Return rows as dataclasses. A column without a field is ignored, and a field without one takes its default."""
    with transaction(connection):
        rows = connection.execute(f"SELECT to_jsonb(_row)::text FROM ({query}) AS _row", parameters)
        return [msgspec.json.decode(row, type=kind) for (row,) in rows]


def table_statuses(connection: Connection, tables: Sequence[str] = ()) -> list[TableStatus]:
    """Return the given tables, or all, by name. Only tables with a load on record are returned."""
    if not state_table_exists(connection):
        return []
    found = fetch_rows(connection, Writer, _WRITERS, {"tables": list(tables), "recent": RECENT})
    writers: dict[str, list[Writer]] = defaultdict(list)
    for writer in sorted(found, key=lambda writer: writer.last.finished_at, reverse=True):
        writers[writer.last.table_name].append(writer)
    return [
        TableStatus(
            name=name,
            exists=exists,
            is_recorded=is_recorded,
            fresh_within=_fresh_within(writers[name]),
            fresh_at=_fresh_at(writers[name]),
            now=datetime.fromisoformat(now),
            writers=writers[name],
        )
        for name, exists, is_recorded, now in connection.execute(_TABLES, [list(writers)])
    ]


def _fresh_within(writers: Sequence[Writer]) -> timedelta | None:
    """The latest task to give a limit decides. A task that gives none takes back only its own."""
    limits = (writer.last.fresh_within_seconds for writer in writers)
    return next((timedelta(seconds=seconds) for seconds in limits if seconds is not None), None)


def _fresh_at(writers: Sequence[Writer]) -> datetime | None:
    """A task that reworks the table in place brings no newer rows, so it counts only where no other task writes."""
    bringing = [writer for writer in writers if not writer.last.in_place] or writers
    return max((writer.fresh_at for writer in bringing if writer.fresh_at), default=None)


def watermarks(connection: Connection, tables: Sequence[str], tasks: list[str] | None = None) -> list[Watermark]:
    """With `tasks`, each as `dag_id.task_id`, return only the watermarks that those saved."""
    return fetch_rows(connection, Watermark, _WATERMARKS, {"tables": list(tables), "tasks": tasks}) if tables else []


def last_load_of_each_partition(connection: Connection, table: str) -> list[LoadRecord]:
    return fetch_rows(connection, LoadRecord, _LAST_OF_EACH_PARTITION, {"table": table})


def recent_seconds(connection: Connection, tables: Sequence[str]) -> dict[str, list[float]]:
    """Return the durations of each table's recent loads, the latest first."""
    if not state_table_exists(connection):
        return {}
    query = """SELECT name, ARRAY(SELECT round(extract(epoch FROM finished_at - started_at), 3)::float FROM _flows.loads
                                  WHERE table_name = name ORDER BY started_at DESC LIMIT %s)
               FROM unnest(%s::text[]) AS name"""
    return dict(connection.execute(query, [RECENT_LOADS, list(tables)]).fetchall())
