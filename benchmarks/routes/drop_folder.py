"""A folder of small CSV files, to which one in a hundred is new since the last load."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.route import Contender, Job, Peer, Route, run_tasks
from benchmarks.routes.files import SALES, SOLD, sales

if TYPE_CHECKING:
    from demo.postgres import Postgres

FILE_ROWS = 500


@contextmanager
def source(rows: int, folder: Path, postgres: Postgres) -> Iterator[Path]:
    (drop := folder / "drop").mkdir()
    with sales(rows, folder, postgres) as made, made.file.open("rb") as whole:
        header = next(whole)
        for number in count():
            if not (lines := list(islice(whole, FILE_ROWS))):
                break
            (drop / f"{number:05}.csv").write_bytes(b"".join([header, *lines]))
    yield drop


def load_older_files(contender: Contender, job: Job) -> None:
    hidden = [file.rename(file.with_suffix(".later")) for file in sorted(job.source.glob("*.csv"))[1::100]]
    contender(job)
    for file in hidden:
        file.rename(file.with_suffix(".csv"))


def ours(job: Job, only_new: bool = True) -> None:
    from airflow_provider_flows import ExtractFileOperator

    ExtractFileOperator(task_id="extract", path=f"{job.source}/*.csv", only_new=only_new, table=SALES)


ROUTES = [
    Route(
        name="only-new",
        title="A drop folder of 500 rows a file, 1% of the files new",
        rows=1_000_000,
        source=source,
        before=load_older_files,
        tasks=ours,
        peers=[Peer("all files again", partial(run_tasks, partial(ours, only_new=False)), target=2)],
        floor=None,
        result=SOLD,
    )
]
