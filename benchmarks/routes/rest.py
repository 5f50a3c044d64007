"""A paged REST API of nested records, into a new table. Every contender reads one page at a time."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.api import PAGE_SIZE, OffsetApi, serving
from benchmarks.orders import COLUMNS, flat_row, orders
from benchmarks.peers import create_table, dlt_pipeline, psql_copy, set_connection
from benchmarks.route import Job, Peer, Route
from demo.postgres import Postgres

TABLE = "bench.orders"


@dataclass(frozen=True)
class Source:
    url: str
    rows: int
    finished_rows: Path


@contextmanager
def source(rows: int, folder: Path, postgres: Postgres) -> Iterator[Source]:
    finished_rows = folder / "orders.csv"
    with finished_rows.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(flat_row, orders(rows)))
    with serving(OffsetApi, orders, rows) as url:
        yield Source(url, rows, finished_rows)


def ours(job: Job) -> Callable[[], object]:
    from airflow_provider_flows import Endpoint, ExtractRestOperator

    set_connection("api", conn_type="flows_rest", host=job.source.url)
    endpoint = Endpoint("orders", records="data")
    return lambda: ExtractRestOperator(task_id="extract", conn_id="api", endpoint=endpoint, table=TABLE).execute({})


def with_dlt(job: Job) -> Callable[[], object]:
    pipeline = dlt_pipeline(job)
    from dlt.sources.rest_api import rest_api_source

    endpoint = {"path": "orders", "data_selector": "data", "paginator": "header_link"}
    api = rest_api_source(
        {"client": {"base_url": job.source.url}, "resources": [{"name": "orders", "endpoint": endpoint}]}
    )
    return lambda: pipeline.run(api, write_disposition="replace", loader_file_format="csv")


def with_insert_rows(job: Job) -> Callable[[], object]:
    import requests
    from airflow.providers.postgres.hooks.postgres import PostgresHook

    def rows() -> Iterator[list[object]]:
        with requests.Session() as session:
            for offset in range(0, job.source.rows, PAGE_SIZE):
                reply = session.get(f"{job.source.url}/orders", params={"offset": offset})
                reply.raise_for_status()
                yield from map(flat_row, reply.json()["data"])

    def load() -> None:
        hook = PostgresHook()
        hook.run(create_table(TABLE, COLUMNS))
        hook.insert_rows(TABLE, rows(), target_fields=list(COLUMNS), commit_every=10_000, executemany=True)

    return load


def floor(job: Job) -> Callable[[], object]:
    def load() -> None:
        connection = HTTPConnection(urlsplit(job.source.url).netloc)
        for offset in range(0, job.source.rows, PAGE_SIZE):
            connection.request("GET", f"/orders?offset={offset}")
            connection.getresponse().read()
        connection.close()
        psql_copy(job, TABLE, COLUMNS, job.source.finished_rows)

    return load


# dlt stores decimals as floats, so those are compared to the cent.
COMPARED = ", ".join(f"{name}::numeric(12, 2)" if kind == "numeric" else name for name, kind in COLUMNS.items())

ROUTES = [
    Route(
        name="rest",
        title="REST, nested records of 18 fields, 1,000 a page",
        rows=200_000,
        source=source,
        ours=ours,
        peers=[Peer("dlt", with_dlt, target=15), Peer("insert_rows", with_insert_rows, target=5)],
        floor=floor,
        result=f"SELECT {COMPARED} FROM {TABLE}",
    )
]
