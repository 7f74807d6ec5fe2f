"""The loops that combine terms by one op, in any order."""

from collections.abc import Callable, Sequence

from hotloop.frontend.builder import current
from hotloop.frontend.numpy.stages import Index, box, tabulate
from hotloop.frontend.values import Axis, DType, Element, Value, number
from hotloop.ir import ops
from hotloop.ir.expr import ONE, ZERO, Expr, Var, make
from hotloop.ir.program import Block, Carry, Loop, counter, identity

# Up to this many totals stay in registers.
SHORT_ROW = 8
Reader = Callable[[Index], Element]


def fold(
    op: ops.Op,
    start: Element,
    axes: Sequence[int],
    shape: Index,
    index: list[Expr],
    read: Reader,
    *,
    pairwise: bool = True,
    usual: int = 0,
) -> Element:
    """Combine the elements along `axes` into `start`, in loops that may be reordered.

    `usual` is about how long they are, for extents that scheduling would take to be short.
    """
    if not axes:
        return tuple(make(op, a, b) for a, b in zip(start, read(index), strict=True))
    builder, count = current(), shape[axes[0]]
    index[axes[0]] = position = counter("k", count)
    carries = tuple(Carry(Var("total", x.type), x, Var("total", x.type), op, pairwise and op is ops.ADD) for x in start)
    with builder.nested(loop=True) as statements:
        terms = (
            fold(
                op,
                tuple(identity(op, x.type) for x in start),
                axes[1:],
                shape,
                index,
                read,
                pairwise=pairwise,
                usual=usual,
            )
            if axes[1:]
            else read(index)
        )
    yields = tuple(make(op, carry.variable, term) for carry, term in zip(carries, terms, strict=True))
    body = Block(tuple(statements), yields)
    builder.emit(
        Loop(builder.at, position, count, body, carries, independent=True, usual=0 if count.is_constant else usual)
    )
    return tuple(carry.result for carry in carries)


def collapse(kind: DType, shape: Index, order: Sequence[int], axes: Sequence[int], keep: bool, total: Reader) -> Value:
    """Return `total` at each index that is zero along `axes`."""
    shown = [k for k in range(len(shape)) if keep or k not in axes]

    def element(index: Index) -> Element:
        return total([index[shown.index(k)] if k in shown else ZERO for k in range(len(shape))])

    if not shown:
        return number(kind.type, *element(()))
    extents = [ONE if k in axes else shape[k] for k in shown]
    return tabulate(kind, extents, element, [shown.index(k) for k in order if k in shown])


def reduce_box(
    op: ops.Op,
    start: Element,
    kind: DType,
    shape: Index,
    order: Sequence[int],
    axes: Sequence[int],
    read: Reader,
    keep: bool = False,
    *,
    usual: int = 0,
) -> Value:
    """Combine what `read` gives along `axes` of a box. `order` is that of the loops, and of the result in memory."""
    inner = [axis for axis in order if axis in axes]
    after = order[order.index(inner[-1]) + 1 :] if inner else ()
    if all(shape[each].is_constant and shape[each].value <= SHORT_ROW for each in after):
        # NumPy sums pairwise only along the innermost axis. Float32 gains too much from it to go without.
        pairwise = all(shape[each] is ONE for each in after) or kind.char not in "dD"
        return collapse(
            kind,
            shape,
            order,
            axes,
            keep,
            lambda index: fold(op, start, inner, shape, [*index], read, pairwise=pairwise, usual=usual),
        )
    # The innermost axis is kept, so whole rows are combined, in the order that they lie in memory.
    result = collapse(kind, shape, order, axes, keep, lambda _: start)
    kept = iter(axis for k, axis in enumerate(result.axes) if not keep or k not in axes)
    target = result.view([Axis(extent) if k in axes else next(kept) for k, extent in enumerate(shape)])
    with box(shape, order) as index:
        target.write(index, read(index), op)
    return result
