"""SciPy calls kernels and their derivatives, as Python functions and natively."""

import gc
import math
import sys
import threading

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import random
from scipy import integrate, ndimage, optimize

import hotloop
from hotloop import low_level_callable

RATE = 1.0


def valley(x, steep=100.0):
    return (steep * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def test_minimize():
    start, both = np.linspace(-1, 0.5, 6), hotloop.value_and_grad(valley)
    curvature = hotloop.jit(lambda x, p, steep: hotloop.jvp(lambda y: hotloop.grad(valley)(y, steep), (x,), (p,))[1])
    for fun, options in [
        (both, {"jac": True, "method": "L-BFGS-B"}),
        (hotloop.jit(valley), {"jac": hotloop.grad(valley), "hess": hotloop.hessian(valley), "method": "trust-exact"}),
        (both, {"jac": True, "hessp": curvature, "method": "trust-ncg"}),
    ]:
        assert_allclose(optimize.minimize(fun, start, args=(10.0,), tol=1e-12, **options).x, 1, atol=1e-5)


def test_least_squares_and_root():
    @hotloop.jit
    def misfit(p, t, y):
        return p[0] * np.exp(-p[1] * t) - y

    t = np.linspace(0, 2, 40)
    y, slopes = 3 * np.exp(-0.7 * t), hotloop.jacobian(misfit)
    assert_allclose(optimize.least_squares(misfit, [1, 1], slopes, kwargs={"t": t, "y": y}).x, [3, 0.7])
    for method in ("hybr", "lm"):
        assert_allclose(optimize.root(misfit, [1.0, 1.0], (t[::20], y[::20]), method, slopes).x, [3, 0.7])


@pytest.mark.parametrize("method", ["RK45", "Radau", "BDF", "LSODA"])
def test_solve_ivp(method):
    def oscillator(t, y, mu):
        return np.array([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])

    options = {"t_span": (0, 5), "y0": [2, 0], "args": (3.0,), "rtol": 1e-8, "atol": 1e-10}
    slopes = {} if method == "RK45" else {"jac": hotloop.jacobian(oscillator, 1)}
    crossing = hotloop.jit(lambda t, y, mu: y[0])
    crossing.terminal = True
    found = integrate.solve_ivp(hotloop.jit(oscillator), method=method, events=crossing, **slopes, **options)
    wanted = integrate.solve_ivp(oscillator, method="DOP853", events=crossing, **options)
    assert found.status == 1
    assert_allclose([found.t[-1], found.y[1, -1]], [wanted.t[-1], wanted.y[1, -1]], rtol=1e-5)


def python_calls(function):
    """Return the result, and how many functions of Python's were entered meanwhile."""
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        return function(), events.count("call")
    finally:
        sys.setprofile(None)


def test_integrals_run_without_python():
    def wave(x, k, weights):
        return np.cos(k * x) * weights[1] if x > 1 else 0

    weights = np.array([1.0, 2.0])
    native = low_level_callable(hotloop.jit(wave), "quad", weights)
    for _ in range(2):
        (value, _, report), calls = python_calls(lambda: integrate.quad(native, 0, 3, (5,), full_output=1))
    assert report["neval"] > 400 and calls < 20
    assert_allclose(value, 2 * (math.sin(15) - math.sin(5)) / 5)
    volume = low_level_callable(lambda *x: math.prod(x), "nquad")
    gc.collect()
    assert_allclose(integrate.dblquad(volume, 0, 2, 0, lambda x: x)[0], 2)
    assert_allclose(integrate.nquad(volume, [(0, 2)] * 3)[0], 8)
    assert_allclose(integrate.quad(low_level_callable(hotloop.grad(lambda x: x**3)), 0, 2)[0], 8)
    assert_allclose(integrate.quad(low_level_callable(lambda x: np.array(np.exp(-x))), 0, np.inf)[0], 1)


def test_a_callback_is_never_stale(monkeypatch):
    class Model:
        gain, table = 1.0, np.ones(2)

        @hotloop.jit
        def density(self, x):
            return abs(RATE * self.gain * self.table[1]) + 0 * x

    model = Model()
    native, found = low_level_callable(model.density), []

    def integral():
        return round(integrate.quad(native, 0, 1)[0], 9)

    for change in [
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "RATE", -2.0),
        lambda: [monkeypatch.setitem(globals(), f"more{k}", k) for k in range(300)],
        lambda: setattr(model, "gain", 3),
        lambda: Model.table.fill(2),
        lambda: setattr(model, "table", np.arange(4.0)[::2] * 2),
        lambda: monkeypatch.setitem(globals(), "abs", lambda x: x),
    ]:
        change()
        found.append((integral(), integral()))
    thread = threading.Thread(target=lambda: found.append((integral(), setattr(model, "gain", 1) or integral())))
    thread.start()
    thread.join()
    assert found == [*((each, each) for each in (1, 2, 2, 6, 12, 24, -24)), (-24, -8)]


