"""Writing a lane move by move, and making a schedule of lanes."""

from collections.abc import Sequence
from dataclasses import replace
from operator import index

import numpy as np
from numpy.typing import ArrayLike

from tercet._errors import ScheduleError
from tercet.schedules.collectives import Collective
from tercet.schedules.model import OUTPUT, Lane, Schedule
from tercet.schedules.shapes import Shape
from tercet.schedules.symmetry import Ints, Symmetry

Sources = int | Sequence[int]


class LaneBuilder:
    """Collects the moves of one lane.

    Given a symmetry, write what rank 0 sends; the other ranks and all receives follow. Given a
    rank count, the lane is explicit, and each move names its `sender`.

        lane = LaneBuilder(xor(8))
        for hop in (1, 2, 4):
            lane.step()
            lane.reduce(to=hop)
    """

    def __init__(self, ranks: int | Symmetry, blocks: int = 1) -> None:
        self._symmetry = ranks if isinstance(ranks, Symmetry) else None
        self._ranks = ranks.ranks if isinstance(ranks, Symmetry) else index(ranks)
        self._blocks = index(blocks)
        self._steps = 0
        self._source_lists: dict[tuple[int, ...], int] = {}
        # One entry per call, which may stand for many moves.
        self._calls: list[tuple[int, int, int, bool, int]] = []
        self._senders: list[Ints] = []
        self._receivers: list[Ints] = []
        self._block_ids: list[Ints] = []

    def step(self) -> None:
        """Begin the next step."""
        self._steps += 1

    def move(
        self,
        to: ArrayLike,
        blocks: ArrayLike | None = None,
        *,
        reduce: bool,
        sender: ArrayLike = 0,
        source: Sources = OUTPUT,
        target: int = OUTPUT,
    ) -> None:
        """Send `blocks` (by default all) of the sum of the `source` buffers into `target`.

        `sender` and `to` may be arrays, which makes one move for each pair.
        """
        if not self._steps:
            raise ScheduleError("call step() before the first move")
        ids = np.arange(self._blocks) if blocks is None else _integers("blocks", blocks)
        senders, receivers = _integers("sender", sender), _integers("to", to)
        if len(senders) != len(receivers):
            senders, receivers = np.broadcast_arrays(senders, receivers)
        if not len(ids) or not len(senders):
            return
        sources = tuple(map(index, source)) if isinstance(source, Sequence) else (index(source),)
        source_list = self._source_lists.setdefault(sources, len(self._source_lists))
        self._calls.append((self._steps - 1, source_list, index(target), reduce, len(ids)))
        self._senders.append(senders)
        self._receivers.append(receivers)
        self._block_ids.append(ids if len(senders) == 1 else np.tile(ids, len(senders)))

    def copy(
        self,
        to: ArrayLike,
        blocks: ArrayLike | None = None,
        *,
        sender: ArrayLike = 0,
        source: Sources = OUTPUT,
        target: int = OUTPUT,
    ) -> None:
        """A `move` that replaces what the receiver holds."""
        self.move(to, blocks, reduce=False, sender=sender, source=source, target=target)

    def reduce(
        self,
        to: ArrayLike,
        blocks: ArrayLike | None = None,
        *,
        sender: ArrayLike = 0,
        source: Sources = OUTPUT,
        target: int = OUTPUT,
    ) -> None:
        """A `move` that is added to what the receiver holds."""
        self.move(to, blocks, reduce=True, sender=sender, source=source, target=target)

    def build(self) -> Lane:
        calls = np.array(self._calls, np.int64).reshape(-1, 5)
        counts = np.array([len(senders) for senders in self._senders], np.int64)
        step, source, target, reduce, size = np.repeat(calls, counts, axis=0).T
        nothing = np.empty(0, np.int64)
        return Lane(
            ranks=self._ranks,
            blocks=self._blocks,
            steps=self._steps,
            symmetry=self._symmetry,
            source_lists=tuple(self._source_lists),
            step=step,
            sender=np.concatenate([nothing, *self._senders]),
            receiver=np.concatenate([nothing, *self._receivers]),
            source=source,
            target=target,
            reduce=reduce,
            size=size,
            block_ids=np.concatenate([nothing, *self._block_ids]),
        )


def _integers(name: str, values: ArrayLike) -> Ints:
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must be an integer or a sequence of integers, not {values!r}")
    return array.astype(np.int64).ravel()


def assemble(collective: Collective, name: str, shape: Shape, lanes: Sequence[Lane]) -> Schedule:
    """A schedule of `lanes`, with their shares scaled to sum to 1. Fresh lanes share equally."""
    total = sum(lane.share for lane in lanes)
    if total != 1:
        lanes = [replace(lane, share=lane.share / total) for lane in lanes]
    return Schedule(collective, name, shape, tuple(lanes))
