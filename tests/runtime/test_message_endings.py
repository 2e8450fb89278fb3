"""Messages and requests when a rank exits, fails, forks or is interrupted."""

import os
import re
import resource
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from jobs import spawn
from oracle import assert_same, data

import tercet
from tercet import ANY

LARGE = 700_000


def lost(call, *arguments):
    start = time.monotonic()
    try:
        call(*arguments)
    except tercet.PeerLostError as error:
        assert time.monotonic() - start < 2
        return str(error)
    raise AssertionError("no PeerLostError")


NEEDS_RANK_1 = [
    lambda c: c.recv(1),
    lambda c: c.recv(),
    lambda c: c.recv_object(1, timeout=20),
    lambda c: c.probe(1, ANY),
    lambda c: c.ssend(1, 1),
    lambda c: c.send(np.ones(LARGE), 1),
    lambda c: c.sendrecv(1, None, 1),
    lambda c: c.irecv(1).wait(),
    lambda c: tercet.wait_any([c.irecv(1), c.issend(1, 1)]),
    lambda c: c.iallreduce(1).wait(),
]


def outlive(comm, how, folder):
    comms = [comm.dup() for _ in NEEDS_RANK_1]
    comm.barrier()
    if comm.rank == 0:
        messages = [lost(*each) for each in zip(NEEDS_RANK_1, comms, strict=True)]
        (folder / "seen").write_text("\0".join(messages))
        return
    time.sleep(0.05)
    if how == "raises":
        raise KeyError("no such shard")
    if how == "is killed":
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("how", "error", "word"),
    [
        ("exits", None, "exited"),
        ("raises", KeyError, "KeyError"),
        ("is killed", tercet.Error, "KILL"),
    ],
)
def test_every_call_that_needs_a_lost_rank_raises(how, error, word, tmp_path):
    if error:
        with pytest.raises(error):
            spawn(outlive, 2, how, tmp_path)
    else:
        spawn(outlive, 2, how, tmp_path)
    messages = (tmp_path / "seen").read_text().split("\0")
    assert len(messages) == len(NEEDS_RANK_1)
    for message in messages:
        assert re.search(r"rank 1\b|every rank", message) and word in message, message


def workers_leave_one_by_one(comm):
    if comm.rank:
        time.sleep(0.4 * (comm.rank - 1))
        comm.send(comm.rank, 0)
        return None
    time.sleep(0.2)  # rank 1 has gone, and its message must have stayed
    return sorted([comm.recv(), comm.recv()]), bool(lost(comm.recv))


def test_a_wildcard_waits_while_any_sender_is_left(capsys):
    assert spawn(workers_leave_one_by_one, 3)[0] == ([1, 2], True)
    assert capsys.readouterr().err == ""


def one_worker_fails(comm, folder):
    comm.barrier()
    if comm.rank == 0:
        (folder / "seen").write_text(lost(comm.recv))
    elif comm.rank == 1:
        raise KeyError("no such shard")
    while not (folder / "seen").exists():
        time.sleep(0.01)


def test_a_wildcard_raises_once_one_rank_has_failed(tmp_path):
    with pytest.raises(KeyError):
        spawn(one_worker_fails, 3, tmp_path)
    assert re.search(r"rank 1\b.*KeyError", (tmp_path / "seen").read_text())


def leave_with_requests_pending(comm):
    x = data(0, (LARGE,))
    if comm.rank == 0:
        comm.irecv(1, tag=9)  # nobody will send it, and it must not hold up the exit
        for turn in range(200):
            comm.isend(x[:2000] + turn, 1)
        comm.isend(x + 1, 1)
        comm.isend_object({"x": x + 2}, 1)
        comm.iallreduce(x)
        return
    time.sleep(0.3)
    for turn in range(200):
        assert_same(comm.recv(0), x[:2000] + turn)
    assert_same(comm.recv(0), x + 1)
    assert_same(comm.recv_object(0), {"x": x + 2})
    assert_same(comm.allreduce(x), 2 * x)


def test_pending_sends_and_collectives_complete_at_exit():
    assert spawn(leave_with_requests_pending, 2) == [None, None]


