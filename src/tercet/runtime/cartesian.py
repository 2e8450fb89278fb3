"""A communicator whose ranks lie on a grid."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from tercet.runtime import subgroups
from tercet.runtime.arguments import integer
from tercet.runtime.communicator import Communicator
from tercet.runtime.dispatch import collective
from tercet.runtime.operands import brief
from tercet.runtime.twins import twin


class Cartesian(Communicator):
    """Ranks on a grid, with the last axis fastest. Get one from `Communicator.cart`.

    Its collectives build their algorithms for a torus of its shape.
    """

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<tercet.Cartesian: rank {self.rank} at {self.coords} of {self.shape}>"

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of ranks along each axis."""
        return self._group.shape

    @property
    def periodic(self) -> tuple[bool, ...]:
        """Whether each axis wraps around."""
        return self._group.periodic

    @property
    def coords(self) -> tuple[int, ...]:
        """This rank's place along each axis."""
        return self.coords_of(self.rank)

    def coords_of(self, rank: int) -> tuple[int, ...]:
        """The place of `rank` along each axis. A local call."""
        if not 0 <= (number := integer(rank, "rank")) < self.size:
            raise ValueError(f"{number} is not a rank; this communicator has 0 to {self.size - 1}")
        return tuple(map(int, np.unravel_index(number, self.shape)))

    def rank_of(self, coords: Sequence[int]) -> int | None:
        """The rank at `coords`, which wrap on periodic axes, or None past an edge. A local call."""
        if not isinstance(coords, Iterable):
            raise TypeError(f"coords must be a sequence of integers, not {brief(coords)}")
        places = tuple(integer(place, "each of coords") for place in coords)
        if len(places) != len(self.shape):
            raise ValueError(f"coords={places} does not suit a grid of shape {self.shape}")
        rank = 0
        for place, side, wraps in zip(places, self.shape, self.periodic, strict=True):
            if not (wraps or 0 <= place < side):
                return None
            rank = rank * side + place % side
        return rank

    def shift(self, axis: int, by: int = 1) -> tuple[int | None, int | None]:
        """(source, dest) for moving data `by` places along `axis`. A local call.

        Past an edge the peer is None, with which a send or a receive does nothing.
        """
        axis, by = subgroups.check_axis(axis, len(self.shape)), integer(by, "by")
        source, dest = list(self.coords), list(self.coords)
        source[axis] -= by
        dest[axis] += by
        return self.rank_of(source), self.rank_of(dest)

    @collective()
    def sub(self, axes: int | Sequence[int], *, timeout: float | None = None) -> Self:
        """The grid through this rank that keeps only `axes`, in the order given.

        In two dimensions, sub(1) is this rank's row and sub(0) its column.
        """
        return self._of(subgroups.sub(self._group, axes, timeout))

    isub = twin(sub)
