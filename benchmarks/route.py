"""What a route is made of."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from demo.postgres import Postgres


@dataclass(frozen=True)
class Job:
    """What a contender is given. The warehouse is also behind the Airflow connection `postgres_default`."""

    source: Any  # what the route's `source` yielded
    warehouse_url: str  # a new, empty database
    programs: Path  # PostgreSQL's, for psql
    scratch: Path  # an empty folder


# A module-level function, all of which is timed. It imports its libraries itself, so that it pays for them.
Contender = Callable[[Job], object]


@dataclass(frozen=True)
class Peer:
    name: str
    load: Contender
    target: float  # the least that its time divided by ours should be


@dataclass(frozen=True, kw_only=True)
class Route:
    name: str
    title: str
    rows: int
    # Given the rows, an empty folder and the server, it makes the input and yields a picklable description of it.
    source: Callable[[int, Path, Postgres], AbstractContextManager[Any]]
    tasks: Contender  # makes our operators, as the body of a DAG does
    has_preview: bool = True  # whether one of them is the task `extract`
    peers: Sequence[Peer]
    floor: Contender | None  # fetching the bytes, plus `psql \copy` of the finished rows
    result: str  # a SELECT that must give the same rows, in any order, after every contender
    before: Callable[[Contender, Job], None] | None = None  # untimed, in a process of its own: fills tables first
    collect: Callable[[Job], None] | None = None  # untimed: brings what was delivered elsewhere into the warehouse

    @property
    def ours(self) -> Contender:
        return partial(run_tasks, self.tasks)


def run_tasks(tasks: Contender, job: Job) -> None:
    """Outside a DAG run a task would keep no checkpoint, and so be quicker than users find it."""
    from airflow.sdk import DAG

    with DAG("bench") as dag:
        tasks(job)
    context: Any = {"run_id": uuid.uuid4().hex}
    for task in dag.tasks:
        task.render_template_fields(context)
        task.execute(context)
