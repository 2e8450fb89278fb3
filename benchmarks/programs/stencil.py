"""Heat on a square plate: Jacobi steps of a five-point stencil on a 2-d grid of ranks."""

import numpy as np
from mpi4py import MPI

N, STEPS = 192, 200
comm = MPI.COMM_WORLD


def setup():
    """The grid of ranks, and this rank's block of one sine mode, inside a border of ghost cells."""
    grid = comm.Create_cart(MPI.Compute_dims(comm.Get_size(), 2), periods=[False, False])
    dims, _, coords = grid.Get_topo()
    wave = np.sin(np.pi * np.arange(1, N + 1) / (N + 1))
    rows, columns = (np.array_split(wave, dims[axis])[coords[axis]] for axis in range(2))
    return grid, np.pad(np.outer(rows, columns), 1)


def solve(grid, start):
    (up, down), (left, right) = grid.Shift(0, 1), grid.Shift(1, 1)
    u, new = start.copy(), start.copy()
    from_left, from_right = np.zeros((2, len(u) - 2))
    for step in range(1, STEPS + 1):
        to_left, to_right = u[1:-1, 1].copy(), u[1:-1, -2].copy()
        requests = [
            grid.Irecv(u[0, 1:-1], source=up, tag=0),
            grid.Irecv(u[-1, 1:-1], source=down, tag=1),
            grid.Irecv(from_left, source=left, tag=2),
            grid.Irecv(from_right, source=right, tag=3),
            grid.Isend(u[-2, 1:-1], dest=down, tag=0),
            grid.Isend(u[1, 1:-1], dest=up, tag=1),
            grid.Isend(to_right, dest=right, tag=2),
            grid.Isend(to_left, dest=left, tag=3),
        ]
        MPI.Request.Waitall(requests)
        u[1:-1, 0], u[1:-1, -1] = from_left, from_right
        new[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u, new = new, u
        if step % 10 == 0:
            change = float(np.abs(u[1:-1, 1:-1] - new[1:-1, 1:-1]).max())
            if grid.allreduce(change, op=MPI.MAX) < 1e-9:
                break
    return u


def is_right(u, grid, start):
    """Each step shrinks the mode by a known factor."""
    exact = start * np.cos(np.pi / (N + 1)) ** STEPS
    return np.allclose(u[1:-1, 1:-1], exact[1:-1, 1:-1], rtol=1e-10, atol=0)


if __name__ == "__main__":
    problem = setup()
    assert is_right(solve(*problem), *problem)
