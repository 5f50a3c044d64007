"""One class for each write mode: which stored rows a load answers for, and how its own rows meet them."""

import logging
from abc import ABC, abstractmethod
from dataclasses import replace
from datetime import datetime
from typing import ClassVar

import psycopg
from psycopg import sql

from airflow_provider_flows.destinations.postgres.catalog import StoredTable
from airflow_provider_flows.destinations.postgres.left_out_rows import spare_rejected
from airflow_provider_flows.destinations.postgres.options import Load, WriteMode, refusal_to_wipe
from airflow_provider_flows.destinations.postgres.overlap import Overlap
from airflow_provider_flows.destinations.postgres.partition import partition_columns, partition_scope
from airflow_provider_flows.destinations.postgres.removal import DELETION, Removal
from airflow_provider_flows.destinations.postgres.schema import PlannedColumn, SchemaPlanner
from airflow_provider_flows.destinations.postgres.scope import (
    NO_ROWS,
    WHOLE_TABLE,
    Scope,
    has_rows,
)
from airflow_provider_flows.destinations.postgres.source_read import SourceRead
from airflow_provider_flows.destinations.postgres.staging import StagedRows
from airflow_provider_flows.destinations.postgres.table_writer import Constraints, TableWriter, Written
from airflow_provider_flows.destinations.postgres.upsert import TYPES_WITH_EXACT_EQUALITY, Action, Changes, Comparison
from airflow_provider_flows.errors import ConfigError, DataError
from airflow_provider_flows.normalize.naming import DELETED_AT, LOAD_ID, VALID_FROM, VALID_TO
from airflow_provider_flows.normalize.types import base_type
from airflow_provider_flows.pg.connection import column_list
from airflow_provider_flows.state.overlap import CommittedLoad

log = logging.getLogger(__name__)


class WriteStrategy(ABC):
    #: Whether `rows_written` also counts the rows that were there already.
    counts_unchanged_as_written: ClassVar[bool] = False

    def __init__(self, load: Load, written_at: datetime) -> None:
        """`written_at` is the time at which versions begin and end, and at which rows are marked."""
        self.load = load
        self.options = load.options
        self.written_at = written_at
        self.partition = partition_scope(load.options.partition)

    def planner(self, stored: StoredTable | None) -> SchemaPlanner:
        added = [*partition_columns(self.options, stored), *self.added_columns()]
        return SchemaPlanner(self.load.table, stored, self.options, added)

    def added_columns(self) -> list[PlannedColumn]:
        """Return the columns that the mode adds to the source's."""
        return [PlannedColumn(DELETED_AT, "timestamptz")] if self.options.marks else []

    @property
    def removal(self) -> Removal:
        return Removal(DELETED_AT, self.written_at) if self.options.marks else DELETION

    def constraints(self) -> Constraints:
        return Constraints(primary_key=self.options.key)

    @abstractmethod
    def is_superseded_by(self, newer: CommittedLoad) -> bool:
        """Say whether a load with newer data leaves this one nothing to write."""

    def check_table(self, table: TableWriter, stored: StoredTable) -> None:
        """Refuse a table that was made for another kind of load."""
        key = self.options.key
        is_ours = stored.metadata.types.keys() >= set(stored.primary_key)
        if key and stored.primary_key and is_ours and not stored.has_unique_key(key):
            raise ConfigError(
                f"key={list(key)} is not the primary key of {stored.name}, which is {list(stored.primary_key)}. "
                "Use that key, or drop the table's primary key so that the new one can be made."
            )

    @abstractmethod
    def write(self, table: TableWriter, stored: StoredTable, read: SourceRead) -> Written:
        """Write to a table that exists."""

    def _compare(
        self, table: TableWriter, stored: StoredTable, rows: StagedRows, comparison: Comparison, overlap: Overlap
    ) -> Changes:
        """Compare rows that each have a key of their own, and leave alone the keys that newer loads brought."""
        protected_keys = overlap.protected_keys(comparison.key, rows)
        changes = table.compare(stored, rows, replace(comparison, protected_keys=protected_keys))
        if changes.count(Action.UPDATE, Action.DELETE):
            overlap.require_keys(comparison.key)
        return changes

    def _refuse_to_wipe(self, rows: StagedRows, read: SourceRead, *, had_rows: bool) -> None:
        if had_rows and not (rows.count or read.tombstones.count or self.options.allow_empty):
            raise refusal_to_wipe(self.load.table)


