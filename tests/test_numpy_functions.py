"""NumPy's functions and indexing forms, over layouts and over empty, tiny and ragged sizes."""

import numpy as np
import pytest
from oracle import agree, random

import hotloop

LAYOUTS = {
    "C": lambda shape: random(*shape),
    "Fortran": lambda shape: np.asfortranarray(random(*shape)),
    "strided": lambda shape: random(*(2 * n + 1 for n in shape))[1::2, :0:-2],
}
ON_A_MATRIX = [
    lambda a: (a.sum(), a.sum(0), a.sum(axis=-1, keepdims=True), a.sum((0, 1), keepdims=True), a.prod(1)),
    lambda a: (a.max(), a.min(0), a.max(1), a.argmax(), a.argmin(0), a.argmax(1, keepdims=True)),
    lambda a: (a.mean(), a.mean(0), a.var(1), a.std(ddof=1), (a > 0).mean(1), np.max(a, initial=0.5)),
    lambda a: ((a > 0).any(), (a > -1).all(1), np.count_nonzero(a > 0, axis=0), a.cumsum(), a.cumprod(0)),
    lambda a: (a.T, a[::-1, 1:], a[..., None, ::2], a[1:-1, 5:99], a[:, -3:], np.flip(a), a.T.copy()),
    lambda a: (a[0], a[-1, -1], a[:, 0] * 2),
    lambda a: (a.ravel(), a.flatten("F"), a.reshape(-1), a.T.reshape(a.shape), a.reshape(1, -1, 1)),
    lambda a: (a - a.mean(0), a / np.linalg.norm(a, axis=1)[:, None], np.linalg.norm(a)),
    lambda a: (np.where(a > 0, a, 0), np.clip(a, -0.5, 0.5), a.clip(max=0), np.round(a, 2), np.sinc(a)),
    lambda a: (a[a > 0], a[a[:, 0] > 0], np.nonzero(a < 0), np.where(a[0] > 0)),
    lambda a: (a[[0, -1, 0]], a[:, [0, -1]], a[[0, -1], [-1, 0]], a[[[0], [-1]], [0, -1]], a[0, [0, 0]]),
    lambda a: (np.concatenate([a, a * 2]), np.hstack((a, a[:, :1])), np.stack([a, -a], -1), np.vstack([a[0], a])),
    lambda a: (np.roll(a, 1, 0), np.roll(a, -2, axis=1), np.roll(a, 100), np.diff(a), np.diff(a, 2, axis=0)),
    lambda a: (a @ a.T, a @ a[0], a[:, 0] @ a, np.dot(a[0], a[0]), np.outer(a[0], a[:, 0]), np.trace(a)),
    lambda a: (np.zeros_like(a), np.full_like(a, 2.5, dtype=int), np.ones(a.shape, bool), np.eye(len(a), k=1)),
    lambda a: (np.asarray(a), np.array(a), a.astype(float, copy=False), np.ascontiguousarray(a)),
    lambda a: (a.shape, a.ndim, a.size, a.dtype, len(a), a.nbytes, np.squeeze(a[:, :1], 1), np.diagonal(a)),
    lambda a: ((a + 1j).real, (a * (2 - 1j)).imag, abs(a + 2j), np.angle(a + 1j), (a + 1j).sum(0), (a * 1j).conj()),
    lambda a: (np.select([a > 1, a < 0], [a, -a], 7), np.isclose(a, a.round(1), atol=0.02), np.take(a, [0], 1)),
    lambda a: (np.add.reduce(a), np.maximum.accumulate(a, 1), np.subtract.outer(a[0], a[0]), np.polyval([1, 2, 3], a)),
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("function", ON_A_MATRIX, ids=lambda each: f"line {each.__code__.co_firstlineno}")
def test_function_of_a_matrix(function, layout):
    kernel = hotloop.jit(function)
    for shape in [(7, 37), (45, 6), *[(1, 1), (0, 5), (19, 3)] * (layout == "C")]:
        agree(function, LAYOUTS[layout](shape), ulps=64, kernel=kernel)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_own_their_data_and_have_the_strides_of_numpy(layout):
    def function(a):
        return a * 2, a + a[0], np.exp(a.T), a + np.ones(a.shape), np.empty_like(a), a.astype(int), a.sum(0)

    a = LAYOUTS[layout]((7, 9))
    for got, want in zip(hotloop.jit(function)(a), function(a), strict=True):
        assert (got.strides, got.flags.owndata, got.base) == (want.strides, True, None)


def test_result_can_be_resized():
    result = hotloop.jit(lambda x: x + 1)(np.arange(5000.0))
    result.resize(20_000, refcheck=False)
    assert result.tolist() == [*range(1, 5001), *[0] * 15_000]


@pytest.mark.parametrize("size", [0, 1, 2, 11, 1001])
def test_grids(size):
    def grids(n, low, high):
        x = np.linspace(low, high, n)
        steps = np.arange(n), np.arange(n, -3, -2), np.arange(low, high, 0.1), np.linspace(0, 1, n, endpoint=False)
        return x, *steps, *np.meshgrid(x, [1, 2, 3]), np.array([[low, n], [2, high]])

    agree(grids, size, -0.3, 2.2, ulps=5)


def assign_through_slices(a):
    a[1:] = a[:-1]
    a[:, ::2] *= a[:, :1]
    a[0], a[-1, 1] = 3, a[1, 1]


def assign_through_masks(a):
    a[a > 1] = 0
    a[a < -1] *= 2
    a[a[:, 0] > 0] = -1
    a[a > 0] = a[a > 0] ** 2


def assign_through_indices(a):
    a[[0, 2, 0]] = a[1:4]
    a[[1, 1], [2, 2]] += 1
    np.add.at(a, ([1, 1, -1], [2, 2, 0]), 0.5)
    np.maximum.at(a[0], [0, 0, 3], [1.0, 2.0, -5.0])
    np.subtract.at(a, [4, 4], a[0])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("function", [assign_through_slices, assign_through_masks, assign_through_indices])
def test_assignment(function, layout):
    assert agree(function, LAYOUTS[layout]((21, 21)), ulps=8) is None


@pytest.mark.parametrize("components", [2, 3, 4, 5])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "c8"])
def test_interleaved_components(components, dtype):
    def mix(points):
        points[:, 0] += points[:, -1]
        return points[:, ::-1] * points[:, :1], points.sum(1)

    agree(mix, random(101, components, dtype=dtype), ulps=8)


