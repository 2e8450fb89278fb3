"""How long an analytic sweep and the three reproductions take, and their peak memory.

    python benchmarks/simulation.py                  # all: several minutes on every core
    python benchmarks/simulation.py sweep bridge
    python benchmarks/simulation.py trivance --output results

Each case is the `tercet` command in a fresh process, timed from its start to its exit.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

from tercet.report.tables import Column, format_number, table_text

PAPER_ALGORITHMS = "trivance,bucket,recursive-doubling,rabenseifner,swing,bruck3"
SWEEP = "simulate allreduce --topology torus:16x16x16 --size 32B..128MiB --json --algorithm"

# The most seconds and megabytes that each case may take.
TARGETS = {
    "sweep": (10, None),
    "trivance": (300, 4000),
    "retri": (120, None),
    "bridge": (120, None),
}


def measure(case, output):
    if case == "sweep":
        words = [*SWEEP.split(), PAPER_ALGORITHMS]
    else:
        words = ["reproduce", case, "--output", output]
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "tercet", *words], stdout=subprocess.DEVNULL) as p:
        _, status, usage = os.wait4(p.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"tercet {' '.join(words)} failed")
    memory = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    most_seconds, most_memory = TARGETS[case]
    met = seconds < most_seconds and (most_memory is None or memory < most_memory)
    return {
        "case": case,
        "wall": seconds,
        "cpu": usage.ru_utime + usage.ru_stime,
        "memory": memory,
        "target": f"{most_seconds} s" + (f", {most_memory} MB" if most_memory else ""),
        "verdict": "met" if met else "MISSED",
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(TARGETS))
    parser.add_argument("--output", metavar="DIR", help="keep the reproductions' files here")
    arguments = parser.parse_args()
    if unknown := [case for case in arguments.cases if case not in TARGETS]:
        parser.error(f"unknown case {unknown[0]!r}; use {', '.join(TARGETS)}")
    with tempfile.TemporaryDirectory() as scratch:
        rows = [measure(case, arguments.output or scratch) for case in arguments.cases or TARGETS]
    columns = [
        Column("case", "case"),
        Column("wall", "wall", "s", format_number),
        Column("cpu", "CPU", "s", format_number),
        Column("memory", "memory", "MB", format_number),
        Column("target", "target"),
        Column("verdict", ""),
    ]
    print(table_text(columns, rows))
    return 0 if all(row["verdict"] == "met" for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
