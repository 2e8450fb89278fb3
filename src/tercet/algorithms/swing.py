"""Swing: even ranks hop 1, -1, 3, -5, 11, ... and odd ranks the opposite way.

Swinging back and forth keeps each hop near a third of the span that it doubles.
De Sensi et al., arXiv 2401.09356.
"""

from tercet.algorithms.folding import fold, fold_reduce_scatter, powers_of_two
from tercet.algorithms.hops import reduce_scatter_over, whole_vector
from tercet.schedules.compose import negate, reverse, there_and_back
from tercet.schedules.model import Lane
from tercet.schedules.shapes import Shape, ceil_log, long_dimensions
from tercet.schedules.symmetry import mirror
from tercet.schedules.torus import Hops, lift_hops


def hops(side: int) -> Hops:
    return [[(1 - (-2) ** (k + 1)) // 3] for k in range(ceil_log(side, 2))]


def even_sides(shape: Shape) -> Shape:
    return tuple(max(1, side - side % 2) for side in shape)


def allreduce_latency(shape: Shape) -> list[Lane]:
    """The whole vector in every step, on one port."""
    core = powers_of_two(shape)
    lane = whole_vector(mirror(*core), lift_hops(core, [hops(side) for side in core]))
    return fold(shape, core, [lane])


def _halving(core: Shape) -> list[Lane]:
    """One lane for each starting dimension and direction, so that all ports are busy.

    Each block is sent only once, so any even side will do, and only odd ones are folded.
    """
    rings = [hops(side) for side in core]
    lanes = []
    for start in long_dimensions(core):
        lane = reduce_scatter_over(mirror(*core), lift_hops(core, rings, start))
        lanes += [lane, negate(lane)]
    return lanes


def reduce_scatter(shape: Shape) -> list[Lane]:
    core = even_sides(shape)
    return fold_reduce_scatter(shape, core, _halving(core))


def allgather(shape: Shape) -> list[Lane]:
    return [reverse(lane) for lane in reduce_scatter(shape)]


def allreduce_bandwidth(shape: Shape) -> list[Lane]:
    core = even_sides(shape)
    return fold(shape, core, [there_and_back(lane) for lane in _halving(core)])
