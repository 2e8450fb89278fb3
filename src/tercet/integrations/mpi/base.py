"""What all the kinds of method on a communicator share."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from tercet.integrations.mpi.constants import ERR_COMM
from tercet.integrations.mpi.handles import Handle, live_state
from tercet.runtime.api.communicator import Communicator
from tercet.runtime.context import Context


class Grid(NamedTuple):
    dims: tuple[int, ...]
    periods: tuple[bool, ...]


class State:
    """What the handles of one communicator name."""

    name, is_predefined = "", False
    _children: Counter[object] | None = None

    def __init__(self, context: Context, grid: Grid | None = None, errhandler: Any = None) -> None:
        self.context, self.grid, self.errhandler = context, grid, errhandler
        self.attributes: dict[int, Any] = {}
        self.hints: dict[str, str] = {}

    def child(self, label: str, ranks: Sequence[int], kind: object = None) -> Context:
        """A context of `ranks`, made without a message, so other ranks need not take part.

        The members find the same id because each counts the like children that it has made.
        """
        children = self._children = self._children or Counter()
        children[key := (label, tuple(ranks), kind)] += 1
        return self.context.child(label, ranks, children[key])


class Base(Handle):
    __slots__ = ("_known",)  # Its context, where the core finds it quickly.
    _live: State = live_state(ERR_COMM, "the communicator is COMM_NULL")

    @property
    def _context(self) -> Context:
        self._known: Context = (self._state or self._live).context
        return self._known

    @property
    def _comm(self) -> Communicator:
        return Communicator._of(self._context)

    def _release(self) -> None:
        self._known = self._state = None  # type: ignore[assignment]
        del self._known
