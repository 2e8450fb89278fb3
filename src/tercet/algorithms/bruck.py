"""Bruck's pattern: in step k every rank sends to the rank 2^k above it, at any rank count.

Bruck, Ho, Kipnis, Upfal and Weathersby, "Efficient algorithms for all-to-all communications in
multiport message-passing systems", 1997.
"""

from math import prod

import numpy as np

from tercet.algorithms.hops import reduce_scatter_over, whole_vector
from tercet.schedules.builder import LaneBuilder
from tercet.schedules.model import Lane
from tercet.schedules.shapes import Shape, ceil_log
from tercet.schedules.symmetry import shift


def hops(n: int) -> list[list[int]]:
    return [[2**k] for k in range(ceil_log(n, 2))]


def alltoall(shape: Shape) -> list[Lane]:
    """A block takes the hops that are the binary digits of its distance, lowest first."""
    n = prod(shape)
    distances = np.arange(n)
    lane = LaneBuilder(shift(n), blocks=n * n)
    for (hop,) in hops(n):
        moving = distances[distances & hop != 0]
        origin = -(moving % hop) % n  # The lower digits have brought these blocks to rank 0.
        lane.step()
        lane.copy(to=hop, blocks=origin * n + (origin + moving) % n)
    return [lane.build()]


def reduce_scatter(shape: Shape) -> list[Lane]:
    n = prod(shape)
    return [reduce_scatter_over(shift(n), hops(n))]


def barrier(shape: Shape) -> list[Lane]:
    """The dissemination barrier. Off powers of two some ranks are heard twice, which is fine."""
    n = prod(shape)
    return [whole_vector(shift(n), hops(n))]
