"""A process's place in its job: its seat, its reports to the launcher, and leaving at exit.

A rank learns its place from its command line, never from the environment, so no child inherits it.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from tercet._errors import Error
from tercet.launch import failures, reports

if TYPE_CHECKING:
    from collections.abc import Callable

    from tercet.runtime.api.communicator import Communicator
    from tercet.runtime.context import Context
    from tercet.runtime.diagnose.profiling import Recorder


class Seat(NamedTuple):
    """What our launcher gives a rank."""

    rank: int
    segment: int  # The descriptor of the job's shared memory.
    modes: list[str]  # Any of "crowded", "strict" and "traced".
    reports: int  # The descriptor of the pipe to the launcher.
    pack_error: Callable[[BaseException], bytes] | None  # For spawn, which raises it again.


class _Process:
    """All that belongs to this process, and that a forked child must not take over."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.joining = threading.RLock()
        self.reporting = threading.RLock()
        self.seat: Seat | None = None
        self.world: Communicator | None = None
        self.contexts: list[Context] = []
        self.recorder: Recorder | None = None
        self.failure: str | None = None
        self.exit_arranged = False


own = _Process()


def take_seat(seat: Seat) -> None:
    """Make this process a rank. It attaches to the shared memory only if it calls `world`."""
    os.set_inheritable(seat.segment, False)
    os.set_inheritable(seat.reports, False)
    own.seat = seat


def is_seated() -> bool:
    """Whether this very process is a rank that our launcher started."""
    return own.seat is not None and own.pid == os.getpid()


def tell_launcher(report: reports.Report) -> None:
    """Send a report, with this rank and the time filled in. Without a launcher, do nothing."""
    if is_seated():
        assert own.seat is not None
        report = report._replace(rank=own.seat.rank, time=time.monotonic())
        with own.reporting, suppress(OSError):  # The exit status still tells that we failed.
            reports.send(own.seat.reports, report)


def announce_failure(error: BaseException, *, with_traceback: bool = True) -> None:
    """Tell the launcher now, and the other ranks at exit, that `error` ends this rank."""
    own.failure = failures.one_line(error)
    report = failures.describe(error)
    if not with_traceback:
        report = report._replace(details="")
    if own.seat is not None and own.seat.pack_error is not None:
        report = report._replace(payload=own.seat.pack_error(error))
    tell_launcher(report)


def leave_at_exit(context: Context) -> None:
    """Have this process leave a job at exit, after every atexit handler that might use it."""
    if context not in own.contexts:
        own.contexts.append(context)
    if not own.exit_arranged:
        own.exit_arranged = True
        atexit.register(id, _AfterExitHandlers(own))


def release(context: Context) -> None:
    """Keep nothing of a job that has been left while this process goes on."""
    with suppress(ValueError):
        own.contexts.remove(context)


class _AfterExitHandlers:
    """Acts when atexit lets go of it, which is after all handlers, however early they were set."""

    def __init__(self, process: _Process) -> None:
        self._process = process

    def __del__(self) -> None:
        if self._process.pid == os.getpid():
            _leave(self._process, self._process.contexts)


def leave_now(contexts: list[Context]) -> None:
    """Leave these as if at exit. A problem that shows only now ends the process."""
    error = sys.exc_info()[1]  # As in `finally: MPI.Finalize()`, with its traceback yet to come.
    if error is not None and failures.exit_status(error):
        sys.stderr.write(failures.describe(error).details)
        own.failure = failures.one_line(error)
    _leave(own, contexts)


def _leave(process: _Process, contexts: list[Context]) -> None:
    from tercet.runtime.diagnose import leaving

    failure = process.failure
    uncaught = getattr(sys, "last_value", None)
    # A prompt and pytest also set last_value, for exceptions that end nothing.
    if process.seat is None and uncaught is not None and failures.ended_the_program(uncaught):
        failure = failures.one_line(uncaught)
    problem = None
    # Under MPI the checks wait for the other ranks, which may first need to hear that this one has
    # left another communicator.
    for step in (leaving.stop, leaving.check):
        for context in reversed(contexts):
            try:
                step(context, failure)
            except (Error, KeyboardInterrupt) as error:
                problem = problem or error
                failure = failures.one_line(problem)
    if process.recorder is not None and contexts is process.contexts:
        tell_launcher(reports.Report(0, "timeline", payload=process.recorder.finish()))
    if problem is not None:
        if process.seat is not None:
            announce_failure(problem)
        else:
            sys.stderr.write(failures.describe(problem).details)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
    for context in reversed(contexts):
        leaving.disconnect(context, failure)
    if problem is not None and process.seat is None:  # A launcher takes it from the report.
        os._exit(failures.exit_status(problem))  # By now nothing else can change it.


def _forget_in_child() -> None:
    global own
    if own.seat is not None:
        with suppress(OSError):
            os.close(own.seat.reports)
    own = _Process()


os.register_at_fork(after_in_child=_forget_in_child)
