"""Time and memory at a usual size and at ten times it. Exits with 1 if either grows too fast.

    python benchmarks/growth.py               # all
    python benchmarks/growth.py queued nodes  # the cases whose names contain these words

Each case runs in a fresh job. Time is the CPU time of all ranks, the least of a few runs. Memory is
the most by which a rank's peak of resident memory has risen since a small run that warms up.
A case says by how much its job grows: 10 times, or 100 where the work itself is quadratic. It fails
if time or memory grows by more than 3 times that. The margin is for caches and logarithms.
"""

import argparse
import gc
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tercet
from tercet import ANY
from tercet.report.tables import Column, format_number, table_text

MIB = 2**20
MARGIN = 3
# Below these, a reading is mostly noise, and counts as this much.
LEAST_SECONDS, LEAST_BYTES = 1e-3, MIB
RUNS, SECONDS_FOR_REPEATS = 3, 1.0


class Case(NamedTuple):
    name: str
    job: Callable  # (comm, size)
    size: int
    ranks: int = 2  # With 0, the size is the number of ranks.
    needs: int = 10


def check(condition):
    if not condition:
        raise RuntimeError("wrong result")


def long_allreduce(comm, size):
    x = np.ones(size // 4, np.float32)
    check(comm.allreduce(x, out=x)[-1] == comm.size)


def long_message(comm, size):
    x = np.full(size, comm.rank, np.uint8)
    comm.send(x, 0) if comm.rank else check(comm.recv(1, out=x)[-1] == 1)


def many_ranks(comm, size):
    x = np.ones(1024)
    for _ in range(50):
        check(comm.allreduce(x)[0] == comm.size)


def communicators(comm, size, nonblocking):
    comms = [comm.dup() for _ in range(size)]
    if nonblocking:
        check(tercet.wait_all([each.iallreduce(1) for each in comms]) == [2] * size)
    else:
        check(all(each.allreduce(1) == 2 for each in comms))


class Own:
    """Requests through Tercet's API."""

    def __init__(self, comm):
        self.send = lambda x, tag: comm.issend(x, 1, tag)
        self.receive = lambda x, tag: comm.irecv(1, tag, x)
        self.collective = lambda x, tag: comm.iallreduce(x, out=x)
        self.wait, self.wait_all = tercet.Request.wait, tercet.wait_all
        self.wait_any = lambda requests: tercet.wait_any(requests)[0]


class Mpi4py:
    """The same through the mpi4py interface."""

    def __init__(self, comm):
        from tercet import MPI

        world = MPI.COMM_WORLD
        self.send = lambda x, tag: world.Issend(x, 1, tag)
        self.receive = lambda x, tag: world.Irecv(x, 1, tag)
        self.collective = lambda x, tag: world.Iallreduce(MPI.IN_PLACE, x)
        self.wait, self.wait_all = MPI.Request.Wait, MPI.Request.Waitall
        self.wait_any = MPI.Request.Waitany
        self.world = world


def requests(comm, size, api, kind, order):
    """Rank 0 starts them all. Only then does rank 1 answer, the newest message first."""
    calls, rows = api(comm), np.ones((size, 1))
    world = getattr(calls, "world", None)
    if comm.rank == 1:
        comm.recv(0, size)
        if kind == "collective":
            return calls.wait_all([calls.collective(row, 0) for row in rows])
        tags, twos = reversed(range(size)), rows + 1
        if kind == "receive":
            send = world.Isend if world else comm.isend
            return calls.wait_all([send(twos[tag], 0, tag) for tag in tags])
        receive = world.Irecv if world else lambda x, *address: comm.irecv(*address, x)
        return calls.wait_all([receive(rows[tag], 0, tag) for tag in tags])
    started = [getattr(calls, kind)(row, tag) for tag, row in enumerate(rows)]
    comm.send(0, 1, size)
    if order == "wait_all":
        calls.wait_all(started)
    elif order == "wait_any":
        while started:
            started.pop(calls.wait_any(started))
    else:
        for request in started if order == "in order" else reversed(started):
            calls.wait(request)
    return check(kind == "send" or (rows == 2).all())


def queued(comm, size, order):
    """Ranks 1 and 2 have each sent half of the messages before rank 0 receives any."""
    x, half = np.zeros(1), size // 2
    if comm.rank == 2:
        comm.recv(0)
    if comm.rank:
        # Plain sends would change their way of travel between the two sizes, as credit runs out.
        started = [comm.issend(x, 0, tag) for tag in range(half + 1)]
        return tercet.wait_all(started)
    comm.recv(1, half)
    comm.send(0, 2)
    comm.recv(2, half)
    wanted = {
        "in reverse tag order": [(s, tag) for tag in reversed(range(half)) for s in (1, 2)],
        "by source": [(source, ANY) for source in (2, 1) for _ in range(half)],
        "by tag, any source": [(ANY, tag) for tag in reversed(range(half)) for _ in (1, 2)],
        "by wildcard": [(ANY, ANY)] * size,
    }
    rows = zip(wanted[order], np.empty((size, 1)), strict=True)
    return tercet.wait_all([comm.irecv(source, tag, row) for (source, tag), row in rows])


def nodes(comm, size, stage):
    from tercet.algorithms import registry

    # A rank's part in this schedule grows with the logarithm of the nodes; its blocks, as they do.
    for each in vars(registry).values():
        getattr(type(each), "cache_clear", id)(each)
    schedule = tercet.schedule("allreduce", "trivance-bandwidth", size)
    if stage == "verify":
        check(tercet.verify(schedule).correct)
    elif stage in ("analytic", "packet"):
        tercet.simulate(schedule, f"ring:{size}", "32KiB", stage, verify=False)
    elif stage != "build":
        down = "0-1" if "down" in stage else ()
        tercet.plan("allreduce", tercet.Network(f"ring:{size}", down_links=down), "1MiB")


def cases():
    yield Case("bytes of an allreduce", long_allreduce, 16 * MIB)
    yield Case("bytes of a message", long_message, 16 * MIB)
    # Every pair of ranks has a channel, and every rank's data reaches every other.
    yield Case("ranks", many_ranks, 3, ranks=0, needs=100)
    yield Case("communicators", partial(communicators, nonblocking=False), 100)
    yield Case("communicators, each with a request", partial(communicators, nonblocking=True), 30)
    for api, words in ((Own, ""), (Mpi4py, " (mpi4py)")):
        for kind in ("send", "receive", "collective"):
            for order in ("in order", "in reverse", "wait_all", "wait_any"):
                job = partial(requests, api=api, kind=kind, order=order)
                # Each call of wait_any is handed all the requests that are left.
                size, needs = (100, 100) if order == "wait_any" else (2000, 10)
                size = min(size, 300) if kind == "collective" else size
                yield Case(f"{kind} requests, {order}{words}", job, size, needs=needs)
    for order in ("in reverse tag order", "by source", "by tag, any source", "by wildcard"):
        yield Case(f"queued messages, {order}", partial(queued, order=order), 2000, ranks=3)
    for stage in ("build", "verify", "analytic", "plan"):
        yield Case(f"nodes, {stage}", partial(nodes, stage=stage), 400, ranks=1)
    # On a ring each node's packets cross a number of links that grows with the ring.
    yield Case("nodes, packet", partial(nodes, stage="packet"), 100, ranks=1, needs=100)
    # With no symmetry left, the ring algorithms' n * n messages all count.
    yield Case("nodes, plan with a link down", partial(nodes, stage="down"), 200, 1, needs=100)


def resident(key):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(key))


