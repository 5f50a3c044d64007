"""Escapes a value for its place in a longer text, such as a path, a SOAP envelope or a GraphQL query.

A text is given as `pieces`, in which its own text alternates with values. Each place has a chain of named escapes.
"""

import html
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal
from urllib.parse import quote

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.http.markers import Later, marker
from airflow_provider_flows.http.urls import as_text, header_value, is_list, path_value

#: `plain` is a value that nothing will parse, and `text` is in a language that is not known here. `inner_json` is in a
#: parameter, a header or a member, where a bare `1,2` is a list and gets no quotes.
Language = Literal["plain", "text", "path", "odata", "sql", "soql", "xml", "json", "inner_json", "graphql", "form"]
#: The names of the escapes that a value goes through, innermost first.
Escapes = tuple[str, ...]

CONTENT_TYPES: dict[Language, str] = {
    "xml": "text/xml; charset=utf-8",
    "json": "application/json",
    "form": "application/x-www-form-urlencoded",
    "graphql": "application/graphql",
    "sql": "text/plain; charset=utf-8",
    "text": "text/plain; charset=utf-8",
}

_DECLARED: dict[str, Language] = {
    "xml": "xml",
    "json": "json",
    "urlencoded": "form",
    "graphql": "graphql",
    "/sql": "sql",
}
_BEGINNINGS: dict[Language, re.Pattern[str]] = {
    "xml": re.compile(r"\s*<([?!]|[^\W\d][\w:.-]*(\s|/?>))"),
    "json": re.compile(r'\s*(\{\s*"|\[[\s\[]*(\{\s*)?")'),
    # A first brace that holds one word is a placeholder.
    "graphql": re.compile(r"\s*(#.*\n\s*)*((query|mutation|subscription|fragment)\b[^{]*)?\{(?![\w.+-]*\})"),
    "sql": re.compile(r"\s*(select|with)\s.*\bfrom\s", re.IGNORECASE | re.DOTALL),
}
_FORM = re.compile(r"[\w.%\[\]-]+=\S*")
_WORD = re.compile(r"[\w.:+-]+")
# In a list only a time may have a colon, since `1,all:true` is two arguments. Two dashes begin a comment in SQL.
_ITEM = r"(\d{4}-\d\d-\d\d[ T]\d\d:[\d:.+Z-]+|[\w.+-]+)"
_ITEMS = rf"({_ITEM}(, *{_ITEM})*)?"
_WORDS = re.compile(rf"(?!.*--)({_WORD.pattern}|{_ITEMS}|\[{_ITEMS}\]|\({_ITEMS}\))")
# A quote after a letter is an apostrophe, unless that letter is a prefix, as in N'text'.
_QUOTED_OR_PLACE = re.compile(r"""(?<!\w\w)(?P<quote>['"])(\\[^\0]|.)*?(?P=quote)|\0""", re.DOTALL)
_BARE_IN_JSON = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# A parser turns these into spaces in an attribute, and drops a carriage return anywhere.
_XML_WHITESPACE = {ord(character): f"&#{ord(character)};" for character in "\t\n\r"}

# Dialects disagree on what a backslash means, so a value that has one cannot be made safe.
_IN_SQL: dict[str, Escapes] = {
    "": ("words",),
    "'": ("no_backslash", "quotes"),
    '"': ("no_backslash", "no_double_quote"),
}
_BY_OPEN_QUOTE: dict[Language, dict[str, Escapes]] = {
    "sql": _IN_SQL,
    "soql": _IN_SQL | {"'": ("backslashes",)},
    "text": _IN_SQL | {"": (), "'": ("no_backslash", "no_quote")},
}
# Salesforce takes no line break between quotes.
_SOQL_ESCAPES = str.maketrans({"\\": r"\\", "'": r"\'", "\n": r"\n", "\r": r"\r"})


class JsonText(str):
    """The text of a `json` column. Where a JSON body has a value, it stands as the array or object that it is."""


def language_of(text: str, content_type: str | None = None) -> Language:
    """Tell what a text is written in, by its content type if it is a whole body, and else by how it begins."""
    media_type = (content_type or "").partition(";")[0].strip().lower()
    declared = (language for ending, language in _DECLARED.items() if media_type.endswith(ending))
    apparent = (language for language, beginning in _BEGINNINGS.items() if beginning.match(text))
    return next(declared, None) or next(apparent, "text")


def content_type_of(text: str) -> str:
    """Return the content type for a text body that has none."""
    return CONTENT_TYPES["form" if _FORM.fullmatch(text) else language_of(text)]


def places(language: Language, texts: Sequence[str]) -> list[Escapes | None]:
    """Return the escapes for each place between these texts. None stands where GraphQL lists fields, and no value."""
    match language:
        case "path":
            return [("quotes", "segment") if quoted else ("segment",) for quoted in _in_single_quotes(texts)]
        case "odata":
            return [("quotes",) if quoted else ("word",) for quoted in _in_single_quotes(texts)]
        case "sql" | "soql" | "text":
            return [_BY_OPEN_QUOTE[language][quote] for quote in _open_quotes(texts)]
        case "xml":
            return [("cdata",) if inside else ("xml",) for inside in _in_cdata(texts)]
        case "json" | "inner_json":
            bare = "literal" if language == "json" else "words"
            return [("string",) if quoted else (bare,) for quoted, _ in _in_strings(texts)]
        case "graphql":
            return [("string",) if quoted else ("words",) if depth else None for quoted, depth in _in_strings(texts)]
    return [("percent",) if language == "form" else ()] * (len(texts) - 1)


