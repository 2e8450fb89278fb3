"""Which schedule a call runs. It depends only on what all ranks sign, so they all agree."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tercet._units import format_time
from tercet.algorithms import registry
from tercet.runtime.compile.proofs import report
from tercet.runtime.compile.slicing import WIDEST_MESSAGE
from tercet.schedules.collectives import SYMMETRIC, Collective
from tercet.schedules.mistakes import not_a_schedule
from tercet.schedules.model import Schedule
from tercet.schedules.shapes import Shape, format_shape
from tercet.schedules.view import widest_exchange

if TYPE_CHECKING:
    from tercet.networks.clusters import Cluster
    from tercet.runtime.compile.contest import Contest
    from tercet.runtime.compile.tuning import Table

Algorithm = str | Schedule

# A family's latency variant sends the whole vector in every step, which pays only up to here.
_LATENCY_BYTES = 8 << 10


@dataclass(frozen=True)
class Explanation:
    """What a call would run, and why."""

    collective: str
    algorithm: str
    ranks: int
    size_bytes: int
    steps: int
    reason: str
    shape: Shape  # The torus that the algorithm was built for.
    # Where the cost model has chosen: its time, and the next best algorithm with its own.
    predicted_seconds: float | None = None
    runner_up: tuple[str, float] | None = None

    def __str__(self) -> str:
        torus = f" as {format_shape(self.shape)}" if len(self.shape) > 1 else ""
        steps = f"{self.steps} step{'' if self.steps == 1 else 's'}"
        return (
            f"{self.collective} of {self.size_bytes} B on {self.ranks} ranks{torus} runs "
            f"{self.algorithm} ({steps}): {self.reason}"
        )


class Placement(NamedTuple):
    """A communicator's shape, and each rank's machine if they are on several."""

    shape: Shape
    machines: tuple[int, ...] = ()
    tuning: "Table | None" = None  # Of this rank's machine.
    cluster: "Cluster | None" = None  # Its hosts are the machines, if it is given.


class Choice(NamedTuple):
    schedule: Schedule
    reason: str
    predicted_seconds: float | None = None
    runner_up: tuple[str, float] | None = None


class _Rule(NamedTuple):
    """A row of the table for "auto". The first row that fits a call wins."""

    algorithm: str
    max_ranks: int | None = None
    max_bytes: int | None = None

    def fits(self, ranks: int, size_bytes: int) -> bool:
        return (self.max_ranks is None or ranks <= self.max_ranks) and (
            self.max_bytes is None or size_bytes <= self.max_bytes
        )

    def __str__(self) -> str:
        ranks = [] if self.max_ranks is None else [f"up to {self.max_ranks} ranks"]
        size = [] if self.max_bytes is None else [f"up to {self.max_bytes} B"]
        return " and ".join(ranks + size) or "all that no earlier row covers"


def build(collective: Collective, name: str, shape: Shape) -> Schedule:
    """The schedule of a full name, for a communicator of this shape.

    Rotating the ranks to a root would tear a torus's neighbours apart, and a scan follows rank
    order, so those collectives see a ring. Sides of 1 carry no traffic, and are left out.
    """
    sides = tuple(side for side in shape if side > 1) if collective in SYMMETRIC else ()
    return registry.build(collective, name, sides or (prod(shape),))


def label(algorithm: Algorithm) -> str | None:
    """What the ranks sign, and errors show."""
    if isinstance(algorithm, Schedule):
        return f"{algorithm.name[:80]}#{algorithm.digest[:8]}"
    return None if algorithm == "auto" else algorithm


def check_algorithm(
    collective: Collective, placement: Placement, root: int, algorithm: object
) -> Algorithm:
    """Returns `algorithm` or the schedule that it stands for, if that can run this collective."""
    shape, ranks = placement.shape, prod(placement.shape)
    algorithm = _resolve_two_level(collective, placement, root, algorithm)
    if isinstance(algorithm, Schedule):
        if (algorithm.collective, algorithm.ranks) != (collective, ranks):
            raise ValueError(
                f"the schedule {algorithm.name!r} is for {algorithm.collective} on "
                f"{algorithm.ranks} ranks, but this is {collective} on {ranks}"
            )
        report(algorithm)  # Proves it, or raises.
    elif not isinstance(algorithm, str):
        given = not_a_schedule(algorithm)
        raise TypeError(f"algorithm must be 'auto', a name or a Schedule, not {given}")
    elif registry.is_built_in(collective, algorithm):
        for name in registry.variants(collective, algorithm):
            build(collective, name, shape)
    elif algorithm != "auto":
        return _prove_registered(collective, shape, algorithm)
    return algorithm


def _prove_registered(collective: Collective, shape: Shape, algorithm: str) -> Algorithm:
    """A user's algorithm is proved before it runs, and from then on keeps its meaning."""
    from tercet.algorithms.registration import mark_in_use  # Kept off the start-up path.

    try:
        names = registry.variants(collective, algorithm)
    except ValueError as error:
        error.add_note("An algorithm of your own must be registered in each rank's process.")
        raise
    schedules = [build(collective, name, shape) for name in names]
    for schedule in schedules:
        report(schedule)  # Proves it, or raises.
    for schedule in schedules:
        mark_in_use(schedule)
    # As a schedule, so that a mismatch shows digests: ranks may mean different things by a name.
    return schedules[0] if len(schedules) == 1 else algorithm


