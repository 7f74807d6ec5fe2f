"""Universal functions. NumPy itself chooses the dtypes; the tables give each one's formula."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend import arithmetic, numbers
from hotloop.frontend.arithmetic import is_finite, is_infinite, is_nan
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import loop
from hotloop.frontend.numpy.stages import (
    Operand,
    as_dtype,
    as_operand,
    assign,
    broadcast_shapes,
    convert,
    elementwise,
    native,
    pick,
    require_same_shape,
    require_writeable,
    shape_of,
)
from hotloop.frontend.values import WRAP_IN_PYTHON, Array, DType, Element, Scalar, Value, as_scalar, number
from hotloop.ir import ops
from hotloop.ir.expr import FALSE, TRUE, UNBOUNDED, Expr, all_of, any_of, cast, make, maximum, minimum, select
from hotloop.ir.types import BOOL, INT128, SIGNED

Formula = Callable[..., Any]


def _op(op: ops.Op, for_booleans: ops.Op | None = None) -> Formula:
    return lambda *xs: make(for_booleans if for_booleans and xs[0].type is BOOL else op, *xs)


def _for_floats(formula: Formula, otherwise: Formula = lambda x: x) -> Formula:
    return lambda *xs: (formula if xs[0].type.is_float else otherwise)(*xs)


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    current().check(exponent >= 0, ValueError, "Integers to negative integer powers are not allowed.")
    kind = base.type.dtype.type

    def step(_: Expr, state: Value) -> tuple[Value, Expr]:
        result, square, rest = (as_scalar(each).expr for each in state)
        following = select((rest & 1).equals(1), result * square, result), square * square, rest >> 1
        return tuple(number(kind, each) for each in following), rest > 1

    state, more = tuple(number(kind, each) for each in (base.like(1), base, exponent)), TRUE
    while exponent.is_constant and more is TRUE:
        state, more = step(exponent, state)
    return as_scalar((state if exponent.is_constant else loop(UNBOUNDED, state, step))[0]).expr


def _truncated_remainder(a: Expr, b: Expr) -> Expr:
    rest = a % b
    return select(rest.differs(0) & ((a < 0) ^ (b < 0)), rest - b, rest)


def _log_of_sum(exp: ops.Op, scale: float, doubling: float) -> Formula:
    def formula(a: Expr, b: Expr) -> Expr:
        gain = make(ops.LOG1P, make(exp, -abs(a - b))) * scale
        return select(a.equals(b), a + doubling, maximum(a, b) + gain)

    return formula


def _truth(x: Expr) -> Expr:
    return convert((x,), np.dtype(bool))[0]


def _degrees(x: Expr) -> Expr:
    return x * (x.like(180) / math.pi)


def _radians(x: Expr) -> Expr:
    return x * (x.like(math.pi) / 180)


_ELEMENTARY = (
    ops.EXP, ops.EXP2, ops.EXPM1, ops.LOG, ops.LOG2, ops.LOG10, ops.LOG1P, ops.SIN, ops.COS, ops.TAN, ops.ARCSIN,
    ops.ARCCOS, ops.ARCTAN, ops.ARCTAN2, ops.SINH, ops.COSH, ops.TANH, ops.ARCSINH, ops.ARCCOSH, ops.ARCTANH,
    ops.HYPOT, ops.CBRT, ops.SQRT, ops.COPYSIGN, ops.ERF, ops.ERFC, ops.SUBTRACT, ops.DIVIDE,
)  # fmt: skip
COMPARISONS = {
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
    "equal": operator.eq, "not_equal": operator.ne,
}  # fmt: skip
# By the ufunc's name, so that SciPy's can be listed without importing it.
REAL: dict[str, Formula] = {
    **{op.name: _op(op) for op in _ELEMENTARY},
    **{op.name: _for_floats(_op(op)) for op in (ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT)},
    **{name: numbers.COMPARISONS[function] for name, function in COMPARISONS.items()},
    "add": _op(ops.ADD, ops.OR),
    "multiply": _op(ops.MULTIPLY, ops.AND),
    "minimum": _op(ops.MINIMUM, ops.AND),
    "maximum": _op(ops.MAXIMUM, ops.OR),
    "fmin": lambda a, b: select((a <= b) | is_nan(b), a, b),
    "fmax": lambda a, b: select((a >= b) | is_nan(b), a, b),
    "floor_divide": arithmetic.floor_divide,
    "remainder": arithmetic.remainder,
    "fmod": _for_floats(_op(ops.FMOD), _truncated_remainder),
    "power": _for_floats(arithmetic.float_power, _integer_power),
    "float_power": arithmetic.float_power,
    "negative": operator.neg,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "absolute": lambda x: abs(x) if x.type.kind in "if" else x,
    "fabs": abs,
    "square": lambda x: x * x,
    "reciprocal": _for_floats(lambda x: 1 / x, lambda x: select(x.equals(1) | (x.equals(-1) & (x < 0)), x, 0)),
    "sign": lambda x: select(x > 0, x.like(1), select(x < 0, x.like(-1), select(x.equals(0), x.like(0), x))),
    "signbit": lambda x: make(ops.BITCAST, x, type=SIGNED[x.type.bits]) < 0,
    "heaviside": lambda x, middle: select(x.equals(0), middle, select(x < 0, x.like(0), select(x > 0, x.like(1), x))),
    "isnan": is_nan,
    "isinf": _for_floats(is_infinite, lambda _: FALSE),
    "isfinite": _for_floats(is_finite, lambda _: TRUE),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "logical_and": lambda a, b: _truth(a) & _truth(b),
    "logical_or": lambda a, b: _truth(a) | _truth(b),
    "logical_xor": lambda a, b: _truth(a) ^ _truth(b),
    "logical_not": lambda x: ~_truth(x),
    "logaddexp": _log_of_sum(ops.EXP, 1, math.log(2)),
    "logaddexp2": _log_of_sum(ops.EXP2, 1 / math.log(2), 1),
    "degrees": _degrees,
    "rad2deg": _degrees,
    "radians": _radians,
    "deg2rad": _radians,
    "expit": lambda x: 1 / (1 + make(ops.EXP, -x)),
}


def _complex_power(z: Element, exponent: Element) -> Element:
    real, imaginary = exponent
    if not (real.is_constant and imaginary.is_constant) or imaginary.value or real.value % 1 or abs(real.value) >= 100:
        refuse("a complex number can only be raised to a constant whole power", "use `np.exp`, `np.log` or `np.sqrt`")
    return arithmetic.complex_whole_power(z, int(real.value))


def _complex_log(z: Element) -> Element:
    large, small = maximum(abs(z[0]), abs(z[1])), minimum(abs(z[0]), abs(z[1]))
    size = arithmetic.complex_absolute(z)
    # Near the unit circle the logarithm of the rounded size would lose its digits.
    near = make(ops.LOG1P, (large - 1) * (large + 1) + small * small) * 0.5
    halved = make(ops.LOG, arithmetic.complex_absolute((z[0] * 0.5, z[1] * 0.5))) + math.log(2)
    far = select(is_infinite(size), halved, make(ops.LOG, size))
    return select((size > 0.7) & (size < 1.7), near, far), make(ops.ARCTAN2, z[1], z[0])


COMPLEX: dict[str, Formula] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: (a[0] - b[0], a[1] - b[1]),
    "multiply": arithmetic.complex_multiply,
    "divide": arithmetic.complex_divide,
    "power": _complex_power,
    "square": lambda z: arithmetic.complex_multiply(z, z),
    "reciprocal": lambda z: arithmetic.complex_whole_power(z, -1),
    "negative": lambda z: (-z[0], -z[1]),
    "positive": lambda z: z,
    "conjugate": lambda z: (z[0], -z[1]),
    "absolute": lambda z: (arithmetic.complex_absolute(z),),
    "sqrt": arithmetic.complex_sqrt,
    "exp": arithmetic.complex_exp,
    "log": _complex_log,
    "equal": lambda a, b: (all_of(map(Expr.equals, a, b)),),
    "not_equal": lambda a, b: (any_of(map(Expr.differs, a, b)),),
    "isnan": lambda z: (any_of(map(is_nan, z)),),
    "isinf": lambda z: (any_of(map(is_infinite, z)),),
    "isfinite": lambda z: (all_of(map(is_finite, z)),),
}


def formula_of(ufunc: np.ufunc, dtype: DType) -> Callable[..., Element]:
    """Return the function that computes one element of `ufunc` from elements of `dtype`."""
    formula = (COMPLEX if dtype.kind == "c" else REAL).get(ufunc.__name__)
    if formula is None:
        refuse(f"`{ufunc.__name__}` is not supported for {dtype}", WRAP_IN_PYTHON)
    return formula if dtype.kind == "c" else lambda *elements: (formula(*(each[0] for each in elements)),)


def resolve(
    ufunc: np.ufunc, operands: list[Operand], out: DType | None = None, dtype: DType | None = None
) -> list[DType]:
    """Return the dtypes of the inner loop that NumPy picks: one for each operand, then the result's."""
    kinds: list[Any] = [
        x.kind if isinstance(x, Scalar) and x.kind in (int, float, complex) else native(x.dtype) for x in operands
    ]
    if all(isinstance(kind, type) for kind in kinds):
        kinds = [np.dtype(kind) for kind in kinds]
    try:
        return list(ufunc.resolve_dtypes((*kinds, out), signature=(*[None] * len(kinds), dtype)))
    except TypeError as error:
        current().fail(TypeError(str(error)))


