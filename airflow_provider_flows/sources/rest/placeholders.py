"""Finds and fills the `{name}` placeholders in an endpoint's options. DAG files import this, so it stays light."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple

from airflow_provider_flows.http.escaping import Escapes, JsonText, Language, escaped, language_of, places
from airflow_provider_flows.http.markers import Later
from airflow_provider_flows.http.urls import is_whole_url, rewrite_query
from airflow_provider_flows.templates import JINJA, RenderedText

#: An option's name, and then the keys and indexes that lead to one of its values.
Location = tuple[object, ...]

#: What the name of a placeholder begins with, if it stands for a value of the connection.
CONNECTION = "conn."
#: The placeholders that an incremental load fills.
WINDOW_BOUNDS = ("start", "end")
PLACEHOLDER = re.compile(r"(?<!\{)\{(?P<plus>\+?)(?P<name>[^\W\d][\w-]*(?:\.[\w-]+)*)\}")

# A secret goes into a request that is already encoded, so it must catch up on what was done to the text around it.
_ENCODINGS: dict[object, Escapes] = {
    "query": ("percent",),
    "headers": ("header",),
    "json": ("string",),
    "data": ("percent",),
}
# SOQL looks like SQL, but its escape for a quote would end the text in most other dialects.
_SALESFORCE_PATH = re.compile(r"(^|/)services/data/v")
# Other languages begin with a brace too, as in `{6.EX.'north'}`, but not with a field that has arguments or subfields.
_OTHER_BRACES = re.compile(r"\s*\{(?![\w\s,:]*\w\s*[({])")


class _Place(NamedTuple):
    match: re.Match[str]
    escapes: Escapes


def names_in(text: str) -> list[str]:
    return [match["name"] for match in PLACEHOLDER.finditer(JINJA.sub("", text))]


@dataclass(frozen=True)
class Languages:
    """Tells what each text of an endpoint is written in. A parameter, header or member may be a document too."""

    path: object = ""
    content_type: str | None = None

    def at(self, location: Location, text: str) -> Language:
        if location == ("path",):
            return "path"
        name = next((key for key in reversed(location) if isinstance(key, str)), None)
        if name == "$filter":
            return "odata"
        if not location or location[0] not in _ENCODINGS:
            return "plain"
        language = language_of(text, self.content_type if location == ("data",) else None)
        is_doubtful = location[-1] not in ("query", "data") and text.lstrip().startswith("{")
        if language == "graphql" and (is_doubtful or location[0] in ("query", "headers")):
            # Here every placeholder is filled, and GraphQL spells its values as JSON does.
            return "text" if _OTHER_BRACES.match(text) else "inner_json"
        if language == "json" and location[0] != "data":
            return "inner_json"
        return "soql" if language == "sql" and _SALESFORCE_PATH.search(str(self.path)) else language


def find_placeholders(value: object, location: Location, languages: Languages) -> Iterator[tuple[Location, list[str]]]:
    """Yield the names in each text of nested values, apart from those inside Jinja."""
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from find_placeholders(item, (*location, key), languages)
    elif isinstance(value, str):
        text = JINJA.sub("", value)
        if found := _places_in(text, languages.at(location, text)):
            yield location, [place.match["name"] for place in found]


@dataclass(frozen=True)
class Filler:
    """Puts values into the placeholders that an endpoint's author wrote. Any other braces are text.

    :param written: The names at each location, as `find_placeholders` gave them before templates were rendered.
    :param defaults: What stands for a value of None inside a longer text, which cannot just leave it out.
    """

    written: Mapping[Location, Sequence[str]]
    values: Mapping[str, object]
    defaults: Mapping[str, object]
    languages: Languages

    def fill(self, value: object, location: Location) -> object:
        """Return a filled copy of nested values."""
        if isinstance(value, Mapping):
            return {key: self.fill(item, (*location, key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.fill(item, (*location, index)) for index, item in enumerate(value)]
        names = [name for name in self.written.get(location, ()) if name in self.values]
        return self._fill_text(value, location, names) if names and isinstance(value, str) else value

    def _fill_text(self, text: str, location: Location, names: Sequence[str]) -> object:
        language = self.languages.at(location, text)
        found = [place for place in _places_in(text, language, names) if not _is_printed(place.match, text, language)]
        is_member = len(location) > 1
        parts, end, link_query = [], 0, ""
        for match, escapes in found:
            name = match["name"]
            value = self.values[name]
            if isinstance(value, Later) and name.startswith(CONNECTION) and is_member:
                value = replace(value, outer_escapes=_ENCODINGS[location[0]])
            if is_member and match[0] == text and not isinstance(value, Later):
                return _typed(value, location)
            value = self.defaults.get(name) if value is None else value
            what = f"{{{name}}}"
            if location == ("path",):
                what = f"The path parameter {name!r}"
                if match["plus"]:
                    value, escapes = _path_or_link(value, match)
            elif match["plus"]:
                escapes = ()
            elif language == "inner_json" and escapes == ("words",) and isinstance(value, JsonText | Later):
                escapes = ("literal",)  # A JSON column is whole already, and a cursor or a secret is never a list.
            filled = escaped(value, escapes, what)
            if escapes == ("link",):  # The path may go on after the link, and the query has to come last.
                filled, _, link_query = filled.partition("?")
            parts += [text[end : match.start()], filled]
            end = match.end()
        whole = "".join([*parts, text[end:]])
        return rewrite_query(whole, bool, [link_query]) if link_query else whole


def _typed(value: object, location: Location) -> object:
    """A member that is only a placeholder keeps the value's type."""
    return json.loads(value, parse_float=Decimal) if isinstance(value, JsonText) and location[0] == "json" else value


def _places_in(text: str, language: Language, names: Collection[str] | None = None) -> list[_Place]:
    matches = [match for match in PLACEHOLDER.finditer(text) if names is None or match["name"] in names]
    starts, ends = [match.start() for match in matches], [match.end() for match in matches]
    texts = [text[start:end] for start, end in zip([0, *ends], [*starts, None], strict=True)]
    found = zip(matches, places(language, texts), strict=True)
    return [_Place(match, escapes or ()) for match, escapes in found if escapes is not None or not _is_field(match)]


def _is_printed(match: re.Match[str], text: str, language: Language) -> bool:
    """Whether these braces are part of a value. A template may print a path with placeholders, but for no secret."""
    if not isinstance(text, RenderedText) or (language == "path" and not match["name"].startswith(CONNECTION)):
        return False
    return text.own_text[match.start() : match.end()] != match[0]


def _is_field(match: re.Match[str]) -> bool:
    """Whether GraphQL may mean these braces. Other query languages look like it, and they need their bounds."""
    return match[0][1:-1].isidentifier() and match["name"] not in WINDOW_BOUNDS


def _path_or_link(value: object, match: re.Match[str]) -> tuple[object, Escapes]:
    """Only at the start of a path may `{+name}` be a link, which is encoded already and may have a query."""
    if match.start() or not isinstance(value, str):
        return value, ("slashes",)
    if is_whole_url(value):
        return value.partition("#")[0], ("link",)
    return value, ("link",) if value.startswith("/") or match[0] == match.string else ("slashes",)
