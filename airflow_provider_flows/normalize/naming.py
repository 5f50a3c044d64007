"""Column names for source fields. They are distinct, at most 63 bytes long, and the same in every load."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import count, groupby
from typing import Literal

from airflow_provider_flows.errors import ConfigError

# The keys that lead from a record to one of its fields.
Path = tuple[str, ...]
NameStyle = Literal["snake", "keep"]

MAX_NAME_BYTES = 63
SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")

# The columns that the provider adds to a table.
LOAD_ID = "_load_id"
VALID_FROM = "valid_from"
VALID_TO = "valid_to"
ROW_ID = "_row_id"
PARENT_ROW_ID = "_parent_row_id"
INDEX = "_index"
DELETED_AT = "_deleted_at"
# Of a tombstone on its way to the warehouse, how many of the load's rows the source gave before it.
ROWS_BEFORE = "_flows_rows_before"

# PostgreSQL cannot store NUL in a name or in text, so this character takes its place.
NUL_REPLACEMENT = "\ufffd"

_JSON_STRING = r'"(?:[^"\\]|\\.)*"'
_FIELD_ID = re.compile(rf"\[(?:{_JSON_STRING}(?:, {_JSON_STRING})*)?\]")
# In a word's shape, `U` is a capital, `l` a small letter and `d` a digit. A new word starts at a capital that follows
# a small letter, at the last capital of an acronym, and at a capital after a digit.
_WORD_START = re.compile(r"(?<=l)U|(?<=[Ud])U(?=l)|(?<=ld)U")


def replace_nul(text: str) -> str:
    return text.replace("\0", NUL_REPLACEMENT)


def field_id(*path: str) -> str:
    """Return the text that identifies a source field. `_flows.tables` stores it, so its form cannot change."""
    return json.dumps(path)


@lru_cache(maxsize=8192)
def path_of(column: str) -> Path | None:
    """Return the path of a field id, or None for a plain name such as `_parent_id` or `[Order ID]`."""
    return tuple(json.loads(column)) if _FIELD_ID.fullmatch(column) else None


def field_ids(described: Sequence[tuple[str, str]]) -> list[str]:
    """Return the ids of a query's columns, which are given as names and types."""
    names = [name for name, _ in described]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ConfigError(f"The query has more than one column named {', '.join(repeated)}. Name each with AS.")
    return [field_id(name) for name in names]


@lru_cache(maxsize=8192)
def snake(key: str) -> str:
    """Turn `SalesOrderID` into `sales_order_id`. Letters of any script stay, and so do underscores."""
    runs = groupby(unicodedata.normalize("NFC", key), _is_word_character)
    words = ["".join(characters) for is_word, characters in runs if is_word]
    return "_".join(map(_split_camel_case, words)).lower() or "column"


def _is_word_character(character: str) -> bool:
    return character == "_" or unicodedata.category(character)[0] in "LMN"


def _split_camel_case(word: str) -> str:
    shape = "".join(map(_character_class, word))
    cuts = []
    for match in _WORD_START.finditer(shape):
        start = match.start()
        is_plural_acronym = shape[start - 1] == "U" and re.match(r".s(?![a-z])", word[start:])  # as in `IDs`
        if not is_plural_acronym:
            cuts.append(start)
    return "_".join(word[start:end] for start, end in zip([0, *cuts], [*cuts, len(word)], strict=True))


def _character_class(character: str) -> str:
    if character.isupper():
        return "U"
    if character.islower():
        return "l"
    return "d" if character.isdigit() else "-"


def shorten(name: str) -> str:
    """Fit a name into 63 bytes. One that is too long keeps its start and its end, around a digest of the whole."""
    data = name.encode()
    if len(data) <= MAX_NAME_BYTES:
        return name
    digest = hashlib.sha256(data).hexdigest()[:8]
    return f"{data[:26].decode(errors='ignore')}_{digest}_{data[-27:].decode(errors='ignore')}"


def natural_name(path: Path, style: NameStyle) -> str:
    """Return the name that a field gets unless another field already has it."""
    keys = [snake(key) if style == "snake" else replace_nul(key) or "column" for key in path]
    return shorten("__".join(keys) or "value")


def lies_within(column: str, name: str) -> bool:
    """Say whether a column is the field with this stored name, or one that is nested in it."""
    return column == name or column.startswith(name + "__")


def loose_key(path: Path) -> Path:
    """Return a key that is equal for paths which differ only in case, spaces, hyphens and underscores."""
    return tuple(re.sub(r"[\s_-]", "", key).casefold() for key in path)


def assign_names(
    fields: Iterable[str],
    stored: Mapping[str, str],
    style: NameStyle,
    *,
    reserved: Collection[str] = (),
    loose: bool = False,
) -> dict[str, str]:
    """Return a column name for each field id. Fields keep their `stored` names, and their order never matters.

    With `loose`, a new field takes over the name of a stored one that is absent and has the same `loose_key`.
    """
    paths = {field: path_of(field) for field in fields}
    names = {field: shorten(field) for field, path in paths.items() if path is None}
    provider_names = {*reserved, *names.values()}
    reusable = {field: name for field, name in stored.items() if name not in provider_names}
    names |= {field: reusable[field] for field in paths if field in reusable}

    new = {field: path for field, path in paths.items() if path is not None and field not in names}
    if loose:
        names |= _inherit_names(new, {field: name for field, name in reusable.items() if field not in names})
        new = {field: path for field, path in new.items() if field not in names}
    names |= _create_names(new, style, taken={*SYSTEM_COLUMNS, *reserved, *names.values(), *stored.values()})
    return {field: names[field] for field in paths}


def _inherit_names(new: Mapping[str, Path], absent: Mapping[str, str]) -> dict[str, str]:
    free = {loose_key(path_of(field) or ()): name for field, name in absent.items()}
    names = {}
    for field in sorted(new):
        if name := free.pop(loose_key(new[field]), None):
            names[field] = name
    return names


def _create_names(new: Mapping[str, Path], style: NameStyle, taken: set[str]) -> dict[str, str]:
    """Give each field its natural name, with a number after it if that name is taken."""
    natural = {field: natural_name(path, style) for field, path in new.items()}
    names = {}
    # A field whose key already equals its natural name has the first claim to that name.
    for field in sorted(new, key=lambda field: (new[field] != (natural[field],), field)):
        name = natural[field]
        if name in taken:
            numbered = (shorten(f"{name}_{number}") for number in count(2))
            name = next(each for each in numbered if each not in taken and each not in natural.values())
        names[field] = name
        taken.add(name)
    return names