def measure(comm, job, sizes):
    """For each size, the CPU seconds of all ranks and the most bytes of one."""
    job(comm, max(8, sizes[0] // 160 * 8))
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, readings = resident("VmRSS"), []
    for size in sizes:
        times = []
        while len(times) < RUNS and sum(times) < SECONDS_FOR_REPEATS:
            gc.collect()
            comm.barrier()
            start = time.process_time()
            job(comm, size)
            times.append(comm.allreduce(time.process_time() - start))
        readings.append((min(times), comm.allreduce(resident("VmHWM") - before, "max")))
    return readings


def run(case):
    sizes = [case.size, 10 * case.size]
    if case.ranks:
        usual, large = tercet.spawn(measure, case.ranks, args=(case.job, sizes))[0]
    else:
        usual, large = (tercet.spawn(measure, n, args=(case.job, [n]))[0][0] for n in sizes)
    slower = large[0] / max(usual[0], LEAST_SECONDS)
    larger = large[1] / max(usual[1], LEAST_BYTES)
    return {
        "case": case.name,
        "size": case.size,
        "time": usual[0] * 1e3,
        "time10": large[0] * 1e3,
        "slower": large[0] / usual[0],
        "memory": max(usual[1], 0) / MIB,
        "memory10": max(large[1], 0) / MIB,
        "needs": case.needs,
        "verdict": "met" if max(slower, larger) <= MARGIN * case.needs else "MISSED",
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", metavar="WORD")
    words = parser.parse_args().words
    chosen = [case for case in cases() if not words or any(word in case.name for word in words)]
    if not chosen:
        parser.error(f"no case has {' or '.join(map(repr, words))} in its name")
    rows = [run(case) for case in chosen]
    tenths = "{:.1f}".format
    columns = [
        Column("case", "what grows"),
        Column("size", "from"),
        Column("time", "CPU", "ms", format_number),
        Column("time10", "at 10x", "ms", format_number),
        Column("slower", "ratio", "", tenths),
        Column("memory", "memory", "MiB", tenths),
        Column("memory10", "at 10x", "MiB", tenths),
        Column("needs", "job grows"),
        Column("verdict", "verdict"),
    ]
    print(table_text(columns, rows))
    return 0 if all(row["verdict"] == "met" for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
