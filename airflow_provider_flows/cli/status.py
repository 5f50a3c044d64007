"""`airflow flows status` and `reset`: shows each table's last load, and forgets watermarks and pushes."""

from argparse import Namespace
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

from airflow_provider_flows.cli.output import Screen, format_seconds
from airflow_provider_flows.cli.runner import PartialResultError, UsageError, command, connect_warehouse
from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.log import pluralize
from airflow_provider_flows.state.migrate import ensure_state, state_table_exists
from airflow_provider_flows.state.overview import (
    LoadRecord,
    TableStatus,
    Watermark,
    last_load_of_each_partition,
    table_statuses,
    watermarks,
)
from airflow_provider_flows.state.reads import FirstLoad, first_loads
from airflow_provider_flows.state.retention import prune_dropped, retire
from airflow_provider_flows.state.source_state import ask_for_resync, forget_state
from airflow_provider_flows.state.tables import follow_renames


@dataclass(frozen=True, kw_only=True)
class LastLoad:
    """The last load of a table or of one of its partitions.

    :param dropped: Whether the table does not exist.
    :param never_created: Whether that is because its source has given no rows yet.
    :param cursor: The watermark that moved last, of the `cursors` watermarks that the load's partition has.
    :param stale: Whether the table, or any partition of it, has gone without a load for longer than it may.
    :param first_load: Is set for a table that no load has reached yet. `age_seconds` then counts from the last try.
    """

    table: str
    partition: dict[str, str] = field(default_factory=dict)
    dropped: bool = False
    never_created: bool = False
    write_mode: str | None = None
    dag_id: str | None = None
    task_id: str | None = None
    run_id: str | None = None
    finished_at: str | None = None
    age_seconds: int
    seconds: float | None = None
    rows_read: int | None = None
    rows_written: int | None = None
    rows_rejected: int | None = None
    cursor_column: str | None = None
    cursor: str | None = None
    cursors: int = 0
    fresh_within_seconds: float | None = None
    stale: bool = False
    first_load: Literal["failed", "under way"] | None = None


@dataclass(frozen=True)
class ResetResult:
    """`cursors` counts the watermarks that were forgotten, or marked for a `resync`. `pushes` names Power BI tables.

    :param retired: Whether the table's `fresh_within` was given up.
    """

    table: str
    cursors: int
    pushes: list[str]
    resync: bool
    retired: bool


def _show_status(screen: Screen, loads: list[LastLoad]) -> None:
    if not loads:
        screen.line("No table has been loaded yet.")
        return
    headers = ["Table", "Last load (UTC)", "Age", "Mode", "Read", "Written", "Rejected", "Watermark"]
    screen.table(headers, [_status_row(load) for load in loads])


def _status_row(load: LastLoad) -> list[object]:
    return [
        _format_table(load),
        load.finished_at and load.finished_at[: len("2026-01-31T00:00:00")].replace("T", " "),
        format_seconds(load.age_seconds),
        load.write_mode,
        load.rows_read,
        load.rows_written,
        load.rows_rejected,
        _format_watermark(load),
    ]


def _format_table(load: LastLoad) -> str:
    notes = [f"{name}={value}" for name, value in load.partition.items()]
    if load.dropped:
        notes.append("not created yet" if load.never_created else "dropped")
    if load.first_load:
        notes.append(f"first load {load.first_load}")
    if load.stale:
        notes.append("stale")
    return f"{load.table} ({', '.join(notes)})" if notes else load.table


def _format_watermark(load: LastLoad) -> str | None:
    if not load.cursors:
        return None
    newest = f"{load.cursor_column} = {load.cursor or 'the beginning'}"
    return newest if load.cursors == 1 else f"{newest} (and {load.cursors - 1:,} more)"


@command(_show_status)
def status(args: Namespace) -> list[LastLoad]:
    with connect_warehouse(args.postgres_conn_id) as connection:
        tables = table_statuses(connection, args.tables)
        marks: dict[str, list[Watermark]] = defaultdict(list)
        for mark in watermarks(connection, [table.name for table in tables]):
            marks[mark.table_name].append(mark)
        loads = [
            _last_load(table, load, marks[table.name])
            for table in tables
            for load in (last_load_of_each_partition(connection, table.name) if args.tables else [table.last])
        ]
        loads += map(_first_load, first_loads(connection, args.tables))
    unknown = sorted(set(args.tables) - {load.table for load in loads})
    if unknown:
        message = f"No load of {', '.join(unknown)} is on record. Name tables as schema.name."
        raise PartialResultError(message, loads) if loads else ConfigError(message)
    if args.check and (stale := [table for table in tables if table.is_stale]):
        listed = "; ".join(map(_describe_staleness, stale))
        raise PartialResultError(f"{pluralize(len(stale), 'stale table')}: {listed}.", loads)
    return loads


