"""Forms that take another route for some sizes or values give what NumPy gives on each route."""

import numpy as np
import pytest
import scipy.fftpack
from numpy.testing import assert_allclose, assert_array_equal
from oracle import agree, assert_same, random

import hotloop


def test_boolean_products_stop_early_or_late():
    def products(a, b):
        return a @ b, a @ b[:, 0], a[1] @ b, a[2] @ b[:, 2]

    kernel, generator = hotloop.jit(products), np.random.default_rng(0)
    for share in (0, 0.02, 0.1, 0.5):
        a, b = generator.random((40, 301)) < share, generator.random((301, 50)) < share
        # One element is decided by the last term of all, and a row by none.
        a[3], a[2, :-1], a[2, -1], b[-1, 2] = False, False, True, True
        agree(products, a, b, kernel=kernel)


def test_rising_points_in_a_long_table():
    def look_up(x, table, heights):
        return np.interp(x, table, heights), np.searchsorted(table, x), np.searchsorted(table, x, "right")

    kernel, rising = hotloop.jit(look_up), np.linspace(-4, 4, 5000)
    mixed = np.concatenate([rising[:2100], random(1000), [np.nan] * 3, rising[2100:].round(1), [np.inf] * 2000])
    for table in (np.sort(random(700)).round(2), np.linspace(-2, 2, 300), np.sort(random(50_000))):
        for x in (rising, mixed, np.resize(table, 4097)):
            agree(look_up, x, table, random(len(table)), kernel=kernel, ulps=16)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
def test_tables_that_are_evenly_spaced_or_only_seem_so(dtype):
    def look_up(x, table):
        sides = np.searchsorted(table, x), np.searchsorted(table, x, "right")
        # As floats, which is how NumPy tells their direction, the integers neither rise nor fall.
        turned = table if dtype == "i8" else table[::-1]
        return *sides, np.histogram(x, table)[0], np.digitize(x, table), np.digitize(x, turned, right=True)

    # Past 2**53, neighbouring integers are one float.
    start = 2**60 if dtype == "i8" else -7.3
    even = (start + np.arange(40) * (3 if dtype == "i8" else 0.1)).astype(dtype)
    repeated, moved = even.copy(), even.copy()
    repeated[20:30], moved[1:9] = even[20], even[0]
    odd = [0, -(2**63), 2**63 - 1] if dtype == "i8" else [np.nan, np.inf, -np.inf]
    near = (even + 1, even - 1) if dtype == "i8" else (np.nextafter(even, np.inf), np.nextafter(even, -np.inf))
    kernel, keys = hotloop.jit(look_up), np.concatenate([even, *near, np.array(odd, dtype)])
    for table in (even, repeated, moved, np.full(40, even[3])):
        agree(look_up, keys, table, kernel=kernel)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2"])
def test_histograms_of_more_integers_than_their_type_has(dtype):
    def counts(image, edges):
        return np.histogram(image, 37), np.histogram(image, 256, (0, 256)), np.histogram(image, edges, density=True)

    kernel, limits = hotloop.jit(counts), np.iinfo(dtype)
    image = np.random.default_rng(0).integers(limits.min, limits.max, (300, 300), dtype, endpoint=True)
    image[0, :2] = limits.min, limits.max
    for each in (image, image % 7, image * 0 + 9):
        agree(counts, each, np.array([-200, 0, 0.5, 3, 9, 100.5, 127]), kernel=kernel)


def test_convolution_of_strided_vectors():
    agree(
        lambda a: (np.correlate(a[::5], a[1::5], "full"), np.convolve(a[::-3], a[:40:2], "same")), random(200), ulps=64
    )


def test_rows_that_follow_on_from_each_other_or_do_not():
    def scale(a):
        a *= 2
        return a + 1, a.sum(), a.reshape(-1)

    kernel = hotloop.jit(scale)
    for columns in (10, 11):
        agree(scale, random(6, 7, columns, dtype=int)[..., :10:2], kernel=kernel)
    agree(scale, random(6, 8, 10, dtype=int)[:, :7, ::2], kernel=kernel)


def algebra(a, b):
    return np.linalg.det(a), np.linalg.inv(a), np.linalg.solve(a, b), np.linalg.solve(a, b[:, None] * np.arange(2))


