"""From a Schedule to the text of its file: one move to a line, so that files compare well."""

import json
from collections.abc import Iterator

import numpy as np

from tercet.schedules.model import OUTPUT, Lane, Schedule
from tercet.schedules.schema import FORMAT, VERSION

_SHORTEST_RUN = 4  # Fewer blocks read better one by one.


def lines(schedule: Schedule) -> Iterator[str]:
    yield "{"
    yield f'  "format": "{FORMAT}",'
    yield f'  "version": {VERSION},'
    yield f'  "collective": "{schedule.collective}",'
    yield f'  "name": {json.dumps(schedule.name)},'
    yield f'  "shape": {list(schedule.shape)},'
    yield '  "lanes": ['
    for index, lane in enumerate(schedule.lanes):
        yield "    {"
        yield f'      "share": "{lane.share}",'
        yield f'      "blocks": {lane.blocks},'
        if lane.symmetry is not None:
            symmetry = {"sides": lane.symmetry.sides, "kinds": lane.symmetry.kinds}
            yield f'      "symmetry": {json.dumps(symmetry)},'
        yield '      "steps": ['
        yield from (f"        {line}" for line in _steps(lane))
        yield "      ]"
        yield "    }" + _comma(index, len(schedule.lanes))
    yield "  ]"
    yield "}"


def _comma(index: int, stop: int) -> str:
    return "," if index < stop - 1 else ""


def _steps(lane: Lane) -> Iterator[str]:
    starts = np.searchsorted(lane.step, np.arange(lane.steps + 1)).tolist()
    for step in range(lane.steps):
        start, stop = starts[step : step + 2]
        end = "]" + _comma(step, lane.steps)
        if start == stop:
            yield "[" + end
        for move in range(start, stop):
            yield ("[" if move == start else " ") + _move(lane, move) + (_comma(move, stop) or end)


def _move(lane: Lane, move: int) -> str:
    """A move, without the keys that have their default values."""
    record: dict[str, object] = {"op": "reduce" if lane.reduce[move] else "copy"}
    if lane.symmetry is None:
        record["from"] = int(lane.sender[move])
    record["to"] = int(lane.receiver[move])
    ids = lane.block_ids[lane.offsets[move] : lane.offsets[move + 1]].tolist()
    if len(ids) != lane.blocks or ids != list(range(lane.blocks)):
        record["blocks"] = list(_runs(ids))
    if (source := lane.source_lists[lane.source[move]]) != (OUTPUT,):
        record["source"] = source
    if lane.target[move] != OUTPUT:
        record["target"] = int(lane.target[move])
    return json.dumps(record)


def _runs(ids: list[int]) -> Iterator[int | str]:
    """The ids in their order, with evenly spaced runs as ranges."""
    first = 0
    while first < len(ids):
        last = min(first + 1, len(ids) - 1)
        stride = ids[last] - ids[first]
        while stride and last + 1 < len(ids) and ids[last + 1] - ids[last] == stride:
            last += 1
        if last - first + 1 < _SHORTEST_RUN:
            last = first
            yield ids[first]
        else:
            yield f"{ids[first]}..{ids[last]}" + ("" if stride == 1 else f" by {stride}")
        first = last + 1
