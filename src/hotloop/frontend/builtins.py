"""Python's built-in functions."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend import iteration, numbers
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import distribute
from hotloop.frontend.iteration import Series, items_of, series_of
from hotloop.frontend.loops import run_over
from hotloop.frontend.numpy import composite
from hotloop.frontend.operators import either, operate, run_static, truth
from hotloop.frontend.values import (
    WRAP_IN_PYTHON,
    Array,
    Outside,
    Scalar,
    Value,
    as_scalar,
    is_number,
    is_static,
    narrow,
    new_container,
    number,
    python_type,
    type_name,
)
from hotloop.ir import ops
from hotloop.ir.expr import TRUE, ZERO, Expr, cast, maximum
from hotloop.ir.types import FLOAT64, INT128


def _length(value: Value) -> Value:
    if isinstance(value, Series) and value.stands_for is range:
        return number(int, maximum(value.count, 0))
    if isinstance(value, Array) and value.ndim:
        return number(int, value.shape[0])
    if isinstance(value, Outside):
        refuse(f"the length of a {type_name(value)} is not supported", WRAP_IN_PYTHON)
    return run_static(len, value)


def _one_number(value: Value) -> Scalar:
    if isinstance(value, Array) and not value.ndim:
        return Scalar(value.dtype.type, value.read(()))
    if not is_number(value):
        current().fail(TypeError(f"a {type_name(value)} cannot be converted to a Python number"))
    return as_scalar(value)


def _int(value: Value) -> Value:
    scalar = _one_number(value)
    if scalar.dtype == np.uint64:
        return Scalar(int, (cast(scalar.expr, ZERO.type),), cast(scalar.expr, INT128))
    return value if scalar.kind is int else numbers.rounding(ops.ROUNDED)(scalar)


def _complex(real: Value = 0, imag: Value = None) -> Value:
    parts = [cast(part, FLOAT64) for each in (real, imag) if each is not None for part in _one_number(each).parts]
    if len(parts) > 2:
        refuse("`complex` of a complex number and a second argument is not supported", "write `a + 1j * b`")
    return number(complex, parts[0], parts[1] if len(parts) == 2 else parts[0].like(0))


def _round(value: Value, ndigits: Value = None) -> Value:
    if ndigits is None:
        return numbers.rounding(ops.RINT)(value)
    if as_scalar(value).is_python:
        refuse("`round` of a Python number to some digits is not supported", "use `np.round`")
    return composite.round(value, ndigits)


def _extreme(beats: Callable[..., Any]) -> Callable[..., Value]:
    def better(item: Value, best: Value) -> tuple[Value, Expr]:
        item = narrow(item)
        return distribute(lambda a, b: either(operate(beats, a, b), lambda: a, lambda: b), item, best), TRUE

    def function(*arguments: Value) -> Value:
        series = series_of(arguments[0] if len(arguments) == 1 else arguments)
        current().check(series.count > 0, ValueError, "the iterable argument is empty")
        rest = Series(series.count - 1, lambda k: series.item(k + 1), range, series.static_only)
        return run_over(rest, narrow(series.item(ZERO)), better)

    return function


def _sum(iterable: Value, /, start: Value = 0) -> Value:
    return run_over(series_of(iterable), start, lambda item, total: (narrow(operate(operator.add, total, item)), TRUE))


def _quantifier(decisive: bool) -> Callable[..., Value]:
    def step(item: Value, _: Value) -> tuple[Value, Expr]:
        return number(bool, truth(item)), ~truth(item) if decisive else truth(item)

    return lambda iterable: run_over(series_of(iterable), not decisive, step)


def _dict(pairs: Value = (), /, **keywords: Value) -> Value:
    items = pairs if isinstance(pairs, dict) else dict(map(items_of, items_of(pairs)))
    if not is_static(list(items)):
        refuse("the keys of a dict must be known before the function runs", "use an array")
    return new_container({**items, **keywords})


def _power(base: Value, exp: Value) -> Value:
    return operate(operator.pow, base, exp)


FUNCTIONS: dict[Any, Callable[..., Value]] = {
    range: iteration.make_range,
    enumerate: iteration.make_enumerate,
    zip: iteration.make_zip,
    reversed: iteration.make_reversed,
    len: _length,
    abs: lambda x: operate(operator.abs, x),
    pow: _power,
    divmod: lambda a, b: (narrow(operate(operator.floordiv, a, b)), operate(operator.mod, a, b)),
    bool: lambda x: number(bool, truth(x)),
    int: _int,
    float: lambda x: number(float, numbers.as_float(_one_number(x))),
    complex: _complex,
    round: _round,
    min: _extreme(operator.lt),
    max: _extreme(operator.gt),
    sum: _sum,
    any: _quantifier(True),
    all: _quantifier(False),
    tuple: lambda items=(): tuple(items_of(items)),
    list: lambda items=(): new_container(items_of(items)),
    dict: _dict,
    slice: lambda *parts: slice(*parts),
    type: python_type,
    isinstance: lambda value, kinds: run_static(issubclass, python_type(value), kinds),
    np.isscalar: lambda value: is_number(value) or isinstance(value, str),
}
