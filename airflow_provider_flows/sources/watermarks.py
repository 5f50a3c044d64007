"""Incremental loads: where a run starts, and how far its watermarks may move when its rows commit. It does no I/O.

A watermark is a value of the cursor below which every row has been loaded. With `for_each`, each parent has its own.
It is not always the highest value read, because a row can change after its page was served, or commit after a later
row did. Each rule in `Watermarks._next_entry` gives a value that is safe even then, and the highest of these is saved.
"""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from typing import Self

from airflow_provider_flows.errors import ConfigError, DataError, TransientError
from airflow_provider_flows.incremental import (
    EPOCH,
    UNIX_UNITS,
    Incremental,
    Watermark,
    as_timedelta,
    format_watermark,
    has_offset,
    is_counter,
    parse_watermark,
    to_instant,
)
from airflow_provider_flows.log import quote_value
from airflow_provider_flows.sources.base import LoadedRows
from airflow_provider_flows.sources.cursor_scan import CursorScan, ParentKey, latest_of
from airflow_provider_flows.sources.windows import MAX_UTC_OFFSET, Bound, SourceClock, Window, iso_text, shifted
from airflow_provider_flows.state.coverage import Coverage, Range
from airflow_provider_flows.state.source_state import SourceState, StateEntry, StateKey

log = logging.getLogger(__name__)

