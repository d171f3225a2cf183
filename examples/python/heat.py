"""Heat spreading over a square plate, whose top edge is held at 100 degrees and whose other edges at 0.

rallypoint run -n 4 -- python heat.py --size 1000 --steps 500 --output plate.npy

Each rank has a strip of rows, and a copy of the row on either side of it: the halo. While the halo is on its way, the
rank computes the rows that do not need it. The result is the same, bit for bit, with any number of ranks.
"""

import argparse

import numpy as np
from numpy.typing import NDArray

import rallypoint as rp

HOT = 100.0
# Diffusivity times the time step, over the square of the spacing. Above 0.25 the scheme is unstable.
RATE = 0.2
Grid = NDArray[np.float64]


def diffuse(old: Grid, new: Grid, start: int, end: int) -> None:
    """One explicit step for the rows from `start` up to `end`."""
    here = old[start:end, 1:-1]
    around = old[start - 1 : end - 1, 1:-1] + old[start + 1 : end + 1, 1:-1] + old[start:end, :-2] + old[start:end, 2:]
    new[start:end, 1:-1] = here + RATE * (around - 4 * here)


def step(comm: rp.Communicator, old: Grid, new: Grid) -> None:
    last = len(old) - 2
    exchanges = [
        comm.sendrecv(old[own], neighbour, old[halo], neighbour, label="halo", async_op=True)
        for neighbour, own, halo in [(comm.rank - 1, 1, 0), (comm.rank + 1, last, last + 1)]
        if 0 <= neighbour < comm.world_size
    ]
    diffuse(old, new, 2, last)
    for exchange in exchanges:
        exchange.wait()
    for edge in {1, last}:
        diffuse(old, new, edge, edge + 1)


def simulate(comm: rp.Communicator, size: int, steps: int) -> Grid | None:
    """Returns the plate without its edges on rank 0, and None on the others."""
    rows = size * (comm.rank + 1) // comm.world_size - size * comm.rank // comm.world_size
    old = np.zeros((rows + 2, size + 2))
    if comm.rank == 0:
        old[0] = HOT
    new = old.copy()
    for _ in range(steps):
        step(comm, old, new)
        old, new = new, old
    gathered = comm.gatherv(old[1:-1, 1:-1], label="plate")
    return None if gathered is None else gathered[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="The heat equation on a square plate")
    parser.add_argument("--size", type=int, default=200, help="points along each side")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--output", help="a .npy file for the temperatures")
    options = parser.parse_args()
    if options.size < 1:
        parser.error("--size must be at least 1")

    with rp.join() as world:
        # Ranks beyond the number of rows would have an empty strip, so they sit out.
        comm = world.split(0 if world.rank < options.size else None, label="strips")
        if comm is not None and (plate := simulate(comm, options.size, options.steps)) is not None:
            print(f"mean temperature after {options.steps} steps: {plate.mean():.6f}")
            if options.output:
                np.save(options.output, plate)


if __name__ == "__main__":
    main()
