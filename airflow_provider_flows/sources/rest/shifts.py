"""Notices rows that change their place during a read.

Offsets and page numbers address rows by position. An insert pushes rows that were read onto the next page, where they
are dropped. A delete, or an update of the sort column, pulls unread rows onto a page that was read, which fails the
task. Rows are compared by their id, or whole if they have none. Where the pages alone leave doubt, one is read again.
"""

import re
from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple
from zlib import adler32, crc32

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from airflow_provider_flows.errors import ConfigError, TransientError
from airflow_provider_flows.formats.exact_json import encode, members_of
from airflow_provider_flows.http.retry import RequestRefused
from airflow_provider_flows.sources.rest.page import Page
from airflow_provider_flows.sources.rest.request import Request

# An id's hash is its remainder by this prime, whose bits have no pattern that ids could follow.
_PRIME = 0x6A09E667F3BCC91D
_USUAL_ID_NAMES = ("id", "uuid", "guid", "pk")
_OTHER_ID_NAME = re.compile(r"\w+(_id|Id|ID)|(?i:key|sku|code|slug|number)")
_ADVICE = "If this recurs, have the API sort by something that only grows, such as the id, or paginate by cursor."


class SourceShifted(TransientError):
    """The rows that were read so far do not fit those that the source has now, so no later try may build on them."""


class RowHasher:
    """Gives each row a hash of its id, or else of the whole row. Unlike Python's own, it is the same in every process.

    :param id_path: Where a row has its id. It is empty for rows without one.
    """

    def __init__(self, id_path: Sequence[str] = ()) -> None:
        self.id_path = tuple(id_path)
        self.has_ids = bool(id_path)
        if id_path:
            row_type: Any = int | str
            for name in reversed(id_path):
                row_type = msgspec.defstruct("Row", [("member", row_type)], rename={"member": name}, gc=False)
            self._decode = msgspec.json.Decoder(list[row_type]).decode
            self._get_id = attrgetter(".".join(["member"] * len(id_path)))

    @classmethod
    def for_rows(cls, rows: Sequence[Raw], key: Collection[str]) -> "RowHasher":
        """Find the id in a first page. The load's key columns are the likeliest names of one."""
        candidates = map(cls, _id_candidates(rows[0], key) if rows else ())
        return next((hasher for hasher in candidates if len(set(hasher.hashes(rows))) == len(rows)), cls())

    def hashes(self, rows: Sequence[Raw]) -> list[int]:
        if not self.has_ids:
            return _whole_row_hashes(rows)
        try:
            ids = map(self._get_id, self._decode(encode(rows)))
        except msgspec.DecodeError:  # Some row has no such id.
            return _whole_row_hashes(rows) if len(rows) == 1 else [self.hashes([row])[0] for row in rows]
        return list(map(_PRIME.__rmod__, map(int.from_bytes, map(msgspec.json.encode, ids))))


def _whole_row_hashes(rows: Sequence[Raw]) -> list[int]:
    return list(map(hash, zip(map(crc32, rows), map(adler32, rows), strict=True)))


def _id_candidates(row: Raw, key: Collection[str]) -> list[tuple[str, ...]]:
    """Return the paths of the fields that may identify a row, the likeliest first. GraphQL wraps a row in `node`."""
    members = members_of(row)
    prefix = ("node",) if members_of(members.get("node")) else ()
    names = [name for name in members_of(members["node"] if prefix else row) if re.fullmatch(r"[\w@$. -]+", name)]
    likeliest = [*map(_letters, key), *_USUAL_ID_NAMES]
    found = [name for wanted in likeliest for name in names if _letters(name) == wanted]
    found += [name for name in names if _OTHER_ID_NAME.fullmatch(name)]
    return [(*prefix, name) for name in found]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


class LateRows(NamedTuple):
    """A page that has filled up, the indexes of its new rows, and how many rows that adds before the next page."""

    page: Page
    indexes: list[int]
    growth: int


class _RecentPage(NamedTuple):
    page: Page
    start: int  # How many rows of the source come before it.
    hashes: Sequence[int]


class ShiftNews(NamedTuple):
    """What a `ShiftGuard` has learned, for a checkpoint. `pages` has the request and the hashes of each new page."""

    pages: list[tuple[list[str], bytes]]
    id_path: tuple[str, ...]
    dropped: int
    expected_repeats: int
    source_has_duplicates: bool
    source_has_moved: bool
    due_again: dict[int, str]


