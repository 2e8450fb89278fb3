import linecache
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import tercet

DEADLINE = 20


class ShapeError(Exception):
    """Pickle alone cannot rebuild this, as its constructor does not take its message."""

    def __init__(self, rows, columns):
        super().__init__(f"bad shape {rows}x{columns}")
        self.rows = rows


def scaled(comm, values, *, by):
    print("rank", comm.rank, "é")
    return comm is tercet.world(), comm.allreduce(values[comm.rank] * by)


def test_results_come_in_rank_order_and_output_goes_to_sys_stdout(capsys):
    values = np.arange(900_000).reshape(3, -1)
    results = tercet.spawn(scaled, 3, args=(values,), kwargs={"by": 2}, timeout=DEADLINE)
    for is_world, total in results:
        assert is_world
        np.testing.assert_array_equal(total, values.sum(axis=0) * 2)
    assert sorted(capsys.readouterr().out.splitlines()) == [f"rank {r} é" for r in range(3)]


def test_a_closure_runs_twice_once_failing_and_leaves_nothing():
    def work(comm):
        if comm.rank == failing:
            raise ShapeError(3, 4)
        return comm.rank, comm.allreduce(comm.rank + 1), os.getpid()

    failing = 1
    with pytest.raises(ShapeError, match=r"^bad shape 3x4$") as caught:
        tercet.spawn(work, 2, timeout=DEADLINE)
    assert caught.value.rows == 3
    remote = str(caught.value.__cause__)
    assert remote.startswith("on rank 1:")
    assert "raise ShapeError(3, 4)" in remote
    assert remote.count('File "') == 1

    failing = None
    descriptors = set(os.listdir("/proc/self/fd"))
    results = tercet.spawn(work, 2, timeout=DEADLINE)
    assert [result[:2] for result in results] == [(0, 3), (1, 3)]
    assert not any(os.path.exists(f"/proc/{result[2]}") for result in results)
    assert set(os.listdir("/proc/self/fd")) <= descriptors


def test_a_traceback_quotes_a_notebooks_cell(monkeypatch):
    cell, names = "def work(comm):\n    return 1 / comm.rank\n", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, "cell-7", (0, None, cell.splitlines(True), "cell-7"))
    exec(compile(cell, "cell-7", "exec"), names)
    with pytest.raises(ZeroDivisionError) as caught:
        tercet.spawn(names["work"], 1, timeout=DEADLINE)
    assert '"cell-7", line 2, in work\n    return 1 / comm.rank' in str(caught.value.__cause__)


def raise_with_a_lock(comm):
    error = KeyError("lost")
    error.lock = threading.Lock()
    raise error


@pytest.mark.parametrize(
    ("work", "error", "message"),
    [
        (lambda comm: os.kill(os.getpid(), signal.SIGKILL), tercet.PeerLostError, "0.*SIGKILL"),
        (lambda comm: sys.exit(3), tercet.PeerLostError, "rank 0 exited with status 3"),
        (lambda comm: sys.exit(0), tercet.PeerLostError, "before the function returned"),
        (lambda comm: threading.Lock(), TypeError, "send back the result"),
        (raise_with_a_lock, KeyError, "lost"),
    ],
)
def test_every_other_ending_raises_and_the_caller_lives(work, error, message):
    with pytest.raises(error, match=message):
        tercet.spawn(work, 1, timeout=DEADLINE)


def test_a_timeout_names_the_late_ranks():
    with pytest.raises(tercet.TimeoutError, match=r"ranks 0-1 of 2 had not finished after 0\.2 s"):
        tercet.spawn(lambda comm: time.sleep(60), 2, timeout=0.2)


def test_ctrl_c_reaches_the_ranks_and_then_the_caller():
    source = """
import time, tercet
def work(comm):
    try:
        print("ready")
        time.sleep(15)
    finally:
        print("cleaned up")
try:
    tercet.spawn(work, 1)
except KeyboardInterrupt:
    print("caller lives")
"""
    with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE) as caller:
        assert caller.stdout.readline() == b"ready\n"
        caller.send_signal(signal.SIGINT)
        assert caller.communicate(timeout=DEADLINE)[0] == b"cleaned up\ncaller lives\n"


def test_a_module_may_spawn_while_it_is_imported(tmp_path, monkeypatch):
    (tmp_path / "spawns_on_import.py").write_text(
        "import os, tercet\n"
        f"assert os.getpid() == {os.getpid()}, 'a rank imported this'\n"
        "def work(comm): return comm.size\n"
        f"sizes = tercet.spawn(work, 1, timeout={DEADLINE})\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert __import__("spawns_on_import").sizes == [1]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"n": 0}, ValueError, "not 0"),
        ({"n": 2.0}, TypeError, "not 2.0"),
        ({"fn": 4}, TypeError, "not 4"),
        ({"args": "text"}, TypeError, r"args=\(x,\)"),
        ({"args": (threading.Lock(),)}, TypeError, "cannot send.*lock"),
        ({"timeout": -1}, ValueError, "-1"),
    ],
)
def test_bad_arguments_are_named(changes, error, message):
    with pytest.raises(error, match=message):
        tercet.spawn(**{"fn": print, "n": 2, **changes})
