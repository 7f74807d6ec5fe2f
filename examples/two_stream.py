"""The two-stream instability, by a 1-D electrostatic particle-in-cell code.

python examples/two_stream.py [--help]

Two cold electron beams cross a fixed background of ions. The plasma frequency and the beams' speed are 1.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import options
import typer
from matplotlib.figure import Figure
from rich.progress import track

import hotloop


def theory(k):
    """Return the growth rate, from 1 = (1 / (w - k)**2 + 1 / (w + k)**2) / 2."""
    return np.sqrt(np.sqrt(2 * k * k + 0.25) - k * k - 0.5)


@hotloop.jit
def advance(x, v, length, cells, dt, steps):
    """Move the particles in place by leapfrog steps, and return the last field at the nodes."""
    field = np.zeros(cells)
    for _ in range(steps):
        position = x * (cells / length)
        left = np.minimum(position.astype(int), cells - 1)
        right, share = np.where(left == cells - 1, 0, left + 1), position - left
        count = np.bincount(left, 1 - share, cells) + np.bincount(right, share, cells)
        # Gauss's law gives the field between the nodes.
        between = np.cumsum(1 - count * (cells / len(x))) * (length / cells)
        field = (between + np.roll(between, 1)) / 2 - between.mean()
        v -= dt * (field[left] * (1 - share) + field[right] * share)
        x[:] = (x + dt * v) % length
    return field


def simulate(k, particles, cells, dt, duration, seed=0):
    """Return the times, the size of the longest wave at each, and the particles at the end."""
    length, index = 2 * np.pi / k, np.arange(particles // 2 * 2)
    # A quiet start: evenly spaced beams, with just enough noise to grow from.
    x = ((index + 0.5) * (length / index.size) + 1e-7 * hotloop.random.normal(seed, index)) % length
    v = np.where(index % 2, -1.0, 1.0)
    steps = max(round(0.25 / dt), 1)
    times = np.arange(1, duration / (steps * dt) + 1) * steps * dt
    fields = [advance(x, v, length, cells, dt, steps) for _ in track(times, "Pushing")]
    return times, abs(np.fft.rfft(fields)[:, 1]) * 2 / cells, x, v


def growth_rate(times, sizes):
    """Fit the stretch that is well above the noise, and not yet saturated. Without one, return NaN."""
    linear = (sizes > 100 * sizes[:20].max()) & (np.maximum.accumulate(sizes) < 3e-3)
    return np.polyfit(times[linear], np.log(sizes[linear]), 1)[0] if linear.sum() > 5 else np.nan


def main(
    wavenumber: Annotated[
        float, typer.Option(min=0.1, max=0.99, help="Of the longest wave. 0.612 grows most.")
    ] = 0.612,
    particles: Annotated[int, typer.Option(min=2)] = 200_000,
    cells: Annotated[int, typer.Option(min=4)] = 128,
    dt: Annotated[float, typer.Option(min=1e-4, max=1)] = 0.05,
    duration: Annotated[float, typer.Option(min=1)] = 70,
    seed: int = 0,
    plot: options.Output = Path("two_stream.png"),
):
    """Grow the two-stream instability from noise, and compare its rate with linear theory."""
    times, sizes, x, v = simulate(wavenumber, particles, cells, dt, duration, seed)
    rate = growth_rate(times, sizes)
    measured = "not measurable: try more --particles or a longer --duration" if np.isnan(rate) else f"{rate:.4f}"
    print(f"growth rate in theory {theory(wavenumber):.4f}, measured {measured}")

    figure = Figure((11, 4), layout="constrained")
    growth, phase = figure.subplots(1, 2)
    growth.semilogy(times, sizes, label="simulation")
    middle = np.argmax(sizes > 1e-4)
    growth.semilogy(times, sizes[middle] * np.exp(theory(wavenumber) * (times - times[middle])), "--", label="theory")
    growth.set(xlabel="time", ylabel="field of the longest wave", ylim=(sizes.min() / 2, 2))
    growth.legend()
    for beam in range(2):
        phase.plot(x[beam::2], v[beam::2], ",")
    phase.set(xlabel="x", ylabel="v")
    figure.savefig(plot)
    print(f"wrote {plot}")


if __name__ == "__main__":
    typer.run(main)
