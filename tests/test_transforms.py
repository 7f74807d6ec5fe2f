"""The conventions of `grad` and its relatives, `vmap` and `newton`, and their errors."""

import dataclasses
import math
import os
import pickle
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import hotloop
from hotloop import (
    CompileError,
    custom_vjp,
    grad,
    hessian,
    jacobian,
    jvp,
    newton,
    stop_gradient,
    value_and_grad,
    vjp,
    vmap,
)

X = np.array([0.5, 1.0, 2.0, -1.0, 3.0])
M = np.arange(15.0).reshape(3, 5) / 7


def cubes(x, scale=1.0):
    return scale * np.sum(x**3)


def test_values_arguments_and_auxiliaries():
    assert_allclose(grad(cubes)(X, scale=2.0), 6 * X**2)
    value, (along_scale, along_x) = value_and_grad(cubes, argnums=(-1, 0))(X, 2.0)
    assert type(along_scale) is float and value == cubes(X, 2.0) and along_scale == cubes(X)
    assert_allclose(along_x, 6 * X**2)
    (value, extra), gradient = value_and_grad(lambda x: (cubes(x), {"n": len(x), "y": x * 2}), has_aux=True)(X)
    assert value == cubes(X) and extra["n"] == 5
    assert_array_equal([extra["y"], gradient], [2 * X, 3 * X**2])
    assert grad(grad(grad(lambda x: math.sin(x))))(1.0) == pytest.approx(-math.cos(1))


def test_an_argument_that_is_also_captured_counts_once():
    assert_array_equal(grad(lambda x: np.sum(x * X))(X), X)
    assert_array_equal(grad(lambda x, y: np.sum(x * y * y), (0, 1))(X, X), [X**2, 2 * X**2])
    assert not np.signbit(grad(lambda x: x[0])(X)).any()


def test_nested_derivatives_keep_their_variables_apart():
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1
    assert grad(lambda x: x * jvp(lambda y: x * y, (x,), (1.0,))[1])(3.0) == 6


class Layer(NamedTuple):
    weights: np.ndarray
    bias: float


@dataclasses.dataclass
class Model:
    layers: list
    gains: dict
    depth: int = 2
    name: str = "net"

    def __post_init__(self):
        self.double = 2 * self.gains["out"]


def test_trees():
    def loss(model):
        return model.double * sum([np.sum(layer.weights) * layer.bias for layer in model.layers]) * model.depth

    slopes = grad(loss)(Model([Layer(X, 2.0), Layer(M, 3.0)], {"out": 0.25, "unused": 1.0}))
    assert type(slopes) is Model and slopes.depth is slopes.name is None and type(slopes.layers[1]) is Layer
    assert_allclose(slopes.layers[1].weights, np.full((3, 5), 3.0))
    assert slopes.layers[0].bias == X.sum()
    assert slopes.gains == pytest.approx({"out": 4 * (2 * X.sum() + 3 * M.sum()), "unused": 0})
    assert grad(lambda items: sum(each * each for each in items))([float(k) for k in range(40)])[39] == 78


def test_jacobians():
    def function(x):
        return M @ x**2

    assert_allclose(jacobian(function)(X), 2 * M * X)
    assert_allclose(jacobian(lambda y: M.T @ y**2)(X[:3]), 2 * M.T * X[:3])
    blocks = jacobian(lambda x, s: {"a": s * x[:2], "b": s * s}, (0, 1))(X, 3.0)
    assert_array_equal(blocks["a"][0], 3 * np.eye(2, 5))
    assert_array_equal(blocks["a"][1], X[:2])
    assert blocks["b"][1] == 6 and blocks["b"][0].shape == (5,)
    assert_allclose(hessian(cubes)(M).reshape(15, 15), np.diag(6 * M.ravel()))
    assert hessian(lambda x, y: x * x * y, (0, 1))(2.0, 3.0) == ((6, 4), (4, 0))


def test_a_hessian_multiplies_by_no_zeros():
    assert "* -0.0" not in hessian(lambda x, y: x**3 * y, (0, 1)).explain(2.0, 3.0).ir
    assert hessian(lambda x, y: x * y, (0, 1))(np.inf, 1.0) == ((0, 1), (1, 0))


def test_products_with_vectors():
    value, pullback = vjp(lambda x, s: (M @ x * s, s), given := X.copy(), 2.0)
    given[:] = 0
    along_x, along_s = pullback((np.ones(3), 1.0))
    assert_allclose(along_x, 2 * M.sum(0))
    assert_allclose([along_s, value[0].sum() / 2 + 1], (M @ X).sum() + 1)

    @hotloop.jit
    def inside(x):
        value, pullback = vjp(np.sin, x)
        return pullback(value)[0]

    assert_allclose(inside(X), np.sin(X) * np.cos(X))


