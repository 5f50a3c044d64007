"""CSV files: typed columns into a new and into a filled table, and the Amazon flow's steps."""

from __future__ import annotations

import csv
import random
import runpy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.peers import dlt_pipeline, load_earlier_rows, load_once, pandas_to_sql, psql_copy, with_duckdb
from benchmarks.route import Job, Peer, Route

if TYPE_CHECKING:
    from demo.postgres import Postgres

AMAZON_DAG = Path(__file__).parents[2] / "dags" / "amazon_orders.py"
SALES = "bench.sales"
SALES_COLUMNS = {
    "id": "bigint",
    "customer": "text",
    "city": "text",
    "quantity": "bigint",
    "amount": "numeric",
    "paid": "boolean",
    "due": "date",
    "placed_at": "timestamptz",
}
ORDERS = "bench.orders"
ORDER_COLUMNS = {
    "order_date": "timestamp",
    "total_owed": "numeric",
    "asin": "text",
    "product_name": "text",
    "category": "text",
}
CITIES = ["Lisbon", "Osaka", "São Paulo", "Washington, D.C.", "Nairobi", "Tromsø"]
PRODUCTS = ["Tides of a Paper Sea", 'Kettle, 1.2 l, "Heron"', "麦茶 ティーバッグ", "Desk lamp with a clamp, warm white"]
START = datetime(2020, 1, 1)


@dataclass(frozen=True)
class Source:
    file: Path
    finished_rows: Path
    earlier: Source | None = None  # the same source at the load before


@contextmanager
def _writers(folder: Path, quoting: Any) -> Iterator[tuple[Source, Any, Any]]:
    made = Source(folder / "given.csv", folder / "finished.csv")
    with (
        made.file.open("w", encoding="utf-8", newline="") as given,
        made.finished_rows.open("w", encoding="utf-8", newline="") as finished,
    ):
        yield made, csv.writer(given, quoting=quoting, lineterminator="\n"), csv.writer(finished)


@contextmanager
def sales(rows: int, folder: Path, postgres: Postgres, changed_one_in: int = 0) -> Iterator[Source]:
    pick = random.Random(1).randrange
    with _writers(folder, csv.QUOTE_MINIMAL) as (made, given, finished):
        given.writerow(SALES_COLUMNS)
        for number in range(rows):
            at = START + timedelta(seconds=pick(10**8))
            row = [number, f"Customer {pick(50_000)}", CITIES[pick(len(CITIES))], pick(1, 50)]
            row += [f"{pick(5000)}.{pick(100):02}", ("true", "false")[pick(2)], at.date(), f"{at.isoformat()}Z"]
            if changed_one_in and number % changed_one_in == 0:
                row[3] += 50
            given.writerow(row)
            finished.writerow(row)
    yield made


@contextmanager
def changed_sales(one_in: int, rows: int, folder: Path, postgres: Postgres) -> Iterator[Source]:
    (folder / "earlier").mkdir()
    with sales(rows, folder / "earlier", postgres) as earlier, sales(rows, folder, postgres, one_in) as made:
        yield replace(made, earlier=earlier)


@contextmanager
def order_history(rows: int, folder: Path, postgres: Postgres) -> Iterator[Source]:
    """Every cell is quoted, and the flow keeps four of the twelve columns."""
    pick = random.Random(1).randrange
    with _writers(folder, csv.QUOTE_ALL) as (made, given, finished):
        header = ["Order Date", "Total Owed", "ASIN", "Product Name", "Website", "Order ID", "Currency", "Unit Price"]
        given.writerow([*header, "Quantity", "Order Status", "Shipping Option", "Gift Message"])
        for number in range(rows):
            at, total = START + timedelta(seconds=pick(10**8)), pick(1, 30_000) if number % 13 != 12 else 0
            asin, category = (f"B0{pick(16**8):08X}", "non-books") if pick(3) else (f"{pick(10**10):010}", "books")
            name = PRODUCTS[pick(len(PRODUCTS))]
            others = ["Amazon.co.jp", f"000-{number:07}", "JPY", f"{total:,}", 1, "Closed", "standard", "Not Available"]
            given.writerow([f"{at:%m/%d/%Y %H:%M:%S} UTC", f"{total:,}", asin, name, *others])
            if total:
                finished.writerow([at + timedelta(hours=9), total, asin, name, category])
    yield made


