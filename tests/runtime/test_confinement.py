"""A job needs nothing that a container may withhold: /dev/shm, ptrace, or a core for each rank."""

import ctypes
import os
from pathlib import Path

from jobs import spawn
from oracle import assert_same, data

PR_SET_DUMPABLE = 4


def confined(comm):
    # Without CAP_SYS_PTRACE, no other process may now read or write this one's memory.
    assert ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    peer = 1 - comm.rank
    for length in (3, 1_000_000):
        x, other = data(comm.rank, (length,)), data(peer, (length,))
        assert_same(comm.sendrecv(x, peer, peer), other)
        assert_same(comm.iallreduce(x).wait(), x + other)
    return "/dev/shm" in Path("/proc/self/maps").read_text()


def test_ranks_that_cannot_be_traced_share_one_core_and_map_nothing_from_dev_shm(capsys):
    assert spawn(confined, 2) == [False, False]
    assert capsys.readouterr().err == ""
