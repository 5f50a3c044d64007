"""Encodes Arrow columns as the rows of a binary COPY, which spares PostgreSQL from parsing text.

A row is its number of columns, and then the length and the bytes of each value. Each column is encoded as one or more
pieces, and the pieces are joined row by row. Only the types in `TYPES` are covered; a load with any other uses CSV.
"""

import struct
import uuid
from collections.abc import Sequence
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from airflow_provider_flows.normalize.arrow import as_text, text_bytes, trimmed, value_bytes
from airflow_provider_flows.normalize.conversion import array_of, scalar, to_numpy
from airflow_provider_flows.normalize.parsers import PARSER_OF_TYPE

HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
TRAILER = b"\xff\xff"

# The types whose values all have one width, each with its numpy type on the wire.
_WIRE_TYPES = {
    "boolean": "u1",
    "smallint": ">i2",
    "integer": ">i4",
    "bigint": ">i8",
    "real": ">f4",
    "double precision": ">f8",
    "date": ">i4",
    "timestamp": ">i8",
    "timestamptz": ">i8",
}
TYPES = (*_WIRE_TYPES, "numeric", "text", "jsonb")

# Arrow counts days and microseconds from 1970, and PostgreSQL from 2000.
_EPOCH_DAYS = 10_957
_EPOCH_MICROSECONDS = _EPOCH_DAYS * 86_400 * 10**6
_EPOCHS = {"date": _EPOCH_DAYS, "timestamp": _EPOCH_MICROSECONDS, "timestamptz": _EPOCH_MICROSECONDS}

_NULL = struct.pack(">i", -1)
_JSONB_VERSION = b"\1"
_NUMERIC_NEGATIVE = 0x4000
_POWERS_OF_TEN = 10 ** np.arange(5, dtype=np.uint64)

# It has one row of bytes for each row of the batch.
_Matrix: TypeAlias = NDArray[np.uint8]
# A piece is the same bytes in every row, a matrix, or a binary array whose values differ in length.
_Piece: TypeAlias = bytes | _Matrix | pa.Array


def encode_rows(columns: Sequence[tuple[str, pa.Array | str | None]], rows: int) -> memoryview:
    """Each column is given as its type, and its values or one constant."""
    pieces: list[_Piece] = [struct.pack(">h", len(columns))]
    for type_, values in columns:
        pieces += _encode_column(type_, values) if isinstance(values, pa.Array) else _encode_constant(type_, values)
    arrays: list[pa.Array] = []
    # Arrow's join costs the same for each piece whatever its size, so adjacent pieces of fixed width are merged first.
    for is_array, group in groupby(pieces, lambda piece: isinstance(piece, pa.Array)):
        adjacent = list(group)
        arrays += adjacent if is_array else [_merge_fixed_width(adjacent, rows)]
    return value_bytes(pc.binary_join_element_wise(*arrays, scalar(b""), null_handling="replace"))


def _encode_constant(type_: str, value: str | None) -> list[_Piece]:
    if value is None:
        return [_NULL]
    if type_ == "uuid":
        return [struct.pack(">i", 16) + uuid.UUID(value).bytes]
    row = encode_rows([(type_, array_of([value], str))], 1)
    return [bytes(row[2:])]  # The first two bytes are the number of columns.


def _encode_column(type_: str, values: pa.Array) -> list[_Piece]:
    if values.null_count == len(values):
        return [_NULL]
    if type_ in ("text", "jsonb"):
        data = as_text(values).view(pa.binary())
        if type_ == "jsonb":
            data = pc.binary_join_element_wise(scalar(_JSONB_VERSION), data, scalar(b""))
        return [_to_matrix(_numbers(pc.binary_length(data), for_null=-1), ">i4"), data]
    matrix = _encode_numeric(as_text(values)) if type_ == "numeric" else _encode_fixed_width(type_, values)
    pieces: list[_Piece] = [struct.pack(">i", matrix.shape[1]), matrix]
    if values.null_count:
        return [pc.if_else(values.is_valid(), _merge_fixed_width(pieces, len(values)), scalar(_NULL))]
    return pieces


