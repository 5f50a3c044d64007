"""A paged API that costs the contenders as little CPU as it can: its own process, and pages rendered beforehand."""

import json
import multiprocessing
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import Any

from demo.server import Reply, Request, StandIn

Records = Callable[[int], Iterable[dict[str, Any]]]


class PagedApi(StandIn):
    """`?offset=N` gives `{"total": ..., "next": ..., "data": [...]}`, and a `Link` header to the next page.

    `next` is that page's offset, for use as a cursor. The path `sample` gives the first page alone.
    """

    def __init__(self, records: Records, rows: int, page_size: int, latency: float) -> None:
        source = iter(records(rows))
        self._latency = latency
        self._pages = {}
        for start in range(0, rows, page_size):
            following = str(start + page_size) if start + page_size < rows else None
            self._pages[start] = _json(total=rows, next=following, data=list(islice(source, page_size))), following

    def answer(self, request: Request) -> Reply:
        time.sleep(self._latency)
        offset = int(request.query.get("offset", 0))
        if offset not in self._pages:
            return Reply({"error": f"no page starts at {offset}"}, status=400)
        body, following = self._pages[offset]
        if request.segments == ["sample"]:
            return Reply(_json(data=json.loads(body)["data"]))
        link = {"Link": f'<{self.url}/{"/".join(request.segments)}?offset={following}>; rel="next"'}
        return Reply(body, headers=link if following else {})


def _json(**members: Any) -> bytes:
    return json.dumps(members, separators=(",", ":"), ensure_ascii=False).encode()


@contextmanager
def serving(api: Callable[..., StandIn], *arguments: Any) -> Iterator[str]:
    """Serve `api(*arguments)` from another process, and yield its URL."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        yield child.submit(_start, api, *arguments).result()


def _start(api: Callable[..., StandIn], *arguments: Any) -> str:
    return api(*arguments).__enter__().url  # it ends with its process
