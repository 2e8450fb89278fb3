"""Bridge: when to rewire an optical fabric during a collective, and to what.

Juerss and Schmid (arXiv 2605.12766) saw that one wiring u -> u + g serves a whole run of steps, so
that a few rewirings buy most of the gain. The search here finds the plan of least analytic time.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from tercet._units import parse_size
from tercet.algorithms import registry
from tercet.networks.circuits import RING, Circuits, Wiring
from tercet.networks.network import Network
from tercet.planning.optical.prices import is_all, routed_prices, stretches, stride_prices
from tercet.planning.optical.wiring_check import check_circuits
from tercet.planning.optical.wirings import Prices, cheapest, cheapest_wirings, greedy_wirings
from tercet.schedules.collectives import parse_collective
from tercet.schedules.model import Schedule
from tercet.schedules.symmetry import Kind
from tercet.simulation.traffic import Traffic, traffic

_HALVING_DOUBLING = {
    "allreduce": "rabenseifner",
    "reduce-scatter": "recursive-halving",
    "allgather": "recursive-doubling",
}


def plan_circuits(schedule: Schedule, network: Network, size: int | str) -> Circuits:
    """The wiring for each run of steps, by the network's `reconfigure` policy.

    "bridge" gives the least time, "always" gives each step its own best wiring, and "never" keeps
    the plain ring, as does any network that is not optical. Besides that ring, the choice is from:

        for shift schedules   every stride
        for xor schedules     each step's matching, with no way back to the ring (this is R-HD)
        for all others        the strides that divide the rank count
    """
    size = parse_size(size)
    network._check_ranks(schedule.name, schedule.ranks)
    # On one or two ranks the ring is the only wiring.
    if network.kind != "optical" or network.reconfigure == "never" or network.ranks < 3:
        return Circuits()
    messages = traffic(schedule)
    starts = stretches(messages)
    lengths = np.diff(starts, append=messages.steps).tolist()
    wirings = _candidates(messages)
    prices: Iterable[Prices]
    if is_all(messages, Kind.SHIFT) and not network._faults:
        prices = stride_prices(messages, network, starts, size)
    else:
        prices = routed_prices(messages, network, starts, size, wirings)
    if network.reconfigure == "always":
        chosen = greedy_wirings(prices)
    else:
        chosen = cheapest_wirings(
            (each * length for each, length in zip(prices, lengths, strict=True)),
            network.reconfig_delay,
            may_return=not is_all(messages, Kind.XOR),
        )
    circuits = Circuits.from_wirings(wirings[index] for index in np.repeat(chosen, lengths))
    if circuits != Circuits():  # A network has already checked its own ring.
        check_circuits(schedule, network, circuits)
    return circuits


def plan_sequence(
    rounds: Sequence[Traffic], idle: Sequence[float], network: Network
) -> list[Wiring]:
    """The wiring for each step of rounds of traffic that follow each other, by `reconfigure`.

    The traffic is in bytes. The fabric is `idle` for so long before each round, which hides as
    much of a rewiring there.
    """
    return _plan_sequence(rounds, idle, network)[0]


def least_time(messages: Traffic, network: Network) -> float:
    """The analytic time of traffic in bytes under Bridge's plan, but for its arithmetic."""
    return _plan_sequence([messages], [0], network)[1] + messages.steps * network.step_delay


def _plan_sequence(
    rounds: Sequence[Traffic], idle: Sequence[float], network: Network
) -> tuple[list[Wiring], float]:
    """As in `cheapest_wirings`, but a change costs less at the start of a round."""
    distinct = dict.fromkeys(rounds)
    wirings = list(dict.fromkeys(wiring for each in distinct for wiring in _candidates(each)))
    priced = {each: _stretch_prices(each, wirings, network) for each in distinct}
    may_return = len(rounds) > 1 or not is_all(rounds[0], Kind.XOR)  # As in R-HD.
    delay = 0 if network.reconfigure == "always" else network.reconfig_delay
    time = np.where(np.arange(len(wirings)) == 0, 0, np.inf)
    changes = np.zeros(len(wirings), np.int64)
    stages = []
    for messages, hidden in zip(rounds, idle, strict=True):
        for length, prices in priced[messages]:
            best = cheapest(time, changes)
            changed, count = time[best] + max(0, delay - hidden), changes[best] + 1
            is_tie = np.isclose(time, changed, rtol=1e-12, atol=0)
            change = np.where(is_tie, changes > count, time > changed)
            change[0] &= may_return
            time[change], changes[change] = changed, count
            time += length * prices
            stages.append((length, best, change))
            hidden = 0
    at, plan = cheapest(time, changes), list[Wiring]()
    for length, best, change in reversed(stages):
        plan += [wirings[at]] * length
        at = best if change[at] else at
    return plan[::-1], float(time.min())


def _stretch_prices(
    messages: Traffic, wirings: list[Wiring], network: Network
) -> list[tuple[int, Prices]]:
    """The steps in each stretch, and the price of one of them on each wiring."""
    starts = stretches(messages)
    if is_all(messages, Kind.SHIFT) and not network._faults:
        columns = [-1 if each.matching else each.stride - 1 for each in wirings]
        prices = [
            np.append(x, np.inf)[columns] for x in stride_prices(messages, network, starts, 1)
        ]
    else:
        prices = list(routed_prices(messages, network, starts, 1, wirings))
    return list(zip(np.diff(starts, append=messages.steps).tolist(), prices, strict=True))


def _candidates(messages: Traffic) -> list[Wiring]:
    n = messages.ranks
    if is_all(messages, Kind.SHIFT):
        return [Wiring(stride) for stride in range(1, n)]
    if is_all(messages, Kind.XOR):
        masks = {mask for lane in messages.lanes for mask in lane.receiver.tolist()}
        return [RING, *(Wiring(mask, matching=True) for mask in sorted(masks))]
    return [Wiring(stride) for stride in range(1, n) if n % stride == 0]


def halving_doubling(collective: str, ranks: int) -> Schedule:
    """The schedule of the R-HD baseline: recursive halving and doubling on one port.

    The catalogue's version adds a mirrored lane, and two matchings do not fit on one port.
    """
    collective = parse_collective(collective)
    if collective not in _HALVING_DOUBLING:
        raise ValueError(f"R-HD is for {', '.join(_HALVING_DOUBLING)}, not {collective}")
    if ranks < 2 or ranks & (ranks - 1):
        raise ValueError(f"R-HD needs 2, 4, 8 or another power of two ranks, not {ranks}")
    both = registry.schedule(collective, _HALVING_DOUBLING[collective], ranks)
    return replace(both, name="r-hd", lanes=(replace(both.lanes[0], share=Fraction(1)),))
