"""The CSV route's rows from other sources: Parquet, JSON Lines, Excel and SQLite."""

from __future__ import annotations

import csv
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.peers import dlt_table, pandas_to_sql, set_connection
from benchmarks.route import Contender, Job, Peer, Route
from benchmarks.routes.files import SALES, SALES_COLUMNS, Source, duckdb_from_file, ours, sales, sales_floor

if TYPE_CHECKING:
    from demo.postgres import Postgres

# Each format and each peer has its own idea of a date and of a decimal.
_AS_COMPARED = {"amount": "numeric(12, 2)", "paid": "boolean", "due": "date", "placed_at": "timestamp"}
_COMPARED = ", ".join(f"{name}::{_AS_COMPARED.get(name, kind)}" for name, kind in SALES_COLUMNS.items())
RESULT = f"SELECT {_COMPARED} FROM {SALES}"


def rows_of(made: Source) -> Iterator[list[str]]:
    with made.finished_rows.open(encoding="utf-8", newline="") as file:
        yield from csv.reader(file)


def as_parquet(made: Source, file: Path) -> None:
    import pyarrow as pa
    from pyarrow import csv as arrow_csv
    from pyarrow import parquet

    types = {"amount": pa.decimal128(12, 2), "placed_at": pa.timestamp("us", "UTC")}
    parquet.write_table(
        arrow_csv.read_csv(made.file, convert_options=arrow_csv.ConvertOptions(column_types=types)), file
    )


def as_json_lines(made: Source, file: Path) -> None:
    values = (
        f'"{name}":{{}}' if kind in ("bigint", "numeric", "boolean") else f'"{name}":"{{}}"'
        for name, kind in SALES_COLUMNS.items()
    )
    line = "{{" + ",".join(values) + "}}\n"
    with file.open("w", encoding="utf-8") as lines:
        lines.writelines(line.format(*row) for row in rows_of(made))


def as_excel(made: Source, file: Path) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(list(SALES_COLUMNS))
    for number, customer, city, quantity, amount, paid, due, at in rows_of(made):
        moments = date.fromisoformat(due), datetime.fromisoformat(at.removesuffix("Z"))
        sheet.append([int(number), customer, city, int(quantity), float(amount), paid == "true", *moments])
    book.save(file)


def as_sqlite(made: Source, file: Path) -> None:
    declared = {"amount": "real", "placed_at": "datetime"}
    columns = ", ".join(f"{name} {declared.get(name, kind)}" for name, kind in SALES_COLUMNS.items())
    rows = ([*row[:5], row[5] == "true", row[6], row[7].replace("T", " ").removesuffix("Z")] for row in rows_of(made))
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute(f"CREATE TABLE sales ({columns})")
        connection.executemany("INSERT INTO sales VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)


@contextmanager
def converted(
    convert: Callable[[Source, Path], None], name: str, rows: int, folder: Path, postgres: Postgres
) -> Iterator[Source]:
    with sales(rows, folder, postgres) as made:
        convert(made, folder / name)
        yield replace(made, file=folder / name)


def pandas_from_excel(job: Job) -> None:
    import pandas as pd

    write = pandas_to_sql(job, "sales")
    write(pd.read_excel(job.source.file, engine="calamine"))


def ours_from_sqlite(job: Job) -> None:
    from airflow_provider_flows import ExtractSqlOperator

    set_connection("shop", conn_type="sqlite", host=str(job.source.file))
    ExtractSqlOperator(task_id="extract", conn_id="shop", source_table="sales", table=SALES)


def dlt_from_sqlite(job: Job) -> None:
    dlt_table(job, f"sqlite:///{job.source.file}", "sales")


def route(
    name: str,
    title: str,
    convert: Callable[[Source, Path], None],
    file: str,
    peer: Peer,
    rows: int = 1_000_000,
    load: Contender = ours,
) -> Route:
    return Route(
        name=name,
        title=f"{title} of 8 typed columns",
        rows=rows,
        source=partial(converted, convert, file),
        tasks=load,
        peers=[peer],
        floor=sales_floor,
        result=RESULT,
    )


DUCKDB = Peer("DuckDB", duckdb_from_file, 1)

ROUTES = [
    route("parquet", "Parquet", as_parquet, "sales.parquet", DUCKDB),
    route("jsonl", "JSON Lines", as_json_lines, "sales.jsonl", DUCKDB),
    route("excel", "An Excel sheet", as_excel, "sales.xlsx", Peer("pandas", pandas_from_excel, 1), 50_000),
    route("sqlite", "A SQLite table", as_sqlite, "shop.db", Peer("dlt", dlt_from_sqlite, 1), load=ours_from_sqlite),
]
