"""Keeps a resync from deleting a row that moved to a page or a window which it had already read.

Such a row has changed, so it is in the range of an ordinary run. The resync reads that range once more at its end.
"""

from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from airflow_provider_flows.formats.rows import as_json_records
from airflow_provider_flows.normalize.batches import BadRow, Records
from airflow_provider_flows.sources.cursor_scan import ParentKey
from airflow_provider_flows.sources.rest.content import Batch, row_count, take_rows
from airflow_provider_flows.sources.rest.parents import Parent
from airflow_provider_flows.sources.rest.shifts import contains
from airflow_provider_flows.sources.rest.slices import Slice


class ReadRecords:
    """Holds eight bytes for each record of a resync, so that the last read adds only what it finds anew.

    :ivar parents: The parents that were resynced. Without `for_each` there is one, which is None.
    """

    def __init__(self) -> None:
        self.parents: dict[ParentKey, Parent | None] = {}
        self._hashes = array("q")
        self._is_sorted = False

    def noting(self, slice_: Slice, batches: Iterable[Batch]) -> Iterator[Batch]:
        self.parents[slice_.parent_key] = slice_.parent
        for batch in batches:
            self._hashes.fromlist(_hashes(slice_, batch))
            yield batch

    def unread(self, slice_: Slice, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the other records."""
        known = np.frombuffer(self._hashes, np.int64)
        if not self._is_sorted:
            known.sort()
            self._is_sorted = True
        for batch in batches:
            if hashes := _hashes(slice_, batch):
                is_read = contains(known, hashes) if len(known) else np.zeros(len(hashes), bool)
                if unread := np.flatnonzero(~is_read).tolist():
                    yield take_rows(batch, unread)


def _hashes(slice_: Slice, batch: Batch) -> list[int]:
    """A bad row has none. It was counted once, or else the next run reads it."""
    if isinstance(batch, BadRow) or not row_count(batch):
        return []
    records = batch if isinstance(batch, Records) else as_json_records(batch)
    return [hash((slice_.parent_key, record)) for record in map(bytes, records.items)]
