"""What is kept for a rank that receives late is generous, bounded, and freed."""

import weakref

import numpy as np
import pytest
from jobs import spawn

import tercet


@pytest.mark.ranks(2, 3)
@pytest.mark.hosts("1+1")
@pytest.mark.parametrize(("length", "count"), [(1, 5000), (2048, 700)])
def test_all_may_send_many_small_messages_before_any_receives(comm, length, count):
    for number in range(count):
        comm.send(np.full(length, number), (comm.rank + 1) % comm.size)
    assert [comm.recv()[-1] for _ in range(count)] == list(range(count))


@pytest.mark.parametrize("length", [100, 16 << 10])
def test_a_sender_waits_once_the_limit_is_reached(monkeypatch, length):
    def program(comm):
        side = comm.dup()
        if comm.rank == 1:  # It sits in another call, where it takes whatever is sent.
            sent = side.recv(0)
            assert [comm.recv(0)[-1] for _ in range(sent + 1)] == [*range(sent), -1]
            return side.send(0, 0), comm.recv(0)
        x, sent = np.zeros(length // 4, "int32"), 0
        with pytest.raises(tercet.TimeoutError):
            while sent * length < 20 << 20:
                x[-1] = sent
                comm.send(x, 1, timeout=0.5)
                sent += 1
        side.send(sent, 1)
        comm.send(np.array([-1]), 1)
        side.recv(1)
        comm.send(x, 1, timeout=10)
        return sent

    monkeypatch.setenv("TERCET_BUFFER_LIMIT", "3MiB")
    assert 1 << 20 < spawn(program, 2)[0] * length < 5 << 20


def test_a_limit_that_is_no_size_is_named(monkeypatch):
    monkeypatch.setenv("TERCET_BUFFER_LIMIT", "plenty")
    with pytest.raises(ValueError, match=r"TERCET_BUFFER_LIMIT must be a size.*plenty"):
        spawn(lambda comm: None, 1)


@pytest.mark.ranks(2)
def test_a_dropped_request_lets_go_of_its_array_once_it_has_ended(comm):
    standing = [comm.irecv(tag=9) for _ in range(20)]
    arrays = []
    for _ in range(5):
        arrays.append(weakref.ref(x := np.ones(100_000)))
        comm.isend(x, 1 - comm.rank), comm.iallreduce(x)
        del x
        assert comm.recv(1 - comm.rank, 0).sum() == 100_000
        comm.barrier()
    comm.sendrecv(0, 1 - comm.rank, 1 - comm.rank)
    assert [each() for each in arrays[:-1]] == [None] * 4
    assert all(request.cancel() for request in standing)