def leave_with_a_receive_pending(comm):
    if comm.rank == 0:
        comm.irecv(1, tag=9)
        return None
    return lost(comm.recv, 0)


def test_a_rank_that_exits_with_a_receive_pending_is_lost_and_not_deadlocked():
    assert "rank 0 exited" in spawn(leave_with_a_receive_pending, 2)[1]


def never_receive(comm, late):
    """Each rank leaves a message for the other, so neither's exit may wait for it to be taken."""
    if comm.rank == late:
        time.sleep(0.2)
    if comm.rank == 0:
        comm.send(np.ones(3, "int16"), 1, tag=71)
    comm.isend(np.ones(LARGE), 1 - comm.rank, tag=72 + comm.rank)
    return comm.rank


@pytest.mark.parametrize("late", [0, 1])
def test_unreceived_messages_are_reported_at_exit(late, capsys):
    assert spawn(never_receive, 2, late) == [0, 1]
    report = capsys.readouterr().err
    for tag in (71, 72, 73):
        assert len(re.findall(rf"tag[ =]{tag}\b", report)) == 1, report


def interrupted(comm):
    side, peer = comm.dup(), 1 - comm.rank
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    request = side.irecv(peer, 1)
    for call in (side.recv, lambda: side.ssend(5, 1), request.wait) if comm.rank == 0 else ():
        signal.setitimer(signal.ITIMER_REAL, 0.03)
        try:
            call()
        except KeyboardInterrupt:
            continue
        raise AssertionError("the call returned")
    comm.barrier(timeout=20)
    side.send(10 + comm.rank, peer, 1)
    return request.wait(), side.sendrecv(comm.rank, peer, peer)


def test_ctrl_c_ends_a_wait_and_leaves_the_next_transfer_unaffected():
    assert spawn(interrupted, 2) == [(11, 1), (10, 0)]


def fork(comm):
    request = comm.irecv()
    comm.ibarrier().wait()
    child = os.fork()
    if child == 0:
        refused = 0
        try:
            for call in (lambda: comm.send(1, 0), comm.recv, comm.ibarrier, request.wait):
                try:
                    call()
                except tercet.Error as error:
                    refused += "fork" in str(error)
        finally:
            os._exit(refused)
    refused = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    comm.barrier()
    comm.send(comm.rank, 1 - comm.rank)
    return refused, request.wait()


def test_a_forked_child_can_use_neither_messages_nor_requests():
    assert spawn(fork, 2) == [(4, 1), (4, 0)]


def short_of_memory(comm):
    length = 256 << 20
    if comm.rank == 0:
        comm.send(np.zeros(length, "uint8"), 1)
        return None
    comm.probe(0, ANY)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + length // 2, limits[1]))
    try:
        comm.recv(0)
    except MemoryError:
        resource.setrlimit(resource.RLIMIT_AS, limits)
        return len(comm.recv(0))
    raise AssertionError("no MemoryError")


def test_a_message_too_large_for_memory_is_an_error_and_stays_queued():
    assert spawn(short_of_memory, 2) == [None, 256 << 20]


def test_a_sendrecv_that_times_out_withdraws_all_but_a_small_message():
    def program(comm):
        if comm.rank == 0:
            with pytest.raises(tercet.TimeoutError, match=r"withdrawn$"):
                comm.sendrecv(np.zeros(5000), 1, 1, timeout=0.05)
        comm.barrier()
        return comm.sendrecv(np.ones(5000), 1 - comm.rank, 1 - comm.rank)[0]

    assert tercet.spawn(program, 2, timeout=30) == [1, 1]


def test_a_sendrecv_names_a_peer_that_is_lost_in_the_middle_of_its_message():
    def program(comm):
        x = np.ones(20_000)
        if comm.rank == 0:
            comm.isend(x, 1)
            os._exit(0)
        time.sleep(0.2)
        with pytest.raises(tercet.PeerLostError, match="rank 0"):
            comm.sendrecv(x, 0, 0)

    with pytest.raises(tercet.PeerLostError, match="rank 0 exited before the function returned"):
        tercet.spawn(program, 2, timeout=30)
