"""Fourier transforms whose lengths are powers of two.

They run as a kernel of their own, which is compiled once for all callers. The lanes go across a tile of transforms that
stays in the cache, and one long transform is taken as a square of short ones.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend.objects.substitutes import LEAST_SIZE
from hotloop.runtime.kernel import jit

# The transforms in a tile.
_WIDTH = 16
# NumPy is as fast on a shorter transform, and a longer one would not fit the cache.
_SHORTEST, _LONGEST = 16, 1024
# Real data are taken as complex, which is twice the work.
_LEAST_REAL_SIZE = 2**15
_SCALES = {None: (0.0, -1.0), "backward": (0.0, -1.0), "ortho": (-0.5, -0.5), "forward": (-1.0, 0.0)}
Step = Callable[[Any], Any]


def _roots(turns: Any, count: int) -> Any:
    """Return `exp(-2j * pi * turns / count)`. Each angle is folded into an octant, so that quarter turns are exact."""
    quarters = (8 * turns + count) // (2 * count)
    angles = (4 * turns - quarters * count) * (-math.pi / 2 / count)
    return (np.cos(angles) + 1j * np.sin(angles)) * np.array([1, -1j, -1, 1j])[quarters % 4]


def _turns_of(length: int) -> Any:
    return _roots(np.outer(np.arange(length // 4), [1, 2, 3]), length)


def _turned(real: Any, imaginary: Any, root: Any) -> tuple[Any, Any]:
    return real * root.real + imaginary * -root.imag, real * root.imag + imaginary * root.real


def _quarters(x: Any, y: Any, roots: Any) -> None:
    """One step of Stockham's method. `x` is (part, 4, groups, run), and `y` is (part, groups, 4, run)."""
    for j in range(x.shape[2]):
        one, two, three = roots[j, 0], roots[j, 1], roots[j, 2]
        for k in range(x.shape[3]):
            a, b, c, d = x[0, 0, j, k], x[0, 1, j, k], x[0, 2, j, k], x[0, 3, j, k]
            p, q, r, s = x[1, 0, j, k], x[1, 1, j, k], x[1, 2, j, k], x[1, 3, j, k]
            y[0, j, 0, k], y[1, j, 0, k] = (a + c) + (b + d), (p + r) + (q + s)
            y[0, j, 1, k], y[1, j, 1, k] = _turned((a - c) + (q - s), (p - r) - (b - d), one)
            y[0, j, 2, k], y[1, j, 2, k] = _turned((a + c) - (b + d), (p + r) - (q + s), two)
            y[0, j, 3, k], y[1, j, 3, k] = _turned((a - c) - (q - s), (p - r) + (b - d), three)


