"""The examples in docs/messages.md and docs/errors.md give what those pages say."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tercet

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLES = re.findall(r"```python\n(.*?)```", (DOCS / "messages.md").read_text(), re.DOTALL)
MISTAKES = re.findall(
    r"```python\n([^`]*)```\n\n```text\n([^`]*)```", (DOCS / "errors.md").read_text()
)
PRELUDE = """\
import os, numpy as np, tercet
comm = tercet.world()
r, x = comm.rank, np.ones(1000, "float32")
"""


@pytest.mark.ranks(3)
@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_example(comm, example):
    """A comment `# -> a | b | c` gives each rank's value, and `# -> a` that of all."""
    scope = {"np": np, "tercet": tercet, "comm": comm, "r": comm.rank}
    lines, checked = example.splitlines(), 0
    for statement in ast.parse(example).body:
        code, arrow, values = lines[statement.end_lineno - 1].partition("# ->")
        if not arrow:
            exec(ast.unparse(statement), scope)
            continue
        values = values.split("|")
        want = ast.literal_eval(values[comm.rank if len(values) > 1 else 0].strip())
        got = eval(ast.unparse(statement.value), scope)
        assert repr(got.tolist() if isinstance(got, np.ndarray) else got) == repr(want), code
        checked += 1
    assert checked == example.count("# ->") > 0


@pytest.mark.sweep
@pytest.mark.parametrize(("program", "output"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_quoted_message_is_the_real_one(program, output, tmp_path):
    (tmp_path / "job.py").write_text(PRELUDE + program)
    flags = ["--strict"] if "--strict" in program else []
    command = [sys.executable, "-m", "tercet", "run", "-n", "3", *flags, "job.py"]
    job = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=30)
    for line in output.splitlines():
        assert line in job.stdout + job.stderr, job.stdout + job.stderr
