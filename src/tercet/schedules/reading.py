"""From the text of a file to a Schedule, with the place of whatever is wrong in it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from math import prod
from typing import cast

import numpy as np
from msgspec import UNSET

from tercet._errors import ScheduleError, excerpt
from tercet.schedules.collectives import parse_collective
from tercet.schedules.jsontext import Fault, Place
from tercet.schedules.model import INPUT, MAX_BLOCK_IDS, MAX_MOVES, Lane, Schedule, check_name
from tercet.schedules.schema import LaneRecord, MoveRecord, parse
from tercet.schedules.shapes import check_shape
from tercet.schedules.symmetry import Kind, Symmetry

_RANGE = re.compile(r"([0-9]{1,10})\.\.([0-9]{1,10})(?: by (-?[1-9][0-9]{0,9}))?")
_SHARE = re.compile(r"[1-9][0-9]{0,18}(/[1-9][0-9]{0,18})?")


def read(text: str) -> Schedule:
    """Raises Fault."""
    document = parse(text)
    with _at("collective"):
        collective = parse_collective(excerpt(document.collective))
    with _at("name"):
        check_name(document.name)
    with _at("shape"):
        shape = check_shape(document.shape)
    sizes = _check_moves(document.lanes, prod(shape))
    lanes = [_lane(each, sizes[k], prod(shape), k) for k, each in enumerate(document.lanes)]
    with _at("lanes"):
        return Schedule(collective, document.name, shape, tuple(lanes))


@contextmanager
def _at(*place: str | int) -> Iterator[None]:
    """Gives a place to the complaints of the schedule's own types."""
    try:
        yield
    except (ScheduleError, ValueError) as error:
        raise Fault(str(error), place) from None


def _check_moves(lanes: list[LaneRecord], ranks: int) -> list[list[int]]:
    """Check every move and count its blocks, by lane, before any range is written out."""
    moves = ids = 0
    sizes: list[list[int]] = [[] for _ in lanes]
    for index, lane in enumerate(lanes):
        for step, records in enumerate(lane.steps):
            moves += len(records)
            if moves > MAX_MOVES:
                cause = f"the schedule passes the limit of {MAX_MOVES} moves"
                raise Fault(cause, ("lanes", index, "steps", step))
            for number, move in enumerate(records):
                place = ("lanes", index, "steps", step, number)
                _check_move(move, lane, ranks, place)
                sizes[index].append(size := sum(map(len, _runs(move, lane.blocks, place))))
                if (ids := ids + size) > MAX_BLOCK_IDS:
                    cause = f"the moves name more blocks in all than the limit of {MAX_BLOCK_IDS}"
                    raise Fault(cause, place)
    return sizes


def _check_move(move: MoveRecord, lane: LaneRecord, ranks: int, place: Place) -> None:
    if lane.symmetry is None and move.sender is UNSET:
        raise Fault('a move needs "from", as its lane has no "symmetry"', place)
    if lane.symmetry is not None and move.sender:
        cause = f"a symmetric lane lists only what rank 0 sends, not rank {move.sender}"
        raise Fault(cause, (*place, "from"))
    if (sender := move.sender or 0) >= ranks or move.to >= ranks:
        key, rank = ("from", sender) if sender >= ranks else ("to", move.to)
        raise Fault(f"rank {rank} is outside 0 to {ranks - 1}", (*place, key))
    if move.target == INPUT:
        raise Fault("buffer 0 is the input, which cannot be written", (*place, "target"))


def _runs(move: MoveRecord, blocks: int, place: Place = ()) -> Iterable[Sequence[int]]:
    """The blocks of a move, in runs."""
    if move.blocks is UNSET:
        return (range(blocks),)
    plain = cast(tuple[int, ...], move.blocks)
    if str not in map(type, plain) and max(plain) < blocks:
        return (plain,)
    return _ranges(move.blocks, blocks, place)


def _ranges(items: Sequence[int | str], blocks: int, place: Place) -> Iterator[range]:
    for index, item in enumerate(items):
        run = range(item, item + 1) if isinstance(item, int) else _range(item)
        if run is None:
            raise Fault(
                f"{excerpt(str(item))!r} is not a range that ends on its last block, such as "
                "'0..7', '1..9 by 2' or '7..0 by -1'",
                (*place, "blocks", index),
            )
        if run[0] >= blocks or run[-1] >= blocks:
            cause = f"block {max(run[0], run[-1])} is outside 0 to {blocks - 1}"
            raise Fault(cause, (*place, "blocks", index))
        yield run


@lru_cache(1 << 12)
def _range(text: str) -> range | None:
    if not (match := _RANGE.fullmatch(text)):
        return None
    first, last, stride = int(match[1]), int(match[2]), int(match[3] or 1)
    run = range(first, last + stride, stride)
    return run if run and run[-1] == last else None


def _lane(record: LaneRecord, size: list[int], ranks: int, index: int) -> Lane:
    if not _SHARE.fullmatch(record.share):
        cause = f"a share is a positive fraction such as '1/3', not {excerpt(record.share)!r}"
        raise Fault(cause, ("lanes", index, "share"))
    symmetry = None
    if record.symmetry is not None:
        with _at("lanes", index, "symmetry"):
            kinds = tuple(map(Kind, record.symmetry.kinds))
            symmetry = Symmetry(tuple(record.symmetry.sides), kinds)
    moves = list(chain.from_iterable(record.steps))
    source_lists: dict[tuple[int, ...], int] = {}
    source = [source_lists.setdefault(move.source, len(source_lists)) for move in moves]
    runs = (run for move in moves for run in _runs(move, record.blocks))
    block_ids = np.fromiter(chain.from_iterable(runs), np.int64, sum(size))
    block_ids.flags.writeable = False  # Or the lane would copy it.
    step_sizes = np.array([len(step) for step in record.steps], np.int64)
    with _at("lanes", index):
        return Lane(
            ranks=ranks,
            blocks=record.blocks,
            steps=len(record.steps),
            symmetry=symmetry,
            source_lists=tuple(source_lists),
            step=np.repeat(np.arange(len(record.steps)), step_sizes),
            sender=np.array([move.sender or 0 for move in moves]),
            receiver=np.array([move.to for move in moves]),
            source=np.array(source),
            target=np.array([move.target for move in moves]),
            reduce=np.array([move.op == "reduce" for move in moves]),
            size=np.array(size),
            block_ids=block_ids,
            share=Fraction(record.share),
        )
