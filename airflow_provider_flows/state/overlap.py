"""What `_flows` knows of the other loads of a table, so that older data never lands on newer."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from psycopg import sql
from psycopg.rows import class_row

from airflow_provider_flows.pg.connection import Connection, column_list, execute, fetch_value
from airflow_provider_flows.pg.identifiers import temporary_table
from airflow_provider_flows.state.coverage import Coverage
from airflow_provider_flows.state.loads import LoadIdentity

_KEYS_PER_CHUNK = 10_000


@dataclass(frozen=True)
class RunningLoad:
    """A row of `_flows.running_loads`."""

    id: uuid.UUID
    started_at: datetime


@dataclass(frozen=True)
class CommittedLoad:
    """A row of `_flows.loads`.

    :param by_period: Whether it is newer because it loaded a later period, and not because it began later.
    """

    id: int
    write_mode: str
    load_id: str
    request: str | None
    rows_read: int
    partial: bool
    map_index: int | None = None
    map_arguments: str | None = None
    by_period: bool = False


def warehouse_time(connection: Connection) -> datetime:
    """Workers' clocks may differ, so loads are ordered by this one."""
    return from_epoch(fetch_value(connection, "SELECT extract(epoch FROM clock_timestamp())"))


def register_load(connection: Connection, table: str) -> RunningLoad:
    """Announce that a load begins to read. Call it outside a transaction, so that other loads see it at once."""
    insert = (
        "INSERT INTO _flows.running_loads (id, table_name) VALUES (%s, %s) RETURNING extract(epoch FROM started_at)"
    )
    running_id = uuid.uuid4()
    return RunningLoad(running_id, from_epoch(fetch_value(connection, insert, [running_id, table])))


def deregister_load(connection: Connection, table: str, running: RunningLoad) -> None:
    """Remove the load and any that have died and cannot resume, their checkpoints, and the keys kept for them."""
    connection.execute(
        """DELETE FROM _flows.running_loads WHERE table_name = %s
           AND (id = %s OR (pid NOT IN (SELECT pid FROM pg_stat_activity) OR started_at < now() - interval '1 day')
                           AND id NOT IN (SELECT load FROM _flows.checkpoints WHERE expires_at >= now()))""",
        [table, running.id],
    )
    connection.execute(
        """DELETE FROM _flows.load_keys k WHERE table_name = %s AND keep_until <= now() AND NOT EXISTS (
             SELECT FROM _flows.running_loads r WHERE r.table_name = k.table_name AND r.started_at < k.started_at)""",
        [table],
    )


_COLUMNS = "id, write_mode, load_id, request, rows_read, partial"
# The loads of the same partition, and those of the whole table.
_SAME_ROWS = "table_name = %(table_name)s AND partition <@ %(partition)s"
_SAME_TASK = "(dag_id, task_id) IS NOT DISTINCT FROM (%(dag_id)s, %(task_id)s)"
_SAME_RUN = "coalesce(scheduled_for = %(scheduled_for)s, run_id = %(run_id)s)"
# The loads from before the table or the partition was last found empty stand for no stored row.
_SINCE_EMPTY = f"id >= (SELECT coalesce(max(id), 0) FROM _flows.loads WHERE {_SAME_ROWS} AND found_empty)"
_OWN_REQUESTS = f"""SELECT request FROM _flows.loads
    WHERE {_SAME_ROWS} AND {_SAME_TASK} AND scheduled_for = %(scheduled_for)s AND request IS NOT NULL"""

# Two runs of one task that ask for different things, such as each its own day's file, are ordered by their periods.
# If this period once asked for the same as the other did, the difference comes from an edit of the DAG instead.
_NEWER_LOADS = f"""
SELECT {_COLUMNS}, by_period
FROM _flows.loads,
LATERAL (SELECT coalesce(%(use_periods)s AND {_SAME_TASK} AND scheduled_for <> %(scheduled_for)s
                         AND request <> %(request)s AND request NOT IN ({_OWN_REQUESTS}), false)) AS _ (by_period)
WHERE {_SAME_ROWS} AND NOT in_place
  AND (started_at > %(started_at)s OR scheduled_for > %(scheduled_for)s)
  AND CASE WHEN by_period
           THEN scheduled_for > %(scheduled_for)s AND {_SINCE_EMPTY}
           ELSE started_at > %(started_at)s END
ORDER BY id"""


