"""The communicator classes, and the calls that make one communicator from another."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from tercet.integrations.mpi import base, connecting, graphs, grids, spawning
from tercet.integrations.mpi.across import InterState
from tercet.integrations.mpi.attributes import copy_attributes, delete_attributes
from tercet.integrations.mpi.base import Edges, Graph, Grid, State, Topology
from tercet.integrations.mpi.constants import (
    CART,
    COMM_TYPE_HW_GUIDED,
    COMM_TYPE_HW_UNGUIDED,
    COMM_TYPE_RESOURCE_GUIDED,
    COMM_TYPE_SHARED,
    CONGRUENT,
    DIST_GRAPH,
    ERR_ARG,
    ERR_COMM,
    ERR_GROUP,
    GRAPH,
    IDENT,
    SUCCESS,
    UNDEFINED,
    UNEQUAL,
)
from tercet.integrations.mpi.errhandlers import Errhandler, policy_for
from tercet.integrations.mpi.errors import check_root, error, whole
from tercet.integrations.mpi.exchanges import Signal, channel
from tercet.integrations.mpi.groups import OWN_PROCESS, Group, group_of
from tercet.integrations.mpi.handles import (
    check_not_predefined,
    handle_of,
    live,
    predefined,
    release,
    state_in,
)
from tercet.integrations.mpi.info import INFO_NULL, Info
from tercet.integrations.mpi.left_out import ON_COMM, ON_INTRACOMM, refusing
from tercet.integrations.mpi.misfits import check_tag
from tercet.integrations.mpi.objects import ObjectCollectives, plain
from tercet.integrations.mpi.requests import Request
from tercet.launch.joining import world
from tercet.runtime.api.communicator import Communicator
from tercet.runtime.api.methods import measured
from tercet.runtime.context import Context

if TYPE_CHECKING:
    from tercet.integrations.mpi.topologies import Cartcomm, Distgraphcomm, Graphcomm

__all__ = ["COMM_NULL", "COMM_SELF", "COMM_WORLD", "Comm", "Intercomm", "Intracomm"]

_Comm = TypeVar("_Comm", bound="Comm")
_TOPOLOGIES = {Grid: CART, Graph: GRAPH, Edges: DIST_GRAPH}
_CLASSES = {Grid: "Cartcomm", Graph: "Graphcomm", Edges: "Distgraphcomm"}


@refusing(ON_COMM)
class Comm(ObjectCollectives, null_error=ERR_COMM):
    """A communicator. Capitalised methods take buffers, and lower-case ones take objects."""

    def __repr__(self) -> str:
        about = f"rank {state.rank} of {state.size}" if (state := self._mpi_state) else "null"
        return f"<tercet.MPI.{type(self).__name__}: {about}>"

    @classmethod
    def _mpi_class(cls, state: Any) -> Any:
        if cls is not Comm or state is None:
            return cls
        if state.topology is None:
            return Intercomm if state.sides else Intracomm
        return _topology_class(state.topology)

    def Get_rank(self) -> int:
        return (self._mpi_state or live(self)).rank  # type: ignore[no-any-return]

    def Get_size(self) -> int:
        return (self._mpi_state or live(self)).size  # type: ignore[no-any-return]

    def Get_group(self) -> Group:
        return group_of(_processes(live(self))[0])

    def Get_topology(self) -> int:
        return _TOPOLOGIES.get(type(live(self).topology), UNDEFINED)

    def Is_inter(self) -> bool:
        return live(self).sides is not None

    def Is_intra(self) -> bool:
        return live(self).sides is None

    rank = property(Get_rank)
    size = property(Get_size)
    group = property(Get_group)
    topology = property(Get_topology)
    is_intra = property(Is_intra)
    is_inter = property(Is_inter)
    is_topo = property(lambda self: live(self).topology is not None)

    @classmethod
    def Get_parent(cls) -> "Intercomm":
        """The ranks that have spawned this job; or a null one."""
        return _parent

    def Compare(self, comm: "Comm") -> int:
        ours, theirs = live(self), state_in(Comm, comm)
        if ours is theirs or bool(ours.sides) != bool(theirs.sides):
            return IDENT if ours is theirs else UNEQUAL
        pairs = zip(_processes(ours), _processes(theirs), strict=True)
        return max(CONGRUENT, *(group_of(a).Compare(group_of(b)) for a, b in pairs))

    def Abort(self, errorcode: int = 0) -> NoReturn:
        """Ends the whole job, with this exit status, or with 1 in place of 0."""
        live(self)
        world().abort(whole(errorcode, "errorcode") % 256 or 1)

    def Free(self) -> None:
        _free(self, disconnects=False)

    def Disconnect(self) -> None:
        """As Free. With the last communicator that joins two jobs, it ends their connection."""
        _free(self, disconnects=True)

    @measured
    def Dup(self, info: Info | None = None) -> Self:
        """The same ranks and topology, with traffic of their own."""
        plain(live(self).whole).agree("Dup")
        return _copy(self, info)

    Clone = Dup_with_info = Dup

    @measured
    def Idup(self, info: Info | None = None) -> tuple[Self, Request]:
        request = plain(live(self).whole).iagree("Idup")
        return _copy(self, info, later=request), request

    Idup_with_info = Idup

    @measured
    def Split(self, color: int = 0, key: int = 0) -> Self:
        """The ranks that pass the same color, in order of key. UNDEFINED gives a null one."""
        return _split(self, whole(color, "color"), whole(key, "key"))

    @measured
    def Split_type(self, split_type: int, key: int = 0, info: Info = INFO_NULL) -> Self:
        """The ranks of this machine. It knows of no smaller part of the hardware."""
        context, hints = live(self).whole, dict(info or {})
        shares = {
            COMM_TYPE_SHARED: True,
            COMM_TYPE_HW_GUIDED: hints.get("mpi_hw_resource_type") == "mpi_shared_memory",
            COMM_TYPE_HW_UNGUIDED: any(context.machines),
            UNDEFINED: False,
        }
        shares[COMM_TYPE_RESOURCE_GUIDED] = shares[COMM_TYPE_HW_GUIDED]
        if split_type not in shares:
            raise error(ERR_ARG, f"{split_type!r} is not a type of split", ValueError)
        color = context.machines[context.rank] if shares[split_type] else UNDEFINED
        if split_type == COMM_TYPE_RESOURCE_GUIDED:
            sets = {"mpi://WORLD": 0, "mpi://SELF": context.rank}
            color = sets.get(hints.get("mpi_pset_name", ""), color)
        return _split(self, color, whole(key, "key"))

    @measured
    def Create(self, group: Group) -> Self:
        """The members of `group`, and a null one for the others. All ranks call this."""
        state = live(self)
        ranks = _ranks_in(state, group)
        if state.rank not in ranks:
            return _split(self, UNDEFINED, 0)
        # Ranks may pass groups that have nobody in common, and the first member tells them apart.
        return _split(self, 0 if state.sides else ranks[0], ranks.index(state.rank))


@refusing(ON_INTRACOMM)
class Intracomm(Comm):
    @classmethod
    def _mpi_suits(cls, state: Any) -> bool:
        return state.sides is None

    def Create_group(self, group: Group, tag: int = 0) -> "Intracomm":
        """As Create, but only the members need call it."""
        state = _intra(self)
        ranks, label = _ranks_in(state, group), f"Create_group({whole(tag, 'tag')})"
        made = State(state.child(label, ranks)) if state.rank in ranks else None
        return adopt(Intracomm, made, state)

    @classmethod
    def Create_from_group(
        cls,
        group: Group,
        stringtag: str = "org.mpi4py",
        info: Info = INFO_NULL,
        errhandler: Errhandler | None = None,
    ) -> Self:
        if OWN_PROCESS not in (members := state_in(Group, group)):
            return adopt(cls, None)
        return _founded(cls, State(connecting.context_for(members, stringtag)), info, errhandler)

    @measured
    def Create_intercomm(
        self, local_leader: int, peer_comm: "Intracomm", remote_leader: int, tag: int = 0
    ) -> "Intercomm":
        """Joins these ranks to those of another communicator, whose leader is in `peer_comm`."""
        state = _intra(self)

        def swap(ours: object) -> Any:
            peers = state_in(Comm, peer_comm).context
            peer = check_root(remote_leader, peers.peer_count)
            message = peer, Signal.LEADERS - check_tag(tag, True) % 2**32, ours
            return channel(peers).exchange_objects([message], [message])[0]

        leader = check_root(local_leader, state.size)
        return adopt(Intercomm, connecting.connect(state, leader, swap, "intercomm"), state)

    @measured
    def Create_cart(
        self, dims: Sequence[int], periods: Sequence[bool] | None = None, reorder: bool = False
    ) -> "Cartcomm":
        """A grid of the first ranks, in their order, and a null one for those left over."""
        grid = grids.grid_of(dims, periods, _intra(self).size)
        text = f"dims={grid.dims}, periods={grid.periods}"
        return _laid_out(live(self), "Create_cart", text, grids.size_of(grid), grid)  # type: ignore[no-any-return]

    @measured
    def Create_graph(
        self, index: Sequence[int], edges: Sequence[int], reorder: bool = False
    ) -> "Graphcomm":
        """A graph of the first ranks. `index` says where the edges of each end."""
        graph = graphs.graph_of(index, edges, _intra(self).size)
        text = f"{len(graph.ends)} nodes, {len(graph.edges)} edges #{hash(graph) % 2**32:08x}"
        return _laid_out(live(self), "Create_graph", text, len(graph.ends), graph)  # type: ignore[no-any-return]

    @measured
    def Create_dist_graph_adjacent(
        self,
        sources: Sequence[int],
        destinations: Sequence[int],
        sourceweights: Sequence[int] | None = None,
        destweights: Sequence[int] | None = None,
        info: Info = INFO_NULL,
        reorder: bool = False,
    ) -> "Distgraphcomm":
        """A graph in which each rank gives its own edges."""
        state = _intra(self)
        edges = graphs.adjacent(state, sources, destinations, sourceweights, destweights)
        return _laid_out(state, "Create_dist_graph", "", state.size, edges)  # type: ignore[no-any-return]

    @measured
    def Create_dist_graph(
        self,
        sources: Sequence[int],
        degrees: Sequence[int],
        destinations: Sequence[int],
        weights: Sequence[int] | None = None,
        info: Info = INFO_NULL,
        reorder: bool = False,
    ) -> "Distgraphcomm":
        """A graph in which any rank may give any edge."""
        state = _intra(self)
        edges = graphs.distributed(state, sources, degrees, destinations, weights)
        return _laid_out(state, "Create_dist_graph", "", state.size, edges)  # type: ignore[no-any-return]

    def Cart_map(self, dims: Sequence[int], periods: Sequence[bool] | None = None) -> int:
        state = _intra(self)
        places = grids.size_of(grids.grid_of(dims, periods, state.size))
        return state.rank if state.rank < places else UNDEFINED

    def Graph_map(self, index: Sequence[int], edges: Sequence[int]) -> int:
        state = _intra(self)
        nodes = len(graphs.graph_of(index, edges, state.size).ends)
        return state.rank if state.rank < nodes else UNDEFINED

    @measured
    def Spawn(
        self,
        command: str,
        args: Sequence[str] | None = None,
        maxprocs: int = 1,
        info: Info = INFO_NULL,
        root: int = 0,
        errcodes: list[int] | None = None,
    ) -> "Intercomm":
        """Starts a job on this machine, and returns once all its ranks have imported MPI."""
        state = _intra(self)
        made, counts = spawning.spawn(state, root, [command], [args], [maxprocs], [info])
        if errcodes is not None:
            errcodes[:] = [SUCCESS] * counts[0]
        return adopt(Intercomm, made, state)

    @measured
    def Spawn_multiple(
        self,
        command: Sequence[str],
        args: Sequence[Sequence[str]] | None = None,
        maxprocs: Sequence[int] | None = None,
        info: Sequence[Info] | Info = INFO_NULL,
        root: int = 0,
        errcodes: list[list[int]] | None = None,
    ) -> "Intercomm":
        """The same for a job of several programs."""
        made, counts = spawning.spawn(_intra(self), root, command, args, maxprocs, info)
        if errcodes is not None:
            errcodes[:] = [[SUCCESS] * count for count in counts]
        return adopt(Intercomm, made, live(self))


class Intercomm(Comm):
    """Two groups. A peer or a root is a rank of the other one."""

    @classmethod
    def _mpi_suits(cls, state: Any) -> bool:
        return state.sides is not None

    @classmethod
    def Create_from_groups(
        cls,
        local_group: Group,
        local_leader: int,
        remote_group: Group,
        remote_leader: int,
        stringtag: str = "org.mpi4py",
        info: Info = INFO_NULL,
        errhandler: Errhandler | None = None,
    ) -> Self:
        first, second = sorted(state_in(Group, each) for each in (local_group, remote_group))
        if not first:
            return adopt(cls, None)
        context = connecting.context_for(first + second, stringtag)
        return _founded(cls, InterState(context, len(first)), info, errhandler)

    def Get_remote_group(self) -> Group:
        return group_of(_processes(_inter(self))[1])

    def Get_remote_size(self) -> int:
        return len(_inter(self).sides.remote)

    remote_group = property(Get_remote_group)
    remote_size = property(Get_remote_size)

    @measured
    def Merge(self, high: bool = False) -> Intracomm:
        """Both groups as one. That which passes `high` comes second."""
        state = _inter(self)
        merged = Communicator._of(state.whole).split(0, int(bool(high)))
        assert merged is not None
        return adopt(Intracomm, State(merged._context), state)


def adopt(kind: type[_Comm], state: State | None, parent: State | None = None) -> _Comm:
    """A new communicator of the program's."""
    if state is not None:
        if parent is not None and parent.errhandler:
            state.errhandler = parent.errhandler
        connecting.hold(state.context.engine)
        base.register(state)
    return handle_of(kind, state, kind.__new__(kind))


