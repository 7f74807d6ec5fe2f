"""Single NumPy calls, plain and compiled, on small and large arrays. Nothing fuses, so this is the worst case.

python benchmarks/numpy_functions.py [part of an expression ...]
"""

import functools
import inspect
import math
import statistics
import sys
import timeit

import numpy as np
import timing  # noqa: F401

import hotloop

# x, y: vectors. a, b: square matrices with as many elements. z: complex. k: indices. m: a mask. t: a sorted table.
CALLS = [
    lambda a: np.pad(a, 2),
    lambda a: np.pad(a, 2, "edge"),
    lambda a: np.pad(a, 2, "reflect"),
    lambda a: np.pad(a, 2, "wrap"),
    lambda a: np.roll(a, 1, 0),
    lambda a: np.roll(a, 1, 1),
    lambda a: np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a,
    lambda a, b: a @ b,
    lambda a, b: a @ b[0],
    lambda a, b: b[0] @ a,
    lambda x, y: x @ y,
    lambda a, b: np.einsum("ij,ij->j", a, b),
    lambda a, b: np.outer(a[0], b[0]),
    lambda a, b: np.kron(a[:, :8], b[:4, :4]),
    lambda x: x.argmax(),
    lambda a: a.argmin(1),
    lambda a: a.argmin(0),
    lambda a: a.sum(0),
    lambda a: a.std(1),
    lambda x: np.nanmean(x),
    lambda x: np.nanmax(x),
    lambda x: np.cumsum(x),
    lambda a: np.cumsum(a, 0),
    lambda a: np.cumsum(a, 1),
    lambda x: np.maximum.accumulate(x),
    lambda m: m.any(),
    lambda x: x.all(),
    lambda m: np.count_nonzero(m),
    lambda x: np.linalg.norm(x),
    lambda x, m: x[m],
    lambda x: x[x > 2],
    lambda m: np.nonzero(m),
    lambda a: np.argwhere(a > 1),
    lambda x, k: x[k],
    lambda a, k: a[k[: len(a)] % len(a)],
    lambda a, k: a[:, k[: len(a)] % len(a)],
    lambda x, k: x.take(k),
    lambda x, k: np.add.at(x, k, 0.0),
    lambda a: np.triu(a),
    lambda x: np.tile(x, 3),
    lambda x: np.repeat(x, 3),
    lambda x, k: np.repeat(x, k & 3),
    lambda x, y: np.concatenate([x, y]),
    lambda x, y: np.stack([x, y], 1),
    lambda a: a.T.copy(),
    lambda a: np.mgrid[: len(a), : len(a)],
    lambda x: np.linspace(0, 1, len(x)),
    lambda a: np.gradient(a),
    lambda x, y: np.trapezoid(x, y),
    lambda x, y: np.convolve(x, y[:5], "same"),
    lambda x, y: np.convolve(x, y[:64]),
    lambda a, b: np.correlate(a[0], b[0], "full"),
    lambda x, y: np.polyval(y[:8], x),
    lambda x, t: np.searchsorted(t, x),
    lambda x, t: np.interp(x, t, t),
    lambda x, t: np.interp(np.linspace(-3, 3, len(x)), t, t),
    lambda x: np.histogram(x, 50),
    lambda x, t: np.histogram(x, t),
    lambda k: np.bincount(k & 255),
    lambda x: np.select([x < 0, x > 1], [x, -x], 0.5),
    lambda x: np.nan_to_num(x),
    lambda x, y: np.allclose(x, y),
    lambda x: np.frexp(x),
    lambda x, k: np.ldexp(x, k & 7),
    lambda k: np.gcd(k, 360360),
    lambda k: np.bitwise_count(k),
    lambda x, y: np.logaddexp(x, y),
    lambda z: z * z,
    lambda z: z / z[::-1],
    lambda z: abs(z),
    lambda z: np.exp(z),
    lambda z: np.log(z),
    lambda z: np.sqrt(z),
    lambda z: np.tanh(z),
    lambda z: z**2.5,
    lambda z: np.arcsin(z),
]


def arguments(function, size):
    generator, side = np.random.default_rng(0), math.isqrt(size)
    makers = {
        **dict.fromkeys("xy", lambda: generator.standard_normal(size)),
        **dict.fromkeys("ab", lambda: generator.standard_normal((side, side))),
        "z": lambda: generator.standard_normal(2 * size).view(complex),
        "k": lambda: generator.integers(0, size, size),
        "m": lambda: generator.random(size) < 0.5,
        "t": lambda: np.linspace(-3, 3, side),
    }
    return [makers[name]() for name in inspect.signature(function).parameters]


def best_times(*runs):
    """The two take turns, so that a slow spell hits both."""
    for run in runs:
        run()
    counts = [max(int(0.003 / timeit.timeit(run, number=1)), 1) for run in runs]
    rounds = [[timeit.timeit(run, number=n) / n for run, n in zip(runs, counts, strict=True)] for _ in range(5)]
    return map(min, zip(*rounds, strict=True))


def main():
    sizes, ratios = (100, 1_000_000), []
    print(f"{'microseconds':<52}" + "".join(f"{f'NumPy {size}':>16}{'hotloop':>10}{'ratio':>7}" for size in sizes))
    for function in CALLS:
        text = inspect.getsource(function).partition(": ")[2].strip(",\n")
        if any(part in text for part in sys.argv[1:] or [""]):
            line, row = f"{text[:50]:<52}", []
            for size in sizes:
                given = arguments(function, size)
                plain, ours = best_times(*(functools.partial(f, *given) for f in (function, hotloop.jit(function))))
                line += f"{plain * 1e6:>16.2f}{ours * 1e6:>10.2f}{plain / ours:>7.1f}"
                row.append(plain / ours)
            ratios.append(row)
            print(line, flush=True)
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"{'geometric mean':<52}" + "".join(f"{mean:>33.1f}" for mean in means))


if __name__ == "__main__":
    main()
