"""Runs a route's contenders in turn, each time in a new process and on a new database."""

import json
import multiprocessing
import os
import re
import resource
import statistics
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.route import Job, Prepare, Route
from demo.postgres import Postgres

OURS = "ours"
FLOOR = "floor"
WARM_UP_ROWS = 10


class ResultsDiffer(Exception):
    """A contender did other work than the rest, so the times cannot be compared."""


@dataclass(frozen=True)
class Trial:
    seconds: float
    peak_mb: float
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


def contenders_of(route: Route) -> dict[str, Prepare]:
    floor = {FLOOR: route.floor} if route.floor else {}
    return {OURS: route.ours, **{peer.name: peer.prepare for peer in route.peers}, **floor}


def measure(
    route: Route,
    contenders: dict[str, Prepare],
    postgres: Postgres,
    *,
    rows: int,
    repeats: int,
    on_trial: Callable[[str, Trial], None],
) -> dict[str, Figures]:
    figures = {name: Figures([]) for name in contenders}
    with source_of(route, WARM_UP_ROWS, postgres) as small, source_of(route, rows, postgres) as full:
        for _ in range(repeats):
            for name, prepare in contenders.items():
                trial = _trial(route, prepare, postgres, small, full)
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


def _trial(route: Route, prepare: Prepare, postgres: Postgres, small: Any, full: Any) -> Trial:
    with (
        job_on(small, postgres) as (warm_up, warm_up_database),
        job_on(full, postgres) as (job, database),
    ):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            # Libraries import much on first use. A tiny load into another database keeps that out of the time.
            child.submit(_time, prepare, warm_up, postgres.airflow_connection(warm_up_database)).result()
            seconds, peak_mb = child.submit(_time, prepare, job, postgres.airflow_connection(database)).result()
        if route.collect:
            route.collect(job)
        with postgres.connect(database) as connection:
            digest = f"SELECT count(*), coalesce(sum(hashtextextended(r::text, 0)), 0) FROM ({route.result}) AS r"
            [(count, total)] = connection.execute(digest)
    return Trial(seconds, peak_mb, (count, int(total)))


def _time(prepare: Prepare, job: Job, warehouse: dict[str, Any]) -> tuple[float, float]:
    os.environ["AIRFLOW_HOME"] = str(job.scratch / "airflow")
    os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "ERROR"
    os.environ["AIRFLOW_CONN_POSTGRES_DEFAULT"] = json.dumps(warehouse)
    work = prepare(job)
    began = time.perf_counter()
    work()
    return time.perf_counter() - began, _peak_mb()


def _peak_mb() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, ru_maxrss starts from the parent's
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status.read_text())[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # macOS counts bytes
