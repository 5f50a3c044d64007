"""The range that an incremental run reads, cut into windows. It does no I/O."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from airflow_provider_flows.warehouse.incremental import Incremental, Position, duration, moment


@dataclass(frozen=True)
class Span:
    """From `start`, inclusive, to `end`, exclusive. None is no bound.

    Times are of the same kind as the cursor's own: with an offset (then in UTC), without one, or days.
    """

    start: Position | None
    end: Position | None

    def __str__(self) -> str:
        return f"from {'the beginning' if self.start is None else self.start} to {self.end or 'the newest row'}"


def resumed(incremental: Incremental, saved: Position | None) -> Position | None:
    """Where a run that is no backfill begins. Lookback does not reach behind `start`."""
    first = incremental.first()
    if saved is None:
        return first
    back: Position
    if isinstance(saved, date):
        back = moment(saved) - duration(incremental.lookback)
    else:
        incremental.check_counter()
        back = saved - int(duration(incremental.lookback).total_seconds())
    if first is not None and rank(back) < rank(first) <= rank(saved):
        return first
    return back


def windows(incremental: Incremental, start: date | None, end: datetime, like: Position | None) -> Iterator[Span]:
    """At least one span. `like` is a value of the cursor, if one is known."""
    lower = None if start is None else moment(start)
    window = duration(incremental.window)
    while lower and window and lower + window < end:
        yield Span(shaped(lower, like), shaped(lower + window, like, round_up=True))
        lower += window
    yield Span(lower and shaped(lower, like), shaped(end, like, round_up=True))


def shaped(at: datetime, like: Position | None, *, round_up: bool = False) -> date:
    """A time in UTC, as a value of the same kind as `like`."""
    if isinstance(like, datetime):
        return at if like.tzinfo else at.replace(tzinfo=None)
    if isinstance(like, date):
        return (at + timedelta(days=1, microseconds=-1) * round_up).date()
    return at


def rank(position: Position) -> tuple[bool, object]:
    """Orders positions of any kind."""
    return (True, moment(position)) if isinstance(position, date) else (False, position)
