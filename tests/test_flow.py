"""A variable holds what Python gives it, on every path through handlers, loops and exits.

Set FLOWS=first:last to generate other programs.
"""

import contextlib
import os
import random as randomness

import numpy as np
import pytest
from oracle import agree
from test_generated_programs import load

import hotloop


def fails_in_a_handler(a, k):
    kept = a[0]
    try:
        a[1] = a[k]
    except IndexError:
        try:
            kept = a[k + 1]
        except IndexError:
            a[1] = -1
    return kept


def suppresses(a, k):
    kept = a[0]
    with contextlib.suppress(IndexError):
        kept = a[k]
    return kept


def fails_at_the_second_target(a, k):
    kept = a[1]
    with contextlib.suppress(IndexError):
        kept, a[k] = a[0], kept
    return kept


def fails_in_a_guard(a, k):
    kept = a[1]
    with contextlib.suppress(IndexError):
        match a[0]:
            case kept if a[k] > 0:
                a[1] = kept
    return kept


def cleans_up_after_a_break(a, k):
    kept = a[1]
    for _ in range(k):
        try:
            if a[0] > 0:
                break
        finally:
            if k > 2:
                kept = a[0]
        kept = -1.0
    return kept


@pytest.mark.parametrize(
    "function", [cleans_up_after_a_break, fails_in_a_handler, suppresses, fails_at_the_second_target, fails_in_a_guard]
)
def test_a_variable_keeps_its_value_on_the_way_out(function):
    assert hotloop.jit(function)(np.array([6.0, 7.0]), 5) == 6.0


@pytest.mark.parametrize("dtype", ["f8", "f2", "c8", "u1", "?"])
def test_an_assignment_expression_outlasts_an_error_after_it(dtype):
    def function(a, k):
        first = second = None
        with contextlib.suppress(IndexError):
            a[0] = ((first := a[k]) + (first := a[k - 1] if k else k), (second := "set"), a[k + 1])[0]
        return first, second

    kernel = hotloop.jit(function)
    for k in range(4):
        agree(function, np.array([6, 0, 7]).astype(dtype), k, kernel=kernel, ulps=0)


def test_a_slope_passes_through_an_assignment_expression_that_no_error_follows():
    def function(a, k):
        kept = a[0]
        with contextlib.suppress(IndexError):
            kept = a[k] + (kept := 3 * kept) * kept
        return kept

    slope = hotloop.grad(function)
    assert [slope(np.array([6.0, 7.0]), k).tolist() for k in (1, 5)] == [[108, 1], [1, 0]]


def test_an_array_that_an_error_interrupts_is_refused_only_if_it_is_read():
    def function(a, k, reads):
        kept = a
        with contextlib.suppress(IndexError):
            a[0] = (kept := a[1:])[k]
        return a[0] if reads is None else kept[0]

    assert hotloop.jit(function)(np.array([6.0, 7.0]), 5, None) == 6
    with pytest.raises(hotloop.CompileError, match="assign `kept` in a statement of its own"):
        hotloop.jit(function)(np.ones(2), 5, "yes")


@pytest.mark.parametrize(
    "value", ["k * 2**62", "1 << k * 40", "math.factorial(k * 9) % 7", "int(k * 1e30)", "k**60 % 7"]
)
def test_no_handler_hides_that_an_int_is_too_wide(value):
    lines = ["import math", "def program(k):", " try:", f"  x = {value}", " except Exception:", "  x = -1", " return x"]
    with pytest.raises(OverflowError, match="bit"):
        hotloop.jit(load("\n".join(lines) + "\n", f"<{value}>"))(5)


def test_a_handler_takes_an_overflow_that_python_has_too():
    def function(a, x, k):
        caught = 0
        try:
            caught = int(x)
        except OverflowError:
            caught = -1
        try:
            a[0] = k * 2**62
        except OverflowError:
            caught -= 10
        return caught

    assert hotloop.jit(function)(np.zeros(1, int), np.inf, 5) == -11


