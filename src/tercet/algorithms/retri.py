"""ReTri: alltoall in ceil(log3 n) steps, at any rank count.

Write the way from a block's source to its destination, the short way round, in balanced ternary.
In step k the block moves by its digit times 3^k: left, right or not at all. On a torus each
dimension has its own digits, and there is one lane for each starting dimension.
Juerss and Schmid, arXiv 2605.26930.
"""

import numpy as np

from tercet.algorithms.hops import alltoall_along
from tercet.schedules.model import Lane
from tercet.schedules.shapes import Shape, ceil_log, long_dimensions
from tercet.schedules.symmetry import Ints


def strides(side: int) -> list[Ints]:
    """For each step, how far it moves the block for each offset round the ring."""
    offsets = np.arange(side)
    rest = np.where(2 * offsets > side, offsets - side, offsets)
    steps = []
    for k in range(ceil_log(side, 3)):
        digit = (rest + 1) % 3 - 1
        rest = (rest - digit) // 3
        steps.append(digit * 3**k)
    return steps


def alltoall(shape: Shape) -> list[Lane]:
    rings = [strides(side) for side in shape]
    return [alltoall_along(shape, rings, start) for start in long_dimensions(shape)]
