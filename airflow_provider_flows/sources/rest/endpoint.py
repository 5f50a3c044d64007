"""What to ask an API for, and where the records are in its response. DAG files import this, so it stays light."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.formats.options import FormatOptions
from airflow_provider_flows.formats.registry import format_named
from airflow_provider_flows.http.escaping import content_type_of, language_of
from airflow_provider_flows.http.redaction import MASK, masked
from airflow_provider_flows.http.urls import content_type_in, is_list
from airflow_provider_flows.sources.rest.paginators import Paginator, check_expression
from airflow_provider_flows.sources.rest.placeholders import (
    CONNECTION,
    WINDOW_BOUNDS,
    Filler,
    Languages,
    Location,
    find_placeholders,
    names_in,
)
from airflow_provider_flows.templates import JINJA, as_plain, is_template

if TYPE_CHECKING:
    from airflow_provider_flows.sources.rest.page import Page

RecordsFunction = Callable[["Page"], Iterable[object]]

#: The options beside the path that may have placeholders.
_FILLED = ("query", "headers", "json", "data")
_COLLECTIONS = ("path_params", *_FILLED, "format_options")
_EXPRESSIONS = ("records", "fail_when", "retry_when", "skip_when")
#: The options that may hold Jinja templates and the outputs of upstream tasks.
TEMPLATED = ("path", *_COLLECTIONS, *_EXPRESSIONS)

_METHODS = ("GET", "POST", "PUT", "PATCH")
# A parameter named just `token` may also hold a coin's symbol or address, which is no secret.
_SECRET_TOKEN = re.compile(r"(?!0x).{8,}")


def is_pending(value: object) -> bool:
    """Return whether a value is known only when the task runs, as a template or an upstream task's output is."""
    return is_template(value) or hasattr(value, "iter_references")


