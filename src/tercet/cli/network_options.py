"""The options that describe a network, for every command that times schedules.

A command lists them as parameters under the names in `NAMES`, each with the default None (False
for the flag), and passes its `context.params` to `read_networks`. The defaults themselves belong
to `Network`, which can then tell a given option from one that was left out.
"""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from tercet.networks.network import Network
    from tercet.schedules.shapes import Shape

_OPTICAL = ("one_way", "reconfig_delay", "reconfigure")
_LINKS = ("slow_links", "down_links")
NAMES = (
    "calibration",
    "bandwidth",
    "hop_latency",
    "step_delay",
    "routing",
    "ties",
    "link_classes",
    "placement",
    "reduction_rate",
    "packet_size",
    "buffer",
    "slice_size",
    *_LINKS,
    *_OPTICAL,
)


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


Topologies = Annotated[
    list[str] | None,
    option(
        "T",
        "ring:27, torus:8x8x8, mesh:4x4, switch:64, fattree:16x8, optical:81, graph:FILE,"
        " dragonfly:9x4x2, servers:4x8, dims:switch4xfull8, a comma list, or a range: ring:8..64.",
    ),
]
Sizes = Annotated[
    list[str] | None,
    option(
        "SIZES",
        "4096, 1MiB, 1MB, a comma list, or a range such as 32B..128MiB that grows by factors of 4.",
    ),
]
Model = Annotated[str, option("NAME", "analytic or packet.")]
Calibration = Annotated[
    str | None, option("FILE", "A file saved by tercet calibrate. Other options override it.")
]
Bandwidth = Annotated[
    str | None, option("RATE", "Per link and direction; also a list or range.  [default: 800Gb/s]")
]
HopLatency = Annotated[
    str | None, option("TIME", "Per link; also a list or range.  [default: 200ns]")
]
StepDelay = Annotated[str | None, option("TIME", "Paid before each step.  [default: 1.5us]")]
Routing = Annotated[
    str | None, option("RULE", "spread, ordered, hash or adaptive.  [default: spread]")
]
LinkClasses = Annotated[str | None, option("SPEEDS", "Such as global=100Gb/s:1us,local=400Gb/s.")]
Placement = Annotated[
    str | None, option("NODES", "The node of each rank, such as 0-7,16-23, or random:SEED.")
]
Ties = Annotated[
    str | None,
    option("RULE", "split, or positive: one path, in order and upward.  [default: split]"),
]
ReductionRate = Annotated[
    str | None, option("RATE", "How fast a rank reduces, such as 50GB/s.  [default: no cost]")
]
SlowLinks = Annotated[
    list[str] | None,
    option("LINKS", "Such as 0-1=100Gb/s,4-5=1Gb/s; '0>1' is one direction.", "--slow-links"),
]
DownLinks = Annotated[list[str] | None, option("LINKS", "Such as 0-1,4-5.", "--down-links")]
PacketSize = Annotated[str | None, option("SIZE", "Packet model only.  [default: 8KiB]")]
Buffer = Annotated[
    str | None, option("SIZE", "Per queue; packet model only.  [default: unbounded]")
]
SliceSize = Annotated[
    str | None, option("SIZE", "Pipeline blocks in slices of at most this.  [default: whole]")
]
OneWay = Annotated[bool, typer.Option("--one-way", help="Optical only: one-way circuits.")]
ReconfigDelay = Annotated[
    str | None, option("TIME", "Optical only: the pause for a rewiring.  [default: 10us]")
]
Reconfigure = Annotated[
    str | None, option("POLICY", "Optical only: bridge, never or always.  [default: bridge]")
]


def split_list(texts: Sequence[str], option: str) -> list[str]:
    """The items of a comma list that may be given several times. A file's name may hold commas."""
    items = []
    for text in texts:
        whole = os.path.isfile(graph_file(text) or text)
        parts = [text] if whole else [part.strip() for part in text.split(",")]
        if not all(parts):
            raise ValueError(f"{option} {text!r} has an empty item")
        items += parts
    return items


def graph_file(topology: str | None) -> str | None:
    kind, colon, path = (part.strip() for part in (topology or "").partition(":"))
    return os.path.expanduser(path) if colon and kind.lower() == "graph" else None


def read_shape(topology: str, by_leaf: bool = False) -> "Shape":
    """All that a schedule knows of a topology. A graph counts as a ring of its ranks."""
    from tercet.schedules.shapes import is_graph, parse_shape

    if not is_graph(topology):
        return parse_shape(topology, by_leaf)
    from tercet.networks.network import Network

    network = Network(topology)
    return network._two_levels if by_leaf else network.shape


def input_files(networks: Sequence["Network"], parameters: Mapping[str, Any]) -> list[str | None]:
    """The files that the networks were read from, which no output may replace."""
    graphs = [graph_file(each._layout["topology"]) for each in networks]
    return [*graphs, parameters.get("calibration")]


def read_networks(topologies: Sequence[str], parameters: Mapping[str, Any]) -> list["Network"]:
    """The distinct networks. If some are optical, the optical options are for those alone."""
    from tercet.studies.network_sweeps import sweep_networks

    options = {name: parameters.get(name) for name in NAMES}
    options |= {name: ",".join(options[name] or ()) or None for name in _LINKS}
    optical = [text for text in topologies if text.partition(":")[0].strip().lower() == "optical"]
    static = options | dict.fromkeys(_OPTICAL) if optical else options
    networks = [
        each
        for text in topologies
        for each in sweep_networks(text, options if text in optical else static)
    ]
    return list({network.topology: network for network in networks}.values())
