"""The catalogue: every algorithm by collective and name, with its restrictions."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from tercet.algorithms import bruck, direct, doubling, ring, swing, tree, trivance
from tercet.schedules.builder import assemble
from tercet.schedules.collectives import Collective, parse_collective, suggest
from tercet.schedules.model import Lane, Schedule
from tercet.schedules.shapes import Shape, format_shape, parse_shape


class Restriction(NamedTuple):
    """Which shapes an algorithm serves, in words and as a test."""

    text: str
    allows: Callable[[Shape], bool]


class Algorithm(NamedTuple):
    lanes: Callable[[Shape], Sequence[Lane]]
    restrictions: tuple[Restriction, ...] = ()
    folds: str = ""  # The sides that are served by folding, at the cost of two more steps.
    summary: str = ""


_ALL_PAIRS = Restriction(
    "at most 2048 ranks, because it lists every pair of them", lambda shape: prod(shape) <= 2048
)
_ODD_SIDES = Restriction(
    "at most 2048 ranks if a side is odd, because folding lists every rank's blocks",
    lambda shape: prod(shape) <= 2048 or swing.even_sides(shape) == shape,
)
_NOT_POWERS = "sides that are not powers of two"

_CATALOGUE: dict[Collective, dict[str, Algorithm]] = {
    Collective.ALLREDUCE: {
        "ring": Algorithm(ring.allreduce),
        "recursive-doubling": Algorithm(doubling.allreduce, folds=_NOT_POWERS),
        "swing-latency": Algorithm(swing.allreduce_latency, folds=_NOT_POWERS),
        "swing-bandwidth": Algorithm(swing.allreduce_bandwidth, (_ODD_SIDES,), folds="odd sides"),
        "trivance-latency": Algorithm(trivance.allreduce_latency),
        "trivance-bandwidth": Algorithm(trivance.allreduce_bandwidth),
        "tree": Algorithm(tree.allreduce),
        "direct": Algorithm(direct.allreduce),
        "direct-latency": Algorithm(direct.allreduce_latency, (_ALL_PAIRS,)),
    },
    Collective.REDUCE_SCATTER: {
        "ring": Algorithm(ring.reduce_scatter),
        "direct": Algorithm(direct.reduce_scatter),
    },
    Collective.ALLGATHER: {
        "ring": Algorithm(ring.allgather),
        "direct": Algorithm(direct.allgather),
    },
    Collective.ALLTOALL: {
        "bruck": Algorithm(bruck.alltoall),
        "direct": Algorithm(direct.alltoall),
    },
    Collective.BROADCAST: {
        "binomial": Algorithm(tree.broadcast),
        "direct": Algorithm(direct.broadcast),
    },
    Collective.REDUCE: {
        "binomial": Algorithm(tree.reduce),
        "direct": Algorithm(direct.reduce),
        "reduce-scatter-gather": Algorithm(tree.reduce_scatter_gather, (_ALL_PAIRS,)),
    },
    Collective.GATHER: {
        "binomial": Algorithm(tree.gather),
        "direct": Algorithm(direct.gather),
    },
    Collective.SCATTER: {
        "binomial": Algorithm(tree.scatter),
        "direct": Algorithm(direct.scatter),
    },
    Collective.SCAN: {"recursive-doubling": Algorithm(doubling.scan)},
    Collective.EXSCAN: {"recursive-doubling": Algorithm(doubling.exscan)},
    Collective.BARRIER: {
        "dissemination": Algorithm(bruck.barrier),
        "direct": Algorithm(direct.barrier),
    },
}


def _entries(collective: Collective) -> dict[str, Algorithm]:
    """Every algorithm for `collective`, by full name."""
    return _CATALOGUE[collective]


def names(collective: Collective) -> tuple[str, ...]:
    """The full names of the algorithms for `collective`."""
    return tuple(_entries(collective))


def variants(collective: Collective, name: str) -> tuple[str, ...]:
    """The full names that `name` stands for: itself, or a family's (latency, bandwidth)."""
    if not isinstance(name, str):
        raise TypeError(f"an algorithm is named by a string, not {name!r}")
    known = _entries(collective)
    if name in known:
        return (name,)
    families = [
        full.removesuffix("-bandwidth")
        for full in known
        if full.endswith("-bandwidth") and full.removesuffix("bandwidth") + "latency" in known
    ]
    if name in families:
        return (f"{name}-latency", f"{name}-bandwidth")
    hint = suggest(name, [*known, *families])
    raise ValueError(f"unknown {collective} algorithm {name!r}. {hint}")


def lookup(collective: Collective, name: str) -> Algorithm:
    """The catalogue's entry for a full name."""
    found = variants(collective, name)
    if len(found) > 1:
        raise ValueError(f"{name!r} is a family of algorithms; name {found[0]!r} or {found[1]!r}")
    return _entries(collective)[name]


@lru_cache(maxsize=64)
def build(collective: Collective, name: str, shape: Shape) -> Schedule:
    """The schedule of the algorithm with this full name."""
    algorithm = lookup(collective, name)
    shape = parse_shape(shape)
    for restriction in algorithm.restrictions:
        if not restriction.allows(shape):
            raise ValueError(
                f"{collective} algorithm {name!r} cannot serve {format_shape(shape)}: "
                f"it takes {restriction.text}"
            )
    return assemble(collective, name, shape, algorithm.lanes(shape))


def schedule(collective: str, algorithm: str, topology: int | str | Sequence[int]) -> Schedule:
    """The schedule of a named algorithm on a rank count, "ring:27" or "torus:9x9".

    `algorithm` is a full name, such as "trivance-bandwidth". A root is always rank 0.
    """
    parsed = parse_collective(collective)
    lookup(parsed, algorithm)  # The cache would refuse an unhashable name less clearly.
    return build(parsed, algorithm, parse_shape(topology))
