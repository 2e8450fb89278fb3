"""The collectives on Python objects, and their nonblocking twins."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tercet.runtime import object_collectives as jobs
from tercet.runtime.api.base import Member
from tercet.runtime.dispatch import call, collective
from tercet.runtime.group import Options
from tercet.runtime.selection import Algorithm
from tercet.schedules.collectives import Collective

if TYPE_CHECKING:
    from tercet.runtime.requests import Request

_C = Collective


class Objects(Member):
    __slots__ = ()

    @collective()
    def broadcast_object(
        self,
        obj: Any = None,
        root: int = 0,
        *,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """The root's obj: itself on the root, and a copy elsewhere. The others' obj is ignored."""
        options = self._object_options(_C.BROADCAST, algorithm, root, timeout)
        return jobs.broadcast(self._group, options, obj)()

    @collective()
    def gather_object(
        self,
        obj: Any,
        root: int = 0,
        *,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """A list with a copy of each rank's obj on the root, and None elsewhere."""
        options = self._object_options(_C.GATHER, algorithm, root, timeout)
        return jobs.gather(self._group, options, obj)()

    @collective()
    def allgather_object(
        self, obj: Any, *, timeout: float | None = None, algorithm: Algorithm = "auto"
    ) -> Any:
        """A list with a copy of each rank's obj, on every rank."""
        options = self._object_options(_C.ALLGATHER, algorithm, timeout=timeout)
        return jobs.gather(self._group, options, obj)()

    @collective()
    def scatter_object(
        self,
        objs: Iterable[Any] | None = None,
        root: int = 0,
        *,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """A copy of item r of the root's objs, on rank r. The others' objs is ignored."""
        options = self._object_options(_C.SCATTER, algorithm, root, timeout)
        return jobs.scatter(self._group, options, objs)()

    @call()
    def ibroadcast_object(
        self, obj: Any = None, root: int = 0, *, algorithm: Algorithm = "auto"
    ) -> "Request":
        """Starts `broadcast_object`. Arrays in obj must stay unchanged until it completes."""
        options = self._object_options(_C.BROADCAST, algorithm, root)
        return self._start("ibroadcast_object", jobs.broadcast(self._group, options, obj))

    @call()
    def igather_object(
        self, obj: Any, root: int = 0, *, algorithm: Algorithm = "auto"
    ) -> "Request":
        """Starts `gather_object`. Arrays in obj must stay unchanged until it completes."""
        options = self._object_options(_C.GATHER, algorithm, root)
        return self._start("igather_object", jobs.gather(self._group, options, obj))

    @call()
    def iallgather_object(self, obj: Any, *, algorithm: Algorithm = "auto") -> "Request":
        """Starts `allgather_object`. Arrays in obj must stay unchanged until it completes."""
        options = self._object_options(_C.ALLGATHER, algorithm)
        return self._start("iallgather_object", jobs.gather(self._group, options, obj))

    @call()
    def iscatter_object(
        self, objs: Iterable[Any] | None = None, root: int = 0, *, algorithm: Algorithm = "auto"
    ) -> "Request":
        """Starts `scatter_object`. Arrays in objs must stay unchanged until it completes."""
        options = self._object_options(_C.SCATTER, algorithm, root)
        return self._start("iscatter_object", jobs.scatter(self._group, options, objs))

    def _object_options(
        self, kind: Collective, algorithm: Algorithm, root: int = 0, timeout: float | None = None
    ) -> Options:
        return self._group.options(kind, "_object", root=root, algorithm=algorithm, timeout=timeout)
