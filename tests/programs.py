"""Random programs of views, aliases, dtypes, loops, branches, objects and errors, as source text.

All arithmetic is on integers, or on floats that hold small whole numbers, so results must match exactly.
"""

import random

import numpy as np
from hypothesis import strategies

VECTORS, MATRICES, NUMBERS = ["a", "b", "c"], ["m", "w"], ["s", "t"]
DTYPES = ["f8", "f8", "f8", "i8", "i8", "f4", "i4", ">i4", "i2"]
HEAD = """\
import numpy as np
from programs import Box, first_over
def program(a, b, c, m, w, p, k, steps, log, given):
    n, s, t = len(a), 0, a[0]"""


class Box:
    def __init__(self, size):
        self.size = size

    def grow(self, amount):
        if amount > 4:
            self.size = (self.size + amount) % 19
        return self.size


def first_over(vector, level):
    for place in range(len(vector)):
        if vector[place] > level:
            return place
    raise ValueError("none")


class Writer:
    """`draw(n)` gives a number below n. The first option of each choice is the simplest, so that programs shrink."""

    def __init__(self, draw):
        self.draw = draw
        self.counters = []
        self.lines = []
        self.loops = 0
        self.has_objects = self.chance(30)
        # Most faults need only a few statements, and small programs compile sooner.
        self.is_large = self.chance(20)

    def chance(self, percent):
        return self.draw(100) >= 100 - percent

    def pick(self, *options):
        choice = options[self.draw(len(options))]
        return choice() if callable(choice) else choice

    def index(self):
        if not self.counters or self.chance(12):
            return self.pick("0", "1", "-1", "2", "k", "n - 1")
        i = self.pick(self.counters[-1], *self.counters)
        return self.pick(
            i, i, i, i, i, i, f"{i} - 1", f"({i} + 1) % n", f"n - 1 - {i}", f"p[{i}]", f"{i} // 2", f"{i} + k"
        )

    def element(self):
        vector = f"{self.pick(*VECTORS)}[{self.index()}]"
        return self.pick(vector, vector, lambda: f"{self.pick(*MATRICES)}[{self.index()}, {self.index()}]")

    def held(self):
        return self.pick(
            "len(items)", "items[-1]", "box.size", "given.size", "len(log)", "pair[0]", "sum(items[-3:])",
            lambda: f"items[{self.index()}]",
            lambda: f"pair[({self.index()}) % 2]",
            lambda: f"table.get({self.index()}, 1)",
            lambda: f"table[{self.index()}]",
            lambda: f"{self.pick('box', 'given')}.grow({self.element()})",
            lambda: f"first_over({self.view()}, {self.pick('2', '6', '7')})",
            lambda: f"max((v for v in {self.view()} if v < 5), default=0)",
        )  # fmt: skip

    def number(self, depth=None):
        depth = 1 + self.is_large if depth is None else depth
        if self.has_objects and self.chance(15):
            return self.held()
        if depth == 0:
            return self.pick(self.element, self.element, self.element, *NUMBERS, "k", "2", "-3", *self.counters[-1:])

        def x():
            return self.number(depth - 1)

        return self.pick(
            x, x,
            lambda: f"({x()} {self.pick('+', '-')} {x()})",
            lambda: f"({x()} {self.pick('+', '-')} {x()})",
            lambda: f"({x()} % 11 * ({x()} % 9) % 7)",
            lambda: f"max({x()}, {x()})",
            lambda: f"abs({x()})",
            lambda: f"({x()} // {self.pick('2', '2', '2', '(k + 3)')})",
            lambda: f"({x()} if {self.condition()} else {x()})",
            lambda: self.pick(
                x, x,
                lambda: f"{self.view()}.{self.pick('sum', 'max', 'argmin')}()",
                lambda: f"{self.pick(*VECTORS)}[:{self.index()}].sum()",
            ),
        )  # fmt: skip

    def condition(self):
        test = f"{self.number(0)} {self.pick('<', '>', '!=', '>=')} {self.number(0)}"
        return self.pick(test, test, test, lambda: f"({test} {self.pick('and', 'or')} {self.number(0)} % 2 == 0)")

    def view(self):
        name, matrix = self.pick(*VECTORS), self.pick(*MATRICES)
        return self.pick(
            name, name, name, name, f"{name}[::-1]",
            lambda: f"{matrix}[{self.index()}]",
            lambda: f"{matrix}[:, {self.index()}]",
        )  # fmt: skip

    def vector(self, depth=None):
        depth = 1 + self.is_large if depth is None else depth
        if depth == 0:
            return self.view()

        def x():
            return self.vector(depth - 1)

        return self.pick(
            x,
            lambda: f"({x()} + {x()})",
            lambda: f"({x()} - {self.number(0)})",
            lambda: f"({x()} % 11 * ({x()} % 9) % 5)",
            lambda: f"np.where({x()} > {x()}, {x()}, {self.number(0)})",
            lambda: f"np.minimum({x()}, {x()})",
            lambda: f"{x()}[p]",
            lambda: self.pick("np.roll({}, 1)", "{}.copy()", "({}.cumsum() % 9)", "np.sort({})").format(x()),
            lambda: f"({self.matrix(depth - 1)}.{self.pick('sum', 'max')}({self.pick('0', '1')}) % 11)",
        )

    def matrix(self, depth=1):
        name = self.pick(*MATRICES)
        if depth == 0:
            return self.pick(name, name, f"{name}.T", f"{name}[::-1]")
        x = self.matrix(depth - 1)
        return self.pick(
            x,
            lambda: f"({x} + {self.view()})",
            lambda: f"({x} - {self.view()}[:, None])",
            lambda: f"({x} % 11 * ({self.matrix(0)} % 9) % 5)",
            lambda: f"({self.view()} - {self.view()}[:, None])",
        )

    def change(self):
        return self.pick(
            lambda: f"{self.pick('items', 'items', 'log')}.append({self.number(1)} % 13)",
            lambda: f"items[{self.pick('-1', self.index)}] = {self.number(1)} % 13",
            lambda: f"{self.pick(*NUMBERS)} = items.pop()",
            lambda: f"items = {self.pick('[s]', 'items[1:]', 'log', 'pair', '[v % 3 for v in b[:4]]')}",
            lambda: f"pair[{self.pick('0', '1')}] {self.pick('=', '+=')} {self.element()}",
            lambda: f"table[{self.index()}] = {self.number(1)} % 13",
            lambda: f"{self.pick('box', 'given')}.size {self.pick('=', '+=')} {self.element()}",
            lambda: f"box = {self.pick('Box(t)', 'given')}",
        )

    def simple(self):
        if self.has_objects and self.chance(40):
            return self.change()
        u, v, update = self.pick(*VECTORS), self.pick(*VECTORS), self.pick("=", "+=", "-=")
        scalar = [
            lambda: f"{self.element()} {update} {self.number()} % 13",
            lambda: f"{self.pick(*NUMBERS)} = {self.number()} % 17",
            lambda: f"{self.pick(*NUMBERS)} += {self.element()} % 3",
        ]
        whole = [
            lambda: f"{u} = {self.vector()} % 11",
            lambda: f"{u} = {self.view()}",
            lambda: f"{self.view()}[:] {update} {self.vector()} % 7",
            lambda: f"{u}[1:] {update} {self.vector(1)}[:-1] % 7",
            lambda: f"{u}[{self.vector(1)} > 1] {update} 2",
            lambda: f"{u}[p] {update} {self.vector(1)} % 7",
            lambda: f"np.add.at({u}, p, {self.vector(1)} % 3)",
            lambda: f"{self.pick(*MATRICES)} {update} {self.matrix()} % 7",
            lambda: f"{u}, {v} = {v}, {u}",
        ]
        return self.pick(*(scalar if self.counters and not self.chance(15) else scalar + whole + whole))

    def block(self, depth, most):
        for _ in range(1 + self.draw(most if self.is_large else min(most, 2))):
            self.statement(depth)

    def clause(self, depth, head, most=1):
        self.lines.append("    " * depth + head)
        self.block(depth + 1, most)

    def statement(self, depth):
        roll = self.draw(100) if depth <= 2 + self.is_large else 0
        if roll < 55 or (roll >= 73 and len(self.counters) >= 2):
            self.lines.append("    " * depth + self.simple())
        elif roll < 67:
            if self.chance(30):
                exits = ["break", "continue"] * bool(self.loops) + ["return s, a", "raise KeyError('x')"]
                self.lines.append("    " * depth + f"if {self.condition()}: {self.pick(*exits)}")
                return
            self.clause(depth, f"if {self.condition()}:")
            if self.chance(40):
                self.clause(depth, "else:")
        elif roll < 73:
            self.clause(depth, "try:", 2)
            self.clause(depth, f"except {self.pick('IndexError', 'LookupError', 'Exception', 'ValueError as error')}:")
            if self.chance(25):
                loops, self.loops = self.loops, self.loops * (last := self.pick("else:", "finally:")).count("else")
                self.clause(depth, last)
                self.loops = loops
        else:
            self.loop(depth, timed=roll < 84)

    def loop(self, depth, timed):
        name, ranges = f"i{depth}", ["n", "n", "n", "1, n", "n - 1, -1, -1", "0, n, 2", *self.counters]
        head = f"for {name} in range({self.pick('steps', 'steps', '2') if timed else self.pick(*ranges)}):"
        if timed and self.chance(20):
            self.lines.append("    " * depth + f"{name} = 0")
            head = f"while ({name} := {name} + 1) <= steps and {self.condition()}:"
        self.counters += [name] * (not timed)
        self.loops += 1
        self.clause(depth, head, 3)
        self.loops -= 1
        del self.counters[len(self.counters) - (not timed) :]
        if self.chance(8):
            self.clause(depth, "else:")