class _ScopeReplacement(WriteStrategy):
    """Makes the rows in a scope equal to the incoming ones. With a key, rows that are equal already are left alone."""

    counts_unchanged_as_written = True

    @abstractmethod
    def scope(self, stored: StoredTable, overlap: Overlap) -> Scope: ...

    def has_foreign_keys(self, stored: StoredTable) -> bool:
        """Deleting a row and adding it again would break the foreign keys that point at it, or cascade through them."""
        return bool(stored.referenced_by)

    def has_newer_rows(self, overlap: Overlap) -> bool:
        """Say whether a newer load may have written rows in the scope."""
        return False

    def write(self, table: TableWriter, stored: StoredTable, read: SourceRead) -> Written:
        overlap = read.overlap
        scope = self.partition & self.scope(stored, overlap)
        had_rows = self.removal.has_remaining(table.connection, stored, scope)
        must_compare = self.has_foreign_keys(stored) or self.has_newer_rows(overlap) or self.options.marks
        has_key = bool(self.options.key) or _primary_key_serves(table, stored)
        can_compare = had_rows and has_key and not (table.lacks_key or table.plan.narrows)
        try:
            if must_compare or can_compare:
                written = self._write_changes(table, stored, scope, overlap)
            else:
                written = table.reload(stored, scope, has_old_rows=had_rows)
        except psycopg.errors.ObjectNotInPrerequisiteState:
            if self.options.key or not stored.lacks_replica_identity:
                raise
            raise ConfigError(
                f"{stored.name} is in a publication and has no primary key, so PostgreSQL refuses to delete its rows. "
                f"Nothing was written. Set key=, or run: ALTER TABLE {stored.name.identifier.as_string()} "
                "REPLICA IDENTITY FULL"
            ) from None
        self._refuse_to_wipe(written.rows, read, had_rows=had_rows)
        return written

    def _write_changes(self, table: TableWriter, stored: StoredTable, scope: Scope, overlap: Overlap) -> Written:
        key = self.options.key or self._stored_key(table, stored, overlap)
        staged = table.stage()
        if not self.options.key and (duplicate := staged.first_duplicate(key)):
            raise DataError(
                f"The source has several rows with {duplicate}, the primary key of {stored.name}. Nothing was written. "
                "Fix the source, or set key= to keep the last of them."
            )
        if nullable := [name for name in key if name in stored.columns and not stored.columns[name].required]:
            # No incoming row has a null in its key, and the comparison could not name such a stored row.
            table.delete(stored, scope & Scope((sql.SQL("num_nulls({}) > 0").format(column_list(nullable)),)))
        cleared = table.absent_columns(stored)
        if LOAD_ID in stored.columns and LOAD_ID not in (*staged.columns, *cleared):
            cleared.append(LOAD_ID)  # Otherwise a rerun of the append that once wrote the row would take it back.
        comparison = Comparison(key=key, scope=scope, cleared=cleared)
        if self.options.marks:  # A row that is marked already is not gone a second time.
            comparison = replace(comparison, scope=None, covered=scope, removal=self.removal)
        changes = self._compare(table, stored, table.deduplicated(staged), comparison, overlap)
        # Rows may swap their values in another unique column, which updating them one by one would not allow.
        rewrite = stored.unique_indexes > 1 and not (stored.referenced_by or stored.references_itself)
        table.apply(stored, changes, rewrite=rewrite)
        return Written(staged, changes=changes)

    def _stored_key(self, table: TableWriter, stored: StoredTable, overlap: Overlap) -> tuple[str, ...]:
        if stored.primary_key and set(stored.primary_key) <= {column.name for column in table.plan.columns}:
            return stored.primary_key
        if not self.has_foreign_keys(stored):
            raise overlap.cannot_tell_newer_rows()
        raise _needs_key(stored)


class ReplaceStrategy(_ScopeReplacement):
    """A full refresh. It never truncates the table, which an earlier snapshot would then see empty."""

    def is_superseded_by(self, newer: CommittedLoad) -> bool:
        return newer.write_mode == WriteMode.REPLACE

    def has_newer_rows(self, overlap: Overlap) -> bool:
        return bool(overlap.newer_merges)

    def scope(self, stored: StoredTable, overlap: Overlap) -> Scope:
        appended = [load.load_id for load in overlap.newer if load.write_mode == WriteMode.APPEND]
        if not appended or LOAD_ID not in stored.columns:
            return WHOLE_TABLE
        return Scope((sql.SQL("(_load_id::text = ANY ({})) IS NOT TRUE").format(appended),))


