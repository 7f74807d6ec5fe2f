"""SciPy's `quad`, `solve_ivp` and `minimize`, with functions from hotloop, Numba, JAX and plain Python."""

import argparse
import functools
import math
import statistics

import numba
import numpy as np
from scipy import LowLevelCallable, integrate, optimize
from timing import medians

import hotloop

DECAY, NODES = 0.3, np.linspace(0.5, 3, 64)


def rational(x):
    return 1 / (1 + x * x)


def root(x):
    return abs(x - 0.3) ** 0.5 * math.log(x + 1)


def damped(x):
    return np.exp(-DECAY * x) * np.cos(7 * x)


def planck(x):
    return x**3 / math.expm1(x)


def chirp(x):
    return math.sin(x * x) * math.tanh(x) / (1 + math.exp(x - 5))


def spectrum(x):
    total = 0.0
    for node in NODES:
        total += math.exp(-((x - node) ** 2) * 40)
    return total


def integrals():
    for function in (rational, root, damped, planck, chirp, spectrum):
        callables = {
            "hotloop": hotloop.low_level_callable(function),
            "Numba": LowLevelCallable(numba.cfunc("float64(float64)")(function).ctypes),
            "Python": function,
        }
        yield (
            function.__name__,
            {
                name: lambda each=each: integrate.quad(each, 0, 20, epsabs=1e-11, epsrel=1e-11, limit=500)[0]
                for name, each in callables.items()
            },
        )


def lorenz(xp, t, y):
    return xp.array([10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]])


def oscillators(xp, t, y):
    return 1 + xp.sin(y[None, :] - y[:, None]).sum(axis=1) / len(y)


def valley(xp, x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def valley_by_hand(x):
    total, slopes = 0.0, np.zeros(len(x))
    for k in range(len(x) - 1):
        gap = x[k + 1] - x[k] ** 2
        total += 100 * gap**2 + (1 - x[k]) ** 2
        slopes[k] -= 400 * gap * x[k] + 2 * (1 - x[k])
        slopes[k + 1] += 200 * gap
    return total, slopes


def lorenz_by_hand(t, y):
    return np.array((10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]))


def oscillators_by_hand(t, y):
    rates = np.empty(len(y))
    for i in numba.prange(len(y)):
        total = 0.0
        for j in range(len(y)):
            total += math.sin(y[j] - y[i])
        rates[i] = 1 + total / len(y)
    return rates


def misfit(xp, p):
    times = xp.linspace(0, 5, 20_000)
    return ((p[0] * xp.exp(-p[1] * times) * xp.cos(p[2] * times) - 2 * xp.exp(-times) * xp.cos(3 * times)) ** 2).mean()


def misfit_by_hand(p):
    total = first = second = third = 0.0
    for k in numba.prange(20_000):
        t = k * (5 / 19_999)
        decay, wave = math.exp(-p[1] * t), math.cos(p[2] * t)
        gap = p[0] * decay * wave - 2 * math.exp(-t) * math.cos(3 * t)
        total += gap * gap
        first += 2 * gap * decay * wave
        second -= 2 * gap * p[0] * t * decay * wave
        third -= 2 * gap * p[0] * t * decay * math.sin(p[2] * t)
    return total / 20_000, np.array((first, second, third)) / 20_000


def solves():
    """Numba has no derivatives, so its gradients are written by hand."""
    import jax

    jax.config.update("jax_enable_x64", True)

    def evolve(function, start):
        return integrate.solve_ivp(function, (0, 3), start, rtol=1e-8, atol=1e-8).y[0, -1]

    def descend(function, start):
        return optimize.minimize(function, start, jac=True, method="L-BFGS-B", tol=1e-12).x[0]

    for solve, function, by_hand, start in [
        (evolve, lorenz, lorenz_by_hand, np.ones(3)),
        (evolve, oscillators, oscillators_by_hand, np.linspace(0, 5, 200)),
        (descend, valley, valley_by_hand, np.zeros(20)),
        (descend, misfit, misfit_by_hand, np.array([1, 0.5, 2.5])),
    ]:
        ours, theirs = (functools.partial(function, each) for each in (np, jax.numpy))
        functions = {
            "hotloop": hotloop.jit(ours) if solve is evolve else hotloop.value_and_grad(ours),
            "Numba": numba.njit(by_hand, fastmath=True),
            "JAX": jax.jit(theirs if solve is evolve else jax.value_and_grad(theirs)),
        }
        if "prange" in by_hand.__code__.co_names:
            functions["prange"] = numba.njit(by_hand, fastmath=True, parallel=True)
        label = f"{'solve_ivp' if solve is evolve else 'minimize'}, {function.__name__}"
        yield label, {name: functools.partial(solve, each, start) for name, each in functions.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["quad", "solvers"])
    parser.add_argument("--seconds", type=float, default=0.6)
    options = parser.parse_args()
    for group, races in (("quad", integrals), ("solvers", solves)):
        if options.only in (None, group):
            ratios = []
            for label, runs in races():
                answers = [run() for run in runs.values()]
                np.testing.assert_allclose(answers, answers[0], rtol=1e-4)
                times = medians(runs, options.seconds, rounds=21)
                ratios.append(min(x for name, x in times.items() if name != "hotloop") / times["hotloop"])
                cells = "".join(f"{name:>9}{x * 1e6:9.1f} µs" for name, x in times.items())
                print(f"{label:24}{cells}{ratios[-1]:7.2f}x", flush=True)
            print(f"{group}: geometric mean {statistics.geometric_mean(ratios):.2f}x the fastest peer")


if __name__ == "__main__":
    main()
