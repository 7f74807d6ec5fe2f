"""Plain Python is the oracle: a function is run both ways, and all that a caller can see is compared."""

import copy
import warnings

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import hotloop


def outcome(function, arguments, keywords):
    with warnings.catch_warnings(action="ignore"):
        try:
            return function(*arguments, **keywords), None
        except hotloop.CompileError:
            raise
        except Exception as error:
            return None, error


def assert_same(got, want, ulps):
    assert type(got) is type(want), f"{got!r} is not of the type of {want!r}"
    if isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()), ulps)
    elif isinstance(want, tuple | list):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair, ulps)
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        got, want = np.asarray(got), np.asarray(want)
        if want.dtype.kind in "fc" and ulps:
            tolerance = ulps * np.finfo(want.dtype).eps
            largest = np.abs(want[np.isfinite(want)]).max(initial=0)
            assert_allclose(got, want, rtol=tolerance, atol=tolerance * largest * (ulps > 4), strict=True)
        else:
            assert_array_equal(got, want, strict=True)
        if want.dtype.kind == "f" and ulps <= 4:
            assert_array_equal(np.signbit(got)[want == 0], np.signbit(want)[want == 0])
    elif hasattr(want, "__dict__") and not callable(want):
        assert_same(vars(got), vars(want), ulps)
    else:
        assert got == want


def clone(value):
    """Copy an argument. A view keeps its strides."""
    if isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray) and value.size:
        base = value.base.copy(order="K")
        offset = value.ctypes.data - value.base.ctypes.data
        return np.ndarray(value.shape, value.dtype, base.ravel(order="K"), offset, value.strides)
    return copy.deepcopy(value)


def agree(function, *arguments, ulps=4, kernel=None, **keywords):
    """Compare results, exception types, changed arguments, and which results are views of which arguments.

    Above 4, `ulps` counts against the largest value of a result, as suits sums. Returns the exception, if any.
    """
    ours, theirs = ([clone(each) for each in arguments] for _ in range(2))
    want, expected = outcome(function, theirs, keywords)
    got, raised = outcome(kernel or hotloop.jit(function), ours, keywords)
    if expected is None and raised is not None:
        raise raised
    assert public_type(raised) is public_type(expected), f"raised {raised!r}, not {expected!r}"
    assert_same(got, want, ulps)
    assert_same(ours, theirs, ulps)
    assert sharing(got, ours) == sharing(want, theirs)
    return raised


def public_type(error):
    return next(kind for kind in type(error).__mro__ if not kind.__name__.startswith(("_", "UFunc")))


def sharing(result, arguments):
    arrays = [each for each in (result if isinstance(result, tuple) else (result,)) if isinstance(each, np.ndarray)]
    others = [*arrays, *(each for each in arguments if isinstance(each, np.ndarray))]
    return [
        (a is b and (a.base is None or any(a is x for x in arguments)), np.shares_memory(a, b))
        for k, a in enumerate(arrays)
        for b in others[k + 1 :]
    ]


def random(*shape, dtype=np.float64, seed=0):
    generator, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind in "biu":
        return generator.integers(-9 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 10, shape).astype(dtype)
    values = generator.standard_normal(shape)
    return np.asarray(values + 1j * generator.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)


def forget_in_memory(cache):
    """Leave only what is on disk, as a new process would find it."""
    for key in list(cache._values):
        cache._forget(key)
