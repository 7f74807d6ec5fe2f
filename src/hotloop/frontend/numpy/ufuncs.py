"""Calls of universal functions. NumPy itself chooses the dtypes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend import arithmetic, halves, numbers
from hotloop.frontend.arithmetic import is_nan, rarely
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.complexes import pick
from hotloop.frontend.numpy import special_formulas
from hotloop.frontend.numpy.formulas import COMPARISONS, COMPLEX, REAL, Formula
from hotloop.frontend.numpy.stages import (
    Operand,
    as_dtype,
    as_mask,
    as_operand,
    assign,
    broadcast_shapes,
    convert,
    elementwise,
    fail_as_numpy,
    native,
    require_plain_integers,
    require_same_shape,
    require_writeable,
    shape_of,
)
from hotloop.frontend.values import WRAP_IN_PYTHON, Array, DType, Element, Mixed, Scalar, Value, static
from hotloop.ir import ops
from hotloop.ir.expr import TRUE, Expr, cast, make, select
from hotloop.ir.types import INDEX, INT128


def formula_of(ufunc: np.ufunc, dtype: DType, output: int = 0) -> Callable[..., Element]:
    """Return the function that computes one element of an output of `ufunc` from elements of `dtype`."""
    is_numpys = getattr(np, ufunc.__name__, None) is ufunc
    tables = (REAL, COMPLEX) if is_numpys else (special_formulas.REAL, special_formulas.COMPLEX)
    formula = tables[dtype.kind == "c"].get(ufunc.__name__)
    if formula is None or (dtype.char == "e" and ufunc in (np.nextafter, np.spacing)):
        refuse(f"`{ufunc.__name__}` is not supported for {dtype}", WRAP_IN_PYTHON)

    def of_reals(*elements: Element) -> Element:
        # Of two zeros, these give the first of float16, and the second of a wider float.
        is_swapped = halves.is_half(dtype) and ufunc in (np.minimum, np.maximum)
        result = formula(*(each[0] for each in elements[:: -1 if is_swapped else 1]))
        return (result if ufunc.nout == 1 else result[output],)

    return formula if dtype.kind == "c" else of_reals


def step_of(ufunc: np.ufunc, dtype: DType) -> Callable[[Element, Element], Element]:
    """Return the function that takes a running total of `dtype` to the next."""
    formula = formula_of(ufunc, dtype)
    if not halves.is_half(dtype):
        return formula
    if ufunc in (np.minimum, np.maximum):
        # Written as an op, this could be reordered, and find another zero.
        beats = Expr.__lt__ if ufunc is np.minimum else Expr.__gt__
        return lambda a, b: (halves.known(select(beats(b[0], a[0]) | is_nan(b[0]), b[0], a[0])),)
    settle = halves.known if ufunc in (np.fmin, np.fmax) else halves.rounded_in_chain
    return lambda total, term: (settle(formula(total, term)[0]),)


def resolve(
    ufunc: np.ufunc,
    operands: list[Operand],
    outputs: tuple[Value, ...] = (None,),
    dtype: DType | None = None,
    casting: Any = "same_kind",
) -> list[DType]:
    """Return the dtypes of the inner loop that NumPy picks: one for each operand, then one for each result."""
    kinds: list[Any] = [
        x.kind if isinstance(x, Scalar) and x.kind in (int, float, complex) else native(x.dtype) for x in operands
    ]
    if dtype is None and all(isinstance(kind, type) for kind in kinds):
        require_plain_integers(*operands)
        kinds = [np.dtype(kind) for kind in kinds]
    signature = (*[None] * ufunc.nin, *[dtype and native(dtype)] * ufunc.nout)
    kinds += [None if each is None else each.dtype for each in outputs]
    try:
        return list(ufunc.resolve_dtypes(tuple(kinds), signature=signature, casting=casting))
    except (TypeError, ValueError) as error:
        fail_as_numpy(error)


def _outputs(ufunc: np.ufunc, positional: tuple[Value, ...], out: Value) -> tuple[Value, ...]:
    if out is Ellipsis:
        refuse("`out=...` is not supported", "wrap the result in `np.asarray`")
    if out is None:
        out = (*positional, *[None] * (ufunc.nout - len(positional)))
    elif positional or (ufunc.nout > 1 and not isinstance(out, tuple)):
        current().fail(TypeError("`out` must be given once, with one entry for each output"))
    outputs = out if isinstance(out, tuple) else (out,)
    if len(outputs) != ufunc.nout:
        current().fail(ValueError("The 'out' tuple must have exactly one entry per ufunc output"))
    if any(isinstance(each, Mixed) for each in outputs):
        refuse("the type of an entry of `out` depends on the path taken", "give it one type")
    if not all(each is None or isinstance(each, Array) for each in outputs):
        current().fail(TypeError("return arrays must be of ArrayType"))
    return outputs


def apply(
    ufunc: np.ufunc,
    *arguments: Value,
    out: Value = None,
    dtype: Value = None,
    where: Value = True,
    casting: Value = "same_kind",
) -> Value:
    if ufunc.signature:
        refuse(f"`{ufunc.__name__}` is not supported", WRAP_IN_PYTHON)
    if not ufunc.nin <= len(arguments) <= ufunc.nargs:
        current().fail(TypeError(f"{ufunc.__name__}() takes {ufunc.nin} arguments but {len(arguments)} were given"))
    outputs, mask = _outputs(ufunc, arguments[ufunc.nin :], out), as_mask(where)
    operands = [as_operand(argument) for argument in arguments[: ufunc.nin]]
    dtypes = resolve(ufunc, operands, outputs, None if dtype is None else as_dtype(dtype), static(casting, "`casting`"))
    given = [each for each in outputs if each is not None]
    if len(given) < ufunc.nout and (given or where is not True):
        refuse("with `where` or any `out`, every output must be given", "pass an array for each")
    if given:
        shape = broadcast_shapes(*map(shape_of, (*given, *operands, mask)))
        for each in given:
            require_writeable(each)
            require_same_shape(shape, each.shape, "non-broadcastable output operand")
    if where is not True and ufunc is np.power and dtypes[1].kind == "i":
        # A negative exponent is no error where it is masked.
        operands[1] = as_operand(choose(mask, operands[1], False))
    results = [_compute(ufunc, k, operands, dtypes[: ufunc.nin], kind) for k, kind in enumerate(dtypes[ufunc.nin :])]
    for target, value in zip(given, results, strict=False):
        value = converted(value, target.dtype)
        assign(target, value if where is True else choose(mask, value, target, target.dtype))
    return (given or results)[0] if ufunc.nout == 1 else tuple(given or results)


def _compute(ufunc: np.ufunc, output: int, operands: list[Operand], dtypes: list[DType], result: DType) -> Value:
    formula = formula_of(ufunc, dtypes[0], output)
    if ufunc.__name__ in COMPARISONS and {dtype.kind for dtype in dtypes} <= set("iu"):
        return _compare_integers(formula, operands, dtypes)
    if ufunc is np.power and result.kind == "f" and shape_of(operands[0]) and not shape_of(operands[1]):

        def power(x: Element, exponent: Element) -> Element:
            # NumPy takes the square root for this exponent, which differs from a power at -0 and -inf.
            (usual,) = formula(x, exponent)
            return (arithmetic.sloped_as(rarely(exponent[0].equals(0.5), make(ops.SQRT, x[0]), usual), usual),)

        return elementwise(power, operands, dtypes, result)
    return elementwise(formula, operands, dtypes, result)


def raise_array(base: Value, exponent: Value, out: Value = None) -> Value:
    """Do `**` on an array, which has shortcuts for some Python numbers."""
    inexact = isinstance(base, Array) and base.dtype.kind in "fc"
    shortcuts = {(int, 2): np.square, **({(int, -1): np.reciprocal, (float, 0.5): np.sqrt} if inexact else {})}
    if isinstance(base, Array) and base.dtype.kind in "bc" and isinstance(exponent, Scalar):
        # For these dtypes a shortcut changes the dtype or the special values, so a run-time exponent must take it too.
        for kind, value in shortcuts:
            if exponent.kind is kind and current().settle(exponent.expr.equals(value)) is TRUE:
                return apply(shortcuts[kind, value], base, out=out)
    if type(exponent) in (int, float) and (type(exponent), exponent) in shortcuts:
        return apply(shortcuts[type(exponent), exponent], base, out=out)
    return apply(np.power, base, exponent, out=out)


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
            if bound.wide is not None:
                wide = make(op, bound.wide, bound.wide.like(limit))
                bounds[op] = Scalar(int, (cast(wide, INDEX),), wide)
            elif abs(limit) < 2**63 - 1:
                bounds[op] = Scalar(int, (make(op, bound.expr, bound.expr.like(limit)),))

    def formula(x: Element, *edges: Element) -> Element:
        value = x[0]
        for op, (edge,) in zip(bounds, edges, strict=True):
            value = make(op, edge, value)
        return (value,)

    result = elementwise(formula, [operand, *bounds.values()], [dtype] * (len(bounds) + 1), dtype)
    return result if out is None else apply(np.positive, result, out=out)