class AppendStrategy(_ScopeReplacement):
    """Adds rows under the load's id, so that a rerun can replace its own."""

    def added_columns(self) -> list[PlannedColumn]:
        return [PlannedColumn(LOAD_ID, "uuid", constant=self.load.id, indexed=True)]

    def is_superseded_by(self, newer: CommittedLoad) -> bool:
        return newer.load_id == self.load.id

    def has_foreign_keys(self, stored: StoredTable) -> bool:
        return bool(stored.referenced_by) or stored.references_itself

    def scope(self, stored: StoredTable, overlap: Overlap) -> Scope:
        load_ids = [self.load.id, *overlap.taken_over_ids()]
        listed = sql.SQL(", ").join(map(sql.Literal, load_ids))
        return Scope.among([LOAD_ID], listed, len(load_ids))

    def write(self, table: TableWriter, stored: StoredTable, read: SourceRead) -> Written:
        try:
            return super().write(table, stored, read)
        except psycopg.errors.UniqueViolation as error:
            if not (self.options.key or self.has_foreign_keys(stored)):
                raise
            raise DataError(
                f"Another load already appended a row with that key to {stored.name}: {error.diag.message_detail} "
                "Nothing was written. Use write_mode='merge' to update rows, or leave key= out to keep both."
            ) from None


class MergeStrategy(WriteStrategy):
    """An upsert. It answers for the keys that it brings or has tombstones of, and for the rows that its read covers."""

    def is_superseded_by(self, newer: CommittedLoad) -> bool:
        return newer.write_mode == WriteMode.REPLACE

    def write(self, table: TableWriter, stored: StoredTable, read: SourceRead) -> Written:
        staged = table.stage()
        rows = table.deduplicated(staged)
        table.prepare(stored)
        comparison = self._comparison(table, stored, read)
        if read.is_full_read and not staged.count:
            scope = comparison.scope or comparison.covered or NO_ROWS
            self._refuse_to_wipe(staged, read, had_rows=self.removal.has_remaining(table.connection, stored, scope))
        deleted = self._apply_tombstones(table, stored, read)
        changes = self._compare(table, stored, rows, comparison, read.overlap)
        if changes.count(Action.SKIP) and not read.overlap.newer_merges:
            self._refuse_null_cursor(staged)
        spare_rejected(changes, table.rejected, staged, self.options.steps)
        self._apply(table, stored, changes)
        return Written(staged, deleted=deleted, changes=changes)

    def _comparison(self, table: TableWriter, stored: StoredTable, read: SourceRead) -> Comparison:
        return Comparison(
            key=self.options.key,
            scope=None,
            covered=self.partition & read.covered_rows() if read.coverage.parts else None,
            removal=self.removal,
            mends=read.coverage.is_resync and self.options.newest_by == self.options.cursor,
            newest_by=self.options.newest_by,
            cursor_format=self.options.cursor_format,
            cleared=table.absent_columns(stored),
        )

    def _apply(self, table: TableWriter, stored: StoredTable, changes: Changes) -> None:
        table.apply(stored, changes)

    def _apply_tombstones(self, table: TableWriter, stored: StoredTable, read: SourceRead) -> int:
        """Remove the rows that are no newer than their tombstones, and return their number."""
        tombstones, options = read.tombstones.final, self.options
        if not (tombstones and tombstones.count):
            return 0
        comparison = Comparison(
            key=options.key,
            scope=None,
            removal=self.removal,
            newest_by=options.newest_by if options.newest_by in tombstones.columns else None,
            cursor_format=options.cursor_format,
            protected_keys=read.overlap.protected_keys(options.key, tombstones),
            null_ties=True,
            always_differs=True,
            new_versions=self.removal.column is not None,
        )
        changes = Changes(stored, tombstones, comparison)
        if not changes.count(Action.UPDATE):
            return 0
        read.overlap.require_keys(options.key)
        scope = changes.stored_rows(Action.UPDATE) & read.rows_no_newer_than_read() & read.beyond_newer_reads
        return table.remove(stored, scope, self.removal)

    def _refuse_null_cursor(self, staged: StagedRows) -> None:
        """A null is the oldest version, so a source that has stopped filling its cursor would lose every update."""
        cursor = self.options.cursor
        if cursor and cursor == self.options.newest_by and not any(staged.highest(cursor, "", ())):
            raise DataError(
                f"The incremental cursor {cursor!r} is null in every row, so no row can replace its stored version in "
                f"{self.load.table}. Nothing was written. Name the field that the source fills now, or Rename it."
            )


