"""The collectives on one array or number, where every rank knows the form of its result."""

from math import prod
from typing import Any

import numpy as np

from tercet import _core
from tercet.runtime import combining, exact
from tercet.runtime.group import REDUCING, Group, Options
from tercet.runtime.operands import Form, Operand, read
from tercet.runtime.ops import Op
from tercet.runtime.plans import Call
from tercet.runtime.reductions import LOCATING, check_op
from tercet.runtime.results import Result, separate
from tercet.schedules.collectives import Collective, result_blocks

_DEALT = (Collective.SCATTER, Collective.REDUCE_SCATTER, Collective.ALLTOALL)
_STACKED = (Collective.GATHER, Collective.ALLGATHER, Collective.ALLTOALL)


def barrier_call(options: Options) -> Call:
    return options.call(options.describe(), np.dtype(np.uint8), 0)


def run(group: Group, options: Options, x: object, out: object) -> Any:
    operand = read(x)
    call, form = outline(group, options, operand)
    result = None if form is None else Result(form, out, located=options.op in LOCATING)
    return deliver(group, options, call, operand, result, slice(group.rank, group.rank + 1))


def outline(group: Group, options: Options, x: Operand) -> tuple[Call, Form | None]:
    """The operation that a call on `x` makes, and the form of this rank's result if it has one."""
    if options.collective in REDUCING:
        check_op(options.op, x)
    return outline_of_form(group, options, x.form)


def outline_of_form(group: Group, options: Options, x: Form) -> tuple[Call, Form | None]:
    collective, piece = options.collective, x.shape
    if collective in _DEALT:
        if piece[:1] != (group.size,):
            raise ValueError(
                f"{options.name} needs one row of x for each of the {group.size} ranks, but x "
                f"has shape {piece}. For pieces of different length use {options.name}v."
            )
        piece = piece[1:]
    call = options.call(options.describe(x), x.dtype, prod(piece))
    if not has_result(group, options):
        return call, None
    return call, x._replace(shape=(group.size, *piece) if collective in _STACKED else piece)


def has_result(group: Group, options: Options) -> bool:
    own = (group.rank - options.root) % group.size
    return len(result_blocks(options.collective, group.size, own, 1)) > 0


def deliver(
    group: Group,
    options: Options,
    call: Call,
    x: Operand | None,
    result: Result | None,
    own_rows: slice | None,
) -> Any:
    """Runs the operation that carries a call's data, and returns what the call does.

    `own_rows` is where this rank's piece lies in an array that holds every rank's.
    """
    outputs = [] if result is None else result.arrays
    inputs, in_place = [], False
    if x is not None:
        source, in_place = separate(x.array, outputs, own_rows)
        inputs = [source]
    if isinstance(options.op, Op):
        combining.run(group, options, call, inputs, outputs)
        return None if result is None else result.finish()
    if options.reproducible:
        exact.run(group, options, [exact.Operation(call, inputs, outputs)], in_place)
        return None if result is None else result.finish()
    scaling = group.scaling(options, call.description)
    group.run(
        call, options, inputs, outputs[:1], ranks=outputs[1:], in_place=in_place, scaling=scaling
    )
    if result is not None and scaling.divisor == 0:  # Only now, because later ranks need this one.
        raise ZeroDivisionError(f"{call.description}: the weight of every rank so far is zero")
    return None if result is None else result.finish()


def shortcut(
    group: Group,
    options: Options,
    x: Operand,
    in_place: bool,
    header: tuple[Call, bytes] | None = None,
) -> _core.Shortcut | None:
    """How to repeat a call natively; None where the result is more than one array or number."""
    if isinstance(options.op, Op):
        return None
    call, form = outline(group, options, x)
    located = options.op in LOCATING
    if options.collective in _STACKED if x.is_number else located:
        return None
    fills = options.collective == Collective.BROADCAST and not x.is_number
    if fills:
        call = call._replace(keeps=group.rank != options.root)
    return _core.Shortcut(
        group.plan(call, in_place),
        header and group.plan(header[0]),
        header[1] if header else b"",
        form and form.shape,
        fills,
        located,
        group.scaling(options, call.description).divisor,
        group.rank,
    )
