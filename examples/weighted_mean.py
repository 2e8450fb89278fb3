"""The mean of each column of a table whose rows are dealt out unequally.

    tercet run -n 4 examples/weighted_mean.py [FILE.npy]

The plain mean of the ranks' means is wrong, since it counts a small partition as much as a large
one. Weighting each by its number of rows is right. With no file, the table is made up.
"""

import argparse

import numpy as np

import tercet


def own_rows(comm, table):
    """Higher ranks get ever more rows. Of a short table, the lower ranks get none."""
    start, stop = (len(table) * rank**2 // comm.size**2 for rank in (comm.rank, comm.rank + 1))
    return np.asarray(table[start:stop], np.float64)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", metavar="FILE", help="a .npy file with a 2D array")
    options = parser.parse_args()
    if options.file:
        table = np.load(options.file, mmap_mode="r")
    else:
        table = np.linspace([0, 10, 100], [1, 30, 0], 1000)
    if table.ndim != 2 or len(table) == 0:
        parser.error(f"the table must have two axes and a row, but its shape is {table.shape}")

    comm = tercet.world()
    rows = own_rows(comm, table)
    own_mean = rows.sum(axis=0) / max(1, len(rows))

    counts = comm.gather(len(rows))
    unweighted = comm.allreduce(own_mean, op="mean")
    weighted = comm.allreduce(own_mean, op="mean", weight=len(rows))
    # The last bits of `weighted` depend on how the rows were dealt out. These do not.
    exact = comm.exact_sum(rows) / len(table)
    if comm.rank == 0:
        print(f"rows on each rank: {counts.tolist()}")
        print(f"mean of the means: {unweighted.tolist()}")
        print(f"weighted mean: {weighted.tolist()}")
        print(f"from the exact sum: {exact.tolist()}")


if __name__ == "__main__":
    main()
