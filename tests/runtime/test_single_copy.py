"""Data that is read straight from its sender's process, as on any processor from some size on."""

import ctypes
import os

import numpy as np
import pytest
from jobs import spawn

import tercet

PR_SET_DUMPABLE = 4


def data(rank, *shape):
    return np.random.default_rng(rank).integers(0, 256, shape, np.uint8)


def move_everything(comm):
    r, n = comm.rank, comm.size
    after, before = (r + 1) % n, (r - 1) % n
    for length in (40_000, 70_001, 600_007, 3_000_001):
        rows = np.stack([data(rank, n, length) for rank in range(n)])
        for x in (rows[r], np.asfortranarray(rows[r])):
            assert np.array_equal(comm.sendrecv(x, after, before), rows[before])
            assert np.array_equal(comm.alltoall(x), rows[:, r])
            assert np.array_equal(comm.allgather(x[0]), rows[:, 0])
            assert np.array_equal(comm.broadcast(x if r == 1 else None, 1), rows[1])
            assert np.array_equal(comm.scatter(x, 1), rows[1, r])
            wanted = np.concatenate([rows[rank, 0, rank * 999 :] for rank in range(n)])
            assert np.array_equal(comm.allgatherv(x[0, r * 999 :]), wanted)
            assert np.array_equal(comm.allgather_object({"x": x})[before]["x"], rows[before])
        x = rows[r].copy()
        assert np.array_equal(comm.sendrecv(x, after, before, out=x), rows[before])
        assert np.array_equal(comm.alltoall(x, out=x), np.roll(rows, 1, 0)[:, r])


@pytest.mark.parametrize("ranks", [2, 3])
def test_results_are_the_same(monkeypatch, ranks):
    monkeypatch.setenv("TERCET_SINGLE_COPY_FROM", "32KiB")
    spawn(move_everything, ranks)


@pytest.mark.parametrize("late", [False, True])
def test_a_kernel_that_refuses_changes_nothing(monkeypatch, late):
    def program(comm):
        x = data(comm.rank, 300_000)
        for _ in range(3 * late):
            comm.sendrecv(x, 1 - comm.rank, 1 - comm.rank), comm.allgather(x)
        comm.barrier()
        if os.getuid() == 0:
            os.seteuid(65534)  # Root may read any process.
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
        comm.barrier()
        for _ in range(2):
            assert np.array_equal(comm.allgather(x)[1], data(1, 300_000))
            assert np.array_equal(
                comm.sendrecv(x, 1 - comm.rank, 1 - comm.rank), data(1 - comm.rank, 300_000)
            )
        os.seteuid(os.getuid())

    monkeypatch.setenv("TERCET_SINGLE_COPY_FROM", "32KiB")
    spawn(program, 2)


def test_a_send_that_has_timed_out_is_never_read(monkeypatch):
    def program(comm):
        if comm.rank == 0:
            with pytest.raises(tercet.TimeoutError):
                comm.send(np.ones(100_000), 1, timeout=0.05)
        comm.barrier()
        return comm.send(np.zeros(100_000), 1) if comm.rank == 0 else comm.recv().sum()

    monkeypatch.setenv("TERCET_SINGLE_COPY_FROM", "32KiB")
    assert spawn(program, 2) == [None, 0]


@pytest.mark.parametrize("ahead", [16, 1024])
def test_any_distance_between_source_and_target(monkeypatch, ahead):
    def program(comm):
        def placed(offset, *shape):
            memory = np.zeros(np.prod(shape) + 8192, np.uint8)
            return np.ndarray(shape, np.uint8, memory, -memory.ctypes.data % 4096 + offset)

        for length in (40_960, 1 << 20, 3 << 20):
            x, out = placed(0, 2, length), placed(ahead, 2, length)
            x[:] = data(comm.rank, 2, length)
            for _ in range(2):
                assert np.array_equal(comm.alltoall(x, out=out)[1], data(1, 2, length)[comm.rank])
                assert np.array_equal(comm.broadcast(x, out=out), data(0, 2, length))

    monkeypatch.setenv("TERCET_SINGLE_COPY_FROM", "32KiB")
    spawn(program, 2)


def test_uneven_pieces_that_are_set_aside_keep_their_lengths(monkeypatch):
    def program(comm):
        first, second = comm.dup(), comm.dup()
        objects = [data(rank, 70_000 + rank).tobytes() for rank in range(2)]
        for _ in range(3):
            if comm.rank == 0:
                request = first.igather_object(objects[0], 1)
                second.barrier()
                request.wait()
            else:
                second.barrier()
                assert first.gather_object(objects[1], 1) == objects

    monkeypatch.setenv("TERCET_SINGLE_COPY_FROM", "32KiB")
    spawn(program, 2)


@pytest.mark.parametrize("probes", [False, True])
def test_a_stream_may_start_before_its_receive(monkeypatch, probes):
    def program(comm):
        for length in (17_000, 65_536, 300_001, 2_000_000):
            for seed in range(20):
                if comm.rank == 0:
                    comm.send(data(seed, length), 1)
                    continue
                if probes:
                    comm.probe(0)
                for _ in range(seed % 3):
                    comm.iprobe(0, tag=1)
                assert np.array_equal(comm.recv(0), data(seed, length))

    monkeypatch.setenv("TERCET_SINGLE_COPY_FROM", "1GiB")
    spawn(program, 2)
