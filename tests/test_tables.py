"""`Table` agrees with SciPy's interpolators, wherever it is built and however it is called."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import random
from scipy.interpolate import RegularGridInterpolator, make_interp_spline

import hotloop
from hotloop import Table

KINDS = ["constant", "linear", "cubic"]
POINTS = random(2, 50) + 0.5


def axis(spacing, count):
    """Return an axis as `Table` takes it, and its coordinates."""
    even = np.linspace(-1, 2, count)
    uneven = even + 0.9 / count * np.sin(np.arange(count) * 2.0)
    return {"ends": ((-1, 2), even), "even": (even, even), "uneven": (uneven, uneven)}[spacing]


def along(coordinates, values, kind, x):
    """Interpolate down the first axis."""
    if kind == "constant":
        return values[abs(x[:, None] - coordinates).argmin(axis=1)]
    return make_interp_spline(coordinates, values, 1 if kind == "linear" else min(3, len(values) - 1))(x)


@pytest.mark.parametrize("spacing", ["ends", "even", "uneven"])
@pytest.mark.parametrize("kind", KINDS)
def test_one_axis(kind, spacing):
    for count in (2, 3, 4, 17):
        (given, coordinates), values, x = axis(spacing, count), random(count), POINTS[0]
        table = Table(values, given, kind=kind)
        assert_allclose(table(x), along(coordinates, values, kind, x), rtol=1e-11, atol=1e-13, strict=True)
        assert_allclose(table(coordinates), values, rtol=0, atol=1e-14)


@pytest.mark.parametrize("spacings", [("ends", "uneven"), ("uneven", "even")])
@pytest.mark.parametrize("kind", KINDS)
def test_two_axes_called_in_every_way(kind, spacings):
    (first, xs), (second, ys), values, (x, y) = axis(spacings[0], 9), axis(spacings[1], 6), random(9, 6), POINTS
    table = Table(values, first, second, kind=kind)

    @hotloop.jit
    def each(x, y):
        out = np.empty(len(x))
        for k in range(len(x)):
            out[k] = table(x[k], y[k])
        return out

    want = along(ys, along(xs, values, kind, x).T, kind, y).T
    assert_allclose(table(x[:, None], y), want, rtol=1e-10, atol=1e-12, strict=True)
    assert_array_equal(each(x, y), table(x, y))
    assert_array_equal([table(*point) for point in POINTS.T.tolist()], table(x, y))
    assert type(table(0, 1)) is np.float64
    assert "through Python" not in str(each.explain(x, y))


@pytest.mark.parametrize("kind", KINDS)
def test_built_inside_a_kernel(kind):
    def function(values, xs, x, y):
        return Table(values, xs, (0, 1), kind=kind)(x, y)

    kernel = hotloop.jit(function)
    for spacing in ("even", "uneven"):
        arguments = random(9, 6), axis(spacing, 9)[1], *POINTS
        assert_allclose(kernel(*arguments), function(*arguments), rtol=1e-11)


@pytest.mark.parametrize("terms", [(1, 1), (4, 2), (6, 3)])
def test_coefficients(terms):
    coefficients, (x, y) = random(5, 7, *terms), POINTS
    i, j = np.clip(np.floor(x * 5), 0, 4).astype(int), np.clip(np.floor(y * 3.5), 0, 6).astype(int)
    u, v = (x * 5 - i)[:, None] ** np.arange(terms[0]), (y * 3.5 - j)[:, None] ** np.arange(terms[1])
    table = Table(coefficients, (0, 1), (0, 2), kind="coefficients")
    assert_allclose(table(x, y), np.einsum("kab,ka,kb->k", coefficients[i, j], u, v), rtol=1e-10)
    row = coefficients[:, 0, :, 0]
    assert_allclose(Table(row, (0, 1), kind="coefficients")(x), (row[i] * u).sum(axis=1), rtol=1e-10)


@pytest.mark.parametrize("given", [(0, 3), [0, 1, 2, 3], [0, 1, 2.5, 3]])
def test_outside(given):
    values, x = 2.0 * np.array([0, 1, given[-2] or 2, 3]) + 1, np.array([-np.inf, -1e300, -1, 0, 3, 4, 1e300, np.nan])
    for outside, want in {
        "extend": [-np.inf, -2e300, -1, 1, 7, 9, 2e300, np.nan],
        "clamp": [1, 1, 1, 1, 7, 7, 7, np.nan],
        -5: [-5, -5, -5, 1, 7, -5, -5, np.nan],
    }.items():
        assert_allclose(Table(values, given, outside=outside)(x), want, rtol=1e-15)
    assert_array_equal(Table(values, given, kind="constant")(x), [1, 1, 1, 1, 7, 7, 7, np.nan])
    strict = Table(values, given, outside="raise")
    assert_allclose(strict(x[[3, 4, 7]]), [1, 7, np.nan])
    for point in (x, np.nextafter(3, 4), -1e-300):
        with pytest.raises(ValueError, match="outside the table"):
            strict(point)


def test_a_point_is_outside_if_either_coordinate_is():
    values, grid = random(5, 6), (np.linspace(0, 1, 5), np.linspace(-1, 1, 6))
    want = RegularGridInterpolator(grid, values, bounds_error=False)(POINTS.T)
    assert_allclose(Table(values, *grid, outside=np.nan)(*POINTS), want, rtol=1e-12)


@pytest.mark.parametrize(("given", "kept"), ["ff", "ld", "ed", "FF", "DD", (">c16", "D"), (">f4", "f")])
def test_the_result_has_the_dtype_of_the_table(given, kept):
    values, x = random(8, dtype=given), np.linspace(0, 1, 30, dtype=np.float32)
    want = along(np.linspace(0, 1, 8), values, "cubic", x).astype(kept)
    assert_allclose(Table(values, (0, 1), kind="cubic", outside=0)(x), want, atol=1e-5, strict=True)


def test_a_kernel_never_sees_an_old_table():
    values = np.arange(9.0)
    table = Table(values, (0, 8))
    kernel = hotloop.jit(lambda x: table(x))
    values[:] = 0
    assert kernel(2.5) == 2.5
    table.coefficients *= 2
    assert kernel(2.5) == 5
    table = Table(np.arange(20.0), (0, 38))
    assert kernel(2.5) == 1.25
    assert kernel.stats().compiles <= 1
    table = pickle.loads(pickle.dumps(Table([0, 1, 9], [0, 1, 3], kind="cubic")))
    assert kernel(2.5) == pytest.approx(6.25)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Table([1], (0, 1)), ValueError, "at least 2"),
        (lambda: Table(np.ones((3, 3)), (0, 1)), ValueError, "must be 1-D"),
        (lambda: Table(np.ones((3, 3)), (0, 1), (0, 1), kind="coefficients"), ValueError, "must be 4-D"),
        (lambda: Table([1, 2, 3], [0, 1, 2, 3]), ValueError, "x must be .* 3 coordinates"),
        (lambda: Table(np.ones((3, 3)), (0, 1), [0, 2, 1]), ValueError, "y must be finite and strictly increasing"),
        (lambda: Table([1, 2, 3], (0, np.inf)), ValueError, "finite"),
        (lambda: Table([1, np.nan, 3], (0, 1), kind="cubic"), ValueError, "finite values"),
        (lambda: Table([1, 2], (0, 1), kind="quintic"), ValueError, "quintic"),
        (lambda: Table([1, 2], (0, 1), outside="wrap"), ValueError, "wrap"),
        (lambda: Table(np.ma.masked_equal([1, 2], 2), (0, 1)), ValueError, "masked"),
        (lambda: Table([1, 2], (0, 1))(None), TypeError, "real"),
        (lambda: Table(["a", "b"], (0, 1)), TypeError, "numbers"),
        (lambda: Table([1, 2], (0, 1))(0.5, 0.5), TypeError, "one coordinate for each"),
        (lambda: Table([1, 2], (0, 1))(0.5j), TypeError, "real"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("spacing", ["ends", "even", "uneven"])
def test_derivatives_along_the_coordinates(spacing):
    (given, coordinates), values, x = axis(spacing, 9), random(9), np.append(POINTS[0], [-1, 2])
    spline, table = make_interp_spline(coordinates, values), Table(values, given, kind="cubic")
    got = hotloop.vmap(hotloop.value_and_grad(hotloop.grad(table)))(x)
    assert_allclose(got, [spline(x, 1), spline(x, 2)], rtol=1e-10)
    clamped, inside = (
        Table(values, given, kind="cubic", outside="clamp"),
        (x >= coordinates[0]) & (x <= coordinates[-1]),
    )
    assert_allclose(hotloop.grad(lambda x: clamped(x).sum())(x), spline(x, 1) * inside, rtol=1e-10)


@pytest.mark.parametrize(("kind", "shape"), [("constant", (6,)), ("linear", (6, 5)), ("cubic", (6,))])
def test_derivatives_along_the_values_and_the_knots(kind, shape):
    def total(values, xs):
        return (Table(values, *(xs, (-1, 2))[: values.ndim], kind=kind)(*POINTS[: values.ndim]) ** 2).sum()

    values, xs = random(*shape), np.linspace(-1, 2, 6)
    steps = 1e-6 * random(*shape, seed=1), 1e-6 * random(6, seed=1)
    by_values, by_knots = hotloop.grad(total, (0, 1))(values, xs)
    assert (by_values * steps[0]).sum() == pytest.approx(
        (total(values + steps[0], xs) - total(values - steps[0], xs)) / 2
    )
    assert by_knots @ steps[1] == pytest.approx((total(values, xs + steps[1]) - total(values, xs - steps[1])) / 2)
