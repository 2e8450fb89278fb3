"""Ranks that disagree get MismatchError, and none returns data sent under another signature."""

import re
from itertools import product

import numpy as np
import pytest
from disagreements import KINDS, LARGE, SMALL, SUBTLE, disagree
from jobs import spawn

import tercet


def check(kind, size, length, rehearse=False):
    *calls, patterns = (KINDS | SUBTLE)[kind]
    lines = [rf"disagreements.py:{call.__code__.co_firstlineno}\b" for call in calls]
    outcomes = tercet.spawn(disagree, size, args=(kind, length, rehearse), timeout=30)
    for _, seconds, *messages in outcomes:
        assert seconds < 2
        for message in messages:
            for pattern in [*patterns, *lines, rf"rank {size - 1}\b"]:
                assert re.search(pattern, message), f"no {pattern} in:\n{message}"
    return [returned for returned, *_ in outcomes]


# A mismatch ends its job, and jobs are slow to start. So each kind is small on one of 2 and 3
# ranks and large on the other, and 8 ranks try one that sends them down different paths.
JOBS = [
    (kind, size, (SMALL, LARGE)[(turn + size) % 2])
    for turn, kind in enumerate(KINDS)
    for size in (2, 3)
]
JOBS += [("algorithm", 8, LARGE)]
JOBS += [
    pytest.param(*job, marks=pytest.mark.sweep)
    for job in product(KINDS, (2, 3, 8), (SMALL, LARGE))
    if job not in JOBS
]


@pytest.mark.parametrize(("kind", "size", "length"), JOBS)
def test_ranks_disagree(kind, size, length):
    returned = check(kind, size, length, rehearse=size == 2)
    assert kind == "root" or not any(returned)


@pytest.mark.parametrize("kind", SUBTLE)
def test_subtle_disagreements(kind):
    on_root, on_other = check(kind, 2, SMALL)
    assert not on_other
    assert kind == "array to fill" or not on_root


def two_roots(comm):
    comm.broadcast(np.ones(3), root=comm.rank)


def test_a_mismatch_in_the_last_call_is_not_lost():
    with pytest.raises(tercet.MismatchError, match="root"):
        spawn(two_roots, 2)


def test_the_source_line_of_a_closure_names_its_file():
    with pytest.raises(tercet.MismatchError, match=r"test_mismatches.py:\d+"):
        spawn(lambda comm: comm.allreduce(np.ones(comm.rank + 1)), 2)


def test_the_lines_of_recent_calls_do_not_displace_each_other():
    def program(comm):
        exec(compile("comm.barrier()\n" * 60, "many.py", "exec"))
        return [entry[4] for entry in comm._context.engine.segment.journal(0, comm._context.id)]

    assert tercet.spawn(program, 1, timeout=30)[0] == [f"many.py:{n}" for n in range(1, 61)]


def test_a_request_that_is_waited_for_much_later_has_its_full_diagnosis():
    def program(comm):
        request = comm.dup().iallreduce(np.ones(3 + comm.rank))
        for _ in range(600):
            comm.barrier()
        request.wait()

    with pytest.raises(tercet.MismatchError, match=r"(?s)^ranks disagree.*\[3\].*\[4\]"):
        tercet.spawn(program, 2, timeout=30)
