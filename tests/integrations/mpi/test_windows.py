"""One-sided windows: atomicity, locks, and the errors that MPI leaves undefined."""

import gc
import time
from pathlib import Path

import numpy as np
import pytest
from jobs import Lazy, spawn

import tercet

MPI = Lazy("tercet.MPI")


def window(flavor, values):
    """A window of these values on each rank, its memory, and each rank's first displacement."""
    world = MPI.COMM_WORLD
    if flavor == "Create_dynamic":
        (win := MPI.Win.Create_dynamic(comm=world)).Attach(values)
        return win, values, world.allgather(MPI.Get_address(values))
    if flavor == "Create":
        return MPI.Win.Create(values, comm=world), values, [0] * world.size
    win = getattr(MPI.Win, flavor)(values.nbytes, comm=world)
    (memory := np.frombuffer(win, values.dtype))[:] = values
    world.Barrier()
    return win, memory, [0] * world.size


FLAVORS = pytest.mark.parametrize("flavor", ["Allocate", "Create", "Create_dynamic"])


@pytest.mark.ranks(3)
@pytest.mark.hosts("2+1")
@FLAVORS
def test_counters_lose_no_update(comm, flavor):
    win, memory, starts = window(flavor, np.zeros(2, np.int64))
    one, old, seen, rounds = np.ones(1, np.int64), np.empty(1, np.int64), [], 30
    for _ in range(rounds):
        win.Lock(0, MPI.LOCK_SHARED)
        win.Fetch_and_op(one, old, 0, starts[0])
        win.Unlock(0)
        seen.append(int(old[0]))
        win.Lock(0)
        win.Get(old, 0, starts[0] + 8)
        win.Flush(0)
        win.Put(old + 1, 0, starts[0] + 8)
        win.Unlock(0)
    assert sorted(MPI.COMM_WORLD.allreduce(seen)) == list(range(3 * rounds))
    assert comm.rank or memory.tolist() == [3 * rounds] * 2
    win.Free()


@pytest.mark.ranks(2)
@pytest.mark.one_machine
@FLAVORS
def test_a_target_need_not_help_and_a_poller_starves_nobody(comm, flavor):
    win, memory, starts = window(flavor, np.zeros(2))
    deadline, got = time.monotonic() + 20, np.zeros(1)
    if comm.rank == 0:
        while not memory[0]:
            assert time.monotonic() < deadline
        while not got[0]:
            win.Lock(0), win.Get(got, 0, starts[0] + 8), win.Unlock(0)
            assert time.monotonic() < deadline
    else:
        for offset in (0, 8):
            win.Lock(0), win.Put(np.ones(1), 0, starts[0] + offset), win.Unlock(0)
    win.Free()


@pytest.mark.ranks(3)
@pytest.mark.one_machine
def test_readers_that_need_each_other_pass_a_waiting_writer(comm):
    win, _, _ = window("Allocate", np.zeros(1))
    if comm.rank == 0:
        win.Lock(0, MPI.LOCK_SHARED)
    comm.barrier()
    if comm.rank == 0:
        comm.recv(2)
    else:
        time.sleep(0.05 * (comm.rank - 1))
        win.Lock(0, MPI.LOCK_SHARED if comm.rank == 2 else MPI.LOCK_EXCLUSIVE)
    if comm.rank == 2:
        comm.send(1, 0)
    win.Unlock(0)
    win.Free()
    assert win == MPI.WIN_NULL


@pytest.mark.ranks(2)
@pytest.mark.one_machine
@FLAVORS
def test_start_waits_for_post(comm, flavor):
    win, memory, starts = window(flavor, np.zeros(1))
    other = MPI.COMM_WORLD.group.Excl([comm.rank])
    win.Start(other)
    time.sleep(0.05 * comm.rank)
    memory[0] = 10
    win.Post(other)
    win.Accumulate(np.array([comm.rank + 1.0]), 1 - comm.rank, starts[1 - comm.rank])
    win.Complete(), win.Wait()
    assert memory[0] == 12 - comm.rank
    win.Free()


@pytest.mark.ranks(3)
@pytest.mark.one_machine
def test_shared_parts_lie_end_to_end_and_outlast_the_window(comm):
    win = MPI.Win.Allocate_shared(8 * comm.rank, 8, comm=MPI.COMM_WORLD)
    parts = [np.frombuffer(win.Shared_query(rank)[0]) for rank in range(3)]
    parts[comm.rank][:] = comm.rank
    assert parts[2].ctypes.data - parts[1].ctypes.data == 8
    assert len(win.Shared_query(MPI.PROC_NULL)[0]) == 8
    win.Free()
    assert np.concatenate(parts).tolist() == [1, 2, 2]


