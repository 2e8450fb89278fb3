"""The object in the real MPI that stands for each of ours, and the other way round."""

import threading
import weakref
from collections.abc import Iterable
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from tercet.integrations.mpi import base, constants, errors
from tercet.integrations.mpi.base import Edges, Graph, Grid, State, Topology
from tercet.integrations.mpi.communicators import COMM_SELF, COMM_WORLD, Comm
from tercet.integrations.mpi.connecting import processes_of
from tercet.integrations.mpi.datatypes import Datatype
from tercet.integrations.mpi.errors import unsupported
from tercet.integrations.mpi.groups import Group, group_of
from tercet.integrations.mpi.handles import Handle, constant_of, handle_of, live
from tercet.integrations.mpi.handles import constants as predefined
from tercet.integrations.mpi.info import Info
from tercet.integrations.mpi.objects import plain
from tercet.integrations.mpi.ops import Op
from tercet.launch.joining import world
from tercet.runtime.context import Context

mpi: Any = None  # The real module, once it has started.
waiting: dict[int, Any] = {}  # Counterparts by context id, until this rank makes that communicator.

_home = world()._context
_made: dict[int, Any] = {}  # The counterparts of other handles, by the id of their state.
_states: weakref.WeakValueDictionary[tuple[type, int], Any] = weakref.WeakValueDictionary()
_key = 0  # Of the attribute by which a real communicator knows its state.
_has_stopped = False
_numbers = count(1 << 32)


class Outline(NamedTuple):
    """What it takes to make a communicator's counterpart."""

    number: int
    members: list[int]
    first_size: int  # Of an intercommunicator's first group.
    topology: Topology | None
    owner: int


def outline(state: State) -> Outline:
    return Outline(
        state.whole.id, state.whole.members, state.first_size, state.topology, _home.rank
    )


def begin(module: Any, outlines: Iterable[Outline]) -> None:
    """Makes the counterparts that any rank has asked for, in an order that all share."""
    global mpi, _key
    mpi, _key = module, module.Comm.Create_keyval()
    mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=lambda *_: stop()), None)
    for ours, real in ((COMM_WORLD, mpi.COMM_WORLD), (COMM_SELF, mpi.COMM_SELF)):
        waiting[live(ours).whole.id] = live(ours).counterpart = real
    own_first = sorted(outlines, key=lambda each: (each.number, each.owner != _home.rank))
    for each in own_first:
        if each.number not in waiting:
            is_known = each.owner == _home.rank or not isinstance(each.topology, Edges)
            waiting[each.number] = _create(
                each if is_known else each._replace(topology=Edges([], [], None))
            )


def stop() -> None:
    global _has_stopped
    _has_stopped = True
    _home.engine.stop_counterparts()


def _create(given: Outline) -> Any:
    number, members, first_size, topology, _ = given
    sides = [members[:first_size], members[first_size:]]
    local, remote = sides if _home.rank in sides[0] else sides[::-1]
    everyone, tag = mpi.COMM_WORLD.Get_group(), number % 32749
    made = mpi.COMM_WORLD.Create_group(group := everyone.Incl(local), tag)
    group.Free(), everyone.Free()
    if remote:
        with_more = made.Create_intercomm(0, mpi.COMM_WORLD, remote[0], tag)
    elif isinstance(topology, Grid):
        with_more = made.Create_cart(*topology)
    elif isinstance(topology, Graph):
        with_more = made.Create_graph([0, *topology.ends], topology.edges)
    elif isinstance(topology, Edges):
        ends = ([mpi.PROC_NULL if r < 0 else r for r in ranks] for ranks in topology[:2])
        with_more = made.Create_dist_graph_adjacent(*ends, *(topology.weights or ()))
    else:
        return made
    made.Free()
    return with_more


