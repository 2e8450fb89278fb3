"""Derived datatypes against a naive model: a list of the byte offsets of one item."""

import pickle
import random

import numpy as np
import pytest

import tercet
from tercet import MPI
from tercet._core import Region


def random_type(rng, depth):
    """A datatype, its bytes in order, its lower bound and its extent."""
    if depth == 0:
        basic = rng.choice([MPI.BYTE, MPI.SHORT, MPI.INT, MPI.DOUBLE])
        return basic, list(range(basic.size)), 0, basic.size
    old, offsets, lb, extent = random_type(rng, depth - 1)
    count, length, stride = rng.randint(1, 3), rng.randint(1, 3), rng.randint(3, 5)
    match rng.choice(["contiguous", "vector", "indexed", "subarray", "resized"]):
        case "contiguous":
            new, places = old.Create_contiguous(count), list(range(count))
        case "vector":
            new = old.Create_vector(count, length, stride)
            places = [i * stride + j for i in range(count) for j in range(length)]
        case "indexed":
            starts = rng.sample(range(0, 15, 3), count)
            lengths = [rng.randint(1, 3) for _ in starts]
            new = old.Create_indexed(lengths, starts)
            places = [s + j for s, n in zip(starts, lengths, strict=True) for j in range(n)]
        case "subarray":
            order = rng.choice("CF")
            code = MPI.ORDER_C if order == "C" else MPI.ORDER_F
            new = old.Create_subarray([4, 5], [count, length], [1, 2], code)
            grid = np.arange(20).reshape((4, 5), order=order)
            places = grid[1 : 1 + count, 2 : 2 + length].ravel(order).tolist()
            return new, [p * extent + o for p in places for o in offsets], 0, 20 * extent
        case "resized":
            return old.Create_resized(lb, extent + 8), offsets, lb, extent + 8
    offsets = [p * extent + o for p in places for o in offsets]
    return new, offsets, lb + min(places) * extent, (max(places) - min(places) + 1) * extent


def test_random_types_read_and_write_the_bytes_of_the_model():
    rng = random.Random(0)
    for _ in range(150):
        datatype, offsets, lb, extent = random_type(rng, rng.randint(1, 3))
        assert (datatype.size, datatype.Get_extent()) == (len(offsets), (lb, extent))
        assert (datatype.true_lb, datatype.true_ub) == (min(offsets), max(offsets) + 1)
        places = [item * extent + offset for item in range(2) for offset in offsets]
        memory = np.frombuffer(rng.randbytes(max(places) + 1), np.uint8)
        packed = Region([memory, 2, datatype.Commit()]).read()
        assert packed.tobytes() == memory[places].tobytes()
        for items in (packed.size, rng.randrange(packed.size)):
            written, expected = np.zeros_like(memory), np.zeros_like(memory)
            filled = places[: items * packed.itemsize]
            expected[filled] = memory[filled]
            Region([written, 2, datatype], True).write(packed[:items])
            assert np.array_equal(written, expected)


def test_a_struct_is_laid_out_as_in_c_and_packs_without_its_padding():
    records = np.zeros(3, np.dtype([("x", "f8"), ("n", "i2", 3)], align=True))
    records["x"], records["n"] = [1, 2, 3], np.arange(9).reshape(3, 3)
    datatype = MPI.Datatype.Create_struct([1, 3], [0, 8], [MPI.DOUBLE, MPI.SHORT]).Commit()
    assert (datatype.size, datatype.extent) == (14, records.itemsize)
    packed, back = bytearray(50), np.zeros_like(records)
    assert datatype.Pack(records, packed, 8, None) == 50
    assert packed[8:] == records.astype([("x", "f8"), ("n", "i2", 3)]).tobytes()
    assert datatype.Unpack(packed, 8, back, None) == 50
    assert np.array_equal(back, records)
    with pytest.raises(tercet.TruncationError, match="42 bytes from position 9"):
        datatype.Pack(records, packed, 9, None)
    status = MPI.Status()
    status.count = 14 + 10
    assert (status.Get_count(datatype), status.Get_elements(datatype)) == (MPI.UNDEFINED, 6)


def test_predefined_types():
    assert (MPI.DOUBLE_INT.size, MPI.DOUBLE_INT.extent, MPI.DOUBLE_INT.true_extent) == (12, 16, 12)
    assert MPI.Datatype.fromcode("d") == MPI.Datatype.fromcode("f8") == MPI.DOUBLE
    assert (MPI.FLOAT.typechar, MPI.FLOAT.typestr, MPI.FLOAT.name) == ("f", "f4", "MPI_FLOAT")
    assert pickle.loads(pickle.dumps(MPI.INT)) is MPI.INT


def test_mistakes_have_mpis_error_classes():
    column = MPI.INT.Create_vector(2, 1, 2)
    for mistake, error_class in [
        (MPI.INT.Free, MPI.ERR_TYPE),
        (lambda: Region([np.zeros(4, "i"), 1, column]), MPI.ERR_TYPE),
        (lambda: MPI.INT.Create_contiguous(-1), MPI.ERR_COUNT),
        (lambda: MPI.INT.Create_subarray([4], [3], [2]), MPI.ERR_ARG),
        (MPI.DATATYPE_NULL.Get_size, MPI.ERR_TYPE),
    ]:
        with pytest.raises(MPI.Exception) as raised:
            mistake()
        assert raised.value.Get_error_class() == error_class
        assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    column.Free()
    assert column == MPI.DATATYPE_NULL
