"""What the engine promises beneath the API: several operations in flight, and bounded waiting."""

import os
import threading
import time

import numpy as np
import pytest

import tercet
from tercet.runtime.diagnose.signatures import Signature


def test_threads_on_their_own_contexts_do_not_block_or_cross():
    def program(comm):
        wrong = []

        def work(own, scale):
            for round_ in range(60):
                length = [1, 500, 200_000][round_ % 3]
                x = own.empty(length, np.int64) if round_ % 2 else np.empty(length, np.int64)
                x[:] = np.arange(length) * scale + own.rank
                expected = np.arange(length) * scale * own.size + sum(range(own.size))
                if not np.array_equal(own.allreduce(x, timeout=30), expected):
                    wrong.append((scale, round_))
            wrong.append(None)

        threads = [threading.Thread(target=work, args=(comm.dup(), k)) for k in (2, 3, 4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return wrong

    assert tercet.spawn(program, 3, timeout=60) == [[None] * 3] * 3


def test_a_waiting_message_does_not_hold_up_another_context():
    def program(comm):
        other = comm.dup()
        small = np.arange(100.0) if comm.rank == 0 else np.zeros(100)
        if comm.rank == 0:
            other.broadcast(small)
        total = comm.allreduce(np.full(1_000_000, comm.rank + 1.0), timeout=20)
        if comm.rank == 1:
            other.broadcast(small, timeout=20)
        return set(total), small.sum()

    assert tercet.spawn(program, 2, timeout=60) == [({3.0}, 4950.0)] * 2


@pytest.fixture
def one_core():
    """Ranks that share a core always read and write each other's shared arrays."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    yield
    os.sched_setaffinity(0, allowed)


def test_what_a_rank_has_taken_back_is_never_returned_as_data(one_core):
    def program(comm):
        other, x = comm.dup(), comm.empty(2048, np.float32)
        x[:] = 1
        if comm.rank == 1:
            other.barrier()
        try:
            return comm.allreduce(x, algorithm="recursive-doubling", timeout=0.05)
        except tercet.Error as error:
            x[:] = 1000
            return type(error)
        finally:
            if comm.rank == 0:
                other.barrier()

    first, second = tercet.spawn(program, 2, timeout=60)
    assert first is tercet.TimeoutError
    assert second is tercet.PeerLostError


def test_a_waiting_rank_publishes_whom_it_waits_for():
    def program(comm):
        if comm.rank == 1:
            deadline = time.monotonic() + 20
            while time.monotonic() < deadline:
                entries = comm._context.engine.segment.journal(0, comm._context.id)
                if entries and entries[-1][-1] == 1:
                    break
                time.sleep(0.01)
        comm.allreduce(np.ones(5, np.float32))
        return entries[-1][3:] if comm.rank == 1 else None

    description, site, awaited = tercet.spawn(program, 2, timeout=60)[1]
    assert (str(Signature.parse(description)), awaited) == ("allreduce(float32[5], op=sum)", 1)
    assert site.startswith("test_engine.py:")


def test_nothing_is_delivered_to_a_rank_that_has_given_up(one_core):
    def program(comm):
        other, x = comm.dup(), comm.empty((2, 1 << 20), np.float32)
        x[:] = comm.rank
        if comm.rank == 0:
            other.barrier()
        try:
            comm.allgather(np.full_like(x[0], comm.rank), out=x, timeout=0.05 if comm.rank else 30)
        except tercet.Error as error:
            raised = type(error)
        if comm.rank == 1:
            other.barrier()
        other.barrier()
        return raised, set(x[0].tolist())

    late, early = tercet.spawn(program, 2, timeout=60)
    assert late[0] is tercet.PeerLostError
    assert early == (tercet.TimeoutError, {1})


def test_spreading_crowded_ranks_leaves_their_affinity_alone():
    cores = sorted(os.sched_getaffinity(0))[:2]

    def program(comm):
        for mask in ({*cores}, {cores[-1]}, {*cores}):
            os.sched_setaffinity(0, mask)
            for _ in range(20):
                time.sleep(0.001)
                assert comm.allreduce(1) == 5
                assert os.sched_getaffinity(0) == mask

    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        tercet.spawn(program, 5, timeout=60)
    finally:
        os.sched_setaffinity(0, allowed)
