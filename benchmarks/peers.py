"""What the contenders of several routes share."""

import json
import os
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from benchmarks.route import Job, Prepare


def set_connection(conn_id: str, **fields: Any) -> None:
    os.environ[f"AIRFLOW_CONN_{conn_id.upper()}"] = json.dumps(fields)


def again(prepare: Prepare, job: Job) -> Callable[[], object]:
    """The same load, into the table that it has filled once."""
    load = prepare(job)
    load()
    return load


def dlt_pipeline(job: Job) -> Any:
    """A pipeline into the schema `bench`. Call this before any other use of dlt: it turns dlt's telemetry off."""
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    os.environ["RUNTIME__LOG_LEVEL"] = "ERROR"
    os.environ["DLT_DATA_DIR"] = str(job.scratch)
    import dlt

    destination = dlt.destinations.postgres(job.warehouse_url)
    return dlt.pipeline("bench", pipelines_dir=str(job.scratch), destination=destination, dataset_name="bench")


def create_table(table: str, columns: Mapping[str, str]) -> str:
    definitions = ", ".join(f"{name} {kind}" for name, kind in columns.items())
    schema = "SET client_min_messages = warning; CREATE SCHEMA IF NOT EXISTS bench"
    return f"{schema}; CREATE TABLE {table} ({definitions})"


def psql_copy(job: Job, table: str, columns: Mapping[str, str], csv_file: Path) -> None:
    commands = ["-c", create_table(table, columns), "-c", rf"\copy {table} FROM pstdin (FORMAT csv, ENCODING 'UTF8')"]
    with csv_file.open("rb") as rows:
        psql = [job.programs / "psql", "-Xq1", "-v", "ON_ERROR_STOP=1", *commands, job.warehouse_url]
        subprocess.run(psql, stdin=rows, check=True)
