"""Poisson's equation on a square by conjugate gradients, with a strip of rows on each rank."""

import numpy as np
from mpi4py import MPI

N, TOLERANCE = 96, 1e-6
comm = MPI.COMM_WORLD
rank, size = comm.Get_rank(), comm.Get_size()
up = rank - 1 if rank > 0 else MPI.PROC_NULL
down = rank + 1 if rank < size - 1 else MPI.PROC_NULL


def laplacian(p):
    """The five-point operator on the inside of `p`, whose border is ghost cells."""
    return 4 * p[1:-1, 1:-1] - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]


def dot(a, b):
    total = np.empty(1)
    comm.Allreduce(np.array([np.vdot(a, b)]), total, op=MPI.SUM)
    return total[0]


def setup():
    """This rank's strips of a right-hand side and of the solution that it was made from."""
    exact = np.random.default_rng(0).random((N, N))
    return [np.array_split(each, size)[rank] for each in (laplacian(np.pad(exact, 1)), exact)]


def solve(b, exact):
    x, r, padded = np.zeros_like(b), b.copy(), np.pad(b, 1)
    p = padded[1:-1, 1:-1]
    rr = first = dot(r, r)
    for _ in range(10 * N):
        comm.Sendrecv(padded[1], dest=up, recvbuf=padded[-1], source=down)
        comm.Sendrecv(padded[-2], dest=down, recvbuf=padded[0], source=up)
        q = laplacian(padded)
        alpha = rr / dot(p, q)
        x += alpha * p
        r -= alpha * q
        rr, previous = dot(r, r), rr
        if rr < TOLERANCE**2 * first:
            break
        p[...] = r + rr / previous * p
    return x


def is_right(x, b, exact):
    return np.allclose(x, exact, rtol=0, atol=1e-3)


if __name__ == "__main__":
    problem = setup()
    assert is_right(solve(*problem), *problem)
