"""Loops that take another form when they are short give what Python gives, on both sides of each limit."""

import numpy as np
import pytest
from oracle import agree, random

import hotloop


def powers_by_column(x, count):
    table = np.empty((len(x), count))
    for k in range(count):
        table[:, k] = x**k
    return table


def moments(x, count):
    found = np.empty(count)
    for k in range(count):
        found[k] = np.mean(np.abs(x) ** k)
    return found


def waves(x, count):
    return np.sin(x[:, None] * np.arange(count))


def history(x, count):
    states = np.ones((len(x), count))
    for t in range(1, len(x)):
        for k in range(count):
            states[t, k] = states[t - 1, k] / 2 + x[k]
    return states


def sorted_windows(x, count):
    found = np.empty((20, count))
    for i in range(20):
        found[i] = np.sort(x[i : i + count])
    return found


@pytest.mark.parametrize("function", [powers_by_column, moments, waves, history, sorted_windows])
def test_a_count_on_each_side_of_the_limits(function):
    kernel, x = hotloop.jit(function), random(301)
    for count in (3, 0, 1, 4, 5, 16, 17, 32, 33, 63, 64, 65):
        assert agree(function, x, count, kernel=kernel, ulps=64) is None


@pytest.mark.parametrize("function", [powers_by_column, moments, waves])
def test_a_short_loop_leaves_the_lanes_to_a_long_one(function):
    lines = str(hotloop.jit(function).explain(random(1000), 3)).splitlines()
    assert any("range(1000)" in line and "lanes" in line for line in lines)


def test_a_power_of_zero_is_one_beside_other_exponents():
    x = np.array([0.0, -0.0, np.nan, np.inf, -np.inf, -2.5, 1e-320])
    agree(lambda x, y: x[:, None] ** y, x, np.array([0.0, -0.0, 1, 2, 3, 0, 5, 0, 0]))


@pytest.mark.parametrize("dtype", ["f8", "f4", "u1", "i8"])
def test_a_short_sort_in_a_loop_keeps_ties_and_puts_nan_last(dtype):
    def function(a):
        for i in range(len(a)):
            a[i] = np.sort(a[i])

    a = (random(50, 11) * 2).round()
    a = np.where(a == 1, np.nan, a).astype(dtype) if dtype[0] == "f" else np.abs(a).astype(dtype)
    kernel, want = hotloop.jit(function), np.sort(a, 1)
    kernel(a)
    np.testing.assert_array_equal(a, want)
    assert "through Python" not in str(kernel.explain(a))


@pytest.mark.parametrize("dtype", ["f8", "f4", "u1"])
def test_a_loop_that_reads_ahead_has_whole_chunks_and_a_rest(dtype):
    def function(a, gap):
        for i in range(len(a) - gap):
            a[i] = a[i] + a[i + gap]
        for i in range(len(a) - 1, 0, -1):
            a[i] = a[i - 1]

    kernel = hotloop.jit(function)
    for length in (9, 16, 17, 18, 33, 34, 129, 130, 300):
        for gap in (1, 7, 0):
            assert agree(function, random(length, dtype=dtype), gap, kernel=kernel, ulps=0) is None


def test_a_library_result_is_written_in_order_or_refused():
    def function(a, count):
        b = np.linalg.solve(np.eye(len(a)), a) if count < 90 else np.broadcast_to(a, a.shape)
        for i in range(count):
            b[i] = b[i + 1] * 2
        return b

    kernel = hotloop.jit(function)
    errors = [type(agree(function, random(70), count, kernel=kernel)) for count in (69, 70, 0, 95)]
    assert errors == [type(None), IndexError, type(None), ValueError]
