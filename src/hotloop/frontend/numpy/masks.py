"""Visiting the elements that a mask chooses."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from hotloop.frontend.arithmetic import count_bits, trailing_zeros
from hotloop.frontend.builder import current
from hotloop.frontend.control import branch, loop
from hotloop.frontend.numpy import reductions, scans, stages, ufuncs
from hotloop.frontend.numpy.folds import fold
from hotloop.frontend.numpy.shapes import as_numbers, reshape
from hotloop.frontend.numpy.stages import Index, as_array, box, convert, tabulate
from hotloop.frontend.values import Array, Element, Scalar, Value, as_index, as_scalar, number
from hotloop.ir import ops
from hotloop.ir.expr import FALSE, TRUE, ZERO, Expr, cast, constant, maximum, minimum
from hotloop.ir.program import Allocate, Statement, memory_of, surely_apart
from hotloop.ir.summary import WORLD, summarize
from hotloop.ir.types import INDEX, UNSIGNED

_WORD = UNSIGNED[64]
_LONG_MASK = 2**15
# Looking further back would make the time of a trace quadratic.
_MOST_STATEMENTS_BETWEEN = 2000


class Chosen:
    """The nonzero elements of an array, packed into the bits of words so that only they need to be visited."""

    def __init__(self, mask: Array) -> None:
        *outer, length = mask.shape
        short = current().proves(length <= _WORD.bits)

        def word(index: Index) -> Element:
            first = index[-1] * _WORD.bits

            def bit(place: Index) -> Element:
                chosen = convert(mask.read([*index[:-1], first + place[0]]), np.dtype(bool))[0]
                return (cast(chosen, _WORD) << cast(place[0], _WORD),)

            count = length if short else minimum(length - first, _WORD.bits)
            return fold(ops.OR, (constant(0, _WORD),), [0], [count], [ZERO], bit)

        self.words = tabulate(_WORD.dtype, [*outer, (length + _WORD.bits - 1) // _WORD.bits], word)
        self.counts = as_array(ufuncs.apply(np.bitwise_count, self.words))
        self.count = maximum(minimum(as_index(reductions.sum(self.counts, dtype=np.intp)), mask.size), 0)
        builder = current()
        self.has_runs = builder.is_plain and builder.assumes(length >= 4 * _WORD.bits)
        self.is_long = self.has_runs and builder.assumes(mask.size >= _LONG_MASK)

    @functools.cached_property
    def _ends(self) -> Array:
        """Knowing where each word's elements go lets threads share the words."""
        return as_array(reshape(scans.cumsum(self.counts, dtype=np.intp), as_numbers(self.words.shape)))

    def for_each(self, visit: Callable[[Expr, Index], None], *, independent: bool = True) -> None:
        """Call `visit(row, index)`, where `row` counts the elements before in C's order."""

        def in_word(index: Index, filled: Expr) -> Expr:
            (word,), first = self.words.read(index), index[-1] * _WORD.bits
            found = cast(count_bits(word), INDEX)

            def next_bit(k: Expr, rest: Value) -> tuple[Value, Expr]:
                bits = as_scalar(rest).expr
                visit(filled + k, [*index[:-1], first + cast(trailing_zeros(bits), INDEX)])
                return Scalar(np.uint64, (bits & (bits - 1),)), TRUE

            def some() -> None:
                loop(found, Scalar(np.uint64, (word,)), next_bit)

            def whole() -> None:
                with stages.each(constant(_WORD.bits), independent=independent) as k:
                    visit(filled + k, [*index[:-1], first + k])

            branch(found.equals(_WORD.bits) if self.has_runs else FALSE, whole, some)
            return filled + found

        def scan(index: Index, filled: Value) -> Value:
            if len(index) == self.words.ndim:
                return number(int, in_word(index, as_index(filled)))
            return loop(self.words.shape[len(index)], filled, lambda i, filled: (scan([*index, i], filled), TRUE))

        if not (self.is_long and independent):
            scan([], 0)
            return
        ends = self._ends
        with box(self.words.shape) as index:
            in_word(index, cast(ends.read(index)[0], INDEX) - cast(self.counts.read(index)[0], INDEX))


def chosen_by(mask: Array) -> Chosen:
    """Selections by one mask share its count. They are then known to be equally long, and can fuse.

    The caller goes on to visit the elements independently, which emits the rest of what they share.
    """
    builder, key = current(), (mask.dtype, mask.buffer, mask.origin, mask.axes)
    if key in builder.selections and builder.is_plain:
        last, chosen = builder.selections[key]
        # One that was made in another block may not have run, or may be out of date in a loop's next pass.
        recent = builder.statements[-_MOST_STATEMENTS_BETWEEN:]
        place = next((k for k, each in enumerate(recent) if each is last), None)
        if (
            place is not None
            and _is_kept(memory_of(mask.buffer), recent[place + 1 :])
            and builder.assumptions.adopts(3)
        ):
            return chosen
    chosen = Chosen(mask)
    builder.selections[key] = builder.statements[-1], chosen
    return chosen


def _is_kept(memory: Expr, statements: Sequence[Statement]) -> bool:
    newer = {each.memory for each in statements if isinstance(each, Allocate)}
    written = {x for each in statements for x in summarize(each).written} - newer
    return WORLD not in written and all(surely_apart(memory, each) for each in written)