def _encode_fixed_width(type_: str, values: pa.Array) -> _Matrix:
    if parser := PARSER_OF_TYPE.get(type_):
        values = parser.parse(trimmed(values)) if values.type == pa.string() else values.cast(parser.arrow_type)
        values = values.cast(pa.int32() if type_ in ("date", "boolean") else pa.int64())
    elif values.type == pa.string():  # These are the floats of a source that states their type.
        values = values.cast(pa.float32() if type_ == "real" else pa.float64())
    numbers = _numbers(values, for_null=0)
    return _to_matrix(numbers - _EPOCHS[type_] if type_ in _EPOCHS else numbers, _WIRE_TYPES[type_])


def _encode_numeric(text: pa.Array) -> _Matrix:
    """Encode numbers whose digits fit an int64, as `ColumnProfile.is_plain` ensures.

    A numeric is four 16-bit words (its count of digits, weight, sign and decimal places), and then digits in base
    10,000. All values of the batch get the same count, and PostgreSQL drops the spare zeros.
    """
    unscaled, places = _unscaled(trimmed(text).fill_null(scalar("0")))
    # The last digit is filled with zeros, so that the point lies between two digits.
    zeros = -places % 4
    size = np.abs(unscaled).view(np.uint64)  # That of the lowest int64 fits only without a sign.
    rest, last = np.divmod(size, _POWERS_OF_TEN[4 - zeros])
    digits = [last * _POWERS_OF_TEN[zeros]]
    while rest.any():
        rest, digit = np.divmod(rest, 10_000)
        digits.insert(0, digit)
    weight = len(digits) - 1 - (places + zeros) // 4
    words = np.empty((len(text), 4 + len(digits)), ">i2")
    for index, word in enumerate([len(digits), weight, (unscaled < 0) * _NUMERIC_NEGATIVE, places.clip(0), *digits]):
        words[:, index] = word
    return words.view(np.uint8)


def _unscaled(text: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each number's digits as an integer, and by how many places its point lies before their end."""
    exponent, data = np.zeros(len(text), np.int64), text_bytes(text)
    if b"e" in data or b"E" in data:
        # A number without an exponent has the appended one as its second part.
        parts = pc.split_pattern(pc.binary_join_element_wise(pc.ascii_lower(text), scalar("0"), scalar("e")), "e")
        text, exponents = (pc.list_element(parts, scalar(index)) for index in (0, 1))
        exponent = to_numpy(pc.ascii_ltrim(exponents, "+").cast(pa.int64()))
    point = to_numpy(pc.find_substring(text, "."))
    places = np.where(point < 0, 0, to_numpy(pc.binary_length(text)) - point - 1)
    if b"." in data:
        text = pc.replace_substring(text, ".", "")
    return to_numpy(text.cast(pa.int64())), places - exponent


def _numbers(values: pa.Array, *, for_null: int) -> NDArray[Any]:
    return to_numpy(values.fill_null(scalar(for_null).cast(values.type)) if values.null_count else values)


def _to_matrix(numbers: NDArray[np.generic], wire_type: str) -> _Matrix:
    return numbers.astype(wire_type).view(np.uint8).reshape(len(numbers), -1)


def _merge_fixed_width(pieces: Sequence[bytes | _Matrix], rows: int) -> pa.Array:
    """Put the pieces side by side, as a binary array with one value for each row."""
    widths = [len(piece) if isinstance(piece, bytes) else piece.shape[1] for piece in pieces]
    # Each piece is one opaque field of a numpy record, so that it is copied whole and not byte by byte.
    records = np.empty(rows, [(str(index), f"V{width}") for index, width in enumerate(widths)])
    for index, (piece, width) in enumerate(zip(pieces, widths, strict=True)):
        records[str(index)] = np.frombuffer(piece, f"V{width}")
    offsets = np.arange(0, records.nbytes + 1, records.itemsize, dtype=np.int32)
    return pa.Array.from_buffers(pa.binary(), rows, [None, pa.py_buffer(offsets), pa.py_buffer(records.view(np.uint8))])