def test_a_pullback_never_sees_later_changes():
    weights = np.ones(5)
    pullback = vjp(lambda x: x**2 * weights, X)[1]
    assert_array_equal(pullback(X)[0], 2 * X**2)
    weights[3] = 2
    with pytest.raises(RuntimeError, match="has changed since vjp"):
        pullback(X)

    @hotloop.jit
    def inside(x, weights):
        scale = 2.0
        value, pullback = vjp(lambda y: np.exp(y * weights * scale), x)
        scale, weights[:], x[:], value[:] = 5.0, 0, 0, 0
        return pullback(np.ones(5))[0]

    assert_allclose(inside(X.copy(), np.full(5, 0.5)), np.exp(X))


@dataclasses.dataclass
class Rescaled:
    size: float
    adds: bool = False

    def __post_init__(self):
        self.size *= 2
        if self.adds:
            self.area = self.size**2


def test_a_dataclass_is_not_initialized_twice():
    value, slopes = value_and_grad(lambda given: given.size**2)(Rescaled(1.0))
    assert (value, slopes.size) == (4, 4)
    with pytest.raises(CompileError, match="changes the field `size`"):
        grad(lambda given: given.area)(Rescaled(1.0, True))


def test_complex_conventions():
    assert grad(lambda z: z.real**2 + z.imag**2)(3 + 4j) == 6 - 8j
    assert grad(lambda z: z**3, holomorphic=True)(1 + 2j) == pytest.approx(3 * (1 + 2j) ** 2)
    assert vjp(lambda z: z * z, 1 + 2j)[1](1j) == (2j * (1 + 2j),)
    assert_allclose(jacobian(lambda x: np.exp(1j * x))(X), np.diag(1j * np.exp(1j * X)))
    assert_allclose(jacobian(lambda z: z * z, holomorphic=True)(X * 1j), np.diag(2j * X))


def test_stop_gradient():
    assert_array_equal(grad(lambda x: np.sum(x * stop_gradient({"y": x})["y"]))(X), X)
    assert grad(grad(lambda x: x * x * stop_gradient(x)))(3.0) == 6
    assert hotloop.jit(lambda x: stop_gradient(x) + 1)(1.0) == 2


@custom_vjp
def softplus(x):
    return np.log(1 + np.exp(x))


softplus.defvjp(lambda x: (softplus(x), x), lambda x, cotangent: (cotangent * 2 / (1 + np.exp(-x)),))


def test_custom_rules():
    slope = 2 / (1 + np.exp(-X))
    assert_allclose(softplus(X), hotloop.jit(softplus)(X))
    assert_allclose(grad(lambda x: np.sum(softplus(x) * x))(X), slope * X + softplus(X))
    assert_allclose(vmap(grad(lambda y: softplus(x=y)))(X), slope)
    assert_allclose(grad(lambda x: vmap(softplus)(x).sum())(X), slope)
    assert_allclose(jvp(softplus, (X,), (X,))[1], slope * X)
    assert_allclose(np.diag(hessian(lambda x: softplus(x).sum())(X)), slope * (1 - slope / 2))


def test_a_custom_rule_for_a_library_in_a_loop():
    power = custom_vjp(lambda n, a: scipy.linalg.expm(a * n), nondiff_argnums=(0,))
    power.defvjp(lambda n, a: (scipy.linalg.expm(a * n),) * 2, lambda n, y, cotangent: (n * y * cotangent,))

    def function(x):
        for n in range(1, len(X)):
            x = 0.1 * power(n, np.full((1, 1), x))[0, 0]
        return x

    assert grad(function)(0.3) == pytest.approx((function(0.3 + 1e-6) - function(0.3 - 1e-6)) / 2e-6, rel=1e-6)


def test_vmap():
    assert_allclose(vmap(np.dot, in_axes=(0, None))(M, X), M @ X)
    assert_array_equal(vmap(lambda column: column * 2, in_axes=-1, out_axes=1)(M), 2 * M)
    assert_array_equal(vmap(vmap(lambda a, b: a - b, (None, 0)), (0, None))(X, X[:2]), X[:, None] - X[:2])
    result = vmap(lambda p, k: {"y": p["a"] * p["b"] + k, "n": 3}, ({"a": 0, "b": None},))({"a": X, "b": 2.0}, k=X)
    assert_array_equal(result["y"], 3 * X)
    assert_array_equal(result["n"], [3] * 5)
    assert vmap(lambda x: x if x > 0 else 0)(X).tolist() == [0.5, 1, 2, 0, 3]
    assert vmap(np.sin)(X[:0]).shape == (0,)


