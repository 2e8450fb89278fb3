"""Kills one process in each of many jobs, and checks that the job ends and leaves nothing.

    python tests/stress/kills.py                        200 jobs
    python tests/stress/kills.py --first 17 --jobs 1    the job of seed 17

A seed fixes the work, the victim, the signal and the moment. Unless that moment is in the job's
exit, the work is endless: a job that overlooks the death counts as a hang.

Each worker adopts orphans, so all that a job leaves running is among the worker's descendants.
A job's shared memory has no name and ends with its last process. Named memory is looked for too.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import victim

from tercet.launch import linux

START_SECONDS = 60
END_SECONDS = 20  # From the signal. The launcher's longest grace is 5 s.
ENDLESS = 10**12


class Case(NamedTuple):
    seed: int
    launcher: str
    ranks: int
    work: str
    target: str
    signal: signal.Signals
    phase: str
    moment: float  # As a share of the phase's usual length.
    pick: float  # Which rank, as a share of those alive.


def draw(seed):
    choose = (source := random.Random(seed)).choice
    target = choose(["rank"] * 5 + ["launcher"] * 4 + ["keeper"])
    # The keeper, which is the ranks' parent, blocks every other signal.
    number = choose([signal.SIGKILL] * 2 + [signal.SIGTERM] * (target != "keeper"))
    job = choose(["run", "spawn"]), choose([2, 2, 3, 4]), choose(list(victim.WORKS))
    phase = choose(["start", "start", "work", "work", "exit"])
    return Case(seed, *job, target, number, phase, source.random(), source.random())


def start(case, rounds, folder):
    """Whatever the job writes to its working, home or temporary folder lands in folder/files."""
    (files := folder / "files").mkdir()
    program = [victim.__file__, case.work, str(rounds), str(folder)]
    if case.launcher == "run":
        words = ["-m", "tercet", "run", "-n", str(case.ranks), *program]
    else:
        words = [*program, str(case.ranks)]
    with open(folder / "output", "w") as output:
        return subprocess.Popen(
            [sys.executable, *words],
            cwd=files,
            env=os.environ | {"TMPDIR": str(files), "HOME": str(files)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()) and time.monotonic() < deadline:
        time.sleep(0.003)
    return outcome


def generations():
    """This process's children, their children, and so on."""
    processes, found = list(linux.processes()), [[os.getpid()]]
    while found[-1]:
        found.append(sorted(each.pid for each in processes if each.parent in found[-1]))
    return found[1:]


def has_no_children():
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return True
    return False


def strike(case, job):
    """Signals the victim as soon as it exists. Returns False if the job has ended first."""
    depth = ["launcher", "keeper", "rank"].index(case.target)

    def attempt():
        if job.poll() is not None:
            return "late"
        for pids in filter(None, generations()[depth : depth + 1]):
            with suppress(ProcessLookupError):
                os.kill(pids[int(case.pick * len(pids))], case.signal)
                return "struck"

    return wait_until(attempt, START_SECONDS) == "struck"


def end_descendants():
    def attempt():
        for pid in (pid for pids in generations() for pid in pids):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return has_no_children()

    wait_until(attempt, END_SECONDS)


def phase_lengths():
    """How long each phase of an undisturbed job takes on this machine."""
    with tempfile.TemporaryDirectory() as name:
        began = time.time()
        job = start(draw(0)._replace(launcher="run", ranks=3, work="small"), 1, Path(name))
        try:
            wait_until(lambda: job.poll() is not None, START_SECONDS)
            assert job.returncode == 0, Path(name, "output").read_text()
        finally:
            job.kill()
        work, done = (Path(name, mark).stat().st_mtime for mark in ("work", "exit"))
        return {"start": work - began, "work": 0.2, "exit": (time.time() - done) / 2}


def disturb(case, lengths, folder):
    """Gives the phase that the signal met, and the seconds from then until nothing was left."""
    job = start(case, 2 if case.phase == "exit" else ENDLESS, folder)
    if case.phase != "start":
        assert wait_until((folder / case.phase).exists, START_SECONDS), "it hung by itself"
    time.sleep(case.moment * lengths[case.phase])
    met = next((mark for mark in ("exit", "work") if (folder / mark).exists()), "start")
    struck, since = strike(case, job), time.monotonic()
    assert struck or job.returncode == 0, "it failed by itself"
    assert wait_until(lambda: job.poll() is not None, END_SECONDS), "it hung"
    assert case.phase == "exit" or job.returncode != 0, "it reported success"
    assert wait_until(has_no_children, END_SECONDS), f"it left processes: {generations()}"
    assert not (files := list((folder / "files").iterdir())), f"it left files: {files}"
    assert "AssertionError" not in (folder / "output").read_text(), "a rank got a wrong result"
    return met if struck else None, time.monotonic() - since


def try_seed(lengths, seed):
    """As `disturb`, or None after printing what went wrong. A job that ends first is run again."""
    case = draw(seed)
    while True:
        with tempfile.TemporaryDirectory() as name:
            try:
                met, seconds = disturb(case, lengths, Path(name))
            except AssertionError as error:
                print(f"{case}: {error}\n{Path(name, 'output').read_text()}", flush=True)
                return None
            finally:
                end_descendants()
        if met:
            return met, seconds
        case = case._replace(moment=case.moment / 4)


def named_memory():
    rows = Path("/proc/sysvipc/shm").read_text().splitlines()[1:]
    return {*map(str, Path("/dev/shm").iterdir()), *(f"shmid {row.split()[1]}" for row in rows)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--workers", type=int, default=2, help="jobs at a time")
    options = parser.parse_args()
    seeds, before = range(options.first, options.first + options.jobs), named_memory()
    with ProcessPoolExecutor(options.workers, initializer=linux.adopt_orphans) as pool:
        outcomes = list(pool.map(partial(try_seed, phase_lengths()), seeds))
    passed = list(filter(None, outcomes))
    print(f"{len(passed)} of {len(seeds)} killed jobs ended and left no process and no file")
    print("  victims:", dict(Counter(f"{c.target} {c.signal.name}" for c in map(draw, seeds))))
    print("  phases met:", dict(Counter(phase for phase, _ in passed)))
    print(f"  slowest ending: {max((seconds for _, seconds in passed), default=0):.1f} s")
    left = sorted(named_memory() - before)
    print("  new shared memory on this machine, from any program:", left or "none")
    return len(passed) < len(seeds) or bool(left)


if __name__ == "__main__":
    sys.exit(main())
