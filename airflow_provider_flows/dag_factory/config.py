"""Reads the YAML file of `table_dags` into a plan: each table's DAG id, time slot and tasks."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from airflow.sdk.exceptions import AirflowException

from airflow_provider_flows.dag_factory.notation import Options, as_list, as_options, parse_duration, parse_time_of_day
from airflow_provider_flows.dag_factory.slots import Slot, SlotRequest, plan_slots
from airflow_provider_flows.dag_factory.strict_yaml import read_yaml
from airflow_provider_flows.dag_factory.tasks import (
    FILES,
    SOURCE_KINDS,
    PlannedTask,
    SourceKind,
    extract_task,
    following_tasks,
    source_kind,
)
from airflow_provider_flows.errors import ConfigError

_DEFAULTS = {"takes": "1m", "priority": 1, "earliest": "00:00", "tags": [], "retries": 2, "retry_delay": "1m"}
_TEXT_OPTIONS = ("conn_id", "dag_id", "description", "source_schema")
_MERGED_OPTIONS = ("query", "headers", "path_params", "parameters", "types")

_DAG_OPTIONS = {"schema", "every", "takes", "priority", "earliest", "dag_id", "description", "tags", "then"}
_ALL_OPTIONS = _DAG_OPTIONS.union(*(kind.options for kind in SOURCE_KINDS))

_MINUTE = timedelta(minutes=1)


@dataclass(frozen=True)
class PlannedTable:
    """One table of the file. `then` are the tasks that follow its extract, one after the other."""

    name: str
    dag_id: str
    slot: Slot
    description: str | None
    tags: list[str]
    extract: PlannedTask
    then: list[PlannedTask]

    @property
    def table(self) -> str:
        return str(self.extract.options["table"])

    @property
    def conn_id(self) -> str:
        """Files that need no connection go by one name, although nothing keeps their slots apart."""
        return str(self.extract.options.get("conn_id", FILES.noun))


def plan_tables(path: str | os.PathLike[str]) -> list[PlannedTable]:
    """Return the file's tables in the file's order. Nothing but that file is read."""
    with locate_errors(path):
        shared = dict(as_options("The file", read_yaml(Path(path)), {"tables", *_ALL_OPTIONS}))
        tables = shared.pop("tables", None)
        if not (isinstance(tables, dict) and tables):
            raise ConfigError("The file needs `tables`, with a `name:` for each table and its options below that.")

    options: dict[str, Options] = {}
    tasks: dict[str, list[PlannedTask]] = {}
    requests_by_source: dict[object, list[SlotRequest]] = defaultdict(list)
    unused = shared.keys() - _DAG_OPTIONS
    for key, own in tables.items():
        name = str(key)
        with locate_errors(path, name):
            kind, given = _table_options(name, shared, as_options("It", {} if own is None else own, _ALL_OPTIONS))
            request = _slot_request(name, given)
            options[name], tasks[name] = given, _tasks(kind, request, given)
            requests_by_source[given.get("conn_id", request)].append(request)
            unused -= kind.options

    slots: dict[str, Slot] = {}
    with locate_errors(path):
        if unused:
            raise ConfigError(f"No table has a source that takes `{min(unused)}`. Remove it from the top of the file.")
        _check_dag_ids_differ(options)
        for requests in requests_by_source.values():
            slots |= plan_slots(requests)

    return [
        PlannedTable(
            name=name,
            dag_id=table["dag_id"],
            slot=slots[name],
            description=table.get("description"),
            tags=[str(tag) for tag in as_list(table["tags"])],
            extract=tasks[name][0],
            then=tasks[name][1:],
        )
        for name, table in options.items()
    ]


@contextmanager
def locate_errors(path: str | os.PathLike[str], table: str | None = None) -> Iterator[None]:
    """Put the file and the table in front of the message of a refused value, whether we or Airflow refused it."""
    try:
        yield
    except (ValueError, TypeError, AirflowException) as error:
        location = os.fspath(path) if table is None else f"{os.fspath(path)}, table {table!r}"
        raise ConfigError(f"{location}: {error}") from None


def _table_options(name: str, shared: Options, own: Options) -> tuple[SourceKind, Options]:
    """Lay a table's own options over the file's. A null removes the file's option for that table."""
    merged = shared | own
    for option in _MERGED_OPTIONS:
        if isinstance(shared.get(option), dict) and isinstance(own.get(option), dict):
            merged[option] = shared[option] | own[option]
    given = {option: value for option, value in merged.items() if value is not None}

    kind = source_kind(own, given)
    if foreign := (own.keys() & given.keys()) - _DAG_OPTIONS - kind.options:
        raise ConfigError(
            f"It reads {kind.noun}, and `{min(foreign)}` is an option of another kind of source. A table reads a "
            "database if it has `source_table` or `sql`, and files if it has `path`."
        )
    for option in ("schema", "every") if kind is FILES else ("conn_id", "schema", "every"):
        if option not in given:
            raise ConfigError(f"It needs `{option}`. Set that on the table, or for all tables at the top of the file.")
    for option in _TEXT_OPTIONS:
        if not isinstance(given.get(option, ""), str):
            raise ConfigError(f"`{option}` takes text, not {given[option]!r}.")
    if "." in str(given["schema"]):
        raise ConfigError(f"`schema` is {given['schema']!r}, and a schema's name cannot hold a dot.")
    if "fresh_within" in merged:
        given["fresh_within"] = merged["fresh_within"]  # Here a null turns off the default as well.
    return kind, {**_DEFAULTS, "dag_id": f"{given['schema']}_{name}", **given}


def _slot_request(name: str, options: Options) -> SlotRequest:
    every, remainder = divmod(parse_duration("every", options["every"]), _MINUTE)
    if remainder:
        raise ConfigError(f"`every` is {options['every']}, and schedules go by whole minutes. Round it.")
    takes = math.ceil(parse_duration("takes", options["takes"]) / _MINUTE)
    earliest = parse_time_of_day("earliest", options["earliest"]) // _MINUTE
    return SlotRequest(name, every, takes, options["priority"], earliest)


def _tasks(kind: SourceKind, request: SlotRequest, options: Options) -> list[PlannedTask]:
    # A table counts as stale once two runs in a row have not loaded it.
    options = {"fresh_within": (2 * request.every + request.takes) * _MINUTE, **options}
    extract = extract_task(kind, request.name, f"{options['schema']}.{request.name}", options)
    return [extract, *following_tasks(extract, options.get("then", []))]


def _check_dag_ids_differ(options_by_table: Mapping[str, Options]) -> None:
    table_by_dag_id: dict[str, str] = {}
    for name, options in options_by_table.items():
        dag_id = options["dag_id"]
        if dag_id in table_by_dag_id:
            raise ConfigError(
                f"Tables {table_by_dag_id[dag_id]!r} and {name!r} would both be the DAG {dag_id!r}. "
                "Give one its own `dag_id`."
            )
        table_by_dag_id[dag_id] = name
