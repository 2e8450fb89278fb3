"""How long a job takes to start its ranks, allreduce once and end. The target is 1 s at 4 ranks.

    python benchmarks/startup.py

Each time is a whole command's, from a fresh interpreter to its exit.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tercet.report.tables import Column, format_number, table_text

TARGET_RANKS = 4
TARGET_SECONDS = 1.0

JOB = """
import sys
import numpy as np
import tercet

def work(comm):
    total = comm.allreduce(np.arange(8.0) + comm.rank)
    assert total.tolist() == [sum(i + r for r in range(comm.size)) for i in range(8)], total

if __name__ == "__main__":
    tercet.spawn(work, int(sys.argv[1])) if sys.argv[1:] else work(tercet.world())
"""


def seconds_to_run(command):
    start = time.perf_counter()
    # A timeout makes `run` poll for the exit, unless it has a pipe to wait on.
    subprocess.run(command, check=True, timeout=120, stdout=subprocess.PIPE)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-n", "--ranks", type=int, default=TARGET_RANKS)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if min(options.ranks, options.rounds) < 1:
        parser.error(f"need at least 1 rank and 1 round, not {options.ranks} and {options.rounds}")

    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder) / "job.py"
        script.write_text(JOB)
        ranks = str(options.ranks)
        commands = {
            "tercet run": [sys.executable, "-m", "tercet", "run", "-n", ranks, script],
            "tercet.spawn": [sys.executable, script, ranks],
            "one process importing NumPy": [sys.executable, "-c", "import numpy"],
        }
        times = {name: [] for name in commands}
        for _ in range(options.rounds):
            for name, command in commands.items():
                times[name].append(seconds_to_run(command))

    rows = [
        {"command": name, "median": statistics.median(each), "min": min(each), "max": max(each)}
        for name, each in times.items()
    ]
    columns = [Column(key, key, "s", format_number) for key in ("median", "min", "max")]
    print(f"{options.ranks} ranks start, allreduce and end; {options.rounds} rounds\n")
    print(table_text([Column("command", "command"), *columns], rows))
    if options.ranks != TARGET_RANKS:
        return 0
    slowest = max(row["median"] for row in rows if row["command"].startswith("tercet"))
    met = slowest < TARGET_SECONDS
    print(f"\n{'met' if met else 'MISSED'}: under {TARGET_SECONDS:g} s ({slowest:.2f} s)")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
