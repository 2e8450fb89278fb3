"""What a benchmark sends for each collective, and what NumPy says must come back.

A rank's input repeats one short period of values, so a result of any size can be predicted from
the periods alone. The values are chosen so that reductions are exact in any order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

PERIOD = 4093  # A prime, so that data moved by any power of two lands on other values.
ROOT = 0


@dataclass(frozen=True)
class Case:
    """One collective. Its input and its result are each one block, or one block for each rank."""

    sources: Callable[[int, int], Sequence[int]]  # (rank, ranks) -> whose data reaches the rank
    bus_factor: Callable[[int], float]  # ranks -> nccl-tests' ratio of bus to algorithm bandwidth
    reduces: bool = False
    rooted: bool = False
    split_input: bool = False  # Rank r gets block r of each source.
    split_result: bool = False  # Each source fills a block of its own.


def _everyone(rank: int, ranks: int) -> range:
    return range(ranks)


def _to_root(rank: int, ranks: int) -> range:
    return range(ranks if rank == ROOT else 0)


def _from_root(rank: int, ranks: int) -> list[int]:
    return [ROOT]


def _whole(ranks: int) -> float:
    return 1.0


def _others_share(ranks: int) -> float:
    return (ranks - 1) / ranks


# By the name of the Communicator's method.
CASES = {
    "allreduce": Case(_everyone, lambda ranks: 2 * _others_share(ranks), reduces=True),
    "reduce_scatter": Case(_everyone, _others_share, reduces=True, split_input=True),
    "allgather": Case(_everyone, _others_share, split_result=True),
    "alltoall": Case(_everyone, _others_share, split_input=True, split_result=True),
    "broadcast": Case(_from_root, _whole, rooted=True),
    "reduce": Case(_to_root, _whole, reduces=True, rooted=True),
    "gather": Case(_to_root, _others_share, rooted=True, split_result=True),
    "scatter": Case(_from_root, _others_share, rooted=True, split_input=True),
    "scan": Case(lambda rank, ranks: range(rank + 1), _whole, reduces=True),
    "exscan": Case(lambda rank, ranks: range(rank), _whole, reduces=True),
}

# Each folds the rows of a stack, one row for each rank.
_FOLDS: dict[str, Callable[..., Array]] = {
    "sum": np.sum,
    "prod": np.prod,
    "min": np.min,
    "max": np.max,
    "mean": np.mean,
    "land": np.logical_and.reduce,
    "lor": np.logical_or.reduce,
    "lxor": np.logical_xor.reduce,
    "band": np.bitwise_and.reduce,
    "bor": np.bitwise_or.reduce,
    "bxor": np.bitwise_xor.reduce,
    "minloc": np.min,
    "maxloc": np.max,
}
LOCATORS: dict[str, Callable[..., Array]] = {"minloc": np.argmin, "maxloc": np.argmax}
OPS = tuple(_FOLDS)


@dataclass(frozen=True)
class Data:
    """Every rank's input to one checked call. Another seed gives other values."""

    dtype: np.dtype[Any]
    op: str | None
    ranks: int
    seed: int

    def period(self, rank: int) -> Array:
        random = np.random.default_rng([self.seed, rank])
        values: Array = random.integers(1, 100, PERIOD)
        if self.op in ("land", "lor", "lxor") or self.dtype.kind == "b":
            # With even odds, many ranks would make nearly every `land` false and `lor` true.
            odds = 1 / (self.ranks + 1)
            rare = random.random(PERIOD) < odds
            values *= ~rare if self.op in ("land", "band", "min", "minloc", "prod") else rare
        elif self.op == "prod" and self.dtype.kind in "iu":
            values |= 1  # Odd factors never wrap to zero.
        elif self.op == "prod":
            values = random.choice([-2, -1, -0.5, 0.5, 1, 2], PERIOD)
        if self.dtype.kind == "c":
            values = values * random.choice([1, 1j, -1, -1j], PERIOD)
        return values.astype(self.dtype)

    def fill(self, array: Array, rank: int) -> None:
        period = self.period(rank)
        rows, rest = _periods(array)
        rows[:] = period
        rest[:] = period[: rest.size]

    def count_wrong(self, case: Case, rank: int, count: int, result: Any) -> int:
        """How many elements of a rank's result, of `count` a block, are not what NumPy gives."""
        sources = case.sources(rank, self.ranks)
        if not sources:
            return int(result is not None)
        start = rank * count if case.split_input else 0
        stack = np.stack([np.roll(self.period(source), -start) for source in sources])
        if not case.reduces:
            return _differences(result, stack, count)
        assert self.op is not None
        # Integers wrap alike at every width, and the floats are exact in double precision.
        wide = stack if self.dtype.kind in "biuc" else stack.astype(np.float64)
        with np.errstate(over="ignore"):
            folded = _FOLDS[self.op](wide, axis=0, keepdims=True).astype(self.dtype)
        if self.op in LOCATORS:
            values, owners = result
            expected_owners = LOCATORS[self.op](wide, axis=0, keepdims=True)
            return _differences(values, folded, count) + _differences(
                owners, expected_owners, count
            )
        # A mean may divide, or multiply by a rounded reciprocal.
        slack = 2 * float(np.spacing(folded.real.dtype.type(1))) if self.op == "mean" else 0
        return _differences(result, folded, count, slack)


def _periods(array: Array) -> tuple[Array, Array]:
    """Views of a contiguous array's whole periods, as rows, and of the rest."""
    flat = array.reshape(-1)
    whole = flat.size - flat.size % PERIOD
    return flat[:whole].reshape(-1, PERIOD), flat[whole:]


def _differences(result: Array | None, periods: Array, count: int, slack: float = 0) -> int:
    """How many elements of block i of `result` stray from the repeats of `periods[i]`."""
    if result is None or result.size != len(periods) * count:
        return max(1, len(periods) * count)
    wrong = 0
    for block, period in zip(result.reshape(len(periods), count), periods, strict=True):
        for part in _periods(block):
            expected = period[: part.shape[-1]]
            right = abs(part - expected) <= slack * abs(expected) if slack else part == expected
            wrong += part.size - int(np.count_nonzero(right))
    return wrong
