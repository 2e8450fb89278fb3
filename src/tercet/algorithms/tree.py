"""Binomial trees: in step k, each odd multiple of 2^k hands what it has to the rank 2^k below."""

from math import prod

import numpy as np

from tercet.algorithms import bruck
from tercet.schedules.builder import LaneBuilder
from tercet.schedules.compose import join, reverse, there_and_back
from tercet.schedules.model import Lane
from tercet.schedules.shapes import Shape, ceil_log


def reduce(shape: Shape) -> list[Lane]:
    n = prod(shape)
    lane = LaneBuilder(n)
    for k in range(ceil_log(n, 2)):
        children = np.arange(2**k, n, 2 ** (k + 1))
        lane.step()
        lane.reduce(sender=children, to=children - 2**k)
    return [lane.build()]


def gather(shape: Shape) -> list[Lane]:
    n = prod(shape)
    lane = LaneBuilder(n, blocks=n)
    for k in range(ceil_log(n, 2)):
        lane.step()
        for child in range(2**k, n, 2 ** (k + 1)):
            lane.copy(sender=child, to=child - 2**k, blocks=range(child, min(child + 2**k, n)))
    return [lane.build()]


def broadcast(shape: Shape) -> list[Lane]:
    return [reverse(lane) for lane in reduce(shape)]


def scatter(shape: Shape) -> list[Lane]:
    return [reverse(lane) for lane in gather(shape)]


def allreduce(shape: Shape) -> list[Lane]:
    return [there_and_back(lane) for lane in reduce(shape)]


def reduce_scatter_gather(shape: Shape) -> list[Lane]:
    """A reduce for long vectors: all ranks share the adding, and the root collects the sums."""
    return [join(*bruck.reduce_scatter(shape), *gather(shape))]
