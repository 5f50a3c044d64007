"""Turns the time range of an incremental run into the bounds that its source is sent.

The range is worked out in instants. A source has a clock and a notation of its own, and a bound that it reads as a
later time than was meant loses rows. So wherever its zone is unknown, the range is widened.
"""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from airflow_provider_flows.incremental import (
    EPOCH,
    MICROSECOND,
    UNIX_UNITS,
    Incremental,
    Watermark,
    as_timedelta,
    has_offset,
    parse_watermark,
    to_instant,
)

# One end of a range. It is a number or text where `Incremental.format` asks for that.
Bound = Watermark | str

MAX_UTC_OFFSET = timedelta(hours=14)
# Clocks change only on a quarter of an hour.
_QUARTER_HOUR = timedelta(minutes=15)
# A strftime format shows a time to one of these precisions.
_PRECISIONS = [timedelta(seconds=seconds) for seconds in (0.001, 1, 60, 3600, 86400, 31 * 86400, 366 * 86400)]
_ISO_LAYOUT = re.compile(r".{10}(?P<separator>.).{5}(?P<seconds>:\d\d)?(?:\.(?P<fraction>\d+))?(?P<offset>.*)")


@dataclass(frozen=True)
class Window:
    """A range from `start`, inclusive, to `end`, exclusive. None is no bound."""

    start: Bound | None
    end: Bound | None

    def __str__(self) -> str:
        return f"from {'the beginning' if self.start is None else self.start} to {self.end or 'the newest row'}"


