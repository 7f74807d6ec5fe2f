"""`newton`: a loop for each element, and the derivative that the implicit function theorem gives its root."""

from collections.abc import Sequence

import numpy as np

from hotloop.frontend.arithmetic import is_finite, sloped_as, with_slopes
from hotloop.frontend.builder import current
from hotloop.frontend.control import loop
from hotloop.frontend.numbers import as_float
from hotloop.frontend.numpy import stages
from hotloop.frontend.values import Array, Native, Scalar, Value, as_index, as_scalar, number, type_name
from hotloop.ir.expr import Expr, all_of, cast, select
from hotloop.ir.types import FLOAT64
from hotloop.transforms import leaves
from hotloop.transforms.batching import stacked
from hotloop.transforms.derivatives import jvp


def newton(fun: Value, settings: Value, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
    start, *rest = map(leaves.settled, arguments)
    start = stages.as_operand(start)
    operands = [start, *(each for each in rest if isinstance(each, Array))]
    typed = [each.dtype for each in operands if not getattr(each, "is_python", False) and each.dtype.kind in "fc"]
    dtype = stages.native(np.result_type(*typed, start.dtype.type(0).item() + 0.0))
    rtol, atol, most = settings
    rtol = np.finfo(dtype).eps.item() ** (2 / 3) if rtol is None else rtol
    current().check((as_float(rtol) >= 0) & (as_float(atol) >= 0), ValueError, "rtol and atol must not be negative")
    shape = stages.broadcast_shapes(*map(stages.shape_of, operands))

    def along(values: Sequence[Value], extents: Sequence[Expr]) -> Value:
        if extents:
            return stacked(
                extents[0], lambda k: along([x[k] if isinstance(x, Array) else x for x in values], extents[1:])
            )
        first, *others = (x[()] if isinstance(x, Array) else x for x in values)
        function = Native(lambda x: current().caller.call(fun, [x, *others], {}))
        return _solve(function, Scalar(dtype.type, stages.convert(as_scalar(first).parts, dtype)), rtol, atol, most)

    return along([stages.broadcast_to(x, shape) if isinstance(x, Array) else x for x in (start, *rest)], shape)


def _constant(x: Scalar) -> Scalar:
    return Scalar(x.kind, tuple(map(with_slopes, x.parts)))


def _step(function: Native, x: Scalar) -> tuple[Scalar, Scalar]:
    """Return the function's value and its slope."""
    pair = jvp(function, (False,), ((x,), (x.kind(1),)), {})
    if not all(leaves.is_inexact(each) and not getattr(each, "ndim", 0) for each in pair):
        current().fail(TypeError(f"newton needs a function that gives one float, not this {type_name(pair[0])}"))
    value, slope = (as_scalar(stages.as_number(each)) for each in pair)
    if len(value.parts) > len(x.parts):
        current().fail(TypeError("newton needs a complex x0 for a function that gives complex numbers"))
    return Scalar(x.kind, stages.convert(value.parts, x.dtype)), Scalar(x.kind, stages.convert(slope.parts, x.dtype))


def _size(x: Value) -> Expr:
    return cast(as_scalar(abs(x)).expr, FLOAT64)


def _solve(function: Native, start: Scalar, rtol: Value, atol: Value, most: Value) -> Value:
    def iterate(position: Expr, state: Value) -> tuple[Value, Expr]:
        x = as_scalar(state[0])
        value, slope = _step(function, x)
        change, exact = as_scalar(value / slope), all_of(part.equals(0) for part in value.parts)
        moved = as_scalar(x - change)
        usable = all_of(map(is_finite, (*moved.parts, *slope.parts)))
        converged = exact | usable & (_size(change) <= as_float(atol) + as_float(rtol) * _size(moved))
        following = Scalar(
            x.kind, tuple(select(usable, new, old) for new, old in zip(moved.parts, x.parts, strict=True))
        )
        return (following, number(np.bool_, converged), number(int, position + 1)), usable & ~converged

    found, converged, steps = loop(as_index(most), (start, np.False_, 0), iterate)
    smooth = root = _constant(as_scalar(found))
    # A step from the root changes nothing, but doubles the number of derivatives that are right.
    for _ in range(current().differentiating.bit_length()):
        value, slope = _step(function, smooth)
        smooth = as_scalar(smooth - value / (_constant(slope) if current().differentiating == 1 else slope))
    return Scalar(root.kind, tuple(map(sloped_as, root.parts, smooth.parts))), converged, steps