def choose(
    collective: Collective,
    placement: Placement,
    size_bytes: int,
    root: int,
    algorithm: Algorithm,
    exact: bool,
) -> Choice:
    """The schedule for a call. It is `exact` if the order of combining changes no bit."""
    if algorithm == "auto" and placement.machines:
        return _choose_across(_contest(collective, placement, root, exact), size_bytes)
    table, (ranks, *other_sides) = placement.tuning, placement.shape
    is_tuned = algorithm == "auto" and not other_sides
    if table and is_tuned and (rule := table.find(collective, ranks, size_bytes)):
        schedule = build(collective, rule.algorithm, placement.shape)
        if exact or report(schedule).identical_bits:
            sizes = f"{rule.min_bytes} to {rule.max_bytes} B"
            return Choice(schedule, f"the tuning table {table.path} picks it for {sizes}")
    return choose_on(collective, placement.shape, size_bytes, algorithm, exact)


def same_choice(
    collective: Collective,
    placement: Placement,
    size_bytes: int,
    root: int,
    given: object,
    exact: bool,
) -> tuple[int, int]:
    """The sizes round this one between which no rule of `choose` begins or ends."""
    ends = [-1, 2**64 - 1, _LATENCY_BYTES]
    if given == "auto" and placement.machines:
        ends += _contest(collective, placement, root, exact).ends
    ends += [rule.max_bytes for rule in _auto_table()[collective] if rule.max_bytes is not None]
    for rule in placement.tuning.rules if placement.tuning else ():
        ends += [rule.min_bytes - 1, rule.max_bytes] * (rule.collective == collective)
    return max(e for e in ends if e < size_bytes) + 1, min(e for e in ends if e >= size_bytes)


def rules_for(collective: Collective, ranks: int) -> list[_Rule]:
    """The rows of the built-in table for this rank count, from the shortest sizes up."""
    rules = [rule for rule in _auto_table()[collective] if rule.fits(ranks, 0)]
    return [rule for rule in rules if rule.max_ranks == rules[0].max_ranks]


