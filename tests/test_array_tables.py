"""Tables of NumPy's functions. Each line runs on floats in C's order, and on one more kind of input in turn."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from samples import arguments_for, by_line, matches

CONTRACTIONS = [
    lambda a, b, x: (a @ b.T, a.T @ b, a @ x, x @ a.T, x @ x, np.dot(a, b.T), a.dot(x)),
    lambda t, a, x: (t @ a.T, a @ t.mT, t @ x, x @ t.mT, t[:, None] @ t[None, :2].mT, np.dot(a, t.mT), np.dot(t, x)),
    lambda a, b: (np.einsum("ij,kj->ik", a, b), np.einsum("ij,ij", a, b), np.einsum("ij,ij->j", a, b)),
    lambda a, x: (np.einsum("ji", a), np.einsum("ij->i", a), np.einsum("i,j", x, x), np.einsum("ij,j,ik", a, x, a)),
    lambda a: (np.einsum("ii->i", a[:3, :3]), np.einsum("ii", a[:2, :2]), np.einsum("...j,...j", a, a[:1])),
    lambda t, a: (np.einsum("nij,nkj->nik", t, t), np.einsum("n...,...->...n", t, a), np.einsum("bAc->cb", t)),
    lambda a, b, s: (np.einsum("yxij,ij->yx", sliding_window_view(a, (2, 2)), b[:2, :2]), np.einsum(",ij", s, a)),
    lambda t, a, x: (np.tensordot(t, a), np.tensordot(a, t, ([1, 0], [2, 1])), np.tensordot(x, a, 0)),
    lambda a, b, x: (np.inner(a, b), np.vdot(a, b), np.vecdot(a, x), np.vecdot(a, b, axis=0), np.outer(x, a[:2])),
    lambda a, b, x: (
        np.kron(a[:2], b),
        np.kron(x, a[:, :2]),
        np.cross(a[:, :3], x[:3]),
        np.cross(a[:3], b[:3], axis=0),
    ),
    lambda a, b: (np.matmul(a, b.T, out=a @ a.T), np.einsum("ij->j", a, out=b[0]), np.tensordot(a, b)),
]
PADDING = [
    lambda a, n: (np.pad(a, 1), np.pad(a, (n, 0), constant_values=3), np.pad(a, ((0, 1), (n, 3)), "constant")),
    lambda a, x: (np.pad(a, 2, constant_values=((1, 2), (3, 4))), np.pad(x, (1, 2), constant_values=(7.5, x[0]))),
    lambda a, n: (np.pad(a, n, "edge"), np.pad(a, [(1, 0), (0, 30)], mode="edge"), np.pad(a, [[1], [2]], "wrap")),
    lambda a, x: sum(x[k] * np.pad(a, 1, "edge")[k : k + len(a)] for k in range(3))[:, 1 : len(x)],
    lambda a: (np.pad(a, 3, "reflect"), np.pad(a, (3, 1), "symmetric"), np.pad(a, 0, "wrap")),
    lambda x: (np.pad(x, (45, 70), "reflect"), np.pad(x, (70, 45), "symmetric"), np.pad(x, (3, 61), "wrap")),
]
REDUCTIONS = [
    lambda t: (t.sum((0, 2)), t.max((1, 0), keepdims=True), t.prod(-2), t.any(0), t.all((1, 2)), t.sum(())),
    lambda a, m: (a.sum(where=m), a.sum(0, where=m), a.max(1, initial=1, where=m), np.all(a, 0, where=m[0])),
    lambda a, m: (a.mean(1, where=m), a.var(where=m), np.std(a, 0, ddof=1), np.var(a, 1, mean=a[:, :1])),
    lambda a, x: (np.sum(a, 0, out=x), np.ptp(a), np.ptp(a, 1, keepdims=True), a.sum(dtype=np.float32, initial=2)),
    lambda t: (t.argmax(1), t.argmin(), t.argmax(0, keepdims=True), t.cumsum(1), np.cumprod(t[:2], 0)),
    lambda a, b, x: (np.average(a), np.average(a, weights=abs(b) + 1), np.average(a, 1, abs(x) + 1, keepdims=True)),
    lambda a: (np.subtract.reduce(a), np.fmax.reduce(a, None), np.hypot.reduce(a * 1.0, 1), np.fmin.accumulate(a, 1)),
    lambda a, m: (np.logaddexp.reduce(a * 1.0, (0, 1)), np.subtract.reduce(a, 1, initial=3, where=m)),
    lambda a: (np.nansum(a), np.nansum(a, 0), np.nanprod(a[:2], 0), np.nancumsum(a, 1), np.nancumprod(a[:2], 0)),
    lambda a: (np.nanmax(a), np.nanmin(a, 0), np.nanmax(a, 1, keepdims=True), np.nanargmax(a), np.nanargmin(a, 1)),
    lambda a: (np.nanmean(a), np.nanmean(a, 0), np.nanvar(a, 1, ddof=1), np.nanstd(a, 0, keepdims=True)),
    lambda a, x: (np.linalg.norm(a, "fro"), np.linalg.norm(x, 1), np.linalg.norm(a, np.inf, 1), np.linalg.norm(x, 3)),
    lambda t, x: (np.linalg.norm(t, axis=(1, 2)), np.linalg.norm(x, 0), np.linalg.norm(t, keepdims=True)),
    lambda z, s: (z.sum(), np.mean(s), np.max(z), np.cumsum(z), np.std(z), np.argmax(z), np.any(s), np.nanmax(z)),
]
MISTAKES = [
    lambda a: a @ a,
    lambda a: a @ 2,
    lambda a, x: np.dot(x, a),
    lambda a: np.einsum("ij,jk", a, a),
    lambda a: np.einsum("ii", a),
    lambda a: np.einsum("i->j", a),
    lambda a: np.tensordot(a, a, 1),
    lambda a, n: np.pad(a, -n),
    lambda a: np.pad(a, 1.0),
    lambda a: np.pad(a, (1, 2, 3)),
    lambda a: np.pad(a[:0], 1, "edge"),
    lambda a: a.sum((0, 0)),
    lambda a: a.sum(1.0),
    lambda a: a[:0].max(0),
    lambda a, m: a.max(where=m),
    lambda a: a.sum(where=a),
    lambda a, x: a.sum(1, out=x),
    lambda a: np.subtract.reduce(a, None),
    lambda a: np.nanargmax(a * np.nan),
    lambda a: np.average(a, weights=a * 0),
    lambda a, x: np.average(a, 0, x),
]
TABLE = [*CONTRACTIONS, *PADDING, *REDUCTIONS]
OTHER_INPUTS = [
    {"layout": "Fortran"},
    {"layout": "strided", "dtype": "f4"},
    {"dtype": "i4"},
    {"holes": True},
    {"rows": 3, "columns": 3},
]


@pytest.mark.parametrize("function", TABLE, ids=by_line)
def test_line(function):
    assert matches(function, arguments_for(function)) is None
    matches(function, arguments_for(function, **OTHER_INPUTS[TABLE.index(function) % len(OTHER_INPUTS)]))


@pytest.mark.parametrize("function", MISTAKES, ids=by_line)
def test_mistake_raises_what_numpy_raises(function):
    assert matches(function, arguments_for(function)) is not None
