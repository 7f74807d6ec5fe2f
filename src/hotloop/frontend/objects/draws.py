"""Random numbers, drawn through the C interface of NumPy's generators, and so from their own streams.

A definition checks its arguments as NumPy does, and returns a function that draws one number.
"""

import ctypes
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend import numbers
from hotloop.frontend.arithmetic import copysign, is_finite, is_nan
from hotloop.frontend.builder import current
from hotloop.frontend.control import branch, loop
from hotloop.frontend.numpy import creation, stages
from hotloop.frontend.objects import hosts, twister
from hotloop.frontend.objects.forms import INT, Live, tuple_form
from hotloop.frontend.values import Value, as_index, as_scalar, is_integer, is_number, number, python_type
from hotloop.ir import ops
from hotloop.ir.expr import UNBOUNDED, ZERO, Expr, cast, make
from hotloop.ir.program import C_EXP, C_LOG, HOLD_LOCK, STORE_AT, WORD_AT, Foreign
from hotloop.ir.types import FLOAT64, INDEX, INT32, INT64, Type

Draw = Callable[[], Value]
Definition = Callable[..., Draw]
_LARGEST_RATE = 2**63 - 10 * 2**31.5


def is_generator(value: Value) -> bool:
    module = sys.modules.get("numpy.random")
    return module is not None and python_type(value) in (module.Generator, module.RandomState)


@functools.cache
def _function_address(name: str) -> int:
    library = ctypes.CDLL(sys.modules["numpy.random._generator"].__file__)
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


def _addresses(generator: Any) -> tuple[int, int]:
    return generator._bit_generator.ctypes.bit_generator.value, id(generator._bit_generator.lock)


def state_of(generator: Value) -> Value:
    """Return the addresses of its state and of the lock on that."""
    return hosts.call("bit_generator", _addresses, [generator], tuple_form(INT, INT), safe=True)


def _locked_state(generator: Value) -> Expr:
    if isinstance(generator, Live):
        state, lock = generator.extras
    else:
        state, lock = current().once((state_of, current().inputs.source_of(generator)), lambda: state_of(generator))
    hosts.perform(HOLD_LOCK, as_index(lock))
    return as_index(state)


def _draw(generator: Value, name: str, *arguments: Expr, type: Type = FLOAT64) -> Expr:
    # An address differs from one process to the next, so it cannot be a part of the code.
    function = current().once((_draw, name), lambda: hosts.call(name, _function_address, [f"random_{name}"], INT))
    owner = [generator.memory] if isinstance(generator, Live) else []
    return hosts.built_in(Foreign(name), function.expr, _locked_state(generator), *arguments, *owner, type=type)


def _is_legacy(generator: Value) -> bool:
    return python_type(generator) is np.random.RandomState


@functools.cache
def _spare_offset() -> int:
    """Return where in a `RandomState` the second of a pair of normal numbers waits, a word after its flag, or 0."""
    probe = np.random.RandomState(0)
    probe.standard_normal()
    content = ctypes.string_at(id(probe), type(probe).__basicsize__)
    offset = content.find(np.float64(probe.standard_normal()).tobytes())
    flags = content[offset - 8 : offset - 4], ctypes.string_at(id(probe) + offset - 8, 4)
    return offset if offset > 8 and flags == (np.int32(1).tobytes(), bytes(4)) else 0


def _polar_normal(generator: Value) -> Expr:
    """Marsaglia's polar method, with the roundings of `RandomState`, whose own function is not exported."""
    _locked_state(generator)
    spare = twister.address_of(generator) + _spare_offset()

    def attempt(*_: Value) -> tuple[Value, Expr]:
        x, y = (_rounded(2 * _draw(generator, "standard_uniform")) - 1 for _ in range(2))
        square = _rounded(x * x) + _rounded(y * y)
        return tuple(number(float, each) for each in (x, y, square)), (square >= 1) | square.equals(0)

    def fresh() -> Value:
        x, y, square = map(numbers.as_float, loop(UNBOUNDED, (0.0, 0.0, 0.0), attempt))
        factor = make(ops.SQRT, -2 * hosts.built_in(C_LOG, square, type=FLOAT64) / square)
        hosts.perform(STORE_AT, spare, factor * x)
        return number(float, _rounded(factor * y))

    def waiting() -> Value:
        value = hosts.built_in(WORD_AT, spare, type=FLOAT64)
        hosts.perform(STORE_AT, spare, value.like(0))
        return number(float, value)

    has_none = hosts.built_in(WORD_AT, spare - 8, type=INT32).equals(0)
    value = numbers.as_float(branch(has_none, fresh, waiting))
    hosts.perform(STORE_AT, spare - 8, cast(has_none, INT32))
    return value


