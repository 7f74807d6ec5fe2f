"""Checks that are dropped by induction: the right ones go, and no index that would wrap or raise is missed."""

import os
import random

import numpy as np
import pytest
from oracle import agree, outcome
from test_generated_programs import load

import hotloop
from hotloop.ir import ops
from hotloop.ir.expr import postorder
from hotloop.ir.program import Loop, expressions_in, walk
from hotloop.runtime import compiler

SEEDS = range(*map(int, os.environ.get("WALKS", "0:24").split(":")))


def source_of(seed):
    """Three indices walk about under tests that nearly keep them in range."""
    pick = random.Random(seed).choice

    def index(name=None):
        return pick(["{}", "{}", "{}", "{} - 1", "{} + 1", "2 * {} + 1"]).format(name or pick("ijk"))

    def test(name):
        ranges = ["{} < n", "{} < len(b)", "{} <= n", "{} >= 0", "{} > 0", "{} >= -1", "0 <= {} < n", "{} != n"]
        found = pick(ranges).format(index(name))
        return found + pick(["", "", f" and a[{index(name)}] > 2", f" and {pick('ijk')} < n", " or total < 2"])

    def move(name):
        moves = ["{0} += 1", "{0} += 1", "{0} -= 1", "{0} -= 1", "{0} = 2 * {0} + 1", "{0} //= 2", "{0} = {1}"]
        return pick([*moves, "{0} = int(a[{0}])", "{0} = min({0} + 2, {1})"]).format(name, pick("ijk"))

    def block(depth, name):
        lines = []
        for kind in (pick(range(6 if depth < 3 else 3)) for _ in range(pick([1, 2, 3]))):
            other = pick([name, name, *"ijk"])
            if kind < 3:
                lines += [[f"total += a[{index(other)}]", f"b[{index(other)}] = total % 7", move(other)][kind]]
            elif kind == 3:
                lines += [f"if {test(other)}:", *block(depth + 1, other), "else:", *block(depth + 1, name)]
            else:
                lines += loop(depth, other)
        return [f"    {each}" for each in lines]

    def loop(depth, name):
        turns, start = f"turns{depth}", pick(["0", "0", "1", "n - 1", "n // 2", "start", name, name])
        heads = [f"while ({test(name)}) and {turns} < 9:"] * 3 + [f"for _ in range({pick(['n', 'n - 1', '4'])}):"]
        body = [*block(depth + 1, name), f"    {move(name)}", f"    {turns} += 1"]
        return [f"{name} = {start}", f"{turns} = 0", pick(heads), *body]

    lines = ["n = len(a)", "i = j = k = total = 0", *loop(0, "i"), "return i, j, k, int(total)"]
    return "def program(a, b, start):\n" + "".join(f"    {each}\n" for each in lines)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_walk_wraps_and_raises_as_python_does(seed):
    function, generator = load(source_of(seed), f"<walk {seed}>"), np.random.default_rng(seed)
    kernel = hotloop.jit(function)
    for size in (12, 12, 7, 7, 4, 3, 2, 2):
        a, b = generator.integers(-1, size, size), np.zeros(size + generator.integers(0, 2), np.int64)
        start = int(generator.integers(-2, size))
        # A Python int that passes 64 bits raises here, by design.
        if not isinstance(outcome(kernel, (a, b.copy(), start), {})[1], OverflowError):
            agree(function, a, b, start, kernel=kernel)


def insert_last(a):
    j = len(a) - 2
    while j >= 0 and a[j] > a[j + 1]:
        a[j], a[j + 1] = a[j + 1], a[j]
        j -= 1


def descend(a):
    node = total = 0
    while 2 * node + 2 < len(a):
        node = 2 * node + 1 if a[node] > a[2 * node + 2] else 2 * node + 2
        total += a[node]
    return total


def common(a):
    i = j = count = 0
    while i < len(a) and j < len(a):
        if a[i] < a[j] + 2:
            i += 1
        else:
            j, count = j + 1, count + 1
    return count


@pytest.mark.parametrize("function", [insert_last, descend, common])
def test_loop_whose_own_test_keeps_it_in_range_has_no_checks(function, monkeypatch):
    programs = {}
    monkeypatch.setattr(compiler, "observers", [*compiler.observers, programs.__setitem__])
    agree(function, np.random.default_rng(0).integers(0, 9, 40))
    (loop,) = (each for each in walk(programs["lower"].body) if isinstance(each, Loop))
    assert not {node.op for node in postorder(expressions_in(loop.body))} & {ops.WITHIN, ops.WRAP, ops.FITS}


def test_bound_of_an_index_is_not_multiplied_past_64_bits():
    def backwards(a):
        k, left, total = 0, len(a), 0.0
        while left:
            for _ in range(len(a)):
                total += a[k]
                k -= 1
            left //= 2
        return total

    for size in (2, 6, 12, 13):
        assert isinstance(agree(backwards, np.ones(size)), IndexError)
