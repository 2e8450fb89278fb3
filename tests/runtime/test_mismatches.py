"""Ranks that disagree get MismatchError, and none returns data sent under another signature."""

import re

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


# A mismatch ends its job, and jobs are slow to start. So on more than 2 ranks the kinds take turns
# at being small and large, and on 8 only those run that send ranks down different paths.
JOBS = [(kind, 2, length) for kind in KINDS for length in (SMALL, LARGE)]
JOBS += [(kind, 3, (LARGE, SMALL)[turn % 2]) for turn, kind in enumerate(KINDS)]
JOBS += [("collective", 8, SMALL), ("shape", 8, SMALL), ("root", 8, LARGE), ("algorithm", 8, LARGE)]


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
