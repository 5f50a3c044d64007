"""A route as users call it: a whole DAG run and a preview, each a new `airflow` process that pays for every import."""

import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.harness import ROOT, job_on, prepare, source_of
from benchmarks.route import Route
from demo.local_airflow import airflow_settings
from demo.postgres import Postgres

RUN = ("dags", "test", "bench")
PREVIEW = ("flows", "preview", "bench", "extract")

_DAG_FILE = """
import pickle
from airflow.sdk import DAG

with DAG("bench"):
    pickle.loads({tasks!r})()
"""


@contextmanager
def airflow_home() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="flows-bench-") as folder:
        home = Path(folder)
        (home / "dags").mkdir()
        _airflow(home, ("db", "migrate"), {})
        yield home


def time_idle_run(home: Path, repeats: int) -> float:
    """Return the median seconds of a DAG run whose one task does nothing."""
    _write_dag(home, _idle_task)
    return statistics.median(_airflow(home, RUN, {}) for _ in range(repeats))


def time_commands(home: Path, route: Route, postgres: Postgres, rows: int, repeats: int) -> list[float]:
    """Return the median seconds of a DAG run and, if the route has an extract, of its preview."""
    trials = []
    with source_of(route, rows, postgres) as source:
        for _ in range(repeats):
            with job_on(source, postgres) as (job, database):
                prepare(route, route.ours, job, postgres, database)
                _write_dag(home, partial(route.tasks, job))
                warehouse = {"AIRFLOW_CONN_POSTGRES_DEFAULT": json.dumps(postgres.airflow_connection(database))}
                # The preview comes first, since it changes nothing.
                preview = [_airflow(home, PREVIEW, warehouse)] if route.has_preview else []
                trials.append([_airflow(home, RUN, warehouse), *preview])
    return [statistics.median(seconds) for seconds in zip(*trials, strict=True)]


def _idle_task() -> None:
    from airflow.providers.standard.operators.python import PythonOperator

    PythonOperator(task_id="idle", python_callable=print)


def _write_dag(home: Path, tasks: object) -> None:
    (home / "dags" / "bench.py").write_text(_DAG_FILE.format(tasks=pickle.dumps(tasks)))


def _airflow(home: Path, arguments: tuple[str, ...], variables: Mapping[str, str]) -> float:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW_")}
    environment = {**inherited, **airflow_settings(home, home / "dags"), **variables}
    began = time.perf_counter()
    command = [sys.executable, "-m", "airflow", *arguments]
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"airflow {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - began
