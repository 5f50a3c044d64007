"""A table to a new Power BI dataset."""

from __future__ import annotations

import multiprocessing
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.peers import run_sql, set_connection
from benchmarks.route import Contender, Job, Peer, Route

if TYPE_CHECKING:
    from demo.postgres import Postgres

SALES = """
    CREATE TABLE sales AS
    SELECT i::bigint AS id, 'Customer ' || i % 5000 AS customer, nullif(left(md5(i::text), i % 33), '') AS note,
           (i % 100000 / 100.0)::numeric(12, 2) AS amount, i / 8.0::float8 AS weight, i % 2 = 0 AS paid,
           date '2020-01-01' + i % 2000 AS due, timestamptz '2020-01-01Z' + i * interval '61.5 s' AS sold_at
    FROM generate_series(1, {rows}) AS i
"""
COLUMNS = (
    "id bigint, customer text, note text, amount numeric(12, 2), weight float8, paid bool, due date, "
    "sold_at timestamptz"
)


@dataclass(frozen=True)
class Source:
    rows: int
    connection: dict[str, Any]
    workspace_id: str


def _serve(rows: int) -> Source:
    from benchmarks.powerbi_sink import Sink

    global _sink  # it ends with its process
    _sink = Sink().__enter__()
    return Source(rows, _sink.airflow_connection(), _sink.workspace("Analytics").id)


@contextmanager
def source(rows: int, folder: Path, postgres: Postgres) -> Iterator[Source]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        yield child.submit(_serve, rows).result()


def fill(contender: Contender, job: Job) -> None:
    run_sql(job.warehouse_url, SALES.format(rows=job.source.rows))


class Hurried:
    """A clock that skips waits. Past a million rows, the hourly quota would be all that is measured."""

    skipped = 0.0

    def now(self) -> float:
        return time.time() + self.skipped

    def sleep(self, seconds: float) -> None:
        self.skipped += seconds


def ours(job: Job) -> None:
    from airflow_provider_flows import PowerBIHook, PushRowsOperator

    set_connection("flows_powerbi_default", **job.source.connection)
    PowerBIHook.clock = Hurried()
    target = {"workspace": job.source.workspace_id, "dataset": f"Shop {uuid.uuid4()}", "table": "Sales"}
    PushRowsOperator(task_id="push", source_table="public.sales", **target)


def with_pandas(job: Job) -> None:
    import pandas
    import requests
    import sqlalchemy

    engine = sqlalchemy.create_engine(job.warehouse_url.replace("postgresql://", "postgresql+psycopg://"))
    connection, extra = job.source.connection, job.source.connection["extra"]
    form = {
        "grant_type": "client_credentials",
        "client_id": connection["login"],
        "client_secret": connection["password"],
    }
    url = f"{extra['base_url']}myorg/groups/{job.source.workspace_id}/datasets/shop/tables/Sales/rows"

    frame = pandas.read_sql("SELECT * FROM sales", engine)
    with requests.Session() as session:
        login = f"{extra['authority']}/{extra['tenant_id']}/oauth2/v2.0/token"
        token = session.post(
            login, form | {"scope": "https://analysis.windows.net/powerbi/api/.default"}, verify=extra["verify"]
        ).json()["access_token"]
        session.headers.update({"Authorization": f"Bearer {token}", "Content-Type": "application/json"})
        for start in range(0, len(frame), 10_000):
            rows = frame.iloc[start : start + 10_000].to_json(orient="records", date_format="iso")
            session.post(url, f'{{"rows":{rows}}}'.encode(), verify=extra["verify"]).raise_for_status()


def collect(job: Job) -> None:
    import psycopg
    import requests

    extra = job.source.connection["extra"]
    with psycopg.connect(job.warehouse_url) as connection:
        connection.execute(f"CREATE TABLE received ({COLUMNS})")
        while body := requests.get(f"{extra['authority']}/received", verify=extra["verify"]).content:
            store = "INSERT INTO received SELECT * FROM json_populate_recordset(NULL::received, %s::json -> 'rows')"
            connection.execute(store, [body.decode()])


ROUTES = [
    Route(
        name="powerbi",
        title="Push to Power BI, 8 typed columns",
        rows=200_000,
        source=source,
        before=fill,
        tasks=ours,
        has_preview=False,
        peers=[Peer("pandas", with_pandas, target=1)],
        floor=None,
        collect=collect,
        result="SELECT * FROM received",
    )
]
