"""Control flow, functions and objects, as Python runs them."""

import collections
import dataclasses
import functools
import math

import numpy as np
import pytest
from oracle import agree, random

import hotloop


def first_crossing(x, level):
    for i, value in enumerate(x):
        if value < -level:
            continue
        if value > level:
            return i, value
    return None


def search(grid, level):
    count = 0
    for row in grid:
        for value in row:
            if value > level:
                break
            count += 1
        else:
            return -count
        if count > 40:
            break
    return count


def bisect(x, level):
    low, high = 0, len(x)
    while low < high:
        middle = (low + high) // 2
        if x[middle, 0] < level:
            low = middle + 1
        else:
            high = middle
    return low


def running_best(x, level):
    best, where = 0, -1
    for i in range(len(x) - 1, -1, -2):
        if level < x[i, 0] > best:
            best, where = x[i, 0], i
    return best, where


def until_done(x, level):
    k = 0
    while True:
        k += 1
        if k >= len(x) or (value := x[k, 1]) > level:
            return k
        if value < -2:
            raise ValueError(f"{value:.2f} at {k} is too low {{really}}")


def many_exits(x, level):
    value = x[0, 0] + level
    if value < 0:
        return "negative"
    if value < 1:
        value = value * 2
        if value > 1:
            return 1
    elif value < 2:
        return x[0]
    return value if value < 3 else (value, None)


def builtins_over_arrays(x, level):
    a, b = x[0], x[1]
    pairs = sum(p * q for p, q in zip(a, reversed(b), strict=True))
    return pairs, max(a), min(level, *b[:3]), any(v > level for v in a), all(v < level for v in b), divmod(level, 0.3)


def changing_shapes(x, level):
    while len(x) > 2:
        x = x[1:] - x[:-1] * level
    return x


def growing(x, level):
    rows, names = [], {}
    for k in range(3):
        rows.append(x[k] * level**k)
        names[f"row{k}"] = rows[-1].max()
    first, *rest = rows
    return np.stack(rest) + first, names, [row[0] for row in rows]


def closures(x, level):
    def scaled(value, factor=2, *, shift=level):
        return value * factor + shift

    twice = functools.partial(scaled, factor=3)
    return scaled(x), twice(x[0], shift=0), (lambda *parts: parts[1])(x, level), list(map(scaled, (1, 2.0)))


@pytest.mark.parametrize(
    "function",
    [search, bisect, running_best, until_done, many_exits, builtins_over_arrays, changing_shapes, growing, closures],
)
def test_function(function):
    kernel = hotloop.jit(function)
    for level in (-1.0, 0.2, 0.7, 1.5, 2.2, 9.0):
        agree(function, random(15, 9), level, kernel=kernel, ulps=64)


def test_early_return_has_the_type_of_its_path():
    for level in (0.5, 9.0):
        agree(first_crossing, random(30), level)
    agree(first_crossing, random(0), 0.5)


def test_raised_message_has_the_run_time_values():
    x = random(15, 9)
    x[4, 1] = -2.5
    assert str(agree(until_done, x, 9.0)) == "-2.50 at 4 is too low {really}"


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "u8", "c16", "?"])
@pytest.mark.parametrize("start", [0, 0.0, 0.1, 2**60 + 1])
def test_accumulator_settles_on_the_type_of_its_terms(dtype, start):
    def total(x):
        s = start
        for value in x:
            s = s + value
        return s

    for size in (0, 1, 40):
        agree(total, random(size, dtype=dtype), ulps=64)


@pytest.mark.parametrize("x", [-1.0, 0.0, 0.5, 1.0, 710.0, math.inf, math.nan])
def test_math_raises_as_python_does(x):
    for name in ["sqrt", "log", "log1p", "exp", "sin", "asin", "acosh", "atanh", "cosh", "floor", "erf"]:
        agree(lambda function, x: function(x), getattr(math, name), x)
    agree(lambda x: (math.pow(x, -2), math.fmod(7, x), x**3, math.hypot(x, 3), round(x), int(x)), x)


Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Spring:
    stiffness: float
    rest: np.ndarray

    @property
    def frequency(self):
        return math.sqrt(self.stiffness)

    def force(self, x):
        return -self.stiffness * (x - self.rest)

    @hotloop.jit
    def energy(self, x):
        return 0.5 * self.stiffness * ((x - self.rest) ** 2).sum()


def test_objects_as_arguments():
    def step(spring, point, options):
        return Point(spring.force(point.x) * options["gain"], spring.frequency + point[1]), spring.energy(point.x)

    kernel = hotloop.jit(step)
    for stiffness in (2.0, 3.0):
        agree(step, Spring(stiffness, random(9)), Point(random(9, seed=1), 2), {"gain": stiffness}, kernel=kernel)
    assert kernel.stats().compiles == 1


def test_keywords_defaults_and_wrong_calls():
    def scale(x, factor=2.0, *, shift=0):
        return x * factor + shift

    kernel = hotloop.jit(scale)
    for keywords in ({}, {"factor": 3}, {"shift": 1, "factor": 3}, {"factor": 1, "shift": 3}, {"x": 1}, {"other": 1}):
        agree(scale, random(5), kernel=kernel, **keywords)
    assert isinstance(agree(scale, kernel=kernel), TypeError)


def test_changes_outside_are_seen_without_recompiling_for_numbers(monkeypatch):
    def helper(x, power=1):
        return x**power * GAIN

    def apply(x):
        return helper(x) + offset

    offset, kernel = 1.0, hotloop.jit(apply)
    for gain in (2.0, 3.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        offset += 1
        agree(apply, random(5), kernel=kernel)
    assert kernel.stats().compiles == 1
    helper.__defaults__ = (2,)
    agree(apply, random(5), kernel=kernel)
    helper.__code__ = (lambda x, power: x - power).__code__
    agree(apply, random(5), kernel=kernel)


def test_shadowing_a_builtin_is_seen(monkeypatch):
    def size(x):
        return abs(x)

    kernel = hotloop.jit(size)
    assert kernel(-2.0) == 2.0
    monkeypatch.setitem(globals(), "abs", lambda x: 7)
    assert kernel(-2.0) == 7


GAIN = 1.0
