"""Runs test code on real ranks, always with a deadline.

Under mpiexec this file is also the program of each rank.
"""

import faulthandler
import importlib
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import tercet

SECONDS_PER_TEST = 30
SECONDS_PER_BATCH = 100


class Job(NamedTuple):
    """How many ranks each host has, and what starts them."""

    hosts: tuple
    launcher: str = "spawn"  # Or "mpich" or "openmpi".
    apart: bool = False  # Whether even the ranks of one host talk only through MPI.

    def __str__(self):
        counts = "+".join(map(str, self.hosts))
        if self.launcher == "spawn":
            return f"{counts}ranks"
        return f"{self.launcher}-{counts}{'apart' if self.apart else 'hosts'}"


class Outcome(NamedTuple):
    seconds: float
    error: Exception | None = None


class Lazy:
    """Stands for a module, and imports it on first use. It can be sent to a rank."""

    def __init__(self, name):
        self.__name__ = name

    def __getattr__(self, attribute):
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self.__name__), attribute)


def spawn(function, size, *args):
    """`tercet.spawn` with a deadline."""
    return tercet.spawn(function, size, args=args, timeout=SECONDS_PER_TEST)


def run_until_failure(tests, job):
    """Runs (function, parameters) pairs in one job.

    Gives an Outcome for each test that passed, and then one for the first that failed.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        try:
            if job.launcher == "spawn":
                tercet.spawn(_run_tests, *job.hosts, (tests, folder), timeout=SECONDS_PER_BATCH)
            else:
                _run_under_mpiexec(tests, folder, job)
        except Exception as error:
            for path in sorted(folder.glob("stack-*")):
                if stack := path.read_text():
                    error.add_note(f"{path.name}: {stack}")
            return [*_passed(folder)[: len(tests) - 1], Outcome(0, error)]
        passed = _passed(folder)
    assert len(passed) == len(tests), "the job ended early, with no error"
    return passed


def _passed(folder):
    lists = [path.read_text().split() for path in folder.glob("passed-*")]
    return [Outcome(float(seconds)) for seconds in max(lists, key=len, default=[])]


def _run_under_mpiexec(tests, folder, job):
    # Imported here, so that spawned ranks do not pay for pytest.
    import clusters

    from tercet.launch.packing import write_call

    size = sum(job.hosts)
    launcher = clusters.mpich(job.hosts) if job.launcher == "mpich" else clusters.open_mpi(size)
    with open(folder / "call", "wb") as file:
        write_call(file, (_run_tests, (tests, folder), {}))
    env = {"OPENBLAS_NUM_THREADS": "1"} | ({"TERCET_RANKS_PER_MACHINE": "1"} if job.apart else {})
    args = (folder / "call", size)
    ended = clusters.run_under(launcher, Path(__file__), SECONDS_PER_BATCH, args=args, env=env)
    if ended.returncode:
        raise AssertionError(f"mpiexec gave {ended.returncode}\n{ended.stdout}\n{ended.stderr}")


def _run_tests(comm, tests, folder):
    # Progress goes to files, so that a crash or a hang is also blamed on the right test.
    with (
        open(folder / f"passed-{comm.rank}", "w", buffering=1) as passed,
        open(folder / f"stack-{comm.rank}", "w") as stack,
    ):
        faulthandler.enable(stack)
        for function, parameters in tests:
            faulthandler.dump_traceback_later(SECONDS_PER_TEST, exit=True, file=stack)
            start = time.monotonic()
            try:
                function(**{**parameters, "comm": comm})
            except Exception:
                raise
            except BaseException as failure:  # pytest's own failures are not Exceptions
                raise AssertionError(str(failure)) from failure
            comm.barrier()
            print(time.monotonic() - start, file=passed)
        faulthandler.cancel_dump_traceback_later()
        faulthandler.disable()


def _be_a_rank(call, size):
    from tercet.launch.packing import read_call

    comm = tercet.world()
    assert comm.size == int(size), f"started as one of {comm.size} ranks, not {size}"
    function, args, _ = read_call(os.open(call, os.O_RDONLY))
    function(comm, *args)


if __name__ == "__main__":
    _be_a_rank(*sys.argv[1:])
