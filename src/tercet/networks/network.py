"""A network: a topology, and the parameters of its links."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet import _html
from tercet._units import parse_bandwidth, parse_size, parse_time
from tercet.networks.calibration_files import load_calibration
from tercet.networks.circuits import RING, Wiring
from tercet.networks.faults import Fault, LinkName, apply_faults, check_faults, parse_faults
from tercet.networks.link_classes import class_names, with_speeds
from tercet.networks.links import Grid, Links, machine_size, plain_grid, tree_ends
from tercet.networks.shortest import ShortestPaths, check_connected
from tercet.networks.topologies import parse_placement, parse_topology, placed
from tercet.schedules.shapes import Shape

if TYPE_CHECKING:
    from tercet.networks.graphs import Graph

MODELS = ("analytic", "packet")
ROUTINGS = ("spread", "ordered", "hash", "adaptive")
TIES = ("split", "positive")
POLICIES = ("bridge", "never", "always")

_DEFAULTS: dict[str, Any] = {
    "bandwidth": "800Gb/s",
    "hop_latency": "200ns",
    "step_delay": "1.5us",
    "packet_size": "8KiB",
    "routing": "spread",
    "ties": "split",
    "one_way": False,
    "reconfig_delay": "10us",
    "reconfigure": "bridge",
    "buffer": None,
    "reduction_rate": None,
    "slice_size": None,
    "slow_links": (),
    "down_links": (),
    "link_classes": None,
    "placement": None,
}
_OPTICAL_ONLY = ("one_way", "reconfig_delay", "reconfigure")
_PACKET_ONLY = ("packet_size", "buffer")
_CACHED = ("_grid", "_classes", "_links", "_shortest_paths")


class Network:
    """A topology such as "torus:9x9" or "graph:FILE", with its parameters.

    Options are text with units, and None stands for the default:

        bandwidth       "800Gb/s", per link and direction
        hop_latency     "200ns", per link
        step_delay      "1.5us"
        routing         "spread" over all shortest paths, "ordered", "hash" or "adaptive"
        ties            "split", or "positive": one path, in order, and upward from half-way
        link_classes    such as {"global": "100Gb/s 1us"}
        placement       the node of each rank, such as "0-7,16-23", or "random"
        reduction_rate  how fast a rank reduces, such as "50GB/s"; by default at no cost
        slice_size      the most of a block that passes through the schedule at once; by default all
        slow_links      such as {"0-1": "100Gb/s"}; "0>1" names one direction
        down_links      such as ["0-1"]
        packet_size     "8KiB" (packet model)
        buffer          per queue; by default unbounded (packet model)
        one_way         False (optical)
        reconfig_delay  "10us" (optical)
        reconfigure     "bridge", "never" or "always" (optical)
        calibration     a file from `tercet calibrate --output`; other options override it

    The attributes are in nanoseconds, bytes and bytes per nanosecond. A network is immutable.
    """

    kind: str
    topology: str
    shape: Shape  # What to build schedules for.
    ranks: int
    bandwidth: float
    hop_latency: float
    step_delay: float
    packet_size: int
    routing: str
    ties: str
    one_way: bool
    reconfig_delay: float
    reconfigure: str
    buffer: int | None
    reduction_rate: float | None
    slice_size: int | None
    # What follows, and the methods with an underscore, serve the simulator and the planner.
    _leaves: int  # Of a fat tree; otherwise 1.
    _faults: tuple[Fault, ...]
    _wiring: Wiring  # Of an optical fabric.
    _graph: "Graph | None"
    _options: dict[str, Any]
    _layout: dict[str, Any]  # What the topology alone gives.

    def __init__(
        self,
        topology: int | str | Sequence[int],
        *,
        bandwidth: str | None = None,
        hop_latency: str | None = None,
        step_delay: str | None = None,
        packet_size: int | str | None = None,
        routing: str | None = None,
        ties: str | None = None,
        one_way: bool | None = None,
        reconfig_delay: str | None = None,
        reconfigure: str | None = None,
        buffer: int | str | None = None,
        reduction_rate: str | None = None,
        slow_links: str | Mapping[LinkName, str] | Iterable[str] | None = None,
        down_links: str | Iterable[LinkName] | None = None,
        link_classes: str | Mapping[str, str] | None = None,
        placement: str | Iterable[int] | None = None,
        calibration: str | os.PathLike[str] | None = None,
        slice_size: int | str | None = None,
    ) -> None:
        arguments = locals()
        vars(self).update(_layout=parse_topology(topology), _wiring=RING)
        self._configure(_calibrated({name: arguments[name] for name in _DEFAULTS}, calibration))

    def _configure(self, options: dict[str, Any]) -> None:
        # False is what a command line passes for a flag that was left out.
        given = {
            name: value
            for name, value in options.items()
            if value is not None and (name != "one_way" or value is not False)
        }
        vars(self).update(self._layout)
        if self.kind != "optical":
            _refuse(given, _OPTICAL_ONLY, f"optical networks, not to {self.topology}")
        else:
            _refuse(given, ["slice_size"], f"networks with fixed links, not to {self.topology}")
        value = _DEFAULTS | given
        if not isinstance(value["one_way"], bool):
            raise TypeError(f"one_way must be True or False, not {value['one_way']!r}")
        rate, buffer, sliced = value["reduction_rate"], value["buffer"], value["slice_size"]
        unbounded = buffer is None or (isinstance(buffer, str) and buffer == "unbounded")
        vars(self).update(
            bandwidth=parse_bandwidth(value["bandwidth"]),
            hop_latency=parse_time(value["hop_latency"], "hop latency"),
            step_delay=parse_time(value["step_delay"], "step delay"),
            packet_size=_positive_size(value["packet_size"], "packet size"),
            routing=_choice(value["routing"], ROUTINGS, "routing"),
            ties=_choice(value["ties"], TIES, "ties"),
            one_way=value["one_way"],
            reconfig_delay=parse_time(value["reconfig_delay"], "reconfig delay"),
            reconfigure=_choice(value["reconfigure"], POLICIES, "reconfigure"),
            buffer=None if unbounded else _positive_size(buffer, "buffer"),
            reduction_rate=None if rate is None else parse_bandwidth(rate, "reduction rate"),
            slice_size=None if sliced is None else _positive_size(sliced, "slice size"),
            _faults=(),
            _options=given,
        )
        if self.ties == "positive":
            if self.routing != "ordered" and "routing" in given:
                raise ValueError(f"positive ties need ordered routing, not {self.routing}")
            vars(self)["routing"] = "ordered"
        self._arrange(given)
        if self.buffer is not None and self.buffer < self.packet_size:
            raise ValueError(f"the buffer {buffer!r} cannot hold a packet of {self.packet_size} B")
        for name in {"slow_links", "down_links"} & given.keys():
            # A copy, because the caller's list may change and an iterator runs out.
            if getattr(given[name], "ndim", 1) == 0:
                raise TypeError(f"{name} must be text or a list, not {given[name]!r}")
            if isinstance(links := given[name], Iterable) and not isinstance(links, str):
                given[name] = value[name] = (dict if isinstance(links, Mapping) else list)(links)
        if "slow_links" in given or "down_links" in given:
            intact = self._intact_links()
            names = self._graph.names if self._graph else ()
            faults = parse_faults(value["slow_links"], value["down_links"], intact.nodes, names)
            # A rewiring can join any two ranks, so on an optical fabric every pair names a link.
            if self.kind != "optical":
                check_faults(intact, faults, self.topology, names)
            vars(self)["_faults"] = faults
        if self._graph or self._has_down_links:
            check_connected(self._links, self.ranks, self.topology, self._node_name)

    def _arrange(self, given: dict[str, Any]) -> None:
        """Applies the options that change the graph."""
        if not given.keys() & {"link_classes", "placement"}:
            return
        if self.kind == "optical":
            _refuse(given, ("link_classes", "placement"), "networks that are not optical")
        links, classes = self._intact_links(), self._classes
        places = list(range(self.ranks))
        if "placement" in given:
            places = parse_placement(given["placement"], self.ranks, self.topology)
            if not isinstance(given["placement"], str):
                given["placement"] = places
        graph = placed(self._graph, links, classes, places)
        if places == list(range(self.ranks)):
            graph = replace(graph, shape=self.shape, machine=self._machine)
        if "link_classes" in given:
            graph = with_speeds(graph, classes, given["link_classes"])
        for name in _CACHED:
            vars(self).pop(name, None)
        shape = graph.shape or (graph.ranks,)
        vars(self).update(kind="graph", shape=shape, ranks=graph.ranks, _leaves=1, _graph=graph)

    def _at(self, values: Sequence[str]) -> "Network":
        """With these in its name, to tell it from others in a sweep."""
        other = self._copy()
        name = f"{self.topology} at {' and '.join(values)}" if values else self.topology
        vars(other).update(topology=name)
        return other

    @property
    def _machine(self) -> int:
        """How many consecutive ranks share a server or a leaf, or 0 if none are known to."""
        if self._graph:
            return self._graph.machine or machine_size(self._intact_links(), self.ranks)
        return self.ranks // self._leaves * (self._leaves > 1)

    @property
    def _two_levels(self) -> Shape:
        """What to build a two-level schedule for."""
        size = self.ranks // self._leaves if self.kind == "fattree" else self._machine
        return (self.ranks // size, size) if size else self.shape

    @cached_property
    def _classes(self) -> list[str]:
        return class_names(self._intact_links(), self.ranks, self._grid, self._graph)

    @property
    def _has_down_links(self) -> bool:
        return any(fault.bandwidth is None for fault in self._faults)

    @property
    def _is_irregular(self) -> bool:
        """Whether it has fixed links that no formula describes."""
        return self.kind == "graph" or (self.kind != "optical" and bool(self._faults))

    def _check_ranks(self, name: str, ranks: int) -> None:
        if ranks != self.ranks:
            raise ValueError(
                f"the schedule {name} is for {ranks} ranks, but {self.topology} has {self.ranks}"
            )

    def _check_model(self, model: str) -> str:
        """The model's name. Refuses an option that was given and that the model would ignore."""
        model = _choice(model, MODELS, "the model")
        if model != "packet":
            _refuse(self._options, _PACKET_ONLY, f"the packet model, not to the {model} model")
            if self.routing == "adaptive":
                raise ValueError("adaptive routing follows queues, so it needs the packet model")
        return model

    def replace(self, **options: Any) -> "Network":
        """The same topology with some options changed. None restores a default."""
        calibration = options.pop("calibration", None)
        if unknown := options.keys() - _DEFAULTS.keys():
            raise TypeError(f"a network has no option {min(unknown)!r}")
        other = self._copy()
        other._configure(self._options | _calibrated(options, calibration))
        return other

    def _wired(self, wiring: Wiring) -> "Network":
        """An optical fabric under another wiring, with the links and routes of that wiring."""
        if wiring == self._wiring:
            return self
        if self.kind != "optical":
            raise ValueError(f"only an optical network can be rewired, not {self.topology}")
        wiring.check(self.ranks)
        other = self._copy()
        vars(other)["_wiring"] = wiring
        return other

    @cached_property
    def _grid(self) -> Grid | None:
        """The layout of a ring, torus, mesh or optical fabric."""
        if self.kind == "optical":
            return self._wiring.grid(self.ranks, self.one_way)
        if self.kind in ("ring", "torus", "mesh"):
            return plain_grid(self.shape, wraps=self.kind != "mesh")
        return None

    @cached_property
    def _links(self) -> Links:
        return apply_faults(self._intact_links(), self._faults)

    @cached_property
    def _shortest_paths(self) -> ShortestPaths:
        return ShortestPaths(self._links, self.ranks)

    def _node_name(self, node: int) -> str:
        label = f"{'rank' if node < self.ranks else 'switch'} {node}"
        name = self._graph.names[node] if self._graph else str(node)
        return label if name == str(node) else f"{label} ({name!r})"

    def _intact_links(self) -> Links:
        if self._graph:
            return self._graph.links(self.bandwidth, self.hop_latency)
        if self._grid:
            nodes, (source, target) = self.ranks, self._grid.ends()
        else:
            nodes, source, target = tree_ends(self._leaves, self.ranks // self._leaves)
        count = len(source)
        bandwidth, latency = np.full(count, self.bandwidth), np.full(count, self.hop_latency)
        return Links(nodes, source, target, bandwidth, latency, np.zeros(count, np.bool_))

    def _copy(self) -> "Network":
        other = object.__new__(Network)
        vars(other).update(self.__getstate__())
        return other

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _CACHED}

    def _key(self) -> tuple[Any, ...]:
        return tuple(
            item
            for item in sorted(self.__getstate__().items())
            if item[0] not in ("_options", "_layout")
        )

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, Network) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a Network cannot be changed; use network.replace({name}=...)")

    def __delattr__(self, name: str) -> None:
        raise AttributeError("a Network cannot be changed")

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        wired = "" if self._wiring == RING else f"._wired({self._wiring!r})"
        return f"Network({self.topology!r}{options}){wired}"

    def _repr_html_(self) -> str:
        facts = {"ranks": self.ranks, "switches": self._links.nodes - self.ranks or None}
        facts["directed links"] = len(self._links)
        options = {
            name.replace("_", " "): value or None
            for name, value in (_DEFAULTS | self._options).items()
            if self.kind == "optical" or name not in _OPTICAL_ONLY
        }
        options["wiring"] = self._wiring if self.kind == "optical" else None
        shown = {name: value for name, value in (facts | options).items() if value is not None}
        return _html.card(self.topology, _html.facts(shown))


def _calibrated(options: dict[str, Any], path: str | os.PathLike[str] | None) -> dict[str, Any]:
    """The options, with the calibration's values for those that are not given."""
    stored = {} if path is None else load_calibration(path)
    return options | {name: value for name, value in stored.items() if options.get(name) is None}


def _refuse(given: Mapping[str, Any], foreign: Sequence[str], where: str) -> None:
    for name in foreign:
        if name in given:
            raise ValueError(f"{name} (--{name.replace('_', '-')}) applies only to {where}")


def _choice(value: object, choices: Sequence[str], what: str) -> str:
    if not isinstance(value, str) or value.strip().lower() not in choices:
        raise ValueError(f"{what} must be one of {', '.join(choices)}, not {value!r}")
    return value.strip().lower()


def _positive_size(size: int | str, what: str) -> int:
    try:
        value = parse_size(size)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{what}: {error}") from None
    if value == 0:
        raise ValueError(f"the {what} {size!r} must be at least 1 byte")
    return value
