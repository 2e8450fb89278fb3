"""The launcher behind `tercet run`: the terminal's signals, and the account of a failure."""

from __future__ import annotations

import math
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from tercet._errors import name_ranks, signal_name
from tercet.launch import foreign, profiles
from tercet.launch.commands import task_of
from tercet.launch.job import Job, check_ranks
from tercet.launch.output import Console
from tercet.launch.reports import Report

if TYPE_CHECKING:
    from pathlib import Path

# Wrappers such as `timeout` send one signal twice, to the process and to its group.
_ECHO_SECONDS = 0.1
_PIPE_GRACE_SECONDS = 1.0  # For ranks whose output has lost its reader.
# By then a job that was told to stop has been swept, and only a stalled reader can hold us up.
_LAST_RESORT_SECONDS = 3.0
# Saving a full timeline takes several seconds more. A second Ctrl-C still cuts that short.
_PROFILE_SECONDS = 60.0


def run_script(
    command: Sequence[str],
    ranks: int,
    *,
    module: bool = False,
    tag_output: bool = False,
    grace: float | None = None,
    strict: bool = False,
    profile: Path | None = None,
    mpi4py: bool = True,
    gloo: bool = False,
) -> int:
    """Run a script, module or program on `ranks` ranks. Returns the exit status."""
    ranks = check_ranks(ranks)
    if grace is not None and not 0 <= grace <= 86400:
        raise ValueError(f"--grace must be from 0 to 86400 seconds, not {grace:g}")
    named = profiles.take_path()
    if (profile := profile or named) is not None:
        profiles.check(profile, command[0], profiles.VARIABLE if profile is named else "--profile")
    task, flags = task_of(command, module=module)
    if (outer := foreign.repeating_launcher()) is not None and sys.stderr is not None:
        print(
            f"tercet: {outer}, and each starts a separate job. For one job, put python in place of "
            "tercet run.",
            file=sys.stderr,
        )
    if gloo:
        os.environ["TERCET_REPLACES_GLOO"] = "1"
    make_job = partial(
        Job, ranks, grace=grace, strict=strict, traced=profile is not None, mpi4py=mpi4py
    )
    launcher = _Launcher(make_job, tag_output, profile)
    return launcher.run(task, flags)