def _tile(x: Any, roots: Any) -> Any:
    """Transform down the columns of `x`, which is (part, length, width)."""
    length, run = x.shape[1], x.shape[2]
    y, groups = np.empty_like(x), length
    while groups >= 4:
        groups //= 4
        _quarters(x.reshape(2, 4, groups, run), y.reshape(2, groups, 4, run), roots[:: length // (4 * groups)])
        x, y, run = y, x, 4 * run
    if groups == 2:
        halves = x.reshape(2, 2, run)
        for part in range(2):
            for k in range(run):
                a, b = halves[part, 0, k], halves[part, 1, k]
                halves[part, 0, k], halves[part, 1, k] = a + b, a - b
    return x


@jit(device="cpu")
def _columns(source: Any, roots: Any, factors: Any, sign: float, scale: float, form: str, order: str) -> Any:
    """Transform each plane's columns, and multiply by `factors`. Return None if some result is not finite.

    With a `sign` of -1 it conjugates before and after, which inverts. An "irfft" is given half of a symmetric
    spectrum, and an "rfft" returns half. With the `order` "rows", the result's last two axes are swapped.
    """
    (planes, given, columns), length, is_finite = source.shape, 4 * len(roots), True
    kept, kind = length // 2 + 1 if form == "rfft" else length, np.float64 if form == "irfft" else np.complex128
    result: Any = np.empty((planes, columns, kept) if order == "rows" else (planes, kept, columns), kind)
    target = result.transpose(0, 2, 1) if order == "rows" else result
    for plane in range(planes):
        # A global would be read at run time, so this is `_WIDTH` spelled out.
        for first in range(0, columns, 16):
            width = min(columns - first, 16)
            x = np.empty((2, length, width))
            for k in range(given):
                for j in range(width):
                    x[0, k, j], x[1, k, j] = source[plane, k, first + j].real, sign * source[plane, k, first + j].imag
            for k in range(length - given if form == "irfft" else 0):
                for j in range(width):
                    x[0, given + k, j], x[1, given + k, j] = x[0, given - 2 - k, j], -x[1, given - 2 - k, j]
            x = _tile(x, roots)
            for k in range(kept):
                for j in range(width):
                    a, b = x[0, k, j] * scale, x[1, k, j] * scale
                    if factors is not None:
                        a, b = _turned(a, b, factors[k, first + j])
                    is_finite &= abs(a) + abs(b) < math.inf
                    target[plane, k, first + j] = a + 0.0 if form == "irfft" else complex(a + 0.0, sign * b + 0.0)
    return result if is_finite else None


def _along(shape: tuple[int, ...], axis: int, length: int, form: str, sign: float, scale: float) -> Step | None:
    """Return what transforms one axis of a dense array, if that pays."""
    before, given, after = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    if length < _SHORTEST or length & (length - 1):
        return None
    if length <= _LONGEST and (before if after == 1 else after) >= _WIDTH // 2:
        roots = _turns_of(length)
        if after > 1:
            return lambda a: _columns(a.reshape(before, given, after), roots, None, sign, scale, form, "columns")
        return lambda a: _columns(a.reshape(1, before, given).mT, roots, None, sign, scale, form, "rows")
    down = 1 << length.bit_length() // 2
    across = length // down
    if after > 1 or form != "fft" or across < _WIDTH or down > _LONGEST:
        return None
    first, second = _turns_of(down), _turns_of(across)
    factors = _roots(np.outer(np.arange(down), np.arange(across)), length)

    def as_a_square(a: Any) -> Any:
        half = _columns(a.reshape(before, down, across), first, factors, sign, scale, form, "columns")
        return half if half is None else _columns(half.mT, second, None, sign, 1.0, form, "columns")

    return as_a_square


@functools.lru_cache(maxsize=8)
def _plan(name: str, shape: tuple[int, ...], sizes: Any, axes: Any, norm: Any) -> tuple[list[Step], list[int]] | None:
    """Return the steps and the shape of the result, unless NumPy is to do it."""
    form, is_inverse, dimensions = name.rstrip("2n").replace("ifft", "fft"), name[0] == "i", len(shape)
    if math.prod(shape) < (LEAST_SIZE if form == "fft" else _LEAST_REAL_SIZE):
        return None
    axes = range(dimensions) if axes is None and sizes is None else axes
    if axes is None or norm not in _SCALES or not all(type(k) is int and -dimensions <= k < dimensions for k in axes):
        return None
    axes, result, steps = [k % dimensions for k in axes], list(shape), list[Step]()
    lengths = [2 * shape[k] - 2 if form == "irfft" and k == axes[-1] else shape[k] for k in axes]
    if len(set(axes)) < len(axes) or not axes or sizes not in (None, tuple(lengths)):
        return None
    for axis, length in list(zip(axes, lengths, strict=True))[:: 1 if form == "irfft" else -1]:
        own, scale = form if axis == axes[-1] else "fft", max(length, 1) ** _SCALES[norm][is_inverse]
        if (step := _along(tuple(result), axis, length, own, -1.0 if is_inverse else 1.0, scale)) is None:
            return None
        result[axis] = length // 2 + 1 if own == "rfft" else length
        steps.append(step)
    return steps, result


def _one_axis(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> tuple[Any, ...]:
    return a, n if n is None else (n,), (axis,), norm


def _two_axes(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> tuple[Any, ...]:
    return a, s if s is None else tuple(s), axes if axes is None else tuple(axes), norm


def call(name: str, *arguments: Any, **keywords: Any) -> Any:
    """Return what `np.fft`'s function of this name does. Shapes alone decide who computes it, so its bits repeat."""
    read = _one_axis if name[-1] == "t" else _two_axes
    try:
        a, *request = read(*arguments, **{"axes": None, **keywords} if name[-1] == "n" else keywords)
        is_plain = type(a) is np.ndarray and a.size >= LEAST_SIZE and a.flags.c_contiguous and a.dtype.isnative
        plan = (
            _plan(name, a.shape, *request) if is_plain and a.dtype.char in ("d" if name[0] == "r" else "dD") else None
        )
    except TypeError:
        # NumPy takes more arguments, and has its own words for wrong ones.
        plan = None
    for step in plan[0] if plan else ():
        # Which results an infinity or a NaN reaches depends on the method, so those are NumPy's too.
        if (a := step(a)) is None:
            plan = None
            break
    return a.reshape(plan[1]) if plan else getattr(np.fft, name)(*arguments, **keywords)
