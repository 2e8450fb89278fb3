"""Algorithms from outside the catalogue: registered by a call, or by a package's entry point.

The registry imports this module only for a name that is not built in, or for a listing.
"""

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

from tercet.algorithms import registry
from tercet.algorithms.registry import Algorithm
from tercet.schedules.builder import assemble, check_lanes
from tercet.schedules.collectives import Collective, parse_collective
from tercet.schedules.model import MAX_NAME, Lane, Schedule
from tercet.schedules.shapes import Shape, format_shape

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "tercet.algorithms"

Rule = Callable[[Shape], Lane | Sequence[Lane]]
_Rule = TypeVar("_Rule", bound=Rule)

_registered: dict[Collective, dict[str, Algorithm]] = {collective: {} for collective in Collective}
# What the communicators of this process have been given under each name: a digest for each shape.
_in_use: dict[tuple[Collective, str], dict[Shape, str]] = {}


def register(collective: str, name: str) -> Callable[[_Rule], _Rule]:
    """A decorator that names an algorithm, for `tercet.schedule` and `algorithm=` in this process.

    The function takes the sides of a torus, such as `(27,)`, and returns a lane or a list of
    lanes. Registering a name again replaces it, unless that would change a schedule that a
    communicator of this process has already used.
    """
    parsed = parse_collective(collective)
    _check_name(parsed, name)

    def decorate(rule: _Rule) -> _Rule:
        if not callable(rule):
            raise TypeError(f"register needs a function from a shape to lanes, not {rule!r}")
        algorithm = _algorithm(name, rule)
        # Communicators remember their calls by the algorithm's name, and cannot be made to forget.
        for shape, digest in _in_use.get((parsed, name), {}).items():
            if assemble(parsed, name, shape, algorithm.lanes(shape)).digest != digest:
                raise ValueError(
                    f"a communicator of this process has used the {parsed} algorithm {name!r}, "
                    "so it cannot change; register a new name, or pass a Schedule"
                )
        _registered[parsed][name] = algorithm
        registry.build.cache_clear()
        return rule

    return decorate


def mark_in_use(schedule: Schedule) -> None:
    """Note that a communicator may remember this schedule under its name."""
    _in_use.setdefault((schedule.collective, schedule.name), {})[schedule.shape] = schedule.digest


def entries(collective: Collective, wanted: str | None) -> dict[str, Algorithm]:
    """The algorithms that are not built in: all that work, or enough to find `wanted`.

    A broken plug-in raises ValueError if it is wanted, and is left out of a listing with a warning.
    """
    own = _registered[collective]
    if wanted in own or _is_family(wanted, own):
        return own
    found = {}
    for key, points in _entry_points().items():
        prefix, _, name = key.rpartition(".")
        with suppress(ValueError):  # With no collective, it is broken for all of them.
            if parse_collective(prefix) != collective:
                continue
        if name in own:
            continue
        if wanted is None or name in (wanted, f"{wanted}-latency", f"{wanted}-bandwidth"):
            try:
                found[name] = _load(points)
            except ValueError as error:
                if wanted is not None:
                    raise
                warnings.warn(str(error), RuntimeWarning, stacklevel=1)
        elif not registry.is_built_in(collective, name):
            # Only its name is needed, for "did you mean", so its package is not imported.
            found[name] = Algorithm(partial(_lanes_of, points))
    return found | own


def _is_family(name: str | None, known: dict[str, Algorithm]) -> bool:
    return f"{name}-latency" in known and f"{name}-bandwidth" in known


def _check_name(collective: Collective, name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"an algorithm is named by a string, not {name!r}")
    if len(name) > MAX_NAME or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", name):
        raise ValueError(
            f"an algorithm's name has up to {MAX_NAME} letters, digits, '-' and '_', and begins "
            f"with a letter or digit; {name!r} will not do"
        )
    if name == "auto" or registry.is_built_in(collective, name):
        raise ValueError(f"{name!r} is built in for {collective}; choose another name")
    if name not in _registered[collective] and _is_family(name, _registered[collective]):
        raise ValueError(f"{name!r} already names a family of {collective} algorithms")


def _algorithm(name: str, rule: Rule) -> Algorithm:
    summary = (rule.__doc__ or "").strip().partition("\n")[0]
    return Algorithm(
        lambda shape: check_lanes(f"the result of the algorithm {name!r}", rule(shape)),
        summary="" if isinstance(rule, partial) else summary,
    )


@cache
def _entry_points() -> dict[str, tuple["EntryPoint", ...]]:
    """The installed entry points by name. More than one for a name is a conflict."""
    from importlib.metadata import distributions  # Slow to import, and slower to use.

    found: dict[str, dict[str, EntryPoint]] = {}
    # One package at a time, so that unreadable metadata hides only its own algorithms.
    for package in distributions():
        try:
            points = package.entry_points.select(group=GROUP)
        except Exception as error:
            message = f"cannot read the entry points of the package {package.name}: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            continue
        for point in points:
            found.setdefault(point.name, {}).setdefault(point.value, point)
    return {name: tuple(found[name].values()) for name in sorted(found)}


def _load(points: tuple["EntryPoint", ...]) -> Algorithm:
    point = points[0]
    prefix, _, name = point.name.rpartition(".")
    package = f" of the package {point.dist.name}" if point.dist else ""
    plug_in = f"the plug-in '{point.name} = {point.value}'{package}"
    try:
        if len(points) > 1:
            raise ValueError(f"{points[1].value} is installed under the same name")
        if not prefix:
            raise ValueError(f"its name must begin with a collective, as in 'allreduce.{name}'")
        _check_name(parse_collective(prefix), name)
        rule = point.load()
        if not callable(rule):
            raise TypeError(f"it must be a function from a shape to lanes, not {rule!r}")
    except (Exception, SystemExit) as error:
        raise ValueError(f"{plug_in} is broken: {type(error).__name__}: {error}") from error
    algorithm = _algorithm(name, rule)

    def lanes(shape: Shape) -> Sequence[Lane]:
        try:
            return algorithm.lanes(shape)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise ValueError(f"{plug_in} failed on {format_shape(shape)}: {cause}") from error

    return algorithm._replace(lanes=lanes)


def _lanes_of(points: tuple["EntryPoint", ...], shape: Shape) -> Sequence[Lane]:
    return _load(points).lanes(shape)
