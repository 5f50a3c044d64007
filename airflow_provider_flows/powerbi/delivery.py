"""Sending an outbox so that each row arrives once."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from airflow_provider_flows.errors import FlowsError, PermanentError, TransientError
from airflow_provider_flows.powerbi.ledger import Entry, Ledger
from airflow_provider_flows.powerbi.outbox import BATCH_BYTES, Outbox
from airflow_provider_flows.powerbi.outcomes import Invalid, OutcomeUnknown, TooLarge
from airflow_provider_flows.powerbi.workspaces import SETTLE_SECONDS, Dataset
from airflow_provider_flows.reporting import Progress

log = logging.getLogger(__name__)

RELOADS = 3
REBUILD = (
    "To go on, push all the rows that the table should hold, these included, with write_mode='replace', and mark "
    "this task as a success."
)


@dataclass
class Delivery:
    dataset: Dataset
    table: str
    ledger: Ledger
    outbox: Outbox
    rows_sent: int = 0

    def replace(self, types: dict[str, str], is_new: bool) -> None:
        """Clear and load. After an unknown outcome, start over."""
        before = self.ledger.contents()
        # What else the table was given, such as measures, goes out again with its columns.
        definition = (before.definition or {}) | table_definition(self.table, types)
        unanswered = before.unanswered
        with self._dropping_outbox():
            for reloads_left in reversed(range(RELOADS)):
                if unanswered:
                    self.dataset.api.wait(SETTLE_SECONDS)
                try:
                    if unanswered or not is_new:
                        self._clear(definition)
                    self._send()
                    return
                except OutcomeUnknown as error:
                    if not reloads_left:
                        raise OutcomeUnknown(f"{error} The outcome is unknown. Run the task again.") from None
                    log.warning("%s It may have been carried out, so the table is cleared and pushed again.", error)
                    unanswered = True

    def append(self) -> None:
        """Send the rest. What others appended cannot be sent again, so doubt is final."""
        try:
            self._send()
        except (OutcomeUnknown, Invalid) as error:
            self.outbox.discard()
            raise PermanentError(
                f"{error} The outcome is unknown: the batch after row {self.rows_sent:,} of {self.outbox.rows:,} may "
                f"or may not be in table {self.table!r}, so it is not sent again. {REBUILD}"
            ) from None

    def _clear(self, definition: dict[str, Any]) -> None:
        watch = partial(self.ledger.request, self.outbox)
        before = self.ledger.contents()
        # An unfinished replace may have put another definition. A refusal of ours comes before any row is lost.
        if before.definition != definition or before.incomplete:
            self.dataset.put_table(definition, watch)
            self.ledger.defined(definition)
        self.dataset.delete_rows(self.table, watch)
        self.ledger.cleared(self.outbox)
        self.rows_sent = 0

    def _send(self) -> None:
        progress = Progress("Pushed", self.outbox.rows - self.rows_sent)
        max_bytes = BATCH_BYTES
        while self.rows_sent < self.outbox.rows:
            batch = self.outbox.batch(self.rows_sent, max_bytes)
            if batch is None:
                raise TransientError(f"PostgreSQL lost the outbox after {self.rows_sent:,} rows were sent. {REBUILD}")
            try:
                watch = partial(self.ledger.request, self.outbox, batch.rows)
                self.dataset.post_rows(self.table, msgspec.Raw(batch.json), watch)
            except TooLarge:
                if batch.rows == 1:
                    raise
                max_bytes = len(batch.json) // 2
                continue
            self.rows_sent += batch.rows
            progress.advance(batch.rows)
        self.ledger.finished(self.outbox)

    @contextmanager
    def _dropping_outbox(self) -> Iterator[None]:
        """The next try of a replace reads its source anew."""
        try:
            yield
        except FlowsError:
            self.outbox.discard()
            if self.ledger.contents().incomplete:
                log.warning("Table %r is incomplete until a replace of it succeeds.", self.table)
            raise


def table_definition(name: str, types: dict[str, str]) -> dict[str, Any]:
    return {"name": name, "columns": [{"name": column, "dataType": kind} for column, kind in types.items()]}


def check_resumable(earlier: Entry, digest: str, table: str) -> None:
    """Refuse to go on with an append that is in doubt, or whose rows have changed."""
    sent = earlier.rows_sent
    if earlier.rows_in_doubt is not None:
        raise PermanentError(
            f"The outcome of an earlier try of this append is unknown: rows {sent + 1:,} to "
            f"{sent + earlier.rows_in_doubt:,} of {earlier.outbox.rows:,} may or may not be in table {table!r}, so "
            f"they are not sent again. {REBUILD}"
        )
    if earlier.digest != digest:
        raise PermanentError(
            f"This run has already appended {sent:,} rows to table {table!r}, and its rows now differ. Power BI "
            f"cannot take rows back. {REBUILD}"
        )
