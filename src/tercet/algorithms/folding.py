"""Running an allreduce on a shape that its rule cannot serve.

Along each side that is too long, the first ranks pair up. The second of a pair hands its vector
to the first, sits out, and is sent the result. That costs two more steps. Pairing neighbours
keeps those messages short, and on a ring it keeps the sum in rank order.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from tercet.schedules.builder import LaneBuilder
from tercet.schedules.compose import embed, join, reverse
from tercet.schedules.model import Lane
from tercet.schedules.shapes import Shape


def powers_of_two(shape: Shape) -> Shape:
    """The largest shape within `shape` whose sides are powers of two."""
    return tuple(1 << (side.bit_length() - 1) for side in shape)


def fold(shape: Shape, core: Shape, lanes: Sequence[Lane]) -> list[Lane]:
    """Allreduce lanes for `shape`, from those for `core`, whose sides are at least half as long."""
    if core == shape:
        return list(lanes)
    ranks = np.arange(prod(shape))
    coordinates = zip(np.unravel_index(ranks, shape), shape, core, strict=True)
    firsts = [np.where(c < 2 * (side - kept), c - c % 2, c) for c, side, kept in coordinates]
    deputy = np.ravel_multi_index(firsts, shape)
    members, extras = ranks[deputy == ranks], ranks[deputy != ranks]

    folded = []
    for lane in lanes:
        builder = LaneBuilder(len(ranks), lane.blocks)
        builder.step()
        builder.reduce(sender=extras, to=deputy[extras])
        hand_in = builder.build()
        folded.append(join(hand_in, embed(lane, members, len(ranks)), reverse(hand_in)))
    return folded
