"""Finite differences of the plain function are the oracle for derivatives."""

import copy

import numpy as np
from numpy.testing import assert_allclose

import hotloop


def like(value, rng):
    direction = rng.uniform(0.5, 1.5, np.shape(value)) * rng.choice([-1, 1], np.shape(value))
    if np.iscomplexobj(value):
        direction = direction + 1j * rng.uniform(-1, 1, np.shape(value))
    return direction.astype(value.dtype) if isinstance(value, np.ndarray) else type(value)(direction)


def difference(function, arguments, directions, step):
    def at(distance):
        return np.asarray(
            function(*(copy.deepcopy(x + distance * d) for x, d in zip(arguments, directions, strict=True)))
        )

    return (8 * (at(step) - at(-step)) - (at(2 * step) - at(-2 * step))) / (12 * step)


def slopes_agree(function, *arguments, step=1e-4, tolerance=1e-7):
    """Check the value and both modes, along every argument. One kernel computes them all."""
    rng = np.random.default_rng(0)
    want = function(*copy.deepcopy(arguments))
    directions, cotangent = tuple(like(each, rng) for each in arguments), like(want, rng)

    @hotloop.jit
    def both(arguments, directions, cotangent):
        value, tangent = hotloop.jvp(function, arguments, directions)
        weighed = hotloop.grad(lambda given: np.sum(function(*given) * cotangent).real)
        return value, tangent, weighed(arguments)

    value, tangent, gradients = both(arguments, directions, cotangent)
    expected = difference(function, arguments, directions, step)
    size = np.abs(expected).max(initial=0) + np.abs(want).max(initial=0) * 1e-3
    assert_allclose(value, want, rtol=1e-10, atol=1e-11 * np.abs(want).max(initial=0))
    assert_allclose(tangent, expected, rtol=tolerance, atol=tolerance * size)
    terms = [np.sum(gradient * direction).real for gradient, direction in zip(gradients, directions, strict=True)]
    scale = np.sum(np.abs(tangent * cotangent)) + sum(np.sum(np.abs(each)) for each in gradients)
    assert_allclose(sum(terms), np.sum(tangent * cotangent).real, rtol=0, atol=1e-11 * scale + 1e-300)


def curvature_agrees(function, x, step=1e-4):
    """Check forward mode and reverse mode over a gradient, against differences of that gradient."""
    direction, gradient = like(x, np.random.default_rng(1)), hotloop.grad(function)

    @hotloop.jit
    def both(x, direction):
        along = hotloop.grad(lambda y: np.sum(gradient(y) * direction).real)
        return hotloop.jvp(gradient, (x,), (direction,))[1], along(x)

    expected = difference(gradient, [x], [direction], step)
    for got in both(x, direction):
        assert_allclose(got, expected, rtol=1e-6, atol=1e-7 * np.abs(expected).max())
