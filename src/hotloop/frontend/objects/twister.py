"""Numbers of Python's `random` module, made from the words that its Mersenne Twister has ready.

The GIL guards that state. A draw goes through Python when the kernel has given up the GIL or the words have run out,
which is about once in 300 draws.
"""

import ctypes
import functools
import operator
import random
from collections.abc import Callable

import numpy as np

from hotloop.frontend import numbers
from hotloop.frontend.builder import current
from hotloop.frontend.control import branch, loop
from hotloop.frontend.objects import hosts, pointers
from hotloop.frontend.objects.forms import INT, Live, number_form
from hotloop.frontend.values import Value, as_index, number, python_type
from hotloop.ir import ops
from hotloop.ir.expr import UNBOUNDED, Expr, cast, make
from hotloop.ir.program import C_LOG, OBJECT_OF, STORE_AT, THREAD_STATE, WORD_AT
from hotloop.ir.types import FLOAT64, INDEX, UNSIGNED

_WORD, _WORDS = UNSIGNED[32], 624
# The position of the next word, and then the words.
_POSITION = object.__basicsize__


@functools.cache
def _has_usual_layout() -> bool:
    probe = random.Random(0)
    probe.random()
    *words, position = probe.getstate()[1]
    expected = np.array([position, *words], np.uint32).tobytes()
    return ctypes.string_at(id(probe), type(probe).__basicsize__)[_POSITION:].startswith(expected)


def address_of(generator: Value) -> Expr:
    if isinstance(generator, Live):
        return hosts.built_in(OBJECT_OF, generator.memory)
    with current().at_start():
        return pointers.object_address(generator)


def _from_words(generator: Value, count: int, formula: Callable[..., Value], otherwise: Callable[[], Value]) -> Value:
    place = address_of(generator) + _POSITION
    is_ours = hosts.built_in(THREAD_STATE).equals(0)
    position = hosts.built_in(WORD_AT, place, type=_WORD)

    def tempered(k: int) -> Expr:
        word: Expr = hosts.built_in(WORD_AT, place + 4 * (cast(position, INDEX) + 1 + k), type=_WORD)
        word ^= word >> 11
        word ^= (word << 7) & 0x9D2C5680
        word ^= (word << 15) & 0xEFC60000
        return cast(word ^ (word >> 18), INDEX)

    def take() -> Value:
        hosts.perform(STORE_AT, place, position + count)
        return formula(*map(tempered, range(count)))

    return branch(is_ours & (position <= _WORDS - count), take, otherwise)


def _random(generator: Value) -> Value:
    return _from_words(
        generator,
        2,
        lambda high, low: number(float, cast((high >> 5) * 2**26 + (low >> 6), FLOAT64) * 2.0**-53),
        lambda: hosts.call("random", random.Random.random, [generator], number_form(float), safe=True),
    )


def _uniform(generator: Value, a: Value, b: Value) -> Value:
    span = numbers.as_float(current().caller.operate(operator.sub, b, a))
    return number(float, numbers.as_float(a) + make(ops.ROUNDED, span * numbers.as_float(_random(generator))))


def _expovariate(generator: Value, lambd: Value) -> Value:
    logarithm = hosts.built_in(C_LOG, 1 - numbers.as_float(_random(generator)), type=FLOAT64)
    return current().caller.operate(operator.truediv, number(float, -logarithm), lambd)


def _among(generator: Value, first: Value, count: Value, otherwise: Callable[[], Value]) -> Value:
    """Python takes as many bits as the count has, again and again until they give a number below it."""
    smeared = limit = as_index(count)
    for step in (1, 2, 4, 8, 16):
        smeared |= smeared >> step
    bits = cast(make(ops.COUNT_BITS, cast(smeared, _WORD)), INDEX)

    def slowly() -> Value:
        return hosts.call("getrandbits", random.Random.getrandbits, [generator, number(int, bits)], INT, safe=True)

    def attempt(*_: Value) -> tuple[Value, Expr]:
        found = _from_words(generator, 1, lambda word: number(int, word >> (32 - bits)), slowly)
        return found, as_index(found) >= limit

    def below() -> Value:
        return current().caller.operate(operator.add, first, loop(UNBOUNDED, 0, attempt))

    return branch((limit > 0) & (limit < 2**32), below, otherwise)


def _randrange(generator: Value, *ends: Value) -> Value:
    first, stop = (0, *ends)[-2:]
    count = current().caller.operate(operator.sub, stop, first)
    return _among(
        generator, first, count, lambda: hosts.call("randrange", random.Random.randrange, [generator, *ends], INT)
    )


def _randint(generator: Value, a: Value, b: Value) -> Value:
    return _randrange(generator, a, current().caller.operate(operator.add, b, 1))


# Each has the numbers of arguments that it takes, and their types.
_METHODS: dict[str, tuple[Callable[..., Value], tuple[int, ...], tuple[type, ...]]] = {
    "random": (_random, (0,), ()),
    "uniform": (_uniform, (2,), (int, float)),
    "expovariate": (_expovariate, (1,), (int, float, np.float64)),
    "randrange": (_randrange, (1, 2), (int,)),
    "randint": (_randint, (2,), (int,)),
}


def native(name: str, arguments: tuple[Value, ...], keywords: dict[str, Value]) -> Callable[..., Value] | None:
    if name not in _METHODS or keywords or not arguments or python_type(arguments[0]) is not random.Random:
        return None
    definition, counts, kinds = _METHODS[name]
    fits = len(arguments) - 1 in counts and all(python_type(each) in kinds for each in arguments[1:])
    return (
        definition if fits and current().loop_depth and not current().differentiating and _has_usual_layout() else None
    )