@pytest.mark.parametrize(("size", "dtype"), [(1, float), (2, np.float32), (3, int), (4, float), (6, float)])
def test_small_matrices_are_as_accurate_as_lapack_s(size, dtype):
    a, b = random(50, size, size, dtype=dtype), random(size, dtype=dtype)
    a = a[abs(np.linalg.det(a)) > 1e-6]
    tolerance = 8 * np.finfo(np.result_type(dtype, np.float32)).eps * np.linalg.cond(a)
    for got, want in zip(hotloop.jit(algebra)(a, b), algebra(a, b), strict=True):
        assert (got.dtype, got.strides) == (want.dtype, want.strides)
        errors, sizes = (abs(each).reshape(len(a), -1).max(1) for each in (got - want, want))
        assert np.all(errors <= tolerance * sizes)


def test_a_doubtful_matrix_is_numpy_s():
    kernel, b = hotloop.jit(algebra), np.ones(3)
    thirds = np.outer([1, 1 / 3, 0.7], [3, 0.1, 7]) + np.diag([0, 0, 1])
    doubtful = [np.zeros((3, 3)), np.arange(1.0, 10).reshape(3, 3), thirds, np.eye(3) * 1e-200, np.eye(3) * 1e200]
    for a in (*doubtful, np.diag([1, np.inf, 1]), np.diag([1, 1, np.nan])):
        agree(algebra, a, b, kernel=kernel, ulps=0)
    agree(algebra, np.eye(3), np.array([0, np.inf, 1]), kernel=kernel, ulps=1e-9)
    assert isinstance(agree(lambda a: np.linalg.inv(a), np.stack([np.eye(2), np.ones((2, 2))])), np.linalg.LinAlgError)
    agree(algebra, np.stack([np.eye(3) * 2, np.diag([1e-200, 1, 4]), np.eye(3)]), b, ulps=1e3)
    for a in (np.ones((2, 3)), np.eye(7), np.eye(2) * 1j, np.ones((0, 0))):
        agree(lambda a: np.linalg.inv(a), a)


def test_a_singular_matrix_in_a_loop_can_be_caught():
    def traces(a):
        total = 0.0
        for each in a:
            try:
                total += np.trace(np.linalg.inv(each))
            except np.linalg.LinAlgError:
                total += 100
        return total

    agree(traces, np.array([np.eye(2), np.ones((2, 2)), [[0, 2], [4, 1]]]))


def test_frequencies():
    def frequencies(n, d):
        return np.fft.fftfreq(n), np.fft.fftfreq(n, d), np.fft.rfftfreq(n, d=d)

    kernel = hotloop.jit(frequencies)
    for n, d in ((8, 0.1), (7, 0.3), (1, 1.0), (0, 1.0), (-2, 1.0), (4, 0.0), (6, np.float32(0.1)), (2.0, 1.0)):
        agree(frequencies, n, d, kernel=kernel, ulps=0)


def test_spectra_have_known_lengths():
    def filtered(x):
        spectrum = np.fft.rfft(x) * np.fft.rfftfreq(len(x))
        return np.fft.irfft(spectrum, len(x)) + x, np.fft.irfft(spectrum), scipy.fftpack.rfft(x)

    for size in (10, 11):
        agree(filtered, random(size), ulps=64)
    assert "select" not in hotloop.jit(filtered).explain(random(10)).ir
    agree(lambda a: np.random.default_rng(0).laplace(a[:1], a), np.ones(3))


def test_all_ties_of_an_extreme_share_its_slope():
    a = np.array([[1.0, 1, 0, 0, 0], [1, 0, 0, 0, 0]])
    assert_allclose(hotloop.grad(lambda a: np.max(a))(a), a / 3)
    assert_allclose(
        hotloop.grad(lambda a: np.fmax.reduce(a, 0).sum())(a), [[0.5, 1, 0.5, 0.5, 0.5], [0.5, 0, 0.5, 0.5, 0.5]]
    )
    slopes, start = hotloop.grad(lambda a, start: np.max(a, initial=start), (0, 1))(a, 1.0)
    assert_allclose([*slopes.ravel(), start], [*a.ravel() / 4, 0.25])


