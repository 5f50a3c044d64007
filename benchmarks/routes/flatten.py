"""The REST route in two steps: land each record whole, and then flatten. dlt flattens as it loads, in one."""

import csv
import dataclasses
import json
import os
import subprocess
from collections.abc import Callable

from benchmarks.orders import orders
from benchmarks.peers import psql_copy, set_connection
from benchmarks.route import Job, Peer
from benchmarks.routes import rest

RAW = "public.raw_orders"


def ours(job: Job) -> Callable[[], object]:
    from airflow_provider_flows import Endpoint, ExtractRestOperator, FlattenJsonOperator

    set_connection("api", conn_type="flows_rest", host=job.source.url)
    endpoint = Endpoint("orders", records="data")

    def load() -> None:
        ExtractRestOperator(task_id="land", conn_id="api", endpoint=endpoint, raw=True, table=RAW).execute({})
        FlattenJsonOperator(task_id="flatten", source_table=RAW, table=rest.TABLE).execute({})

    return load


def floor(job: Job) -> Callable[[], object]:
    """The REST route's floor, plus PostgreSQL taking the records in as `jsonb` and printing them again."""
    records = job.scratch / "records.csv"
    with records.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([json.dumps(order, ensure_ascii=False)] for order in orders(job.source.rows))
    rest_floor = rest.floor(job)
    os.environ["PGOPTIONS"] = "-c client_min_messages=warning"  # both copies make the schema

    def load() -> None:
        psql_copy(job, RAW, {"data": "jsonb"}, records)
        read_back = [job.programs / "psql", "-Xq", "-c", f"COPY {RAW} TO STDOUT", job.warehouse_url]
        subprocess.run(read_back, stdout=subprocess.DEVNULL, check=True)
        rest_floor()

    return load


ROUTES = [
    dataclasses.replace(
        next(route for route in rest.ROUTES if route.name == "rest"),
        name="flatten",
        title="REST with raw=True, then flatten",
        ours=ours,
        peers=[Peer("dlt", rest.with_dlt, target=5)],
        floor=floor,
    )
]
