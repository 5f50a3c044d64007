"""PostgreSQL to PostgreSQL, and a SELECT to a table within one: each into a new table and into a filled one."""

from __future__ import annotations

import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.peers import create_table, dlt_table, load_earlier_rows, run_sql, set_connection
from benchmarks.route import Contender, Job, Peer, Route

if TYPE_CHECKING:
    from demo.postgres import Postgres

TABLE = "bench.sales"
COLUMNS = {
    "id": "bigint",
    "customer": "text",
    "note": "text",
    "quantity": "integer",
    "amount": "numeric(12,2)",
    "paid": "boolean",
    "ordered_on": "date",
    "updated_at": "timestamptz",
}
FILL = f"""{create_table("public.sales", COLUMNS)};
INSERT INTO public.sales
SELECT n, 'Customer ' || mod(n * 31, 5000), CASE WHEN mod(n, 5) > 0 THEN left(md5(n::text), 8 + mod(n, 24)) END,
       mod(n, 40), mod(n * 37, 99999) / 100.0, mod(n, 3) > 0, date '2024-01-01' + mod(n, 700),
       timestamptz '2024-01-01 00:00Z' + n * interval '7.5 seconds'
FROM generate_series(1, {{rows}}) AS n"""
SELECT = "SELECT id, upper(customer) AS customer, note, quantity * amount AS total, ordered_on FROM public.sales"
WITHIN = 0.87  # at most 1.15 times the plain statement's time


@dataclass(frozen=True)
class Source:
    url: str
    connection: dict[str, Any]
    earlier: Source | None = None  # the same source at the load before


def fill(url: str, rows: int) -> None:
    run_sql(url, FILL.format(rows=rows), "VACUUM (FREEZE, ANALYZE) public.sales")


@contextmanager
def database(rows: int, folder: Path, postgres: Postgres) -> Iterator[Source]:
    name = f"source_{uuid.uuid4().hex}"
    postgres.create_database(name)
    fill(postgres.url(name), rows)
    yield Source(postgres.url(name), postgres.airflow_connection(name))
    with postgres.connect() as admin:
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def changed_database(rows: int, folder: Path, postgres: Postgres) -> Iterator[Source]:
    with database(rows, folder, postgres) as earlier, database(rows, folder, postgres) as made:
        run_sql(made.url, "UPDATE sales SET quantity = quantity + 50 WHERE id % 100 = 0", "VACUUM ANALYZE sales")
        for each in (earlier, made):
            run_sql(each.url, "ALTER TABLE sales ADD PRIMARY KEY (id)")
        yield replace(made, earlier=earlier)


def our_extract(job: Job, key: str | None = None) -> None:
    from airflow_provider_flows import ExtractSqlOperator

    set_connection("shop", **job.source.connection)
    ExtractSqlOperator(task_id="extract", conn_id="shop", source_table="sales", table=TABLE, key=key)


def with_dlt(job: Job) -> None:
    dlt_table(job, job.source.url, "sales")


def with_apitap(job: Job) -> None:
    import apitap

    create_schema = "SET client_min_messages = warning; CREATE SCHEMA IF NOT EXISTS bench"
    subprocess.run([job.programs / "psql", "-Xq", "-c", create_schema, job.warehouse_url], check=True)
    apitap.transfer(job.source.url, job.warehouse_url, "public.sales", dest_table=TABLE)


def piped(job: Job) -> None:
    """One psql into another."""
    psql = [job.programs / "psql", "-Xq1", "-v", "ON_ERROR_STOP=1"]
    reading = [*psql, "-c", "COPY sales TO STDOUT (FORMAT binary)", job.source.url]
    writing = [*psql, "-c", create_table(TABLE, COLUMNS), "-c", f"COPY {TABLE} FROM STDIN (FORMAT binary)"]

    with subprocess.Popen(reading, stdout=subprocess.PIPE) as reader:
        subprocess.run([*writing, job.warehouse_url], stdin=reader.stdout, check=True)


@contextmanager
def row_count(rows: int, folder: Path, postgres: Postgres) -> Iterator[int]:
    yield rows


def fill_warehouse(contender: Contender, job: Job) -> None:
    fill(job.warehouse_url, job.source)


def fill_and_transform(contender: Contender, job: Job) -> None:
    fill(job.warehouse_url, job.source)
    run_sql(job.warehouse_url, f"CREATE TABLE {TABLE} AS {SELECT}")


def our_transform(job: Job) -> None:
    from airflow_provider_flows import TransformSqlOperator

    TransformSqlOperator(task_id="transform", sql=SELECT, table=TABLE)


def create_table_as(job: Job) -> None:
    run_sql(job.warehouse_url, f"CREATE TABLE {TABLE} AS {SELECT}")


def delete_and_insert(job: Job) -> None:
    run_sql(job.warehouse_url, f"DELETE FROM {TABLE}; INSERT INTO {TABLE} {SELECT}")


ROUTES = [
    Route(
        name="postgres",
        title="PostgreSQL to PostgreSQL, 8 typed columns",
        rows=1_000_000,
        source=database,
        tasks=our_extract,
        peers=[Peer("apitap", with_apitap, target=1), Peer("dlt", with_dlt, target=1)],
        floor=piped,
        result=f"SELECT {', '.join(COLUMNS)} FROM {TABLE}",
    ),
    Route(
        name="postgres-reload",
        title="PostgreSQL, a reload with a key and one more index, 1% changed",
        rows=1_000_000,
        source=changed_database,
        before=load_earlier_rows,
        tasks=partial(our_extract, key="id"),
        peers=[Peer("apitap", with_apitap, target=1.5)],
        floor=None,
        result=f"SELECT {', '.join(COLUMNS)} FROM {TABLE}",
    ),
    Route(
        name="transform",
        title="A SELECT to a new table",
        rows=1_000_000,
        source=row_count,
        before=fill_warehouse,
        tasks=our_transform,
        has_preview=False,
        peers=[Peer("CREATE TABLE AS", create_table_as, target=WITHIN)],
        floor=None,
        result=f"TABLE {TABLE}",
    ),
    Route(
        name="transform-filled",
        title="A SELECT, replacing a filled table",
        rows=1_000_000,
        source=row_count,
        before=fill_and_transform,
        tasks=our_transform,
        has_preview=False,
        peers=[Peer("DELETE and INSERT", delete_and_insert, target=WITHIN)],
        floor=None,
        result=f"TABLE {TABLE}",
    ),
]
