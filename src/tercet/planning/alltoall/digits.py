"""Alltoall schedules in which a block follows the digits of its way, in mixed radices.

Bruck's algorithm is radix 2 with digits that only go upward, ReTri is radix 3 with balanced
digits, and pairwise is one digit of radix n. Here a balanced digit is taken of the *length* of the
short way round, and then given that way's sign. So an even radix loads both directions alike, and
in radix 2 no block ever turns back.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np

from tercet.planning.radices import reach
from tercet.schedules.builder import LaneBuilder
from tercet.schedules.model import Lane
from tercet.schedules.shapes import Shape, along
from tercet.schedules.symmetry import Ints, shift
from tercet.schedules.torus import interleave

_Length = TypeVar("_Length", int, Ints)


class Digits(NamedTuple):
    """How blocks get round one ring."""

    radices: tuple[int, ...]  # Lowest digit first.
    balanced: bool  # Otherwise every hop is upward.
    fan: int  # How many lengths of hop share a step. A larger radix takes several steps.
    trimmed: bool = False  # The top digit's hops are only as long as it takes to close the ring.
    halfway: bool = False  # The opposite rank's block goes in one hop, which routing can split.


def carried(length: _Length, radix: int, balanced: bool) -> _Length:
    """What is left of a length for the higher digits."""
    return (length + radix - 1 - reach(radix, balanced)) // radix


def farthest(side: int, balanced: bool, halfway: bool = False) -> int:
    """The longest way that the digits must spell."""
    return reach(side, balanced) - halfway


def spell(side: int, rule: Digits) -> list[tuple[int, Ints]]:
    """For each place, the length of its unit and each offset's digit."""
    way = np.arange(side)
    if rule.balanced:
        way[2 * way > side] -= side
    last = []
    if rule.halfway:
        last.append((side // 2, (2 * way == side).astype(np.int64)))
        way[side // 2] = 0
    radices = rule.radices
    if rule.trimmed:
        radices, top = radices[:-1], reach(radices[-1], rule.balanced)
        covered = sum(reach(r, rule.balanced) * prod(radices[:k]) for k, r in enumerate(radices))
        unit = max(1, -((covered - int(abs(way).max())) // top))
        digit = np.sign(way) * -(np.minimum(covered - abs(way), 0) // unit)
        last.insert(0, (unit, digit))
        way = way - unit * digit
    places, unit, length = [], 1, abs(way)
    for radix in radices:
        higher = carried(length, radix, rule.balanced)
        places.append((unit, np.sign(way) * (length - radix * higher)))
        unit, length = unit * radix, higher
    return places + last


def digit_lane(shape: Shape, rules: Sequence[Digits], start: int, *, rotate: bool) -> Lane:
    """The dimensions take turns from `start` on; without `rotate`, one is finished first."""
    n, symmetry = prod(shape), shift(*shape)
    offsets = np.array(np.unravel_index(np.arange(n), shape))
    work = []
    for dimension, (side, rule) in enumerate(zip(shape, rules, strict=True)):
        own = offsets[dimension]
        # Both ways to the opposite rank are as short, so every other such block goes downward.
        turned = rule.balanced & (2 * own == side) & ((offsets.sum(axis=0) - own) % 2 == 1)
        steps = []
        for unit, by_offset in spell(side, rule):
            digit = np.where(turned, -1, 1) * by_offset[own]
            order = np.argsort(digit, kind="stable")
            values, firsts = np.unique(digit[order], return_index=True)
            moves: dict[int, list[tuple[int, Ints]]] = {}
            for value, moving in zip(values.tolist(), np.split(order, firsts[1:]), strict=True):
                if peer := along(shape, dimension, value * unit):
                    moves.setdefault((abs(value) - 1) // rule.fan, []).append((peer, moving))
            steps += [moves[turn] for turn in sorted(moves)]
        work.append(steps)

    # Rank 0 holds one block for each offset at all times. This is where each one came from.
    origin = np.zeros(n, np.int64)
    lane = LaneBuilder(symmetry, blocks=n * n)
    for step in interleave(work, start, rotate=rotate):
        lane.step()
        for peer, moving in step:
            source = origin[moving]
            lane.copy(peer, source * n + symmetry.place(source, moving))
            origin[moving] = symmetry.place(source, symmetry.opposite(peer))
    return lane.build()
