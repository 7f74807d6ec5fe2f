"""The functions of `scipy.special` that reduce along an axis."""

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.numpy import reductions
from hotloop.frontend.numpy.stages import as_array
from hotloop.frontend.numpy.ufuncs import apply, choose
from hotloop.frontend.values import Array, Value


def _floats(value: Value) -> Array:
    array = as_array(value)
    if array.dtype.kind != "f" or not array.ndim:
        refuse("this is compiled for arrays of floats", "convert the array with `astype`")
    return array


def softmax(x: Value, axis: Value = None) -> Value:
    array = _floats(x)
    weights = apply(np.exp, array - reductions.max(array, axis, keepdims=True))
    return weights / reductions.sum(weights, axis, keepdims=True)


def log_softmax(x: Value, axis: Value = None) -> Value:
    array = _floats(x)
    largest = reductions.max(array, axis, keepdims=True)
    shifted = array - choose(apply(np.isfinite, largest), largest, 0)
    return shifted - apply(np.log, reductions.sum(apply(np.exp, shifted), axis, keepdims=True))


def logsumexp(a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    array = _floats(a)
    if not all(current().assumes(extent > 0) for extent in array.shape):
        refuse("`logsumexp` is compiled for arrays that cannot be empty", "write it out with `max`, `exp` and `sum`")
    largest = reductions.max(array, axis, keepdims=True)
    # The largest terms are counted apart, so that a result near zero keeps its digits.
    leads = apply(np.equal, array, largest)
    ties = reductions.sum(leads, axis, array.dtype, keepdims=keepdims)
    terms = apply(np.exp, array - largest)
    # A leading term is exactly 1, but taking 1 off it keeps its derivative.
    rest = reductions.sum(
        choose(leads, choose(apply(np.isfinite, largest), terms - 1, 0), terms), axis, keepdims=keepdims
    )
    top = reductions.max(largest, axis, keepdims=keepdims)
    return apply(np.log1p, apply(np.add, rest, apply(np.subtract, ties, 1))) + top
