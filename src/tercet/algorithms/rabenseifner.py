"""Rabenseifner: swap half of what is left with r xor 2^k in each step, then double back.

The nearest peer comes first, so the largest message takes the shortest hop.
Rabenseifner, "Optimization of collective reduction operations", 2004.
"""

from tercet.algorithms.doubling import hops
from tercet.algorithms.folding import fold, fold_reduce_scatter, powers_of_two
from tercet.algorithms.hops import reduce_scatter_over
from tercet.schedules.compose import negate, reverse, there_and_back
from tercet.schedules.model import Lane
from tercet.schedules.shapes import Shape, long_dimensions
from tercet.schedules.symmetry import xor
from tercet.schedules.torus import lift_hops


def _halving(core: Shape) -> list[Lane]:
    """A lane and its mirror image for each starting dimension."""
    rings = [hops(side) for side in core]
    lanes = []
    for start in long_dimensions(core):
        lane = reduce_scatter_over(xor(*core), lift_hops(core, rings, start))
        lanes += [lane, negate(lane)]
    return lanes


def reduce_scatter(shape: Shape) -> list[Lane]:
    core = powers_of_two(shape)
    return fold_reduce_scatter(shape, core, _halving(core))


def allgather(shape: Shape) -> list[Lane]:
    return [reverse(lane) for lane in reduce_scatter(shape)]


def allreduce(shape: Shape) -> list[Lane]:
    core = powers_of_two(shape)
    return fold(shape, core, [there_and_back(lane) for lane in _halving(core)])
