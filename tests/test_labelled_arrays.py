"""Ufuncs on the arrays of pandas, xarray and Dask, and of any class with `__array_ufunc__`."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from hotloop import vectorize


@vectorize
def minus(a, b):
    return a - b


@vectorize
def add(a, b):
    """It is not what its name makes pandas think."""
    return a - b


@vectorize
def halves(a, b):
    return a // b, a % b


@vectorize
def scaled(x, factor, *, shift=0.0):
    return factor(x) + shift


@vectorize(signature="(n),(n)->()")
def inner(a, b):
    return (a * b).sum()


GRID = np.arange(12.0).reshape(3, 4)
LABELLED = xr.DataArray(GRID, dims=("y", "x"), coords={"x": [2, 4, 6, 8]}, attrs={"units": "K"}, name="heat")


@pytest.mark.parametrize("ours", [minus, add])
def test_pandas_aligns_and_keeps_labels(ours):
    a, b = pd.Series([1.0, 2, 4], list("abc"), name="s"), pd.Series([5.0, 7], list("cb"), name="s")
    frame = pd.DataFrame(GRID, list("abc"), list("pqrs"))
    pd.testing.assert_series_equal(ours(a, b), a - b)
    pd.testing.assert_series_equal(ours(b=a, a=1), 1 - a)
    pd.testing.assert_frame_equal(ours(frame, 1), frame - 1)
    pd.testing.assert_series_equal(ours.accumulate(a), np.subtract.accumulate(a))
    assert ours.reduce(a) == -5
    gaps = pd.Series([1, None], dtype="Int64")
    pd.testing.assert_series_equal(ours(gaps, 1), gaps - 1)


def test_the_rows_of_a_table_are_its_rows():
    frame, centred = pd.DataFrame(GRID, list("abc")), vectorize(lambda row: row - row.mean(), "(n)->(n)")
    pd.testing.assert_frame_equal(centred(frame), frame.sub(frame.mean(axis=1), axis=0))


def test_xarray_aligns_and_keeps_labels():
    other = xr.DataArray([1.0, 3.0], coords={"x": [8, 4]})
    xr.testing.assert_identical(minus(LABELLED, other), np.subtract(LABELLED, other))
    xr.testing.assert_identical(minus(LABELLED.to_dataset(), 1), np.subtract(LABELLED.to_dataset(), 1))
    for got, want in zip(halves(LABELLED, 5), np.divmod(LABELLED, 5), strict=True):
        xr.testing.assert_identical(got, want)
    xr.testing.assert_equal(scaled(LABELLED, lambda x: 2 * x, shift=1), 2 * LABELLED + 1)
    summed = xr.apply_ufunc(inner, LABELLED, LABELLED, input_core_dims=[["y"]] * 2)
    xr.testing.assert_equal(summed, (LABELLED**2).sum("y"))


def test_dask_stays_lazy():
    reads = []
    lazy = da.from_array(GRID, (2, 4)).map_blocks(lambda x: reads.append(1) or x, meta=GRID[:0])
    results = [
        minus(lazy, GRID[0]),
        add(1, lazy),
        *halves(lazy, 0 * GRID + 5),
        inner(lazy, lazy),
        scaled(lazy, abs, shift=2),
    ]
    results += [minus(LABELLED.copy(data=lazy), LABELLED).data, minus.outer(lazy, [1, 2])]
    assert all(isinstance(each, da.Array) for each in results) and not reads
    expected = [GRID - GRID[0], 1 - GRID, *divmod(GRID, 5), (GRID**2).sum(axis=1), GRID + 2, 0 * GRID]
    expected.append(np.subtract.outer(GRID, [1, 2]))
    for got, want in zip(da.compute(*results), expected, strict=True):
        assert_allclose(got, want, strict=True)


class Recorder:
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return type(self), ufunc, method, inputs, options


class Special(Recorder):
    pass


class Declines:
    def __array_ufunc__(self, *_, **__):
        return NotImplemented


class Forbids:
    __array_ufunc__ = None


@pytest.mark.parametrize(
    "use",
    [
        lambda f, a, b: f(a, b),
        lambda f, a, b: f(1, 2, b),
        lambda f, a, b: f(DECLINES, 2, where=a, dtype=int),
        lambda f, a, b: f.reduce(a, 1, int, b),
        lambda f, a, b: f.outer(1, a),
        lambda f, a, b: f.at(a, (0, 1), 2),
    ],
)
def test_overrides_are_called_as_numpy_calls_them(use):
    a, b = Recorder(), Special()
    kind, _, *rest = use(np.subtract, a, b)
    assert use(minus, a, b) == (kind, minus, *rest)


DECLINES = Declines()


def test_operands_that_refuse():
    for operand, message in ((DECLINES, "NotImplemented"), (Forbids(), "does not support ufuncs")):
        with pytest.raises(TypeError, match=message):
            minus(1, operand)
    assert_array_equal(minus(GRID, 1), GRID - 1)
