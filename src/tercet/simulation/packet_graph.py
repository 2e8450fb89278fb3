"""The packet model on any dependency graph of sends, receives and delays, in flat arrays."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from tercet import _packets
from tercet.networks.links import Floats
from tercet.networks.network import Network
from tercet.schedules.symmetry import Ints
from tercet.simulation.packet_engine import (
    Estimate,
    PacketResult,
    Progress,
    Stop,
    count_hops,
    count_packets,
    engine_errors,
    make_fabric,
    make_options,
    make_poll,
    ticks,
)

_OPERATION_MEMORY, _EDGE_MEMORY = 200, 40


class Kind(IntEnum):
    SEND = 0  # Ends when its last byte has left. It does not wait for the receive.
    RECEIVE = 1  # Ends when it has started and its message's last byte is in.
    DELAY = 2  # Delays of one rank overlap unless an edge orders them.


@dataclass(frozen=True, eq=False)
class OperationGraph:
    """The first five arrays have one entry for each operation.

    An operation starts as soon as its edges allow; no step delay is added. Among the messages of
    one sender, receiver and tag, the k-th send listed goes to the k-th receive listed.
    """

    kind: ArrayLike
    rank: ArrayLike
    peer: ArrayLike  # Ignored for a delay, as is the tag.
    tag: ArrayLike
    amount: ArrayLike  # A send's bytes or a delay's nanoseconds. Ignored for a receive.
    after_end: ArrayLike = ()  # Rows (a, b): b starts after a ends.
    after_start: ArrayLike = ()  # Rows (a, b): b starts after a starts.


@dataclass(frozen=True)
class GraphResult(PacketResult):
    ends_ns: Floats  # Of each operation.


def simulate_graph(
    graph: OperationGraph,
    network: Network,
    *,
    shortcuts: bool = True,
    progress: Progress | None = None,
    stop: Stop | None = None,
) -> GraphResult:
    """Like `simulate_packets`. A cycle of dependencies raises `DeadlockError`."""
    n = network.ranks
    kind, rank, peer, tag = (_integers(graph, name) for name in ("kind", "rank", "peer", "tag"))
    amount = np.asarray(graph.amount, np.float64)
    if any(array.shape != (kind.size,) for array in (kind, rank, peer, tag, amount)):
        raise ValueError("kind, rank, peer, tag and amount must each have one entry per operation")
    sends, delays = kind == Kind.SEND, kind == Kind.DELAY
    peer, amount = np.where(delays, rank, peer), np.where(kind == Kind.RECEIVE, 0, amount)
    for name, values, limit in (("kind", kind, len(Kind)), ("rank", rank, n), ("peer", peer, n)):
        if len(bad := np.flatnonzero((values < 0) | (values >= limit))):
            raise ValueError(
                f"operation {bad[0]} has the {name} {values[bad[0]]}, outside 0 to {limit - 1}"
            )
    if len(bad := np.flatnonzero(~np.isfinite(amount) | (amount < 0))):
        raise ValueError(
            f"operation {bad[0]} has the amount {amount[bad[0]]}, which is negative or not finite"
        )
    edges = np.concatenate((_edges(graph, "after_end"), _edges(graph, "after_start")))
    match = _match(kind, rank, peer, tag)

    remote = sends & (rank != peer)
    packets = count_packets(amount[remote], network)
    events = (packets * count_hops(network, rank[remote], peer[remote])).sum()
    memory = _OPERATION_MEMORY * len(kind) + _EDGE_MEMORY * len(edges)
    Estimate(packets.sum(), events, memory, amount[sends].sum()).check("this graph", network)
    poll = make_poll(int(packets.sum()), progress, stop)
    poll(0)

    whole = ticks(amount * delays, "the longest delay") + np.rint(amount * sends).astype(np.int64)
    operations = np.stack((kind, rank, peer, match, whole), axis=1)
    fabric = make_fabric([network], lambda _: np.unique((rank * n + peer)[remote]))
    ends = np.empty(len(kind), np.int64)
    with engine_errors():
        time, *counts = _packets.run_graph(
            fabric, make_options(network, shortcuts), poll, operations, edges, ends
        )
    count, sent, received = counts
    per_ns = _packets.TICKS_PER_NS
    return GraphResult(time / per_ns, count, sent, received, ends / per_ns)


def _integers(graph: OperationGraph, name: str) -> Ints:
    array = np.asarray(getattr(graph, name))
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    return array.astype(np.int64)


def _edges(graph: OperationGraph, name: str) -> Ints:
    edges, count = _integers(graph, name), np.size(graph.kind)
    if edges.size and edges.shape[1:] != (2,):
        raise ValueError(f"{name} must have rows of two operations, not the shape {edges.shape}")
    if len(bad := edges[(edges < 0) | (edges >= count)]):
        raise ValueError(f"{name} names operation {bad[0]}, outside 0 to {count - 1}")
    edges = edges.reshape(-1, 2)
    return np.column_stack((edges, np.full(len(edges), name == "after_start")))


def _match(kind: Ints, rank: Ints, peer: Ints, tag: Ints) -> Ints:
    """For each send, its receive."""
    sends, receives = np.flatnonzero(kind == Kind.SEND), np.flatnonzero(kind == Kind.RECEIVE)
    sent = np.stack((rank[sends], peer[sends], tag[sends]), axis=1)
    taken = np.stack((peer[receives], rank[receives], tag[receives]), axis=1)
    channels, channel = np.unique(np.concatenate((sent, taken)), axis=0, return_inverse=True)
    sides = np.split(channel.ravel(), [len(sends)])
    out, into = (np.bincount(side, minlength=len(channels)) for side in sides)
    if len(odd := np.flatnonzero(out != into)):
        source, target, label = channels[odd[0]]
        raise ValueError(
            f"rank {source} sends {out[odd[0]]} messages with tag {label} to rank {target}, "
            f"which receives {into[odd[0]]}"
        )
    first, second = (np.argsort(side, kind="stable") for side in sides)
    match = np.zeros(len(kind), np.int64)
    match[sends[first]] = receives[second]
    return match
