"""Lets PostgreSQL take in rows while the source is still being read, so that the two work side by side.

The rows go to a table that no other session can see, typed by the rows so far. This is only ever a shortcut: when
the guess turns out wrong, a row is bad or the source is slow, it is rolled back and the spool is written instead.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import psycopg
import pyarrow as pa
from psycopg import sql

from airflow_provider_flows.errors import FlowsError
from airflow_provider_flows.records.rejects import Rejects
from airflow_provider_flows.records.spool import Spool
from airflow_provider_flows.warehouse.altering import add_columns, create_table
from airflow_provider_flows.warehouse.connection import Connection, begin
from airflow_provider_flows.warehouse.copying import Encoder
from airflow_provider_flows.warehouse.incoming import scratch_name
from airflow_provider_flows.warehouse.planning import Column

MIN_ROWS = 4_000
# An open transaction holds back vacuum, and a source this slow leaves nothing to gain.
PATIENCE_SECONDS = 3.0


@dataclass(frozen=True)
class Prefilled:
    table: sql.Identifier
    columns: Sequence[Column]
    rows: int
    nul_characters: int
    temporary: bool


class HeadStart:
    """`schema` is `pg_temp` for a staging table, or that of a table which does not exist yet."""

    def __init__(
        self, connection: Connection, spool: Spool, schema: str, guess: Callable[[], Sequence[Column]]
    ) -> None:
        self._connection = connection
        self._spool = spool
        self._guess = guess
        self._temporary = schema == "pg_temp"
        self._table = sql.Identifier(schema, scratch_name())
        self._nested = bool(connection.info.transaction_status)
        self._mutex = threading.Lock()
        self._watchdog: threading.Timer | None = None
        self._open_copy = ExitStack()
        self._copy: Callable[[pa.Table], None] | None = None
        self._binary = False
        self._columns: Sequence[Column] = ()
        self._respellings: dict[str, object] = {}
        self._encoder: Encoder | None = None
        self._next_try: float = MIN_ROWS

    def offer(self, batch: pa.Table) -> None:
        """Call it with each batch that the spool has kept."""
        with self._mutex:
            self._stop_watching()
            try:
                self._send(batch)
            except (FlowsError, psycopg.Error):
                self._abandon()
            if self._encoder:
                self._watchdog = threading.Timer(PATIENCE_SECONDS, self.close)
                self._watchdog.daemon = True
                self._watchdog.start()

    def finish(self) -> Prefilled | None:
        with self._mutex:
            self._stop_watching()
            try:
                self._open_copy.close()
                if self._encoder and self._nested:
                    # Rows written inside a savepoint would not carry the xmin that the load records as its own.
                    self._connection.execute("RELEASE head_start")
            except psycopg.Error:
                self._abandon()
            encoder, self._encoder = self._encoder, None
            if encoder is None:
                return None
            return Prefilled(self._table, self._columns, encoder.rows, encoder.nul_characters, self._temporary)

    def close(self) -> None:
        """Roll back whatever was not finished."""
        with self._mutex:
            self._abandon()

    def _send(self, batch: pa.Table) -> None:
        if self._encoder is None and self._spool.rows < self._next_try:
            return
        columns = self._guess()
        if self._encoder and not self._still_right(columns):
            # Starting again each time that the rows have doubled costs at most twice the work.
            self._abandon(next_try=self._next_try)
            if self._spool.rows < self._next_try:
                return
        batches = [batch] if self._encoder else self._spool
        encoder = self._encoder or self._start(columns)
        if self._copy is None or len(columns) > len(self._columns) or self._binary != encoder.is_binary(columns):
            self._open_copy.close()
            present = set(self._columns)
            add_columns(self._connection, self._table, [each for each in columns if each not in present])
            self._columns, self._binary = columns, encoder.is_binary(columns)
            self._copy = self._open_copy.enter_context(encoder.copying(self._connection, self._table, columns))
        for each in batches:
            self._copy(each)
        self._respellings = {name: profile.respellings for name, profile in self._spool.profiles.items()}

    def _still_right(self, columns: Sequence[Column]) -> bool:
        # A required column that is new has nulls in the rows already sent.
        added = set(columns) - set(self._columns)
        return (
            len(columns) - len(added) == len(self._columns)
            and not any(column.required for column in added)
            and all(self._spool.profiles[name].respellings == before for name, before in self._respellings.items())
        )

    def _start(self, columns: Sequence[Column]) -> Encoder:
        self._encoder = Encoder(self._spool.profiles, Rejects(0, str))
        self._columns, self._next_try = columns, 2 * self._spool.rows
        begin(self._connection)
        if self._nested:
            self._connection.execute("SAVEPOINT head_start")
        create_table(self._connection, self._table, columns, temporary=self._temporary)
        return self._encoder

    def _abandon(self, next_try: float = float("inf")) -> None:
        self._stop_watching()
        self._next_try = next_try
        if self._encoder:
            self._encoder = self._copy = None
            with suppress(psycopg.Error):
                self._open_copy.close()
            with suppress(psycopg.Error):
                self._connection.execute("ROLLBACK TO head_start; RELEASE head_start" if self._nested else "ROLLBACK")

    def _stop_watching(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()
