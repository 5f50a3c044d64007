"""Lists what a request sends, so that a suggested paginator can use the names and the places that are already there."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from airflow_provider_flows.sources.rest.request import Request, leaves

Place = Literal["query", "json", "data", "header", "element"]

#: An XML element that holds only text, or nothing.
_ELEMENT = re.compile(
    r"<(?P<tag>(?:[\w.-]+:)?(?P<name>\w+))(?P<attributes>\s[^<>]*?)?(?:/>|>(?P<text>[^<]*)</(?P=tag)>)"
)
_GRAPHQL_CURSOR = re.compile(r"\bafter\s*:\s*\$(\w+)")


class Parameter(NamedTuple):
    """A value of a request. In JSON, its name is a dotted path."""

    name: str
    value: object
    place: Place


def sent_parameters(request: Request) -> list[Parameter]:
    form = request.data if isinstance(request.data, Mapping) else {}
    query = {**dict(parse_qsl(urlsplit(request.url).query, keep_blank_values=True)), **request.query}
    elements = _ELEMENT.finditer(request.data) if isinstance(request.data, str) else ()
    return [
        *(Parameter(name, value, "json") for name, value in leaves(request.json) if name),
        *(Parameter(name, value, "data") for name, value in form.items()),
        *(Parameter(element["name"], element["text"], "element") for element in elements),
        *(Parameter(name, value, "query") for name, value in query.items()),
        *(Parameter(name, value, "header") for name, value in request.headers.items()),
    ]


def usual_place(request: Request) -> Place:
    """Return where a parameter goes if the request has none like it."""
    if isinstance(request.json, Mapping):
        return "json"
    return "data" if isinstance(request.data, Mapping) else "query"


def graphql_cursor(request: Request) -> Parameter | None:
    """Return the variable that a GraphQL query passes as `after`."""
    found = _GRAPHQL_CURSOR.search(str(request.json.get("query"))) if isinstance(request.json, Mapping) else None
    return Parameter(f"variables.{found[1]}", None, "json") if found else None


def with_placeholders(text: str, names: list[str]) -> str:
    """Return XML in which each element of these names holds a placeholder of its name."""

    def place(element: re.Match[str]) -> str:
        name, tag = element["name"], element["tag"]
        return f"<{tag}{element['attributes'] or ''}>{{{name}}}</{tag}>" if name in names else element[0]

    return _ELEMENT.sub(place, text)
