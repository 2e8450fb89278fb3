"""`tercet status`, on a real job whose ranks are each in a different state."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from commands import run_command

from tercet.launch import linux
from tercet.launch.status import survey_jobs

SCRIPT = """\
import sys, time, tercet
comm = tercet.world()
comm.barrier()
if comm.rank == 0:
    sys.stdin.readline()
    comm.send_object("go", 1, tag=5)
if comm.rank == 1:
    comm.recv_object(0, tag=5)
    comm.send_object("go", 2)
if comm.rank == 2:
    print(comm.recv_object(1))
"""


@pytest.fixture(autouse=True)
def only_our_jobs(monkeypatch):
    """Other jobs of this user may be running on the machine."""
    every = linux.processes

    def descendants():
        processes, ours = list(every()), {os.getpid()}
        for _ in ("launcher", "keeper", "rank"):
            ours |= {each.pid for each in processes if each.parent in ours}
        return [each for each in processes if each.pid in ours]

    monkeypatch.setattr(linux, "processes", descendants)


@pytest.fixture
def start(tmp_path):
    started = []

    def start(script, *words):
        (tmp_path / "job.py").write_text(script)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen([sys.executable, *words], cwd=tmp_path, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def status(capsys, *words):
    return run_command(capsys, "status", *words)


def reach(*states):
    deadline = time.monotonic() + 20
    while True:
        jobs = survey_jobs()
        ranks = jobs[0]["ranks"] if jobs else []
        if tuple(rank["state"] for rank in ranks) == states and all(r["pid"] for r in ranks):
            return jobs[0]
        assert time.monotonic() < deadline, jobs
        time.sleep(0.05)


def test_a_chain_of_waits(start, capsys):
    process = start(SCRIPT, "-m", "tercet", "run", "-n", "4", "job.py", "two words")
    job = reach("running", "waiting", "waiting", "finished")
    assert (job["pid"], job["command"]) == (process.pid, "job.py 'two words'")
    assert [rank["waiting_for"] for rank in job["ranks"]] == [[], [0], [1], []]
    assert job["waiting_for"] == [0]
    (wait,) = job["ranks"][1]["waits"]
    assert (wait["site"], wait["communicator"]) == ("job.py:8", "world")
    assert "tag=5" in wait["call"]
    assert 0 < wait["seconds"] < 20

    code, out, _ = status(capsys)
    title, _, *rows, summary = out.splitlines()
    assert (code, title) == (0, f"job {process.pid}: job.py 'two words'")
    assert rows[0].split()[2:] == ["running", "-", "-", "job.py:3", "after", "barrier()"]
    assert rows[2].split()[5:7] == ["1", "job.py:11"]
    assert summary == "ranks 1-2 wait for rank 0"
    for pid in (process.pid, job["ranks"][2]["pid"]):
        code, out, _ = status(capsys, pid, "--json")
        assert (code, [each["pid"] for each in json.loads(out)]) == (0, [process.pid])

    os.kill(job["ranks"][0]["pid"], signal.SIGSTOP)
    reach("stopped", "waiting", "waiting", "finished")
    os.kill(job["ranks"][0]["pid"], signal.SIGCONT)
    # Being looked at has done the job no harm.
    assert (process.communicate("\n", timeout=20)[0], process.returncode) == ("go\n", 0)


def test_a_rank_that_has_not_joined(start):
    script = "import sys, tercet\nsys.stdin.readline()\ntercet.world().barrier()"
    start(script, "-m", "tercet", "run", "-n", "2", "-m", "job")
    job = reach("starting", "waiting")
    assert (job["command"], job["summary"]) == ("-m job", "rank 1 waits for rank 0")


def test_a_spawned_job_with_a_killed_rank(start):
    script = "import time, tercet\ntercet.spawn(lambda comm: time.sleep(20), 2)"
    process = start(script, "job.py")
    job = reach("running", "running")
    assert (job["pid"], job["command"].split()[-1]) == (process.pid, "job.py")
    process.send_signal(signal.SIGSTOP)  # Or it would end the job before we could look.
    os.kill(job["ranks"][1]["pid"], signal.SIGKILL)
    assert reach("running", "failed")["ranks"][1]["detail"]


def test_no_job(capsys):
    assert status(capsys) == (0, "No Tercet job of yours is running.\n", "")
    assert status(capsys, "--json") == (0, "[]\n", "")


def test_a_pid_that_is_no_job(capsys):
    assert status(capsys, 99_999_999) == (2, "", "tercet: there is no process 99999999\n")
    code, out, err = status(capsys, os.getpid())
    assert (code, out) == (2, "")
    assert f"process {os.getpid()} is neither the launcher nor a rank" in err
