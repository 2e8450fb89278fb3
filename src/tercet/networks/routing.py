"""Which links a message crosses. Routing knows nothing of sizes or times."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tercet.networks import spreading
from tercet.networks.links import Floats, Grid, Links, check_hops, spans
from tercet.networks.network import Network
from tercet.schedules.symmetry import Ints

MOST_PATHS = 64


class UnreachableError(ValueError):
    """A wiring gives a message no way to its receiver."""

    @classmethod
    def between(cls, network: Network, sender: int, receiver: int) -> "UnreachableError":
        return cls(
            f"rank {receiver} is unreachable from rank {sender} "
            f"on {network.topology} wired {network._wiring}"
        )


@dataclass(frozen=True, eq=False)
class Routes:
    """Weighted paths, ordered by pair. The weights of one pair's paths sum to 1."""

    pair: Ints  # For each path, an index into the senders and receivers.
    weight: Floats
    hops: Ints
    links: Ints  # Of all paths end to end, each in the order of travel.

    @cached_property
    def offsets(self) -> Ints:
        """Path i crosses `links[offsets[i]:offsets[i + 1]]`."""
        return np.concatenate(([0], np.cumsum(self.hops)))

    @cached_property
    def path(self) -> Ints:
        """The path that each entry of `links` belongs to."""
        return np.repeat(np.arange(len(self.hops)), self.hops)

    def costs(self, links: Links) -> tuple[Floats, Floats]:
        """By pair, as the mean of its paths: the time of a byte on all hops, and the latency."""
        pair, weight = self.pair[self.path], self.weight[self.path]
        pairs = int(self.pair.max(initial=-1)) + 1
        return (
            np.bincount(pair, weight / links.bandwidth[self.links], pairs).astype(np.float64),
            np.bincount(pair, weight * links.latency[self.links], pairs).astype(np.float64),
        )


def route(
    network: Network, sender: ArrayLike, receiver: ArrayLike, most: int = MOST_PATHS
) -> Routes:
    """Up to `most` paths from each sender to its receiver. That to itself has no links."""
    source, target = (np.ravel(a).astype(np.int64) for a in np.broadcast_arrays(sender, receiver))
    for ranks in (source, target):
        if len(outside := ranks[(ranks < 0) | (ranks >= network.ranks)]):
            raise ValueError(f"{network.topology} has no rank {outside[0]}")
    plain, others = plain_routes(network, source, target)
    if not len(others):
        return plain
    most = {"ordered": 0, "hash": 1}.get(network.routing, most)
    old, weight, hops, links = spreading.paths(
        network._links, onward(network), source[others], target[others], most, network.ranks
    )
    pair = np.concatenate((plain.pair, others[old]))
    hops, links = np.concatenate((plain.hops, hops)), np.concatenate((plain.links, links))
    order = np.argsort(pair, kind="stable")
    path, hop = spans(hops[order])
    first = (np.cumsum(hops) - hops)[order]
    weight = np.concatenate((plain.weight, weight))[order]
    return Routes(pair[order], weight, hops[order], links[first[path] + hop])


def plain_routes(network: Network, sender: Ints, receiver: Ints) -> tuple[Routes, Ints]:
    """The routes that have a closed form, and the pairs that are left to find by `onward`."""
    check_subrings(network, sender, receiver)
    is_plain = sender == receiver
    if network.kind != "graph" and network.routing != "hash":
        is_plain |= network.routing == "ordered" or is_straight(network, sender, receiver)
    pair = np.flatnonzero(is_plain)
    if network._grid:
        routes = _on_grid(network, network._grid, sender[pair], receiver[pair])
    else:
        routes = _on_tree(network, sender[pair], receiver[pair])
    routes = replace(routes, pair=pair[routes.pair])
    if network._has_down_links:
        is_plain[routes.pair[routes.path[network._links.down[routes.links]]]] = False
        kept = is_plain[routes.pair]
        routes = Routes(
            routes.pair[kept],
            routes.weight[kept],
            routes.hops[kept],
            routes.links[kept[routes.path]],
        )
    others = np.flatnonzero(~is_plain)
    if len(others) and (network.kind == "graph" or network._has_down_links):
        cut = others[~network._shortest_paths.reachable(sender[others], receiver[others])]
        if len(cut):
            raise UnreachableError.between(network, sender[cut[0]], receiver[cut[0]])
    return routes, others


