"""Single random numbers, drawn through the C interface of NumPy's generators, and so from their own streams."""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend import numbers
from hotloop.frontend.arithmetic import copysign, is_finite, is_nan
from hotloop.frontend.builder import current
from hotloop.frontend.objects import hosts
from hotloop.frontend.objects.forms import INT, Live
from hotloop.frontend.values import Outside, Value, as_index, as_scalar, is_integer, is_number, number, python_type
from hotloop.ir import ops
from hotloop.ir.expr import ZERO, Expr, Var, cast, make
from hotloop.ir.program import Call, Foreign
from hotloop.ir.types import FLOAT64, INDEX, INT64, Type


def is_generator(value: Value) -> bool:
    module = sys.modules.get("numpy.random")
    return module is not None and python_type(value) in (module.Generator, module.RandomState)


@functools.cache
def _function_address(name: str) -> int:
    library = ctypes.CDLL(sys.modules["numpy.random._generator"].__file__)
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


def _state_address(generator: Any) -> int:
    return generator._bit_generator.ctypes.bit_generator.value  # type: ignore[no-any-return]


def state_of(generator: Value) -> Value:
    return hosts.call("bit_generator", _state_address, [generator], INT, safe=True)


def _draw(generator: Live | Outside, name: str, type: Type = FLOAT64, *arguments: Expr) -> Expr:
    builder, result = current(), Var("draw", type)
    with builder.at_start():
        # An address differs from one process to the next, so it cannot be a part of the code.
        function = hosts.call(name, _function_address, [name], INT)
        state = generator.extras if isinstance(generator, Live) else state_of(generator)
    owner = [generator.memory] if isinstance(generator, Live) else []
    builder.emit(Call(builder.at, Foreign(name), (function.expr, as_index(state), *arguments, *owner), (result,)))
    return result


def _scaled(offset: Expr, scale: Expr, draw: Expr) -> Value:
    return number(float, offset + make(ops.ROUNDED, scale * draw))


def _scale(scale: Value) -> Expr:
    value = numbers.as_float(scale)
    current().check(is_nan(value) | (copysign(1, value) > 0), ValueError, "scale < 0")
    return value


def _uniform(generator: Value, low: Value = 0.0, high: Value = 1.0) -> Value:
    span = numbers.as_float(high) - numbers.as_float(low)
    current().check(is_finite(span), OverflowError, "Range exceeds valid bounds")
    if python_type(generator) is np.random.Generator:
        current().check(copysign(1, span) > 0, ValueError, "high - low < 0")
    return _scaled(numbers.as_float(low), span, _draw(generator, "random_standard_uniform"))


def _normal(generator: Value, loc: Value = 0.0, scale: Value = 1.0) -> Value:
    return _scaled(numbers.as_float(loc), _scale(scale), _draw(generator, "random_standard_normal"))


def _exponential(generator: Value, scale: Value = 1.0) -> Value:
    return number(float, make(ops.ROUNDED, _scale(scale) * _draw(generator, "random_standard_exponential")))


def _integers(generator: Value, low: Value, high: Value = None) -> Value:
    first, end = (ZERO, as_index(low)) if high is None else (as_index(low), as_index(high))
    current().check(first < end, ValueError, "low >= high")
    largest = cast(end, INT64) - cast(first, INT64) - 1
    if python_type(generator) is np.random.Generator:
        return number(np.int64, _draw(generator, "random_bounded_uint64", INT64, first, largest, ZERO, ZERO))
    return number(int, cast(cast(first, INT64) + _draw(generator, "random_interval", INT64, largest), INDEX))


def _standard(name: str) -> Callable[..., Value]:
    return lambda generator: number(float, _draw(generator, f"random_standard_{name}"))


_DRAWS: dict[tuple[str, str], Callable[..., Value]] = {
    ("Generator", "random"): _standard("uniform"),
    ("Generator", "standard_normal"): _standard("normal"),
    ("Generator", "standard_exponential"): _standard("exponential"),
    ("Generator", "uniform"): _uniform,
    ("Generator", "normal"): _normal,
    ("Generator", "exponential"): _exponential,
    ("Generator", "integers"): _integers,
    # Its other distributions keep state that the C interface does not reach.
    **{("RandomState", name): _standard("uniform") for name in ("rand", "random", "random_sample")},
    ("RandomState", "uniform"): _uniform,
    ("RandomState", "randint"): _integers,
}


def native(name: str, arguments: tuple[Value, ...], keywords: dict[str, Value]) -> Callable[..., Value] | None:
    """Return the definition of a generator's method, if this call of it draws one number."""
    if not arguments or not is_generator(arguments[0]) or getattr(arguments[0], "extras", True) is None:
        return None
    definition, rest = _DRAWS.get((python_type(arguments[0]).__name__, name)), (*arguments[1:], *keywords.values())
    real = all(is_number(each) and as_scalar(each).dtype.kind in "if" for each in rest)
    return definition if real and (definition is not _integers or all(map(is_integer, rest))) else None
