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


def attach(
    fd: int,
    rank: int,
    *,
    crowded: bool,
    strict: bool = False,
    name: str = "world",
    machines: Sequence[int] = (),
    carrier: _core.Carrier | None = None,
) -> "Communicator":
    """Joins a segment as `rank`, and takes ownership of its descriptor.

    Where the job spans machines, `machines` gives each rank's, and `carrier` reaches the others.
    """
    engine = _core.Engine(fd, rank, crowded, machines, carrier)
    residence.settle(engine, strict=strict, machines=machines)
    return Communicator._of(Group(engine, _WORLD, range(engine.size), name))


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

    @staticmethod
    def from_mpi(comm: Any) -> "Communicator":
        """The ranks of a communicator of mpi4py, in the same order. Each of them must call this.

        The result has traffic of its own, and stays usable if `comm` is freed. It holds a few
        MiB until the program ends, so wrap a communicator once, and `split` or `dup` from there.
        """
        if isinstance(inner := getattr(comm, "_comm", None), Communicator):  # Of tercet.MPI.
            return inner.dup()
        from tercet.launch import mpi

        return mpi.wrap(comm)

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
        engine = self._group.engine
        if not engine.inherited and (connection := residence.of(engine).connection) is not None:
            connection.abort(status)
        os._exit(status)

    def _leave(self, failure: str | None = None) -> None:
        """Tells the others that this rank makes no more calls, because of `failure` if given."""
        leaving.leave(self._context, failure)