def follow(state: State) -> None:
    """Gives a new communicator its counterpart. A copy keeps compiled code's attributes."""
    if state.context.engine is not _home.engine or _has_stopped:
        return
    original, request = state.original or (None, None)
    if state.whole.id in waiting or original is None or original.counterpart is None:
        waiting[state.whole.id] = waiting.get(state.whole.id) or _create(outline(state))
    elif request is not None:
        live(request).generalize(_Copying(state, *original.counterpart.Idup()))
        return
    else:
        waiting[state.whole.id] = original.counterpart.Dup()
    attach(state)


class _Copying:
    """Completes the request of Idup."""

    def __init__(self, state: State, counterpart: Any, request: Any) -> None:
        self._state, self._counterpart, self._request = state, counterpart, request

    def conclude(self, status: object, keeps: bool) -> None:
        if self._request:
            self._request.Wait()
            attach(self._state, self._counterpart)

    def cancel(self) -> None: ...

    def free(self) -> None:
        self.conclude(None, False)


def attach(state: State, counterpart: Any = None, *, is_ours: bool = True) -> None:
    state.counterpart = counterpart = (
        waiting.pop(state.whole.id) if counterpart is None else counterpart
    )
    counterpart.Set_attr(_key, weakref.ref(state))
    context = state.context
    context.has_counterpart = True
    _home.engine.set_counterpart(
        context.id, counterpart.handle, context.members[: context.peer_count]
    )
    # Its context outlasts Free for as long as a request needs it.
    weakref.finalize(context, _detach, context.id, counterpart if is_ours else None).atexit = False
    if is_ours:
        base.kept.add(state)


def _detach(context: int, counterpart: Any) -> None:
    if not _home.engine.inherited:
        _home.engine.set_counterpart(context, None, [])
        _free(counterpart)


def _free(counterpart: Any) -> None:
    if not counterpart or _has_stopped or _home.engine.inherited:
        return
    is_main = threading.current_thread() is threading.main_thread()
    if is_main or mpi.Query_thread() == mpi.THREAD_MULTIPLE:
        counterpart.free()


def counterpart_of(handle: Handle[Any]) -> Any:
    """None for a kind of handle that has no counterpart."""
    if (constant := constant_of(handle)) is not None:
        return getattr(mpi, str(constant._mpi_name))
    state = handle._mpi_state
    if hasattr(state, "counterpart"):
        return state.counterpart
    counterpart: Any = _made.get(id(state))
    if counterpart is None and (made := _make(handle)) is not None:
        counterpart = _made[id(state)] = made
        _states[handle._mpi_family, made.handle] = state
        weakref.finalize(state, lambda key: _free(_made.pop(key)), id(state)).atexit = False
    if isinstance(handle, Info):
        counterpart.clear()
        counterpart.update(dict(handle))
    return counterpart


def _make(handle: Handle[Any]) -> Any:
    if isinstance(handle, Datatype):
        parent, combiner, given = handle.decode()
        parts = given.get("datatypes", [])  # Their counterparts last only as long as they do.
        given |= {"datatypes": list(map(counterpart_of, parts))} if combiner == "STRUCT" else {}
        maker = counterpart_of(parent)
        return getattr(maker, f"Create_{combiner.lower()}")(
            **_constants(given, constants, mpi)
        ).Commit()
    if isinstance(handle, Group):
        ranks = {process: rank for rank, process in enumerate(processes_of(_home))}
        if not ranks.keys() >= set(live(handle)):
            return None
        everyone = mpi.COMM_WORLD.Get_group()
        made = everyone.Incl([ranks[each] for each in live(handle)])
        everyone.Free()
        return made
    if isinstance(handle, Op):
        function: Any = live(handle).function
        return mpi.Op.Create(lambda a, b, kind: function(a, b, ours(kind)), handle.is_commutative)
    return mpi.Info.Create() if isinstance(handle, Info) else None


