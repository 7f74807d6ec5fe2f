"""Let heat spread over a plate whose rows are split between MPI ranks.

mpiexec -n 2 python -m mpi4py examples/heat_mpi.py [--help]

A rank keeps `halo` of each neighbour's rows, and so can take that many steps between exchanges. That saves messages,
and lets hotloop tile the steps in time. The result has the same bits on any number of ranks.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import options
import typer
from mpi4py import MPI

import hotloop


@hotloop.jit
def diffuse(u, steps):
    """The outermost cells are held. Where they are a halo's, the error moves in by one row in each step."""
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])


def simulate(world, size, steps, halo, seed):
    """Return this rank's rows."""
    first, last = (size * rank // world.size for rank in (world.rank, world.rank + 1))
    above = world.rank - 1 if first else MPI.PROC_NULL
    below = world.rank + 1 if last < size else MPI.PROC_NULL
    rows = np.arange(max(first - halo, 0), min(last + halo, size))
    # Each number belongs to its cell, whichever rank draws it.
    u = hotloop.random.uniform(seed, rows[:, None], np.arange(size))
    own = u[first - rows[0] : last - rows[0]]
    for done in range(0, steps, halo):
        diffuse(u, min(halo, steps - done))
        world.Sendrecv(own[:halo], above, recvbuf=u[last - rows[0] :], source=below)
        world.Sendrecv(own[-halo:], below, recvbuf=u[: first - rows[0]], source=above)
    return own


def main(
    size: Annotated[int, typer.Option(min=1, help="Cells along a side.")] = 2000,
    steps: Annotated[int, typer.Option(min=0)] = 1000,
    halo: Annotated[int, typer.Option(min=1, help="Steps between exchanges.")] = 16,
    seed: int = 0,
    output: options.Output = Path("heat.npy"),
):
    """Smooth a plate of random temperatures, and write it."""
    world = MPI.COMM_WORLD
    if size < world.size:
        raise typer.BadParameter(f"each of the {world.size} ranks needs a row", param_hint="--size")
    parts = world.gather(simulate(world, size, steps, min(halo, size // world.size), seed))
    if world.rank == 0:
        plate = np.concatenate(parts)
        with output.open("wb") as file:
            np.save(file, plate)
        print(f"the temperature's deviation is {plate.std():.6f} after {steps} steps; wrote {output}")


if __name__ == "__main__":
    typer.run(main)
