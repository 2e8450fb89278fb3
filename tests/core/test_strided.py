"""FlatView, against NumPy's own idea of C order."""

import numpy as np
import pytest

from tercet import _kernels

DTYPES = ["u1", "u2", "u4", "u8", "V16", "V3", "V70", ">u2", ">u4", ">u8", ">c8"]


def view_of(*arrays):
    view = _kernels.FlatView()
    for array in arrays:
        view.append(array, swap_unit=0 if array.dtype.isnative else array.real.itemsize)
    return view


def flat_bytes(arrays):
    native = [a if a.dtype.isnative else a.byteswap() for a in arrays]
    return np.frombuffer(b"".join(a.tobytes() for a in native), np.uint8).copy()


def read(view, start, stop):
    target = np.empty(stop - start, np.uint8)
    view.read(start, target)
    return target


def random_array(rng):
    """A sliced and transposed array at any alignment, and the memory under it."""
    dtype = np.dtype(rng.choice(DTYPES))
    ndim = rng.integers(5)
    shape = rng.integers(1, [2, 300, 40, 12, 7][ndim], ndim)
    memory = rng.integers(0, 256, shape.prod() * dtype.itemsize + 8, np.uint8)
    array = np.ndarray(shape, dtype, memory, offset=rng.integers(8))
    slices = [
        slice(rng.choice([None, None, 1]), None, rng.choice([1, 1, 2, -1, -3])) for _ in shape
    ]
    array = array[(*slices, ...)]
    return array.transpose(rng.permutation(ndim)) if rng.integers(2) else array, memory


def random_cut(rng, arrays):
    """An offset that may cut an element, but no swap unit."""
    index = rng.integers(len(arrays))
    array = arrays[index]
    unit = 1 if array.dtype.isnative else array.real.itemsize
    return sum(a.nbytes for a in arrays[:index]) + unit * int(
        rng.integers(array.nbytes // unit + 1)
    )


@pytest.mark.parametrize("seed", range(4))
def test_random_layouts_and_ranges(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        arrays, memories = zip(*(random_array(rng) for _ in range(rng.integers(1, 5))), strict=True)
        view, flat = view_of(*arrays), flat_bytes(arrays)
        before, saved = [m.copy() for m in memories], [a.copy() for a in arrays]
        assert view.size == flat.size
        assert (read(view, 0, flat.size) == flat).all()
        for _ in range(4):
            start, stop = sorted(random_cut(rng, arrays) for _ in range(2))
            assert (read(view, start, stop) == flat[start:stop]).all()
            flat[start:stop] = rng.integers(0, 256, stop - start, np.uint8)
            view.write(start, flat[start:stop])
            assert (flat_bytes(arrays) == flat).all()
        for array, old, memory, original in zip(arrays, saved, memories, before, strict=True):
            array[...] = old
            assert (memory == original).all(), "wrote between the elements"


@pytest.mark.parametrize("dtype", ["u1", "f4", ">f8", ">g"])
@pytest.mark.parametrize("shape", [(37, 301), (301, 3), (19, 5, 131)])
def test_fortran_order_larger_than_a_tile(shape, dtype):
    source = np.asfortranarray(np.arange(np.prod(shape)).reshape(shape).astype(dtype))
    flat = read(view_of(source), 0, source.nbytes)
    assert (flat.view(source.dtype.newbyteorder("=")) == source.ravel()).all()
    target = np.zeros_like(source)
    view_of(target).write(0, flat)
    assert (target == source).all()


def test_zero_strides_and_offsets_past_four_gibibytes():
    row = np.arange(5, dtype=np.uint8)
    view = view_of(np.broadcast_to(row, (2**33, 5)), np.broadcast_to(np.uint8(9), (2, 2)))
    assert view.size == 5 * 2**33 + 4
    assert read(view, view.size - 11, view.size).tolist() == [3, 4, 0, 1, 2, 3, 4, 9, 9, 9, 9]


def test_direct_gives_the_address_of_contiguous_ranges_only():
    block = np.zeros((4, 6), np.int64)
    address = block.ctypes.data
    view = view_of(np.empty((0, 3)), block[:, None, :], block[::-1, :4], block.view(">i8"))
    assert view.direct(0, 192, 8) == address
    assert view.direct(4, 8, 4) == address + 4
    assert view.direct(4, 8, 8) is None
    assert view.direct(8, 192, 8) is None
    assert view.direct(192 + 40, 24, 8) == address + 2 * 48 + 8
    assert view.direct(192 + 40, 32, 8) is None
    assert view.direct(192 + 128, 8, 8) is None
    assert view.direct(view.size, 8, 8) is None
    assert view_of(block.T).direct(0, 16, 8) is None


def test_empty_views_and_bad_ranges():
    assert read(view_of(), 0, 0).size == 0
    assert view_of(np.empty((3, 0, 2))).size == 0
    with pytest.raises(IndexError, match="9 bytes at 0 lie outside a view of 8"):
        read(view_of(np.zeros(1)), 0, 9)
    with pytest.raises(ValueError, match="cut a swap unit of 8"):
        read(view_of(np.zeros(2, ">f8")), 4, 12)
