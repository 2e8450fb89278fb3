"""Torus shapes. Ranks are row-major, with the last dimension fastest; a ring has one side."""

from collections.abc import Sequence
from math import prod
from numbers import Integral

Shape = tuple[int, ...]

MAX_RANKS = 65_536
MAX_DIMENSIONS = 16


def check_shape(sides: Sequence[int]) -> Shape:
    """The sides as a tuple of ints, once they are known to make a torus within the limits."""
    if not 1 <= len(sides) <= MAX_DIMENSIONS:
        raise ValueError(f"a torus has 1 to {MAX_DIMENSIONS} sides, not {len(sides)}")
    for side in sides:
        if isinstance(side, bool) or not isinstance(side, Integral):
            raise TypeError(f"a rank count or torus side must be an integer, not {side!r}")
        if int(side) < 1:
            raise ValueError(f"a rank count or torus side must be at least 1, not {side}")
    shape = tuple(int(side) for side in sides)
    if prod(shape) > MAX_RANKS:
        raise ValueError(f"a schedule can have at most {MAX_RANKS} ranks, not {prod(shape)}")
    return shape


def parse_shape(topology: int | str | Sequence[int]) -> Shape:
    """The shape of a rank count, a sequence of sides, "ring:27" or "torus:9x9"."""
    if not isinstance(topology, Sequence):
        return check_shape([topology])
    if not isinstance(topology, str):
        return check_shape(topology)
    kind, colon, size = topology.strip().lower().rpartition(":")
    if colon and kind not in ("ring", "torus"):
        raise ValueError(f"topology {topology!r}: the kind must be ring or torus, not {kind!r}")
    sides = [side.strip() for side in size.split("x")]
    for side in sides:
        if not side.isdecimal():
            raise ValueError(
                f"topology {topology!r}: {side!r} is not a positive whole number. "
                "Write a rank count, 'ring:27' or 'torus:9x9'."
            )
    if len(sides) > 1 and kind != "torus":
        raise ValueError(f"topology {topology!r}: for several sides, write 'torus:{size}'")
    return check_shape([int(side) for side in sides])


def format_shape(shape: Shape) -> str:
    return ("ring:" if len(shape) == 1 else "torus:") + "x".join(map(str, shape))


def along(shape: Shape, dimension: int, offset: int) -> int:
    """The rank that lies `offset` places from rank 0 along one dimension."""
    return offset % shape[dimension] * prod(shape[dimension + 1 :])


def long_dimensions(shape: Shape) -> list[int]:
    """The dimensions that have links. A lone rank counts as one ring, so that it gets a lane."""
    return [dimension for dimension, side in enumerate(shape) if side > 1] or [0]


def ceil_log(n: int, radix: int) -> int:
    """The least k with radix ** k >= n, free of rounding errors."""
    k = 0
    while radix**k < n:
        k += 1
    return k
