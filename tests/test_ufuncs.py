"""Every supported ufunc and operator, on every kind of dtype, at the values where implementations differ."""

import itertools
import operator

import numpy as np
import pytest
from oracle import agree

from hotloop.frontend.numpy import formulas

DTYPES = [np.dtype(each) for each in ["?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f4", "f8", "c8", "c16"]]
NAMES = sorted(name for name in formulas.REAL)


def edges(dtype):
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return np.array([info.min, info.max, 0, 1, 2, 3, 7, 64, *([-1, -2, -7] if info.min else [])], dtype)
    if dtype.kind == "f":
        return np.array([0, -0.0, 1, -1, 0.3, 2.5, -3.5, 7, 1e10, -1e-30, np.inf, -np.inf, np.nan], dtype)
    return np.array(
        [1 + 2j, -3 + 0.5j, 0.25 - 4j, 1e-20 + 1e-21j, -2 + 0j, 1e18 - 3e18j] if dtype.kind == "c" else [0, 1], dtype
    )


def pairs(first, second):
    a, b = np.meshgrid(edges(first), edges(second))
    return a.ravel().copy(), b.ravel().copy()


def is_supported(ufunc, *dtypes):
    try:
        resolved = ufunc.resolve_dtypes((*dtypes, *[None] * ufunc.nout))
    except TypeError:
        return True
    if resolved[0].kind == "c":
        return ufunc.__name__ in formulas.COMPLEX and "power" not in ufunc.__name__
    return np.float16 not in resolved


@pytest.mark.parametrize("name", NAMES)
def test_ufunc(name):
    ufunc = getattr(np, name)
    for dtype in (
        each for each in DTYPES if each.name in ("bool", "int8", "uint32", "int64", "float32", "float64", "complex128")
    ):
        arguments = pairs(dtype, dtype) if ufunc.nin == 2 else (edges(dtype),)
        if name in ("fmin", "fmax") and dtype.kind == "f":
            # NumPy's own choice between 0 and -0 depends on the length of the array.
            arguments = tuple(each + 0.0 for each in arguments)
        if name == "reciprocal" and dtype.kind != "f":
            arguments = (arguments[0][arguments[0] != 0],)
        if is_supported(ufunc, *[dtype] * ufunc.nin):
            agree(lambda *xs: ufunc(*xs), *arguments)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_conversion_and_promotion(source):
    values = edges(source)
    values = values[(abs(values) < 100) & (values.real >= 0)] if source.kind in "fc" else values
    agree(lambda x: tuple(x.astype(target) for target in DTYPES), values)
    agree(lambda x, *others: [(x[:, None] + y, x[:, None] == y) for y in others], values, *map(edges, DTYPES[1::3]))


PYTHON_NUMBERS = [True, 0, -7, 3, 2**40, 0.0, -2.5, 3.0, float("inf"), float("nan"), 1e308, 1.5 - 2j]
OPERATORS = [
    operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod, operator.and_,
    operator.xor, operator.rshift, operator.lt, operator.ge, operator.eq, operator.ne,
]  # fmt: skip


@pytest.mark.parametrize("function", OPERATORS, ids=lambda each: each.__name__)
def test_python_numbers(function):
    import hotloop

    def apply(a, b):
        return function(a, b)

    kernel = hotloop.jit(apply)
    for a, b in itertools.product(PYTHON_NUMBERS, repeat=2):
        ordinary = not (isinstance(a, complex) or isinstance(b, complex)) or all(abs(each) < 1e100 for each in (a, b))
        if ordinary and not (a == b == 2**40 and function is operator.mul):
            agree(apply, a, b, kernel=kernel)


def test_python_number_meets_each_dtype():
    for dtype, value in itertools.product(DTYPES[:10], (True, 3, -1, 300, 0.1)):
        agree(
            lambda x, v: (x * v, x < v, v == x, x[1] + v),
            edges(dtype)[-2:].copy() if dtype.kind == "b" else edges(dtype),
            value,
        )


def test_integers_of_both_signs_compare_exactly():
    agree(lambda a, b: (a < b, a == b), *pairs(np.dtype("i8"), np.dtype("u8")))
    for whole, near in [(2**53 + 1, 2.0**53), (2**63 - 1, 2.0**63), (-(2**63), -(2.0**63))]:
        agree(lambda a, b: (a < b, a == b, b <= a), whole, near)


def test_out_where_and_dtype():
    def update(x, y):
        np.multiply(x, 2, out=y, where=x > 0)
        return np.add(x, y, dtype=np.float32), np.sqrt(abs(x), x)

    agree(update, np.arange(-5.0, 6), np.ones(11))
    assert isinstance(agree(update, np.arange(-5.0, 6), np.ones(11, int)), TypeError)


def test_python_ints_take_128_bits_inside_an_expression_and_then_refuse():
    import hotloop

    agree(lambda a, b, m: (a * b + 12345) % m, 2**62 + 1, 2**61 + 3, 2**61 - 1)
    agree(lambda a, b: ((a * b) // -7 >> 70, (a << 40) & 0xFFFFFFFFFFFF, float(a * b)), 2**62 + 1, -(2**61) - 3)
    agree(lambda base, exponent: base**exponent, -3, 39)
    for function in (lambda a: a * a, lambda a: a + a, lambda a: a * a * a % 7, lambda a: a**3, lambda a: -(-a - a)):
        with pytest.raises(OverflowError):
            hotloop.jit(function)(2**62)
