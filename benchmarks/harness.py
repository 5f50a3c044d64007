"""Runs a route's contenders in turn, each time in a new process and on a new database."""

import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.route import Contender, Job, Route
from demo.postgres import Postgres

OURS = "ours"
FLOOR = "floor"
ROOT = Path(__file__).parent.parent


class ResultsDiffer(Exception):
    """A contender did other work than the rest, so the times cannot be compared."""


@dataclass(frozen=True)
class Trial:
    seconds: float
    peak_mb: float
    wal_mb: float
    result: tuple[int, int]  # the count of rows, and a digest of them


@dataclass(frozen=True)
class Figures:
    trials: list[Trial]

    @property
    def seconds(self) -> float:
        return statistics.median(trial.seconds for trial in self.trials)

    @property
    def peak_mb(self) -> float:
        return max(trial.peak_mb for trial in self.trials)

    @property
    def wal_mb(self) -> float:
        return statistics.median(trial.wal_mb for trial in self.trials)


def contenders_of(route: Route) -> dict[str, Contender]:
    floor = {FLOOR: route.floor} if route.floor else {}
    return {OURS: route.ours, **{peer.name: peer.load for peer in route.peers}, **floor}


def measure(
    route: Route,
    contenders: dict[str, Contender],
    postgres: Postgres,
    *,
    rows: int,
    repeats: int,
    on_trial: Callable[[str, Trial], None],
) -> dict[str, Figures]:
    figures = {name: Figures([]) for name in contenders}
    with source_of(route, rows, postgres) as source:
        for _ in range(repeats):
            for name, contender in contenders.items():
                trial = _trial(route, contender, postgres, source)
                on_trial(name, trial)
                figures[name].trials.append(trial)
    results = {name: {trial.result for trial in figure.trials} for name, figure in figures.items()}
    if len(set().union(*results.values())) > 1:
        raise ResultsDiffer(f"On the route {route.name}, the (rows, digest) differ: {results}")
    return figures


@contextmanager
def source_of(route: Route, rows: int, postgres: Postgres) -> Iterator[Any]:
    with (
        tempfile.TemporaryDirectory(prefix="flows-bench-") as folder,
        route.source(rows, Path(folder), postgres) as made,
    ):
        yield made


@contextmanager
def job_on(source: Any, postgres: Postgres) -> Iterator[tuple[Job, str]]:
    database = f"bench_{uuid.uuid4().hex}"
    postgres.create_database(database)
    with tempfile.TemporaryDirectory(prefix="flows-bench-") as folder:
        yield Job(source, postgres.url(database), postgres.programs, Path(folder)), database
    with postgres.connect() as admin:
        admin.execute(f"DROP DATABASE {database} WITH (FORCE)")  # this also checkpoints, before the next trial


def prepare(route: Route, contender: Contender, job: Job, postgres: Postgres, database: str) -> None:
    """Bring the warehouse to the state in which a contender is timed."""
    if route.before:
        _in_new_process(partial(route.before, contender, job), job, postgres.airflow_connection(database))
    with postgres.connect(database) as connection:
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")


def _trial(route: Route, contender: Contender, postgres: Postgres, source: Any) -> Trial:
    with job_on(source, postgres) as (job, database), postgres.connect(database) as connection:
        prepare(route, contender, job, postgres, database)
        [(wal_start,)] = connection.execute("SELECT pg_current_wal_insert_lsn()")
        seconds, peak_mb = _in_new_process(partial(contender, job), job, postgres.airflow_connection(database))
        [(wal_bytes,)] = connection.execute("SELECT pg_current_wal_insert_lsn() - %s::pg_lsn", [wal_start])
        if route.collect:
            route.collect(job)
        digest = f"SELECT count(*), coalesce(sum(hashtextextended(r::text, 0)), 0) FROM ({route.result}) AS r"
        [(count, total)] = connection.execute(digest)
    return Trial(seconds, peak_mb, float(wal_bytes) / 1e6, (count, int(total)))


def _in_new_process(work: Callable[[], object], job: Job, warehouse: dict[str, Any]) -> tuple[float, float]:
    environment = os.environ | {
        "AIRFLOW_HOME": str(job.scratch / "airflow"),
        "AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR",
        "AIRFLOW_CONN_POSTGRES_DEFAULT": json.dumps(warehouse),
    }
    file = job.scratch / "work.pickle"
    file.write_bytes(pickle.dumps(work))
    subprocess.run([sys.executable, "-m", "benchmarks.child", file], env=environment, cwd=ROOT, check=True)
    return pickle.loads(file.read_bytes())
