"""Whether sums keep rank order, as operations that do not commute need.

A target's running value has an *origin*: the receiver, or the sender of the copy that began it in
this step. An operand from a rank below the origin goes on the left, and any other on the right.
The several sources of one move combine in listed order.

A sum is in order if it lists consecutive ranks, rising. Its *span*, on the last axis of an array,
is then (first + 1, last + 2), so that two spans fit if one stops where the other starts. A sum
that is out of order has a stop of 0, which fits nothing.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tercet.proof.history import History
from tercet.proof.trips import runs
from tercet.schedules.symmetry import Ints, Symmetry

Spans = TypeVar("Spans", bound=NDArray[Any])

_SPANS_AT_ONCE = 1 << 19


def of_inputs(ranks: Ints) -> Ints:
    return np.stack([ranks + 1, ranks + 2], axis=-1)


def of_sum(held: Spans, operand: Spans, on_left: NDArray[np.bool_] | bool = False) -> Spans:
    """The span of `held` with `operand` after it, or before it where `on_left`."""
    swap = np.asarray(on_left)[..., None]
    left: Any = np.where(swap, operand, held)
    right = np.where(swap, held, operand)
    left[..., 1] = right[..., 1] * (left[..., 1] == right[..., 0])
    total: Spans = left
    return total


def kept(spans: NDArray[Any]) -> bool:
    return bool(spans[..., 1].all())


def kept_in_every_block(history: History, results: list[int], symmetry: Symmetry) -> bool:
    """Whether the sums `results` of block 0 are in order wherever the symmetry places them.

    A symmetry keeps who is added to whom, but not who is the lower rank. So each block has to be
    looked at. Only the additions are replayed, and the first that is out of order ends the search.
    """
    n = symmetry.ranks
    held, operand, sender, origin = np.array([each[:4] for each in history.sums]).reshape(-1, 4).T
    depth = [0] * n
    for each in history.sums:
        depth.append(1 + max(depth[each.held], depth[each.operand]))
    needed = np.array(sorted(history.ancestors(results)), np.int64)
    needed = needed[needed >= n]
    depths = np.array(depth)[needed]
    by_depth = np.argsort(depths, kind="stable")
    levels = runs(needed[by_depth] - n, depths[by_depth])

    batch = max(1, _SPANS_AT_ONCE // len(depth))
    for start in range(1, n, batch):
        placed = symmetry.place(np.arange(start, min(start + batch, n)), np.arange(n)[:, None])
        spans = np.empty((len(depth), placed.shape[1], 2), np.int32)
        spans[:n] = of_inputs(placed)
        for level in levels:
            on_left = placed[sender[level]] < placed[origin[level]]
            spans[n + level] = total = of_sum(spans[held[level]], spans[operand[level]], on_left)
            if not kept(total):
                return False
    return True
