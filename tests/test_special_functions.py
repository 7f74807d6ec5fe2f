"""The special functions are as near to mpmath as the manual says, and have SciPy's special values."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from targets import TARGETS, kernel_for
from test_elementary_functions import applied, specials

import hotloop


def _erfcx(x):
    return mp.erfc(x) * mp.exp(x * x) if x < 1e9 else 1 / (x * mp.sqrt(mp.pi))


def _dawson(x):
    return mp.erfi(x) * mp.exp(-x * x) * mp.sqrt(mp.pi) / 2 if abs(x) < 1e9 else 1 / (2 * x)


def _wave_height(x):
    return mp.sqrt(2 / (mp.pi * abs(x)))


def _beside(order):
    """mpmath is slow at whole orders, and this one gives the same to 1e-21."""
    return order + mp.mpf(2) ** -80


# Each function, with the size under which its error is absolute rather than relative.
REAL = {
    "erfcx": (_erfcx, None),
    "dawsn": (_dawson, None),
    "erfi": (mp.erfi, None),
    "erfinv": (mp.erfinv, None),
    "gamma": (mp.gamma, None),
    "gammaln": (lambda x: mp.loggamma(x).real, lambda x: x < 0),
    "psi": (mp.digamma, lambda x: x < 0),
    "j0": (mp.j0, lambda x: _wave_height(x) * 2 * (abs(x) > 25)),
    "j1": (mp.j1, lambda x: _wave_height(x) * 2 * (abs(x) > 25)),
    "y0": (lambda x: mp.bessely(0, x), lambda x: _wave_height(x) * 2 if x > 25 else 0.5 * (x < mp.pi)),
    "y1": (lambda x: mp.bessely(1, x), lambda x: _wave_height(x) * 2 if x > 25 else 0.5 * (x < mp.pi)),
    **{f"i{n}": (lambda x, n=n: mp.besseli(n, x), None) for n in (0, 1)},
    **{f"i{n}e": (lambda x, n=n: mp.besseli(n, x) * mp.exp(-abs(x)), None) for n in (0, 1)},
    **{f"k{n}": (lambda x, n=n: mp.besselk(_beside(n), x), None) for n in (0, 1)},
    **{f"k{n}e": (lambda x, n=n: mp.besselk(_beside(n), x) * mp.exp(x), None) for n in (0, 1)},
}
COMPLEX = {
    "wofz": lambda z: mp.exp(-z * z) * mp.erfc(-1j * z),
    "erfcx": lambda z: mp.exp(z * z) * mp.erfc(z),
    "erf": mp.erf,
    "erfc": mp.erfc,
    "erfi": mp.erfi,
}
ZEROS = [
    1.0, 2.0, 1.4616321449683623,
    *scipy.special.jn_zeros(0, 8), *scipy.special.jn_zeros(1, 7), *scipy.special.yn_zeros(0, 8)[1:],
    *scipy.special.yn_zeros(1, 8)[1:],
]  # fmt: skip


def samples(name, count, seed=0):
    """Every size, the ranges of the tables, their edges, and the zeros. All have finite results."""
    generator = np.random.default_rng(seed)
    small = generator.choice([-1, 1], count) * 2.0 ** generator.uniform(-54, 0, count)
    edges = np.where(generator.random(count) < 0.5, 1 / 8, np.pi / 2) * generator.integers(1, 17, count)
    parts = [generator.uniform(-limit, limit, count) for limit in (0.5, 1, 3, 8, 32, 175, 750)]
    parts += [2.0 ** generator.uniform(-1074, 1024, count), small, 1 - abs(small), edges * (1 + small**4)]
    x = np.concatenate([*parts, generator.choice(ZEROS, count) + small, small - generator.integers(1, 30, count)])
    x = abs(x) if name[0] in "yk" else x
    return x[np.isfinite(getattr(scipy.special, name)(x)) & (x != 0) & ((abs(x) < 800) | (name not in ("k0", "k1")))]


def ulp_of(size, dtype):
    info = np.finfo(dtype)
    return max(mp.ldexp(1, mp.frexp(size)[1] - info.nmant - 1) if size else 0, mp.mpf(float(info.smallest_subnormal)))


def errors(name, x, *results):
    """Return the largest error in each of `results`, in ULP."""
    exact, floor = REAL[name]
    truths = [exact(mp.mpf(point)) for point in x.tolist()]
    units = [ulp_of(max(abs(t), floor(p) if floor else 0), x.dtype) for t, p in zip(truths, x.tolist(), strict=True)]
    triples = (zip(each.tolist(), truths, units, strict=True) for each in results)
    return [np.max([float(abs(value - truth) / unit) for value, truth, unit in each]) for each in triples]


def complex_samples(count, seed=0):
    """The whole plane, and beside both axes, where one part is far smaller than the other."""
    generator = np.random.default_rng(seed)
    x, y = np.concatenate([generator.uniform(-limit, limit, (2, count)) for limit in (0.3, 2, 7, 18)], axis=1)
    tiny = 10.0 ** generator.uniform(-40, 0, x.size)
    return np.concatenate([x + 1j * y, x + 1j * y * tiny, x * tiny + 1j * y, (x + 1j * y) * tiny])


def complex_errors(name, z, got):
    """Return the largest error in ULP of the whole number's size, and of each part's own within 1e-3 of an axis."""
    whole, apart = [], []
    for point, value in zip(z.tolist(), got.tolist(), strict=True):
        with mp.workprec(800):
            truth = COMPLEX[name](mp.mpc(point))
        # Beside a zero of the function, its terms cancel.
        size = max(abs(truth), abs(1 / (1 + abs(point)) if name in ("wofz", "erfcx") else 0))
        size = max(size, min(abs(point), 1)) if name in ("erf", "erfi") or point.real < 0 else size
        whole.append(float(abs(value - truth) / ulp_of(size, z.dtype)))
        if min(abs(point.real), abs(point.imag)) < 1e-3 and (
            name not in ("wofz", "erfcx") or min(point.real, point.imag) > 0
        ):
            pairs = (value.real, truth.real), (value.imag, truth.imag)
            apart += [float(abs(a - b) / ulp_of(abs(b), z.dtype)) for a, b in pairs]
    return np.max(whole), np.max(apart)


@pytest.mark.parametrize("name", REAL)
def test_real_function(name):
    function, x = getattr(scipy.special, name), samples(name, 20)
    kernels = [kernel_for(applied(function), target) for target in TARGETS]
    assert max(errors(name, x, *(kernel(x) for kernel in kernels))) <= 2
    # SciPy's waves lose their phase far out, and some of its functions overflow at the least subnormal.
    x = np.array([each for each in specials(float) if not (name[0] in "jy" and 100 < abs(each) < math.inf)])
    x[abs(x) == 5e-324] *= 2**51
    for kernel in kernels:
        got, want = kernel(x), function(x)
        np.testing.assert_allclose(got, want, rtol=1e-13, atol=1e-320)
        zeros = (want == 0) & (x != 0)
        np.testing.assert_array_equal(np.signbit(got)[zeros], np.signbit(want)[zeros])


@pytest.mark.parametrize("name", REAL)
def test_float32_is_float64_rounded_and_scalars_are_vectors(name):
    function = getattr(scipy.special, name)
    kernel = hotloop.jit(lambda x, point: (function(x), function(x.astype(float)), function(point)))
    with np.errstate(over="ignore"):
        x = np.concatenate([samples(name, 3).astype(np.float32), specials(np.float32)])
        narrow, wide, _ = kernel(x, 1.0)
        np.testing.assert_array_equal(narrow, wide.astype(np.float32), strict=True)
    np.testing.assert_array_equal([kernel(x[:1], float(point))[2] for point in x], wide)


def test_odd_functions_keep_the_sign_of_zero():
    functions = [getattr(scipy.special, name) for name in ("dawsn", "erfi", "erfinv", "j1", "i1", "i1e")]
    got = np.array(hotloop.jit(lambda x: [function(x) for function in functions])(np.array([0.0, -0.0])))
    assert not got.any()
    assert np.signbit(got).tolist() == [[False, True]] * len(functions)


def test_factorials_that_a_float_holds_are_exact():
    got = hotloop.jit(lambda x: scipy.special.gamma(x))(np.arange(1.0, 24.0))
    assert got.tolist() == [math.factorial(n) for n in range(23)]


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_function(name):
    function, z = getattr(scipy.special, name), complex_samples(10)
    kernel = hotloop.jit(applied(function))
    whole, apart = complex_errors(name, z, kernel(z))
    assert whole <= 8
    assert apart <= 32
    sizes = [0, 1e-310, 1, 3, 40, 1e10, 1e200, np.inf]
    z = np.array([complex(*pair) for pair in itertools.product([*sizes, *(-np.array(sizes)), np.nan], repeat=2)])
    # Where exp(z*z) matters and is huge, or has a huge phase, the last bit of z decides the result.
    z = z[~((abs(z.real) > 100) & (abs(z.imag) > 0)) & ~((abs(z.imag) > 100) & (abs(z.real) > 0)) | ~np.isfinite(z)]
    for part in (np.real, np.imag):
        got, want = part(kernel(z)), part(function(z))
        # Where SciPy overflows, it may give NaN.
        overflows = np.isfinite(z) & np.isnan(want) & np.isinf(got)
        np.testing.assert_allclose(got[~overflows], want[~overflows], rtol=1e-11, atol=1e-300)
    z = complex_samples(2).astype(np.complex64)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(kernel(z), kernel(z.astype(complex)).astype(np.complex64), strict=True)


def test_wofz_far_from_the_origin():
    z = np.outer(10.0 ** np.arange(2, 308, 5), np.exp(1j * np.array([-0.5, 0, 0.3, 1.5, 3, 3.5])))
    np.testing.assert_allclose(hotloop.jit(applied(scipy.special.wofz))(z), scipy.special.wofz(z), rtol=1e-13)


def test_constants_fold_to_the_bits_of_generated_code():
    def function(x, point):
        return scipy.special.j0(np.full(2, point)) + scipy.special.gamma(np.full(2, point)), np.zeros(
            int(math.gamma(x))
        )

    for point in (2.5, 2.0**50):
        folded, general = hotloop.jit(function, specialize="point")(4.0, point), hotloop.jit(function)(4.0, point)
        np.testing.assert_array_equal(folded[0], general[0])
        assert folded[1].size == 6


@pytest.mark.parametrize("target", TARGETS)
def test_two_functions_of_one_argument_keep_their_own_tables(target):
    def several(x):
        return [each(x) for each in (scipy.special.j0, scipy.special.j1, scipy.special.i0e, scipy.special.i1e)]

    kernel = kernel_for(several, target)
    for x in (np.linspace(0.1, 20, 50), np.float64(2.6)):
        np.testing.assert_allclose(kernel(x), several(x), rtol=1e-11)


def derivatives(function, x):
    """Return the first two by reverse mode, and the third by forward mode over them."""
    first = hotloop.grad(applied(function))
    second = hotloop.grad(first)
    return hotloop.vmap(lambda x: (first(x), *hotloop.jvp(second, (x,), (np.ones_like(x)[()],))))(x)


SMOOTH = {
    **{name: exact for name, (exact, _) in REAL.items()},
    **{f"y{n}": lambda x, n=n: mp.bessely(_beside(n), x) for n in (0, 1)},
    "erf": mp.erf,
    "erfc": mp.erfc,
    "ndtr": mp.ncdf,
    "expit": mp.sigmoid,
    "log_expit": lambda x: -mp.log1p(mp.exp(-x)),
    "logit": lambda p: mp.log(p / (1 - p)),
    "entr": lambda x: -x * mp.log(x),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_three_derivatives(name):
    x = np.array([-7.3, -0.9, -1e-7, 0, 1e-5, 0.3, 0.5, 1, 2.6, 12])
    x = np.append(x, {"erfcx": [29, 31, 1e7], "dawsn": [-31, 1e7], "expit": [-800, 800], "gammaln": 1e9}.get(name, []))
    function = getattr(scipy.special, name)
    # The scaled functions have a corner at zero.
    x = x[np.isfinite(function(x)) & ((x != 0) | (name not in ("i0e", "i1e", "entr")))]
    with mp.workprec(200):
        want = [[float(mp.diff(SMOOTH[name], point, n, h=2**-45)) for point in x.tolist()] for n in (1, 2, 3)]
    for got, row, rtol in zip(derivatives(function, x), want, (1e-12, 1e-9, 1e-6), strict=True):
        np.testing.assert_allclose(got, row, rtol=rtol, atol=1e-40 if name in ("erfcx", "dawsn") else 1e-15)


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_derivatives(name):
    z = np.array([0, 0.3 - 0.2j, 2, -1.5j, -3 + 2j, 5 - 4j])
    z = np.append(z, {"wofz": [40j, 1e6 + 1j, -50 - 9j, 30 - 29.9j], "erfcx": [40, 1 - 1e6j]}.get(name, []))
    first = hotloop.grad(applied(getattr(scipy.special, name)), holomorphic=True)
    got = hotloop.vmap(hotloop.value_and_grad(first, holomorphic=True))(z)
    with mp.workprec(200):
        want = [[complex(mp.diff(COMPLEX[name], point, n)) for point in z.tolist()] for n in (1, 2)]
    np.testing.assert_allclose(got, want, rtol=1e-11, atol=1e-40)


def test_derivatives_in_float32_and_through_math():
    x = np.float32([0.4, 3, 25])
    got = hotloop.vmap(hotloop.grad(lambda x: scipy.special.erfcx(x)))(x)
    np.testing.assert_allclose(got, np.float32([mp.diff(_erfcx, each) for each in x.tolist()]), rtol=2e-7, strict=True)
    got = hotloop.grad(lambda x: math.gamma(x) + math.lgamma(x))(-2.5)
    assert got == pytest.approx(scipy.special.psi(-2.5) * (math.gamma(-2.5) + 1), rel=1e-13)


def test_derivatives_where_formulas_treat_points_apart():
    x = np.array([1.0, 3.0, 3.0, -np.inf, 0.0])
    weights = scipy.special.softmax(x)
    np.testing.assert_allclose(hotloop.grad(applied(scipy.special.logsumexp))(x), weights)
    want = np.diag(weights) - np.outer(weights, weights)
    np.testing.assert_allclose(hotloop.hessian(applied(scipy.special.logsumexp))(x), want, atol=1e-15)
    slopes = hotloop.grad(applied(scipy.special.xlogy), (0, 1))
    assert slopes(0.0, 2.0) == (math.log(2), 0)
    assert slopes(0.0, 0.0)[1] == 0
