"""Runs each page's Python and commands, in their order and in one folder.

tests/helpers/manual.py lists the marks that a block may have. Commands that start a job,
`tercet reproduce` and the pages of earlier releases run only with -m sweep. Every command is
checked for names that do not exist.
"""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import jobs
import manual
import numpy as np
import pytest
from manual import ROOT
from typer.main import get_command

import tercet
from tercet.cli.main import build_app, main

# Their Python has its values checked too, by tests/runtime/test_guide.py and others.
CHECKED = {"collectives", "communicators", "guarantees", "messages", "errors", "writing-algorithms"}


def code(page):
    return [(example.mark, example.text) for example in manual.examples(page)]


TODAY = [code(page) for page in manual.PAGES]
SAVED = sorted(str(each.relative_to(ROOT)) for each in ROOT.glob("tests/releases/*/*.md"))
RELEASED = [page for page in SAVED if code(page) not in TODAY]
EXAMPLES = {
    page: [e for e in manual.examples(page) if not (e.is_python and Path(page).stem in CHECKED)]
    for page in (*manual.PAGES, *RELEASED)
}
# These install, test, or measure for minutes, and have make targets of their own.
NEVER_RUN = re.compile(r"make |pip |pytest |python (benchmarks|tools|tests)/|tercet tune")
STARTS_JOBS = re.compile(r"torchrun |mpiexec |python |tercet (run|bench|reproduce) ")
PROGRAM = "import tercet\ncomm = tercet.world()\nassert comm.allreduce(1) == comm.size > 1\n"
NCCL_TABLE = "#  size  count  type  redop  root  time  algbw  busbw  #wrong\n" + "".join(
    f"{size} {size // 4} float sum -1 {time:.2f} {size / time / 1e3:.2f} "
    f"{1.75 * size / time / 1e3:.2f} 0\n"
    for size, time in ((4**k, 20 + 4**k / 1e4) for k in range(3, 13))
)


def runs(example):
    return not (example.mark.startswith("not run, ") or NEVER_RUN.match(example.text))


def is_slow(example):
    return "slow" in example.mark or (not example.is_python and STARTS_JOBS.match(example.text))


def cases():
    for page, examples in EXAMPLES.items():
        every = list(filter(runs, examples))
        quick = [example for example in every if not is_slow(example) and page not in RELEASED]
        if quick:
            yield pytest.param(page, quick, id=page)
        if every != quick:
            marks = [pytest.mark.sweep, pytest.mark.timeout(900)]
            yield pytest.param(page, every, id=f"{page}-all", marks=marks)


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    """A folder with the files that the pages take the reader to have."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    Path("examples").symlink_to(ROOT / "examples")
    Path("package").mkdir()
    for name in ("train.py", "app.py", "package/module.py"):
        Path(name).write_text(PROGRAM)
    Path("script.py").write_text((ROOT / "examples/mpi4py_pi.py").read_text())
    Path("all_reduce_perf.log").write_text(NCCL_TABLE)
    tercet.schedule("allreduce", "swing-latency", "torus:8x8").save("mine.json")
    tercet.schedule("allreduce", "trivance-latency", "torus:5x5").save("quinary.json")


def run_python(comm, text):
    exec(text, {"tercet": tercet, "np": np, "comm": comm, "x": np.ones(72)})


def run_command(example, capsys):
    if STARTS_JOBS.match(example.text):
        done = subprocess.run(example.text, shell=True, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return
    capsys.readouterr()
    with pytest.raises(SystemExit) as ended:
        main(shlex.split(example.text, comments=True)[1:])
    out, err = capsys.readouterr()
    assert not ended.value.code, out + err
    if not is_slow(example):  # The slow ones show measured times.
        printed = " ".join(out.split())
        shown = [" ".join(line.split()) for line in example.shown]
        assert [line for line in shown if line != "..." and line not in printed] == [], out


@pytest.mark.parametrize(("page", "examples"), list(cases()))
def test_the_examples_run(page, examples, readers_files, capsys):
    for example in examples:
        try:
            if not example.is_python:
                run_command(example, capsys)
                continue
            if named := re.match(r"# (\w+\.py)\n", example.text):
                Path(named[1]).write_text(example.text)
            if ranks := re.match(r"(\d+) ranks", example.mark):
                jobs.spawn(run_python, int(ranks[1]), example.text)
            elif named:  # A command further down starts it.
                assert any(named[1] in each.text for each in EXAMPLES[page] if not each.is_python)
            else:
                run_python(None, example.text)
        except Exception as error:
            error.add_note(f"In the block at {page}:{example.line}: {example.text}")
            raise


def test_marks_are_known_and_python_that_is_not_run_compiles():
    for page, examples in EXAMPLES.items():
        for example in examples:
            assert re.fullmatch(r"|slow|\d+ ranks(, slow)?|not run, .+", example.mark), page
            if example.is_python:
                compile(example.text, page, "exec")


def test_commands_name_real_options_targets_files_and_extras():
    commands = get_command(build_app()).commands
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    lines = [e.text for page in manual.PAGES for e in EXAMPLES[page] if not e.is_python]
    for command in commands.values():
        lines += re.findall(r"^ +(tercet \w+.*)", command.help.partition("\b")[2], re.MULTILINE)
    for line in lines:
        program, first, *rest = shlex.split(line, comments=True)
        if program == "tercet":
            known = {flag for each in commands[first].params for flag in each.opts}
            own = re.split(r"\.py\b", " ".join(rest))[0]  # What follows is the script's.
            assert set(re.findall(r"--[\w-]+", own)) <= known, line
        if program == "make":
            assert first in targets, line
        for named in re.findall(r"\.\[([\w,]+)\]", line):
            assert set(named.split(",")) <= extras.keys(), line
        for path in re.findall(r"\b(?:benchmarks|tools|tests|examples)/[\w/.]+", line):
            assert (ROOT / path).exists(), line
