"""`math`, `cmath` and the complex ufuncs, at every pair of special values and at ordinary ones."""

import cmath
import itertools
import math
import operator

import numpy as np
import pytest
import scipy.special
import test_special_functions
from oracle import agree, outcome, random

import hotloop
from hotloop.frontend import mathematics
from hotloop.frontend.numpy import formulas, special_formulas

SIZES = [0.0, 5e-324, 1e-200, 1e-9, 0.3, 1.0, 2.0, 2.5, 4.0, 30.0, 170.5, 709.9, 1e20, 1e200, 1.7e308, math.inf]
FLOATS = [*SIZES, *(-size for size in SIZES), math.nan]
COMPLEX_NUMBERS = [complex(*pair) for pair in itertools.product(FLOATS, repeat=2)]
INTEGERS = [-(2**63) + 1, -12, -1, 0, 1, 2, 5, 18, 20, 60, 2**31, 3037000500**2 - 2**40, 94906267**2 - 1]
ARGUMENTS = {
    **dict.fromkeys(["atan2", "copysign", "fmod", "pow", "remainder", "nextafter", "hypot", "isclose"], (FLOATS,) * 2),
    **dict.fromkeys(["gcd", "lcm"], (INTEGERS[1:-2],) * 2),
    **dict.fromkeys(["comb", "perm"], (range(-1, 21),) * 2),
    **dict.fromkeys(["floor", "ceil", "trunc"], ([x for x in FLOATS if not 1e18 < abs(x) < math.inf] + [3, True],)),
    "ldexp": [FLOATS, [-(2**40), -2100, -1075, -1074, -1022, -54, 0, 1, 1023, 1024, 2097, 2**40]],
    "isqrt": [INTEGERS],
    "factorial": [[*range(-1, 21), 2.0]],
    "prod": [[(), (2, 3), (1.5, 2, True)]],
    "dist": [[(1, 2.5, 3), (0.0, 1e200, -1e200), (1,)]] * 2,
    "fma": [FLOATS[::3]] * 3,
}


def differences(got, want, ulps):
    """Return where two arrays differ. The parts of a complex number count against its size."""
    with np.errstate(all="ignore"):
        size = np.maximum(*(np.where(np.isfinite(part), abs(part), 0) for part in (want.real, want.imag)))
        wrong = np.zeros(want.shape, bool)
        for g, w in ((got.real, want.real), (got.imag, want.imag)):
            near = abs(g - w) <= ulps * np.spacing(size / 2) * 2
            wrong |= ~((near | (g == w)) & ((np.signbit(g) == np.signbit(w)) | (g != w)) | np.isnan(g) & np.isnan(w))
    return wrong


def assert_same_for_each(function, cases, ulps=4):
    def call(*arguments):
        return function(*arguments)

    kernel, wrong = hotloop.jit(call), []
    for case in cases:
        (got, raised), (want, expected) = (outcome(each, case, {}) for each in (kernel, call))
        same = (type(raised), type(got)) == (type(expected), type(want))
        if same and isinstance(want, float | complex | tuple):
            same = not differences(np.array(got), np.array(want), ulps).any()
        elif same:
            same = got == want
        wrong += [] if same else [(case, raised or got, expected or want)]
    assert not wrong, f"{len(wrong)} differ: {wrong[:6]}"


def defined_in(module):
    return [name for name, function in vars(module).items() if callable(function) and function in mathematics.FUNCTIONS]


@pytest.mark.parametrize("name", defined_in(math))
def test_math(name):
    # CPython's own `lgamma` loses digits where it is small.
    ulps = 128 if name == "lgamma" else 4
    assert_same_for_each(getattr(math, name), itertools.product(*ARGUMENTS.get(name, [FLOATS])), ulps)


