"""The formula of each universal function of `scipy.special`, by its name. SciPy is not imported."""

import math
import sys
from collections.abc import Callable

from hotloop.frontend import complexes, slopes
from hotloop.frontend.arithmetic import is_finite, is_nan, sloped_as, with_slopes
from hotloop.frontend.numpy.formulas import Formula
from hotloop.frontend.values import Element
from hotloop.ir import ops
from hotloop.ir.expr import Expr, make, select


def _times_log(log: ops.Op) -> Formula:
    def formula(x: Expr, y: Expr) -> Expr:
        smooth = x * make(log, select(x.equals(0) & ~is_finite(make(log, y)), 1, y))
        return sloped_as(select(x.equals(0) & ~is_nan(y), 0, x * make(log, y)), smooth)

    return formula


def _logit(p: Expr) -> Expr:
    # Near a half, the logarithm of the odds would lose its digits.
    near, away = (p >= 0.3) & (p <= 0.65), (p - 0.5) * 2
    return select(near, make(ops.ARCTANH, away) * 2, make(ops.LOG, p / (1 - p)))


def _entropy(x: Expr) -> Expr:
    value = select(x < 0, -math.inf, select(x.equals(0), 0, -x * make(ops.LOG, x)))
    return with_slopes(value, (x, -1 - make(ops.LOG, x)))


REAL: dict[str, Formula] = {
    **{op.name: op for op in ops.every_op() if ops.SCIPY in op.homes},
    # SciPy's `digamma` is another name for this.
    "psi": ops.DIGAMMA,
    "expit": slopes.logistic,
    "log_expit": lambda x: select(x < 0, x, -0.0) - make(ops.LOG1P, make(ops.EXP, -abs(x))),
    "logit": _logit,
    "xlogy": _times_log(ops.LOG),
    "xlog1py": _times_log(ops.LOG1P),
    "entr": _entropy,
    "ndtr": lambda x: make(ops.ERFC, x * -math.sqrt(0.5)) * 0.5,
}


def _function(name: str, usual: Callable[[Expr, Expr], Element]) -> complexes.Function:
    def formula(z: Element) -> Element:
        cases = complexes.special_cases(name, getattr(sys.modules["scipy.special"], name), z)
        return complexes.with_special_values(cases, z, usual(*z))

    return formula


def _wofz(x: Expr, y: Expr) -> Element:
    return make(ops.WOFZ_REAL, x, y), make(ops.WOFZ_IMAGINARY, x, y)


def _erfi(x: Expr, y: Expr) -> Element:
    return make(ops.ERFI_REAL, x, y), make(ops.ERFI_IMAGINARY, x, y)


_FINITE: dict[str, Callable[[Expr, Expr], Element]] = {
    "wofz": _wofz,
    "erfcx": lambda x, y: _wofz(-y, x),
    "erfi": _erfi,
    "erf": lambda x, y: _erfi(y, x)[::-1],
    "erfc": lambda x, y: (make(ops.ERFC_REAL, x, y), make(ops.ERFC_IMAGINARY, x, y)),
}
COMPLEX: dict[str, Formula] = {name: _function(name, usual) for name, usual in _FINITE.items()}
