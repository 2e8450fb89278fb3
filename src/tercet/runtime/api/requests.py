"""Requests: nonblocking calls that are under way, and waiting for them."""

from collections.abc import Callable, Generator, Iterable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from tercet import _core
from tercet.runtime.api.methods import form_of, native
from tercet.runtime.data.arguments import is_iterable
from tercet.runtime.data.operands import brief
from tercet.runtime.data.status import Status

_P = ParamSpec("_P")
_Self = TypeVar("_Self")

# An event loop is never blocked: it is handed back for ever longer pauses, up to this.
_LONGEST_PAUSE = 0.02


class Request:
    """A nonblocking call. It goes on in the background, and keeps its buffers alive.

    Until it is over, its inputs must not be changed and its `out` must not be used. It can be
    awaited. If it is dropped, it still completes.
    """

    __slots__ = ("__weakref__", "_state")
    _state: _core.Request

    def __init__(self) -> None:
        raise TypeError("a Request comes from a nonblocking call, such as comm.isend")

    def __repr__(self) -> str:
        state = self._state
        return f"<tercet.Request: {state.call}, {'over' if state.is_over else 'pending'}>"

    @native
    def wait(self, timeout: float | None = None) -> Any:
        """The call's result or its error, as often as asked. After a timeout it is still live."""

    @native
    def test(self) -> bool:
        """Whether `wait` would return or raise at once. It never blocks."""

    def cancel(self) -> bool:
        """Withdraws a receive that has no match yet, and says whether it did."""
        return self._state.cancel()

    @property
    def status(self) -> Status | None:
        """Describes the message of a receive that is over; otherwise None."""
        if not self._state.is_receive or not self.test() or self._state.is_cancelled:
            return None
        self._state.report(status := Status())
        return status

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        pause = 0.0
        while not self.test():
            yield from asyncio.sleep(pause).__await__()
            pause = min(1.1 * pause + 2e-5, _LONGEST_PAUSE)
        return self.wait()


@native
def wait_all(requests: Iterable[Request], timeout: float | None = None) -> list[Any]:
    """The results of all the requests, in order. An error in one is raised."""


@native
def wait_any(requests: Iterable[Request], timeout: float | None = None) -> tuple[int, Any]:
    """The index and result of the first request that is over. Leave it out of the next call."""


def nonblocking(
    method: Callable[Concatenate[_Self, _P], Any], note: str = ""
) -> Callable[Concatenate[_Self, _P], Request]:
    text = f"Starts `{method.__name__}`, and returns a Request for its result. {note}".strip()
    made = form_of(method, _core.Mode.NONBLOCKING, f"i{method.__name__}", text)
    return cast(Callable[..., Request], made)


def listed(requests: object) -> list[Any]:
    if not is_iterable(requests):
        raise TypeError(f"requests must be a list of them, not {brief(requests)}")
    return list(requests)
