"""The communicator classes, and the calls that make one communicator from another."""

import operator
from collections.abc import Sequence
from itertools import compress, product
from math import prod
from typing import Any, NoReturn, Self, TypeVar

from tercet.integrations.mpi import grids
from tercet.integrations.mpi.attributes import Attributes
from tercet.integrations.mpi.base import Grid, State
from tercet.integrations.mpi.collectives import BufferCollectives
from tercet.integrations.mpi.constants import (
    CART,
    COMM_TYPE_SHARED,
    CONGRUENT,
    ERR_ARG,
    ERR_COMM,
    ERR_GROUP,
    ERR_TOPOLOGY,
    IDENT,
    PROC_NULL,
    UNDEFINED,
)
from tercet.integrations.mpi.errors import error, unsupported
from tercet.integrations.mpi.groups import Group, members_of
from tercet.integrations.mpi.info import INFO_NULL, Info
from tercet.integrations.mpi.left_out import ON_COMM, ON_INTRACOMM, ON_TOPOCOMM, refusing
from tercet.integrations.mpi.objects import ObjectCollectives
from tercet.integrations.mpi.requests import Request, nonblocking
from tercet.launch.joining import world
from tercet.runtime.api.methods import collective, measured
from tercet.runtime.context import Context
from tercet.runtime.diagnose.signatures import Signature
from tercet.runtime.steps.operations import Call, agree

__all__ = [
    "COMM_NULL",
    "COMM_SELF",
    "COMM_WORLD",
    "Cartcomm",
    "Comm",
    "Distgraphcomm",
    "Graphcomm",
    "Intercomm",
    "Intracomm",
    "Topocomm",
]

_Comm = TypeVar("_Comm", bound="Comm")


