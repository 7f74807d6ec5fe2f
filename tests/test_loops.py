"""Loops that run on lanes and threads: right at every size, with errors and memory as Python leaves them."""

import math

import numpy as np
import pytest
from oracle import agree, random
from targets import HOST, TARGETS, kernel_for

import hotloop

SIZES = [0, 1, 7, 33, 1001]


def push(x, v, dt, steps):
    for step in range(steps):
        v = v - dt * np.sin(x + step * dt)
        x = x + dt * v
    return x, v


def push_in_place(x, v, dt, steps):
    time = 0.0
    for _ in range(steps):
        v -= dt * x * math.cos(time)
        x += dt * v
        time += dt
    return time


def push_by_element(x, v, dt, steps):
    for _ in range(steps):
        for i in range(len(x)):
            v[i] -= dt * x[i]
            x[i] += dt * v[i]
            if abs(x[i]) > 1:
                v[i] = -v[i]


def verlet(x, v, dt, steps):
    old = x - dt * v
    for _ in range(steps):
        old, x = x, 2 * x - old - dt * dt * x
    return x


def stacked(x, v, dt, steps):
    state = np.stack([x, v])
    for _ in range(steps):
        for _ in range(steps + 9):
            state = state + dt * np.stack([state[1], -state[0]])
    return state


def recorded(x, v, dt, steps):
    path = np.empty((steps, len(x)), x.dtype)
    for step in range(steps):
        x = x + dt * np.tanh(v - x)
        path[step] = x
    return path


def coupled(x, v, dt, steps):
    for _ in range(steps):
        x = x + dt * (np.roll(x, 1) - x.sum() * dt)
    return x


def escape(x, v, dt, steps):
    counts = np.zeros(len(x), np.int16)
    for i in range(len(x)):
        z, n = x[i], 0
        while abs(z) < 2 and n < 3 * steps:
            z = z * z + v[i]
            n += 1
            if z < -1:
                break
        else:
            n = -n
        counts[i] = n
    return counts


def ragged(x, v, dt, steps):
    out = np.zeros_like(x)
    for i in range(len(x)):
        for j in range(i % 5):
            if v[i - j] > 0:
                out[i] += math.exp(x[i] * j * dt)
    return out


def periodic(x, v, dt, steps):
    n = len(x)
    for _ in range(steps):
        for i in range(n):
            v[i] = x[i - 1] + x[(i + 1) % n] - x[i]
        x, v = v, x


