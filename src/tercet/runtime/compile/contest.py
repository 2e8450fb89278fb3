"""What "auto" runs: the schedule that the cost model finds fastest.

First the algorithms are priced between the hosts alone. Those that win at some size are then placed
on the ranks, and priced in full. Nothing here is timed, so every rank and every run finds the same.
For one machine the winners are kept in auto.json, which tools/auto_table.py writes.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import islice, pairwise

import numpy as np

from tercet._errors import ScheduleError
from tercet.algorithms import hierarchical, registry
from tercet.networks.clusters import Cluster, ordinary
from tercet.runtime.compile.proofs import report
from tercet.runtime.compile.slicing import WIDEST_MESSAGE, ring_bytes_for, slice_bytes
from tercet.schedules.builder import assemble
from tercet.schedules.collectives import SYMMETRIC, Collective
from tercet.schedules.model import Schedule
from tercet.schedules.shapes import Shape, ceil_log
from tercet.schedules.view import widest_exchange
from tercet.simulation.placed import price

# The choice is made at each of these sizes, and holds down to the one before.
_SIZES = [round(2 ** (half / 2)) for half in range(12, 61)]
_MANY_RANKS = 128  # Beyond that, a runner-up between the hosts is not worth the time to place it.
_MOST_PLANNED = 256  # Hosts.
# Past so many hosts, these take long to build and have no chance.
_MOST_HOSTS = {"direct-latency": 64, "chain": 256, "bucket": 256}


@dataclass(frozen=True)
class _Entrant:
    schedule: Schedule
    fixed: float
    per_byte: float
    hosts: tuple[int, ...]

    def seconds(self, size: int) -> float:
        """The engine runs a long vector in slices, and each pays for every step."""
        passes = max(1, size / self._sliced_from)
        return (passes * self.fixed + size * self.per_byte) / 1e9

    @cached_property
    def _sliced_from(self) -> int:
        schedule = self.schedule
        is_alltoall = schedule.collective == Collective.ALLTOALL
        pieces = min((x.ranks if is_alltoall else x.blocks) / x.share for x in schedule.lanes)
        crowd = max(Counter(self.hosts).values())
        staging = ring_bytes_for(crowd), crowd < len(self.hosts)
        return int(pieces * slice_bytes(schedule, *staging))

    @cached_property
    def has_identical_bits(self) -> bool:
        return bool(report(self.schedule).identical_bits)


@dataclass(frozen=True)
class Contest:
    cluster: Cluster | None  # None on one machine.
    entrants: list[_Entrant]
    exact: bool  # Whether the order of combining changes no bit.

    def ranking(self, size: int) -> list[tuple[Schedule, float]]:
        """The best two, with their seconds."""
        at = next((each for each in _SIZES if each >= size), _SIZES[-1])
        return [(each.schedule, each.seconds(size)) for each in self._best(at, 2)]

    @cached_property
    def ends(self) -> list[int]:
        """The sizes after which the choice changes."""
        winners = [(size, self._best(size, 1)[0]) for size in _SIZES]
        return [size for (size, one), (_, other) in pairwise(winners) if one is not other]

    def finalists(self, places: int) -> list[Schedule]:
        found = (each.schedule for size in _SIZES for each in self._best(size, places))
        return list(dict.fromkeys(found))

    def _best(self, size: int, count: int) -> list[_Entrant]:
        # Rounded, since machines may differ in the last bits of a sum.
        ranked = sorted(self.entrants, key=lambda each: float(f"{each.seconds(size):.5e}"))
        suited = (each for each in ranked if self.exact or each.has_identical_bits)
        return list(islice(suited, count))


def contest(
    collective: Collective, hosts: tuple[int, ...], cluster: Cluster | None, exact: bool
) -> Contest:
    """`hosts` has each rank's. With no `cluster` they only tell which ranks share one."""
    exact = exact or collective != Collective.ALLREDUCE  # Others sum each block once.
    if cluster is None and len(set(hosts)) > 1:
        hosts, cluster = _numbered(hosts), ordinary(len(set(hosts)))
    return _hold(collective, hosts, cluster, exact)