@dataclass(frozen=True, repr=False)
class Endpoint:
    """The part of the public `Endpoint` that needs no Airflow. That class describes the options."""

    path: str
    method: str = "GET"
    path_params: Mapping[str, object] | None = None
    query: Mapping[str, object] | None = None
    headers: Mapping[str, object] | None = None
    json: object = None
    records: str | RecordsFunction | None = None
    paginate: Paginator | None = None
    fail_when: str | None = None
    for_each: str | None = None
    ignore_statuses: Sequence[int] = ()
    _: KW_ONLY
    data: Mapping[str, object] | str | None = None
    format: str | None = None
    format_options: Mapping[str, object] | None = None
    records_key: str | None = None
    retry_when: str | None = None
    skip_when: str | None = None
    parent_version: str | None = None
    sync_token: str | None = None
    sync_param: str | None = None
    # These are found before templates are rendered, so that braces in a rendered value are only text.
    _placeholders: Mapping[Location, list[str]] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        found = (find_placeholders(getattr(self, name), (name,), self._languages()) for name in ("path", *_FILLED))
        vars(self).update(
            {name: _copy_collections(getattr(self, name)) for name in _COLLECTIONS},
            format=None if self.format is None else format_named(self.format).name,
            method=str(self.method).upper(),
            ignore_statuses=_as_statuses(self.ignore_statuses),
            _placeholders=dict(chain.from_iterable(found)),
        )
        if self.for_each is not None and not (isinstance(self.for_each, str) and self.for_each.strip()):
            raise ConfigError(f"`for_each` takes a SELECT on the warehouse, not {self.for_each!r}.")
        if self.method not in _METHODS:
            raise ConfigError(f"An endpoint's method is one of {', '.join(_METHODS)}, not {self.method!r}.")
        if not isinstance(self.paginate, Paginator | None):
            raise ConfigError(
                f"`paginate` takes an instance of a Paginator, such as SinglePage(), not {self.paginate!r}."
            )
        for option in ("records_key", "parent_version", "sync_token", "sync_param"):
            name = getattr(self, option)
            if name is not None and not (isinstance(name, str) and name):
                raise ConfigError(f"`{option}` takes the name of a field, not {name!r}.")
        if self.parent_version and not self.for_each:
            raise ConfigError("`parent_version` names a column of `for_each`, which is not set.")
        self._check_sync_token()
        if self.records_key and callable(self.records):
            raise ConfigError("`records_key` cannot go with a `records` function. Let the function add the key.")
        if self.data is not None and self.json is not None:
            raise ConfigError("A request has one body. Set `json` or `data`, and not both.")
        self._check(skip_pending=True)

    def with_rendered(self, values: Mapping[str, object]) -> Self:
        """Return a copy with these options rendered. In it, text that looks like a template is only text."""
        rendered = copy.copy(self)
        vars(rendered).update(values)
        rendered._check(skip_pending=False)
        return rendered

    @classmethod
    def at(cls, path: str) -> Self:
        """Return the endpoint for a path that a template or another task gave, and that can so place no secret."""
        return cls("").with_rendered({"path": path})

    def path_placeholders(self) -> set[str]:
        """Return the path's placeholders that are left to `for_each`, an incremental load or an export job."""
        return self._open_in_path() - self.page_placeholders()

    def placeholders(self, options: Collection[str] = _FILLED) -> set[str]:
        """Return the placeholders of the path and of these options, apart from the connection's."""
        return self._open_in_path() | _open_names(self._written(options))

    def check_filled(self, *, has_window: bool) -> None:
        """Raise if nothing will fill a placeholder. An endpoint cannot tell alone, since it may be part of a job."""
        if self.for_each:
            return
        if missing := self.path_placeholders() - set(WINDOW_BOUNDS):
            raise ConfigError(f"The path has {{{min(missing)}}}, but `path_params` has no {min(missing)!r}.")
        bounds = self.placeholders(["query", "headers", "data"]) & set(WINDOW_BOUNDS)
        if bounds and not has_window:
            raise ConfigError(f"The endpoint has {{{min(bounds)}}}, which nothing fills. Set `incremental`.")

    def page_placeholders(self) -> set[str]:
        """Return the placeholders that are named after a parameter of the paginator. A parent's column comes first."""
        parameters = set(self.paginate.placeholders()) if self.paginate else set()
        return parameters & self.placeholders()

    def connection_placeholders(self) -> set[str]:
        """Return the placeholders such as `conn.password`. Only the DAG's own text can have one."""
        return {name for name in self._written(("path", *_FILLED)) if name.startswith(CONNECTION)}

    def placed_extras(self) -> set[str]:
        return {name.removeprefix(CONNECTION) for name in self.connection_placeholders()}

    def content_type(self) -> str | None:
        """Return the content type that the headers declare, or else the one that a text body seems to have."""
        is_text = isinstance(self.data, str)
        return content_type_in(self.headers) or (content_type_of(JINJA.sub("", str(self.data))) if is_text else None)

    def fill_path(self, values: Mapping[str, object], defaults: Mapping[str, object] | None = None) -> str:
        """Return the path with `path_params` and these values in its placeholders, percent-encoded."""
        self._check(skip_pending=False)
        # A template may give the whole path with placeholders in it, but never with one for a secret.
        names = [name for name in names_in(self.path) if not name.startswith(CONNECTION)]
        secrets = [name for name in self._placeholders.get(("path",), ()) if name.startswith(CONNECTION)]
        values = {**dict.fromkeys(names), **values, **(self.path_params or {})}
        filler = Filler({("path",): names + secrets}, values, defaults or {}, Languages())
        return str(filler.fill(self.path, ("path",)))

    def fill(self, option: str, values: Mapping[str, object], defaults: Mapping[str, object]) -> Any:
        """Return a copy of `query`, `headers`, `json` or `data`, with values in its placeholders.

        :param defaults: What stands for a value of None inside a longer text, which cannot just leave it out.
        """
        filler = Filler(self._placeholders, values, defaults, self._languages())
        return filler.fill(getattr(self, option), (option,))

    def reader_options(self) -> FormatOptions:
        """Return `format_options` as the readers of formats take them."""
        return _as_format_options(self.format_options or {}, self.format)

    def describe_records(self) -> str | None:
        """Return `records` as text that is the same in every process."""
        return f"{qualified_name(self.records)}()" if callable(self.records) else self.records

    def serialize(self) -> dict[str, object]:
        """Return the options that are set, without credentials. Airflow shows them under Rendered Templates."""
        options = {option.name: getattr(self, option.name) for option in fields(self) if option.init}
        options["records"] = self.describe_records()
        options["paginate"] = None if self.paginate is None else repr(self.paginate)
        return dict(without_credentials({name: value for name, value in options.items() if value not in (None, ())}))

    def __repr__(self) -> str:
        return f"Endpoint({', '.join(f'{name}={value!r}' for name, value in self.serialize().items())})"

    def _languages(self) -> Languages:
        return Languages(self.path, self.content_type())

    def _open_in_path(self) -> set[str]:
        if not isinstance(self.path, str) or is_pending(self.path_params):
            return set()
        return _open_names(names_in(self.path)) - set(self.path_params or ())

    def _written(self, options: Collection[str]) -> set[str]:
        return {name for location, names in self._placeholders.items() if location[0] in options for name in names}

    def _check(self, *, skip_pending: bool) -> None:
        options = {name: getattr(self, name) for name in TEMPLATED}
        known = {name: value for name, value in options.items() if not (skip_pending and is_pending(value))}
        for name, value in known.items():
            _check_type(name, value)
            if name in _EXPRESSIONS and value and isinstance(value, str):
                check_expression(name, value)
        if self.format_options and "format_options" in known:
            given = self.format_options.items()
            _as_format_options(
                {name: None if skip_pending and is_pending(value) else value for name, value in given}, self.format
            )
        if "data" in known and "headers" in known:
            self._check_form()
        if self.paginate and self.data is not None:
            self.paginate.check_body(self.data, self.page_placeholders())
        if "path" in known and "path_params" in known:
            self._check_path_params()

    def _check_sync_token(self) -> None:
        if self.sync_param and not self.sync_token:
            raise ConfigError("`sync_param` takes the value that `sync_token` finds, which is not set.")
        if self.sync_token and not self.sync_token.startswith("header:"):
            check_expression("sync_token", self.sync_token)

    def _check_form(self) -> None:
        declared = content_type_in(self.headers)
        if (
            isinstance(self.data, Mapping)
            and declared
            and not is_template(declared)
            and language_of("", declared) != "form"
        ):
            raise ConfigError(f"A dict in `data` is sent as a form, not as {declared}. Use `json`, or give text.")

    def _check_path_params(self) -> None:
        if unused := set(self.path_params or ()) - set(names_in(self.path)):
            raise ConfigError(
                f"`path_params` has {min(unused)!r}, but the path has no {{{min(unused)}}}. Is it for `query`?"
            )


