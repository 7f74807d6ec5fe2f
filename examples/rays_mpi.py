"""Trace the beam of rays.py on MPI ranks, each of which takes a share of the rays.

mpiexec -n 2 python -m mpi4py examples/rays_mpi.py [--help]

The result has the same bits on any number of ranks.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import options
import tokamak
import typer
import waves
from mpi4py import MPI
from rays import advance, launch

import hotloop

W, DT, CENTRAL_RAY, SPREAD = 800.0, 0.001, (2.1, 0, 0.1, -650, -100, 0), 30


def trace_share(numbers, medium, steps, seed):
    """Return a row for each of these rays that could be launched: its number, its end, and the power it has left."""
    beam = np.tile(CENTRAL_RAY, (len(numbers), 1))
    # A ray's direction follows from its number in the whole beam, not from its rank or its place in the share.
    beam[:, 4:] += SPREAD * hotloop.random.normal(seed, numbers[:, None], np.arange(2))
    launched = launch(beam, W, waves.o_mode, medium)
    beam, depths = beam[launched], np.zeros(launched.sum())
    advance(beam, depths, W, waves.o_mode, medium, DT, steps)
    return np.column_stack([numbers[launched], beam, np.exp(-depths)])


def main(
    equilibrium: options.EquilibriumFile = None,
    rays: Annotated[int, typer.Option(min=1)] = 20_000,
    steps: Annotated[int, typer.Option(min=1)] = 2000,
    seed: int = 0,
    output: options.Output = Path("rays.npy"),
):
    """Trace a beam, and write a row for each ray: its number, x, y, z, kx, ky, kz and the power that it has left."""
    world = MPI.COMM_WORLD
    numbers = np.array_split(np.arange(rays), world.size)[world.rank]
    parts = world.gather(trace_share(numbers, tokamak.load(equilibrium), steps, seed))
    if world.rank == 0:
        ends = np.concatenate(parts)
        if not len(ends):
            raise typer.BadParameter("no ray could be launched in it", param_hint="--equilibrium")
        with output.open("wb") as file:
            np.save(file, ends)
        print(f"{len(ends)} of {rays} rays were launched, and {1 - ends[:, -1].mean():.1%} of their power was absorbed")
        print(f"wrote {output}")


if __name__ == "__main__":
    typer.run(main)
