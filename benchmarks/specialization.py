"""Kernels with a run-time parameter and no annotation: the automatic variant beside the general code and Numba.

Numba gets loops, once serial and once with `parallel` and `prange`, both with `fastmath`. Its better time counts.

    python benchmarks/specialization.py [--size 100000] [name ...]
"""

import argparse
import functools
import os
import statistics
import types

import numba
import numpy as np
from timing import medians, warm_up

import hotloop

prange = range


def fir_filter(x, taps):
    out = np.empty(len(x) - len(taps) + 1)
    for i in prange(len(out)):
        total = 0.0
        for k in range(len(taps)):
            total += taps[k] * x[i + k]
        out[i] = total
    return out


def minkowski(a, b, p):
    total = 0.0
    for i in prange(len(a)):
        total += abs(a[i] - b[i]) ** p
    return total ** (1 / p)


def polynomial(x, coefficients):
    out = np.empty(len(x))
    for i in prange(len(x)):
        y = 0.0
        for k in range(len(coefficients)):
            y = y * x[i] + coefficients[k]
        out[i] = y
    return out


def nearest_centre(points, centres):
    out = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        best, where = np.inf, 0
        for j in range(len(centres)):
            distance = 0.0
            for k in range(points.shape[1]):
                distance += (points[i, k] - centres[j, k]) ** 2
            if distance < best:
                best, where = distance, j
        out[i] = where
    return out


def hash_buckets(keys, modulus):
    out = np.empty_like(keys)
    for i in prange(len(keys)):
        out[i] = (keys[i] * 31 + 7) % modulus
    return out


def slope_limiter(u, mode):
    out = np.empty(len(u) - 2)
    for i in prange(len(out)):
        a, b = u[i + 1] - u[i], u[i + 2] - u[i + 1]
        if mode == 0:
            slope = 0.5 * (a + b)
        elif mode == 1:
            slope = max(0.0, min(a, b)) + min(0.0, max(a, b))
        else:
            slope = 2 * a * b / (a + b) if a * b > 0 else 0.0
        out[i] = slope
    return out


def median_filter(x, width):
    out = np.empty(len(x) - width + 1)
    for i in prange(len(out)):
        window = x[i : i + width].copy()
        for sweep in range(width):
            for k in range(sweep % 2, width - 1, 2):
                window[k], window[k + 1] = min(window[k], window[k + 1]), max(window[k], window[k + 1])
        out[i] = window[width // 2]
    return out


def bezier(t, points):
    out = np.empty_like(t)
    for i in prange(len(t)):
        work = points.copy()
        for level in range(1, len(points)):
            for k in range(len(points) - level):
                work[k] += t[i] * (work[k + 1] - work[k])
        out[i] = work[0]
    return out


PLAIN = {
    fir_filter: lambda n, rng: (rng.random(n), rng.random(5)),
    minkowski: lambda n, rng: (rng.random(n), rng.random(n), 3.0),
    polynomial: lambda n, rng: (rng.random(n), rng.random(6)),
    nearest_centre: lambda n, rng: (rng.random((n // 10, 6)), rng.random((20, 6))),
    hash_buckets: lambda n, rng: (rng.integers(0, 2**40, n), 1009),
    slope_limiter: lambda n, rng: (rng.random(n), 1),
}
# A scratch array for each element gains far more, and would swamp the mean.
WITH_SCRATCH = {
    median_filter: lambda n, rng: (rng.random(n), 5),
    bezier: lambda n, rng: (rng.random(n), rng.random(5)),
}


def race(function, arguments):
    threaded = types.FunctionType(function.__code__, {**globals(), "prange": numba.prange})
    compiled = {
        "numba": numba.njit(threaded, fastmath=True, error_model="numpy"),
        "numba parallel": numba.njit(threaded, fastmath=True, error_model="numpy", parallel=True),
        "general": hotloop.jit(function),
        "variant": hotloop.jit(function),
    }
    os.environ["HOTLOOP_AUTO_SPECIALIZE"] = "0"
    results = {name: each(*arguments) for name, each in compiled.items() if name != "variant"}
    del os.environ["HOTLOOP_AUTO_SPECIALIZE"]
    warm_up(functools.partial(compiled["variant"], *arguments))
    np.testing.assert_array_equal(compiled["variant"](*arguments), results["general"])
    np.testing.assert_allclose(results["general"], results["numba"], rtol=1e-9)
    times = medians({name: functools.partial(each, *arguments) for name, each in compiled.items()})
    folded = max(compiled["variant"].stats().specializations, key=lambda each: bool(each.folded)).folded
    return times["variant"], times["general"], min(times["numba"], times["numba parallel"]), folded


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--size", type=int, default=100_000)
    options = parser.parse_args()
    print(f"{'':16}{'variant µs':>11}{'general':>9}{'Numba':>9}")
    for group in (PLAIN, WITH_SCRATCH):
        ratios = []
        for function, inputs in group.items():
            if function.__name__ in options.names or not options.names:
                ours, *others, folded = race(function, inputs(options.size, np.random.default_rng(0)))
                ratios.append([each / ours for each in others])
                print(f"{function.__name__:16}{ours * 1e6:11.1f}{ratios[-1][0]:8.1f}x{ratios[-1][1]:8.1f}x  {folded}")
        if ratios:
            means = (statistics.geometric_mean(column) for column in zip(*ratios, strict=True))
            print(f"{'geometric mean':27}{''.join(f'{each:8.1f}x' for each in means)}")


if __name__ == "__main__":
    main()