def qualified_name(function: object) -> str:
    """Name a callable without its module, since Airflow names a DAG file's module after the path that it lies at."""
    if isinstance(function, functools.partial):
        return qualified_name(function.func)
    return getattr(function, "__qualname__", type(function).__qualname__)


def without_credentials(value: object) -> Any:
    """Return a copy of nested values in which credentials are masked, also one that is named just `token`."""
    return _mask_tokens(masked(value))


def _mask_tokens(value: object, name: object = None) -> object:
    if str(name).lower() == "token" and _SECRET_TOKEN.match(str(value)):
        return MASK
    if isinstance(value, dict):
        return {key: _mask_tokens(item, key) for key, item in value.items()}
    return [_mask_tokens(item) for item in value] if isinstance(value, list) else as_plain(value)


def _check_type(option: str, value: object) -> None:
    if option == "json" or (value is None and option != "path"):
        return
    if option == "records":
        fits, wanted = isinstance(value, str) or callable(value), "JMESPath or a function"
    elif option == "data":
        fits, wanted = isinstance(value, str | Mapping), "a dict or text"
    elif option in ("path", *_EXPRESSIONS):
        fits, wanted = isinstance(value, str), "text"
    else:
        fits, wanted = isinstance(value, Mapping), "a dict"
    if not fits:
        raise ConfigError(f"An endpoint's `{option}` must be {wanted}, not {type(value).__name__}.")


def _as_format_options(given: Mapping[str, Any], format: str | None) -> FormatOptions:
    known = [option.name for option in fields(FormatOptions) if option.name != "records"]
    for name in given:
        if name not in known:
            raise ConfigError(f"`format_options` has no {name!r}. Use one of: {', '.join(known)}.")
    options = FormatOptions(**{name: value for name, value in given.items() if value is not None})
    if format:
        format_named(format).check_options(options)
    return options


def _as_statuses(given: Any) -> tuple[int, ...]:
    if given is None:
        return ()
    statuses = given if is_list(given) else [given]
    if not all(isinstance(status, int) and 300 <= status < 600 for status in statuses):
        raise ConfigError(f"`ignore_statuses` takes statuses from 300 to 599, such as [404], not {given!r}.")
    return tuple(sorted(map(int, statuses)))


def _copy_collections(value: object) -> object:
    """A DAG file may go on changing the dict that it passed, as in a loop over tables."""
    if isinstance(value, dict):
        return {name: _copy_collections(item) for name, item in value.items()}
    return [_copy_collections(item) for item in value] if isinstance(value, list) else value


def _open_names(names: Iterable[str]) -> set[str]:
    return {name for name in names if not name.startswith(CONNECTION)}
