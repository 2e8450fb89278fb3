"""Where and when a group's calls run: at once, or in order on its background thread."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from tercet._errors import DeadlockError, Error
from tercet.integrations.torch import sites
from tercet.integrations.torch.reductions import reduction
from tercet.integrations.torch.steps import Step
from tercet.integrations.torch.tensors import borrow
from tercet.integrations.torch.work import Outcome, Queued
from tercet.launch import joining
from tercet.runtime import residence
from tercet.runtime.communicator import Communicator
from tercet.runtime.requests import Request


class _ThreadState(threading.local):
    serves: "Runner | None" = None  # Whose queued work, or its future's callbacks, it is running.
    has_own_limit = False  # Whether it waits under a timeout that was passed to `Work.wait`.


_thread = _ThreadState()


class Runner:
    def __init__(self, comm: Communicator, timeout: float) -> None:
        self.comm, self.timeout = comm, timeout
        self._engine = comm._group.engine
        # Every wait has its group's timeout, of half an hour by default: too long for a deadlock.
        residence.of(self._engine).watcher.heeds_timeout = lambda: _thread.has_own_limit

    def call(self, name: str, job: Callable[[], Any]) -> Any:
        if self._engine.inherited:
            raise Error("this process group belongs to the process that this one was forked from")
        if self._engine.has_left:
            raise Error(f"{name} was called on a process group that has been destroyed")
        return sites.measure(self._engine, name, job)

    def close(self, failure: str | None) -> None:
        try:
            self.comm._leave(failure)
        finally:
            if not self._engine.inherited:
                joining.release(self.comm)

    def allreduce_now(self, tensor: Tensor, op: Any, timeout: float | None) -> bool:
        """The commonest call, in half the time that a step takes. False if it needs a step."""
        if _thread.serves is not None or (values := borrow(tensor)) is None:
            return False
        name, factor = reduction(op, tensor.dtype)
        if factor is not None:
            return False
        limit = timeout or self.timeout
        self.call(
            "all_reduce", partial(self.comm.allreduce, values, name, out=values, timeout=limit)
        )
        return True

    def collective(
        self,
        name: str,
        steps: Sequence[Step],
        results: list[Tensor],
        is_async: bool,
        timeout: float | None,
    ) -> Outcome:
        limit = timeout or self.timeout

        def job() -> None:
            for step in steps:
                step(limit)

        # A future's callback may make more collectives, as PowerSGD's do. They run at once, ahead
        # of the queue, so their place in the order is the same on every rank.
        serves = _thread.serves
        if serves is self or (serves is None and not is_async):
            if serves is None and self.comm._context.queued:  # A step may copy its input first.
                self.call(name, lambda: self.comm._catch_up(limit))
            self.call(name, job)
            return Outcome(results)
        work = Queued(results, self._wait_for_collective)

        def serve() -> None:
            _thread.serves = self
            try:
                work.run(job)
            finally:
                _thread.serves = None

        work.request = self.call(name, lambda: self.comm._queue(name, serve, []))
        if not is_async:
            work.wait()
        return work

    def wait_for_message(self, request: Request, own_limit: float | None) -> Any:
        return self._wait(request, own_limit, self.timeout)

    def _wait_for_collective(self, request: Request, own_limit: float | None) -> Any:
        if _thread.serves is self:
            raise DeadlockError(
                f"a future's callback waits for a later {request._call} of the same process "
                "group, which cannot start until the callback returns"
            )
        return self._wait(request, own_limit, None)  # Its deadline starts when its turn comes.

    def _wait(self, request: Request, own_limit: float | None, default: float | None) -> Any:
        _thread.has_own_limit = own_limit is not None
        try:
            return sites.measure(self._engine, "wait", lambda: request.wait(own_limit or default))
        finally:
            _thread.has_own_limit = False