def _rounded(product: Expr) -> Expr:
    return make(ops.ROUNDED, product)


def _not_negative(value: Expr) -> Expr:
    return is_nan(value) | (copysign(1, value) > 0)


def _positive(value: Expr) -> Expr:
    return ~(value <= 0)


def _checked(name: str, value: Value, test: Callable[[Expr], Expr] | None) -> Expr:
    if test:
        current().check(test(numbers.as_float(value)), ValueError, f"{name} is out of range")
    return numbers.as_float(value)


def _uniform(generator: Value, low: Value = 0.0, high: Value = 1.0) -> Draw:
    span = numbers.as_float(high) - numbers.as_float(low)
    current().check(is_finite(span), OverflowError, "Range exceeds valid bounds")
    if not _is_legacy(generator):
        current().check(copysign(1, span) > 0, ValueError, "high - low < 0")
    return lambda: number(float, numbers.as_float(low) + _rounded(span * _draw(generator, "standard_uniform")))


def _standard_normal(generator: Value) -> Draw:
    if not _is_legacy(generator):
        return lambda: number(float, _draw(generator, "standard_normal"))
    return lambda: number(float, _polar_normal(generator))


def _normal(generator: Value, loc: Value = 0.0, scale: Value = 1.0) -> Draw:
    width, draw = _checked("scale", scale, _not_negative), _standard_normal(generator)
    return lambda: number(float, numbers.as_float(loc) + _rounded(width * numbers.as_float(draw())))


def _lognormal(generator: Value, mean: Value = 0.0, sigma: Value = 1.0) -> Draw:
    draw = _normal(generator, mean, sigma)
    return lambda: number(float, hosts.built_in(C_EXP, numbers.as_float(draw()), type=FLOAT64))


def _exponential(generator: Value, scale: Value = 1.0) -> Draw:
    def standard() -> Expr:
        if not _is_legacy(generator):
            return _draw(generator, "standard_exponential")
        return -hosts.built_in(C_LOG, 1 - _draw(generator, "standard_uniform"), type=FLOAT64)

    width = _checked("scale", scale, _not_negative)
    return lambda: number(float, _rounded(width * standard()))


def _integers(generator: Value, low: Value, high: Value = None) -> Draw:
    first, end = (ZERO, as_index(low)) if high is None else (as_index(low), as_index(high))
    current().check(first < end, ValueError, "low >= high")
    largest = cast(end, INT64) - cast(first, INT64) - 1
    if not _is_legacy(generator):
        return lambda: number(np.int64, _draw(generator, "bounded_uint64", first, largest, ZERO, ZERO, type=INT64))
    return lambda: number(int, cast(cast(first, INT64) + _draw(generator, "interval", largest, type=INT64), INDEX))


def _plain(
    name: str, kind: type = float, **parameters: tuple[float | None, Callable[[Expr], Expr] | None]
) -> Definition:
    """Define a distribution that is one C function. Each parameter has its default, if any, and its test."""
    named, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    own = [inspect.Parameter(key, named, default=empty if x is None else x) for key, (x, _) in parameters.items()]
    signature = inspect.Signature([inspect.Parameter("generator", named), *own])

    def definition(*arguments: Value, **keywords: Value) -> Draw:
        (bound := signature.bind(*arguments, **keywords)).apply_defaults()
        values = [_checked(key, bound.arguments[key], test) for key, (_, test) in parameters.items()]
        return lambda: number(kind, _draw(arguments[0], name, *values, type=INDEX if kind is int else FLOAT64))

    definition.__signature__ = signature  # type: ignore[attr-defined]
    return definition


