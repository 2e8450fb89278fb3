"""MPI.Win: memory that other ranks read and write with no help from its owner."""

import mmap
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from itertools import accumulate
from typing import Any, ClassVar, Self

from tercet import _core
from tercet._errors import Error
from tercet.integrations.mpi import constants
from tercet.integrations.mpi.attributes import Attributes, delete_attributes
from tercet.integrations.mpi.base import State
from tercet.integrations.mpi.communicators import COMM_SELF, Comm, Intracomm
from tercet.integrations.mpi.connecting import processes_of
from tercet.integrations.mpi.constants import (
    BOTTOM,
    ERR_DISP,
    ERR_RMA_ATTACH,
    ERR_RMA_FLAVOR,
    ERR_RMA_SHARED,
    ERR_SIZE,
    ERR_WIN,
    LOCK_EXCLUSIVE,
    LOCK_SHARED,
    MODE_NOSUCCEED,
    WIN_FLAVOR_ALLOCATE,
    WIN_FLAVOR_CREATE,
    WIN_FLAVOR_DYNAMIC,
    WIN_FLAVOR_SHARED,
)
from tercet.integrations.mpi.epochs import Window, out_of_turn
from tercet.integrations.mpi.errhandlers import HandlesErrors
from tercet.integrations.mpi.errors import error, whole
from tercet.integrations.mpi.groups import Group, group_of
from tercet.integrations.mpi.handles import handle_of, live, predefined, release, state_in
from tercet.integrations.mpi.info import INFO_NULL, Hinted, Info
from tercet.integrations.mpi.memory import NOTHING, address_of, buffer, flat
from tercet.integrations.mpi.misfits import check_peer
from tercet.integrations.mpi.ops import SUM, Op
from tercet.integrations.mpi.owned import Owned, delegable
from tercet.integrations.mpi.requests import Request, finished
from tercet.launch import lifecycle
from tercet.runtime.api.methods import measured, native
from tercet.runtime.data.operands import Array

__all__ = ["WIN_NULL", "Win"]

_Target = int | list[Any] | tuple[Any, ...] | None


class WindowState(Owned):
    window: Window | None = None
    memory: Array = NOTHING  # This rank's part.
    shared: Array = NOTHING  # All that the ranks map.

    def __init__(self, parent: State, flavor: int, unit: int) -> None:
        super().__init__(parent, "Win")
        self.flavor, self.unit = flavor, unit
        self.attached: dict[int, Array] = {}


# Those whose memory ends with its process. As in MPI, a rank outlasts the others' use of that.
_exposed: dict[WindowState, None] = {}


