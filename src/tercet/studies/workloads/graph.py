"""A workload as the packet engine's graph of sends, receives and delays.

Each part has a beginning and an end. Between them lie its steps: a step delay that releases the
sends, and then a delay for the arithmetic, which waits for the receives.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from tercet.networks.circuits import RING, Wiring
from tercet.networks.links import Floats
from tercet.networks.network import Network
from tercet.schedules.symmetry import Ints
from tercet.simulation.packet import whole_bytes
from tercet.simulation.packet_engine import Progress
from tercet.simulation.packet_graph import Kind, OperationGraph, simulate_graph
from tercet.simulation.traffic import Traffic, joined
from tercet.studies.workloads.jobs import Task


@dataclass(frozen=True, eq=False)
class Parts:
    """Those of all jobs, task by task."""

    tasks: list[Task]
    task: Ints
    job: Ints
    rank: Ints  # In its job.
    node: Ints
    time_ns: Floats
    processor: Ints  # Or -1.
    edges: Ints

    @cached_property
    def first(self) -> Ints:
        """The first part of each task, and one more."""
        return np.searchsorted(self.task, np.arange(len(self.tasks) + 1))


@dataclass(frozen=True, eq=False)
class Messages:
    """Those of all tasks, task by task. The ends are parts."""

    task: Ints
    step: Ints
    sender: Ints
    receiver: Ints
    bytes: Floats
    reduced: Floats

    @classmethod
    def of(cls, traffics: dict[int, Traffic], parts: Parts) -> "Messages":
        distinct = {id(each): each for each in traffics.values()}
        listed = {key: each.listed() for key, each in distinct.items()}
        lanes = [listed[id(each)] for each in traffics.values()]
        task = np.repeat(np.array(list(traffics), np.int64), [len(each) for each in lanes])
        all_, first = joined(lanes), parts.first[task]
        ends = all_.sender + first, all_.receiver + first
        return cls(task, all_.step, *ends, whole_bytes(all_.bytes), all_.reduced)


@dataclass(frozen=True, eq=False)
class Rewirings:
    """Run 0 is the plain ring, and a rewiring precedes each other run."""

    wirings: list[Wiring]  # Of each run.
    run: Ints  # Of each message.


@dataclass(frozen=True, eq=False)
class Times:
    start: Floats  # Of each part, as is the next.
    end: Floats
    arrived: Floats  # Of each message.
    rewired: Floats  # When each rewiring began.


def run(
    parts: Parts,
    messages: Messages,
    rewirings: Rewirings | None,
    network: Network,
    jobs: Sequence[str],
    progress: Progress,
) -> Times:
    """A cycle raises DeadlockError."""
    count, every = len(messages.task), np.arange(len(parts.task))
    rewirings = rewirings or Rewirings([RING], np.zeros(count, np.int64))
    # A cell is a step in which a part sends or receives.
    steps = messages.step.max(initial=0) + 1
    ends = np.concatenate((messages.sender, messages.receiver))
    cells, cell = np.unique(ends * steps + np.tile(messages.step, 2), return_inverse=True)
    owner, (out, into) = cells // steps, cell.reshape(2, count)
    sends = np.bincount(out, minlength=len(cells)) > 0
    work = np.bincount(into, messages.reduced, len(cells)) / (network.reduction_rate or np.inf)

    blocks: list[tuple[Kind, Ints, ArrayLike]] = [
        (Kind.DELAY, every, parts.time_ns),
        (Kind.DELAY, every, 0),
        (Kind.DELAY, owner, sends * network.step_delay),
        (Kind.DELAY, owner, work),
        (Kind.SEND, messages.sender, messages.bytes),
        (Kind.RECEIVE, messages.receiver, 0),
        (Kind.DELAY, np.zeros(len(rewirings.wirings) - 1, np.int64), network.reconfig_delay),
    ]
    lengths = [len(each) for _, each, _ in blocks]
    numbers = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    begin, end, delay, arithmetic, send, receive, rewiring = numbers
    part = np.concatenate([each for _, each, _ in blocks])

    is_first = np.diff(owner, prepend=-1) != 0
    later = rewirings.run > 0
    earlier = rewirings.run < len(rewiring)
    reduces = earlier & (messages.reduced > 0) & (work[into] > 0)
    edges = [
        (end[parts.edges[:, 0]], begin[parts.edges[:, 1]]),
        (begin, end),
        (np.where(is_first, begin[owner], arithmetic - 1), delay),
        (delay, arithmetic),
        (delay[out], send),
        (receive, arithmetic[into]),
        (arithmetic[np.roll(is_first, -1)], end[owner[is_first]]),
        (send, end[messages.sender]),
        (rewiring[:-1], rewiring[1:]),
        (receive[earlier], rewiring[rewirings.run[earlier]]),
        (arithmetic[into[reduces]], rewiring[rewirings.run[reduces]]),
        (rewiring[rewirings.run[later] - 1], delay[out[later]]),
    ]
    peer, tag, wiring = np.zeros((3, len(part)), np.int64)
    peer[send], peer[receive] = parts.node[messages.receiver], parts.node[messages.sender]
    tag[send] = tag[receive] = np.arange(count)
    wirings = list(dict.fromkeys(rewirings.wirings))
    wiring[send] = np.array([wirings.index(each) for each in rewirings.wirings])[rewirings.run]
    cpu = np.arange(len(part))
    cpu[begin] = np.where(parts.processor < 0, begin, len(part) + parts.processor)
    graph = OperationGraph(
        np.repeat([kind for kind, _, _ in blocks], lengths),
        parts.node[part],
        peer,
        tag,
        np.concatenate([np.broadcast_to(amount, len(each)) for _, each, amount in blocks]),
        np.concatenate([np.column_stack(each) for each in edges]),
        cpu=cpu,
        wiring=wiring,
    )

    def describe(operation: int) -> str:
        own = part[operation]
        job = f" of {jobs[parts.job[own]]}" * (len(jobs) > 1)
        return f"{parts.tasks[parts.task[own]].name} on rank {parts.rank[own]}{job}"

    result = simulate_graph(graph, network, wirings, describe=describe, progress=progress)
    starts, stops = result.starts_ns, result.ends_ns
    return Times(starts[begin], stops[end], stops[receive], starts[rewiring])
