"""The collectives on arrays, numbers and dicts."""

from collections.abc import Sequence
from typing import Any

from tercet.runtime.api.explaining import explain
from tercet.runtime.api.methods import Member, collective, native
from tercet.runtime.api.requests import nonblocking
from tercet.runtime.compile.selection import Algorithm, Explanation
from tercet.runtime.data.ops import Op
from tercet.runtime.steps import exact


class Collectives(Member):
    __slots__ = ()

    @native
    def barrier(self, *, timeout: float | None = None, algorithm: Algorithm = "auto") -> None:
        """Returns once every rank has called it."""

    @native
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

    @native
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

    @native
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

    @native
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

    @native
    def allgather(
        self,
        x: Any,
        *,
        out: Any = None,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """All ranks' x stacked to (n, *S), on every rank."""

    @native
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

    @native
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

    @native
    def alltoall(
        self,
        x: Any,
        *,
        out: Any = None,
        timeout: float | None = None,
        algorithm: Algorithm = "auto",
    ) -> Any:
        """Row r of x, of (n, *S), goes to rank r. Row r of the result comes from rank r."""

    @native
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

    @native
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

    @native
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

    @native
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

    @native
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

    @native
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

    @native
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

    @collective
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
        return exact.sum_rows(self._context, rows, out, algorithm)

    def explain(
        self, collective: str, x: Any = None, op: str | Op = "sum", *, algorithm: Algorithm = "auto"
    ) -> Explanation:
        """What `collective` would run on `x`, and why. A local call."""
        return explain(self._context, collective, x, op, algorithm)

    ibarrier = nonblocking(barrier)
    ibroadcast = nonblocking(broadcast)
    ireduce = nonblocking(reduce)
    iallreduce = nonblocking(allreduce)
    igather = nonblocking(gather)
    iallgather = nonblocking(allgather)
    iscatter = nonblocking(scatter)
    ireduce_scatter = nonblocking(reduce_scatter)
    ialltoall = nonblocking(alltoall)
    iscan = nonblocking(scan)
    iexscan = nonblocking(exscan)
    igatherv = nonblocking(gatherv)
    iallgatherv = nonblocking(allgatherv)
    iscatterv = nonblocking(scatterv)
    ialltoallv = nonblocking(alltoallv)
    ireduce_scatterv = nonblocking(reduce_scatterv)
    iexact_sum = nonblocking(exact_sum)