class Win(Attributes, HandlesErrors, Hinted, _core.Exporter, null_error=ERR_WIN):
    """A window. On one machine every call on it is complete when it returns."""

    __slots__ = ("_mpi_window",)  # Where the core finds it quickly.
    _mpi_predefined: ClassVar[dict[int, Callable[[Any], Any]]] = {
        constants.WIN_BASE: lambda state: address_of(state.memory) if state.memory.size else 0,
        constants.WIN_SIZE: lambda state: state.memory.nbytes,
        constants.WIN_DISP_UNIT: lambda state: state.unit,
        constants.WIN_FLAVOR: lambda state: state.flavor,
        constants.WIN_MODEL: lambda state: constants.WIN_UNIFIED,
    }

    @classmethod
    def Create(
        cls, memory: Any, disp_unit: int = 1, info: Info = INFO_NULL, comm: Intracomm = COMM_SELF
    ) -> Self:
        """A window on memory that each rank already has."""
        own = NOTHING if memory is None or memory is BOTTOM else flat(memory, True).view("B")
        return handle_of(cls, Create(comm, WIN_FLAVOR_CREATE, own, disp_unit, info))

    @classmethod
    def Allocate(
        cls, size: int, disp_unit: int = 1, info: Info = INFO_NULL, comm: Intracomm = COMM_SELF
    ) -> Self:
        """A window on new memory, which is the quickest to reach."""
        return handle_of(cls, Create(comm, WIN_FLAVOR_ALLOCATE, size, disp_unit, info))

    @classmethod
    def Allocate_shared(
        cls, size: int, disp_unit: int = 1, info: Info = INFO_NULL, comm: Intracomm = COMM_SELF
    ) -> Self:
        """The same, with the ranks' parts end to end, for Shared_query."""
        return handle_of(cls, Create(comm, WIN_FLAVOR_SHARED, size, disp_unit, info))

    @classmethod
    def Create_dynamic(cls, info: Info = INFO_NULL, comm: Intracomm = COMM_SELF) -> Self:
        """A window on whatever is attached later. Its displacements are addresses."""
        return handle_of(cls, Create(comm, WIN_FLAVOR_DYNAMIC, NOTHING, 1, info))

    def Shared_query(self, rank: int) -> tuple[buffer, int]:
        """A rank's part and its unit. The part is empty unless this rank can read it directly."""
        state = live(self)
        if (window := state.window) is None:
            return buffer(), state.unit
        size = window.context.size
        if (rank := check_peer(rank, size, True)) < 0:
            rank = next((each for each in range(size) if window.target(each)[1]), 0)
        address, length, unit, is_mapped = window.target(rank)
        if rank == window.context.rank or not is_mapped:
            return buffer(state.memory if is_mapped else NOTHING), unit
        start = address - address_of(state.shared)
        return buffer(state.shared[start : start + length]), unit

    @delegable
    def Attach(self, memory: Any) -> None:
        state, own = live(self), flat(memory, True)
        if state.flavor != WIN_FLAVOR_DYNAMIC:
            raise error(ERR_RMA_FLAVOR, "only a window from Create_dynamic takes Attach")
        if own.size:
            if (start := address_of(own)) in state.attached:
                raise error(ERR_RMA_ATTACH, "this memory is attached already")
            if not state.window.attach(start, start + own.nbytes):
                raise error(ERR_RMA_ATTACH, f"a rank can attach {Window.MOST_ATTACHED:,} buffers")
            state.attached[start] = own

    @delegable
    def Detach(self, memory: Any) -> None:
        state = live(self)
        if (own := flat(memory, False)).size:
            if not state.window.detach(address_of(own)):
                raise error(ERR_RMA_ATTACH, "this memory is not attached")
            del state.attached[address_of(own)]

    def Free(self) -> None:
        state = live(self)
        if state.window is not None and not state.context.engine.has_left:
            state.window.check_closed("Free")
        delete_attributes(self)
        if state.counterpart is not None:
            state.counterpart.Free()
        state.close("Win.Free")
        if state.window is not None:
            state.window.is_usable = False
        _exposed.pop(state, None)
        self._mpi_window = None  # It would keep the memory for as long as the handle lives.
        release(self)

    def tomemory(self) -> buffer:
        return buffer(live(self).memory)

    def _mpi_exported(self) -> Array:
        # np.frombuffer holds only this handle, and its array may be read after Free.
        memory: Array = live(self).memory
        self._mpi_viewed = memory
        return memory

    def Get_group(self) -> Group:
        return group_of(processes_of(live(self).context))

    group = property(Get_group)
    group_size = property(lambda self: live(self).context.size)
    group_rank = property(lambda self: live(self).context.rank)
    flavor = property(lambda self: live(self).flavor)
    model = property(lambda self: self.Get_attr(constants.WIN_MODEL))

    @property
    def attrs(self) -> tuple[int, ...]:
        keys = constants.WIN_BASE, constants.WIN_SIZE, constants.WIN_DISP_UNIT
        return tuple(map(self.Get_attr, keys))

    @native
    def Put(self, origin: Any, target_rank: int, target: _Target = None) -> None:
        """`target` is a displacement, or [displacement, count, datatype]."""

    @native
    def Get(self, origin: Any, target_rank: int, target: _Target = None) -> None:
        """Fills `origin` from the target."""

    @native
    def Accumulate(
        self, origin: Any, target_rank: int, target: _Target = None, op: Op = SUM
    ) -> None:
        """Combines `origin` into the target, atomically."""

    @native
    def Get_accumulate(
        self, origin: Any, result: Any, target_rank: int, target: _Target = None, op: Op = SUM
    ) -> None:
        """The same, and gives what was there before."""

    @native
    def Fetch_and_op(
        self, origin: Any, result: Any, target_rank: int, target_disp: int = 0, op: Op = SUM
    ) -> None:
        """The same for one element."""

    @native
    def Compare_and_swap(
        self, origin: Any, compare: Any, result: Any, target_rank: int, target_disp: int = 0
    ) -> None:
        """Replaces one element if it equals `compare`, and gives what was there."""

    @delegable
    def Rput(self, *args: Any, **kwargs: Any) -> Request:
        return finished(Win.Put(self, *args, **kwargs))

    @delegable
    def Rget(self, *args: Any, **kwargs: Any) -> Request:
        return finished(Win.Get(self, *args, **kwargs))

    @delegable
    def Raccumulate(self, *args: Any, **kwargs: Any) -> Request:
        return finished(Win.Accumulate(self, *args, **kwargs))

    @delegable
    def Rget_accumulate(self, *args: Any, **kwargs: Any) -> Request:
        return finished(Win.Get_accumulate(self, *args, **kwargs))

    @delegable
    def Fence(self, assertion: int = 0) -> None:
        """Waits for all ranks. Until the next one, each may reach any other."""
        state = live(self)
        state.window.check_closed("Fence")
        state.comm.agree("Fence")
        state.window.is_fenced = not assertion & MODE_NOSUCCEED

    @delegable
    def Post(self, group: Group, assertion: int = 0) -> None:
        (window := live(self).window).post(window.ranks_of(group))

    @delegable
    def Start(self, group: Group, assertion: int = 0) -> None:
        (window := live(self).window).start(window.ranks_of(group))

    @delegable
    def Complete(self) -> None:
        live(self).window.complete()

    @delegable
    def Wait(self) -> bool:
        return bool(live(self).window.end_post(waits=True))

    @delegable
    def Test(self) -> bool:
        return bool(live(self).window.end_post(waits=False))

    @native
    def Lock(self, rank: int, lock_type: int = LOCK_EXCLUSIVE, assertion: int = 0) -> None:
        """Returns once this rank has the lock. Ranks get it in the order in which they ask."""

    @native
    def Unlock(self, rank: int) -> None:
        """Gives it up."""

    @delegable
    def Lock_all(self, assertion: int = 0) -> None:
        window = live(self).window
        if window.locks:
            raise out_of_turn("Lock_all comes while this rank holds a lock")
        for rank in range(window.context.size):
            Win.Lock(self, rank, LOCK_SHARED, assertion)
        window.has_all_locks = True

    @delegable
    def Unlock_all(self) -> None:
        window = live(self).window
        if not window.has_all_locks:
            raise out_of_turn("Unlock_all has no Lock_all")
        window.has_all_locks = False
        for rank in range(window.context.size):
            Win.Unlock(self, rank)

    @native
    def Flush(self, rank: int) -> None:
        """Orders the calls before it and those after, as the next four do."""

    @native
    def Flush_all(self) -> None: ...

    @native
    def Flush_local(self, rank: int) -> None: ...

    @native
    def Flush_local_all(self) -> None: ...

    @native
    def Sync(self) -> None: ...