class KeylessMergeStrategy(WriteStrategy):
    """Replaces the rows that its read covers, such as a range of the cursor or the rows of some files."""

    def constraints(self) -> Constraints:
        return Constraints(needs_replica_identity=True)

    def is_superseded_by(self, newer: CommittedLoad) -> bool:
        return newer.write_mode == WriteMode.REPLACE

    def check_table(self, table: TableWriter, stored: StoredTable) -> None:
        """Any table will do."""

    def write(self, table: TableWriter, stored: StoredTable, read: SourceRead) -> Written:
        missing = [name for name in read.coverage.needed_columns if name not in stored.columns]
        if missing and has_rows(table.connection, stored, self.partition):
            raise ConfigError(
                f"{stored.name} has rows and no column {missing[0]!r}, so without key= they would stay beside their "
                "new copies. Nothing was written. Empty the table, or set key=."
            )
        for name in read.coverage.columns if read.coverage.parts else ():
            if has_rows(table.connection, stored, self.partition & Scope.null_in(name)):
                raise ConfigError(
                    f"{stored.name} has rows with no value in {name!r}, so without key= they would stay beside their "
                    "new copies. Nothing was written. Delete those rows, give them a value, or set key=."
                )
        staged = table.stage()
        read.require_parts(staged)
        table.prepare(stored)
        scope = self.partition & read.covered_rows()
        had_rows = has_rows(table.connection, stored, scope)
        if had_rows and read.coverage.incremental and not (staged.count or self.options.allow_empty):
            if read.is_full_read or self.load.run.backfill:
                raise refusal_to_wipe(self.load.table)
            log.warning("The source gave no rows, so those stored for this range stay. The next run reads it again.")
            read.is_applied = False
            return Written(staged)
        if had_rows and stored.referenced_by:
            raise _needs_key(stored)
        mended = read.count_differing(staged, scope)
        return replace(table.reload_from(staged, stored, scope, has_old_rows=had_rows), mended=mended)


class HistoryStrategy(MergeStrategy):
    """A slowly changing dimension of type 2: a changed row is closed, and gets a new version."""

    def added_columns(self) -> list[PlannedColumn]:
        return [
            PlannedColumn(VALID_FROM, "timestamptz", constant=self.written_at.isoformat()),
            PlannedColumn(VALID_TO, "timestamptz"),
        ]

    @property
    def removal(self) -> Removal:
        return Removal(VALID_TO, self.written_at)

    def constraints(self) -> Constraints:
        index = "CREATE UNIQUE INDEX ON {table} ({key}) WHERE valid_to IS NULL"
        return Constraints(index=index, indexed_with=VALID_TO, needs_replica_identity=True)

    def is_superseded_by(self, newer: CommittedLoad) -> bool:
        return not newer.partial

    def check_table(self, table: TableWriter, stored: StoredTable) -> None:
        has_plain_rows = VALID_TO not in stored.columns and has_rows(table.connection, stored)
        if has_plain_rows or stored.has_unique_key(self.options.key):
            raise ConfigError(f"{stored.name} holds one row for each key, not their history. Write to a new table.")

    def _comparison(self, table: TableWriter, stored: StoredTable, read: SourceRead) -> Comparison:
        return replace(
            super()._comparison(table, stored, read),
            scope=self.partition & self.removal.remaining if self.options.is_snapshot else None,
            ignored=[VALID_FROM, VALID_TO],
            new_versions=True,
        )

    def _apply(self, table: TableWriter, stored: StoredTable, changes: Changes) -> None:
        if changes.count(Action.UPDATE, Action.DELETE):
            table.remove(stored, changes.stored_rows(Action.UPDATE, Action.DELETE), self.removal)
        changes.incoming_rows(Action.INSERT, Action.UPDATE).insert_into(stored.name.identifier)


def _primary_key_serves(table: TableWriter, stored: StoredTable) -> bool:
    """Say whether a load without a key can go by the table's own, and leave the same rows as a reload would."""
    types = {column.name: base_type(column.type) for column in table.plan.columns}
    is_exact = all(types.get(name) in TYPES_WITH_EXACT_EQUALITY for name in stored.primary_key)
    return bool(stored.primary_key) and is_exact and not table.plan.retyped and table.updates_like_reload(stored)


def _needs_key(stored: StoredTable) -> ConfigError:
    return ConfigError(
        f"{', '.join(stored.referenced_by) or stored.name} has a foreign key to {stored.name}, so its rows have "
        "to be updated in place. Set key= to the columns that identify a row of the source."
    )


_STRATEGIES: dict[WriteMode, type[WriteStrategy]] = {
    WriteMode.REPLACE: ReplaceStrategy,
    WriteMode.APPEND: AppendStrategy,
    WriteMode.MERGE: MergeStrategy,
    WriteMode.HISTORY: HistoryStrategy,
}


def strategy_for(load: Load, written_at: datetime) -> WriteStrategy:
    if load.options.partial and not load.options.key:
        return KeylessMergeStrategy(load, written_at)
    return _STRATEGIES[load.options.write_mode](load, written_at)
