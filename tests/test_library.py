"""Calls that run through Python: NumPy and SciPy, random numbers, `print` and callbacks."""

import logging
import random as standard
import sys
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.ndimage
import scipy.optimize
import scipy.signal
import scipy.sparse
import scipy.special
import scipy.stats
from oracle import agree, assert_same, random

import hotloop

X, A = random(12), random(12, 12)
LEVEL = 1.0


@pytest.mark.parametrize(
    "function",
    [
        lambda a, x: np.linalg.solve(a, x * 2) + x,
        lambda a, x: np.linalg.cholesky(a @ a.T + np.eye(len(a))).T[0],
        lambda a, x: (np.linalg.eigh(a + a.T).eigenvalues, np.linalg.svd(a[:5], full_matrices=False)[1]),
        lambda a, x: (np.linalg.eigvals(a) * 2, np.linalg.eigvals(a + a.T) * 2, np.roots(x)),
        lambda a, x: (np.linalg.det(a), np.linalg.lstsq(a[:, :3], x), np.linalg.matrix_rank(a)),
        lambda a, x: np.fft.ifft(np.fft.fft(x) * x).real + np.fft.irfft(np.fft.rfft(x), len(x)),
        lambda a, x: (np.sort(a, axis=0) + a, x[np.argsort(x)], np.median(a, axis=1), np.percentile(x, [5, 50])),
        lambda a, x: np.unique(np.round(a), return_counts=True),
        lambda a, x: (a.sort(axis=1), a.tolist(), x.argsort(), a.tobytes()[:8], np.array2string(x)),
        lambda a, x: (np.polyfit(x, a[0], 2), np.cov(a), np.poly1d(x[:3])(x), np.emath.sqrt(x)),
        lambda a, x: [np.linalg.inv(a[k : k + 2, :2]) @ x[:2] for k in range(len(a) - 1)],
        lambda a, x: scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), x) + scipy.linalg.expm(a / 9)[0],
        lambda a, x: scipy.special.sindg(a) * scipy.special.jv(2, x) + scipy.special.rgamma(x[0]),
        lambda a, x: scipy.ndimage.gaussian_filter(a, 1.5) + scipy.signal.lfilter([1.0], [1.0, -0.5], x),
        lambda a, x: scipy.interpolate.CubicSpline(np.arange(len(x)), x)(np.abs(a)),
        lambda a, x: (scipy.stats.norm.cdf(x, scale=2), scipy.stats.linregress(x, a[0]).slope),
        lambda a, x: (scipy.sparse.csr_array(a) @ x, scipy.sparse.csr_array(a).nnz),
        lambda a, x: scipy.integrate.quad(lambda t: np.exp(-t * t * x[0] ** 2), 0, 1)[0],
        lambda a, x: scipy.integrate.solve_ivp(lambda t, y: -y * t, (0, 1), x).y[:, -1],
        lambda a, x: scipy.optimize.brentq(lambda t: t**3 - x[0], -9, 9),
        lambda a, x: (np.apply_along_axis(np.sort, 0, a), np.fromfunction(lambda i, j: i * x[0] + j, a.shape)),
        lambda a, x: (round(float(x[0]), 2), pow(len(x), 5, 7), bin(len(x)), int(str(len(x))), float(x[0]).hex()),
        lambda a, x: np.linalg.inv(a * 0),
        lambda a, x: np.linalg.solve(a, x[1:]),
    ],
)
def test_library_stages(function):
    agree(function, A, X, ulps=4096)


def test_code_around_a_stage_still_fuses_and_is_explained():
    def smooth(x):
        spectrum = np.fft.fft(x * 2 + 1)
        return np.abs(spectrum) * x + 1

    report = repr(hotloop.jit(smooth).explain(X))
    assert "calls `fft` through Python" in report
    assert report.count("vectorized: ") == 2


def test_a_matrix_of_integers_has_an_inverse():
    assert agree(lambda a: np.linalg.solve(a, a[0]), np.eye(30, dtype=int) * 2 + 1, ulps=64) is None


def test_objects_of_a_library_as_arguments():
    def apply(matrix, spline, x):
        return matrix @ x + spline(x) + matrix.data[0]

    kernel, spline = hotloop.jit(apply), scipy.interpolate.CubicSpline(np.arange(12), X)
    for matrix in (A, A + 1, A * 1j):
        assert_same(
            kernel(scipy.sparse.csr_array(matrix), spline, X), apply(scipy.sparse.csr_array(matrix), spline, X), 64
        )


def walk(rng, n):
    total = 0.0
    for i in range(n):
        total += rng.random() + rng.normal(1, 2) * rng.uniform(-1, 2.5) + rng.exponential(3.0)
        total += rng.standard_normal() + rng.gamma(2.0) + rng.uniform()
        total += rng.integers(1, i * i * 10**9 + 2) if isinstance(rng, np.random.Generator) else rng.randint(3, i + 4)
    order = np.arange(n)
    rng.shuffle(order)
    return total, order, rng.normal(size=(n, 2)) + 1, rng.choice(n, 3, p=np.full(n, 1 / n)), rng.random()


@pytest.mark.parametrize(
    "make", [np.random.default_rng, np.random.RandomState, lambda seed: np.random.seed(seed) or np.random]
)
def test_draws_follow_numpys_own_stream(make):
    kernel = hotloop.jit(walk, math="strict")
    for seed in (1, 2):
        assert_same(kernel(make(seed), 50), walk(make(seed), 50), 0)


