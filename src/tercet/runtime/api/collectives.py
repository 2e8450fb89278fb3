"""The blocking collectives."""

from collections.abc import Mapping, Sequence
from typing import Any

from tercet.runtime import batches, collectives, exact, spreading, uneven
from tercet.runtime.api.base import Member
from tercet.runtime.dispatch import collective
from tercet.runtime.explaining import explain
from tercet.runtime.ops import Op
from tercet.runtime.selection import Algorithm, Explanation
from tercet.schedules.collectives import Collective

_C = Collective


class Collectives(Member):
    __slots__ = ()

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
        op: str | Op = "sum",
        root: int = 0,
        *,
        out: Any = None,
        weight: float | None = None,
        reproducible: bool = False,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """All ranks' x combined by `op` on the root, and None elsewhere. x may be a dict."""
        options = self._group.options(
            _C.REDUCE,
            op=op,
            weight=weight,
            reproducible=reproducible,
            root=root,
            algorithm=algorithm,
            timeout=timeout,
        )
        run = batches.reduce if isinstance(x, Mapping) else collectives.run
        return run(self._group, options, x, out)

    @collective(_C.ALLREDUCE)
    def allreduce(
        self,
        x: Any,
        op: str | Op = "sum",
        *,
        out: Any = None,
        weight: float | None = None,
        reproducible: bool = False,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """All ranks' x combined by `op`, on every rank. x may be a dict.

        `op` is "sum", "prod", "min", "max", "mean", "land", "lor", "lxor", "band", "bor", "bxor",
        "minloc" or "maxloc". The last two give (values, ranks). Or it is a `tercet.Op`.

        With `reproducible=True`, a sum or mean is the exact one, rounded once.
        """
        options = self._group.options(
            _C.ALLREDUCE,
            op=op,
            weight=weight,
            reproducible=reproducible,
            algorithm=algorithm,
            timeout=timeout,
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
        op: str | Op = "sum",
        *,
        out: Any = None,
        weight: float | None = None,
        reproducible: bool = False,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """Row r of all ranks' x, of (n, *S), combined by `op` on rank r."""
        options = self._group.options(
            _C.REDUCE_SCATTER,
            op=op,
            weight=weight,
            reproducible=reproducible,
            algorithm=algorithm,
            timeout=timeout,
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
        op: str | Op = "sum",
        *,
        out: Any = None,
        weight: float | None = None,
        reproducible: bool = False,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """The x of ranks 0 to r combined by `op`, on rank r."""
        options = self._group.options(
            _C.SCAN,
            op=op,
            weight=weight,
            reproducible=reproducible,
            algorithm=algorithm,
            timeout=timeout,
        )
        return collectives.run(self._group, options, x, out)

    @collective(_C.EXSCAN)
    def exscan(
        self,
        x: Any,
        op: str | Op = "sum",
        *,
        out: Any = None,
        weight: float | None = None,
        reproducible: bool = False,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """The x of ranks 0 to r - 1 combined by `op` on rank r, and None on rank 0."""
        options = self._group.options(
            _C.EXSCAN,
            op=op,
            weight=weight,
            reproducible=reproducible,
            algorithm=algorithm,
            timeout=timeout,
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
        op: str | Op = "sum",
        *,
        out: Any = None,
        weight: float | None = None,
        reproducible: bool = False,
        return_counts: bool = False,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """All ranks' x combined by `op`, of which rank r gets the next counts[r] rows."""
        options = self._group.options(
            _C.REDUCE_SCATTER,
            "v",
            op=op,
            weight=weight,
            reproducible=reproducible,
            algorithm=algorithm,
            timeout=timeout,
        )
        counted = uneven.reduce_scatter(self._group, options, x, counts, out)
        return counted if return_counts else counted[0]

    @collective()
    def exact_sum(
        self,
        rows: Any,
        *,
        out: Any = None,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """The correctly rounded sum over axis 0 and over all ranks, on every rank.

        Each rank has any number of rows, of (k, *S). The result has shape S, and does not depend
        on how the rows are dealt out. `algorithm` is one for allreduce.
        """
        options = self._group.options(_C.ALLREDUCE, op="sum", algorithm=algorithm, timeout=timeout)
        return exact.sum_rows(self._group, options._replace(name="exact_sum"), rows, out)

    def explain(
        self, collective: str, x: Any = None, op: str | Op = "sum", *, algorithm: Algorithm = "auto"
    ) -> Explanation:
        """What `collective` would run on `x`, and why. A local call."""
        return explain(self._group, collective, x, op, algorithm)
