"""What a route is made of."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from demo.postgres import Postgres


@dataclass(frozen=True)
class Job:
    """What a contender is given. The warehouse is also behind the Airflow connection `postgres_default`."""

    source: Any  # what the route's `source` yielded
    warehouse_url: str  # a new, empty database
    programs: Path  # PostgreSQL's, for psql
    scratch: Path  # an empty folder


# A module-level function that does what is not timed, such as filling a table first, and returns what is.
Prepare = Callable[[Job], Callable[[], object]]


@dataclass(frozen=True)
class Peer:
    name: str
    prepare: Prepare
    target: float  # the least that its time divided by ours should be


@dataclass(frozen=True, kw_only=True)
class Route:
    name: str
    title: str
    rows: int
    # Given the rows, an empty folder and the server, it makes the input and yields a picklable description of it.
    source: Callable[[int, Path, Postgres], AbstractContextManager[Any]]
    ours: Prepare
    peers: Sequence[Peer]
    floor: Prepare | None  # fetching the bytes, plus `psql \copy` of the finished rows
    result: str  # a SELECT that must give the same rows, in any order, after every contender
    collect: Callable[[Job], None] | None = None  # untimed: brings what was delivered elsewhere into the warehouse
