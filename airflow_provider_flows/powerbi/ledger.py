"""The record of what one Power BI table holds. Each request is entered before it is sent, so a kill leaves a trace."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from psycopg.types.json import Jsonb

from airflow_provider_flows.errors import TransientError
from airflow_provider_flows.powerbi.outbox import Outbox
from airflow_provider_flows.powerbi.outcomes import WITHOUT_EFFECT
from airflow_provider_flows.warehouse.connection import Connection


@dataclass(frozen=True)
class Entry:
    """An earlier push."""

    outbox: Outbox
    digest: str
    rows_sent: int
    rows_in_doubt: int | None


@dataclass(frozen=True)
class Contents:
    definition: dict[str, Any] | None  # None for someone else's table, which may hold more rows than these
    rows: int  # with those in doubt
    unanswered: bool  # a request may still be on its way
    incomplete: bool  # a replace has changed the table and not finished

    @property
    def types(self) -> dict[str, str]:
        return {column["name"]: column["dataType"] for column in (self.definition or {}).get("columns", [])}


class Ledger:
    """Opening it takes the table's lease, so open it only when it is this task's turn.

    Should the turn be lost with its connection, the next task's lease stops this one from sending more.
    """

    def __init__(self, connection: Connection, dataset_id: str, table: str) -> None:
        self._connection = connection
        self._keys: dict[str, Any] = {"holder": uuid.uuid4()}
        self._keys["table"] = self._run(
            """INSERT INTO _flows.powerbi_tables (dataset_id, table_name, holder)
               VALUES (%(dataset)s, %(name)s, %(holder)s)
               ON CONFLICT (dataset_id, table_name) DO UPDATE SET holder = excluded.holder RETURNING id""",
            dataset=dataset_id,
            name=table,
        )[0][0]

    def contents(self) -> Contents:
        [row] = self._run(
            """SELECT definition, coalesce(sum(rows_sent + coalesce(rows_in_doubt, 0)), 0)::bigint,
                      count(rows_in_doubt) > 0,
                      disturbed OR count(*) FILTER (WHERE write_mode = 'replace' AND finished_at IS NULL
                                                    AND (changed_table OR rows_in_doubt IS NOT NULL)) > 0
               FROM _flows.powerbi_tables LEFT JOIN _flows.powerbi_pushes ON table_id = id
               WHERE id = %(table)s GROUP BY id"""
        )
        return Contents(*row)

    def earlier_append(self, load_id: str) -> Entry | None:
        """What another try of this append has sent, if anything."""
        for outbox, total, *progress in self._run(
            """SELECT outbox, rows_total, digest, rows_sent, rows_in_doubt FROM _flows.powerbi_pushes
               WHERE table_id = %(table)s AND load_id = %(load_id)s AND write_mode = 'append'
                 AND (changed_table OR rows_in_doubt IS NOT NULL)""",
            load_id=load_id,
        ):
            return Entry(Outbox(self._connection, outbox, total), *progress)
        return None

    def begin(self, outbox: Outbox, write_mode: str, load_id: str, digest: str | None) -> None:
        self._forget("NOT changed_table AND rows_in_doubt IS NULL")
        self._run(
            """INSERT INTO _flows.powerbi_pushes (outbox, table_id, write_mode, load_id, digest, rows_total)
               VALUES (%(outbox)s, %(table)s, %(write_mode)s, %(load_id)s, %(digest)s, %(rows)s)""",
            outbox=outbox.id,
            write_mode=write_mode,
            load_id=load_id,
            digest=digest,
            rows=outbox.rows,
        )

    @contextmanager
    def request(self, outbox: Outbox, rows: int = 0) -> Iterator[None]:
        """Surround one try of a request. Unless its outcome is known, its rows stay in doubt."""
        self._enter(
            outbox, "changed_table = changed_table OR rows_in_doubt IS NOT NULL, rows_in_doubt = %(rows)s", rows
        )
        try:
            yield
        except WITHOUT_EFFECT:
            self._enter(outbox, "rows_in_doubt = NULL")
            raise
        try:
            self._enter(outbox, "rows_in_doubt = NULL, changed_table = true, rows_sent = rows_sent + %(rows)s", rows)
        except _LeaseLost:
            # The request may have landed amid the next holder's, so that one must not succeed either.
            self._run("UPDATE _flows.powerbi_tables SET holder = NULL, disturbed = true WHERE id = %(table)s")
            raise

    def defined(self, definition: dict[str, Any]) -> None:
        self._run(
            "UPDATE _flows.powerbi_tables SET definition = %(definition)s WHERE id = %(table)s",
            definition=Jsonb(definition),
        )

    def cleared(self, outbox: Outbox) -> None:
        """The table is empty, so all that was sent before is void."""
        with self._connection.transaction():
            self._enter(outbox, "rows_sent = 0")
            self._forget("outbox <> %(outbox)s", outbox=outbox.id)
            self._run("UPDATE _flows.powerbi_tables SET disturbed = false WHERE id = %(table)s")

    def finished(self, outbox: Outbox) -> None:
        with self._connection.transaction():
            self._enter(outbox, "finished_at = coalesce(finished_at, now())")
            outbox.discard()

    def _enter(self, outbox: Outbox, assignments: str, rows: int = 0) -> None:
        if not self._run(
            f"""UPDATE _flows.powerbi_pushes SET {assignments} WHERE outbox = %(outbox)s AND EXISTS (
                    SELECT FROM _flows.powerbi_tables WHERE id = %(table)s AND holder = %(holder)s FOR SHARE
                ) RETURNING true""",
            outbox=outbox.id,
            rows=rows,
        ):
            raise _LeaseLost(
                "Another push took this Power BI table over, after a connection to the warehouse was lost. "
                "Run the task again."
            )

    def _forget(self, condition: str, **values: Any) -> None:
        self._run(
            f"""WITH gone AS (
                    DELETE FROM _flows.powerbi_pushes WHERE table_id = %(table)s AND {condition} RETURNING outbox
                )
                DELETE FROM _flows.powerbi_outbox WHERE outbox = ANY (ARRAY(SELECT outbox FROM gone))""",
            **values,
        )

    def _run(self, query: str, **values: Any) -> list[tuple[Any, ...]]:
        cursor = self._connection.execute(query, self._keys | values)
        return cursor.fetchall() if cursor.description else []


class _LeaseLost(TransientError):
    pass
