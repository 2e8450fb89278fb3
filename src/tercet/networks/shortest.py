"""Shortest paths over any links, for graphs and for detours round links that are down."""

from collections.abc import Callable

import numpy as np

from tercet.networks.links import Floats, Links, check_hops, spans
from tercet.schedules.symmetry import Ints

MAX_TABLE_BYTES = 1 << 30  # For the routing tables of one network.
_BATCH = 1 << 21  # Destinations times links, searched together.
# Costs are latencies scaled to at most 1, plus this for each hop, so that of two routes with the
# same latency the one with fewer hops wins.
_HOP = 1e-6


class _Adjacency:
    """The links that are up, grouped by the node at one of their ends."""

    def __init__(self, links: Links, end: Ints) -> None:
        up = np.flatnonzero(~links.down)
        self.order = up[np.argsort(end[up], kind="stable")]
        self.degree = np.bincount(end[up], minlength=links.nodes)
        self.first = np.cumsum(self.degree) - self.degree

    def of(self, nodes: Ints) -> tuple[Ints, Ints]:
        """Every link at these nodes: the index into `nodes`, and the link."""
        which, place = spans(self.degree[nodes])
        return which, self.order[self.first[nodes][which] + place]


def distances(links: Links, cost: Floats, nodes: Ints, *, outward: bool = False) -> Floats:
    """For each of `nodes`, the least cost to it from every node, or with `outward` from it."""
    near, far = (links.source, links.target) if outward else (links.target, links.source)
    adjacency = _Adjacency(links, near)
    best = np.full(len(nodes) * links.nodes, np.inf)
    stamp = np.empty(len(best), np.int64)
    front = np.arange(len(nodes)) * links.nodes + nodes
    best[front] = 0
    while len(front):
        node = front % links.nodes
        which, link = adjacency.of(node)
        reached, offer = (front - node)[which] + far[link], best[front][which] + cost[link]
        better = offer < best[reached]
        reached = reached[better]
        np.minimum.at(best, reached, offer[better])
        # Drops repeats without a sort: one writer of each entry finds its own stamp there.
        stamp[reached] = serial = np.arange(len(reached))
        front = reached[stamp[reached] == serial]
    return best.reshape(len(nodes), links.nodes)


def check_connected(links: Links, ranks: int, topology: str, name: Callable[[int], str]) -> None:
    """Raise unless every rank can reach every other."""
    for outward in (True, False):
        cost = distances(links, np.ones(len(links)), np.array([0]), outward=outward)[0, :ranks]
        lost = np.flatnonzero(np.isinf(cost)).tolist()
        if not lost:
            continue
        # If rank 0 is alone, it is the one to name.
        alone = len(lost) == ranks - 1 > 1
        odd, other = (0, lost[0]) if alone else (lost[0], 0)
        verb = "is unreachable from" if outward != alone else "cannot reach"
        more = "" if alone or len(lost) == 1 else f" ({len(lost)} ranks are cut off)"
        raise ValueError(f"{topology}: {name(odd)} {verb} {name(other)}{more}")


class ShortestPaths:
    """Routes of least latency, and of those the fewest hops. Tables are made when first needed."""

    def __init__(self, links: Links, ranks: int) -> None:
        if (needed := 12 * ranks * links.nodes) > MAX_TABLE_BYTES:
            raise ValueError(
                f"routing {ranks} ranks on a graph or round links that are down needs about "
                f"{needed / 2**30:.1f} GiB of tables, past the limit of {MAX_TABLE_BYTES >> 30} GiB"
            )
        self._links = links
        self._leaving = _Adjacency(links, links.source)
        self._cost = links.latency / (links.latency.max(initial=0) or 1) + _HOP
        self._known = np.zeros(ranks, np.bool_)
        self._distance = np.empty((ranks, links.nodes))
        self._next = np.empty((ranks, links.nodes), np.int32)

    def reachable(self, sender: Ints, receiver: Ints) -> np.ndarray:
        self._prepare(receiver)
        found: np.ndarray = np.isfinite(self._distance[receiver, sender])
        return found

    def paths(self, sender: Ints, receiver: Ints, split: bool) -> tuple[Ints, Floats, Ints, Ints]:
        """Each path's pair, weight and hop count, and the links of all paths end to end.

        With `split` a sender divides its bytes among all its links that start a shortest route.
        Every later node takes the first such link. The pairs must be distinct and reachable.
        """
        self._prepare(receiver)
        target = self._links.target
        if split:
            pair, link = self._leaving.of(sender)
            onward = self._distance[receiver[pair], target[link]] + self._cost[link]
            short = onward < self._distance[receiver, sender][pair] + _HOP / 4
            pair, link = pair[short], link[short]
        else:
            pair, link = np.arange(len(sender)), self._next[receiver, sender].astype(np.int64)
        hops = np.zeros(len(pair), np.int64)
        path, goal, walked = np.arange(len(pair)), receiver[pair], []
        total = 0
        while len(path):
            check_hops(total := total + len(path))
            walked.append((path, link))
            hops[path] += 1
            going = target[link] != goal
            path, goal = path[going], goal[going]
            link = self._next[goal, target[link[going]]].astype(np.int64)
        first, flat = np.cumsum(hops) - hops, np.empty(hops.sum(), np.int64)
        for hop, (path, link) in enumerate(walked):
            flat[first[path] + hop] = link
        return pair, 1 / np.bincount(pair)[pair], hops, flat

    def _prepare(self, receiver: Ints) -> None:
        links, up = self._links, self._leaving.order
        missing = np.unique(receiver[~self._known[receiver]])
        batch = max(1, _BATCH // max(len(links), links.nodes))
        for start in range(0, len(missing), batch):
            goals = missing[start : start + batch]
            distance = distances(links, self._cost, goals)
            onward = distance[:, links.target[up]] + self._cost[up]
            row, column = np.nonzero(onward < distance[:, links.source[up]] + _HOP / 4)
            first = np.full(distance.size, len(links))
            np.minimum.at(first, row * links.nodes + links.source[up[column]], up[column])
            self._distance[goals], self._next[goals] = distance, first.reshape(distance.shape)
            self._known[goals] = True