def translate(value: int, names: str, source: Any, target: Any) -> int:
    """The value in the other module, if it is one of these constants."""
    table = {getattr(source, name): getattr(target, name) for name in names.split()}
    return int(table.get(value, value))


def _constants(given: dict[str, Any], source: Any, target: Any) -> dict[str, Any]:
    """A constructor's arguments, with the values that its constants have in the other module."""
    mapped = partial(translate, source=source, target=target)
    made = dict(given)
    if "order" in made:
        made["order"] = mapped(made["order"], "ORDER_C ORDER_FORTRAN")
    if "dargs" in made:
        kinds = "DISTRIBUTE_BLOCK DISTRIBUTE_CYCLIC DISTRIBUTE_NONE"
        made["distribs"] = [mapped(each, kinds) for each in made["distribs"]]
        made["dargs"] = [mapped(each, "DISTRIBUTE_DFLT_DARG") for each in made["dargs"]]
    return made


def ours(real: Any) -> Any:
    """A handle of ours for a real one, which compiled code may have made."""
    name = next(
        each.__name__ for each in type(real).__mro__[::-1] if each.__module__ == "mpi4py.MPI"
    )
    for constant in predefined.values():
        if constant._mpi_family.__name__ == name and getattr(mpi, str(constant._mpi_name)) == real:
            return constant
    if name == "Comm":
        known = real.Get_attr(_key)
        return handle_of(Comm, (known and known()) or _Foreign(real))
    for kind in (Datatype, Group, Info, Op):
        if name == kind.__name__ and (state := _states.get((kind, real.handle))) is not None:
            return handle_of(kind, state)
    if name == "Datatype":
        parent, combiner, given = real.decode()
        if combiner == "NAMED":
            raise unsupported(f"Datatype for {real.name}")
        if combiner == "STRUCT":
            given["datatypes"] = list(map(ours, given["datatypes"]))
        return getattr(ours(parent), f"Create_{combiner.lower()}")(
            **_constants(given, mpi, constants)
        ).Commit()
    if name == "Group":
        return group_of(processes_of(_home, _ranks_of(real)))
    if name == "Info":
        return Info.Create(real.items())
    raise unsupported(f"{name} from compiled code")


def _ranks_of(group: Any) -> list[int]:
    ranks: list[int] = group.Translate_ranks(None)
    if mpi.UNDEFINED in ranks:
        raise unsupported("Group with processes that compiled code has spawned")
    return ranks


class _Foreign(State):
    """A communicator that compiled code has made. Its ranks agree on an id when they first must."""

    def __init__(self, real: Any) -> None:
        if real.Is_inter():
            raise unsupported("Intercomm from compiled code")
        members = _ranks_of(group := real.Get_group())
        group.Free()
        self.context = Context(_home.engine, next(_numbers), members, real.Get_name() or "from C")
        self.context.reroutes, self.name = True, real.Get_name()
        self.attributes, self.hints = {}, {}
        if real.Get_topology() == mpi.CART:
            dims, periods, _ = mpi.Cartcomm(real).Get_topo()
            self.topology = Grid(tuple(dims), tuple(map(bool, periods)))
        attach(self, real, is_ours=False)
        # It lasts until compiled code frees it, and no longer: the handle may be used again.
        real.Set_attr(_key, lambda: self)

    def __getattr__(self, name: str) -> Any:
        if name != "whole":
            raise AttributeError(name)
        import secrets

        number = self.counterpart.bcast(secrets.randbits(64))
        self.whole = Context(_home.engine, number, self.context.members, self.context.name)
        return self.whole

    def collectives(self) -> Any:
        return plain(self.whole)


def translated(raised: Any, about: str) -> Exception:
    """An error of the real MPI's as one of ours."""
    names = (name for name in vars(constants) if name.startswith("ERR_"))
    name = next(
        (each for each in names if getattr(mpi, each, None) == raised.error_class), "ERR_OTHER"
    )
    return errors.error(getattr(constants, name), f"{about}{raised}")
