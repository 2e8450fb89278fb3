"""Ring: each block travels once round the ranks, in rank order whatever the shape."""

from math import prod

from tercet.schedules.builder import LaneBuilder
from tercet.schedules.compose import join, negate, reverse
from tercet.schedules.model import Lane
from tercet.schedules.shapes import Shape
from tercet.schedules.symmetry import shift


def reduce_scatter(shape: Shape) -> list[Lane]:
    n = prod(shape)
    lane = LaneBuilder(shift(n), blocks=n)
    for k in range(1, n):
        lane.step()
        lane.reduce(to=1, blocks=n - k)
    return [lane.build()]


def allgather(shape: Shape) -> list[Lane]:
    # Negated, so that both halves of an allreduce use the links in the same direction.
    return [negate(reverse(lane)) for lane in reduce_scatter(shape)]


def allreduce(shape: Shape) -> list[Lane]:
    return [join(*reduce_scatter(shape), *allgather(shape))]
