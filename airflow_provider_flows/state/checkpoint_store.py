"""`_flows.checkpoints`: the journal of a read that has not been committed, compressed and encrypted.

A checkpoint hangs on its load's row in `_flows.running_loads`. So other loads know that older data may still come, and
the commit that removes this row removes the checkpoint with it.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from airflow_provider_flows.pg.connection import Connection, Warehouse, fetch_value
from airflow_provider_flows.state.overlap import RunningLoad, from_epoch
from airflow_provider_flows.state.runs import Run, digest
from airflow_provider_flows.state.sealing import Seal, derive_key

CHUNK_BYTES = 4 << 20
KEEP_FOR = timedelta(days=1)

_FIND = """
WITH expired AS (DELETE FROM _flows.checkpoints WHERE id IN (
                   SELECT id FROM _flows.checkpoints WHERE expires_at < now() FOR UPDATE SKIP LOCKED))
SELECT id, load, chunks, rows_read FROM _flows.checkpoints WHERE task = %s AND expires_at >= now() FOR UPDATE"""

_TAKE_OVER = """
UPDATE _flows.running_loads new SET started_at = old.started_at FROM _flows.running_loads old
WHERE new.id = %s AND old.id = %s RETURNING extract(epoch FROM new.started_at)"""

# The load's row is gone if its session was cut, and another load took it for dead.
_CREATE = """
WITH running AS (INSERT INTO _flows.running_loads (id, table_name, started_at)
                 VALUES (%(load)s, %(table)s, %(started_at)s) ON CONFLICT DO NOTHING)
INSERT INTO _flows.checkpoints (load, task, dag_id, task_id, run_id, map_index)
VALUES (%(load)s, %(task)s, %(dag_id)s, %(task_id)s, %(run_id)s, nullif(%(map_index)s, -1)) ON CONFLICT DO NOTHING"""

_UPDATE = """
UPDATE _flows.checkpoints
SET chunks = %(chunks)s, rows_read = %(rows)s, saved_at = now(), stopped = %(stopped)s,
    waits_until = now() + %(wait)s::interval, expires_at = now() + coalesce(%(wait)s::interval, '0') + %(keep_for)s
WHERE id = %(id)s"""


class Found(NamedTuple):
    """A checkpoint that an earlier try left."""

    id: int
    chunks: int
    rows: int


class UnreadableCheckpoint(Exception):
    """Its message completes the sentence "The read starts over, because"."""


def take_over(connection: Connection, table: str, run: Run, running: RunningLoad) -> tuple[RunningLoad, Found | None]:
    """Make the task's checkpoint this load's, which is then as old as the first try. An earlier try can add no more."""
    with connection.transaction():
        row = connection.execute(_FIND, [_task(table, run)]).fetchone()
        if row is None:
            return running, None
        checkpoint, earlier, chunks, rows = row
        started_at = fetch_value(connection, _TAKE_OVER, [running.id, earlier])
        connection.execute(
            "UPDATE _flows.checkpoints SET load = %s, stopped = false, waits_until = NULL WHERE id = %s",
            [running.id, checkpoint],
        )
        connection.execute("DELETE FROM _flows.running_loads WHERE id = %s", [earlier])
    return RunningLoad(running.id, from_epoch(started_at)), Found(checkpoint, chunks, rows)


class CheckpointStore:
    """The stored checkpoint of one load. Each call has a connection of its own, since the load's may be the one lost.

    :param secret: Gives the secret for the encryption. It is called only when needed.
    """

    def __init__(
        self,
        warehouse: Warehouse,
        table: str,
        run: Run,
        running: RunningLoad,
        found: Found | None,
        secret: Callable[[], str],
    ) -> None:
        self.found = found
        self._warehouse = warehouse
        self._secret = secret
        self._chunks = found.chunks if found else 0
        self._columns = {
            "load": running.id,
            "started_at": running.started_at,
            "table": table,
            "task": _task(table, run),
            **{name: getattr(run, name) for name in ("dag_id", "task_id", "run_id", "map_index")},
        }

    @property
    def exists(self) -> bool:
        return self._chunks > 0

    @cached_property
    def _seal(self) -> Seal:
        return Seal(derive_key(self._secret(), salt=f"_flows.checkpoints {self._columns['task']}"))

    def read(self, found: Found) -> Iterator[bytes]:
        query = "SELECT data FROM _flows.checkpoint_chunks WHERE checkpoint = %s AND number = %s"
        with self._warehouse.connect() as connection:
            for number in range(found.chunks):
                row = connection.execute(query, [found.id, number], binary=True).fetchone()
                if row is None:
                    raise UnreadableCheckpoint("its checkpoint has been deleted")
                packed = self._seal.open(row[0])
                if packed is None:
                    raise UnreadableCheckpoint("a password has changed, under which its checkpoint was encrypted")
                yield pa.CompressedInputStream(pa.BufferReader(packed), "zstd").read()

    def append(self, chunks: Iterable[bytes], rows: int, *, stopped: bool, wait: timedelta | None) -> bool:
        """Add all of the chunks or none. Return False if the checkpoint is gone, or is now another try's."""
        with self._warehouse.connect() as connection:
            with connection.transaction():
                connection.execute("SET LOCAL lock_timeout = '10s'")
                if not self.exists:
                    connection.execute(_CREATE, self._columns)
                own = "SELECT id FROM _flows.checkpoints WHERE load = %s AND chunks = %s FOR UPDATE"
                checkpoint, number = fetch_value(connection, own, [self._columns["load"], self._chunks]), self._chunks
                if checkpoint is None:
                    return False
                for chunk in chunks:
                    data = self._seal.close(pa.compress(chunk, "zstd", asbytes=True))
                    connection.execute(
                        "INSERT INTO _flows.checkpoint_chunks VALUES (%s, %s, %b)", [checkpoint, number, data]
                    )
                    number += 1
                progress = {"chunks": number, "rows": rows, "stopped": stopped, "wait": wait, "keep_for": KEEP_FOR}
                connection.execute(_UPDATE, {"id": checkpoint, **progress})
            self._chunks = number
        return True

    def delete(self) -> None:
        """The load's row stays, without a session, since it is all that shows of a first load that failed."""
        statement = """WITH ended AS (UPDATE _flows.running_loads SET pid = 0 WHERE id = %(load)s)
                       DELETE FROM _flows.checkpoints WHERE load = %(load)s"""
        with self._warehouse.connect() as connection:
            connection.execute(statement, self._columns)
        self._chunks = 0


def _task(table: str, run: Run) -> str:
    return digest(json.dumps([table, run.load_id(), run.run_id]))
