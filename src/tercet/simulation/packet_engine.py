"""What every packet run shares: the network in the engine's terms, limits and progress."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tercet import _packets
from tercet._errors import DeadlockError
from tercet.networks.links import Floats
from tercet.networks.network import Network
from tercet.networks.routing import MOST_PATHS, is_straight, route
from tercet.schedules.symmetry import Ints

MAX_EVENTS = 20_000_000_000  # An event is one packet crossing one link. This is several minutes.
MAX_BUFFERED_EVENTS = MAX_EVENTS // 5  # Finite buffers make each about that much dearer.
MAX_ADAPTIVE_EVENTS = MAX_EVENTS // 40
MAX_MEMORY = 2 << 30
MAX_PACKET = 1 << 30
MAX_BYTES = 1 << 62  # In all messages together.
MAX_TIME = _packets.LATEST / _packets.TICKS_PER_NS
_TABLE_HOPS = 1 << 23  # Past so many in a table of routes, each pair gets fewer paths.

Progress = Callable[[int, int], object]  # Given the packets delivered, and the estimate of all.


class TooLargeError(ValueError):
    """A packet run would pass a limit on events, memory or simulated time."""


@dataclass(frozen=True)
class PacketResult:
    time_ns: float
    packets: int
    bytes_sent: int
    bytes_received: int


@dataclass(frozen=True)
class Estimate:
    packets: float
    events: float
    memory: float
    bytes: float

    def check(self, what: str, network: Network) -> None:
        most = MAX_BUFFERED_EVENTS if network.buffer else MAX_EVENTS
        most = MAX_ADAPTIVE_EVENTS if network.routing == "adaptive" else most
        if self.events > most:
            excess = f"about {self.events:.1e} events ({self.packets:.1e} packets)", f"{most:.0e}"
        elif self.memory > MAX_MEMORY:
            excess = f"about {self.memory / 2**30:.1f} GiB of memory", f"{MAX_MEMORY >> 30} GiB"
        elif self.bytes > MAX_BYTES:
            excess = f"{self.bytes:.1e} bytes of messages", f"{MAX_BYTES:.1e}"
        else:
            return
        raise TooLargeError(
            f"{what} on {network.topology} needs {excess[0]}, past the packet model's limit of "
            f"{excess[1]}"
        )


def count_packets(sizes: Floats, network: Network) -> Floats:
    """An empty message is one packet too."""
    return np.maximum(1, np.ceil(sizes / network.packet_size))


def count_hops(network: Network, sender: Ints, receiver: Ints) -> Floats:
    """For estimates: exact on an intact grid, and elsewhere the mean of a sample."""
    if grid := network._grid:
        hops = np.zeros(len(sender))
        for axis in grid.axes:
            along = grid.coordinates[axis]
            hops += grid.travel(axis, along[sender], along[receiver], network.ties)[0]
        return hops
    sample = slice(None, None, 1 + len(sender) // 16)
    lengths = route(network, sender[sample], receiver[sample], 1).hops
    return np.full(len(sender), lengths.mean() if len(lengths) else 0.0)


def ticks(nanoseconds: ArrayLike, what: str) -> Ints:
    times = np.asarray(nanoseconds, np.float64)
    if (longest := times.max(initial=0)) > MAX_TIME:
        raise TooLargeError(
            f"{what} is {longest / 1e9:.3g} s, past the packet model's limit of "
            f"{MAX_TIME / 1e9:,.0f} s of simulated time"
        )
    return np.rint(times * _packets.TICKS_PER_NS).astype(np.int64)


def routes_itself(network: Network) -> bool:
    """Whether the engine finds the routes, and needs no table of them."""
    is_intact = network.kind in ("ring", "torus") and not network._has_down_links
    return is_intact and network.routing != "hash"


def simplest(network: Network, pairs: Iterable[tuple[Ints, Ints]]) -> Network:
    """Routed in order, where that is the same for these senders and receivers."""
    if network.routing != "spread" or network.kind == "graph" or network._has_down_links:
        return network
    is_same = all(is_straight(network, *each).all() for each in pairs)
    return network.replace(routing="ordered") if is_same else network


def most_paths(network: Network, largest: float) -> int:
    """For a table whose largest message has so many bytes: none need carry less than a packet."""
    return int(np.clip(np.ceil(largest / network.packet_size), 2, MOST_PATHS))


def make_fabric(
    wirings: Sequence[Network], pairs: Callable[[int], Ints], paths: int
) -> _packets.Fabric:
    """The links of all wirings, one after the other.

    `pairs(i)` gives the distinct values of sender * ranks + receiver under wiring i, ascending.
    """
    network, n = wirings[0], wirings[0].ranks
    if network.packet_size > MAX_PACKET:
        raise ValueError(f"the packet size {network.packet_size} B is past the limit of 1 GiB")
    # A link that is down carries nothing, whatever bandwidth is listed for it.
    rates = [np.where(w._links.down, np.inf, w._links.bandwidth) for w in wirings]
    per_byte = 1 / np.concatenate(rates)
    ticks(per_byte * network.packet_size, "the time of one packet on the slowest link")
    rows = np.concatenate([_link_rows(wired) for wired in wirings])
    fabric = _packets.Fabric(per_byte * _packets.TICKS_PER_NS, rows)
    if routes_itself(network):
        assert network._grid is not None
        sides = np.array([side for side in network.shape if side > 1], np.int64)
        spread = 0 if network.routing == "ordered" else network.packet_size
        fabric.route_as_torus(
            sides, network._grid.link_at.T.ravel(), network.ties == "split", spread
        )
        return fabric
    keys, counts, weights, lengths, links, first_link = [], [], [], [], [], 0
    for index, wired in enumerate(wirings):
        wanted = pairs(index)
        hops = max(1.0, count_hops(wired, wanted // n, wanted % n).sum())
        routes = route(wired, wanted // n, wanted % n, int(np.clip(_TABLE_HOPS / hops, 1, paths)))
        keys.append(wanted + index * n * n)
        counts.append(np.bincount(routes.pair, minlength=len(wanted)))
        weights.append(routes.weight)
        lengths.append(routes.hops)
        links.append(routes.links + first_link)
        first_link += len(wired._links)
    join = np.concatenate
    fabric.route_by_table(
        n, join(keys), _starts(counts), join(weights), _starts(lengths), join(links)
    )
    return fabric


def _starts(counts: list[Ints]) -> Ints:
    return np.concatenate(([0], *counts)).cumsum()


def _link_rows(network: Network) -> Ints:
    links, grid = network._links, network._grid
    rows = np.zeros((len(links), 4), np.int64)
    rows[:, 0] = ticks(links.latency, "the latency of a link")
    rows[:, 3] = links.source
    if grid is not None:
        port = np.nonzero(grid.neighbours >= 0)[0]
        rows[:, 1] = np.array(grid.axes, np.int64)[port // len(grid.directions)]
        rows[:, 2] = grid.coordinates[rows[:, 1], links.source] == 0
    return rows


def _has_no_cycles(network: Network) -> bool:
    """Routes that take a grid's dimensions in any order can wait for each other in a circle."""
    turns = network._grid and len(network._grid.axes) > 1 and network.routing != "ordered"
    return network.kind != "graph" and not network._has_down_links and not turns


def make_options(network: Network, shortcuts: bool) -> _packets.Options:
    return _packets.Options(
        packet_bytes=network.packet_size,
        buffer_bytes=min(network.buffer or 0, MAX_BYTES),
        two_queues_suffice=_has_no_cycles(network),
        adaptive=network.routing == "adaptive",
        shortcuts=shortcuts,
        memory_bytes=MAX_MEMORY,
    )


def make_poll(total: int, progress: Progress | None) -> Callable[[int], None]:
    def poll(packets: int) -> None:
        if progress is not None:
            progress(min(packets, total), total)

    return poll


@contextmanager
def engine_errors() -> Iterator[None]:
    try:
        yield
    except _packets.TooLarge as error:
        raise TooLargeError(str(error)) from None
    except _packets.Stalled as error:
        raise DeadlockError(str(error)) from None