@pytest.mark.ranks(2)
@pytest.mark.one_machine
@FLAVORS
def test_misuse_is_an_error_and_changes_nothing(comm, flavor):
    win, memory, starts = window(flavor, np.zeros(4))
    other, x = 1 - comm.rank, np.ones(2)
    start = starts[other]

    def refused(kind, text, call):
        with pytest.raises(MPI.Exception, match=text) as raised:
            call()
        assert raised.value.error_class == getattr(MPI, kind)

    refused("ERR_RMA_SYNC", "outside an epoch", lambda: win.Put(x, other, start))
    refused("ERR_RMA_SYNC", "holds no lock", lambda: win.Unlock(other))
    refused("ERR_RMA_SYNC", "no Start", win.Complete)
    win.Lock(other)
    refused("ERR_RMA_SYNC", "already", lambda: win.Lock(other))
    refused("ERR_RMA_SYNC", "still open", win.Free)
    for place in (start + 24, start - 8, 1 << 62):
        refused("ERR_RMA_RANGE", f"rank {other}", lambda place=place: win.Put(x, other, place))
    column = MPI.DOUBLE.Create_vector(2, 1, 4).Commit()
    refused("ERR_RMA_RANGE", "reaches", lambda: win.Put(x, other, [start, 1, column]))
    refused("ERR_TRUNCATE", "16 bytes", lambda: win.Put(x, other, [start, 1, MPI.DOUBLE]))
    refused("ERR_TYPE", "int64", lambda: win.Accumulate(x, other, [start, 2, MPI.LONG]))
    refused("ERR_OP", "predefined", lambda: win.Accumulate(x, other, start, MPI.Op.Create(max)))
    refused("ERR_RANK", "not a rank", lambda: win.Put(x, 2))
    win.Unlock(other)
    win.Lock_all()
    refused("ERR_RMA_SYNC", "cannot end Lock_all", lambda: win.Unlock(other))
    win.Unlock_all()
    copy = MPI.Win(win)
    win.Free()
    refused("ERR_WIN", "freed", lambda: copy.Lock(other))
    assert not memory.any()
    with pytest.raises(MemoryError, match="rank 1 cannot share"):
        MPI.Win.Allocate(comm.rank << 45, comm=MPI.COMM_WORLD)


def test_a_lock_that_is_never_released_is_a_deadlock():
    def forget(comm):
        win = MPI.Win.Allocate(8, comm=MPI.COMM_WORLD)
        if comm.rank == 0:
            win.Lock(0)
        comm.barrier()
        win.Lock(0) if comm.rank else comm.barrier()

    with pytest.raises(tercet.DeadlockError, match=r"(?s)rank 1 +Lock\(\).*Call Unlock"):
        spawn(forget, 2)


def test_a_rank_that_ends_with_a_lock_is_named():
    def forget(comm):
        win = MPI.Win.Allocate(8, comm=MPI.COMM_WORLD)
        comm.rank or win.Lock(1)
        comm.barrier()
        comm.rank and win.Lock(1)

    with pytest.raises(tercet.PeerLostError, match=r"rank 0 has ended .* without Unlock\(1\)"):
        spawn(forget, 2)


def test_a_rank_that_ends_early_keeps_its_memory_for_the_others(start):
    job = start(
        """
        import numpy as np
        from mpi4py import MPI
        win = MPI.Win.Create(x := np.array([7 + comm.rank]), comm=MPI.COMM_WORLD)
        if comm.rank:
            time.sleep(0.5)
            win.Lock(0), win.Get(x, 0), win.Unlock(0)
            print(x)
        """
    ).finish()
    assert (job.status, job.out, job.err) == (0, "[7]\n", "")


@pytest.mark.ranks(2)
@pytest.mark.one_machine
def test_a_freed_window_keeps_its_memory_only_for_arrays_that_view_it(comm):
    def mappings():
        gc.collect()
        return Path("/proc/self/maps").read_text().count("tercet-shared")

    before = mappings()
    win = MPI.Win.Allocate(8, comm=MPI.COMM_WORLD)
    win.Lock(0)
    win.Unlock(0)
    win.Free()
    assert mappings() == before
    with pytest.raises(MPI.Exception, match="has been freed"):
        win.Lock(0)

    win, memory, _ = window("Allocate", np.ones(2))
    win.Free()
    assert (mappings(), memory.tolist()) == (before + 1, [1, 1])