def apply(ufunc: np.ufunc, *arguments: Value, out: Value = None, dtype: Value = None, where: Value = True) -> Value:
    if ufunc.nout != 1 or ufunc.signature:
        refuse(f"`{ufunc.__name__}` is not supported", WRAP_IN_PYTHON)
    if len(arguments) == ufunc.nin + 1:
        *arguments, out = arguments  # type: ignore[assignment]
    if len(arguments) != ufunc.nin:
        current().fail(TypeError(f"{ufunc.__name__}() takes {ufunc.nin} arguments but {len(arguments)} were given"))
    out = out[0] if isinstance(out, tuple) else out
    if out is not None and not isinstance(out, Array):
        current().fail(TypeError("return arrays must be of ArrayType"))
    operands = [as_operand(argument) for argument in arguments]
    *dtypes, result = resolve(
        ufunc, operands, None if out is None else out.dtype, None if dtype is None else as_dtype(dtype)
    )
    if out is not None:
        require_writeable(out)
        shape = broadcast_shapes(out.shape, *map(shape_of, operands))
        require_same_shape(shape, out.shape, "non-broadcastable output operand")
    value = _compute(ufunc, operands, dtypes, result)
    if out is None:
        return value
    if not isinstance(value, Array):
        value = Scalar(out.dtype.type, convert(as_scalar(value).parts, out.dtype))
    assign(out, value if where is True else choose(where, value, out, out.dtype))
    return out


