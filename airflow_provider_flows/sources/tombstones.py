"""`deleted_when`: takes the tombstones out of a source's batches, before they can affect names, types or steps."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import compress
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from airflow_provider_flows.errors import ConfigError, PermanentError
from airflow_provider_flows.normalize.arrow import as_text, table_of, with_column
from airflow_provider_flows.normalize.batches import POSITION, BadRow, Records, typed_field
from airflow_provider_flows.normalize.conversion import array_of, from_numpy, to_numpy
from airflow_provider_flows.normalize.flatten import flatten
from airflow_provider_flows.normalize.naming import ROWS_BEFORE, assign_names
from airflow_provider_flows.normalize.normalizer import NormalizedTable, Target
from airflow_provider_flows.normalize.null_values import apply_null_values
from airflow_provider_flows.normalize.rejects import MISSING, DiscardedRejects, Rejects
from airflow_provider_flows.normalize.spool import SourceSpool, Spool
from airflow_provider_flows.normalize.types import JSON_TYPES, NUMERIC_TYPES, TEXT_TYPES, base_type
from airflow_provider_flows.sources.cursor_scan import count_before
from airflow_provider_flows.sources.tombstone_condition import TombstoneCondition
from airflow_provider_flows.steps.base import Step
from airflow_provider_flows.steps.definitions import Drop, Filter
from airflow_provider_flows.steps.filtered_out import steps_that_make
from airflow_provider_flows.steps.runner import AnyStep, named_batches, run_steps

Batch: TypeAlias = Records | pa.Table | BadRow

_MADE_UP_VALUES = {
    **dict.fromkeys((*NUMERIC_TYPES, *TEXT_TYPES), "1"),
    **dict.fromkeys(JSON_TYPES, "[]"),
    "boolean": "true",
    "date": "2000-01-01",
    "timestamp": "2000-01-01T00:00:00",
    "timestamptz": "2000-01-01T00:00:00Z",
}


class TombstoneSplitter:
    """Holds one load's tombstones on disk. Their files close with `resources`."""

    def __init__(self, deleted_when: str, null_values: Collection[str], resources: ExitStack) -> None:
        self._condition = TombstoneCondition(deleted_when, null_values)
        self._resources = resources
        self._pages = resources.enter_context(closing(SourceSpool[Records]()))
        self._tables = resources.enter_context(Spool())
        self._count = 0
        self._sample: pa.Table | None = None

    def other_rows(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the batches without their tombstones. Each row keeps its place in the source."""
        position = 0
        for batch in batches:
            if isinstance(batch, BadRow):
                yield batch
                continue
            is_deleted = self._condition.of_rows(batch)
            batch = _with_positions(batch, pa.arange(position, position + len(is_deleted)))
            position += len(is_deleted)
            if not is_deleted.any():
                yield batch
                continue
            self._count += int(is_deleted.sum())
            tombstones = _rows_where(batch, is_deleted)
            if isinstance(tombstones, Records):
                self._pages.add(tombstones)
            else:
                self._tables.add(tombstones)
            yield _rows_where(batch, ~is_deleted)

    def keep_sample(self, rows: Spool, names: Mapping[str, str]) -> None:
        """Keep some of the other rows as the steps get them. They show whether a step changes keys."""
        if self._count and rows.rows:
            self._sample = next(named_batches(rows, names))

    def normalize(
        self, rows: NormalizedTable, target: Target, steps: Sequence[AnyStep], versions: Collection[str]
    ) -> Spool | None:
        """Return each tombstone's key, versions and parent, as the other `rows` have them, and its `ROWS_BEFORE`."""
        if not self._count:
            return None
        spool = self._new_spool().extend(
            apply_null_values(batch, target.null_values)
            for batches in (flatten(self._pages, target.keeps_whole), self._tables)
            for batch in batches
        )
        known = {**target.stored_names, **rows.names}
        for field_id in known:
            spool.profile(field_id)  # A field that the tombstones lack is null to the steps.
        names = assign_names(list(spool.profiles), known, target.name_style, reserved=target.reserved_names, loose=True)
        key = [name for name in target.key if name not in target.reserved_names]  # A partition is no field.
        wanted = {*key, *versions, *(name for name in names if name.startswith("_parent_"))}
        # A rejected tombstone shows no value, since the steps that hide them have not all run.
        rejects = rows.rejects.hiding(names.values()) if target.hides_values else rows.rejects
        types = {name: profile.type for name, profile in rows.spool.profiles.items() if profile.type}
        types |= {**target.expected_types, **dict.fromkeys(target.text_columns, "text")}
        key_steps = _KeySteps(steps, key, wanted, types, self._new_spool)
        keyed = self._new_spool()
        for batch in key_steps.run(named_batches(spool, names), rejects, self._sample):
            batch = _with_keys(batch, key, rejects)
            keyed.add(batch.select([name for name in batch.column_names if name in {*wanted, POSITION}]))
        positions = pa.chunked_array([values for _, values in keyed.column(POSITION)], pa.int64())
        rows_before, result = count_before(to_numpy(positions), rows.spool), self._new_spool()
        for batch in keyed:
            result.add(batch.append_column(ROWS_BEFORE, rows_before.slice(result.rows, batch.num_rows)))
        for name in result.profiles.keys() & target.expected_types.keys():
            result.profiles[name].expect(target.expected_types[name], result.column(name))
        return result

    def _new_spool(self) -> Spool:
        return self._resources.enter_context(Spool())


@dataclass(frozen=True)
class _KeySteps:
    """Gives tombstones the keys and versions that a load's steps give its other rows.

    The user's own code may rewrite a key, and may also need values that a tombstone lacks. So it is tried, with the
    steps before it, and a step that fails on the tombstones or drops some is passed over if it proves to keep keys.

    :param wanted: The columns that are needed in the end.
    :param types: The types of the table's columns, which tombstones alone may not show.
    """

    steps: Sequence[AnyStep]
    key: Collection[str]
    wanted: Collection[str]
    types: Mapping[str, str]
    new_spool: Callable[[], Spool]

    def run(self, batches: Iterable[pa.Table], rejects: Rejects, sample: pa.Table | None) -> Spool:
        """`sample` has some of the load's other rows."""
        tombstones, required = self.new_spool().extend(batches), steps_that_make(self.wanted, self.steps)
        for index, step in enumerate(self.steps):
            if step in required or _reads_only(step, self.key):
                tombstones = self._apply([step], tombstones, rejects)
            elif not isinstance(step, Filter | Drop) and any(map(_is_users, self.steps[index:])):
                tombstones = self._try(index, tombstones, sample)
        return tombstones

    def _try(self, index: int, tombstones: Spool, sample: pa.Table | None) -> Spool:
        step, failure = self.steps[index], None
        try:
            result = self._apply([step], tombstones, DiscardedRejects())
            if result.rows == tombstones.rows:
                return result
        except PermanentError as error:
            failure = error
        if not _is_users(step):
            return tombstones
        inputs = {name for each in steps_that_make(self.key, self.steps[index + 1 :]) for name in each.reads}
        names = {*self.key, *inputs}
        trials = [self.new_spool().extend(self._completed(batch, names) for batch in _batches_of(tombstones))]
        if sample is not None:
            trials.append(self._apply(self.steps[:index], self.new_spool().extend([sample]), DiscardedRejects()))
        changes = {self._changes(step, names, rows) for rows in trials} - {None}
        if changes == {False}:
            return tombstones
        problem = "changes keys" if changes else "may change keys, for all that this load shows"
        raise ConfigError(
            f"The step {getattr(step, '__name__', step)} {problem}, and it fails on tombstones or drops them, so "
            "their rows could stay. Nothing was written. Let it pass rows that have only their key, or make the key "
            "in a step of its own, and drop rows with Filter."
        ) from failure

    def _changes(self, step: AnyStep, names: Collection[str], before: Spool) -> bool | None:
        """Tell whether a step changes one of these columns. None means that it gave no row to judge by."""
        try:
            after = self._apply([step], before, DiscardedRejects())
        except PermanentError:
            return None
        if not after.rows:
            return None
        return any(not _texts(after, name) <= _texts(before, name) for name in after.profiles if name in names)

    def _completed(self, tombstones: pa.Table, kept: Collection[str]) -> pa.Table:
        """Make up all values but the `kept` ones, so that a step which needs them shows what it does to these keys."""
        for name in set(tombstones.column_names).difference(kept, [POSITION]):
            type_ = self.types.get(name, "text")
            values = pa.repeat(array_of([_MADE_UP_VALUES.get(base_type(type_))], str)[0], tombstones.num_rows)
            tombstones = with_column(tombstones, typed_field(name, type_), values)
        return tombstones

    def _apply(self, steps: Sequence[AnyStep], rows: Spool, rejects: Rejects) -> Spool:
        batches = map(self._with_typed_nulls, _batches_of(rows))
        return self.new_spool().extend(run_steps(batches, steps, rejects, lambda name: self.types.get(name) == "text"))

    def _with_typed_nulls(self, batch: pa.Table) -> pa.Table:
        for name in self.types.keys() & batch.column_names:
            if batch[name].null_count == batch.num_rows:
                batch = with_column(batch, typed_field(name, self.types[name]), pa.nulls(batch.num_rows, pa.string()))
        return batch


def _is_users(step: AnyStep) -> bool:
    return type(step).__module__ != Filter.__module__


def _reads_only(step: AnyStep, key: Collection[str]) -> bool:
    """Say whether a user's step declares that it needs nothing but the key, which every tombstone has."""
    return isinstance(step, Step) and _is_users(step) and bool(step.reads) and set(step.reads) <= set(key)


def _batches_of(rows: Spool) -> Iterable[pa.Table]:
    return named_batches(rows, {name: name for name in rows.profiles})


def _texts(rows: Spool, name: str) -> set[str | None]:
    return {text for _, values in rows.column(name) for text in as_text(values).to_pylist()}


def _with_positions(batch: Records | pa.Table, positions: pa.Array) -> Records | pa.Table:
    if not isinstance(batch, Records):
        return with_column(batch, pa.field(POSITION, pa.int64()), positions)
    extra = table_of([], len(positions)) if batch.extra_columns is None else batch.extra_columns
    return replace(batch, extra_columns=_with_positions(extra, positions))


def _rows_where(batch: Records | pa.Table, mask: np.ndarray) -> Records | pa.Table:
    if not isinstance(batch, Records):
        return batch.filter(from_numpy(mask))
    return replace(batch, items=list(compress(batch.items, mask)), extra_columns=_rows_where(batch.extra_columns, mask))


def _with_keys(batch: pa.Table, key: Collection[str], rejects: Rejects) -> pa.Table:
    """A tombstone without a key is a bad row, since the row that it stands for would stay."""
    for name in key:
        if name not in batch.column_names:
            batch = batch.append_column(name, pa.nulls(batch.num_rows))
        batch = rejects.remove(batch, batch[name].is_null(), name, f"it is a tombstone, {MISSING}")
    return batch
