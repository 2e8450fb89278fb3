"""Timing one schedule on one network, with either model."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from tercet import _html
from tercet._units import format_size, parse_size
from tercet.algorithms import registry
from tercet.networks.circuits import Circuits
from tercet.networks.links import Floats
from tercet.networks.network import Network
from tercet.planning.bridge import plan_circuits
from tercet.proof import verifier
from tercet.schedules.mistakes import not_a_schedule
from tercet.schedules.model import Schedule
from tercet.simulation.analytic import Analysis, Timing, analyse
from tercet.simulation.bounds import lower_bound
from tercet.simulation.packet import check_packets, simulate_packets
from tercet.simulation.traffic import traffic

NS_PER_US = 1000
_PARTS = ("delay_us", "distance_us", "transmission_us", "rewiring_us", "reduction_us")


@dataclass(frozen=True)
class Link:
    """A directed link and all that it carries. Nodes past the last rank are switches."""

    source: int
    target: int
    bytes: float
    busy_us: float


@dataclass(frozen=True)
class LinkClass:
    """What the links of one class carry, such as a dragonfly's "global" ones."""

    name: str
    links: int
    bytes: float
    most_busy_us: float


@dataclass(frozen=True)
class CircuitRun:
    """From `first_step` on, u is wired to u + `stride`, or with `matching` to u xor `stride`."""

    first_step: int
    stride: int
    matching: bool


@dataclass(frozen=True, eq=False)
class Loads:
    network: Network
    busy: Floats  # For each link, in nanoseconds for each byte of the size.

    @cached_property
    def _by_class(self) -> list[tuple[str, int, float, float]]:
        names, carried = np.array(self.network._classes), self.busy * self.network._links.bandwidth
        return [
            (name, int(mine.sum()), float(carried[mine].sum()), float(self.busy[mine].max()))
            for name in dict.fromkeys(self.network._classes)
            for mine in [names == name]
        ]

    def classes(self, size: int) -> list[LinkClass]:
        return [
            LinkClass(name, links, carried * size, busy * size / NS_PER_US)
            for name, links, carried, busy in self._by_class
        ]


@dataclass(frozen=True)
class Simulation:
    """How long a schedule takes. The attributes are the keys of `tercet simulate --json`."""

    collective: str
    algorithm: str
    topology: str
    ranks: int
    size_bytes: int
    model: str
    time_us: float
    lower_bound_us: float
    """No algorithm for this collective is faster on this network."""
    steps: int
    max_messages_per_step: int
    reconfigure_before: list[int]
    """The steps before which an optical fabric rewires, from 0."""
    circuits: list[CircuitRun]
    busiest_link: Link | None
    """None if no byte is sent."""
    # The parts of the time, from the analytic model only.
    delay_us: float | None = None
    distance_us: float | None = None
    transmission_us: float | None = None
    rewiring_us: float | None = None
    reduction_us: float | None = None
    packets: int | None = None
    """From the packet model only."""
    bandwidth_gbps: float | None = None
    """The network's option, as is the next. Some links may have their own."""
    hop_latency_us: float | None = None
    link_classes: list[LinkClass] = field(default_factory=list)
    """Empty on an optical fabric, whose links come and go."""
    _loads: Loads | None = field(default=None, repr=False, compare=False)

    def link_loads(self) -> list[Link]:
        """Every directed link, with all that it carries."""
        if self._loads is None:
            raise ValueError("the links of an optical fabric come and go, so they are not listed")
        links, busy = self._loads.network._links, self._loads.busy * self.size_bytes
        columns = links.source, links.target, busy * links.bandwidth, busy / NS_PER_US
        return [Link(*row) for row in zip(*(each.tolist() for each in columns), strict=True)]

    def as_dict(self) -> dict[str, Any]:
        """In plain types, without what only the other model gives."""
        foreign = ("packets",) if self.model == "analytic" else _PARTS
        record = asdict(replace(self, _loads=None))
        return {key: value for key, value in record.items() if key not in (*foreign, "_loads")}

    def __str__(self) -> str:
        title, facts = self._summary()
        return "\n".join([title, *(f"  {name:<19}{value}" for name, value in facts.items())])

    def _repr_html_(self) -> str:
        title, facts = self._summary()
        return _html.card(title, _html.facts(facts), self._shares())

    def _shares(self) -> str:
        return _html.shares({key.removesuffix("_us"): getattr(self, key) or 0 for key in _PARTS})

    def _summary(self) -> tuple[str, dict[str, str]]:
        facts = {"time": f"{self.time_us:.3f} us"}
        for key in _PARTS:
            if part := getattr(self, key):
                facts[f"  {key.removesuffix('_us')}"] = f"{part:.3f} us"
        facts["lower bound"] = f"{self.lower_bound_us:.3f} us"
        facts["steps"] = str(self.steps)
        facts["messages per step"] = str(self.max_messages_per_step)
        if link := self.busiest_link:
            facts["busiest link"] = (
                f"{link.source} -> {link.target}: {link.bytes:.0f} B in {link.busy_us:.3f} us"
            )
        for each in self.link_classes * (len(self.link_classes) > 1):
            facts[f"  {each.name} links"] = (
                f"{each.bytes:.0f} B on {each.links}, the busiest for {each.most_busy_us:.3f} us"
            )
        if self.circuits:
            facts["rewire before"] = ", ".join(map(str, self.reconfigure_before)) or "no step"
        if self.packets is not None:
            facts["packets"] = str(self.packets)
        title = (
            f"{self.collective} of {format_size(self.size_bytes)} by {self.algorithm} "
            f"on {self.topology}, {self.model} model"
        )
        return title, facts


