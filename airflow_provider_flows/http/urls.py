"""Puts values into URLs and headers so that they cannot be read as syntax."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any, TypeGuard
from urllib.parse import quote, unquote_plus

from airflow_provider_flows.errors import ConfigError

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def is_list(value: object) -> TypeGuard[Collection[Any]]:
    return isinstance(value, Sequence | set | frozenset) and not isinstance(value, str | bytes)


def map_nested(change: Callable[[Any], object], value: object) -> Any:
    """Return a copy of nested mappings and lists in which every other value is changed."""
    if isinstance(value, Mapping):
        return {name: map_nested(change, member) for name, member in value.items()}
    return [map_nested(change, element) for element in value] if is_list(value) else change(value)


def as_text(value: object, what: str) -> str:
    """Format a single value as APIs expect it. `what` names the value in an error."""
    if value is None or isinstance(value, Mapping) or is_list(value):
        raise ConfigError(f"{what} must be one value, not {'None' if value is None else type(value).__name__}.")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, date | time):
        return value.isoformat()
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def path_value(value: object, what: str) -> str:
    """Format a value for a path, and refuse one that would change which path is requested."""
    text = as_text(value, what)
    if text in ("", ".", ".."):
        raise ConfigError(f"{what} is {text!r}, which would ask for another path. Give it a value.")
    return text


def is_whole_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def with_query(url: str, query: Mapping[str, object]) -> str:
    """Set query parameters and leave the URL's others untouched. A list repeats its name, and None is left out."""
    if not query:
        return url
    return rewrite_query(url, lambda pair: parameter_name(pair) not in query, encode_pairs(query))


def encode_pairs(values: Mapping[str, object]) -> list[str]:
    """Return the `name=value` pairs of a query or a form."""
    pairs = []
    for name, value in values.items():
        for item in value if is_list(value) else [value]:
            if item is not None:
                text = as_text(item, f"The parameter {name!r}")
                pairs.append(f"{quote(str(name), safe='$')}={quote(text, safe='')}")
    return pairs


def parameter_name(pair: str) -> str:
    return unquote_plus(pair.partition("=")[0])


def rewrite_query(url: str, keep: Callable[[str], bool], added: Iterable[str] = ()) -> str:
    """Keep the encoded `name=value` pairs that `keep` accepts, and append those in `added`."""
    address, _, query = url.partition("#")[0].partition("?")
    query = "&".join([*(pair for pair in query.split("&") if pair and keep(pair)), *added])
    return f"{address}?{query}" if query else address


def header_values(headers: Mapping[str, object]) -> dict[str, str]:
    """Check and format headers, and leave out those that are None."""
    given = {name: value for name, value in headers.items() if value is not None}
    for name in given:
        if not _HEADER_NAME.fullmatch(name):
            raise ConfigError(f"{name!r} cannot be the name of a header.")
    return {name: header_value(value, f"The header {name!r}") for name, value in given.items()}


def header_value(value: object, what: str) -> str:
    """`http.client` writes Latin-1, so UTF-8 is passed to it byte by byte."""
    text = as_text(value, what).strip()
    if re.search(r"[\r\n\0]", text):
        raise ConfigError(f"{what} has a line break or NUL in its value, which a header cannot carry.")
    return text.encode().decode("latin-1")


def content_type_in(headers: object) -> str | None:
    named = headers.items() if isinstance(headers, Mapping) else ()
    return next((str(value) for name, value in named if str(name).lower() == "content-type" and value), None)