def kepler(anomaly, mean, eccentricity):
    return anomaly - eccentricity * np.sin(anomaly) - mean


def test_newton_stops_each_element_and_names_those_that_fail():
    root = newton(lambda x, a: x * x - a, 1.0, (np.array([[1.0, 2.0], [-1.0, np.nan]]),))
    assert root.converged.tolist() == [[True, True], [False, False]]
    assert root.x[0].tolist() == [1, pytest.approx(math.sqrt(2), rel=3e-16)] and root.steps[0].tolist() == [1, 5]
    assert newton(lambda z: z * z + 1, 0.5 + 0.5j).x == pytest.approx(1j)
    single = newton(kepler, X.astype(np.float32), (X.astype(np.float32), 0.3))
    assert single.x.dtype == np.float32 and single.converged.all()
    assert not newton(kepler, 9.0, (1.0, 0.9), maxiter=1).converged


def test_newton_is_differentiated_implicitly():
    def anomaly(mean, eccentricity):
        return newton(kepler, mean, (mean, eccentricity), rtol=1e-3, maxiter=9).x

    def cube_root(a):
        return newton(lambda x: x**3 - a, 1.0).x

    found = anomaly(X, 0.3)
    assert_allclose(grad(lambda m: anomaly(m, 0.3).sum())(X), 1 / (1 - 0.3 * np.cos(found)), rtol=1e-13)
    assert_allclose(jvp(anomaly, (X, 0.3), (0 * X, 1.0))[1], np.sin(found) / (1 - 0.3 * np.cos(found)), rtol=1e-13)
    assert grad(grad(grad(cube_root)))(8.0) == pytest.approx(10 / 27 / 256, rel=1e-12)


def test_recursion_on_numbers():
    def function(x, scale, order):
        def legendre(n, y):
            if n < 2:
                return scale * y if n else scale
            return ((2 * n - 1) * x * legendre(n - 1, y) - (n - 1) * legendre(n - 2, y)) / n

        return legendre(order, x)

    series = np.polynomial.Legendre.basis(7)
    assert grad(function, (0, 1))(0.3, 2.0, 7) == pytest.approx((2 * series.deriv()(0.3), series(0.3)))
    assert hessian(function)(0.3, 2.0, 7) == pytest.approx(2 * series.deriv(2)(0.3))


def recursive(x, n):
    return x[0] if n < 1 else x[n] * recursive(x, n - 1)


def through_a_real_list(x):
    found = {}
    for k in range(len(x)):
        found[int(x[k])] = x[k]
    return found[3]


def changed_while_shared(x):
    y = x * 1
    z = y if x[0] > 0 else x * 2
    z[0] = 5
    return np.sum(y * z)


def changed_in_a_list(x):
    rows, y = [], x * 1
    for _ in range(len(x) * 10):
        y *= 0.5
        rows.append(y)
    return np.array(rows).sum()


def grows_for_ever(x):
    values = [x[0]]
    while values[-1] < 10:
        values.append(values[-1] * 2)
    return values[-1]


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x: np.linalg.svd(np.outer(x, x))[1][0], "`svd` has no derivative"),
        (lambda x: hotloop.callback(np.sum, 0.0, x), "`callback` has no derivative"),
        (lambda x: np.frexp(x)[0].sum(), "made from bits"),
        (lambda x: float(x.astype(np.float16)[0]), "float16|bits"),
        (lambda x: recursive(x, int(x[4])), "recursive function `recursive`"),
        (through_a_real_list, "has no derivative"),
        (changed_while_shared, "two names"),
        (changed_in_a_list, "changed in place while a list holds it"),
        (grows_for_ever, "length is not known"),
    ],
)
def test_what_has_no_derivative_is_named(function, text):
    with pytest.raises(CompileError, match=text) as caught:
        grad(function)(X)
    assert caught.value.at.file == __file__


def test_work_arrays_that_overlap_are_refused():
    def energy(x, whole, inner):
        inner[:] = x
        return np.sum(np.diff(whole) ** 2)

    whole = np.zeros(7)
    with pytest.raises(CompileError, match="comes from outside and has other views"):
        grad(energy)(X, whole, whole[1:-1])


