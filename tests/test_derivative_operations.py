"""The derivative of each operation, against finite differences."""

import cmath
import math
import os

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from slopes import curvature_agrees, slopes_agree

import hotloop

rng = np.random.default_rng(6)
X, Y = rng.uniform(0.15, 0.85, (2, 7))
Z, W = X + 1j * (Y - 0.5), Y - 1j * X
A, B = rng.uniform(-1, 1, (2, 6, 6))
SOLID = A + 4 * np.eye(6)
ORDER = np.array([3, 0, 3, 5, 1, 1, 6, 2, 3])

UNARY = (
    "negative positive absolute fabs square reciprocal sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan "
    "arcsin arccos arctan sinh cosh tanh arcsinh arctanh degrees radians floor ceil trunc rint sign conjugate sinc"
).split()
BINARY = (
    "add subtract multiply divide power float_power hypot arctan2 minimum maximum fmin fmax logaddexp logaddexp2 "
    "copysign fmod remainder floor_divide heaviside"
).split()
COMPLEX = (
    "negative square reciprocal sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh "
    "tanh arcsinh arccosh arctanh conjugate sign"
).split()


def groups(module, names, size):
    return [tuple(getattr(module, name) for name in names[k : k + size]) for k in range(0, len(names), size)]


@pytest.mark.parametrize("functions", groups(np, UNARY, 12))
def test_unary_ufuncs(functions):
    slopes_agree(lambda x: np.stack([f(x) for f in functions] + [np.arccosh(x + 1), np.modf(-3 * x)[0]]), X)
    curvature_agrees(lambda x: sum([np.sum(f(x) * x) for f in functions]), X)


@pytest.mark.parametrize("functions", groups(np, BINARY, 10))
def test_binary_ufuncs(functions):
    slopes_agree(lambda x, y: np.stack([f(x, y) for f in functions] + [np.ldexp(x, 3), x**3, y**-1.5]), X, Y)
    curvature_agrees(lambda x: sum([np.sum(f(x, x[::-1] + 0.01) * x) for f in functions]), X)


@pytest.mark.parametrize("functions", groups(np, COMPLEX, 9))
def test_complex_ufuncs(functions):
    slopes_agree(lambda z: np.stack([f(z) for f in functions]), Z)


def test_complex_arithmetic():
    slopes_agree(lambda z, w: np.stack([z * w, z / w, z**w, z**3, w**-2, abs(z) + 0j, np.angle(w) * z.real]), Z, W)
    curvature_agrees(lambda z: np.sum(np.sqrt(z) * np.exp(z) / np.arcsin(z)).real, Z)


def test_the_math_modules():
    def real(x, y):
        rest = math.pow(x, y) + math.hypot(x, y) + math.atan2(x, y) + math.log(x, 1 + y) + math.erf(x) * math.erfc(y)
        return rest + x**y + x % y + math.remainder(x, y) + max(x, y) * min(x, y) + abs(-x) + math.floor(x)

    slopes_agree(real, 0.7, 0.3)
    slopes_agree(
        lambda z, w: cmath.sqrt(z) * cmath.log(w, z) + z**w + w**2 / z + cmath.rect(*cmath.polar(z)), 1 + 2j, 2 - 1j
    )


@pytest.mark.parametrize(
    ("function", "x", "slope"),
    [
        (lambda x: np.logaddexp(0, x), 0.0, 0.5),
        (lambda x: np.logaddexp(0, x), -800.0, 0.0),
        (lambda x: x % 2.0, 4.0, 1.0),
        (lambda x: np.maximum(x, 0), 0.0, 0.5),
        (lambda x: np.max(np.ones(3) * np.array([x, 2, 2])), 2.0, 1 / 3),
        (lambda x: np.interp(x, [0.0, 1.0, 2.0], [0.0, 1.0, 4.0]), 1.0, 3.0),
        (lambda x: np.sqrt(x + 0j).real + np.sqrt(4 + (x - 4) * 1j).imag, 4.0, 0.5),
        (lambda x: np.sum(np.array([4.0]) ** x), 0.5, 2 * math.log(4)),
        (lambda x: np.power(x, 1 + np.float64(len("a")) * 0.37), 0.0, 0.0),
        (lambda x: np.sum(x ** np.arange(4)), 0.0, 1.0),
        (lambda x: hotloop.grad(np.sinc)(x), 0.0, -(math.pi**2) / 3),
        (lambda x: np.sqrt(np.maximum(x - 1, 0)) + x, 0.0, 1.0),
        (lambda x: np.linalg.det(np.array([[x, 2], [2, 4]])), 1.0, 4.0),
        (lambda x: np.median(np.arange(40.0) * x), 2.0, 19.5),
        (lambda x: np.power(0.0, x), 2.0, 0.0),
        (lambda x: abs(x * 1j) ** 2, 0.0, 0.0),
        (lambda x: ((x + 0j) ** 1).real, 0.0, 1.0),
        (lambda x: np.prod(np.array([x, 0.0, 3.0]) + np.array([0, 0, 0])) + np.prod(np.array([x, 2.0])), 0.0, 2.0),
    ],
)
def test_points_that_a_formula_treats_apart(function, x, slope):
    assert_allclose([hotloop.grad(function)(x), hotloop.jvp(function, (x,), (1.0,))[1]], slope, rtol=1e-14)


