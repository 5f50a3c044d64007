"""The conversions give what pyarrow's own would."""

import numpy as np
import pyarrow as pa
import pytest

from airflow_provider_flows.normalize.conversion import ArrayBuilder, array_of, from_numpy, scalar, to_numpy

SAMPLES = {
    str: (pa.string(), ["", "plain", "ÿ é 東京 🎉", "a\0b", "\0"]),
    int: (pa.int64(), [0, -1, 2**63 - 1, -(2**63)]),
    bool: (pa.bool_(), [True, False, False] * 5),
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_arrays_and_scalars(kind):
    type_, values = SAMPLES[kind]
    for each in ([], [None], [None, None], values[:1], values[:3], values, [None, *values, None, *values]):
        converted = array_of(each, kind)
        converted.validate(full=True)
        assert converted == pa.array(each, type_)
    for value in (*values, b"", b"\xff\0"):
        assert scalar(value) == pa.scalar(value)


@pytest.mark.parametrize("kind", SAMPLES)
def test_an_array_in_pieces(kind):
    type_, values = SAMPLES[kind]
    builder, pieces = ArrayBuilder(kind), [values[:2], [], [None], values, [*values, None], values[:1]]
    for piece in pieces:
        builder.extend(piece)
    assert builder.finish() == pa.array([value for piece in pieces for value in piece], type_)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "float64"])
def test_numbers_to_numpy_and_back(dtype):
    numbers = np.arange(9, dtype=dtype)
    array = from_numpy(numbers[::2])
    assert array == pa.array(numbers[::2])
    for chunks in ([], [array[:0]], [array[2:]], [array, array[1:]]):
        chunked = pa.chunked_array(chunks, array.type)
        assert (to_numpy(chunked).dtype, to_numpy(chunked).tolist()) == (dtype, chunked.to_pylist())
    assert from_numpy(numbers % 3 == 0) == pa.array(numbers % 3 == 0)
