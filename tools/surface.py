"""The names that the manual shows: what a release promises to keep."""

import inspect

from typer.main import get_command

import tercet
from tercet.algorithms import registry
from tercet.cli.main import build_app
from tercet.schedules.collectives import Collective

# Users get instances of the other classes from Tercet, so their constructors are no promise.
CONSTRUCTED = {"LaneBuilder", "Network", "Op", "Pool", "Status", "Workload"}


def parameters(function):
    """Each with its place, if it may be passed by position."""
    given = [
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    ]
    return [x.name if x.kind == x.KEYWORD_ONLY else f"{i}={x.name}" for i, x in enumerate(given)]


def members(kind):
    if "__dir__" in vars(kind):  # It lists its public part itself.
        return kind.__dir__(None)
    declared = [name for base in kind.__mro__ for name in inspect.get_annotations(base)]
    return sorted({name for name in (*dir(kind), *declared) if name[0] != "_"} - {*dir(OSError)})


def names():
    """Pairs of a thing, and the words that it takes or has."""
    for module in (tercet, tercet.authoring):
        yield module.__name__, module.__all__
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if callable(value) and (name in CONSTRUCTED or not inspect.isclass(value)):
                yield f"{path}()", parameters(value)
            if inspect.isclass(value):
                yield path, members(value)
                for member in members(value):
                    if callable(method := getattr(value, member, None)):
                        yield f"{path}.{member}()", parameters(method)
    for name, command in get_command(build_app()).commands.items():
        yield f"tercet {name}", [x for each in command.params for x in each.opts if x[0] == "-"]
    for collective in Collective:
        yield f"algorithms for {collective}", registry.names(collective)
