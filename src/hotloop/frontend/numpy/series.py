"""The values of `numpy.polynomial`'s series, by Clenshaw's recurrence."""

from collections.abc import Callable

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import loop
from hotloop.frontend.numpy import calculus, reductions, stages
from hotloop.frontend.numpy.stages import as_array, as_operand
from hotloop.frontend.values import Array, Element, Value, as_scalar, number
from hotloop.ir.expr import TRUE, Expr, cast
from hotloop.ir.types import FLOAT64

_FLOAT = np.dtype(float)
# For a point and a degree n, it gives a and b such that P(n) = a P(n - 1) - b P(n - 2).
Recurrence = Callable[[Expr, Expr], tuple[Expr, Expr | int]]


def _coefficients(x: Value, c: Value, least: int) -> Array:
    """Other dtypes are rounded in between. The roundings of float64 differ among NumPy's versions."""
    reductions.require_free_order(_FLOAT)
    given = as_array(c)
    is_double = as_operand(x).dtype == _FLOAT and (given.dtype == _FLOAT or given.dtype.kind in "iu")
    if not (is_double and given.ndim == 1 and current().relies_on(given.size >= least)):
        refuse("a series is compiled for float64, and a vector of coefficients", "convert with `astype`")
    return as_array(given, _FLOAT)


def _series(recurrence: Recurrence, linear: Callable[[Expr], Expr] = lambda x: x) -> Callable[..., Value]:
    """`linear` is the polynomial of degree one."""

    def function(x: Value, c: Value) -> Value:
        terms = _coefficients(x, c, 2)

        def at(point: Element) -> Element:
            def step(k: Expr, state: Value) -> tuple[Value, Expr]:
                (low, high), degree = (as_scalar(each).expr for each in state), terms.size - 1 - k
                a, b = recurrence(point[0], cast(degree, FLOAT64))
                return (number(float, terms.read([degree - 2])[0] - high * b), number(float, low + high * a)), TRUE

            last = tuple(number(float, *terms.read([terms.size - k])) for k in (2, 1))
            low, high = (as_scalar(each).expr for each in loop(terms.size - 2, last, step))
            return (low + high * linear(point[0]),)

        return stages.elementwise(at, [as_operand(x)], [_FLOAT], _FLOAT)

    return function


def polyval(x: Value, c: Value) -> Value:
    terms = _coefficients(x, c, 1)
    return calculus.polyval(terms[::-1], x)


# By their modules under `numpy.polynomial`, and their names there.
FUNCTIONS = {
    ("polynomial", "polyval"): polyval,
    ("chebyshev", "chebval"): _series(lambda x, n: (2 * x, 1)),
    ("legendre", "legval"): _series(lambda x, n: (x * ((2 * n - 1) / n), (n - 1) / n)),
    ("hermite", "hermval"): _series(lambda x, n: (2 * x, 2 * (n - 1)), lambda x: 2 * x),
    ("hermite_e", "hermeval"): _series(lambda x, n: (x, n - 1)),
    ("laguerre", "lagval"): _series(lambda x, n: ((2 * n - 1 - x) / n, (n - 1) / n), lambda x: 1 - x),
}
