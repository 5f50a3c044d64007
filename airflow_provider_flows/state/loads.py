"""`_flows.loads` and `_flows.rejected_rows`: what each committed load did."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta

from psycopg.types.json import Jsonb

from airflow_provider_flows.log import pluralize, time_by_stage
from airflow_provider_flows.normalize.batches import BadRow
from airflow_provider_flows.normalize.naming import replace_nul
from airflow_provider_flows.pg.connection import Connection, fetch_value
from airflow_provider_flows.state.retention import prune
from airflow_provider_flows.state.runs import Run


@dataclass(frozen=True, kw_only=True)
class LoadIdentity:
    """What tells a load from the other loads of its table.

    :param request: A digest of what was asked of the source.
    :param filters: A digest of its `Filter` steps.
    :param started_at: When it began to read, by the warehouse's clock.
    :param in_place: Whether it read its own table.
    """

    table: str
    partition: Mapping[str, str]
    write_mode: str
    load_id: str
    run: Run
    request: str | None
    filters: str
    started_at: datetime
    in_place: bool
    partial: bool
    fresh_within: timedelta | None

    def parameters(self) -> dict[str, object]:
        """Return its values under the names of the columns of `_flows.loads`."""
        run = self.run
        return {
            "table_name": self.table,
            "partition": Jsonb(self.partition),
            "write_mode": self.write_mode,
            "load_id": self.load_id,
            "request": self.request,
            "filters": self.filters,
            "started_at": self.started_at,
            "in_place": self.in_place,
            "partial": self.partial,
            "fresh_within_seconds": None if self.fresh_within is None else self.fresh_within.total_seconds(),
            "dag_id": run.dag_id,
            "task_id": run.task_id,
            "run_id": run.run_id,
            "scheduled_for": run.scheduled_for,
            "map_index": run.map_index if run.map_index >= 0 else None,
            "map_arguments": run.map_arguments,
            "try_number": run.try_number,
            "backfill": run.backfill,
            "slot": run.slot and Jsonb(asdict(run.slot)),
        }


@dataclass
class LoadResult:
    """What a load did. docs/writing.md explains each count."""

    table: str
    load_id: str
    rows_read: int = 0
    rows_written: int = 0
    rows_inserted: int = 0
    rows_updated: int = 0
    rows_deleted: int = 0
    rows_unchanged: int = 0
    rows_mended: int | None = None
    rows_filtered: int = 0
    rows_not_newer: int = 0
    nul_characters: int = 0
    schema_changes: list[str] = field(default_factory=list)
    children: dict[str, int] = field(default_factory=dict)
    superseded: bool = False
    seconds: dict[str, float] = field(default_factory=dict)
    rejected: list[BadRow] = field(default_factory=list)
    table_exists: bool = True
    has_key: bool = True

    def summary(self) -> dict[str, object]:
        """Return the task's summary, which is small enough for an XCom and has no value from the rows."""
        internal = ("rejected", "table_exists", "has_key")
        counts = {name: value for name, value in vars(self).items() if name not in internal}
        return {**counts, "rows_rejected": len(self.rejected)}

    def log_lines(self) -> Iterator[str]:
        read = pluralize(self.rows_read, "row")
        yield f"{self.table}: read {read}, wrote {self.rows_written:,}, rejected {len(self.rejected):,}"
        yield (
            f"Rows: {self.rows_inserted:,} inserted, {self.rows_updated:,} updated, {self.rows_deleted:,} deleted, "
            f"{self.rows_unchanged:,} unchanged"
        )
        if self.rows_mended is not None:
            yield f"The resync mended {pluralize(self.rows_mended, 'row')} that incremental runs had missed"
        if self.rows_filtered:
            yield f"Steps left out {pluralize(self.rows_filtered, 'row')}"
        if self._rows_outdated > 0:
            reason = "whose key has a newer or equal version" if self.has_key else "that other runs answer for"
            yield f"Left out {pluralize(self._rows_outdated, 'row')} {reason}"
        for table, rows in self.children.items():
            yield f"{table}: read {pluralize(rows, 'row')}"
        if self.rejected:
            yield f"The rejected rows are in _flows.rejected_rows, where load_id = '{self.load_id}'"
        if self.nul_characters:
            yield f"{pluralize(self.nul_characters, 'NUL character')}, which PostgreSQL cannot store, became U+FFFD"
        yield f"Schema changes: {'; '.join(self.schema_changes) or 'none'}"
        yield time_by_stage(self.seconds)

    @property
    def _rows_outdated(self) -> int:
        offered = self.rows_written + self.rows_not_newer
        return offered - self.rows_inserted - self.rows_updated - self.rows_unchanged


