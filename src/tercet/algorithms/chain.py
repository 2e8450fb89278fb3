"""Chains: blocks follow one another from rank to rank, one link in each step."""

from math import prod

import numpy as np

from tercet.schedules.compose import reverse
from tercet.schedules.model import OUTPUT, Lane
from tercet.schedules.shapes import Shape
from tercet.schedules.symmetry import Ints

# A schedule knows no sizes, so the number of segments follows from the chain's length alone.
_SEGMENTS_PER_RELAY = 4
_MAX_SEGMENTS = 32


def broadcast(shape: Shape) -> list[Lane]:
    """Rank r passes segment b to r + 1 in step r + b."""
    n = prod(shape)
    segments = min(max(1, _SEGMENTS_PER_RELAY * (n - 2)), _MAX_SEGMENTS)
    sender, block = np.divmod(np.arange((n - 1) * segments), segments)
    return [_pass_on(n, segments, sender + block, sender, block)]


def scatter(shape: Shape) -> list[Lane]:
    """The block for the farthest rank leaves first, so all arrive in the last step."""
    n = prod(shape)
    sender, block = np.triu_indices(n, 1)
    return [_pass_on(n, n, sender + n - 1 - block, sender, block)]


def reduce(shape: Shape) -> list[Lane]:
    return [reverse(lane, reduce=True) for lane in broadcast(shape)]


def gather(shape: Shape) -> list[Lane]:
    return [reverse(lane) for lane in scatter(shape)]


def _pass_on(n: int, blocks: int, step: Ints, sender: Ints, block: Ints) -> Lane:
    """Each `sender` copies its `block` to the next rank: too many moves to add one by one."""
    order = np.argsort(step, kind="stable")
    return Lane(
        ranks=n,
        blocks=blocks,
        steps=int(step.max(initial=-1)) + 1,
        symmetry=None,
        source_lists=((OUTPUT,),),
        step=step[order],
        sender=sender[order],
        receiver=sender[order] + 1,
        source=np.zeros_like(step),
        target=np.full_like(step, OUTPUT),
        reduce=np.zeros(len(step), np.bool_),
        size=np.ones_like(step),
        block_ids=block[order],
    )
