"""Where the bytes of a datatype lie, in a form that the core can copy.

A type map is a pattern of runs, repeated along any number of strided axes. Vectors and subarrays
only add axes, so however large they are they stay one strided view. Indexed types and structs
list their runs.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tercet import _core

BYTE = np.dtype(np.uint8)
_MAX_RUNS = 1 << 30  # Of an indexed type or a struct, which take 16 bytes to list each.
Integers = NDArray[np.int64]
Axes = tuple[tuple[int, int], ...]  # (count, stride in bytes), outermost first.


@dataclass(eq=False)
class TypeMap:
    dtype: np.dtype[Any]  # Of its elements, or bytes if they are of several types.
    starts: Integers
    lengths: Integers
    axes: Axes
    size: int  # As MPI counts it, without the padding of a pair type.
    lb: int
    extent: int
    alignment: int
    elements: tuple[tuple[int, int], ...]  # (bytes, how many) of its basic elements, in order.
    name: str = field(default="", init=False)
    is_predefined: bool = field(default=False, init=False)
    is_committed: bool = field(default=False, init=False)
    native: _core.Datatype | None = field(default=None, init=False)  # From its first use on.

    @classmethod
    def basic(cls, dtype: np.dtype[Any]) -> "TypeMap":
        sizes = [dtype[name].itemsize for name in dtype.names or ()] or [dtype.itemsize]
        run = np.zeros(1, np.int64), np.array([dtype.itemsize])
        elements = tuple((size, 1) for size in sizes)
        return cls(dtype, *run, (), sum(sizes), 0, dtype.itemsize, dtype.alignment, elements)

    @cached_property
    def nbytes(self) -> int:
        """How many bytes one item takes in a message."""
        return int(self.lengths.sum()) * prod(count for count, _ in self.axes)

    @cached_property
    def is_dense(self) -> bool:
        """Whether items lie end to end from the start of the buffer, with no gaps."""
        if not self.nbytes:
            return True
        is_one_run = not self.axes and len(self.starts) == 1
        return is_one_run and not self.starts[0] and self.nbytes == self.extent

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The first byte that one item touches, and the one after its last."""
        if not self.nbytes:
            return 0, 0
        low, high = int(self.starts.min()), int((self.starts + self.lengths).max())
        for count, stride in self.axes:
            low, high = low + min(0, (count - 1) * stride), high + max(0, (count - 1) * stride)
        return low, high

    def span(self, count: int) -> tuple[int, int]:
        """The same for `count` items, which must be at least one."""
        (low, high), reach = self.bounds, (count - 1) * self.extent
        return low + min(0, reach), high + max(0, reach)

    def repeated(self, count: int, stride: int) -> "TypeMap":
        reach = (count - 1) * stride
        far = max(map(abs, self.bounds)) + abs(reach)
        _check_range(count, stride, count * self.nbytes, far if count else 0)
        lb, extent = (self.lb + min(0, reach), self.extent + abs(reach)) if count else (0, 0)
        axes, lengths = self.axes, self.lengths
        if not axes and len(lengths) == 1 and lengths[0] == stride:
            lengths = lengths * count
        elif count != 1:
            axes = ((count, stride), *axes)
        elements = self.elements
        elements = ((elements[0][0], elements[0][1] * count),) if len(elements) == 1 else elements
        made = replace(self, lengths=lengths, axes=axes, size=self.size * count, elements=elements)
        return made.resized(lb, extent)

    def shifted(self, offset: int) -> "TypeMap":
        _check_range(offset, *(bound + offset for bound in self.bounds))
        return replace(self, starts=self.starts + offset, lb=self.lb + offset)

    def resized(self, lb: int, extent: int) -> "TypeMap":
        _check_range(lb, extent)
        return replace(self, lb=lb, extent=extent)

    def describe(self) -> _core.Datatype:
        shape, strides = zip(*self.axes, strict=True) if self.axes else ((), ())
        sizes = self.nbytes, self.extent, *self.bounds
        runs = self.starts.tolist(), self.lengths.cumsum().tolist()
        return _core.Datatype(self.dtype, *sizes, self.is_dense, shape, strides, *runs)

    def _runs(self) -> tuple[Integers, Integers]:
        starts, lengths = self.starts, self.lengths
        for count, stride in reversed(self.axes):
            starts = np.add.outer(np.arange(count) * stride, starts).reshape(-1)
            lengths = np.tile(lengths, count)
        return starts, lengths


def joined(parts: Iterable[TypeMap], *, padded: bool = False) -> TypeMap:
    """The parts one after another. If `padded`, the extent is rounded up as for a C struct."""
    parts = [part for part in parts if part.nbytes]
    if not parts:
        return TypeMap.basic(BYTE).repeated(0, 1)
    _check_range(sum(part.nbytes for part in parts))
    _check_pieces(sum(len(part.starts) * prod(count for count, _ in part.axes) for part in parts))
    starts, lengths = map(np.concatenate, zip(*(part._runs() for part in parts), strict=True))
    begins = np.flatnonzero(np.append(True, starts[1:] != (starts + lengths)[:-1]))
    lb = min(part.lb for part in parts)
    extent = max(part.lb + part.extent for part in parts) - lb
    alignment = max(part.alignment for part in parts)
    return TypeMap(
        parts[0].dtype if len({part.dtype for part in parts}) == 1 else BYTE,
        starts[begins],
        np.add.reduceat(lengths, begins),
        (),
        sum(part.size for part in parts),
        lb,
        extent + -extent % alignment * padded,
        alignment,
        _merged(each for part in parts for each in _all_elements(part)),
    )


def _check_range(*numbers: int) -> None:
    """Offsets are added in int64, where a larger one would wrap round and name other bytes."""
    if abs(largest := max(numbers, key=abs)) >= 1 << 62:
        raise OverflowError(f"a datatype's counts and offsets must be below 2^62, not {largest}")


def _check_pieces(pieces: int) -> None:
    if pieces > _MAX_RUNS:
        raise ValueError(f"this datatype has {pieces:,} pieces, past the limit of {_MAX_RUNS:,}")


def _merged(elements: Iterable[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    """Neighbours of one size as one entry, so that repeating them does not repeat a long list."""
    runs = groupby(elements, key=lambda each: each[0])
    return tuple((size, sum(count for _, count in run)) for size, run in runs)


def _all_elements(part: TypeMap) -> tuple[tuple[int, int], ...]:
    """A repeated type lists only one period of its elements."""
    periods = part.size // sum(size * count for size, count in part.elements)
    _check_pieces(periods * len(part.elements))
    return part.elements * periods