class Cost(NamedTuple):
    """What it takes to simulate a run."""

    work: float = 1
    memory: int = 0


def simulate(
    schedule: Schedule,
    network: Network | str | int | Sequence[int],
    size: int | str,
    model: str = "analytic",
    *,
    verify: bool = True,
) -> Simulation:
    """Time a schedule on any network with its rank count, with the "analytic" or "packet" model.

    `network` is a `Network`, or a topology with the default parameters. `size` is in bytes, or
    text such as "1MiB". An optical network is rewired as its `reconfigure` says.

    A schedule that is not from the catalogue is proved first, and raises ScheduleError if it is
    wrong; `verify=False` times it anyway. A run past a limit raises ValueError at once.
    """
    if not isinstance(schedule, Schedule):
        given = not_a_schedule(schedule)
        raise TypeError(f"simulate needs a Schedule, as from tercet.schedule(), not {given}")
    simulator = Simulator(
        schedule, network if isinstance(network, Network) else Network(network), model
    )
    size = parse_size(size)
    if verify:
        prove_if_foreign(schedule)
    simulator.cost(size)
    return simulator.run(size)


def prove_if_foreign(schedule: Schedule) -> None:
    """The time of a wrong schedule means nothing. The catalogue's own need no proof each time."""
    if not registry.is_in_catalogue(schedule):
        _prove(schedule)


@lru_cache(maxsize=4)
def _prove(schedule: Schedule) -> None:
    verifier.verify(schedule)


class Simulator:
    """One schedule on one network. What does not depend on the size is worked out once."""

    def __init__(
        self, schedule: Schedule, network: Network, model: str, name: str | None = None
    ) -> None:
        self.schedule, self.network = schedule, network
        self.model = network._check_model(model)
        self.name = name or schedule.name
        network._check_ranks(self.name, schedule.ranks)
        self._circuits: dict[int, Circuits] = {}
        self._analyses: dict[Circuits | None, Analysis] = {}
        self._ports: int | None = None
        self._loads: Loads | None = None

    def circuits(self, size: int) -> Circuits | None:
        if self.network.kind != "optical":
            return None
        if size not in self._circuits:
            self._circuits[size] = plan_circuits(self.schedule, self.network, size)
        return self._circuits[size]

    def timing(self, size: int) -> Timing:
        """The analytic model's account. Its link loads hold for the packet model too."""
        circuits = self.circuits(size)
        if circuits not in self._analyses:
            self._analyses[circuits] = analyse(self.schedule, self.network, circuits)
        return self._analyses[circuits].at(size)

    def cost(self, size: int) -> Cost:
        """Raises ValueError if the run is past a limit of the packet model."""
        if self.model == "analytic":
            return Cost()
        estimate = check_packets(self.schedule, self.network, size, self.circuits(size))
        return Cost(estimate.events, int(estimate.memory))

    def run(self, size: int, tick: Callable[[float], None] | None = None) -> Simulation:
        """`tick` is told now and then what fraction is done, and may raise to stop the run."""
        timing, circuits = self.timing(size), self.circuits(size)
        if self._ports is None:
            self._ports = traffic(self.schedule).max_messages_per_step
        if self._loads is None and circuits is None:
            busy = self._analyses[None].steps.link_time
            self._loads = Loads(
                self.network, busy if len(busy) else np.zeros(len(self.network._links))
            )
        link = None
        if busiest := timing.busiest_link:
            link = Link(busiest.source, busiest.target, busiest.bytes, busiest.busy / NS_PER_US)
        result = Simulation(
            collective=self.schedule.collective.value,
            algorithm=self.name,
            topology=self.network.topology,
            ranks=self.network.ranks,
            size_bytes=size,
            model=self.model,
            time_us=timing.time / NS_PER_US,
            lower_bound_us=lower_bound(self.schedule.collective, self.network, size) / NS_PER_US,
            steps=self.schedule.steps,
            max_messages_per_step=self._ports,
            reconfigure_before=list(circuits.reconfigure_before if circuits else ()),
            circuits=[
                CircuitRun(run.first_step, run.wiring.stride, run.wiring.matching)
                for run in (circuits.runs if circuits else ())
            ],
            busiest_link=link,
            bandwidth_gbps=8 * self.network.bandwidth,
            hop_latency_us=self.network.hop_latency / NS_PER_US,
            link_classes=self._loads.classes(size) if self._loads else [],
            _loads=self._loads,
        )
        if self.model == "analytic":
            return replace(
                result,
                delay_us=timing.delay / NS_PER_US,
                distance_us=timing.distance / NS_PER_US,
                transmission_us=timing.transmission / NS_PER_US,
                rewiring_us=timing.rewiring / NS_PER_US,
                reduction_us=timing.arithmetic / NS_PER_US,
            )
        report = None if tick is None else lambda done, total: tick(done / max(total, 1))
        packets = simulate_packets(self.schedule, self.network, size, circuits, progress=report)
        return replace(result, time_us=packets.time_ns / NS_PER_US, packets=packets.packets)
