"""Gradients of whole programs: their cost beside the function's, and beside JAX's gradient.

python benchmarks/derivatives.py [--no-jax] [name ...]
python benchmarks/derivatives.py --memory
"""

import argparse
import math
import resource
import statistics
import time

import numpy as np

import hotloop

rng = np.random.default_rng(0)
PROGRAMS = {}


def program(*arguments, on_jax=None):
    """The first argument is differentiated. JAX gets the same source with its own `np`, unless it needs `on_jax`."""

    def register(function):
        PROGRAMS[function.__name__] = function, arguments, on_jax
        return function

    return register


@program(rng.uniform(-1, 1, 200_000))
def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@program(rng.random((700, 900)), rng.random((700, 900)))
def total_variation(image, noisy):
    down, across = image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]
    return np.sum((image - noisy) ** 2) + 0.2 * np.sum(np.sqrt(down**2 + across**2 + 1e-6))


@program(
    [rng.normal(0, 0.1, shape).astype(np.float32) for shape in ((96, 128), (128,), (128, 64), (64,), (64, 10))],
    rng.normal(size=(2000, 96)).astype(np.float32),
    np.eye(10, dtype=np.float32)[rng.integers(0, 10, 2000)],
)
def classifier(layers, inputs, labels):
    first, first_bias, second, second_bias, last = layers
    scores = np.maximum(np.tanh(inputs @ first + first_bias) @ second + second_bias, 0) @ last
    scores = scores - scores.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(scores).sum(axis=1)) - (scores * labels).sum(axis=1))


@program((rng.normal(size=(12, 20)), np.zeros(12), np.zeros(12)), rng.normal(size=(10_000, 20)))
def mixture(parameters, points):
    means, log_widths, log_weights = parameters
    distances = ((points[:, None, :] - means) ** 2).sum(axis=2)
    terms = log_weights - 0.5 * distances * np.exp(-2 * log_widths) - 20 * log_widths
    top = terms.max(axis=1)
    return -np.sum(top + np.log(np.exp(terms - top[:, None]).sum(axis=1)))


@program(rng.normal(size=(20_000, 3)), *rng.integers(0, 20_000, (2, 100_000)), rng.uniform(1, 2, 100_000))
def springs(position, first, second, rest):
    length = np.sqrt(np.sum((position[first] - position[second]) ** 2, axis=1) + 1e-9)
    return np.sum((length - rest) ** 2)


@program(np.array([1.0, 0.3, 0.1]), rng.uniform(0, 5, 400), rng.normal(size=400))
def gaussian_process(settings, times, values):
    covariance = settings[0] * np.exp(-((times[:, None] - times) ** 2) / settings[1]) + settings[2] * np.eye(len(times))
    return values @ np.linalg.solve(covariance, values) + 2 * np.sum(np.log(np.diag(np.linalg.cholesky(covariance))))


@program(rng.normal(size=(256, 256)), rng.random((256, 256)), rng.random((256, 256)))
def phase_retrieval(phase, pupil, measured):
    field = np.fft.fft2(pupil * np.exp(1j * phase), norm="ortho")
    return np.sum((field.real**2 + field.imag**2 - measured) ** 2)


def pendulums_on_jax(jax, np, start, damping, steps):
    def step(state, _):
        angle, speed = state
        speed = speed - 0.01 * (np.sin(angle) + damping * speed)
        return (angle + 0.01 * speed, speed), None

    angle, speed = jax.lax.scan(step, (start, np.zeros_like(start)), length=steps)[0]
    return np.sum(angle**2 + speed**2)


@program(rng.uniform(-1, 1, 5000), 0.05, 500, on_jax=pendulums_on_jax)
def pendulums(start, damping, steps):
    angle, speed = start, np.zeros_like(start)
    for _ in range(steps):
        speed = speed - 0.01 * (np.sin(angle) + damping * speed)
        angle = angle + 0.01 * speed
    return np.sum(angle**2 + speed**2)


def burgers_on_jax(jax, np, start, target, steps):
    def step(u, _):
        change = 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) - 0.05 * u[1:-1] * (u[2:] - u[:-2])
        return u.at[1:-1].add(change), None

    return np.sum((jax.lax.scan(step, start, length=steps)[0] - target) ** 2)


