"""MPI.Group: an ordered set of processes. All its methods are local."""

import operator
from collections.abc import Iterable, Sequence
from typing import Self

from tercet.integrations.mpi.constants import (
    ERR_ARG,
    ERR_GROUP,
    ERR_RANK,
    IDENT,
    PROC_NULL,
    SIMILAR,
    UNDEFINED,
    UNEQUAL,
)
from tercet.integrations.mpi.errors import error
from tercet.integrations.mpi.handles import Handle, live_state
from tercet.launch.joining import world

__all__ = ["GROUP_EMPTY", "GROUP_NULL", "Group"]


class _Members(list[int]):
    """Ranks of the world. Unlike a plain list, this can be referred to weakly."""


_NOBODY = _Members()


class Group(Handle):
    _members: list[int] = live_state(ERR_GROUP, "the group is GROUP_NULL")

    @classmethod
    def _listing(cls, members: Iterable[int]) -> Self:
        return cls._of(_Members(members) or _NOBODY)

    def Get_size(self) -> int:
        return len(self._members)

    def Get_rank(self) -> int:
        """This process's rank in the group, or UNDEFINED."""
        own = world().rank
        return self._members.index(own) if own in self._members else UNDEFINED

    size = property(Get_size)
    rank = property(Get_rank)

    def Translate_ranks(
        self, ranks: Sequence[int] | None = None, group: "Group | None" = None
    ) -> list[int]:
        """What `ranks` of this group, by default all, are in `group`, by default the world."""
        members = range(world().size) if group is None else members_of(group)
        there = {member: rank for rank, member in enumerate(members)}
        return [
            PROC_NULL if r == PROC_NULL else there.get(self._members[self._check(r)], UNDEFINED)
            for r in (range(self.size) if ranks is None else ranks)
        ]

    def Compare(self, group: "Group") -> int:
        ours, theirs = self._members, members_of(group)
        return IDENT if ours == theirs else SIMILAR if set(ours) == set(theirs) else UNEQUAL

    def Dup(self) -> Self:
        return self._listing(self._members)

    @classmethod
    def Union(cls, group1: "Group", group2: "Group") -> Self:
        return cls._listing(dict.fromkeys(members_of(group1) + members_of(group2)))

    @classmethod
    def Intersection(cls, group1: "Group", group2: "Group") -> Self:
        second = set(members_of(group2))
        return cls._listing(each for each in members_of(group1) if each in second)

    Intersect = Intersection

    @classmethod
    def Difference(cls, group1: "Group", group2: "Group") -> Self:
        second = set(members_of(group2))
        return cls._listing(each for each in members_of(group1) if each not in second)

    def Incl(self, ranks: Iterable[int]) -> Self:
        listed = [self._check(rank) for rank in ranks]
        if len(set(listed)) < len(listed):
            raise error(ERR_RANK, f"a rank is listed twice in {listed}", ValueError)
        return self._listing(self._members[rank] for rank in listed)

    def Excl(self, ranks: Iterable[int]) -> Self:
        return self.Difference(self, self.Incl(ranks))

    def Range_incl(self, ranks: Iterable[Sequence[int]]) -> Self:
        """The ranks of each (first, last, stride), with both ends included."""
        return self.Incl(_expanded(ranks))

    def Range_excl(self, ranks: Iterable[Sequence[int]]) -> Self:
        return self.Excl(_expanded(ranks))

    def Free(self) -> None:
        members_of(self)
        if not self._constant:
            self._state = None

    def free(self) -> None:
        if self:
            self.Free()

    def _check(self, rank: int) -> int:
        number = operator.index(rank)
        if not 0 <= number < self.size:
            raise error(ERR_RANK, f"{number} is not a rank of a group of {self.size}", ValueError)
        return number


def members_of(group: object) -> list[int]:
    if not isinstance(group, Group):
        raise TypeError(f"expected an MPI.Group, not {type(group).__name__}")
    return group._members


def _expanded(ranges: Iterable[Sequence[int]]) -> Iterable[int]:
    for first, last, stride in ranges:
        if not stride:
            raise error(ERR_ARG, f"the range ({first}, {last}, 0) has no stride", ValueError)
        yield from range(first, last + (1 if stride > 0 else -1), stride)


GROUP_NULL = Group._of(None, "GROUP_NULL")
GROUP_EMPTY = Group._of(_NOBODY, "GROUP_EMPTY")
