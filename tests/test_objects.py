"""The user's own classes, globals and closures, recursion, exceptions and functions without source."""

import contextlib
import dataclasses
import enum
import functools
import math
from dataclasses import InitVar, dataclass, field
from typing import NamedTuple

import numpy as np
import pytest
from oracle import agree, random

import hotloop

X = random(40)
CALLS = 0


@dataclass
class Vector:
    x: float
    y: float = 0.0

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __mul__(self, factor):
        return Vector(self.x * factor, self.y * factor)

    __rmul__ = __mul__

    def __abs__(self):
        return math.hypot(self.x, self.y)

    def __iter__(self):
        yield self.x
        yield self.y

    @property
    def slope(self):
        return self.y / self.x

    @slope.setter
    def slope(self, value):
        self.y = value * self.x

    @classmethod
    def diagonal(cls, size):
        return cls(size, size)


@dataclass(frozen=True, slots=True)
class Frozen:
    size: float
    scale: InitVar[float] = 2.0
    tags: list = field(default_factory=list)

    def __post_init__(self, scale):
        object.__setattr__(self, "size", self.size * scale)


class Pair(NamedTuple):
    a: float
    b: float

    def __add__(self, other):
        return Pair(self.a + other.a, self.b + other.b)

    def total(self):
        return self.a + self.b


class Phase(enum.IntEnum):
    SOLID = 0
    LIQUID = 1


class Meter:
    unit = 2.0

    def __init__(self):
        self.__total = 0
        self.count = 0

    def add(self, value):
        self.__total += value * self.unit
        self.count += 1

    def __len__(self):
        return self.count

    def __call__(self):
        return self.__total


class PositiveMeter(Meter):
    def __init__(self, least):
        super().__init__()
        self.least = least

    def add(self, value):
        if value > self.least:
            super().add(value)


class Node:
    def __init__(self, value, following=None):
        self.value, self.following = value, following


def vectors(x):
    total = Vector.diagonal(1.0)
    for v in x:
        total = total + v * Vector(1.0, v) * 0.5
    a, b = total
    return total, abs(total), total.slope, a + b, dataclasses.replace(total, y=1), total == total


def changed_in_place(x):
    point, meter = Vector(1.0), PositiveMeter(0.0)
    for v in x:
        meter.add(v)
        point.slope = v
    return point, meter(), len(meter), bool(meter), hasattr(meter, "least"), getattr(meter, "most", None)


def many_objects(x):
    points = [Vector(v) for v in x]
    for a, b in zip(points[::2], points[1::2], strict=False):
        b.y += a.x + a.y
    return points, max(points, key=abs).x


def linked(x):
    head = None
    for v in x:
        head = Node(v, head)
    total = 0.0
    while head is not None:
        total, head = total * 0.5 + head.value, head.following
    return total


def frozen_and_named(x):
    total = Pair(0, 0.0)
    for v in x:
        total = total + Pair(1, v)
    made = Frozen(x[0])
    return made.size, made.tags, total.total(), total._replace(a=2), total._asdict()


def enumerations(x):
    phases = [Phase.LIQUID if v > 0 else Phase.SOLID for v in x]
    return phases, sum(phase is Phase.LIQUID for phase in phases), x[phases[0]], Phase(int(x[0] > 0)), phases[0] * x[1]


def imports(x):
    import os.path as path
    from math import tau

    return x * tau, path.sep


@pytest.mark.parametrize(
    "function", [vectors, changed_in_place, many_objects, linked, frozen_and_named, enumerations, imports]
)
def test_objects_made_inside(function):
    assert agree(function, X, ulps=16) is None


class Simulation:
    def __init__(self):
        self.position, self.time, self.log = np.zeros(5), 0, []

    def advance(self, other, steps):
        for _ in range(steps):
            self.position = self.position + other.time
            self.time += 0.5
            if self.time > 1:
                self.log.append(self.time)
        self.last = self.position.sum()
        return self.time


