"""Many simulations at once: over networks, sizes and algorithms, on all cores."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tercet._errors import ScheduleError
from tercet.algorithms import registry
from tercet.networks.network import Network
from tercet.planning.bridge import halving_doubling
from tercet.schedules.collectives import Collective
from tercet.studies.entrants import R_HD, Entrant, build_on, has_machines
from tercet.studies.simulating import NS_PER_US, Simulation, Simulator, prove_if_foreign
from tercet.studies.workers import Job, Tick, run_jobs

Progress = Callable[[str, float], None]  # Told the stage, and the fraction of it that is done.

_TIE = 1e-9  # Times that differ by rounding alone share the win.


@dataclass(eq=False)
class Run:
    """One simulation to do. It keeps `result` None only if it is skipped."""

    simulator: Simulator
    size: int
    result: Simulation | None = None

    @property
    def link_bound_us(self) -> float:
        """The busiest link's bytes over its bandwidth. No model finishes this run sooner."""
        return self.simulator.timing(self.size).link_bound / NS_PER_US

    @property
    def analytic_us(self) -> float:
        return self.simulator.timing(self.size).time / NS_PER_US


def run_sweep(
    collective: Collective,
    entrants: Sequence[Entrant],
    networks: Sequence[Network],
    sizes: Sequence[int],
    model: str = "analytic",
    progress: Progress = lambda stage, fraction: None,
) -> tuple[list[Run], list[str]]:
    """A run for each network, size and entrant, and a note for each entrant that was left out."""
    for network in networks:
        model = network._check_model(model)
    for entrant in entrants:
        if entrant.schedule is not None:
            _prove_file(entrant, networks)
    pairs = [
        (network, entrant)
        for network in networks
        for entrant in entrants
        if has_machines(network) or not entrant.needs_machines
    ]
    outcomes: list[list[Run] | str] = [""] * len(pairs)

    def enter(index: int, tick: Tick) -> Iterable[Job]:
        network, entrant = pairs[index]
        outcomes[index] = _prepare(collective, entrant, network, sizes, model, tick)
        return ()

    jobs = [Job(partial(enter, index), network.ranks) for index, (network, _) in enumerate(pairs)]
    run_jobs(jobs, progress=partial(progress, "routing"))
    runs = [run for outcome in outcomes if isinstance(outcome, list) for run in outcome]
    notes = [outcome for outcome in outcomes if isinstance(outcome, str)]
    if not runs:
        raise ValueError(f"no algorithm could be timed; {notes[0]}")
    race([[run] for run in runs], partial(progress, "simulating"))
    return runs, notes


def sweep_rows(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """`best` marks the fastest rows of each network and size."""
    groups: defaultdict[tuple[str, int], list[Simulation]] = defaultdict(list)
    for run in runs:
        assert run.result is not None
        groups[run.result.topology, run.size].append(run.result)
    rows = []
    for results in groups.values():
        least = min(result.time_us for result in results)
        rows += [each.as_dict() | {"best": each.time_us <= least * (1 + _TIE)} for each in results]
    return rows


def link_rows(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """A row for each run and directed link."""
    rows = []
    for run in runs:
        assert run.result is not None
        network = run.simulator.network
        head = {
            key: getattr(run.result, key)
            for key in ("topology", "ranks", "algorithm", "size_bytes")
        }
        names = network._graph.names if network._graph else range(network._links.nodes)
        for link, name in zip(run.result.link_loads(), network._classes, strict=True):
            ends = {"source": names[link.source], "target": names[link.target], "class": name}
            rows.append(head | ends | {"bytes": link.bytes, "busy_us": link.busy_us})
    return rows


def _prove_file(entrant: Entrant, networks: Sequence[Network]) -> None:
    assert entrant.schedule is not None
    for network in networks:
        if network.ranks != entrant.schedule.ranks:
            raise ValueError(
                f"{entrant.path} is a schedule for {entrant.schedule.ranks} ranks, "
                f"but {network.topology} has {network.ranks}"
            )
    try:
        prove_if_foreign(entrant.schedule)
    except ScheduleError as error:
        raise ScheduleError(f"{entrant.path} is wrong, so it was not timed: {error}") from error


def _prepare(
    collective: Collective,
    entrant: Entrant,
    network: Network,
    sizes: Sequence[int],
    model: str,
    tick: Tick,
) -> list[Run] | str:
    """The entrant's runs on this network, routed; or why it is left out, if it may be."""
    try:
        schedule = entrant.schedule
        if schedule is None and entrant.name == R_HD:
            schedule = halving_doubling(collective, network.ranks)
        elif schedule is None:
            schedule = build_on(collective, entrant.name, network)
            if not registry.is_built_in(collective, entrant.name):
                prove_if_foreign(schedule)
        simulator = Simulator(schedule, network, model, entrant.name)
        for index, size in enumerate(sizes):
            tick(index / len(sizes))
            simulator.timing(size)
    except (ValueError, ScheduleError) as error:
        if not entrant.optional:
            raise
        return f"left out {entrant.name} on {network.topology}: {error}"
    return [Run(simulator, size) for size in sizes]


def race(
    contests: Iterable[Sequence[Run]], progress: Callable[[float], None] | None = None
) -> None:
    """Give the runs their results, where only the fastest of each contest counts.

    The run that the analytic model favours goes first. Another is skipped if its busiest link
    alone needs longer than the best so far took, as it then cannot win. The analytic time only
    sets the order: it is no bound, because packets overlap steps that it keeps apart.

    Raises ValueError before anything starts if a run that is likely to be needed is past a limit.
    """
    jobs = []
    for contest in contests:
        runs = sorted(contest, key=lambda run: run.analytic_us)
        if runs[0].simulator.model == "analytic":  # Routed already, so there is nothing to save.
            for run in runs:
                run.result = run.simulator.run(run.size)
            continue
        jobs += _next_job(runs, float("inf"))
    run_jobs(jobs, progress=progress)


def _next_job(runs: Sequence[Run], best_us: float) -> list[Job]:
    hopeful = [run for run in runs if run.link_bound_us <= best_us * (1 + _TIE)]
    if not hopeful:
        return []
    first, *rest = hopeful

    def perform(tick: Tick) -> list[Job]:
        first.result = first.simulator.run(first.size, tick)
        return _next_job(rest, min(best_us, first.result.time_us))

    cost = first.simulator.cost(first.size)
    likely = [run for run in rest if run.link_bound_us <= first.analytic_us]
    later = sum(run.simulator.cost(run.size).work for run in likely)
    return [Job(perform, cost.work, cost.memory, later)]
