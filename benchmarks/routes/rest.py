"""Paged REST APIs of nested records. Except on the slow API, every contender reads one page at a time."""

from __future__ import annotations

import csv
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

from benchmarks.api import PagedApi, Records, serving
from benchmarks.orders import (
    COLUMNS,
    DEEP_COLUMNS,
    LATE_COLUMNS,
    LINE_COLUMNS,
    WIDE_COLUMNS,
    deep_records,
    flat_row,
    orders,
    orders_with_lines,
    ragged_orders,
    value_of,
    wide_records,
)
from benchmarks.peers import create_table, dlt_pipeline, psql_copy, set_connection
from benchmarks.route import Contender, Job, Peer, Route

if TYPE_CHECKING:
    from demo.postgres import Postgres

TABLE = "bench.orders"
LINES = "bench.orders__lines"
RESYNC = timedelta(seconds=1)


@dataclass(frozen=True, kw_only=True)
class Case:
    """How a route differs from the plain one."""

    records: Records = orders
    columns: Mapping[str, str] = field(default_factory=COLUMNS.copy)
    paging: Literal["link", "offset", "cursor"] = "link"
    page_size: int = 1000
    latency: float = 0
    concurrency: int = 1
    children: bool = False
    write_mode: Literal["replace", "merge", "history"] = "replace"
    resync: bool = False  # Whether the table has been loaded once, and a resync is due.
    filled: int = 0  # the rows that the table has at the start, as a multiple of those loaded


@dataclass(frozen=True)
class Source:
    case: Case
    url: str
    rows: int
    finished_rows: Path
    finished_lines: Path
    path: str = "orders"


