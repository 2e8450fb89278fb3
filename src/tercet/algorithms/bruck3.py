"""Bruck's pattern in radix 3: in step k every rank sends 3^k and 2 * 3^k upward at once.

It is Trivance's baseline, with the same steps and lanes but hops up to twice as long. Off powers
of three the last step brings only what is still missing, so no size is folded.
"""

from tercet.algorithms.hops import reduce_scatter_along
from tercet.algorithms.windows import Arrival, Plan, follow
from tercet.schedules.compose import join, negate, reverse
from tercet.schedules.model import Lane
from tercet.schedules.shapes import Shape, ceil_log, long_dimensions
from tercet.schedules.torus import Hops, lift


def hops(side: int) -> Hops:
    return [[hop for hop in (3**k, 2 * 3**k) if hop < side] for k in range(ceil_log(side, 3))]


def allreduce_latency(shape: Shape) -> list[Lane]:
    """Whole vectors. On a power of three, each is simply the sender's running sum."""
    rings = [follow(side, _windows(side)) for side in shape]
    return [lift(rings, start) for start in long_dimensions(shape)]


def _windows(side: int) -> Plan:
    """Before step k a rank has the sum of 3^k ranks, from itself downward."""
    return [
        [Arrival(-hop, range(1 - min(hop + 3**k, side), 1 - hop)) for hop in step]
        for k, step in enumerate(hops(side))
    ]


def allreduce_bandwidth(shape: Shape) -> list[Lane]:
    """A rank passes a block on at the lowest ternary digit of the distance to its owner."""
    rings = [
        [{hop: range(hop, side, 3 ** (k + 1)) for hop in step} for k, step in enumerate(hops(side))]
        for side in shape
    ]
    halves = [reduce_scatter_along(shape, rings, start) for start in long_dimensions(shape)]
    # Negated, so that the allgather also sends upward.
    return [join(half, negate(reverse(half))) for half in halves]
