"""Moves values between Python, numpy and Arrow without importing pandas.

Where pandas is installed, pyarrow imports it at the first `pa.array`, `pa.scalar` or `to_numpy`, and for any Python
value that is passed to `fill_null` or a compute function. That takes as long as all the rest of a small load, so what
most loads run uses these functions instead. `tests/test_load_imports.py` names a call that does not.
"""

import struct
from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress, repeat
from operator import is_not
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# Strings are packed with a NUL after each. A NUL within one is packed as this byte, which UTF-8 never has.
_PACKED_NUL = b"\xff"


class ArrayBuilder:
    """Builds a string, int64 or boolean array piece by piece. It keeps the values' bytes, and not their objects."""

    def __init__(self, kind: type[str | int | bool]) -> None:
        self._pack, self._unpack = _PACKINGS[kind]
        self._packed: list[bytes] = []
        self._is_present = bytearray()

    def extend(self, values: Sequence[str | int | bool | None]) -> None:
        try:
            self._packed.append(self._pack(values))
            self._is_present += b"\1" * len(values)
        except TypeError:  # Trying is far quicker than looking for a None first.
            is_present = bytes(map(is_not, values, repeat(None)))
            self._packed.append(self._pack(list(compress(values, is_present))))
            self._is_present += is_present

    def finish(self) -> pa.Array:
        present = self._unpack(b"".join(self._packed))
        if len(present) == len(self._is_present):
            return present
        is_present = np.frombuffer(self._is_present, bool)
        places = pa.py_buffer(is_present.cumsum(dtype=np.int32) - 1)
        return present.take(pa.Array.from_buffers(pa.int32(), len(is_present), [_bits(is_present), places]))


def array_of(values: Sequence[str | int | bool | None], kind: type[str | int | bool]) -> pa.Array:
    builder = ArrayBuilder(kind)
    builder.extend(values)
    return builder.finish()


@lru_cache(maxsize=256, typed=True)
def scalar(value: str | bytes | int | bool) -> pa.Scalar:
    """An integer is an int64. `fill_null` needs it cast to the array's type, or it goes through `pa.scalar` again."""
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
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])


def _bits(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _pack_strings(values: Sequence[str]) -> bytes:
    data = "\0".join([*values, ""]).encode()
    if data.count(0) == len(values):
        return data
    return b"".join(value.encode().replace(b"\0", _PACKED_NUL) + b"\0" for value in values)


def _unpack_strings(data: bytes) -> pa.Array:
    pieces = split(data, b"\0")[:-1]
    return (pc.replace_substring(pieces, _PACKED_NUL, b"\0") if _PACKED_NUL in data else pieces).view(pa.string())


_PACKINGS: dict[type, tuple[Callable[[Sequence[Any]], bytes], Callable[[bytes], pa.Array]]] = {
    str: (_pack_strings, _unpack_strings),
    int: (lambda values: array("q", values).tobytes(), lambda data: from_numpy(np.frombuffer(data, "i8"))),
    bool: (bytes, lambda data: from_numpy(np.frombuffer(data, bool))),
}
