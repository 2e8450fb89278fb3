"""Trees of any radix: binomial for 2, ternary for 3.

In step k, each rank whose lowest digit other than 0 is digit k hands what it has to the rank with
that digit cleared. Every sum covers neighbouring ranks, in order.
"""

from math import prod

import numpy as np

from tercet.algorithms import bruck
from tercet.schedules.builder import LaneBuilder
from tercet.schedules.compose import join, reverse, select, there_and_back
from tercet.schedules.model import Lane
from tercet.schedules.shapes import Shape, ceil_log


def reduce(shape: Shape, radix: int = 2) -> list[Lane]:
    n = prod(shape)
    lane = LaneBuilder(n)
    for span in (radix**k for k in range(ceil_log(n, radix))):
        lane.step()
        for hop in range(span, radix * span, span):
            children = np.arange(hop, n, radix * span)
            lane.reduce(sender=children, to=children - hop)
    return [lane.build()]


def gather(shape: Shape, radix: int = 2) -> list[Lane]:
    n = prod(shape)
    lane = LaneBuilder(n, blocks=n)
    for span in (radix**k for k in range(ceil_log(n, radix))):
        lane.step()
        for child in range(span, n, span):
            if hop := child % (radix * span):
                lane.copy(sender=child, to=child - hop, blocks=range(child, min(child + span, n)))
    return [lane.build()]


def broadcast(shape: Shape, radix: int = 2) -> list[Lane]:
    return [reverse(lane) for lane in reduce(shape, radix)]


def scatter(shape: Shape, radix: int = 2) -> list[Lane]:
    return [reverse(lane) for lane in gather(shape, radix)]


def allreduce(shape: Shape) -> list[Lane]:
    return [there_and_back(lane) for lane in reduce(shape)]


def reduce_scatter_gather(shape: Shape) -> list[Lane]:
    """A reduce for long vectors: all ranks share the adding, and the root collects the sums."""
    return [join(*bruck.reduce_scatter(shape), *gather(shape))]


def scatter_allgather(shape: Shape) -> list[Lane]:
    """A broadcast for long vectors: all ranks share the sending. The root needs nothing back."""
    lane = join(*scatter(shape), *bruck.allgather(shape))
    return [select(lane, np.flatnonzero(lane.receiver != 0))]
