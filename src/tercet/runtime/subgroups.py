"""New groups from old: by colour, as a copy, as a grid, and as a slice of a grid.

Each is a signed collective on the parent. A new group owns no shared memory, and its id is a hash
of where it came from. So there is nothing to agree on, to free, or to run out of.
"""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from math import prod
from typing import Any

import numpy as np

from tercet.runtime.arguments import integer
from tercet.runtime.group import Group
from tercet.runtime.operands import brief
from tercet.schedules.collectives import Collective
from tercet.schedules.shapes import Shape

_LONGEST_NAME = 60
_NO_COLOR = -1
_INT64 = range(-(2**63), 2**63)


def split(group: Group, color: object, key: object, timeout: object) -> Group | None:
    own_color, own_key = _check_color(color), integer(key, "key")
    if own_key not in _INT64:
        raise ValueError(f"key={own_key} does not fit 64 bits")
    options = group.options(Collective.ALLGATHER, timeout=timeout)
    own = np.array([own_color, own_key], np.int64)
    colors, keys = group.exchange(own, options, "split()", "split()", is_last=True).T
    if color is None:
        return None
    ranks = np.flatnonzero(colors == own_color)
    ranks = ranks[np.argsort(keys[ranks], kind="stable")]
    return _child(group, f"split({own_color})", ranks.tolist())


def dup(group: Group, timeout: object) -> Group:
    _agree(group, "dup()", timeout)
    return _child(group, "dup", range(group.size), group.shape, group.periodic)


def cart(group: Group, shape: object, periodic: object, timeout: object) -> Group:
    sides = tuple(integer(side, "each side of shape") for side in _listed(shape))
    if not sides or min(sides) < 1:
        raise ValueError(f"shape must have one or more sides, each at least 1, not {sides}")
    if prod(sides) != group.size:
        raise ValueError(
            f"shape={sides} has {prod(sides)} places, but this communicator has {group.size} "
            "ranks. To leave some out, split first."
        )
    wraps = _check_periodic(periodic, len(sides))
    text = "x".join(map(str, sides))
    _agree(group, f"cart(shape={text}, periodic={wraps})", timeout)
    return _child(group, f"cart({text})", range(group.size), sides, wraps)


def sub(group: Group, axes: object, timeout: object) -> Group:
    """The ranks whose coordinates differ from this one's only along `axes`."""
    shape, listed = group.shape, _listed(axes)
    if any(isinstance(axis, bool | np.bool_) for axis in listed):
        raise TypeError(f"axes lists the numbers of the axes to keep, not flags: {brief(axes)}")
    kept = [check_axis(axis, len(shape)) for axis in listed]
    if not kept or len(set(kept)) < len(kept):
        raise ValueError(f"axes must name one or more axes, each once, not {brief(axes)}")
    _agree(group, f"sub(axes={tuple(kept)})", timeout)
    sides = tuple(shape[axis] for axis in kept)
    grid = np.moveaxis(np.arange(group.size).reshape(shape), kept, range(-len(kept), 0))
    slices = grid.reshape(-1, prod(sides))
    index = int(np.argwhere(slices == group.rank)[0, 0])
    wraps = tuple(group.periodic[axis] for axis in kept)
    return _child(group, f"sub({index})", slices[index].tolist(), sides, wraps)


def check_axis(axis: object, axes: int) -> int:
    number = integer(axis, "axis")
    if not -axes <= number < axes:
        raise ValueError(f"axis={number} is not an axis; this grid has 0 to {axes - 1}")
    return number % axes


def _check_color(color: object) -> int:
    if color is None:
        return _NO_COLOR
    number = int(color) if isinstance(color, bool | np.bool_) else integer(color, "color")
    if number < 0 or number not in _INT64:
        raise ValueError(
            f"color must be from 0 to 2**63 - 1, or None to join no communicator, not {number}"
        )
    return number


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


def _agree(group: Group, description: str, timeout: object) -> None:
    group.agree(group.options(Collective.BARRIER, timeout=timeout), description)


def _child(
    parent: Group,
    label: str,
    ranks: Iterable[int],
    shape: Shape | None = None,
    periodic: tuple[bool, ...] = (),
) -> Group:
    """The group that the parent's latest operation made. `label` tells it from its siblings."""
    context = parent.context
    step = f"{label}#{context.sequence}"
    identity = int.from_bytes(blake2b(f"{context.id} {step}".encode(), digest_size=8).digest())
    name = f"{parent.name}.{step}"
    if len(name) > _LONGEST_NAME:
        name = f"...{name[3 - _LONGEST_NAME :].partition('.')[2] or step[: _LONGEST_NAME - 3]}"
    members = context.members
    return Group(parent.engine, identity, [members[r] for r in ranks], name, shape, periodic)