def _compute(ufunc: np.ufunc, operands: list[Operand], dtypes: list[DType], result: DType) -> Value:
    formula = formula_of(ufunc, dtypes[0])
    if ufunc.__name__ in COMPARISONS and {dtype.kind for dtype in dtypes} <= set("iu"):
        return _compare_integers(formula, operands, dtypes)
    if ufunc is np.power and result.kind == "f" and shape_of(operands[0]):
        # NumPy takes the square root for this exponent, which differs from a power at -0 and -inf.
        exponent = operands[1]
        if isinstance(exponent, Scalar) and exponent.expr.is_constant and exponent.expr.value == 0.5:
            return elementwise(formula_of(np.sqrt, result), operands[:1], [result], result)
    return elementwise(formula, operands, dtypes, result)


def _compare_integers(formula: Formula, operands: list[Operand], dtypes: list[DType]) -> Value:
    """Compare exactly, even where a Python int or the other side's sign does not fit the dtype."""
    boolean = np.dtype(bool)
    for side, weak in enumerate(operands):
        if isinstance(weak, Scalar) and weak.kind is int:
            limits, value = np.iinfo(dtypes[side]), numbers.exact(weak)
            inside = (value >= limits.min) & (value <= limits.max)
            beyond = formula(*[(value,), (value.like(0),)][:: 1 - 2 * side])[0]
            operands = list(operands)
            operands[side] = Scalar(dtypes[side].type, convert(weak.parts, dtypes[side]))
            return elementwise(lambda *pair: (select(inside, formula(*pair)[0], beyond),), operands, dtypes, boolean)  # noqa: B023
    if dtypes[0] != dtypes[1]:
        return elementwise(lambda *pair: formula(*((cast(x[0], INT128),) for x in pair)), operands, dtypes, boolean)
    return elementwise(formula, operands, dtypes, boolean)


def promoted(*operands: Operand) -> DType:
    return np.result_type(*(x.kind(0) if isinstance(x, Scalar) and x.is_python else x.dtype for x in operands))


def converted(value: Value, dtype: DType) -> Value:
    """Return a number or an array as `astype` would give it."""
    operand = as_operand(value)
    return (
        value if operand.dtype == dtype else elementwise(lambda x: convert(x, dtype), [operand], [operand.dtype], dtype)
    )


def choose(condition: Value, a: Value, b: Value, dtype: DType | None = None) -> Value:
    """Do `np.where`, which casts a Python int without checking that it fits."""
    sides = [as_operand(a), as_operand(b)]
    dtype = native(promoted(*sides) if dtype is None else dtype)
    sides = [Scalar(dtype.type, convert(x.parts, dtype)) if isinstance(x, Scalar) else x for x in sides]
    return elementwise(
        lambda test, x, y: pick(test[0], x, y),
        [as_operand(condition), *sides],
        [np.dtype(bool), dtype, dtype],
        dtype,
    )


def clip(
    a: Value, a_min: Value = None, a_max: Value = None, out: Value = None, *, min: Value = None, max: Value = None
) -> Value:
    operand = as_operand(a)
    limits = {ops.MAXIMUM: min if a_min is None else a_min, ops.MINIMUM: max if a_max is None else a_max}
    bounds = {op: as_operand(limit) for op, limit in limits.items() if limit is not None}
    dtype = native(promoted(Scalar(operand.dtype.type, ()), *bounds.values()))
    if dtype.kind not in "iuf":
        refuse(f"`clip` is not supported for {dtype}", "convert the array with `astype` first")
    for op, bound in bounds.items():
        if isinstance(bound, Scalar) and bound.kind is int and dtype.kind in "iu":
            # A bound beyond the dtype's range on its own side clips nothing, and is no error.
            limit = np.iinfo(dtype).min if op is ops.MAXIMUM else np.iinfo(dtype).max
            if abs(limit) < 2**63 - 1:
                bounds[op] = Scalar(int, (make(op, bound.expr, bound.expr.like(limit)),))

    def formula(x: Element, *edges: Element) -> Element:
        value = x[0]
        for op, (edge,) in zip(bounds, edges, strict=True):
            value = make(op, edge, value)
        return (value,)

    result = elementwise(formula, [operand, *bounds.values()], [dtype] * (len(bounds) + 1), dtype)
    return result if out is None else apply(np.positive, result, out=out)
