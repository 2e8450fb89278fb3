"""The communicator: a group of ranks, and the collectives that they call together."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from numpy.typing import DTypeLike, NDArray

from tercet import _core
from tercet.runtime import leaving, residence
from tercet.runtime.api.measuring import Measuring
from tercet.runtime.api.messages import Messages
from tercet.runtime.api.nonblocking import Nonblocking
from tercet.runtime.api.objects import Objects
from tercet.runtime.api.splitting import Splitting
from tercet.runtime.arguments import integer
from tercet.runtime.group import Group
from tercet.runtime.sharing import shared_array

_WORLD = 1  # Its context id.


def attach(fd: int, rank: int, *, crowded: bool, strict: bool = False) -> "Communicator":
    """Joins a segment as `rank`, and takes ownership of its descriptor."""
    engine = _core.Engine(fd, rank, crowded)
    residence.settle(engine, strict=strict)
    return Communicator._of(Group(engine, _WORLD, range(engine.size)))


class Communicator(Nonblocking, Messages, Measuring, Objects, Splitting):
    """A group of ranks. Get one from `tercet.world()`, or as the argument of a spawned function.

    Every rank must make the same collective calls in the same order. Inputs are NumPy arrays in
    any layout, CPU tensors, other DLPack or buffer objects, or Python numbers, and a result is of
    its input's kind. Below, there are n ranks, and x has shape S unless stated.

    The collectives share these keywords:

    - `out`: where to write the result, which is then returned. It may be the input.
    - `timeout`: seconds, after which the call raises TimeoutError and breaks the communicator.
    - `algorithm`: "auto", a name, or a Schedule.
    - `weight`: with op="mean", this rank's weight w. The result is sum(w * x) / sum(w).
    - `reproducible`: with a sum or mean, the correctly rounded result, whatever the algorithm.
    - `return_counts`: makes a v form return (result, counts).
    """

    __slots__ = ()

    def __init__(self) -> None:
        raise TypeError("get a Communicator from tercet.world() or tercet.spawn()")

    def __repr__(self) -> str:
        return f"<tercet.Communicator: rank {self.rank} of {self.size}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Communicator belongs to its process, and cannot be pickled or copied")

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = float) -> NDArray[Any]:
        """A new array in shared memory, which collectives use without staging. A local call."""
        return shared_array(self._group.engine, shape, dtype)

    def abort(self, code: int = 1) -> NoReturn:
        """Ends the whole job at once, with this exit status from 1 to 255."""
        status = integer(code, "code")
        if not 1 <= status <= 255:
            raise ValueError(f"code must be an exit status from 1 to 255, not {status}")
        with suppress(OSError, ValueError, AttributeError):  # A closed stream must not stop it.
            print(f"tercet: rank {self.rank} called abort({status})", file=sys.stderr, flush=True)
            sys.stdout.flush()
        os._exit(status)

    def _leave(self, failure: str | None = None) -> None:
        """Tells the others that this rank makes no more calls, because of `failure` if given."""
        leaving.leave(self._context, failure)
