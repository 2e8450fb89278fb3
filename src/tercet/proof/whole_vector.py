"""The proof of a symmetric lane of one block, from the state of rank 0 alone.

Rank r holds what rank 0 holds, with the symmetry applied to the ranks in each sum.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tercet.proof import faults, fingerprints, order
from tercet.proof.trips import buffers_of
from tercet.schedules.collectives import Collective
from tercet.schedules.model import INPUT, OUTPUT, Lane
from tercet.schedules.symmetry import Ints, Symmetry


class _Sum(NamedTuple):
    counts: NDArray[np.uint8]  # How often rank 0's sum counts each rank; 2 stands for more too.
    prints: fingerprints.Words  # The fingerprint of each rank's own version of the sum.
    spans: Ints  # The span of each rank's own version; see `order`.
    step: int  # The step that first counted a rank twice, or else the last that wrote it.


def memory(lane: Lane) -> int:
    """An estimate of the bytes that `prove` allocates, on the high side."""
    # Each buffer before and during a step, at 25 bytes a rank, and its origins.
    return (58 * len(buffers_of(lane)) + 512) * lane.ranks + 256 * len(lane.block_ids)


def prove(collective: Collective, index: int, lane: Lane, symmetry: Symmetry) -> tuple[bool, bool]:
    """Raise a counterexample, or say whether ranks add alike, and whether in rank order."""
    ranks = np.arange(lane.ranks)
    own = _Sum(
        (ranks == 0).astype(np.uint8), fingerprints.of_inputs(ranks), order.of_inputs(ranks), -1
    )
    state = {INPUT: own, OUTPUT: own}
    senders = symmetry.inverse(lane.receiver)

    current, before = -1, state
    origins: dict[int, Ints] = {}  # For each buffer written in this step, on each rank.
    columns = (lane.step, senders, lane.source, lane.target, lane.reduce)
    for step, sender, source, target, reduces in zip(
        *(np.repeat(column, lane.size).tolist() for column in columns), strict=True
    ):
        if step != current:
            current, before, origins = step, dict(state), {}
        for buffer in lane.source_lists[source]:
            if buffer not in before:
                raise faults.absent(index, step, sender, 0, buffer)
        sent = reduce(
            lambda a, b: _add(a, b, current), (before[each] for each in lane.source_lists[source])
        )
        counts = np.empty_like(sent.counts)
        counts[symmetry.place(sender, ranks)] = sent.counts
        peers = symmetry.place(ranks, sender)
        arrived = _Sum(
            counts,
            sent.prints[peers],
            sent.spans[peers],
            sent.step if counts.max() > 1 else step,
        )
        if reduces and target not in state:
            raise faults.nothing_to_add_to(index, step, 0, 0, target)
        if not reduces and target in origins:
            raise faults.conflict(index, step, 0, 0, target)
        origin = origins.setdefault(target, ranks if reduces else peers)
        state[target] = _add(state[target], arrived, step, peers < origin) if reduces else arrived

    counts, prints, spans, step = state[OUTPUT]
    twice = [] if collective == Collective.BARRIER else ranks[counts > 1].tolist()
    if twice or not counts.all():
        seen = ranks[counts > 0].tolist()
        raise faults.wrong_result(index, step, 0, 0, range(lane.ranks), seen, twice)
    return bool((prints == prints[0]).all()), order.kept(spans)


def _add(a: _Sum, b: _Sum, step: int, on_left: NDArray[np.bool_] | bool = False) -> _Sum:
    first = min([step, *(each.step for each in (a, b) if each.counts.max() > 1)])
    return _Sum(
        np.minimum(a.counts + b.counts, 2),
        fingerprints.of_sum(a.prints, b.prints),
        order.of_sum(a.spans, b.spans, on_left),
        first,
    )