@pytest.mark.parametrize("name", defined_in(cmath))
def test_cmath(name):
    cases = [(z,) for z in [*COMPLEX_NUMBERS, *random(200, dtype=complex).tolist(), 2, -0.5]]
    if name in ("rect", "isclose"):
        cases = itertools.product(FLOATS if name == "rect" else COMPLEX_NUMBERS[::37], repeat=2)
    if name == "phase":
        # Some versions of CPython report an angle that underflows as an overflow.
        cases = [(z,) for (z,) in cases if not abs(z.imag / 1e-300) < z.real or not z.imag]
    assert_same_for_each(getattr(cmath, name), cases, ulps=6)


def test_logarithms_to_a_base():
    assert_same_for_each(math.log, itertools.product(FLOATS, repeat=2))
    assert_same_for_each(cmath.log, itertools.product([0j, 1 + 0j, 2 - 3j, -5 + 0j], repeat=2))


def test_factorials_have_128_bits_inside_an_expression():
    agree(lambda n: (1 / math.factorial(n), math.factorial(n) % 1000003, math.comb(2 * n, n)), 30)


def test_powers_of_python_complex_numbers():
    bases = [0j, 1 + 0j, -2.5 + 0j, 0.3 - 1j, 1e200 + 1j, complex(math.inf, 1), complex(math.nan, 0)]
    assert_same_for_each(operator.pow, itertools.product(bases, [0, 1, 2, -1, 7, -3, 0.5, -1.5, 2j, 1 - 1j]), 16)


def complex_samples(dtype):
    with np.errstate(all="ignore"):
        extra = [complex(x, y) for x, y in itertools.product([88.9, -1e-44, 3e38, 1.0, 0.0], repeat=2)]
        return np.concatenate([np.array(COMPLEX_NUMBERS + extra).astype(dtype), random(500, dtype=dtype)])


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("name", [name for name in formulas.COMPLEX if getattr(np, name).nin == 1])
def test_complex_ufunc(name, dtype):
    ufunc, z = getattr(np, name), complex_samples(dtype)
    if name == "square":
        # NumPy fuses these products on some machines, which decides between NaN and infinity.
        z = z[~(abs(z) > 1e18) & ~(abs(z) < 1e-18)]
    got, (want, _) = hotloop.jit(lambda z: ufunc(z))(z), outcome(ufunc, [z], {})
    wrong = got != want if want.dtype == bool else differences(got, want, 16 if name == "log1p" else 6)
    assert got.dtype == want.dtype
    assert not wrong.any(), list(zip(z[wrong], got[wrong], want[wrong], strict=True))[:6]


@pytest.mark.parametrize("name", [name for name in formulas.COMPLEX if getattr(np, name).nin == 2])
def test_complex_ufunc_of_two(name):
    parts = [0.0, -0.0, 1.0, -2.5, 3.0, math.inf, math.nan]
    values = np.array([complex(*pair) for pair in itertools.product(parts, repeat=2)])
    ufunc, (a, b) = getattr(np, name), (each.ravel() for each in np.meshgrid(values, values))
    got, (want, _) = hotloop.jit(lambda a, b: ufunc(a, b))(a, b), outcome(ufunc, [a, b], {})
    if "power" in name:
        # The signs of these zeros come from that of a NaN.
        got, want = (np.where(np.isfinite(a) & np.isfinite(b), each, each + 0j) for each in (got, want))
    wrong = got != want if want.dtype == bool else differences(got, want, 16 if "power" in name else 2)
    assert not wrong.any(), list(zip(a[wrong], b[wrong], got[wrong], want[wrong], strict=True))[:6]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", [x for x in special_formulas.REAL if x not in test_special_functions.REAL])
def test_scipy_special(name, dtype):
    ufunc = getattr(scipy.special, name)
    values = np.array([x for x in FLOATS if not 1e-300 > abs(x) > 0 and not 10 < abs(x) < math.inf] + [0.49], dtype)
    arguments = [each.ravel() for each in np.meshgrid(*[values] * ufunc.nin)]
    got, want = hotloop.jit(lambda *xs: ufunc(*xs))(*arguments), ufunc(*arguments)
    wrong = differences(got, want, 16)
    assert got.dtype == want.dtype
    assert not wrong.any(), (arguments[0][wrong], got[wrong], want[wrong])
