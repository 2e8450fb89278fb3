import array
import mmap
from types import SimpleNamespace

import numpy as np
import pytest

from tercet import MPI
from tercet._core import Region


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def items(spec, shares=1):
    region = Region(spec, False, shares)
    return region.read().view(region.dtype).tolist()


def test_buffers_are_read_in_memory_order():
    matrix = np.asfortranarray(np.arange(6).reshape(2, 3))
    for obj in (matrix, memoryview(matrix), OnlyDLPack(matrix)):
        assert items(obj) == [0, 3, 1, 4, 2, 5]


def test_every_kind_of_buffer_is_written_in_place():
    numbers, raw, hidden = array.array("i", [0, 0]), bytearray(8), np.zeros(2, "i")
    allocated = MPI.Alloc_mem(8)
    for obj in (numbers, raw, OnlyDLPack(hidden), allocated):
        Region([obj, MPI.INT], True).write(np.array([7, 9], "i"))
    for obj in (numbers, raw, hidden, allocated):
        assert np.frombuffer(obj, "i").tolist() == [7, 9]


def test_a_read_only_dlpack_tensor_is_only_read():
    frozen = OnlyDLPack(np.frombuffer(bytes([1, 2]), np.uint8))
    assert items(frozen) == [1, 2]
    with pytest.raises(BufferError, match="read-only"):
        Region(frozen, True)


def test_simple_and_block_specifications():
    x = np.arange(6.0)
    for spec, expected in [
        ([x, "d"], x),
        ((x, 2), x[:2]),
        ([x, None, MPI.DOUBLE], x),
        ([x, (2, 3), MPI.DOUBLE], x[3:5]),
        ([x, 2, 3, MPI.DOUBLE], x[3:5]),
        ([None, MPI.DOUBLE], []),
    ]:
        assert items(spec) == list(expected)
    assert items([x, 2, MPI.DOUBLE], 2) == [0, 1, 2, 3]


@pytest.mark.ranks(2)
def test_vector_specifications(comm):
    x = np.arange(7)
    for spec, expected in [
        (x, [[0, 1, 2, 3], [4, 5, 6]]),
        ([x, [1, 2]], [[0], [1, 2]]),
        ([x, 2, MPI.LONG], [[0, 1], [2, 3]]),
        ([x, (2, 3), MPI.LONG], [[0, 1], [3, 4]]),
        ([x, ([1, 2], [6, 0]), MPI.LONG], [[6], [0, 1]]),
        ([x, [1, 2], [6, 0], MPI.LONG], [[6], [0, 1]]),
    ]:
        MPI.COMM_WORLD.Scatterv(spec, own := np.full(5, -1))
        assert own[own >= 0].tolist() == expected[comm.rank]


def test_a_slice_or_bottom_says_where_a_derived_type_starts():
    grid = np.arange(12.0).reshape(3, 4)
    column = MPI.DOUBLE.Create_vector(3, 1, 4).Commit()
    assert items([grid[0, 2:], 1, column]) == [2, 6, 10]
    with pytest.raises(MPI.Exception, match="the buffer has 16"):
        Region([grid[1, 2:], 1, column])
    absolute = column.Create_hindexed([1], [MPI.Get_address(grid) + 8]).Commit()
    assert items([MPI.BOTTOM, 1, absolute]) == [1, 5, 9]


@pytest.mark.parametrize(
    ("spec", "kind", "words"),
    [
        (np.zeros(4)[::2], ValueError, "not contiguous"),
        (memoryview(bytearray(4))[::2], BufferError, "not contiguous"),
        (b"ab", BufferError, "read-only"),
        ("text", TypeError, "lower-case"),
        ([1, 2, 3, 4, 5], ValueError, "2 to 4 items"),
        (np.zeros(2, object), TypeError, "objects"),
        (np.zeros(2, ">f8"), ValueError, "no MPI datatype"),
        ([bytearray(6), MPI.INT], ValueError, "6 bytes"),
        ([np.zeros(2), 3, MPI.DOUBLE], MPI.Exception, "0 to 24, but the buffer has 16"),
        ([np.zeros(2), -1, MPI.DOUBLE], MPI.Exception, "-1"),
    ],
)
def test_bad_buffers_are_refused(spec, kind, words):
    with pytest.raises(kind, match=words):
        Region(spec, True)


def test_memory_that_the_processor_cannot_read_is_refused():
    page = mmap.mmap(-1, mmap.PAGESIZE, prot=0)  # As a GPU's memory is mapped.
    address = np.frombuffer(page, "B").ctypes.data
    interface = {"data": (address, False), "shape": (4,), "typestr": "<f4"}
    with pytest.raises(BufferError, match="GPU"):
        Region(SimpleNamespace(__cuda_array_interface__=interface))
