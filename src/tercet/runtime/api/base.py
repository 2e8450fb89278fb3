"""What all the kinds of method share."""

from typing import Self

from tercet import _core
from tercet.runtime.group import Group


class Member:
    """One rank's membership of a group."""

    __slots__ = ("__weakref__", "_context", "_group")
    _context: _core.Context
    _group: Group

    @classmethod
    def _of(cls, group: Group) -> Self:
        comm = object.__new__(cls)
        comm._group, comm._context = group, group.context
        return comm

    @property
    def rank(self) -> int:
        """This process's number, from 0."""
        return self._group.rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._group.size
