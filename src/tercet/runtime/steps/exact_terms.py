"""One rank's side of a correctly rounded sum: its floats as integer digits, and back.

Arrays of any layout are read and written a bounded part at a time, in C order.
"""

from bisect import bisect_right
from collections.abc import Iterator
from fractions import Fraction
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tercet import _exact
from tercet.runtime.data.operands import Array, type_name

# The most elements that are copied at once to undo a layout.
_BLOCK = 1 << 17
# Beyond any exponent, so that a rank with only zeros does not widen the range.
_FAR = 1 << 24
_FORMATS = {"F": "float32", "D": "float64", "g": "longdouble", "G": "longdouble"}


class Grid(NamedTuple):
    """Digit i of a float counts units of 2**(low + width * i)."""

    low: int
    width: int
    digits: int
    marked: bool  # Whether one more word tells of infinities, NaN and -0.

    @classmethod
    def covering(cls, needs: Array, ranks: int) -> "Grid":
        """The grid for the greatest `Terms.needs` of all ranks."""
        depth, high, marked, rows = needs.tolist()
        low, high = (-depth, high) if high > -depth else (0, 1)
        # Digits are added without carrying, and a term may add to one twice.
        width = 62 - max(rows * ranks - 1, 0).bit_length()
        return cls(low, width, -((low - high) // width), bool(marked))

    def words(self, dtype: np.dtype[Any]) -> int:
        """How many int64 an element takes."""
        return (self.digits + self.marked) * (2 if dtype.kind == "c" else 1)


class Terms:
    """What this rank adds: arrays end to end, each summed over its axis 0, times a weight."""

    def __init__(self, arrays: list[Array], dtype: np.dtype[Any], weight: float) -> None:
        # With no weight, a rank adds nothing, even if it holds NaN.
        self._arrays = arrays if weight else [rows[:0] for rows in arrays]
        self._dtype, self._format = dtype, _format(dtype)
        self._starts = [0, *accumulate(prod(rows.shape[1:]) for rows in arrays)]
        self._factor, self._exponent = _odd_part(Fraction(weight or 1))

    def needs(self) -> Array:
        """What these terms ask of a grid. Of each entry, the greatest over the ranks serves all."""
        low, high, marked = _FAR, -_FAR, False
        for start in range(0, self._starts[-1], _BLOCK):
            for index, first, end in _parts(self._starts, start, start + _BLOCK):
                for block in self._blocks(self._arrays[index], first, end):
                    least, most, odd = _exact.survey(self._format, block)
                    marked |= odd
                    if least < most:
                        low, high = min(low, least), max(high, most)
        high += (self._factor - 1).bit_length()
        rows = max(map(len, self._arrays), default=0)
        return np.array([-low - self._exponent, high + self._exponent, marked, rows], np.int64)

    def write(self, start: int, stop: int, grid: Grid, sums: Array) -> None:
        """Fills `sums` with the digits of the elements from `start` to `stop`."""
        sums.fill(0)
        words, own = grid.words(self._dtype), grid._replace(low=grid.low - self._exponent)
        for index, first, end in _parts(self._starts, start, stop):
            part, sums = sums[: (end - first) * words], sums[(end - first) * words :]
            for block in self._blocks(self._arrays[index], first, end):
                _exact.add(self._format, block, own, self._factor, part)

    def _blocks(self, rows: Array, first: int, end: int) -> Iterator[Array]:
        """The bytes of the elements from `first` to `end` of each row, some rows at a time."""
        if end - first == prod(rows.shape[1:]):
            step = max(_BLOCK // (end - first), 1)
            blocks = (rows[row : row + step] for row in range(0, len(rows), step))
        else:
            blocks = (_flat(row)[first:end] for row in rows)
        for block in blocks:
            yield np.ascontiguousarray(block, self._dtype).reshape(-1).view(np.uint8)


class Totals:
    """Where the sums go, over a divisor and rounded: arrays end to end."""

    def __init__(self, arrays: list[Array], dtype: np.dtype[Any], divisor: Fraction) -> None:
        self._arrays, self._dtype, self._format = arrays, dtype, _format(dtype)
        self._starts = [0, *accumulate(array.size for array in arrays)]
        odd, exponent = _odd_part(divisor)
        lift = -odd.bit_length() % 64  # Long division wants the top word full.
        self._divisor = [(odd << lift >> bit) % 2**64 for bit in range(0, odd.bit_length(), 64)]
        self._exponent = exponent - lift

    def read(self, start: int, stop: int, grid: Grid, sums: Array) -> None:
        """Sets the elements from `start` to `stop` from their digits."""
        words, own = grid.words(self._dtype), grid._replace(low=grid.low - self._exponent)
        for index, first, end in _parts(self._starts, start, stop):
            part, sums = sums[: (end - first) * words], sums[(end - first) * words :]
            array = self._arrays[index]
            direct = array.flags.c_contiguous and array.dtype.isnative
            values = _flat(array)[first:end] if direct else np.empty(end - first, self._dtype)
            _exact.round(self._format, part, own, self._divisor, values.view(np.uint8))
            if not direct:
                _flat(array)[first:end] = values


def _format(dtype: np.dtype[Any]) -> str:
    return _FORMATS.get(dtype.char) or type_name(dtype)


def _odd_part(value: Fraction) -> tuple[int, int]:
    """A positive sum of floats as (odd, exponent), meaning odd * 2**exponent."""
    zeros = (value.numerator & -value.numerator).bit_length() - 1
    return value.numerator >> zeros, zeros + 1 - value.denominator.bit_length()


def _flat(array: Array) -> Any:
    """The elements in C order, to be sliced. Nothing else is copied."""
    return array.reshape(-1) if array.ndim == 1 or array.flags.c_contiguous else array.flat


def _parts(starts: list[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Cuts a range of arrays laid end to end into (array, first element, end), none empty."""
    while start < min(stop, starts[-1]):
        index = bisect_right(starts, start) - 1
        end = min(stop, starts[index + 1])
        yield index, start - starts[index], end - starts[index]
        start = end