# A value that is this much older than a read was not written during it, whatever the source's time zone.
_SETTLED_AFTER = timedelta(days=1)
# A source's clock may be this far behind the worker's.
_CLOCK_SKEW = timedelta(minutes=5)
_BEGINNING = datetime(1900, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class IncrementalRun:
    """`incremental` as it applies to one run, with its templates rendered.

    :param backfill: The data interval of a backfill run. Any other run has None.
    :param filters: Text that stands for the load's `Filter` steps. A row that one left out lies behind the watermark,
        so another filter needs a watermark of its own.
    :param key: The key columns of the load.
    :param replaces_range: Whether the rows take the place of those stored for the range, since they have no key.
    """

    incremental: Incremental
    backfill: tuple[datetime, datetime] | None = None
    filters: str = ""
    key: Sequence[str] = ()
    replaces_range: bool = False

    def state_key(self, request: str, origin: str) -> StateKey:
        """`request` stands for what is asked apart from the window, and `origin` for the server that is asked."""
        incremental = self.incremental
        identity = json.dumps([request + self.filters, incremental.cursor, incremental.param])
        return StateKey(identity, label=incremental.cursor, context=origin)


@dataclass(frozen=True)
class OpenTransactions:
    """The transactions of a source database that may yet commit rows behind those that are being read.

    :param oldest: The age of the oldest one whose start is known.
    :param writers: The ids of those that have written to the tables being read.
    :param hides_starts: Whether the database does not show when one of the writers began.
    """

    oldest: timedelta = timedelta(0)
    writers: frozenset[str] = frozenset()
    hides_starts: bool = False


@dataclass(frozen=True)
class _Entry:
    """What is saved for one parent.

    :param watermark: None means that the next run starts at the beginning.
    :param pending: A higher value that was read and is not safe yet. A later read that begins after all of `writers`
        have ended makes it safe, since it finds every row below it that this read missed.
    :param example: The latest time as the source wrote it.
    :param read_in_full: When the last read of all rows began.
    :param resync: Is set by `airflow flows reset --resync`, to a text that differs each time.
    """

    watermark: Watermark | None = None
    pending: Watermark | None = None
    writers: frozenset[str] = frozenset()
    example: str | None = None
    read_in_full: str | None = None
    resync: str | None = None

    @classmethod
    def parse(cls, saved: StateEntry) -> Self:
        pending = saved.details.get("pending")
        return cls(
            parse_watermark(saved.position) if saved.position else None,
            parse_watermark(pending) if pending else None,
            frozenset(saved.details.get("writers", "").split()),
            *map(saved.details.get, ("example", "read_in_full", "resync")),
        )

    def serialize(self) -> StateEntry:
        details = {
            "pending": format_watermark(self.pending),
            "writers": " ".join(sorted(self.writers)),
            "example": self.example,
        }
        details |= {"read_in_full": self.read_in_full, "resync": self.resync}
        return StateEntry(format_watermark(self.watermark), {name: text for name, text in details.items() if text})


class Watermarks:
    """The watermarks of one read. Create it before the first request.

    A source that may need several responses tells `cursor_scan` of each, and lets it scan the rows.

    :param parent_columns: The stored columns that tell parents apart, if each has a watermark of its own.
    :param default_lookback: The lookback of a cursor that holds times, if `Incremental` has none.
    :param example: A value of the cursor's kind, for as long as none has been read.
    :param began: When the first try of a resumed read began.
    """

    def __init__(
        self,
        run: IncrementalRun,
        state: SourceState,
        parent_columns: Sequence[str] = (),
        *,
        default_lookback: timedelta = timedelta(0),
        example: Watermark | None = None,
        began: datetime | None = None,
    ) -> None:
        self.incremental = run.incremental
        self.cursor_scan = CursorScan(run.incremental.cursor)
        self._run = run
        self._parent_columns = parent_columns
        self._default_lookback = default_lookback
        self._began = began or datetime.now(UTC)
        self._open = OpenTransactions()
        self._parents_read: set[ParentKey] = set()
        self._saved = {parent: _Entry.parse(saved) for parent, saved in state.items()}
        self._saved_value = _any_value(self._saved.values())
        self._example_text = latest_of(*{entry.example for entry in self._saved.values()})
        # Any value of the cursor shows of what kind they all are.
        self._example = self._saved_value if self._saved else example or self._start_as_example()
        self._check_kind(self._example)
        log.info("%s", self._description())

    @property
    def is_counter(self) -> bool:
        return is_counter(self._example)

    def windows(self, parent: ParentKey = ()) -> Iterator[Window]:
        """Yield the windows to read, in order. With the format `iso`, their bounds are dates, times or numbers."""
        self._parents_read.add(parent)
        yield from self._cut(*self._run.backfill or (self._first_asked(parent), self._last_asked(parent, self._began)))

    def text_windows(self, parent: ParentKey = ()) -> Iterator[Window]:
        """Yield the windows for a request, with times written as the source writes them."""
        return map(self._as_text_window, self.windows(parent))

    def may_lose_moved_rows(self, parent: ParentKey) -> bool:
        """Tell whether the read is a resync, which would delete a row that changes and moves to where it has read."""
        run = self._run
        is_cursor_fixed = run.replaces_range or self.incremental.cursor in run.key
        return not (run.backfill or is_cursor_fixed) and self._start(parent) != self._resumed_at(parent)

    def windows_of_changes(self, parent: ParentKey) -> Iterator[Window]:
        """Yield the text windows that hold every row which has changed since the read began."""
        end = self._last_asked(parent, datetime.now(UTC))
        return map(self._as_text_window, self._cut(self._resumed_at(parent), end))

    def beginning(self) -> Bound | None:
        """Return a start that is before every row, for a request that cannot leave it out."""
        return self._as_text(self._clock(None).bound(EPOCH if self.incremental.format in UNIX_UNITS else _BEGINNING))

    def whole_range(self, *, open_ended: bool) -> Window:
        """Return the windows joined into one. With `open_ended`, only a backfill has an end."""
        windows = list(self.windows())
        return Window(windows[0].start, None if open_ended and not self._run.backfill else windows[-1].end)

    def stay_behind(self, transactions: OpenTransactions) -> None:
        """Keep the watermark from passing the rows of these transactions. Call it just before the read."""
        self._open = transactions

    def coverage(self) -> Coverage:
        """Return what the read answers for: all rows in a resync, and without a key the range that it read."""
        run, columns, starts = self._run, tuple(self._parent_columns), self.cursor_scan.window_starts
        if run.backfill:
            parts = dict.fromkeys(self._parents_read if run.replaces_range else (), Range(*run.backfill))
            return Coverage(columns, parts, self.incremental, until=run.backfill[1], window_starts=starts)
        resynced = set(filter(self._is_resync, self._parents_read))
        parts = {
            parent: Range(self._start(parent)) for parent in (self._parents_read if run.replaces_range else resynced)
        }
        behind = {parent: Range(end=self._resumed_at(parent)) for parent in resynced & self._saved.keys()}
        is_resync = bool(behind if self._saved else resynced)
        return Coverage(columns, parts, self.incremental, is_resync, behind, window_starts=starts)

    def boundaries(self) -> Sequence[int]:
        """Without a key, only its window tells a row from its copy. See `Extract.boundaries`."""
        return self.cursor_scan.window_positions() if self._run.replaces_range else ()

    def next_state(self, current: SourceState, rows: LoadedRows) -> SourceState:
        """Return the entries that change. An overlapping run may have moved some watermarks further already."""
        if self._saved and not current and not self._run.backfill:
            raise TransientError(
                "The table was dropped or its watermark reset while this run was reading only the newest rows. "
                "Nothing was written. Run the task again."
            )
        highest = dict(sorted(self._highest_read(rows), key=lambda found: self._rank(found[1]))) if rows.count else {}
        value = next(iter(highest.values()), self._saved_value)
        self._check_kind(value)
        if self._run.backfill or value is None:
            return {}
        changed = {}
        for parent in {*highest, *self._parents_read}:
            entry = self._next_entry(parent, highest.get(parent), self._clock(value))
            stored = _Entry.parse(current[parent]) if parent in current else _Entry()
            entry = self._with_resync_details(parent, entry if self._is_progress(entry, stored) else stored, stored)
            if entry != stored and _any_value([entry]) is not None:
                changed[parent] = entry.serialize()
        self._log_changes(changed)
        return changed

    def _cut(self, start: Watermark | None, end: datetime) -> list[Window]:
        if self.is_counter or not isinstance(start, datetime | None):
            return [Window(start, None)]
        return self._clock(self._example).windows(start, end, ends_now=not self._run.backfill)

    def _is_resync(self, parent: ParentKey) -> bool:
        saved, interval = self._saved.get(parent, _Entry()), self.incremental.resync
        if saved.resync or interval is None:
            return bool(saved.resync)
        age = self._began - datetime.fromisoformat(saved.read_in_full) if saved.read_in_full else timedelta.max
        return max(age, timedelta(0)) >= as_timedelta(interval)

    def _with_resync_details(self, parent: ParentKey, entry: _Entry, stored: _Entry) -> _Entry:
        """A resync that was asked for while this run was reading is left to the next."""
        if parent in self._saved and not (parent in self._parents_read and self._is_resync(parent)):
            return replace(entry, read_in_full=stored.read_in_full, resync=stored.resync)
        is_served = stored.resync == self._saved.get(parent, _Entry()).resync
        return replace(entry, read_in_full=self._began.isoformat(), resync=None if is_served else stored.resync)

    def _first_asked(self, parent: ParentKey) -> Watermark | None:
        """Ask for a little more, or a source whose start is exclusive would seem to have lost the rows there."""
        start = self._start(parent)
        if start is None or not self._run.replaces_range or parent not in self._saved:
            return start
        if isinstance(start, date):
            return shifted(to_instant(start), -timedelta(seconds=1))
        return start - 1 if start >= 1 else start

    def _last_asked(self, parent: ParentKey, now: datetime) -> datetime:
        """A row that changes during a resync moves past the time at which that began, and must not seem gone."""
        margin = min(as_timedelta(self.incremental.window) or _SETTLED_AFTER, _SETTLED_AFTER)
        return now + margin if parent in self._saved and self._is_resync(parent) else now

    def _start(self, parent: ParentKey) -> Watermark | None:
        """Return where a run that is no backfill begins, as an instant or a counter."""
        resumed, first = self._resumed_at(parent), self.incremental.parsed_start()
        if resumed is None or not self._is_resync(parent):
            return resumed
        return None if first is None else min(resumed, self._comparable(first), key=self._rank)

    def _resumed_at(self, parent: ParentKey) -> Watermark | None:
        """Return where a run begins that is no resync either."""
        first, saved = self.incremental.parsed_start(), self._saved.get(parent, _Entry()).watermark
        if saved is None:
            return None if first is None else self._comparable(first)
        lookback = as_timedelta(self.incremental.lookback)
        if self.incremental.lookback is None and isinstance(saved, datetime):
            lookback = self._default_lookback
        start: Watermark
        if isinstance(saved, date):
            start = shifted(to_instant(saved, self.incremental.zone), -lookback)
            if self._run.replaces_range and not isinstance(saved, datetime):
                start = self._comparable(start.date())  # The source gives whole days.
        else:
            start = saved - int(lookback.total_seconds())
        # Lookback does not reach behind the option `start`.
        if first is not None and self._rank(start) < self._rank(first) <= self._rank(saved):
            return self._comparable(first)
        return start

    def _next_entry(self, parent: ParentKey, highest: Watermark | None, clock: SourceClock) -> _Entry:
        saved = self._saved.get(parent, _Entry())
        example = saved.example if highest is None else latest_of(saved.example, self.cursor_scan.latest_time)
        is_pending_safe = saved.writers.isdisjoint(self._open.writers)
        safe = [saved.watermark, saved.pending if is_pending_safe else None]
        pending = self._safe_time(parent, highest, clock) if isinstance(highest, date) else highest
        if not self._may_hide_rows(highest, example):
            safe.append(self._safe_counter(parent, pending) if is_counter(highest) else pending)
            safe.append(self._end_of_whole_windows(parent, clock))
        watermark = self._highest(safe)
        if not is_pending_safe:
            return replace(saved, watermark=watermark, example=example)
        if self._highest([watermark, pending]) == watermark:
            return _Entry(watermark, example=example)
        return _Entry(watermark, pending, self._open.writers, example)

    def _may_hide_rows(self, highest: Watermark | None, example: str | None) -> bool:
        """Tell whether this read may have missed rows anywhere in its range, so that the next must read it again."""
        if self._saved and not self._example_text and example and " " in example and self.incremental.format == "iso":
            return True  # The watermark was sent with a T, which a source that compares text sorts after a space.
        if not self._open.writers:
            return False
        # The start of a transaction says where its rows lie only if the cursor follows the database's clock.
        return self._open.hides_starts or not isinstance(highest, date) or self._is_settled(highest)

    def _safe_time(self, parent: ParentKey, highest: date, clock: SourceClock) -> date:
        """A row that changed during the read is at most the read's duration behind the highest, in any time zone."""
        now, instant = datetime.now(UTC), to_instant(highest, self.incremental.zone)
        if self._is_settled(highest):
            if not isinstance(highest, datetime):
                return highest
            if self.cursor_scan.is_paginated(parent):  # The value may only look old, if the source's clock is slow.
                return clock.as_value(shifted(instant, self._began - now).replace(microsecond=0))
            return highest.astimezone(UTC) if has_offset(highest) else highest
        began = self._began - self._open.oldest
        # A value from the future says nothing about the source's clock.
        limit = began - clock.uncertainty if instant > now + MAX_UTC_OFFSET else began
        safe = max(min(instant - clock.elapsed(began, now), limit), began - _SETTLED_AFTER)
        return clock.as_value(safe.replace(microsecond=0))  # Many sources write whole seconds.

    def _is_settled(self, value: date) -> bool:
        return to_instant(value, self.incremental.zone) <= self._began - self._open.oldest - _SETTLED_AFTER

    def _safe_counter(self, parent: ParentKey, highest: Watermark | None) -> Watermark | None:
        """A row that changed after the first response has a higher value than any in that response."""
        scan = self.cursor_scan
        # A key never changes, so pages that are in its order miss no row.
        if not scan.is_paginated(parent) or (self.incremental.cursor in self._run.key and scan.is_ascending):
            return highest
        return scan.highest_in_first_response.get(parent)

    def _end_of_whole_windows(self, parent: ParentKey, clock: SourceClock) -> date | None:
        """A window that was read to its end is not read again, even if it had no rows."""
        length, start = as_timedelta(self.incremental.window), self._start(parent)
        if not length or parent not in self._parents_read:
            return None
        unfinished = (self._began - start) % length if isinstance(start, datetime) else length
        margin = _CLOCK_SKEW + clock.uncertainty + self._open.oldest
        return clock.as_value((self._began - max(unfinished, margin)).replace(microsecond=0))

    def _is_progress(self, entry: _Entry, stored: _Entry) -> bool:
        has_value = _any_value([entry]) is not None
        return has_value and entry != stored and self._highest([entry.watermark, stored.watermark]) == entry.watermark

    def _highest_read(self, rows: LoadedRows) -> Iterator[tuple[ParentKey, Watermark]]:
        cursor = self.incremental.cursor
        for name in (cursor, *self._parent_columns):
            if name not in rows.columns:
                raise ConfigError(
                    f"The incremental load needs the column {name!r}, and the rows have only: "
                    f"{', '.join(rows.columns)}. Options use the stored names, and steps must keep that column."
                )
        for parent, text in rows.highest(cursor, self.incremental.format, self._parent_columns):
            try:
                if text != "-infinity":
                    yield parent, self._began if text == "infinity" else self.incremental.parse(text)
            except ValueError:
                is_binary = text.startswith("\\x")  # SQL Server's rowversion is.
                hint = "Cast it to bigint in sql=" if is_binary else "Set `format`, or add a ToTimestamp step"
                raise DataError(
                    f"The cursor {cursor!r} has the value {quote_value(text)}, which is neither ISO 8601 nor what "
                    f"format={self.incremental.format!r} reads. {hint}."
                ) from None

    def _check_kind(self, value: Watermark | None) -> None:
        name = self.incremental.cursor
        known = self.incremental.parsed_start() if self._saved_value is None else self._saved_value
        if value is not None and known is not None and is_counter(value) != is_counter(known):
            raise ConfigError(
                f"The cursor {name!r} has the value {value}, which cannot be compared with {known}, where it started. "
                "For seconds since 1970, set format='unix' (or 'unix_ms')."
            )
        if not is_counter(value):
            return
        self.incremental.check_counter()
        if self._run.backfill:
            raise ConfigError(
                f"A backfill reads a data interval, and the cursor {name!r} is a plain number. Trigger the DAG "
                "instead, or set format='unix' (or 'unix_ms') if the number is a time."
            )

    def _start_as_example(self) -> Watermark | None:
        """A date, or a datetime without a zone, is how people write any start. It says nothing about the cursor."""
        start = self.incremental.parsed_start()
        is_written_time = isinstance(self.incremental.start, str) and isinstance(start, datetime)
        return start if is_written_time or has_offset(start) or is_counter(start) else None

    def _as_text_window(self, window: Window) -> Window:
        return Window(self._as_text(window.start), self._as_text(window.end, round_up=True))

    def _as_text(self, bound: Bound | None, *, round_up: bool = False) -> Bound | None:
        if not isinstance(bound, date):
            return bound
        example, start = self._example_text, self.incremental.start
        if not self._saved and isinstance(start, str) and not has_offset(self._example):
            example = start  # Until a value has been read, a local time is sent as the user wrote it.
        return iso_text(bound, example, round_up=round_up)

    def _clock(self, example: Watermark | None) -> SourceClock:
        return SourceClock(self.incremental, example if isinstance(example, date) else None)

    def _comparable(self, value: Watermark) -> Watermark:
        return to_instant(value, self.incremental.zone) if isinstance(value, date) else value

    def _rank(self, value: Watermark) -> tuple[bool, object]:
        return isinstance(value, date), self._comparable(value)

    def _highest(self, values: Sequence[Watermark | None]) -> Watermark | None:
        """Return the highest of the values that are not None. Of equal ones, the first wins."""
        return max((value for value in values if value is not None), key=self._rank, default=None)

    def _description(self) -> str:
        if self._run.backfill:
            interval = Window(*self._run.backfill)
            return f"This backfill run reads its data interval, {interval}, and leaves the watermark alone."
        if self._parent_columns:
            return f"{len(self._saved):,} parents go on from their watermarks, and any others from the start."
        saved = self._saved.get((), _Entry()).watermark
        state = "No watermark is saved yet" if saved is None else f"The watermark is {saved}"
        if self._saved and self._is_resync(()):
            state = "A resync is due"
        return f"{state}, so this run reads {Window(self._start(()), None)}, by {self.incremental.cursor!r}."

    def _log_changes(self, changed: SourceState) -> None:
        if self._parent_columns:
            log.info("%s watermarks move on.", f"{len(changed):,}")
        elif changed:
            log.info("The next run reads from %s.", changed[()].position or "the beginning")
        if any("writers" in entry.details for entry in changed.values()):
            log.info("The watermark waits for a transaction that is writing to the source's table.")


def _any_value(entries: Iterable[_Entry]) -> Watermark | None:
    values = (value for entry in entries for value in (entry.watermark, entry.pending) if value is not None)
    return next(values, None)
