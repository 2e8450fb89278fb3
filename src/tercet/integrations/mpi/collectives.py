"""The capitalised collectives: each in its blocking, nonblocking and persistent form."""

from collections.abc import Sequence
from typing import Any

from tercet.integrations.mpi.base import Base
from tercet.integrations.mpi.ops import SUM, Op
from tercet.integrations.mpi.requests import later_forms
from tercet.runtime.api.methods import native


class BufferCollectives(Base):
    @native
    def Barrier(self) -> None:
        """Returns once every rank has called it."""

    @native
    def Bcast(self, buf: Any, root: int = 0) -> None:
        """Fills every rank's buffer from the root's."""

    @native
    def Gather(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        """Puts every rank's buffer into the root's, in rank order."""

    @native
    def Scatter(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        """Gives share r of the root's buffer to rank r."""

    @native
    def Allgather(self, sendbuf: Any, recvbuf: Any) -> None:
        """Gives every rank all the ranks' buffers, in rank order."""

    @native
    def Alltoall(self, sendbuf: Any, recvbuf: Any) -> None:
        """Share r goes to rank r, and share r of the result comes from it."""

    @native
    def Reduce(self, sendbuf: Any, recvbuf: Any, op: Op = SUM, root: int = 0) -> None:
        """Combines all the ranks' buffers on the root."""

    @native
    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> None:
        """Combines all the ranks' buffers on every rank."""

    @native
    def Scan(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> None:
        """Combines the buffers of ranks 0 to r on rank r."""

    @native
    def Exscan(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> None:
        """Combines the buffers of ranks 0 to r - 1 on rank r. Rank 0's stays as it is."""

    @native
    def Reduce_scatter(
        self, sendbuf: Any, recvbuf: Any, recvcounts: Sequence[int] | None = None, op: Op = SUM
    ) -> None:
        """Combines all the ranks' buffers, and gives the next recvcounts[r] items to rank r."""

    @native
    def Reduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> None:
        """Combines share r of all the ranks' buffers on rank r."""

    @native
    def Gatherv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        """Puts every rank's piece into its place in the root's buffer."""

    @native
    def Scatterv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        """Gives piece r of the root's buffer to rank r."""

    @native
    def Allgatherv(self, sendbuf: Any, recvbuf: Any) -> None:
        """Puts every rank's piece into its place in every rank's buffer."""

    @native
    def Alltoallv(self, sendbuf: Any, recvbuf: Any) -> None:
        """Piece r goes to rank r, and piece r of the result comes from it."""

    @native
    def Alltoallw(self, sendbuf: Any, recvbuf: Any) -> None:
        """As Alltoallv, with a datatype for each piece, and displacements in bytes."""

    Ibarrier, Barrier_init = later_forms(Barrier)
    Ibcast, Bcast_init = later_forms(Bcast)
    Igather, Gather_init = later_forms(Gather)
    Iscatter, Scatter_init = later_forms(Scatter)
    Iallgather, Allgather_init = later_forms(Allgather)
    Ialltoall, Alltoall_init = later_forms(Alltoall)
    Ireduce, Reduce_init = later_forms(Reduce)
    Iallreduce, Allreduce_init = later_forms(Allreduce)
    Iscan, Scan_init = later_forms(Scan)
    Iexscan, Exscan_init = later_forms(Exscan)
    Ireduce_scatter, Reduce_scatter_init = later_forms(Reduce_scatter)
    Ireduce_scatter_block, Reduce_scatter_block_init = later_forms(Reduce_scatter_block)
    Igatherv, Gatherv_init = later_forms(Gatherv)
    Iscatterv, Scatterv_init = later_forms(Scatterv)
    Iallgatherv, Allgatherv_init = later_forms(Allgatherv)
    Ialltoallv, Alltoallv_init = later_forms(Alltoallv)
    Ialltoallw, Alltoallw_init = later_forms(Alltoallw)
    barrier = Barrier
