"""The tasks of one table: the extract that its options describe, and those that it lists under `then`."""

from collections.abc import Iterator
from dataclasses import dataclass

from airflow_provider_flows.dag_factory.notation import (
    AIRFLOW_DURATIONS,
    Options,
    as_list,
    as_options,
    build,
    convert,
    public_operators,
    require_options,
    typed,
)
from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.normalize.naming import snake
from airflow_provider_flows.operators.extract_file import ExtractFileOperator
from airflow_provider_flows.operators.extract_rest import Endpoint, ExtractRestOperator
from airflow_provider_flows.operators.extract_sql import ExtractSqlOperator
from airflow_provider_flows.operators.options import options_of

AIRFLOW_OPTIONS = {"retries", "pool", "queue", "owner", *AIRFLOW_DURATIONS}
# A pool and a timeout are meant for the source, so the tasks that follow do not get them.
_INHERITED_OPTIONS = ("retries", "retry_delay", "queue", "owner", "postgres_conn_id")
_ENDPOINT_OPTIONS = options_of(Endpoint).keys() - {"path"}


@dataclass(frozen=True)
class PlannedTask:
    operator: type
    options: Options


@dataclass(frozen=True)
class SourceKind:
    """A kind of source. A table is of this kind if it has one of the options `chosen_by`."""

    noun: str
    operator: type
    chosen_by: frozenset[str]
    other_options: frozenset[str] = frozenset()

    @property
    def options(self) -> set[str]:
        return {*self.chosen_by, *self.other_options, *AIRFLOW_OPTIONS, *options_of(self.operator)} - {"table"}


API = SourceKind("an API", ExtractRestOperator, frozenset({"endpoint"}), frozenset(_ENDPOINT_OPTIONS))
DATABASE = SourceKind("a database", ExtractSqlOperator, frozenset({"source_table", "source_schema", "sql"}))
FILES = SourceKind("files", ExtractFileOperator, frozenset({"path"}))
SOURCE_KINDS = (API, DATABASE, FILES)


def source_kind(own: Options, given: Options) -> SourceKind:
    """The table's own options decide before the file's. With neither, the table's name is an API's endpoint."""
    for options in (own, given):
        kinds = [kind for kind in SOURCE_KINDS if any(options.get(name) is not None for name in kind.chosen_by)]
        if len(kinds) > 1:
            first, second = (min(kind.chosen_by & options.keys()) for kind in kinds[:2])
            raise ConfigError(f"It has both `{first}` and `{second}`, and a table has one source. Remove one.")
        if kinds:
            return kinds[0]
    return API


def extract_task(kind: SourceKind, name: str, table: str, given: Options) -> PlannedTask:
    options = {option: value for option, value in given.items() if option in kind.options}
    if kind is API:
        request = {option: options.pop(option) for option in options.keys() & _ENDPOINT_OPTIONS}
        options["endpoint"] = _endpoint(options.get("endpoint", name), request)
    elif kind is DATABASE:
        schema = options.pop("source_schema", None)
        if "sql" not in options:
            options.setdefault("source_table", f"{schema}.{name}")
    return PlannedTask(kind.operator, {**convert(kind.operator, options), "task_id": "extract", "table": table})


def _endpoint(endpoint: object, options: Options) -> object:
    if isinstance(endpoint, str):
        return Endpoint(endpoint, **convert(Endpoint, options))
    if not (isinstance(endpoint, dict) and "type" in endpoint):
        raise ConfigError(f"`endpoint` takes text, not {endpoint!r}. Other options stand beside it, not inside.")
    kind, job = typed("endpoint", endpoint, ["ExportJob"])
    if misplaced := options.keys() - options_of(kind).keys():
        raise ConfigError(
            f"An ExportJob has no option `{min(misplaced)}`. Put it inside `start`, `status` or `download`. "
            "If it is the file's, remove it for this table with null."
        )
    if isinstance(job.get("start"), str):
        job["start"] = {"path": job["start"]}
    return build(kind, options | job)


def following_tasks(extract: PlannedTask, listed: object) -> Iterator[PlannedTask]:
    """Each task reads the table that was last written before it, unless it names its own rows."""
    operators = [name for name in public_operators() if not name.startswith("Extract")]
    inherited = {name: extract.options[name] for name in _INHERITED_OPTIONS if name in extract.options}
    last_table, task_ids = extract.options["table"], {extract.options["task_id"]}
    for item in as_list(listed):
        operator, given = typed("then", item, operators)
        known = options_of(operator)
        as_options(operator.__name__, given, {"task_id", *AIRFLOW_OPTIONS, *known})
        options = {**inherited, **convert(operator, given)}
        if "source_table" in known and "sql" not in options:
            options.setdefault("source_table", last_table)
        # Only a task without a connection of its own writes a table of the warehouse.
        if options.get("table") and "conn_id" not in known:
            last_table = options["table"]
            options.setdefault("fresh_within", extract.options.get("fresh_within"))
        require_options(operator, options)
        options.setdefault("task_id", _task_id(operator, task_ids))
        task_ids.add(options["task_id"])
        yield PlannedTask(operator, options)


def _task_id(operator: type, taken: set[str]) -> str:
    name = snake(operator.__name__.removesuffix("Operator"))
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 2))
    return next(each for each in (name, *numbered) if each not in taken)
