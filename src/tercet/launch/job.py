"""A job as its launcher sees it: starting the ranks, hearing from them, and stopping them."""

import _socket  # Every rank would wait for `socket` to build its enums.
import math
import os
import resource
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from operator import index
from typing import Self

import tercet
from tercet._core import Segment
from tercet._errors import Error
from tercet.launch import linux, segments
from tercet.launch.cores import patience, share_threads, usable_cores
from tercet.launch.keeper import EXIT
from tercet.launch.output import Console
from tercet.launch.reports import Reader, Report

# How long ranks have to end by themselves after a failure, and after Ctrl-C or SIGTERM.
_FAILURE_GRACE_SECONDS = 1.0
_SIGNAL_GRACE_SECONDS = 5.0
_TERMINATE_SECONDS = 0.3
# A signal handler may set a deadline while the loop sleeps, so it never sleeps for longer.
_NAP_SECONDS = 0.25
_READ_BYTES = 1 << 20

# The engine's limit, checked early: merely listing billions of ranks would use up the memory.
_MOST_RANKS = 4096


def check_ranks(ranks: int) -> int:
    """The number of ranks as a plain int, or an error that names it."""
    if isinstance(ranks, bool) or not hasattr(ranks, "__index__"):
        raise TypeError(f"the number of ranks must be an integer, not {ranks!r}")
    if ranks < 1:
        raise ValueError(f"the number of ranks must be at least 1, not {ranks}")
    if ranks > _MOST_RANKS:
        raise ValueError(f"the number of ranks must be at most {_MOST_RANKS:,}, not {ranks}")
    return index(ranks)


