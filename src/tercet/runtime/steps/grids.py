"""New contexts from old: as a copy, as a grid, and as a slice of a grid."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from tercet.runtime.context import Context
from tercet.runtime.data.arguments import integer
from tercet.runtime.data.operands import brief
from tercet.runtime.diagnose.signatures import Signature
from tercet.runtime.steps.operations import Steps, agree
from tercet.schedules.shapes import Shape


def dup(parent: Context) -> Steps[Context]:
    return _child(
        parent, Signature("dup"), "dup", range(parent.size), parent.shape, parent.periodic
    )


def cart(parent: Context, shape: object, periodic: object) -> Steps[Context]:
    sides = tuple(integer(side, "each side of shape") for side in _listed(shape))
    if not sides or min(sides) < 1:
        raise ValueError(f"shape must have one or more sides, each at least 1, not {sides}")
    if prod(sides) != parent.size:
        raise ValueError(
            f"shape={sides} has {prod(sides)} places, but this communicator has {parent.size} "
            "ranks. To leave some out, split first."
        )
    wraps = _check_periodic(periodic, len(sides))
    text = "x".join(map(str, sides))
    signature = Signature("cart", text=f"shape={text}, periodic={wraps}")
    return _child(parent, signature, f"cart({text})", range(parent.size), sides, wraps)


def sub(parent: Context, axes: object) -> Steps[Context]:
    """The ranks whose coordinates differ from this one's only along `axes`."""
    shape, listed = parent.shape, _listed(axes)
    if any(isinstance(axis, bool | np.bool_) for axis in listed):
        raise TypeError(f"axes lists the numbers of the axes to keep, not flags: {brief(axes)}")
    kept = [check_axis(axis, len(shape)) for axis in listed]
    if not kept or len(set(kept)) < len(kept):
        raise ValueError(f"axes must name one or more axes, each once, not {brief(axes)}")
    sides = tuple(shape[axis] for axis in kept)
    grid = np.moveaxis(np.arange(parent.size).reshape(shape), kept, range(-len(kept), 0))
    slices = grid.reshape(-1, prod(sides))
    index = int(np.argwhere(slices == parent.rank)[0, 0])
    wraps = tuple(parent.periodic[axis] for axis in kept)
    signature = Signature("sub", text=f"axes={tuple(kept)}")
    return _child(parent, signature, f"sub({index})", slices[index].tolist(), sides, wraps)


def rank_at(coords: Sequence[int], shape: Shape, periodic: Sequence[bool]) -> int | None:
    """None past an edge."""
    rank = 0
    for place, side, wraps in zip(coords, shape, periodic, strict=True):
        if not (wraps or 0 <= place < side):
            return None
        rank = rank * side + place % side
    return rank


def check_axis(axis: object, axes: int) -> int:
    number = integer(axis, "axis")
    if not -axes <= number < axes:
        raise ValueError(f"axis={number} is not an axis; this grid has 0 to {axes - 1}")
    return number % axes


def _check_periodic(periodic: object, axes: int) -> tuple[bool, ...]:
    flags = _listed(periodic, repeat=axes)
    if not all(isinstance(flag, int | np.integer | np.bool_) and flag in (0, 1) for flag in flags):
        raise TypeError(f"periodic must be a bool, or one for each axis, not {brief(periodic)}")
    if len(flags) != axes:
        raise ValueError(f"periodic={brief(periodic)} has {len(flags)} entries for {axes} axes")
    return tuple(map(bool, flags))


def _listed(value: Any, repeat: int = 1) -> list[Any]:
    """The items of a sequence, or else the value itself."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    is_sequence = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    return list(value) if is_sequence else [value] * repeat


def _child(
    parent: Context,
    signature: Signature,
    label: str,
    ranks: Sequence[int],
    shape: Shape,
    periodic: tuple[bool, ...],
) -> Steps[Context]:
    agree(parent, signature)
    yield
    child = parent.child(label, ranks, parent.sequence)
    child.shape, child.periodic = shape, periodic
    return child
