"""One rank of one contestant in peers.py. Every contestant runs this same file.

It runs in the peers' environments too, so it needs only NumPy and the library under test.
As in the OSU benchmarks, the timed calls reuse one pair of buffers.
"""

import json
import os
import statistics
import sys
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

BATCHES = 5
FEWEST_BATCHES = 3
PERIOD = 4093  # A prime, so that data moved by any power of two lands on other values.


@dataclass(frozen=True)
class Collective:
    """Each side's fastest ordinary call from `a` into `b`, and what `b` must then hold."""

    mpi: str
    tercet: str
    expected: Callable[[list[np.ndarray], int], np.ndarray]  # From every rank's input, for a rank.


COLLECTIVES = {
    "allreduce": Collective(
        "comm.Allreduce(a, b)", "comm.allreduce(a, out=b)", lambda inputs, rank: sum(inputs)
    ),
    "scan": Collective(
        "comm.Scan(a, b)", "comm.scan(a, out=b)", lambda inputs, rank: sum(inputs[: rank + 1])
    ),
}

# For each interface: how it sends `a` to a peer, and how it receives into `a`.
PINGPONG = "pingpong"
MESSAGES = {
    "mpi": ("comm.Send(a, {peer}, 7)", "comm.Recv(a, {peer}, 7)"),
    "tercet": ("comm.send(a, {peer}, 7)", "comm.recv({peer}, 7, out=a)"),
}


def statement(job, rank):
    """What a rank repeats. In ping-pong the one buffer goes to rank 1, and from there back."""
    if job["collective"] != PINGPONG:
        return getattr(COLLECTIVES[job["collective"]], job["interface"])
    send, receive = MESSAGES[job["interface"]]
    return "; ".join([receive, send] if rank else [send, receive]).format(peer=1 - rank)


class Mpi:
    def __init__(self, job):
        from mpi4py import MPI

        self.comm = MPI.COMM_WORLD
        self.empty = np.empty
        self.barrier = self.comm.Barrier
        self.version = MPI.Get_library_version().strip("\0").splitlines()[0].split(",")[0]


class Tercet:
    def __init__(self, job):
        import tercet

        self.comm = tercet.world()
        self.empty = self.comm.empty if job["shared"] else np.empty
        self.barrier = self.comm.barrier
        self.version = "Tercet"


def pattern(rank, seed, dtype):
    """One period of a rank's data: small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng([seed, rank]).integers(1, 100, PERIOD).astype(dtype)


def periods(array):
    """Views of the array's whole periods, as rows, and of the rest."""
    whole = len(array) - len(array) % PERIOD
    return array[:whole].reshape(-1, PERIOD), array[whole:]


def fill(array, period):
    rows, rest = periods(array)
    rows[:] = period
    rest[:] = period[: len(rest)]


def count_wrong(array, period):
    rows, rest = periods(array)
    return int(np.count_nonzero(rows != period) + np.count_nonzero(rest != period[: len(rest)]))


def wrong_on_return(job, comm, a):
    """Rank 0 gets back what it holds already, so the way back is checked with other data."""
    fill(a, pattern(comm.rank, 2, a.dtype))
    send, receive = MESSAGES[job["interface"]]
    exec((send if comm.rank else receive).format(peer=1 - comm.rank), {"comm": comm, "a": a})
    return count_wrong(a, pattern(1, 2, a.dtype))


def measure(library, job, size):
    """The median time of one call on the slowest rank, and the wrong elements on all ranks."""
    comm, dtype = library.comm, np.dtype(job["dtype"])
    a = library.empty(size // dtype.itemsize, dtype)
    b = library.empty(size // dtype.itemsize, dtype)
    # timeit compiles the statement into the loop, so no wrapper's call is counted on either side.
    names = {"names": (comm, a, b)}
    timer = timeit.Timer(statement(job, comm.rank), "comm, a, b = names", globals=names)

    def batch(calls):
        library.barrier()
        seconds = timer.timeit(calls) / calls
        return float(max(comm.allgather(seconds)))

    # The first call pays for page faults and set-up. It runs on other data, so a library that
    # kept its first answer would be caught.
    fill(a, pattern(comm.rank, 0, dtype))
    batch(1)
    fill(a, pattern(comm.rank, 1, dtype))

    calls, target = 1, job["seconds"] / BATCHES
    while (seconds := batch(calls)) * calls < target / 4:
        calls *= 4
    calls = max(1, round(target / seconds))
    times = [batch(calls) for _ in range(BATCHES if seconds < target else FEWEST_BATCHES)]

    inputs = [pattern(rank, 1, dtype) for rank in range(comm.size)]
    if job["collective"] == PINGPONG:
        wrong = count_wrong(a, inputs[0]) + wrong_on_return(job, comm, a)
        times = [seconds / 2 for seconds in times]
    else:
        wrong = count_wrong(b, COLLECTIVES[job["collective"]].expected(inputs, comm.rank))
    return {
        "size_bytes": size,
        "time_us": statistics.median(times) * 1e6,
        "wrong": int(sum(comm.allgather(wrong))),
    }


def main():
    job = json.loads(sys.argv[1])
    library = {"mpi": Mpi, "tercet": Tercet}[job["interface"]](job)
    comm = library.comm
    if comm.size != job["ranks"]:
        sys.exit(f"started as one of {comm.size} ranks, not {job['ranks']}")
    if job["cores"]:
        os.sched_setaffinity(0, {job["cores"][comm.rank]})
    rows = [measure(library, job, size) for size in job["sizes"]]
    if comm.rank == 0:
        version = " ".join(library.version.split())
        Path(job["output"]).write_text(json.dumps({"version": version, "rows": rows}))


if __name__ == "__main__":
    main()