_LOCATION, _SCALE, _SHAPE, _POSITIVE = (0.0, None), (1.0, _not_negative), (None, _not_negative), (None, _positive)
_OF_BOTH: dict[str, Definition] = {
    "random": _plain("standard_uniform"),
    "uniform": _uniform,
    "standard_normal": _standard_normal,
    "normal": _normal,
    "lognormal": _lognormal,
    "standard_exponential": lambda generator: _exponential(generator),
    "exponential": _exponential,
    "poisson": _plain("poisson", int, lam=(1.0, lambda rate: (rate >= 0) & (rate <= _LARGEST_RATE))),
    **{name: _plain(name, loc=_LOCATION, scale=_SCALE) for name in ("laplace", "logistic", "gumbel")},
}
_DRAWS: dict[str, dict[str, Definition]] = {
    "Generator": {
        **_OF_BOTH,
        "integers": _integers,
        "beta": _plain("beta", a=_POSITIVE, b=_POSITIVE),
        "chisquare": _plain("chisquare", df=_POSITIVE),
        "gamma": _plain("gamma", shape=_SHAPE, scale=_SCALE),
        "geometric": _plain("geometric", int, p=(None, lambda p: (p > 0) & (p <= 1))),
        "rayleigh": _plain("rayleigh", scale=_SCALE),
        "standard_cauchy": _plain("standard_cauchy"),
        "standard_gamma": _plain("standard_gamma", shape=_SHAPE),
        "standard_t": _plain("standard_t", df=_POSITIVE),
        "weibull": _plain("weibull", a=_SHAPE),
    },
    # Its other distributions have algorithms of their own.
    "RandomState": {**_OF_BOTH, "random_sample": _OF_BOTH["random"], "randint": _integers},
}
# These take the extents of the result as their arguments.
_BY_EXTENTS = {"rand": "random", "randn": "standard_normal"}


def native(name: str, arguments: tuple[Value, ...], keywords: dict[str, Value]) -> Callable[..., Value] | None:
    """Return the definition of a generator's method, if this call of it draws one number, or is in a loop."""
    if not arguments or not is_generator(generator := arguments[0]):
        return twister.native(name, arguments, keywords)
    definition = _DRAWS[python_type(generator).__name__].get(_BY_EXTENTS.get(name, name))
    if definition is None or not _is_reachable(generator):
        return None
    named = {key: each for key, each in keywords.items() if key != "size"}
    count = len(inspect.signature(definition).parameters)
    if name in _BY_EXTENTS:
        size, is_plain = arguments[1:] or None, not keywords
    else:
        size, *others = (*arguments[count:], *(each for key, each in keywords.items() if key == "size")) or (None,)
        is_plain = not others
    given = *arguments[1:count], *named.values()
    is_real = all(is_number(each) and as_scalar(each).dtype.kind in "if" for each in given)
    if not (is_real and is_plain) or (definition is _integers and not all(map(is_integer, given))):
        return None
    if current().differentiating and not (size is None and _is_differentiable(generator, definition, given)):
        return None
    if size is not None and not (current().loop_depth and _is_filled(size)):
        return None

    def call(*_: Value, **__: Value) -> Value:
        draw = stages.call_with(definition, *arguments[:count], **named)
        return draw() if size is None else _filled(size, draw)

    return call


def _is_reachable(generator: Value) -> bool:
    """Whether native code knows where its state is."""
    return getattr(generator, "extras", True) is not None and (not _is_legacy(generator) or _spare_offset() > 0)


def _is_differentiable(generator: Value, definition: Definition, given: tuple[Value, ...]) -> bool:
    """A C function gives its parameters no slopes, and a derivative cannot replay the polar method's loop."""
    if _is_legacy(generator) and definition in (_standard_normal, _normal, _lognormal):
        return False
    return not given or definition in (_uniform, _normal, _exponential, _integers)


def _is_filled(size: Value) -> bool:
    """Whether it is a shape with some elements. Without any, NumPy does not check the bounds of integers."""
    extents = size if type(size) is tuple else (size,)
    return all(is_integer(each) and current().assumes(as_index(each) > 0) for each in extents)


def _filled(size: Value, draw: Draw) -> Value:
    with current().nested():
        dtype = as_scalar(draw()).dtype
    result = creation.empty(size, dtype)
    with stages.box(result.shape, independent=False) as index:
        result.write(index, stages.convert(as_scalar(draw()).parts, dtype))
    return result
