"""`@task.flows_extract`. Airflow imports it at its first use, so other DAG files do not pay for its base classes."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from airflow.sdk.bases.decorator import DecoratedOperator, TaskDecorator, task_decorator_factory

from airflow_provider_flows.operators.extract_python import ExtractPythonOperator, Function, bound_names


class _DecoratedExtractOperator(DecoratedOperator, ExtractPythonOperator):  # type: ignore[misc]
    """The operator behind `@task.flows_extract`."""

    custom_operator_name = "@task.flows_extract"
    template_fields = ExtractPythonOperator.template_fields
    shallow_copy_attrs = ExtractPythonOperator.shallow_copy_attrs

    def __init__(
        self, *, python_callable: Function, op_args: Collection[object], op_kwargs: Mapping[str, object], **kwargs: Any
    ) -> None:
        # Airflow checks the call's arguments against the signature, and does not know that the bounds come later.
        signature = inspect.signature(python_callable)
        later = list(signature.parameters)[len(op_args) :]
        bounds = {name: None for name in bound_names(kwargs.get("incremental")) if name in later}
        super().__init__(
            python_callable=python_callable,
            op_args=op_args,
            op_kwargs={**bounds, **op_kwargs},
            kwargs_to_upstream={"python_callable": python_callable, "op_args": op_args, "op_kwargs": op_kwargs},
            **kwargs,
        )


def flows_extract(python_callable: Function | None = None, **kwargs: Any) -> TaskDecorator:
    """Turn a function into an `ExtractPythonOperator`. Airflow offers this as `@task.flows_extract`."""
    # Airflow would infer this from the function's annotation, but the task returns a summary and not the rows.
    kwargs.setdefault("multiple_outputs", False)
    return task_decorator_factory(python_callable, decorated_operator_class=_DecoratedExtractOperator, **kwargs)
