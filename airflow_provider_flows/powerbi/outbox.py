"""A push's own copy of its rows: one snapshot, checked, numbered and already JSON."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from psycopg import sql

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.powerbi.columns import columns_of
from airflow_provider_flows.warehouse.connection import Connection, one

BATCH_ROWS = 10_000
BATCH_BYTES = 15_000_000  # of the 16 MB that a request may have

# One statement, so that the values that are checked are the ones that are copied.
_FILL = """
    WITH flows_source ({aliases}) AS MATERIALIZED (SELECT * FROM ({source}\n) AS source),
    flows_copy AS (
        INSERT INTO _flows.powerbi_outbox
        SELECT {outbox}, row_number() OVER (), '{{' || concat_ws(',', {members}) || '}}' FROM flows_source
    )
    SELECT count(*), ARRAY[{examples}]::text[] FROM flows_source
"""
_BATCH = """
    SELECT count(*), convert_to('[' || string_agg(body, ',' ORDER BY number) || ']', 'UTF8')
    FROM _flows.powerbi_outbox
    WHERE outbox = %(outbox)s AND number > %(after)s AND number <= (
        SELECT coalesce(max(number) FILTER (WHERE bytes <= %(bytes)s), min(number))
        FROM (
            SELECT number, sum(octet_length(body) + 1) OVER (ORDER BY number ROWS UNBOUNDED PRECEDING) AS bytes
            FROM _flows.powerbi_outbox WHERE outbox = %(outbox)s AND number > %(after)s AND number <= %(last)s
        ) AS sizes
    ) AND number <= %(last)s
"""


@dataclass(frozen=True)
class Batch:
    rows: int
    json: bytes


@dataclass(frozen=True)
class Outbox:
    connection: Connection
    id: int
    rows: int

    def batch(self, after: int, max_bytes: int) -> Batch | None:
        """The rows that follow that many, at least one. None if the outbox is lost."""
        bounds = {"outbox": self.id, "after": after, "last": after + BATCH_ROWS, "bytes": max_bytes}
        [(rows, json)] = self.connection.execute(_BATCH, bounds, binary=True).fetchall()
        return Batch(rows, json) if rows else None

    def digest(self) -> str:
        """The same for the same rows in any order."""
        query = """SELECT concat_ws(' ', count(*), sum(hashtextextended(body, 0)), sum(hashtextextended(body, 1)))
                   FROM _flows.powerbi_outbox WHERE outbox = %s"""
        return str(one(self.connection, query, [self.id]))

    def discard(self) -> None:
        self.connection.execute("DELETE FROM _flows.powerbi_outbox WHERE outbox = %s", [self.id])


def fill_outbox(
    connection: Connection,
    source: sql.Composable,
    pinned: Mapping[str, str],
    current: Mapping[str, str],
    keep_types: bool,
) -> tuple[Outbox, dict[str, str]]:
    """Copy a SELECT's rows, and give each column's Power BI type. Call it in a transaction, which a refusal undoes.

    `current` has the types that the table has now; with `keep_types`, a value has to fit those.
    """
    described = connection.execute(sql.SQL("SELECT * FROM ({}\n) AS source LIMIT 0").format(source)).description or []
    for name in pinned.keys() - {column.name for column in described}:
        raise ConfigError(f"types names {name!r}, which is no column of the source. Mend its spelling.")
    columns = columns_of(described, {**current, **pinned} if keep_types else pinned, current)
    outbox = one(connection, "SELECT nextval('_flows.powerbi_outboxes')")
    comma = sql.SQL(", ")
    fill = sql.SQL(_FILL).format(
        source=source,
        outbox=outbox,
        aliases=comma.join(column.alias for column in columns),
        members=comma.join(column.member for column in columns),
        examples=comma.join(column.example(limit) for column in columns for limit in column.limits),
    )
    connection.execute("SET LOCAL jit = off")  # compiling hundreds of expressions takes longer than running them
    [(rows, found)] = connection.execute(fill).fetchall()
    examples = iter(found)
    types = {column.name: column.settle({limit: next(examples) for limit in column.limits}) for column in columns}
    return Outbox(connection, outbox, rows), types
