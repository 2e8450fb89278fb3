"""Proving that a schedule computes its collective."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from tercet.proof import blockwise, whole_vector
from tercet.schedules.collectives import Collective
from tercet.schedules.model import Lane, Schedule


@dataclass(frozen=True)
class Report:
    """What was proved about a correct schedule."""

    collective: Collective
    algorithm: str
    ranks: int
    steps: int
    volume: float
    """The most that one rank sends, in units of the whole vector (in alltoall, a rank's input)."""
    max_messages_per_step: int
    """The most messages that one rank sends in a step, all lanes together."""
    identical_bits: bool
    """Whether ranks that get the same result add it up in the same order, as floats need."""


def verify(schedule: Schedule) -> Report:
    """Prove that every block of the result counts each rank that it should, exactly once.

    Raises ScheduleError if it does not, if a move reads data that is not there, or if writes
    conflict. The error has the counterexample as `lane`, `step`, `rank`, `block`, `missing` and
    `twice`. In a barrier, hearing from a rank twice is no fault.
    """
    if not isinstance(schedule, Schedule):
        raise TypeError(f"verify needs a Schedule, as from tercet.schedule(), not {schedule!r}")
    collective = schedule.collective
    same_order = [_prove(collective, index, lane) for index, lane in enumerate(schedule.lanes)]
    return Report(
        collective=collective,
        algorithm=schedule.name,
        ranks=schedule.ranks,
        steps=schedule.steps,
        volume=float(volume(schedule)),
        max_messages_per_step=max_messages_per_step(schedule),
        # In no other collective do several ranks add up the same sum.
        identical_bits=collective != Collective.ALLREDUCE or all(same_order),
    )


def _prove(collective: Collective, index: int, lane: Lane) -> bool:
    if lane.symmetry is not None and lane.blocks == 1:
        return whole_vector.prove(collective, index, lane, lane.symmetry)
    return blockwise.prove(collective, index, lane)


def volume(schedule: Schedule) -> Fraction:
    """The most that one rank sends, in units of the size. A barrier sends no data."""
    if schedule.collective == Collective.BARRIER:
        return Fraction(0)
    n = schedule.ranks
    sent = np.zeros((n, len(schedule.lanes)), np.int64)
    weights = []
    for blocks, lane in zip(sent.T, schedule.lanes, strict=True):
        size = lane.size * (lane.sender != lane.receiver)
        if lane.symmetry is None:
            np.add.at(blocks, lane.sender, size)
        else:
            blocks += size.sum()
        weights.append(
            lane.share / (n if schedule.collective == Collective.ALLTOALL else lane.blocks)
        )
    return max(
        sum((count * weight for count, weight in zip(row, weights, strict=True)), Fraction(0))
        for row in set(map(tuple, sent.tolist()))
    )


def max_messages_per_step(schedule: Schedule) -> int:
    """The most transfers that one rank sends in a step. Lanes do not share messages."""
    n = schedule.ranks
    common = np.zeros(schedule.steps, np.int64)
    senders = [np.empty(0, np.int64)]
    for lane in schedule.lanes:
        pairs = (lane.step * n + lane.sender) * n + lane.receiver
        transfers = np.unique(pairs[lane.sender != lane.receiver])
        if lane.symmetry is None:
            senders.append(transfers // n)
        else:
            np.add.at(common, transfers // (n * n), 1)
    where, own = np.unique(np.concatenate(senders), return_counts=True)
    return int((own + common[where // n]).max(initial=common.max(initial=0)))
