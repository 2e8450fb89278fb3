"""Both launchers hand `strict` to their ranks."""

import subprocess
import sys

import pytest

import tercet

# It ends only if the sends are buffered.
BOTH_SEND_FIRST = "comm.send_object(comm.rank, 1 - comm.rank); comm.recv_object(1 - comm.rank)"


def test_spawn():
    def program(comm):
        exec(BOTH_SEND_FIRST)

    assert tercet.spawn(program, 2, timeout=20) == [None, None]
    with pytest.raises(tercet.DeadlockError):
        tercet.spawn(program, 2, timeout=20, strict=True)
    with pytest.raises(TypeError, match="strict must be True or False, not 'no'"):
        tercet.spawn(program, 2, strict="no")


def test_run(tmp_path):
    (tmp_path / "job.py").write_text(f"import tercet; comm = tercet.world(); {BOTH_SEND_FIRST}")
    command = [sys.executable, "-m", "tercet", "run", "-n", "2", "--strict", tmp_path / "job.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=20)
    assert done.returncode == 1
    assert "DeadlockError" in done.stderr
