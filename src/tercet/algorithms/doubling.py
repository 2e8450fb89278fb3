"""Recursive doubling: the span of ranks in a running sum doubles with each step."""

from math import prod

import numpy as np

from tercet.algorithms.folding import fold, powers_of_two
from tercet.algorithms.hops import whole_vector
from tercet.schedules.builder import LaneBuilder
from tercet.schedules.model import INPUT, OUTPUT, Lane
from tercet.schedules.shapes import Shape, ceil_log
from tercet.schedules.symmetry import xor
from tercet.schedules.torus import lift_hops


def hops(side: int) -> list[list[int]]:
    return [[2**k] for k in range(ceil_log(side, 2))]


def allreduce(shape: Shape) -> list[Lane]:
    """Rank r swaps its whole running sum with r xor 2^k, on one port."""
    core = powers_of_two(shape)
    lane = whole_vector(xor(*core), lift_hops(core, [hops(side) for side in core]))
    return fold(shape, core, [lane])


def scan(shape: Shape) -> list[Lane]:
    """Rank r sends its running sum to r + 2^k, if there is such a rank."""
    n = prod(shape)
    lane = LaneBuilder(n)
    for (hop,) in hops(n):
        senders = np.arange(n - hop)
        lane.step()
        lane.reduce(sender=senders, to=senders + hop)
    return [lane.build()]


def exscan(shape: Shape) -> list[Lane]:
    """As `scan`, but a rank keeps its own input out of its sum, and adds it only to send."""
    n = prod(shape)
    lane = LaneBuilder(n)
    for (hop,) in hops(n):
        senders = np.arange(n - hop)
        lane.step()
        if hop == 1:
            lane.copy(sender=senders, to=senders + 1, source=INPUT)
        else:
            lane.reduce(sender=0, to=hop, source=INPUT)
            lane.reduce(sender=senders[1:], to=senders[1:] + hop, source=(OUTPUT, INPUT))
    return [lane.build()]
