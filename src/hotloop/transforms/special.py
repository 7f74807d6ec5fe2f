"""The derivatives of the special functions, as rows for the table in `rules.py`."""

import functools
import math
from collections.abc import Callable, Sequence

from hotloop.frontend import complexes
from hotloop.frontend.arithmetic import rarely
from hotloop.frontend.values import Element
from hotloop.ir import ops
from hotloop.ir.expr import Expr, cast, make, select
from hotloop.ir.types import FLOAT64

Rule = Callable[..., Sequence[Expr]]
_ERF_SCALE = 2 / math.sqrt(math.pi)
# The slopes of erfcx, Dawson's function and wofz are differences that cancel more and more. From here on, a series in
# 1 / (2*z*z) serves. Its coefficients are 1, 1*3, 1*3*5 and so on.
_FAR = 30
_FAR_SERIES = [math.prod(range(1, 2 * k + 2, 2)) for k in range(8)]


def _series(x: Expr, coefficients: Sequence[float]) -> Expr:
    return functools.reduce(lambda total, each: total * x + each, reversed(coefficients[:-1]), x.like(coefficients[-1]))


def _erfcx(x: Expr) -> Expr:
    small = -0.5 / (x * x)
    return (
        rarely(x > _FAR, _series(small, _FAR_SERIES) * small, x * make(ops.ERFCX, x) * math.sqrt(math.pi) - 1)
        * _ERF_SCALE
    )


def _dawson(x: Expr) -> Expr:
    small = 0.5 / (x * x)
    return rarely(abs(x) > _FAR, -(_series(small, _FAR_SERIES) * small), 1 - x * make(ops.DAWSN, x) * 2)


def _wofz(x: Expr, y: Expr) -> Element:
    p, q = complexes.multiply((x, y), (make(ops.WOFZ_REAL, x, y), make(ops.WOFZ_IMAGINARY, x, y)))
    inverse = tuple(part / complexes.absolute((x, y)) / complexes.absolute((x, y)) for part in (x, -y))
    small, total = tuple(part * 0.5 for part in complexes.multiply(inverse, inverse)), complexes.like((x, y), 0)
    for coefficient in reversed(_FAR_SERIES):
        total = complexes.multiply((total[0] + coefficient, total[1]), small)
    # Below the real axis, the series misses a term in exp(-z*z).
    far = select(y > 0, x * x + y * y, (x - y) * (x + y)) > _FAR**2
    return rarely(far, total[1] * _ERF_SCALE, p * -2), rarely(far, total[0] * -_ERF_SCALE, _ERF_SCALE - q * 2)


def _gaussian(x: Expr, y: Expr, scale: float) -> Element:
    """Return scale * exp(-z*z)."""
    return complexes.from_polar(make(ops.EXP, (y - x) * (y + x)) * scale, x * y * -2)


def _over_x(op: ops.Op, sign: int, x: Expr) -> Expr:
    """Return J1(x) / x or I1(x) / x. Near zero, a series keeps the higher derivatives right too."""
    terms = [(sign / 4) ** k / (2 * math.factorial(k) * math.factorial(k + 1)) for k in range(9)]
    series = _series(x * x, terms)
    return rarely(abs(x) < 1, series * make(ops.EXP, -abs(x)) if op is ops.I1E else series, make(op, x) / x)


def _sign(x: Expr) -> Expr:
    """At zero this is 1, as the slope of `abs` is."""
    return select(x >= 0, x.like(1), -1)


def _in_float64(slope: Callable[..., Sequence[Expr]]) -> Rule:
    """The functions are computed in float64 anyway, and there the differences have digits to spare."""
    return lambda y, *operands: [cast(each, y.type) for each in slope(*(cast(x, FLOAT64) for x in operands))]


def _holomorphic(real: ops.Op, imaginary: ops.Op, slope: Callable[[Expr, Expr], Element]) -> dict[ops.Op, Rule]:
    """By Cauchy and Riemann's equations."""
    return {
        real: _in_float64(lambda x, y: (slope(x, y)[0], -slope(x, y)[1])),
        imaginary: _in_float64(lambda x, y: slope(x, y)[::-1]),
    }


_REAL: dict[ops.Op, Callable[[Expr], Expr]] = {
    ops.ERFCX: _erfcx,
    ops.DAWSN: _dawson,
    ops.ERFI: lambda x: make(ops.EXP, x * x) * _ERF_SCALE,
    ops.ERFINV: lambda x: make(ops.EXP, make(ops.ERFINV, x) * make(ops.ERFINV, x)) * (1 / _ERF_SCALE),
    ops.GAMMA: lambda x: make(ops.GAMMA, x) * make(ops.DIGAMMA, x),
    ops.GAMMALN: lambda x: make(ops.DIGAMMA, x),
    ops.DIGAMMA: lambda x: make(ops.POLYGAMMA, x, value=1),
    ops.J0: lambda x: -make(ops.J1, x),
    ops.J1: lambda x: make(ops.J0, x) - _over_x(ops.J1, -1, x),
    ops.Y0: lambda x: -make(ops.Y1, x),
    ops.Y1: lambda x: make(ops.Y0, x) - make(ops.Y1, x) / x,
    ops.I0: lambda x: make(ops.I1, x),
    ops.I1: lambda x: make(ops.I0, x) - _over_x(ops.I1, 1, x),
    ops.K0: lambda x: -make(ops.K1, x),
    ops.K1: lambda x: -(make(ops.K0, x) + make(ops.K1, x) / x),
    ops.I0E: lambda x: make(ops.I1E, x) - _sign(x) * make(ops.I0E, x),
    ops.I1E: lambda x: make(ops.I0E, x) - _sign(x) * make(ops.I1E, x) - _over_x(ops.I1E, 1, x),
    ops.K0E: lambda x: make(ops.K0E, x) - make(ops.K1E, x),
    ops.K1E: lambda x: make(ops.K1E, x) - make(ops.K0E, x) - make(ops.K1E, x) / x,
}
SLOPES: dict[ops.Op, Rule] = {
    **{op: _in_float64(lambda x, slope=slope: (slope(x),)) for op, slope in _REAL.items()},
    ops.ERF: lambda y, x: (make(ops.EXP, -(x * x)) * _ERF_SCALE,),
    ops.ERFC: lambda y, x: (make(ops.EXP, -(x * x)) * -_ERF_SCALE,),
    ops.POLYGAMMA: lambda y, x: (make(ops.POLYGAMMA, x, value=y.value + 1),),
    **_holomorphic(ops.WOFZ_REAL, ops.WOFZ_IMAGINARY, _wofz),
    **_holomorphic(ops.ERFI_REAL, ops.ERFI_IMAGINARY, lambda x, y: _gaussian(-y, x, _ERF_SCALE)),
    **_holomorphic(ops.ERFC_REAL, ops.ERFC_IMAGINARY, lambda x, y: _gaussian(x, y, -_ERF_SCALE)),
}
