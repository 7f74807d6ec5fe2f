"""An extreme that has the derivative of the mean of the terms that equal it."""

from collections.abc import Callable, Sequence

from hotloop.frontend.arithmetic import is_nan, with_slopes
from hotloop.frontend.builder import current
from hotloop.frontend.control import branch
from hotloop.frontend.numpy.folds import Reader, collapse, fold, reduce_box
from hotloop.frontend.numpy.stages import Index, as_array, tabulate
from hotloop.frontend.values import Array, DType, Element, Value, as_scalar, number
from hotloop.ir import ops
from hotloop.ir.expr import ZERO, Expr, cast, minimum, product
from hotloop.ir.program import identity

# Where the terms would not stay in the cache, each block of a row has its extreme noted, and few are read again.
_BLOCK, _SHORTEST_ROW, _MANY_TERMS = 1024, 256, 2**17
Term = Callable[[Index], Expr]


def sharing_ties(
    op: ops.Op, start: Expr, kind: DType, shape: Index, order: Sequence[int], axes: list[int], read: Reader, keep: bool
) -> Value:
    def over_axes(op: ops.Op, first: Expr, term: Term) -> Array:
        return as_array(reduce_box(op, (first,), kind, outer, order, axes, lambda index: (term(index),), True))

    def over_block(op: ops.Op, block: Index, term: Term) -> Expr:
        begin = block[cut] * _BLOCK

        def shifted(index: Index) -> Element:
            return (term([i + begin if k == cut else i for k, i in enumerate(index)]),)

        part = [minimum(n - begin, _BLOCK) for n in shape]
        return fold(op, (identity(op, zero.type),), [cut], part, [*block], shifted)[0]

    def over_ties(term: Term) -> Array:
        def of_block(block: Index) -> Expr:
            matters = top(block).equals(at(best, block)) | is_nan(at(best, block))
            total = branch(matters, lambda: number(kind.type, over_block(ops.ADD, block, term)), lambda: kind.type(0))
            return as_scalar(total).expr

        return over_axes(ops.ADD, zero, term if tops is None else of_block)

    def at(array: Array, index: Index) -> Expr:
        return array.read([ZERO if k in axes else i for k, i in enumerate(index)])[0]

    def unsloped(index: Index) -> Expr:
        return with_slopes(read(index)[0])

    def top(index: Index) -> Expr:
        return unsloped(index) if tops is None else tops.read(index)[0]

    def share(value: Expr, index: Index) -> Expr:
        """Return a zero that moves with `value` where that is the extreme."""
        return with_slopes(zero, (value, cast(value.equals(at(best, index)), zero.type)))

    def result(index: Index) -> Element:
        count = at(ties, index)
        if start is not identity(op, start.type):
            count += cast(start.equals(at(best, index)), zero.type)
        return (with_slopes(at(best, index), (at(shares, index), 1 / count), (share(start, index), 1 / count)),)

    zero, outer, tops = start.like(0), [*shape], None
    if order and (cut := order[-1]) in axes and _pays_for_blocks(shape[cut], product(shape[k] for k in axes)):
        outer[cut] = (shape[cut] + _BLOCK - 1) // _BLOCK
        tops = tabulate(kind, outer, lambda block: (over_block(op, block, unsloped),), order)
    best = over_axes(op, with_slopes(start), top)
    ties = over_ties(lambda index: cast(read(index)[0].equals(at(best, index)), zero.type))
    shares = over_ties(lambda index: share(read(index)[0], index))
    return collapse(kind, shape, order, axes, keep, result)


def _pays_for_blocks(row: Expr, terms: Expr) -> bool:
    builder = current()
    is_long = not builder.assumptions.device and builder.assumes((row >= _SHORTEST_ROW) & (terms >= _MANY_TERMS))
    return is_long and builder.assumptions.adopts(5)