class ShiftGuard:
    """Follows the rows of one read. It holds the last few pages, and eight bytes for each row.

    :param fetch: Sends a request at once.
    :param seek: Gives the request for a page that starts at a row and may have another size, as `Paginator.seek` does.
    :param remembered_pages: How far back a repeated row is looked for.
    """

    def __init__(
        self,
        fetch: Callable[[Request], Page],
        seek: Callable[[int, int | None], Request | None],
        remembered_pages: int,
    ) -> None:
        #: How many rows came twice and were dropped, apart from those that were asked for twice.
        self.dropped = 0
        #: How many of the coming rows may be repeats, since the source is known to have grown.
        self.expected_repeats = 0
        self.hasher = RowHasher()
        self._fetch = fetch
        self._seek = seek
        self._recent: deque[_RecentPage] = deque(maxlen=remembered_pages)
        self._hashes = array("q")
        self.requests: list[Request] = []
        self._page_starts = [0]
        self._pages_told = 0
        self._source_has_duplicates = False
        self._source_has_moved = False
        self._due_again: dict[int, str] = {}  # The rows that must come again, and the page at which they went missing.

    @property
    def can_drop_repeats(self) -> bool:
        """Whether a row that comes twice can be told from two equal rows."""
        return self.hasher.has_ids and not self._source_has_duplicates

    def news(self) -> ShiftNews:
        """Return the guard's state, with only those pages that came since the last call."""
        starts, new = self._page_starts, range(self._pages_told, len(self.requests))
        self._pages_told = new.stop
        return ShiftNews(
            [(self.requests[page].to_plain(), self._hashes[starts[page] : starts[page + 1]].tobytes()) for page in new],
            self.hasher.id_path,
            self.dropped,
            self.expected_repeats,
            self._source_has_duplicates,
            self._source_has_moved,
            dict(self._due_again),
        )

    def restore(self, news: ShiftNews) -> None:
        """Take in what `news` gave in an earlier try, in the same order."""
        for request, hashes in news.pages:
            self._hashes.frombytes(hashes)
            self.requests.append(Request.from_plain(request))
            self._page_starts.append(len(self._hashes))
        self._pages_told = len(self.requests)
        if news.id_path != self.hasher.id_path:
            self.hasher = RowHasher(news.id_path)
        self.dropped, self.expected_repeats, self._due_again = news.dropped, news.expected_repeats, news.due_again
        self._source_has_duplicates, self._source_has_moved = news.source_has_duplicates, news.source_has_moved

    def recall(self, page: Page, start: int) -> None:
        """Have the last page of an earlier try at hand again."""
        self._recent.append(_RecentPage(page, start, self.hasher.hashes(page.rows)))

    def last_hash(self, page: Page) -> int | None:
        return self.hasher.hashes(page.rows[-1:])[0] if page.rows else None

    def explains_repeat(self, page: Page, *, overlaps: bool) -> bool:
        """Return whether inserts may have pushed a whole earlier page here, whose rows `new_rows` will drop."""
        return (overlaps and self.can_drop_repeats) or self.expected_repeats >= max(len(page), 1)

    def count_read_rows(self, page: Page) -> int:
        """Return how many of a page's rows one of the last few pages had."""
        return sum(map(self._recent_hashes().__contains__, self.hasher.hashes(page.rows)))

    def continues(self, previous: Page, page: Page) -> bool:
        """Return whether a page starts with the last row of the one before."""
        return self.hasher.hashes(page.rows[:1]) == self.hasher.hashes(previous.rows[-1:])

    def was_pushed_back(self, previous: Page, page: Page) -> bool:
        """Tell why a page that should overlap the previous one does not.

        Return True if inserts pushed the rows back, and False if nothing moved and the API just cannot overlap its
        pages. Raise if rows were skipped.
        """
        last_row = self.hasher.hashes(previous.rows[-1:])
        again = self._read_again(previous)
        if again is None or self.hasher.hashes(again.rows[-1:]) == last_row:
            return False
        # The previous page may now end with this page's first row, which is then still unread.
        if not self._has_read_row(page) and not self._has_read_row(replace(again, rows=again.rows[-1:])):
            raise _skipped(page.label)
        if not self.can_drop_repeats:
            raise _repeated(page.label)
        self._source_has_moved = True
        return True

    def check_gap(self, previous: Page, page: Page) -> None:
        """Raise if an unread row has come to lie between two pages."""
        again = self._read_again(previous)
        if again is not None:
            self._check_last_row(previous, again, page)

    def late_rows(self, previous: Page, page: Page, *, may_have_gap: bool) -> LateRows | None:
        """Read a short page again, since it may have been the last and have filled up. Return None if it has not."""
        again = self._read_again(previous)
        if again is None or len(again) <= len(previous):
            if again is not None and may_have_gap:
                self._check_last_row(previous, again, page)
            return None
        hashes, following = self.hasher.hashes(again.rows), self.hasher.hashes(page.rows)
        if self._has_any(following[:1]) and not self.expected_repeats:
            if not self.can_drop_repeats:
                raise _repeated(page.label)
            self.expected_repeats = len(page)  # The new rows came in front of those that were read.
        known = self._recent_hashes().union(following)
        indexes = [index for index, row_hash in enumerate(hashes) if row_hash not in known]
        # An offset went on where the short page ended, but a page number went on after the full page.
        growth = 0 if hashes[len(previous)] == following[0] else len(again) - len(previous)
        self.dropped += growth - len(indexes)
        late = replace(again, rows=[again.rows[index] for index in indexes])
        self._remember(late, self._recent[-1].start, [hashes[index] for index in indexes])
        return LateRows(again, indexes, growth)

    def new_rows(self, page: Page, start: int, *, overlaps: bool, is_positional: bool) -> Sequence[int]:
        """Return the indexes of the rows that are no repeats.

        :param start: How many rows of the source come before the page.
        :param overlaps: Whether it was asked to start with the last row of the previous page.
        """
        hashes = self.hasher.hashes(page.rows)
        if len(set(hashes)) < len(hashes):
            self._source_has_duplicates = True
        self._due_again = {row_hash: label for row_hash, label in self._due_again.items() if row_hash not in hashes}
        skipped = int(overlaps and self.continues(self._recent[-1].page, page))
        indexes: Sequence[int] = range(skipped, len(page))
        if is_positional and self._has_any(hashes[skipped:]):
            repeats = self._repeats(page, start, indexes)
            indexes = [index for index in indexes if index not in repeats]
        self.dropped += len(page) - len(indexes) - int(overlaps)
        self.expected_repeats = max(self.expected_repeats - (len(page) - skipped), 0)
        self._remember(page, start, hashes if len(indexes) == len(page) else [hashes[index] for index in indexes])
        return indexes

    def check_moved_rows(self, total: int | None) -> None:
        """At the end of a read, raise if rows have moved so that one was skipped. A row loaded twice may show that."""
        if self._due_again:
            raise _skipped(next(iter(self._due_again.values())))
        if self._source_has_duplicates or len(self.requests) < 2:
            return
        ordered = self._sorted_hashes()
        twice = ordered[1:][ordered[1:] == ordered[:-1]]
        if not len(twice) or (total and len(ordered) - len(twice) >= total):
            return
        # The source may just have two rows with one id. Then the page of the first is still as it was read.
        number = bisect_right(self._page_starts, self._hashes.index(int(twice[0]))) - 1
        as_read = self._hashes[self._page_starts[number] : self._page_starts[number + 1]].tolist()
        again = self._try_fetch(self.requests[number])
        if again is not None and self.hasher.hashes(again.rows)[-len(as_read) :] != as_read:
            raise _skipped(again.label) if self.hasher.has_ids else _repeated(again.label)

    def inserted_rows(self) -> Iterator[tuple[Page, list[int]]]:
        """Yield the first pages again, with the indexes of the rows that pushed others back.

        Without a total, a new row at the front cannot be told from an unread row that moved there.
        """
        known, found = self._sorted_hashes(), set[int]()
        for request in self.requests:
            page = self._fetch(request)
            hashes = self.hasher.hashes(page.rows)
            is_known = contains(known, hashes)
            new = [index for index, row_hash in enumerate(hashes) if not is_known[index] and row_hash not in found]
            if not new and len(found) >= self.dropped:
                return
            found.update(hashes[index] for index in new)
            yield page, new
        if len(found) < self.dropped:
            raise _skipped(page.label)

    def _repeats(self, page: Page, start: int, indexes: Sequence[int]) -> set[int]:
        """Return the indexes of the rows that were pushed here from a recent page."""
        earlier = {bytes(row): (recent, index) for recent in self._recent for index, row in enumerate(recent.page.rows)}
        repeats = [index for index in indexes if bytes(page.rows[index]) in earlier]
        if not repeats:
            return set()
        if self.expected_repeats and self._source_has_duplicates and repeats[0] == indexes[0]:
            raise _repeated(page.label)
        if not self.expected_repeats and repeats == [0] and len(self.requests) == 1:
            self._check_offsets_start_at_zero()
        if self._source_has_duplicates:
            return set()
        if not self.hasher.has_ids:
            return set(repeats).intersection(indexes[: self.expected_repeats])
        if not (self.expected_repeats or self._source_has_moved):
            row = page.rows[repeats[0]]
            recent, index = earlier[bytes(row)]
            if self._is_at(row, recent.start + index, recent.page) and self._is_at(row, start + repeats[0], page):
                self._source_has_duplicates = True
                return set()
        self._source_has_moved = True
        return set(repeats)

    def _is_at(self, row: Raw, position: int, page: Page) -> bool:
        """Ask the source whether it still has a row at a position of a page.

        A sort with ties repeats the same row whenever the pages are cut alike, so this asks for a smaller page.
        """
        size = max(len(recent.page) for recent in self._recent) - 1
        request = self._seek(position - position % size, size) if size else None
        smaller = self._try_fetch(request) if request else None
        if smaller is not None and len(smaller) <= size:  # Otherwise the API has only one page size.
            if list(smaller.rows[position % size :][:1]) == [row]:
                return True
            if len(smaller) == size:
                return False
        again = self._try_fetch(page.request)
        return again is None or row in again.rows

    def _check_offsets_start_at_zero(self) -> None:
        """An API that counts from 1 and reads 0 as 1 repeats one row on its second page, and hides its last row."""
        from_second_row = self._seek(1, None)
        shifted = self._try_fetch(from_second_row) if from_second_row else None
        if shifted is None:
            return
        first, hashes = self._recent[0], self.hasher.hashes(shifted.rows)
        if hashes != first.hashes or len(set(hashes)) < 2:
            return
        # One new row at the front looks the same, but changes the first page too.
        if hashes == self.hasher.hashes(self._fetch(first.page.request).rows):
            raise ConfigError(
                f"{shifted.label} gives the same rows as the first page, so the API counts its offsets from 1. "
                "Set first=1."
            )

    def _read_again(self, page: Page) -> Page | None:
        """Return a page as it is now, or None if it cannot be compared with what it was."""
        again = self._try_fetch(page.request)
        if again is None or not again.rows or self.hasher.has_ids:
            return again
        # Rows without an id that all differ may only hold the time of the response.
        return again if self._has_read_row(again) else None

    def _has_read_row(self, page: Page) -> bool:
        return self._has_any(self.hasher.hashes(page.rows))

    def _has_any(self, hashes: Sequence[int]) -> bool:
        return not set(hashes).isdisjoint(chain.from_iterable(recent.hashes for recent in self._recent))

    def _recent_hashes(self) -> set[int]:
        return set(chain.from_iterable(recent.hashes for recent in self._recent))

    def _check_last_row(self, previous: Page, again: Page, following: Page) -> None:
        """Raise if a page that was read again now ends with a row that neither it nor the following page had."""
        last_row = self.hasher.hashes(again.rows[-1:])
        known = self._recent_hashes().union(self.hasher.hashes(following.rows))
        if known.issuperset(last_row) or self._has_read_row(following):
            return
        if self.expected_repeats <= len(following) or not previous.rows:
            raise _skipped(following.label)
        # So many rows were added that they may have pushed those of the previous page beyond the following one.
        self._due_again[self.hasher.hashes(previous.rows[-1:])[0]] = following.label

    def _try_fetch(self, request: Request) -> Page | None:
        try:
            return self._fetch(request)
        except RequestRefused:  # A cursor may be good for one use, and a page size may be fixed.
            return None

    def _remember(self, page: Page, start: int, hashes: list[int]) -> None:
        self._hashes.fromlist(hashes)
        self.requests.append(page.request)
        self._page_starts.append(len(self._hashes))
        self._recent.append(_RecentPage(page, start, hashes))

    def _sorted_hashes(self) -> NDArray[np.int64]:
        return np.sort(np.frombuffer(self._hashes, np.int64))


def contains(ordered: NDArray[np.int64], hashes: list[int]) -> NDArray[np.bool_]:
    """Return for each hash whether a sorted array has it."""
    return np.equal(ordered.take(ordered.searchsorted(hashes), mode="clip"), hashes)


def _skipped(label: str) -> SourceShifted:
    return SourceShifted(
        f"{label} shows that rows were skipped as others moved or were deleted during the read. {_ADVICE}"
    )


def _repeated(label: str) -> SourceShifted:
    return SourceShifted(f"{label} may repeat a row, since rows were added or moved during the read. {_ADVICE}")
