"""Routes as users call them: a whole DAG run and a preview, each a new `airflow` process that pays for every import."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks.harness import job_on, source_of
from benchmarks.route import Route
from demo.local_airflow import airflow_settings
from demo.postgres import Postgres

IDLE = "A task that does nothing"

_DAG = """
from airflow.sdk import DAG
from airflow.providers.standard.operators.python import PythonOperator
from airflow_provider_flows import Endpoint, ExtractFileOperator, ExtractRestOperator, ExtractSqlOperator

with DAG("bench"):
    {task}
"""
_TO_TABLE = "task_id='task', table='bench.rows'"

# By route: the task, and the connection `source`.
TASKS: dict[str, Callable[[Any], tuple[str, Mapping[str, Any]]]] = {
    **dict.fromkeys(
        ["rest", "rest-tiny"],
        lambda source: (
            f"ExtractRestOperator(conn_id='source', endpoint=Endpoint('orders', records='data'), {_TO_TABLE})",
            {"conn_type": "flows_rest", "host": source.url},
        ),
    ),
    "csv": lambda source: (f"ExtractFileOperator(path={str(source.file)!r}, {_TO_TABLE})", {}),
    "postgres": lambda source: (
        f"ExtractSqlOperator(conn_id='source', source_table='sales', {_TO_TABLE})",
        source.connection,
    ),
}


def time_commands(
    routes: Mapping[str, Route], postgres: Postgres, scale: float, repeats: int
) -> Iterator[tuple[str, float, float | None]]:
    """Each route's title, and the median seconds of `airflow dags test` and of `airflow flows preview`."""
    with tempfile.TemporaryDirectory(prefix="flows-bench-") as home:
        dags = Path(home, "dags")
        dags.mkdir()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW_")}
        environment = {**inherited, **airflow_settings(Path(home), dags)}

        def median(*arguments: str) -> float:
            times = []
            for _ in range(repeats):
                with job_on(None, postgres) as (_, database):
                    environment["AIRFLOW_CONN_POSTGRES_DEFAULT"] = json.dumps(postgres.airflow_connection(database))
                    times.append(_airflow(environment, *arguments))
            return statistics.median(times)

        _airflow(environment, "db", "migrate")
        (dags / "dag.py").write_text(_DAG.format(task="PythonOperator(task_id='task', python_callable=print)"))
        yield IDLE, median("dags", "test", "bench"), None
        for name, make in TASKS.items():
            rows = max(1, round(routes[name].rows * scale))
            with source_of(routes[name], rows, postgres) as source:
                task, connection = make(source)
                (dags / "dag.py").write_text(_DAG.format(task=task))
                environment["AIRFLOW_CONN_SOURCE"] = json.dumps(connection)
                title = f"{routes[name].title} ({rows:,} rows)"
                yield title, median("dags", "test", "bench"), median("flows", "preview", "bench", "task")


def _airflow(environment: Mapping[str, str], *arguments: str) -> float:
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "airflow", *arguments], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"airflow {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - began
