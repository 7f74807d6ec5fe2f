"""Race `hotloop.vectorize` against the faster of Numba's `cpu` and `parallel` targets.

python benchmarks/ufuncs.py [name ...]

Both get the same function. Numba is given its types, and `fastmath` where that is faster.
"""

import math
import statistics
import sys
import time

import numba
import numpy as np
import xarray as xr
from timing import medians

import hotloop

SIZES = {"small": 1_000, "large": 4_000_000}


def relative_difference(a, b):
    return 2 * (a - b) / (abs(a) + abs(b))


def planck(wavelength, temperature):
    return 1.191e-16 / wavelength**5 / math.expm1(0.014388 / (wavelength * temperature))


def dew_point(temperature, humidity):
    a, b = (17.62, 243.12) if temperature >= 0 else (22.46, 272.62)
    gamma = math.log(humidity) + a * temperature / (b + temperature)
    return b * gamma / (a - gamma)


def friction(reynolds, roughness):
    """Colebrook's equation for a pipe, iterated until it settles."""
    if reynolds < 2300:
        return 64 / reynolds
    x, change = 7.0, 1.0
    while change > 1e-9:
        following = -2 * math.log10(roughness / 3.7 + 2.51 * x / reynolds)
        x, change = following, abs(following - x)
    return 1 / (x * x)


def cosine(u, v):
    uv = uu = vv = 0.0
    for k in range(len(u)):
        uv, uu, vv = uv + u[k] * v[k], uu + u[k] * u[k], vv + v[k] * v[k]
    return uv / math.sqrt(uu * vv)


# The range of each argument, and the length of a row.
RACES = {
    relative_difference: ((-1, 1), (-1, 1), None),
    planck: ((4e-7, 2e-5), (200, 6000), None),
    dew_point: ((-30, 40), (0.05, 1), None),
    friction: ((1e3, 1e5), (1e-6, 1e-2), None),
    cosine: ((0, 1), (0, 1), 16),
}


def numba_ufuncs(function, has_rows):
    made = {}
    for target in ("cpu", "parallel"):
        for fastmath in (False, True):
            if has_rows:
                inner = numba.njit(function, fastmath=fastmath, error_model="numpy", inline="always")

                def store(inner=inner):
                    def body(u, v, out):
                        out[0] = inner(u, v)

                    return body

                ufunc = numba.guvectorize(["f8[:],f8[:],f8[:]"], "(n),(n)->()", target=target, fastmath=fastmath)(
                    store()
                )
            else:
                ufunc = numba.vectorize(["f8(f8,f8)"], target=target, fastmath=fastmath)(function)
            made[target + ", fastmath" * fastmath] = ufunc
    return made


def caller(ufunc, arrays, way):
    if way == "direct":
        return lambda: ufunc(*arrays)
    labelled = [xr.DataArray(x, dims=("place", "band")[: x.ndim]) for x in arrays]
    if arrays[0].ndim == 2:
        return lambda: xr.apply_ufunc(ufunc, *labelled, input_core_dims=[["band"]] * 2)
    return lambda: ufunc(*labelled)


def repeated(run, count):
    def many():
        for _ in range(count):
            run()

    return many


def race(function, first, second, row):
    ufuncs = {"hotloop": hotloop.vectorize(function, row and "(n),(n)->()"), **numba_ufuncs(function, bool(row))}
    for size, count in SIZES.items():
        generator = np.random.default_rng(0)
        count //= 8 if function is friction and size == "large" else 1
        arrays = [generator.uniform(*each, (count // row, row) if row else count) for each in (first, second)]
        end = time.perf_counter() + 0.3
        while time.perf_counter() < end:
            ufuncs["hotloop"](*arrays)
        hotloop.settle()
        for way in ("direct", "xarray"):
            runs = {name: caller(ufunc, arrays, way) for name, ufunc in ufuncs.items()}
            np.testing.assert_allclose(runs["hotloop"](), runs["cpu"](), rtol=1e-9, atol=1e-12)
            assert type(runs["hotloop"]()) is type(runs["cpu"]())
            repeats = 10 if size == "small" else 1
            times = medians({name: repeated(run, repeats) for name, run in runs.items()}, seconds=0.75, rounds=3)
            ours = times.pop("hotloop")
            best = min(times, key=times.get)
            figures = f"{ours / repeats * 1e6:10.1f} us {times[best] / repeats * 1e6:10.1f} us"
            print(f"{function.__name__:20} {size:6} {way:7} {figures} {times[best] / ours:6.2f}x  ({best})", flush=True)
            yield size, way, times[best] / ours


if __name__ == "__main__":
    chosen = [each for each in RACES if each.__name__ in sys.argv[1:] or not sys.argv[1:]]
    print(f"{'':35} {'hotloop':>13} {'Numba':>13}")
    ratios = [each for function in chosen for each in race(function, *RACES[function])]
    for group in (*SIZES, "direct", "xarray", None):
        mean = statistics.geometric_mean(each[2] for each in ratios if group is None or group in each)
        print(f"geometric mean, {group or 'all'}: {mean:.2f}x")
