"""The analytic model. A step costs

    step delay + latency of the longest route + the longest that one link is busy

and step k of all lanes runs together. Only the last term grows with the size, and in proportion,
so a schedule is analysed once and then timed at any size. Times are in nanoseconds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tercet.networks.circuits import Circuits, Wiring
from tercet.networks.links import Floats
from tercet.networks.network import Network
from tercet.schedules.model import Schedule
from tercet.schedules.symmetry import Ints
from tercet.simulation.loads import Loads, loads_for, spread_hops
from tercet.simulation.slices import Pipeline
from tercet.simulation.traffic import LaneTraffic, Traffic, traffic

MAX_WORK = 1 << 33  # Hops to walk, after all shortcuts. That is several minutes.
_SPREAD_HOP = 4  # What one of those costs, in plain hops.
_BATCH = 1 << 20  # Hops or link loads held at once, which bounds the memory.


@dataclass(frozen=True, eq=False)
class StepCosts:
    """One entry for each step. A step without messages costs nothing."""

    delay: Floats
    distance: Floats
    transmission: Floats  # Per byte of the size, as are the next two.
    arithmetic: Floats
    link_time: Floats  # For each link instead: how long it is busy over all these steps.

    def times(self, size: float) -> Floats:
        return self.delay + self.distance + size * (self.transmission + self.arithmetic)


@dataclass(frozen=True)
class BusiestLink:
    """The link that is busy for longest over the whole schedule."""

    source: int
    target: int
    bytes: float
    busy: float  # Its bytes over its bandwidth.


@dataclass(frozen=True)
class Timing:
    delay: float
    distance: float
    transmission: float
    rewiring: float
    arithmetic: float
    busiest_link: BusiestLink | None  # None if no byte is sent.

    @property
    def time(self) -> float:
        return self.delay + self.distance + self.transmission + self.rewiring + self.arithmetic

    @property
    def link_bound(self) -> float:
        """No model runs this schedule faster. The packet model can beat `time`, but not this."""
        return self.busiest_link.busy if self.busiest_link else 0.0


@dataclass(frozen=True, eq=False)
class Analysis:
    """All that does not depend on the size."""

    steps: StepCosts
    reconfigure_before: tuple[int, ...]
    per_byte: Timing  # At a size of one byte.
    pipeline: Pipeline | None  # With a slice size.

    def at(self, size: float) -> Timing:
        if not 0 <= size < 2**100:
            raise ValueError(f"the size {size!r} must be from 0 to 2^100 bytes")
        unit, link = self.per_byte, self.per_byte.busiest_link
        if link is not None:
            link = replace(link, bytes=link.bytes * size, busy=link.busy * size) if size else None
        if self.pipeline:
            terms = np.array([unit.delay, unit.distance, unit.transmission, unit.arithmetic])
            delay, distance, transmission, work = self.pipeline.terms(terms, unit.link_bound, size)
            return Timing(delay, distance, transmission, unit.rewiring, work, link)
        return Timing(
            unit.delay,
            unit.distance,
            unit.transmission * size,
            unit.rewiring,
            unit.arithmetic * size,
            link,
        )


def analyse(schedule: Schedule, network: Network, circuits: Circuits | None = None) -> Analysis:
    """Route the schedule. Without `circuits`, an optical fabric keeps its wiring."""
    network._check_ranks(schedule.name, schedule.ranks)
    messages = traffic(schedule)
    wirings: dict[Wiring, list[int]] = {}
    if circuits is None:
        wirings[network._wiring] = list(range(messages.steps))
    elif network.kind != "optical" and circuits != Circuits():
        raise ValueError(f"only an optical network can be rewired, not {network.topology}")
    else:
        for run, span in circuits.spans(messages.steps):
            wirings.setdefault(run.wiring, []).extend(span)

    terms = np.zeros((4, messages.steps))
    link_time, busiest = np.zeros(0), None
    for wiring, steps in wirings.items():
        wired = network._wired(wiring)
        part = step_costs(messages, wired, steps)
        terms[:, steps] = part.delay, part.distance, part.transmission, part.arithmetic
        # Circuits of different wirings are different links.
        busy = float(part.link_time.max(initial=0))
        if busy > (busiest.busy if busiest else 0):
            link_time = part.link_time  # Only the busiest wiring's: there may be thousands.
            # The first of equals, whatever the rounding.
            link, links = np.argmax(part.link_time >= busy * (1 - 1e-9)), wired._links
            ends = int(links.source[link]), int(links.target[link])
            busiest = BusiestLink(*ends, busy * float(links.bandwidth[link]), busy)
    rewirings = circuits.reconfigure_before if circuits else ()
    delay, distance, transmission, arithmetic = terms.sum(axis=1).tolist()
    rewiring = len(rewirings) * network.reconfig_delay
    return Analysis(
        StepCosts(terms[0], terms[1], terms[2], terms[3], link_time),
        rewirings,
        Timing(delay, distance, transmission, rewiring, arithmetic, busiest),
        Pipeline.of(schedule, network) if network.slice_size else None,
    )


def step_costs(
    messages: Traffic, network: Network, steps: Sequence[int] | None = None
) -> StepCosts:
    """The cost of each of `steps` (by default all), for traffic of size 1.

    Pass `network._wired(wiring)` to price a wiring. It raises `UnreachableError` if that gives one
    of the messages no route.
    """
    chosen = np.arange(messages.steps) if steps is None else np.array(steps, np.int64)
    distinct, kind = distinct_steps(messages, chosen)
    lanes = [_select(lane, distinct) for lane in messages.lanes]
    lanes = [lane for lane in lanes if len(lane)]
    count, links = len(distinct), network._links
    delay, distance, transmission = np.zeros((3, count))
    link_time = np.zeros(len(links))
    if lanes:
        loads = loads_for(network, lanes)
        slowest = np.full(loads.classes, np.inf)
        np.minimum.at(slowest, loads.link_class, links.bandwidth)
        repeats, total = np.bincount(kind), np.zeros(loads.classes)
        for span, load, longest in _measure(loads, lanes, count):
            distance[span], transmission[span] = longest, (load / slowest).max(axis=1)
            total += (repeats[span, None] * load).sum(axis=0)
        link_time = np.maximum(total, 0)[loads.link_class] / links.bandwidth
        for lane in lanes:
            delay[lane.step] = network.step_delay
    arithmetic = np.zeros(count)
    if network.reduction_rate:
        arithmetic = _most_reduced(lanes, count, network.ranks) / network.reduction_rate
    return StepCosts(delay[kind], distance[kind], transmission[kind], arithmetic[kind], link_time)


def distinct_steps(messages: Traffic, steps: Ints) -> tuple[Ints, Ints]:
    """The steps whose messages differ, and for each of `steps` the index of its like in those."""
    keys: list[list[bytes]] = [[] for _ in steps]
    for lane in messages.lanes:
        table = np.stack((lane.sender, lane.receiver, lane.bytes, lane.reduced), axis=1)
        data, width = table.tobytes(), 4 * table.itemsize
        starts, ends = ((np.searchsorted(lane.step, steps + k) * width).tolist() for k in (0, 1))
        for key, start, end in zip(keys, starts, ends, strict=True):
            key.append(data[start:end])
    seen: dict[tuple[bytes, ...], int] = {}
    first = [seen.setdefault(tuple(key), s) for key, s in zip(keys, steps.tolist(), strict=True)]
    return np.unique(np.array(first, np.int64), return_inverse=True)


def _select(lane: LaneTraffic, steps: Ints) -> LaneTraffic:
    """The messages of these ascending steps, which are numbered afresh from 0."""
    place = np.searchsorted(steps, lane.step)
    kept = np.flatnonzero(np.append(steps, -1)[place] == lane.step)
    return replace(lane, step=place).take(kept)


def _measure(
    loads: Loads, lanes: Sequence[LaneTraffic], steps: int
) -> Iterator[tuple[slice, Floats, Floats]]:
    """Batches of steps, each with its link loads and longest routes."""
    efforts = [loads.effort * (len(loads.senders) if lane.symmetry else 1) for lane in lanes]
    work = sum(effort * len(lane) for effort, lane in zip(efforts, lanes, strict=True))
    work += steps * loads.classes + _SPREAD_HOP * spread_hops(loads.network, lanes, steps)
    if work > MAX_WORK:
        raise ValueError(
            f"timing this schedule on {loads.network.topology} means following about {work:.1e} "
            f"hops, past the limit of {MAX_WORK:.1e}; use fewer ranks, or an algorithm with "
            "fewer messages"
        )
    batch = max(1, _BATCH // loads.classes)
    for first in range(0, steps, batch):
        count = min(batch, steps - first)
        load, longest = np.zeros((count, loads.classes)), np.zeros(count)
        for effort, lane in zip(efforts, lanes, strict=True):
            start, end = np.searchsorted(lane.step, (first, first + count)).tolist()
            chunk = max(1, _BATCH // effort)
            for begin in range(start, end, chunk):
                part = lane.take(slice(begin, min(end, begin + chunk)))
                low, high = int(part.step[0]), int(part.step[-1]) + 1
                part = replace(part, step=part.step - low)
                listed = part.sent_by(loads.senders) if part.symmetry else part
                more, length = loads.measure(listed, high - low)
                rows = slice(low - first, high - first)
                load[rows] += more
                longest[rows] = np.maximum(longest[rows], length)
        yield slice(first, first + count), load, longest


def _most_reduced(lanes: Sequence[LaneTraffic], steps: int, ranks: int) -> Floats:
    """By step, the most bytes that one rank reduces."""
    shared, most = np.zeros((2, steps))
    for lane in lanes:
        if lane.symmetry:
            shared += np.bincount(lane.step, lane.reduced, steps)
    if listed := [lane for lane in lanes if not lane.symmetry]:
        key = np.concatenate([lane.step * ranks + lane.receiver for lane in listed])
        keys, which = np.unique(key, return_inverse=True)
        reduced = np.bincount(which, np.concatenate([lane.reduced for lane in listed]))
        np.maximum.at(most, keys // ranks, reduced)
    total: Floats = shared + most
    return total
