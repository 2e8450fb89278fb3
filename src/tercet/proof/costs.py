"""What a schedule costs, on any network."""

from fractions import Fraction

import numpy as np

from tercet.schedules.collectives import Collective
from tercet.schedules.model import Schedule


def volume(schedule: Schedule) -> Fraction:
    """The most that one rank sends, in units of the size. A barrier sends no data."""
    if schedule.collective == Collective.BARRIER:
        return Fraction(0)
    n = schedule.ranks
    common = Fraction(0)
    own: dict[int, Fraction] = {}
    for lane in schedule.lanes:
        weight = lane.share / (n if schedule.collective == Collective.ALLTOALL else lane.blocks)
        size = lane.size * (lane.sender != lane.receiver)
        if lane.symmetry is not None:
            common += weight * int(size.sum())
            continue
        sent = np.zeros(n, np.int64)
        np.add.at(sent, lane.sender, size)
        for rank in np.flatnonzero(sent).tolist():
            own[rank] = own.get(rank, 0) + weight * int(sent[rank])
    return common + max(own.values(), default=0)


def max_messages_per_step(schedule: Schedule) -> int:
    """The most transfers that one rank sends in a step. Lanes do not share messages."""
    n = schedule.ranks
    # Only the steps in which something moves, so that idle ones cost no memory.
    busy = np.unique(np.concatenate([lane.step for lane in schedule.lanes]))
    common = np.zeros(len(busy), np.int64)
    senders = [np.empty(0, np.int64)]
    for lane in schedule.lanes:
        pairs = (np.searchsorted(busy, lane.step) * n + lane.sender) * n + lane.receiver
        transfers = np.unique(pairs[lane.sender != lane.receiver])
        if lane.symmetry is None:
            senders.append(transfers // n)
        else:
            np.add.at(common, transfers // (n * n), 1)
    where, own = np.unique(np.concatenate(senders), return_counts=True)
    return int((own + common[where // n]).max(initial=common.max(initial=0)))
