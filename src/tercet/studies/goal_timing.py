"""Timing a GOAL file, or a custom MSCCL program, with the packet model."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tercet._errors import DeadlockError
from tercet.formats.goal_reading import ANY, CALC, RECV, SEND, Goal, is_goal, read_goal
from tercet.formats.msccl_custom import is_custom, read_custom
from tercet.networks.network import Network
from tercet.schedules.collectives import parse_collective
from tercet.simulation.packet_graph import Kind, OperationGraph, simulate_graph
from tercet.studies.simulating import NS_PER_US

Progress = Callable[[str, float], None]


def names_goal_file(subject: str) -> bool:
    """The name of a collective wins over a file's."""
    try:
        parse_collective(subject)
    except ValueError:
        return is_goal(subject) or is_custom(subject)
    return False


def time_goal(
    path: str, networks: Sequence[Network], progress: Progress = lambda stage, fraction: None
) -> tuple[list[dict[str, Any]], list[str]]:
    """A row for each network, and notes on what in the file was ignored.

    The rows have the keys of a schedule's, with None for what GOAL does not say.
    """
    goal = read_goal(path)
    for network in networks:
        if network.ranks != goal.ranks:
            raise ValueError(
                f"{path} has num_ranks {goal.ranks}, but {network.topology} has {network.ranks}"
            )
    notes = []
    if len(chosen := np.flatnonzero(goal.nic)):
        notes.append(f"nic is ignored, as on line {goal.line[chosen[0]]}: routing picks the links")
    rows = [_row(path, goal, each, partial(progress, "simulating")) for each in networks]
    return rows, notes + _short_receives(goal)


def time_custom(
    path: str, networks: Sequence[Network], sizes: list[int], progress: Progress
) -> list[dict[str, Any]]:
    """A row for each network and size."""
    goals = read_custom(path, sizes)
    for network in networks:
        if network.ranks != (ranks := goals[0].ranks):
            raise ValueError(f"{path} has {ranks} GPUs, but {network.topology} has {network.ranks}")
    return [
        _row(path, goal, network, partial(progress, "simulating")) | {"size_bytes": size}
        for network in networks
        for size, goal in zip(sizes, goals, strict=True)
    ]


def _short_receives(goal: Goal) -> list[str]:
    """A note if, with every message matched, some receive must be smaller than its send."""
    receives = goal.kind == RECV
    wild = goal.rank[receives & ((goal.peer == ANY) | (goal.tag == ANY))]
    source = np.where(receives, goal.peer, goal.rank)
    target = np.where(receives, goal.rank, goal.peer)
    # Pairing by size is the best case, whatever the order in which they really match.
    order = np.lexsort((goal.amount, goal.tag, source, target))
    order = order[~np.isin(target[order], wild)]
    sent, taken = order[goal.kind[order] == SEND], order[receives[order]]
    short = np.flatnonzero(goal.amount[taken] < goal.amount[sent])
    return [
        f"{goal.describe(taken[i])} takes {goal.amount[taken[i]]} B, but line "
        f"{goal.line[sent[i]]} sends {goal.amount[sent[i]]} B; the send's size counts"
        for i in short[:1]
    ]


def _row(
    path: str, goal: Goal, network: Network, progress: Callable[[float], None]
) -> dict[str, Any]:
    kind = np.select([goal.kind == SEND, goal.kind == RECV], [Kind.SEND, Kind.RECEIVE], Kind.DELAY)
    graph = OperationGraph(
        kind, goal.rank, goal.peer, goal.tag, goal.amount, goal.requires, goal.irequires, goal.cpu
    )
    try:
        result = simulate_graph(
            graph,
            network,
            describe=goal.describe,
            progress=lambda done, total: progress(done / max(total, 1)),
        )
    except (DeadlockError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from error
    return {
        "collective": None,
        "algorithm": path,
        "topology": network.topology,
        "ranks": goal.ranks,
        "size_bytes": None,
        "model": "packet",
        "time_us": result.time_ns / NS_PER_US,
        "lower_bound_us": _lower_bound(goal, network) / NS_PER_US,
        "steps": None,
        "max_messages_per_step": None,
        "reconfigure_before": [],
        "packets": result.packets,
        "messages": int((goal.kind == SEND).sum()),
        "bytes_sent": result.bytes_sent,
    }


def _lower_bound(goal: Goal, network: Network) -> float:
    """The busiest cpu's work, or the time for one rank's bytes to pass all its links at once."""
    calcs = goal.kind == CALC
    cpu = np.unique(goal.cpu[calcs], return_inverse=True)[1] * goal.ranks + goal.rank[calcs]
    bound = np.bincount(np.unique(cpu, return_inverse=True)[1], goal.amount[calcs]).max(initial=0)
    remote, links = (goal.kind == SEND) & (goal.peer != goal.rank), network._links
    for rank, node in ((goal.rank, links.source), (goal.peer, links.target)):
        load = np.bincount(rank[remote], goal.amount[remote], links.nodes)
        capacity = np.bincount(node, np.where(links.down, 0, links.bandwidth), links.nodes)
        bound = max(bound, (load[load > 0] / capacity[load > 0]).max(initial=0))
    return float(bound)
