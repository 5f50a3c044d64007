"""The option `resume`, for operators whose sources can go on from a position."""

from __future__ import annotations

import json
import logging
from contextlib import closing
from datetime import timedelta
from typing import TYPE_CHECKING, Unpack

from airflow.sdk import BaseHook

from airflow_provider_flows.errors import ConfigError, TransientError
from airflow_provider_flows.operators.arguments import IncrementalArguments
from airflow_provider_flows.operators.base import Summary, TaskContext
from airflow_provider_flows.operators.write import IncrementalOperator

if TYPE_CHECKING:
    from airflow_provider_flows.destinations.postgres.loader import PostgresLoader
    from airflow_provider_flows.sources.base import Source
    from airflow_provider_flows.state.checkpoint import Checkpoint
    from airflow_provider_flows.state.loads import LoadResult

log = logging.getLogger(__name__)

# A deferred read whose source shifts during each wait would otherwise never end.
MOST_FRESH_STARTS = 3


class ResumableOperator(IncrementalOperator):
    """Gives its source a checkpoint, and runs the load again if that proves to be of no use.

    :param resume: Whether a try resumes where the one before it stopped.
    """

    conn_id: str

    def __init__(self, *, resume: bool = True, **kwargs: Unpack[IncrementalArguments]) -> None:
        super().__init__(**kwargs)
        if not isinstance(resume, bool):
            raise ConfigError(f"`resume` is True or False, not {resume!r}.")
        self.resume = resume
        self._checkpoint: Checkpoint | None = None
        self.fresh_starts = 0

    def can_resume(self, context: TaskContext) -> bool:
        """Outside a DAG run there is no next try."""
        run = self.run_of(context)
        return self.resume and bool(run.run_id or run.logical_date)

    @property
    def has_advanced(self) -> bool:
        """Whether the last call of `perform` read anything that the next need not read again."""
        return bool(self._checkpoint and self._checkpoint.has_advanced)

    def perform(self, context: TaskContext, fresh_starts: int = 0) -> Summary:
        """`fresh_starts` is how often this try had started over before it was deferred."""
        from airflow_provider_flows.state.checkpoint import StartOver

        self._checkpoint, self.fresh_starts = None, fresh_starts
        if not self.can_resume(context):
            return super().perform(context)
        while True:
            try:
                return self._perform_with_checkpoint(context)
            except StartOver as reason:
                self.fresh_starts += 1
                if self.fresh_starts > MOST_FRESH_STARTS:
                    raise TransientError(
                        f"The read has started over {MOST_FRESH_STARTS} times in this try, and would again, because "
                        f"{reason.reason}. Read less at a time, or have the source sort by something that only grows."
                    ) from None
                log.warning("%s", reason)

    def run_pipeline(self, source: Source, loader: PostgresLoader) -> LoadResult:
        from airflow_provider_flows.state.checkpoint import StartOver
        from airflow_provider_flows.state.checkpoint_store import CheckpointStore

        if checkpoint := self._checkpoint:
            load = loader.load
            running, found = loader.resume()
            checkpoint.open(
                CheckpointStore(self.destination(), str(load.table), load.run, running, found, self._checkpoint_secret)
            )
            # A resumed load would give way to the later run's rows, which are gone, and so leave the table short.
            if checkpoint.is_resumed and loader.has_lost_newer_rows():
                raise StartOver("a later run has written the table, which is now empty")
            asked = [source.request, load.options.partition]
            checkpoint.require("request", asked, "its request has changed")
            source.checkpoint = checkpoint
        return super().run_pipeline(source, loader)

    def _checkpoint_secret(self) -> str:
        """A connection without a password may have its credential in any other field, such as a header."""
        from airflow_provider_flows.hooks.keys import shared_secret

        if secret := shared_secret(self.conn_id, self.postgres_conn_id):
            return secret
        source = BaseHook.get_connection(self.conn_id)
        return json.dumps([source.host, source.port, source.schema, source.login, source.extra])

    def _perform_with_checkpoint(self, context: TaskContext) -> Summary:
        from airflow_provider_flows.http.throttling import LongWait
        from airflow_provider_flows.state.checkpoint import Checkpoint

        with closing(Checkpoint()) as self._checkpoint:
            try:
                return super().perform(context)
            except BaseException as error:  # Airflow's timeout is no Exception.
                wait = timedelta(seconds=error.seconds) if isinstance(error, LongWait) else None
                is_saved = self._checkpoint.fail(error, wait=wait, may_start_over=not self.fresh_starts)
                if wait and not is_saved:
                    raise TransientError(f"{error} Without a checkpoint, the task cannot be deferred.") from None
                raise
