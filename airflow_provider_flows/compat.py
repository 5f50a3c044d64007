"""Every private name of another project that the package uses.

Any release of those projects may remove one, so each has a test in tests/test_compat.py. All layers import this module,
which is why it imports those projects only when a name is used.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from datetime import datetime
    from pathlib import Path

    from airflow.sdk import DAG, BaseOperator, Context
    from airflow.sdk.definitions._internal.mixins import ResolveMixin as ResolveMixin
    from fsspec import AbstractFileSystem
    from jinja2 import Environment, Undefined
    from requests import Response

_PROCESS_CONTEXT = "_AIRFLOW_PROCESS_CONTEXT"


def __getattr__(name: str) -> type:
    """Give `ResolveMixin`, the base class of the values in which Airflow looks for the outputs of upstream tasks."""
    if name != "ResolveMixin":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from airflow.sdk.definitions._internal.mixins import ResolveMixin

    return ResolveMixin


class CustomRendering:
    """A mixin that gives an operator a say in rendering, also when it is mapped. List it before the operator's base."""

    custom_rendered_fields: Sequence[str] = ()

    def render_custom_field(self, value: Any, context: Context, environment: Environment) -> object:
        """Return the rendered value of one of `custom_rendered_fields`."""
        raise NotImplementedError

    @contextmanager
    def while_rendering(self) -> Iterator[None]:
        """Enclose the rendering of all the operator's fields."""
        yield

    # A mapped task does not call the public `render_template_fields` of its operator, only this method.
    def _do_render_template_fields(
        self, parent: Any, template_fields: Iterable[str], context: Context, jinja_env: Environment, seen_oids: set[int]
    ) -> None:
        custom = self.custom_rendered_fields if parent is self else ()
        others = [name for name in template_fields if name not in custom]
        with self.while_rendering() if parent is self else nullcontext():
            super()._do_render_template_fields(parent, others, context, jinja_env, seen_oids)  # type: ignore[misc]
            for name in custom:
                value = getattr(self, name)
                if id(value) not in seen_oids:  # What a mapped task took from an XCom is data, not a template.
                    setattr(self, name, self.render_custom_field(value, context, jinja_env))


def is_unmapped(operator: object) -> bool:
    """Return whether an operator is being made from a mapped task, so that its arguments may come from an XCom."""
    return bool(vars(operator)["_BaseOperator__from_mapped"])


def redact(text: str) -> str:
    """Mask the secrets that Airflow knows: those of the connections and variables that this process has looked up."""
    from airflow.sdk._shared.secrets_masker import redact as airflow_redact

    return str(airflow_redact(text))


@contextmanager
def metadata_database_access() -> Iterator[None]:
    """Let the task SDK find connections and variables in Airflow's database, which it otherwise does only in a task."""
    if _PROCESS_CONTEXT in os.environ:
        yield
        return
    os.environ[_PROCESS_CONTEXT] = "server"
    try:
        yield
    finally:
        del os.environ[_PROCESS_CONTEXT]


def paused_by_dag() -> dict[str, bool]:
    """Return whether each DAG in Airflow's database is paused."""
    from airflow.models.dag import DagModel
    from sqlalchemy import select

    return dict(_metadata_rows(select(DagModel.dag_id, DagModel.is_paused)))


def outlet_assets() -> list[tuple[str, str, str]]:
    """Return the ids of a DAG and a task, and the name of an asset, for each asset that a task updates."""
    from airflow.models.asset import AssetModel, TaskOutletAssetReference
    from sqlalchemy import select

    outlet = TaskOutletAssetReference
    return _metadata_rows(select(outlet.dag_id, outlet.task_id, AssetModel.name).join(AssetModel))


