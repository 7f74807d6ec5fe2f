"""What the sweep times: one line of NumPy each. `arguments.py` says what each name stands for."""

import ast
import functools
import linecache

import numpy as np
from arguments import MAKERS

from hotloop.frontend.numpy import formulas, table

# These take each value in turn.
SETTINGS = {"axis": (0, 1), "any_axis": (None, 0, 1), "deep_axis": (0, 1, 2)}
_TEXT = {
    "creation": """
        np.arange(n) ; np.arange(0, n, 0.5) ; np.array(a) ; np.asarray(a) ; np.asanyarray(a) ; np.copy(a) ; a.copy()
        np.array([x, y]) ; np.array([x[0], x[1], y[2]]) ; np.astype(a, np.float32) ; a.astype(np.int32)
        a.astype(np.float64) ; a.astype(np.float16) ; a.astype(bool) ; a.astype(np.complex128) ; np.empty(n).shape
        np.empty_like(a).shape ; np.eye(len(c)) ; np.identity(len(c)) ; np.tri(len(c)) ; np.full(n, 2.5)
        np.full_like(a, 1) ; np.ones(n) ; np.ones_like(a) ; np.zeros(n) ; np.zeros_like(a) ; np.indices(a.shape)
        np.fromfunction(lambda i, j: i * j, a.shape) ; np.linspace(0, 1, n) ; np.logspace(0, 1, n) ; a.fill(1)
        np.mgrid[: a.shape[0], : a.shape[1]] ; np.ogrid[: a.shape[0], : a.shape[1]] ; np.meshgrid(u, w)
        np.r_[x, y] ; np.c_[x, y] ; a[np.s_[1:, ::2]] ; a[np.index_exp[1:]]
        np.fft.fftfreq(n) ; np.fft.rfftfreq(n, 0.1)
    """,
    "views": """
        np.ascontiguousarray(a) ; np.asfortranarray(a) ; np.atleast_1d(x) ; np.atleast_2d(x) ; np.atleast_3d(a)
        np.broadcast_arrays(a, u) ; np.broadcast_shapes(a.shape, u.shape) ; np.broadcast_to(u, a.shape)
        np.diagonal(a) ; np.expand_dims(a, axis) ; np.flip(a, any_axis) ; np.fliplr(a) ; np.flipud(a) ; a.T ; a.mT
        np.lib.stride_tricks.sliding_window_view(x, 3) ; np.lib.stride_tricks.sliding_window_view(x, 7).max(1)
        np.matrix_transpose(t) ; np.moveaxis(t, 0, 2) ; np.permute_dims(t, (2, 0, 1)) ; np.ravel(a) ; a.flatten()
        np.reshape(a, -1) ; a.reshape(a.shape[::-1]) ; np.rot90(a) ; np.squeeze(a[None], 0) ; np.swapaxes(t, 0, 1)
        np.transpose(a) ; a.T.copy() ; a + b.T.copy().T ; c + d.T ; np.moveaxis(t, deep_axis, -1).copy() ; a.real
        np.flip(a, any_axis).copy() ; np.rot90(a).copy() ; np.imag(a) ; np.real(a) ; np.shape(a) ; np.ndim(a)
        np.size(a) ; np.iscomplexobj(a) ; np.isrealobj(a) ; np.result_type(a, b) ; len(a) ; a.strides
    """,
    "joining": """
        np.append(x, y) ; np.append(x, x[0]) ; np.array_split(x, 3) ; np.split(x, [2, 5]) ; np.hsplit(a, [1])
        np.vsplit(a, [1]) ; np.column_stack([x, y]) ; np.concat([x, y]) ; np.concatenate([a, b], axis)
        np.dstack([a, b]) ; np.hstack([a, b]) ; np.vstack([a, b]) ; np.stack([a, b], deep_axis) ; np.unstack(v, axis=1)
        np.repeat(x, 3) ; np.repeat(a, 2, axis) ; np.repeat(x, g & 3) ; np.tile(x, 3) ; np.tile(a, (2, 2))
        np.roll(a, 1, any_axis) ; np.pad(a, 2) ; np.pad(a, 2, "edge") ; np.pad(a, 2, "reflect") ; np.pad(a, 2, "wrap")
        np.pad(x, 2, "symmetric")
    """,
    "indexing": """
        x[3] ; a[1, 2] ; a[1] ; x[1:-1] ; a[::2, ::-1] ; t[..., 1] ; a[:, None] ; x.item(2) ; a.flat[5] ; a.flat[::3]
        x[k] ; a[i] ; a[:, j] ; a[i[:, None], j] ; a[np.ix_(i, j)] ; a[k % len(a), k % a.shape[1]] ; a[[0, 2]]
        a[:, [0, 2]] ; v[k[: len(v)] % len(v)] ; s[g % len(s)] ; x[m] ; a[M] ; a[r] ; a[:, u > 0] ; x[x > 2] ; a[a != 0]
        v[v[:, 0] > 0] ; x[...] = 1 ; a[...] = b ; a[...] = u ; a[1:-1, ::2] = 0 ; a[1:] = b[:-1] ; x[1:] = x[:-1]
        x[:-1] = x[1:]
        a[:, 1] = w ; x[k] = 1 ; x[k] = y ; a[i] = u ; a[:, j] = 0 ; x[m] = 0 ; x[x > 2] = 2 ; x[m] = y[m] ; a[M] = 0
        a[r] = 0 ; a[r] = b[r] ; x[k] += y ; x[m] += y[m] ; a += b ; a[1:] -= b[:-1] ; np.add.at(x, k, y)
        np.maximum.at(x, k, y) ; np.add.at(s, g % len(s), x) ; np.add.at(a, i, b)
    """,
    "selecting": """
        np.argwhere(M) ; np.flatnonzero(x > 2) ; np.nonzero(m) ; np.nonzero(M) ; x.nonzero() ; np.where(m)
        np.where(M, a, b) ; np.where(a > 0, a, 0) ; np.compress(m, x) ; np.compress(r, a, 0) ; np.extract(m, x)
        np.copyto(a, b) ; np.copyto(a, b, where=M) ; np.diag(c) ; np.diag(c[0]) ; np.diag_indices(n)
        np.fill_diagonal(c, 1) ; np.put(x, k, y) ; np.put(x, k, y, "wrap") ; np.putmask(a, M, 1) ; np.take(x, k)
        np.take(a, i, 0) ; np.take(a, j, 1) ; np.take(a, k % a.size) ; np.take(x, k, mode="clip")
        np.take_along_axis(a, K, axis) ; np.put_along_axis(a, K, 1, axis) ; np.select([a < 0, M], [a, b], b)
        np.tril(a) ; np.triu(a) ; np.tril_indices(len(c)) ; np.triu_indices(len(c)) ; np.unravel_index(5, a.shape)
        np.choose(K % 3, [a, b, 0]) ; np.ravel_multi_index((K, K[::-1]), a.shape) ; np.isin(g, g[:10])
        np.diag_indices_from(c) ; np.tril_indices_from(c) ; np.triu_indices_from(c, 1)
    """,
    "reductions": """
        np.sum(a, any_axis) ; t.sum(deep_axis) ; t.sum((0, 2)) ; x.sum() ; np.sum(a, any_axis, where=M)
        np.prod(e, any_axis) ; np.max(a, any_axis) ; np.min(a, any_axis) ; np.amax(x) ; np.amin(t, deep_axis)
        np.all(p, any_axis) ; np.any(a, any_axis) ; M.any(any_axis) ; M.all(any_axis) ; (a > 2).any(any_axis)
        (x == y).all() ; np.isnan(x).any() ; np.argmax(a, any_axis) ; np.argmin(a, any_axis) ; x.argmax() ; m.argmax()
        abs(x - 1).argmin() ; np.count_nonzero(a, any_axis) ; np.count_nonzero(m) ; M.sum(any_axis) ; x.cumsum()
        np.cumsum(a, any_axis) ; np.cumprod(e, any_axis) ; np.maximum.accumulate(a, axis) ; np.add.reduce(a, axis)
        np.add.reduceat(x, [0, 3]) ; np.maximum.reduceat(x, np.arange(0, n, 7))
        np.logical_or.reduce(a, axis) ; np.bitwise_xor.reduce(a, axis) ; np.fmax.reduce(a, axis)
    """,
    "statistics": """
        np.mean(a, any_axis) ; np.std(a, any_axis) ; np.var(a, any_axis) ; np.ptp(a, any_axis) ; np.average(x)
        np.average(a, any_axis, p) ; np.linalg.norm(a, axis=any_axis) ; np.linalg.norm(x) ; np.linalg.norm(x, 1)
        np.nanargmax(a, any_axis) ; np.nanargmin(x) ; np.nancumprod(e, axis) ; np.nancumsum(x) ; np.nanmax(a, any_axis)
        np.nanmin(x) ; np.nanmean(a, any_axis) ; np.nanprod(e) ; np.nanstd(x) ; np.nansum(a, any_axis) ; np.nanvar(x)
        a - a.mean(axis, keepdims=True) ; np.trace(c) ; np.cov(v.T) ; np.cov(c) ; np.corrcoef(x, y)
        np.apply_along_axis(np.ptp, axis, a) ; np.vectorize(lambda z: z * z)(a)
    """,
    "products": """
        x @ y ; np.dot(x, y) ; np.vdot(x, y) ; np.inner(x, y) ; a @ u ; w @ a ; np.dot(a, u) ; np.matvec(a, u)
        np.vecmat(w, a) ; np.vecdot(a, b, axis=axis) ; np.matmul(c, d) ; c.dot(d.T) ; v.T @ v ; v @ v[:3] ; c.T @ c
        np.tensordot(t, t, 3) ; np.tensordot(c, d, 1) ; h @ h ; np.outer(w, u) ; np.subtract.outer(w, u)
        np.kron(a, b[:2, :2]) ; np.cross(v, v[::-1]) ; np.einsum("ij,ij->i", a, b) ; np.einsum("ij,ij->j", a, b)
        np.einsum("ij,ij", a, b) ; np.einsum("ij,jk", c, d) ; np.einsum("bij,bj->bi", h, h[:, 0]) ; np.einsum("ii", c)
        np.einsum("i,ij,j", w, a, u) ; np.linalg.det(h) ; np.linalg.inv(h + 400 * np.eye(3))
        np.linalg.solve(h + 400 * np.eye(3), h[0, 0])
    """,
    "calculus": """
        np.convolve(x, y[:5], "same") ; np.convolve(x, y[:64]) ; np.correlate(c[0], d[0], "full")
        np.diff(a, axis=axis) ; np.diff(x, 2) ; np.gradient(a) ; np.gradient(x, 0.5) ; np.polyval(y[:8], p)
        np.trapezoid(a, axis=axis) ; np.trapezoid(x, y) ; np.unwrap(a, axis=axis) ; np.vander(w, 6)
        np.polynomial.chebyshev.chebval(p, y[:8]) ; np.polynomial.legendre.legval(x, y[:3])
    """,
    "searching": """
        np.bincount(g) ; np.bincount(k) ; np.bincount(g, x) ; np.digitize(x, s) ; np.histogram(x, 50)
        np.histogram(x, 50, (-2, 2)) ; np.histogram(x, s) ; np.histogram(x, 20, weights=y) ; np.interp(x, s, s)
        np.interp(o, s, s) ; np.interp(o, o, x) ; np.interp(0.5, o, x) ; np.searchsorted(s, x)
        np.interp(o, o * abs(o / 2), x) ; np.interp(x, s * abs(s / 2), s) ; np.searchsorted(o, x[:99999])
        np.searchsorted(o, o) ; o.searchsorted(x[0]) ; np.sort(v[:, :3]) ; np.median(v[:, :3], 1)
        np.histogram2d(x, y, 40) ; np.histogram2d(x, y, s[::4]) ; np.histogramdd(v, 8)
    """,
    "elementwise": """
        np.allclose(a, a) ; np.allclose(a, b) ; np.array_equal(a, a) ; np.array_equal(a, b) ; np.isclose(a, b)
        np.angle(a) ; np.around(a, 2) ; np.round(a) ; np.clip(a, 0, 1) ; np.fix(a) ; np.isneginf(a) ; np.isposinf(a)
        np.nan_to_num(a) ; np.sinc(a) ; a + u ; a * w[:, None] ; a * 2 ; a / 3 ; a // 3 ; a % 3 ; a**2 ; p**3 ; p**0.5
        p**2.5 ; 2**p ; a > 0 ; a >> 2 ; a & 7 ; a + b * a ; np.add(a, b, out=a) ; np.multiply(a, b, out=a, where=M)
    """,
    "library": """
        np.sort(x) ; np.sort(a, axis) ; np.argsort(x) ; x[np.argsort(y)] ; np.partition(x, 5) ; np.median(x)
        np.percentile(x, 90) ; np.unique(g) ; np.isin(k, k[:999]) ; np.fft.fft(x) ; np.fft.rfft(x) ; np.fft.fft2(c)
        abs(np.fft.rfft(x)) ** 2 ; np.linalg.solve(c, d) ; np.linalg.det(c)
        np.delete(x, 2) ; np.packbits(m) ; x.tolist()[0]
    """,
}


