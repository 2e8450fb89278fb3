"""The public surface is the one recorded in public-surface.txt."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

TOOL = Path(__file__).parent.parent / "tools" / "surface"


def test_the_public_surface_is_as_recorded():
    # In a process of its own: tercet.MPI joins a job, and other tests register algorithms.
    done = subprocess.run([sys.executable, TOOL], capture_output=True, text=True, timeout=110)
    if done.returncode:
        pytest.fail(done.stdout + done.stderr, pytrace=False)


@pytest.mark.parametrize(
    ("old", "new", "breaks", "additions"),
    [
        ("f(a, b=1)", "f(a,\n    b=1)", 0, 0),
        ("f(a)", "f(a, b=1, *, c=None)", 0, 1),
        ("f(*, a=1)", "f(*, b=None, a=1)", 0, 1),
        ("f(a)", "f(a)\ng()", 0, 1),
        ("keys: a b", "keys: a b c", 0, 1),
        ("f(a)", "g(a)", 1, 1),
        ("f(a)", "f(b)", 1, 0),
        ("f(a)", "f(a, b)", 1, 0),
        ("f(a)", "f(a, *, b)", 1, 0),
        ("f(a)", "f(a, /)", 1, 0),
        ("f(a=1)", "f(a=2)", 1, 0),
        ("f(a=1)", "f(*, a=1)", 1, 0),
        ("f(a, b=1)", "f(a, c=1, b=1)", 1, 0),
        ("f(*rest)", "f(a=1, *rest)", 1, 0),
        ("keys: a b", "keys: a c", 1, 1),
        ("tercet run -n = value", "tercet run -n = flag", 1, 0),
    ],
)
def test_a_break_is_told_from_an_addition(old, new, breaks, additions):
    record = runpy.run_path(str(TOOL / "record.py"))
    found = record["compare"](record["parse"](old), record["parse"](new))
    assert [len(each) for each in found] == [breaks, additions]
