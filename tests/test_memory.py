"""Kernels touch no byte outside their arrays, and survive a lack of memory. GUARDED=first:last is the long mode."""

import os
import random as randomness
import sys

import numpy as np
import pipelines
import programs
import pytest
from guards import beside_a_guard_page
from oracle import agree, assert_same, outcome, public_type, random
from targets import TARGETS, kernel_for
from test_generated_programs import load
from test_runtime import run_script
from test_schedules import at_random

import hotloop

SEEDS = range(*map(int, os.environ.get("GUARDED", "0:10").split(":")))


def agree_beside_guard_pages(function, kernel, make):
    for at_end in (False, True):
        ours, theirs = (
            [beside_a_guard_page(each, at_end) if isinstance(each, np.ndarray) else each for each in make()]
            for _ in range(2)
        )
        (got, raised), (want, expected) = outcome(kernel, ours, {}), outcome(function, theirs, {})
        assert public_type(raised) is public_type(expected)
        assert_same((got, ours), (want, theirs), 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_program_stays_inside_its_arrays(seed):
    function = load(programs.source_of(seed), f"<guarded program {seed}>")
    kernel = kernel_for(function, TARGETS[seed % len(TARGETS)])
    agree_beside_guard_pages(function, kernel, programs.arguments_of(seed))


@pytest.mark.parametrize("seed", SEEDS)
def test_any_schedule_of_a_generated_pipeline_stays_inside_its_arrays(seed):
    function, chooser = load(pipelines.source_of(seed), f"<guarded pipeline {seed}>"), randomness.Random(seed)
    kernel = kernel_for(function, chooser.choice(TARGETS), choices=at_random(seed) if seed % 3 else None)
    dtype, step = chooser.choice(["i1", "i2", "i4", "i8"]), chooser.choice([1, 1, 1, 2, -1])
    # Each ragged end of a vector, of a tile and of a thread's share is some other length.
    for low, high in [(12, 30)] * 4 + [(30, 90)] * 3 + [(200, 330)]:
        rows, columns = chooser.randrange(low, high), chooser.randrange(low, high)
        arrays = [random(rows, columns * abs(step), dtype=dtype, seed=k)[:, ::step] for k in (0, 1)]
        agree_beside_guard_pages(function, kernel, lambda arrays=arrays: [*arrays, 5])


def below_the_diagonal(a, b, c):
    for i in range(len(c)):
        for j in range(i):
            total = 0.0
            for k in range(len(b)):
                total += a[i - 1, k] * b[k, j]
            c[i, j] = total


def above_the_diagonal(a, b, c):
    for i in range(len(c)):
        for j in range(i + 1, len(c)):
            total = 0.0
            for k in range(len(b)):
                total += a[i + 1, k] * b[k, j]
            c[i, j] = total


def adds_rows_further_on(a, b, c, count):
    for i in range(len(a)):
        for k in range(count):
            for j in range(b.shape[1]):
                c[i, j + count - 1] += a[i, k] * b[k, j]


def whole_numbers(*shapes):
    """Their sums are exact in any order."""
    return [random(*shape, dtype="i8", seed=k).astype(float) for k, shape in enumerate(shapes)]


@pytest.mark.parametrize("function", [below_the_diagonal, above_the_diagonal])
def test_an_empty_row_of_a_triangle_reads_nothing(function):
    agree_beside_guard_pages(function, hotloop.jit(function), lambda: whole_numbers(*[(37, 37)] * 3))


def test_a_sum_of_no_rows_updates_nothing():
    kernel = hotloop.jit(adds_rows_further_on)
    for count in (20, 0, -1):
        arguments = [*whole_numbers((20, 20), (20, 20), (20, 50)), count]
        agree_beside_guard_pages(adds_rows_further_on, kernel, arguments.copy)


def reads_further_down(a, b, c, count):
    for i in range(count):
        for j in range(len(c)):
            total = 0.0
            for k in range(len(b)):
                total += b[i, k] * a[j + count - 1, k]
            c[i, j] = total


def test_a_product_with_no_rows_packs_nothing():
    kernel = hotloop.jit(reads_further_down)
    for count in (40, 0):
        arguments = [*whole_numbers((100, 40), (40, 40), (40, 40)), count]
        agree_beside_guard_pages(reads_further_down, kernel, arguments.copy)


def stencil_from_none(x, steps):
    before = x * 2 if steps > 5 else None
    for _ in range(steps):
        new = np.empty(len(x))
        for i in range(len(x)):
            new[i] = x[i] if before is None else before[i] + before[(i + 1) % len(x)] * 0.5
        before = new
    return before


def starts_unbound(x, steps):
    if steps > 0:
        u = x * 2
    for _ in range(steps):
        u = u * 0.5 + 1
    return u.max() if steps > 0 else x[0]


def starts_as_none(x, steps):
    u, total = np.array([x[0], x[1], x[2]]) if steps > 5 else None, 0.0
    for step in range(steps):
        if u is not None:
            total += u[0]
        u = np.array([x[step], x[step + 1], 1.0])
    return total


@pytest.mark.parametrize("function", [starts_unbound, starts_as_none, stencil_from_none])
def test_a_time_loop_may_have_no_array_to_start_from(function):
    kernel = hotloop.jit(function)
    for steps in (20, 3, 0):
        agree(function, *whole_numbers((100,)), steps, kernel=kernel)


def two_products_for_each_row(a, b, c, count):
    for i in range(count):
        row = np.empty(len(b))
        for j in range(len(b)):
            total = 0.0
            for k in range(len(b)):
                total += a[i, k] * b[k, j]
            row[j] = total
        for j in range(len(b)):
            total = 0.0
            for k in range(len(b)):
                total += row[k] * b[k, j]
            c[i, j] = total


def test_a_negative_count_allocates_no_rows():
    kernel = hotloop.jit(two_products_for_each_row)
    for count in (30, 0, -3):
        agree(two_products_for_each_row, *whole_numbers(*[(30, 30)] * 3), count, kernel=kernel)


def test_a_guard_page_is_there(tmp_path):
    source = f"""
        import os, subprocess, sys
        read = "import ctypes, guards, numpy; a = guards.between_guard_pages(numpy.ones(9)); ctypes.string_at(%s, 1)"
        for address in ("a[1].ctypes.data + 71", "a[1].ctypes.data + 72", "a[0].ctypes.data - 1"):
            command = [sys.executable, "-c", read % address]
            print(subprocess.run(command, cwd={os.path.dirname(__file__)!r}).returncode < 0, end=" ")
    """
    assert run_script(tmp_path, source) == "False True True"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space that is enforced")
def test_memory_error_under_a_cap_leaves_the_kernel_working(tmp_path):
    source = """
        import resource, numpy as np, hotloop

        def result(n):
            return np.arange(n) * 2.0

        def temporary(n):
            kept = np.ones(20 << 17)
            return np.sort(np.arange(n) * 2.0 + kept[np.arange(n) % 7])

        def in_each_thread(n):
            out = np.zeros(64)
            for i in range(64):
                own = np.zeros(n)
                for k in range(1000):
                    own[k * i % n] += k
                out[i] = own.max()
            return out

        def growing_list(n):
            items = []
            for i in range(n):
                items.append(i * 0.5)
            return np.array(items)

        def held():
            return int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()

        kernels = [hotloop.jit(each) for each in (result, temporary, in_each_thread, growing_list)]
        for kernel in kernels:
            kernel(300_000)
        resource.setrlimit(resource.RLIMIT_AS, (held() + (200 << 20), -1))
        for kernel in kernels:
            # What a failed call leaked would make a later one fail.
            for _ in range(2 if kernel is kernels[-1] else 12):
                try:
                    kernel(1 << 26)
                except MemoryError:
                    assert np.array_equal(kernel(5000), kernel.__wrapped__(5000))
                else:
                    raise SystemExit(f"{kernel} got past the cap")
        # Buffers that wait for reuse give way to one that fits only without them.
        for megabytes in (70, 95, 125):
            print(len(kernels[0](megabytes << 17)) >> 17, end=" ")
    """
    assert run_script(tmp_path, source, HOTLOOP_THREADS="3", HOTLOOP_AUTO_SPECIALIZE="0") == "70 95 125"


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's way of placing mappings")
def test_code_is_linked_when_the_free_pages_lie_far_apart(tmp_path):
    source = """
        import ctypes, mmap, numpy as np, hotloop
        from hotloop.backends.llvm import target

        library = ctypes.CDLL(None)
        library.mmap.restype, library.mmap.argtypes = ctypes.c_size_t, [ctypes.c_size_t] * 6
        library.munmap.argtypes, link = [ctypes.c_size_t] * 2, target.Library.__init__

        def reserve(size):
            return library.mmap(0, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, 2**64 - 1, 0)

        def link_far_apart(*arguments):
            # The first free page is then 5 GB above all the others, as it may be beside a large array.
            start = reserve(6 << 30)
            while reserve(mmap.PAGESIZE) > start:
                pass
            library.munmap(start + (5 << 30), mmap.PAGESIZE)
            link(*arguments)

        hotloop.set_threads(1)
        target.Library.__init__ = link_far_apart
        print(hotloop.jit(lambda x: x * 1.25 + 0.375)(2.0))
    """
    assert run_script(tmp_path, source) == "2.875"
