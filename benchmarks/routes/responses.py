"""The CSV route's rows from an API that gives them in pages of CSV or of XML."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from xml.sax.saxutils import escape

from benchmarks.api import serving
from benchmarks.peers import pandas_to_sql, set_connection
from benchmarks.route import Job, Peer, Route
from benchmarks.routes.files import SALES, SALES_COLUMNS, sales
from benchmarks.routes.formats import RESULT, rows_of
from demo.server import Request, Response, StandIn

if TYPE_CHECKING:
    from demo.postgres import Postgres

PAGE_SIZE = 1000

Rows = Sequence[Sequence[str]]


def as_csv(rows: Rows) -> str:
    csv.writer(text := io.StringIO()).writerows([SALES_COLUMNS, *rows])
    return text.getvalue()


def as_xml(rows: Rows) -> str:
    sale = "<sale>" + "".join(f"<{name}>{{}}</{name}>" for name in SALES_COLUMNS) + "</sale>"
    return "<sales>" + "".join(sale.format(*map(escape, row)) for row in rows) + "</sales>"


RENDERERS: dict[str, Callable[[Rows], str]] = {"csv": as_csv, "xml": as_xml}


class RenderedPages(StandIn):
    """`?page=N` gives a page, and a `Link` header to the next."""

    def __init__(self, format_: str, rows: Rows) -> None:
        self._content_type = f"text/{format_}; charset=utf-8"
        starts = range(0, len(rows), PAGE_SIZE)
        self._pages = [RENDERERS[format_](rows[start : start + PAGE_SIZE]).encode() for start in starts]

    def answer(self, request: Request) -> Response:
        page = int(request.query.get("page", 0))
        link = {"Link": f'<{self.url}/sales?page={page + 1}>; rel="next"'} if page + 1 < len(self._pages) else {}
        return Response(self._pages[page], headers={"Content-Type": self._content_type, **link})


@dataclass(frozen=True)
class Source:
    format: str
    url: str


@contextmanager
def source(format_: str, rows: int, folder: Path, postgres: Postgres) -> Iterator[Source]:
    with sales(rows, folder, postgres) as made, serving(RenderedPages, format_, list(rows_of(made))) as url:
        yield Source(format_, url)


def ours(job: Job) -> None:
    from airflow_provider_flows import Endpoint, ExtractRestOperator

    set_connection("api", conn_type="flows_rest", host=job.source.url)
    endpoint = Endpoint("sales", records="sales.sale" if job.source.format == "xml" else None)
    ExtractRestOperator(task_id="extract", conn_id="api", endpoint=endpoint, table=SALES)


def with_pandas(job: Job) -> None:
    import pandas as pd
    import requests

    write, read = pandas_to_sql(job, "sales"), getattr(pd, f"read_{job.source.format}")
    frames, url = [], f"{job.source.url}/sales"
    with requests.Session() as session:
        while url:
            response = session.get(url)
            frames.append(read(io.BytesIO(response.content)))
            url = response.links.get("next", {}).get("url")
    write(pd.concat(frames))


ROUTES = [
    Route(
        name=f"rest-{format_}",
        title=f"REST, pages of {format_.upper()} with 8 typed columns",
        rows=200_000,
        source=partial(source, format_),
        tasks=ours,
        peers=[Peer("pandas", with_pandas, target=1)],
        floor=None,
        result=RESULT,
    )
    for format_ in RENDERERS
]