def ours(job: Job, key: str | None = None) -> None:
    from airflow_provider_flows import ExtractFileOperator

    ExtractFileOperator(task_id="extract", path=job.source.file, table=SALES, key=key)


def with_dlt(job: Job) -> None:
    pipeline = dlt_pipeline(job)
    from pyarrow import csv as arrow_csv

    batches = arrow_csv.open_csv(job.source.file, arrow_csv.ReadOptions(block_size=8 << 20))
    pipeline.run(iter(batches), table_name="sales", write_disposition="replace", loader_file_format="parquet")


def duckdb_from_file(job: Job) -> None:
    with_duckdb(job, f"FROM '{job.source.file}'")


def sales_floor(job: Job) -> None:
    psql_copy(job, SALES, SALES_COLUMNS, job.source.finished_rows)


def our_steps(job: Job) -> None:
    from airflow_provider_flows import ExtractFileOperator

    example = runpy.run_path(str(AMAZON_DAG))["extract"].options
    options = {name: getattr(example, name) for name in ("null_values", "steps", "types")}
    ExtractFileOperator(task_id="extract", path=job.source.file, table=ORDERS, **options)


def with_pandas(job: Job) -> None:
    import pandas as pd

    write = pandas_to_sql(job, "orders")
    names = {"Order Date": "order_date", "Total Owed": "total_owed", "ASIN": "asin", "Product Name": "product_name"}

    frame = pd.read_csv(job.source.file, usecols=list(names), dtype=str).rename(columns=names)
    frame["total_owed"] = pd.to_numeric(frame["total_owed"].str.replace(",", ""))
    frame = frame[frame["total_owed"] > 0].copy()
    moments = pd.to_datetime(frame["order_date"], format="%m/%d/%Y %H:%M:%S UTC", utc=True)
    frame["order_date"] = moments.dt.tz_convert("Asia/Tokyo").dt.tz_localize(None)
    books = frame["asin"].str.replace(r"^[0-9]\w*", "books", regex=True)
    frame["category"] = books.str.replace(r"^B0\w*", "non-books", regex=True)
    write(frame)


def orders_floor(job: Job) -> None:
    with job.source.file.open("rb") as file:
        while file.read(1 << 20):
            pass
    psql_copy(job, ORDERS, ORDER_COLUMNS, job.source.finished_rows)


# dlt stores decimals as floats, so those are compared to the cent.
SOLD = f"SELECT {', '.join(SALES_COLUMNS).replace('amount', 'amount::numeric(12, 2)')} FROM {SALES}"

ROUTES = [
    Route(
        name="csv",
        title="CSV of 8 typed columns",
        rows=1_000_000,
        source=sales,
        tasks=ours,
        peers=[Peer("DuckDB", duckdb_from_file, target=1), Peer("dlt", with_dlt, target=1)],
        floor=sales_floor,
        result=SOLD,
    ),
    Route(
        name="csv-filled",
        title="CSV, a reload without a key, nothing changed",
        rows=1_000_000,
        source=sales,
        before=load_once,
        tasks=ours,
        peers=[Peer("DuckDB", duckdb_from_file, target=1.5)],
        floor=None,
        result=SOLD,
    ),
    *(
        Route(
            name=name,
            title=f"CSV, a reload with a key and one more index, {share} changed",
            rows=1_000_000,
            source=partial(changed_sales, one_in),
            before=load_earlier_rows,
            tasks=partial(ours, key="id"),
            peers=[Peer("DuckDB", duckdb_from_file, target=target)],
            floor=None,
            result=SOLD,
        )
        for name, share, one_in, target in [("csv-reload", "1%", 100, 1.5), ("csv-rewrite", "all", 1, 0.5)]
    ),
    Route(
        name="amazon",
        title="The Amazon flow's steps",
        rows=1_000_000,
        source=order_history,
        tasks=our_steps,
        peers=[Peer("pandas", with_pandas, target=3)],
        floor=orders_floor,
        result=f"SELECT {', '.join(ORDER_COLUMNS)} FROM {ORDERS}",
    ),
]
