"""The shapes of what library functions give. A result whose extents are those of other arrays fuses with them.

Each rule takes the function's own arguments. A call checks the shape, so a wrong rule gives an error.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hotloop.frontend.builder import current
from hotloop.frontend.numpy import stages
from hotloop.frontend.objects import draws
from hotloop.frontend.objects.homes import entry_for
from hotloop.frontend.values import Array, Value, as_index, is_integer, is_number
from hotloop.ir.expr import Expr

Shape = Sequence[Expr] | None
Rule = Callable[..., Shape]


def _like(place: int, *arguments: Value, **_: Value) -> Shape:
    """The shape of one argument. If others come before it, they may broadcast against a stack of matrices."""
    model = arguments[place] if place < len(arguments) else None
    return model.shape if isinstance(model, Array) and (not place or model.ndim <= 2) else None


def _sized(size: Value) -> Shape:
    extents = size if isinstance(size, tuple | list) else [size]
    return [as_index(each) for each in extents] if all(map(is_integer, extents)) else None


def _drawn(place: int, *arguments: Value, size: Value = None, **_: Value) -> Shape:
    return _sized(arguments[place] if place < len(arguments) else size)


def _spectrum(kind: str, a: Value, n: Value = None, axis: Value = -1, *_: Value, **__: Value) -> Shape:
    if not isinstance(a, Array) or type(axis) is not int or not -a.ndim <= axis < a.ndim:
        return None
    shape = list(a.shape)
    if n is not None:
        if not (is_integer(n) and current().assumes(as_index(n) > 0)):
            return None
        shape[axis] = as_index(n)
    elif kind == "irfft":
        if not current().assumes(shape[axis] > 1):
            return None
        shape[axis] = 2 * shape[axis] - 2
    if kind == "rfft":
        shape[axis] = shape[axis] // 2 + 1
    return shape


def _spectra(kind: str, a: Value, s: Value = None, axes: Value = None, *_: Value, **__: Value) -> Shape:
    """Only the last of several axes may change its length."""
    axes = (-1,) if axes is None else axes
    return _spectrum(kind, a, None, axes[-1]) if s is None and isinstance(axes, tuple | list) and axes else None


def _rules(rule: Callable[..., Shape], first: Any, names: str) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), functools.partial(rule, first))


_KINDS = ("fft", "ifft", "rfft", "irfft")
_FOURIER: dict[str, Rule] = {
    **{kind: functools.partial(_spectrum, kind) for kind in _KINDS},
    **{kind + axes: functools.partial(_spectra, kind) for kind in _KINDS for axes in "2n"},
    **_rules(_like, 0, "fftshift ifftshift"),
}
_SORTS = _rules(_like, 0, "argpartition argsort partition sort")
_ALGEBRA = _rules(_like, 0, "cholesky expm inv") | _rules(_like, 1, "solve solve_triangular cho_solve")
# The first argument of each is the generator.
_DRAWS: dict[str, Rule] = {
    **_rules(_drawn, 1, "random standard_normal random_sample"),
    **_rules(_drawn, 3, "normal uniform"),
    **dict.fromkeys(("rand", "randn"), lambda _, *extents: _sized(extents)),
    "permutation": lambda _, *arguments, **__: _like(0, *arguments),
}
_RULES: dict[str, dict[str, Rule]] = {
    "numpy": _SORTS,
    "numpy:ndarray": _SORTS,
    "numpy.fft": _FOURIER,
    "numpy.linalg": _ALGEBRA,
    "numpy.random:Generator": _DRAWS,
    "numpy.random:RandomState": _DRAWS,
    "scipy.fft": _FOURIER,
    "scipy.fftpack": {name: _FOURIER[name] for name in ("fft", "ifft")},
    "scipy.linalg": _ALGEBRA | _rules(_like, 2, "solve_banded"),
    "scipy.ndimage": _rules(_like, 0, "gaussian_filter gaussian_filter1d laplace median_filter uniform_filter"),
    "scipy.signal": _rules(_like, 2, "lfilter"),
}


def shape_of_result(function: Any, arguments: Sequence[Value], keywords: dict[str, Value]) -> Shape:
    if isinstance(function, np.ufunc) and not function.signature and len(arguments) == function.nin and not keywords:
        if all(isinstance(each, Array) or is_number(each) for each in arguments):
            return stages.broadcast_shapes(*(each.shape for each in arguments if isinstance(each, Array)))
    if not arguments:
        return None
    if rule := entry_for(function, _RULES):
        return rule(*arguments, **keywords)
    return _sized(keywords.get("size")) if draws.is_generator(arguments[0]) else None
