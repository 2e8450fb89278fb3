"""`tercet.Pool`: ranks that stay alive between calls."""

import math
import os
import pickle
import signal
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from tercet._core import Fault
from tercet._errors import Error, PeerLostError, name_ranks
from tercet.launch import failures, lifecycle, linux, packing, spawning
from tercet.launch.job import Job, check_ranks
from tercet.launch.reports import Report

if TYPE_CHECKING:
    from tercet.runtime.api.communicator import Communicator

Result = TypeVar("Result")


class Pool:
    """`n` ranks that stay alive between calls, as between the cells of a notebook.

    Functions travel as for `spawn`. An exception on a rank is raised here, and the pool stays
    usable unless a rank has died or stays stuck. It ends with `close`, its `with` block or this
    process.
    """

    state: ClassVar[dict[Any, Any]] = {}
    """On each rank, a dict that lasts from one call to the next."""

    def __init__(self, n: int) -> None:
        self.size, self._turn = check_ranks(n), threading.Lock()
        with ExitStack() as resources, ExitStack() as theirs:
            self._job = resources.enter_context(Job(self.size, *spawning.consoles()))
            pairs = [socket.socketpair() for _ in range(self.size)]
            self._lines = [resources.enter_context(own) for own, _ in pairs]
            ends = [theirs.enter_context(end).fileno() for _, end in pairs]
            call = theirs.enter_context(spawning.call_file(_serve, (), {}))
            self._job.start(["function"], [call.fileno(), *ends])
            self._close = weakref.finalize(
                self, _end, os.getpid(), self._job, self._lines, resources.pop_all()
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the ranks."""
        self._close()

    def run(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> list[Result]:
        """Runs `fn(comm, *args, **kwargs)` on every rank, and returns the results in rank order."""
        with spawning.call_file(fn, args, kwargs) as call, self._turn:
            return self._work([lambda rank: self._send(rank, b"r", call.fileno())] * self.size)

    def map(self, fn: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
        """`[fn(item) for item in items]`, with the items dealt to whichever rank is free."""
        listed = list(items)
        step = max(1, len(listed) // (16 * self.size))

        def task(start: int) -> Callable[[int], None]:
            def send(rank: int) -> None:
                with spawning.call_file(fn, listed[start : start + step], {}) as call:
                    self._send(rank, b"m", call.fileno())

            return send

        with self._turn:
            parts = self._work([task(start) for start in range(0, len(listed), step)])
        return [each for part in parts for each in part]

    def _send(self, rank: int, kind: bytes, fd: int) -> None:
        with suppress(ConnectionError):  # The job says how the rank has ended.
            linux.send_descriptor(self._lines[rank], kind, fd)

    def _work(self, tasks: list[Callable[[int], None]]) -> list[Any]:
        """The first tasks go to the ranks in order, and each later one to any that is free."""
        if not self._close.alive:
            raise Error("this pool has been closed")
        job, results, errors = self._job, {}, list[Report]()
        unsent, busy = list(enumerate(tasks))[::-1], dict[int, int]()

        def is_whole() -> bool:
            return len(job.running) == self.size and not job.failures

        def collect(deadline: float = math.inf) -> bool:
            job.wait(deadline, until=lambda: bool(job.results) or not is_whole())
            for rank in list(job.results):
                outcome, number = pickle.loads(job.results.pop(rank)), busy.pop(rank, None)
                if isinstance(outcome, Report):
                    errors.append(outcome._replace(rank=rank))
                else:
                    results[number] = outcome
            return is_whole() and time.monotonic() < deadline

        try:
            while (unsent or busy) and not errors:
                for rank in [rank for rank in range(self.size) if rank not in busy][: len(unsent)]:
                    number, send = unsent.pop()
                    send(rank)
                    busy[rank] = number
                if not collect():
                    break
        except KeyboardInterrupt:
            job.send_signal(signal.SIGINT)
            raise
        finally:
            stuck = set(busy)
            try:
                deadline = time.monotonic() + job.stopper.failure_grace
                while busy and collect(deadline):
                    stuck = set(busy)
            finally:
                if is_lost := bool(busy) or len(job.running) < self.size:
                    self.close()
        if causes := [
            *job.failures[: not errors],
            *sorted(errors, key=lambda e: (e.secondary, e.time)),
        ]:
            error = spawning.exception_of(causes[0])
            if is_lost:
                absent = name_ranks(stuck or {causes[0].rank})
                error.add_note(f"The pool is closed, as {absent} did not return.")
            raise error from spawning.tracebacks_of(causes[:1])
        if is_lost:
            raise PeerLostError("a rank of the pool has exited, and so the pool is closed")
        return [pickle.loads(results[number]) for number in range(len(tasks))]


def _end(owner: int, job: Job, lines: list[socket.socket], resources: ExitStack) -> None:
    if os.getpid() == owner:
        with resources:
            for line in lines:
                line.shutdown(socket.SHUT_RDWR)
            if not job.wait(time.monotonic() + job.stopper.abort_grace):
                job.stopper.stop(signal.SIGINT, job.stopper.signal_grace)
                job.wait()


def _serve(world: "Communicator") -> None:
    assert lifecycle.own.seat is not None
    ends = [socket.socket(fileno=fd) for fd in lifecycle.own.seat.shared[1:]]
    line = ends.pop(world.rank)
    for other in ends:
        other.close()
    runs = 0
    while True:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is only for a rank that is busy.
        kind = line.recv(1, socket.MSG_PEEK)
        if (fd := linux.receive_descriptor(line)) is None:
            return
        runs += kind == b"r"
        # Each run has a context of its own, so that one which fails leaves the next a sound one.
        comm = (
            world._of(world._context.child("run", range(world.size), runs))
            if kind == b"r"
            else None
        )
        outcome: object
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            fn, args, kwargs = packing.read_call(fd)
            outcome = packing.pack_result(
                fn(comm, *args, **kwargs) if comm else [fn(item) for item in args]
            )
            if comm:
                comm.barrier()  # Which exposes a collective that only some ranks have made.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        except (Exception, KeyboardInterrupt) as error:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            outcome = failures.describe(error)._replace(
                payload=packing.pack_error(error), time=time.monotonic()
            )
            if comm:
                comm._context.give_up(Fault.INTERRUPTED)
        lifecycle.tell_launcher(Report(0, "result", payload=pickle.dumps(outcome)))
