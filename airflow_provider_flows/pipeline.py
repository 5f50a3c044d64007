"""The three stages of a load. Every operator that writes a table runs them through `run_load`, and so does the preview.

extract             normalize                              load
source and format   flatten, name, infer, steps, spool     lock, evolve the schema, write mode, checks, state, commit
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Protocol

import pyarrow as pa

from airflow_provider_flows.destinations.postgres.loader import NextState, Rows
from airflow_provider_flows.destinations.postgres.options import Load, WriteMode, WriteOptions, as_names
from airflow_provider_flows.destinations.postgres.rows import Described, SpooledCopy
from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.log import Progress, Stages
from airflow_provider_flows.normalize.flatten import raw_records
from airflow_provider_flows.normalize.normalizer import NormalizedTable, Normalizer, Target
from airflow_provider_flows.normalize.rejects import Rejects
from airflow_provider_flows.normalize.repeated_headers import refusing_unhidden_repeats
from airflow_provider_flows.normalize.spool import Spool, scratch_file
from airflow_provider_flows.sources.base import Extract, Source
from airflow_provider_flows.sources.cursor_scan import split_at
from airflow_provider_flows.sources.tombstones import TombstoneSplitter
from airflow_provider_flows.state.loads import LoadResult
from airflow_provider_flows.state.source_state import SourceState, StateKey
from airflow_provider_flows.steps.definitions import Filter
from airflow_provider_flows.steps.filtered_out import watching_filters
from airflow_provider_flows.steps.runner import named_batches, run_steps


class Destination(Protocol):
    """The load stage: `PostgresLoader`, which documents these methods, or the preview's dry run."""

    load: Load

    def saved_state(self, key: StateKey) -> SourceState: ...

    def target(self) -> Target: ...

    def accepts_copy(self, columns: Described) -> bool: ...

    def lock(self, *, before_read: bool, for_users_sql: bool = False) -> bool: ...

    def write(self, rows: Rows, next_state: NextState | None, stages: Stages) -> LoadResult: ...


def run_load(source: Source, destination: Destination) -> LoadResult:
    stages, options = Stages(), destination.load.options
    if destination.load.in_place:
        destination.lock(before_read=True)
    state = destination.saved_state(source.state_key) if source.state_key else {}
    if not destination.load.run.backfill:  # A backfill reads its interval, wherever the watermark is.
        source.checkpoint.require("state", sorted(state.items()), "the table's watermark has moved")
    extract = source.extract(state)
    if extract.query:
        destination.lock(before_read=True, for_users_sql=True)
        return destination.write(extract.query, extract.next_state, stages)

    with ExitStack() as files:
        keeps_stored_rows = options.write_mode is not WriteMode.REPLACE or options.partial
        normalizer = Normalizer(
            files,
            Rejects(options.max_bad_rows, extract.locate),
            loose_names=extract.loose_names,
            refuses_new_lists=keeps_stored_rows and options.type_changes == "fail",
        )
        splitter = TombstoneSplitter(options.deleted_when, options.null_values, files) if options.deleted_when else None
        with stages("read"), source.checkpoint.reading():
            copy = _spool_binary_copy(extract, destination, files)
            if copy is None:
                _read_batches(extract, normalizer, destination.target(), splitter)
                _check_empty_first_load(extract, destination)

        rows: Rows | None = copy
        if rows is None:
            with stages("normalize"):
                rows = _normalize(normalizer, destination.target(), options, files, splitter, extract.boundaries())
                if extract.inspect:
                    extract.inspect(rows)

        target_changed = destination.lock(before_read=False)
        if target_changed and copy is None:
            # Another load has changed the table meanwhile, and may have given fields their names or types.
            with stages("normalize"):
                rows = _normalize(normalizer, destination.target(), options, files, splitter, extract.boundaries())
        return destination.write(rows, extract.next_state, stages)


def _read_batches(extract: Extract, normalizer: Normalizer, target: Target, splitter: TombstoneSplitter | None) -> None:
    batches = refusing_unhidden_repeats(extract.batches, target)
    if splitter:
        batches = splitter.other_rows(batches)
    if extract.raw_with is not None:
        batches = raw_records(batches, extract.raw_with, target.name_style)
    try:
        normalizer.read(batches, target, None if extract.reports_progress else Progress("Read"))
    finally:
        extract.close()


def _check_empty_first_load(extract: Extract, destination: Destination) -> None:
    reason = extract.why_empty() if extract.why_empty else None
    if reason and not destination.load.options.allow_empty and not destination.target().stored_names:
        raise ConfigError(f"{reason} If the source really is empty, set allow_empty=True.")


def _spool_binary_copy(extract: Extract, destination: Destination, files: ExitStack) -> SpooledCopy | None:
    """Read a PostgreSQL source without decoding it. Return None, with nothing read, if its values have to be seen."""
    options = destination.load.options
    if extract.binary_copy is None or options.steps or options.children or options.null_values or options.deleted_when:
        return None
    with extract.binary_copy() as copy:
        if not destination.accepts_copy(copy.columns):
            return None
        file, progress = files.enter_context(scratch_file()), Progress("Read")
        with closing(iter(copy.chunks)) as chunks:
            for chunk in chunks:
                file.write(chunk)
                progress.advance(copy.chunks.count - progress.rows)
        file.flush()
        return SpooledCopy(copy.columns, file, copy.chunks.count)


def _normalize(
    normalizer: Normalizer,
    target: Target,
    options: WriteOptions,
    files: ExitStack,
    splitter: TombstoneSplitter | None,
    boundaries: Sequence[int],
) -> NormalizedTable:
    steps, filtered_out = options.steps, None
    filtered_columns = [step.column for step in steps if isinstance(step, Filter)]
    if filtered_columns and options.key and (options.write_mode is WriteMode.MERGE or options.partial):
        filtered_out = files.enter_context(Spool())
        steps = watching_filters(steps, {*options.key, *as_names(options.newest_by), *filtered_columns}, filtered_out)

    def apply_steps(spool: Spool, names: Mapping[str, str], rejects: Rejects) -> Iterable[pa.Table]:
        if splitter:
            splitter.keep_sample(spool, names)
        return run_steps(
            split_at(named_batches(spool, names), boundaries),
            steps,
            rejects,
            target.text_columns.__contains__,
            names,
            target.stored_names.values(),
        )

    rows = normalizer.normalize(target, apply_steps if steps else None)
    tombstones = splitter.normalize(rows, target, options.steps, options.version_columns) if splitter else None
    return replace(rows, filtered_out=filtered_out, tombstones=tombstones)
