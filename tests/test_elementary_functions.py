"""Each elementary function is within 2 ULP of mpmath over its whole domain, and has NumPy's special values."""

import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from targets import TARGETS, kernel_for

import hotloop

mp.mp.prec = 120
UNARY = {
    np.exp: mp.exp, np.exp2: lambda x: 2**x, np.expm1: mp.expm1, np.log: mp.log, np.log1p: mp.log1p,
    np.log2: lambda x: mp.log(x, 2), np.log10: mp.log10, np.sin: mp.sin, np.cos: mp.cos, np.tan: mp.tan,
    np.arcsin: mp.asin, np.arccos: mp.acos, np.arctan: mp.atan, np.sinh: mp.sinh, np.cosh: mp.cosh,
    np.tanh: mp.tanh, np.arcsinh: mp.asinh, np.arccosh: mp.acosh, np.arctanh: mp.atanh,
    np.cbrt: lambda x: mp.sign(x) * mp.cbrt(abs(x)), scipy.special.erf: mp.erf, scipy.special.erfc: mp.erfc,
}  # fmt: skip
BINARY = {np.power: mp.power, np.hypot: mp.hypot, np.arctan2: mp.atan2}
FLOATS = [np.float32, np.float64]


def name_of(function):
    return function.__name__


def samples(dtype, count, seed=0):
    """Any bits at all, then the ranges where formulas change or results leave the normal range."""
    generator = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        anything = np.frombuffer(generator.bytes(count * np.dtype(dtype).itemsize), dtype).astype(float)
        small = generator.choice([-1, 1], count) * 2.0 ** generator.uniform(-60, 0, count)
        parts = [generator.uniform(-limit, limit, count) for limit in (1, 3, 30, 105, 750)]
        multiples = np.round(2.0 ** generator.uniform(0, 45, count)) * (np.pi / 2)
        values = np.concatenate([anything, small, 1 + small, small - 1, multiples, *parts]).astype(dtype)
    return values[np.isfinite(values) & (values != 0)]


def specials(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 8, 1000, info.max, np.inf]
    return np.array([*sizes, *(-np.array(sizes)), np.nan], dtype)


def worst_error(kernel, plain, exact, *arguments):
    dtype, got = arguments[0].dtype, kernel(*arguments)
    info = np.finfo(dtype)
    with np.errstate(all="ignore"):
        rough = plain(*(each.astype(float) for each in arguments))
        ordinary = np.isfinite(rough.astype(dtype)) & (np.abs(rough) > 1e-300)
        np.testing.assert_allclose(got[~ordinary], rough[~ordinary].astype(dtype), rtol=1e-12, atol=1e-308)
    worst = 0.0
    for value, *point in zip(got[ordinary].tolist(), *(each[ordinary].tolist() for each in arguments), strict=True):
        truth = exact(*map(mp.mpf, point))
        unit = max(mp.ldexp(1, mp.frexp(truth)[1] - info.nmant - 1), mp.mpf(float(info.smallest_subnormal)))
        assert value == value, point
        worst = max(worst, float(abs(value - truth) / unit))
    return worst


def applied(function):
    return lambda *arguments: function(*arguments)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", UNARY, ids=name_of)
def test_one_argument(function, dtype, target):
    kernel, x = kernel_for(applied(function), target), specials(dtype)
    assert worst_error(kernel, function, UNARY[function], samples(dtype, 150)) <= 2
    with np.errstate(all="ignore"):
        got, want = kernel(x), function(x)
    np.testing.assert_allclose(got, want, rtol=4 * np.finfo(dtype).eps, atol=np.finfo(dtype).smallest_subnormal)
    np.testing.assert_array_equal(np.signbit(got)[want == 0], np.signbit(want)[want == 0])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", BINARY, ids=name_of)
def test_two_arguments(function, dtype, target):
    kernel, generator = kernel_for(applied(function), target), np.random.default_rng(1)
    x = samples(dtype, 150)
    y = generator.permutation(x)
    if function is np.power:
        # Exponents that take the result across the whole range, where the logarithm needs its extra bits.
        x = np.abs(x[np.abs(x) != 1])
        y = (generator.uniform(-1, 1, x.size) * np.log(np.finfo(dtype).max) / np.log(x)).astype(dtype)
    assert worst_error(kernel, function, BINARY[function], x, y) <= 2
    x, y = map(np.array, zip(*itertools.product(specials(dtype), repeat=2), strict=True))
    with np.errstate(all="ignore"):
        got, want = kernel(x, y), function(x, y)
    np.testing.assert_allclose(got, want, rtol=4 * np.finfo(dtype).eps, atol=np.finfo(dtype).smallest_subnormal)
    np.testing.assert_array_equal(np.signbit(got)[want == 0], np.signbit(want)[want == 0])


FIXED_POWERS = {
    3: lambda x: x**3, 4: lambda x: x**4, 7: lambda x: x**7, 12: lambda x: x**12, -2: lambda x: x**-2,
    -3: lambda x: x**-3, -6: lambda x: x**-6, 1.5: lambda x: x**1.5, 2.5: lambda x: x**2.5,
    -0.5: lambda x: x**-0.5, -1.5: lambda x: x**-1.5, -2.5: lambda x: x**-2.5,
}  # fmt: skip


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("exponent", FIXED_POWERS)
def test_constant_powers_are_within_4_ulp(exponent, dtype, target):
    function, x = FIXED_POWERS[exponent], specials(dtype)
    kernel = kernel_for(function, target)
    assert worst_error(kernel, function, lambda x: mp.power(x, exponent), samples(dtype, 150)) <= 4
    with np.errstate(all="ignore"):
        got, want = kernel(x), function(x)
    np.testing.assert_allclose(got, want, rtol=4 * np.finfo(dtype).eps, atol=2 * np.finfo(dtype).smallest_subnormal)
    np.testing.assert_array_equal(np.signbit(got)[want == 0], np.signbit(want)[want == 0])


def test_results_that_are_whole_numbers_are_exact():
    kernel = hotloop.jit(lambda k: (np.log10(10.0**k), np.log2(2.0**k), np.cbrt(k * k * k), np.exp2(k), 3.0**k))
    k = np.arange(23.0)
    np.testing.assert_array_equal(kernel(k), [k, k, k, [2**n for n in range(23)], [3**n for n in range(23)]])


@pytest.mark.parametrize("function", UNARY, ids=name_of)
def test_scalar_and_vector_code_give_the_same_bits(function):
    kernel, x = hotloop.jit(applied(function)), samples(np.float64, 10)
    np.testing.assert_array_equal([kernel(each) for each in x], kernel(x))