class SourceClock:
    """Knows how one source writes times, and how it reads the bounds that it is sent.

    :param example: A value of the cursor, if one is known. It shows whether the values are dates or have an offset.
    """

    def __init__(self, incremental: Incremental, example: date | None) -> None:
        self._format = incremental.format
        self._window = as_timedelta(incremental.window)
        self._zone = incremental.zone
        self._example = example
        if incremental.format == "iso":
            self._sends_offset = has_offset(example) if example else self._zone is None
        else:
            self._sends_offset = self._format in UNIX_UNITS or "%z" in self._format or incremental.format_says_utc

    @property
    def uncertainty(self) -> timedelta:
        """How far the time that a value shows may be from the instant that `to_instant` takes it for."""
        return timedelta(0) if self._zone or has_offset(self._example) else MAX_UTC_OFFSET

    def elapsed(self, start: datetime, end: datetime) -> timedelta:
        """Return how far the source's values can have moved on between two instants. Local clocks also jump ahead."""
        first, last = ((instant - EPOCH) // _QUARTER_HOUR for instant in (start, end))
        return end - start + (_longest_jump(first, last) if self.uncertainty and first < last else timedelta(0))

    def as_value(self, instant: datetime) -> date:
        """Return the instant as a value of the cursor's own kind."""
        if self._example is None or has_offset(self._example):
            return instant.astimezone(UTC)
        local = instant.astimezone(self._zone or UTC).replace(tzinfo=None)
        return local if isinstance(self._example, datetime) else local.date()

    def windows(self, start: datetime | None, end: datetime, *, ends_now: bool) -> list[Window]:
        """Cut the range into windows of at most `Incremental.window`. There is always one."""
        if self._zone is None:
            start, end = self._widen(start, end, ends_now=ends_now)
        lower, upper = start and self._on_clock(start, is_start=True), self._on_clock(end, is_start=False)
        windows = []
        while lower and self._window and lower + self._window < upper:
            windows.append(Window(self.bound(lower), self.bound(lower + self._window, round_up=True)))
            lower += self._window
        windows.append(Window(lower and self.bound(lower), self.bound(upper, round_up=True)))
        return list(dict.fromkeys(windows))  # A coarse format makes short windows alike.

    def _widen(self, start: datetime | None, end: datetime, *, ends_now: bool) -> tuple[datetime | None, datetime]:
        """Return a range that holds the given one in whichever zone the source is."""
        # If the values have an offset and the bounds have none, or the reverse, converting needs the source's zone.
        if self._example is not None and has_offset(self._example) != self._sends_offset:
            return start and shifted(start, -MAX_UTC_OFFSET), end + MAX_UTC_OFFSET
        if self._sends_offset or not ends_now:
            return start, end
        if start and isinstance(self._example, datetime):
            start = _before_clock_change(start)
        return start, end + MAX_UTC_OFFSET

    def _on_clock(self, instant: datetime, *, is_start: bool) -> datetime:
        """Return the time that the source is sent for the instant: in UTC, or without an offset in its own zone."""
        if self._sends_offset:
            return instant.astimezone(UTC)
        local = instant.astimezone(self._zone or UTC)
        # When clocks go back, later rows get earlier times. So a start in that hour moves to before it.
        repeated = to_instant(local.replace(fold=1)) - to_instant(local) if is_start else timedelta(0)
        return local.replace(tzinfo=None, fold=0) - repeated

    def bound(self, time: datetime, *, round_up: bool = False) -> Bound:
        """Put a time on the source's clock in its format. An end is rounded up, so that nothing is cut off."""
        if self._format != "iso":
            return _in_format_rounded_up(time, self._format) if round_up else _in_format(time, self._format)
        if self._example is None or isinstance(self._example, datetime):
            return time
        return (time + timedelta(days=1) - MICROSECOND).date() if round_up else time.date()


def shifted(time: datetime, change: timedelta) -> datetime:
    """Add a length of time, unless that leaves the calendar. Some sources write the year 1 for "never"."""
    try:
        return time + change
    except OverflowError:
        return time


def _before_clock_change(time: datetime) -> datetime:
    """Move a local time back by an hour if the clocks of any zone repeat or skip it, since its own zone is unknown."""
    if 4 <= time.hour < 22:  # Clocks change at night, and loading every zone takes a moment.
        return time
    is_changing = any(
        time.replace(tzinfo=zone, fold=0).utcoffset() != time.replace(tzinfo=zone, fold=1).utcoffset()
        for zone in _all_zones()
    )
    return time - timedelta(hours=1) if is_changing else time


@cache
def _longest_jump(first: int, last: int) -> timedelta:
    """Return by how much the clocks of any zone were put forward between two quarter hours, counted from 1970."""

    def offset(quarter: int, zone: ZoneInfo) -> timedelta:
        return (EPOCH + quarter * _QUARTER_HOUR).astimezone(zone).utcoffset() or timedelta(0)

    return max((offset(last, zone) - offset(first, zone) for zone in _all_zones()), default=timedelta(0))


@cache
def _all_zones() -> list[ZoneInfo]:
    return [ZoneInfo(name) for name in available_timezones()]


def _in_format(time: datetime, format_: str) -> str | int:
    return (time - EPOCH) // UNIX_UNITS[format_] if format_ in UNIX_UNITS else time.strftime(format_)


def _in_format_rounded_up(time: datetime, format_: str) -> str | int:
    rounded_down = _in_format(time, format_)
    if _in_format(time - MICROSECOND, format_) != rounded_down:
        return rounded_down
    later = (_in_format(time + precision, format_) for precision in _PRECISIONS)
    return next((each for each in later if each != rounded_down), rounded_down)


def iso_text(bound: date, example: str | None, *, round_up: bool = False) -> str:
    """Write a bound in the layout and offset of one of the source's own values, since it may compare them as text."""
    layout = _ISO_LAYOUT.fullmatch(example or "")
    value = parse_watermark(layout[0]) if layout else None
    if not (layout and isinstance(value, datetime) and isinstance(bound, datetime)):
        return bound.isoformat().replace("+00:00", "Z")
    if bound == value and not round_up:
        return layout[0]  # It may have more digits than a datetime holds.
    time = bound.astimezone(value.tzinfo) if value.tzinfo and bound.tzinfo else bound
    digits = len(layout["fraction"] or "")
    if round_up:
        precision = MICROSECOND * 10 ** max(6 - digits, 0) if layout["seconds"] else timedelta(minutes=1)
        time += -(to_instant(time) - EPOCH) % precision
    text = f"{time.date()}{layout['separator']}{time:%H:%M}"
    if layout["seconds"]:
        fraction = f"{time:%f}".rstrip("0").ljust(digits, "0")
        text += f":{time:%S}.{fraction}".removesuffix(".")
    return text + layout["offset"]