def test_attributes_of_the_callers_objects_are_assigned():
    kernel = hotloop.jit(Simulation.advance)
    assert agree(Simulation.advance, Simulation(), Simulation(), 4, kernel=kernel) is None
    ours, theirs = Simulation(), Simulation()
    for _ in range(3):
        assert kernel(ours, ours, 3) == theirs.advance(theirs, 3)
        assert (ours.last, ours.log) == (theirs.last, theirs.log)
    assert isinstance(agree(lambda made: setattr(made, "size", 1), Frozen(1.0)), dataclasses.FrozenInstanceError)


def test_callers_lists_of_objects_and_links():
    def push(points, dt):
        for point in points:
            point.x += dt * point.y
        return sum(map(abs, points))

    def length(node):
        count = 0
        while node:
            count, node = count + node.value, node.following
        return count

    for count in (3, 100):
        assert agree(push, [Vector(1.0 * k, 2) for k in range(count)], 0.5, ulps=16) is None
        assert agree(length, functools.reduce(lambda rest, k: Node(k, rest), range(count), None)) is None


def test_globals_and_closures_are_assigned(monkeypatch):
    def make():
        total = 0

        def add(v):
            nonlocal total
            total += v

        return add, lambda: total

    add, read = make()

    def tally(x):
        global CALLS
        for v in x:
            CALLS += 1
            add(v)
        return CALLS, read()

    monkeypatch.setitem(globals(), "CALLS", 0)
    kernel = hotloop.jit(tally)
    assert [kernel(np.arange(4)), kernel(np.arange(3))] == [(4, 6), (7, 9)]
    assert (CALLS, read()) == (7, 9)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def quicksort(a, low, high):
    if low < high:
        store = low
        for i in range(low, high):
            if a[i] < a[high]:
                a[i], a[store] = a[store], a[i]
                store += 1
        a[store], a[high] = a[high], a[store]
        quicksort(a, low, store - 1)
        quicksort(a, store + 1, high)


