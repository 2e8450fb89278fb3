"""MPI.Request and MPI.Prequest: handles of the core's requests."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from tercet import _core
from tercet._core import Mode
from tercet._errors import Error
from tercet.integrations.mpi import errors
from tercet.integrations.mpi.constants import ERR_REQUEST, SUCCESS, UNDEFINED
from tercet.integrations.mpi.errors import error, translate, unsupported
from tercet.integrations.mpi.handles import Handle
from tercet.integrations.mpi.status import Status, fill_empty
from tercet.runtime.api.methods import form_of, native

__all__ = ["REQUEST_NULL", "Grequest", "Prequest", "Request"]

_Status = Status | None
_Statuses = list[Status] | None
_Requests = Sequence["Request"]


class Request(Handle):
    """A nonblocking call. It is true until a wait or a successful test has completed it."""

    __slots__ = ("_state",)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        return cls._of(None)

    @native
    def Wait(self, status: _Status = None) -> bool:
        """Returns once it is over. If the wait raises, as at Ctrl-C, it is still under way."""

    @native
    def wait(self, status: _Status = None) -> Any:
        """The same, and gives the object received."""

    @native
    def Test(self, status: _Status = None) -> bool:
        """Completes it if it is over, and says whether."""

    @native
    def test(self, status: _Status = None) -> tuple[bool, Any]:
        """The same, with the object received."""

    @native
    def Get_status(self, status: _Status = None) -> bool:
        """As Test, but the request stays as it is."""

    def Cancel(self) -> None:
        """As MPI allows, only a receive that has no match yet is really cancelled."""
        self._live("cancel").cancel()

    def Free(self) -> None:
        """Lets go of the request. Its operation still completes."""
        self._live("free")
        self.free()

    def free(self) -> None:
        self._state = None

    get_status = Get_status
    cancel = Cancel

    def _live(self, verb: str) -> _core.Request:
        state: _core.Request | None = self._state
        if state is None:
            raise error(ERR_REQUEST, f"cannot {verb} a null request: it is over, or was freed")
        return state

    @staticmethod
    @native
    def Waitall(requests: _Requests, statuses: _Statuses = None) -> bool:
        """Completes them all even if some fail, and then raises the first failure."""

    @staticmethod
    @native
    def waitall(requests: _Requests, statuses: _Statuses = None) -> list[Any]:
        """The same, and gives the objects received."""

    @classmethod
    def Testall(cls, requests: _Requests, statuses: _Statuses = None) -> bool:
        return cls.testall(requests, statuses)[0]

    @classmethod
    def testall(
        cls, requests: _Requests, statuses: _Statuses = None
    ) -> tuple[bool, list[Any] | None]:
        _poll_some(requests, len(requests))
        if any(each and not each._state.is_over for each in requests):
            return False, None
        return True, cls.waitall(requests, statuses)

    @classmethod
    def Waitany(cls, requests: _Requests, status: _Status = None) -> int:
        return cls.waitany(requests, status)[0]

    @classmethod
    def waitany(cls, requests: _Requests, status: _Status = None) -> tuple[int, Any]:
        return _complete_one(requests, _await_some(requests, 1), status)[::2]

    @classmethod
    def Testany(cls, requests: _Requests, status: _Status = None) -> tuple[int, bool]:
        return cls.testany(requests, status)[:2]

    @classmethod
    def testany(cls, requests: _Requests, status: _Status = None) -> tuple[int, bool, Any]:
        return _complete_one(requests, _poll_some(requests, 1), status)

    @classmethod
    def Waitsome(cls, requests: _Requests, statuses: _Statuses = None) -> list[int] | None:
        return cls.waitsome(requests, statuses)[0]

    @classmethod
    def waitsome(
        cls, requests: _Requests, statuses: _Statuses = None
    ) -> tuple[list[int] | None, list[Any] | None]:
        _await_some(requests, 1)
        return cls.testsome(requests, statuses)

    @classmethod
    def Testsome(cls, requests: _Requests, statuses: _Statuses = None) -> list[int] | None:
        return cls.testsome(requests, statuses)[0]

    @classmethod
    def testsome(
        cls, requests: _Requests, statuses: _Statuses = None
    ) -> tuple[list[int] | None, list[Any] | None]:
        if (over := _poll_some(requests, len(requests))) is None:
            return None, None
        return over, complete_each([requests[index] for index in over], statuses)


class Prequest(Request):
    """A persistent request: it can be started again each time that it has completed."""

    @native
    def Start(self) -> None:
        """Starts it, with whatever its buffers now hold."""

    @staticmethod
    @native
    def Startall(requests: Sequence["Prequest"]) -> None:
        """Starts each in turn."""


class Grequest(Request):
    """Generalised requests are left out."""

    def __init__(self, request: Self | None = None) -> None:
        if request and not isinstance(request, Grequest):
            raise TypeError(f"expected a Grequest, not {type(request).__name__}")

    @classmethod
    def Start(cls, *args: Any, **kwargs: Any) -> Self:
        raise unsupported("Grequest.Start")


REQUEST_NULL = Request._of(None, "REQUEST_NULL")


def nonblocking(method: Any) -> Callable[..., Request]:
    name = ("I" if method.__name__[0].isupper() else "i") + method.__name__.lower()
    text = f"Starts `{method.__name__}`, and returns its request."
    made: Callable[..., Request] = form_of(method, Mode.NONBLOCKING, name, text)
    return made


def later_forms(method: Any) -> tuple[Callable[..., Request], Callable[..., Prequest]]:
    """The nonblocking and the persistent form. Hints, which the second takes, change nothing."""
    text = f"A persistent request that starts `{method.__name__}`."
    return nonblocking(method), form_of(method, Mode.PERSISTENT, f"{method.__name__}_init", text)


def cannot_start(request: Request) -> Exception:
    if not request._live("start").is_persistent:
        return error(ERR_REQUEST, "cannot start a request that is not persistent")
    return error(ERR_REQUEST, "this request has been started already; wait for it first")


@native
def _await_some(requests: _Requests, limit: int) -> list[int] | None:
    """The indices of up to `limit` that are over, once there is one. None if none is active."""


@native
def _poll_some(requests: _Requests, limit: int) -> list[int] | None:
    """The same without waiting."""


def _complete_one(
    requests: _Requests, over: list[int] | None, status: _Status
) -> tuple[int, bool, Any]:
    if over is None:
        fill_empty(status)
    if not over:
        return UNDEFINED, over is None, None
    return over[0], True, requests[over[0]].wait(status)


def complete_each(requests: _Requests, statuses: _Statuses) -> list[Any]:
    """For requests that are over."""
    if statuses is not None and len(statuses) < len(requests):
        statuses += [Status() for _ in range(len(requests) - len(statuses))]
    values, failures = [], []
    for index, request in enumerate(requests):
        status = None if statuses is None else statuses[index]
        code = SUCCESS
        try:
            values.append(request.wait(status))
        except (Error, errors.Exception) as raised:
            failure = translate(raised)
            assert isinstance(failure, errors.Exception)
            failures.append(failure)
            code = failure.Get_error_code()
        if status is not None:
            status.error = code
    if failures:
        raise failures[0]
    return values
