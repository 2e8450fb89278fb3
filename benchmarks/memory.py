"""What staging and scratch cost a rank as messages grow. The target is at most 8 MiB.

    python benchmarks/memory.py

Each rank makes and fills its own arrays and takes a first reading, then calls the collective on
ever larger parts of them. Its growth is that of its private memory at the peak, so that a
temporary counts even if it is freed, plus that of its share of shared memory (a page that k ranks
have touched counts 1/k). The table shows the rank that grew most.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import tercet
from tercet._units import format_size, parse_sizes
from tercet.report.tables import Column, table_text

MIB = 2**20
TARGET = 8 * MIB
PERIOD = 61  # Of the data. It is prime, and small enough for exact float16 sums.

# name: (dtype, stride in elements, whether the result overwrites the input)
CALLS = {
    "contiguous": ("float32", 1, False),
    "in place": ("float32", 1, True),
    "strided": ("float32", 2, False),
    "float16": ("float16", 1, False),
}


def read_bytes(name):
    """The "Key: 123 kB" lines of a file under /proc/self."""
    lines = [line.split() for line in Path("/proc/self", name).read_text().splitlines()]
    return {words[0].rstrip(":"): int(words[1]) * 1024 for words in lines if words[-1] == "kB"}


def usage():
    """This rank's peak private memory since `reset_peak`, and its share of shared memory."""
    status, exact = read_bytes("status"), read_bytes("smaps_rollup")
    # The kernel keeps one peak for all resident pages. Mapped files and shared pages stay
    # resident, so the peak's height above the present is private memory that has been freed.
    freed = status["VmHWM"] - status["VmRSS"]
    return exact["Anonymous"] + freed, exact["Pss_Shmem"]


def reset_peak():
    Path("/proc/self/clear_refs").write_text("5")


def pieces(array, period):
    """Small views of `array`, each with the values of `period` repeated to its length.

    Filling and checking go by pieces, so that their temporaries do not count as growth.
    """
    values = np.tile(period.astype(array.dtype), 1024)
    for start in range(0, len(array), len(values)):
        piece = array[start : start + len(values)]
        yield piece, values[: len(piece)]


def growth_by_size(comm, call, sizes, algorithm):
    dtype, stride, in_place = CALLS[call]
    itemsize = np.dtype(dtype).itemsize
    x = np.ones(max(sizes) // itemsize * stride, dtype)[::stride]
    out = x if in_place else np.ones(len(x) * stride, dtype)[::stride]
    periods = [(np.arange(PERIOD) * (rank + 1)) % PERIOD for rank in range(comm.size)]

    # One tiny call loads the Python modules that any call needs: they are not staging.
    comm.allreduce(x[:1], out=out[:1], algorithm=algorithm)
    comm.barrier()
    reset_peak()
    private_before, shared_before = usage()
    growth = []
    for size in sizes:
        count = size // itemsize
        for piece, values in pieces(x[:count], periods[comm.rank]):
            piece[:] = values
        reset_peak()
        result = comm.allreduce(x[:count], out=out[:count], algorithm=algorithm)
        comm.barrier()  # A share of a page is settled only once every rank has touched it.
        private, shared = usage()
        growth.append(private - private_before + shared - shared_before)
        comm.barrier()
        if not all(np.array_equal(*pair) for pair in pieces(result, sum(periods))):
            raise RuntimeError(f"wrong result: {call}, {format_size(size)}, {comm.size} ranks")
    return growth


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-n", "--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--size", default="1KiB,64KiB,1MiB,16MiB,256MiB")
    parser.add_argument("--algorithm", default="auto")
    options = parser.parse_args()

    rows = []
    try:
        sizes = sorted(parse_sizes(options.size))
        for ranks in options.ranks:
            for call in CALLS:
                # A new job each time, so that no call inherits staging from the one before.
                by_rank = tercet.spawn(growth_by_size, ranks, args=(call, sizes, options.algorithm))
                most = np.max(by_rank, axis=0).tolist()
                rows.append({"ranks": ranks, "call": call} | dict(zip(sizes, most, strict=True)))
    except ValueError as error:
        parser.error(str(error))

    columns = [Column("ranks", "ranks"), Column("call", "allreduce")]
    columns += [
        Column(size, format_size(size), "MiB", lambda n: f"{n / MIB:.2f}") for size in sizes
    ]
    print("Growth of a rank's memory beyond its own arrays, by message size\n")
    print(table_text(columns, rows))
    worst = max(row[size] for row in rows for size in sizes)
    met = worst <= TARGET
    print(f"\n{'met' if met else 'MISSED'}: at most {format_size(TARGET)} ({worst / MIB:.2f} MiB)")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