def test_an_error_in_an_integrand_is_raised_and_stops_its_effects():
    count = np.zeros(1, int)

    def pole(x, place):
        count[0] += 1
        return 1 / (x - place)

    native = low_level_callable(pole)
    for _ in range(2):
        assert_allclose(integrate.quad(native, 0, 1, (2,))[0], -math.log(2))
        count[0] = 0
        with pytest.raises(ZeroDivisionError) as caught:
            integrate.quad(native, 0, 1, (0.5,))
        assert count[0] == 1 and "return 1 / (x - place)" in "".join(caught.value.__notes__)
    with pytest.raises(ZeroDivisionError):
        integrate.dblquad(native, 0, 1, 0, 1)
    for function, kind in [(lambda x: None, TypeError), (lambda x: x * 1j, TypeError), (lambda x, y: x, TypeError)]:
        with pytest.raises(kind):
            integrate.quad(low_level_callable(function), 0, 1)
    with pytest.raises(hotloop.CompileError):
        integrate.quad(low_level_callable(lambda x: open(x)), 0, 1)
    with pytest.raises(ValueError, match="must be one of 'quad'"):
        low_level_callable(pole, "romberg")


def spread(values, order):
    return values[order].max() - values.mean()


def difference(line, out):
    out += line[2:] - line[:-2]


def swirl(place):
    return place[1] * 0.9 + math.sin(place[0]), 1, place[0]


@pytest.mark.parametrize(
    ("routine", "function", "options"),
    [
        ("generic_filter", spread, {"size": 3, "extra_arguments": (np.array([0, -1, 4]),)}),
        ("generic_filter1d", difference, {"filter_size": 3}),
        ("geometric_transform", swirl, {"output_shape": (9, 11), "order": 1}),
    ],
)
def test_image_filters_run_without_python(routine, function, options):
    image, apply = random(12, 13, 9), getattr(ndimage, routine)
    native = low_level_callable(function, routine, *options.get("extra_arguments", ()))
    for _ in range(2):
        found, calls = python_calls(lambda: apply(image, native, **options))
    assert_allclose(found, apply(image, function, **options), atol=1e-14)
    assert calls < 60


def test_an_error_in_a_filter_is_raised():
    image, kept = np.arange(30.0).reshape(5, 6), []
    with pytest.raises(IndexError, match="index 9"):
        ndimage.generic_filter(image, low_level_callable(lambda x: x[int(x[4])], "generic_filter"), 3)
    with pytest.raises(TypeError, match="a tuple of 2 coordinates"):
        ndimage.geometric_transform(image, low_level_callable(lambda x: (x[0],), "geometric_transform"))
    # Python may keep what it is given.
    ndimage.generic_filter(image, low_level_callable(lambda x: kept.append(x) or 0, "generic_filter"), 1)
    assert_allclose(np.ravel(kept), image.ravel())


def test_an_event_keeps_its_attributes():
    def ground(t, y):
        return y[0]

    ground.terminal = True
    event = hotloop.jit(ground)
    event.direction = -1
    for each in (event, cloudpickle.loads(cloudpickle.dumps(event))):
        path = integrate.solve_ivp(lambda t, y: [math.cos(t)], (0, 20), [-0.5], events=each, rtol=1e-8)
        assert_allclose(path.t[-1], 5 * math.pi / 6, rtol=1e-4)
