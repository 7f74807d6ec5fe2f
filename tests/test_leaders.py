"""Searches as people write them find what Python finds, on lanes. Set SEARCHES=first:last to generate others."""

import math
import os
import random as randomness

import numpy as np
import pytest
from guards import between_guard_pages
from oracle import agree
from test_generated_programs import load

import hotloop

SIZES = 0, 1, 15, 33, 64, 150, 701
POOLS = [0.0, -0.0], [-1.0, 1.0, 2.0, np.nan], [np.inf], [-np.inf, np.inf, 3.0], np.linspace(-2, 2, 999)


def by_position(x, wanted, start):
    for j in range(len(x)):
        if abs(x[j]) > abs(x[start]):
            start = j
    return start


def first_wanted_then_better(x, wanted, _):
    leader = -1
    for j in range(len(x)):
        if wanted[j] and (leader < 0 or x[j] < x[leader]):
            leader = j
    return leader


def skipping(x, wanted, centre):
    best, where = 1e300, -1
    for j in range(len(x)):
        if not wanted[j]:
            continue
        gap = x[j] - x[centre]
        if gap < best:
            best, where = gap, j
    return best, where


def both_ends(x, wanted, _):
    low, high, where = math.inf, -math.inf, -1
    for j in range(len(x)):
        if wanted[j]:
            value = x[j] * 2
            if value < low:
                low = value
            if value > high:
                high, where = value, j
    return low, high, where


def relaxing(x, wanted, centre):
    least, via, best, where = np.ones(len(x)), np.zeros(len(x), int), math.inf, 0
    for j in range(len(x)):
        if wanted[j]:
            if x[j] - x[centre] < least[j]:
                least[j], via[j] = x[j] - x[centre], j
            if least[j] < best:
                best, where = least[j], j
    return least, via, best, where


def cases(seed, sizes=SIZES):
    generator = np.random.default_rng(seed)
    for size in sizes:
        for pool in POOLS:
            wanted = generator.random(size) < generator.choice([0, 0.02, 0.5, 1])
            yield generator.choice(pool, size), wanted, int(generator.choice([0, 0, -1, size // 2, size]))


@pytest.mark.parametrize("function", [by_position, first_wanted_then_better, skipping, both_ends, relaxing])
def test_a_search_has_lanes_and_python_s_answer(function):
    kernel, x, wanted = hotloop.jit(function), np.linspace(1, 2, 300), np.arange(300) % 3 > 0
    assert "each lane" in kernel.explain(x, wanted, 0).ir
    with np.errstate(all="ignore"):
        for arguments in cases(0, (*SIZES, 70_001)):
            agree(function, *arguments, kernel=kernel, ulps=0)
    for guarded in between_guard_pages(x):
        assert str(kernel(guarded, wanted, 0)) == str(function(x, wanted, 0))


def source_of(seed):
    pick = randomness.Random(seed).choice
    term = pick(["x[@]", "abs(x[@])", "x[@] - x[k]", "-x[@]", "x[@] * y[@]", "int(y[@] * 3)", "x[len(x) - 1 - @]"])
    beats, guard = pick("< > < > <= >=".split()), pick(["True", "wanted[j]", "not wanted[j]", "y[j] > 0", "j != k"])
    new, old = (term.replace("@", each) for each in "jm")
    test, noted = pick(
        [
            (f"{new} {beats} {old}", "m = j"),
            (f"m < 0 or {new} {beats} {old}", "m = j"),
            (f"m == -1 or {old} {beats} {new}", "m, other = j, y[j]"),
            (f"{new} {beats} best", f"best, m = {new}, j"),
            (f"{new} {beats} best", f"best, other = {new}, y[j] + j"),
        ]
    )
    effect = pick(["pass", "count += 1", "y[j] += 1", "out[j] = x[k]"])
    search = pick(
        [
            f"if {guard} and ({test}):\n    {noted}",
            f"if {guard}:\n    {effect}\n    if {test}:\n        {noted}",
            f"if not ({guard}):\n    {pick(['pass', 'count += j'])}\n    continue\nif {test}:\n    {noted}",
        ]
    )
    steps = pick(["len(x)", "len(x)", "k, len(x)", "1, len(x), 2", "len(x) - 1, -1, -1", "len(x) + k % 2"])
    return (
        "import numpy as np\n"
        "def program(x, wanted, k):\n    y, out = np.cos(np.arange(len(x))).round(1), np.zeros(len(x))\n"
        f"    m, best, other, count = {pick(['0', '-1', '-1', 'k'])}, {pick(['np.inf', '-np.inf', '0.5'])}, 0.0, 0\n"
        f"    for j in range({steps}):\n" + "".join(f"        {line}\n" for line in search.splitlines())
    ) + "    return m, best, other, count, y, out\n"


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("SEARCHES", "0:12").split(":"))))
def test_a_generated_search(seed):
    function = load(source_of(seed), f"<search {seed}>")
    kernel = hotloop.jit(function)
    with np.errstate(all="ignore"):
        errors = {type(agree(function, *each, kernel=kernel, ulps=0)) for each in cases(seed, (701, 33, 0))}
    assert type(None) in errors <= {type(None), IndexError}
