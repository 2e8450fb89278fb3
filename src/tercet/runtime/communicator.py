"""The communicator: a group of ranks, and the collectives that they call together."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from numpy.typing import DTypeLike, NDArray

from tercet import _core
from tercet.runtime import batches, collectives, diagnosis, spreading, uneven
from tercet.runtime.arguments import integer
from tercet.runtime.dispatch import collective
from tercet.runtime.explaining import explain
from tercet.runtime.group import Group
from tercet.runtime.selection import Algorithm, Explanation
from tercet.runtime.sharing import shared_array
from tercet.schedules.collectives import Collective

_C = Collective
_WORLD = 1  # Its context id.


def attach(fd: int, rank: int, *, crowded: bool) -> "Communicator":
    """Joins a segment as `rank`, and takes ownership of its descriptor."""
    engine = _core.Engine(fd, rank, crowded)
    comm = object.__new__(Communicator)
    comm._group = Group(engine, _WORLD, range(engine.size))
    comm._context = comm._group.context
    return comm


class Communicator:
    """A group of ranks. Get one from `tercet.world()`, or as the argument of a spawned function.

    Every rank must make the same collective calls in the same order. Inputs are NumPy arrays in
    any layout, CPU tensors, other DLPack or buffer objects, or Python numbers, and a result is of
    its input's kind. Below, there are n ranks, and x has shape S unless stated.

    The collectives share these keywords:

    - `out`: where to write the result, which is then returned. It may be the input.
    - `timeout`: seconds, after which the call raises TimeoutError and breaks the communicator.
    - `algorithm`: "auto", a name, or a Schedule.
    - `weight`: with op="mean", this rank's weight w. The result is sum(w * x) / sum(w).
    - `return_counts`: makes a v form return (result, counts).
    """

    __slots__ = ("__weakref__", "_context", "_group")
    _context: _core.Context
    _group: Group

    def __init__(self) -> None:
        raise TypeError("get a Communicator from tercet.world() or tercet.spawn()")

    def __repr__(self) -> str:
        return f"<tercet.Communicator: rank {self.rank} of {self.size}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Communicator belongs to its process, and cannot be pickled or copied")

    @property
    def rank(self) -> int:
        """This process's number, from 0."""
        return self._group.rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._group.size

    @collective(_C.BARRIER)
    def barrier(self, *, timeout: float | None = None, algorithm: Algorithm = "auto") -> None:
        """Returns once every rank has called it."""
        options = self._group.options(_C.BARRIER, algorithm=algorithm, timeout=timeout)
        self._group.run(collectives.barrier_call(options), options, [], [])

    @collective(_C.BROADCAST)
    def broadcast(
        self,
        x: Any,
        root: int = 0,
        *,
        out: Any = None,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """The root's x, which may be a dict. Other ranks pass an array to fill, or None."""
        options = self._group.options(_C.BROADCAST, root=root, algorithm=algorithm, timeout=timeout)
        if x is None:
            return batches.broadcast_blind(self._group, options, out)
        run = batches.broadcast if isinstance(x, Mapping) else spreading.broadcast
        return run(self._group, options, x, out)

    @collective(_C.REDUCE)
    def reduce(
        self,
        x: Any,
        op: str = "sum",
        root: int = 0,
        *,
        out: Any = None,
        weight: float | None = None,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """All ranks' x combined by `op` on the root, and None elsewhere. x may be a dict."""
        options = self._group.options(
            _C.REDUCE, op=op, weight=weight, root=root, algorithm=algorithm, timeout=timeout
        )
        run = batches.reduce if isinstance(x, Mapping) else collectives.run
        return run(self._group, options, x, out)

    @collective(_C.ALLREDUCE)
    def allreduce(
        self,
        x: Any,
        op: str = "sum",
        *,
        out: Any = None,
        weight: float | None = None,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """All ranks' x combined by `op`, on every rank. x may be a dict.

        `op` is "sum", "prod", "min", "max", "mean", "land", "lor", "lxor", "band", "bor", "bxor",
        "minloc" or "maxloc". The last two give (values, ranks).
        """
        options = self._group.options(
            _C.ALLREDUCE, op=op, weight=weight, algorithm=algorithm, timeout=timeout
        )
        run = batches.reduce if isinstance(x, Mapping) else collectives.run
        return run(self._group, options, x, out)

    @collective(_C.GATHER)
    def gather(
        self,
        x: Any,
        root: int = 0,
        *,
        out: Any = None,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """All ranks' x stacked to (n, *S) on the root, and None elsewhere."""
        options = self._group.options(_C.GATHER, root=root, algorithm=algorithm, timeout=timeout)
        return collectives.run(self._group, options, x, out)

    @collective(_C.ALLGATHER)
    def allgather(
        self,
        x: Any,
        *,
        out: Any = None,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """All ranks' x stacked to (n, *S), on every rank."""
        options = self._group.options(_C.ALLGATHER, algorithm=algorithm, timeout=timeout)
        return collectives.run(self._group, options, x, out)

    @collective(_C.SCATTER)
    def scatter(
        self,
        x: Any,
        root: int = 0,
        *,
        out: Any = None,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """Row r of the root's x, of (n, *S), on rank r. Other ranks pass None."""
        options = self._group.options(_C.SCATTER, root=root, algorithm=algorithm, timeout=timeout)
        return spreading.scatter(self._group, options, x, out)

    @collective(_C.REDUCE_SCATTER)
    def reduce_scatter(
        self,
        x: Any,
        op: str = "sum",
        *,
        out: Any = None,
        weight: float | None = None,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """Row r of all ranks' x, of (n, *S), combined by `op` on rank r."""
        options = self._group.options(
            _C.REDUCE_SCATTER, op=op, weight=weight, algorithm=algorithm, timeout=timeout
        )
        return collectives.run(self._group, options, x, out)

    @collective(_C.ALLTOALL)
    def alltoall(
        self,
        x: Any,
        *,
        out: Any = None,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """Row r of x, of (n, *S), goes to rank r. Row r of the result comes from rank r."""
        options = self._group.options(_C.ALLTOALL, algorithm=algorithm, timeout=timeout)
        return collectives.run(self._group, options, x, out)

    @collective(_C.SCAN)
    def scan(
        self,
        x: Any,
        op: str = "sum",
        *,
        out: Any = None,
        weight: float | None = None,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """The x of ranks 0 to r combined by `op`, on rank r."""
        options = self._group.options(
            _C.SCAN, op=op, weight=weight, algorithm=algorithm, timeout=timeout
        )
        return collectives.run(self._group, options, x, out)

    @collective(_C.EXSCAN)
    def exscan(
        self,
        x: Any,
        op: str = "sum",
        *,
        out: Any = None,
        weight: float | None = None,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """The x of ranks 0 to r - 1 combined by `op` on rank r, and None on rank 0."""
        options = self._group.options(
            _C.EXSCAN, op=op, weight=weight, algorithm=algorithm, timeout=timeout
        )
        return collectives.run(self._group, options, x, out)

    @collective()
    def gatherv(
        self,
        x: Any,
        root: int = 0,
        *,
        out: Any = None,
        return_counts: bool = False,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """Pieces of any length joined along axis 0 on the root, and None elsewhere."""
        options = self._group.options(
            _C.GATHER, "v", root=root, algorithm=algorithm, timeout=timeout
        )
        counted = uneven.gather(self._group, options, x, out)
        return counted if return_counts else counted[0]

    @collective()
    def allgatherv(
        self,
        x: Any,
        *,
        out: Any = None,
        return_counts: bool = False,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """Pieces of any length joined along axis 0, on every rank."""
        options = self._group.options(_C.ALLGATHER, "v", algorithm=algorithm, timeout=timeout)
        counted = uneven.gather(self._group, options, x, out)
        return counted if return_counts else counted[0]

    @collective()
    def scatterv(
        self,
        x: Any,
        counts: Sequence[int] | None = None,
        root: int = 0,
        *,
        out: Any = None,
        return_counts: bool = False,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """The next counts[r] rows of the root's x, on rank r. Others may pass None for both."""
        options = self._group.options(
            _C.SCATTER, "v", root=root, algorithm=algorithm, timeout=timeout
        )
        counted = uneven.scatter(self._group, options, x, counts, out)
        return counted if return_counts else counted[0]

    @collective()
    def alltoallv(
        self,
        x: Any,
        counts: Sequence[int],
        *,
        out: Any = None,
        return_counts: bool = False,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """The next counts[r] rows of x go to rank r. What arrives is joined in rank order."""
        options = self._group.options(_C.ALLTOALL, "v", algorithm=algorithm, timeout=timeout)
        counted = uneven.alltoall(self._group, options, x, counts, out)
        return counted if return_counts else counted[0]

    @collective()
    def reduce_scatterv(
        self,
        x: Any,
        counts: Sequence[int],
        op: str = "sum",
        *,
        out: Any = None,
        weight: float | None = None,
        return_counts: bool = False,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """All ranks' x combined by `op`, of which rank r gets the next counts[r] rows."""
        options = self._group.options(
            _C.REDUCE_SCATTER, "v", op=op, weight=weight, algorithm=algorithm, timeout=timeout
        )
        counted = uneven.reduce_scatter(self._group, options, x, counts, out)
        return counted if return_counts else counted[0]

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = float) -> NDArray[Any]:
        """A new array in shared memory, which collectives use without staging. A local call."""
        return shared_array(self._group.engine, shape, dtype)

    def explain(
        self, collective: str, x: Any = None, op: str = "sum", *, algorithm: Algorithm = "auto"
    ) -> Explanation:
        """What `collective` would run on `x`, and why. A local call."""
        return explain(self._group, collective, x, op, algorithm)

    def abort(self, code: int = 1) -> NoReturn:
        """Ends the whole job at once, with this exit status from 1 to 255."""
        status = integer(code, "code")
        if not 1 <= status <= 255:
            raise ValueError(f"code must be an exit status from 1 to 255, not {status}")
        with suppress(OSError, ValueError, AttributeError):  # A closed stream must not stop it.
            print(f"tercet: rank {self.rank} called abort({status})", file=sys.stderr, flush=True)
            sys.stdout.flush()
        os._exit(status)

    def _leave(self, failure: str | None = None) -> None:
        """Tells the others that this rank makes no more calls, because of `failure` if given."""
        engine = self._group.engine
        if engine.inherited or engine.has_left:
            return
        engine.leave(failure and failure.encode(errors="replace").decode())
        if failure is None:
            diagnosis.check_at_exit(self._context)
