"""Stops paging that goes round in circles."""

from collections.abc import Hashable

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.rest.pages import Page


class RepeatGuard:
    """Remembers a hash of every position and page of one chain of requests."""

    def __init__(self) -> None:
        self.pages = 0
        self._positions: set[int] = set()
        self._contents: dict[int, int] = {}

    def position(self, position: Hashable, kind: str, asked: str) -> None:
        if (mark := hash(str(position))) in self._positions:
            raise DataError(f"{asked} repeated a {kind} that was already followed, so paging would never end.")
        self._positions.add(mark)

    def page(self, page: Page) -> None:
        self.pages += 1
        if not page.records:
            return
        earlier = self._contents.setdefault(hash(b",".join(page.records)), self.pages)
        if earlier != self.pages:
            raise DataError(
                f"{page.asked} repeated page {earlier} as page {self.pages}. The API seems to ignore the paging values."
            )
