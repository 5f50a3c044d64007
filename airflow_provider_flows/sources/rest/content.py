"""The rows that the readers of formats find in one response. Those of a large response wait on disk."""

from __future__ import annotations

import weakref
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TypeAlias

import pyarrow as pa
from msgspec import Raw

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.formats.base import NumberedBatch, as_array, number_in
from airflow_provider_flows.formats.exact_json import encode
from airflow_provider_flows.formats.rows import as_json_records
from airflow_provider_flows.http.deadlines import MEGABYTE
from airflow_provider_flows.normalize.batches import BadRow, Records
from airflow_provider_flows.normalize.conversion import array_of, to_numpy
from airflow_provider_flows.normalize.naming import Path
from airflow_provider_flows.normalize.spool import SourceSpool

Batch: TypeAlias = Records | pa.Table | BadRow

HELD_BYTES = 4 * MEGABYTE
_MOST_WAITING = 50_000


class HeldRows:
    """Batches in memory, in the order of their rows. The page loop's guards see each row as JSON."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self._batches = list(batches)
        self.count = sum(map(row_count, self._batches))

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._batches)

    @cached_property
    def _as_json(self) -> list[Records | BadRow]:
        return [as_json_records(batch) if isinstance(batch, pa.Table) else batch for batch in self._batches]

    @property
    def rows(self) -> list[Raw]:
        """Every row. One that could not be read counts too, since it takes up an offset."""
        parts = (each.items if isinstance(each, Records) else [encode(each.record)] for each in self._as_json)
        return list(map(Raw, chain.from_iterable(parts)))

    @property
    def records(self) -> list[Raw]:
        return list(map(Raw, chain.from_iterable(each.items for each in self._as_json if isinstance(each, Records))))

    @property
    def types(self) -> Mapping[Path, str]:
        return dict(
            chain.from_iterable((each.types or {}).items() for each in self._as_json if isinstance(each, Records))
        )

    def take(self, indexes: Sequence[int]) -> HeldRows:
        """Return the rows at these ascending indexes."""
        batches, start = [], 0
        for batch in self._batches:
            end = start + row_count(batch)
            own = [index - start for index in indexes[bisect_left(indexes, start) : bisect_left(indexes, end)]]
            if own:
                batches.append(take_rows(batch, own))
            start = end
        return HeldRows(batches)


class StoredRows:
    """Batches in a temporary file.

    :param limit_mb: The most that `held` brings into memory.
    """

    def __init__(self, batches: Iterable[Batch], label: str, limit_mb: float) -> None:
        self.count = 0
        self._label = label
        self._limit_mb = limit_mb
        self._batches = SourceSpool[Batch]()
        weakref.finalize(self, self._batches.close)  # A page that was fetched ahead may never be read.
        self._size = 0
        edges: list[Raw] = []
        for batch in batches:
            if rows := row_count(batch):
                first, last = HeldRows([take_rows(batch, [0]), take_rows(batch, [rows - 1])]).rows
                edges = [edges[0] if edges else first, last]
            self.count += rows
            self._size += _size(batch)
            self._batches.add(batch)
        #: One row that stands for them all, by which the guards know a page that comes twice.
        self.summary = Raw(encode([self.count, *edges]))

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._batches)

    def held(self) -> HeldRows:
        if self._size > self._limit_mb * MEGABYTE:
            raise ConfigError(
                f"{self._label} has more than {self._limit_mb:g} MB of rows in one response, and the paginator, "
                "`records` or `fail_when` needs them all at once. Ask for smaller pages, or raise the connection's "
                "`max_reply_mb`."
            )
        return HeldRows(self)


def collect(read: Iterable[NumberedBatch | BadRow], label: str, limit_mb: float) -> HeldRows | StoredRows:
    """Read to the end, so that a response which is cut short fails before any of its rows is passed on."""
    batches, first, size = _in_order(read), [], 0
    for batch in batches:
        first.append(batch)
        size += _size(batch)
        if size > HELD_BYTES:
            return StoredRows(chain(first, batches), label, limit_mb)
    return HeldRows(first)


def row_count(batch: Batch) -> int:
    if isinstance(batch, BadRow):
        return 1
    return len(batch.items if isinstance(batch, Records) else batch)


def take_rows(batch: Batch, indexes: Sequence[int]) -> Batch:
    if isinstance(batch, BadRow) or len(indexes) == row_count(batch):
        return batch
    if isinstance(batch, Records):
        extra = None if batch.extra_columns is None else take_rows(batch.extra_columns, indexes)
        return replace(batch, items=[batch.items[index] for index in indexes], extra_columns=extra)
    return batch.take(array_of(indexes, int))


def _size(batch: Batch) -> int:
    """Estimate the memory that a batch takes once each row is an object of its own."""
    if isinstance(batch, BadRow):
        return len(batch.reason) + len(batch.record or "")
    return 64 * row_count(batch) + (sum(map(len, batch.items)) if isinstance(batch, Records) else int(batch.nbytes))


def _in_order(read: Iterable[NumberedBatch | BadRow]) -> Iterator[Batch]:
    """A reader gives a block's bad rows before its good ones. This puts each back in its place."""
    waiting: list[BadRow] = []
    for batch in read:
        if isinstance(batch, BadRow):
            if len(waiting) == _MOST_WAITING:  # So many do not fit a page that is held, whose order alone matters.
                yield waiting.pop()
            waiting.append(batch)
        elif waiting:
            numbers, start = to_numpy(as_array(batch.numbers)), 0
            for row in waiting:
                end = max(int(numbers.searchsorted(number_in(row.position))), start)
                yield from (take_rows(batch.rows, range(start, end)), row)
                start = end
            yield take_rows(batch.rows, range(start, len(numbers)))
            waiting = []
        else:
            yield batch.rows
    yield from waiting
