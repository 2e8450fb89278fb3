"""The Work objects that torch waits on."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.distributed import Work
from torch.futures import Future

from tercet._errors import TimeoutError
from tercet.runtime.api.requests import Request

if TYPE_CHECKING:
    from tercet.integrations.torch.running import Runner

# Waits for a request. It takes the caller's own timeout in seconds, if there is one.
Waiter = Callable[[Request, float | None], Any]


def seconds(timeout: timedelta | None) -> float | None:
    """Torch writes "not set" as zero or as a negative time."""
    return None if timeout is None or (value := timeout.total_seconds()) <= 0 else value


class Outcome(Work):
    """Work that is over, and what the kinds that may not be have in common."""

    _error: BaseException | None = None

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__()
        self._tensors = tensors

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        return self._error if self.is_completed() else None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._tensors

    def synchronize(self) -> None:
        """Only GPU streams need it."""

    def when_over(self, listener: Callable[[], None]) -> None:
        listener()

    def get_future(self) -> Future[Any]:
        """The future that holds the outcome follows one that is only a trigger.

        `set_exception` would store the error as a value, which DDP's C++ takes for a success.
        Only a callback that raises marks a future as failed.
        """
        trigger: Future[Any] = Future()
        future = trigger.then(lambda _: self.result())
        self.when_over(partial(trigger.set_result, None))
        return future


class Queued(Outcome):
    """A collective that is a request."""

    def __init__(
        self, request: Request, runner: "Runner", check: Callable[[Any], None] | None = None
    ) -> None:
        super().__init__([])
        self._request, self._runner, self._check = request, runner, check
        self._has_ended = False  # Its request is not over until its futures' callbacks are.

    def wait(self, timeout: timedelta | None = None) -> bool:
        state = self._request._state
        if not (self._has_ended or state.is_over):
            self._runner.wait_for_collective(self._request, seconds(timeout))
        result = state.outcome(None)
        if self._check is not None:
            self._check(result)
        return True

    def is_completed(self) -> bool:
        return self._has_ended or self._request.test()

    def exception(self) -> BaseException | None:
        try:
            if self.is_completed():
                self.wait()
        except Exception as error:
            return error
        return None

    def when_over(self, listener: Callable[[], None]) -> None:
        def announce() -> None:
            self._has_ended = True
            self._runner.serve(listener)

        if self._has_ended or not self._request._state.when_over(announce):
            listener()


class Transfer(Outcome):
    """A send or a receive."""

    def __init__(self, tensors: list[Tensor], request: Request, waiter: Waiter) -> None:
        super().__init__(tensors)
        self._request, self._waiter = request, waiter

    def when_over(self, listener: Callable[[], None]) -> None:
        """Its end calls no Python, so a thread waits for that in the future's callback."""
        threading.Thread(target=listener, name="tercet", daemon=True).start()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._error is not None:
            raise self._error
        own_limit = seconds(timeout)
        try:
            self._waiter(self._request, own_limit)
        except TimeoutError:
            if own_limit is not None:
                raise
            # `dist.recv` keeps its Work to itself, so nobody could wait for this one again.
            call = self._request._state.call
            fate = "was withdrawn" if self._request.cancel() else "may still complete"
            self._error = TimeoutError(
                f"{call} outlasted the timeout of its process group, and {fate}"
            )
            raise self._error from None
        except Exception as error:
            self._error = error
            raise
        return True

    def is_completed(self) -> bool:
        if not self._request.test():
            return False
        with suppress(Exception):  # It is kept for `wait` and `exception`.
            self.wait()
        return True

    def source_rank(self) -> int:
        self.wait()
        status = self._request.status
        if status is None or status.source is None:
            raise ValueError("only the Work of a receive has a source rank")
        return status.source

    _source_rank = source_rank


class Batch(Outcome):
    """Several at once, such as all that was started within a coalescing manager."""

    def __init__(self, works: Sequence[Outcome]) -> None:
        super().__init__([tensor for work in works for tensor in work._tensors])
        self._works = works

    def when_over(self, listener: Callable[[], None]) -> None:
        """Collectives end in order, so it is enough to listen to the last."""
        transfers = [work for work in self._works if isinstance(work, Transfer)]
        (transfers or self._works or [Outcome([])])[-1].when_over(listener)

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all(work.wait(timeout) for work in self._works)

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)

    def exception(self) -> BaseException | None:
        return next(filter(None, (work.exception() for work in self._works)), None)
