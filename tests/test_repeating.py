"""Loops that are run again and again on too little data for threads or tiles."""

import numpy as np
import pytest
from oracle import agree, assert_same, random
from targets import kernel_for

import hotloop
from hotloop.ir import sizes
from hotloop.lower import repeating


def damped(x, steps):
    x = x.copy()
    for _ in range(steps):
        x[1:-1] += (x[2:] - 2 * x[1:-1] + x[:-2]) / 10
        x -= (x * x).sum() / (100 * x.size)
    return x


def ring(x, steps):
    for _ in range(steps):
        x = x + (np.roll(x, 1) - np.roll(x, -2)) / 10
    return x


def in_place(x, steps):
    for _ in range(steps):
        x[1:-1] = (x[2:] + x[:-2]) / 2


def binned(x, steps):
    totals, labels = np.zeros(7, x.dtype), np.arange(len(x)) % 7
    for step in range(steps):
        np.add.at(totals, labels, x / (step + 1 + abs(totals[0])))
    return totals


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [damped, ring, in_place, binned])
def test_short_arrays_get_the_bits_of_the_code_for_long_ones(function, dtype, monkeypatch):
    def outcomes(kernel):
        arrays = [(random(n, dtype=dtype), steps) for n in (300, 2048, 17) for steps in (5, 4, 0)]
        return [(kernel(*each), each) for each in arrays]

    short = outcomes(kernel := kernel_for(function))
    agree(function, random(2000, dtype=dtype), 7, kernel=kernel, ulps=256)
    source = hotloop.jit(function).explain(random(300, dtype=dtype), 5).source
    monkeypatch.setattr(sizes, "_FEW", 0)
    assert hotloop.jit(function).explain(random(300, dtype=dtype), 5).source != source
    assert_same(outcomes(kernel_for(function)), short, 0)


def test_long_arrays_cost_one_more_compile():
    kernel = hotloop.jit(damped)
    for length in (100, 2000, 30, 2100, 50_000, 700, 9000):
        agree(damped, random(length), 3, kernel=kernel, ulps=256)
    assert kernel.stats().compiles == 2


def test_a_sum_that_stays_with_a_light_stage_keeps_its_bits(monkeypatch):
    def settle(x, steps):
        x, total = x.copy(), 0.0
        for _ in range(steps):
            total += np.sum(np.exp(x) * np.tanh(x))
            x *= 1 - 1 / (2 + total * total)
        return x, total

    conditions, stays = [], repeating.Repeated.stays

    def noted(self, stage):
        conditions.append(self.assumptions.example(condition := stays(self, stage)))
        return condition

    x = random(10_001)
    monkeypatch.setattr(repeating.Repeated, "stays", noted)
    together = kernel_for(settle)(x, 4)
    assert conditions == [True, True]
    monkeypatch.setattr(repeating, "_MOVE", 0)
    assert_same(kernel_for(settle)(x, 4), together, 0)
    assert conditions[2:] == [False, False]
    assert_same(together, settle(x, 4), 256)
