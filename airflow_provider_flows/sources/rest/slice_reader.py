"""Reads the pages of one slice: from the start, or from where the checkpoint of an earlier try says."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import NamedTuple, cast

import msgspec

from airflow_provider_flows.errors import TransientError
from airflow_provider_flows.http.retry import RequestFailed, RequestRefused
from airflow_provider_flows.http.throttling import LongWait
from airflow_provider_flows.sources.rest.content import Batch
from airflow_provider_flows.sources.rest.newest_first import CursorField, Descent, NewestFirst
from airflow_provider_flows.sources.rest.page import Page
from airflow_provider_flows.sources.rest.pagination import LoopOptions, PageLoop
from airflow_provider_flows.sources.rest.paginators import StandardLinks
from airflow_provider_flows.sources.rest.position import Bookmark
from airflow_provider_flows.sources.rest.response import PageReader
from airflow_provider_flows.sources.rest.shifts import SourceShifted
from airflow_provider_flows.sources.rest.slices import Slice
from airflow_provider_flows.state.checkpoint import Checkpoint


class Step(NamedTuple):
    """What one response brought. A step without a `status` only moves the position.

    :param batches: Is given the number of records before it. Call it once, and in the order of the steps.
    :param total: The number of all rows, if the API announces it.
    """

    status: int | None
    records: int
    batches: Callable[[int], Iterable[Batch]]
    total: int | None = None


class _Position(NamedTuple):
    """What a checkpoint holds after a step. A slice that is finished has no bookmark."""

    status: int | None
    records: int
    bookmark: Bookmark | None
    descent: Descent | None


class SliceReader:
    """Iterating it fetches pages, which any thread may do. Their batches are made by the thread that takes the steps.

    :param is_only_slice: Whether the whole read has to start over if this slice does.
    :param cursor: The cursor of a feed that is read newest first.
    :param on_last_page: Is shown the last page, unless an earlier try has read it.
    """

    def __init__(
        self,
        slice_: Slice,
        reader: PageReader,
        options: LoopOptions,
        checkpoint: Checkpoint,
        *,
        is_only_slice: bool,
        cursor: CursorField | None,
        on_last_page: Callable[[Page], None] | None = None,
    ) -> None:
        self._slice = slice_
        self._reader = reader
        self._options = options
        self._cursor = cursor
        self._on_last_page = on_last_page
        self._is_recorded = checkpoint.is_open
        name = json.dumps([slice_.name or slice_.request.to_plain(), slice_.parent and dict(slice_.parent.texts)])
        self._part = checkpoint.part(name, is_whole_read=is_only_slice)

    def __iter__(self) -> Iterator[Iterable[Step]]:
        """Yield each new step alone, and those of earlier tries together."""
        try:
            new_steps = None if self._part.position is None else self._resumed_steps()
            if new_steps is None:
                new_steps = self._steps(self._started_loop(), descent=None)
            else:
                yield self._saved_steps()
            for step in new_steps:
                yield [step]
        except SourceShifted:
            self._part.forget()
            raise

    def _loop(self) -> PageLoop:
        paginator = self._reader.endpoint.paginate or StandardLinks()
        return PageLoop(paginator, self._reader, self._slice.request, self._options)

    def _started_loop(self) -> PageLoop:
        loop = self._loop()
        loop.start()
        return loop

    def _steps(self, loop: PageLoop, descent: Descent | None) -> Iterator[Step]:
        order = NewestFirst(self._cursor, self._slice.window, descent) if self._cursor else None
        with closing(loop.pages()) as pages:
            for page in pages:
                # The pages that are read again for inserted rows come out of turn.
                if order and loop.is_between_pages:
                    order.follow(self._batches(page, 0), page.label)
                is_last = loop.is_finished
                if order and order.has_passed_start and not is_last:
                    loop.finish_early()
                    is_last = True
                if is_last and self._on_last_page:
                    self._on_last_page(page)
                position = None
                if self._is_recorded and loop.is_between_pages:
                    bookmark = None if is_last else loop.bookmark()
                    position = _Position(page.status, page.record_count, bookmark, order.descent if order else None)
                yield self._step(page, position, order, loop.position.highest_total)
                if loop.is_between_pages:
                    self._reader.client.limiter.note_progress()
                if is_last:
                    return
        yield Step(None, 0, lambda _: self._part.record((), _Position(None, 0, None, None)))
        self._reader.client.limiter.note_progress()

    def _step(self, page: Page, position: _Position | None, order: NewestFirst | None, total: int | None) -> Step:
        def batches(records_before: int) -> Iterable[Batch]:
            found = self._batches(page, records_before)
            return self._part.record(order.within_range(found) if order else found, position, page.record_count)

        return Step(page.status, page.record_count, batches, total)

    def _batches(self, page: Page, records_before: int) -> Iterable[Batch]:
        parent = self._slice.parent
        return self._reader.batches(page, parent.columns if parent else None, records_before)

    # Going on from a checkpoint

    def _saved_steps(self) -> Iterator[Step]:
        for batches, saved in self._part.replay():
            position = msgspec.convert(saved, _Position)
            yield Step(position.status, position.records, _regardless(cast("Iterable[Batch]", batches)))

    def _resumed_steps(self) -> Iterator[Step] | None:
        """Return the steps after the saved ones, or None if the slice starts over. The first is fetched at once."""
        last = msgspec.convert(self._part.position, _Position)
        if last.bookmark is None:
            return iter(())
        loop = self._loop()
        try:
            loop.resume(filter(None, (msgspec.convert(saved, _Position).bookmark for _, saved in self._part.replay())))
        except (TransientError, RequestRefused) as error:
            if isinstance(error, LongWait) or (isinstance(error, RequestFailed) and error.without_effect):
                raise
            self._start_over(error)
            return None
        as_checked = _Position(None, 0, loop.bookmark(with_rows=True), last.descent)
        if last.bookmark.last_rows:
            self._part.keep(as_checked._replace(bookmark=loop.bookmark()))
        self._reader.client.limiter.note_progress()
        steps = self._steps(loop, last.descent)
        try:
            return chain([next(steps)], steps)
        except LongWait:
            # Otherwise a quota of one request would be spent on that check each time.
            self._part.keep(as_checked)
            raise
        except (SourceShifted, RequestRefused) as error:
            self._start_over(error)
            return None

    def _start_over(self, cause: Exception) -> None:
        reason = str(cause)
        if not isinstance(cause, SourceShifted):
            self._started_loop()  # If this fails too, the API is at fault and not the position, which is then kept.
            reason = f"the source refuses its position: {cause}"
        self._part = self._part.start_over(reason)


def _regardless(batches: Iterable[Batch]) -> Callable[[int], Iterable[Batch]]:
    return lambda _: batches
