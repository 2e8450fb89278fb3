"""The calls that make communicators."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from tercet.runtime import subgroups
from tercet.runtime.api.base import Member
from tercet.runtime.dispatch import collective
from tercet.runtime.twins import twin

if TYPE_CHECKING:
    from tercet.runtime.cartesian import Cartesian
    from tercet.runtime.communicator import Communicator


class Splitting(Member):
    __slots__ = ()

    @collective()
    def split(
        self, color: int | None, key: int = 0, *, timeout: float | None = None
    ) -> "Communicator | None":
        """A communicator of the ranks that pass the same color, or None for color=None.

        Its ranks are in order of `key`, and then of their rank here.
        """
        from tercet.runtime.communicator import Communicator  # It imports this module.

        group = subgroups.split(self._group, color, key, timeout)
        return None if group is None else Communicator._of(group)

    @collective()
    def dup(self, *, timeout: float | None = None) -> Self:
        """A communicator of the same ranks, and the same grid if any, with traffic of its own."""
        return self._of(subgroups.dup(self._group, timeout))

    @collective()
    def cart(
        self,
        shape: int | Sequence[int],
        periodic: bool | Sequence[bool] = True,
        *,
        timeout: float | None = None,
    ) -> "Cartesian":
        """A communicator of the same ranks on a grid of `shape`, with the last axis fastest.

        `periodic` says whether the grid wraps around, for all axes or for each.
        """
        from tercet.runtime.cartesian import Cartesian  # It imports this module.

        return Cartesian._of(subgroups.cart(self._group, shape, periodic, timeout))

    isplit = twin(split)
    idup = twin(dup)
    icart = twin(cart)
