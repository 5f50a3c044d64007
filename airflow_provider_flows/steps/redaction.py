"""Hashes or removes fields inside JSON text: in raw records, and in the arrays from which child tables are made."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache, partial
from typing import NamedTuple, get_args

import msgspec
import pyarrow as pa

from airflow_provider_flows.errors import ConfigError, DataError
from airflow_provider_flows.normalize.arrow import as_text, map_distinct, with_column
from airflow_provider_flows.normalize.batches import POSITION, cell_format, declared_type, is_raw_record
from airflow_provider_flows.normalize.children import names_inside
from airflow_provider_flows.normalize.naming import NameStyle, Path, lies_within, natural_name, path_of, shorten, snake
from airflow_provider_flows.steps.definitions import Drop, Hash

log = logging.getLogger(__name__)

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
_NULL = msgspec.Raw(b"null")
# This many values of each batch are searched for the field that a mistyped name stands for.
_SAMPLED_VALUES = 100
_LEAST_SIMILARITY = 0.75
_CACHED_KEYS = 8192
_CACHED_OBJECTS = 256


def may_hold(field: pa.Field, name: str) -> bool:
    """Say whether a nested field with this stored name may lie inside the JSON of a column."""
    return "__" in name and (is_raw_record(field) or bool(names_inside(field.name, [name])))


def shortened_names(names: Mapping[str, str]) -> list[tuple[str, str]]:
    """Of the stored name of each field id, return those that were too long, each with its full name."""
    paths = {stored: path_of(field) or () for field, stored in names.items()}
    full_names = [(stored, "__".join(keys)) for stored, path in paths.items() for keys in (path, map(snake, path))]
    return [(stored, full) for stored, full in full_names if stored == shorten(full) != full]


class Redaction:
    """Hides the fields with these stored names inside JSON, and notices a name that no field has.

    Columns of their own are left to the steps.

    :param earlier_names: The stored names of the fields that earlier loads have had.
    """

    def __init__(self, hidden: Mapping[str, Hash | Drop], earlier_names: Collection[str]) -> None:
        self._earlier_names = earlier_names
        self._hidden = hidden
        self._editor = _JsonEditor(hidden)
        self._meant: dict[str, list[str]] = {}
        self._clear_parts: dict[str, str] = {}
        self._has_rows = False

    def redact_json(self, batch: pa.Table) -> pa.Table:
        self._has_rows = self._has_rows or bool(batch.num_rows)
        self.note_columns(batch)
        self._note_clear_parts(batch)
        leaves = {_Leaf(name, can_have_column=True) for name in batch.column_names if name != POSITION}
        for field in batch.schema:
            prefix = "" if is_raw_record(field) else f"{field.name}__"
            if field.type != pa.string():
                continue
            if self._editor.reaches(prefix):
                text = map_distinct(partial(self._editor.apply_to_text, prefix), as_text(batch[field.name]))
                batch = with_column(batch, field, text)
            if self._editor.not_found and (self._editor.reaches(prefix) or declared_type(field) == "jsonb"):
                leaves.update(_sampled_leaves(field, as_text(batch[field.name])))
        for name in self._editor.not_found - self._meant.keys():
            # A name that earlier loads have had is right, so only a new field can have taken its place.
            known = self._earlier_names if name in self._earlier_names else ()
            exposed = [leaf for leaf in leaves if leaf.name not in known and not self._hides(leaf.name)]
            if meant := _fields_meant(name, self._hidden[name], exposed):
                self._meant[name] = meant
        return batch

    def _note_clear_parts(self, batch: pa.Table) -> None:
        """Where a hashed field is an object in some records, its values are in columns that the step never sees."""
        for name, step in self._hidden.items():
            for field in batch.schema if isinstance(step, Hash) else ():
                is_part = field.name not in self._hidden and lies_within(field.name, name)
                # The attributes of an XML element are no part of its text.
                if is_part and not cell_format(field) and batch[field.name].null_count < batch.num_rows:
                    self._clear_parts[field.name] = name

    def refuse_clear_parts(self, batch: pa.Table) -> pa.Table:
        """Call it after the last step."""
        for column, name in self._clear_parts.items():
            if column in batch.column_names:
                raise DataError(
                    f"The hashed field {name!r} is an object in some records, so {column!r} would be stored in the "
                    f"clear. Nothing was written. Hash or Drop {column!r} too."
                )
        return batch

    def _hides(self, column: str) -> bool:
        return any(lies_within(column, name) for name in self._hidden)

    def note_columns(self, batch: pa.Table) -> pa.Table:
        """Call it before each step, since a hidden column may be one that an earlier step has made."""
        not_found = self._editor.not_found
        not_found -= {name for name in not_found if any(lies_within(column, name) for column in batch.column_names)}
        return batch

    def report_unknown_names(self) -> None:
        """A field may be absent from a whole load, so it takes a sign that its name is wrong to fail the load."""
        not_found = self._editor.not_found if self._has_rows else set()
        # After a Rename with `missing_ok`, one step's field has two names, and either will do.
        used = [step for name, step in self._hidden.items() if name not in not_found]
        for name in sorted(name for name in not_found if self._hidden[name] not in used):
            step = self._hidden[name]
            if isinstance(step, Drop) and step.missing_ok:
                continue
            if name in self._meant:
                way_out = ", or if it is right, give Drop missing_ok=True" if isinstance(step, Drop) else ""
                raise ConfigError(
                    f"A step hides the field {name!r}, which no record has. Nothing was written, since what it means "
                    f"would be stored in the clear. Correct the name{way_out}. "
                    f"The nearest are: {', '.join(self._meant[name])}."
                )
            log.warning("A step hides the field %r, which no record has. Check its spelling.", name)


class _Leaf(NamedTuple):
    """A column, or a value inside JSON. Such a value can have a column if it lies in a raw record, in no array."""

    name: str
    can_have_column: bool


def _sampled_leaves(field: pa.Field, text: pa.Array) -> Iterator[_Leaf]:
    for each in text.drop_null()[:_SAMPLED_VALUES].to_pylist():
        try:
            value = msgspec.json.decode(each)
        except msgspec.DecodeError:
            continue
        yield from _leaves(value, () if is_raw_record(field) else (field.name,), is_raw_record(field))


def _leaves(value: object, path: Path, can_have_column: bool) -> Iterator[_Leaf]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _leaves(member, (*path, key), can_have_column)
    elif isinstance(value, list):
        for element in value:
            yield from _leaves(element, path, can_have_column=False)
    elif value is not None:
        yield _Leaf(natural_name(path, "snake"), can_have_column)


def _fields_meant(name: str, step: Hash | Drop, leaves: Collection[_Leaf]) -> list[str]:
    """For a name that was not found, give the likeliest fields among those that show it to be wrong."""
    # If any load had had a field outside arrays, it would have a column, so a weaker sign is enough there.
    signs = {
        leaf.name
        for leaf in leaves
        if _is_misspelling(name, leaf.name) or (leaf.can_have_column and _may_be_meant(name, leaf.name, step))
    }
    return get_close_matches(name, signs, cutoff=0)


def _may_be_meant(name: str, other: str, step: Hash | Drop) -> bool:
    """A hashed field has to be in its object. One that is dropped may be so rare that no load has had it yet."""
    if isinstance(step, Hash):
        return other.startswith(f"{name.rpartition('__')[0]}__")
    return set(snake(name).split("_")) <= set(other.split("_"))


@lru_cache(maxsize=_CACHED_KEYS)
def _is_misspelling(name: str, other: str) -> bool:
    """Say whether the name is much like some run of the other's parts, as `Email` is in `contacts__email__work`."""
    parts, other_parts = natural_name(tuple(re.split(r"__|\.", name)), "snake").split("__"), other.lower().split("__")
    return any(
        all(
            get_close_matches(part, [other_part], cutoff=_LEAST_SIMILARITY)
            for part, other_part in zip(parts, other_parts[start:], strict=False)
        )
        for start in range(len(other_parts) - len(parts) + 1)
    )


