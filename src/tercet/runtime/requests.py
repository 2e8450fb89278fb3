"""Requests: nonblocking calls that are under way, and waiting for them."""

import math
import threading
import zlib
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from tercet import _core
from tercet._core import Role, State
from tercet._errors import DeadlockError, Error, TimeoutError
from tercet.runtime import residence
from tercet.runtime.arguments import deadline_after
from tercet.runtime.messages import Message, Status
from tercet.runtime.operands import Array, brief

# An event loop is never blocked: it is handed back for ever longer pauses, up to this.
_LONGEST_PAUSE = 0.02
# How many requests wait_all watches at a time.
_WINDOW = 16


class Request:
    """A nonblocking call. It goes on in the background, and keeps its buffers alive.

    Until it is over, its inputs must not be changed and its `out` must not be used. It can be
    awaited. If it is dropped, it still completes.
    """

    _context: _core.Context
    _call: str
    _is_reported = False  # Whether its error is raised at exit, if nobody has waited for it.
    _transfers: list[_core.Transfer]
    _finish: Callable[[], Any] | None
    _receive: Message | None
    _guarded: list[tuple[Array, int]]  # In strict mode, each input and its checksum.
    _value: Any
    _error: BaseException | None
    _lock: threading.RLock

    def __init__(self) -> None:
        raise TypeError("a Request comes from a nonblocking call, such as comm.isend")

    def __repr__(self) -> str:
        return f"<tercet.Request: {self._call}, {'over' if self._is_over() else 'pending'}>"

    def wait(self, timeout: float | None = None) -> Any:
        """The call's result or its error, as often as asked. After a timeout it is still live."""
        deadline = deadline_after(timeout)
        if not self._is_over():
            self._context.engine.measure("wait", lambda: _wait_for_one([self], deadline))
        return self._outcome()

    def test(self) -> bool:
        """Whether `wait` would return or raise at once. It never blocks."""
        self._check_process()
        return all(transfer.poll(True) for transfer in self._transfers)

    def cancel(self) -> bool:
        """Withdraws a receive that has no match yet, and says whether it did."""
        self._check_process()
        transfer = self._receive.transfer if self._receive and len(self._transfers) == 1 else None
        return transfer is not None and (transfer.withdraw() or transfer.state == State.WITHDRAWN)

    @property
    def status(self) -> Status | None:
        """Describes the message of a receive that is over; otherwise None."""
        if self._receive is None or not self.test():
            return None
        self._settle()
        withdrawn = any(transfer.state == State.WITHDRAWN for transfer in self._transfers)
        return None if withdrawn else self._receive.status

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        pause = 0.0
        while not self.test():
            yield from asyncio.sleep(pause).__await__()
            pause = min(1.1 * pause + 2e-5, _LONGEST_PAUSE)
        return self._outcome()

    def _check_process(self) -> None:
        if self._context.engine.inherited:
            raise Error("this request belongs to the process that this one was forked from")

    def _is_over(self) -> bool:
        return all(transfer.is_over for transfer in self._transfers)

    def _settle(self) -> None:
        with self._lock:
            if self._finish is None:
                return
            try:
                self._value = self._finish()
                if any(_checksum(array) != before for array, before in self._guarded):
                    self._is_reported = True
                    raise Error(
                        f"an input of {self._call} was changed while its request owned it\n"
                        "Wait for the request before you write to the array, or pass a copy."
                    )
            except Exception as error:
                self._error = error
            self._finish, self._guarded = None, []
            residence.of(self._context.engine).forget(self)

    def _outcome(self) -> Any:
        self._settle()
        if self._error is not None:
            raise self._error
        return self._value


def new_request(
    context: _core.Context,
    call: str,
    transfers: list[_core.Transfer],
    finish: Callable[[], Any],
    guarded: list[tuple[Array, int]],
    receive: Message | None = None,
) -> Request:
    request = object.__new__(Request)
    request._context, request._call, request._transfers = context, call, transfers
    request._finish, request._receive, request._guarded = finish, receive, guarded
    request._value, request._error, request._lock = None, None, threading.RLock()
    residence.of(context.engine).keep(request)
    return request


def start_messages(*messages: Message) -> Request:
    """The request of a send, a receive, or a receive and then a send."""
    first, last = messages[0], messages[-1]
    context = first.group.context
    guarded = guard(context, last.arrays if last.role == Role.SEND else [])
    for message in reversed(messages):  # The send first: only its start can be refused.
        message.start(blocking=False)
    transfers = [message.transfer for message in messages if message.transfer is not None]

    def finish() -> Any:
        result, *_ = (message.finish() for message in messages)
        return result

    call = " and ".join(message.describe() for message in messages)
    receive = first if first.role == Role.RECEIVE else None
    return new_request(context, call, transfers, finish, guarded, receive)


def guard(context: _core.Context, inputs: Iterable[Array]) -> list[tuple[Array, int]]:
    return [(array, _checksum(array)) for array in inputs] if context.strict else []


def wait_all(requests: Iterable[Request], timeout: float | None = None) -> list[Any]:
    """The results of all the requests, in order. An error in one is raised."""
    listed, deadline = _listed(requests), deadline_after(timeout)

    def wait() -> None:
        rest = iter(listed)
        window: list[Request] = []
        while window := [*window, *islice(rest, _WINDOW - len(window))]:
            window.pop(_wait_for_one(window, deadline))._outcome()

    if listed:
        listed[0]._context.engine.measure("wait_all", wait)
    return [request._outcome() for request in listed]


def wait_any(requests: Iterable[Request], timeout: float | None = None) -> tuple[int, Any]:
    """The index and result of the first request that is over. Leave it out of the next call."""
    listed, deadline = _listed(requests), deadline_after(timeout)
    if not listed:
        raise ValueError("wait_any needs at least one request")
    index: int = listed[0]._context.engine.measure(
        "wait_any", lambda: _wait_for_one(listed, deadline)
    )
    return index, listed[index]._outcome()


def wait_while_possible(requests: Sequence[Request]) -> None:
    """Waits until each request is over, or those that are left never will be."""
    with suppress(DeadlockError):
        while waiting := [request for request in requests if not request._is_over()]:
            _wait_for_one(waiting, math.inf)


def _wait_for_one(requests: Sequence[Request], deadline: float) -> int:
    requests[0]._check_process()
    while True:
        waiting = []
        for index, request in enumerate(requests):
            own = [transfer for transfer in request._transfers if not transfer.is_over]
            if not own:
                return index
            waiting += own
        if not _core.wait_any(waiting, deadline):
            raise TimeoutError(f"{requests[0]._call} is not over yet. The request is still live")


def _listed(requests: Iterable[Request]) -> list[Request]:
    if not isinstance(requests, Iterable):
        raise TypeError(f"requests must be a list of them, not {brief(requests)}")
    listed = list(requests)
    for request in listed:
        if not isinstance(request, Request):
            raise TypeError(f"each of requests must be a Request, not {brief(request)}")
    return listed


def _checksum(array: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
