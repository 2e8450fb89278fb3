"""The trips of a lane: which block goes from whom to whom.

A symmetry that permutes the blocks makes them all alike: what rank 0 holds of block b is what
one other rank holds of block 0. So following block 0 over all ranks is following rank 0's state,
in the frame where no sum has to be permuted. In alltoall, the blocks that start on rank 0 stand
for the rest in the same way.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tercet.schedules.model import INPUT, OUTPUT, Lane
from tercet.schedules.symmetry import Ints


class Trips(NamedTuple):
    """One entry for each block of each move, in listed order."""

    move: Ints
    sender: Ints
    receiver: Ints
    block: Ints

    def pick(self, which: Ints | slice) -> "Trips":
        return Trips(*(column[which] for column in self))


def trips_of(lane: Lane) -> tuple[Trips, int]:
    """The trips to follow, and how many blocks they are about."""
    move = np.repeat(np.arange(lane.moves), lane.size)
    symmetry, n = lane.symmetry, lane.ranks
    if symmetry is None:
        return Trips(move, lane.sender[move], lane.receiver[move], lane.block_ids), lane.blocks
    # Each trip as it is made by the one rank for which its block is among those followed.
    sender = symmetry.inverse(lane.block_ids if lane.blocks == n else lane.block_ids // n)
    block = symmetry.place_blocks(sender, lane.block_ids, lane.blocks)
    receiver = symmetry.place(sender, lane.receiver[move])
    return Trips(move, sender, receiver, block), lane.blocks // n


def buffers_of(lane: Lane) -> list[int]:
    """The buffers in use, in order. Their numbers may have gaps."""
    read = (buffer for sources in lane.source_lists for buffer in sources)
    return sorted({INPUT, OUTPUT, *read, *np.flatnonzero(np.bincount(lane.target)).tolist()})


def runs(items: Ints, keys: Ints) -> list[Ints]:
    """`items`, cut wherever the sorted `keys` change."""
    starts = np.flatnonzero(np.diff(keys, prepend=-1)).tolist()
    return [items[start:stop] for start, stop in pairwise([*starts, len(items)])]
