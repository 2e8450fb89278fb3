"""Trivance: in step k every rank exchanges with the ranks 3^k to its left and right at once.

Both variants are exact at every size, in ceil(log3 side) steps for each side and phase. On a
torus there is one lane for each starting dimension.
Juerss, Addanki and Schmid, arXiv 2602.17254.
"""

from tercet.algorithms.hops import reduce_scatter_over
from tercet.algorithms.windows import ring_allreduce
from tercet.schedules.compose import reverse, there_and_back
from tercet.schedules.model import Lane
from tercet.schedules.shapes import Shape, ceil_log, long_dimensions
from tercet.schedules.symmetry import shift
from tercet.schedules.torus import Hops, lift, lift_hops


def hops(side: int) -> Hops:
    """Powers of three, but the last is only as long as it takes to close the ring."""
    lengths = [3**k for k in range(ceil_log(side, 3))]
    if lengths:
        lengths[-1] = (side - lengths[-1] + 1) // 2
    return [[length, -length] for length in lengths]


def reduce_scatter(shape: Shape) -> list[Lane]:
    rings = [hops(side) for side in shape]
    return [
        reduce_scatter_over(shift(*shape), lift_hops(shape, rings, start))
        for start in long_dimensions(shape)
    ]


def allgather(shape: Shape) -> list[Lane]:
    return [reverse(lane) for lane in reduce_scatter(shape)]


def allreduce_bandwidth(shape: Shape) -> list[Lane]:
    return [there_and_back(lane) for lane in reduce_scatter(shape)]


def allreduce_latency(shape: Shape) -> list[Lane]:
    """Whole vectors. On a power of three, each is simply the sender's running sum."""
    rings = [ring_allreduce(side) for side in shape]
    return [lift(rings, start) for start in long_dimensions(shape)]