ARRAYS = {
    "reductions": lambda a, b: a.sum(0) * b.prod(1) + a.max(0) - b.min(1) + a.max() + np.ptp(b, axis=0),
    "statistics": lambda a, b: a.mean(1) * b.std(0) + np.var(a) + np.linalg.norm(b, axis=1) + np.average(a, 0, 2 + b),
    "scans": lambda a, b: np.cumsum(a, 0) * np.cumprod(b, 1) + np.maximum.accumulate(a, 1),
    "products": lambda a, b: a @ b @ a.T + np.outer(a[0], b @ a[1]) + np.einsum("ij,kj,k->ik", a, b, b[2]),
    "other products": lambda a, b: np.kron(a[:2, :3], b[:3, :1]).T @ np.cross(a[:, :3], b[:, 3:]) + np.trace(a),
    "views": lambda a, b: a.T[::-1, 1::2].ravel() * b.reshape(4, 9)[1:3].ravel() + np.diag(a)[2],
    "joins": lambda a, b: np.concatenate([np.roll(a, (1, -2), (0, 1)), np.tile(b[:2], (2, 1)), np.repeat(a[:1], 2, 0)]),
    "pads": lambda a, b: np.pad(a, 2) * np.pad(b, 2, "edge") + np.pad(a, 2, "wrap") * np.pad(b, 2, "reflect"),
    "gathers": lambda a, b: a.ravel()[ORDER] * b[ORDER % 6, 1] + np.take(a, ORDER) + a[a > 0].sum(),
    "counts": lambda a, b: np.bincount(ORDER, a.ravel()[:9] ** 2) + np.interp(X, np.arange(6) / 5, b[0]),
    "calculus": lambda a, b: np.convolve(a[0], b[1], "same") + np.gradient(a[1]) * np.polyval(b[2], a[2]),
    "choices": lambda a, b: np.where(a > b, a * b, np.sin(b)) + np.clip(a, -0.5, b**2) + np.tril(a) * np.nan_to_num(b),
    "sorts": lambda a, b: np.sort(a, axis=0) * np.sort(b.ravel())[3] + np.median(np.array([a[0, 0], b[0, 0], a[1, 1]])),
    "stencil": lambda a, b: a[:-2, 1:-1] + a[2:, 1:-1] * b[1:-1, 1:-1] - 4 * a[1:-1, 1:-1] * a[1:-1, 2:] + a[1:-1, :-2],
    "broadcasts": lambda a, b: np.sum((a[:, None, :] - b[None, :, :]) ** 2, axis=-1) ** 0.5,
}


@pytest.mark.parametrize("name", ARRAYS)
def test_array_functions(name):
    slopes_agree(ARRAYS[name], A, np.asfortranarray(B), step=1e-5)


def test_float32_stays_float32():
    x = X.astype(np.float32)
    gradient = hotloop.grad(lambda x: np.sum(np.sin(x) * Y))(x)
    assert gradient.dtype == np.float32
    assert_allclose(gradient, np.cos(X) * Y, rtol=1e-6)


ALGEBRA = {
    "solve": lambda a, b: np.linalg.solve(a, b) * np.linalg.solve(a, b[0]),
    "batches": lambda a, b: np.linalg.solve(np.stack([a, a.T]), b) * np.linalg.det(np.stack([a, b]))[:, None, None],
    "inv": lambda a, b: np.linalg.inv(a) @ b,
    "det": lambda a, b: np.linalg.det(a) * np.linalg.det(b),
    "cholesky": lambda a, b: (
        np.linalg.cholesky(a @ a.conj().T + 0.1 * b) + np.linalg.cholesky(a + 3 * np.eye(6), upper=True)
    ),
    "scipy": lambda a, b: scipy.linalg.solve_triangular(scipy.linalg.cholesky(a @ a.conj().T), b),
}


