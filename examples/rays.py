"""Trace radio-frequency rays through a tokamak, and find where their power is absorbed.

python examples/rays.py [--help]

Time is counted in metres, as c * t. A ray is the array (x, y, z, kx, ky, kz).
"""

import pkgutil
import sys
from pathlib import Path
from typing import Annotated

import netCDF4
import numpy as np
import options
import tokamak
import typer
import waves
from matplotlib.figure import Figure
from rich.progress import track

import hotloop

Vector = tuple[float, float, float]
RELATIONS = {"o-mode": waves.o_mode, "bohm-gross": waves.bohm_gross, "cold-plasma": waves.cold_plasma}


def dispersion(position, k, w, relation, medium):
    return relation(k, w, *medium.plasma(position))


def rates(ray, w, relation, medium):
    """Hamilton's equations for a wave packet."""
    by_position, by_k, by_w = hotloop.grad(dispersion, (0, 1, 2))(ray[:3], ray[3:], w, relation, medium)
    return np.concatenate([-by_k, by_position]) / by_w


@hotloop.jit
def launch(rays, w, relation, medium):
    """Correct each ray's kx so that it obeys the relation, and return which are solved and not turned round."""
    solved = np.empty(len(rays), bool)
    for i, ray in enumerate(rays):

        def mismatch(kx, ray=ray):
            return dispersion(ray[:3], np.array([kx, ray[4], ray[5]]), w, relation, medium)

        root = hotloop.newton(mismatch, ray[3], rtol=1e-12)
        solved[i], ray[3] = root.converged & (root.x * ray[3] >= 0), root.x
    return solved


@hotloop.jit
def advance(rays, depths, w, relation, medium, dt, steps):
    """Take Runge-Kutta steps in place, and add to each ray's optical depth. A ray stops where it leaves the medium."""
    for i in range(len(rays)):
        ray = rays[i].copy()
        for _ in range(steps):
            if not medium.contains(ray[:3]):
                break
            a = rates(ray, w, relation, medium)
            b = rates(ray + dt / 2 * a, w, relation, medium)
            c = rates(ray + dt / 2 * b, w, relation, medium)
            d = rates(ray + dt * c, w, relation, medium)
            ray += dt / 6 * (a + 2 * b + 2 * c + d)
            depths[i] += dt * waves.damping(ray[3:], w, *medium.plasma(ray[:3]))
        rays[i] = ray


def trace(rays, w, relation, medium, dt, steps, every):
    """Return the times of the snapshots, the rays at each, and the share of its power that each ray has left."""
    depths, marks = np.zeros(len(rays)), np.append(np.arange(0, steps, every), steps)
    paths, powers = np.empty((len(marks), *rays.shape)), np.empty((len(marks), len(rays)))
    for k, count in enumerate(track(np.diff(marks, prepend=0), "Tracing")):
        advance(rays, depths, w, relation, medium, dt, count)
        paths[k], powers[k] = rays, np.exp(-depths)
    return marks * dt, paths, powers


def write(path, w, times, paths, powers):
    with netCDF4.Dataset(path.resolve(), "w") as file:
        file.createDimension("time", len(times))
        file.createDimension("ray", powers.shape[1])
        columns = zip(("x", "y", "z", "kx", "ky", "kz"), np.moveaxis(paths, 2, 0), ["m"] * 3 + ["1/m"] * 3, strict=True)
        others = [("time", times / tokamak.LIGHT, "s"), ("power", powers, "1"), ("w", np.array(w), "1/m")]
        for name, values, units in [*columns, *others]:
            file.createVariable(name, "f8", ("time", "ray")[: values.ndim]).units = units
            file[name][...] = values


def draw(path, medium, paths, powers):
    figure = Figure((11, 5), layout="constrained")
    side, deposit = figure.subplots(1, 2)
    medium.draw(side)
    r, z = np.hypot(paths[..., 0], paths[..., 1]), paths[..., 2]
    dots = side.scatter(r[:, :50], z[:, :50], 1, powers[:, :50], vmin=0, vmax=1, zorder=2)
    figure.colorbar(dots, label="power left")
    level = np.sqrt(abs((medium.flux(r, z) - medium.axis) / (medium.edge - medium.axis)))
    deposit.hist(
        level[1:].ravel(), bins=np.linspace(0, 1, 51), weights=-np.diff(powers, axis=0).ravel() / powers.shape[1]
    )
    deposit.set(xlabel="root of the normalized flux", ylabel="share of the power that is absorbed")
    figure.savefig(path)


def relation_named(name):
    sys.path.append("")
    try:
        return RELATIONS.get(name) or pkgutil.resolve_name(name if ":" in name else "")
    except (ImportError, AttributeError, ValueError) as error:
        cause = f" ({error})" if ":" in name else ""
        problem = f"{name} is not one of {', '.join(RELATIONS)}, nor a module:function{cause}"
        raise typer.BadParameter(problem, param_hint="--relation") from error


def main(
    equilibrium: options.EquilibriumFile = None,
    relation: Annotated[str, typer.Option(help=f"{', '.join(RELATIONS)}, or your own as module:function.")] = "o-mode",
    w: Annotated[float, typer.Option(min=1e-9, help="omega / c in 1/m. 800 is 38.2 GHz.")] = 800,
    start: options.Point = (2.1, 0, 0.1),
    k: Annotated[Vector, typer.Option(help="In 1/m. kx is a guess, which picks the branch.")] = (-650, -100, 0),
    spread: Annotated[float, typer.Option(min=0, help="The standard deviation of ky and kz.")] = 30,
    rays: Annotated[int, typer.Option(min=1)] = 1000,
    steps: Annotated[int, typer.Option(min=1)] = 2000,
    dt: Annotated[float, typer.Option(min=1e-12, help="The step, as c * t in m.")] = 0.001,
    every: Annotated[int, typer.Option(min=1, help="Steps between snapshots.")] = 10,
    density: Annotated[float, typer.Option(min=0, help="The peak in 1/m^3, unless the file is NetCDF.")] = 1.3e19,
    temperature: Annotated[float, typer.Option(min=0, help="The peak in eV, likewise.")] = 2000,
    seed: int = 0,
    output: options.Output = Path("rays.nc"),
    plot: options.Output = Path("rays.png"),
):
    """Trace a beam of rays, and write their paths and power."""
    medium, function = tokamak.load(equilibrium, density, temperature), relation_named(relation)
    medium.require_inside(start)
    beam = np.tile([*start, *k], (rays, 1)).astype(float)
    beam[:, 4:] += spread * hotloop.random.normal(seed, np.arange(rays)[:, None], np.arange(2))
    beam = beam[launch(beam, w, function, medium)]
    if not len(beam):
        raise typer.BadParameter(
            "no such wave was found there: it may be cut off, or need another guess of kx", param_hint="--k"
        )
    times, paths, powers = trace(beam, w, function, medium, dt, steps, every)
    print(f"{len(beam)} of {rays} rays were launched, and {1 - powers[-1].mean():.1%} of their power was absorbed")
    if broken := np.isnan(beam).any(axis=1).sum():
        print(f"{broken} rays ended in NaN, at a pole or a double root of the relation")
    write(output, w, times, paths, powers)
    draw(plot, medium, paths, powers)
    print(f"wrote {output} and {plot}")


if __name__ == "__main__":
    typer.run(main)
