"""The v forms: pieces of different length, joined or cut along axis 0."""

from math import prod
from typing import Any

import numpy as np

from tercet.runtime import collectives, headers, spreading
from tercet.runtime.arguments import check_counts
from tercet.runtime.group import Group, Options
from tercet.runtime.operands import Form, Operand, brief, read, type_name
from tercet.runtime.plans import Call
from tercet.runtime.reductions import LOCATING, check_op
from tercet.runtime.results import LateResult, Result, overlap, writable

# Each function returns the result, and the counts that `return_counts=True` adds to it.
Counted = tuple[Any, list[int]]


def gather(group: Group, options: Options, x: object, out: object) -> Counted:
    """gatherv or allgatherv."""
    operand = _read_rows(options, x)
    form, has_result = operand.form, collectives.has_result(group, options)
    if has_result:
        _check_out(out)
    counts = _exchange(group, options, form, np.array(form.shape[0])).tolist()
    result = LateResult(_with_rows(form, sum(counts)), out) if has_result else None
    call = _call(options, form, counts)
    return collectives.deliver(group, options, call, operand, result, _own(group, counts)), counts


def alltoall(group: Group, options: Options, x: object, counts: object, out: object) -> Counted:
    operand = _read_rows(options, x)
    form = operand.form
    sent = check_counts(counts, group.size, form.shape[0])
    _check_out(out)
    matrix = _exchange(group, options, form, np.array(sent))
    received = matrix[:, group.rank].tolist()
    result = LateResult(_with_rows(form, sum(received)), out)
    # Pieces of different length do not lie on each other, so nothing can be done in place.
    if overlap(operand.array, result.arrays[0]):
        operand = operand._replace(array=operand.array.copy())
    call = _call(options, form, matrix.ravel().tolist())
    return collectives.deliver(group, options, call, operand, result, None), received


def scatter(group: Group, options: Options, x: object, counts: object, out: object) -> Counted:
    operand = spreading.read_on_root(group, options, x)
    if operand is not None:
        form = _read_rows(options, x).form
        rows = list(check_counts(counts, group.size, form.shape[0]))
        result = Result(_with_rows(form, rows[group.rank]), out)
        headers.announce(group, options, _describe(options, form, rows), (form, rows))
    else:
        own = None if counts is None else list(check_counts(counts, group.size, None))
        _check_out(out)
        form, rows = headers.announce(group, options, options.describe(None), None)
        rows = own or rows  # If they differ from the root's, the signature will say so.
        result = LateResult(_with_rows(form, rows[group.rank]), out)
    call = _call(options, form, rows, _describe(options, form, rows))
    return collectives.deliver(group, options, call, operand, result, _own(group, rows)), rows


def reduce_scatter(
    group: Group, options: Options, x: object, counts: object, out: object
) -> Counted:
    operand = _read_rows(options, x)
    check_op(options.op, operand)
    form = operand.form
    rows = list(check_counts(counts, group.size, form.shape[0]))
    result = Result(_with_rows(form, rows[group.rank]), out, located=options.op in LOCATING)
    call = _call(options, form, rows, _describe(options, form, rows))
    return collectives.deliver(group, options, call, operand, result, _own(group, rows)), rows


def _read_rows(options: Options, x: object) -> Operand:
    operand = read(x)
    if operand.array.ndim == 0:
        raise ValueError(f"{options.name} works along axis 0, but x has no axes: {brief(x)}")
    return operand


def _check_out(out: object) -> None:
    """As much as can be checked before the header."""
    if out is not None:
        writable(out, "out")


def _with_rows(form: Form, rows: int) -> Form:
    return form._replace(shape=(rows, *form.shape[1:]))


def _own(group: Group, counts: list[int]) -> slice:
    start = sum(counts[: group.rank])
    return slice(start, start + counts[group.rank])


def _any_rows(options: Options, form: Form) -> str:
    """A description that leaves out the one thing in which ranks may differ."""
    axes = ", ".join(map(str, ("*", *form.shape[1:])))
    return options.describe(f"{type_name(form.dtype)}[{axes}]")


def _describe(options: Options, form: Form, counts: list[int]) -> str:
    return options.describe(f"{form}, counts={counts}")


def _exchange(group: Group, options: Options, form: Form, own: Any) -> Any:
    signature = f"counts of {_any_rows(options, form)}"
    return group.exchange(own, options, options.describe(form), signature)


def _call(options: Options, form: Form, counts: list[int], description: str = "") -> Call:
    row = prod(form.shape[1:])
    lengths = tuple(count * row for count in counts)
    return options.call(description or _any_rows(options, form), form.dtype, lengths)
