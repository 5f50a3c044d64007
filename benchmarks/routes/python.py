"""The REST route's records from a Python generator."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.orders import COLUMNS, orders
from benchmarks.peers import dlt_pipeline
from benchmarks.route import Job, Peer, Route
from benchmarks.routes.rest import TABLE, compared

if TYPE_CHECKING:
    from demo.postgres import Postgres


@contextmanager
def source(rows: int, folder: Path, postgres: Postgres) -> Iterator[Path]:
    with (folder / "orders.jsonl").open("w") as file:
        file.writelines(json.dumps(order) + "\n" for order in orders(rows))
    yield folder / "orders.jsonl"


def records(path: Path) -> Iterator[dict[str, Any]]:
    with path.open() as file:
        yield from map(json.loads, file)


def ours(job: Job) -> None:
    from airflow_provider_flows import ExtractPythonOperator

    ExtractPythonOperator(task_id="extract", python_callable=records, op_args=[job.source], table=TABLE)


def with_dlt(job: Job) -> None:
    pipeline = dlt_pipeline(job)
    pipeline.run(records(job.source), table_name="orders", write_disposition="replace", loader_file_format="csv")


ROUTES = [
    Route(
        name="python",
        title="A Python generator of nested records",
        rows=200_000,
        source=source,
        tasks=ours,
        peers=[Peer("dlt", with_dlt, target=2)],
        floor=None,
        result=f"SELECT {compared(COLUMNS)} FROM {TABLE}",
    )
]
