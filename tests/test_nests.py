"""Loops whose iterations depend on each other give Python's answer. Set NESTS=first:last to run others, or more."""

import math
import os

import nests
import numpy as np
import pytest
from oracle import agree, assert_same, random
from targets import TARGETS, kernel_for
from test_generated_programs import load
from test_schedules import at_random

import hotloop
from hotloop.schedule import wavefront
from hotloop.schedule.choices import Choices

SEEDS = range(*map(int, os.environ.get("NESTS", "0:48").split(":")))


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(wavefront, "_LEAST_ROW_WORK", 50)
    monkeypatch.setattr(wavefront, "_TILE_WORK", 300)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_nest_gives_python_s_integers(seed, small_tiles):
    function = load(nests.source_of(seed), f"<nest {seed}>")
    kernel = kernel_for(function, TARGETS[seed // 7 % len(TARGETS)], choices=at_random(seed) if seed % 3 == 0 else None)
    is_cubic = nests.FAMILIES[seed % len(nests.FAMILIES)] is nests.triangle
    for n, m, margins in (
        [(29, 35, (2, 2)), (6, 7, (3, 2))] if is_cubic else [(43, 99, (2, 3)), (43, 99, (0, 1)), (6, 7, (2, 2))]
    ):
        a, b = (random(n, m, dtype="i8", seed=k) for k in (0, 1))
        shifts = np.array([1, 0, -1, 17, -20, 3, -2, 40]) % m - m * (np.array([1, 0, -1, 17, -20, 3, -2, 40]) < 0)
        error = agree(function, a, b, a[0] + 1, b[:, 0] + 2, np.array(margins), shifts, kernel=kernel, ulps=0)
        assert isinstance(error, IndexError | None)


def relax(u, source):
    change, squares = 0.0, 0.0
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            step = 0.25 * (u[i - 1, j] + u[i + 1, j + 1] + u[i, j - 1] + u[i, j + 1] - source[i, j]) - u[i, j]
            u[i, j] += 1.5 * step
            change = max(change, abs(step))
            squares += step * step
    return change, squares


def test_rows_in_step_and_on_threads_change_no_bit(small_tiles):
    results = []
    for rows in (0, 1, 3, 6):
        choices = Choices(otherwise=lambda x, rows=rows: rows if x.kind == "abreast" else x.greedy)
        u, source = random(70, 150), random(70, 150, seed=1)
        results.append((kernel_for(relax, choices=choices)(u, source), u))
        assert [each.value for each in choices.made.values() if each.kind == "abreast"] == [rows]
    assert_same(results[1:], [results[0]] * 3, 0)
    agree(relax, random(70, 150), random(70, 150, seed=1), ulps=2**12)


def extremes(x, wanted):
    low, high, first, nearest, which, total = x[0], -math.inf, -1, math.inf, None, 0.0
    for i in range(len(x)):
        low = min(low, x[i])
        if x[i] > high:
            high, first = x[i], i
        total += wanted[i]
    for i in range(len(x)):
        if wanted[i] and abs(x[i]) < nearest:
            nearest, which = abs(x[i]), x[i]
    return low, high, first, nearest, which, total


@pytest.mark.parametrize("size", [1, 141, 700, 130_001])
def test_a_search_on_lanes_finds_the_first_of_equal_terms(size):
    kernel, generator = hotloop.jit(extremes), np.random.default_rng(size)
    pools = [[0.0, -0.0], [-1.0, 1.0, 2.0, np.nan], [-np.inf], [np.nan], generator.normal(size=size)]
    for pool in pools[:: 1 if size < 1000 else 2]:
        x, wanted = generator.choice(pool, size), generator.random(size) < 0.5
        agree(extremes, x, wanted, kernel=kernel, ulps=0)
    assert "each lane" in kernel.explain(x, wanted).ir or size == 1


def filtered(x, y, gain):
    state = 0.0
    for i in range(len(x)):
        state = gain * state + math.exp(x[i]) * math.sin(x[i])
        y[i] = state + y[i - 1] * 0.5 - y[i - 2] * 0.25
    return state


@pytest.mark.parametrize("size", [0, 2, 64, 203])
def test_terms_computed_ahead_leave_memory_as_python_does_at_an_error(size):
    x = random(size)
    agree(filtered, x, random(size, seed=1), 0.9, ulps=64)
    x[size // 2 :] = 710
    assert isinstance(agree(filtered, x, random(size, seed=1), 0.9, ulps=64), OverflowError) == (size > 0)


@pytest.mark.parametrize("power", [709.782712893384, 709.7827128933841, math.inf, math.nan])
def test_exp_overflows_where_python_s_does(power):
    agree(lambda x: math.exp(x), power)


def largest_of_kinds(small, large, out):
    best, kinds = 0, 0
    for i in range(len(small)):
        best = max(best, small[i], large[i] - 3, 1)
        out[i] = min(best, small[i] + 100, large[i] * 50)
        kinds = kinds * 3 + isinstance(best, int) + 2 * isinstance(best, np.int8)
    return best, best > small[0], best > 2, kinds


@pytest.mark.parametrize("large", [[0, 0, 0], [1, 9, 2], [4, 3, 400], [-9, 0, 0]])
def test_the_largest_of_several_kinds_of_integer_keeps_its_kind(large):
    for small in ([0, 1, 1], [1, 6, 7]):
        agree(largest_of_kinds, np.array(small, np.int8), np.array(large), np.zeros(3, np.int8))


def squared_distances(x, y, out):
    for i in range(len(out)):
        a, b = int(x[i]), int(y[i])
        out[i] = (a * a + (b - i) ** 2) % 1_000_003 + (a * b) // 7 % 5 + float(a * b)


@pytest.mark.parametrize("target", TARGETS)
def test_wide_steps_are_exact_on_either_side_of_the_narrow_path(target):
    ends = [sign * (2**bits + step) for bits in (0, 30, 31, 32, 62) for step in (-1, 0) for sign in (1, -1)]
    x, y = (each.ravel() for each in np.meshgrid(ends, ends))
    agree(squared_distances, x, y, np.zeros(len(x)), kernel=kernel_for(squared_distances, target))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integers_divide_exactly_on_lanes(dtype):
    limits = np.iinfo(dtype)
    ends = [
        0,
        1,
        2,
        3,
        7,
        -1,
        -3,
        *(sign * 2**bits + k for bits in (7, 15, 31, 52, 53) for k in (-1, 0, 1) for sign in (1, -1)),
    ]
    ends = sorted(x for x in {*ends, limits.min, limits.max, limits.max - 1} if limits.min <= x <= limits.max)
    x, y = (each.ravel() for each in np.meshgrid(np.array(ends, dtype), np.array(ends, dtype)))
    agree(lambda x, y: (x // y, x % y), x, y)


def layers(x, first, second, third):
    hidden = np.maximum(x @ first, 0) @ second
    return np.sum((hidden @ third) ** 2)


@pytest.mark.parametrize("rows", [7, 40])
def test_each_product_of_a_chain_is_tiled(rows):
    arguments = random(rows, 30), random(30, 300), random(300, 130), random(130, 21)
    kernel = hotloop.jit(layers)
    agree(layers, *arguments, kernel=kernel, ulps=256)
    assert sum(name.endswith(".panel") for name in kernel.explain(*arguments).schedule) == 3


def smooth_each(signals, steps, block):
    result = np.empty_like(signals)
    for number in range((len(signals) + block - 1) // block):
        for row in range(number * block, min(number * block + block, len(signals))):
            old, new = signals[row].copy(), np.zeros(signals.shape[1], signals.dtype)
            for _ in range(steps):
                for k in range(1, len(old)):
                    new[k] = old[k] + new[k - 1] // 2
                old, new = new, old
            result[row] = old
    return result


def test_rows_that_swap_buffers_of_their_own_are_independent():
    arguments, kernel = (random(300, 90, dtype="i8"), 5, 128), hotloop.jit(smooth_each)
    agree(smooth_each, *arguments, kernel=kernel)
    assert "each row" in kernel.explain(*arguments).ir


def damped(w, steps):
    k = np.fft.fftfreq(len(w))
    for _ in range(steps):
        w = w - 0.1 * np.fft.ifft2(k[:, None] * np.fft.fft2(w) * k).real
    return w


def test_a_time_loop_whose_shapes_come_from_a_library_stays_a_loop():
    kernel = hotloop.jit(damped)
    agree(damped, random(6, 6), 10, kernel=kernel, ulps=64)
    assert kernel.explain(random(6, 6), 10).ir.count("call fft2") == 1


@pytest.mark.parametrize("seed", [x for x in SEEDS[:: 1 + 2 * (len(SEEDS) <= 50)] if x % len(nests.FAMILIES) in (2, 4)])
def test_no_schedule_of_a_generated_nest_changes_a_float(seed):
    function, results = load(nests.source_of(seed).replace("^=", "-="), f"<float nest {seed}>"), []
    for choices in (None, at_random(seed)):
        a, b = (random(70, 75, seed=k) / 99 for k in (0, 1))
        arguments = a, b, a[0] + 1, b[:, 0] + 2, np.array([2, 2]), np.array([1])
        results.append((kernel_for(function, choices=choices)(*arguments), arguments))
    assert_same(results[1], results[0], 0)


def loss(features, weights):
    scores = np.tanh(features @ weights)
    return np.sum(scores**2), scores @ features


def test_rows_summed_together_inside_a_sum_on_threads_change_no_bit():
    arguments, results = (random(3001, 70), random(70)), []
    for rows in (1, 4, 8):
        choices = Choices(otherwise=lambda x, rows=rows: rows if x.kind == "sums" else x.greedy)
        results.append(kernel_for(loss, choices=choices)(*arguments))
        assert rows in [each.value for each in choices.made.values() if each.kind == "sums"]
    assert_same(results[1:], [results[0]] * 2, 0)
    assert_same(results[0], loss(*arguments), 256)


def mirrored_tails(a, t):
    for i in range(len(a)):
        for j in range(len(a)):
            total = a[i, j]
            for k in range(j, len(a)):
                total += a[i, k]
            t[j, i] = total


def test_a_tiled_stage_may_hold_a_sum_whose_length_varies():
    choices = Choices(otherwise=lambda decision: 16 if decision.kind == "tile" else decision.greedy)
    kernel = kernel_for(mirrored_tails, choices=choices)
    agree(mirrored_tails, random(40, 40, dtype="i8"), np.zeros((40, 40), int), kernel=kernel)
    assert 16 in choices.schedule.values()


def solve_rows(grid):
    m, n = grid.shape
    upper, right = np.empty(n), np.empty(n)
    for i in range(m):
        upper[0], right[0] = -0.25, grid[i, 0] / 4
        for j in range(1, n):
            pivot = 1 / (9 + grid[i, j] + upper[j - 1])
            upper[j], right[j] = -pivot, (grid[i, j] + right[j - 1]) * pivot
        grid[i, n - 1] = right[n - 1]
        for j in range(n - 2, -1, -1):
            grid[i, j] = right[j] - upper[j] * grid[i, j + 1]


def test_a_work_array_that_is_filled_first_does_not_hold_up_its_loop():
    kernel = hotloop.jit(solve_rows)
    assert "each strip" in kernel.explain(random(70, 9)).ir
    for shape in ((70, 9), (2, 9), (5, 1), (5, 0)):
        agree(solve_rows, random(*shape), kernel=kernel, ulps=50)


def peaks(x, places):
    found = []
    for i in range(1, len(x) - 1):
        if x[i] > x[i - 1] and x[i] > x[i + 1]:
            found.append(i)
            places[len(found)] = i
    return found, i


def test_only_the_iterations_that_do_anything_run():
    kernel = hotloop.jit(peaks)
    assert "hits" in kernel.explain(random(200), np.zeros(200)).ir
    for x in (random(200), random(130), np.arange(66.0), np.arange(300.0) % 2, random(5)):
        assert agree(peaks, x, np.zeros(200), kernel=kernel) is None
    assert isinstance(agree(peaks, random(200), np.zeros(30), kernel=kernel), IndexError)


def nearest_centres(points, centres):
    labels = np.zeros(len(points), np.int64)
    for i in range(len(points)):
        least = np.inf
        for k in range(len(centres)):
            distance = np.sum((points[i] - centres[k]) ** 2)
            if distance < least:
                least, labels[i] = distance, k
    return labels


def test_a_row_that_is_read_many_times_is_laid_across_the_lanes():
    kernel = hotloop.jit(nearest_centres)
    assert "row" in kernel.explain(random(75, 11), random(9, 11)).ir
    for count, length in ((75, 11), (32, 128), (40, 129), (7, 11), (40, 0)):
        agree(nearest_centres, random(count, length), random(9, length), kernel=kernel)


def ring(x):
    y = np.empty_like(x)
    for i in range(len(x)):
        y[i] = x[(i + 1) % len(x)] / (1 + float(x[(i - 1) % len(x)]) ** 2)
    return y


def test_periodic_neighbours_need_no_division():
    kernel = hotloop.jit(ring)
    assert "%" not in kernel.explain(random(50)).ir
    for size in (50, 2, 1, 0):
        agree(ring, random(size), kernel=kernel)


def butterflies(x):
    half = 1
    while half < len(x):
        for start in range(0, len(x), 2 * half):
            for j in range(start, start + half):
                x[j], x[j + half] = x[j] + x[j + half], x[j] - x[j + half]
        half *= 2


def test_butterflies_have_lanes():
    kernel = hotloop.jit(butterflies)
    assert "each j" in kernel.explain(random(64)).ir
    assert agree(butterflies, random(256), kernel=kernel, ulps=0) is None
    assert isinstance(agree(butterflies, random(100), kernel=kernel, ulps=0), IndexError)
