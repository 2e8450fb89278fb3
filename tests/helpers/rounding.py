"""Correct rounding by rational arithmetic, and data that is hard to add."""

from fractions import Fraction

import ml_dtypes
import numpy as np

FLOATS = [np.dtype(t) for t in ("f2", ml_dtypes.bfloat16, "f4", "f8", "g")]


def nearest(value, dtype):
    """The float nearest to a Fraction, and the even one of two."""
    info, size = ml_dtypes.finfo(dtype), abs(value)
    top = size.numerator.bit_length() - size.denominator.bit_length()
    top -= size < Fraction(2) ** top
    exponent = max(top, info.minexp) - info.nmant
    mantissa = round(size / Fraction(2) ** exponent)
    if mantissa.bit_length() + exponent > info.maxexp:
        result = np.longdouble("inf")
    else:
        result = np.ldexp(np.longdouble(mantissa), exponent)
    return np.array(-result if value < 0 else result).astype(dtype)


def exact(rows, weights=None):
    """The correctly rounded sum along axis 0, or with weights the mean."""
    result = np.empty(rows.shape[1:], rows.dtype)
    if rows.dtype.kind == "c":
        result.real, result.imag = exact(rows.real, weights), exact(rows.imag, weights)
        return result
    factors = [Fraction(w) for w in weights or [1] * len(rows)]
    divisor = sum(factors) if weights else 1
    rows, factors = rows[[bool(w) for w in factors]], [w for w in factors if w]
    for index in np.ndindex(result.shape):
        column = rows[:, *index].astype(np.longdouble)
        if not np.isfinite(column).all():
            with np.errstate(invalid="ignore"):
                result[index] = column[~np.isfinite(column)].sum()
        elif len(column) and not column.any() and np.signbit(column).all():
            result[index] = -0.0
        else:
            terms = zip(column, factors, strict=True)
            total = sum(Fraction(*x.as_integer_ratio()) * w for x, w in terms)
            result[index] = nearest(Fraction(total) / divisor, rows.dtype)
    return result


def assert_identical(got, expected):
    """Equal in dtype, shape and value, with NaN equal to NaN and -0 unequal to 0."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    for part in (np.real, np.imag) if got.dtype.kind == "c" else (np.asarray,):
        ours, theirs = (part(x).astype(np.longdouble) for x in (got, expected))
        np.testing.assert_array_equal(ours, theirs)
        assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(ours)].all()


def hard(seed, shape, dtype, spread=None, centre=0):
    """Rows whose exponents lie within `spread` of `centre`, or anywhere. Many cancel or tie."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind == "c":
        rows = np.empty(shape, dtype)
        rows.real, rows.imag = (hard([seed, k], shape, rows.real.dtype, spread) for k in (0, 1))
        return rows
    info = ml_dtypes.finfo(dtype)
    low, high = info.minexp - info.nmant, info.maxexp - 1
    if spread is not None:
        low, high = max(low, centre - spread), min(high, centre + spread)
    mantissas = rng.integers(2**63, 2**64, shape, np.uint64).astype(np.longdouble) / 2**63
    mantissas[rng.random(shape) < 0.3] = 1
    mantissas = np.minimum(mantissas, 2 - np.longdouble(float(info.eps)))
    signs = rng.choice([-1, 1], shape)
    rows = np.ldexp(mantissas * signs, rng.integers(low, high + 1, shape)).astype(dtype)
    half = len(rows) // 2
    cancels = rng.random(rows[:half].shape) < 0.5
    rows[:half][cancels] = -rows[len(rows) - half :][cancels]
    return rows
