"""Lookup tables. They are written in NumPy that compiles, so they fuse and differentiate as their caller does."""

from typing import Any

import numpy as np

from hotloop.runtime.kernel import jit


class Axis:
    """The cells along one coordinate.

    `spans` has each cell's start and inverse width, unless only the two ends were given. `edges` is there only if
    the cell must be searched for. A kernel is compiled for each case, since None is a type of its own.
    """

    def __init__(self, name: str, given: Any, cells: int) -> None:
        edges = np.array(given, np.float64)
        if edges.ndim != 1 or (edges.size != cells + 1 and edges.size != 2):
            raise ValueError(f"{name} must be (first, last) or {cells + 1} coordinates, not of the shape {edges.shape}")
        if not (np.all(edges[1:] > edges[:-1]) and np.isfinite(edges[-1] - edges[0])):
            raise ValueError(name + " must be finite and strictly increasing")
        self.first, self.last, self.cells = edges[0], edges[-1], cells
        self.scale = cells / (self.last - self.first)
        self.spans = self.edges = None
        if not isinstance(given, tuple) or len(given) != 2:
            edges = edges if edges.size > 2 else np.linspace(self.first, self.last, cells + 1)
            self.spans = np.stack((edges[:-1], 1 / np.diff(edges)), axis=1)
            if np.abs((edges - self.first) * self.scale - np.arange(cells + 1)).max() > 1e-15 * cells:
                self.edges = edges

    def widths(self) -> Any:
        return np.full(self.cells, 1 / self.scale) if self.spans is None else 1 / self.spans[:, 1]

    def halved(self) -> "Axis":
        if self.spans is None:
            return Axis("x", (self.first, self.last), 2 * self.cells)
        doubled = np.repeat(np.append(self.spans[:, 0], self.last), 2)
        return Axis("x", doubled[:-1] / 2 + doubled[1:] / 2, 2 * self.cells)

    def locate(self, x: Any, cells: int) -> tuple[Any, Any]:
        """Return the nearest cell, and the position in it, which runs from 0 to 1."""
        position = (x - self.first) * self.scale
        if self.edges is None:
            cell = np.clip(position, 0, cells - 1).astype(np.int64)
        else:
            cell = np.searchsorted(self.edges, x, "right") - 1
        # This deals with NaN too, and proves the lookup safe.
        cell = np.clip(cell, 0, cells - 1)
        if self.spans is None:
            return cell, position - cell
        span = self.spans[np.minimum(cell, len(self.spans) - 1)]
        return cell, (x - span[..., 0]) * span[..., 1]


class Table:
    """A function of one or two coordinates that is a polynomial in each cell of a grid.

    `values` are samples at `x`, or at `x` by `y`. An axis is its coordinates, or `(first, last)` if they are evenly
    spaced. `kind` is "constant" for the nearest sample, "linear", or "cubic" for the not-a-knot spline.

    If `kind` is "coefficients", `values[i, a]` multiplies u**a in cell i, or `values[i, j, a, b]` u**a * v**b in cell
    (i, j). u and v run from 0 to 1 across each cell, and the axes give the cells' edges.

    `outside` says what lies beyond the grid: "extend" continues the edge cells, "clamp" keeps the value at the edge,
    "raise" raises ValueError, and a number is returned as it is.
    """

    def __init__(self, values: Any, x: Any, y: Any = None, *, kind: str = "linear", outside: Any = "extend") -> None:
        if kind not in ("constant", "linear", "cubic", "coefficients"):
            raise ValueError(f"kind must be 'constant', 'linear', 'cubic' or 'coefficients', not {kind!r}")
        if isinstance(outside, str) and outside not in ("extend", "clamp", "raise"):
            raise ValueError(f"outside must be 'extend', 'clamp', 'raise' or a number, not {outside!r}")
        self.outside = outside if isinstance(outside, str) else float(outside)
        array, are_samples = _inexact(values), kind != "coefficients"
        axes = (1 if y is None else 2) * (1 if are_samples else 2)
        if array.ndim != axes or min(array.shape) <= are_samples:
            raise ValueError(f"values must be {axes}-D with extents of at least {1 + are_samples}, not {array.shape}")
        self.x = Axis("x", x, array.shape[0] - are_samples)
        self.y = None if y is None else Axis("y", y, array.shape[1] - are_samples)
        if not are_samples:
            self.coefficients = array.copy()
        elif self.y is None:
            self.coefficients = _fit(array[:, None], self.x, kind)[:, 0].copy()
        else:
            along_x = _fit(array, self.x, kind).transpose(1, 0, 2)
            both = _fit(along_x.reshape(len(along_x), -1), self.y, kind)
            terms = both.shape[2]
            self.coefficients = both.reshape(len(both), -1, terms, terms).transpose(1, 0, 2, 3).copy()
        if kind == "constant":
            self.x, self.y = self.x.halved(), None if self.y is None else self.y.halved()

    @jit
    def __call__(self, x: Any, y: Any = None) -> Any:
        """Return the values at numbers or arrays, which broadcast, in the table's dtype."""
        if (y is None) != (self.y is None):
            raise TypeError("a table takes one coordinate for each of its axes")
        i, u, beyond = self._locate(self.x, x, self.coefficients.shape[0])
        if self.y is None:
            value = _polynomial(self.coefficients[i], u)
        else:
            j, v, also = self._locate(self.y, y, self.coefficients.shape[1])
            value, beyond = _polynomial(_polynomial(self.coefficients[i, j], v[..., None]), u), beyond | also
        if not isinstance(self.outside, str):
            return np.where(beyond, self.outside, value)[()]
        if self.outside == "raise" and np.any(beyond):
            raise ValueError("a point lies outside the table")
        return value

    def _locate(self, axis: Axis, given: Any, cells: int) -> tuple[Any, Any, Any]:
        if np.asarray(given).dtype.kind not in "biuf":
            raise TypeError("a table's coordinates must be real numbers")
        x = np.asarray(given, np.float64)[()]
        below, above = x < axis.first, x > axis.last
        if not isinstance(self.outside, str) or self.outside == "clamp":
            # Unlike `clip`, this has the whole slope of the inside at the edge itself.
            x = np.where(below, axis.first, np.where(above, axis.last, x))[()]
        cell, position = axis.locate(x, cells)
        return cell, position.astype(self.coefficients.real.dtype), below | above


