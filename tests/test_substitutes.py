"""Medians, sorts and stacks of matrices in compiled code have NumPy's bits, whoever computes them."""

import warnings

import numpy as np
import pytest
from oracle import agree, assert_same, random

import hotloop
from hotloop.runtime import native
from hotloop.substitutes import quantiles, slices, sorting, stacks

QUANTILES = [
    ("median", (), {}),
    ("median", (0,), {}),
    ("nanmedian", (), {"axis": -1, "keepdims": True}),
    ("percentile", (90,), {}),
    ("percentile", ([75, 25, 100, 0],), {"axis": 0}),
    ("nanpercentile", (12.5, -1), {}),
    ("quantile", (np.array([0.1, 0.5, 0.77]),), {"keepdims": True}),
    ("nanquantile", (0.3,), {"axis": 0, "keepdims": True}),
]


@pytest.fixture(autouse=True)
def three_threads():
    before = native.thread_count()
    hotloop.set_threads(3)
    yield
    hotloop.set_threads(before)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize(("name", "arguments", "keywords"), QUANTILES)
def test_quantiles(name, arguments, keywords, dtype):
    for shape in [(1,), (2,), (101,), (1000,), (33, 40), (6, 7, 9)]:
        a = random(*shape, dtype=dtype)
        if name.startswith("nan") and dtype != "i2" and a.size > 2:
            a.flat[::11] = np.nan
        before = quantiles._quantiles.stats().calls
        assert_same(quantiles.call(name, a, *arguments, **keywords), getattr(np, name)(a, *arguments, **keywords), 0)
        # An older NumPy may round a float32 quantile in another way, and then keeps it.
        is_numpy_s = dtype == "f4" and np.lib.NumpyVersion(np.__version__) < "2.4.0"
        assert is_numpy_s or quantiles._quantiles.stats().calls > before


def test_quantiles_of_ties_runs_and_values_that_are_not_finite():
    rising = np.arange(500.0)
    odd = [[1, 2, np.inf], [np.inf, -np.inf], [1, np.nan, 3], [1e308, 1.5e308], [-0.0, -0.0], [5e-324] * 3]
    for a in [rising, rising[::-1], rising % 3, rising * 0, abs(rising - 250), *map(np.array, odd)]:
        for name, q in [("median", ()), ("nanmedian", ()), ("percentile", (50,)), ("quantile", ([0.33, 0.34, 1],))]:
            with warnings.catch_warnings(action="ignore"):
                assert_same(quantiles.call(name, a, *q), getattr(np, name)(a, *q), 0)


def test_numpy_keeps_its_errors_and_warnings():
    with pytest.raises(ValueError, match="range"):
        quantiles.call("percentile", random(50), 101)
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        assert np.isnan(quantiles.call("nanmedian", np.full(50, np.nan)))
    with pytest.raises(np.linalg.LinAlgError):
        stacks.call("svd", np.concatenate([random(2000, 8, 8), np.full((1, 8, 8), np.nan)]))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
@pytest.mark.parametrize(("shape", "axis"), [((5000,), -1), ((70_001,), 0), ((9, 1100), 1), ((200, 5, 7), 0)])
def test_sorts(shape, axis, dtype):
    a, before = random(*shape, dtype=dtype), sorting._sorted.stats().calls
    for name, keywords in [("argsort", {"kind": "stable"}), ("argsort", {}), ("sort", {})]:
        assert_same(sorting.call(name, a, axis, **keywords), getattr(np, name)(a, axis, **keywords), 0)
    assert sorting._sorted.stats().calls > before


def test_sorts_of_values_that_share_their_keys():
    a = random(6000)
    outliers, close = np.append(a, [1e300, -1e300]), 2**62 + random(6000, dtype="i8")
    for each in [a.round(1), a * 0, np.exp(a * 200), outliers, np.append(a, np.nan), np.append(a, [0.0, -0.0]), close]:
        for keywords in [{"stable": True}, {}]:
            assert_same(sorting.call("argsort", each, **keywords), np.argsort(each, **keywords), 0)
    assert sorting.call("sort", a.round()).tobytes() == np.sort(a.round()).tobytes()


def hampel(x, reach):
    result = np.empty(len(x))
    for i in range(len(x)):
        window = x[max(i - reach, 0) : i + reach]
        result[i] = np.median(np.abs(window - np.median(window)))
    return result


@pytest.mark.parametrize("dtype", ["f8", "f4", "u1"])
def test_short_medians_are_counted_out_in_the_kernel(dtype):
    a = random(41, 6, 33, dtype=dtype)
    a.flat[::97] = a[0, 0, 0]
    if dtype != "u1":
        a.flat[[500, 900, 901, 2000]] = np.nan, np.inf, -np.inf, -0.0
    for function, arguments in [
        (hampel, (a.ravel()[:2100], 7)),
        (lambda a: (np.median(a, 0), np.median(a[:40], 0, keepdims=True), np.median(a[:, :, :7], (1, 2))), (a,)),
    ]:
        kernel = hotloop.jit(function)
        agree(function, *arguments, kernel=kernel, ulps=0)
        assert "call" not in kernel.explain(*arguments).ir


@pytest.mark.parametrize("keywords", [{}, {"return_counts": True}, {"return_index": True}, {"return_inverse": True}])
def test_unique(keywords):
    for a in [random(900, 3, dtype="i2") // 40, random(900, 3, dtype="i8") << 40]:
        assert_same(sorting.call("unique", a, axis=0, **keywords), np.unique(a, axis=0, **keywords), 0)
        assert_same(sorting.call("unique", a.T, **keywords), np.unique(a.T, **keywords), 0)


def test_slices_run_on_threads_and_are_put_together():
    seen, a = [], random(9, 100)
    assert_same(slices.along_rows(lambda x: seen.append(len(x)) or x.cumsum(1), a, 1, 100), a.cumsum(1), 0)
    assert seen == [3, 3, 3]


def test_compiled_code_gets_numpy_s_layouts():
    def several(a, stack):
        u, s, _ = np.linalg.svd(stack)
        ranked = np.percentile(a, [5, 95], axis=1), np.median(a, 0), np.nanmedian(a[0])
        ordered = np.sort(a, 0), a.argsort(axis=1), np.partition(a, 3, 1)
        return u, s, np.linalg.eigh(stack), ranked, ordered

    for a in [random(200, 35, 40), random(40, 35, 200).T]:
        agree(several, a, random(1200, 8, 8), ulps=0)
