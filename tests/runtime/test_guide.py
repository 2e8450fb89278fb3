"""The examples in the guides give what their pages say, as do those of earlier releases."""

import ast
import re
import subprocess
import sys

import manual
import numpy as np
import pytest
from manual import ROOT

import tercet

PRELUDE = """\
import os, numpy as np, tercet
comm = tercet.world()
r, x = comm.rank, np.ones(1000, "float32")
"""


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def released(name):
    return [each.read_text() for each in sorted(ROOT.glob(f"tests/releases/*/{name}.md"))]


def examples(mark):
    names = "collectives", "communicators", "guarantees", "messages"
    folders = ROOT / "docs", *sorted(ROOT.glob("tests/releases/*"))
    pages = [each for folder in folders for name in names for each in folder.glob(f"{name}.md")]
    blocks = [block for each in pages for block in manual.examples(each) if block.is_python]
    found = dict.fromkeys(block.text for block in blocks if block.mark == mark)
    return pytest.mark.parametrize("example", found, ids=range(len(found)))


def mistakes(*texts):
    found = re.findall(r"```python\n([^`]*)```\n\n```text\n([^`]*)```", "".join(texts))
    return pytest.mark.parametrize(("program", "output"), found, ids=range(len(found)))


@pytest.mark.ranks(3)
@examples("")
def test_on_three_ranks(comm, example):
    check(comm, example)


@pytest.mark.ranks(6)
@examples("6 ranks")
def test_on_six_ranks(comm, example):
    check(comm, example)


@pytest.mark.sweep
@mistakes(page("errors"))
def test_a_quoted_message_is_the_real_one(program, output, tmp_path):
    printed = run(program, tmp_path)
    for line in output.splitlines():
        assert line in printed, printed


@pytest.mark.sweep
@mistakes(*released("errors"))
def test_a_mistake_raises_what_it_did_in_earlier_releases(program, output, tmp_path):
    printed = run(program, tmp_path)
    for name in re.findall(r"\w+Error", output) or output.splitlines()[:1]:
        assert name in printed, printed


def run(program, folder):
    (folder / "job.py").write_text(PRELUDE + program)
    flags = ["--strict"] if "--strict" in program else []
    command = [sys.executable, "-m", "tercet", "run", "-n", "3", *flags, "job.py"]
    job = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=30)
    return job.stdout + job.stderr


def plain(value):
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value


def check(comm, example):
    """A comment `# -> a | b | c` gives each rank's value, and `# -> a` that of all."""
    scope = {"np": np, "tercet": tercet, "comm": comm, "r": comm.rank}
    lines = example.splitlines()
    checked = 0
    for statement in ast.parse(example).body:
        line = lines[statement.end_lineno - 1]
        if "# ->" not in line:
            exec(ast.unparse(statement), scope)
            continue
        values = line.partition("# ->")[2].split("|")
        want = ast.literal_eval(values[comm.rank if len(values) > 1 else 0].strip())
        got = eval(ast.unparse(statement.value), scope)
        assert repr(plain(got)) == repr(want), line
        if isinstance(statement, ast.Assign):
            scope[statement.targets[0].id] = got
        checked += 1
    assert checked == example.count("# ->") > 0
