"""Writing a lane move by move, and making a schedule of lanes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from reprlib import repr as brief
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tercet._errors import ScheduleError
from tercet.schedules.collectives import parse_collective
from tercet.schedules.model import (
    MAX_BLOCK_IDS,
    MAX_BUFFERS,
    MAX_MOVES,
    MAX_STEPS,
    OUTPUT,
    Lane,
    Schedule,
    check_blocks,
    check_limit,
)
from tercet.schedules.shapes import check_shape, parse_shape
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
        (self._ranks,) = check_shape([ranks.ranks if isinstance(ranks, Symmetry) else ranks])
        self._blocks = check_integer("blocks", blocks)
        check_blocks(self._blocks, self._ranks)
        self._steps = self._moves = self._named = 0
        self._source_lists: dict[tuple[int, ...], int] = {}
        # One entry per call, which may stand for many moves.
        self._calls: list[tuple[int, int, int, bool, int]] = []
        self._senders: list[Ints] = []
        self._receivers: list[Ints] = []
        self._block_ids: list[Ints] = []

    def step(self) -> None:
        """Begin the next step."""
        check_limit("steps", self._steps + 1, MAX_STEPS)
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
        if blocks is not None and not isinstance(blocks, range) and np.ndim(blocks) > 1:
            raise ValueError(
                "blocks must be one flat list; for each peer's own, make one call each"
            )
        ids = _integers("blocks", range(self._blocks) if blocks is None else blocks)
        senders, receivers = _integers("sender", sender), _integers("to", to)
        if len(senders) != len(receivers):
            if 1 not in (len(senders), len(receivers)):
                raise ValueError(f"cannot pair {len(senders)} senders with {len(receivers)} in to")
            senders, receivers = np.broadcast_arrays(senders, receivers)
        if not len(ids) or not len(senders):
            return
        listed = source if isinstance(source, Sequence | np.ndarray) else (source,)
        sources = tuple(_buffer("source", each) for each in listed)
        target = _buffer("target", target)
        moves, named = self._moves + len(senders), self._named + len(senders) * len(ids)
        check_limit("moves", moves, MAX_MOVES)
        check_limit("blocks named by moves", named, MAX_BLOCK_IDS)
        self._moves, self._named = moves, named
        source_list = self._source_lists.setdefault(sources, len(self._source_lists))
        self._calls.append((self._steps - 1, source_list, target, bool(reduce), len(ids)))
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
        """The lane so far. Raises ScheduleError if a move names what the lane does not have."""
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
    if isinstance(values, range):
        check_limit(f"numbers in {name}", len(values), MAX_BLOCK_IDS)
        return np.arange(values.start, values.stop, values.step)
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must be an integer or a sequence of integers, not {brief(values)}")
    return array.astype(np.int64).ravel()


def _buffer(name: str, value: object) -> int:
    buffer = check_integer(name, value)
    if buffer.bit_length() > 62:  # The lane checks the rest, once they are in its arrays.
        raise ScheduleError(f"a move names buffer {buffer}, outside 0 to {MAX_BUFFERS - 1}")
    return buffer


def check_integer(name: str, value: object) -> int:
    if type(value) is int:  # The usual case, and far quicker to tell.
        return value
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {brief(value)}")
    return int(value)


def check_lanes(name: str, lanes: object) -> list[Lane]:
    """A lane or several, as a list."""
    listed: list[Any] = [lanes]
    if isinstance(lanes, Iterable) and not isinstance(lanes, str):
        listed = list(lanes)
    if not listed:
        raise ScheduleError(f"{name} must be at least one lane, not none")
    for lane in listed:
        if isinstance(lane, LaneBuilder):
            raise TypeError(f"{name} must be a Lane, not a LaneBuilder: call its build()")
        if not isinstance(lane, Lane):
            raise TypeError(f"{name} must be a Lane, not {brief(lane)}")
    return listed


def assemble(
    collective: str, name: str, shape: int | str | Sequence[int], lanes: Lane | Sequence[Lane]
) -> Schedule:
    """A schedule of `lanes`, with their shares scaled to sum to 1. Fresh lanes share equally.

    `shape` is a rank count, the sides of a torus, "ring:27" or "torus:9x9".
    """
    lanes = check_lanes("each of a schedule's lanes", lanes)
    total = sum(lane.share for lane in lanes)
    if total != 1:
        lanes = [replace(lane, share=lane.share / total) for lane in lanes]
    return Schedule(parse_collective(collective), name, parse_shape(shape), tuple(lanes))