def test_a_loop_goes_on_by_a_test_that_assigns():
    def function(a):
        k = total = 0
        while k < len(a) and (value := a[k]) > 0:
            k, total = k + 1, total + value
        return total

    assert hotloop.jit(function)(np.array([1, 2, 4, -1, 8])) == 7


class Flow:
    def __init__(self, seed):
        self.random = randomness.Random(seed)

    def value(self):
        x, k = self.random.choice("xyz"), self.random.randrange(6)
        return self.random.choice([f"a[k + {k}]", f"a[k + {k}]", f"{k + 10}", f"{x} + 1", f"60 // (k - {k})", "k"])

    def test(self):
        x, k = self.random.choice("xyz"), self.random.randrange(6)
        plain = [f"k > {k}", f"k % 2 == {k % 2}", f"{x} > {k * 9}", f"{x} % 2", f"a[k + {k}] % 2"]
        return self.random.choice([*plain * 3, *[f"k > {k} and ({x} := a[k]) > 9"] * 3, f"({x} := k) < a[k + {k}]"])

    def block(self, depth, in_loop):
        count = self.random.choice([1, 1, 2])
        return [f"    {line}" for _ in range(count) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop):
        pick, (x, y) = self.random.choice, self.random.sample("xyz", 2)
        if depth <= 0 or self.random.random() < 0.3:
            leaves = [f"return {x}", "raise IndexError", *["break", "continue"] * 2 * in_loop]
            targets = [x] * 6 + [f"{x} = a[k + 1]", f"a[k + 1] = {x}"]
            pairs = [f"{x}, {y}", f"{x}, a[k + 2]", f"a[k + 2], {x}"]
            options = [f"{each} = {self.value()}" for each in targets] + [f"{x} += a[k]"]
            options += [f"{each} = {self.value()}, {self.value()}" for each in pairs]
            return [pick([*options, *[f"if {self.test()}: {pick(leaves)}"] * 2, pick(leaves[2:] or ["pass"])])]

        def clause(head, in_loop=in_loop, chance=1):
            return [f"{head}:", *self.block(depth - 1, in_loop)] if self.random.random() < chance else []

        error = pick(["IndexError", "IndexError", "ZeroDivisionError", "Exception"])
        match pick(["if", "for", "while", "try", "try", "try", "finally", "with", "match"]):
            case "if":
                return clause(f"if {self.test()}") + clause("else", chance=0.5)
            case "for":
                targets = pick([f"{x}, _", "_, _", "_, _", f"{x}, a[k + 3]"])
                return clause(f"for {targets} in enumerate(range(k % 3))", True) + clause("else", chance=0.3)
            case "while":
                head, *body = clause(f"while n{depth} < k % 3{pick(['', f' and ({self.test()})'])}", True)
                return [f"n{depth} = 0", head, f"    n{depth} += 1", *body, *clause("else", chance=0.3)]
            case "try":
                handlers = clause(f"except {error}") + clause("except ArithmeticError", chance=0.2)
                return clause("try") + handlers + clause("else", chance=0.3) + clause("finally", False, 0.15)
            case "finally":
                return clause("try") + clause("finally", False)
            case "with":
                return clause(f"with contextlib.suppress({error})")
        cases = clause("case 1") + clause(f"case {x} if {self.test()}") + clause("case _", chance=0.5)
        return ["match k:", *(f"    {line}" for line in cases)]

    def source(self):
        body = self.block(3, False) + self.block(2, False)
        ending = f"    return {', '.join(self.random.sample('xyz', self.random.randint(1, 3)))},"
        return "\n".join(
            ["import contextlib", "def program(a, k):", "    x, y, z = k + 21, k + 32, k + 43", *body, ending, ""]
        )


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("FLOWS", "0:60").split(":"))))
def test_a_generated_flow(seed):
    function = load(Flow(seed).source(), f"<flow {seed}>")
    kernel = hotloop.jit(function)
    errors = {type(agree(function, np.arange(7) * 3 + 1, k, kernel=kernel, ulps=0)) for k in range(-1, 9)}
    assert errors <= {type(None), IndexError, ZeroDivisionError}
