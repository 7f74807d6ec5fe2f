"""Random programs of views, aliases, loops, branches and errors, as source text.

All arithmetic is on integers, or on floats that hold small whole numbers, so results must match exactly.
"""

import random

import numpy as np

VECTORS, MATRICES, NUMBERS = ["a", "b", "c"], ["m", "w"], ["s", "t"]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counters = []
        self.lines = []
        self.loops = 0

    def pick(self, *options):
        choice = self.random.choice(options)
        return choice() if callable(choice) else choice

    def index(self):
        if not self.counters or self.random.random() < 0.12:
            return self.pick("0", "1", "-1", "2", "k", "n - 1")
        i = self.pick(*self.counters, self.counters[-1])
        return self.pick(
            i, i, i, i, i, i, f"{i} - 1", f"({i} + 1) % n", f"n - 1 - {i}", f"p[{i}]", f"{i} // 2", f"{i} + k"
        )

    def element(self):
        vector = f"{self.pick(*VECTORS)}[{self.index()}]"
        return self.pick(vector, vector, lambda: f"{self.pick(*MATRICES)}[{self.index()}, {self.index()}]")

    def number(self, depth=2):
        if depth == 0:
            return self.pick(self.element, self.element, self.element, *NUMBERS, "k", "2", "-3", *self.counters[-1:])
        x, y = self.number(depth - 1), self.number(depth - 1)
        return self.pick(
            x, x, f"({x} + {y})", f"({x} - {y})", f"({x} * {y} % 7)", f"max({x}, {y})", f"abs({x})", f"({x} // 2)",
            lambda: f"({x} if {self.condition()} else {y})",
            lambda: self.pick(x, x, f"{self.vector(0)}.{self.pick('sum', 'max', 'argmin')}()",
                              f"{self.pick(*VECTORS)}[:{self.index()}].sum()"),
        )  # fmt: skip

    def condition(self):
        test = f"{self.number(0)} {self.pick('<', '>', '!=', '>=')} {self.number(0)}"
        return self.pick(test, test, test, lambda: f"({test} {self.pick('and', 'or')} {self.number(0)} % 2 == 0)")

    def view(self):
        name, matrix = self.pick(*VECTORS), self.pick(*MATRICES)
        return self.pick(
            name, name, name, name, f"{name}[::-1]", f"{matrix}[{self.index()}]", f"{matrix}[:, {self.index()}]"
        )

    def vector(self, depth=2):
        if depth == 0:
            return self.view()
        x, y = self.vector(depth - 1), self.vector(depth - 1)
        return self.pick(
            x, f"({x} + {y})", f"({x} - {self.number(0)})", f"({x} * {y} % 5)",
            f"np.where({x} > {y}, {x}, {self.number(0)})",
            f"np.minimum({x}, {y})", f"{x}[p]", f"np.roll({x}, 1)", f"{x}.copy()", f"({x}.cumsum() % 9)",
            lambda: f"({self.matrix(depth - 1)}.{self.pick('sum', 'max')}({self.pick('0', '1')}) % 11)",
        )  # fmt: skip

    def matrix(self, depth=1):
        name = self.pick(*MATRICES)
        if depth == 0:
            return self.pick(name, name, f"{name}.T", f"{name}[::-1]")
        x, v = self.matrix(depth - 1), self.vector(depth - 1)
        return self.pick(
            x,
            f"({x} + {v})",
            f"({x} - {v}[:, None])",
            f"({x} * {self.matrix(0)} % 5)",
            f"({v} - {self.view()}[:, None])",
        )

    def simple(self):
        u, v, update = self.pick(*VECTORS), self.pick(*VECTORS), self.pick("=", "+=", "-=")
        scalar = [
            lambda: f"{self.element()} {update} {self.number()} % 13",
            lambda: f"{self.pick(*NUMBERS)} = {self.number()} % 17",
            lambda: f"{self.pick(*NUMBERS)} += {self.element()}",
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
        in_element_loop = self.counters and self.random.random() < 0.85
        return self.pick(*(scalar if in_element_loop else scalar + whole + whole))

    def block(self, depth, count):
        for _ in range(count):
            self.statement(depth)

    def statement(self, depth):
        def line(text):
            self.lines.append("    " * depth + text)

        roll = self.random.random()
        if depth > 3 or roll < 0.58:
            line(self.simple())
        elif roll < 0.7:
            line(f"if {self.condition()}:")
            exits = ["break", "continue"] * bool(self.loops) + ["return s, a", "raise KeyError('x')"][
                : self.random.randrange(3)
            ]
            if exits and self.random.random() < 0.3:
                line("    " + self.pick(*exits))
                return
            self.block(depth + 1, 1)
            if self.random.random() < 0.4:
                line("else:")
                self.block(depth + 1, 1)
        elif len(self.counters) < 2:
            name, timed = f"i{depth}", roll < 0.82
            ranges = ["n", "n", "n", "1, n", "n - 1, -1, -1", "0, n, 2", *self.counters]
            line(f"for {name} in range({self.pick('steps', 'steps', '2') if timed else self.pick(*ranges)}):")
            self.counters += [name] * (not timed)
            self.loops += 1
            self.block(depth + 1, self.random.randint(1, 3))
            self.loops -= 1
            del self.counters[len(self.counters) - (not timed) :]
        else:
            line(self.simple())


def source_of(seed):
    writer = Writer(seed)
    start = [writer.pick("pass", "pass", f"{name} = {name}.copy()") for name in VECTORS + MATRICES]
    writer.block(1, writer.random.randint(1, 4))
    results = writer.random.sample(VECTORS + MATRICES + NUMBERS, 3)
    head = ["import numpy as np", "def program(a, b, c, m, w, p, k, steps):", "    n, s, t = len(a), 0, a[0]"]
    return "\n".join([*head, *(f"    {each}" for each in start), *writer.lines, f"    return {', '.join(results)}", ""])


def arguments_of(seed, call):
    """Return a function that makes the same arguments each time. Some overlap, and some indices are out of range."""
    chooser = random.Random(f"{seed} {call}")
    dtype, n = random.Random(seed).choice(["f8", "f8", "i8"]), chooser.choice([5, 9, 21, 38, 38, 150])
    overlap, stray, k = chooser.random() < 0.15, chooser.random() < 0.15, chooser.choice([0, 0, 1, -2])
    steps, step = chooser.choice([0, 1, 3, 3]), chooser.choice([1, 1, 1, 2])

    def make():
        generator = np.random.default_rng([seed, call])
        a, b, c = (generator.integers(1, 9, 2 * n + 1).astype(dtype) for _ in range(3))
        m, w = (generator.integers(1, 9, (n, n)).astype(dtype) for _ in range(2))
        p = generator.integers(-n * (call % 2), n, n)
        p[n // 2] += 2 * n * stray
        return a[:n], (a[1:] if overlap else b)[: step * n : step], c[:n], m, w.T if step == 2 else w, p, k, steps

    return make
