"""Merges incoming rows into stored rows in flat memory.

deltalake's own merge is a hash join, which holds its input in memory and fails under `max_spill_size` instead of
spilling. Here both sides are partitioned on disk by ranges of the key, and joined one partition at a time.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import reduce
from itertools import pairwise
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.normalize.spool import scratch_file

PARTITION_BYTES = 8 << 20
_SAMPLES_PER_PARTITION = 32


class Outcome(Enum):
    INSERTED = auto()
    UPDATED = auto()
    UNCHANGED = auto()
    # A stored row that no incoming row matches is deleted or kept.
    DELETED = auto()
    KEPT = auto()


class KeyRange(NamedTuple):
    """The lowest and the highest value of the key's first column. Only integers without nulls have a range."""

    low: int
    high: int


class ExternalMerge:
    """Call `add_incoming`, then `add_stored`, and then `compare` or `batches`.

    :param incoming_schema: The columns of the incoming rows.
    :param stored_only: The columns that only the stored rows have. An updated row keeps its values in them.
    """

    def __init__(
        self,
        incoming_schema: pa.Schema,
        stored_only: Sequence[pa.Field],
        key: Sequence[str],
        *,
        deletes_missing: bool = False,
    ) -> None:
        self.schema = pa.schema([*incoming_schema, *(field.with_nullable(True) for field in stored_only)])
        self._if_missing = Outcome.DELETED if deletes_missing else Outcome.KEPT
        self._incoming_names = set(incoming_schema.names)
        self._key = list(key)
        self._bounds = self._keys(self.schema.empty_table())  # The lowest key of each partition but the first.
        self._unpartitioned = _PartitionFile(self.schema)
        self._incoming = _PartitionFile(self.schema)
        self._stored = _PartitionFile(self.schema)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        for file in (self._unpartitioned, self._incoming, self._stored):
            file.close()

    def add_incoming(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Add all incoming rows, whose keys must be unique. A sample of them decides the partitions' bounds."""
        samples = []
        for rows in map(self._with_all_columns, _rechunked(batches)):
            positions = [len(rows) * step // _SAMPLES_PER_PARTITION for step in range(_SAMPLES_PER_PARTITION)]
            samples.append(self._keys(rows).take(positions))
            self._unpartitioned.write(0, rows)
        keys = pa.concat_tables(samples)
        self._bounds = keys.take(_sort_indices(keys)[_SAMPLES_PER_PARTITION::_SAMPLES_PER_PARTITION])
        self._partition(self._unpartitioned.read(0), self._incoming)

    def add_stored(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._partition(batches, self._stored)

    def incoming_range(self) -> KeyRange | None:
        return self._range_of(_rechunked(self._unpartitioned.read(0)))

    def compare(self) -> tuple[Counter[Outcome], KeyRange | None]:
        """Return how many rows have each outcome, and the range of those that change."""
        counts: Counter[Outcome] = Counter()
        extremes = []
        for outcome, rows in self._outcomes():
            counts[outcome] += len(rows)
            if outcome not in (Outcome.KEPT, Outcome.UNCHANGED):
                extremes.append(self._range_of([rows]))
        return counts, _spanning(extremes)

    def batches(self, within: KeyRange | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the rows that the table is to hold."""
        for outcome, rows in self._outcomes():
            if outcome is Outcome.DELETED:
                continue
            if within:
                first = rows[self._key[0]]
                rows = rows.filter(pc.and_(pc.greater_equal(first, within.low), pc.less_equal(first, within.high)))
            yield from rows.to_batches()

    def _range_of(self, tables: Iterable[pa.Table]) -> KeyRange | None:
        columns = (rows[self._key[0]] for rows in tables)
        return _spanning(
            KeyRange(pc.min(first).as_py(), pc.max(first).as_py())
            if pa.types.is_integer(first.type) and not first.null_count
            else None
            for first in columns
        )

    def _outcomes(self) -> Iterator[tuple[Outcome, pa.Table]]:
        for partition in range(len(self._bounds) + 1):
            yield from ((outcome, rows) for outcome, rows in self._merge_partition(partition) if len(rows))
            pa.default_memory_pool().release_unused()  # Otherwise what the writer's threads have freed piles up.

    def _merge_partition(self, partition: int) -> Iterator[tuple[Outcome, pa.Table]]:
        incoming = pa.Table.from_batches(self._incoming.read(partition), self.schema).combine_chunks()
        incoming_keys = self._keys(incoming).append_column("incoming", pa.arange(0, len(incoming)))
        is_new = pa.repeat(True, len(incoming))
        for stored in _rechunked(self._stored.read(partition)):
            stored_keys = self._keys(stored).append_column("stored", pa.arange(0, len(stored)))
            pairs = stored_keys.join(
                incoming_keys, self._bounds.column_names, join_type="left outer", use_threads=False
            )
            yield self._if_missing, stored.take(pairs.filter(pairs["incoming"].is_null())["stored"])
            matches = pairs.drop_null()
            before = stored.take(matches["stored"])
            after = self._updated(before, incoming.take(matches["incoming"]))
            is_same = reduce(pc.and_, (_same_values(before[name], after[name]) for name in self._incoming_names))
            yield Outcome.UNCHANGED, after.filter(is_same)
            yield Outcome.UPDATED, after.filter(pc.invert(is_same))
            is_new = pc.and_not(is_new, pc.is_in(incoming_keys["incoming"], matches["incoming"]))
        yield Outcome.INSERTED, incoming.filter(is_new)

    def _updated(self, stored: pa.Table, incoming: pa.Table) -> pa.Table:
        columns = [incoming[name] if name in self._incoming_names else stored[name] for name in self.schema.names]
        return pa.table(columns, self.schema)

    def _partition(self, batches: Iterable[pa.RecordBatch], file: "_PartitionFile") -> None:
        bounds = len(self._bounds)
        for rows in map(self._with_all_columns, _rechunked(batches)):
            # When the bounds are sorted together with the rows, each lands where its partition begins.
            order = _sort_indices(pa.concat_tables([self._bounds, self._keys(rows)]))
            bound_positions = pc.indices_nonzero(pc.less(order, bounds)).to_pylist()
            for partition, (bound, next_bound) in enumerate(pairwise([-1, *bound_positions, len(order)])):
                if next_bound > bound + 1:
                    file.write(partition, rows.take(pc.subtract(order[bound + 1 : next_bound], bounds)))

    def _keys(self, rows: pa.Table) -> pa.Table:
        """Return the key's columns under plain names, since Arrow would read a name with a dot as a path."""
        return rows.select(self._key).rename_columns([f"key{position}" for position in range(len(self._key))])

    def _with_all_columns(self, rows: pa.Table) -> pa.Table:
        names = set(rows.column_names)
        columns = [rows[each.name] if each.name in names else pa.nulls(len(rows), each.type) for each in self.schema]
        return pa.table(columns, names=self.schema.names).cast(self.schema).combine_chunks()


class _PartitionFile:
    """A scratch file that holds the batches of many partitions."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._file = scratch_file()
        self._extents: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def write(self, partition: int, rows: pa.Table) -> None:
        for batch in rows.to_batches():
            start = self._file.seek(0, os.SEEK_END)
            size = self._file.write(batch.serialize())
            self._extents[partition].append((start, size))

    def read(self, partition: int) -> Iterator[pa.RecordBatch]:
        for start, size in self._extents[partition]:
            self._file.seek(start)
            yield pa.ipc.read_record_batch(self._file.read(size), self._schema)

    def close(self) -> None:
        self._file.close()


def _spanning(ranges: Iterable[KeyRange | None]) -> KeyRange | None:
    """Return the range that covers them all, or None if one of them is unknown."""
    listed = list(ranges)
    known = [each for each in listed if each]
    if not known or len(known) < len(listed):
        return None
    return KeyRange(min(each.low for each in known), max(each.high for each in known))


def _same_values(before: pa.ChunkedArray, after: pa.ChunkedArray) -> pa.ChunkedArray:
    both_null = pc.and_(before.is_null(), after.is_null())
    if pa.types.is_nested(before.type):  # Another program made the column, and only nulls are published to it.
        return both_null
    is_equal = pc.equal(before, after)
    if pa.types.is_floating(before.type):
        is_equal = pc.or_(is_equal, pc.and_(pc.is_nan(before), pc.is_nan(after)))
    return pc.coalesce(is_equal, both_null)


def _sort_indices(keys: pa.Table) -> pa.Array:
    """The sort is stable, so equal keys keep their order."""
    return pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).cast(pa.int64())


def _rechunked(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield the rows in tables of about a partition's size."""
    pending, size = [], 0
    for batch in batches:
        pending.append(batch)
        size += batch.nbytes
        if size >= PARTITION_BYTES:
            yield pa.Table.from_batches(pending)
            pending, size = [], 0
    if pending:
        yield pa.Table.from_batches(pending)
