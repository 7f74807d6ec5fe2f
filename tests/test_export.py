"""Exported functions give the JIT's bits on calls like their example, and NumPy's answer or a status on any other."""

import ctypes
import dataclasses
import sys
from typing import NamedTuple

import numpy as np
import pytest
from exported import Failed, Loaded
from oracle import random

import hotloop

UNSUPPORTED, MEMORY_ERROR, INDEX_ERROR, VALUE_ERROR, ZERO_DIVISION_ERROR = range(1, 6)
WEIGHTS, GAIN = np.linspace(0, 1, 9)[::-2], 1.5


def swing(angle, speed, dt, steps):
    for _ in range(steps):
        speed = speed - dt * np.sin(angle) * GAIN
        angle = angle + dt * speed * WEIGHTS[1]
    return angle, (speed**2).sum()


def test_the_example_gives_the_jits_bits_and_other_sizes_work(tmp_path):
    loaded = Loaded(tmp_path, swing, random(100), random(100), 0.1, 10)
    for threads in (1, 3):
        hotloop.set_threads(threads)
        assert loaded.library.kernel_set_threads(threads) == 0
        loaded.agrees(hotloop.jit(swing), random(50_001), random(50_001, seed=1), 0.01, 7, exactly=True)
    for size, steps in ((0, 3), (1, 0), (5, -1)):
        loaded.agrees(swing, random(size), random(size, seed=1), 0.1, steps)
    assert loaded.library.kernel_set_threads(0) == loaded.library.kernel_set_threads(257) == VALUE_ERROR

    with pytest.raises(Failed, match=r"angle_extent0 == speed_extent0, and here .* = 4, .* = 5") as caught:
        loaded(random(4), random(5), 0.1, 1, like=(random(4), 0.0))
    assert caught.value.args[0] == UNSUPPORTED
    with pytest.raises(Failed, match="result_0_extent0 must be 4, not 3"):
        loaded(random(4), random(4), 0.1, 1, like=(random(3), 0.0))

    x, total, long = random(300), ctypes.c_double(), ctypes.c_int64
    wanted, pointer = swing(x, x, 0.1, 3), ctypes.c_void_p(x.ctypes.data)
    rest = ctypes.c_double(0.1), long(3), pointer, long(300), ctypes.byref(total)
    for first, problem in (
        ((None, long(300)), b"angle is a null"),
        ((pointer, long(-1)), b"angle_extent0 is negative"),
    ):
        assert loaded.library.kernel(*first, pointer, long(300), *rest) == VALUE_ERROR
        assert problem in loaded.library.kernel_error()
    # The result may go where the inputs are.
    assert loaded.library.kernel(pointer, long(300), pointer, long(300), *rest) == 0
    np.testing.assert_allclose([*x, total.value], [*wanted[0], wanted[1]], rtol=1e-12)


def layouts(a, b):
    a[0] += 1
    return a @ b, a.sum(axis=0), a[::-1].T


def test_both_layouts_take_any_shape(tmp_path):
    loaded = Loaded(tmp_path, layouts, random(20, 3), random(3, 1)[::-1])
    for order in "CF":
        for rows, depth, columns in ((20, 3, 1), (2, 2, 1), (7, 9, 1)):
            loaded.agrees(layouts, random(rows, depth), random(depth, columns), order=order)
    a = random(3, 3)
    with pytest.raises(Failed, match="overlaps no other"):
        loaded(a, a.reshape(9, 1)[:3], like=layouts(a.copy(), random(3, 1)))
    np.testing.assert_array_equal(a, random(3, 3))


def test_functions_that_need_a_least_size_take_any_above_it(tmp_path):
    def summary(a, terms):
        return np.cov(a) + np.polyval(terms, 0.5) + np.polynomial.chebyshev.chebval(0.5, terms)

    loaded = Loaded(tmp_path, summary, random(5, 20), random(40))
    loaded.agrees(summary, random(100, 300), random(50))


def test_a_product_that_the_jit_gives_to_blas_is_compiled(tmp_path):
    def project(a, b):
        return np.trace(a.reshape(-1, 64) @ b.reshape(64, -1))

    a, b = random(4096, dtype=complex), random(4096, dtype=complex, seed=1)
    assert "through Python" in str(hotloop.jit(project).explain(a, b))
    Loaded(tmp_path, project, a, b).agrees(project, a, b)


