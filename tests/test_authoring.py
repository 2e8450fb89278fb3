"""The public way to write an algorithm: the tutorial, and what bad arguments get."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import tercet
from tercet import authoring as a

PAGE = (Path(__file__).parents[1] / "docs" / "writing-algorithms.md").read_text("utf-8")


def test_the_tutorial_prints_what_it_says(tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
    (tmp_path / "tutorial.py").write_text(code)
    done = subprocess.run(
        [sys.executable, "tutorial.py"], cwd=tmp_path, capture_output=True, text=True, timeout=90
    )
    assert done.returncode == 0, done.stderr
    promised = re.findall(r"print\(.*\) +# (.*)", code)
    assert len(promised) == 4
    assert done.stdout.splitlines() == promised


def test_every_public_name_is_in_the_reference():
    reference = PAGE.partition("## Reference")[2]
    assert [name for name in dir(a) if not re.search(rf"`@?{name}\b", reference)] == []


def begun(ranks=4, blocks=1):
    lane = a.LaneBuilder(ranks, blocks)
    lane.step()
    return lane


def everyone(n):
    lane = begun(a.shift(n))
    lane.reduce(to=range(1, n))
    return lane.build()


def test_lifted_lanes_share_a_torus():
    lanes = [a.lift([everyone(3), everyone(4)], start) for start in (0, 1)]
    report = tercet.verify(a.assemble("allreduce", "mine", "torus:3x4", lanes))
    assert (report.steps, report.volume) == (2, 2 + 3)
    assert a.lift_hops((3, 4), [[[1, -1]], [[-1], [2]]], start=1) == [[3], [4, 8], [2]]


def test_a_reversed_broadcast_is_a_reduce():
    lane = begun()
    lane.copy(to=[1, 2, 3], sender=0)
    reduce = a.assemble("reduce", "mine", 4, a.reverse(lane.build(), reduce=True))
    assert tercet.verify(reduce).steps == 1


BAD = tercet.ScheduleError


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: a.LaneBuilder("4"), TypeError, "must be an integer, not '4'"),
        (lambda: a.LaneBuilder(0), ValueError, "at least 1, not 0"),
        (lambda: a.LaneBuilder(4, 2.0), TypeError, "blocks must be an integer, not 2.0"),
        (lambda: a.LaneBuilder(4, 10**12), BAD, "past the limit of 1048576"),
        (lambda: begun(2**16, 2**32).copy(1), BAD, "past the limit of 67108864"),
        (lambda: begun(2**16, 2**16).copy(range(2**16)), BAD, "past the limit of 67108864"),
        (lambda: begun().copy([1, 2], sender=[0, 1, 2]), ValueError, "3 senders with 2"),
        (lambda: begun().copy(1, source="input"), TypeError, "source must be an integer"),
        (lambda: begun().copy(1, target=2**70), BAD, "outside 0 to 65535"),
        (lambda: a.assemble("allreduce", "x", 4, begun()), TypeError, r"call its build\(\)"),
        (lambda: a.assemble("allreduce", "x", 4, []), BAD, "at least one lane"),
        (lambda: a.assemble("allreduce", 3, 4, everyone(4)), TypeError, "name must be a string"),
        (lambda: a.assemble("allreduce", "x", 5, everyone(4)), BAD, "for 4 ranks, not 5"),
        (lambda: a.reverse(begun()), TypeError, r"call its build\(\)"),
        (lambda: a.join([everyone(4)]), TypeError, "each argument of join must be a Lane"),
        (lambda: a.lift([everyone(4)], start=1), ValueError, "from 0 to 0, not 1"),
        (lambda: a.lift_hops((3, 3), [[[1]]]), ValueError, "but has 1"),
        (lambda: a.lift_hops(3, [[1, -1]]), TypeError, r"rings\[0\]\[0\] must be a list, not 1"),
        (lambda: a.reduce_scatter_over(4, [[1]]), TypeError, "must come from shift"),
        (lambda: a.reduce_scatter_over(a.shift(4), [[-1]]), ValueError, "names rank -1"),
        (lambda: a.reduce_scatter_over(a.shift(4), [[2]]), BAD, "never lead"),
    ],
)
def test_bad_arguments(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
