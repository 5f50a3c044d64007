"""Loads the rows of a Python function into a table."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Unpack

from airflow.sdk.exceptions import AirflowException

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.incremental import Incremental
from airflow_provider_flows.operators.arguments import IncrementalArguments
from airflow_provider_flows.operators.base import TaskContext
from airflow_provider_flows.operators.write import IncrementalOperator

if TYPE_CHECKING:
    from airflow_provider_flows.sources.base import Source
    from airflow_provider_flows.sources.windows import Window

Function = Callable[..., object]

# The members of the context from which a function can learn its run's period.
_PERIOD_NAMES = ("ds", "ds_nodash", "ts", "ts_nodash", "logical_date", "data_interval_start", "data_interval_end")


class ExtractPythonOperator(IncrementalOperator):
    """Writes the rows that a function returns or yields: dicts, lists of dicts, Arrow tables or data frames.

    :param python_callable: The function. With `incremental` it takes `start`, and `end` if it needs it. Like the
        function of a `PythonOperator`, it may also name members of the task's context, such as `ds`.
    :param op_args: Its positional arguments.
    :param op_kwargs: Its keyword arguments.
    """

    template_fields: Sequence[str] = (*IncrementalOperator.template_fields, "op_args", "op_kwargs")
    template_fields_renderers = {"op_args": "py", "op_kwargs": "py"}  # noqa: RUF012
    shallow_copy_attrs: Sequence[str] = ("python_callable", "op_kwargs")  # An API's client may not be copyable.

    def __init__(
        self,
        *,
        python_callable: Function,
        op_args: Collection[object] | None = None,
        op_kwargs: Mapping[str, object] | None = None,
        **kwargs: Unpack[IncrementalArguments],
    ) -> None:
        super().__init__(**kwargs)
        if not callable(python_callable):
            raise ConfigError(f"python_callable takes a function, not {type(python_callable).__name__}. Omit the ().")
        if inspect.iscoroutinefunction(python_callable) or inspect.isasyncgenfunction(python_callable):
            raise ConfigError("python_callable cannot be async. Call it with asyncio.run() from a plain function.")
        self.python_callable = python_callable
        self.op_args = op_args or ()
        self.op_kwargs = op_kwargs or {}
        if self.incremental:
            self._check_bounds(self.incremental)

    def source(self, context: TaskContext) -> Source:
        from airflow_provider_flows.sources.python import PythonSource

        if not isinstance(self.op_kwargs, Mapping):
            raise ConfigError(f"op_kwargs takes a dict, not {type(self.op_kwargs).__name__}.")
        start_name, end_name = bound_names(self.incremental)

        def read(window: Window) -> object:
            bounds = {start_name: window.start, end_name: window.end}
            return self.python_callable(*self.op_args, **self._keyword_arguments(context, bounds))

        incremental = self.incremental_run(context)
        return PythonSource(read, self._function_name, self._request(context), incremental, (AirflowException,))

    def run_arguments(self, context: TaskContext) -> list[object]:
        signature = inspect.signature(self.python_callable)
        reads_a_period = any(_accepts(signature, name) for name in _PERIOD_NAMES)
        return [*super().run_arguments(context), self.run_of(context).scheduled_for if reads_a_period else None]

    @property
    def _function_name(self) -> str:
        function = getattr(self.python_callable, "func", self.python_callable)  # A partial has no name of its own.
        return str(getattr(function, "__name__", type(function).__name__))

    def _keyword_arguments(self, context: TaskContext, bounds: Mapping[str, object]) -> dict[str, object]:
        signature = inspect.signature(self.python_callable)
        if not self.incremental:
            # A function that was written for an incremental load reads everything.
            bounds = {name: None for name in bounds if _is_required(signature, name)}
        offered = {**context, **bounds}
        positional = list(signature.parameters)[: len(self.op_args)]
        wanted = {name: offered[name] for name in offered if _accepts(signature, name) and name not in positional}
        return {**wanted, **self.op_kwargs}

    def _check_bounds(self, incremental: Incremental) -> None:
        signature = inspect.signature(self.python_callable)
        start_name, end_name = bound_names(incremental)
        for name in (start_name, end_name) if incremental.window else (start_name,):
            if not _accepts(signature, name):
                raise ConfigError(
                    f"With this `incremental`, the function {self._function_name} must take the argument {name!r}. "
                    "Add it, or name the function's own arguments with `param` and `end_param`."
                )
        for name in (start_name, end_name):
            if isinstance(self.op_kwargs, Mapping) and name in self.op_kwargs:
                raise ConfigError(f"`incremental` gives the function its {name!r}, so op_kwargs cannot. Remove it.")

    def _request(self, context: TaskContext) -> str:
        """Identify what is read. The task is part of it, since a function's name says nothing of its closure."""
        run = self.run_of(context)

        def describe(value: object) -> object:
            if isinstance(value, set | frozenset):
                return sorted(map(repr, value))
            # An object's address differs in each run, and only the map index tells such objects apart.
            return re.sub(r" at 0x\w+", f" #{run.map_index}", repr(value))

        asked = [run.dag_id, run.task_id, self._function_name, self.op_args, sorted(self.op_kwargs.items())]
        return json.dumps(asked, default=describe, skipkeys=True)


def bound_names(incremental: object) -> tuple[str, str]:
    if isinstance(incremental, Incremental):
        return incremental.param or "start", incremental.end_param or "end"
    return "start", "end"


def _accepts(signature: inspect.Signature, name: str) -> bool:
    kinds = {parameter.kind for parameter in signature.parameters.values()}
    return name in signature.parameters or inspect.Parameter.VAR_KEYWORD in kinds


def _is_required(signature: inspect.Signature, name: str) -> bool:
    return name in signature.parameters and signature.parameters[name].default is inspect.Parameter.empty
