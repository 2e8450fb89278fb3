"""Floats as integer digits that add exactly. cpp/exact/grid.hpp defines the digits.

A format is "float16", "bfloat16", "float32", "float64" or "longdouble". Values and results are
the bytes of floats in that format. All arrays are contiguous vectors.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Grid: TypeAlias = tuple[int, int, int, bool]  # low, width, digits, marked
_Bytes: TypeAlias = NDArray[np.uint8]
_Sums: TypeAlias = NDArray[np.int64]

def survey(format: str, values: _Bytes, /) -> tuple[int, int, bool]:
    """(low, high, whether any is infinite, NaN or -0).

    Every finite value is a multiple of 2**low and below 2**high. If all are zero, low > high.
    """

def add(format: str, values: _Bytes, grid: _Grid, factor: int, sums: _Sums, /) -> None:
    """Adds factor times each row of values to the sums."""

def round(
    format: str, sums: _Sums, grid: _Grid, divisor: Sequence[int], results: _Bytes, /
) -> None:
    """Rounds each sum / divisor. The divisor is 64-bit words, the last with its top bit set."""
