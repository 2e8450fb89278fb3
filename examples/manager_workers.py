"""Count primes, with rank 0 handing out ranges to whichever worker is free.

    tercet run -n 4 examples/manager_workers.py

Higher ranges take longer to sieve. Handing them out on demand keeps every worker busy, with no
estimate of what each costs.
"""

import argparse
import math

import numpy as np

import tercet

MANAGER = 0


def count_primes(start, stop):
    """How many primes lie in range(start, stop), for a start of at least 2."""
    is_prime = np.ones(stop - start, bool)
    for factor in range(2, math.isqrt(stop - 1) + 1):
        first = max(factor, -(-start // factor)) * factor
        is_prime[first - start :: factor] = False
    return int(is_prime.sum())


def manage(comm, tasks):
    """Each message from a worker brings its last result, if any, and asks for another task."""
    results, waiting, workers = {}, list(tasks), comm.size - 1
    status = tercet.Status()
    while workers:
        results |= comm.recv_object(source=tercet.ANY, status=status)
        task = waiting.pop() if waiting else None  # None sends the worker home.
        comm.send_object(task, dest=status.source)
        if task is None:
            workers -= 1
    # Tasks are left only in a job of one rank, which has no workers.
    return results | {task: count_primes(*task) for task in waiting}


def work(comm):
    comm.send_object({}, dest=MANAGER)
    while (task := comm.recv_object(source=MANAGER)) is not None:
        comm.send_object({task: count_primes(*task)}, dest=MANAGER)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--below", type=int, default=10_000_000, help="count the primes below this")
    parser.add_argument("--chunk", type=int, default=250_000, help="how many numbers a task has")
    options = parser.parse_args()
    if options.chunk < 1:
        parser.error(f"--chunk must be at least 1, not {options.chunk}")

    comm = tercet.world()
    if comm.rank != MANAGER:
        work(comm)
        return
    starts = range(2, options.below, options.chunk)
    results = manage(comm, [(start, min(start + options.chunk, options.below)) for start in starts])
    print(f"{sum(results.values())} primes below {options.below}, from {len(results)} tasks")


if __name__ == "__main__":
    main()
