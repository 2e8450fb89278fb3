"""Timing a call that all ranks make together."""

import statistics
import timeit
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tercet.runtime.api.communicator import Communicator

_BATCHES = 7
_FEWEST_BATCHES = 3


def time_call(
    comm: "Communicator", statement: str, names: Mapping[str, object], seconds: float
) -> float:
    """The seconds that `statement` takes on the slowest rank: the median of several batches.

    Every rank must call this. It takes about `seconds`, or a few calls if that is longer. The
    statement is compiled into the loop, because a wrapper function would cost a good part of what
    a small collective does.
    """
    timer = timeit.Timer(statement, globals=dict(names))

    def batch(calls: int) -> float:
        comm.barrier()
        # Every rank gets the same figure, so all of them go on to make the same number of calls.
        return float(comm.allreduce(timer.timeit(calls) / calls, op="max"))

    calls, target = 1, seconds / _BATCHES
    while (each := batch(calls)) * calls < target / 4:
        calls *= 4
    calls = max(1, round(target / each))
    batches = _BATCHES if each < target else _FEWEST_BATCHES
    return statistics.median(batch(calls) for _ in range(batches))
