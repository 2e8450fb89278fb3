"""Correctly rounded sums and means.

The ranks agree on a grid of binary digits that holds all their floats exactly. The collective that
was asked for then adds those digits as integers, which no order or algorithm can change, and each
rank that gets a result rounds it once.
"""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import accumulate
from math import prod
from typing import NamedTuple

import numpy as np

from tercet import _core
from tercet.runtime.exact_terms import Grid, Terms, Totals
from tercet.runtime.group import Group, Options
from tercet.runtime.operands import NUMBER, Array, Kind, brief, read, type_name
from tercet.runtime.plans import Call
from tercet.runtime.reductions import check_op
from tercet.runtime.results import Result, separate
from tercet.schedules.collectives import Collective

# How many int64 one operation carries, which bounds memory however long the vector is.
_WORDS = 1 << 17
_INT64 = np.dtype(np.int64)


class Operation(NamedTuple):
    """The arguments with which a plain call would run one dtype."""

    call: Call
    inputs: list[Array]
    outputs: list[Array]


class _Mean(NamedTuple):
    weight: float = 1
    divisor: Fraction = Fraction(1)


def run(group: Group, options: Options, operations: list[Operation], in_place: bool) -> None:
    """Runs all the operations of a call with reproducible=True."""
    description = operations[0].call.description
    mean = _mean(group, options, description)
    for operation in operations:
        call, inputs, outputs = operation
        is_last = operation is operations[-1]
        if call.dtype == NUMBER:
            _add_numbers(group, options, operation, mean, is_last)
        elif call.dtype.kind in "iu":
            group.run(call, options, inputs, outputs, in_place=in_place, is_last=is_last)
        else:
            rows = [array[np.newaxis] for array in inputs]
            _add(group, options, Operation(call, rows, outputs), mean, is_last)
    if operations[0].outputs and not mean.divisor:  # Only now, because later ranks need this one.
        raise ZeroDivisionError(f"{description}: the weight of every rank so far is zero")


def sum_rows(group: Group, options: Options, rows: object, out: object) -> object:
    """exact_sum."""
    operand = read(rows, "rows")
    if operand.array.ndim == 0:
        raise ValueError(f"exact_sum adds along axis 0, but rows has no axes: {brief(rows)}")
    check_op("sum", operand)
    kind, dtype, shape = operand.form
    result = Result(operand.form._replace(shape=shape[1:]), out)
    # The ranks may differ in their number of rows.
    axes = ", ".join(map(str, ("*", *shape[1:])))
    call = options.call(options.describe(f"{type_name(dtype)}[{axes}]"), dtype, prod(shape[1:]))
    if dtype.kind in "iu":
        own = np.asarray(operand.array.sum(axis=0, dtype=dtype.type))
        group.run(call, options, [own], result.arrays)
    else:
        source, _ = separate(operand.array, result.arrays, slice(0, 1))
        _add(group, options, Operation(call, [source], result.arrays), _Mean(), True)
    total = result.finish()
    is_scalar = out is None and len(shape) == 1 and kind != Kind.TENSOR
    return result.arrays[0][()] if is_scalar else total


def _mean(group: Group, options: Options, description: str) -> _Mean:
    if options.op != "mean":
        return _Mean()
    ranks = group.ranks_counted(options)
    if options.weight is None:
        return _Mean(1, Fraction(ranks))
    weights = group.weights(options, description)[:ranks]
    return _Mean(options.weight, sum(map(Fraction, weights), Fraction(0)))


def _add(group: Group, options: Options, operation: Operation, mean: _Mean, is_last: bool) -> None:
    """Adds floats. Here each input has rows along axis 0, which are added too."""
    call, inputs, outputs = operation
    terms = Terms(inputs, call.dtype, mean.weight)
    grid = _agree(group, options, call, terms.needs())
    totals = Totals(outputs, call.dtype, mean.divisor) if outputs and mean.divisor else None
    words = grid.words(call.dtype)

    # The input is one piece, or one for each rank. A pass takes the same range of each.
    dealt = call.collective == Collective.REDUCE_SCATTER
    even = isinstance(call.lengths, int)
    pieces = call.lengths
    if isinstance(pieces, int):
        pieces = (pieces,) * (group.size if dealt else 1)
    starts, own = [0, *accumulate(pieces)], group.rank if dealt else 0
    room = min(max(_WORDS // words, len(pieces)), starts[-1])
    sent = np.empty(room * words, _INT64)
    received = np.empty(min(room, pieces[own]) * words, _INT64) if dealt else sent

    for done, counts in _passes(pieces, room):
        filled = 0
        for start, count in zip(starts, counts, strict=False):
            part = sent[filled : filled + count * words]
            terms.write(start + done, start + done + count, grid, part)
            filled += part.size
        lengths = counts[0] * words if even else tuple(count * words for count in counts)
        sums = received[: counts[own] * words]
        group.run(
            call._replace(dtype=_INT64, lengths=lengths, op="sum", weighted=False),
            options,
            [sent[:filled]],
            [sums] if outputs else [],
            in_place=bool(outputs) and not dealt,
            is_last=is_last and done + max(counts) == max(pieces),
        )
        if totals:
            totals.read(done, done + counts[own], grid, sums)


def _agree(group: Group, options: Options, call: Call, needs: Array) -> Grid:
    signature = f"range of {call.dtype} in {call.description}"
    header = Call(
        Collective.ALLREDUCE, call.description, _INT64, needs.size, "max", signature=signature
    )
    group.run(header, options, [needs], [needs], in_place=True, is_last=False)
    return Grid.covering(needs, group.size)


def _passes(pieces: tuple[int, ...], room: int) -> Iterator[tuple[int, list[int]]]:
    """For each pass, where it starts in the pieces and how much it takes of each. At least one."""
    done = 0
    while True:
        left = [max(piece - done, 0) for piece in pieces]
        step = room if sum(left) <= room else room // sum(map(bool, left))
        yield done, [min(each, step) for each in left]
        done += step
        if done >= max(pieces):
            return


def _add_numbers(
    group: Group, options: Options, operation: Operation, mean: _Mean, is_last: bool
) -> None:
    """A plain sum finds each result's kind, and is exact for integers. The others are redone."""
    call, inputs, outputs = operation
    rows = [_exact_rows(_core.unpack_number(each.tobytes(), False)) for each in inputs]
    group.run(call._replace(weighted=False), options, inputs, outputs, is_last=False)
    sums = np.zeros(len(outputs), complex)
    floats = Operation(call._replace(dtype=sums.dtype), rows, [sums] if outputs else [])
    _add(group, options, floats, mean, is_last)
    for output, total in zip(outputs, sums.tolist(), strict=True):
        with suppress(OverflowError):  # Of an integer. It is raised when the result is returned.
            plain = _core.unpack_number(output.tobytes(), False)
            if not isinstance(plain, int):
                number = total if isinstance(plain, complex) else total.real
                output[...] = np.ndarray((), NUMBER, _core.pack_number(number))


def _exact_rows(number: complex) -> Array:
    """Terms that add up to the number. An integer may have more bits than one float holds."""
    if isinstance(number, int):
        return np.array([number - number % 2**32, number % 2**32], complex)
    return np.array([number], complex)
