"""The arithmetic of correctly rounded sums, in one process, against rational arithmetic."""

from fractions import Fraction
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from rounding import FLOATS, assert_identical, exact, hard

from tercet.runtime.steps.exact_terms import Grid, Terms, Totals


def added(rows, weights=None):
    """What ranks with one row each would get."""
    dtype, length = rows.dtype, rows.shape[1]
    factors = weights or [1] * len(rows)
    ranks = [Terms([row[None]], dtype, w) for row, w in zip(rows, factors, strict=True)]
    grid = Grid.covering(np.max([terms.needs() for terms in ranks], axis=0), len(ranks))
    digits = np.empty((len(ranks), length * grid.words(dtype)), np.int64)
    for terms, own in zip(ranks, digits, strict=True):
        terms.write(0, length, grid, own)
    result = np.empty(length, dtype)
    divisor = sum(map(Fraction, weights or [1]))
    Totals([result], dtype, divisor).read(0, length, grid, digits.sum(axis=0))
    return result


WEIGHTS = [None, [1] * 3, [1] * 4, [3, 0, 8], [0.1, 0.7, 1e-9], [5e-324, 1.7e308, 1.7e308]]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_sums_and_means_are_correctly_rounded(dtype):
    info = ml_dtypes.finfo(dtype)
    ranges = [(1, 0), (12, 0), (30, 0), (70, 0), (None, 0), (2, info.maxexp)]
    ranges += [(4, info.minexp - info.nmant), (3, info.minexp)]
    for seed, (weights, (spread, centre)) in enumerate(product(WEIGHTS, ranges)):
        shape = len(weights or range(5)), 8 if dtype.char == "g" else 40
        rows = hard(seed, shape, dtype, spread, centre)
        assert_identical(added(rows, weights), exact(rows, weights))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_edges(dtype):
    info = ml_dtypes.finfo(dtype)
    most, least, eps = (np.longdouble(x) for x in (info.max, info.smallest_subnormal, info.eps))
    half_step = np.ldexp(eps, info.maxexp - 2)
    inf, nan = np.inf, np.nan
    cases = [
        ([1, eps / 2, 0], 1),
        ([1, eps / 2, least], 1 + eps),  # Rounding twice would lose the last term.
        ([1 + eps, eps / 2, 0], 1 + 2 * eps),
        ([1 + eps, eps / 2, -least], 1 + eps),
        ([most, most, -most], most),
        ([most, half_step, 0], inf),
        ([most, half_step, -least], most),
        ([-most, -most, 0], -inf),
        ([most, least, -most], least),
        ([-0.0, -0.0, -0.0], -0.0),
        ([-0.0, 0.0, -0.0], 0.0),
        ([-1, 1, -0.0], 0.0),
        ([0, 0, 0], 0.0),
        ([inf, -most, -most], inf),
        ([-inf, 1, -inf], -inf),
        ([inf, 1, -inf], nan),
        ([1, nan, inf], nan),
    ]
    rows, sums = (np.array(each, np.longdouble).astype(dtype) for each in zip(*cases, strict=True))
    assert_identical(added(rows.T), sums)
    for row, total in zip(rows, sums, strict=True):  # Alone, each gets the narrowest grid.
        assert_identical(added(row[:, None])[0], total)
        assert_identical(added(row[:, None], [1] * 3), exact(row[:, None], [1] * 3))


def test_a_quotient_just_below_a_whole_number():
    """Equal values make every word of the long division all ones or all zeros."""
    x = hard(0, (1, 200), "f8", 40)
    for weights in ([1, 2.0**-64], [1 - 2.0**-53, 2.0**-127], [0.1, 1e-40, 1e-300]):
        assert_identical(added(x.repeat(len(weights), axis=0), weights), x[0])
