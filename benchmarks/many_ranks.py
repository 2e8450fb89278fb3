"""Time a 256 KiB allreduce on far more ranks than cores, and see a 512-rank job through.

    python benchmarks/many_ranks.py
    python benchmarks/many_ranks.py -n 8 16 --largest 0

"first" is the job's first call after a barrier, and "repeated" the median of the next three, each
on its slowest rank. "job" is the whole run, from launch to exit. The largest job reduces one number
once. The exit status is 1 if a job fails or misses its deadline, or if either call takes 2 s or
more on up to 176 ranks.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np

import tercet

LENGTH, CALLS = 256 * 1024 // 8, 4
TARGET_RANKS, TARGET_SECONDS = 176, 2


def run_rank(length, calls):
    comm = tercet.world()
    ramp, total, times = np.arange(length, dtype=float), np.zeros(length), []
    for call in range(calls):
        x = ramp + comm.rank + call
        comm.barrier()
        start = time.perf_counter()
        comm.allreduce(x, out=total)
        times.append(time.perf_counter() - start)
        comm.barrier()  # No rank checks or exits on a core that the call still needs.
        if not np.array_equal(total, comm.size * (ramp + call + (comm.size - 1) / 2)):
            sys.exit(f"rank {comm.rank} got a wrong sum")
    slowest = comm.reduce(np.array(times), "max")
    if comm.rank == 0:
        print(json.dumps(slowest.tolist()))


def run_job(ranks, length, calls, deadline):
    """Prints a job's line, and says whether it met its target."""
    command = [sys.executable, "-m", "tercet", "run", "-n", str(ranks), __file__]
    command += ["--as-rank", str(length), str(calls)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as launcher:
        try:
            output = launcher.communicate(timeout=deadline)[0]
            failure = launcher.returncode and f"exit status {launcher.returncode}"
        except subprocess.TimeoutExpired:
            failure = f"not done in {deadline:g} s"
            launcher.terminate()  # Unlike a kill, this lets the launcher end its ranks.
            try:
                launcher.wait(30)
            except subprocess.TimeoutExpired:
                launcher.kill()
    job = f"job {time.perf_counter() - start:.1f} s"
    if failure:
        met, line = False, failure
    elif calls == 1:
        met, line = True, f"started, reduced and ended; {job}"
    else:
        first, *later = json.loads(output)
        repeated = statistics.median(later)
        met = ranks > TARGET_RANKS or max(first, repeated) < TARGET_SECONDS
        line = f"first {first:.4f} s, repeated {repeated:.4f} s; {job}"
    print(f"{'met' if met else 'MISSED':6}  {ranks:3} ranks: {line}", flush=True)
    return met


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("-n", "--ranks", type=int, nargs="*", default=[64, 128, 176], help="default: 64 128 176")
    add("--largest", type=int, default=512, help="its ranks, or 0 for no such job (default: 512)")
    add("--deadline", type=float, default=300, help="seconds for each job (default: 300)")
    add("--as-rank", type=int, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        return run_rank(*options.as_rank)

    met = [run_job(ranks, LENGTH, CALLS, options.deadline) for ranks in options.ranks]
    if options.largest:
        met.append(run_job(options.largest, 1, 1, options.deadline))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
