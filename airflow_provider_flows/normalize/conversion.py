"""Moves values between Python, numpy and Arrow without importing pandas.

Where pandas is installed, pyarrow imports it at the first `pa.array`, `pa.scalar` or `to_numpy`, and for any Python
value that is passed to `fill_null` or a compute function. That takes as long as all the rest of a small load, so what
most loads run uses these functions instead. `tests/test_load_imports.py` names a call that does not.
"""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress, repeat
from operator import is_not
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_Value = TypeVar("_Value", str, int, bool)


def array_of(values: Sequence[_Value | None], kind: type[_Value]) -> pa.Array:
    """Return a string, int64 or boolean array. An integer beyond that range raises `OverflowError`."""
    convert = _CONVERTERS[kind]
    try:
        return convert(values)
    except (TypeError, struct.error):
        is_present = bytes(map(is_not, values, repeat(None)))
    try:
        present = convert(list(compress(values, is_present)))
    except struct.error as error:
        raise OverflowError(error) from None
    places = np.frombuffer(is_present, np.uint8).cumsum(dtype=np.int32) - 1
    return present.take(pa.Array.from_buffers(pa.int32(), len(values), [_bits(is_present), pa.py_buffer(places)]))


@lru_cache(maxsize=256, typed=True)
def scalar(value: str | bytes | int | bool) -> pa.Scalar:
    return (one_value(value) if isinstance(value, bytes) else array_of([value], type(value)))[0]


def one_value(data: bytes | pa.Buffer) -> pa.Array:
    """Return a binary array whose only value is `data`, without a copy."""
    offsets = struct.pack("2i", 0, len(data))
    return pa.Array.from_buffers(pa.binary(), 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def split(data: bytes, separator: bytes) -> pa.Array:
    """Return the pieces as a binary array."""
    return pc.split_pattern(one_value(data), separator).values


def to_numpy(numbers: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Return a read-only view of integers or floats, none of which may be null."""
    chunks = numbers.chunks if isinstance(numbers, pa.ChunkedArray) else [numbers]
    return np.from_dlpack(chunks[0] if len(chunks) == 1 else pa.concat_arrays([pa.nulls(0, numbers.type), *chunks]))


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """Convert integers, floats or booleans."""
    data = _bits(values.tobytes()) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])


def _strings(values: Sequence[str]) -> pa.Array:
    pieces = split("\0".join(values).encode(), b"\0")
    if len(pieces) != len(values):  # There is no value, or one holds a NUL. UTF-8 never has this other byte.
        pieces = split(b"\xff".join(map(str.encode, values)), b"\xff")[: len(values)]
    return pieces.view(pa.string())


def _integers(values: Sequence[int]) -> pa.Array:
    return from_numpy(np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64))


def _booleans(values: Sequence[bool]) -> pa.Array:
    return from_numpy(np.frombuffer(bytes(values), bool))


def _bits(flags: bytes) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.frombuffer(flags, np.uint8), bitorder="little"))


_CONVERTERS: dict[type, Callable[[Sequence[Any]], pa.Array]] = {str: _strings, int: _integers, bool: _booleans}
