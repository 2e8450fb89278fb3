"""tercet.Pool."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest

import tercet
from tercet.launch import stopping


@pytest.fixture(scope="module")
def pool():
    with tercet.Pool(3) as made:
        yield made


def test_a_python_without_memfd_create_will_do(pool, monkeypatch):
    def share(comm):
        del os.memfd_create
        return comm.share([4, 5]).tolist()

    monkeypatch.delattr(os, "memfd_create")  # As in conda's builds.
    assert pool.run(share) == [[4, 5]] * 3


def test_ranks_keep_their_state_between_calls(pool):
    pool.run(lambda comm, scale: tercet.Pool.state.update(x=comm.rank * scale), scale=10)
    assert pool.run(lambda comm: comm.allreduce(tercet.Pool.state["x"])) == [30] * 3
    assert pool.run(lambda comm: os.getpid()) == pool.run(lambda comm: os.getpid())


def test_map_keeps_the_order_and_uses_whichever_rank_is_free(pool):
    assert pool.map(lambda x: x * x, iter(range(500))) == [x * x for x in range(500)]
    assert pool.map(abs, []) == []
    slow, *quick = pool.map(lambda x: (time.sleep(x), os.getpid())[1], [0.5] + [0] * 8)
    assert slow not in quick


def test_errors_are_raised_here_and_the_pool_goes_on(pool):
    with pytest.raises(ZeroDivisionError) as raised:
        pool.run(lambda comm: comm.allreduce(1 / (comm.rank - 1)))
    assert "on rank 1" in str(raised.value.__cause__)
    with pytest.raises(tercet.MismatchError):
        pool.run(lambda comm: comm.rank and comm.allreduce(1))
    with pytest.raises(ValueError, match="invalid literal"):
        pool.map(int, ["1", "x", "3"] * 20)
    with pytest.raises(StopIteration):
        pool.map(next, [iter([1]), iter([]), iter([3])])
    with pytest.raises(TypeError, match="pickle"):
        pool.map(id, [1, 2, threading.Lock()])
    assert pool.run(lambda comm: comm.allreduce(1)) == [3] * 3


def test_ctrl_c_interrupts_the_ranks_and_keeps_them():
    with tercet.Pool(2) as pool:
        pids = pool.run(lambda comm: os.getpid())
        before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                pool.run(
                    lambda comm, pid: (
                        comm.barrier(),
                        comm.rank or os.kill(pid, signal.SIGUSR1),
                        time.sleep(30),
                    ),
                    os.getpid(),
                )
        finally:
            signal.signal(signal.SIGUSR1, before)
        assert pool.run(lambda comm: os.getpid()) == pids
    assert not any(os.path.exists(f"/proc/{pid}") for pid in pids)


@pytest.mark.parametrize(
    ("task", "kind"),
    [
        (lambda comm: comm.rank and os._exit(3), tercet.PeerLostError),
        (lambda comm: time.sleep(30) if comm.rank else 1 / 0, ZeroDivisionError),
    ],
)
def test_a_rank_that_dies_or_stays_stuck_closes_the_pool(monkeypatch, task, kind):
    monkeypatch.setattr(stopping, "_FAILURE_GRACE_SECONDS", 0.2)
    pool = tercet.Pool(2)
    with pytest.raises(kind):
        pool.run(task)
    with pytest.raises(tercet.Error, match="closed"):
        pool.run(print)


@pytest.mark.parametrize("leave", ["sys.exit", "os._exit"])
def test_a_task_that_exits_with_status_0_closes_the_pool(leave):
    source = f"import os, sys, tercet; tercet.Pool(2).map({leave}, [0])"
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, timeout=60)
    assert b"PeerLostError: a rank of the pool has exited" in done.stderr


def test_calls_from_several_threads_take_turns():
    source = """
import tercet, concurrent.futures as futures
with tercet.Pool(2) as pool, futures.ThreadPoolExecutor(3) as threads:
    print([*threads.map(lambda k: sum(pool.map(lambda x: k * x, range(100))), [1, 2, 3])])
"""
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, timeout=60)
    assert (done.stdout, done.stderr) == (b"[4950, 9900, 14850]\n", b"")


def test_a_rank_lost_between_calls_sends_its_caller_no_sigpipe():
    script = """
import os, select, signal, tercet
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
with tercet.Pool(1) as pool:
    os.kill(*pool.run(lambda comm: os.getpid()), signal.SIGKILL)
    select.select(pool._lines, [], [])
    pool.run(print)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1
    assert "PeerLostError: rank 0 was killed by SIGKILL" in done.stderr
