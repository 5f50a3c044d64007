"""The rows that `Filter` steps leave out. A merge needs their keys, since a stored row may have stopped passing."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.normalize.rejects import DiscardedRejects, Rejects
from airflow_provider_flows.normalize.spool import Spool
from airflow_provider_flows.steps.base import Step, apply_rejecting
from airflow_provider_flows.steps.definitions import Duplicate, Filter, Hash, Rename, Replace, ToNumber, ToTimestamp
from airflow_provider_flows.steps.filter import passes
from airflow_provider_flows.steps.runner import AnyStep


def watching_filters(steps: Sequence[AnyStep], columns: Collection[str], into: Spool) -> list[AnyStep]:
    """Return the same steps, whose filters add to a spool these columns of the rows that they leave out."""
    return [
        _WatchedFilter(step, steps_that_make(columns, steps[index + 1 :]), columns, into)
        if isinstance(step, Filter)
        else step
        for index, step in enumerate(steps)
    ]


def steps_that_make(columns: Collection[str], steps: Sequence[AnyStep]) -> list[Step]:
    """Return the built-in steps that lead to these columns. A filter may be there to keep rows from the user's own."""
    needed, found = set(columns), []
    for step in reversed(steps):
        match step:
            case Rename(old=source, new=made) | Duplicate(column=source, into=made) if made in needed:
                needed.add(source)
            case Hash(into=made) if made in needed:
                needed.update(step.reads)
            case Replace(column=made) | ToNumber(column=made) | ToTimestamp(column=made) if made in needed:
                pass
            case _:
                continue
        found.append(step)
    return found[::-1]


class _WatchedFilter(Step):
    def __init__(self, step: Filter, later_steps: Sequence[Step], columns: Collection[str], into: Spool) -> None:
        self.reads = step.reads
        self._filter = step
        self._later_steps = later_steps
        self._columns = columns
        self._into = into

    def start(self, rejects: Rejects) -> Callable[[pa.Table], pa.Table]:
        later = [(step, step.start(DiscardedRejects())) for step in self._later_steps]

        def watch(batch: pa.Table) -> pa.Table:
            # This rejects a row that the filter cannot read, which says nothing of the stored one.
            is_kept = passes(batch, self._filter.column, self._filter.op, self._filter.values)
            left_out = batch.filter(pc.invert(is_kept))
            for step, apply in later:
                if set(step.reads) <= set(left_out.column_names):
                    left_out = apply(left_out)
            self._into.add(left_out.select([name for name in left_out.column_names if name in self._columns]))
            return batch.filter(is_kept)

        return partial(apply_rejecting, watch, rejects)

    def __repr__(self) -> str:
        return repr(self._filter)