def escaped_values(pieces: Sequence[str], language: Language, what: str) -> list[str]:
    """Return the values among the pieces, each escaped for its place. `what` names a value in an error."""
    chains = [("words",) if escapes is None else escapes for escapes in places(language, pieces[::2])]
    return [escaped(value, escapes, what) for value, escapes in zip(pieces[1::2], chains, strict=True)]


def escaped(value: object, escapes: Escapes, what: str) -> str:
    """Return a value as text for its place. One that is not known yet leaves a marker there."""
    if isinstance(value, Later):
        return marker(value.name, (*escapes, *value.outer_escapes))
    if escapes[:1] == ("literal",):
        value, escapes = _json_literal(value, what), escapes[1:]
    text = as_text(value, what)
    for name in escapes:
        text = _ESCAPES[name](text, what)
    return text


def _in_single_quotes(texts: Sequence[str]) -> Iterator[bool]:
    all_quotes, quotes_before = sum(text.count("'") for text in texts), 0
    for text in texts[:-1]:
        quotes_before += text.count("'")
        yield quotes_before % 2 == 1 and quotes_before < all_quotes


def _open_quotes(texts: Sequence[str]) -> Iterator[str]:
    """Yield the kind of quote that each place stands between, if any."""
    whole = "\0".join(text.replace("\0", "") for text in texts)
    for token in _QUOTED_OR_PLACE.finditer(whole):
        yield from [token["quote"] or ""] * token[0].count("\0")


def _in_cdata(texts: Sequence[str]) -> Iterator[bool]:
    inside = False
    for text in texts[:-1]:
        for token in re.findall(r"<!\[CDATA\[|\]\]>", text):
            inside = token != "]]>"
        yield inside


def _in_strings(texts: Sequence[str]) -> Iterator[tuple[bool, int]]:
    """Say for each place in JSON or GraphQL whether it is in a string, and inside how many parentheses."""
    quoted, commented, depth = False, False, 0
    for text in texts[:-1]:
        for token in re.findall(r'\\.|["()#\n]', text):
            if commented:
                commented = token != "\n"
            elif token == '"':
                quoted = not quoted
            elif not quoted:
                commented = token == "#"
                depth += {"(": 1, ")": -1}.get(token, 0)
        yield quoted, depth


def _json_literal(value: object, what: str) -> str:
    if is_list(value):
        return f"[{', '.join(_json_literal(item, what) for item in value)}]"
    if value is None or isinstance(value, JsonText):
        return value or "null"
    text = as_text(value, what)
    return text if _BARE_IN_JSON.fullmatch(text) else json.dumps(text, ensure_ascii=False)


def _bare(allowed: re.Pattern[str], text: str, what: str) -> str:
    if not allowed.fullmatch(text):
        raise ConfigError(
            f"{what} stands outside quotes, and is neither a number nor a date. Put single quotes around it in OData "
            "and SQL, and double quotes in JSON and GraphQL. If it is meant as syntax, end its expression with "
            "`| safe`, or write {+name}."
        )
    return text


def _without(character: str, text: str, what: str) -> str:
    if character in text:
        raise ConfigError(
            f"{what} has the character {character} and stands between quotes, in a text whose way to escape that is "
            "not known. Escape the value yourself, and then write {+name} or end its expression with `| safe`."
        )
    return text


def _xml_characters(text: str, what: str) -> str:
    if _NOT_IN_XML.search(text):
        raise ConfigError(f"{what} has a control character, which XML cannot carry.")
    return text


def _slashes(text: str, what: str) -> str:
    _check_segments(text, what)
    return quote(text, safe="/")


def _link(text: str, what: str) -> str:
    _check_segments(re.sub("(?i)%2e", ".", text.partition("?")[0]), what)
    return quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", text), safe="/?:@!$&'()*+,;=[]%")


def _check_segments(path: str, what: str) -> None:
    if not path or {".", ".."} & set(path.split("/")):
        raise ConfigError(f"{what} is empty or has a part such as '..', which would ask for another path.")


_ESCAPES: dict[str, Callable[[str, str], str]] = {
    "percent": lambda text, what: quote(text, safe=""),
    "segment": lambda text, what: quote(path_value(text, what), safe=""),
    "slashes": _slashes,
    "link": _link,
    "header": header_value,
    "quotes": lambda text, what: text.replace("'", "''"),
    "backslashes": lambda text, what: text.translate(_SOQL_ESCAPES),
    "word": partial(_bare, _WORD),
    "words": partial(_bare, _WORDS),
    "no_backslash": partial(_without, "\\"),
    "no_quote": partial(_without, "'"),
    "no_double_quote": partial(_without, '"'),
    "string": lambda text, what: json.dumps(text, ensure_ascii=False)[1:-1],
    "xml": lambda text, what: html.escape(_xml_characters(text, what)).translate(_XML_WHITESPACE),
    # The section is closed and opened again after each `]`, so that no neighbour can complete a `]]>`.
    "cdata": lambda text, what: re.sub(r"\](?=\]|>|\Z)", "]]]><![CDATA[", _xml_characters(text, what)),
}
