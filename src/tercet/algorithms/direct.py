"""Direct: every block goes straight to where it is needed, in one step per phase."""

from math import prod

import numpy as np

from tercet.schedules.builder import LaneBuilder
from tercet.schedules.compose import reverse, there_and_back
from tercet.schedules.model import INPUT, Lane
from tercet.schedules.shapes import Shape
from tercet.schedules.symmetry import Symmetry, shift


def _one_step(ranks: int | Symmetry, blocks: int = 1) -> LaneBuilder:
    """A builder with its only step begun. A lone rank needs none."""
    lane = LaneBuilder(ranks, blocks)
    if ranks not in (1, shift(1)):
        lane.step()
    return lane


def reduce_scatter(shape: Shape) -> list[Lane]:
    n = prod(shape)
    lane = _one_step(shift(n), blocks=n)
    for peer in range(1, n):
        lane.reduce(to=peer, blocks=peer)
    return [lane.build()]


def allgather(shape: Shape) -> list[Lane]:
    return [reverse(lane) for lane in reduce_scatter(shape)]


def allreduce(shape: Shape) -> list[Lane]:
    return [there_and_back(lane) for lane in reduce_scatter(shape)]


def allreduce_latency(shape: Shape) -> list[Lane]:
    """Everyone gets every vector and adds them in rank order, so all get the same bits.

    No symmetry keeps that order, so the lane is explicit.
    """
    n = prod(shape)
    ranks = np.arange(n)
    lane = _one_step(n)
    if n > 1:
        # Ranks 0 and 1 already hold one operand of the first sum, and only need the other.
        lane.copy(sender=0, to=ranks[2:], source=INPUT)
        lane.reduce(sender=0, to=1, source=INPUT)
        lane.reduce(sender=1, to=ranks[ranks != 1], source=INPUT)
    for sender in range(2, n):
        lane.reduce(sender=sender, to=ranks, source=INPUT)
    return [lane.build()]


def alltoall(shape: Shape) -> list[Lane]:
    n = prod(shape)
    lane = _one_step(shift(n), blocks=n * n)
    for peer in range(1, n):
        lane.copy(to=peer, blocks=peer)
    return [lane.build()]


def reduce(shape: Shape) -> list[Lane]:
    n = prod(shape)
    lane = _one_step(n)
    for sender in range(1, n):
        lane.reduce(sender=sender, to=0)
    return [lane.build()]


def broadcast(shape: Shape) -> list[Lane]:
    return [reverse(lane) for lane in reduce(shape)]


def gather(shape: Shape) -> list[Lane]:
    n = prod(shape)
    lane = _one_step(n, blocks=n)
    for sender in range(1, n):
        lane.copy(sender=sender, to=0, blocks=sender)
    return [lane.build()]


def scatter(shape: Shape) -> list[Lane]:
    return [reverse(lane) for lane in gather(shape)]


def barrier(shape: Shape) -> list[Lane]:
    n = prod(shape)
    lane = _one_step(shift(n))
    for peer in range(1, n):
        lane.reduce(to=peer)
    return [lane.build()]
