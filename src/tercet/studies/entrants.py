"""Which algorithms a sweep compares: names, families, "all" and schedule files."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from tercet.algorithms import registry
from tercet.formats.loading import load_schedule
from tercet.networks.network import Network
from tercet.schedules.collectives import Collective, parse_collective
from tercet.schedules.model import Schedule

ScheduleFile = tuple[str, Schedule]

R_HD = "r-hd"  # Bridge's baseline, which is in no catalogue and not among "all".


class Entrant(NamedTuple):
    """An algorithm of the catalogue, or the `schedule` from the file at `path`."""

    name: str
    optional: bool = False  # It came with "all", so it may be left out where it cannot serve.
    path: str | None = None
    schedule: Schedule | None = None
    needs_machines: bool = False  # It is left out in silence on a network that has none.


def read_subject(subject: str) -> tuple[Collective, ScheduleFile | None]:
    """The collective of this name, or else that of the schedule file, and the file."""
    try:
        return parse_collective(subject), None
    except ValueError:
        if not _names_a_file(subject):
            raise
    schedule = load_schedule(subject)
    return schedule.collective, (subject, schedule)


def choose_entrants(
    collective: Collective, items: Sequence[str], first: ScheduleFile | None = None
) -> list[Entrant]:
    """In the order given and without repeats. A name of the catalogue wins over a file's."""
    chosen: dict[str, Entrant] = {}
    if first is not None:
        chosen[os.path.realpath(first[0])] = Entrant(first[1].name, False, *first)
    for item in items:
        if item.lower() == "all":
            for name in registry.names(collective):
                chosen.setdefault(name, Entrant(name, optional=True))
            for name in registry.TWO_LEVEL_NAMES:
                if registry.levels(collective, name):
                    chosen.setdefault(name, Entrant(name, optional=True, needs_machines=True))
            continue
        if item.lower() == R_HD:
            chosen[R_HD] = Entrant(R_HD)
            continue
        try:
            chosen.update((name, Entrant(name)) for name in registry.variants(collective, item))
            continue
        except ValueError:
            if not _names_a_file(item):
                raise
        schedule = _load_for(collective, item)
        chosen[os.path.realpath(item)] = Entrant(schedule.name, False, item, schedule)
    # A file goes by its path where its schedule's name would not tell it from another row.
    names = [each.name for each in chosen.values()]
    return [
        each._replace(name=each.path) if each.path and names.count(each.name) > 1 else each
        for each in chosen.values()
    ]


def name_or_schedule(collective: Collective, item: str) -> str | Schedule:
    """One algorithm, as a communicator takes it. A name wins over a file's."""
    if item == "auto" or not _names_a_file(item):
        return item
    try:
        registry.variants(collective, item)
    except ValueError:
        return _load_for(collective, item)
    return item


def _load_for(collective: Collective, path: str) -> Schedule:
    schedule = load_schedule(path)
    if schedule.collective != collective:
        raise ValueError(f"{path} is a schedule for {schedule.collective}, not {collective}")
    return schedule


def _names_a_file(text: str) -> bool:
    return "." in text or os.sep in text or os.path.isfile(text)


def build_on(collective: Collective, name: str, network: Network) -> Schedule:
    shape = network._two_levels if registry.levels(collective, name) else network.shape
    return registry.build(collective, name, shape)


def has_machines(network: Network) -> bool:
    """Whether several ranks share each of several servers or leaves."""
    return 1 < network._machine < network.ranks
