"""Prunes `_flows`, and keeps all that the rules of `state/overlap.py` could still ask for."""

from datetime import timedelta

from airflow_provider_flows.pg.connection import Connection, fetch_value
from airflow_provider_flows.state.overview import RECENT, RELATIONS

KEEP_FOR = timedelta(days=90)

# A table is pruned by its first load of each day. Format 1 kept everything, so its loads age only from the upgrade.
_IS_DUE = """
SELECT NOT EXISTS (SELECT FROM _flows.loads WHERE table_name = %(table)s AND started_at >= date_trunc('day', now()))
   AND NOT EXISTS (SELECT FROM _flows.loads, _flows.versions
                   WHERE table_name = %(table)s AND rows_inserted IS NULL
                     AND (part, version) = ('loads', 2) AND applied_at > now() - %(keep_for)s)"""

# The rules ask whether there is a later load of some kind, or one whose request or filters differ from a given load's.
# So of each kind the latest stays, by time and by period, and also the latest that differs from it.
_PRUNE_LOADS = """
WITH old AS (
  SELECT *, id >= greatest(max(id) FILTER (WHERE found_empty) OVER (PARTITION BY partition),
                           max(id) FILTER (WHERE found_empty AND partition = '{}') OVER ()) AS since_empty
  FROM _flows.loads WHERE table_name = %(table)s AND started_at < now() - %(keep_for)s
), sorted AS (
  SELECT *, dense_rank() OVER (ORDER BY partition, dag_id, task_id, write_mode, partial, backfill, in_place,
                                        found_empty, since_empty, rows_read > 0) AS kind
  FROM old
), compared AS (
  SELECT *, request IS DISTINCT FROM first_value(request) OVER by_period AS other_request,
            filters IS DISTINCT FROM first_value(filters) OVER by_time AS other_filters
  FROM sorted
  WINDOW by_period AS (PARTITION BY kind ORDER BY scheduled_for DESC NULLS LAST, id DESC),
         by_time AS (PARTITION BY kind ORDER BY started_at DESC, id DESC)
), ranked AS (
  SELECT *, least(row_number() OVER (PARTITION BY kind, other_request ORDER BY scheduled_for DESC NULLS LAST, id DESC),
                  row_number() OVER (PARTITION BY kind, other_filters ORDER BY started_at DESC, id DESC),
                  row_number() OVER (PARTITION BY kind ORDER BY id DESC)) AS place
  FROM compared
)
DELETE FROM _flows.loads WHERE id = ANY (ARRAY(
  SELECT id FROM ranked
  WHERE place > 1 AND schema_changes = '{}'
    -- Appended rows carry their load's id, by which they are ordered and replaced. A mapped task also needs its empty
    -- loads, to tell that its list has changed.
    AND NOT (write_mode = 'append' AND (rows_read > 0 OR map_index IS NOT NULL))))"""

_PRUNE_REJECTED = "DELETE FROM _flows.rejected_rows WHERE table_name = %(table)s AND rejected_at < now() - %(keep_for)s"

# Only a load that commits removes the dead ones of its table, and a broken task may never have one.
_PRUNE_FAILED = """
DELETE FROM _flows.running_loads WHERE id IN (
  SELECT id FROM _flows.running_loads
  WHERE started_at < now() - %s AND id NOT IN (SELECT load FROM _flows.checkpoints) FOR UPDATE SKIP LOCKED)"""

_DROPPED = f"""SELECT table_name FROM _flows.tables t
    WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = t.relation)
      AND NOT EXISTS (SELECT FROM {RELATIONS} WHERE relations.table_name = t.table_name)"""
# No load of its own prunes a dropped table. Its deleted keys can go at once, since a new table would start without
# them. Those of any other table stay, even after a reset, because a backfill can come at any time.
_LEFT_BY_DROPPED = {
    "deleted_keys": "true",
    "rejected_rows": "rejected_at < now() - %(keep_for)s",
    "load_keys": "keep_until < now() - %(keep_for)s",
}


def prune(connection: Connection, table: str) -> None:
    """Call it under the table's lock, before the load is recorded."""
    parameters = {"table": table, "keep_for": KEEP_FOR}
    if fetch_value(connection, _IS_DUE, parameters):
        connection.execute(_PRUNE_LOADS, parameters)
        connection.execute(_PRUNE_REJECTED, parameters)
        connection.execute(_PRUNE_FAILED, [RECENT])
        prune_dropped(connection)


def prune_dropped(connection: Connection) -> None:
    """Remove what dropped tables have left of their rows. It waits for no load that is making one of them again."""
    if not fetch_value(connection, _DROPPED):
        return
    # Each statement asks again, since such a load may have committed its own records by then.
    for records, is_over in _LEFT_BY_DROPPED.items():
        connection.execute(
            f"""DELETE FROM _flows.{records} WHERE ctid = ANY (ARRAY(
                  SELECT ctid FROM _flows.{records} WHERE table_name = ANY (ARRAY({_DROPPED})) AND {is_over}
                  FOR UPDATE SKIP LOCKED))""",
            {"keep_for": KEEP_FOR},
        )


def retire(connection: Connection, table: str) -> None:
    """Give up a table's `fresh_within`, until a load sets it again."""
    connection.execute("UPDATE _flows.loads SET fresh_within_seconds = NULL WHERE table_name = %s", [table])
