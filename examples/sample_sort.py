"""Sort numbers that are spread over the ranks, so that rank 0 ends with the smallest.

    tercet run -n 4 examples/sample_sort.py [FILE.npy]

The ranks agree on splitters from a sample of their keys. One alltoallv then takes every key to the
rank whose range it falls in. With no file, each rank makes up keys of its own.
"""

import argparse

import numpy as np

import tercet

SAMPLES = 64  # From each rank. More of them give the ranks more equal shares.


def sample_sort(comm, keys):
    """This rank's part of the sorted whole. Any rank may start or end with no keys."""
    keys = np.sort(keys)
    sample = np.sort(comm.allgatherv(keys[:: max(1, len(keys) // SAMPLES)]))
    if len(sample) == 0:
        return keys
    splitters = sample[np.arange(1, comm.size) * len(sample) // comm.size]
    counts = np.diff([0, *np.searchsorted(keys, splitters), len(keys)])
    # What arrives is one sorted run from each rank, and the stable sort is quick on runs.
    return np.sort(comm.alltoallv(keys, counts), kind="stable")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", metavar="FILE", help="a .npy file of numbers")
    parser.add_argument("--save", metavar="FILE", help="save the sorted keys as a .npy file")
    options = parser.parse_args()

    comm = tercet.world()
    if options.file:
        keys = np.array_split(np.load(options.file, mmap_mode="r").ravel(), comm.size)[comm.rank]
    else:
        keys = np.random.default_rng(comm.rank).lognormal(size=250_000)

    keys = sample_sort(comm, keys)
    span = f", from {keys[0]:.6g} to {keys[-1]:.6g}" if len(keys) else ""
    print(f"rank {comm.rank}: {len(keys)} keys{span}")
    if options.save:
        everything = comm.gatherv(keys)
        if comm.rank == 0:
            np.save(options.save, everything)


if __name__ == "__main__":
    main()
