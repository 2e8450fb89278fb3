"""When a job ends, nothing is cut short without time, an exception, and a word."""

import fcntl
import os
import pty
import re
import signal
import struct
import sys
import termios
import time

import pytest
from clusters import run_on_hosts

import tercet
from tercet.launch import stopping
from tercet.launch.output import Console

BUSY = """
    comm.barrier()
    if comm.rank == 1:
        raise OSError("disk")
    with open("results", "w") as file:
        file.write("begun ")
        try:
            time.sleep({})
            file.write("done ")
        except Exception:
            file.write("caught ")
        finally:
            file.write("closed")
"""


def test_a_busy_rank_finishes(start, tmp_path):
    job = start(BUSY.format(2)).finish()
    assert (job.status, (tmp_path / "results").read_text()) == (1, "begun done closed")
    assert "waiting up to 9 s (--grace) for rank 0" in job.err
    assert "stopped" not in job.err


def test_one_that_takes_too_long_gets_an_exception_and_is_named(start, tmp_path):
    job = start(BUSY.format(60), before=["--grace", "0.5"]).finish()
    assert (job.status, (tmp_path / "results").read_text()) == (1, "begun closed")
    assert job.err.endswith("OSError: disk\ntercet: stopped rank 0, which had not ended\n")


def test_so_does_one_in_the_background_of_a_shell(start, tmp_path):
    target = ["sh", "-c", f"{sys.executable} job.py & wait"]
    job = start(BUSY.format(60), before=["--grace", "0.5"], target=target).finish()
    assert (job.status, (tmp_path / "results").read_text()) == (1, "begun closed")


@pytest.mark.parametrize("hosts", [(2,), (1, 1)])
def test_the_same_under_mpiexec(tmp_path, hosts):
    prelude = f"""
    import os, time, tercet
    from tercet.launch import mpi
    os.chdir({str(tmp_path)!r})
    comm, mpi._GRACE = tercet.world(), 0.5"""
    job = run_on_hosts(prelude + BUSY.format(60), hosts)
    assert job.returncode and "interrupting the ranks" in job.stderr
    assert (tmp_path / "results").read_text() == "begun closed"


def test_a_failed_ranks_own_thread_finishes(start, tmp_path):
    source = """
        if comm.rank == 1:
            threading.Timer(1, lambda: open("saved", "w").close()).start()
            raise OSError("disk")
        try:
            comm.barrier()
        finally:
            print(os.path.exists("saved"))
    """
    job = start(source).finish()
    assert (job.status, job.lines, (tmp_path / "saved").exists()) == (1, ["False"], True)


@pytest.mark.parametrize("status", [0, 3])
def test_detached_children_get_their_time_and_are_named_if_stopped(start, tmp_path, status):
    source = f"""
        slow = "import time\\ntry: time.sleep(60)\\nfinally: open('tidied', 'w')"
        for words in (["sh", "-c", "sleep 0.6; echo late"], [sys.executable, "-c", slow]):
            subprocess.Popen(words, start_new_session=True, stderr=subprocess.DEVNULL)
        sys.exit({status})
    """
    job = start(source, 1, before=["--grace", "1.5"], join=False).finish()
    assert (job.status, job.lines, (tmp_path / "tidied").exists()) == (status, ["late"], True)
    assert len(re.findall(r"stopped process \d+ \(.*python", job.err)) == 1
    assert "echo late" not in job.err.partition("stopped")[2]


def test_an_abort_does_not_wait(start):
    began = time.monotonic()
    job = start("comm.barrier(); comm.abort(4) if comm.rank else time.sleep(60)").finish()
    assert job.status == 4
    assert time.monotonic() - began < stopping._FAILURE_GRACE_SECONDS


def test_spawn_names_what_it_stopped(monkeypatch):
    monkeypatch.setattr(stopping, "_FAILURE_GRACE_SECONDS", 0.2)
    with pytest.raises(ZeroDivisionError) as raised:
        tercet.spawn(lambda comm: 1 / 0 if comm.rank else time.sleep(60), 2, timeout=30)
    assert raised.value.__notes__ == ["Tercet stopped rank 0, which had not ended."]


def test_ranks_have_a_terminal_of_the_launchers_size(start):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
    source = """
        print("x" * 50_000)
        print(sys.stdout.isatty(), sys.stderr.isatty(), *os.get_terminal_size(1), "end")
    """
    job = start(source, stdout=theirs)
    try:
        job.expect("True False 97 31 end\r\n", 2, fd=ours)
        assert (job.finish().status, job.out.count("x"), job.out.count("\r")) == (0, 100_000, 4)
    finally:
        os.close(ours)
        os.close(theirs)


def test_on_a_terminal_a_progress_bar_holds_up_nobody():
    ours, theirs = pty.openpty()
    shown, now = [], [0.0]
    console = Console(shown.append, fd=theirs, tagged=True, clock=lambda: now[0])
    for rank, data in [(0, b"\r10%"), (1, b"loss 3\n"), (0, b"\r20%"), (0, b"\r99%\n")]:
        console.feed(rank, data)
        now[0] += 0.06
        console.show_due()
    os.close(ours)
    os.close(theirs)
    seen = [line.rpartition(b"\r")[2] for line in b"".join(shown).split(b"\n")]
    assert seen == [b"\x1b[K[1] loss 3", b"[0] 99%", b""]


def test_the_resource_tracker_is_not_named_however_long_its_path(monkeypatch):
    python = f"/{'folder/' * 12}python -c"
    commands = {2: f"{python} from multiprocessing.resource_tracker import main;main(5)", 3: "top"}
    children = [stopping.linux.Process(pid, 1, 1, 1) for pid in commands]
    monkeypatch.setattr(stopping.linux, "descendants", lambda keeper: children)
    monkeypatch.setattr(stopping.finding, "describe", commands.get)
    said = []
    stopper = stopping.Stopper(
        set(), patience=1, grace=None, send=id, say=said.append, on_interrupt=list
    )
    stopper.keeper = 1
    stopper.stop(signal.SIGKILL, 0)
    assert said == ["stopped process 3 (top), which a rank had started"]