@pytest.mark.parametrize(
    "shape, axis, dtype", [((140_001,), None, "f8"), ((500, 300), None, "f4"), ((2, 140_001), 1, "f8")]
)
def test_ties_in_different_blocks_of_a_long_row_share_a_slope(shape, axis, dtype):
    def squared(a, mask):
        return np.sum(np.min(a, axis, initial=9, where=mask) ** 2)

    a, mask = np.abs(random(*shape, dtype=dtype)) + 3, np.ones(shape, bool)
    a[..., [0, 1, 77, -1]], mask[..., 1] = 2, False
    tied = (a == 2) & mask
    shares, step = tied / tied.sum(axis, keepdims=True), np.ones_like(a)
    assert_allclose(hotloop.grad(squared)(a, mask), 4 * shares, 1e-5)
    assert_allclose(hotloop.jvp(lambda a: hotloop.grad(squared)(a, mask), (a,), (step,))[1], 2 * shares, 1e-5)
    a[..., 5] = np.nan
    assert np.isnan(hotloop.grad(squared)(a, mask)[mask]).all()


def test_slope_of_a_median_goes_where_a_stable_sort_puts_it():
    kernel = hotloop.grad(lambda a: np.median(a, 1).sum())
    for length in (41, 50):
        a, want = random(5, length).round(), np.zeros((5, length))
        for rank in ((length - 1) // 2, length // 2):
            want[np.arange(5), np.argsort(a, kind="stable")[:, rank]] += 0.5
        assert_array_equal(kernel(a), want)


@pytest.mark.parametrize(("columns", "axis"), [(3, 1), (40, 1), (40, 0), (40, None)])
def test_a_computed_extreme_finds_its_own_term(columns, axis):
    """A product and a sum may round otherwise where the derivative computes them again."""

    def loss(a, b, c):
        top = np.max(a * b + c, axis, keepdims=True)
        return top.sum(), top

    a, b, c = (random(50, columns, seed=seed) for seed in range(3))
    terms = a * b + c
    slopes, _ = hotloop.grad(loss, has_aux=True)(a, b, c)
    assert_allclose(slopes, b * (terms == terms.max(axis, keepdims=True)))


def test_a_computed_element_equals_its_own_column_s_extreme():
    def search(a, b, c):
        other = a * c - b
        return np.argmax(a * b + c, 0), (other == other.min(0)).sum(0)

    agree(search, *(random(50, 40, seed=seed) for seed in range(3)))


def repeated_by(x, counts):
    return np.repeat(x, counts)


@pytest.mark.parametrize("dtype", ["f8", "u1", "c16"])
def test_runs_of_any_length_are_repeated(dtype):
    kernel, generator = hotloop.jit(repeated_by), np.random.default_rng(0)
    for size, most in [(0, 1), (5, 1), (3, 3), (100, 4), (100, 10), (50, 70)]:
        agree(repeated_by, np.arange(size).astype(dtype), generator.integers(0, most, size), kernel=kernel, ulps=0)


def shifted_along(x, distance):
    x[:-distance] = x[distance:]
    total = x[0] + x[-2]
    x[distance:] = x[:-distance]
    return total, x * 2


@pytest.mark.parametrize("step", [1, 3, -1])
def test_a_vector_is_shifted_along_itself(step):
    kernel = hotloop.jit(shifted_along)
    for size, distance in [(100, 1), (10_000, 1), (10_000, 77), (20_000, 15_000)]:
        ours, theirs = (np.arange(size * abs(step), dtype=float)[::step] for _ in range(2))
        assert_same((kernel(ours, distance), ours), (shifted_along(theirs, distance), theirs), 0)


def assigned_through(x, k, y):
    x[k] = y


def test_a_bad_index_is_found_before_any_store_and_the_last_store_wins():
    kernel, x, y = hotloop.jit(assigned_through), np.zeros(50), np.arange(1.0, 5)
    for indices in ([3, -1, 3, 49], [3, 4, 5, 50], [0, 1, -51, 2]):
        for dtype in ("i8", "i1", ">i4"):
            agree(assigned_through, x, np.array(indices, dtype), y, kernel=kernel, ulps=0)
    own = np.array([2, 0, 1, 3])
    kernel(own, own, np.array([3, 3, 0, 1]))
    assert own.tolist() == [3, 0, 3, 1]


def by_segments(a, starts):
    sums = np.add.reduceat(a, starts, -1), np.add.reduceat(a.T, starts)
    return sums, np.maximum.reduceat(a[0], starts), np.logical_or.reduceat(a[0], starts)


@pytest.mark.parametrize("dtype", ["f8", "i1", "c8", "?"])
def test_segments_that_rise_fall_and_repeat(dtype):
    a, kernel = random(5, 700, dtype=dtype), hotloop.jit(by_segments)
    for starts in ([0, 3, 3, 650, 2, 699], [*range(0, 700, 3)], [], [0, 700], [5, -1]):
        error = agree(by_segments, a, np.array(starts, np.int32), kernel=kernel, ulps=64)
        assert isinstance(error, IndexError) == (starts in ([0, 700], [5, -1]))


def test_slope_of_sums_by_segments():
    slopes = hotloop.grad(lambda x: np.add.reduceat(x, np.array([1, 4, 3])) @ np.array([1.0, 10, 100]))(np.ones(6))
    assert slopes.tolist() == [0, 1, 1, 101, 110, 100]


def test_complex_extremes_go_by_both_parts_and_stop_at_nan():
    def function(a):
        return a.argmax(), a.argmin(), a.argmax(0), a.argmin(1, keepdims=True)

    a, kernel = random(30, 9, dtype=int) % 3 + 1j * random(30, 9, dtype=int, seed=1), hotloop.jit(function)
    for special in (0, complex(np.inf, -np.inf), complex(-np.inf, np.inf), complex(1, np.nan), complex(np.nan, 0)):
        a[[20, 7, 7], [3, 3, 8]] = special
        agree(function, a, kernel=kernel)
        agree(function, np.full((30, 9), special, complex), kernel=kernel)


def test_each_of_many_rows_stops_early_or_late():
    mask = np.arange(1000) != np.array([0, 127, 128, 500, 999, 1000, 1000, 3])[:, None]
    agree(lambda a, b: (a.all(1), b.any(1), a[:, ::-1].all(-1)), mask, ~mask)


def test_a_few_columns_are_assigned_in_order():
    kernel = hotloop.jit(assigned_to_columns)
    for columns in ([2, 0, 2], [-1], [], [0, 1, 2, 3, 1], [1, 7]):
        agree(assigned_to_columns, random(50, 7), np.array(columns, int), random(50, len(columns)), kernel=kernel)


def assigned_to_columns(a, columns, values):
    a[:, columns] = values


@pytest.mark.parametrize("dtype", ["u1", "i8", "f4"])
def test_weights_of_a_histogram_keep_their_dtype(dtype):
    agree(lambda x, w: np.histogram(x, 3, weights=w), random(900), random(900, dtype=dtype), ulps=16)


def test_median_of_booleans():
    agree(lambda a: (np.median(a[:, :3], 1), np.median(a[:, :4], 1), np.median(a)), random(40, 9, dtype=bool))


def test_powers_of_two_and_of_minus_one():
    def function(k, n):
        return (-1) ** k, 2**k, (-1.0) ** k, np.float32(-1) ** k.astype(np.int16), (-1) ** n, (-1.0) ** n, 2**n % 1000

    kernel = hotloop.jit(function)
    for n in (0, 1, 62, 7, -3):
        agree(function, np.array([0, 1, 2, 7, 62, 63, 64, 999, 2**53 - 1, 2**53 + 1]), n, kernel=kernel)
    assert isinstance(agree(function, np.array([3, -1]), 2, kernel=kernel), ValueError)


def test_slices_of_an_array_that_shrinks_are_as_long_as_each_other():
    def differences(a, steps):
        for _ in range(steps):
            a = a[1:] - a[:-1] * 2
        return a, a[2:] + a[:-2]

    kernel = hotloop.jit(differences)
    for steps in (0, 30, 38, 39, 40, 45):
        agree(differences, random(40, dtype=int), steps, kernel=kernel)


def test_a_bit_that_is_set_past_the_last_overflows():
    kernel = hotloop.jit(lambda a, bit: max(i | 1 << bit for i in range(len(a))))
    assert kernel(np.ones(6), 62) == 2**62 + 5
    with pytest.raises(OverflowError):
        kernel(np.ones(6), 63)


def test_integer_weights_are_summed_in_numpy_s_blocks():
    agree(lambda x, w: np.histogram(x, 2, weights=w), np.zeros(70_000), np.full(70_000, 2**40 + 1))


def test_quirks_that_differ_among_numpy_s_versions():
    agree(lambda k, x: np.choose(k, [x, 300]), np.array([0, 1]), np.array([1, 2], "u1"))
    agree(lambda x: np.histogram2d(x, x, [0.0, 1.0, 2.0]), random(9))
