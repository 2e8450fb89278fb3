"""Race every algorithm against the choice of "auto", to check its table (runtime/auto.json).

    python benchmarks/auto.py allreduce alltoall --ranks 2,3,4,8,9

Algorithms take turns within each round, and a time is the median over the rounds of the slowest
rank's. Those that would give the ranks different bits on floats are left out, as "auto" must.
"""

import argparse
import statistics
import time

import numpy as np

import tercet
from tercet._units import format_size, parse_sizes
from tercet.algorithms import registry
from tercet.report.tables import Column, format_number, table_text
from tercet.schedules.collectives import parse_collective

BATCH_SECONDS = 0.002


def arrays(comm, name, size):
    """The input and output of a call whose size, as in nccl-tests, is about `size` bytes."""
    whole = (max(size // 4, 1),)
    piece = (max(size // 4 // comm.size, 1),)
    stack = (comm.size, *piece)
    shapes = {
        "allgather": (piece, stack),
        "gather": (piece, stack),
        "scatter": (stack, piece),
        "reduce_scatter": (stack, piece),
        "alltoall": (stack, stack),
    }
    return [np.ones(shape, np.float32) for shape in shapes.get(name, (whole, whole))]


def race(comm, name, algorithms, sizes, rounds):
    method, rows = getattr(comm, name), []

    def batch(algorithm, calls):
        comm.barrier()
        start = time.perf_counter()
        for _ in range(calls):
            method(x, algorithm=algorithm, out=out)
        return comm.allreduce((time.perf_counter() - start) / calls, "max")

    for size in sizes:
        x, out = arrays(comm, name, size)
        out = None if name == "broadcast" else out
        for algorithm in algorithms:
            batch(algorithm, 1)
        calls = max(2, int(BATCH_SECONDS / batch("auto", 2)))
        samples = [[batch(algorithm, calls) for algorithm in algorithms] for _ in range(rounds)]
        medians = map(statistics.median, zip(*samples, strict=True))
        times = {each: median * 1e6 for each, median in zip(algorithms, medians, strict=True)}
        auto, (best, second) = comm.explain(name, x).algorithm, sorted(times, key=times.get)[:2]
        rows.append(
            {"ranks": comm.size, "size": size, "auto": auto, "time": times[auto]}
            | {"best": best, "best gain": times[auto] / times[best]}
            | {"second": second, "second gain": times[auto] / times[second]}
        )
    return rows


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("collectives", nargs="+", type=parse_collective)
    parser.add_argument("--ranks", default="2,3,4,8,9")
    parser.add_argument("--size", default="128B,2KiB,16KiB,128KiB,1MiB,8MiB", type=parse_sizes)
    parser.add_argument("--rounds", default=5, type=int)
    options = parser.parse_args()
    for collective in options.collectives:
        if collective == "barrier" or len(registry.names(collective)) < 2:
            parser.error(f"{collective} has no data, or no second algorithm to race")

    def program(comm):
        tables = {}
        for collective in options.collectives:
            algorithms = [
                name
                for name in registry.names(collective)
                if tercet.verify(tercet.schedule(collective, name, comm.size)).identical_bits
            ]
            name = collective.replace("-", "_")
            tables[collective] = race(comm, name, algorithms, options.size, options.rounds)
        return tables

    results = [tercet.spawn(program, int(n), timeout=600)[0] for n in options.ranks.split(",")]
    columns = [Column("ranks", "ranks"), Column("size", "size", show=format_size)]
    columns += [Column("auto", "auto"), Column("time", "time", "us", format_number)]
    for key in ("best", "second"):
        columns += [Column(key, key), Column(f"{key} gain", "gain", show="{:.2f}x".format)]
    for collective in options.collectives:
        rows = [row for tables in results for row in tables[collective]]
        print(f"{collective}\n{table_text(columns, rows)}\n")


if __name__ == "__main__":
    main()
