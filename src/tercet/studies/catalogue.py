"""The costs and guarantees of every algorithm on one shape, computed from its schedule."""

from typing import Any

from tercet._errors import ScheduleError
from tercet.algorithms import registry
from tercet.proof import costs
from tercet.proof.verifier import examine
from tercet.schedules.collectives import Collective, parse_collective
from tercet.schedules.shapes import Shape, format_shape

_COMPUTED = ("correct", "steps", "volume", "max_messages_per_step", "identical_bits", "rank_order")


def list_algorithms(collective: str | None, shape: Shape) -> list[dict[str, Any]]:
    """A row for each algorithm of `collective`, or of all collectives.

    What could not be computed is None, and `problem` says why.
    """
    collectives = list(Collective) if collective is None else [parse_collective(collective)]
    return [
        _row(each, name, shape)
        for each in collectives
        for name in (*registry.names(each), *registry.composed_names(each, shape))
    ]


def _row(collective: Collective, name: str, shape: Shape) -> dict[str, Any]:
    row: dict[str, Any] = {
        "collective": collective.value,
        "algorithm": name,
        "topology": format_shape(shape),
        **dict.fromkeys(_COMPUTED),
        "summary": "",
        "restrictions": [],
        "folds": "",
        "problem": None,
    }
    # One algorithm that cannot be built or proved must not hide the others.
    try:
        entry = registry.lookup(collective, name)
        row["summary"], row["folds"] = entry.summary, entry.folds
        row["restrictions"] = [each.text for each in entry.restrictions]
        schedule = registry.build(collective, name, shape)
        row["steps"], row["volume"] = schedule.steps, float(costs.volume(schedule))
        row["max_messages_per_step"] = costs.max_messages_per_step(schedule)
        report = examine(schedule)
    except (ValueError, ScheduleError) as error:
        return row | {"problem": str(error)}
    row.update((key, getattr(report, key)) for key in _COMPUTED)
    if report.errors:
        row["problem"] = f"{collective} algorithm {name!r} is wrong: {report.errors[0]}"
    return row
