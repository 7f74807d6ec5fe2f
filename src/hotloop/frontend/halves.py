"""float16. As in NumPy, a value is widened to float32 for each operation, and rounded again after it."""

import math
from collections.abc import Iterable

import numpy as np

from hotloop.frontend.builder import current
from hotloop.ir import ops
from hotloop.ir.expr import Expr, cast, make, maximum, minimum, select
from hotloop.ir.types import FLOAT32, FLOAT64, UNSIGNED

STORED = UNSIGNED[16]
_BITS = UNSIGNED[32]
# The difference between the exponent biases of float32 and float16.
_REBIAS = 2.0**112


def is_half(dtype: np.dtype[np.generic]) -> bool:
    return dtype.char == "e"


def are_totalled(dtypes: Iterable[np.dtype[np.generic]]) -> bool:
    """Whether float16 is among these, and its reductions and contractions are to be compiled."""
    builder = current()
    return (
        any(map(is_half, dtypes))
        and builder.is_plain
        and not builder.assumptions.strict
        and builder.assumptions.adopts(4)
    )


def known(value: Expr, stored: Expr | None = None) -> Expr:
    """Note that a float32 holds a float16 exactly."""
    current().halves.setdefault(value, stored)
    return value


def rounded(value: Expr) -> Expr:
    """Return the nearest float16, as a float32. A float64 is rounded only once."""
    if value in current().halves:
        return value
    x = value if value.type.is_float else cast(value, FLOAT32 if value.type.bits <= 16 else FLOAT64)
    bits, digits = UNSIGNED[x.type.bits], np.finfo(x.type.dtype).nmant
    bias = np.finfo(x.type.dtype).maxexp - 1
    exponent = make(ops.BITCAST, abs(x), type=bits) >> digits
    # The exponent of the last place that a float16 of this size has.
    last = minimum(maximum(exponent, bias - 14), bias + 16) - 10
    unit, inverse = (make(ops.BITCAST, each << digits, type=x.type) for each in (last, 2 * bias - last))
    nearest = make(ops.RINT, x * inverse) * unit
    return known(cast(select(abs(nearest) > 65504, x * math.inf, nearest), FLOAT32))


def rounded_in_chain(value: Expr) -> Expr:
    """Like `rounded`, for a float32 that the next step waits for. This way is shorter from end to end."""
    size, spread = abs(value), make(ops.ROUNDED, value * (2.0**13 + 1))
    # Veltkamp's splitting keeps eleven bits. Beside 0.75, a float32 has the last place of a subnormal float16.
    normal, subnormal = spread - make(ops.ROUNDED, spread - value), make(ops.ROUNDED, size + 0.75) - 0.75
    rare = select(size < 1, make(ops.COPYSIGN, subnormal, value), value * math.inf)
    return known(select((size >= 2.0**-14) & (size < 65520), normal, rare))


def from_bits(stored: Expr) -> Expr:
    bits = cast(stored, _BITS)
    size = (bits & 0x7FFF) << 13
    scaled = make(ops.BITCAST, make(ops.BITCAST, size, type=FLOAT32) * _REBIAS, type=_BITS)
    size = select(size >= 0x7C00 << 13, size | 0x7F800000, scaled)
    return known(make(ops.BITCAST, size | (bits & 0x8000) << 16, type=FLOAT32), stored)


def to_bits(value: Expr) -> Expr:
    value = rounded(value)
    if (stored := current().halves[value]) is not None:
        return stored
    size = make(ops.BITCAST, abs(value) * (1 / _REBIAS), type=_BITS) >> 13
    return cast(size & 0x7FFF | make(ops.BITCAST, value, type=_BITS) >> 16 & 0x8000, STORED)
