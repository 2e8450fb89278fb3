"""Which schedule each collective of a workload runs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

import numpy as np

from tercet.algorithms import registry
from tercet.networks.clusters import Cluster
from tercet.networks.network import Network
from tercet.networks.routing import route
from tercet.planning.bridge import halving_doubling, least_time
from tercet.runtime.compile.contest import contest, place, priced
from tercet.schedules.collectives import Collective
from tercet.schedules.model import Schedule
from tercet.simulation.traffic import Traffic, placed, traffic
from tercet.studies.entrants import R_HD
from tercet.studies.simulating import prove_if_foreign
from tercet.studies.workloads.jobs import Task

Nodes = tuple[int, ...]

_PAIRS = 2048  # About so many routes, and at least those round the group, tell how it lies.
_PATHS = 4


class Chooser:
    """Groups that lie alike in the network share a choice, so a thousand ranks need few."""

    def __init__(self, network: Network, messages_per_rank: float) -> None:
        self._network, self._allowance = network, messages_per_rank
        self._cluster = Cluster(network, 0, network.topology)
        self._firsts: dict[object, Nodes] = {}  # By layout.
        self._alike: dict[Nodes, Nodes] = {}
        self._chosen: dict[object, Schedule] = {}
        self.notes: list[str] = []

    def choose(self, task: Task, nodes: Nodes) -> Schedule:
        if nodes not in self._alike:
            self._alike[nodes] = self._firsts.setdefault(self._layout(nodes), nodes)
        nodes = self._alike[nodes]
        key = task.collective, task.algorithm, task.size, task.identical_bits, nodes
        if key not in self._chosen:
            self._chosen[key] = self._choose(task, nodes)
            if task.algorithm != "auto":
                prove_if_foreign(self._chosen[key])
        return self._chosen[key]

    def _layout(self, nodes: Nodes) -> object:
        """The nodes' offsets, and the time of a byte and the latency on routes between them."""
        count, links = len(nodes), self._network._links
        shifts = np.arange(1, count, 1 + count * count // _PAIRS)
        partners = np.take(nodes, np.arange(count) + shifts[:, None], mode="wrap")
        routes = route(self._network, nodes, partners, _PATHS)
        costs = [each.astype(np.float32).tobytes() for each in routes.costs(links)]
        return tuple(node - nodes[0] for node in nodes), *costs

    def _choose(self, task: Task, nodes: Nodes) -> Schedule:
        collective, algorithm, size = task.collective, task.algorithm, task.size
        assert collective is not None and size is not None
        if isinstance(algorithm, Schedule):
            if (algorithm.collective, algorithm.ranks) != (collective, len(nodes)):
                raise ValueError(
                    f"the schedule {algorithm.name!r} is for {algorithm.collective} on "
                    f"{algorithm.ranks} ranks, but this is {collective} on {len(nodes)}"
                )
            return algorithm
        if algorithm == R_HD:
            return halving_doubling(collective, len(nodes))
        if algorithm != "auto":
            named = self._built(collective, registry.variants(collective, algorithm), nodes)
            if len(named) == 1:
                return named[0]
            entrants = priced(named, nodes, self._cluster)
            return min(entrants, key=lambda each: each.seconds(size)).schedule
        held = contest(collective, nodes, self._cluster, not task.identical_bits)
        entrants = held.entrants
        with suppress(ValueError):  # There are not two levels.
            two_level = self._built(collective, registry.TWO_LEVEL_NAMES, nodes)
            entrants = entrants + priced(two_level, nodes, self._cluster)
        best = replace(held, entrants=entrants).ranking(size)[0][0]
        counts = [traffic(each.schedule).messages for each in entrants]
        most = max(self._allowance * len(nodes), min(counts))
        entrants = [each for each, count in zip(entrants, counts, strict=True) if count <= most]
        chosen = replace(held, entrants=entrants).ranking(size)[0][0]
        if chosen is not best:
            self.notes.append(
                f"{task.name} runs {chosen.name}, as {best.name} has too many messages to simulate"
            )
        if self._network.kind != "optical" or self._network.reconfigure == "never":
            return chosen
        suited = [each.schedule for each in entrants if held.exact or each.has_identical_bits]
        return min([chosen, *suited], key=lambda each: self._rewired(each, nodes, size))

    def _rewired(self, schedule: Schedule, nodes: Nodes, size: int) -> float:
        messages: Traffic = placed(traffic(schedule, size), nodes, self._network.ranks)
        return least_time(messages, self._network)

    def _built(self, collective: Collective, names: Sequence[str], nodes: Nodes) -> list[Schedule]:
        if not registry.levels(collective, names[0]):
            return [place(collective, name, nodes, self._cluster) for name in names]
        shape = self._network._two_levels
        if nodes != tuple(range(self._network.ranks)) or self._network._machine:
            machine = self._network._machine or 1
            counts = [len(list(each)) for _, each in groupby(nodes, lambda node: node // machine)]
            shape = len(counts), counts[0]
            if len(set(counts)) > 1 or min(shape) == 1:
                raise ValueError(f"{names[0]} needs several ranks on each of several machines")
        return [registry.build(collective, name, shape) for name in names]
