"""Joins the methods of Communicator to the native call path."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, TypeVar, cast

from tercet import _core
from tercet.runtime import collectives, spreading
from tercet.runtime.group import REDUCING, Group
from tercet.runtime.operands import read
from tercet.schedules.collectives import Collective

_Method = TypeVar("_Method", bound=Callable[..., Any])


def collective(repeats: Collective | None = None) -> Callable[[_Method], _Method]:
    """Marks a blocking collective.

    The native wrapper refuses a communicator that cannot be used and records the caller's source
    line. If the method `repeats` a collective, it also runs familiar calls with no Python at all.
    """

    def prepare(comm: Any, in_place: bool, **arguments: Any) -> _core.Shortcut | None:
        assert repeats is not None
        return _shortcut(comm._group, repeats, in_place, **arguments)

    return partial(_wrap, _core.Sort.COLLECTIVE, prepare if repeats else None)


def call(sort: _core.Sort = _core.Sort.OTHER) -> Callable[[_Method], _Method]:
    """The same for any other method that communicates. Threads may call these at once."""
    return partial(_wrap, sort, None)


def _wrap(sort: _core.Sort, prepare: Callable[..., Any] | None, method: _Method) -> _Method:
    code = method.__code__
    names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    native = _core.method(method, sort, prepare, names[: code.co_argcount - 1], names)
    return cast(_Method, update_wrapper(native, method))


def _shortcut(
    group: Group, collective: Collective, in_place: bool, x: object = None, **arguments: Any
) -> _core.Shortcut | None:
    if collective in REDUCING:
        arguments.setdefault("op", "sum")
    options = group.options(collective, **arguments)
    if collective == Collective.BARRIER:
        plan = group.plan(collectives.barrier_call(options))
        return _core.Shortcut(plan, None, b"", None, False, False, 1, group.rank)
    if collective in (Collective.BROADCAST, Collective.SCATTER):
        return spreading.shortcut(group, options, read(x), in_place)
    return collectives.shortcut(group, options, read(x), in_place)
