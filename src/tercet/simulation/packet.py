"""The packet model: a schedule timed packet by packet. `docs/models.md` has its rules."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

import numpy as np

from tercet import _packets
from tercet.networks.circuits import Circuits
from tercet.networks.links import Floats
from tercet.networks.network import Network
from tercet.networks.routing import check_subrings
from tercet.schedules.model import Schedule
from tercet.schedules.symmetry import Ints
from tercet.simulation.packet_engine import (
    MAX_MEMORY,
    Estimate,
    PacketResult,
    Progress,
    TooLargeError,
    count_hops,
    count_packets,
    engine_errors,
    make_fabric,
    make_options,
    make_poll,
    most_paths,
    routes_itself,
    simplest,
    ticks,
)
from tercet.simulation.slices import count_slices
from tercet.simulation.traffic import LaneTraffic, Traffic, traffic

# What the engine holds, in bytes, and what a message costs it beside its packets, in events.
_MESSAGE_MEMORY, _HOP_MEMORY, _PACKET_MEMORY, _PEER_MEMORY, _TABLE_MEMORY = 160, 8, 16, 32, 60
_LINK_MEMORY = 150
_MESSAGE_EVENTS = 8

_STEP, _SOURCE, _TARGET = range(3)  # Columns of the engine's transfers.


@dataclass(frozen=True, eq=False)
class _Wirings:
    networks: list[Network]  # One for each distinct wiring.
    of_step: Ints
    pause: Ints  # Before each step, in ticks, or -1 for no rewiring.


@contextmanager
def _with_advice() -> Iterator[None]:
    """A schedule, unlike a graph of operations, has another model to turn to."""
    try:
        yield
    except TooLargeError as error:
        advice = "Use the analytic model (--model analytic), or a smaller size or network."
        raise TooLargeError(f"{error}. {advice}") from None


@_with_advice()
def simulate_packets(
    schedule: Schedule,
    network: Network,
    size: float,
    circuits: Circuits | None = None,
    *,
    shortcuts: bool = True,
    progress: Progress | None = None,
) -> PacketResult:
    """Time the schedule at `size` bytes. Without `circuits`, an optical fabric keeps its wiring.

    `shortcuts` change only how long this takes. The run releases the GIL. About ten times a second
    it calls `progress(packets, total)`, which may raise to stop it. A run past the limits raises
    `TooLargeError` before it starts.
    """
    messages, wirings, estimate = _prepare(schedule, network, size, circuits)
    total = int(estimate.packets)
    poll = make_poll(total, progress)
    poll(0)
    shared, peers, listed = _transfers(messages, network)
    largest = max(lane.bytes.max(initial=0) for lane in messages.lanes)
    pairs = partial(_pairs, shared, peers, listed, wirings.of_step)
    if network.kind != "optical":
        ends = [(np.arange(network.ranks), row) for row in peers]
        network = simplest(network, [*ends, (listed[:, _SOURCE], listed[:, _TARGET])])
        wirings = replace(wirings, networks=[network])
    fabric = make_fabric(wirings.networks, pairs, most_paths(network, largest))
    with engine_errors():
        time, packets, sent, received = _packets.run_steps(
            fabric,
            make_options(network, shortcuts),
            poll,
            network.ranks,
            shared,
            peers.ravel(),
            listed,
            wirings.of_step,
            wirings.pause,
            int(ticks(network.step_delay, "the step delay")),
            count_slices(schedule, network, size),
        )
    if progress is not None:
        progress(total, total)
    return PacketResult(time / _packets.TICKS_PER_NS, packets, sent, received)


@_with_advice()
def check_packets(
    schedule: Schedule, network: Network, size: float, circuits: Circuits | None = None
) -> Estimate:
    """What a run would cost. Raises the `TooLargeError` of `simulate_packets`, if that would."""
    return _prepare(schedule, network, size, circuits)[-1]


def _prepare(
    schedule: Schedule, network: Network, size: float, circuits: Circuits | None
) -> tuple[Traffic, _Wirings, Estimate]:
    messages = _messages(schedule, network, size)
    wirings = _wirings(network, circuits, schedule.steps)
    estimate = _estimate(messages, network, wirings, count_slices(schedule, network, size))
    estimate.check(f"{schedule.name} at {size:,.0f} B", network)
    return messages, wirings, estimate


def _messages(schedule: Schedule, network: Network, size: float) -> Traffic:
    """Those of one slice."""
    network._check_ranks(schedule.name, schedule.ranks)
    if isinstance(size, bool) or not isinstance(size, Real):
        raise TypeError(f"the size must be a number of bytes, not {size!r}")
    if not 0 <= size < 2**100:
        raise ValueError(f"the size {size!r} must be from 0 to 2^100 bytes")
    exact = traffic(schedule, size / count_slices(schedule, network, size))
    lanes = tuple(replace(lane, bytes=whole_bytes(lane.bytes)) for lane in exact.lanes)
    return replace(exact, lanes=lanes)


def whole_bytes(sizes: Floats) -> Floats:
    """Upward, so that no time can fall below a bound. The margin spares exact sizes."""
    return np.ceil(sizes * (1 - 1e-13))


def _wirings(network: Network, circuits: Circuits | None, steps: int) -> _Wirings:
    of_step, pause = np.zeros(steps, np.int64), np.full(steps, -1, np.int64)
    if circuits is None:
        return _Wirings([network], of_step, pause)
    if network.kind != "optical" and circuits != Circuits():
        raise ValueError(f"only an optical network can be rewired, not {network.topology}")
    distinct = list(dict.fromkeys(run.wiring for run in circuits.runs))
    for run, span in circuits.spans(steps):
        of_step[span.start : span.stop] = distinct.index(run.wiring)
        if run.rewire and span:
            pause[span.start] = ticks(network.reconfig_delay, "the reconfiguration delay")
    return _Wirings([network._wired(wiring) for wiring in distinct], of_step, pause)


def _estimate(messages: Traffic, network: Network, wirings: _Wirings, slices: int) -> Estimate:
    n = network.ranks
    # The floor keeps the steps of all slices within the engine's 32 bits.
    packets, events, tables = 0.0, float(max(n, 8) * messages.steps), 0.0
    # Each wiring has links of its own. Alone they may pass the limit, and then nothing is routed.
    tables += _LINK_MEMORY * len(wirings.networks) * len(network._links.source)
    if tables > MAX_MEMORY:
        return Estimate(packets, events, tables, messages.total_bytes)
    in_flight = np.zeros(messages.steps)
    for whole_lane in messages.lanes:
        copies = n if whole_lane.symmetry else 1
        for index, wired in enumerate(wirings.networks):
            lane = whole_lane.take(np.flatnonzero(wirings.of_step[whole_lane.step] == index))
            check_subrings(wired, lane.sender, lane.receiver)
            count, hops = count_packets(lane.bytes, network), _typical_hops(wired, lane)
            packets += copies * count.sum()
            events += copies * (count * hops + _MESSAGE_EVENTS).sum()
            memory = _MESSAGE_MEMORY + _HOP_MEMORY * hops
            if network.buffer is None:
                # Every packet that must pass a router may come to wait in one.
                memory += _PACKET_MEMORY * count * (hops > 1)
            in_flight += copies * np.bincount(lane.step, memory, messages.steps)
            distinct = np.unique(lane.sender * n + lane.receiver, return_index=True)[1]
            tables += copies * len(distinct) * _PEER_MEMORY
            if not routes_itself(network):
                tables += copies * hops[distinct].sum() * _TABLE_MEMORY
    # A rank that waits for nobody sends all its slices at once.
    ahead = 1 if any(lane.symmetry for lane in messages.lanes) else slices
    held = tables + ahead * in_flight.max(initial=0)
    return Estimate(slices * packets, slices * events, held, slices * messages.total_bytes)


def _typical_hops(network: Network, lane: LaneTraffic) -> Floats:
    """In a symmetric lane, those of a rank well inside: on a mesh, rank 0's go the long way."""
    if lane.symmetry is None or network.kind != "mesh":
        return count_hops(network, lane.sender, lane.receiver)
    middle = np.ravel_multi_index([side // 2 for side in network.shape], network.shape)
    return count_hops(network, lane.sender + middle, lane.symmetry.place(middle, lane.receiver))


def _transfers(messages: Traffic, network: Network) -> tuple[Ints, Ints, Ints]:
    """The transfers that all ranks share, their tables of peers, and those listed one by one."""
    ranks, none = np.arange(network.ranks), np.empty((0, 5), np.int64)
    shared, listed, peers = [none], [none], [np.empty((0, network.ranks), np.int64)]
    for lane in messages.lanes:
        work = ticks(lane.reduced / (network.reduction_rate or np.inf), "one reduction")
        rows = np.stack((lane.step, lane.sender, lane.receiver, lane.bytes.astype(int), work), 1)
        if lane.symmetry is None:
            listed.append(rows)
            continue
        offsets, row = np.unique(lane.receiver, return_inverse=True)
        rows[:, _TARGET] = row + sum(map(len, peers))
        shared.append(rows)
        peers.append(lane.symmetry.place(ranks[None, :], offsets[:, None]))
    by_step, by_source = np.concatenate(shared), np.concatenate(listed)
    return (
        by_step[np.argsort(by_step[:, _STEP], kind="stable")],
        np.concatenate(peers),
        by_source[np.lexsort((by_source[:, _STEP], by_source[:, _SOURCE]))],
    )


def _pairs(shared: Ints, peers: Ints, listed: Ints, wiring_of_step: Ints, wiring: int) -> Ints:
    n = peers.shape[1]
    shared, listed = (rows[wiring_of_step[rows[:, _STEP]] == wiring] for rows in (shared, listed))
    placed = np.arange(n) * n + peers[np.unique(shared[:, _TARGET])]
    return np.union1d(placed, listed[:, _SOURCE] * n + listed[:, _TARGET])