def newer_loads(connection: Connection, load: LoadIdentity, *, use_periods: bool) -> list[CommittedLoad]:
    """Return the committed loads whose data is newer than this one's. Call it under the table's lock."""
    return _loads(connection, _NEWER_LOADS, {**load.parameters(), "use_periods": use_periods})


def latest_load(connection: Connection, load: LoadIdentity) -> CommittedLoad | None:
    query = f"SELECT {_COLUMNS} FROM _flows.loads WHERE {_SAME_ROWS} ORDER BY started_at DESC, id LIMIT 1"
    return next(iter(_loads(connection, query, load.parameters())), None)


def last_write_mode(connection: Connection, table: str) -> str | None:
    query = "SELECT write_mode FROM _flows.loads WHERE table_name = %s ORDER BY started_at DESC, id LIMIT 1"
    mode: str | None = fetch_value(connection, query, [table])
    return mode


def mapped_siblings(connection: Connection, load: LoadIdentity) -> list[CommittedLoad]:
    """Return the last load of each index of this mapped task in this run, its own index included."""
    run = load.run
    if run.map_index < 0 or not (run.run_id or run.logical_date):
        return []
    query = f"""SELECT DISTINCT ON (map_index) {_COLUMNS}, map_index, map_arguments FROM _flows.loads
                WHERE {_SAME_ROWS} AND {_SAME_TASK} AND {_SAME_RUN} AND {_SINCE_EMPTY} AND map_index IS NOT NULL
                ORDER BY map_index, id DESC"""
    return _loads(connection, query, load.parameters())


def mapped_list_changed(connection: Connection, load: LoadIdentity) -> bool:
    """Say whether an index of this mapped task has had other arguments in an earlier try of this run."""
    query = f"""SELECT count(*) > count(DISTINCT map_index) FROM (
                  SELECT map_index, map_arguments FROM _flows.loads
                  WHERE table_name = %(table_name)s AND {_SAME_TASK} AND {_SAME_RUN} AND map_index IS NOT NULL
                  UNION SELECT %(map_index)s, %(map_arguments)s) AS _"""
    return bool(fetch_value(connection, query, load.parameters()))


def has_other_filters(connection: Connection, load: LoadIdentity, *, may_vary: bool) -> bool:
    """Say whether some stored rows may come from a load that had other filters, or none.

    :param may_vary: Whether the task's filters may differ from run to run. Format 1 did not record them.
    """
    query = f"""SELECT EXISTS (SELECT FROM _flows.loads WHERE {_SAME_ROWS} AND {_SINCE_EMPTY} AND NOT in_place
                               AND coalesce(filters <> %(filters)s, %(may_vary)s OR NOT {_SAME_TASK}))"""
    return bool(fetch_value(connection, query, {**load.parameters(), "may_vary": may_vary}))


def has_earlier_reader(connection: Connection, load: LoadIdentity) -> bool:
    """Say whether a load that began before this one is still running. Call it after `deregister_load`."""
    query = """SELECT EXISTS (SELECT FROM _flows.running_loads
                              WHERE table_name = %(table_name)s AND started_at < %(started_at)s)"""
    return bool(fetch_value(connection, query, load.parameters()))


def reads_one_period(connection: Connection, load: LoadIdentity) -> bool:
    """Say whether the task may ask for something else in each scheduled run. Its first run cannot tell, so it may."""
    if not (load.run.scheduled_for and load.request):
        return False
    query = f"""SELECT request FROM _flows.loads
                WHERE {_SAME_ROWS} AND {_SAME_TASK} AND scheduled_for <> %(scheduled_for)s
                ORDER BY scheduled_for DESC LIMIT 1"""
    return bool(fetch_value(connection, query, load.parameters()) != load.request)


