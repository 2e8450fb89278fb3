"""What all the kinds of method share."""

from collections.abc import Callable
from typing import Any, Self

from tercet import _core
from tercet._errors import TimeoutError
from tercet.runtime import residence
from tercet.runtime.arguments import deadline_after
from tercet.runtime.background import Job
from tercet.runtime.dispatch import collective
from tercet.runtime.group import Group
from tercet.runtime.operands import Array
from tercet.runtime.requests import Request, new_request


class Member:
    """One rank's membership of a group."""

    __slots__ = ("__weakref__", "_context", "_group")
    _context: _core.Context
    _group: Group

    @classmethod
    def _of(cls, group: Group) -> Self:
        comm = object.__new__(cls)
        comm._group, comm._context = group, group.context
        return comm

    @property
    def rank(self) -> int:
        """This process's number, from 0."""
        return self._group.rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._group.size

    def _start(self, name: str, job: Callable[[], Any]) -> Request:
        """Has `job`, which makes the operations of one collective, run in the background."""
        return self._queue(name, lambda: self._perform(job), [])

    @collective()
    def _perform(self, job: Callable[[], Any]) -> Any:
        return job()

    def _queue(
        self, name: str, call: Callable[[], Any], guarded: list[tuple[Array, int]]
    ) -> Request:
        job = Job(self._context, call)
        request = new_request(self._context, name, [job.signal], job.result, guarded)
        request._is_reported = True
        residence.of(self._group.engine).workers.submit(self._context, job)
        return request

    def _catch_up(self, timeout: object) -> None:
        """A blocking collective comes after the nonblocking ones that were started before it."""
        context, deadline = self._context, deadline_after(timeout)
        try:
            while job := residence.of(self._group.engine).workers.last(context):
                if not _core.wait_any([job.signal], deadline):
                    raise TimeoutError(
                        f'a collective on communicator "{context.name}" timed out behind '
                        "nonblocking ones that were started before it"
                    )
        except TimeoutError as error:
            context.failure = context.failure or (type(error), str(error))
            context.give_up(_core.Fault.TIMEOUT)
            raise