def _last_load(table: TableStatus, load: LoadRecord, marks: list[Watermark]) -> LastLoad:
    mark = next((mark for mark in marks if mark.partition == load.partition), None)
    return LastLoad(
        table=table.name,
        partition=load.partition,
        dropped=not table.exists,
        never_created=table.never_created,
        write_mode=load.write_mode,
        dag_id=load.dag_id,
        task_id=load.task_id,
        run_id=load.run_id,
        finished_at=load.finished_at.isoformat(),
        age_seconds=round((table.now - load.finished_at).total_seconds()),
        seconds=load.seconds,
        rows_read=load.rows_read,
        rows_written=load.rows_written,
        rows_rejected=load.rows_rejected,
        cursor_column=mark.cursor_column if mark else None,
        cursor=mark.position if mark else None,
        cursors=mark.count if mark else 0,
        fresh_within_seconds=None if table.fresh_within is None else table.fresh_within.total_seconds(),
        stale=table.is_stale,
    )


def _first_load(load: FirstLoad) -> LastLoad:
    age = round((load.now - load.started_at).total_seconds())
    return LastLoad(table=load.table_name, age_seconds=age, first_load="failed" if load.has_ended else "under way")


def _describe_staleness(table: TableStatus) -> str:
    way_out = f"(if it is no longer wanted, run `airflow flows reset {table.name} --only freshness`)"
    if not table.is_stale_as_a_whole:
        partition = table.stale_partitions[0]
        values = ", ".join(f"{name}={value}" for name, value in partition.values.items())
        return (
            f"the partition {values} of {table.name} {_describe_age(partition.age, partition.fresh_within)} {way_out}"
        )
    if table.fresh_at is None or table.fresh_within is None:
        return f"{table.name} has only been backfilled"
    too_old = _describe_age(table.now - table.fresh_at, table.fresh_within)
    if table.exists:
        return f"{table.name} {too_old}"
    return f"{table.name} does not exist, and its last load {too_old} {way_out}"


def _describe_age(age: timedelta, limit: timedelta) -> str:
    return f"is {format_seconds(age.total_seconds())} old and should be within {format_seconds(limit.total_seconds())}"


def _show_reset(screen: Screen, result: ResetResult) -> None:
    if result.resync:
        screen.line(f"The next run of {result.table} reads everything again, and corrects the rows that differ.")
        screen.line("It deletes the rows that are gone, but keeps those of a file that has left a drop folder.")
    elif result.cursors:
        forgotten = "the watermark" if result.cursors == 1 else f"{result.cursors:,} watermarks"
        screen.line(f"Forgot {forgotten} of {result.table}. Its next run reads from the start.")
    for target in result.pushes:
        screen.line(f"Forgot what was pushed to {target}. A replace reloads it, and a rerun append is sent again.")
    if result.retired:
        screen.line(f"{result.table} has no fresh_within until a load sets it again.")
    if not (result.cursors or result.pushes or result.retired):
        screen.line(f"{result.table} has nothing to forget.")


@command(_show_reset)
def reset(args: Namespace) -> ResetResult:
    if args.resync and args.only not in (None, "cursor"):
        raise UsageError(f"--resync concerns the watermark alone. Leave out --only {args.only}.")
    cursors, pushes = 0, []
    with connect_warehouse(args.postgres_conn_id) as connection:
        has_loads = args.only != "pushes" and state_table_exists(connection)
        retires = has_loads and args.only == "freshness"
        wants_pushes = args.only in (None, "pushes") and not args.resync
        has_pushes = wants_pushes and state_table_exists(connection, "powerbi_tables")
        # No task may have run since the provider was upgraded, or since the table was renamed.
        if has_loads:
            ensure_state(connection, "loads")
        if has_pushes:
            ensure_state(connection, "powerbi")
        with connection.transaction():
            if has_loads:
                follow_renames(connection)
                prune_dropped(connection)
                if retires:
                    retire(connection, args.table)
                else:
                    cursors = (ask_for_resync if args.resync else forget_state)(connection, args.table)
            if has_pushes:
                # This imports Power BI's client, which would slow `status` down.
                from airflow_provider_flows.destinations.powerbi.push.ledger import forget_pushes

                pushes = forget_pushes(connection, args.table)
        if not (cursors or pushes or table_statuses(connection, [args.table]) or first_loads(connection, [args.table])):
            raise ConfigError(f"Nothing is on record for {args.table!r}. `airflow flows status` lists the tables.")
    if args.resync and not cursors:
        raise ConfigError(f"{args.table} has no watermark, so its next run reads everything without --resync.")
    return ResetResult(args.table, cursors, pushes, args.resync, retires)