@program(np.sin(np.arange(4000) / 50), rng.random(4000), 400, on_jax=burgers_on_jax)
def burgers(start, target, steps):
    u = start.copy()
    for _ in range(steps):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) - 0.05 * u[1:-1] * (u[2:] - u[:-2])
    return np.sum((u - target) ** 2)


def garch_on_jax(jax, np, parameters, returns):
    def step(variance, value):
        cost = np.log(variance) + value * value / variance
        return parameters[0] + parameters[1] * value * value + parameters[2] * variance, cost

    return jax.lax.scan(step, 1.0, returns)[1].sum()


@program(np.array([0.1, 0.1, 0.8]), rng.normal(size=100_000), on_jax=garch_on_jax)
def garch(parameters, returns):
    variance, cost = 1.0, 0.0
    for value in returns:
        cost += math.log(variance) + value * value / variance
        variance = parameters[0] + parameters[1] * value * value + parameters[2] * variance
    return cost


def jax_gradient(function, arguments, on_jax):
    import jax

    jax.config.update("jax_enable_x64", True)
    same = type(function)(function.__code__, {**function.__globals__, "np": jax.numpy})
    fixed = [k for k, each in enumerate(arguments) if isinstance(each, int)]
    gradient = jax.jit(jax.grad((lambda *a: on_jax(jax, jax.numpy, *a)) if on_jax else same), static_argnums=fixed)
    given = [each if k in fixed else jax.device_put(each) for k, each in enumerate(arguments)]
    return lambda: jax.block_until_ready(gradient(*given))


def best_times(calls, rounds=4, seconds=0.06):
    """The calls take turns, so that all meet the same noise."""
    best = [math.inf] * len(calls)
    for _ in range(rounds):
        for k, call in enumerate(calls):
            # Other libraries' threads spin for a while after their work.
            time.sleep(0.03)
            end = time.perf_counter() + seconds
            while (start := time.perf_counter()) < end:
                call()
                best[k] = min(best[k], time.perf_counter() - start)
    return best


def race(name, with_jax):
    function, arguments, on_jax = PROGRAMS[name]
    kernel, gradient = hotloop.jit(function), hotloop.grad(function)
    calls = [lambda: kernel(*arguments), lambda: gradient(*arguments)]
    calls += [jax_gradient(function, arguments, on_jax)] if with_jax else []
    results = [call() for call in calls]
    if with_jax:
        parts = ([each] if not isinstance(each, list | tuple) else each for each in results[1:])
        for ours, theirs in zip(*parts, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=np.finfo(ours.dtype).eps ** 0.5 * np.abs(ours).max())
    hotloop.settle()
    plain, ours, *theirs = best_times(calls)
    versus = "".join(f"  JAX {each * 1e3:8.3f} ms, {each / ours:5.1f}x" for each in theirs)
    print(
        f"{name:18} function {plain * 1e3:7.3f} ms  gradient {ours * 1e3:7.3f} ms, {ours / plain:4.1f}x{versus}",
        flush=True,
    )
    return ours / plain, *(each / ours for each in theirs)


def coupled(start, steps):
    u = start.copy()
    for _ in range(steps):
        u = u + 1e-4 * (np.roll(u, 1) - u**3)
    return np.sum(u**2)


def memory():
    """The peak of the whole process, for 100,000 steps of 10,000 elements."""
    start = rng.uniform(-1, 1, 10_000)
    for function, arguments in ((pendulums, (1e-4,)), (coupled, ()), (burgers, (start,))):
        began = time.perf_counter()
        assert np.isfinite(hotloop.grad(function)(start, *arguments, 100_000)).all()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{function.__name__:18} {time.perf_counter() - began:5.1f} s, peak so far {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--no-jax", action="store_true")
    parser.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    if options.memory:
        memory()
    else:
        ratios = [race(name, not options.no_jax) for name in options.names]
        print("geometric means:", *(f"{statistics.geometric_mean(each):.2f}x" for each in zip(*ratios, strict=True)))
