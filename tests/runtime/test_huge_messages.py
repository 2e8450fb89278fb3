"""Sizes that do not fit in 32 bits. The largest test needs about 9 GiB of memory."""

import numpy as np
import pytest

import tercet

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PIECE = 1 << 22


def counting(nbytes):
    """Bytes in which every word holds its own index, so that no misplaced piece goes unseen."""
    return np.arange(-(-nbytes // 8), dtype="uint64").view("uint8")[:nbytes]


def is_counting(buffer, nbytes):
    x = np.frombuffer(buffer, "uint8")
    for start in range(0, nbytes, 8 * PIECE):
        want = np.arange(start // 8, start // 8 + PIECE, dtype="uint64").view("uint8")
        if not np.array_equal(x[start : start + 8 * PIECE], want[: nbytes - start]):
            return False
    return len(x) == nbytes


def pass_buffer(comm, nbytes):
    if comm.rank == 0:
        x = counting(nbytes)
        comm.send(x, 1)
        return comm.isend(x, 1).wait()
    status = tercet.Status()
    x = comm.recv(0, status=status)
    first = is_counting(x, nbytes)
    x[...] = 0
    return status.nbytes, first, is_counting(comm.irecv(0, out=x).wait(), nbytes)


def test_a_buffer_over_4_gib():
    nbytes = (4 << 30) + 4099
    assert tercet.spawn(pass_buffer, 2, args=(nbytes,), timeout=500)[1] == (nbytes, True, True)


def pass_object(comm, nbytes, kind):
    if comm.rank == 0:
        payload = counting(nbytes) if kind == "array" else counting(nbytes).tobytes()
        return comm.send_object({"payload": payload, "after": "end"}, 1)
    got = comm.recv_object(0)
    return is_counting(got["payload"], nbytes), got["after"]


@pytest.mark.parametrize("kind", ["array", "bytes"])  # beside the pickle, and inside it
def test_an_object_over_2_gib(kind):
    results = tercet.spawn(pass_object, 2, args=((2 << 30) + 4099, kind), timeout=500)
    assert results[1] == (True, "end")


def gather_halves(comm, nbytes):
    x = counting(nbytes)
    whole = comm.gatherv(x[: nbytes // 2] if comm.rank == 0 else x[nbytes // 2 :])
    return whole is not None and is_counting(whole, nbytes)


def test_a_gather_whose_total_is_over_2_gib():
    assert tercet.spawn(gather_halves, 2, args=((2 << 30) + 4099,), timeout=500) == [True, False]
