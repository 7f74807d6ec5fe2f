"""`np.pad`, as one stage that reads each element from where the mode puts it."""

from collections.abc import Callable

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.complexes import pick
from hotloop.frontend.control import branch
from hotloop.frontend.numpy import shapes, stages
from hotloop.frontend.numpy.stages import Index, as_array
from hotloop.frontend.values import Array, Element, Scalar, Value, alternatives_of, as_index, as_scalar, is_integer
from hotloop.ir.expr import Expr, all_of, maximum, minimum, select


def _periodic(position: Expr, period: Expr, near: bool) -> Expr:
    if near:
        return select(position < 0, position + period, select(position < period, position, position - period))
    return position % maximum(period, 1)


def _mirrored(position: Expr, extent: Expr, near: bool, repeat: int) -> Expr:
    """With a `repeat` of 1, the element at the edge is mirrored too."""
    period = (extent - 1 + repeat) * 2
    position = maximum(position, -position - repeat) if near else _periodic(position, period, near)
    return minimum(position, period - repeat - position)


# Each takes a position that may lie outside an axis, its extent, and whether it is less than one extent outside.
_SOURCES: dict[str, Callable[[Expr, Expr, bool], Expr]] = {
    "edge": lambda position, extent, _: minimum(maximum(position, 0), extent - 1),
    "wrap": _periodic,
    "reflect": lambda position, extent, near: _mirrored(position, extent, near, 0),
    "symmetric": lambda position, extent, near: _mirrored(position, extent, near, 1),
}


def _pairs(value: Value, ndim: int) -> list[list[Value]]:
    """Return a number for before and one for after each axis, broadcast from what the user gave."""
    numbers: list[Value] = []

    def places(item: Value) -> Value:
        if isinstance(item, tuple | list) or (isinstance(item, Array) and item.ndim):
            return [places(each) for each in shapes.items_of(item)]
        numbers.append(item[()] if isinstance(item, Array) else item)
        return len(numbers) - 1

    nested = places(value)
    try:
        table = np.broadcast_to(nested, (ndim, 2))
    except ValueError as error:
        current().fail(error)
    return [[numbers[place] for place in row] for row in table.tolist()]


def pad(array: Value, pad_width: Value, mode: Value = "constant", **options: Value) -> Array:
    source, builder = as_array(array), current()
    known = isinstance(mode, str) and (mode in _SOURCES or mode == "constant")
    if not known or options.keys() - {"constant_values"} or (options and mode != "constant"):
        refuse("this mode or option of `pad` is not compiled", "use constant, edge, reflect, symmetric or wrap")
    if isinstance(pad_width, dict):
        refuse("`pad` is not compiled for a dict of widths", "give a pair for each axis")
    if not source.ndim:
        return stages.copy(source)
    pairs = _pairs(pad_width, source.ndim)
    given = [each for pair in pairs for width in pair for _, each in alternatives_of(width)]
    if not all(map(is_integer, given)) or np.result_type(*(as_scalar(each).dtype for each in given)).kind != "i":
        builder.fail(TypeError("`pad_width` must be of integral type."))
    widths = [(as_index(before), as_index(after)) for before, after in pairs]
    valid = all_of(width >= 0 for pair in widths for width in pair if not builder.assumes(width >= 0))
    builder.check(valid, ValueError, "index can't contain negative values")
    for width in (width for pair in widths for width in pair):
        stages.require_countable([width], max(source.dtype.itemsize, 4))
    shape = [before + extent + after for (before, after), extent in zip(widths, source.shape, strict=True)]
    if mode == "constant":
        element = _with_constants(source, widths, options.get("constant_values", 0))
    else:
        element = _with_own_elements(source, widths, _SOURCES[mode])
    return stages.tabulate(source.dtype, shape, element, shapes.order_of("A", source.ndim, source))


def _with_constants(source: Array, widths: list[tuple[Expr, Expr]], values: Value) -> Callable[[Index], Element]:
    pairs = [[as_scalar(stages.as_number(each)) for each in pair] for pair in _pairs(values, source.ndim)]
    # NumPy makes one array of the values, and stores its elements.
    common = np.result_type(*(each.dtype for pair in pairs for each in pair))
    fills = [
        [stages.adopt(Scalar(common.type, stages.convert(each.parts, common)), source.dtype) for each in pair]
        for pair in pairs
    ]

    def element(index: Index) -> Element:
        positions = [i - before for i, (before, _) in zip(index, widths, strict=True)]
        fill, inside = fills[0][0], []
        for i, extent, (before, after) in zip(positions, source.shape, fills, strict=True):
            fill = pick(i < 0, before, pick(i < extent, fill, after))
            inside += [test for test in (i >= 0, i < extent) if not current().proves(test)]
        kind = source.dtype.type
        value = branch(all_of(inside), lambda: Scalar(kind, source.read(positions)), lambda: Scalar(kind, fill))
        return as_scalar(value).parts

    return element


def _with_own_elements(
    source: Array, widths: list[tuple[Expr, Expr]], locate: Callable[[Expr, Expr, bool], Expr]
) -> Callable[[Index], Element]:
    builder, near = current(), []
    for axis, (extent, (before, after)) in enumerate(zip(source.shape, widths, strict=True)):
        if not builder.assumes(extent > 0):
            message = f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'"
            builder.check((extent > 0) | (before + after).equals(0), ValueError, message)
        near.append(locate is _SOURCES["edge"] or builder.assumes((before < extent) & (after < extent)))

    def element(index: Index) -> Element:
        axes = zip(index, widths, source.shape, near, strict=True)
        return source.read(
            [
                i if (a + b).is_constant and not (a + b).value else locate(i - a, n, close)
                for i, (a, b), n, close in axes
            ]
        )

    return element
