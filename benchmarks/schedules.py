"""How long it takes to build and prove a schedule for 4096 ranks. The target is 5 s and 500 MB.

    python benchmarks/schedules.py

Each case has a fresh process. The memory is that process's peak, interpreter and NumPy included.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import tercet
from tercet.report.tables import Column, format_number, table_text

TARGET_SECONDS = 5.0
TARGET_MB = 500.0

TOPOLOGIES = ("ring:4096", "torus:16x16x16")
ALGORITHMS = ("ring", "swing-latency", "swing-bandwidth", "trivance-latency", "trivance-bandwidth")


def measure(algorithm, topology):
    start = time.perf_counter()
    schedule = tercet.schedule("allreduce", algorithm, topology)
    built = time.perf_counter()
    tercet.verify(schedule)
    proved = time.perf_counter()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Bytes on macOS, else KiB.
    return {
        "algorithm": algorithm,
        "topology": topology,
        "build": built - start,
        "prove": proved - built,
        "memory": peak * (1 if sys.platform == "darwin" else 1024) / 1e6,
    }


def main():
    argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    ).parse_args()
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        rows = [
            pool.submit(measure, algorithm, topology).result(timeout=300)
            for topology in TOPOLOGIES
            for algorithm in ALGORITHMS
        ]

    columns = [
        Column("algorithm", "algorithm"),
        Column("topology", "topology"),
        Column("build", "build", "s", format_number),
        Column("prove", "prove", "s", format_number),
        Column("memory", "memory", "MB", format_number),
    ]
    print("Allreduce on 4096 ranks, built and proved\n")
    print(table_text(columns, rows))
    seconds = max(row["build"] + row["prove"] for row in rows)
    memory = max(row["memory"] for row in rows)
    met = seconds < TARGET_SECONDS and memory < TARGET_MB
    print(
        f"\n{'met' if met else 'MISSED'}: each under {TARGET_SECONDS:g} s and {TARGET_MB:g} MB "
        f"(at most {seconds:.2f} s and {memory:.0f} MB)"
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