class _Launcher:
    def __init__(self, make_job: Callable[..., Job], tagged: bool, profile: Path | None) -> None:
        # If a standard stream is closed, a pipe of ours must not take its number.
        while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
            os.set_inheritable(fd, True)
        os.close(fd)
        stdout = self._stderr = Console(partial(self._write, 1), fd=1, tagged=tagged)
        if not os.path.sameopenfile(1, 2):
            self._stderr = Console(partial(self._write, 2), fd=2, tagged=tagged)
        self._job = make_job(stdout, self._stderr, on_failure=self._show_root_cause)
        self._tagged = tagged
        self._profile = profile
        self._last_resort = _LAST_RESORT_SECONDS * self._job.patience
        self._signal: int | None = None  # The first that told us to stop.
        self._signalled_at = math.inf
        self._shown: Report | None = None

    def run(self, task: Sequence[str], flags: Sequence[str]) -> int:
        with self._handling_signals(), self._job as job:
            job.start(task, flags=flags)
            if self._signal is not None:  # It came before there were ranks to pass it to.
                job.send_signal(self._signal)
            job.wait()
            failures = job.failures
            if failures and failures[0].kind == "unusable":
                raise ValueError(failures[0].summary)
            saved = self._profile is None or self._save_profile(self._profile)
            return self._conclude() or (0 if saved else 2)

    def _save_profile(self, path: Path) -> bool:
        """Show the summary and write the timeline. Returns whether that could be written."""
        from tercet._files import write_file
        from tercet.runtime.diagnose.profiling import Timeline, chrome_trace
        from tercet.runtime.diagnose.stats import read_stats

        if self._signalled_at < math.inf:
            signal.setitimer(signal.ITIMER_REAL, _PROFILE_SECONDS)
        job, say = self._job, self._stderr.say
        joined = {rank for rank in range(job.ranks) if job.segment.process_id(rank)}
        timelines = {rank: Timeline.unpack(packed) for rank, packed in job.timelines.items()}
        if joined:
            elsewhere = {rank: each.other_ledgers for rank, each in timelines.items()}
            stats = read_stats(job.segment, range(job.ranks), elsewhere)
            say(f"tercet: where the time went\n\n{stats}\n\n")
        else:
            say("tercet: there was nothing to profile, since no rank called tercet.world()\n")
        if lost := joined - timelines.keys():
            say(f"tercet: the timeline lacks {name_ranks(lost)}, which ended abruptly\n")
        if cut := {rank: len(each.events) for rank, each in timelines.items() if each.is_cut}:
            calls = max(cut.values())
            say(f"tercet: the timeline has only the first {calls:,} calls of {name_ranks(cut)}\n")
        try:
            write_file(path, chrome_trace(timelines))
        except (OSError, ValueError) as error:  # It must not hide how the job itself ended.
            say(f"tercet: {error}\n")
            return False
        say(f"tercet: wrote the timeline to {path}, which https://ui.perfetto.dev opens\n")
        return True

    def _write(self, fd: int, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(fd, rest) :]
            except BlockingIOError:
                select.select([], [fd], [])
            except BrokenPipeError:  # As in `tercet run ... | head`.
                if self._signal is None:
                    self._signal = signal.SIGPIPE
                    self._job.stopper.stop(signal.SIGTERM, _PIPE_GRACE_SECONDS)
                return
            except OSError as error:
                if self._signal is None:  # After SIGHUP, say, the terminal is known to be gone.
                    raise OSError(f"cannot write the job's output: {error.strerror}") from None
                return

    @contextmanager
    def _handling_signals(self) -> Iterator[None]:
        handlers: dict[int, Callable[[int, object], None]] = {
            signal.SIGHUP: self._stop,
            signal.SIGQUIT: self._stop,
            signal.SIGTSTP: self._suspend,
            signal.SIGUSR1: self._forward,
            signal.SIGUSR2: self._forward,
            signal.SIGWINCH: lambda *_: self._job.pass_terminal_size(),
        }
        # What nohup and its kind have set to be ignored stays so.
        handlers = {
            n: each for n, each in handlers.items() if signal.getsignal(n) != signal.SIG_IGN
        }
        handlers |= {signal.SIGINT: self._stop, signal.SIGTERM: self._stop}
        handlers[signal.SIGALRM] = lambda *_: os._exit(128 + (self._signal or signal.SIGALRM))
        before = {number: signal.signal(number, each) for number, each in handlers.items()}
        try:
            yield
        finally:
            if self._signal is not None:
                signal.setitimer(signal.ITIMER_REAL, 0)
                # We are about to exit, and one more Ctrl-C should not change how.
                before[signal.SIGINT] = signal.SIG_IGN
            for number, handler in before.items():
                signal.signal(number, handler)

    def _forward(self, number: int, _: object) -> None:
        self._job.send_signal(number)

    def _suspend(self, _number: int, _: object) -> None:
        self._job.send_signal(signal.SIGSTOP)
        signal.raise_signal(signal.SIGSTOP)
        self._job.send_signal(signal.SIGCONT)

    def _stop(self, number: int, _: object) -> None:
        now = time.monotonic()
        if self._signal is None:
            self._signal, self._signalled_at = number, now
            self._job.stopper.stop(number, self._job.stopper.signal_grace)
            signal.setitimer(signal.ITIMER_REAL, self._job.stopper.signal_grace + self._last_resort)
        elif now > self._signalled_at + _ECHO_SECONDS:
            self._signalled_at = math.inf
            self._job.stopper.stop(signal.SIGKILL, 0)
            signal.setitimer(signal.ITIMER_REAL, self._last_resort)

    def _show_root_cause(self, failure: Report) -> None:
        """Show the first failure that is a rank's own at once. The rest wait for the end."""
        if self._shown is None and not failure.secondary and failure.kind != "unusable":
            self._shown = failure
            self._show([failure])

    def _show(self, alike: list[Report]) -> None:
        who, first = name_ranks(each.rank for each in alike), alike[0]
        if not first.details:
            self._stderr.say(f"tercet: {who} {first.summary}\n")
            return
        tag = f"[{first.rank}] " if self._tagged else ""
        lines = "".join(f"{tag}{line}\n" for line in first.details.splitlines())
        verb = "failed" if self._signal is None else "stopped here"
        self._stderr.say(f"tercet: {who} {verb}:\n{lines}")

    def _conclude(self) -> int:
        stopped = self._job.stopped
        # Our own interruption is no news.
        failures = [
            each for each in self._job.failures if each.rank not in stopped or each.status != 130
        ]
        if self._signal == signal.SIGPIPE:
            return 128 + signal.SIGPIPE
        said_more = self._show_the_rest([each for each in failures if each is not self._shown])
        if stopped:
            self._stderr.say(f"tercet: stopped {name_ranks(stopped)}, which had not ended\n")
        if self._signal is not None:
            self._stderr.say(f"tercet: the job was stopped by {signal_name(self._signal)}\n")
            if self._shown is None:
                return 128 + self._signal
        if not failures:
            return 0
        cause = self._shown or failures[0]
        if said_more or self._profile is not None:  # The last line is the one that people read.
            self._stderr.say(f"tercet: the job failed because rank {cause.rank} {cause.summary}\n")
        return cause.status

    def _show_the_rest(self, failures: list[Report]) -> bool:
        """Show each different failure once. Returns whether any differs from the root cause."""
        groups: dict[tuple[str, str], list[Report]] = {}
        for failure in failures:
            if failure.secondary and self._shown is not None:
                failure = failure._replace(details="")  # Its frames would bury the cause.
            groups.setdefault((failure.summary, failure.details), []).append(failure)
        shown = self._shown
        if shown is not None and (same := groups.pop((shown.summary, shown.details), None)):
            who = name_ranks(each.rank for each in same)
            self._stderr.say(f"tercet: {who} failed in the same way\n")
        for alike in groups.values():
            self._show(alike)
        return len(groups) > (shown is None)
