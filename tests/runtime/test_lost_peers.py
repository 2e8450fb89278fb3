"""Ranks that exit, raise, die, fork or are late."""

import json
import os
import re
import signal
import threading
import time
import traceback

import numpy as np
import pytest
from jobs import spawn
from oracle import COLLECTIVES, Case

import tercet


def leave(comm, how, length, folder):
    """Rank 1 leaves. The others write down what they saw, since a failed job returns nothing."""
    x = np.ones(length)
    comm.allreduce(x)
    if comm.rank == 1:
        time.sleep(0.05)  # the others are asleep in their call by now
        if how == "raises":
            raise KeyError("no such shard")
        if how == "is killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "exits abruptly":
            os._exit(3)
        return
    seen = []
    for call in (lambda: comm.allreduce(x), comm.barrier):
        start = time.monotonic()
        try:
            call()
        except tercet.PeerLostError as error:
            seen.append((str(error), time.monotonic() - start))
    (folder / str(comm.rank)).write_text(json.dumps(seen))


def check_survivors(folder, size, *patterns):
    for rank in set(range(size)) - {1}:
        seen = json.loads((folder / str(rank)).read_text())
        assert len(seen) == 2
        for message, seconds in seen:
            assert seconds < 2
            for pattern in (r"rank 1\b", *patterns):
                assert re.search(pattern, message), f"no {pattern} in:\n{message}"


JOBS = pytest.mark.parametrize(("size", "length"), [(2, 600_000), (4, 3)])


@JOBS
def test_a_rank_skips_a_collective_and_exits(size, length, tmp_path):
    spawn(leave, size, "returns", length, tmp_path)
    check_survivors(tmp_path, size, "allreduce")


@JOBS
def test_a_rank_raises(size, length, tmp_path):
    with pytest.raises(KeyError, match="no such shard") as caught:
        spawn(leave, size, "raises", length, tmp_path)
    assert "in leave" in "".join(traceback.format_exception(caught.value))
    check_survivors(tmp_path, size)


@JOBS
def test_a_rank_is_killed(size, length, tmp_path):
    with pytest.raises(tercet.Error, match=r"rank 1\b.*SIGKILL"):
        spawn(leave, size, "is killed", length, tmp_path)
    check_survivors(tmp_path, size, "SIGKILL")


def test_a_rank_exits_without_cleaning_up(tmp_path):
    with pytest.raises(tercet.Error, match=r"rank 1\b.*3"):
        spawn(leave, 3, "exits abruptly", 3, tmp_path)
    check_survivors(tmp_path, 3)


def die_in_mid_transfer(comm, shared, folder):
    x = comm.empty(600_000, "float64") if shared else np.empty(600_000)
    x[...] = comm.rank + 1
    comm.barrier()
    if comm.rank == 1:
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGKILL)).start()
    with pytest.raises(tercet.PeerLostError, match=r"rank 1\b"):
        while True:
            assert (comm.allreduce(x) == 6).all()
    (folder / str(comm.rank)).touch()


@pytest.mark.parametrize("shared", [False, True])
def test_a_rank_is_killed_in_mid_transfer(shared, tmp_path):
    with pytest.raises(tercet.Error, match="SIGKILL"):
        spawn(die_in_mid_transfer, 3, shared, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "2"]


def finish_first(comm, length):
    if comm.rank:
        time.sleep(0.2)
    x = comm.empty(length, "int64")
    x[...] = np.arange(length) + comm.rank
    return int(comm.broadcast(x).sum())


@pytest.mark.parametrize("length", [5, 50_000])
def test_a_rank_that_has_done_its_part_may_exit(length):
    assert spawn(finish_first, 2, length) == [sum(range(length))] * 2


def dawdle(comm):
    if comm.rank == 1:
        time.sleep(2.2)  # longer than any fault takes to be reported
    start = time.process_time()
    return comm.allreduce(comm.rank), time.process_time() - start


def test_a_slow_rank_is_no_false_alarm_and_waiting_is_cheap():
    for total, processor_seconds in spawn(dawdle, 3):
        assert total == 3
        assert processor_seconds < 0.5


@pytest.mark.ranks(3)
def test_a_timeout_that_is_not_reached(comm):
    for name in COLLECTIVES:
        Case(comm, name, (5,)).check(timeout=[20, 20.5, None][comm.rank])
    for timeout in (float("inf"), 1e30, np.float32(20)):
        if comm.rank == 0:
            time.sleep(0.01)
        assert comm.allreduce(1, timeout=timeout) == 3


@pytest.mark.ranks(2)
def test_other_threads_run_while_a_rank_waits(comm):
    comm.allreduce(0.0)  # On a busy machine the ranks start far apart.
    if comm.rank == 1:
        time.sleep(0.2)
        comm.allreduce(time.monotonic())
    else:
        ticks = []
        timer = threading.Timer(0.02, lambda: ticks.append(time.monotonic()))
        timer.start()
        peer_arrived = comm.allreduce(0.0)
        timer.join()
        assert ticks[0] < peer_arrived


IMPATIENT = {
    "barrier": lambda comm, **options: comm.barrier(**options),
    "allreduce": lambda comm, **options: comm.allreduce(np.ones(600_000), **options),
    "allgatherv": lambda comm, **options: comm.allgatherv(np.ones(comm.rank), **options),
}


def give_up(comm, name, folder):
    call = IMPATIENT[name]
    call(comm)
    if comm.rank == 0:
        start = time.monotonic()
        with pytest.raises(tercet.TimeoutError, match=name) as caught:
            call(comm, timeout=0.1)
        assert 0.1 <= time.monotonic() - start < 2
        assert isinstance(caught.value, TimeoutError)
        assert re.search(r"ranks? 1\b", str(caught.value)), caught.value
        with pytest.raises(tercet.Error, match=name):  # the first cause, and no waiting
            comm.allgather(1)
    # The ranks take turns, so that rank 0 is still alive when rank 1 finds it has given up.
    while comm.rank == 1 and not (folder / "0").exists():
        time.sleep(0.01)
    if comm.rank == 1:
        with pytest.raises(tercet.PeerLostError, match=r"rank 0\b"):
            call(comm)  # may complete with what rank 0 had sent
            call(comm)
    (folder / str(comm.rank)).touch()
    while not (folder / "1").exists():
        time.sleep(0.01)


@pytest.mark.parametrize("name", IMPATIENT)
def test_a_timeout_breaks_the_communicator(name, tmp_path):
    spawn(give_up, 2, name, tmp_path)


def fork(comm):
    x = comm.empty(20_000, "float64")
    x[...] = comm.rank + 1
    for _ in range(3):
        comm.allreduce(x)
    child = os.fork()
    if child == 0:
        refused = 0
        try:
            for call in (lambda: comm.allreduce(x), comm.barrier, lambda: comm.empty(3, "int8")):
                try:
                    call()
                except tercet.Error as error:
                    refused += "fork" in str(error)
            x = None  # dropping the array here must not free the parent's
        finally:
            os._exit(refused)
    refused = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return refused, set(comm.allreduce(x).tolist())


def test_a_forked_child_cannot_use_its_parents_communicator():
    assert spawn(fork, 2) == [(3, {3.0})] * 2
