"""Bucket: a ring reduce-scatter through each dimension in turn, then the reverse.

There is one lane for each starting dimension and direction, so all ports are busy and every
message travels one link. On a ring it is the two-way ring.
Jain and Sabharwal, "Optimal bucket algorithms for large MPI collectives on torus interconnects",
2010.
"""

from tercet.algorithms.hops import reduce_scatter_along
from tercet.schedules.compose import negate, reverse, there_and_back
from tercet.schedules.model import Lane
from tercet.schedules.shapes import Shape, long_dimensions


def reduce_scatter(shape: Shape) -> list[Lane]:
    rings = [[{1: [side - k]} for k in range(1, side)] for side in shape]
    lanes = []
    for start in long_dimensions(shape):
        lane = reduce_scatter_along(shape, rings, start, rotate=False)
        lanes += [lane, negate(lane)]
    return lanes


def allgather(shape: Shape) -> list[Lane]:
    return [reverse(lane) for lane in reduce_scatter(shape)]


def allreduce(shape: Shape) -> list[Lane]:
    return [there_and_back(lane) for lane in reduce_scatter(shape)]
