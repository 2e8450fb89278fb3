"""Keeps contestants' ranks alive, asleep between orders, and has them take turns."""

import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tercet.report.tables import Column, format_number, table_text

HERE = Path(__file__).resolve().parent
DEADLINE_SECONDS = 120
HOPELESS = 2.5  # An MPI setting that is this far behind the best after three rounds sits out.


class TooSlowError(RuntimeError):
    """A job missed its deadline, and has been ended."""


class Job(ExitStack):
    def __init__(self, library, setting):
        super().__init__()
        self.library, self.setting = library, setting
        self._launcher, self._ranks = None, []

    def __str__(self):
        return f"{self.library.name} ({self.setting.name})"

    def start(self, worker, job):
        address = str(Path(self.enter_context(tempfile.TemporaryDirectory())) / "orders")
        listener = self.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(address)
        listener.listen(job["ranks"])
        listener.settimeout(DEADLINE_SECONDS)
        job = job | {"interface": self.library.interface, "shared": self.library.shared}
        script = [str(HERE / worker), address, json.dumps(job)]
        command, environment = self.library.command(self.setting, job["ranks"], script)
        self._launcher = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=sys.stderr
        )
        self.callback(_end, self._launcher)
        try:
            for _ in range(job["ranks"]):
                connection = self.enter_context(listener.accept()[0])
                self._ranks.append((connection, self.enter_context(connection.makefile("rw"))))
        except TimeoutError:
            raise RuntimeError(f"{self} did not start") from None

    def ask(self, *order, deadline=DEADLINE_SECONDS):
        """Every rank's answer."""
        try:
            for connection, rank in self._ranks:
                connection.settimeout(deadline)
                print(json.dumps(order), file=rank, flush=True)
            return [json.loads(rank.readline()) for _, rank in self._ranks]
        except TimeoutError:
            self._launcher.terminate()
            self.close()
            raise TooSlowError(f"{self} took over {deadline} s for {order}") from None
        except (OSError, ValueError):
            raise RuntimeError(f"{self} gave no answer to {order}") from None


def _end(launcher):
    with suppress(subprocess.TimeoutExpired):
        launcher.wait(10)
    launcher.terminate()  # Unlike a kill, this lets a launcher end its ranks.
    launcher.wait()


def choose(parser, text, libraries):
    """The libraries that --contestants names."""
    known = {library.name: library for library in libraries}
    names = dict.fromkeys(name.strip() for name in text.split(","))
    if unknown := [name for name in names if name not in known]:
        parser.error(f"unknown contestant {unknown[0]!r}; choose from {', '.join(known)}")
    return [known[name] for name in names]


def require_positive(parser, options, *names):
    for name in names:
        if not getattr(options, name) > 0:
            parser.error(f"--{name} must be above 0, not {getattr(options, name)}")


def cores_for(ranks):
    """A core for each rank, or None where ranks outnumber cores."""
    cores = sorted(os.sched_getaffinity(0))
    return cores[:ranks] if ranks <= len(cores) else None


@contextmanager
def started(libraries, worker, all_settings=False, **job):
    """A job of `worker` for each setting of each library. `job` has at least ranks and cores."""
    for library in libraries:
        if library.is_mpi:
            library.install()
    crowded = cores_for(job["ranks"]) is None
    with ExitStack() as stack:
        jobs = [
            stack.enter_context(Job(library, setting))
            for library in libraries
            for setting in (library.crowded_settings if crowded else library.settings)
            if all_settings or not setting.spare
        ]
        for each in jobs:
            each.start(worker, job)
        yield jobs


def take_turns(jobs, rounds, what):
    """Each prepared job's time on its slowest rank in each round, once its result is checked."""
    times, rivals = {job: [] for job in jobs}, jobs
    for index in range(rounds):
        for job in random.Random(index).sample(rivals, len(rivals)):
            times[job].append(max(job.ask("time")))
        if index == 2:
            mpis = [job for job in jobs if job.library.is_mpi]
            limit = HOPELESS * min((statistics.median(times[job]) for job in mpis), default=0)
            rivals = [job for job in jobs if job not in mpis or min(times[job]) <= limit]
    for job in jobs:
        if any(job.ask("wrong")):
            raise RuntimeError(f"{job} gave a wrong result in {what}")
    return times


def compare(times):
    """Each library's median at its best setting, and each Tercet's lead on the fastest MPI."""
    medians = {job: statistics.median(rounds) for job, rounds in times.items()}
    best = {job.library.name: job for job in sorted(medians, key=medians.get, reverse=True)}
    time_us = {job.library.name: medians[best[job.library.name]] for job in times}
    row = {"time_us": time_us, "fastest_mpi": None, "ratio": {}}
    if mpis := [job for job in times if job.library.is_mpi]:
        fastest = min(mpis, key=medians.get)
        row["fastest_mpi"] = str(fastest)
        row["ratio"] = {
            name: medians[fastest] / time
            for name, time in time_us.items()
            if not best[name].library.is_mpi
        }
    return row


def show_table(first_columns, rows, libraries):
    """Prints rows from `compare`."""
    ours = [each.name for each in libraries if any(each.name in row["ratio"] for row in rows)]
    columns = [Column(each.name, each.name, "us", format_number) for each in libraries]
    columns += [Column(f"{name} ratio", name, "ratio", "{:.2f}x".format) for name in ours]
    columns.append(Column("fastest_mpi", "fastest MPI"))
    flat = [
        row | row["time_us"] | {f"{name} ratio": ratio for name, ratio in row["ratio"].items()}
        for row in rows
    ]
    print(table_text([*first_columns, *columns], flat), end="\n\n")


def verdict(target, ratio, least):
    return {"target": target, "ratio": ratio, "met": ratio >= least}


def show_verdicts(verdicts):
    for each in verdicts:
        print(f"{'met' if each['met'] else 'MISSED':6}  {each['target']}: {each['ratio']:.2f}x")
