"""Pairwise alltoall: one peer at a time, so a rank never has more than one message under way."""

from math import prod

from tercet.schedules.builder import LaneBuilder
from tercet.schedules.model import Lane
from tercet.schedules.shapes import Shape
from tercet.schedules.symmetry import shift


def alltoall(shape: Shape) -> list[Lane]:
    n = prod(shape)
    lane = LaneBuilder(shift(n), blocks=n * n)
    for peer in range(1, n):
        lane.step()
        lane.copy(to=peer, blocks=peer)
    return [lane.build()]
