"""Rows and columns that are picked by indices, in the tiles and on the threads that serve large arrays."""

import numpy as np
import pytest
from guards import between_guard_pages
from oracle import agree, random

import hotloop

SHAPES = [(700, 530), (40, 40_000), (9000, 11), (17, 5), (0, 9)]


def indices(count, limit):
    return np.random.default_rng(count).integers(-limit, limit, count)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, j: a[:, j],
        lambda a, j: a.T[j] * 2,
        lambda a, j: a[::-1, j > 0],
        lambda a, j: np.rot90(a).copy(),
        lambda a, j: a[:, ::-1].T + j[:, None],
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.int16])
def test_picked_and_reversed_columns(function, dtype):
    kernel = hotloop.jit(function)
    for shape in SHAPES:
        a, j = random(*shape, dtype=dtype), abs(indices(shape[1], shape[1] - 1))
        assert agree(function, a, j, kernel=kernel, ulps=0) is None
        for guarded in between_guard_pages(a) if a.size else ():
            assert np.array_equal(kernel(guarded, j), function(a, j))


@pytest.mark.parametrize("rows", [700, 0])
def test_every_picked_column_is_checked(rows):
    def function(a, j):
        return a[:, j]

    kernel, a, j = hotloop.jit(function), random(rows, 530), abs(indices(600, 529))
    assert "for tile" in repr(kernel.explain(random(700, 530), j))
    assert agree(function, a, j, kernel=kernel, ulps=0) is None
    assert agree(function, a, -j, kernel=kernel, ulps=0) is None
    j[-1] = 530
    with pytest.raises(IndexError, match="530"):
        kernel(a, j)


def assigns(a, i, b):
    a[i] = b


def assigns_one_row(a, i, b):
    a[i] = b[0]


def decays(a, i, b):
    for k in range(len(i)):
        a[i[k]] = a[i[k]] * 0.5 + b[k]


def chains(a, i, b):
    for k in range(1, len(i)):
        a[i[k]] = a[i[k - 1]] * 0.5 + b[k]


@pytest.mark.parametrize("function", [assigns, assigns_one_row, decays, chains])
def test_the_last_write_to_a_picked_row_wins(function):
    kernel = hotloop.jit(function, math="strict")
    for rows, columns, count in [(300, 500, 2000), (3, 700, 1000), (20, 9001, 90), (900, 40, 9000)]:
        a, b = random(rows, columns), random(count, columns)
        for i in (abs(indices(count, rows - 1)), indices(count, rows)):
            assert agree(function, a, i, b, kernel=kernel, ulps=0) is None


@pytest.mark.parametrize("shape", [(0, 9), (2, 9), (2, 9, 0)])
def test_take_checks_an_index_only_if_there_is_a_row(shape):
    error = agree(lambda a, j: np.take(a, j, axis=1), np.zeros(shape), np.array([12, 1]))
    assert isinstance(error, IndexError) == (shape[0] > 0)


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("places", [[3, -1, 3, 0], [1, 2, 9, 4], [1, -10], []])
@pytest.mark.parametrize("values", [[7.5, 8.0], [], [1.0] * 9])
def test_put_stores_what_numpy_stores_before_a_bad_index(step, places, values):
    def function(a, places, values):
        np.put(a, places, values)
        a.put(np.argsort(a)[:2], a[::-1])

    agree(function, np.arange(18)[::step][:9], np.array(places, int), np.array(values), ulps=0)