def choose_on(
    collective: Collective, shape: Shape, size_bytes: int, algorithm: Algorithm, exact: bool
) -> Choice:
    """The same on one machine, with no tuning table."""
    if isinstance(algorithm, Schedule):
        return Choice(algorithm, "the call asks for this schedule")
    if algorithm == "auto":
        ranks = prod(shape)
        rules = rules_for(collective, ranks)
        # The last rows were priced for fewer ranks, and a message may have outgrown the staging.
        for rule in sorted(rules, key=lambda rule: not rule.fits(ranks, size_bytes)):
            schedule = build(collective, rule.algorithm, shape)
            if ranks <= WIDEST_MESSAGE or widest_exchange(schedule) <= WIDEST_MESSAGE:
                break
        return Choice(schedule, f"the built-in table picks it for {rule}")
    names = registry.variants(collective, algorithm)
    first, last = (build(collective, names[end], shape) for end in (0, -1))
    if len(names) == 1:
        return Choice(first, "the call names it")
    if size_bytes > _LATENCY_BYTES:
        return Choice(last, f"it is the variant of {algorithm} for more than {_LATENCY_BYTES} B")
    if exact or report(first).identical_bits:
        return Choice(first, f"it is the variant of {algorithm} for up to {_LATENCY_BYTES} B")
    return Choice(last, f"{first.name} would give the ranks different bits")


def _choose_across(contest: "Contest", size_bytes: int) -> Choice:
    (best, seconds), *others = contest.ranking(size_bytes)
    runner_up = next(((each.name, time) for each, time in others), None)
    reason = f"the cost model predicts {format_time(1e9 * seconds)} on {contest.cluster}"
    if runner_up:
        reason += f", and {format_time(1e9 * runner_up[1])} for {runner_up[0]}"
    return Choice(best, reason, seconds, runner_up)


def with_forecast(choice: Choice, size_bytes: int, exact: bool) -> Choice:
    """Adds the model's times to a choice on one machine, where a table spares the pricing."""
    from tercet.runtime.compile.contest import contest, priced

    chosen, hosts = choice.schedule, (0,) * choice.schedule.ranks
    ranking = contest(chosen.collective, hosts, None, exact).ranking(size_bytes)
    others = ((each.name, time) for each, time in ranking if each.name != chosen.name)
    seconds = next((each.seconds(size_bytes) for each in priced([chosen], hosts, None)), None)
    return choice._replace(predicted_seconds=seconds, runner_up=next(others, None))


def _contest(collective: Collective, placement: Placement, root: int, exact: bool) -> "Contest":
    from tercet.runtime.compile.contest import contest  # Kept off the start-up path.

    return contest(collective, _from_root(placement.machines, root), placement.cluster, exact)


def _from_root(machines: Sequence[int], root: int) -> tuple[int, ...]:
    """A schedule's root is rank 0."""
    return (*machines[root:], *machines[:root])


def _resolve_two_level(
    collective: Collective, placement: Placement, root: int, algorithm: object
) -> object:
    """The schedule, if `algorithm` names one that depends on where the ranks are."""
    if not isinstance(algorithm, str) or not (levels := registry.levels(collective, algorithm)):
        return algorithm
    if len(set(placement.machines)) in (0, len(placement.machines)):
        raise ValueError(
            f"{algorithm} has no {collective} here. It needs ranks on several machines, with more "
            "than one on some machine."
        )
    from tercet.runtime.compile.contest import place  # Kept off the start-up path.

    hosts = _from_root(placement.machines, root)
    schedule = place(collective, algorithm, hosts, placement.cluster)
    if not registry.is_built_in(collective, algorithm):
        from tercet.algorithms.registration import mark_in_use

        report(schedule)  # Proves it, or raises.
        mark_in_use(place(collective, levels[1], tuple(dict.fromkeys(hosts)), placement.cluster))
    return schedule


@cache
def _auto_table() -> dict[Collective, list[_Rule]]:
    """Every algorithm in it gives all ranks the same bits, at every rank count and shape."""
    rules = json.loads(Path(__file__).with_name("auto.json").read_text("utf-8"))
    return {Collective(name): [_Rule(**row) for row in rows] for name, rows in rules.items()}
