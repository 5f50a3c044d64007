"""Finds out from a load's spooled rows what the stored ones cannot tell about the cursor.

The spool still has each value's source text, and knows in which response each row came.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.incremental import NUMBER, parse_watermark, to_instant
from airflow_provider_flows.normalize.arrow import as_text, known_type, only_matching
from airflow_provider_flows.normalize.batches import POSITION
from airflow_provider_flows.normalize.conversion import from_numpy, to_numpy
from airflow_provider_flows.normalize.normalizer import NormalizedTable
from airflow_provider_flows.normalize.spool import Spool
from airflow_provider_flows.sources.windows import Window

# The values that a row of `for_each` put into the request. It is empty without `for_each`.
ParentKey = tuple[str, ...]

_TIME_TYPES = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in ("UTC", None)]


class CursorScan:
    """Call `count_response` during the read, and `scan` after it."""

    def __init__(self, cursor: str) -> None:
        self._cursor = cursor
        self._rows_read = 0
        self._responses: Counter[ParentKey] = Counter()
        self._first_responses: dict[ParentKey, range] = {}
        self._last_counter = -np.inf
        self._windows: dict[Window, int] = {}
        self._window_changes: list[tuple[int, int]] = []
        self._rows_in_windows = 0
        # These are the findings.
        self.window_starts: list[tuple[int, int]] = []  # See `Coverage.window_starts`.
        self.latest_time: str | None = None  # The latest ISO 8601 time, as the source wrote it.
        self.highest_in_first_response: dict[ParentKey, Decimal] = {}
        self.is_ascending = True  # Whether the counters came in their own order.

    def count_response(self, parent: ParentKey, rows: int) -> None:
        """Note a response and its number of rows, in the order in which the source yields them."""
        self._responses[parent] += 1
        self._first_responses.setdefault(parent, range(self._rows_read, self._rows_read + rows))
        self._rows_read += rows

    def count_window(self, window: Window, rows: int) -> None:
        """Note for which window the next rows were read."""
        number = self._windows.setdefault(window, len(self._windows))
        if rows and (not self._window_changes or self._window_changes[-1][1] != number):
            self._window_changes.append((self._rows_in_windows, number))
        self._rows_in_windows += rows

    def window_positions(self) -> list[int]:
        """Return each place in the source at which another window's rows begin."""
        return [position for position, _ in self._window_changes[1:]]

    def is_paginated(self, parent: ParentKey) -> bool:
        return self._responses[parent] > 1

    def scan(self, table: NormalizedTable) -> None:
        column = next((column for column, name in table.columns.items() if name == self._cursor), None)
        paginated = [(parent, rows) for parent, rows in self._first_responses.items() if self.is_paginated(parent)]
        self._locate_windows(table)
        for batch in table.spool:
            if column not in batch.column_names or batch[column].null_count == batch.num_rows:
                continue
            text = as_text(batch[column])
            if not known_type(batch.field(column)):
                self.latest_time = latest_of(self.latest_time, _latest_time(text))
            counters = only_matching(text, NUMBER) if paginated else None
            if counters is not None and counters.null_count < len(counters):
                self._note_order(counters)
                self._note_first_responses(counters, to_numpy(batch[POSITION]), paginated)

    def _locate_windows(self, table: NormalizedTable) -> None:
        if len(self._window_changes) > 1:
            positions, numbers = zip(*self._window_changes, strict=True)
            starts = count_before(np.array(positions), table.spool).to_pylist()
            self.window_starts = list(zip(starts, numbers, strict=True))

    def _note_order(self, counters: pa.Array) -> None:
        numbers = to_numpy(counters.drop_null().cast(pa.float64()))
        if np.any(np.diff(numbers, prepend=self._last_counter) < 0):
            self.is_ascending = False
        self._last_counter = numbers[-1]

    def _note_first_responses(
        self, counters: pa.Array, positions: np.ndarray, responses: list[tuple[ParentKey, range]]
    ) -> None:
        if np.any(np.diff(positions) <= 0):
            return  # A step has dropped or added rows, so their positions are only approximate.
        for parent, rows in responses:
            if rows.stop <= positions[0] or rows.start > positions[-1]:
                continue
            first, last = np.searchsorted(positions, [rows.start, rows.stop])
            values = [Decimal(text) for text in counters[first:last].drop_null().to_pylist()]
            if values:
                earlier = self.highest_in_first_response.get(parent, values[0])
                self.highest_in_first_response[parent] = max(earlier, *values)


def _latest_time(text: pa.Array) -> str | None:
    """Return the text of the latest value, if all are ISO 8601 times of one kind."""
    for type_ in _TIME_TYPES:
        with suppress(pa.ArrowInvalid):
            times = text.cast(type_)
            return str(text[pc.index(times, pc.max(times)).as_py()].as_py())
    return None


def latest_of(*texts: str | None) -> str | None:
    """Return that of the texts which is the latest ISO 8601 time. Any other text is ignored."""
    times = {}
    for text in filter(None, texts):
        with suppress(ValueError):
            value = parse_watermark(text)
            if isinstance(value, datetime):
                times[text] = to_instant(value)
    return max(times, key=times.__getitem__, default=None)


def split_at(batches: Iterable[pa.Table], positions: Sequence[int]) -> Iterator[pa.Table]:
    """Yield the same rows, with a new batch at each of these places in the source."""
    boundaries = np.array(positions, np.int64)
    for batch in batches:
        sections = np.searchsorted(boundaries, to_numpy(batch[POSITION]), side="right")
        for start, end in pairwise([0, *(np.flatnonzero(np.diff(sections)) + 1), batch.num_rows]):
            yield batch.slice(start, end - start)


def count_before(positions: np.ndarray, rows: Spool) -> pa.Array:
    """Return the number of rows that lie before each of these places in the source."""
    order = np.argsort(positions, kind="stable")
    ascending, passed = positions[order], np.zeros(len(positions) + 1, np.int64)
    for _, others in rows.column(POSITION):
        np.add.at(passed, np.searchsorted(ascending, to_numpy(others), side="right"), 1)
    return from_numpy(passed.cumsum()[np.argsort(order)])
