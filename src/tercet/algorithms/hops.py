"""Lanes that follow from a list of hops alone."""

import numpy as np
from numpy.typing import NDArray

from tercet._errors import ScheduleError
from tercet.schedules.builder import LaneBuilder
from tercet.schedules.model import Lane
from tercet.schedules.symmetry import Ints, Symmetry
from tercet.schedules.torus import Hops


def whole_vector(symmetry: Symmetry, hops: Hops) -> Lane:
    """Every rank sends its whole running sum over each hop."""
    lane = LaneBuilder(symmetry)
    for peers in hops:
        lane.step()
        lane.reduce(to=peers)
    return lane.build()


def reduce_scatter_over(symmetry: Symmetry, hops: Hops) -> Lane:
    """The reduce-scatter in which rank 0 sends to `hops[k]` in step k, and each block only once.

    It works backwards. After the last step a rank holds just its own block. Before any step it
    may also hold those that its peers hold after it, and these are the ones that it sends.
    """
    n = symmetry.ranks
    held = np.arange(n) == 0
    steps = []
    for step in reversed(hops):
        peers = list(dict.fromkeys(step))
        kept = np.flatnonzero(held)
        offers = np.zeros((len(peers), n), np.bool_)
        for offer, peer in zip(offers, peers, strict=True):
            offer[symmetry.place(peer, kept)] = True
        offers &= ~held
        held |= offers.any(axis=0)
        steps.append(list(zip(peers, _share_out(offers), strict=True)))
    if not held.all():
        raise ScheduleError(f"these hops never lead from rank 0 to rank {held.argmin()}")

    lane = LaneBuilder(symmetry, blocks=n)
    for sends in reversed(steps):
        lane.step()
        for peer, blocks in sends:
            lane.reduce(to=peer, blocks=blocks)
    return lane.build()


def _share_out(offers: NDArray[np.bool_]) -> list[Ints]:
    """The blocks for each peer. One that several could take goes to the least loaded."""
    contested = offers.sum(axis=0) > 1
    given = offers & ~contested
    load = given.sum(axis=1)
    for block in np.flatnonzero(contested):
        takers = np.flatnonzero(offers[:, block])
        taker = takers[load[takers].argmin()]
        given[taker, block] = True
        load[taker] += 1
    return [np.flatnonzero(row) for row in given]
