"""Turns JSON values into Arrow columns, through a msgspec decoder that is generated from the values themselves.

A `JsonShape` remembers which kinds of value it has met at one path, and generates the type that decodes exactly those.
When a batch does not fit that type, the shape learns from the batch and decodes it again. Numbers with a fraction are
never parsed: they stay the text that the source sent.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Annotated, Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import astuple

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.normalize.arrow import ArrowColumn, joined, keep_where
from airflow_provider_flows.normalize.batches import mixed_field, typed_field
from airflow_provider_flows.normalize.conversion import ArrayBuilder, array_of, scalar, split
from airflow_provider_flows.normalize.naming import Path, field_id

MAX_COLUMNS = 1600  # PostgreSQL's limit
MAX_DEPTH = 100

# The objects of this many records fit the processor's cache, which makes them twice as quick to make, read and free.
_RUN_LENGTH = 250
_BIGINTS = range(-(2**63), 2**63)
_SCALAR_TYPES: dict[type, Any] = {
    str: str,
    bool: bool,
    int: Annotated[int, msgspec.Meta(ge=_BIGINTS[0], le=_BIGINTS[-1])],
}
_NULL = msgspec.Raw(b"null")
# Learning needs only the kind of each value, and a real float could overflow.
_KINDS_DECODER = msgspec.json.Decoder(list, float_hook=lambda _: 0.0)
_RAW_DECODER = msgspec.json.Decoder(list[msgspec.Raw])
_STRINGS_DECODER = msgspec.json.Decoder(list[str | None])
_NUMBER_OR_NULL_BYTES = b"0123456789.-+eEnul,"


def json_array(items: Sequence[msgspec.Raw | bytes]) -> bytes:
    """Join JSON values into the text of one array."""
    if set(map(type, items)) != {msgspec.Raw}:
        items = list(map(msgspec.Raw, items))
    return msgspec.json.encode(items)


def raw_text(items: Sequence[msgspec.Raw | bytes]) -> pa.Array:
    """Return JSON values as a string array of their own text."""
    if not items:
        return pa.nulls(0, pa.string())
    return split(b"\0".join(items), b"\0").cast(pa.string())  # JSON text never holds a bare NUL.


class JsonShape:
    """The kinds of value that have been seen at one path. Values stay JSON where `keep_whole(path)` is true."""

    def __init__(self, keep_whole: Callable[[Path], bool], path: Path = (), leaves: set[Path] | None = None) -> None:
        if len(path) > MAX_DEPTH:
            raise DataError(
                f"Objects under {path[0]!r} nest more than {MAX_DEPTH} deep. Pin that field to jsonb with types=."
            )
        self._keep_whole = keep_whole
        self._path = path
        self._leaves = set() if leaves is None else leaves  # All shapes of a record share it, to count its columns.
        self._id = field_id(*path)
        self._is_whole = bool(path) and keep_whole(path)
        self._kinds: set[type] = set()
        self._fields: dict[str, JsonShape] = {}
        self._type: Any = None  # The generated annotation that msgspec decodes.
        self._struct: type[msgspec.Struct] | None = None
        self._decoder: msgspec.json.Decoder[list[Any]] | None = None
        self._values: list[Any] | ArrayBuilder = []  # Those of the batch that is being read.
        self.column_count = 1

    def read(self, items: Sequence[msgspec.Raw | bytes]) -> list[ArrowColumn]:
        """Return the columns of JSON values at this path."""
        runs = [json_array(items[start : start + _RUN_LENGTH]) for start in range(0, len(items), _RUN_LENGTH)]
        try:
            return self._read_runs(runs)
        except msgspec.ValidationError:
            self._learn_from_misfits(runs)
        return self._read_runs(runs)

    def _read_runs(self, runs: Sequence[bytes]) -> list[ArrowColumn]:
        self._clear()
        for run in runs:
            self._collect(self._decode(run))
        return list(self._columns())

    def _learn_from_misfits(self, runs: Sequence[bytes]) -> None:
        """Learning costs far more than decoding, so it is spent only on the runs of values that do not fit."""
        for run in runs:
            try:
                self._decode(run)
            except msgspec.ValidationError:
                self._learn(_KINDS_DECODER.decode(run))

    def _decode(self, array: bytes) -> list[Any]:
        if self._decoder is None:
            self._decoder = msgspec.json.Decoder(list[self._type])  # type: ignore[name-defined]
        return self._decoder.decode(array)

    def _learn(self, values: list[Any]) -> None:
        self._kinds |= set(map(type, values)) - {type(None)}
        self._decoder = self._struct = None
        if self._kinds == {int} and not all(bound(filter(None, values), default=0) in _BIGINTS for bound in (min, max)):
            self._kinds.add(float)  # Such integers stay text too.
        if not self._kinds:
            self._type = None
        elif self._is_whole or len(self._kinds) > 1 or self._kinds & {float, list}:
            self._type = msgspec.Raw
        elif dict in self._kinds:
            self._learn_fields([value for value in values if value])
        else:
            [kind] = self._kinds
            self._type = _SCALAR_TYPES[kind] | None

    def _learn_fields(self, objects: list[dict[str, object]]) -> None:
        keys = dict.fromkeys(chain.from_iterable(objects))
        if len(keys) > MAX_COLUMNS:
            raise _too_many_fields(self._path)
        for key in keys:
            self._field(key)._learn([each[key] for each in objects if key in each])
        self.column_count = sum(field.column_count for field in self._fields.values()) or 1
        keys_by_attribute = {f"f{number}": key for number, key in enumerate(self._fields)}
        members = [
            (attribute, field._type, _NULL if field._type is msgspec.Raw else None)
            for attribute, field in zip(keys_by_attribute, self._fields.values(), strict=True)
        ]
        try:
            self._struct = msgspec.defstruct(
                "Record", members, rename=keys_by_attribute, gc=False, eq=False, forbid_unknown_fields=True
            )
        except ValueError:  # A struct cannot have a key with a quote, a backslash or a control character.
            self._type = dict[str, msgspec.Raw] | None
        else:
            self._type = self._struct | None

    def _field(self, key: str) -> "JsonShape":
        if key not in self._fields:
            path = (*self._path, key)
            self._fields[key] = JsonShape(self._keep_whole, path, self._leaves)
            self._leaves.discard(self._path)
            self._leaves.add(path)
            if len(self._leaves) > MAX_COLUMNS:
                raise _too_many_fields(_widest_object(self._leaves))
        return self._fields[key]

    def _clear(self) -> None:
        is_scalar = self._type is not msgspec.Raw and self._kinds - {dict}
        self._values = ArrayBuilder(*self._kinds) if is_scalar else []
        for field in self._fields.values():
            field._clear()

    def _collect(self, values: Sequence[Any]) -> None:
        if not (self._fields and self._struct):
            self._values.extend(values)
            return
        empty = self._struct()
        cells: list[object] = []  # It holds the fields of the first object, then those of the second, and so on.
        for each in values:
            cells += astuple(each or empty)
        for number, field in enumerate(self._fields.values()):
            field._collect(cells[number :: len(self._fields)])

    def _columns(self) -> Iterator[ArrowColumn]:
        values, self._values = self._values, []
        if isinstance(values, ArrayBuilder):
            yield self._native_column(values.finish())
        elif self._type is msgspec.Raw:
            yield from self._raw_columns(values)
        elif self._fields and self._struct:
            for field in self._fields.values():
                yield from field._columns()
        elif self._fields:
            yield from self._dict_columns([each or {} for each in values])
        elif self._path:
            yield self._native_column(pa.nulls(len(values)))

    def _dict_columns(self, objects: list[dict[str, msgspec.Raw]]) -> Iterator[ArrowColumn]:
        for key in dict.fromkeys(chain.from_iterable(objects)):
            yield from self._field(key).read([each.get(key, _NULL) for each in objects])

    def _raw_columns(self, values: Sequence[msgspec.Raw]) -> Iterator[ArrowColumn]:
        data = msgspec.json.encode(values)[1:-1]
        only_numbers = not data.translate(None, _NUMBER_OR_NULL_BYTES)
        text = split(data, b",").view(pa.string()) if only_numbers else raw_text(values)
        if b"null" in data:
            text = keep_where(text, pc.not_equal(text, scalar("null")))
        if text.null_count == len(text):
            yield self._native_column(text)
        elif self._is_whole:
            yield typed_field(self._id, "jsonb"), text
        elif not only_numbers:
            yield from self._mixed_columns(text)
        elif b"." in data:
            yield typed_field(self._id, "numeric"), text
        else:
            yield self._number_column(text)

    def _mixed_columns(self, text: pa.Array) -> Iterator[ArrowColumn]:
        """Split JSON values of several kinds: objects get columns for their fields, and the rest share one column."""
        # The first character of a JSON value tells its kind.
        initials = pc.utf8_slice_codeunits(text, 0, 1)
        kinds = set(pc.unique(initials).drop_null().to_pylist())
        is_object = pc.equal(initials, scalar("{"))
        others = keep_where(text, pc.invert(is_object))
        if '"' in kinds:
            is_string = pc.equal(initials, scalar('"'))
            strings = array_of(_STRINGS_DECODER.decode(_array_where(text, is_string)), str)
            others = pc.if_else(is_string, strings, others)
        yield self._column_of_kinds(others, kinds - {"{"})
        if "{" in kinds:
            columns = self._object_shape.read(_RAW_DECODER.decode(_array_where(text, is_object)))
            yield from ((field, values) for field, values in columns if field.name != self._id)

    def _column_of_kinds(self, text: pa.Array, initials: set[str]) -> ArrowColumn:
        if initials <= {'"'}:
            return self._native_column(text)
        if initials <= {"t", "f"}:
            return self._native_column(text.cast(pa.bool_()))
        if initials <= set("-0123456789"):
            return self._number_column(text)
        return typed_field(self._id, "jsonb") if initials == {"["} else mixed_field(self._id), text

    @cached_property
    def _object_shape(self) -> "JsonShape":
        """The shape of only the objects, at a path that has values of several kinds."""
        return JsonShape(self._keep_whole, self._path, self._leaves)

    def _number_column(self, text: pa.Array) -> ArrowColumn:
        try:
            return self._native_column(text.cast(pa.int64()))
        except pa.ArrowInvalid:
            return typed_field(self._id, "numeric"), text

    def _native_column(self, values: pa.Array) -> ArrowColumn:
        if values.null_count == len(values):
            values = pa.nulls(len(values))
        return pa.field(self._id, values.type), values


def _widest_object(leaves: set[Path]) -> Path:
    """Return the innermost object that holds most of the fields."""
    sizes = Counter(leaf[:length] for leaf in leaves for length in range(len(leaf)))
    return max((path for path, size in sizes.items() if size > 0.75 * len(leaves)), key=len)


def _too_many_fields(widest_object: Path) -> DataError:
    where = f", most of them in {'.'.join(widest_object)!r}" if widest_object else ""
    return DataError(
        f"The records have over {MAX_COLUMNS:,} different fields{where}, more than a PostgreSQL table holds. "
        "Keep an object whole by pinning it to jsonb with types=, or land the records with raw=True."
    )


def _array_where(text: pa.Array, wanted: pa.Array) -> bytes:
    """Return a JSON array of the wanted values, with null in place of each of the others."""
    return json_array([joined(keep_where(text, wanted).fill_null(scalar("null")), ",").to_pybytes()])
