"""Strict mode finds what works only by luck, and leaves correct programs alone."""

import subprocess
import sys
import time

import numpy as np
import pytest
from layouts import strided
from oracle import assert_same, data

import tercet


def strictly(function):
    return tercet.spawn(function, 2, timeout=30, strict=True)


def failure(call, *arguments):
    try:
        call(*arguments)
    except tercet.Error as error:
        return type(error), str(error)
    return None, ""


def correct(comm):
    peer = 1 - comm.rank
    for length in (0, 3, 300_000):
        x, want = data(comm.rank, (length,)), data(peer, (length,))
        assert_same(comm.sendrecv(x, peer, peer), want)
        request = comm.irecv(peer)
        comm.send(x, peer)
        assert_same(request.wait(), want)
        request = comm.isend(x, peer)
        assert_same(comm.recv(peer), want)
        request.wait()
        x += 1  # after the wait, it is the program's again
        request.wait()
        assert_same(comm.iallreduce(x, out=x).wait(), data(comm.rank, (length,)) + want + 2)
        comm.isendrecv(x, peer, peer, out=x).wait()
        assert_same(comm.ibroadcast(data(comm.rank, (length,))).wait(), data(0, (length,)))
    grid = np.full((4, 2), np.nan)
    request = comm.isend(grid[:, 0], peer)
    comm.recv(peer, out=grid[:, 1])  # between the elements of the input, but none of them
    request.wait()
    if comm.rank == 0:
        time.sleep(0.05)
    return comm.allgather_object(comm.split(0, -comm.rank).rank)


def test_a_correct_program_passes(capsys):
    assert strictly(correct) == [[1, 0]] * 2
    assert capsys.readouterr().err == ""


def change_inputs(comm):
    """Rank 0 changes one element before rank 1 has started, so the request still owns it."""
    starts = [
        (lambda c, x: c.isend(x, 1), lambda c, x: c.recv(0)),
        (lambda c, x: c.iallreduce(x), lambda c, x: c.allreduce(x)),
        (lambda c, x: c.iallgatherv(x), lambda c, x: c.allgatherv(x)),
        (lambda c, x: c.iallreduce({"x": x}), lambda c, x: c.allreduce({"x": x})),
    ]
    failures = []
    for start, answer in starts:
        for x in (np.ones(4), np.ones(300_000), strided(np.ones((5, 3)))):
            side = comm.dup()
            if comm.rank == 0:
                request = start(side, x)
                x.flat[-2] = 5
                comm.barrier()
                failures.append(failure(request.wait))
            else:
                comm.barrier()
                answer(side, x)
    return failures


def test_an_input_that_changes_while_a_request_owns_it():
    failures = strictly(change_inputs)[0]
    assert len(failures) == 12
    for kind, message in failures:
        assert kind is tercet.Error
        assert "changed" in message, message


HEAD_TO_HEAD = """
import tercet
comm = tercet.world()
comm.send(comm.rank, 1 - comm.rank)
print(comm.recv())
"""
UNRECEIVED = """
import tercet
comm = tercet.world()
if comm.rank == 0:
    comm.isend(1.5, 1, tag=71)
comm.barrier()
"""


@pytest.mark.parametrize(
    ("program", "words"),
    [(HEAD_TO_HEAD, ["DeadlockError", "job.py:4", "strict"]), (UNRECEIVED, ["71"])],
    ids=["relies on buffering", "unreceived"],
)
def test_the_flag_fails_a_job_that_otherwise_passes(program, words, tmp_path):
    (tmp_path / "job.py").write_text(program)
    lenient, strict = (
        subprocess.run(
            [sys.executable, "-m", "tercet", "run", "-n", "2", *flags, tmp_path / "job.py"],
            capture_output=True,
            text=True,
            timeout=30,
        )
        for flags in ([], ["--strict"])
    )
    assert (lenient.returncode, strict.returncode) == (0, 1), lenient.stderr + strict.stderr
    assert all(word in strict.stderr for word in words), strict.stderr


def rely_on_buffering(comm):
    peer = 1 - comm.rank
    sends = [
        lambda c: c.send_object("hello", peer),
        lambda c: c.isend(np.ones(0), peer).wait(),
        lambda c: c.send(1, 1) if c.rank == 0 else c.barrier(),
    ]
    return [failure(send, comm.dup())[0] for send in sends]


def test_every_kind_of_send_waits_for_its_receiver():
    assert strictly(rely_on_buffering) == [[tercet.DeadlockError] * 3] * 2
