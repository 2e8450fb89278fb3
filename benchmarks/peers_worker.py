"""One rank of one contestant in peers.py. Every contestant runs this same file.

It runs in the peers' environments too, so it needs only NumPy and the library under test.
"""

import json
import os
import socket
import sys
import timeit
from dataclasses import dataclass

import numpy as np

PERIOD = 4093  # A prime, so that data moved by any power of two lands on other values.


@dataclass(frozen=True)
class Collective:
    """Each side's fastest ordinary call from `a` into `b`. Either may have a row for each rank."""

    mpi: str
    tercet: str
    reduces: bool = False
    deals: bool = False  # Rank r gets row r of each input.
    stacks: bool = False  # Each input fills a row of its own.


PINGPONG = "pingpong"
COLLECTIVES = {
    "allreduce": Collective("comm.Allreduce(a, b)", "comm.allreduce(a, out=b)", reduces=True),
    "broadcast": Collective("comm.Bcast(a)", "comm.broadcast(a)"),
    "reduce": Collective("comm.Reduce(a, b)", "comm.reduce(a, out=b)", reduces=True),
    "allgather": Collective("comm.Allgather(a, b)", "comm.allgather(a, out=b)", stacks=True),
    "reduce-scatter": Collective(
        "comm.Reduce_scatter_block(a, b)", "comm.reduce_scatter(a, out=b)", reduces=True, deals=True
    ),
    "alltoall": Collective(
        "comm.Alltoall(a, b)", "comm.alltoall(a, out=b)", deals=True, stacks=True
    ),
    "barrier": Collective("comm.Barrier()", "comm.barrier()"),
    "scan": Collective("comm.Scan(a, b)", "comm.scan(a, out=b)", reduces=True),
    PINGPONG: Collective(
        "comm.Send(a, 1 - rank, 7); comm.Recv(a, 1 - rank, 7)",
        "comm.send(a, 1 - rank, 7); comm.recv(1 - rank, 7, out=a)",
    ),
}


class Mpi:
    interface = "mpi"

    def __init__(self, job):
        from mpi4py import MPI

        self.comm = MPI.COMM_WORLD
        self.empty = np.empty
        self.barrier = self.comm.Barrier
        self.version = MPI.Get_library_version().strip("\0").splitlines()[0].split(",")[0]


class Tercet:
    interface = "tercet"

    def __init__(self, job):
        import tercet

        self.comm = tercet.world()
        self.empty = self.comm.empty if job["shared"] else np.empty
        self.barrier = self.comm.barrier
        self.version = "Tercet"


