"""A job as its launcher sees it: starting the ranks, hearing from them, and stopping them."""

import _socket  # Every rank would wait for `socket` to build its enums.
import errno
import math
import os
import resource
import selectors
import shlex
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
from tercet._errors import Error, signal_name
from tercet.launch import environment, linux, pmi, profiles, segments
from tercet.launch.cores import patience, usable_cores
from tercet.launch.keeper import EVENT, STARTED
from tercet.launch.output import Console
from tercet.launch.reports import Reader, Report
from tercet.launch.stopping import Stopper

# A signal handler may set a deadline while the loop sleeps, so it never sleeps for longer.
_NAP_SECONDS = 0.25
_READ_BYTES = 1 << 20
_TERMINAL_READS = 32  # Each takes at most 4 KiB.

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
        mpi4py: bool = True,
        on_failure: Callable[[Report], None] = lambda failure: None,
    ) -> None:
        profiles.begin()
        self.ranks = ranks
        self.running = set(range(ranks))
        self.results: dict[int, bytes] = {}
        self.timelines: dict[int, bytes] = {}  # If `traced`, from each rank that left in order.
        self.stopped: set[int] = set()  # Ranks that our own signals ended.
        self._failures: dict[int, Report] = {}
        self._consoles = [stdout] if stdout is stderr else [stdout, stderr]
        self.patience = stdout.patience = stderr.patience = patience(ranks)
        self.stopper = Stopper(
            self.running,
            patience=self.patience,
            grace=grace,
            send=self.send_signal,
            say=lambda line: self._consoles[-1].say(f"tercet: {line}\n"),
            on_interrupt=lambda: self.stopped.update(self.running - self._failures.keys()),
        )
        self._modes, self._mpi4py = {"strict": strict, "traced": traced}, mpi4py
        self._on_failure = on_failure
        self._resources = ExitStack()
        self._selector = self._resources.enter_context(selectors.EpollSelector())
        self._outputs: dict[int, list[int]] = {}  # Each rank's pipes of output.
        self._reports: set[int] = set()  # Each rank's pipe of reports.
        self._control: _socket.socket | None = None
        self._exits = b""
        self._keeper_gone = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def failures(self) -> list[Report]:
        """Each failed rank's report, the root cause first."""
        return sorted(self._failures.values(), key=lambda each: (each.secondary, each.time))

    def start(
        self, task: Sequence[str], shared: Sequence[int] = (), flags: Sequence[str] = ()
    ) -> None:
        """Start the ranks. `rank.main` reads the task, and inherits the `shared` descriptors."""
        self.segment = segments.create(self.ranks)
        self._resources.callback(self.segment.close)
        _allow_descriptors(self.ranks, 2 * (len(self._consoles) + 1))  # Both ends of each pipe.
        self._pmi = pmi.Server(self.ranks, self._fail_in_mpi, _under_mpiexec(task))
        self._resources.callback(self._pmi.close)
        self._selector.register(self._pmi, selectors.EVENT_READ)
        command, variables = self._prepare(task, flags)
        with ExitStack() as theirs:  # The ends that only the children keep.
            files = [
                [*self._open_pipes(rank, theirs), self.segment.fd, *shared]
                for rank in range(self.ranks)
            ]
            control, keepers_end = _socket.socketpair()
            self._resources.callback(control.close)
            theirs.callback(keepers_end.close)
            control.setblocking(False)
            keepers_end.setblocking(True)  # Whatever socket.setdefaulttimeout says.
            self._selector.register(control, selectors.EVENT_READ, self._hear_keeper)
            # `finding` reads this command line too, from outside.
            self._keeper = subprocess.Popen(
                [
                    *python_command("keeper", "-S", "-P"),
                    str(os.getpid()),
                    str(keepers_end.fileno()),
                    " ".join(",".join(map(str, own)) for own in files),
                    task[0],
                    *command,
                ],
                stdout=subprocess.DEVNULL,
                pass_fds=[keepers_end.fileno(), *{fd for own in files for fd in own}],
                env=variables,
                start_new_session=True,
            )
            self._resources.callback(self._dismiss_keeper, control)
            self._control, self.stopper.keeper = control, self._keeper.pid

    def _prepare(
        self, task: Sequence[str], flags: Sequence[str]
    ) -> tuple[list[str], dict[str, str]]:
        """The ranks' command, and their environment."""
        given = dict(os.environ)
        # A rank writes unbuffered, so that a crash loses no output. The Console joins the pieces.
        if task[0] == "program":
            command, given["PYTHONUNBUFFERED"] = list(task[1:]), "1"
        else:
            flags = [*subprocess._args_from_interpreter_flags(), *flags]  # type: ignore[attr-defined]
            if {"-I", "-E"} & {*flags}:  # It must still heed the variables that we set.
                given = {name: given[name] for name in given if not name.startswith("PYTHON")}
                flags = [
                    new for old in flags for new in {"-I": ["-s", "-P"], "-E": []}.get(old, [old])
                ]
            command = [*python_command("rank", *flags, "-u"), *task]
        if reserved := pmi.bind_port(listens=False):  # For torch's store.
            self._resources.callback(reserved.close)
        cores = usable_cores()
        modes = {**self._modes, "crowded": self.ranks > cores}
        variables = environment.for_ranks(
            given,
            self.ranks,
            cores,
            modes=[mode for mode, is_on in modes.items() if is_on],
            mpi4py=self._mpi4py,
            free_port=reserved.getsockname()[1] if reserved else None,
        )
        return command, variables | self._pmi.variables

    def wait(self, deadline: float = math.inf, until: Callable[[], bool] = bool) -> bool:
        """Serve the job until it has ended (True), or until `deadline` or a condition (False)."""
        assert self._control is not None, "the job has not been started"
        urgent = {self._control.fileno(), *self._reports}
        while not self._keeper_gone:
            self.stopper.escalate()
            naps = [nap for console in self._consoles if (nap := console.show_due()) is not None]
            now = time.monotonic()
            if now >= deadline or until():
                return False
            next_event = min(deadline, self.stopper.due)
            ready = self._selector.select(min(_NAP_SECONDS, next_event - now, *naps))
            # Output comes last, so that a failure is shown before what others print about it.
            for key, _ in sorted(ready, key=lambda event: event[0].fd not in urgent):
                self._read(key.fd) if key.data else self._serve_mpi()
            self._pmi.check(self.segment, self.running)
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

    def pass_terminal_size(self) -> None:
        for readers in self._outputs.values():
            for console, reader in zip(self._consoles, readers, strict=True):
                console.pass_size(reader)
        self.send_signal(signal.SIGWINCH)

    def _open_pipes(self, rank: int, theirs: ExitStack) -> list[int]:
        """The writing ends of a rank's stdout, stderr and reports."""

        def pipe(ends: tuple[int, int], consume: Callable[[bytes], None]) -> tuple[int, int]:
            reader, writer = ends
            self._resources.callback(os.close, reader)
            theirs.callback(os.close, writer)
            os.set_blocking(reader, False)
            self._selector.register(reader, selectors.EVENT_READ, consume)
            return reader, writer

        # Where stdout and stderr end up in one place they share a pipe, which keeps their order.
        outputs = [pipe(each.open_channel(), partial(each.feed, rank)) for each in self._consoles]
        self._outputs[rank] = [reader for reader, _ in outputs]
        reports = pipe(os.pipe(), partial(self._hear_rank, Reader()))
        self._reports.add(reports[0])
        return [outputs[0][1], outputs[-1][1], reports[1]]

    def _read(self, fd: int) -> bool:
        """Handle what waits on a descriptor. Returns whether there was any."""
        key = self._selector.get_map().get(fd)
        if key is None or key.data is None:
            return False
        try:
            data = os.read(fd, _READ_BYTES)
        except BlockingIOError:
            return False
        except OSError as error:
            # The keeper left with a signal of ours unread, or a rank has closed its terminal.
            if error.errno not in (errno.ECONNRESET, errno.EIO):
                raise
            data = b""
        if not data:
            self._selector.unregister(fd)
        key.data(data)
        return bool(data)

    def _drain(self, fd: int) -> None:
        # One read empties a pipe, and a second finds its end. A rank's child may write for ever.
        for _ in range(_TERMINAL_READS if os.isatty(fd) else 2):
            if not self._read(fd):
                return

    def _drain_reports(self) -> None:
        for key, _ in self._selector.select(0):
            if key.fd in self._reports:
                self._drain(key.fd)

    def _serve_mpi(self) -> None:
        self._drain_reports()  # They say which processes are the ranks.
        self._pmi.serve()

    def _fail_in_mpi(self, rank: int, status: int, summary: str) -> None:
        self._fail(
            Report(rank, "abort", time.monotonic(), status, summary, secondary=bool(self._failures))
        )

    def _hear_rank(self, reader: Reader, data: bytes) -> None:
        for report in reader.feed(data):
            if report.kind == "result":
                self.results[report.rank] = report.payload
            elif report.kind == "timeline":
                self.timelines[report.rank] = report.payload
            elif report.kind == "seated":
                self._pmi.holders[report.status] = report.rank
            elif report.kind != "mpi":
                self._fail(report)
            elif self.ranks > 1 and report.rank not in self._pmi.served:
                self._pmi.refuse(report.rank)

    def _hear_keeper(self, data: bytes) -> None:
        self._keeper_gone |= not data
        self._exits += data
        whole = len(self._exits) - len(self._exits) % EVENT.size
        events, self._exits = list(EVENT.iter_unpack(self._exits[:whole])), self._exits[whole:]
        self.stopper.rank_pids |= {pid for _, pid, when in events if when == STARTED}
        exits = [event for event in events if event[2] != STARTED]
        for rank, code, _ in exits:
            self.segment.report_exit(rank, code)
            self.running.discard(rank)
        if exits and not self.running:
            self.stopper.allow(self.stopper.failure_grace)
        if failed := [(rank, code, when) for rank, code, when in exits if code]:
            self._drain_reports()  # Their accounts, or an earlier failure, may be unread.
        for rank, code, when in failed:
            if code < 0 and when >= self.stopper.signalled_at:
                self.stopped |= {rank} - self._failures.keys()
            elif code < 0:
                summary = f"was killed by {signal_name(-code)}"
                self._fail(Report(rank, "failure", when, 128 - code, summary))
            else:
                self._fail(Report(rank, "failure", when, code, f"exited with status {code}"))

    def _fail(self, failure: Report) -> None:
        if failure.rank in self._failures:
            return
        if failure.time >= self.stopper.signalled_at:
            failure = failure._replace(secondary=True)
        stopper = self.stopper
        stopper.allow(stopper.abort_grace if failure.kind == "abort" else stopper.failure_grace)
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


def _under_mpiexec(task: Sequence[str]) -> str:
    kind, *words = task
    start = {"script": ["python"], "module": ["python", "-m"], "function": ["python", "script.py"]}
    return shlex.join([*start.get(kind, []), *words])


def python_command(module: str, *flags: str) -> list[str]:
    """The command that runs `main` of one of our modules, wherever this copy of Tercet is."""
    home = os.path.dirname(os.path.dirname(tercet.__file__))
    code = (
        # Without the working folder, whose files could hide the standard library's.
        f"import sys; sys.path[:] = [*filter(None, sys.path), {home!r}]; "
        f"from tercet.launch.{module} import main; main()"
    )
    return [sys.executable, *flags, "-c", code]