_RECORD_LOAD = """
INSERT INTO _flows.loads (
    table_name, partition, write_mode, load_id, request, filters, started_at, in_place, found_empty,
    dag_id, task_id, run_id, scheduled_for, map_index, map_arguments, schema_changes, try_number, backfill, slot,
    rows_read, rows_written, rows_rejected, rows_inserted, rows_updated, rows_deleted, rows_unchanged,
    rows_mended, partial, fresh_within_seconds)
VALUES (
    %(table_name)s, %(partition)s, %(write_mode)s, %(load_id)s, %(request)s, %(filters)s, %(started_at)s,
    %(in_place)s, %(found_empty)s, %(dag_id)s, %(task_id)s, %(run_id)s, %(scheduled_for)s, %(map_index)s,
    %(map_arguments)s, %(schema_changes)s, %(try_number)s, %(backfill)s, %(slot)s,
    %(rows_read)s, %(rows_written)s, %(rows_rejected)s, %(rows_inserted)s, %(rows_updated)s,
    %(rows_deleted)s, %(rows_unchanged)s, %(rows_mended)s, %(partial)s, %(fresh_within_seconds)s)
RETURNING id"""

_REJECTED_COLUMNS = "table_name, load_id, position, column_name, value, reason, record"
# An earlier try's copy of a row goes if this transaction has rejected that row again.
_DELETE_REJECTED_AGAIN = """
DELETE FROM _flows.rejected_rows
WHERE table_name = %(table)s AND load_id = %(load_id)s AND rejected_at <> now()
  AND ROW(column_name, value, record)::text IN (
      SELECT ROW(column_name, value, record)::text FROM _flows.rejected_rows
      WHERE table_name = %(table)s AND load_id = %(load_id)s AND rejected_at = now())"""


def record_load(connection: Connection, load: LoadIdentity, result: LoadResult, *, found_empty: bool) -> int:
    """Add the load to `_flows.loads`, and return its id there."""
    prune(connection, load.table)
    values = {**result.summary(), **load.parameters(), "found_empty": found_empty}
    return int(fetch_value(connection, _RECORD_LOAD, values))


def record_rejected_rows(connection: Connection, result: LoadResult, *, keep_earlier: bool) -> None:
    """Store the rejected rows in place of those of the load's earlier tries.

    :param keep_earlier: Whether those stay unless they were rejected again. An incremental load has moved past them,
        so this is their only copy.
    """
    owner = {"table": result.table, "load_id": result.load_id}
    if not keep_earlier:
        delete = "DELETE FROM _flows.rejected_rows WHERE table_name = %(table)s AND load_id = %(load_id)s"
        connection.execute(delete, owner)
    if not result.rejected:
        return
    with connection.cursor().copy(f"COPY _flows.rejected_rows ({_REJECTED_COLUMNS}) FROM STDIN") as copy:
        for row in result.rejected:
            texts = (text and replace_nul(text) for text in asdict(row).values())
            copy.write_row([result.table, result.load_id, *texts])
    if keep_earlier:
        connection.execute(_DELETE_REJECTED_AGAIN, owner)
