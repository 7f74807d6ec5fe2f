"""Searches, masks and scans, which take other paths once their rows are long."""

import numpy as np
import pytest
from oracle import agree, random
from samples import by_line

import hotloop

LENGTH = 33_000
PLACES = [0, 511, 513, 1023, 1024, 20_000, LENGTH - 1]


@pytest.mark.parametrize("dtype", ["f4", "i2", "u8", "?"])
def test_the_first_extreme_is_found_in_any_block(dtype):
    def places(a):
        return a[1].argmax(), a.argmin(), a.argmax(1), a.T.argmin(0, keepdims=True), (a[0] > 0).argmax()

    kernel = hotloop.jit(places)
    for fill, other in [(0, 1), (1, 0), *[(1, np.nan), (-np.inf, 0), (0.0, -0.0)] * (dtype == "f4")]:
        for place in [*PLACES, LENGTH]:
            a = np.full((5, LENGTH), fill, dtype)
            a[:3, place::700] = other
            assert agree(places, a, kernel=kernel) is None


@pytest.mark.parametrize("rows", [2, 5])
def test_any_and_all_along_long_rows(rows):
    def answers(m):
        return m.any(1), m.all(1, keepdims=True), m.any(), m.T.all(0), m[:, ::2].all()

    kernel = hotloop.jit(answers)
    for fill in (False, True):
        for place in PLACES:
            m = np.full((rows, LENGTH), fill)
            m[1, place] = not fill
            assert agree(answers, m, kernel=kernel) is None


def replace_where(a, m):
    a[m] = np.arange(m.sum())


@pytest.mark.parametrize(
    "function",
    [lambda a, m: (a[m], np.nonzero(m), np.extract(m, a), np.compress(m[0], a[1])), replace_where],
    ids=by_line,
)
def test_long_masks_with_full_and_empty_words(function):
    a, kernel = random(7, 9001), hotloop.jit(function)
    for m in (a > 0, a < 3, a > 9, a < 9, np.cumsum(a, 1) > 0):
        assert agree(function, a, m, kernel=kernel) is None


@pytest.mark.parametrize("dtype", ["f8", "i1", "c8"])
def test_scans_along_each_axis(dtype):
    def scans(a):
        return a.cumsum(0), a.cumsum(1), (a * 2).cumsum(0), np.maximum.accumulate(a[::-1]), a[:0].cumprod(0)

    kernel = hotloop.jit(scans)
    for shape in [(50, 3), (9, 21), (1, 9)]:
        assert agree(scans, random(*shape, dtype=dtype), ulps=64, kernel=kernel) is None


def test_extremes_that_skip_nan():
    a = random(9, 40)
    a[a > 1], a[3], a[:, 5], a[4, 6:] = np.nan, np.nan, np.nan, -np.inf
    agree(lambda a: (np.fmax.reduce(a), np.fmin.reduce(a, 1), np.fmax.reduce(a[3:5], None, keepdims=True)), a)
    agree(lambda a: (np.fmax.reduce(a), np.fmin.reduce(a, None)), random(9, 40, dtype="i2"))
    assert type(agree(lambda a: np.fmax.reduce(a[:0]), a)) is ValueError


@pytest.mark.parametrize("axis", [0, 1, None])
def test_extremes_that_skip_nan_tell_it_from_the_infinities(axis):
    def function(a):
        return np.nanmax(a, axis), np.nanmin(a, axis), np.maximum(a[0], np.where(np.isnan(a[1]), -np.inf, a[1]))

    kernel, generator = hotloop.jit(function), np.random.default_rng(0)
    for pool in ([np.nan], [np.nan, np.inf], [np.nan, -np.inf], [np.nan] * 30 + [np.inf, -np.inf, 1.0, 2.0]):
        assert agree(function, generator.choice(pool, (21, 45)), kernel=kernel, ulps=0) is None


def test_interpolation_in_even_and_uneven_tables():
    def function(x, points, values):
        return np.interp(x, points, values)

    kernel, even = hotloop.jit(function), np.linspace(-1, 2, 61)
    for points in (even, even**3, even.round(1), np.r_[-np.inf, even[1:]], np.zeros(61)):
        x = np.r_[random(99), points, np.nextafter(even, 9), np.nextafter(even, -9), np.nan, np.inf, -np.inf]
        assert agree(function, x, points, random(61), ulps=8, kernel=kernel) is None
