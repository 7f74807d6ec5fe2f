"""Short rows, small steps and transposed operands, which each get code of their own."""

import numpy as np
import pytest
from oracle import agree, random
from samples import by_line, matches

import hotloop
from hotloop.ir.schedule import loops_of
from hotloop.runtime.compiler import translate


def add_in_place(a, b):
    a += b * 2


def mix_columns(a, b):
    a[:, ::-1] += b
    a[:, 0] = a[:, 1]


ON_TWO_MATRICES = [
    lambda a, b: (a * b, a[1:] - b[:-1], a > b, np.ones_like(a)),
    lambda a, b: (a * b[0], a * b[:, :1], a[:, ::-1] - b, a[:, 1:] - b[:, :-1]),
    lambda a, b: ((a * b).sum(), a.real.max(), (a[1:, 1:] != b[1:, 1:]).sum()),
    lambda a, b: (a.sum(0), np.stack([a, b] * 3).copy().sum(0)),
    lambda a, b: (a.T.copy(), np.asfortranarray(a) - b),
    add_in_place,
    mix_columns,
]


@pytest.mark.parametrize("function", ON_TWO_MATRICES, ids=by_line)
@pytest.mark.parametrize("dtype", ["i1", "f4", "c16"])
def test_rows_of_any_length(function, dtype):
    kernel = hotloop.jit(function)
    for shape in [(67, 3), (67, 6), (9, 45), (16, 16)]:
        assert matches(function, [random(*shape, dtype=dtype, seed=k) for k in (0, 1)], kernel) is None


@pytest.mark.parametrize("function", [lambda a: a * a + 1, lambda a: (a * a).sum()], ids=by_line)
def test_a_contiguous_array_takes_one_loop(function):
    assert len(loops_of(translate(function, (random(5, 6, 7),), {}).program.body)) == 1


@pytest.mark.parametrize("dtype", ["u1", "f4", "c8"])
def test_each_step_between_elements_gets_the_right_code(dtype):
    def function(x):
        x[1:] += x[0]
        return -x, x.sum()

    kernel = hotloop.jit(function)
    for step in (2, -1, 3, 5, 4, -2, 1):
        assert agree(function, random(700, dtype=dtype)[::step], ulps=64, kernel=kernel) is None


def test_a_tiny_matrix_does_not_leave_its_code_to_a_long_one():
    def spread(a):
        return (a * a).sum(), a.sum(0)

    points, kernel = random(1000, 3), hotloop.jit(spread)
    kernel(points[:3].copy())
    assert kernel(points)[0] == hotloop.jit(spread)(points)[0]
    assert kernel.stats().compiles + kernel.stats().disk_hits == 2