def write(draw):
    writer = Writer(draw)
    start = [f"{name} = {name}.copy()" for name in VECTORS + MATRICES if writer.chance(33)]
    start += ["items, pair, table, box = [t], [s, t], {0: 1}, Box(k)"] * writer.has_objects
    writer.block(1, 4)
    results = [writer.pick(*VECTORS, *MATRICES, *NUMBERS) for _ in range(3)]
    results += ["items", "pair", "table", "box.size"] * writer.has_objects
    return "\n".join([HEAD, *(f"    {each}" for each in start), *writer.lines, f"    return {', '.join(results)}", ""])


def source_of(seed):
    return write(random.Random(seed).randrange)


@strategies.composite
def sources(draw):
    """Hypothesis leans to small numbers, which would make most programs trivial. So half are drawn from a seed."""
    if draw(strategies.booleans()):
        return source_of(draw(strategies.integers(0, 2**48)))
    return write(lambda count: draw(strategies.sampled_from(range(count))))


def arguments_of(seed):
    """Return a function that makes the same arguments each time. Some overlap, and some indices are out of range."""
    chooser = random.Random(seed)
    first, n = chooser.choice(DTYPES), chooser.choice([5, 9, 21, 21, 38, 38, 70])
    dtypes = [chooser.choice(DTYPES) if chooser.random() < 0.1 else first for _ in range(5)]
    overlap, stray, k = chooser.random() < 0.15, chooser.random() < 0.15, chooser.choice([0, 0, 1, -2, -3])
    steps, step, negative = chooser.choice([0, 1, 3, 3]), chooser.choice([1, 1, 1, 2]), chooser.randrange(2)

    def make():
        generator = np.random.default_rng(seed)
        a, b, c = (generator.integers(1, 9, 2 * n + 1).astype(dtype) for dtype in dtypes[:3])
        m, w = (generator.integers(1, 9, (n, n)).astype(dtype) for dtype in dtypes[3:])
        p = generator.integers(-n * negative, n, n)
        p[n // 2] += 2 * n * stray
        b = (a[1:] if overlap else b)[: step * n : step]
        return a[:n], b, c[:n], m, w.T if step == 2 else w, p, k, steps, [1] * step, Box(2)

    return make
