import copyreg
import pickle
import threading
from itertools import pairwise

import ml_dtypes
import numpy as np
import pytest

import tercet
from tercet import MPI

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


def copy_of(value):
    return tercet.world().allgather_object(value)[0]


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("extra", [None, lambda: 0], ids=["pickle", "cloudpickle"])
def test_arrays_come_back_equal_and_writable(name, extra):
    sent = ARRAYS[name]
    got, again, _ = copy_of([sent, sent, extra])
    assert (got.dtype, got.shape, got.tolist()) == (sent.dtype, sent.shape, sent.tolist())
    assert got.flags.writeable
    assert again is got


def test_large_arrays_are_used_where_they_arrive():
    sent = [np.ones(5001, np.uint8), GRID, ARRAYS["dates"]]
    got = copy_of(sent)
    assert not any(array.flags.owndata for array in got)
    for before, array in pairwise(got):
        assert array.ctypes.data % 64 == 0
        assert 0 < array.ctypes.data - (before.ctypes.data + before.nbytes) <= 128


@pytest.mark.parametrize(
    "value", [None, bytes(200_000), bytearray(200_000), [*range(50_000)]], ids=type
)
def test_plain_values(value):
    assert copy_of(value) == value


def test_the_bytes_of_an_mpi_message_are_an_ordinary_pickle():
    comm, status = MPI.COMM_SELF, MPI.Status()
    request = comm.isend({"grid": (sent := GRID.copy())}, 0)
    sent[:] = 0
    comm.Probe(status=status)
    comm.Recv(data := bytearray(status.count))
    request.Wait()
    assert np.array_equal(pickle.loads(data)["grid"], GRID)


def test_closures():
    step = 3
    assert copy_of(lambda x: x + step)(4) == 7


def test_what_cannot_be_pickled_is_named():
    with pytest.raises(TypeError, match=r"this dict cannot be pickled.*_thread\.lock"):
        copy_of({"a": threading.Lock()})


class Blob:
    def __init__(self, data):
        self.data = data

    def __reduce_ex__(self, protocol):
        return Blob, (pickle.PickleBuffer(self.data),)


@pytest.mark.parametrize("kind", [bytes, bytearray])
def test_other_buffers_keep_their_type(kind):
    assert type(MPI.COMM_SELF.bcast(Blob(kind(50_000))).data) is kind


def test_a_small_array_does_not_keep_a_large_mpi_message():
    large, small = MPI.COMM_SELF.bcast([np.ones(100_000), np.ones(600)])
    assert not large.flags.owndata
    assert (small.base.base, small.base.nbytes) == (None, small.nbytes)


def test_a_registered_way_to_pickle_arrays_is_used(monkeypatch):
    monkeypatch.setitem(copyreg.dispatch_table, np.ndarray, lambda x: (list, (x.tolist(),)))
    assert MPI.COMM_SELF.bcast(np.ones(2)) == [1, 1]
