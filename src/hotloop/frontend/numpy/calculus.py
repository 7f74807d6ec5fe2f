"""Differences, integrals, convolutions and polynomials."""

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import branch, loop
from hotloop.frontend.numpy import joining, reductions, scans, shapes, stages, ufuncs
from hotloop.frontend.numpy.folds import fold
from hotloop.frontend.numpy.stages import Index, allocate, as_array, as_axis, assign, convert
from hotloop.frontend.numpy.ufuncs import apply
from hotloop.frontend.values import Array, Element, Scalar, Value, as_scalar, is_number, static
from hotloop.ir.expr import ONE, TRUE, ZERO, Expr, maximum, minimum

_MOST_UNROLLED, _FEW_TAPS = 32, 8


def _along(array: Array, axis: int, start: int | None, stop: int | None) -> Value:
    return array[(*[slice(None)] * axis, slice(start, stop))]


def diff(a: Value, n: Value = 1, axis: Value = -1, prepend: Value = None, append: Value = None) -> Value:
    count = static(n, "`n`")
    if count == 0:
        return a
    if not 0 < count <= _MOST_UNROLLED:
        refuse(f"`diff` is compiled for orders from 0 to {_MOST_UNROLLED}", "use a loop")
    array = shapes.with_dimensions(a, 1)
    along = as_axis(axis, array.ndim)
    if prepend is not None or append is not None:
        parts = [as_array(each) for each in (prepend, array, append) if each is not None]
        layer = [ONE if k == along else extent for k, extent in enumerate(array.shape)]
        array = joining.concatenate([each if each.ndim else stages.broadcast_to(each, layer) for each in parts], along)
    for _ in range(count):
        ufunc = np.not_equal if array.dtype.kind == "b" else np.subtract
        array = apply(ufunc, _along(array, along, 1, None), _along(array, along, None, -1))
    return array


def gradient(f: Value, *varargs: Value, axis: Value = None, edge_order: Value = 1) -> Value:
    array, order = as_array(f), static(edge_order, "`edge_order`")
    axes = list(range(array.ndim)) if axis is None else shapes.axis_list(axis, array.ndim)
    spacings = [stages.as_number(each) for each in varargs or (1.0,)]
    if len(spacings) not in (1, len(axes)) or order not in (1, 2) or array.dtype.kind == "b":
        refuse("`gradient` is compiled for one even spacing for each axis", "write the differences out")
    array = as_array(array, np.dtype(float)) if array.dtype.kind in "iu" else array
    results = [_slope(array, along, spacings[k % len(spacings)], order) for k, along in enumerate(axes)]
    return results[0] if len(results) == 1 else tuple(results)


def _slope(array: Array, axis: int, spacing: Value, order: int) -> Array:
    message = "Shape of array too small to calculate a numerical gradient"
    current().check(current().settle(array.shape[axis] > order), ValueError, message)
    result, step = allocate(array.dtype, array.shape, array.order), as_scalar(spacing)
    assign(_along(result, axis, 1, -1), (_along(array, axis, 2, None) - _along(array, axis, None, -2)) / (2.0 * step))
    for first, weights in ((0, (-1.5, 2.0, -0.5)), (-order - 1, (0.5, -2.0, 1.5))):
        layers = [_along(array, axis, k, k + 1 or None) for k in range(first, first + order + 1)]
        if order == 1:
            edge = (layers[1] - layers[0]) / step
        else:
            terms = [layer * (as_scalar(weight) / step) for weight, layer in zip(weights, layers, strict=True)]
            edge = terms[0] + terms[1] + terms[2]
        assign(_along(result, axis, -1, None) if first else _along(result, axis, 0, 1), edge)
    return result


def trapezoid(y: Value, x: Value = None, dx: Value = 1.0, axis: Value = -1) -> Value:
    array = as_array(y)
    if not -array.ndim <= static(axis, "`axis`") < array.ndim:
        refuse("this axis is not one of the array's", "check `axis`")
    along, widths = as_axis(axis, array.ndim), dx
    if x is not None:
        points = as_array(x)
        widths = (
            diff(points, axis=axis) if points.ndim != 1 else diff(points)[(..., *[None] * (array.ndim - 1 - along))]
        )
    sums = _along(array, along, 1, None) + _along(array, along, None, -1)
    return reductions.sum(apply(np.multiply, widths, sums) / 2.0, axis)


def _convolution(signal: Array, taps: Array, start: Expr, stop: Expr) -> Array:
    """Return part of the full convolution. The signal is no shorter than the taps."""
    kind = stages.native(np.result_type(signal.dtype, taps.dtype))
    reductions.require_free_order(kind)
    result, multiply = allocate(kind, [stop - start]), ufuncs.formula_of(np.multiply, kind)
    length, reach = signal.size, taps.size - 1

    def stretch(begin: Expr, end: Expr, *, edge: bool) -> None:
        with stages.each(end - begin) as i:
            here = begin + i
            first = maximum(reach - here, 0) if edge else ZERO
            count = (minimum(reach + 1, length + reach - here) if edge else reach + 1) - first

            def term(index: Index) -> Element:
                k = first + index[0]
                return multiply(convert(signal.read([here - reach + k]), kind), convert(taps.read([reach - k]), kind))

            op = reductions.combining_op(np.add, kind)
            result.write([here - start], fold(op, convert((ZERO,), kind), [0], [count], [ZERO], term))

    # Only near the ends do the taps hang over the signal.
    stretch(start, reach, edge=True)
    stretch(reach, length, edge=False)
    stretch(length, stop, edge=True)
    return result