def element_type(name):
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def pattern(rank, seed, dtype, row=0):
    """One period of a rank's data: small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng([seed, rank, row]).integers(1, 30, PERIOD).astype(dtype)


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


class Trial:
    """One collective at one size: its arrays, the statement to repeat, and the check."""

    def __init__(self, library, name, dtype, size, fresh):
        comm, kind = library.comm, COLLECTIVES[name]
        self.comm, self.name, self.kind, self.dtype = comm, name, kind, dtype
        self.legs = 2 if name == PINGPONG else 1
        count = max(1, size // dtype.itemsize // (comm.size if kind.deals or kind.stacks else 1))
        self.a = a = library.empty((comm.size, count) if kind.deals else count, dtype)
        self.b = b = library.empty((comm.size, count) if kind.stacks else count, dtype)
        self.source = np.empty_like(a) if fresh else a
        lines = getattr(kind, library.interface).split("; ")
        if name == PINGPONG and comm.rank:
            lines.reverse()
        self.is_written = comm.rank == 0 or name != "reduce"
        names = {"comm": comm, "rank": comm.rank, "a": a, "b": b if self.is_written else None}
        if library.interface == "mpi" and dtype.name == "bfloat16":
            # Not every MPI can add these, so its users widen them first. Moving needs only bits.
            names |= {"narrow_a": a, "narrow_b": b, "a": a.view("u2"), "b": b.view("u2")}
            if kind.reduces:
                names |= {"a": np.empty(a.shape, "f4"), "b": np.zeros(b.shape, "f4")}
                lines = ["a[...] = narrow_a", *lines, *["narrow_b[...] = b"] * self.is_written]
        if fresh and name != "barrier" and (comm.rank == 0 or name not in ("broadcast", PINGPONG)):
            names |= {"target": a, "source": self.source}
            lines.insert(0, "target[...] = source")
        # timeit compiles the statement into the loop, so no wrapper's call is counted on any side.
        setup = f"{', '.join(names)} = values"
        self.timer = timeit.Timer("\n".join(lines), setup, globals={"values": names.values()})

    def load(self, seed):
        for index, row in enumerate(np.atleast_2d(self.source)):
            fill(row, pattern(self.comm.rank, seed, self.dtype, index))
        if self.source is not self.a:
            self.a[...] = self.source

    def wrong(self, seed):
        rank, kind = self.comm.rank, self.kind
        if self.name == "barrier" or not self.is_written:
            return 0
        if self.name in ("broadcast", PINGPONG):
            return count_wrong(self.a, pattern(0, seed, self.dtype))
        sources = range(rank + 1 if self.name == "scan" else self.comm.size)
        rows = [pattern(each, seed, np.float64, rank if kind.deals else 0) for each in sources]
        pairs = zip(np.atleast_2d(self.b), [sum(rows)] if kind.reduces else rows, strict=True)
        return sum(count_wrong(got, expected.astype(self.dtype)) for got, expected in pairs)


class Runner:
    """The orders that a rank takes."""

    warm_up_seconds = 0.15

    def __init__(self, library, job):
        self.library, self.job = library, job
        self.trial, self.calls = None, 1

    def version(self):
        return " ".join(self.library.version.split())

    def prepare(self, name, size):
        self.trial = None  # Frees its arrays first.
        dtype = element_type(self.job["dtype"])
        self.trial = Trial(self.library, name, dtype, size, self.job["fresh"])
        # The first call pays for page faults and set-up. It runs on other data, so a library that
        # kept its first answer would be caught.
        self.trial.load(0)
        self._batch(1)
        self.trial.load(1)
        self._warm_up()

    def _warm_up(self):
        # Staging is paged in as it is first used, which can take many calls.
        calls, spent = 1, 0.0
        while spent < self.warm_up_seconds:
            seconds = max(self.library.comm.allgather(self._batch(calls)))
            spent += seconds * calls
            calls = max(1, round(self.job["seconds"] / seconds))
        self.calls = calls

    def time(self):
        """The microseconds for a call, once the caches that the others have used are warm again."""
        self._batch(self.calls // 4 + 1)
        return self._batch(self.calls) * 1e6 / self.trial.legs

    def wrong(self):
        return self.trial.wrong(1)

    def _batch(self, calls):
        self.library.barrier()
        seconds = self.trial.timer.timeit(calls) / calls
        self.library.barrier()  # No rank goes to sleep while another needs it.
        return seconds


def serve(runner_type):
    """Carries out the orders of peers_jobs.py, each a method of `runner_type`."""
    address, job = sys.argv[1], json.loads(sys.argv[2])
    library = {"mpi": Mpi, "tercet": Tercet}[job["interface"]](job)
    comm = library.comm
    if comm.size != job["ranks"]:
        sys.exit(f"started as one of {comm.size} ranks, not {job['ranks']}")
    if job["cores"]:
        os.sched_setaffinity(0, {job["cores"][comm.rank]})
    runner = runner_type(library, job)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        for line in connection.makefile():
            order, *arguments = json.loads(line)
            connection.sendall(f"{json.dumps(getattr(runner, order)(*arguments))}\n".encode())


if __name__ == "__main__":
    serve(Runner)
