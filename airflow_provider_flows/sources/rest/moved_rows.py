"""Keeps a resync from deleting a row that moved to a page or a window which it had already read.

Such a row has changed, so it is in the range of an ordinary run. The resync reads that range once more at its end.
"""

from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from airflow_provider_flows.normalize.batches import BadRow, Records
from airflow_provider_flows.sources.cursor_scan import ParentKey
from airflow_provider_flows.sources.rest.content import Batch, take_rows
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
            if isinstance(batch, Records):
                self._hashes.fromlist(_hashes(slice_, batch))
            yield batch

    def unread(self, slice_: Slice, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the other records. A table's rows may come twice, and the load keeps one for each key."""
        known = np.frombuffer(self._hashes, np.int64)
        if not self._is_sorted:
            known.sort()
            self._is_sorted = True
        for batch in batches:
            if isinstance(batch, Records) and len(known):
                if unread := np.flatnonzero(~contains(known, _hashes(slice_, batch))).tolist():
                    yield take_rows(batch, unread)
            elif not isinstance(batch, BadRow):  # It was counted once, or else the next run reads it.
                yield batch


def _hashes(slice_: Slice, records: Records) -> list[int]:
    return [hash((slice_.parent_key, record)) for record in map(bytes, records.items)]
