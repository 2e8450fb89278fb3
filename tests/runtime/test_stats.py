"""`comm.stats()`: against sleeps of known length, and the straggler rule on made-up ledgers."""

import inspect
import json
import time
from types import SimpleNamespace

import numpy as np
import pytest
from jobs import spawn

from tercet.runtime.diagnose.stats import read_stats


def test_a_slow_rank_is_named_with_its_line():
    def program(comm):
        backwards = comm.split(0, key=-comm.rank)
        for _ in range(5):
            time.sleep(0.1 if comm.rank == 2 else 0)
            line = inspect.currentframe().f_lineno + 1
            comm.allreduce(np.ones(1000))
        comm.barrier()
        return line, comm.stats(), backwards.stats().straggler

    for line, stats, straggler_backwards in spawn(program, 3):
        assert (stats.straggler, straggler_backwards) == (2, 0)
        assert [each.rank for each in stats.ranks] == [0, 1, 2]
        rows = [row for row in stats.sites if row.site.endswith(f"test_stats.py:{line}")]
        assert [(row.rank, row.method, row.calls, row.bytes) for row in rows] == [
            (rank, "allreduce", 5, 40_000) for rank in range(3)
        ]
        assert rows[2].computing_s >= 0.5 > 2 * rows[2].waiting_s
        for row in rows[:2]:
            assert row.waiting_s > 0.3 > row.computing_s + row.moving_s
        assert "The straggler is rank 2" in str(stats)
        assert f"test_stats.py:{line}" in str(stats)


def test_it_is_local_and_counts_a_wait_that_still_lasts():
    def program(comm):
        comm.barrier()
        if comm.rank == 1:
            return comm.recv_object(0)
        time.sleep(0.4)
        stats = comm.stats()
        comm.send_object(None, 1)
        return stats

    stats, _ = spawn(program, 2)
    assert sum(row.waiting_s for row in stats.sites if row.method.startswith("recv")) > 0.2


def stats_of(*ranks, board=b"", finished=False):
    """Each rank is (computing, waiting) at one site, and then its computing after that."""

    def ledger(rank):
        computing, waiting, *tail = ranks[rank]
        rows = [("a.py:1", "barrier", 4, 0, computing, waiting, 0.001)]
        return rows + [("", "exit", 1, 0, seconds, 0.0, 0.0) for seconds in tail]

    vitals = finished, finished, None, None, None
    segment = SimpleNamespace(
        is_remote=lambda member: False,
        ledger=ledger,
        board=lambda _: board,
        vitals=lambda *_: vitals,
    )
    return read_stats(segment, range(len(ranks)))


CASES = {
    "alone": ([(5, 0)], None),
    "balanced": ([(5, 0.1), (5.1, 0), (5, 0.1)], None),
    "one is slow": ([(1, 2), (3, 0), (1, 2)], 1),
    "one of two is slow": ([(3, 0), (1, 2)], 0),
    "two are equally slow": ([(1, 2), (3, 0), (3, 0), (1, 2)], None),
    "too short to tell": ([(0.001, 0.002), (0.003, 0)], None),
    "one only started late": ([(1, 2), (1, 0), (1, 2)], None),
    "nobody needs the slow one": ([(1, 0), (3, 0), (1, 0)], None),
    "a manager and its workers": ([(0, 3), (3, 0), (2.9, 0), (3, 0)], None),
    "another works on after its last call": ([(1, 2, 60), (3, 0), (1, 2)], 1),
    "it never came to the call": ([(1, 9), (1, 0, 9), (1, 9)], 1),
}


@pytest.mark.parametrize("case", CASES)
def test_straggler(case):
    ranks, straggler = CASES[case]
    assert stats_of(*ranks).straggler == straggler


def test_totals_and_table():
    stats = stats_of((1, 2, 0.5), (3, 0))
    assert (stats.ranks[0].calls, stats.ranks[0].total_s) == (4, pytest.approx(3.501))
    lines = [line.split() for line in str(stats).splitlines()]
    assert ["0", "4", "0", "1.5000", "2.0000", "0.0010"] in lines
    assert ["a.py:1", "barrier", "8", "0", "4.0000", "2.0000", "0.0020"] in lines


@pytest.mark.parametrize(
    ("background", "finished", "waiting"), [(False, False, 102), (True, False, 2), (False, True, 2)]
)
def test_which_published_waits_count(background, finished, waiting):
    wait = {"call": "recv()", "site": "a.py:2", "since": time.monotonic() - 100}
    board = json.dumps({"waits": [wait | {"background": background}]})
    stats = stats_of((1, 2), board=board, finished=finished)
    assert stats.ranks[0].waiting_s == pytest.approx(waiting, abs=10)