class _JsonEditor:
    def __init__(self, hidden: Mapping[str, Hash | Drop]) -> None:
        self._hidden = hidden
        self._holders = {name[: match.start() + 2] for name in hidden for match in re.finditer("(?=__)", name)}
        self._names = lru_cache(maxsize=_CACHED_KEYS)(self._find_names)
        # Most objects have the same keys as an earlier one, and then no Python runs for those that stay.
        self._keys_to_edit = lru_cache(maxsize=_CACHED_OBJECTS)(self._find_keys_to_edit)
        self.not_found = set(hidden)

    def reaches(self, prefix: str) -> bool:
        """Say whether a hidden name starts with `prefix`, which is empty or ends with two underscores."""
        return not prefix or prefix in self._holders

    def apply_to_text(self, prefix: str, text: str) -> str:
        try:
            value = msgspec.json.decode(text, type=msgspec.Raw)
        except msgspec.DecodeError:
            return text
        return bytes(self._inside(prefix, value)).decode()

    def _inside(self, prefix: str, value: msgspec.Raw) -> msgspec.Raw:
        """Redact a value whose fields have stored names that start with `prefix`. Numbers keep their text."""
        initial = bytes(memoryview(value)[:1])
        if initial == b"[":
            return _encode([self._inside(prefix, element) for element in _ARRAY.decode(value)])
        if initial == b"{":
            members = _OBJECT.decode(value)
            for key in self._keys_to_edit(prefix, tuple(members)):
                self._edit(members, prefix, key)
            return _encode(members)
        name = prefix + natural_name((), "snake")  # An element that is no object is stored as `value`.
        return self._replace(name, value) if name in self._hidden else value

    def _find_keys_to_edit(self, prefix: str, keys: tuple[str, ...]) -> list[str]:
        return [key for key in keys if self._names(prefix, key)]

    def _find_names(self, prefix: str, key: str) -> list[str]:
        """Return those of a member's stored names that are hidden, or have a hidden field inside."""
        # A field keeps its first name when the option `names` changes, so it may have a name of either style.
        names = dict.fromkeys(prefix + natural_name((key,), style) for style in get_args(NameStyle))
        return [name for name in names if name in self._hidden or self.reaches(f"{name}__")]

    def _edit(self, members: dict[str, msgspec.Raw], prefix: str, key: str) -> None:
        for name in self._names(prefix, key):
            if self.reaches(f"{name}__"):
                members[key] = self._inside(f"{name}__", members[key])
            if name in self._hidden:
                members[key] = self._replace(name, members[key])
                if isinstance(self._hidden[name], Drop):
                    del members[key]
                return

    def _replace(self, name: str, value: msgspec.Raw) -> msgspec.Raw:
        self.not_found.discard(name)
        step = self._hidden[name]
        if isinstance(step, Drop) or (text := bytes(value).decode()) == "null":
            return _NULL
        return _encode(step.redact(msgspec.json.decode(value) if text.startswith('"') else text))


def _encode(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))
