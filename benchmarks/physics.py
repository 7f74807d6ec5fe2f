"""Tables beside SciPy's and NumPy's, and random numbers beside NumPy's: nanoseconds for each element on one thread.

python benchmarks/physics.py
"""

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


def main():
    hotloop.set_threads(1)
    for name, ours, peers in (*tables(np.random.default_rng(0)), *draws()):
        runs = {who: lambda call=call: call[0](*call[1:]) for who, call in {"hotloop": ours, **peers}.items()}
        runs["hotloop"]()
        times = medians(runs, 0.2, 2)
        print(f"{name:20}", *(f"{who} {seconds / COUNT * 1e9:.2f}" for who, seconds in times.items()), sep="  ")


if __name__ == "__main__":
    main()
