"""One request to an API, before the connection's credentials are added."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, time
from email.message import Message
from itertools import pairwise
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from msgspec import Raw
from requests import PreparedRequest
from urllib3.util import parse_url

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.formats.exact_json import decode, encode
from airflow_provider_flows.http.escaping import CONTENT_TYPES, Escapes, content_type_of, escaped
from airflow_provider_flows.http.markers import has_marker, join_markers, marker, replace_markers, split_markers
from airflow_provider_flows.http.redirects import origin_of, resolve_url
from airflow_provider_flows.http.transport import new_request
from airflow_provider_flows.http.urls import (
    as_text,
    content_type_in,
    encode_pairs,
    header_values,
    map_nested,
    parameter_name,
    rewrite_query,
    with_query,
)


@dataclass(frozen=True, repr=False)
class Request:
    """A frozen value. A paginator makes the next request with the `with_` methods, which return a changed copy.

    A secret of the connection and a value of the paginator have only a marker in its texts.

    :param data: A form, or a text body.
    :param values: What goes into the paginator's placeholders. It has a member for each that the endpoint has.
    """

    method: str
    url: str
    query: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, Any] = field(default_factory=dict)
    json: Any = None
    data: Mapping[str, Any] | str | None = None
    values: Mapping[str, Any] = field(default_factory=dict)

    def with_query(self, values: Mapping[str, object]) -> Request:
        """Set these query parameters and keep the others. None removes a parameter."""
        return replace(self, query={**self.query, **values})

    def with_headers(self, values: Mapping[str, object]) -> Request:
        """Set these headers and keep the others. None removes a header."""
        names = {name.lower() for name in values}
        kept = {name: value for name, value in self.headers.items() if name.lower() not in names}
        return replace(self, headers={**kept, **values})

    def with_json(self, values: object) -> Request:
        """Merge a dict into the body, at every depth. A key may be a dotted path. Any other value replaces the body."""
        if self.data is not None:
            raise ConfigError("The paginator sets `json`, but the endpoint's body is `data`. Use with_data().")
        if not isinstance(values, Mapping):
            return replace(self, json=values)
        body = self.json
        for name, value in values.items():
            is_member = isinstance(body, Mapping) and name in body
            body = _with_member(body, [name] if is_member else name.split("."), value)
        return replace(self, json=body)

    def with_data(self, values: Mapping[str, object] | str) -> Request:
        """Set these fields of a form and keep the others. None removes a field. A text replaces the body as it is."""
        if isinstance(values, str):
            return replace(self, data=values, json=None)
        if self.json is not None or isinstance(self.data, str):
            raise ConfigError(
                f"The paginator sets the field {min(values, default='')!r}, but the endpoint's body is not a form. "
                "In a text, write the field's name as a placeholder."
            )
        return replace(self, data={**(self.data or {}), **values})

    def with_values(self, values: Mapping[str, object]) -> Request:
        """Fill the placeholders that `Paginator.placeholders` names. Each value is escaped for its place."""
        if unknown := set(values) - set(self.values):
            raise ConfigError(
                f"The paginator fills {{{min(unknown)}}}. Write that in the endpoint, and name it in placeholders()."
            )
        return replace(self, values={**self.values, **values}) if values else self

    def with_url(self, url: str) -> Request:
        """Ask for a whole or relative URL, which brings its own query. The method, headers and body stay."""
        url = resolve_url(self.url, url)
        # A link may leave out a secret that the query had, or repeat it in clear.
        is_same_host = origin_of(url).host == origin_of(self.url).host
        query = self._filled().query if is_same_host else {}
        secrets = {name: value for name, value in query.items() if has_marker(value)}
        if secrets:
            url = rewrite_query(url, lambda pair: parameter_name(pair) not in secrets)
        return replace(self, url=url, query=secrets)

    def parameters(self) -> dict[str, str]:
        """Return every value that the request sends, as text. A path segment is named after the one before it."""
        url = urlsplit(self.url)
        found = {f"{name}/": value for name, value in pairwise(url.path.split("/"))}
        found.update(parse_qsl(url.query))
        for values in (self.query, self.headers, self.json, self.data, self.values):
            found.update((name, str(value)) for name, value in leaves(values) if value is not None)
        return found

    def prepared(self) -> PreparedRequest:
        request = self._filled()
        headers = header_values(request.headers)
        body, content_type = request._body()
        if content_type and not content_type_in(headers):
            headers["Content-Type"] = content_type
        return new_request(self.method, _normalize(with_query(request.url, request.query)), headers, body)

    def to_plain(self) -> list[str]:
        """Return the request as texts that any process can restore with `from_plain`, and that hold no marker."""
        parts = {name: part if name == "json" else map_nested(_date_as_text, part) for name, part in vars(self).items()}
        return split_markers(encode(parts).decode())

    @classmethod
    def from_plain(cls, plain: Sequence[str]) -> Request:
        return cls(**decode(Raw(join_markers(plain))))

    def _body(self) -> tuple[bytes | None, str | None]:
        """Return the body, and the content type that it has unless a header names one."""
        if isinstance(self.data, str):
            return encode_body(self.data, self.headers), content_type_of(self.data)
        if self.data is not None:
            return "&".join(encode_pairs(self.data)).encode(), CONTENT_TYPES["form"]
        return (None, None) if self.json is None else (encode(self.json), CONTENT_TYPES["json"])

    def _filled(self) -> Request:
        """Return a copy with the paginator's values in place of their markers."""
        if not self.values:
            return self
        alone = {marker(name): value for name, value in self.values.items()}

        def text_for(name: str, escapes: Escapes) -> str | None:
            if name not in self.values:
                return None
            value = self.values[name]
            if value is None and escapes != ("literal",):  # The first page has no cursor.
                return "null" if escapes == ("word",) else ""
            return escaped(value, escapes, f"The paginator's {{{name}}}")

        def fill(value: Any) -> Any:
            if not has_marker(value):
                return value
            return alone[value] if value in alone else replace_markers(value, text_for)

        return replace(self, **map_nested(fill, vars(self)))


