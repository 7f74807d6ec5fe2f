"""Derivatives of Fourier transforms. One over several axes is a transform along each."""

import functools
from collections.abc import Callable

import numpy as np

from hotloop.frontend.builder import current
from hotloop.frontend.iteration import items_of
from hotloop.frontend.numpy import composite, creation, joining, shapes, stages, ufuncs
from hotloop.frontend.values import Array, Element, Value, as_index, number, static
from hotloop.ir.expr import Expr, minimum, select
from hotloop.transforms.marks import Site, computed, mark, with_shape

# The adjoint of a transform is the opposite one, scaled as the transform itself is.
_OPPOSITE_NORMS = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _resized(array: Array, axis: int, length: Expr) -> Array:
    """Cut the end off, or fill it with zeros."""
    if current().unify(array.shape[axis], length):
        return array
    shape = [length if k == axis else extent for k, extent in enumerate(array.shape)]
    result: Array = creation.zeros(shapes.as_numbers(shape), array.dtype)
    common = [minimum(extent, array.shape[axis]) if k == axis else extent for k, extent in enumerate(shape)]
    stages.assign(with_shape(result, common), with_shape(array, common))
    return result


def _along(name: str, a: Value, n: Value = None, axis: Value = -1, norm: Value = None) -> Array:
    array, norm = stages.as_array(a), static(norm, "`norm`")
    if norm not in _OPPOSITE_NORMS:
        current().fail(ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".'))
    along = stages.as_axis(axis, array.ndim)
    count = as_index(n) if n is not None else 2 * array.shape[along] - 2 if name == "irfft" else array.shape[along]
    current().check(current().settle(count > 0), ValueError, "Invalid number of FFT data points ({}) specified.", count)
    half, length = count // 2 + 1, number(int, count)
    dtype = np.result_type(
        array.dtype if array.dtype.kind in "fc" else float, np.float32 if name == "rfft" else np.complex64
    )
    array = _resized(stages.as_array(array, dtype), along, half if name == "irfft" else count)

    def backward(site: Site) -> list[Array]:
        (cotangent,), opposite = site.cotangents, _OPPOSITE_NORMS[norm]
        if name == "rfft":
            return [
                composite.real(_along("ifft", cotangent, number(int, site.inputs[0].shape[along]), along, opposite))
            ]
        if name != "irfft":
            return [_along("ifft" if name == "fft" else "fft", cotangent, None, along, opposite)]
        spectrum, points = _along("rfft", cotangent, None, along, opposite), cotangent.shape[along]

        def doubled(index: stages.Index) -> Element:
            """All but the first and the middle frequency stand for two."""
            alone = index[along].equals(0) | (index[along] * 2).equals(points)
            return tuple(select(alone, x, x * 2) for x in spectrum.read(index))

        return [stages.tabulate(spectrum.dtype, spectrum.shape, doubled)]

    shape = [extent if k != along else half if name == "rfft" else count for k, extent in enumerate(array.shape)]
    value = computed(getattr(np.fft, name), array, length if name == "irfft" else None, along, norm)
    return mark(name, [array], [with_shape(value, shape)], [], backward)[0]


def _over(name: str, usual: tuple[int, ...] | None) -> Callable[..., Array]:
    def function(a: Value, s: Value = None, axes: Value = usual, norm: Value = None) -> Array:
        array, sizes = stages.as_array(a), None if s is None else items_of(s)
        axes = range(-len(sizes) if sizes else -array.ndim, 0) if axes is None else static(axes, "`axes`")
        if sizes is not None and len(sizes) != len(axes):
            current().fail(ValueError("Shape and axes have different lengths."))
        *others, last = zip(sizes or [None] * len(axes), axes, strict=True)
        steps = [(name, last), *(("ifft" if name[0] == "i" else "fft", each) for each in reversed(others))]
        for kind, (size, axis) in reversed(steps) if name == "irfft" else steps:
            array = _along(kind, array, size, axis, norm)
        return array

    return function


def _hfft(a: Value, n: Value = None, axis: Value = -1, norm: Value = None) -> Value:
    return _along("irfft", ufuncs.apply(np.conjugate, a), n, axis, _OPPOSITE_NORMS.get(static(norm, "`norm`"), norm))


def _ihfft(a: Value, n: Value = None, axis: Value = -1, norm: Value = None) -> Value:
    return ufuncs.apply(np.conjugate, _along("rfft", a, n, axis, _OPPOSITE_NORMS.get(static(norm, "`norm`"), norm)))


def _shift(sign: int, x: Value, axes: Value = None) -> Value:
    array = stages.as_array(x)
    chosen = tuple(range(array.ndim) if axes is None else shapes.axis_list(static(axes, "`axes`"), array.ndim))
    return joining.roll(array, tuple(number(int, array.shape[k] // 2 * sign) for k in chosen), chosen)


_NAMES = ("fft", "ifft", "rfft", "irfft")
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: functools.partial(_along, name) for name in _NAMES},
    **{f"{name}2": _over(name, (-2, -1)) for name in _NAMES},
    **{f"{name}n": _over(name, None) for name in _NAMES},
    "hfft": _hfft,
    "ihfft": _ihfft,
    "fftshift": functools.partial(_shift, 1),
    "ifftshift": functools.partial(_shift, -1),
}
