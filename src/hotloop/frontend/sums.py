"""Python's `sum`, which from 3.12 on makes up for the rounding errors of its own floats, by Neumaier's method."""

import operator
import sys

from hotloop.frontend.arithmetic import is_finite
from hotloop.frontend.builder import current
from hotloop.frontend.control import distribute
from hotloop.frontend.iteration import iterable_of, run_over
from hotloop.frontend.numbers import as_float
from hotloop.frontend.operators import operate
from hotloop.frontend.values import Value, alternatives_of, as_scalar, narrow, number, python_type
from hotloop.ir.expr import TRUE, Expr, select

# For each type of total, the types of the terms whose errors are kept.
_COMPENSATED: dict[type, tuple[type, ...]] = {}
if sys.version_info >= (3, 14):
    _COMPENSATED = {float: (float, int, bool), complex: (complex, float, int, bool)}
elif sys.version_info >= (3, 12):
    _COMPENSATED = {float: (float,)}
# What the real and the imaginary part of a total have lost.
Errors = tuple[Value, ...]
_NO_ERRORS = 0.0, 0.0


def total_of(iterable: Value, /, start: Value = 0) -> Value:
    def step(item: Value, state: tuple[Value, Errors]) -> tuple[Value, Expr]:
        if current().assumptions.fast or not any(each in _COMPENSATED for each in _kinds(state[0])):
            return (narrow(operate(operator.add, state[0], item)), _NO_ERRORS), TRUE
        return distribute(lambda total, term: _add(total, state[1], term), state[0], item), TRUE

    total, errors = run_over(iterable_of(iterable), (start, _NO_ERRORS), step)
    return total if errors == _NO_ERRORS else distribute(lambda each: _corrected(each, errors), total)


def _kinds(value: Value) -> list[type]:
    return [python_type(each) for _, each in alternatives_of(value)]


def _add(total: Value, errors: Errors, term: Value) -> tuple[Value, Errors]:
    kind = python_type(total)
    if python_type(term) not in _COMPENSATED.get(kind, ()):
        if kind is float and python_type(term) in (int, bool):
            return operate(operator.add, total, term), errors
        return narrow(operate(operator.add, _corrected(total, errors), term)), _NO_ERRORS
    parts, kept = list(as_scalar(total).parts), list(errors)
    for k, x in enumerate(as_scalar(term).parts if python_type(term) is complex else [as_float(term)]):
        old, parts[k] = parts[k], parts[k] + x
        is_larger = abs(old) >= abs(x)
        lost = (select(is_larger, old, x) - parts[k]) + select(is_larger, x, old)
        kept[k] = number(float, as_float(errors[k]) + lost)
    return number(kind, *parts), tuple(kept)


def _corrected(total: Value, errors: Errors) -> Value:
    if python_type(total) not in _COMPENSATED:
        return total
    pairs = zip(as_scalar(total).parts, map(as_float, errors), strict=False)
    return number(python_type(total), *(select(lost.differs(0) & is_finite(lost), x + lost, x) for x, lost in pairs))