def test_cross_bincount_and_windows():
    agree(lambda a, b: (np.cross(a, b), np.cross(a[0], b[0])), random(20, 3), random(20, 3, seed=1))
    agree(lambda k, w: (np.bincount(k), np.bincount(k, w, minlength=20)), random(999, dtype="u1"), random(999), ulps=64)
    agree(lambda x: np.lib.stride_tricks.sliding_window_view(x, 5).mean(-1), random(50), ulps=8)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda a: a + a.T, ValueError),
        (lambda a: a[7], IndexError),
        (lambda a: a[0, 0, 0], IndexError),
        (lambda a: a[1.0], IndexError),
        (lambda a: a[[0, 7]], IndexError),
        (lambda a: a[a[0] > 0], IndexError),
        (lambda a: a.sum(2), np.exceptions.AxisError),
        (lambda a: a.reshape(5, -1), ValueError),
        (lambda a: a @ a, ValueError),
        (lambda a: np.zeros(len(a) - 8), ValueError),
        (lambda a: np.concatenate([a, a.T]), ValueError),
        (lambda a: a & a, TypeError),
        (lambda a: 1 if a else 2, ValueError),
        (lambda a: a.nothing, AttributeError),
        (lambda a: a[a > 0] + a[a > 1], ValueError),
    ],
)
def test_mistakes_raise_what_numpy_raises(function, error):
    assert type(agree(function, random(7, 9))) is error