def _inexact(values: Any) -> Any:
    array = np.asarray(values)
    if array.dtype.kind not in "biufc":
        raise TypeError("a table holds numbers")
    if hasattr(values, "mask") and np.any(values.mask):
        raise ValueError("values has masked entries: fill them first")
    if array.dtype.kind == "c":
        return array.astype(np.complex64 if array.dtype.char == "F" else np.complex128, copy=False)
    return array.astype(np.float32 if array.dtype.char == "f" else np.float64, copy=False)


def _polynomial(coefficients: Any, u: Any) -> Any:
    """The last axis counts the powers."""
    terms = coefficients.shape[-1]
    if terms == 1:
        return np.where(u == u, coefficients[..., 0], u)[()]
    value = coefficients[..., -1] * u + coefficients[..., -2]
    for power in range(terms - 3, -1, -1):
        value = value * u + coefficients[..., power]
    return value


def _fit(samples: Any, axis: Axis, kind: str) -> Any:
    """Return coefficients by cell, column and power, for each column of samples."""
    if kind == "constant":
        return np.repeat(samples, 2, axis=0)[1:-1, :, None]
    start, rise = samples[:-1], samples[1:] - samples[:-1]
    if kind == "linear":
        return np.stack((start, rise), axis=-1)
    if not np.all(np.isfinite(samples)):
        raise ValueError("a cubic table needs finite values, since each one affects every cell")
    widths = axis.widths()
    slopes = _spline_slopes(widths, rise / widths[:, None])
    left, right = slopes[:-1] * widths[:, None], slopes[1:] * widths[:, None]
    return np.stack((start, left, 3 * rise - 2 * left - right, left + right - 2 * rise), axis=-1).astype(samples.dtype)


@jit
def _spline_slopes(h: Any, chords: Any) -> Any:
    """Return the slopes at the samples that make the second derivative continuous, and the third at both ends."""
    cells = len(h)
    below, middle, above = np.ones(cells + 1), np.ones(cells + 1), np.ones(cells + 1)
    slopes = np.empty((cells + 1, chords.shape[1]), chords.dtype)
    below[1:-1], middle[1:-1], above[1:-1] = h[1:], 2 * (h[:-1] + h[1:]), h[:-1]
    slopes[1:-1] = 3 * (h[1:, None] * chords[:-1] + h[:-1, None] * chords[1:])
    for end, inner, neighbour in ((0, 1, above), (-1, -2, below)):
        if cells == 1:
            neighbour[end], slopes[end] = 0, chords[end]
        elif cells == 2:
            # Three samples give a parabola.
            slopes[end] = 2 * chords[end]
        else:
            near, far = h[end], h[inner]
            middle[end], neighbour[end] = far, near + far
            slopes[end] = ((3 * near + 2 * far) * far * chords[end] + near * near * chords[inner]) / (near + far)
    for k in range(1, cells + 1):
        factor = below[k] / middle[k - 1]
        middle[k] -= factor * above[k - 1]
        slopes[k] -= factor * slopes[k - 1]
    slopes[cells] /= middle[cells]
    for k in range(cells - 1, -1, -1):
        slopes[k] = (slopes[k] - above[k] * slopes[k + 1]) / middle[k]
    return slopes
