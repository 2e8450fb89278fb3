"""Ranks that wait for each other raise DeadlockError, with each one's call and source line."""

import contextlib
import re
import threading
import time

import numpy as np
import pytest
from jobs import spawn

import tercet
from tercet import ANY
from tercet.runtime.diagnose.faults import JOURNAL_LENGTH

LARGE = 300_000


def after(c):
    return (c.rank + 1) % c.size


def flood(c):
    while True:
        c.send(np.ones(2000), after(c))


# What rank 0 does and what the others do, on communicators a and b. A call has a line to itself,
# because the report must give both lines.
CYCLES = {
    "receives": (
        lambda a, b: a.recv(after(a)),
        lambda a, b: a.recv_object(after(a)),
    ),
    "large sends": (
        lambda a, b: a.send(np.ones(LARGE), after(a)),
        lambda a, b: a.send_object(bytes(LARGE), after(a)),
    ),
    "synchronous sends": (
        lambda a, b: a.ssend(1, after(a)),
        lambda a, b: a.issend(1, after(a)).wait(),
    ),
    "wildcards": (
        lambda a, b: a.recv(),
        lambda a, b: a.probe(ANY, ANY),
    ),
    "wrong tag": (
        lambda a, b: a.recv(1, tag=7),
        lambda a, b: a.ssend(1, 0, tag=8),
    ),
    "wrong communicator": (
        lambda a, b: a.recv(1),
        lambda a, b: b.send(np.ones(LARGE), 0),
    ),
    "receive against collective": (
        lambda a, b: a.recv(1),
        lambda a, b: a.allreduce(np.ones(LARGE)),
    ),
    "sendrecv against collective": (
        lambda a, b: a.sendrecv(1, None, 1),
        lambda a, b: a.allgatherv(np.ones(2)),
    ),
    "two communicators": (
        lambda a, b: a.barrier(),
        lambda a, b: b.allreduce(1),
    ),
    "requests for collectives": (
        lambda a, b: a.iallreduce(np.ones(3)).wait(),
        lambda a, b: b.ibarrier().wait(),
    ),
    "several requests": (
        lambda a, b: tercet.wait_any([a.irecv(1), b.irecv(1)]),
        lambda a, b: tercet.wait_all([a.isend(1, None), a.irecv(0)]),
    ),
}


def deadlock(call):
    start = time.monotonic()
    with pytest.raises(tercet.DeadlockError) as caught:
        call()
    assert time.monotonic() - start < 2
    return str(caught.value)


def check_cycle(comm, kind):
    a, b = comm.dup(), comm.dup()
    message = deadlock(lambda: CYCLES[kind][comm.rank > 0](a, b))
    for call in CYCLES[kind]:
        names = [name for name in call.__code__.co_names if hasattr(a, name)]
        line = rf"test_deadlocks.py:{call.__code__.co_firstlineno}\b"
        assert re.search(rf"{names[-1].removeprefix('i')}.*{line}", message), message


@pytest.mark.ranks(3)
@pytest.mark.one_machine  # Elsewhere, a rank behind the cycle gets a report of its own.
@pytest.mark.parametrize("kind", CYCLES)
def test_a_cycle(comm, kind):
    check_cycle(comm, kind)


@pytest.mark.sweep
@pytest.mark.ranks(2, 8)
@pytest.mark.parametrize("kind", CYCLES)
def test_a_cycle_on_more_rank_counts(comm, kind):
    check_cycle(comm, kind)


def outlive_a_cycle_of_requests(comm):
    side = comm.dup()
    if comm.rank:
        side.ibarrier()  # Never waited for, so its error is still there at exit.
    message = deadlock(lambda: side.recv(1 - comm.rank))
    for _ in range(JOURNAL_LENGTH):
        comm.dup()
    return message


def test_a_deadlock_is_not_raised_again_at_exit_however_many_communicators_follow():
    assert all("wait for each other" in each for each in spawn(outlive_a_cycle_of_requests, 2))


@pytest.mark.ranks(1)
@pytest.mark.parametrize(
    "call", [lambda c: c.recv(), lambda c: c.ssend(1, 0)], ids=["recv", "ssend"]
)
def test_a_rank_that_waits_for_itself(comm, call):
    side = comm.dup()
    assert "rank 0" in deadlock(lambda: call(side))


@pytest.mark.ranks(2)
def test_senders_that_have_used_up_the_buffering(comm):
    with pytest.raises(tercet.DeadlockError, match="send"):  # Filling it can take seconds.
        flood(comm.dup())


@pytest.mark.ranks(2)
def test_only_the_communicators_involved_are_broken(comm):
    side, other = comm.dup(), comm.dup()
    unrelated = other.irecv()
    first = deadlock(lambda: side.recv(after(side)))
    site = re.search(r"test_deadlocks.py:\d+", first)[0]
    for call in (side.barrier, side.recv, lambda: side.send(1, 0), lambda: side.irecv().wait()):
        assert site in deadlock(call)
    other.send(comm.rank, after(other))
    assert unrelated.wait() == after(other)


@pytest.mark.ranks(3)
def test_a_cycle_is_found_while_another_rank_is_busy(comm):
    side = comm.dup()
    if comm.rank < 2:
        message = deadlock(lambda: side.recv(1 - comm.rank))
        assert "rank 2" not in message
        comm.send(0, 2)
    else:
        for source in (0, 1):
            while comm.iprobe(source, ANY) is None:
                time.sleep(0.01)
            comm.recv(source)


@pytest.mark.ranks(3)
def test_a_rank_that_waits_behind_a_cycle_does_not_hang(comm):
    side = comm.dup()
    start = time.monotonic()
    with pytest.raises((tercet.DeadlockError, tercet.PeerLostError), match=r"(?i)deadlock"):
        side.recv([1, 0, 0][comm.rank])
    assert time.monotonic() - start < 2


def outlive_a_deadlock(comm):
    with contextlib.suppress(tercet.DeadlockError):
        comm.dup().recv(1 - comm.rank)
    if comm.rank == 0:
        time.sleep(0.2)
        comm.recv(1)


def test_an_old_deadlock_is_not_blamed_for_a_later_error():
    with pytest.raises(tercet.PeerLostError, match="rank 1 exited"):
        spawn(outlive_a_deadlock, 2)


def test_an_uncaught_deadlock_fails_the_job():
    with pytest.raises(tercet.DeadlockError, match=r"test_deadlocks.py:\d+"):
        spawn(lambda comm: comm.recv(1 - comm.rank), 2)


def rescued(comm):
    if comm.rank == 0:
        threading.Timer(2, comm.send, (41, 1)).start()
    got = comm.recv(1 - comm.rank)
    if comm.rank == 1:
        comm.send(got + 1, 0)
    return got


def test_a_cycle_that_a_thread_may_break_is_reported_and_outlived(capsys):
    assert spawn(rescued, 2) == [42, 41]
    report = capsys.readouterr().err
    assert re.search(r"recv.*test_deadlocks.py:\d+", report), report
    assert "thread" in report
    assert report.count("test_deadlocks.py") <= 4, "the report is repeated"
