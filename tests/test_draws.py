"""Random numbers drawn natively are those of NumPy's and Python's own streams, to the bit."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import agree, assert_same, outcome
from test_generated_programs import load

import hotloop


def python_steps(kernel, *arguments):
    """Return the lines of the report on calls through Python inside a loop."""
    lines = repr(kernel.explain(*arguments)).splitlines()
    return [each for each in lines if each.startswith("    ") and "through Python" in each]


def of_both(rng, rates):
    found = np.empty((len(rates), 14))
    for i, rate in enumerate(rates):
        found[i, :4] = rng.standard_normal(), rng.normal(i, rate), rng.lognormal(sigma=rate), rng.exponential(rate)
        found[i, 4:8] = rng.poisson(rate * i), rng.laplace(1, rate), rng.logistic(), rng.gumbel(scale=rate)
        found[i, 8:11], found[i, 11:13] = rng.normal(size=3), rng.uniform(-1, 2, (1, 2))[0]
        found[i, 13] = rng.standard_exponential() + rng.poisson(3.0, 2).sum()
    return found, rng.normal(size=3), rng.standard_normal()


def of_generators(rng, rates):
    found = np.empty((len(rates), 11))
    for i, rate in enumerate(rates):
        found[i, :4] = rng.beta(rate, 2), rng.chisquare(rate), rng.gamma(rate, scale=2), rng.geometric(1 / (1 + rate))
        found[i, 4:8] = rng.rayleigh(), rng.standard_cauchy(), rng.standard_gamma(rate), rng.standard_t(df=rate)
        found[i, 8], found[i, 9:] = rng.weibull(rate), rng.integers(3, 10**i + 4, 2)
    return found, rng.random()


def of_legacy(rng, rates):
    found = np.empty((len(rates), 9))
    for i in range(len(rates)):
        found[i, :3], found[i, 3], found[i, 4] = rng.randn(3), rng.randn(), rng.rand()
        found[i, 5:7], found[i, 7:] = rng.rand(2, 1)[:, 0], rng.randint(0, 10**i + 1, size=2)
    return found, rng.get_state()[2:]


def seeded_module(seed):
    np.random.seed(seed)
    return np.random


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (of_both, np.random.default_rng),
        (of_both, np.random.RandomState),
        (of_generators, np.random.default_rng),
        (of_legacy, seeded_module),
    ],
)
def test_numpys_distributions(function, make):
    kernel, rates = hotloop.jit(function), np.linspace(0.1, 4, 17)
    for seed in (1, 2):
        assert_same(kernel(make(seed), rates), function(make(seed), rates), 0)
    assert not python_steps(kernel, make(1), rates)
    for wrong in (-1.0, -0.0, np.nan) if function is not of_legacy else ():
        (got, raised), (want, expected) = (
            outcome(each, [make(1), np.array([1, wrong])], {}) for each in (kernel, function)
        )
        assert type(raised) is type(expected)
        assert_same(got, want, 0)


def of_python(n, largest):
    found = np.empty((n, 5))
    for i in range(n):
        found[i, :3] = random.random(), random.uniform(-1, 2.5), random.expovariate(i + 0.5)
        found[i, 3:] = random.randint(-3, i), random.randrange(largest)
    return found, random.random()


def test_pythons_distributions():
    kernel = hotloop.jit(of_python)
    for largest in (1, 8, 2**32 - 1, 2**32, 2**50):
        results = [random.seed(largest) or function(700, largest) for function in (kernel, of_python)]
        assert_same(*results, 0)
    assert isinstance(agree(of_python, 3, 0, kernel=kernel), ValueError)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_threads_that_share_a_generator_get_each_number_once(make):
    shared, count, barrier = make(3), 400_000, threading.Barrier(3)

    @hotloop.jit
    def draw(n):
        found = np.empty(n)
        for i in range(n):
            found[i] = shared.random()
        return found

    def together(n):
        barrier.wait()
        return draw(n)

    draw.precompile(count)
    with ThreadPoolExecutor(3) as pool:
        found = np.concatenate(list(pool.map(together, [count] * 3)))
    plain = make(3)
    assert np.array_equal(np.sort(found), np.sort([plain.random() for _ in found]))


def test_the_lock_is_free_in_a_callback_and_after_an_error():
    rng = np.random.default_rng(0)

    def is_free():
        lock = rng.bit_generator.lock
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: lock.acquire(blocking=False) and not lock.release()).result()

    @hotloop.jit
    def draw(x):
        for i in range(10):
            x[i] = (rng.random() < 2) + hotloop.callback(is_free, True) * (rng.random() < 2)

    with pytest.raises(IndexError):
        draw(x := np.zeros(3))
    assert x.tolist() == [2, 2, 2] and is_free()


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_gradient_draws_each_number_once(make):
    def noisy(x, rng):
        total = 0.0
        for _ in range(40):
            noise = rng.normal() + rng.normal(size=2)[1] + rng.poisson(2.0) + random.randint(1, 6)
            total = 0.9 * total + x * noise + rng.uniform(0, x) + rng.exponential(x)
        return total

    # The function is linear, so its slope is its value at one.
    found = [(random.seed(1) or each(1.0, rng := make(2)), rng.random()) for each in (hotloop.grad(noisy), noisy)]
    np.testing.assert_allclose(*found, rtol=1e-13)


@pytest.mark.parametrize(
    "call",
    [
        "rand(size=2)",
        "randn((2, 2))",
        "normal(0, 1, 2, size=2)",
        "normal(size=-i)",
        "randint(i, 1, size=0)",
        "rand(2.0)",
    ],
)
def test_an_unusual_call_does_as_numpys(call):
    body = f"    np.random.seed(1)\n    for i in range(n):\n        x = np.random.{call}\n    return x"
    agree(load(f"import numpy as np\ndef program(n):\n{body}", f"<{call}>"), 3, ulps=0)
