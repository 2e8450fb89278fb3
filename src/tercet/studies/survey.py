"""All that the HTML report shows of some simulations: their times, link loads and circuits.

Loads are in proportion to the size, so they are recorded for one byte, once for each schedule and
set of circuits. That record is a *view*. Its *frames* are the steps, with equal neighbours merged.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tercet._units import format_bandwidth, format_size, format_time
from tercet.networks.circuits import Circuits, Wiring
from tercet.networks.links import Floats
from tercet.networks.network import Network
from tercet.schedules.model import Schedule
from tercet.simulation.analytic import distinct_steps, step_costs
from tercet.simulation.traffic import Traffic, traffic
from tercet.studies.drawings import Drawing, drawing, run_lengths
from tercet.studies.simulating import NS_PER_US
from tercet.studies.sweeps import Progress, Run

Record = dict[str, Any]

# A view with more frames than its share of the page's loads keeps an evenly spaced sample.
_PAGE_LOADS = 1_000_000
_FEWEST_FRAMES, _MOST_FRAMES, _MOST_FRAMES_OF_A_PART = 8, 256, 32
_PROFILE_LEVELS = 24


def survey(
    runs: Sequence[Run], notes: Sequence[str] = (), progress: Progress = lambda stage, done: None
) -> Record:
    """Plain data for `report.page`. Rows name their network and view, and frames their drawing."""
    networks: dict[Network, int] = {}
    views: dict[tuple[Schedule, Network, Circuits], int] = {}
    rows = []
    for run in runs:
        simulator, result = run.simulator, run.result
        assert result is not None
        network, size = simulator.network, result.size_bytes
        key = simulator.schedule, network, simulator.circuits(size) or Circuits()
        timing = simulator.timing(size)
        parts = timing.delay, timing.distance, timing.transmission
        rows.append(
            {
                "network": networks.setdefault(network, len(networks)),
                "view": views.setdefault(key, len(views)),
                "algorithm": result.algorithm,
                "size": float(size),
                "size_text": format_size(size),
                "time": result.time_us * NS_PER_US,
                "bound": result.lower_bound_us * NS_PER_US,
                "parts": [*parts, timing.rewiring, timing.arithmetic],
                "steps": result.steps,
            }
        )
    drawings = _Drawings()
    records = []
    for index, (schedule, network, circuits) in enumerate(views):
        progress("drawing", index / len(views))
        records.append(_view(schedule, network, circuits, drawings, _PAGE_LOADS // len(views)))
    first = runs[0].simulator
    return {
        "collective": first.schedule.collective.value,
        "model": first.model,
        "networks": [_network(network) for network in networks],
        "notes": list(notes),
        "rows": rows,
        "views": records,
        "drawings": drawings.records,
    }


class _Drawings:
    """One for each network and wiring, however many views use it."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self._known: dict[Network, tuple[int, Drawing]] = {}

    def of(self, network: Network) -> tuple[int, Drawing]:
        if network not in self._known:
            made = drawing(network)
            # The key is a copy without cached links, of which there may be thousands of sets.
            self._known[network._copy()] = len(self.records), made
            self.records.append(made.record)
            return len(self.records) - 1, made
        return self._known[network]


def _network(network: Network) -> Record:
    facts = [
        f"{network.ranks} rank{'s' * (network.ranks != 1)}",
        format_bandwidth(network.bandwidth),
        f"{format_time(network.hop_latency)} a hop",
        f"{format_time(network.step_delay)} a step",
    ]
    if network.kind == "graph":
        facts[1:3] = [f"{facts[1]} and {facts[2]} where a link has none of its own"]
    if network.kind == "optical":
        facts += [f"{format_time(network.reconfig_delay)} a rewiring"]
        facts += ["one way"] * network.one_way
    if network.reduction_rate:
        facts.append(f"reducing at {format_bandwidth(network.reduction_rate)}")
    facts += ["some links slow or down"] * bool(network._faults)
    return {
        "topology": network.topology,
        "kind": network.kind,
        "ranks": network.ranks,
        "reconfig_delay": network.reconfig_delay,
        "facts": facts,
    }


def _view(
    schedule: Schedule, network: Network, circuits: Circuits, drawings: _Drawings, budget: int
) -> Record:
    messages = traffic(schedule)
    spans = _equal_steps(messages, circuits)
    _, plain = drawings.of(network)
    most = _MOST_FRAMES if plain.record["whole"] else _MOST_FRAMES_OF_A_PART
    most = min(most, max(_FEWEST_FRAMES, budget // max(1, len(plain.links))))
    kept = np.linspace(0, len(spans) - 1, min(most, len(spans))).round().astype(int).tolist()
    wired: dict[Wiring, Network] = {}
    frames = []
    for first, last in (spans[index] for index in kept):
        wiring = circuits.wiring_at(first)
        if wiring not in wired:
            wired = {wiring: network._wired(wiring)}
        frame = _frame(messages, wired[wiring], first, drawings)
        frames.append({"first": first, "last": last} | frame)
    return {
        "frames": frames,
        "sampled": len(kept) < len(spans),
        "circuits": [
            [run.first_step, run.wiring.stride, int(run.wiring.matching), int(run.rewire)]
            for run in circuits.runs
        ],
    }


def _equal_steps(messages: Traffic, circuits: Circuits) -> list[tuple[int, int]]:
    """The first and last of each stretch of steps with the same messages and wiring."""
    if not messages.steps:
        return []
    _, kind = distinct_steps(messages, np.arange(messages.steps))
    changes = np.flatnonzero(np.diff(kind)) + 1
    starts = sorted({*changes.tolist(), *(run.first_step for run in circuits.runs)})
    return [(a, b - 1) for a, b in zip(starts, [*starts[1:], messages.steps], strict=True)]


def _frame(messages: Traffic, network: Network, step: int, drawings: _Drawings) -> Record:
    costs = step_costs(messages, network, [step])
    number, drawn = drawings.of(network)
    busy = _rounded(costs.link_time)
    levels, level = np.unique(busy[drawn.links], return_inverse=True)
    terms = costs.delay, costs.distance, costs.transmission, costs.arithmetic
    return {
        "drawing": number,
        "costs": [float(term[0]) for term in terms],
        "levels": levels.tolist(),  # How long a link is busy, for each byte of the size.
        "level": run_lengths(level),
        "used": int(np.count_nonzero(busy)),
        "mean": float(costs.link_time.mean()) if len(busy) else 0.0,
        "profile": _profile(busy),
    }


def _rounded(values: Floats) -> Floats:
    """To seven digits, so that loads which differ by rounding alone are one level."""
    values = np.where(values > values.max(initial=0) * 1e-12, values, 0)
    distinct, which = np.unique(values, return_inverse=True)
    return np.array([float(f"{value:.7g}") for value in distinct.tolist()])[which]


def _profile(busy: Floats) -> list[tuple[float, int]]:
    """Of all links, drawn or not, busiest first: a load, and how many links have about that."""
    values, counts = np.unique(busy, return_counts=True)
    if len(values) > _PROFILE_LEVELS:
        band = np.ceil(values / values[-1] * _PROFILE_LEVELS)
        starts = np.flatnonzero(np.diff(band, prepend=-1))
        values, counts = np.maximum.reduceat(values, starts), np.add.reduceat(counts, starts)
    return list(zip(values[::-1].tolist(), counts[::-1].tolist(), strict=True))