def _ufuncs():
    for name in sorted({getattr(np, each).__name__ for each in formulas.REAL if hasattr(np, each)}):
        operands = {"arccosh": "p + 1", "ldexp": "p, K & 7"}.get(name, ", ".join("pq"[: getattr(np, name).nin]))
        yield f"np.{name}({operands})"


# From each case to its family.
CASES = {
    **{case.strip(): name for name, text in _TEXT.items() for case in text.strip().replace("\n", ";").split(";")},
    **dict.fromkeys(_ufuncs(), "ufuncs"),
}


def untimed():
    """Return the compiled functions that no case calls."""
    names = {name for names in table.NAMES.values() for name in names.split()}
    return sorted(name for name in names if not any(f"np.{name}(" in case for case in CASES))


@functools.cache
def names_in(case):
    names = {each.id for each in ast.walk(ast.parse(case)) if isinstance(each, ast.Name)}
    return sorted(names - {each.arg for each in ast.walk(ast.parse(case)) if isinstance(each, ast.arg)})


def parameters_of(case):
    return [name for name in names_in(case) if name in MAKERS]


def forms_of(case):
    """Return the case with each value of its setting written out."""
    for name, values in SETTINGS.items():
        if name in names_in(case):
            return [f"{value}".join(case.rsplit(name, 1)) for value in values]
    return [case]


FORMS = {form: family for case, family in CASES.items() for form in forms_of(case)}


@functools.cache
def function_of(form, template="{}"):
    """Return a function whose source can be found, as that of a user's would be."""
    is_expression = isinstance(ast.parse(form).body[0], ast.Expr)
    text = f"def case({', '.join(parameters_of(form))}):\n    {'return ' * is_expression}{template.format(form)}\n"
    file, namespace = f"<{template.format(form)}>", {"np": np, "__name__": __name__}
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    exec(compile(text, file, "exec"), namespace)
    return namespace["case"]
