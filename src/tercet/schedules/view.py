"""A schedule as one rank sees it, and the bounds that size a rank's buffers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tercet.schedules.model import Lane, Schedule
from tercet.schedules.symmetry import Ints, Symmetry


class Part(NamedTuple):
    """A move as one of its two ranks sees it."""

    lane: int
    peer: int
    sources: tuple[int, ...]
    target: int
    reduce: bool
    blocks: list[int]


class RankStep(NamedTuple):
    sends: list[Part]
    receives: list[Part]


def rank_view(schedule: Schedule, rank: int) -> list[RankStep]:
    """What `rank` sends and receives in each step, lane by lane in listed order.

    Local moves appear only among the receives. Sender and receiver list the parts between them,
    and the blocks of each part, in the same order.
    """
    if not 0 <= rank < schedule.ranks:
        raise ValueError(f"rank {rank} is outside 0 to {schedule.ranks - 1}")
    steps = [RankStep([], []) for _ in range(schedule.steps)]
    for index, lane in enumerate(schedule.lanes):
        for step, part in _parts(index, lane, *_sends(lane, rank)):
            if part.peer != rank:
                steps[step].sends.append(part)
        for step, part in _parts(index, lane, *_receives(lane, rank)):
            steps[step].receives.append(part)
    return steps


def _sends(lane: Lane, rank: int) -> tuple[Ints, Ints, Ints]:
    """The moves that `rank` sends, their peers, and their blocks end to end."""
    if lane.symmetry is None:
        moves = np.flatnonzero(lane.sender == rank)
        return moves, lane.receiver[moves], lane.blocks_of(moves)
    blocks = lane.symmetry.place_blocks(rank, lane.block_ids, lane.blocks)
    return np.arange(lane.moves), lane.symmetry.place(rank, lane.receiver), blocks


def _receives(lane: Lane, rank: int) -> tuple[Ints, Ints, Ints]:
    if lane.symmetry is None:
        moves = np.flatnonzero(lane.receiver == rank)
        return moves, lane.sender[moves], lane.blocks_of(moves)
    peers = lane.symmetry.place(rank, lane.symmetry.inverse(lane.receiver))
    blocks = lane.symmetry.place_blocks(np.repeat(peers, lane.size), lane.block_ids, lane.blocks)
    return np.arange(lane.moves), peers, blocks


def _parts(
    index: int, lane: Lane, moves: Ints, peers: Ints, blocks: Ints
) -> Iterator[tuple[int, Part]]:
    ids, start = blocks.tolist(), 0
    columns = (lane.step, lane.source, lane.target, lane.reduce, lane.size)
    rows = zip(peers.tolist(), *(column[moves].tolist() for column in columns), strict=True)
    for peer, step, source, target, reduce, size in rows:
        sources = lane.source_lists[source]
        yield step, Part(index, peer, sources, target, reduce, ids[start : start + size])
        start += size


def widest_exchange(schedule: Schedule) -> int:
    """The most blocks that go from one rank to one other in a step, all lanes together.

    Exact if the lanes have one symmetry or are all explicit, and otherwise an upper bound.
    """
    n = schedule.ranks
    groups: dict[Symmetry | None, list[Lane]] = {}
    for lane in schedule.lanes:
        groups.setdefault(lane.symmetry, []).append(lane)
    widest = np.zeros(schedule.steps, np.int64)
    for lanes in groups.values():
        pairs, sizes = _totals(
            [(lane.step * n + lane.sender) * n + lane.receiver for lane in lanes],
            [lane.size * (lane.sender != lane.receiver) for lane in lanes],
        )
        by_step = np.zeros_like(widest)
        np.maximum.at(by_step, pairs // (n * n), sizes)
        widest += by_step
    return int(widest.max(initial=0))


def footprint(schedule: Schedule) -> int:
    """How many blocks a rank may have to hold at once.

    That is the most distinct (lane, buffer, block) that any rank reads or writes, plus the most
    blocks that any rank sums from several sources in one step, to send or to keep.
    """
    n = schedule.ranks
    touched = np.zeros(n, np.int64)
    common_sums = np.zeros(schedule.steps, np.int64)
    keys, sizes = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for lane in schedule.lanes:
        touched += _touched(lane)
        sums = np.array([len(each) > 1 for each in lane.source_lists], np.bool_)[lane.source]
        if lane.symmetry is None:
            keys.append((lane.step * n + lane.sender)[sums])
            sizes.append(lane.size[sums])
        else:
            np.add.at(common_sums, lane.step[sums], lane.size[sums])
    where, own_sums = _totals(keys, sizes)
    most_sums = (own_sums + common_sums[where // n]).max(initial=common_sums.max(initial=0))
    return int(touched.max() + most_sums)


def _touched(lane: Lane) -> Ints:
    """The distinct (buffer, block) of each rank; one number for all if the lane is symmetric."""
    if lane.symmetry is None:
        writer, written, ranks = lane.receiver, lane.block_ids, lane.ranks
    else:
        writer, written, ranks = lane.sender, _receives(lane, 0)[2], 1
    buffers = lane.buffers
    slots = [np.repeat(writer * buffers + lane.target, lane.size) * lane.blocks + written]
    for source, sources in enumerate(lane.source_lists):
        moves = np.flatnonzero(lane.source == source)
        reader, read = np.repeat(lane.sender[moves], lane.size[moves]), lane.blocks_of(moves)
        slots += [(reader * buffers + buffer) * lane.blocks + read for buffer in sources]
    # Sorted by hand, as a plain np.unique would import numpy.ma on a rank's first call.
    ordered = np.sort(np.concatenate(slots))
    distinct = ordered[np.diff(ordered, prepend=-1) != 0]
    return np.bincount(distinct // (buffers * lane.blocks), minlength=ranks)


def _totals(keys: list[Ints], values: list[Ints]) -> tuple[Ints, Ints]:
    """The distinct keys, and the sum of the values of each."""
    distinct, which = np.unique(np.concatenate(keys), return_inverse=True)
    totals = np.zeros(len(distinct), np.int64)
    np.add.at(totals, which, np.concatenate(values))
    return distinct, totals
