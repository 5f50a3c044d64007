"""Paging by offset or by page number, whose requests can be guessed and so are sent side by side.

A short page never ends it. An empty page does, or reaching `total`, or a reply that says it is the last.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import takewhile

from msgspec import Raw

from airflow_provider_flows.errors import TransientError
from airflow_provider_flows.rest.ahead import Prefetcher
from airflow_provider_flows.rest.exact_json import opened, starts_with
from airflow_provider_flows.rest.guards import RepeatGuard, Tally
from airflow_provider_flows.rest.hints import flag_of_more, looks_last, sign_of_more
from airflow_provider_flows.rest.pages import Page, PageReader
from airflow_provider_flows.rest.paginators import NumberedPages, OffsetPages
from airflow_provider_flows.rest.request import Request
from airflow_provider_flows.rest.retries import RequestRefused

_REMEMBERED_PAGES = 4
_OUT_OF_RANGE = (400, 404, 416, 422)


class CountedPages:
    def __init__(self, paging: OffsetPages | NumberedPages, reader: PageReader, first: Request) -> None:
        self._paging = paging
        self._reader = reader
        self._first = first
        self._numbered = isinstance(paging, NumberedPages)
        self._parameter = paging.page_param if isinstance(paging, NumberedPages) else paging.offset_param
        self._position = paging.first if isinstance(paging, NumberedPages) else 0
        self._guard = RepeatGuard()
        self._tally = Tally(paging.total)
        self._prefetcher = Prefetcher(self._fetch, reader.concurrency)
        self._largest = 0
        self._steady = False  # whether the pages to come are likely to be as long as the last
        self._has_short_pages = False
        self._pushed_back = 0  # how many rows of this page may be repeats
        self._recent: deque[Sequence[Raw | bytes]] = deque(maxlen=_REMEMBERED_PAGES + reader.concurrency)
        self._read_early: deque[int] = deque(maxlen=reader.concurrency)  # the last positions that were guessed

    def __iter__(self) -> Iterator[Page]:
        with closing(self._prefetcher):
            page, last = self._tally.marked(self._fetch(self._position)), None
            while True:
                if last:
                    moved = self._has_moved(page)
                    page = self._without_repeats(page, last, moved)
                    if moved and page.total is None:
                        yield from self._passed_over(page)
                self._count(page, last)
                if self._ends_with(page):
                    break
                yield page
                last = page
                if (following := self._after(last)) is None:
                    self._check_total(last)
                    return
                page = following
                yield from self._late_rows(last, page)
        self._check_total(page)
        yield page

    def _fetch(self, position: int) -> Page:
        size = {self._paging.size_param: self._paging.size} if self._paging.size_param else {}
        request = self._first.with_values({self._parameter: position, **size}, self._paging.param_in)
        return self._reader.fetch(request, promised=bool(self._guard.pages))

    def _has_moved(self, page: Page) -> bool:
        """Rows that are added at the front push those already read onto the next page."""
        if not (page.records and any(page.records[0] in records for records in self._recent)):
            return False
        self._prefetcher.drop_guesses()  # They may have been read before the push, and then rows fall between.
        # Rows without an id may be alike, so there only a total shows that one is a repeat.
        return starts_with(first := Raw(page.records[0]), "{") and "id" in map(str.lower, opened(first))

    def _passed_over(self, page: Page) -> Iterator[Page]:
        """The rows that fell between a page read after the source grew and its successor, which was read before."""
        known = self._known() | set(map(bytes, page.records))
        while self._read_early:
            again = self._fetch(self._read_early.popleft())
            if missed := [record for record in again.records if bytes(record) not in known]:
                known.update(map(bytes, missed))
                self._recent[-1] = [*self._recent[-1], *missed]
                yield replace(again, records=missed)

    def _known(self) -> set[bytes]:
        return {bytes(record) for records in self._recent for record in records}

    def _without_repeats(self, page: Page, last: Page, moved: bool) -> Page:
        grown = page.total - last.total if page.total and last.total else 0
        if moved and page.total is None:
            grown = len(page.records)
        self._pushed_back = max(grown, 0) + (0 if last.records else max(self._pushed_back - len(last.sent), 0))
        if not self._pushed_back:
            return page
        known = self._known()
        repeats = takewhile(lambda record: bytes(record) in known, page.records[: self._pushed_back])
        return replace(page, records=page.records[len(list(repeats)) :])

    def _count(self, page: Page, last: Page | None) -> None:
        if page.records or not self._pushed_back or page.total is None:
            self._guard.page(page)
        self._recent.append(page.records)
        self._tally.add(page)
        rows = len(page.sent)
        # A first page that is short though more rows are announced shows the server's cap.
        usual = len(last.sent) if last else rows if (page.total or 0) > rows else None
        self._steady = rows in (self._paging.size, usual)
        self._largest = max(self._largest, rows)
        self._position += 1 if self._numbered else rows

    def _ends_with(self, page: Page) -> bool:
        more, name = flag_of_more(page)
        if more and not page.sent:
            raise TransientError(f"{page.asked} has no records, but `{name}` says that more follow.")
        # A total that the user did not name may count something else, so it ends nothing.
        return not page.sent or (self._tally.complete and bool(self._paging.total) and not more) or more is False

    def _after(self, last: Page) -> Page | None:
        """None if the API's way of saying that `last` was the last is an error, or that page once more."""
        guessed = self._prefetcher.has_guessed(self._position)
        if guessed:
            self._read_early.append(self._position)
        else:
            self._prefetcher.drop_guesses()
        try:
            page = self._tally.marked(self._prefetcher.get(self._position, self._likely_next(len(last.sent))))
        except RequestRefused as refusal:
            is_short = len(last.sent) < (self._largest if self._guard.pages > 1 else self._paging.size)
            is_ignored = refusal.status in self._reader.ignored and not sign_of_more(last)
            is_end = self._seems_last(last) or is_ignored or (is_short and refusal.status != 400)
            if refusal.status in _OUT_OF_RANGE and is_end:
                return None
            raise
        if guessed and (page.total or 0) < (last.total or 0) and page.total:
            # It was read before the source grew, and `last` after. Rows would fall between the two.
            page = self._tally.marked(self._prefetcher.get(self._position))
        return None if page.sent == last.sent and self._seems_last(last) else page

    def _seems_last(self, page: Page) -> bool:
        return self._tally.complete or looks_last(page)

    def _likely_next(self, rows: int) -> range:
        ahead = self._reader.concurrency - 1
        if ahead and self._tally.highest:
            # No guess is wasted, so twice as many may wait while the writer is busy.
            ahead = min(2 * ahead + 1, (self._tally.highest - self._tally.rows - 1) // self._largest)
        step = 1 if self._numbered else rows
        return range(self._position + step, self._position + step * (ahead * self._steady + 1), step)

    def _late_rows(self, last: Page, page: Page) -> Iterator[Page]:
        """A short page that another follows may have been the last when it was read, and have filled up since."""
        if not self._numbered or self._has_short_pages or not page.sent or (page.total and page.total == last.total):
            return
        if len(last.sent) >= (max(self._largest, len(page.sent)) if self._guard.pages > 1 else self._paging.size):
            return
        again = self._prefetcher.get(self._position - 1)
        self._has_short_pages = len(again.sent) <= len(last.sent)
        if not self._has_short_pages:
            self._tally.rows += len(again.sent) - len(last.sent)
            known = set(map(bytes, last.records))
            yield replace(again, records=[record for record in again.records if bytes(record) not in known])

    def _check_total(self, page: Page) -> None:
        # The first total: rows that are added later are no loss, but each deleted row makes the paging skip another.
        if short := self._tally.shortfall(self._tally.first, page):
            may_skip_a_page = isinstance(self._paging, NumberedPages) and self._paging.first == 1
            hint = " If its pages are numbered from 0, set first=0." if may_skip_a_page else ""
            raise TransientError(
                f"{short} Rows were deleted during the read, the API limits how far it pages, or the paginator's "
                f"options do not fit it.{hint}"
            )
