"""Allgathers in fewer steps than the network's diameter, by messages to distant ranks.

The last steps carry the most bytes, so they go to neighbours. Working backwards from there, each
step reaches farther, and pairs the ranks so that their data comes to the most new ones.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from tercet.networks.links import Floats
from tercet.networks.network import Network
from tercet.networks.routing import route
from tercet.planning.synthesis.arcs import Arcs, Pairs, Table
from tercet.schedules.symmetry import Ints

MAX_RANKS = 256
_PATHS = 8  # Of a pair, to estimate its distance.

# For each of a step's messages, every rank's receiver, which is itself if it sends none.
_Step = list[Ints]


def shortcuts(network: Network, most: int, steps: int, *, backwards: bool) -> Iterator[Arcs]:
    """Sets of arcs for fewer than `steps` steps, in each of which a rank has `most` each way."""
    n = network.ranks
    routes = route(network, *np.divmod(np.arange(n * n), n), _PATHS)
    # A slow link counts as several hops.
    times = routes.costs(network._links)[0].reshape(n, n)
    distance = (times.T if backwards else times) / np.median(np.sort(times)[:, 1])
    seen = set()
    for near in range(1, 4):
        for growth in (2, 3, n):
            radii = [1] * near + [growth**power for power in range(1, min(steps - near, 12))]
            plan, reaches = _paired(distance, most, radii[: steps - 1])
            if reaches[0].all() and (key := np.array(plan).tobytes()) not in seen:
                seen.add(key)
                yield _arcs(network, plan, reaches, backwards)


def _paired(distance: Floats, most: int, radii: list[int]) -> tuple[list[_Step], list[Pairs]]:
    """The steps in order, and before each and after the last, whom each rank's data will reach."""
    rank = np.arange(len(distance))
    plan: list[_Step] = []
    reaches = [np.equal.outer(rank, rank)]
    for radius in radii:
        later, reach, step = reaches[0], reaches[0].copy(), []
        for _ in range(most):
            gain = (~reach).astype(np.float32) @ later.T * (distance <= radius + 0.01)
            # The nearer of equals, and first those who have the most to catch up.
            worth = (
                gain * ((~reach).sum(axis=1) + 1)[:, None] * (1 - 0.1 * distance / distance.max())
            )
            peer = linear_sum_assignment(worth, maximize=True)[1]
            step.append(np.where(gain[rank, peer] > 0, peer, rank))
            reach |= later[step[-1]]
        plan.insert(0, step)
        reaches.insert(0, reach)
        if reach.all():
            break
    return plan, reaches


def _arcs(network: Network, plan: list[_Step], reaches: list[Pairs], backwards: bool) -> Arcs:
    """With first trees in which a chunk moves only when it must."""
    peers = np.array(plan)
    n = peers.shape[2]
    places = np.array(np.nonzero(peers != np.arange(n)))
    when, slot, sender = places[:, np.argsort(peers[tuple(places)], kind="stable")]
    number = np.full(peers.shape, -1)
    number[when, slot, sender] = np.arange(len(when))
    arc: Table = np.full((n, n), -1, np.int32)
    root, target = np.divmod(np.arange(n * n), n)
    holder = root.copy()
    for step, later in enumerate(reaches[1:]):
        for turn, peer in enumerate(peers[step]):
            moves = np.flatnonzero(~later[holder, target] & later[peer[holder], target])
            taken, holder[moves] = number[step, turn, holder[moves]], peer[holder[moves]]
            is_new = (arc[root[moves], holder[moves]] < 0) & (holder[moves] != root[moves])
            arc[root[moves][is_new], holder[moves][is_new]] = taken[is_new]
    arcs = Arcs.of(network, sender, peers[when, slot, sender], backwards=backwards)
    return replace(arcs, only_step=when, first_arcs=arc)