def recurrence(x, v, dt, steps):
    for i in range(1, len(x)):
        x[i] = dt * x[i - 1] + v[i]
    for i in range(len(x) // 2):
        v[i] = v[2 * i] + 1


def statistics(x, v, dt, steps):
    total, count, largest, product = 0.0, 0, 0.0, 1.0
    for a, b in zip(x, v, strict=True):
        if a > 0:
            total += a * b
            count += 1
        largest = max(largest, abs(a))
        product *= 1 + dt * dt * b
    return total, count, largest, product


def histogram(x, v, dt, steps):
    bins = np.zeros((2, 8), x.dtype)
    for i in range(len(x)):
        cell = min(int(abs(x[i]) * 2), 6)
        bins[0, cell] += v[i]
        bins[0, cell + 1] -= dt
        if v[i] > 0:
            bins[1, cell - 8] += 1
    return bins


def small_arrays(x, v, dt, steps):
    out = np.empty((len(x), 3), x.dtype)
    for i in range(len(x)):
        r = np.array([x[i], v[i], 1])
        for _ in range(steps):
            r = r + dt * np.cross(r, [0, 0, 1]) / np.sqrt(np.dot(r, r))
        out[i] = r
    return out


FUNCTIONS = [
    push, push_in_place, push_by_element, verlet, stacked, recorded, coupled, escape, ragged, periodic, recurrence,
    statistics, histogram, small_arrays,
]  # fmt: skip


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_loop(function, dtype, target):
    kernel = kernel_for(function, target)
    for size, steps in [*((size, 5) for size in SIZES), (9, 0)]:
        arguments = random(size, dtype=dtype), random(size, dtype=dtype, seed=1), 0.01, steps
        assert agree(function, *arguments, kernel=kernel, ulps=256) is None


@pytest.mark.parametrize("function", [each for each in FUNCTIONS if each not in (coupled, recurrence)])
def test_loop_is_found_to_be_parallel(function):
    report = hotloop.jit(function).explain(random(99), random(99, seed=1), 0.01, 5)
    assert any(plan.threads for plan in report.plans), report
    assert function is histogram or any(plan.lanes > 1 for plan in report.plans), report


@pytest.mark.parametrize("function", [push, push_in_place, push_by_element, verlet, stacked, recorded, small_arrays])
def test_time_loop_moves_inside_and_leaves_no_temporary(function):
    report = str(hotloop.jit(function).explain(random(99), random(99, seed=1), 0.01, 5))
    assert "it runs on the lanes of the loop around it" in report
    assert "No temporary arrays" in report


@pytest.mark.parametrize("function", [push, escape, statistics, histogram, recorded])
def test_threads_give_the_right_bits_every_time(function):
    kernel, arguments = hotloop.jit(function), (random(60_001), random(60_001, seed=1), 0.01, 2)
    agree(function, *arguments, kernel=kernel, ulps=4096)
    first = kernel(*arguments)
    for _ in range(20):
        np.testing.assert_equal(kernel(*arguments), first)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_any_split_into_lanes_and_vectors_gives_the_same_bits(function):
    def halved(program, schedule):
        return tuple(
            p._replace(lanes=p.lanes // 2, vectors=2 * p.vectors, masked=not p.masked) if p.lanes > 2 else p
            for p in schedule
        )

    # The lanes of a sum decide when threads share it, which is why no schedule may change them.
    hotloop.set_threads(1 if function in (coupled, statistics) else 3)
    outcomes = []
    for kernel in (hotloop.jit(function), kernel_for(function, reschedule=halved)):
        x, v = random(5003, dtype="f4"), random(5003, dtype="f4", seed=1)
        outcomes.append((kernel(x, v, 0.01, 3), x, v))
    np.testing.assert_equal(*outcomes)


def gather_into(out, table, index):
    for i in range(len(index)):
        out[i] = table[index[i]]


def add_into(out, table, index):
    for i in range(len(index)):
        out[index[i]] += 1


def heavy_update(out, table, index):
    for i in range(len(index)):
        for _ in range(3):
            out[i] = math.sqrt(out[i] ** 2 + 50 - index[i])


def gather_after_a_write(out, table, index):
    out[0] = 5
    fresh = np.zeros(len(index))
    for i in range(len(index)):
        fresh[i] += table[index[i]]
    out[1] = fresh.sum()


def whole_array_gather(out, table, index):
    out[:] = table[index]
    np.add.at(out, index[::-1], 1)


@pytest.mark.parametrize("function", [gather_into, add_into, heavy_update, gather_after_a_write, whole_array_gather])
def test_failure_in_a_parallel_loop_leaves_what_python_leaves(function):
    kernel, index = hotloop.jit(function), random(40_001, dtype="i4").astype(int)
    assert agree(function, np.ones(40_001), random(10), index, kernel=kernel, ulps=4096) is None
    index[[25_003, 39_000]] = 777_777, 888_888
    error = agree(function, np.ones(40_001), random(10), index, kernel=kernel, ulps=4096)
    assert str(error) == "math domain error" if function is heavy_update else "index 777777 " in str(error)


def test_lanes_that_are_off_neither_raise_nor_touch_memory():
    def guarded(table, index):
        out = np.zeros(len(index))
        for i in range(len(index)):
            if 0 <= index[i] < len(table):
                out[i] = math.log(table[index[i]]) + math.sin(table[index[i]])
        return out

    index = random(333, dtype="i8") * 2**40 ** (random(333, dtype="?"))
    assert agree(guarded, 1 + random(10) ** 2, index, ulps=8) is None


def test_long_sums_are_as_accurate_as_pairwise_ones():
    x = np.full((3, 1_000_003), 0.1, np.float32)
    np.testing.assert_allclose(
        hotloop.jit(lambda x: (x.sum() / 3, *x.sum(1)))(x), 1_000_003 * float(x[0, 0]), rtol=1e-6
    )


def test_products_fuse_only_where_that_is_harmless():
    x = np.linspace(0.1, 0.9, 99)
    agree(lambda x, y: (np.sqrt(y - x * x), x * x - y * 1.5, np.floor(x * 10 - 1), x * x + -y > 0), x, x * x, ulps=0)


def test_large_outputs_that_bypass_the_cache():
    agree(lambda x: x * 2, random(4_500_003), ulps=0)


@pytest.mark.skipif(HOST.family == "neon", reason="the other tests run 128-bit vectors there")
@pytest.mark.parametrize("function", [push, escape, ragged, statistics, histogram])
def test_128_bit_vectors(function):
    for dtype in ("f4", "f8"):
        arguments = random(101, dtype=dtype), random(101, dtype=dtype, seed=1), 0.01, 5
        agree(function, *arguments, kernel=kernel_for(function, "sse2"), ulps=256)


@pytest.mark.parametrize("steps", [0, 2])
def test_a_while_that_is_not_entered_may_give_an_array_another_shape(steps):
    def outer(w, b, steps):
        while steps > 0:
            w, steps = w[1:, :1] - b[1:], steps - 1
        return w

    agree(outer, random(9, 9), random(7), steps)


def test_a_loop_that_never_runs_keeps_the_value_from_before_the_one_like_it():
    def last_written(values, seen, fixed, steps):
        last = 0
        for i in range(len(values)):
            for _ in range(steps):
                for _ in range(i):
                    last = fixed[0] % 17
                for k in range(i):
                    last = values[k] % 17
            seen[i] = last

    seen = np.full(38, -1, "i4")
    hotloop.jit(last_written)(np.arange(5, 43, dtype="i4"), seen, np.full(9, 7, "i4"), 3)
    assert seen.tolist() == [0, *((k + 5) % 17 for k in range(37))]


@pytest.mark.parametrize("count", [0, 1, 1023, 1024, 1025, 2048, 300_000])
def test_a_loop_that_polls_after_many_iterations_runs_each_once(count):
    def mixed(count, stop):
        state = 1
        for i in range(count):
            state = (state * 31 + i) % 1009
        for _ in range(3):
            for i in range(count):
                state = (state * 7 + i) % 1013
                if i == stop:
                    break
        return state

    kernel = hotloop.jit(mixed)
    for stop in (-1, 0, 1022, 1023, 1024):
        assert kernel(count, stop) == mixed(count, stop)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("length", [3, 4, 7, 8])
def test_a_short_fill_writes_its_own_elements_alone(dtype, length):
    def runs(x, steps, out):
        place = 0
        for i in range(len(x)):
            for k in range(length):
                out[place + k] = x[i]
            place += steps[i]

    steps = np.abs(random(50, dtype=int))
    agree(runs, random(50, dtype=dtype), steps, random(steps.sum() + 20, dtype=dtype, seed=1))


def test_a_record_through_an_index_is_guessed_and_a_bisection_is_not():
    def least(x):
        best = 0
        for j in range(len(x)):
            if x[j] < x[best]:
                best = j
        return best

    def bisected(x):
        low, high = 0, len(x)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if x[middle] < 0.5 else (low, middle)
        return low

    for function, x in (least, random(500)), (bisected, np.sort(random(500))):
        agree(function, x, kernel=(kernel := hotloop.jit(function)))
        guesses = [line for line in kernel.explain(x).source.splitlines() if "= select" in line and "!prof" in line]
        assert bool(guesses) == (function is least)


@pytest.mark.parametrize("parting", [1, 3, 9])
def test_arrays_that_shrink_together_may_part(parting):
    def function(a, steps, parting):
        b, c, d, e = a * 2, a * 3, a * 4, a * 5
        for step in range(steps):
            a, b, c, d, e = b[:-1], c[1:], d[:-1], e[1:], e[1 : -1 if step == parting else None]
        return a + 1, b + 1, c + 1, d + 1, e + 1, a * b

    kernel = hotloop.jit(function)
    errors = {type(agree(function, random(40), steps, parting, kernel=kernel)) for steps in range(16)}
    assert errors == {type(None), ValueError}


def test_arrays_that_shrink_together_are_one_stage():
    def function(a, b, steps):
        for _ in range(steps):
            a = a[:-1] * 0.5
            b = np.maximum(b[1:] + b[:-1], a)
        return b

    def shrinks(a, steps):
        return function(a, a * 2, steps)

    agree(shrinks, random(100), 30)
    assert "select" not in hotloop.jit(shrinks).explain(random(100), 30).ir


def test_the_last_of_several_guarded_stores_stays():
    def function(a, labels, seen):
        for i in range(len(a)):
            for k in range(4):
                if a[i, k] > 0:
                    labels[i] = k
            seen[i] = labels[i]
            if a[i, 0] > 1:
                labels[i] = 7
            if seen[i] == 2:
                labels[i] = seen[i] + 6

    labels = np.full(203, -1, np.int8)
    agree(function, random(203, 4), labels, labels.copy())
    agree(lambda a, labels: function(a, labels, labels), random(203, 4), labels)


def test_a_mask_that_is_negative_keeps_the_high_bits():
    def function(values, mask):
        state = 1
        for value in values:
            state = (state << 40 | int(value)) & mask
        return state

    kernel, values = hotloop.jit(function), np.arange(1, 6)
    assert kernel(values, 2**62 - 1) == function(values, 2**62 - 1)
    assert kernel(values[:1], -2) == 2**40
    with pytest.raises(OverflowError):
        kernel(values, -2)


def test_a_loop_that_never_runs_may_divide_by_its_counter():
    def function(n):
        total = math.comb(n, n)
        for i in range(min(n, 0)):
            total += n // (i + 1)
        return total

    assert hotloop.jit(function)(4) == 1


def test_a_loop_with_no_passes_makes_no_array():
    def function(counts):
        steps, last = counts[0], np.ones(2)
        for _ in range(steps):
            last = np.ones(steps - 1)
        return last.sum()

    kernel = hotloop.jit(function)
    assert [kernel(np.array([k])) for k in (0, 4)] == [2, 3]