@contextmanager
def source(case: Case, rows: int, folder: Path, postgres: Postgres) -> Iterator[Source]:
    def write(name: str, records: Iterable[dict[str, Any]], columns: Iterable[str]) -> Path:
        with (folder / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([value_of(record, column) for column in columns] for record in records)
        return folder / name

    parents = case.records(rows) if case.children else ()
    lines = ({"id": order["id"], **line} for order in parents for line in order["lines"])
    files = write("orders.csv", case.records(rows), case.columns), write("lines.csv", lines, ["id", *LINE_COLUMNS])
    with serving(PagedApi, case.records, rows, case.page_size, case.latency) as url:
        yield Source(case, url, rows, *files)


def ours(job: Job) -> None:
    from airflow_provider_flows import CursorPages, Endpoint, ExtractRestOperator, Incremental, OffsetPages

    case = job.source.case
    set_connection("api", conn_type="flows_rest", host=job.source.url)
    paginate = {"offset": OffsetPages(case.page_size, total="total"), "cursor": CursorPages("next", param="offset")}
    ExtractRestOperator(
        task_id="extract",
        conn_id="api",
        endpoint=Endpoint(job.source.path, records="data", paginate=paginate.get(case.paging)),
        concurrency=case.concurrency,
        children=["lines"] if case.children else (),
        incremental=Incremental("updated_at", param="since", resync=RESYNC) if case.resync else None,
        table=TABLE,
        write_mode=case.write_mode,
        key=None if case.write_mode == "replace" else "id",
    )


def with_dlt(job: Job) -> None:
    pipeline, case = dlt_pipeline(job), job.source.case
    from dlt.sources.rest_api import rest_api_source

    paginator = {
        "link": "header_link",
        "offset": {"type": "offset", "limit": case.page_size, "total_path": "total"},
        "cursor": {"type": "cursor", "cursor_path": "next", "cursor_param": "offset"},
    }[case.paging]
    key = {"primary_key": "id"} if case.write_mode == "merge" else {}
    disposition = {"disposition": "merge", "strategy": "scd2"} if case.write_mode == "history" else case.write_mode
    endpoint = {"path": job.source.path, "data_selector": "data", "paginator": paginator}
    resource: Any = {"name": "orders", "endpoint": endpoint, **key}
    api = rest_api_source({"client": {"base_url": job.source.url}, "resources": [resource]})
    pipeline.run(api, write_disposition=disposition, loader_file_format="csv")


def fill(contender: Contender, job: Job) -> None:
    """A contender makes its own table from one page, which SQL multiplies. Half of the ids to load are then new."""
    import psycopg

    rows, filled = job.source.rows, job.source.case.filled
    contender(replace(job, source=replace(job.source, path="sample")))
    with psycopg.connect(job.warehouse_url, autocommit=True) as connection:
        sampled = connection.execute(f"CREATE TEMP TABLE sample AS TABLE {TABLE}").rowcount
        columns = [column.name for column in connection.execute("TABLE sample").description or ()]
        values = ", ".join({"id": "n", "_dlt_id": "left(md5(n::text), 14)"}.get(name, name) for name in columns)
        ids = f"generate_series({rows // 2 + 1}, {rows // 2 + rows * filled}) n"
        connection.execute(f"TRUNCATE {TABLE}")
        connection.execute(
            f"INSERT INTO {TABLE} SELECT {values} FROM {ids} JOIN sample ON id = n % {sampled} + 1 ORDER BY n"
        )


def load_and_wait(contender: Contender, job: Job) -> None:
    contender(job)
    time.sleep(RESYNC.total_seconds())


def with_insert_rows(job: Job) -> None:
    import requests
    from airflow.providers.postgres.hooks.postgres import PostgresHook

    def rows() -> Iterator[list[object]]:
        with requests.Session() as session:
            for offset in range(0, job.source.rows, job.source.case.page_size):
                response = session.get(f"{job.source.url}/orders", params={"offset": offset})
                response.raise_for_status()
                yield from map(flat_row, response.json()["data"])

    hook = PostgresHook()
    hook.run(create_table(TABLE, COLUMNS))
    hook.insert_rows(TABLE, rows(), target_fields=list(COLUMNS), commit_every=10_000, executemany=True)


def floor(job: Job) -> None:
    case = job.source.case
    offsets = range(0, job.source.rows, case.page_size)

    def fetch(share: int) -> None:
        with closing(HTTPConnection(urlsplit(job.source.url).netloc)) as connection:
            for offset in offsets[share :: case.concurrency]:
                connection.request("GET", f"/orders?offset={offset}")
                connection.getresponse().read()

    with ThreadPoolExecutor(case.concurrency) as pool:
        list(pool.map(fetch, range(case.concurrency)))
    psql_copy(job, TABLE, case.columns, job.source.finished_rows)
    if case.children:
        psql_copy(job, LINES, {"_parent_row_id": "bigint", **LINE_COLUMNS}, job.source.finished_lines)


def compared(columns: Mapping[str, str]) -> str:
    """dlt stores decimals as floats, so those are compared to the cent."""
    return ", ".join(f"{name}::numeric(12, 2)" if kind == "numeric" else name for name, kind in columns.items())


def route(name: str, title: str, case: Case, dlt: float, *others: Peer, rows: int = 200_000) -> Route:
    result = f"SELECT {compared(case.columns)} FROM {TABLE}"
    if case.children:  # Each contender names the columns that link the two tables in its own way.
        result = f"""SELECT {compared({**case.columns, **LINE_COLUMNS})} FROM {TABLE} o LEFT JOIN {LINES} l
                     ON coalesce(to_jsonb(o) ->> '_dlt_id', to_jsonb(o) ->> '_row_id', o.id::text)
                      = coalesce(to_jsonb(l) ->> '_dlt_parent_id', to_jsonb(l) ->> '_parent_row_id')"""
    before = load_and_wait if case.resync else fill if case.filled else None
    return Route(
        name=name,
        title=title,
        rows=rows,
        source=partial(source, case),
        tasks=ours,
        peers=[Peer("dlt", with_dlt, target=dlt), *others],
        before=before,
        floor=None if before else floor,
        result=result,
    )


RAGGED = Case(records=ragged_orders, columns=COLUMNS | LATE_COLUMNS)
WIDE = Case(records=wide_records, columns=WIDE_COLUMNS, page_size=100)
SLOW = Case(paging="offset", page_size=100, latency=0.05, concurrency=8)

ROUTES = [
    route(
        "rest", "REST, nested records of 18 fields, 1,000 a page", Case(), 15, Peer("insert_rows", with_insert_rows, 5)
    ),
    route("rest-ragged", "REST, fields missing at random, new fields late, null objects", RAGGED, 12),
    route("rest-latency", "REST, 50 ms latency, 100 a page, concurrency=8", SLOW, 8, rows=20_000),
    route("rest-offset", "REST, offset paging", Case(paging="offset"), 15),
    route("rest-cursor", "REST, cursor paging", Case(paging="cursor"), 5),
    route("rest-children", "REST with a child table", Case(records=orders_with_lines, children=True), 5),
    route("rest-merge", "REST, merged into ten times as many rows", Case(write_mode="merge", filled=10), 5),
    route("rest-history", "REST, as history, half of the keys new", Case(write_mode="history", filled=1), 2),
    route("rest-resync", "REST, a resync in which nothing changed", Case(write_mode="merge", resync=True), 5),
    route("rest-filled", "REST, replacing a filled table", Case(filled=1), 12),
    route("rest-wide", "REST, 500 columns in changing order", WIDE, 2, rows=4_000),
    route("rest-deep", "REST, objects 15 deep", Case(records=deep_records, columns=DEEP_COLUMNS), 2, rows=40_000),
    route("rest-tiny", "REST, a small load into an empty database", Case(), 10, rows=10),
    route("rest-tiny-filled", "REST, a small load, replacing a filled table", Case(filled=1), 10, rows=10),
]
