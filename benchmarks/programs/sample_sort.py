"""Sorts batches of numbers that are spread over the ranks, by regular sampling."""

import numpy as np
from mpi4py import MPI

KEYS, BATCHES = 120_000, 10
comm = MPI.COMM_WORLD
rank, size = comm.Get_rank(), comm.Get_size()


def all_keys():
    return np.random.default_rng(0).normal(size=(BATCHES, KEYS))


def setup():
    return [np.array_split(all_keys(), size, axis=1)[rank].copy()]


def sort(keys):
    keys = np.sort(keys)
    samples = comm.gather(keys[:: len(keys) // (8 * size)], root=0)
    splitters = None
    if rank == 0:
        samples = np.sort(np.concatenate(samples))
        splitters = samples[np.arange(1, size) * len(samples) // size]
    splitters = comm.bcast(splitters, root=0)

    displs = np.concatenate([[0], np.searchsorted(keys, splitters)])
    counts = np.diff(displs, append=len(keys))
    rcounts = np.empty_like(counts)
    comm.Alltoall(counts, rcounts)
    rdispls = np.cumsum(rcounts) - rcounts
    mine = np.empty(rcounts.sum())
    comm.Alltoallv([keys, counts, displs, MPI.DOUBLE], [mine, rcounts, rdispls, MPI.DOUBLE])
    mine.sort()
    return mine


def solve(batches):
    return [sort(keys) for keys in batches]


def is_right(pieces, batches):
    lengths = np.array(comm.allgather([len(piece) for piece in pieces]))
    exact = np.sort(all_keys(), axis=1)
    return all(
        np.array_equal(piece, np.split(whole, np.cumsum(counts)[:-1])[rank])
        for piece, whole, counts in zip(pieces, exact, lengths.T, strict=True)
    )


if __name__ == "__main__":
    problem = setup()
    assert is_right(solve(*problem), *problem)
