"""Which schedule runs a user's operation, and whether it keeps rank order."""

from functools import lru_cache
from math import prod

from tercet.algorithms import registry
from tercet.runtime.compile.proofs import report
from tercet.runtime.compile.selection import Algorithm, Choice, build, choose_on
from tercet.runtime.data.ops import Op
from tercet.schedules.builder import LaneBuilder, assemble
from tercet.schedules.collectives import Collective
from tercet.schedules.model import Schedule
from tercet.schedules.shapes import Shape

# The function sees whole arrays, so cutting the vector into blocks gains nothing. On a ring these
# all keep rank order and give identical bits.
_WHOLE_VECTOR = {
    Collective.ALLREDUCE: "recursive-doubling",
    Collective.REDUCE: "binomial",
    Collective.SCAN: "recursive-doubling",
    Collective.EXSCAN: "recursive-doubling",
}


def choose_for(
    op: Op, collective: Collective, shape: Shape, size_bytes: int, algorithm: Algorithm
) -> Choice:
    """The schedule for a call. Raises ValueError if it names one that would spoil the order."""
    if algorithm == "auto":
        reason = f"it keeps rank order and arrays whole, for {op}"
        return Choice(_in_order(collective, prod(shape)), reason)
    choice = choose_on(collective, shape, size_bytes, algorithm, exact=False)
    if op.commutative or report(choice.schedule).rank_order:
        return choice
    if isinstance(algorithm, str):
        for name in registry.variants(collective, algorithm):
            variant = build(collective, name, shape)
            if report(variant).rank_order and report(variant).identical_bits:
                return Choice(variant, f"it is the variant of {algorithm} that keeps rank order")
    raise ValueError(
        f"the {collective} algorithm {choice.schedule.name!r} does not keep rank order on "
        f"{prod(shape)} ranks, which {op} needs. Use algorithm='auto', or if the order does not "
        "matter, Op(..., commutative=True)."
    )


@lru_cache(maxsize=64)
def _in_order(collective: Collective, n: int) -> Schedule:
    if collective == Collective.REDUCE_SCATTER:
        schedule = _reduce_scatter(n)
    else:
        schedule = build(collective, _WHOLE_VECTOR[collective], (n,))
    assert report(schedule).rank_order
    return schedule


def _reduce_scatter(n: int) -> Schedule:
    """Each block goes straight to its owner, who works outward: down the ranks, and then up.

    The catalogue's reduce-scatters are symmetric, and no symmetry keeps rank order.
    """
    lane = LaneBuilder(n, n)
    if n > 1:
        lane.step()
        for owner in range(n):
            senders = [*reversed(range(owner)), *range(owner + 1, n)]
            lane.reduce(sender=senders, to=owner, blocks=owner)
    return assemble(Collective.REDUCE_SCATTER, "direct-ordered", n, lane.build())