def signal_name(number: int) -> str:
    """For example "SIGKILL"."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


class Job:
    """The processes of one job. Leaving the `with` block ends whatever is left of them."""

    segment: Segment  # The shared memory, from `start` until the block is left.

    def __init__(
        self,
        ranks: int,
        stdout: Console,
        stderr: Console,
        *,
        grace: float | None = None,
        strict: bool = False,
        traced: bool = False,
        mpi4py: bool = False,
        on_failure: Callable[[Report], None] = lambda failure: None,
    ) -> None:
        self.ranks = ranks
        self.running = set(range(ranks))
        self.results: dict[int, bytes] = {}
        self.timelines: dict[int, bytes] = {}  # If `traced`, from each rank that left in order.
        self.stopped: set[int] = set()  # Ranks that our own signals ended.
        self._failures: dict[int, Report] = {}
        self._consoles = [stdout] if stdout is stderr else [stdout, stderr]
        self.patience = stdout.patience = stderr.patience = patience(ranks)
        self.failure_grace = _FAILURE_GRACE_SECONDS * self.patience if grace is None else grace
        self.signal_grace = _SIGNAL_GRACE_SECONDS * self.patience if grace is None else grace
        self._modes = {"strict": strict, "traced": traced, "mpi4py": mpi4py}
        self._on_failure = on_failure
        self._resources = ExitStack()
        self._selector = self._resources.enter_context(selectors.EpollSelector())
        self._outputs: dict[int, list[int]] = {}  # Each rank's pipes of output.
        self._reports: set[int] = set()  # Each rank's pipe of reports.
        self._control: _socket.socket | None = None
        self._exits = b""
        self._keeper_gone = False
        self._signalled_at = math.inf
        self._terminate_at = math.inf
        self._kill_at = math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def failures(self) -> list[Report]:
        """Each failed rank's report, the root cause first."""
        return sorted(self._failures.values(), key=lambda each: (each.secondary, each.time))

    def start(self, task: Sequence[str], shared: Sequence[int] = ()) -> None:
        """Start the ranks. `rank.main` reads the task, and inherits the `shared` descriptors."""
        self.segment = segments.create(self.ranks)
        self._resources.callback(self.segment.close)
        _allow_descriptors(self.ranks, 2 * (len(self._consoles) + 1))  # Both ends of each pipe.
        cores = usable_cores()
        modes = {**self._modes, "crowded": self.ranks > cores}
        with ExitStack() as theirs:  # The ends that only the children keep.
            seats = [
                [*self._open_pipes(rank, theirs), self.segment.fd, *shared]
                for rank in range(self.ranks)
            ]
            control, keepers_end = _socket.socketpair()
            self._resources.callback(control.close)
            theirs.callback(keepers_end.close)
            control.setblocking(False)
            keepers_end.setblocking(True)  # Whatever socket.setdefaulttimeout says.
            self._selector.register(control, selectors.EVENT_READ, self._hear_keeper)
            flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
            # `finding` reads this command line too, from outside.
            self._keeper = subprocess.Popen(
                [
                    *_python("keeper", "-S", "-P"),
                    str(os.getpid()),
                    str(keepers_end.fileno()),
                    " ".join(",".join(map(str, seat)) for seat in seats),
                    # Unbuffered, so that a crash loses no output. The Console joins the pieces.
                    *_python("rank", *flags, "-u"),
                    *task,
                    ",".join(mode for mode, is_on in modes.items() if is_on) or "plain",
                ],
                stdout=subprocess.DEVNULL,
                pass_fds=[keepers_end.fileno(), *{fd for seat in seats for fd in seat}],
                env=share_threads(os.environ, self.ranks, cores),
                start_new_session=True,
            )
            self._resources.callback(self._dismiss_keeper, control)
            self._control = control

    def wait(self, deadline: float = math.inf) -> bool:
        """Serve the job until it has ended (True) or the monotonic clock reaches `deadline`."""
        assert self._control is not None, "the job has not been started"
        urgent = {self._control.fileno(), *self._reports}
        while not self._keeper_gone:
            self._escalate()
            naps = [nap for console in self._consoles if (nap := console.show_due()) is not None]
            now = time.monotonic()
            if now >= deadline:
                return False
            next_event = min(deadline, self._terminate_at, self._kill_at)
            ready = self._selector.select(min(_NAP_SECONDS, next_event - now, *naps))
            # Output comes last, so that a failure is shown before what others print about it.
            for key, _ in sorted(ready, key=lambda event: event[0].fd not in urgent):
                self._read(key.fd)
            if not ready and self._keeper.poll() is not None:  # A fork of ours holds its socket.
                self._keeper_gone = True
        for key in list(self._selector.get_map().values()):
            self._drain(key.fd)
        for console in self._consoles:
            console.flush()
        if self.running:
            code = self._keeper.wait()
            how = f"by {signal_name(-code)}" if code < 0 else f"with status {code}"
            raise Error(f"the job was stopped, because the ranks' parent process ended {how}")
        return True

    def send_signal(self, number: int) -> None:
        """Pass a signal to the ranks and their children."""
        if self._control is not None:
            with suppress(OSError):  # The job has ended already.
                self._control.send(bytes([number]), _socket.MSG_NOSIGNAL)

    def stop(self, number: int, grace: float) -> None:
        """Signal the ranks, and end those that still run `grace` seconds later."""
        now = time.monotonic()
        self._signalled_at = min(self._signalled_at, now)
        self.send_signal(number)
        if number == signal.SIGTERM:
            self._kill_at = min(self._kill_at, now + grace)
        else:
            self._terminate_at = min(self._terminate_at, now + grace)

    def _escalate(self) -> None:
        now = time.monotonic()
        if now >= self._terminate_at:
            self._terminate_at = math.inf
            self.stop(signal.SIGTERM, _TERMINATE_SECONDS * self.patience)
        if now >= self._kill_at:
            self._kill_at = math.inf
            self.send_signal(signal.SIGKILL)

    def _open_pipes(self, rank: int, theirs: ExitStack) -> list[int]:
        """The writing ends of a rank's stdout, stderr and reports."""

        def pipe(consume: Callable[[bytes], None]) -> tuple[int, int]:
            reader, writer = os.pipe()
            self._resources.callback(os.close, reader)
            theirs.callback(os.close, writer)
            os.set_blocking(reader, False)
            self._selector.register(reader, selectors.EVENT_READ, consume)
            return reader, writer

        # Where stdout and stderr end up in one place they share a pipe, which keeps their order.
        outputs = [pipe(partial(console.feed, rank)) for console in self._consoles]
        self._outputs[rank] = [reader for reader, _ in outputs]
        reports = pipe(partial(self._hear_rank, Reader()))
        self._reports.add(reports[0])
        return [outputs[0][1], outputs[-1][1], reports[1]]

    def _read(self, fd: int) -> bool:
        """Handle what waits on a descriptor. Returns whether there was any."""
        key = self._selector.get_map().get(fd)
        if key is None:
            return False
        try:
            data = os.read(fd, _READ_BYTES)
        except BlockingIOError:
            return False
        except ConnectionResetError:  # The keeper left with a signal of ours unread.
            data = b""
        if not data:
            self._selector.unregister(fd)
        key.data(data)
        return bool(data)

    def _drain(self, fd: int) -> None:
        # One read empties a pipe, and a second finds its end. A rank's child may write for ever.
        if self._read(fd):
            self._read(fd)

    def _hear_rank(self, reader: Reader, data: bytes) -> None:
        for report in reader.feed(data):
            if report.kind == "result":
                self.results[report.rank] = report.payload
            elif report.kind == "timeline":
                self.timelines[report.rank] = report.payload
            else:
                self._fail(report)

    def _hear_keeper(self, data: bytes) -> None:
        self._keeper_gone |= not data
        self._exits += data
        whole = len(self._exits) - len(self._exits) % EXIT.size
        exits, self._exits = list(EXIT.iter_unpack(self._exits[:whole])), self._exits[whole:]
        for rank, code, _ in exits:
            self.segment.report_exit(rank, code)
            self.running.discard(rank)
        if failed := [(rank, code, when) for rank, code, when in exits if code]:
            for key, _ in self._selector.select(0):
                if key.fd in self._reports:  # Their accounts, or an earlier failure, may be unread.
                    self._drain(key.fd)
        for rank, code, when in failed:
            if code < 0 and when >= self._signalled_at:
                self.stopped.add(rank)
            elif code < 0:
                summary = f"was killed by {signal_name(-code)}"
                self._fail(Report(rank, "failure", when, 128 - code, summary))
            else:
                self._fail(Report(rank, "failure", when, code, f"exited with status {code}"))

    def _fail(self, failure: Report) -> None:
        if failure.rank in self._failures:
            return
        if failure.time >= self._signalled_at:
            failure = failure._replace(secondary=True)
        elif not self._failures:
            self._terminate_at = min(self._terminate_at, time.monotonic() + self.failure_grace)
        self._failures[failure.rank] = failure
        for fd in self._outputs[failure.rank]:
            self._drain(fd)
        for console in self._consoles:
            console.flush(failure.rank)
        self._on_failure(failure)

    def _dismiss_keeper(self, control: _socket.socket) -> None:
        self._control = None
        with suppress(OSError):
            control.shutdown(_socket.SHUT_RDWR)
        if self._keeper.wait() != 0:  # It could not sweep, so we do what we can.
            for process in linux.processes():
                if process.session == self._keeper.pid:
                    linux.try_signal(process.pid, signal.SIGKILL)


def _allow_descriptors(ranks: int, each: int) -> None:
    """Raise the soft limit on open files, which at the usual 1024 would stop at 170 ranks."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = ranks * each + 256  # The rest is for what is open already.
    if ranks * each >= hard:
        raise OSError(
            f"{ranks} ranks need {wanted} open files, but the limit (ulimit -Hn) is {hard}"
        )
    if soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard), hard))


def _python(module: str, *flags: str) -> list[str]:
    """The command that runs `main` of one of our modules, wherever this copy of Tercet is."""
    home = os.path.dirname(os.path.dirname(tercet.__file__))
    code = (
        # Without the working folder, whose files could hide the standard library's.
        f"import sys; sys.path[:] = [*filter(None, sys.path), {home!r}]; "
        f"from tercet.launch.{module} import main; main()"
    )
    return [sys.executable, *flags, "-c", code]
