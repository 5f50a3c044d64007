"""What to ask an API for, and where the records are in its reply. DAG files import this, so it stays light."""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.rest.paginators import Paginator, check_expression
from airflow_provider_flows.rest.quoting import fill_path, is_list, path_value
from airflow_provider_flows.rest.secrets import masked

TEMPLATED = ("path", "path_params", "query", "headers", "json", "records", "fail_when")

_METHODS = ("GET", "POST", "PUT", "PATCH")
_PLACEHOLDER = re.compile(r"(?<!\{)\{([^\W\d][\w-]*)\}")
_JINJA = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)


def is_template(value: object) -> bool:
    return isinstance(value, str) and bool(_JINJA.search(value))


def is_pending(value: object) -> bool:
    """Whether the value is known only when the task runs: a template, or an upstream task's output."""
    return is_template(value) or hasattr(value, "iter_references")


@dataclass(frozen=True, repr=False)
class Endpoint:
    path: str
    method: str = "GET"
    _: KW_ONLY
    path_params: Mapping[str, Any] | None = None
    query: Mapping[str, Any] | None = None
    headers: Mapping[str, Any] | None = None
    json: Any = None
    records: str | None = None
    paginate: Paginator | None = None
    fail_when: str | None = None
    ignore_statuses: Sequence[int] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "method", str(self.method).upper())
        object.__setattr__(self, "ignore_statuses", _statuses(self.ignore_statuses))
        for name in ("path_params", "query", "headers", "json"):
            object.__setattr__(self, name, _snapshot(getattr(self, name)))
        if self.method not in _METHODS:
            raise ConfigError(f"An endpoint's method is one of {', '.join(_METHODS)}, not {self.method!r}.")
        if not isinstance(self.paginate, Paginator | None):
            raise ConfigError(f"`paginate` takes a paginator, such as SinglePage(), not {self.paginate!r}.")
        self._check(pending_allowed=True)

    def with_values(self, values: Mapping[str, Any]) -> "Endpoint":
        """A copy with the rendered `values`, in which text that looks like a template is only text."""
        rendered = copy.copy(self)
        vars(rendered).update(values)
        rendered._check(pending_allowed=False)
        return rendered

    def filled_path(self) -> str:
        self._check(pending_allowed=False)
        pieces = _PLACEHOLDER.split(self.path)
        values = self.path_params or {}
        pieces[1::2] = [path_value(values[name], f"The path parameter {name!r}") for name in pieces[1::2]]
        return fill_path(pieces)

    def serialize(self) -> dict[str, Any]:
        """The options that are set, without credentials. Airflow shows this under Rendered Templates."""
        given = {option.name: getattr(self, option.name) for option in fields(self)}
        shown = {name: value for name, value in given.items() if value is not None and value != ()}
        return dict(masked(shown | ({"paginate": repr(self.paginate)} if self.paginate else {})))

    def __repr__(self) -> str:
        return f"Endpoint({', '.join(f'{name}={value!r}' for name, value in self.serialize().items())})"

    def _check(self, *, pending_allowed: bool) -> None:
        known = {name: getattr(self, name) for name in TEMPLATED}
        known = {name: value for name, value in known.items() if not (pending_allowed and is_pending(value))}
        for name, value in known.items():
            kind = str if name in ("path", "records", "fail_when") else Mapping
            if name != "json" and not isinstance(value, kind) and (value is not None or name == "path"):
                wanted = "text" if kind is str else "a dict"
                raise ConfigError(f"An endpoint's `{name}` must be {wanted}, not {type(value).__name__}.")
        for name in ("records", "fail_when"):
            if known.get(name):
                check_expression(name, known[name])
        if isinstance(self.path, str) and "path_params" in known:
            self._check_placeholders(whole_path="path" in known)

    def _check_placeholders(self, *, whole_path: bool) -> None:
        wanted, given = set(_PLACEHOLDER.findall(_JINJA.sub("", self.path))), set(self.path_params or ())
        if missing := sorted(wanted - given):
            raise ConfigError(f"The path has {{{missing[0]}}}, but `path_params` has no {missing[0]!r}.")
        if whole_path and (unused := sorted(given - wanted)):
            raise ConfigError(
                f"`path_params` has {unused[0]!r}, but the path has no {{{unused[0]}}}. Is it for `query`?"
            )


def _statuses(given: Any) -> tuple[int, ...]:
    statuses = tuple(given) if is_list(given) else () if given is None else (given,)
    if not all(isinstance(status, int) and 300 <= status < 600 for status in statuses):
        raise ConfigError(f"`ignore_statuses` takes statuses from 300 to 599, such as [404], not {given!r}.")
    return tuple(sorted(map(int, statuses)))


def _snapshot(value: Any) -> Any:
    """A DAG file may go on changing the dict that it passed, as in a loop over tables."""
    if isinstance(value, dict):
        return {name: _snapshot(item) for name, item in value.items()}
    return [_snapshot(item) for item in value] if isinstance(value, list) else value
