import threading

import ml_dtypes
import numpy as np
import pytest

from tercet.runtime.objects import ALIGNMENT, pack, unpack

GRID = np.arange(6000.0).reshape(60, 100)
ARRAYS = {
    "plain": GRID,
    "fortran": GRID.T,
    "strided": GRID[::-1, ::2],
    "read-only": np.frombuffer(GRID.tobytes()),
    "small read-only": np.frombuffer(bytes(range(16)), np.int32),
    "no axes": np.array(2.5),
    "empty": np.empty((0, 3)),
    "swapped": GRID.astype(">f4"),
    "dates": np.arange(999).astype("datetime64[s]"),
    "bfloat16": GRID.astype(ml_dtypes.bfloat16),
    "records": np.ones(999, [("a", "u1"), ("b", "f8")]),
    "objects": np.array([1, "two", None], object),
}


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("extra", [None, lambda: 0], ids=["pickle", "cloudpickle"])
def test_arrays_come_back_equal_and_writable(name, extra):
    sent = ARRAYS[name]
    got, again, _ = unpack(np.concatenate(pack([sent, sent, extra])))
    assert (got.dtype, got.shape, got.tolist()) == (sent.dtype, sent.shape, sent.tolist())
    assert got.flags.writeable
    assert again is got


def test_large_arrays_are_copied_at_neither_end():
    sent = [np.ones(5001, np.uint8), GRID, ARRAYS["dates"]]
    pieces = pack(sent)
    memory = np.concatenate(pieces)
    for array, got in zip(sent, unpack(memory), strict=True):
        assert any(np.shares_memory(array, piece) for piece in pieces)
        assert np.shares_memory(got, memory)
        assert (got.ctypes.data - memory.ctypes.data) % ALIGNMENT == 0


@pytest.mark.parametrize(
    "value", [None, bytes(200_000), bytearray(200_000), [*range(50_000)]], ids=type
)
def test_plain_values(value):
    assert unpack(np.concatenate(pack(value))) == value


def test_closures():
    step = 3
    assert unpack(np.concatenate(pack(lambda x: x + step)))(4) == 7


def test_what_cannot_be_pickled_is_named():
    with pytest.raises(TypeError, match=r"this dict cannot be pickled.*_thread\.lock"):
        pack({"a": threading.Lock()})