@dataclasses.dataclass
class Point:
    x: np.ndarray
    y: float


@pytest.mark.parametrize(
    ("start", "parts", "make"),
    [
        ({"x": X, "y": 1.0}, lambda p: (p["x"], p["y"]), lambda x, y: {"x": x, "y": y}),
        ([X, 1.0], lambda p: (p[0], p[1]), lambda x, y: [x, y]),
        (Point(X, 1.0), lambda p: (p.x, p.y), Point),
    ],
)
def test_an_optimizer_inside_a_kernel(start, parts, make):
    @hotloop.jit
    def descend(p, steps):
        for _ in range(steps):
            (x, y), (dx, dy) = parts(p), parts(grad(lambda q: np.sum(parts(q)[0] ** 2) + parts(q)[1] ** 2)(p))
            p = make(x - 0.1 * dx, y - 0.1 * dy)
        return p

    x, y = parts(descend(start, 60))
    assert_allclose([*x, y], 0.8**60 * np.append(X, 1))


def test_nested_roots():
    def root(p):
        return newton(lambda a: newton(lambda b: b**3 - a, 1.0).x + a - p, 1.0).x

    assert value_and_grad(root)(10.0) == pytest.approx((8, 12 / 13))


def test_what_the_result_does_not_depend_on_needs_no_derivative(capsys):
    def function(x):
        print(f"{x[0]:.1f}", np.linalg.svd(np.outer(x, x))[1].shape)
        return x[np.argsort(x)[0]] * np.percentile(stop_gradient(x), 50)

    assert_array_equal(grad(function)(X), [0, 0, 0, 1, 0])
    assert capsys.readouterr().out == "0.5 (5,)\n"


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda: grad(3), TypeError, "takes a function"),
        (lambda: grad(cubes)(3), TypeError, "real or complex arguments"),
        (lambda: grad(np.sin)(X), TypeError, "one number"),
        (lambda: grad(lambda x: 1)(1.0), TypeError, "gives a float"),
        (lambda: grad(lambda x: x * 1j)(1.0), TypeError, "holomorphic"),
        (lambda: grad(cubes, 2)(X), TypeError, "argnums"),
        (lambda: grad(cubes, has_aux=True)(X), TypeError, "pair"),
        (lambda: grad(lambda x: x[7])(X), IndexError, "out of bounds"),
        (lambda: grad(math.log)(-1.0), ValueError, "math domain"),
        (lambda: jvp(np.sin, X, X), TypeError, "tuples or lists"),
        (lambda: jvp(np.sin, (X,), (X[:2],)), ValueError, "shape"),
        (lambda: vjp(lambda x: x * np.random.rand(), 1.0), CompileError, "has effects"),
        (lambda: vmap(np.add)(X, M), ValueError, "different lengths"),
        (lambda: vmap(np.add)(X, 1.0), ValueError, "None in in_axes"),
        (lambda: vmap(lambda row: row[row > 1])(M), CompileError, "may differ"),
        (lambda: grad(custom_vjp(math.sin))(1.0), AttributeError, "defvjp"),
        (lambda: newton(lambda x: (x, x), 1.0), TypeError, "one float"),
    ],
)
def test_bad_calls(call, kind, text):
    with pytest.raises(kind, match=text):
        call()


def test_derivatives_are_never_stale():
    scale = np.array([1.0])

    def function(x):
        return helper(x) * scale[0]

    def helper(x):
        return x * x

    gradient = grad(function)
    assert gradient(3.0) == 6
    scale[0] = 2
    assert gradient(3.0) == 12

    def helper(x):  # noqa: F811
        return x * 5

    assert gradient(3.0) == grad(function)(3.0) == 10


def test_a_derivative_is_a_kernel_with_its_functions_options():
    assert_array_equal(pickle.loads(pickle.dumps(grad(cubes)))(X), 3 * X**2)
    assert grad(hotloop.jit(lambda x: np.sqrt(x), nan_to_zero=True))(-1.0) == 0


def test_derivatives_work_with_compiling_switched_off_and_start_warm(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, hotloop\nprint(hotloop.grad(lambda x: x * x)(3.0), 'hotloop.transforms.reverse' in sys.modules)"
    )

    def run(**settings):
        return subprocess.check_output([sys.executable, script], env={**os.environ, **settings}, text=True).split()

    assert [run(HOTLOOP_DISABLE="1"), run(), run()] == [["6.0", "True"], ["6.0", "True"], ["6.0", "False"]]