def _topology_class(topology: Topology) -> Any:
    return getattr(import_module("tercet.integrations.mpi.topologies"), _CLASSES[type(topology)])


def _founded(kind: type[_Comm], state: State, info: Info, errhandler: Errhandler | None) -> _Comm:
    state.hints.update(info or {})
    if errhandler is not None:
        state.errhandler = policy_for(kind, errhandler)
    return adopt(kind, state)


def _intra(comm: Comm) -> State:
    if (state := live(comm)).sides:
        raise error(ERR_COMM, "this call is not defined on an intercommunicator")
    return state  # type: ignore[no-any-return]


def _inter(comm: Comm) -> InterState:
    if not isinstance(state := live(comm), InterState):
        raise error(ERR_COMM, "this is not an intercommunicator")
    return state


def _processes(state: State) -> list[list[int]]:
    """Those of its group, and then of the other one if it has two."""
    if state.sides:
        return [connecting.processes_of(state.whole, side) for side in state.sides]
    return [connecting.processes_of(state.context)]


def _ranks_in(state: State, group: Group) -> list[int]:
    ranks = {process: rank for rank, process in enumerate(_processes(state)[0])}
    for rank, process in enumerate(members := state_in(Group, group)):
        if process not in ranks:
            text = f"rank {rank} of the group is not in the communicator"
            raise error(ERR_GROUP, text, ValueError)
    return [ranks[process] for process in members]


