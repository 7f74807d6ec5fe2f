"""Functions that are sixteen polynomials, each for its own interval."""

from collections.abc import Sequence
from typing import NamedTuple

from hotloop.ir import ops
from hotloop.ir.expr import Expr, make
from hotloop.ir.math.floats import Pair, bits_of, fma, fraction_bits, ordered_sum, polynomial


class Pieces(NamedTuple):
    """A function from `start` to `end`. Each power of two of `scale * x + shift` is cut into `2**bits` rows.

    A row holds its centre, the value and the slope there in two parts each, and the higher coefficients.
    A zero of the function is made a centre, which keeps the relative error small beside it.
    """

    start: float
    end: float
    scale: float
    shift: float
    bits: int
    rows: tuple[tuple[float, ...], ...]


def row_of(rows: Sequence[tuple[float, ...]], number: Expr, like: Expr) -> list[Expr]:
    """Only the low four bits of `number` count, so not even a NaN can lead outside the table."""
    table = (*rows, *[rows[-1]] * (16 - len(rows)))
    return [make(ops.LOOKUP, number, type=like.type, value=(table, column)) for column in range(len(rows[0]))]


def piecewise(x: Expr, table: Pieces) -> Pair:
    """Outside the table's range the result means nothing."""
    here, first = (
        bits_of(fma(each, table.scale, table.shift)) >> (fraction_bits(x) - table.bits)
        for each in (x, x.like(table.start))
    )
    centre, high, low, slope, *rest = row_of(table.rows, here - first, x)
    offset = x - centre
    head = fma(offset, slope, high)
    return ordered_sum(head, fma(offset, slope, high - head) + fma(offset, polynomial(offset, rest), low))
