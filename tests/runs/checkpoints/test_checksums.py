import itertools

import jax
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcode.runs.checkpoints import checksums


def checksum(*pieces):
    return checksums.total([checksums.partial_sums({"x": [piece]}) for piece in pieces])["x"]


def whole(array):
    return checksum(((0,) * array.ndim, array))


def as_documented(array):
    """The formula of docs/run-folder.md, in Python's own integers."""
    total = 0
    for index in np.ndindex(array.shape):
        term = int.from_bytes(array[index].tobytes(), "little")
        for axis, position in enumerate(index):
            x = position + (axis + 1) * 2**48
            x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9 % 2**64
            x = (x ^ (x >> 27)) * 0x94D049BB133111EB % 2**64
            term *= (x ^ (x >> 31)) | 1
        total += term
    return f"{total % 2**64:016x}"


@pytest.mark.parametrize("shape", [(), (5,), (3, 4), (2, 3, 4)])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int8, np.int64, np.bool_])
def test_agrees_with_the_documented_formula(shape, dtype):
    array = np.array(np.random.default_rng(0).normal(size=shape) * 50).astype(dtype)
    assert whole(array) == as_documented(array)


@given(st.integers(1, 6), st.integers(1, 4))
def test_does_not_depend_on_how_the_array_is_cut(row, column):
    array = np.random.default_rng(0).normal(size=(7, 5)).astype(np.float32)
    cuts = itertools.product((slice(0, row), slice(row, 7)), (slice(0, column), slice(column, 5)))
    assert checksum(*(((r.start, c.start), array[r, c]) for r, c in cuts)) == whole(array)


def test_every_flipped_bit_and_a_reordering_show():
    array = np.arange(6, dtype=np.uint32).reshape(2, 3)
    changed = [array[::-1], array[:, ::-1]]
    for index, bit in itertools.product(np.ndindex(array.shape), range(32)):
        changed.append(array.copy())
        changed[-1][index] ^= np.uint32(1 << bit)
    assert whole(array) not in map(whole, changed)


def test_pieces_of_a_device_array_add_up_to_its_checksum():
    array = np.arange(12, dtype=np.float32).reshape(3, 4)
    sums = checksums.partial_sums(checksums.pieces({"x": jax.device_put(array)}))
    assert checksums.total([sums]) == {"x": as_documented(array)}
