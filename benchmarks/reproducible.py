"""What reproducible=True costs, counted in plain allreduces of the same array.

    python benchmarks/reproducible.py

The target is at most 20, at 4 ranks and 1 MiB of ordinary data: normally distributed values. The
two calls take turns, and each figure is the median over rounds of the slowest rank's time. Memory
is the most that a rank allocates during one call.
"""

import argparse
import sys
import time
import tracemalloc

import ml_dtypes
import numpy as np

import tercet
from tercet._units import format_size, parse_sizes
from tercet.report.tables import Column, table_text

MIB = 2**20
TARGET = 20
ROUNDS = 9

# name: (dtype, op, a value to put among the ordinary ones)
CASES = {
    "float64": ("float64", "sum", None),
    "float32": ("float32", "sum", None),
    "float16": ("float16", "sum", None),
    "bfloat16": (ml_dtypes.bfloat16, "sum", None),
    "float64, mean": ("float64", "mean", None),
    "float64 with a NaN": ("float64", "sum", np.nan),
    "float64 with 1e-30": ("float64", "sum", 1e-30),
    "float64 with 1e-300": ("float64", "sum", 1e-300),
}


def seconds_per_call(comm, call, repeats):
    comm.barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return comm.allreduce(time.perf_counter() - start, "max") / repeats


def measure(comm, case, size):
    dtype, op, outlier = CASES[case]
    x = np.random.default_rng(comm.rank).normal(size=size // np.dtype(dtype).itemsize).astype(dtype)
    if outlier is not None:
        x[:1] = outlier
    out = np.empty_like(x)

    def plain():
        comm.allreduce(x, op, out=out)

    def exact():
        comm.allreduce(x, op, out=out, reproducible=True)

    rounds = [
        (seconds_per_call(comm, plain, 30), seconds_per_call(comm, exact, 4)) for _ in range(ROUNDS)
    ]
    tracemalloc.start()
    exact()
    memory = comm.allreduce(tracemalloc.get_traced_memory()[1], "max")
    tracemalloc.stop()
    base, cost = np.median(rounds, axis=0).tolist()
    return {"data": case, "plain": base, "exact": cost, "ratio": cost / base, "memory": memory}


def measure_all(comm, sizes):
    return [
        {"ranks": comm.size, "size": size} | measure(comm, case, size)
        for size in sizes
        for case in CASES
    ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-n", "--ranks", type=int, nargs="+", default=[4])
    parser.add_argument("--size", default="1MiB")
    options = parser.parse_args()
    try:
        sizes = parse_sizes(options.size)
        rows = [
            row for n in options.ranks for row in tercet.spawn(measure_all, n, args=(sizes,))[0]
        ]
    except ValueError as error:
        parser.error(str(error))

    columns = [
        Column("ranks", "ranks"),
        Column("size", "size", "", format_size),
        Column("data", "data"),
        Column("plain", "plain", "µs", lambda seconds: f"{seconds * 1e6:.1f}"),
        Column("exact", "reproducible", "µs", lambda seconds: f"{seconds * 1e6:.0f}"),
        Column("ratio", "ratio", "", "{:.1f}".format),
        Column("memory", "memory", "MiB", lambda n: f"{n / MIB:.2f}"),
    ]
    print(table_text(columns, rows))
    ratios = [
        row["ratio"]
        for row in rows
        if (row["ranks"], row["size"]) == (4, MIB) and CASES[row["data"]][2] is None
    ]
    if not ratios:
        return 0
    met = max(ratios) <= TARGET
    print(f"\n{'met' if met else 'MISSED'}: at most {TARGET} plain allreduces ({max(ratios):.1f})")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
