"""`_flows.cursors`: what a source remembers from one load to the next, such as its watermarks.

The state is saved in the load's own transaction, so it always stands for rows that are stored.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from airflow_provider_flows.pg.connection import Connection, advisory_lock, fetch_value
from airflow_provider_flows.pg.identifiers import TableName
from airflow_provider_flows.state.migrate import state_table_exists
from airflow_provider_flows.state.runs import digest


@dataclass(frozen=True)
class StateEntry:
    """How far one part of a source has been loaded.

    :param position: What `airflow flows status` shows, such as a watermark.
    :param details: Whatever else the source needs in order to go on.
    """

    position: str
    details: Mapping[str, str] = field(default_factory=dict)


# There is an entry for each part of a source, such as each parent of `for_each`. A source of one part has the key ().
SourceState = Mapping[tuple[str, ...], StateEntry]


@dataclass(frozen=True)
class StateKey:
    """Says whose state it is, among the sources of one table.

    :param request: Text that stands for what is asked of the source. Each request has a state of its own.
    :param label: What `airflow flows status` calls the state, such as the cursor's column.
    :param context: Text that stands for all else that the stored rows depend on, such as the source's host. When it
        changes, the source starts over.
    :param partition: The rows that the state stands for. Each partition has a state of its own.
    :param task: The task that saves it. Any task that asks the same goes on from it.
    """

    request: str
    label: str
    context: str = ""
    partition: Mapping[str, str] = field(default_factory=dict)
    task: str = ""


# Format 1 saved no details, and no context, so its states count for any. This query works in both formats.
_READ = """
SELECT parent, position, coalesce(to_jsonb(c) -> 'details', '{}') FROM _flows.cursors c
WHERE table_name = %(table)s AND request = %(request)s AND relation = to_regclass(%(relation)s)
  AND coalesce(to_jsonb(c) ->> 'context', %(context)s) = %(context)s"""

_SAVE = """
INSERT INTO _flows.cursors
  (table_name, request, parent, relation, context, partition, cursor_column, position, details, task)
SELECT %(table)s, %(request)s, parent, %(relation)s::regclass, %(context)s, %(partition)s::jsonb, %(label)s,
       position, details, %(task)s
FROM json_to_recordset(%(entries)s::json) AS _ (parent text[], position text, details jsonb)
ON CONFLICT (table_name, request, parent)
DO UPDATE SET position = excluded.position, details = excluded.details, saved_at = excluded.saved_at,
              task = excluded.task"""


def read_state(connection: Connection, table: TableName, key: StateKey) -> SourceState:
    """It writes nothing, and works before `_flows` is created or upgraded, as a preview needs."""
    if not state_table_exists(connection):
        return {}
    rows = connection.execute(_READ, _parameters(connection, table, key))
    return {tuple(part): StateEntry(position, details) for part, position, details in rows}


def save_state(connection: Connection, table: TableName, key: StateKey, changed: SourceState) -> None:
    """Save the entries that changed. Call it under the table's lock, in the transaction that writes their rows."""
    parameters = _parameters(connection, table, key)
    connection.execute(
        """DELETE FROM _flows.cursors WHERE table_name = %(table)s
           AND (relation <> %(relation)s::regclass OR request = %(request)s AND context <> %(context)s)""",
        parameters,
    )
    connection.execute(
        """UPDATE _flows.cursors SET context = %(context)s
           WHERE table_name = %(table)s AND request = %(request)s AND context IS NULL""",
        parameters,
    )
    entries = [{"parent": part, **asdict(entry)} for part, entry in changed.items()]
    connection.execute(_SAVE, {**parameters, "entries": json.dumps(entries)})


def forget_state(connection: Connection, table: str, partition: Mapping[str, str] | None = None) -> int:
    """Make the sources of a table or a partition start over. Return the number of entries. Call it in a transaction."""
    lock_table(connection, table)  # A load that is about to commit would save its state again.
    delete = "DELETE FROM _flows.cursors WHERE table_name = %s AND partition @> %s::jsonb"
    return connection.execute(delete, [table, json.dumps(partition or {})]).rowcount


def ask_for_resync(connection: Connection, table: str) -> int:
    """Make the next run read everything again. Return the number of entries. Call it in a transaction."""
    lock_table(connection, table)
    update = """UPDATE _flows.cursors SET details = details || jsonb_build_object('resync', clock_timestamp())
                WHERE table_name = %s"""
    return connection.execute(update, [table]).rowcount


def other_task(connection: Connection, table: TableName, key: StateKey) -> str | None:
    """Name a task that keeps a state for the same rows, and asks its source for something else."""
    query = """SELECT min(task) FROM _flows.cursors
               WHERE table_name = %(table)s AND relation = to_regclass(%(relation)s)
                 AND partition @> %(partition)s::jsonb AND request <> %(request)s AND task <> %(task)s"""
    task: str | None = fetch_value(connection, query, _parameters(connection, table, key))
    return task


def lock_table(connection: Connection, table: object) -> None:
    """Wait until no other load is writing the table or its state. Readers do not notice this lock."""
    advisory_lock(connection, f"table {table}")


def _parameters(connection: Connection, table: TableName, key: StateKey) -> dict[str, str]:
    partition = json.dumps(key.partition, sort_keys=True)
    return {
        "table": str(table),
        "partition": partition,
        "relation": table.identifier.as_string(connection),
        "request": digest(key.request + partition if key.partition else key.request),
        "context": digest(key.context),
        "label": key.label,
        "task": key.task,
    }