def charset_of(headers: Mapping[str, object]) -> str:
    message = Message()
    message["Content-Type"] = content_type_in(headers) or ""
    return message.get_content_charset("utf-8")


def encode_body(text: str, headers: Mapping[str, object]) -> bytes:
    """Encode a text in the charset that the headers name. Markers are found as ASCII, so that must be part of it."""
    charset = charset_of(headers)
    with suppress(LookupError, UnicodeError):  # The error holds the text, which may hold a secret.
        if "a".encode(charset) == b"a":
            return text.encode(charset)
    raise ConfigError(f"The body cannot be sent in the charset {charset!r} that `Content-Type` names. Use utf-8.")


def _date_as_text(value: object) -> object:
    """JSON writes a time in UTC with a Z, and a query with +00:00."""
    return as_text(value, "A date") if isinstance(value, date | time) else value


def _normalize(url: str) -> str:
    try:
        return parse_url(url).url
    except ValueError:
        pass  # The error quotes the URL, which may hold a credential, so it must not become the cause of ours.
    raise ConfigError("The endpoint's path is not a valid URL.")


def _with_member(holder: object, path: list[str], value: object) -> dict[str, object]:
    name, *rest = path
    if not isinstance(holder, Mapping | None):
        raise ConfigError(f"The paginator cannot set {name!r} in the body, which has no object there.")
    members = dict(holder or {})
    current = members.get(name)
    members[name] = _with_member(current, rest, value) if rest else _merge(current, value)
    return members


def _merge(current: object, value: object) -> object:
    if not (isinstance(current, Mapping) and isinstance(value, Mapping)):
        return value
    return {**current, **{name: _merge(current.get(name), member) for name, member in value.items()}}


def leaves(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Yield each value of nested objects with its dotted path."""
    if isinstance(value, Mapping):
        for name, member in value.items():
            yield from leaves(member, f"{path}.{name}" if path else str(name))
    else:
        yield path, value
