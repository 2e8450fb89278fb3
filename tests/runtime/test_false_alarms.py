"""Slow is not stuck. Each case makes ranks wait for longer than a deadlock takes to be reported.

So that they cost one pause between them, the cases run side by side, each on ranks of its own.
"""

import asyncio
import os
import signal
import time

import numpy as np
import pytest

import tercet

PAUSE = 2.2
LARGE = 300_000


def chain_behind_a_slow_rank(comm):
    if comm.rank == 0:
        time.sleep(PAUSE)
        assert comm.recv(1) == 1
    elif comm.rank == 1:
        comm.ssend(1, 0)
        comm.send(2, 2)
    elif comm.rank == 2:
        assert comm.irecv(1).wait() == 2
    assert comm.allreduce(1) == comm.size


def wildcard_with_a_slow_sender(comm):
    """Ranks 0 and 1 wait for each other, except that rank 2 could also release rank 0."""
    if comm.rank == 0:
        comm.send(comm.recv() + 1, 1)
    elif comm.rank == 1:
        assert comm.recv(0) == 6
    else:
        time.sleep(PAUSE)
        comm.send(5, 0)


def wait_any_with_a_slow_sender(comm):
    if comm.rank == 0:
        requests = [comm.irecv(1), comm.irecv(2)]
        assert tercet.wait_any(requests) == (1, 2)
        comm.send(1, 1)
        assert requests[0].wait() == 1
    elif comm.rank == 1:
        comm.send(comm.recv(0), 0)
    else:
        time.sleep(PAUSE)
        comm.send(2, 0)


def computing_with_requests_pending(comm):
    """Rank 0's requests would close a cycle if it were waiting for them."""
    if comm.rank == 0:
        requests = [comm.irecv(1), comm.iallreduce(1)]
        end = time.monotonic() + PAUSE
        while time.monotonic() < end:
            assert not any(request.test() for request in requests)
            time.sleep(0.01)
        comm.send(3, 1)
        assert tercet.wait_all(requests) == [3, 2]
    else:
        comm.send(comm.recv(0), 0)
        assert comm.allreduce(1) == 2


def _cycle_until_a_timeout(comm, wait):
    if comm.rank == 0:
        try:
            wait()
        except TimeoutError:
            comm.send(7, 1)
    else:
        assert comm.recv(0) == 7


def receive_with_a_timeout(comm):
    _cycle_until_a_timeout(comm, lambda: comm.recv(1, timeout=PAUSE))


def request_with_a_timeout(comm):
    request = comm.ibarrier() if comm.rank == 0 else None
    _cycle_until_a_timeout(comm, lambda: request.wait(timeout=PAUSE))
    (request or comm.ibarrier()).wait()


def another_task_will_send(comm):
    async def main():
        asyncio.get_running_loop().call_later(PAUSE, comm.send, 8, 1)
        assert await comm.irecv(1) == 8

    asyncio.run(main()) if comm.rank == 0 else comm.send(comm.recv(0), 0)


def stopped_with_its_message_waiting(comm):
    """Rank 1 still says that it waits for rank 0, but only because it has had no time to look."""
    if comm.rank == 1:
        comm.send(os.getpid(), 0)
        comm.send(comm.recv(0) + 1, 0)
    elif comm.rank == 0:
        pid = comm.recv(1)
        time.sleep(0.3)
        os.kill(pid, signal.SIGSTOP)
        comm.send(pid, 2)
        comm.send(1, 1)
        assert comm.recv(1) == 2
    else:
        pid = comm.recv(0)
        time.sleep(PAUSE)
        os.kill(pid, signal.SIGCONT)


def slow_operation_of_a_request(comm):
    """Both ranks wait, and the work goes on in the background."""
    pauses = [PAUSE] if comm.rank == 0 else []

    def add(a, b):
        time.sleep(pauses.pop() if pauses else 0)
        return a + b

    request = comm.ireduce(np.ones(3), tercet.Op(add, commutative=True))
    if comm.rank == 0:
        comm.send(request.wait(), 1)
    else:
        assert comm.recv(0).tolist() == [2, 2, 2]
        request.wait()


CASES = [
    (chain_behind_a_slow_rank, 4),
    (wildcard_with_a_slow_sender, 3),
    (wait_any_with_a_slow_sender, 3),
    (computing_with_requests_pending, 2),
    (receive_with_a_timeout, 2),
    (request_with_a_timeout, 2),
    (another_task_will_send, 2),
    (stopped_with_its_message_waiting, 3),
    (slow_operation_of_a_request, 2),
]
CASE_OF_RANK = [index for index, (_, size) in enumerate(CASES) for _ in range(size)]


def run_own_case(comm):
    index = CASE_OF_RANK[comm.rank]
    team = comm.split(index)
    start = time.process_time()
    CASES[index][0](team)
    comm.barrier()
    return time.process_time() - start


def test_no_case_raises_prints_or_spins(capsys):
    processor_seconds = tercet.spawn(run_own_case, len(CASE_OF_RANK), timeout=60)
    assert capsys.readouterr().err == ""
    assert max(processor_seconds) < PAUSE / 4


@pytest.mark.sweep
@pytest.mark.ranks(2, 8)
def test_ranks_that_always_wait_but_never_for_long(comm):
    """At any instant every rank but one is in a receive, and the one is about to be."""
    dest, source = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    end, laps = comm.broadcast(time.monotonic() + 2 * PAUSE), 0
    while True:
        if comm.rank == 0:
            comm.send(np.full([1, LARGE][laps % 50 == 0], time.monotonic() < end), dest)
        token = comm.recv(source)
        if comm.rank:
            comm.send(token, dest)
        laps += 1
        if not token[0]:
            break
    assert set(comm.allgather(laps)) == {laps}