@lru_cache(maxsize=64)
def _hold(
    collective: Collective, hosts: tuple[int, ...], cluster: Cluster | None, exact: bool
) -> Contest:
    leaders = tuple(dict.fromkeys(hosts)) if cluster else hosts
    schedules = [*_built(collective, _names(collective, len(leaders)), leaders, cluster)]
    schedules += _planned(collective, leaders, cluster, exact)
    first = Contest(cluster, priced(schedules, leaders, cluster), exact)
    if len(leaders) == len(hosts):
        return first
    finalists = first.finalists(1 if len(hosts) > _MANY_RANKS else 2)
    entrants = priced(_two_level(finalists, hosts), hosts, cluster)
    if entrants and collective != Collective.ALLTOALL:
        return Contest(cluster, entrants, True)  # Their bits are identical if the leaders' are.
    names = {"direct", *(each.name for each in finalists)}
    one_level = [name for name in _names(collective, len(hosts)) if name in names]
    entrants += priced(_built(collective, one_level, hosts, cluster), hosts, cluster)
    return Contest(cluster, entrants, exact)


def _names(collective: Collective, hosts: int) -> list[str]:
    # The first wins a tie, and the simplest should.
    names = sorted(registry.built_in_names(collective), key=lambda name: "direct" not in name)
    if collective == Collective.ALLREDUCE:  # The least radix for each number of steps.
        radices = {ceil_log(hosts, radix): radix for radix in range(min(hosts - 1, 16), 1, -1)}
        names += [f"multiplying-{radix}" for radix in radices.values()]
    return [name for name in names if hosts <= _MOST_HOSTS.get(name, hosts)]


def _built(
    collective: Collective, names: Iterable[str], hosts: tuple[int, ...], cluster: Cluster | None
) -> Iterator[Schedule]:
    for name in names:
        with suppress(ValueError):  # It cannot serve so many.
            yield place(collective, name, hosts, cluster)


def _planned(
    collective: Collective, hosts: tuple[int, ...], cluster: Cluster | None, exact: bool
) -> Iterator[Schedule]:
    """The planner's mixtures for a whole ring or torus, at sizes that fill a link for some hops."""
    is_mixed = collective in (Collective.ALLREDUCE, Collective.REDUCE_SCATTER, Collective.ALLGATHER)
    if not (is_mixed and cluster and cluster.network.kind in ("ring", "torus")):
        return
    network = cluster.network
    if hosts != tuple(range(network.ranks)) or len(hosts) > _MOST_PLANNED:
        return
    from tercet.planning.mixtures import search

    find = partial(search, max_messages=None, identical_bits=not exact, count=2)
    for hops in (4, 32, 256):
        size = max(1, round(hops * network.bandwidth * network.hop_latency))
        with suppress(ValueError, ScheduleError):  # A finalist is past a limit of size.
            for schedule, _ in find(collective, network.shape, network, size):
                report(schedule)  # Proves it, or raises.
                yield schedule


def _two_level(betweens: list[Schedule], hosts: tuple[int, ...]) -> Iterator[Schedule]:
    can_stripe = min(Counter(hosts).values()) > 1  # With one lane it is "wide" again.
    for between in betweens:
        for inside in ("wide", "striped") if can_stripe else ("wide",):
            name = f"{inside}+{between.name}"
            with suppress(ValueError):  # It would list too much.
                if registry.levels(between.collective, name):
                    yield _composed(name, inside, between, hosts)


def priced(
    schedules: Iterable[Schedule], hosts: tuple[int, ...], cluster: Cluster | None
) -> list[_Entrant]:
    fitting = (each for each in schedules if widest_exchange(each) <= WIDEST_MESSAGE)
    return [_Entrant(each, *price(each, cluster, np.array(hosts)), hosts) for each in fitting]


def place(
    collective: Collective, name: str, hosts: tuple[int, ...], cluster: Cluster | None
) -> Schedule:
    """The schedule of a full name, for ranks on these hosts."""
    if not (levels := registry.levels(collective, name)):
        return registry.build(collective, name, _shape(collective, hosts, cluster))
    between = place(collective, levels[1], tuple(dict.fromkeys(hosts)), cluster)
    return _composed(name, levels[0], between, hosts)


@lru_cache(maxsize=64)
def _composed(name: str, inside: str, between: Schedule, hosts: tuple[int, ...]) -> Schedule:
    lanes = hierarchical.lanes(between.collective, _numbered(hosts), inside, between.lanes)
    return assemble(between.collective, name, len(hosts), lanes)


def _shape(collective: Collective, hosts: tuple[int, ...], cluster: Cluster | None) -> Shape:
    if cluster and collective in SYMMETRIC and hosts == tuple(range(cluster.network.ranks)):
        return tuple(side for side in cluster.network.shape if side > 1)
    return (len(hosts),)


def _numbered(hosts: tuple[int, ...]) -> tuple[int, ...]:
    numbers: dict[int, int] = {}
    return tuple(numbers.setdefault(host, len(numbers)) for host in hosts)