def _without_gaps(vector: Array) -> Array:
    """Each element is read many times, which repays a copy."""
    is_dense = abs(vector.strides[0]) is ONE * vector.dtype.itemsize
    return vector if is_dense or current().assumes(vector.size <= _FEW_TAPS) else stages.copy(vector)


def _convolve(a: Value, v: Value, mode: Value, *, correlating: bool) -> Value:
    x, y = (as_array(each) if correlating else shapes.at_least(each, 1) for each in (a, v))
    if (x.ndim, y.ndim) != (1, 1) or mode not in ("full", "same", "valid"):
        refuse("a convolution is compiled for two vectors, and the modes full, same and valid", "write the mode out")
    current().check(current().settle((x.size > 0) & (y.size > 0)), ValueError, "an array to convolve cannot be empty")
    x, y = (_without_gaps(each) for each in (x, y))
    if correlating:
        y = apply(np.conjugate, y)[::-1] if y.dtype.kind == "c" else y[::-1]

    def of(signal: Array, taps: Array, centre: Expr) -> Array:
        length, reach = signal.size, taps.size - 1
        parts = {"full": (ZERO, length + reach), "same": (centre, centre + length), "valid": (reach, length)}
        return _convolution(signal, taps, *parts[mode])

    return branch(
        current().settle(x.size >= y.size),
        lambda: of(x, y, (y.size - 1) // 2),
        lambda: of(y, x, (x.size - (not correlating)) // 2),
    )


def convolve(a: Value, v: Value, mode: Value = "full") -> Value:
    return _convolve(a, v, mode, correlating=False)


def correlate(a: Value, v: Value, mode: Value = "valid") -> Value:
    return _convolve(a, v, mode, correlating=True)


def polyval(p: Value, x: Value) -> Value:
    coefficients, points = as_array(p), as_array(x)
    kind, count = stages.native(np.result_type(coefficients.dtype, points.dtype)), coefficients.size
    if coefficients.ndim != 1 or not current().relies_on(count > 0):
        refuse("`polyval` is compiled for a vector of coefficients that is not empty", "write Horner's rule out")
    add, multiply = (ufuncs.formula_of(ufunc, kind) for ufunc in (np.add, np.multiply))
    short = (current().known(count) or _MOST_UNROLLED) < _MOST_UNROLLED

    def horner(point: Element) -> Element:
        def step(position: Expr, total: Value) -> tuple[Value, Expr]:
            term = convert(coefficients.read([position]), kind)
            return Scalar(kind.type, add(multiply(as_scalar(total).parts, point), term)), TRUE

        total = kind.type(0)
        for position in range(current().fix(count, "the degree") if short else 0):
            total = step(ONE * position, total)[0]
        return as_scalar(total if short else loop(count, total, step)).parts

    return stages.elementwise(horner, [points], [kind], kind)


def vander(x: Value, N: Value = None, increasing: Value = False) -> Array:
    points = as_array(x)
    if points.ndim != 1:
        current().fail(ValueError("x must be a one-dimensional array or sequence."))
    count, kind = (
        points.size if N is None else shapes.as_shape([N])[0],
        stages.native(np.promote_types(points.dtype, int)),
    )
    is_short = N is not None and current().assumptions.knows(count) and current().assumes(count <= _MOST_UNROLLED)
    count = ONE * current().fix(count, "the number of columns") if is_short else count
    result, multiply = allocate(kind, (points.size, count)), ufuncs.formula_of(np.multiply, kind)
    rising = result if static(increasing, "`increasing`") else result[:, ::-1]
    assign(rising[:, :1], 1)
    with stages.each(points.size) as row:
        point = convert(points.read([row]), kind)

        def step(column: Expr, power: Value) -> tuple[Value, Expr]:
            rising.write([row, column + 1], as_scalar(power).parts)
            return Scalar(kind.type, multiply(as_scalar(power).parts, point)), TRUE

        loop(count - 1, Scalar(kind.type, point), step)
    return result


def unwrap(p: Value, discont: Value = None, axis: Value = -1, *, period: Value = 2 * np.pi) -> Array:
    phases = shapes.with_dimensions(p, 1)
    if phases.dtype.kind != "f" or not is_number(period) or not (discont is None or is_number(discont)):
        refuse("`unwrap` is compiled for floats, with one period", "convert with `astype`")
    along, half = as_axis(axis, phases.ndim), as_scalar(period) / 2
    steps = as_array(diff(phases, axis=along))
    least = as_array(apply(np.remainder, steps + half, period)) - half
    # A step of just half a period keeps its sign.
    least = ufuncs.choose(apply(np.equal, least, -half) & (steps > 0), half, least)
    jumps = ufuncs.choose(abs(steps) < (half if discont is None else discont), 0, least - steps)
    # Newer versions of NumPy lay the axis out innermost.
    is_turned = np.unwrap(np.zeros((2, 2)), axis=0).flags.f_contiguous
    result = stages.copy(phases, as_array(jumps).dtype, sorted(phases.order, key=lambda k: is_turned and k == along))
    assign(_along(result, along, 1, None), _along(phases, along, 1, None) + scans.cumsum(jumps, along))
    return result