def lookup(table, places, out, divisor):
    if divisor > 100:
        raise ValueError(f"{divisor} is 100% too much, {{so}} is {out[0]:.2f}")
    found = table[places]
    out[:] = found
    return found[found > 0], 10 // divisor, np.bincount(places, out, divisor**8)[places[0]] if divisor == 100 else 0


def test_errors_are_statuses_and_leave_memory_as_python_does(tmp_path):
    table, places = random(10), np.arange(1000) % 10
    loaded, like = Loaded(tmp_path, lookup, table, places, np.zeros(1000), 1), (table, 0, 0.0)
    for each in (places, places - 10, places[:0]):
        loaded.agrees(lambda *x: (*lookup(*x)[:2], 0.0), table, each, np.zeros(len(each)), 3)
    line, wrong = lookup.__code__.co_firstlineno, np.where(np.arange(1000) > 500, np.arange(1000), places)
    for indices, divisor, status, text, is_written in [
        (wrong, 1, INDEX_ERROR, rf"IndexError: index 501 is out .* size 10 \(test_export.py, line {line + 3}\)", False),
        (places, 101, VALUE_ERROR, r"ValueError: 101 is 100% too much, \{so\} is 0.50 \(", False),
        (places, 0, ZERO_DIVISION_ERROR, "ZeroDivisionError", True),
        (places, 100, MEMORY_ERROR, "MemoryError", True),
    ]:
        out = np.full(1000, 0.5)
        with pytest.raises(Failed, match=text) as caught:
            loaded(table, indices, out, divisor, like=like)
        assert caught.value.args[0] == status
        np.testing.assert_array_equal(out, table[places] if is_written else 0.5)


def test_every_type_of_number_crosses(tmp_path):
    def mix(flag, small, byte, single, z, w, mask, cell, c):
        cell[()] = small
        return not flag, small - 1, byte + 1, single * 2, z * w, w, ~mask, c * w, 7

    numbers = True, np.int16(-5), np.uint8(200), np.float32(1.5), 1 + 2j, np.complex64(3 - 1j)
    arguments = (*numbers, random(5, dtype=bool), np.array(1.0), random(5, dtype=np.complex64))
    Loaded(tmp_path, mix, *arguments).agrees(mix, *arguments)


class Spring(NamedTuple):
    stiffness: float
    rest: np.ndarray


@dataclasses.dataclass
class Model:
    mass: float
    gravity: float

    @hotloop.jit
    def force(self, x, spring, mode="linear", scale=2.0):
        pull = spring.stiffness * (spring.rest - x) * (scale if mode == "linear" else x)
        return {"pull": pull, "weight": self.gravity * self.mass}


def test_arguments_and_results_are_taken_apart(tmp_path):
    model, arguments = Model(2.0, 9.8), (random(9), Spring(3.0, random(9, seed=1)), "linear")
    loaded = Loaded(tmp_path, model.force, *arguments)
    loaded.agrees(model.force, *arguments, exactly=True)
    for text in ("double spring_stiffness", "*spring_rest", "*result_pull", "*result_weight", "mode = 'linear'"):
        assert text in loaded.header
    loaded = Loaded(tmp_path / "other", Model.force, model, *arguments)
    assert loaded.header.index("double self_mass") < loaded.header.index("double self_gravity")


def test_derivatives_and_tables(tmp_path):
    table = hotloop.Table(np.cos(np.arange(20) / 3), (0, 6), kind="cubic")

    def energy(x, k):
        return (k * np.diff(x) ** 2).sum() + table(x).sum()

    x = np.linspace(0.5, 5, 30)
    for number, kernel in enumerate((hotloop.value_and_grad(energy, (0, 1)), hotloop.jit(energy))):
        loaded = Loaded(tmp_path / str(number), kernel, x, 2.0)
        loaded.agrees(kernel, x, 0.5, exactly=True)
        loaded.agrees(kernel, x[:2], 0.5)