def test_single_draws_make_no_python_call_in_the_loop():
    def estimate(seed, n):
        rng = np.random.default_rng(seed)
        return sum(rng.random() ** 2 + rng.random() ** 2 < 1 for _ in range(n))

    assert agree(estimate, 3, 1000) is None
    report = repr(hotloop.jit(estimate).explain(3, 9)).split("\n\n")[2]
    in_loop = [line for line in report.splitlines() if line.startswith("    ")]
    assert in_loop and all("C interface" in line for line in in_loop)


def test_standard_random_numbers():
    def draw(x):
        items = list(x)
        standard.shuffle(items)
        return items, standard.random(), standard.gauss(0, 1), standard.choice(items), standard.randint(1, 6)

    standard.seed(5)
    want = draw(X), draw(X)
    standard.seed(5)
    assert (hotloop.jit(draw)(X), hotloop.jit(draw)(X)) == want


def test_effects_happen_once_and_in_order(capsys, caplog, tmp_path):
    def report(x, path):
        print("{start}", x[:2], [1, x[0]], sep="|", end="!\n")
        for i in range(2):
            print(f"{i:>{len(x)}} {x[i]!r} {{}}", file=sys.stdout)
        logging.getLogger("run").warning("%d left", len(x))
        warnings.warn("slow", stacklevel=1)
        np.save(path, x * 2)

    outputs = []
    for function in (report, hotloop.jit(report)):
        with pytest.warns(UserWarning, match="slow") as caught:
            function(X, str(tmp_path / "é.npy"))
        outputs.append((capsys.readouterr().out, len(caught), np.load(tmp_path / "é.npy").tolist()))
        (tmp_path / "é.npy").unlink()
    assert outputs[0] == outputs[1]
    assert caplog.messages == ["12 left"] * 2


def test_a_function_that_a_library_calls_has_its_effects_only_for_real():
    seen = []

    def integrate(high):
        def integrand(t):
            seen.append(t)
            return t * high

        return scipy.integrate.quad(integrand, 0, high)[0]

    assert hotloop.jit(integrate)(2.0) == 4.0
    assert len(seen) == 21


def test_callback():
    log = []

    def run(x):
        for i in range(3):
            x = x + hotloop.callback(lambda v, k: np.cumsum(v) * k, x, x, i)
            hotloop.callback(log.append, None, i)
        return x, hotloop.callback(divmod, (0, 0.0), 7, 2)

    assert_same(hotloop.jit(run)(X)[0], run(X)[0], 4)
    assert log == [0, 1, 2] * 2
    assert hotloop.jit(run)(X)[1] == (3, 1.0)


def test_callback_that_rebinds_what_the_kernel_read_is_refused(monkeypatch):
    def change():
        globals()["LEVEL"] = 2.0

    def run(x):
        hotloop.callback(change, None)
        return x * LEVEL

    monkeypatch.setitem(globals(), "LEVEL", 1.0)
    with pytest.raises(hotloop.CompileError, match="has changed `LEVEL`"):
        hotloop.jit(run)(X)


@pytest.mark.parametrize(
    "function", [lambda x: open("nothing"), lambda x: x.resize(3), lambda x: np.seterr(all="raise")]
)
def test_calls_with_other_effects_are_refused(function):
    with pytest.raises(hotloop.CompileError, match="callback"):
        hotloop.jit(function)(X)


def test_nan_to_zero():
    def ratios(a, out, bins):
        out[:] = np.sqrt(a)
        np.add.at(bins, [0, 0], np.log(a[:2]))
        return np.log(a), [np.sqrt(a[0])], np.sort(np.sqrt(a))

    a, out, bins = np.array([-1.0, 1.0, 4.0]), np.ones(3), np.ones(1)
    got = hotloop.jit(ratios, nan_to_zero=True)(a, out, bins)
    assert_same(got, (np.array([0, 0, np.log(4)]), [np.float64(0)], np.array([1.0, 2.0, 0.0])), 4)
    assert (out.tolist(), bins.tolist()) == ([0, 1, 2], [1])


def test_kernel_keeps_its_own_options_inside_another():
    root = hotloop.jit(lambda x: np.sqrt(x), nan_to_zero=True)
    exact = hotloop.jit(lambda x: x[0] * x[0] - 1.0 + x[1], math="strict")
    x = np.array([1 + 2.0**-30, 0.0, -1.0])
    assert agree(lambda x: (root(x) + 1, exact(x)), x, ulps=0) is None


def test_unbound_method_changes_the_list_itself():
    def grow(x):
        items = [1]
        list.append(items, x[0])
        return items

    assert agree(grow, X) is None


def test_a_generator_lives_until_its_last_draw():
    def two_streams(seed):
        first = np.random.default_rng(seed)
        others = [np.random.default_rng(seed + k) for k in (1, 2, 3)]
        return first.random(), [each.random() for each in others]

    assert agree(two_streams, 5) is None


def test_the_examples_of_an_array_with_many_axes_stay_small():
    def apply_to_each_qubit(state, gate, count):
        state = state.reshape([2] * count)
        for k in range(count):
            state = np.moveaxis(np.tensordot(gate, state, axes=(1, k)), 0, k)
        return state.ravel()

    tracemalloc.start()
    try:
        agree(apply_to_each_qubit, random(2**10), random(2, 2), 10, ulps=64)
        assert tracemalloc.get_traced_memory()[1] < 200 << 20
    finally:
        tracemalloc.stop()


def test_a_power_of_one_may_be_the_matrix_itself():
    def reach(a, b):
        return np.hstack([np.linalg.matrix_power(a, k) @ b for k in range(len(a))])

    def doubled(a, power):
        result = np.linalg.matrix_power(a, power)
        result *= 2
        return result + a

    agree(reach, random(4, 4), random(4, 1), ulps=64)
    kernel = hotloop.jit(doubled)
    for power in (2, 1, 0):
        agree(doubled, random(3, 3), power, kernel=kernel, ulps=64)
