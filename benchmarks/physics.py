"""Tables and random numbers beside their peers, and a step of each application: ns for each element on one thread.

python benchmarks/physics.py
"""

import importlib
import sys
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline, RectBivariateSpline, RegularGridInterpolator
from timing import medians

import hotloop
from hotloop import Table, random

COUNT = 50_000


def tables(generator):
    (x, y), grid = generator.random((2, COUNT)), np.linspace(0, 1, 65)
    line, plane = generator.random(65), generator.random((65, 65))
    for spacing, axis, points in ("even", (0, 1), grid), ("uneven", grid**2, grid**2):
        linear, cubic = (Table(line, axis, kind=kind) for kind in ("linear", "cubic"))
        yield f"1-D linear, {spacing}", (linear, x), {"np.interp": (np.interp, x, points, line)}
        yield f"1-D cubic, {spacing}", (cubic, x), {"CubicSpline": (CubicSpline(points, line), x)}
        linear, cubic = (Table(plane, axis, axis, kind=kind) for kind in ("linear", "cubic"))
        peer = RegularGridInterpolator((points, points), plane), np.column_stack([x, y])
        yield f"2-D linear, {spacing}", (linear, x, y), {"RegularGridInterpolator": peer}
        peer = RectBivariateSpline(points, points, plane).ev, x, y
        yield f"2-D cubic, {spacing}", (cubic, x, y), {"RectBivariateSpline": peer}


def draws():
    index = np.arange(COUNT)
    generators = {bits.__name__: np.random.Generator(bits(0)) for bits in (np.random.PCG64, np.random.Philox)}
    yield "uniform", (random.uniform, 1, index), {name: (g.random, COUNT) for name, g in generators.items()}
    yield "normal", (random.normal, 1, index), {name: (g.standard_normal, COUNT) for name, g in generators.items()}
    ours = (lambda: random.integers(1, index, high=1000),)
    yield "integers", ours, {name: (g.integers, 0, 1000, COUNT) for name, g in generators.items()}


def applications():
    """Each call takes COUNT steps in all."""
    sys.path.append(str(Path(__file__).parent.parent / "examples"))
    orbits, rays, tokamak, two_stream = map(importlib.import_module, ("orbits", "rays", "tokamak", "two_stream"))
    medium, count, start = tokamak.load(None), COUNT // 50, np.array([2.0, 0, 0])
    for name in ("o-mode", "cold-plasma"):
        beam, relation = np.tile([*start, -650, -100, 0], (count, 1)), rays.RELATIONS[name]
        rays.launch(beam, 800.0, relation, medium)
        yield f"rays, {name}", (rays.advance, beam, np.zeros(count), 800.0, relation, medium, 1e-6, 50), {}
    state = orbits.release(count, start, 10.0, medium.plasma(start)[0], 0)
    yield "orbits", (orbits.push, state, -586.7, medium, 0.002, 50), {}
    state = np.linspace(0, 10, COUNT, endpoint=False), np.tile([1.0, -1.0], COUNT // 2), 10.0, 128, 0.05, 1
    yield "two streams", (two_stream.advance, *state), {"NumPy": (two_stream.advance.__wrapped__, *state)}


def main():
    hotloop.set_threads(1)
    for name, ours, peers in (*tables(np.random.default_rng(0)), *draws(), *applications()):
        runs = {who: lambda call=call: call[0](*call[1:]) for who, call in {"hotloop": ours, **peers}.items()}
        runs["hotloop"]()
        times = medians(runs, 0.2, 2)
        print(f"{name:20}", *(f"{who} {seconds / COUNT * 1e9:.2f}" for who, seconds in times.items()), sep="  ")


if __name__ == "__main__":
    main()