@measured
def Create(comm: Comm, flavor: int, given: Any, disp_unit: int, info: Info) -> WindowState:
    """`given` is this rank's memory, or how many bytes to allocate."""
    allocates = flavor in (WIN_FLAVOR_ALLOCATE, WIN_FLAVOR_SHARED)
    length, unit = whole(given, "size") if allocates else given.size, whole(disp_unit, "disp_unit")
    if length < 0:
        raise error(ERR_SIZE, f"a window cannot have {length} bytes", ValueError)
    if unit < 1:
        raise error(ERR_DISP, f"disp_unit must be at least 1, not {unit}", ValueError)
    state = WindowState(state_in(Comm, comm), flavor, unit)
    state.hints.update(info or {})
    context, state.memory = state.context, NOTHING if allocates else given
    if any(context.machines):
        if flavor == WIN_FLAVOR_SHARED:
            text = "these ranks are on several machines; first call Split_type(COMM_TYPE_SHARED)"
            raise error(ERR_RMA_SHARED, text)
    elif _map(state, length, allocates):
        return state
    _delegates().make_window(state, comm, length)
    return state


def _map(state: WindowState, length: int, allocates: bool) -> bool:
    """Says whether every rank can reach every other."""
    from tercet.runtime.data.mapping import map_together

    context, is_dynamic = state.context, state.flavor == WIN_FLAVOR_DYNAMIC
    state.comm.agree("Win.Create", f"flavor={state.flavor}")
    address = address_of(state.memory) if state.memory.size else 0
    addresses, lengths, units = zip(
        *state.comm.allgather((address, length, state.unit)), strict=True
    )
    step = 1 if state.flavor == WIN_FLAVOR_SHARED else mmap.PAGESIZE
    lists = context.size * Window.bytes_of_target(context.size, is_dynamic)
    rooms = (-(-each // step) * step * allocates for each in lengths)
    starts = list(accumulate(rooms, initial=-(-lists // mmap.PAGESIZE) * mmap.PAGESIZE))
    own = range(starts[context.rank], starts[context.rank + 1])
    state.shared = map_together(context.rank, starts[-1], own, state.comm.allgather)
    if allocates:
        addresses = tuple(address_of(state.shared) + start for start in starts[:-1])
        state.memory = state.shared[own.start : own.start + length]
    mapped = [allocates or rank == context.rank for rank in range(context.size)]
    targets = list(zip(addresses, lengths, units, mapped, strict=True))
    window = Window(context, state.shared, is_dynamic, targets)
    if not all(mapped):
        others = (rank for rank in range(context.size) if is_dynamic or lengths[rank])
        if not all(state.comm.allgather(all(mapped[r] or window.can_reach(r) for r in others))):
            return False
        _exposed[state] = None
    state.window = window
    return True


def _delegates() -> Any:
    return import_module("tercet.integrations.mpi.real.delegates")


def _outlast_the_others() -> None:
    for state in list(_exposed):
        with suppress(Error):
            state.comm.agree("Win.Free")


lifecycle.own.before_leaving.append(_outlast_the_others)
WIN_NULL = predefined(Win, None, "WIN_NULL")