def last_failures(dag_ids: Collection[str]) -> list[tuple[str, str, int, str, int, datetime]]:
    """Return the DAG, task, map index, run, try and end of the last failure of each task and map index."""
    from airflow.models.taskinstance import TaskInstance
    from sqlalchemy import func, select

    ti = TaskInstance
    instance = (ti.dag_id, ti.task_id, ti.map_index)
    place = func.row_number().over(partition_by=instance, order_by=ti.end_date.desc())
    failed = (
        select(*instance, ti.run_id, ti.try_number, ti.end_date, place.label("place"))
        .where(ti.state == "failed", ti.end_date.is_not(None), ti.dag_id.in_(dag_ids))
        .subquery()
    )
    return [row[:-1] for row in _metadata_rows(select(failed).where(failed.c.place == 1))]


def _metadata_rows(query: Any) -> list[Any]:
    from airflow.utils.session import create_session

    with create_session() as session:
        return [tuple(row) for row in session.execute(query)]


def team_of_dag(dag_id: str) -> str | None:
    from airflow.models.dag import DagModel

    return DagModel.get_team_name(dag_id)


def team_of_connection(conn_id: str) -> str | None:
    from airflow.models.connection import Connection

    return Connection.get_team_name(conn_id)


def file_of_dag(dag_id: str) -> str | None:
    """Return the path, within its bundle, of the file in which Airflow last found a DAG."""
    from airflow.models.dag import DagModel
    from sqlalchemy import select
    from sqlalchemy.exc import SQLAlchemyError

    try:
        rows = _metadata_rows(select(DagModel.relative_fileloc).where(DagModel.dag_id == dag_id))
    except SQLAlchemyError:  # A laptop may have DAGs and no database.
        return None
    return rows[0][0] if rows else None


def dag_bundle_paths() -> Iterator[Path]:
    """Yield the folder of each configured DAG bundle. A bundle is fetched only when the iteration reaches it."""
    from airflow.dag_processing.bundles.manager import DagBundlesManager

    for bundle in DagBundlesManager().get_all_dag_bundles():  # type: ignore[no-untyped-call]
        bundle.initialize()
        yield bundle.path


def parse_dags(path: Path, import_root: Path) -> tuple[Mapping[str, DAG], Mapping[str, str]]:
    """Return the DAGs of a file or folder by id, and the traceback of each file that fails to import."""
    from airflow.dag_processing.dagbag import BundleDagBag

    bag = BundleDagBag(dag_folder=path, bundle_path=import_root)
    return cast("dict[str, DAG]", bag.dags), bag.import_errors


def manual_data_interval(dag: DAG, run_after: datetime) -> tuple[datetime, datetime]:
    """Return the start and end of the data interval that a manually triggered run gets."""
    from airflow.sdk import timezone
    from airflow.serialization.encoders import coerce_to_core_timetable

    timetable = coerce_to_core_timetable(dag.timetable)
    return timetable.infer_manual_data_interval(run_after=timezone.coerce_datetime(run_after))


def run_params(task: BaseOperator, conf: dict[str, Any]) -> Mapping[str, object]:
    """Return the validated `params` that a task sees in a run with this `conf`."""
    from airflow.sdk.definitions.param import process_params

    return process_params(task.dag, task, conf, suppress_exception=False)


def template_accessors() -> dict[str, object]:
    """Return the `macros`, `var` and `conn` of a template's context."""
    from airflow.sdk.execution_time.context import ConnectionAccessor, MacrosAccessor, VariableAccessor

    return {
        "macros": MacrosAccessor(),
        "var": {"json": VariableAccessor(deserialize_json=True), "value": VariableAccessor(deserialize_json=False)},
        "conn": ConnectionAccessor(),
    }


def set_response_content(response: Response, content: bytes) -> None:
    """Give a `requests` response its whole body, so that it never reads from the network."""
    vars(response).update(_content=content, _content_consumed=True)


def strip_protocol(filesystem: AbstractFileSystem, path: str) -> str:
    """Return a path in the form in which an fsspec file system lists it: absolute, and without its scheme."""
    return str(filesystem._strip_protocol(path))


def undefined_message(value: Undefined) -> str:
    """Return Jinja's explanation of why a value is undefined."""
    return value._undefined_message