def is_straight(network: Network, sender: Ints, receiver: Ints) -> NDArray[np.bool_]:
    """Which messages keep to one dimension of a grid, or to one leaf of a tree."""
    if grid := network._grid:
        moves = grid.coordinates[:, sender] != grid.coordinates[:, receiver]
        return np.asarray(moves.sum(axis=0) < 2)
    per_leaf = network.ranks // network._leaves
    return np.equal(sender // per_leaf, receiver // per_leaf)


def onward(network: Network) -> spreading.Onward:
    if network.kind == "graph" or network._has_down_links:
        return network._shortest_paths.onward
    return network._grid.onward if network._grid else partial(_onward_on_tree, network)


def check_subrings(network: Network, sender: Ints, receiver: Ints) -> None:
    """Raise if a wiring puts the ends of a message on different subrings."""
    if network.kind == "optical" and network._grid:
        ring = network._grid.coordinates[0]
        if len(apart := np.flatnonzero(ring[sender] != ring[receiver])):
            raise UnreachableError.between(network, sender[apart[0]], receiver[apart[0]])


def _on_grid(network: Network, grid: Grid, sender: Ints, receiver: Ints) -> Routes:
    """Dimension order, the first dimension first."""
    pair, weight = np.arange(len(sender)), np.ones(len(sender))
    legs: list[Ints] = []  # For each axis, the signed hops of every path.
    for axis in grid.axes:
        along = grid.coordinates[axis]
        hops, up = grid.travel(axis, along[sender[pair]], along[receiver[pair]], network.ties)
        old, second = spans(1 + (up == 0.5))
        check_hops(len(old))
        pair, weight = pair[old], (weight * np.where(up == 0.5, 0.5, 1))[old]
        legs = [leg[old] for leg in legs]
        legs.append(np.where((up[old] > 0) & (second == 0), hops[old], -hops[old]))
    total = sum((np.abs(leg) for leg in legs), np.zeros_like(pair))
    check_hops(int(total.sum()))
    links = np.empty(total.sum(), np.int64)
    written, point = np.cumsum(total) - total, grid.point[sender[pair]]
    for index, (axis, leg) in enumerate(zip(grid.axes, legs, strict=True)):
        side, stride = grid.shape[axis], prod(grid.shape[axis + 1 :])
        start = grid.coordinates[axis][sender[pair]]
        line = point - start * stride
        path, hop = spans(np.abs(leg))
        at = line[path] + (start[path] + hop * np.sign(leg)[path]) % side * stride
        port = index * len(grid.directions) + (leg < 0)
        links[written[path] + hop] = grid.link_at[port[path], at]
        written, point = written + np.abs(leg), line + (start + leg) % side * stride
    return Routes(pair, weight, total, links)


def _on_tree(network: Network, sender: Ints, receiver: Ints) -> Routes:
    """Through the leaf, and between leaves through the spine of the receiver's place in its own."""
    n, per_leaf = network.ranks, network.ranks // network._leaves
    check_hops(4 * len(sender))
    climb = sender - sender % per_leaf + receiver % per_leaf
    links = np.stack((sender, 2 * n + climb, 3 * n + receiver, n + receiver), axis=1)
    moves, far = sender != receiver, sender // per_leaf != receiver // per_leaf
    used = np.stack((moves, far, far, moves), axis=1)
    return Routes(np.arange(len(sender)), np.ones(len(sender)), 2 * moves + 2 * far, links[used])


def _onward_on_tree(network: Network, node: Ints, goal: Ints) -> tuple[Ints, Ints, Floats]:
    n, per_leaf = network.ranks, network.ranks // network._leaves
    leaf, home = node - n, goal // per_leaf
    is_spine = leaf >= network._leaves
    climbs = (leaf >= 0) & ~is_spine & (leaf != home)
    first = np.select(
        [node < n, is_spine, climbs],
        [node, 3 * n + home * per_leaf + leaf - network._leaves, 2 * n + leaf * per_leaf],
        n + goal,
    )
    which, place = spans(choices := np.where(climbs, per_leaf, 1))
    return which, first[which] + place, 1 / choices[which]
