"""Bruck's pattern: in step k every rank sends to the rank 2^k above it, at any rank count.

The ranks form one ring, whatever the shape.
Bruck, Ho, Kipnis, Upfal and Weathersby, "Efficient algorithms for all-to-all communications in
multiport message-passing systems", 1997.
"""

from math import prod

import numpy as np

from tercet.algorithms.hops import alltoall_along, reduce_scatter_along, whole_vector
from tercet.schedules.compose import join, negate, reverse
from tercet.schedules.model import Lane
from tercet.schedules.shapes import Shape, ceil_log
from tercet.schedules.symmetry import shift


def hops(n: int) -> list[list[int]]:
    return [[2**k] for k in range(ceil_log(n, 2))]


def alltoall(shape: Shape) -> list[Lane]:
    """A block takes the hops that are the binary digits of its distance, lowest first."""
    n = prod(shape)
    return [alltoall_along((n,), [[np.arange(n) & hop for (hop,) in hops(n)]])]


def alltoall_mirrored(shape: Shape) -> list[Lane]:
    """Half of each block goes upward and half downward."""
    (lane,) = alltoall(shape)
    return [lane, negate(lane)]


def reduce_scatter(shape: Shape) -> list[Lane]:
    """A rank passes a block on at the lowest binary digit of the distance to its owner."""
    n = prod(shape)
    return [reduce_scatter_along((n,), [[{hop: range(hop, n, 2 * hop)} for (hop,) in hops(n)]])]


def allgather(shape: Shape) -> list[Lane]:
    """The longest hop comes first. Negated, so that it still sends upward."""
    return [negate(reverse(lane)) for lane in reduce_scatter(shape)]


def allreduce(shape: Shape) -> list[Lane]:
    return [join(*reduce_scatter(shape), *allgather(shape))]


def barrier(shape: Shape) -> list[Lane]:
    """The dissemination barrier. Off powers of two some ranks are heard twice, which is fine."""
    n = prod(shape)
    return [whole_vector(shift(n), hops(n))]
