"""Containers that may be one and the same, by a branch or a loop, change together as they do in Python.

Set ALIASES=first:last to generate other programs.
"""

import os
import random as randomness
import re

import numpy as np
import pytest
from oracle import agree
from test_generated_programs import load

import hotloop

# For each kind: how to make one, what to do with two (X and Y) and a number (E), and how to show one.
KINDS = [
    (
        "[1, 2, 3]; [k, 5]; []; list(range(k + 1)); [k] * 2; [i * 2 for i in range(k)]",
        "X.append(E); X.extend(Y); X += Y; X = X + Y; X *= 2; X.reverse(); X.sort(); X[1:] = Y; X[:1] = Y[::-1]; "
        "X.insert(k, E); if X: s += X.pop(); if X: X[0] += E; X.clear(); X = Y[1:]; del X[:1]; s += X < Y",
        "list(X)",
    ),
    (
        "{1, 2, 3}; {k, 5}; set(); set(range(k + 1))",
        "X.add(E); X.update(Y); X |= Y; X &= Y; X ^= Y; X = X - Y; X.discard(E); X = Y.copy(); s += E in X; "
        "X.difference_update(Y); X.intersection_update(Y); X.symmetric_difference_update(Y)",
        "sorted(X)",
    ),
    (
        "{1: 2, 3: 4}; {k: 5}; {}; {i: i for i in range(k + 1)}",
        "X[E] = E; X.update(Y); X |= Y; s += X.pop(E, 0); s += X.setdefault(k, E); X.clear(); X = {**X, **Y}",
        "list(X.items())",
    ),
    (
        "deque([1, 2, 3]); deque([k, 5]); deque(); deque(range(k + 1), 3)",
        "X.append(E); X.extend(Y); X.extendleft(Y); X += Y; X.rotate(k); if X: s += X.popleft(); X = Y.copy()",
        "list(X)",
    ),
]
COUNT = 8


def source_of(seed):
    generator = randomness.Random(seed)
    pick, (makers, changes, shown) = generator.choice, KINDS[seed % len(KINDS)]

    def statement(depth):
        (x, y, z), chance, test = generator.choices("pqr", k=3), generator.random(), pick(["k == 1", "k", "s % 2"])
        if depth and chance < 0.3:
            head = pick([f"if {test}:", f"for _{depth} in range(k):"])
            return [head, *(f"    {line}" for _ in range(2) for line in statement(depth - 1))]
        if chance < 0.5:
            return [pick([f"{x} = {y} if {test} else {z}", f"{x}, {y} = {y}, {x}", f"s += {x} is {y}"])]
        change = re.sub(r"\bE\b", lambda _: pick(["k", "5", f"len({z})"]), pick(changes.split("; ")))
        return [change.replace("X", x).replace("Y", y)]

    lines = ["k, s = int(choices[0]), 0", *(f"{name} = {pick(makers.split('; '))}" for name in "pqr")]
    lines += [line for _ in range(4) for line in statement(2)]
    lines += [f"return s, {', '.join(shown.replace('X', name) for name in 'pqr')}"]
    return "from collections import deque\ndef program(choices):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("first", range(*map(int, os.environ.get("ALIASES", "0:48").split(":")), COUNT))
def test_generated_aliases(first):
    compiled = 0
    for seed in range(first, first + COUNT):
        function = load(source_of(seed), f"<aliases {seed}>")
        kernel = hotloop.jit(function)
        try:
            errors = [agree(function, np.array([k]), kernel=kernel, ulps=0) for k in range(3)]
        except hotloop.CompileError as error:
            assert "not compiled for" not in str(error)
        else:
            assert errors == [None] * 3
            compiled += 1
    assert compiled >= COUNT // 2
