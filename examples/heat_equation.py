"""Heat spreading through a plate, with a tile of the plate on each rank.

    tercet run -n 4 examples/heat_equation.py

The top edge is held at 100 degrees and the others at 0. In each step a cell moves towards the mean
of its four neighbours, so a rank needs a rim of cells from the tiles around it: its halo.
"""

import argparse
import math

import numpy as np

import tercet

HOT = 100.0
RATE = 0.2  # Diffusivity * time step / cell width ** 2. The scheme is stable up to 0.25.


def squarest_grid(ranks):
    rows = max(each for each in range(1, math.isqrt(ranks) + 1) if ranks % each == 0)
    return rows, ranks // rows


def own_cells(cells, parts, index):
    return slice(cells * index // parts, cells * (index + 1) // parts)


def exchange_halos(grid, tile):
    # Past the plate's edge a neighbour is None, so the halo there keeps its fixed temperature.
    for axis, lines in enumerate((tile[:, 1:-1], tile[1:-1, :].T)):
        before, after = grid.shift(axis)
        grid.sendrecv(lines[-2], dest=after, source=before, out=lines[0])
        grid.sendrecv(lines[1], dest=before, source=after, out=lines[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cells", type=int, default=128, help="along each side of the plate")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--save", metavar="FILE", help="save the temperatures as a .npy file")
    options = parser.parse_args()

    comm = tercet.world()
    shape = squarest_grid(comm.size)
    if options.cells < max(shape):
        parser.error(f"--cells must be at least {max(shape)} on {comm.size} ranks")
    grid = comm.cart(shape, periodic=False)
    rows, columns = (own_cells(options.cells, shape[axis], grid.coords[axis]) for axis in (0, 1))
    tile = np.zeros((rows.stop - rows.start + 2, columns.stop - columns.start + 2))
    inside = tile[1:-1, 1:-1]
    if rows.start == 0:
        tile[0] = HOT

    for _ in range(options.steps):
        exchange_halos(grid, tile)
        around = tile[:-2, 1:-1] + tile[2:, 1:-1] + tile[1:-1, :-2] + tile[1:-1, 2:]
        inside += RATE * (around - 4 * inside)

    tiles = grid.gather_object((rows, columns, inside))
    if grid.rank == 0:
        plate = np.empty((options.cells, options.cells))
        for their_rows, their_columns, values in tiles:
            plate[their_rows, their_columns] = values
        print(f"mean temperature after {options.steps} steps: {plate.mean():.6f}")
        if options.save:
            np.save(options.save, plate)


if __name__ == "__main__":
    main()