@refusing(ON_COMM)
class Comm(BufferCollectives, ObjectCollectives, Attributes):
    """A communicator. Capitalised methods take buffers, and lower-case ones take objects."""

    def __new__(cls, comm: "Comm | None" = None, *args: Any, **kwargs: Any) -> Self:
        # Here and not in __init__, which the subclasses that libraries write do not always call.
        if comm is not None and not isinstance(comm, Comm):
            raise TypeError(f"expected an MPI.Comm, not {type(comm).__name__}")
        return cls._of(None if comm is None else comm._state)

    def __init__(self, comm: "Comm | None" = None) -> None:
        pass

    def __repr__(self) -> str:
        about = f"rank {self.rank} of {self.size}" if self else "null"
        return f"<tercet.MPI.{type(self).__name__}: {about}>"

    def Get_rank(self) -> int:
        return self._context.rank

    def Get_size(self) -> int:
        return self._context.size

    def Get_group(self) -> Group:
        return Group._listing(self._context.members)

    def Get_topology(self) -> int:
        return UNDEFINED if self._live.grid is None else CART

    def Is_intra(self) -> bool:
        return bool(self._live)

    def Is_inter(self) -> bool:
        return not self.Is_intra()

    rank = property(Get_rank)
    size = property(Get_size)
    group = property(Get_group)
    topology = property(Get_topology)
    is_intra = property(Is_intra)
    is_inter = property(Is_inter)
    is_topo = property(lambda self: self.topology != UNDEFINED)

    @classmethod
    def Get_parent(cls) -> "Intercomm":
        """Null, because nothing has spawned this job."""
        return Intercomm()

    def Compare(self, comm: "Comm") -> int:
        likeness = self.Get_group().Compare(Comm(comm).Get_group())
        return CONGRUENT if likeness == IDENT and self != comm else likeness

    def Abort(self, errorcode: int = 0) -> NoReturn:
        """Ends the whole job, with this exit status, or with 1 in place of 0."""
        self._comm.abort(operator.index(errorcode) % 256 or 1)

    def Free(self) -> None:
        if (state := self._live).is_predefined:
            raise error(ERR_COMM, f"{self.name} is predefined, and cannot be freed")
        if state.attributes:
            self._delete_attributes()
        self._release()

    Disconnect = Free

    def free(self) -> None:
        if self and not self._live.is_predefined:
            self.Free()

    @collective
    def _agree(self, name: str, text: str = "") -> Call[None]:
        agree(self._context, Signature(name, text=text))
        return lambda: None
        yield  # It makes this a generator.

    _iagree = nonblocking(_agree)

    @measured
    def Dup(self, info: Info | None = None) -> Self:
        """The same ranks and grid, with traffic of their own."""
        self._agree("Dup")
        return self._copy(info)

    Clone = Dup_with_info = Dup

    @measured
    def Idup(self, info: Info | None = None) -> tuple[Self, Request]:
        request = self._iagree("Idup")
        return self._copy(info), request

    Idup_with_info = Idup

    @measured
    def Split(self, color: int = 0, key: int = 0) -> Self:
        """The ranks that pass the same color, in order of key. UNDEFINED gives a null one."""
        return self._split(color, key)

    @measured
    def Split_type(self, split_type: int, key: int = 0, info: Info = INFO_NULL) -> Self:
        """With COMM_TYPE_SHARED, the ranks of this machine."""
        if split_type not in (COMM_TYPE_SHARED, UNDEFINED):
            raise unsupported(f"Comm.Split_type({split_type}), other than COMM_TYPE_SHARED,")
        machine = self._context.machines[self.rank]
        return self._split(UNDEFINED if split_type == UNDEFINED else machine, key)

    @measured
    def Create(self, group: Group) -> Self:
        """The members of `group`, and a null one for the others. All ranks call this."""
        ranks = self._ranks_of(group)
        if self.rank not in ranks:
            return self._split(UNDEFINED, 0)
        # Ranks may pass groups that have nobody in common, and the first member tells them apart.
        return self._split(ranks[0], ranks.index(self.rank))

    def _split(self, color: int, key: int) -> Self:
        if color != UNDEFINED and color < 0:
            raise error(ERR_ARG, f"color must be UNDEFINED or at least 0, not {color}", ValueError)
        part = self._comm.split(None if color == UNDEFINED else color, key)
        kind: Any = Intracomm if isinstance(self, Topocomm) else type(self)
        made: Self = self._adopt(kind, part._context if part else None)
        return made

    def _copy(self, info: Info | None) -> Self:
        own = self._live
        copy = self._adopt(type(self), own.child("Dup", range(self.size)), own.grid)
        copy._live.hints.update(own.hints if info is None else info)
        self._copy_attributes(copy)
        return copy

    def _adopt(self, kind: type[_Comm], context: Context | None, grid: Grid | None = None) -> _Comm:
        made = kind.__new__(kind)
        if context is not None:
            made._state = State(context, grid, self._state.errhandler)
        return made

    def _ranks_of(self, group: Group) -> list[int]:
        members_of(group)
        ranks = group.Translate_ranks(None, self.Get_group())
        if UNDEFINED in ranks:
            text = f"rank {ranks.index(UNDEFINED)} of the group is not in the communicator"
            raise error(ERR_GROUP, text, ValueError)
        return ranks


@refusing(ON_INTRACOMM)
class Intracomm(Comm):
    def Create_group(self, group: Group, tag: int = 0) -> "Intracomm":
        """As Create, but only the members need call it."""
        ranks = self._ranks_of(group)
        label = f"Create_group({operator.index(tag)})"
        is_member = self.rank in ranks
        return self._adopt(Intracomm, self._live.child(label, ranks) if is_member else None)

    @measured
    def Create_cart(
        self, dims: Sequence[int], periods: Sequence[bool] | None = None, reorder: bool = False
    ) -> "Cartcomm":
        """A grid of the first ranks, in their order, and a null one for those left over."""
        grid = grids.grid_of(dims, periods, self.size)
        self._agree("Create_cart", f"dims={grid.dims}, periods={grid.periods}")
        ranks = range(prod(grid.dims))
        comm = self._live.child("Create_cart", ranks) if self.rank in ranks else None
        return self._adopt(Cartcomm, comm, grid)

    def Cart_map(self, dims: Sequence[int], periods: Sequence[bool] | None = None) -> int:
        places = prod(grids.grid_of(dims, periods, self.size).dims)
        return self.Get_rank() if self.rank < places else UNDEFINED


