"""Arguments for tables of small NumPy functions. A parameter's name says what it gets.

a, b: matrices of one shape. x, y: vectors as long as their rows. t: a stack of such matrices. m: a mask of a matrix.
k: indices into a row, some negative. n: a small Python int. s: a Python float. z: a 0-d array.
"""

import inspect

import numpy as np
from oracle import agree, clone, outcome, random

import hotloop

WRITEABLE = 0x400
LAYOUTS = {
    "C": lambda make, shape: make(shape),
    "Fortran": lambda make, shape: np.asfortranarray(make(shape)),
    "strided": lambda make, shape: make([2 * n + 1 for n in shape])[
        (*[slice(1, None, 2)] * (len(shape) - 1), slice(-2, None, -2))
    ],
}


def arguments_for(function, rows=7, columns=19, dtype="f8", layout="C", holes=False):
    """With `holes`, floats have NaN, infinities and zeros among them."""

    def array(seed, *shape, dtype=dtype):
        def make(extents):
            values = random(*extents, dtype=dtype, seed=seed)
            if holes and values.dtype.kind in "fc":
                for hole, where in zip((np.nan, np.inf, -np.inf, -0.0), np.arange(4) / 40, strict=True):
                    draws = np.random.default_rng(seed).random(extents)
                    values[(draws > where) & (draws < where + 1 / 40)] = hole
            return values

        return LAYOUTS[layout](make, shape)

    makers = {
        "a": lambda: array(0, rows, columns),
        "b": lambda: array(1, rows, columns),
        "x": lambda: array(2, columns),
        "y": lambda: array(3, columns),
        "t": lambda: array(4, 5, rows, columns),
        "m": lambda: array(5, rows, columns, dtype=bool),
        "k": lambda: np.random.default_rng(6).integers(-columns, max(columns, 1), 11),
        "n": lambda: 2,
        "s": lambda: 0.75,
        "z": lambda: random(dtype=dtype, seed=7),
    }
    return [makers[name]() for name in inspect.signature(function).parameters]


def layout_of(result):
    if isinstance(result, tuple | list):
        return [layout_of(each) for each in result]
    if not isinstance(result, np.ndarray):
        return None
    steps = [step for step, extent in zip(result.strides, result.shape, strict=True) if extent > 1 and result.size]
    return steps, bool(result.flags.num & WRITEABLE)


def matches(function, arguments, kernel=None, ulps=64):
    """Compare as `agree` does, and the results' strides and writeability too."""
    kernel = kernel or hotloop.jit(function)
    raised = agree(function, *arguments, ulps=ulps, kernel=kernel)
    got, want = (layout_of(outcome(each, [*map(clone, arguments)], {})[0]) for each in (kernel, function))
    assert got == want, f"layouts {got} are not {want}"
    return raised


def by_line(function):
    return f"line {function.__code__.co_firstlineno}"
