"""Rows that the source has and the load does not write, and what they mean for the stored rows of their keys.

A row that a filter left out has stopped belonging in the table. A row that was rejected still exists at the source.
"""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
from psycopg import sql

from airflow_provider_flows.destinations.postgres.catalog import Catalog, StoredTable
from airflow_provider_flows.destinations.postgres.options import Load
from airflow_provider_flows.destinations.postgres.overlap import Overlap
from airflow_provider_flows.destinations.postgres.removal import DELETION, Removal
from airflow_provider_flows.destinations.postgres.rows import SpooledRows
from airflow_provider_flows.destinations.postgres.schema import PlannedColumn, Validation
from airflow_provider_flows.destinations.postgres.scope import WHOLE_TABLE, Scope
from airflow_provider_flows.destinations.postgres.staging import StagedRows
from airflow_provider_flows.destinations.postgres.upsert import Action, Changes, Comparison
from airflow_provider_flows.normalize.batches import BadRow
from airflow_provider_flows.normalize.naming import VALID_FROM, VALID_TO
from airflow_provider_flows.normalize.normalizer import NormalizedTable
from airflow_provider_flows.normalize.rejects import DiscardedRejects
from airflow_provider_flows.normalize.spool import Spool
from airflow_provider_flows.normalize.types import is_text
from airflow_provider_flows.steps.definitions import Filter, Hash, Replace, ToNumber, ToTimestamp

log = logging.getLogger(__name__)


def stage_left_out(
    spool: Spool, loaded: StagedRows, key: Sequence[str], optional: Sequence[str] = ()
) -> StagedRows | None:
    """Stage the spool's columns with the types that the `loaded` rows have. Return None if it lacks the key.

    A row whose values do not fit those types can match no stored row, so it is dropped. In an `optional` column, such
    a value becomes null instead.
    """

    def from_spool(column: PlannedColumn) -> PlannedColumn:
        may_be_null = column.name in optional and column.name not in key and not is_text(column.type)
        has_own_type = column.name in spool.profiles and spool.profiles[column.name].type == column.type
        validation = Validation.NULL_IF_INVALID if may_be_null and not has_own_type else Validation.PINNED
        return replace(column, origin=column.name, validation=validation, required=column.name in key)

    columns = [
        from_spool(column) if column.constant is None else column
        for column in loaded.planned
        if column.name in spool.profiles or (column.constant and column.name in key)
    ]
    if not set(key) <= {column.name for column in columns}:
        return None
    names = {name: name for name in spool.profiles}
    table = NormalizedTable(spool, names, names, DiscardedRejects(), spool.rows)
    return SpooledRows(loaded.connection, table, {}).stage(columns)


def delete_filtered_out(
    catalog: Catalog, load: Load, filtered_out: StagedRows, loaded: StagedRows, overlap: Overlap, removal: Removal
) -> int:
    """Delete the stored rows whose newer version a filter has left out, and return their number.

    Another task or filter may have loaded a row, so it goes only if the value that was filtered has changed. Where the
    table does not hold that value, the row goes only if all loads have had the same filters.
    """
    connection, options = loaded.connection, load.options
    catalog.refresh(connection)
    stored = catalog.table(load.table)
    assert stored, "the load has just written its table"
    filters = [step for step in options.steps if isinstance(step, Filter)]
    filtered_columns = {step.column for step in filters}
    can_compare = filtered_columns <= set(filtered_out.columns) and not _may_rewrite_filtered_value(options.steps)
    if not can_compare and overlap.has_other_filters():
        return 0
    version = [name for name in filtered_out.columns if name == options.newest_by]
    comparison = Comparison(
        key=options.key,
        scope=None,
        newest_by=next(iter(version), None),
        cursor_format=options.cursor_format,
        protected_keys=overlap.protected_keys(options.key, filtered_out),
        ignored=[name for name in version if name not in filtered_columns],
        always_differs=not can_compare,
        removal=removal,
        new_versions=removal.column is not None,
    )
    changes = Changes(
        stored, filtered_out.deduplicated(options.key, comparison.newest_by, options.cursor_format), comparison
    )
    # Where one load has a row on both sides of the filter, and neither is newer, the row stays.
    changes.skip(Action.UPDATE, loaded, [*options.key, *version])
    if not changes.count(Action.UPDATE):
        return 0
    overlap.require_keys(options.key)
    rows = changes.stored_rows(Action.UPDATE)
    if can_compare:
        rows &= _selected_by(filters, stored)
    never_current = 0
    if removal.column == VALID_TO:  # A version that this load has just begun would end at the same instant.
        never_current = DELETION.apply(connection, catalog, stored, rows & Scope.equal_to(VALID_FROM, removal.at))
    return never_current + removal.apply(connection, catalog, stored, rows)


def _may_rewrite_filtered_value(steps: Sequence[object]) -> bool:
    filtered: set[str] = set()
    for step in steps:
        if isinstance(step, Filter):
            filtered.add(step.column)
        elif filtered and (type(step).__module__ != Filter.__module__ or _rewritten_column(step) in filtered):
            return True  # The user's own step may change any column.
    return False


def _selected_by(filters: Sequence[Filter], stored: StoredTable) -> Scope:
    """Of filters that select some texts, return the rows that hold one. Other tasks may store theirs rewritten."""
    scope = WHOLE_TABLE
    for step in filters:
        holds_text = stored.columns[step.column].type == "text" and all(isinstance(value, str) for value in step.values)
        if holds_text and step.op in ("==", "in"):
            scope &= Scope((sql.SQL("{} = ANY ({}::text[])").format(sql.Identifier(step.column), step.values),))
    return scope


def spare_rejected(changes: Changes, rejected: Sequence[BadRow], loaded: StagedRows, steps: Sequence[object]) -> None:
    """Keep the rows that seem to be gone from the source only because they were rejected."""
    if not (rejected and changes.count(Action.DELETE)):
        return
    key = changes.comparison.key
    own_key = [column.name for column in loaded.planned if column.name in key and column.origin]
    records = [json.loads(row.record or "null", parse_int=str, parse_float=str) for row in rejected]
    have_keys = all(isinstance(record, dict) and record.keys() >= set(own_key) for record in records)
    # A row that one step has rejected never reached a later step that rewrites its key.
    if not have_keys or any(_rewritten_column(step) in key for step in steps[1:]):
        log.warning("The key of a rejected row cannot be read, so this load closes no row as gone from the source.")
        changes.skip(Action.DELETE)
        return
    with Spool() as spool:
        spool.add(
            pa.table({name: pa.array([_as_text(record[name]) for record in records], pa.string()) for name in own_key})
        )
        changes.skip(Action.DELETE, stage_left_out(spool, loaded, key), key)


def _rewritten_column(step: object) -> str | None:
    match step:
        case Replace(column=column) | ToNumber(column=column) | ToTimestamp(column=column):
            return column
        case Hash(into=column) if column in step.reads:
            return column
    return None


def _as_text(value: object) -> str | None:
    return value if isinstance(value, str | None) else json.dumps(value)
