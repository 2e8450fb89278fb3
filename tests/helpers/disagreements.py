"""Pairs of calls that do not match. Ranks import this rather than pytest, and start sooner."""

import time

import numpy as np

import tercet

SMALL, LARGE = 6, 600_000


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


# What most ranks call, what the last rank calls, and patterns that the message must hold.
# Each call has a line to itself, because the message must give both lines.
KINDS = {
    "collective": (
        lambda c, n: c.allreduce(ones(n)),
        lambda c, n: c.broadcast(ones(n), 0),
        ["allreduce", "broadcast"],
    ),
    "dtype": (
        lambda c, n: c.allreduce(ones(n)),
        lambda c, n: c.allreduce(ones(n, dtype="int32")),
        ["float32", "int32"],
    ),
    "shape": (
        lambda c, n: c.allreduce(ones(n)),
        lambda c, n: c.allreduce(ones(n - 2)),
        [r"\[(6|600000)\]", r"\[(4|599998)\]"],
    ),
    "op": (
        lambda c, n: c.allreduce(ones(n), "sum"),
        lambda c, n: c.allreduce(ones(n), "max"),
        ["sum", "max"],
    ),
    "root": (
        lambda c, n: c.broadcast(ones(n), 0),
        lambda c, n: c.broadcast(ones(n), c.size - 1),
        ["root=0", "root=[1-9]"],
    ),
    "algorithm": (
        lambda c, n: c.allreduce(ones(n), algorithm="ring"),
        lambda c, n: c.allreduce(ones(n), algorithm="tree"),
        ["ring", "tree"],
    ),
    "keys": (
        lambda c, n: c.allreduce({"bias": ones(n)}),
        lambda c, n: c.allreduce({"gain": ones(n)}),
        ["bias", "gain"],
    ),
}
SUBTLE = {
    "transposed": (
        lambda c, n: c.allgather(ones(2, 3)),
        lambda c, n: c.allgather(ones(3, 2)),
        ["2, ?3", "3, ?2"],
    ),
    "tiny against huge": (
        lambda c, n: c.allreduce(ones(1)),
        lambda c, n: c.allreduce(ones(LARGE)),
        [r"\[1\]", str(LARGE)],
    ),
    "empty against full": (
        lambda c, n: c.allreduce(ones(n)),
        lambda c, n: c.allreduce(ones(0)),
        [r"\[6\]", r"\[0\]"],
    ),
    "barrier": (
        lambda c, n: c.barrier(),
        lambda c, n: c.allreduce(1),
        ["barrier", "allreduce"],
    ),
    "everyone waits for another root": (
        lambda c, n: c.broadcast(None, 1),
        lambda c, n: c.broadcast(None, 0),
        ["root=0", "root=1"],
    ),
    "array to fill": (
        lambda c, n: c.broadcast(ones(n)),
        lambda c, n: c.broadcast(ones(n, dtype="int32")),
        ["float32", "int32"],
    ),
    "record fields": (
        lambda c, n: c.allgather(ones(n, dtype=[("age", "i4")])),
        lambda c, n: c.allgather(ones(n, dtype=[("year", "i4")])),
        ["age", "year"],
    ),
    "rows of a v form": (
        lambda c, n: c.allgatherv(ones(2, 6)),
        lambda c, n: c.allgatherv(ones(3, 4)),
        ["6", "4"],
    ),
    "counts": (
        lambda c, n: c.reduce_scatterv(ones(6), [2, 4]),
        lambda c, n: c.reduce_scatterv(ones(6), [4, 2]),
        ["2, ?4", "4, ?2"],
    ),
    "weight on one side": (
        lambda c, n: c.allreduce(ones(n), "mean"),
        lambda c, n: c.allreduce(ones(n), "mean", weight=2),
        ["weight"],
    ),
}


def disagree(comm, kind, length, rehearse):
    """Gives whether the call returned, the seconds to the error, its message, and the next's."""
    usual, odd, _ = (KINDS | SUBTLE)[kind]
    if rehearse:  # so that both calls are ones the communicator has seen
        for call in (usual, odd) * 2:
            call(comm, length)
    comm.barrier()
    start, returned = time.monotonic(), False
    try:
        (odd if comm.rank == comm.size - 1 else usual)(comm, length)
        returned = True  # a rank that needs nothing from the other side may get this far
        comm.barrier()
    except tercet.MismatchError as first:
        seconds = time.monotonic() - start
        try:
            comm.allreduce(1, timeout=5)
        except tercet.MismatchError as later:
            return returned, seconds, str(first), str(later)
        raise AssertionError("the communicator is not broken") from first
    raise AssertionError("the mismatch went unnoticed")
