"""Follow the full orbits of relativistic particles in a tokamak.

python examples/orbits.py [--help]

Time is counted in metres, as c * t. A particle is the array (x, y, z, ux, uy, uz), where u = gamma * v / c.
"""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import options
import tokamak
import typer
from matplotlib.figure import Figure
from rich.progress import track
from tokamak import CHARGE, LIGHT

import hotloop

# The charge and the mass.
SPECIES = {
    "electron": (-CHARGE, tokamak.ELECTRON_MASS),
    "deuteron": (CHARGE, tokamak.ION_MASS),
    "alpha": (2 * CHARGE, 6.6446573e-27),
}


@hotloop.jit
def push(particles, bending, medium, dt, steps):
    """Take Boris's steps in place. `bending` is q / (m c). A particle stops where it leaves the medium."""
    for i in range(len(particles)):
        x, u = particles[i, :3].copy(), particles[i, 3:].copy()
        # A magnetic field does no work, so gamma is constant.
        half = dt / 2 / np.sqrt(1 + u @ u)
        for _ in range(steps):
            if not medium.contains(x):
                break
            x += half * u
            turn = bending * half * medium.plasma(x)[0]
            u += np.cross(u + np.cross(u, turn), 2 * turn / (1 + turn @ turn))
            x += half * u
        particles[i, :3], particles[i, 3:] = x, u


def toroidal_momentum(particles, bending, medium):
    """Return the canonical angular momentum over m c, which an axisymmetric field conserves."""
    x, y, z, ux, uy, _ = np.moveaxis(particles, -1, 0)
    return x * uy - y * ux - bending * medium.flux(np.hypot(x, y), z)


def release(count, start, gamma, field, seed):
    """Return particles at one point, with directions from along the field to against it, and random gyrophases."""
    along = field / np.linalg.norm(field)
    across = np.linalg.svd([along])[2][1:]
    pitch = np.linspace(1, -1, 2 * count + 1)[1::2, None]
    phase = 2 * np.pi * hotloop.random.uniform(seed, np.arange(count))
    direction = pitch * along + np.sqrt(1 - pitch**2) * (np.column_stack([np.cos(phase), np.sin(phase)]) @ across)
    return np.hstack([np.tile(start, (count, 1)), np.sqrt(gamma**2 - 1) * direction])


def main(
    equilibrium: options.EquilibriumFile = None,
    species: Literal["electron", "deuteron", "alpha"] = "electron",
    energy: Annotated[float, typer.Option(min=1e-6, help="Kinetic, in MeV.")] = 5,
    start: options.Point = (2.0, 0, 0),
    particles: Annotated[int, typer.Option(min=1)] = 1000,
    turns: Annotated[int, typer.Option(min=1, help="How many gyrations to follow.")] = 1500,
    steps: Annotated[int, typer.Option(min=4, help="For each gyration.")] = 40,
    seed: int = 0,
    plot: options.Output = Path("orbits.png"),
):
    """Release particles of every pitch from one point, and draw their passing and banana orbits."""
    medium, (charge, mass) = tokamak.load(equilibrium), SPECIES[species]
    medium.require_inside(start)
    bending, gamma = charge / (mass * LIGHT), 1 + energy * 1e6 * CHARGE / (mass * LIGHT**2)
    field = medium.plasma(start)[0]
    dt = 2 * np.pi * gamma / abs(bending * np.linalg.norm(field)) / steps
    state = release(particles, start, gamma, field, seed)
    before, shown, paths = toroidal_momentum(state, bending, medium), slice(None, None, -(-particles // 7)), []
    for _ in track(range(turns), "Pushing"):
        push(state, bending, medium, dt, steps)
        paths.append(state[shown, :3].copy())

    drift = abs(toroidal_momentum(state, bending, medium) - before).max() / abs(bending * (medium.edge - medium.axis))
    lost = sum(not medium.contains(position) for position in state[:, :3])
    print(f"{turns * steps * dt / LIGHT:.3g} s at gamma = {gamma:.4g}: {lost} of {particles} particles left the grid")
    print(f"largest change of gamma: {abs(np.sqrt(1 + (state[:, 3:] ** 2).sum(axis=1)) / gamma - 1).max():.1e}")
    print(f"largest change of toroidal momentum, against the plasma's flux: {drift:.1e}")

    figure = Figure((11, 5), layout="constrained")
    side, top = figure.subplots(1, 2)
    medium.draw(side)
    x, y, z = np.moveaxis(paths, -1, 0)
    side.plot(np.hypot(x, y), z, linewidth=0.7)
    top.plot(x, y, linewidth=0.3)
    top.set(xlabel="x (m)", ylabel="y (m)", aspect="equal")
    figure.savefig(plot)
    print(f"wrote {plot}")


if __name__ == "__main__":
    typer.run(main)
