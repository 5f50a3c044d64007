"""Finds a DAG's task and renders it as a manual run would, without any record in Airflow's database."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from airflow.sdk import DAG, Context, timezone

from airflow_provider_flows.compat import (
    dag_bundle_paths,
    file_of_dag,
    manual_data_interval,
    parse_dags,
    run_params,
    template_accessors,
)
from airflow_provider_flows.errors import ConfigError, FlowsError
from airflow_provider_flows.operators.base import FlowsOperator
from airflow_provider_flows.operators.transform import TransformSqlOperator
from airflow_provider_flows.operators.write import ExtractOperator

PreviewableTask = ExtractOperator | TransformSqlOperator

_RUN_ID = "preview"
_MAX_LISTED_DAGS = 30


@dataclass(frozen=True)
class _FakeTaskInstance:
    """The `ti` of templates. `xcoms` holds what each upstream task returns, by task id."""

    dag_id: str
    task_id: str
    task: FlowsOperator
    xcoms: Mapping[str, Any] = field(repr=False)
    run_id: str = _RUN_ID
    map_index: int = -1
    try_number: int = 1

    def xcom_pull(
        self, task_ids: object = None, dag_id: str | None = None, key: str = "return_value", **_: object
    ) -> object:
        if isinstance(task_ids, list | tuple):
            return [self.xcom_pull(task_id, key=key) for task_id in task_ids]
        if task_ids not in self.xcoms:
            raise ConfigError(f"The task needs the output of {task_ids!r}. Give it: --xcom '{{\"{task_ids}\": ...}}'.")
        output = self.xcoms[str(task_ids)]
        return output if key == "return_value" else output[key]


def find_task(dag_id: str, task_id: str, dag_file: str | None) -> PreviewableTask:
    """Parse the DAG's file, and return the task."""
    dag = find_dag(dag_id, dag_file)
    task = dag.task_dict.get(task_id)
    if isinstance(task, PreviewableTask):
        return task
    if task is None:
        problem = f"DAG {dag_id!r} has no task {task_id!r}"
    elif task.is_mapped:
        problem = f"Task {task_id!r} is mapped"
    else:
        problem = f"Task {task_id!r} is a {type(task).__name__}"
    others = ", ".join(other.task_id for other in dag.tasks if isinstance(other, PreviewableTask))
    raise ConfigError(f"{problem}. The tasks that can be previewed are: {others or 'none'}.")


def render_task(
    task: FlowsOperator, conf: dict[str, Any], logical_date: datetime | None, xcoms: Mapping[str, object]
) -> Context:
    """Render the task's templates, and return the context that they saw."""
    dag, date = task.dag, timezone.coerce_datetime(logical_date or timezone.utcnow())
    start, end = manual_data_interval(dag, date)
    run = {"run_id": _RUN_ID, "logical_date": date, "data_interval_start": start, "data_interval_end": end}
    instance = _FakeTaskInstance(dag.dag_id, task.task_id, task, xcoms)
    values = {
        **run,
        **template_accessors(),
        "dag": dag,
        "task": task,
        "ti": instance,
        "task_instance": instance,
        "dag_run": SimpleNamespace(**run, dag_id=dag.dag_id, conf=conf, run_type="manual", run_after=date),
        "ds": f"{date:%Y-%m-%d}",
        "ds_nodash": f"{date:%Y%m%d}",
        "ts": date.isoformat(),
        "ts_nodash": f"{date:%Y%m%dT%H%M%S}",
        "ts_nodash_with_tz": f"{date:%Y%m%dT%H%M%S%z}",
        "prev_start_date_success": None,
        "prev_end_date_success": None,
        "prev_data_interval_start_success": None,
        "prev_data_interval_end_success": None,
    }
    try:
        context = cast(Context, {**values, "params": run_params(task, conf)})
        task.render_template_fields(context)
    except FlowsError:
        raise
    except Exception as error:  # Templates run the user's own code, which may raise anything.
        raise ConfigError(f"The task's params or templates do not render: {error}") from None
    return context


def find_dag(dag_id: str, dag_file: str | None) -> DAG:
    known_ids: set[str] = set()
    import_errors: dict[str, str] = {}
    for path, import_root in _search_paths(dag_id, dag_file):
        dags, errors = parse_dags(path, import_root)
        if dag_id in dags:
            return dags[dag_id]
        known_ids.update(dags)
        import_errors.update(errors)

    listed = ", ".join(sorted(known_ids)[:_MAX_LISTED_DAGS])
    message = f"There is no DAG {dag_id!r}, only: {listed or 'none'}."
    for file, traceback in import_errors.items():
        message += f" {file} does not import: {traceback.strip().splitlines()[-1]}"
    raise ConfigError(message)


def _search_paths(dag_id: str, dag_file: str | None) -> Iterator[tuple[Path, Path]]:
    """Yield each file or folder to parse, with the folder from which its DAGs may import."""
    if dag_file:
        path = Path(dag_file).absolute()
        if not path.exists():
            raise ConfigError(f"There is no file {dag_file}. Check --dagfile-path.")
        yield path, path.parent
        return
    known_file = file_of_dag(dag_id)
    for bundle in dag_bundle_paths():
        # A bundle may have hundreds of files. The DAG is most likely where Airflow last found it.
        if known_file and (bundle / known_file).is_file():
            yield bundle / known_file, bundle
        yield bundle, bundle
