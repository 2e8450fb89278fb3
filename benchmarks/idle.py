"""The processor time that a waiting rank uses. The target is under 2% of a core over ten seconds.

    python benchmarks/idle.py

Each way of waiting has a job of two ranks, so that on two cores the ranks are allowed to spin.
Rank 0 sleeps while rank 1 waits for it. A rank's time includes all of its threads.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tercet
from tercet.report.tables import Column, format_number, table_text

TARGET_PERCENT = 2.0

# How a rank waits, and how rank 0 then releases it.
WAITS = {
    "recv": (lambda comm: comm.recv(0), lambda comm: comm.send(1, 1)),
    "send of 8 MiB": (lambda comm: comm.send(np.zeros(1 << 20), 0), lambda comm: comm.recv(1)),
    "allreduce": (lambda comm: comm.allreduce(1), lambda comm: comm.allreduce(1)),
    "irecv, wait": (lambda comm: comm.irecv(0).wait(), lambda comm: comm.send(1, 1)),
    "iallreduce, wait": (lambda comm: comm.iallreduce(1).wait(), lambda comm: comm.allreduce(1)),
}


def measure(comm, name, seconds):
    wait, release = WAITS[name]
    comm.barrier()
    if comm.rank == 0:
        time.sleep(seconds)
        release(comm)
        return None
    wall, processor = time.perf_counter(), time.process_time()
    wait(comm)
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    return {"call": name, "waited": wall, "percent": 100 * processor / wall}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=10.0)
    seconds = parser.parse_args().seconds
    if not 0 < seconds < float("inf"):
        parser.error(f"--seconds must be positive and finite, not {seconds}")

    def job(name):
        return tercet.spawn(measure, 2, args=(name, seconds), timeout=seconds + 60)[1]

    with ThreadPoolExecutor(len(WAITS)) as pool:
        rows = list(pool.map(job, WAITS))
    columns = [
        Column("call", "waiting in"),
        Column("waited", "waited", "s", format_number),
        Column("percent", "of a core", "%", format_number),
    ]
    print(table_text(columns, rows))
    worst = max(row["percent"] for row in rows)
    met = worst < TARGET_PERCENT
    print(f"\n{'met' if met else 'MISSED'}: under {TARGET_PERCENT:g}% of a core ({worst:.2f}%)")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
