"""Playing a schedule on one number a rank, and recording all that is sent and held.

Every block of a rank's input holds that rank's number. In scatter, where only the root has an
input, block b holds number b. Unlike the verifier, a trace goes on after a fault.

The record is plain lists and dicts, ready for JSON. A *holding* is a `value`, the `blocks` of one
`lane` that have it, and `contains`, which lists the ranks whose inputs make it up.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from tercet.proof import faults
from tercet.proof.trips import buffers_of
from tercet.schedules.collectives import (
    MOVING,
    Collective,
    contributors,
    input_blocks,
    result_blocks,
    suggest,
)
from tercet.schedules.compose import expand
from tercet.schedules.model import INPUT, OUTPUT, Lane, Schedule
from tercet.schedules.shapes import format_shape

MAX_RANKS = 32
MAX_ENTRIES = 2_000_000  # Blocks held or moved, over all ranks and steps.

Number = int | float
Record = dict[str, Any]

_OPS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": min,
    "max": max,
}


class _Value(NamedTuple):
    number: Number
    ranks: frozenset[int]
    twice: frozenset[int] = frozenset()


def parse_values(text: str) -> list[Number]:
    """The numbers of a comma list: all integers, or else all floats, as in a NumPy array."""
    values: list[Number] = []
    for rank, word in enumerate(text.split(",")):
        try:
            value: Number = int(word) if word.strip().lstrip("+-").isdecimal() else float(word)
        except ValueError:
            raise ValueError(
                f"the value for rank {rank} is {word.strip()!r}, which is not a number. "
                "Write one number a rank, as in 12,18,9,21."
            ) from None
        if not _fits(value):
            raise ValueError(
                f"the value for rank {rank} is {word.strip()!r}, "
                "which is neither an int64 nor a finite float64"
            )
        values.append(value)
    return values if all(isinstance(v, int) for v in values) else [float(v) for v in values]


def _fits(number: Number) -> bool:
    return -(2**63) <= number < 2**63 if isinstance(number, int) else math.isfinite(number)


def check_ranks(ranks: int) -> None:
    if ranks > MAX_RANKS:
        raise ValueError(f"a trace shows at most {MAX_RANKS} ranks, not {ranks}")


def trace_schedule(schedule: Schedule, values: Sequence[Number], op: str | None = None) -> Record:
    """What each rank starts with, sends and holds in each step, and ends with."""
    collective, n = schedule.collective, schedule.ranks
    check_ranks(n)
    _check_length(schedule)
    if len(values) != n:
        raise ValueError(
            f"{format_shape(schedule.shape)} needs {n} values, one a rank, not {len(values)}"
        )
    if collective in MOVING or collective == Collective.BARRIER:
        if op is not None:
            raise ValueError(f"{collective} combines no values, so it takes no op, not {op!r}")
    elif op is None:
        op = "sum"
    elif op not in _OPS:
        raise ValueError(f"cannot trace the op {op!r}. {suggest(op, _OPS)}")

    players = [_Player(collective, i, lane, values, op) for i, lane in enumerate(schedule.lanes)]
    inputs = [holding for player in players for holding in player.holdings()]
    steps = []
    for step in range(schedule.steps):
        sends = [send for player in players for send in player.play(step)]
        holds = [holding for player in players for holding in player.holdings()]
        errors = [error for player in players for error in player.errors]
        steps.append({"step": step, "sends": sends, "holds": holds, "errors": errors})
    outputs = [holding for player in players for holding in player.results()]
    return {
        "collective": collective.value,
        "algorithm": schedule.name,
        "topology": format_shape(schedule.shape),
        "ranks": n,
        "op": op,
        "values": list(values),
        "lanes": [{"share": float(lane.share), "blocks": lane.blocks} for lane in schedule.lanes],
        "inputs": inputs,
        "steps": steps,
        "outputs": outputs,
        "correct": not any(step["errors"] for step in steps)
        and all(holding["correct"] for holding in outputs),
    }


def _check_length(schedule: Schedule) -> None:
    n, entries = schedule.ranks, 0
    for lane in schedule.lanes:
        held = n if schedule.collective == Collective.ALLTOALL else lane.blocks
        entries += n * held * (len(buffers_of(lane)) - 1) * (schedule.steps + 1)
        entries += len(lane.block_ids) * (1 if lane.symmetry is None else n)
    if entries > MAX_ENTRIES:
        raise ValueError(
            f"a trace of {schedule.name!r} would list up to {entries} blocks; "
            f"the limit is {MAX_ENTRIES}"
        )


class _Player:
    """The state of one lane on all ranks."""

    def __init__(
        self,
        collective: Collective,
        index: int,
        lane: Lane,
        values: Sequence[Number],
        op: str | None,
    ) -> None:
        self._collective, self._index, self._lane, self._op = collective, index, expand(lane), op
        self._state: dict[tuple[int, int, int], _Value] = {}  # By rank, buffer and block.
        self._written: set[tuple[int, int, int]] = set()
        self._passed_on: set[tuple[int, int, int]] = set()
        self.errors: list[str] = []  # Those of the last step.
        for rank in range(lane.ranks):
            for block in input_blocks(collective, lane.ranks, rank, lane.blocks):
                number = values[block if collective == Collective.SCATTER else rank]
                for buffer in (INPUT, OUTPUT):
                    self._state[rank, buffer, block] = _Value(number, frozenset({rank}))

    def play(self, step: int) -> list[Record]:
        """Apply the moves of a step, and return them."""
        lane, before = self._lane, dict(self._state)
        self._written, self.errors = set(), []
        per_block = lane.ranks if self._collective == Collective.ALLTOALL else lane.blocks
        sends = []
        for move in range(*lane.step.searchsorted([step, step + 1])):
            sender, receiver = int(lane.sender[move]), int(lane.receiver[move])
            target, adds = int(lane.target[move]), bool(lane.reduce[move])
            sources = lane.source_lists[lane.source[move]]
            carried: list[tuple[int, _Value | None]] = []
            for block in lane.block_ids[lane.offsets[move] : lane.offsets[move + 1]].tolist():
                keys = [(sender, buffer, block) for buffer in sources]
                if absent := [key[1] for key in keys if key not in before]:
                    fault = faults.absent(self._index, step, sender, block, absent[0])
                    self.errors.append(str(fault))
                    carried.append((block, None))
                    continue
                if self._collective in MOVING and (adds or len(sources) > 1):
                    place = (self._index, step, receiver if adds else sender, block)
                    self.errors.append(str(faults.no_operation(*place, self._collective)))
                value = reduce(self._combine, [before[key] for key in keys])
                carried.append((block, value))
                self._write(step, (receiver, target, block), value, adds)
                if self._collective == Collective.ALLTOALL and block % lane.ranks != sender:
                    self._passed_on.update(keys)
            sends.append(
                {
                    "lane": self._index,
                    "rank": sender,
                    "to": receiver,
                    "buffer": target,
                    "reduce": adds,
                    "share": float(lane.share * len(carried) / per_block),
                    "parts": [self._describe(*group) for group in _grouped(carried)],
                }
            )
        self._passed_on -= self._written
        return sends

    def _write(self, step: int, key: tuple[int, int, int], value: _Value, adds: bool) -> None:
        rank, buffer, block = key
        place = (self._index, step, rank, block, buffer)
        if adds and key in self._state:
            value = self._combine(self._state[key], value)
        elif adds:
            self.errors.append(str(faults.nothing_to_add_to(*place)))
        elif key in self._written:
            self.errors.append(str(faults.conflict(*place)))
        self._state[key] = value
        self._written.add(key)

    def _combine(self, a: _Value, b: _Value) -> _Value:
        if self._collective == Collective.BARRIER:  # Hearing from a rank twice is no fault.
            return _Value(0, a.ranks | b.ranks)
        op = self._op or "sum"  # Only a wrong schedule adds in a collective that has no op.
        number = _OPS[op](a.number, b.number)
        if not _fits(number):
            kind = "int64; write the values as floats" if isinstance(number, int) else "float64"
            raise ValueError(f"the {op} of {a.number} and {b.number} overflows {kind}")
        return _Value(number, a.ranks | b.ranks, a.twice | b.twice | (a.ranks & b.ranks))

    def holdings(self) -> list[Record]:
        """What is in OUTPUT and scratch, but for alltoall's blocks that have been passed on."""
        groups: dict[tuple[int, int, _Value, bool], list[int]] = {}
        for key in sorted(self._state.keys() - self._passed_on):
            rank, buffer, block = key
            if buffer != INPUT:
                group = (rank, buffer, self._state[key], key in self._written)
                groups.setdefault(group, []).append(block)
        return [
            {"lane": self._index, "rank": rank, "buffer": buffer, "new": new}
            | self._describe(value, blocks)
            for (rank, buffer, value, new), blocks in groups.items()
        ]

    def results(self) -> list[Record]:
        """The blocks that each rank must end with, each judged by whose inputs it contains."""
        n, results = self._lane.ranks, []
        for rank in range(n):
            groups: dict[tuple[_Value | None, range], list[int]] = {}
            for block in result_blocks(self._collective, n, rank, self._lane.blocks):
                wanted = contributors(self._collective, n, rank, block)
                group = (self._state.get((rank, OUTPUT, block)), wanted)
                groups.setdefault(group, []).append(block)
            for (value, wanted), blocks in groups.items():
                result: Record = {"lane": self._index, "rank": rank} | self._describe(value, blocks)
                result["missing"] = [r for r in wanted if r not in result["contains"]]
                result["extra"] = [r for r in result["contains"] if r not in wanted]
                result["correct"] = not (result["missing"] or result["extra"] or result["twice"])
                results.append(result)
        return results

    def _describe(self, value: _Value | None, blocks: list[int]) -> Record:
        if value is None:
            return {"blocks": blocks, "value": None, "contains": [], "twice": []}
        return {
            "blocks": blocks,
            "value": None if self._collective == Collective.BARRIER else value.number,
            "contains": sorted(value.ranks),
            "twice": sorted(value.twice),
        }


def _grouped(
    carried: Iterable[tuple[int, _Value | None]],
) -> Iterable[tuple[_Value | None, list[int]]]:
    groups: dict[_Value | None, list[int]] = {}
    for block, value in sorted(carried, key=operator.itemgetter(0)):
        groups.setdefault(value, []).append(block)
    return groups.items()