def transform(x):
    if len(x) <= 1:
        return x
    even, odd = transform(x[::2]), transform(x[1::2])
    odd = odd * np.exp(-2j * np.pi * np.arange(len(x) // 2) / len(x))
    return np.concatenate([even + odd, even - odd])


def adaptive(f, a, b, tolerance, depth=0):
    middle = (a + b) / 2
    if depth > 12 or abs(f(middle) - (f(a) + f(b)) / 2) < tolerance:
        return f(middle) * (b - a)
    return adaptive(f, a, middle, tolerance, depth + 1) + adaptive(f, middle, b, tolerance, depth + 1)


def queens(n):
    columns, found = np.zeros(n, np.int64), []

    def place(row):
        if row == n:
            found.append(columns[0])
            return
        for column in range(n):
            if all(columns[r] != column and abs(columns[r] - column) != row - r for r in range(row)):
                columns[row] = column
                place(row + 1)

    place(0)
    return found


def remembered(n, memo):
    if n not in memo:
        memo[n] = n if n < 2 else remembered(n - 1, memo) + remembered(n - 2, memo)
    return memo[n]


def merge_sort(items):
    if len(items) < 2:
        return items
    left, right, merged = merge_sort(items[: len(items) // 2]), merge_sort(items[len(items) // 2 :]), []
    while left and right:
        merged.append((left if left[0] < right[0] else right).pop(0))
    return merged + left + right


@functools.cache
def partitions(n, largest):
    return 1 if n == 0 else sum(partitions(n - k, k) for k in range(1, min(n, largest) + 1))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (fibonacci, (15,)),
        (lambda: fibonacci(18), ()),
        (is_even, (101,)),
        (quicksort, (X, 0, 39)),
        (quicksort, (X, 0, 40)),
        (transform, (X[:32],)),
        (lambda scale: adaptive(lambda t: np.sin(scale * t), 0, 2.0, 1e-3), (3.0,)),
        (queens, (6,)),
        (remembered, (60, {})),
        (lambda x: merge_sort(list(x)), (X,)),
        (lambda n: partitions(n, n), (40,)),
        (is_even, (-1,)),
    ],
)
def test_recursion(function, arguments):
    agree(function, *arguments, ulps=64)


class NotConverged(RuntimeError):
    def __init__(self, steps, error=None):
        super().__init__(f"after {steps}")
        self.steps = steps


def handlers(x):
    total, failures = 0.0, 0
    for i, v in enumerate(x):
        try:
            total += 1
            total += math.sqrt(v) / (i % 3) + x[i + 2]
        except ZeroDivisionError:
            failures += 1
            continue
        except (ValueError, IndexError):
            failures += 100
        else:
            total *= 0.5
        finally:
            failures += 10_000
    return total, failures


def loop_inside(x):
    i, kept = 0, []
    try:
        while x[i] < 99:
            kept.append(i)
            i += 1
    except LookupError as error:
        return i, kept, type(error).__name__, isinstance(error, IndexError), str(error)


def from_a_helper(x):
    def solve(v, log):
        log.append(v)
        if v < 0:
            raise NotConverged(len(log), error=v)
        return v

    log, steps = [], []
    for v in x:
        try:
            try:
                solve(v, log)
            except KeyError:
                return None
        except RuntimeError as error:
            steps.append(f"{error} {error.steps}")
    return log, steps


def from_a_library(x):
    try:
        return np.linalg.inv(np.zeros((2, 2)) * x[0])
    except np.linalg.LinAlgError:
        with contextlib.suppress(IndexError):
            x[0] = x[99]
        return x[:2]


def raised_again(x):
    try:
        x[0] = 5
        return x[100]
    except IndexError:
        x[1] = 6
        raise
    finally:
        x[2] = 7


def raised_from(x):
    try:
        return 1 / int(x[0] * 0)
    except ArithmeticError as error:
        raise ValueError("bad", x[:2]) from error


def floating_point(x):
    with np.errstate(invalid="raise"):
        try:
            return np.log(x)
        except FloatingPointError:
            with np.errstate(all="ignore"):
                first = np.sqrt(x)
        return np.sqrt(x) + first


def message(x):
    assert x.sum() > 99, f"only {x[:2]} and {len(x)}"


@pytest.mark.parametrize(
    "function",
    [handlers, loop_inside, from_a_helper, from_a_library, raised_again, raised_from, floating_point, message],
)
def test_exceptions(function):
    for x in (X, np.abs(X)):
        agree(function, x, ulps=16)


def test_a_handler_does_not_hide_a_refusal():
    def root(x):
        try:
            return hotloop.callback(lambda v: np.ones(2), 0.0, x)
        except Exception:
            return -1.0

    with pytest.raises(hotloop.CompileError, match="not like the example"):
        hotloop.jit(root)(1.0)


def without_source(text):
    namespace = {"np": np, "SCALE": 2.0, "helper": fibonacci}
    exec(compile(text[::-1], "<lost>", "exec"), namespace)
    return namespace["f"], namespace


def test_function_without_source_runs_on_stand_ins():
    text = """
def f(x, steps, shift=1, mode=None):
    import math
    y = x.copy()
    for k in range(steps):
        y[1:] += np.sqrt(abs(y[:-1])) * SCALE - math.pi
    if mode is None and (steps > 1) is True:
        y = shift - y
    return {"y": y, "sums": [sum(v * v for v in y[:3]), len(x), helper(steps)]}, isinstance(x, np.ndarray)
"""
    function, namespace = without_source(text[::-1])
    del text
    kernel = hotloop.jit(function)
    for namespace["SCALE"], steps in ((2.0, 3), (0.5, 3), (0.5, 1)):
        assert agree(function, X, steps, kernel=kernel, ulps=64) is None


@pytest.mark.parametrize(
    "body", ["return 1 if x[0] > 0 else 2", "try: return x[99]\n except IndexError: pass", "global SCALE; SCALE = 3"]
)
def test_function_without_source_is_refused_where_it_needs_it(body):
    function, namespace = without_source(f"def f(x):\n {body}"[::-1])
    with pytest.raises(hotloop.CompileError, match="source of this function cannot be found"):
        hotloop.jit(function)(X)
    assert namespace["SCALE"] == 2.0


def test_text_given_to_exec_is_found():
    namespace = {}
    exec("def f(x):\n    while x[0] < 9:\n        x = x * 2\n    return x", namespace)
    assert agree(namespace["f"], np.ones(3)) is None


def test_attribute_that_never_stays_the_same_is_refused():
    class Restless:
        def __getattr__(self, name):
            return type("New", (), {})

    with pytest.raises(hotloop.CompileError, match="another object each time"):
        hotloop.jit(lambda thing: thing.kind)(Restless())
