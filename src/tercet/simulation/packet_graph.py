"""The packet model on any dependency graph of sends, receives and delays, in flat arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import product
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from tercet import _packets
from tercet._errors import DeadlockError
from tercet.networks.circuits import Wiring
from tercet.networks.links import Floats
from tercet.networks.network import Network
from tercet.schedules.symmetry import Ints
from tercet.simulation.packet_engine import (
    Estimate,
    PacketResult,
    Progress,
    count_hops,
    count_packets,
    engine_errors,
    make_fabric,
    make_options,
    make_poll,
    most_paths,
    simplest,
    ticks,
)

ANY = -1  # As a receive's peer or tag.

Describe = Callable[[int], str]  # Names an operation in an error.

_OPERATION_MEMORY, _EDGE_MEMORY = 300, 60
_MOST_SHOWN = 8  # Operations of a cycle.


class Kind(IntEnum):
    SEND = 0  # Ends when its last byte has left. It does not wait for the receive.
    RECEIVE = 1  # Ends when it has started and its message's last byte is in.
    DELAY = 2  # Holds its cpu, if it has one.


@dataclass(frozen=True, eq=False)
class OperationGraph:
    """The first five arrays have one entry for each operation.

    An operation starts as soon as its edges and its cpu allow; no step delay is added. Messages
    match as in MPI: in order of arrival, with the receive that started first, and those of one
    sender in the order in which they started. Ties go by listed order.
    """

    kind: ArrayLike
    rank: ArrayLike
    peer: ArrayLike  # Ignored for a delay, as is the tag.
    tag: ArrayLike
    amount: ArrayLike  # A send's bytes or a delay's nanoseconds. Ignored for a receive.
    after_end: ArrayLike = ()  # Rows (a, b): b starts after a ends.
    after_start: ArrayLike = ()  # Rows (a, b): b starts after a starts.
    cpu: ArrayLike | None = None  # Of its rank, for each operation. None: no sharing.
    wiring: ArrayLike = 0  # For each send, its place among the wirings of an optical fabric.


@dataclass(frozen=True)
class GraphResult(PacketResult):
    starts_ns: Floats  # Of each operation.
    ends_ns: Floats


def simulate_graph(
    graph: OperationGraph,
    network: Network,
    wirings: Sequence[Wiring] = (),
    *,
    describe: Describe = "operation {}".format,
    shortcuts: bool = True,
    progress: Progress | None = None,
) -> GraphResult:
    """Like `simulate_packets`. A cycle raises `DeadlockError`, an unmatched message ValueError."""
    n = network.ranks
    kind, rank, peer, tag = (_integers(graph, name) for name in ("kind", "rank", "peer", "tag"))
    amount = np.asarray(graph.amount, np.float64)
    cpu = np.arange(kind.size) if graph.cpu is None else _integers(graph, "cpu")
    if any(array.shape != (kind.size,) for array in (kind, rank, peer, tag, amount, cpu)):
        raise ValueError("kind, rank, peer, tag, amount and cpu need one entry per operation")
    sends, delays = kind == Kind.SEND, kind == Kind.DELAY
    peer, amount = np.where(delays, rank, peer), np.where(kind == Kind.RECEIVE, 0, amount)
    named = np.where((kind == Kind.RECEIVE) & (peer == ANY), rank, peer)
    for name, values, limit in (("kind", kind, len(Kind)), ("rank", rank, n), ("peer", named, n)):
        if len(bad := np.flatnonzero((values < 0) | (values >= limit))):
            raise ValueError(
                f"{describe(bad[0])} has the {name} {values[bad[0]]}, outside 0 to {limit - 1}"
            )
    if len(bad := np.flatnonzero(~np.isfinite(amount) | (amount < 0))):
        raise ValueError(
            f"{describe(bad[0])} has the amount {amount[bad[0]]}, which is negative or not finite"
        )
    if len(bad := np.flatnonzero(sends & (tag < 0))):
        raise ValueError(f"{describe(bad[0])} is a send with the negative tag {tag[bad[0]]}")
    edges = np.concatenate((_edges(graph, "after_end"), _edges(graph, "after_start")))
    _check_counts(kind, rank, peer, tag, describe)

    remote = sends & (rank != peer)
    packets = count_packets(amount[remote], network)
    wiring = np.broadcast_to(_integers(graph, "wiring"), kind.shape)
    wired = [network._wired(each) for each in wirings] or [network]
    hops = np.zeros(len(kind))
    for index, each in enumerate(wired):
        own = remote & (wiring == index)
        hops[own] = count_hops(each, rank[own], peer[own])
    events = (packets * hops[remote]).sum()
    memory = _OPERATION_MEMORY * len(kind) + _EDGE_MEMORY * len(edges)
    Estimate(packets.sum(), events, memory, amount[sends].sum()).check("this graph", network)
    poll = make_poll(int(packets.sum()), progress)
    poll(0)

    whole = ticks(amount * delays, "the longest delay") + np.rint(amount * sends).astype(np.int64)
    processor = np.unique(np.unique(cpu, return_inverse=True)[1] * n + rank, return_inverse=True)[1]
    operations = np.stack((kind, rank, processor, peer, tag, whole, wiring), axis=1)
    if len(wired) == 1:
        wired = [network := simplest(wired[0], [(rank[remote], peer[remote])])]
    paths = most_paths(network, amount[remote].max(initial=0))
    fabric = make_fabric(
        wired, lambda i: np.unique((rank * n + peer)[remote & (wiring == i)]), paths
    )
    outcomes = np.empty((len(kind), 3), np.int64)
    with engine_errors():
        time, *counts = _packets.run_graph(
            fabric, make_options(network, shortcuts), poll, operations, edges, outcomes
        )
    starts, ends, partner = outcomes.T
    if (ends < 0).any():
        _explain_stall(operations, edges, outcomes, describe)
    if len(bad := np.flatnonzero(sends & (partner < 0))):
        raise ValueError(f"{describe(bad[0])} is unmatched: no receive is left for it")
    count, sent, received = counts
    per_ns = _packets.TICKS_PER_NS
    return GraphResult(time / per_ns, count, sent, received, starts / per_ns, ends / per_ns)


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


def _check_counts(kind: Ints, rank: Ints, peer: Ints, tag: Ints, describe: Describe) -> None:
    """Before a long run, find an unmatched message at any rank that uses no wildcard."""
    sends, receives = kind == Kind.SEND, kind == Kind.RECEIVE
    source, target = np.where(sends, rank, peer), np.where(sends, peer, rank)
    wild = rank[receives & ((peer == ANY) | (tag == ANY))]
    which = np.flatnonzero((sends | receives) & ~np.isin(target, wild))
    which = which[np.lexsort((tag[which], target[which], source[which]))]
    keys = np.stack((source[which], target[which], tag[which]))
    channel = np.diff(keys, prepend=ANY).any(axis=0).cumsum()
    surplus = np.bincount(channel, np.where(sends[which], 1, -1))
    if len(odd := which[surplus[channel] != 0]):
        members = which[channel == channel[which == odd.min()][0]]
        out, into = members[sends[members]], members[receives[members]]
        spare = int(out[len(into)] if len(out) > len(into) else into[len(out)])
        raise ValueError(
            f"{describe(spare)} is unmatched: with tag {tag[spare]}, rank {source[spare]} sends "
            f"{len(out)} to rank {target[spare]}, which receives {len(into)}"
        )


def _explain_stall(operations: Ints, edges: Ints, outcomes: Ints, describe: Describe) -> NoReturn:
    """Follow what the first unfinished operation waits for, to a cycle or to a dead end."""
    kind, rank, _, peer, tag, *_ = operations.T
    start, end, _ = outcomes.T
    before, after, on_start = edges.T
    unmet = np.where(on_start, start[before], end[before]) < 0
    waits_for = np.full(len(kind), -1)
    waits_for[after[unmet]] = before[unmet]
    unsent: dict[tuple[int, int, int], int] = {}
    for send in np.flatnonzero((kind == Kind.SEND) & (start < 0)).tolist():
        for source, label in product((int(rank[send]), ANY), (int(tag[send]), ANY)):
            unsent.setdefault((int(peer[send]), source, label), send)
    # Only a receive can start and not end.
    for receive in np.flatnonzero((start >= 0) & (end < 0)).tolist():
        wanted = int(rank[receive]), int(peer[receive]), int(tag[receive])
        if wanted not in unsent:
            raise ValueError(f"{describe(receive)} is unmatched: no send is left for it")
        waits_for[receive] = unsent[wanted]
    path: dict[int, int] = {}
    at = int(np.flatnonzero(end < 0)[0])
    while at not in path:
        path[at] = len(path)
        at = int(waits_for[at])
    cycle = list(dict.fromkeys(map(describe, list(path)[path[at] :])))
    names = cycle[:_MOST_SHOWN]
    if len(cycle) > _MOST_SHOWN:
        names.append(f"{len(cycle) - _MOST_SHOWN} more")
    raise DeadlockError(
        f"a cycle, in which each waits for the next: {' -> '.join(names)} -> back to the first"
    )