def test_specialized_values_and_more_examples(tmp_path):
    @hotloop.jit(specialize=("taps", "parts"))
    def smooth(x, taps, parts):
        return np.convolve(x, taps) + sum(each.sum() for each in np.array_split(x, parts))

    x, taps = random(50), random(3)
    loaded = Loaded(tmp_path, smooth, x, taps, 2, also=[(x, taps, 3)])
    loaded.agrees(smooth, x, taps, 3, exactly=True)
    loaded.agrees(smooth.__wrapped__, x, random(3, seed=1), 2)
    with pytest.raises(Failed, match=r"parts == 3, and here parts = 4"):
        loaded(x, taps, 4, like=random(52))
    with pytest.raises(hotloop.CompileError, match="the examples differ"):
        hotloop.export(smooth, x, taps, 2, path=tmp_path / "other", also=[(x.astype(np.float32), taps, 2)])


def test_recursion_writes_its_argument_and_stops_in_time(tmp_path):
    def fill(a, n):
        if n:
            a[0] += 1
            fill(a, n - 1)

    loaded = Loaded(tmp_path, fill, np.zeros(2), 3)
    assert "    double *a" in loaded.header
    loaded.agrees(fill, np.zeros(2), 50)
    with pytest.raises(Failed, match="RecursionError"):
        loaded(np.zeros(2), sys.getrecursionlimit() + 1, like=None)


def _prints(x):
    print(x)


def _sorts(x):
    return np.linalg.inv(np.diag(x))


def _calls_back(x):
    return hotloop.callback(float, 0.0, x[0])


def _changes_a_global(x):
    WEIGHTS[0] = x[0]


def _mismatches(x):
    return x + WEIGHTS


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (_prints, "`print` needs Python"),
        (_sorts, "`inv` needs Python"),
        (_calls_back, "needs Python"),
        (_changes_a_global, "`WEIGHTS` is changed"),
        (_mismatches, r"the example raises ValueError: .* \(3,\) \(5,\)"),
    ],
)
def test_what_cannot_run_alone_is_refused_with_its_line(tmp_path, function, problem):
    with pytest.raises(hotloop.CompileError, match=problem) as caught:
        hotloop.export(function, np.ones(3), path=tmp_path / "kernel")
    assert caught.value.at.line == function.__code__.co_firstlineno + 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("function", "options", "kind", "problem"),
    [
        (lambda x: "text", {}, hotloop.CompileError, "only numbers and arrays"),
        (lambda x: x if x[0] else None, {}, hotloop.CompileError, "depends on the values"),
        (lambda x: x.astype(np.float16), {}, hotloop.CompileError, "float16"),
        (abs, {"cpu": "pentium9"}, ValueError, "must be one of"),
        (abs, {"target": "riscv64-linux"}, ValueError, "x86_64 or aarch64"),
        (abs, {"name": "2 fast"}, ValueError, "ASCII letters"),
        (abs, {"name": "free"}, ValueError, "means something in C"),
        (abs, {"also": [np.ones(1)]}, TypeError, "a tuple of 1"),
        (hotloop.jit(abs, device="opencl"), {}, ValueError, "opencl"),
        (3, {}, TypeError, "takes a kernel"),
    ],
)
def test_bad_requests_are_explained(tmp_path, function, options, kind, problem):
    with pytest.raises(kind, match=problem):
        hotloop.export(function, np.ones(3), path=tmp_path / "kernel", **options)


@pytest.mark.parametrize("stem", ["c", "M.so", "pthread", "stdc++", "gfortran"])
def test_a_library_never_hides_the_systems(tmp_path, stem):
    with pytest.raises(ValueError, match="would hide the system's own"):
        hotloop.export(abs, 1.0, path=tmp_path / stem, name="magnitude")
    assert not list(tmp_path.iterdir())


def test_only_its_own_files_are_replaced(tmp_path, monkeypatch):
    (tmp_path / "own.f90").write_text("program own\nend")
    with pytest.raises(FileExistsError, match="not written by hotloop"):
        hotloop.export(abs, 1.0, path=tmp_path / "own")
    assert [each.name for each in tmp_path.iterdir()] == ["own.f90"]

    hotloop.export(abs, 1.0, path=tmp_path / "magnitude")
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    assert hotloop.export(abs, 1, path=tmp_path / "magnitude.h").library is None
    assert sorted(each.name for each in tmp_path.glob("*magnitude*")) == ["magnitude.f90", "magnitude.h", "magnitude.o"]