EVERY_INPUT, SLOW = bool(os.environ.get("EVERY_INPUT")), "it compiles for 20 s, so it needs EVERY_INPUT=1"


@pytest.mark.parametrize("name", ALGEBRA)
@pytest.mark.parametrize("imaginary", [0, 0.3j])
def test_linear_algebra(name, imaginary):
    if imaginary and name == "cholesky" and not EVERY_INPUT:
        pytest.skip(SLOW)
    slopes_agree(ALGEBRA[name], SOLID + imaginary * B, B + imaginary * A)


@pytest.mark.skipif(not EVERY_INPUT, reason=SLOW)
def test_second_derivatives_of_linear_algebra():
    def likelihood(a):
        covariance = a @ a.T
        fit = B[0] @ np.linalg.solve(covariance, B[0]) + np.linalg.inv(a)[0, 1] + np.linalg.det(a / 4)
        return fit + np.linalg.slogdet(covariance).logabsdet + np.linalg.cholesky(covariance)[3, 1]

    curvature_agrees(likelihood, SOLID)


def test_the_determinant_of_a_singular_matrix():
    assert_allclose(hotloop.grad(lambda a: np.linalg.det(a))(np.array([[1.0, 2], [2, 4]])), [[4, -2], [-2, 1]])


SPECTRA = {
    "fft": lambda a: (
        np.fft.fft(a, 9, axis=0)[:6] * np.fft.ifft(a * 1j + 1, norm="ortho") + np.fft.fftshift(np.fft.fft2(a))
    ),
    "rfft": lambda a: np.fft.rfft(a)[:, :3] * np.fft.rfft(a, 5, norm="forward") + np.fft.ihfft(a, 4),
    "irfft": lambda a: (
        np.fft.irfft(a * (1 + 2j), 7)[:, 1:] + np.fft.irfft(a[:, :4] + 1j * a[:, 2:]) + np.fft.hfft(a * 1j + a, 6)
    ),
    "several axes": lambda a: (
        np.fft.irfftn(np.fft.rfftn(a) ** 2, a.shape, (0, 1)) + np.fft.ifftn(a, (6, 1), (1, 0)).imag
    ),
}


@pytest.mark.parametrize("name", SPECTRA)
def test_fourier_transforms(name):
    slopes_agree(SPECTRA[name], A)


def masked_in_one_stage(x):
    return np.sum(np.where(x > 0, np.sqrt(x) * np.log(x), 0))


def masked_through_memory(x):
    roots = np.sqrt(x) * np.log(x)
    return np.sum(np.where(x[::-1] > 0, roots[::-1], 0 * np.nansum(x)))


def masked_by_a_branch(x):
    roots, total = np.sqrt(x) * np.log(x), 0.0
    for i in range(len(x)):
        if x[i] > 0:
            total = total * 1.0 + roots[i]
    return total


@pytest.mark.parametrize("function", [masked_in_one_stage, masked_through_memory, masked_by_a_branch])
def test_a_branch_that_is_not_taken_gives_no_nan(function):
    x = np.array([-1.0, 0.0, 1.0] * 4)
    assert_array_equal(hotloop.grad(function)(x), [0, 0, 1] * 4)
    assert_array_equal(hotloop.hessian(function)(x), np.zeros((12, 12)))
    assert hotloop.jvp(function, (x,), (np.ones(12),))[1] == 4


def test_a_long_product():
    assert_allclose(hotloop.grad(lambda x: np.prod(x))(1 + A.ravel() / 2), np.prod(1 + A / 2) / (1 + A.ravel() / 2))


def test_discarded_elements_give_no_nan():
    def energy(x):
        distance = np.sqrt((x[:, None] - x) ** 2)
        np.fill_diagonal(distance, np.inf)
        return np.sum(1 / distance) + np.sqrt(x)[x > 0].sum()

    assert_allclose(hotloop.grad(energy)(np.array([0.0, 1.0])), [2, -1.5])


def test_missing_data_gives_no_nan():
    data = np.array([[1.0, 2.0], [np.nan, 1.0], [3.0, 1.0]] * 3)
    gradient = hotloop.grad(lambda w: np.sum(np.where(np.isnan(data[:, 0]), 0, (data @ w) ** 2)))
    assert_array_equal(gradient(np.array([1.0, 0.0])), [60, 30])


def test_a_cotangent_that_is_zero_keeps_its_curvature():
    def loss(x):
        growth = np.exp(x)
        return np.sum(np.where(x[::-1] < 1, growth[::-1] - 1, 0) ** 2) + 0 * growth[0]

    assert_allclose(hotloop.hessian(loss)(np.zeros(9)), 2 * np.eye(9))