@refusing(ON_TOPOCOMM)
class Topocomm(Intracomm):
    pass


class Cartcomm(Topocomm):
    """Ranks on a grid, with the last axis fastest."""

    @property
    def _grid(self) -> Grid:
        if (grid := self._live.grid) is None:
            raise error(ERR_TOPOLOGY, "this communicator has no grid; make one with Create_cart")
        return grid

    def Get_dim(self) -> int:
        return len(self._grid.dims)

    def Get_topo(self) -> tuple[list[int], list[int], list[int]]:
        """The sides, whether each wraps around, and this rank's coordinates."""
        dims, periods = self._grid
        return list(dims), list(map(int, periods)), self.Get_coords(self.rank)

    dim = ndim = property(Get_dim)
    topo = property(Get_topo)
    dims = property(lambda self: self.topo[0])
    periods = property(lambda self: self.topo[1])
    coords = property(lambda self: self.topo[2])
    indegree = outdegree = property(lambda self: 2 * self.ndim)
    degrees = property(lambda self: (self.indegree, self.outdegree))
    inedges = outedges = property(lambda self: [r for a in range(self.ndim) for r in self.Shift(a)])
    inoutedges = property(lambda self: (self.inedges, self.outedges))

    def Get_coords(self, rank: int) -> list[int]:
        return grids.coords_of(self._grid, rank)

    def Get_cart_rank(self, coords: Sequence[int]) -> int:
        rank = grids.rank_at(self._grid, grids.one_for_each_axis(coords, self.ndim, "coords"))
        if rank == PROC_NULL:
            raise error(ERR_ARG, f"{coords} lies outside a grid of {self.dims}", ValueError)
        return rank

    def Shift(self, direction: int, disp: int = 1) -> tuple[int, int]:
        """The source and the destination of a shift along an axis; PROC_NULL past an edge."""
        if not 0 <= operator.index(direction) < self.ndim:
            text = f"direction={direction} is not an axis of a grid of {self.dims}"
            raise error(ERR_ARG, text, ValueError)
        before, after = self.coords, self.coords
        before[direction] -= operator.index(disp)
        after[direction] += operator.index(disp)
        return grids.rank_at(self._grid, before), grids.rank_at(self._grid, after)

    @measured
    def Sub(self, remain_dims: Sequence[bool]) -> "Cartcomm":
        """The ranks whose coordinates differ from this one's only along the axes that remain."""
        grid = self._grid
        kept = list(map(bool, grids.one_for_each_axis(remain_dims, self.ndim, "remain_dims")))
        self._agree("Sub", str(kept))
        axes = [
            range(n) if k else [c] for n, k, c in zip(grid.dims, kept, self.coords, strict=True)
        ]
        ranks = [grids.rank_at(grid, coords) for coords in product(*axes)]
        smaller = Grid(tuple(compress(grid.dims, kept)), tuple(compress(grid.periods, kept)))
        return self._adopt(Cartcomm, self._live.child("Sub", ranks), smaller)


class Graphcomm(Topocomm):
    """Nothing makes one. It is here for `isinstance` and annotations, as the next two are."""


class Distgraphcomm(Topocomm):
    pass


class Intercomm(Comm):
    pass


_everyone = State(world()._context)
_alone = State(_everyone.child("self", [world().rank]))
_everyone.name, _alone.name = "MPI_COMM_WORLD", "MPI_COMM_SELF"
_everyone.is_predefined = _alone.is_predefined = True

COMM_NULL = Comm._of(None, "COMM_NULL")
COMM_WORLD = Intracomm._of(_everyone, "COMM_WORLD")
COMM_SELF = Intracomm._of(_alone, "COMM_SELF")
