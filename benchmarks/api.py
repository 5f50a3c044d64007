"""A paged API that costs the contenders as little CPU as it can: its own process, and pages rendered beforehand."""

import itertools
import json
import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from demo.server import Reply, Request, StandIn

PAGE_SIZE = 1000

Records = Callable[[int], Iterable[dict[str, Any]]]


class OffsetApi(StandIn):
    """Any path with `?offset=N` gives `{"total": ..., "data": [...]}`, and a `Link` header to the next page."""

    def __init__(self, records: Records, rows: int) -> None:
        def render(page: list[dict[str, Any]]) -> bytes:
            return json.dumps({"total": rows, "data": page}, separators=(",", ":"), ensure_ascii=False).encode()

        source = iter(records(rows))
        self._pages = {start: render(list(itertools.islice(source, PAGE_SIZE))) for start in range(0, rows, PAGE_SIZE)}

    def answer(self, request: Request) -> Reply:
        offset = int(request.query.get("offset", 0))
        if offset not in self._pages:
            return Reply({"error": f"no page starts at {offset}"}, status=400)
        following = offset + PAGE_SIZE
        link = {"Link": f'<{self.url}/{"/".join(request.segments)}?offset={following}>; rel="next"'}
        return Reply(self._pages[offset], headers=link if following in self._pages else {})


@contextmanager
def serving(api: Callable[..., StandIn], *arguments: Any) -> Iterator[str]:
    """Serve `api(*arguments)` from another process, and yield its URL."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        yield child.submit(_start, api, *arguments).result()


def _start(api: Callable[..., StandIn], *arguments: Any) -> str:
    return api(*arguments).__enter__().url  # it ends with its process
