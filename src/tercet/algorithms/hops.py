"""Lanes that follow from a list of hops, or from a rule for each ring of a torus."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
from numpy.typing import NDArray

from tercet._errors import ScheduleError
from tercet.schedules.builder import LaneBuilder
from tercet.schedules.model import Lane
from tercet.schedules.shapes import Shape, along
from tercet.schedules.symmetry import Ints, Symmetry, shift
from tercet.schedules.torus import Hops, interleave

# A reduce-scatter on a ring. For each step and hop, the blocks that rank 0 passes on.
RingRule = Sequence[Mapping[int, Sequence[int]]]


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


def reduce_scatter_along(
    shape: Shape, rings: Sequence[RingRule], start: int = 0, *, rotate: bool = True
) -> Lane:
    """A reduce-scatter on a torus, from one for each dimension's ring.

    A ring's block stands for all that are still held and have that coordinate.
    """
    held = [np.ones(side, np.bool_) for side in shape]
    work = [[(dimension, step) for step in ring] for dimension, ring in enumerate(rings)]
    lane = LaneBuilder(shift(*shape), blocks=prod(shape))
    for dimension, step in interleave(work, start, rotate=rotate):
        lane.step()
        for hop, blocks in step.items():
            axes = [np.flatnonzero(h) if d != dimension else blocks for d, h in enumerate(held)]
            grid = np.ravel_multi_index(np.ix_(*axes), shape)
            lane.reduce(along(shape, dimension, hop), grid.ravel())
            held[dimension][blocks] = False
    return lane.build()


def alltoall_along(shape: Shape, rings: Sequence[Sequence[Ints]], start: int = 0) -> Lane:
    """An alltoall on a torus, in which the dimensions take turns.

    Step k of dimension d moves a block by `rings[d][k][x]`, where x is the offset from its source
    to its destination along that dimension.
    """
    n, symmetry = prod(shape), shift(*shape)
    offsets = np.unravel_index(np.arange(n), shape)
    # Rank 0 holds one block for each offset at all times. This is where each one came from.
    origin = np.zeros(n, np.int64)
    work = [[(dimension, step) for step in ring] for dimension, ring in enumerate(rings)]
    lane = LaneBuilder(symmetry, blocks=n * n)
    for dimension, strides in interleave(work, start):
        lane.step()
        for hop in sorted(set(strides.tolist()) - {0}, reverse=True):
            moving = np.flatnonzero(strides[offsets[dimension]] == hop)
            source = origin[moving]
            lane.copy(along(shape, dimension, hop), source * n + symmetry.place(source, moving))
            origin[moving] = symmetry.place(source, along(shape, dimension, -hop))
    return lane.build()