def keep_keys(
    connection: Connection,
    record_id: int,
    load: LoadIdentity,
    key: Sequence[str],
    keys: sql.Composable,
    at_least: timedelta,
) -> None:
    """Store the `keys` of a load, for `at_least` this long and for as long as an earlier load is running."""
    execute(
        connection,
        """INSERT INTO _flows.load_keys (load, chunk, table_name, key_columns, keys, started_at, keep_until)
           SELECT {load}, chunk, {table}, {key_columns}::text[], jsonb_agg(key), {started_at}, now() + {at_least}
           FROM (SELECT to_jsonb(_flows_key.*), (row_number() OVER ()) / {chunk_size}
                 FROM ({keys}) AS _flows_key) AS _ (key, chunk)
           GROUP BY chunk""",
        load=sql.Literal(record_id),
        table=sql.Literal(load.table),
        key_columns=sql.Literal(sorted(key)),
        started_at=sql.Literal(load.started_at),
        at_least=sql.Literal(at_least),
        chunk_size=sql.Literal(_KEYS_PER_CHUNK),
        keys=keys,
    )


def loads_with_keys(connection: Connection, loads: Sequence[CommittedLoad], key: Sequence[str]) -> set[int]:
    """Return the ids of those loads whose keys are stored."""
    if not loads:
        return set()
    query = "SELECT DISTINCT load FROM _flows.load_keys WHERE load = ANY (%s::bigint[]) AND key_columns = %s::text[]"
    return {load for (load,) in connection.execute(query, [[load.id for load in loads], sorted(key)])}


def keep_coverage(connection: Connection, record_id: int, table: str, coverage: Coverage) -> None:
    """Store what a load covered, for a day and for as long as an earlier load is running."""
    connection.execute(
        """DELETE FROM _flows.load_coverage WHERE table_name = %(table)s AND saved_at < least(
             now() - interval '1 day',
             (SELECT min(started_at) FROM _flows.running_loads WHERE table_name = %(table)s))""",
        {"table": table},
    )
    insert = "INSERT INTO _flows.load_coverage (load, table_name, coverage) VALUES (%s, %s, %s)"
    connection.execute(insert, [record_id, table, coverage.serialize()])


def coverages(connection: Connection, loads: Sequence[CommittedLoad]) -> list[Coverage]:
    if not loads:
        return []
    query = "SELECT coverage::text FROM _flows.load_coverage WHERE load = ANY (%s::bigint[])"
    return [Coverage.parse(text) for (text,) in connection.execute(query, [[load.id for load in loads]])]


def gather_keys(connection: Connection, load_ids: set[int], key_types: dict[str, str]) -> sql.Identifier:
    """Put the stored keys of those loads in a temporary table."""
    table = temporary_table()
    typed = (sql.SQL("{} {}").format(sql.Identifier(name), sql.SQL(type_)) for name, type_ in key_types.items())
    execute(
        connection,
        """CREATE TEMPORARY TABLE {table} ON COMMIT DROP AS
           SELECT DISTINCT _flows_key.* FROM _flows.load_keys k, jsonb_to_recordset(k.keys) AS _flows_key ({typed})
           WHERE k.load = ANY ({ids}::bigint[]);
           CREATE UNIQUE INDEX ON {table} ({key})""",
        table=table,
        typed=sql.SQL(", ").join(typed),
        ids=sql.Literal(sorted(load_ids)),
        key=column_list(key_types),
    )
    return table


def _loads(connection: Connection, query: str, parameters: dict[str, object]) -> list[CommittedLoad]:
    return connection.cursor(row_factory=class_row(CommittedLoad)).execute(query, parameters).fetchall()


def from_epoch(seconds: float) -> datetime:
    """Times are fetched as numbers, since psycopg cannot read a timestamp in every DateStyle."""
    return datetime.fromtimestamp(float(seconds), UTC)
