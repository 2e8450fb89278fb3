"""Broadcast and scatter, where only the root need know the form of the data."""

from typing import Any

from tercet import _core
from tercet.runtime import collectives, headers
from tercet.runtime.group import Group, Options
from tercet.runtime.operands import Form, Kind, Operand, read
from tercet.runtime.results import LateResult, Result, writable


def read_on_root(group: Group, options: Options, x: object) -> Operand | None:
    """The x of a scatter, which counts only on the root."""
    if group.rank != options.root:
        return None
    if x is None:
        raise TypeError(f"x is None on rank {group.rank}, the root of this {options.name}")
    return read(x)


def broadcast_target(x: Operand, out: object, name: str = "x") -> Result:
    """Where a rank that is not the root gets its copy: in `out`, or else in its own argument."""
    if out is not None:
        return Result(x.form, out)
    is_value = x.kind in (Kind.NUMBER, Kind.SCALAR, Kind.BYTES)
    is_sequence = isinstance(x.source, list | tuple | range)
    return Result(x.form, None if is_value or is_sequence else x.source, name=name)


def broadcast(group: Group, options: Options, x: object, out: object) -> Any:
    """Broadcast, on a rank that passes an array or a number."""
    operand = read(x)
    call, _ = collectives.outline(group, options, operand)
    if group.rank == options.root:
        result = None if out is None else Result(operand.form, out)
        call = call._replace(keeps=result is not None)
        headers.announce(group, options, call.description, operand.form)
        returned = collectives.deliver(group, options, call, operand, result, None)
        is_sequence = isinstance(x, list | tuple | range)
        return returned if result else operand.array if is_sequence else x
    result = broadcast_target(operand, out)
    # If the root's form is another, the signature of the data will say so.
    headers.announce(group, options, call.description, None)
    return collectives.deliver(group, options, call, None, result, None)


def receive(group: Group, options: Options, form: Form, out: object) -> Any:
    """The data of a broadcast or scatter, on a rank that has just learnt its form."""
    call, own = collectives.outline_of_form(group, options, form)
    assert own is not None
    return collectives.deliver(group, options, call, None, LateResult(own, out), None)


def scatter(group: Group, options: Options, x: object, out: object) -> Any:
    operand = read_on_root(group, options, x)
    if operand is None:
        if out is not None:
            writable(out, "out")
        return receive(
            group, options, headers.announce(group, options, options.describe(), None), out
        )
    call, form = collectives.outline(group, options, operand)
    assert form is not None
    result = Result(form, out)
    headers.announce(group, options, call.description, operand.form)
    own_rows = slice(group.rank, group.rank + 1)
    return collectives.deliver(group, options, call, operand, result, own_rows)


def shortcut(group: Group, options: Options, x: Operand, in_place: bool) -> _core.Shortcut | None:
    """How to repeat a broadcast natively, or the root's side of a scatter."""
    header = headers.compact(x.form)
    if header is None or (options.name == "scatter" and group.rank != options.root):
        return None
    call = headers.header_call(group, options, options.describe(x.form))
    return collectives.shortcut(group, options, x, in_place, (call, header))
