"""New lanes from old: reversed, mirrored, joined, expanded and moved onto other ranks."""

from dataclasses import replace

import numpy as np

from tercet._errors import ScheduleError
from tercet.schedules.model import OUTPUT, Lane
from tercet.schedules.symmetry import Ints

# The most block moves that expanding a lane may make: 512 MiB of block ids.
MAX_EXPANDED = 1 << 26


def select(lane: Lane, moves: Ints) -> Lane:
    """The lane with just these moves, in this order."""
    return _select(lane, moves, lane.step)


def _select(lane: Lane, moves: Ints, step: Ints) -> Lane:
    return replace(
        lane,
        step=step[moves],
        sender=lane.sender[moves],
        receiver=lane.receiver[moves],
        source=lane.source[moves],
        target=lane.target[moves],
        reduce=lane.reduce[moves],
        size=lane.size[moves],
        block_ids=lane.blocks_of(moves),
    )


def reverse(lane: Lane, *, reduce: bool = False) -> Lane:
    """The lane run backwards: every block retraces its route, as a copy unless `reduce`.

    This makes allgather of reduce-scatter, broadcast of reduce, and scatter of gather.
    """
    if lane.buffers > OUTPUT + 1 or any(len(sources) > 1 for sources in lane.source_lists):
        raise ScheduleError("a lane that uses scratch or sums several sources cannot be reversed")
    step = lane.steps - 1 - lane.step
    lane = _select(lane, np.argsort(step, kind="stable"), step)
    if lane.symmetry is None:
        sender, receiver, block_ids = lane.receiver, lane.sender, lane.block_ids
    else:
        # Rank 0 returns what it received, to the rank that sent it.
        sender, receiver = lane.sender, lane.symmetry.inverse(lane.receiver)
        origin = np.repeat(receiver, lane.size)
        block_ids = lane.symmetry.place_blocks(origin, lane.block_ids, lane.blocks)
    return replace(
        lane,
        sender=sender,
        receiver=receiver,
        block_ids=block_ids,
        source_lists=((OUTPUT,),),
        source=np.zeros_like(lane.source),
        reduce=np.full(lane.moves, reduce),
    )


def negate(lane: Lane) -> Lane:
    """The mirror image of a symmetric lane, which sends the other way round every ring."""
    if lane.symmetry is None:
        raise ScheduleError("only a symmetric lane can be negated")
    opposite = lane.symmetry.opposite
    high, low = np.divmod(lane.block_ids, lane.ranks)  # `high` is 0 except in alltoall.
    block_ids = opposite(high) * lane.ranks + opposite(low)
    symmetry = lane.symmetry.negated()
    return replace(lane, symmetry=symmetry, receiver=opposite(lane.receiver), block_ids=block_ids)


def join(first: Lane, *rest: Lane) -> Lane:
    """The lanes one after another. The result is explicit unless they share one symmetry."""
    lanes = [first, *rest]
    for lane in rest:
        if (lane.ranks, lane.blocks) != (first.ranks, first.blocks):
            raise ScheduleError(
                f"cannot join a lane of {first.ranks} ranks and {first.blocks} blocks "
                f"to one of {lane.ranks} ranks and {lane.blocks} blocks"
            )
    if any(lane.symmetry != first.symmetry for lane in rest):
        lanes = [expand(lane) for lane in lanes]
    source_lists: dict[tuple[int, ...], int] = {}
    steps, step, source = 0, [], []
    for lane in lanes:
        ids = [source_lists.setdefault(each, len(source_lists)) for each in lane.source_lists]
        source.append(np.array(ids, np.int64)[lane.source])
        step.append(lane.step + steps)
        steps += lane.steps
    return replace(
        lanes[0],
        steps=steps,
        source_lists=tuple(source_lists),
        step=np.concatenate(step),
        source=np.concatenate(source),
        sender=np.concatenate([lane.sender for lane in lanes]),
        receiver=np.concatenate([lane.receiver for lane in lanes]),
        target=np.concatenate([lane.target for lane in lanes]),
        reduce=np.concatenate([lane.reduce for lane in lanes]),
        size=np.concatenate([lane.size for lane in lanes]),
        block_ids=np.concatenate([lane.block_ids for lane in lanes]),
    )


def there_and_back(lane: Lane) -> Lane:
    """The allreduce that a reduce-scatter or a reduce makes with its own reverse."""
    return join(lane, reverse(lane))


def cut(lane: Lane, start: int, stop: int) -> Lane:
    """The steps from `start` up to `stop`, as a lane of their own."""
    if not 0 <= start <= stop <= lane.steps:
        raise ScheduleError(f"cannot cut steps {start} to {stop} from a lane of {lane.steps}")
    moves = np.flatnonzero((start <= lane.step) & (lane.step < stop))
    return replace(_select(lane, moves, lane.step - start), steps=stop - start)


def expand(lane: Lane) -> Lane:
    """The explicit form of a lane, in which every rank's moves are listed."""
    symmetry, n = lane.symmetry, lane.ranks
    if symmetry is None:
        return lane
    if n * len(lane.block_ids) > MAX_EXPANDED:
        raise ScheduleError(
            f"written out for all {n} ranks, this lane would move {n * len(lane.block_ids)} "
            f"blocks; the limit is {MAX_EXPANDED}"
        )
    # Move by move, then rank by rank, so that each receiver keeps its listed order.
    ranks = np.arange(n)
    block_ids = np.empty(n * len(lane.block_ids), np.int64)
    for start, stop in zip(lane.offsets[:-1], lane.offsets[1:], strict=True):
        placed = symmetry.place_blocks(ranks[:, None], lane.block_ids[start:stop], lane.blocks)
        block_ids[n * start : n * stop] = placed.ravel()
    return replace(
        lane,
        symmetry=None,
        step=np.repeat(lane.step, n),
        sender=np.tile(ranks, lane.moves),
        receiver=symmetry.place(ranks, lane.receiver[:, None]).ravel(),
        source=np.repeat(lane.source, n),
        target=np.repeat(lane.target, n),
        reduce=np.repeat(lane.reduce, n),
        size=np.repeat(lane.size, n),
        block_ids=block_ids,
    )


def embed(lane: Lane, members: Ints, ranks: int) -> Lane:
    """The lane run by a subset of `ranks` ranks: `members[r]` plays the part of rank r."""
    lane = expand(lane)
    return replace(lane, ranks=ranks, sender=members[lane.sender], receiver=members[lane.receiver])
