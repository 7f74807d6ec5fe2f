"""Loops that are run again and again on too little data for threads or tiles."""

import ctypes

import numpy as np
import pytest
from oracle import agree, assert_same, random
from targets import kernel_for

import hotloop
from hotloop.backends.llvm.abi import Probation
from hotloop.backends.llvm.target import Library, compile_object, host_machine
from hotloop.backends.llvm.text import Module
from hotloop.ir import sizes
from hotloop.runtime import probation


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


def test_a_sum_has_the_same_bits_through_the_trials_of_its_threads():
    def sums(x, steps):
        x, totals = x.copy(), np.empty(steps)
        for step in range(steps):
            totals[step] = np.sum(np.exp(x) * np.tanh(x))
            x[0] *= totals[step] != 0
        return totals

    kernel, x = hotloop.jit(sums), random(9001)
    assert "@probation" in kernel.explain(x, 1).source
    totals = kernel(x, 2000)
    assert len(set(totals)) == 1
    assert_same(totals[:1], sums(x, 1), 256)


def test_brief_loops_go_the_faster_way_and_follow_a_change():
    module, state, now = Module("linux"), np.zeros(len(Probation), np.int64), [0]
    probation.define(module)

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64)
    def clock(time, _):
        time[0], time[1] = divmod(now[0], 10**9)
        return 1

    symbols = {"timespec_get": ctypes.cast(clock, ctypes.c_void_p).value}
    library = Library(compile_object(module.text(), host_machine()), ["goes_alone"], symbols)
    goes_alone = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(library["goes_alone"])

    def share_alone(shared, alone):
        """Each loop takes one of these times. The longest rest is over before the count starts."""
        answers = []
        for _ in range(60_000):
            answers.append(goes_alone(state.ctypes.data))
            now[0] += alone if answers[-1] else shared
        return np.mean(answers[20_000:])

    assert 0 < share_alone(2000, 3000) < 0.01
    assert 0.98 < share_alone(5000, 3000) < 1
    assert share_alone(2950, 3000) > 0.98
    assert share_alone(2000, 3000) < 0.01
