"""Lifting rules for rings onto a torus, one rule for each dimension."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, zip_longest
from math import prod
from typing import TypeVar

import numpy as np

from tercet._errors import ScheduleError
from tercet.schedules.compose import cut, join
from tercet.schedules.model import INPUT, SCRATCH, Lane
from tercet.schedules.shapes import Shape, along
from tercet.schedules.symmetry import Kind, Symmetry

T = TypeVar("T")

# For each step, where rank 0 sends: offsets on a ring, or ranks once lifted.
Hops = Sequence[Sequence[int]]


def interleave(work: Sequence[Sequence[T]], start: int, *, rotate: bool = True) -> list[T]:
    """Every dimension's work in one list, beginning with dimension `start`.

    With `rotate` the dimensions take turns, and finished ones are skipped. Without, each is
    finished before the next begins.
    """
    turns = [*work[start:], *work[:start]]
    rounds = zip_longest(*turns) if rotate else turns
    return [item for items in rounds for item in items if item is not None]


def lift_hops(shape: Shape, rings: Sequence[Hops], start: int = 0, *, rotate: bool = True) -> Hops:
    """The peers of rank 0 in each step, from the hops along each dimension."""
    peers = [
        [[along(shape, dimension, hop) for hop in step] for step in hops]
        for dimension, hops in enumerate(rings)
    ]
    return interleave(peers, start, rotate=rotate)


def lift(rings: Sequence[Lane], start: int = 0) -> Lane:
    """A whole-vector allreduce on a torus, from a symmetric one for each dimension's ring.

    The dimensions take turns, except that one keeps its turn while it has sums in scratch: a step
    along another dimension would add to OUTPUT alone, and leave those sums behind.
    """
    kinds: list[Kind] = []
    for ring in rings:
        if ring.symmetry is None or len(ring.symmetry.sides) != 1 or ring.blocks != 1:
            raise ScheduleError("only a symmetric lane of one block on one ring can be lifted")
        if any(INPUT in sources for sources in ring.source_lists):
            raise ScheduleError("a lane that reads INPUT cannot be lifted; read OUTPUT instead")
        kinds += ring.symmetry.kinds
    shape = tuple(ring.ranks for ring in rings)
    symmetry = Symmetry(shape, tuple(kinds))
    lanes = [
        replace(
            ring, ranks=prod(shape), symmetry=symmetry, receiver=ring.receiver * along(shape, d, 1)
        )
        for d, ring in enumerate(rings)
    ]
    return join(cut(lanes[0], 0, 0), *interleave([_turns(lane) for lane in lanes], start))


def _turns(lane: Lane) -> list[Lane]:
    """The lane, cut wherever no later step needs what is in scratch."""
    free = np.ones(lane.steps + 1, np.bool_)
    first_write: dict[int, int] = {}
    for step, source, target in zip(lane.step, lane.source, lane.target, strict=True):
        for buffer in (*lane.source_lists[source], target):
            if buffer >= SCRATCH:
                free[first_write.setdefault(buffer, step) + 1 : step + 1] = False
    return [cut(lane, start, stop) for start, stop in pairwise(np.flatnonzero(free).tolist())]