def _free(comm: Comm, *, disconnects: bool) -> None:
    check_not_predefined(comm)
    if (state := comm._mpi_state).attributes:
        delete_attributes(comm)
    for handle in (comm, _parent) if state is _parent._mpi_state else (comm,):
        release(handle)
        handle._mpi_context = None  # type: ignore[assignment]
        del handle._mpi_context
    if state in base.states:
        base.states.remove(state)
        base.kept.discard(state)
        connecting.let_go(state.context.engine, disconnects=disconnects)


def _copy(comm: _Comm, info: Info | None, later: Request | None = None) -> _Comm:
    own = live(comm)
    state = own.copy("Dup")
    state.topology, state.original = own.topology, (own, later)
    state.hints.update(own.hints if info is None else info)
    copy = adopt(type(comm), state, own)
    copy_attributes(comm, copy)
    return copy


def _split(comm: _Comm, color: int, key: int) -> _Comm:
    if color != UNDEFINED and color < 0:
        raise error(ERR_ARG, f"color must be UNDEFINED or at least 0, not {color}", ValueError)
    own, state = live(comm), None
    if own.sides is None:
        part = Communicator._of(own.whole).split(None if color == UNDEFINED else color, key)
        state = State(part._context) if part else None
    else:
        choices = plain(own.whole).allgather((color, key))
        first, second = (
            sorted((r for r in side if choices[r][0] == color), key=choices.__getitem__)
            for side in sorted(own.sides, key=min)
        )
        if color != UNDEFINED and first and second:
            state = InterState(own.child(f"split({color})", first + second), len(first))
    kind: Any = Intracomm if own.topology is not None else type(comm)
    return adopt(kind, state, own)  # type: ignore[no-any-return]


def _laid_out(parent: State, name: str, text: str, size: int, topology: Topology) -> Any:
    plain(parent.whole).agree(name, text)
    return with_topology(parent, name, range(size), topology)


def with_topology(parent: State, name: str, ranks: Sequence[int], topology: Topology) -> Any:
    state = State(parent.child(name, ranks)) if parent.rank in ranks else None
    if state is not None:
        state.topology = topology
    return adopt(_topology_class(topology), state, parent)


def _predefined(context: Context, name: str) -> Intracomm:
    state = base.register(State(context))
    state.name = f"MPI_{name}"
    return predefined(Intracomm, state, name)


COMM_NULL = predefined(Comm, None, "COMM_NULL")
COMM_WORLD = _predefined(world()._context, "COMM_WORLD")
COMM_SELF = _predefined(live(COMM_WORLD).child("self", [world().rank]), "COMM_SELF")
_parent = adopt(Intercomm, spawning.join_parents(live(COMM_WORLD)))
if _parent:
    _parent.name = "MPI_COMM_PARENT"
