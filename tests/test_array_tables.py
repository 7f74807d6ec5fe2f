"""Tables of NumPy's functions. The lines take turns with the kinds of input. Set EVERY_INPUT=1 to try each on all."""

import itertools
import operator
import os

import numpy as np
import pytest
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial
from oracle import agree, random
from samples import arguments_for, by_line, matches

import hotloop
from hotloop.frontend.numpy import sorting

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
    lambda a: (scipy.special.softmax(a, 1), scipy.special.log_softmax(a, axis=0), scipy.special.softmax(a)),
    lambda a: (scipy.special.logsumexp(a), scipy.special.logsumexp(a, 1), scipy.special.logsumexp(a, 0, keepdims=True)),
    lambda z, s: (z.sum(), np.mean(s), np.max(z), np.cumsum(z), np.std(z), np.argmax(z), np.any(s), np.nanmax(z)),
]
SHAPES = [
    lambda a, t: (np.fliplr(a), np.flipud(a), np.flip(t, (0, 2)), np.rot90(a), np.rot90(t, 2), np.rot90(t, -1, (2, 0))),
    lambda t: (t.transpose(1, 0, 2), np.moveaxis(t, (0, 1), (-1, 0)), t.swapaxes(0, 2), t.mT, t[:1].squeeze(0)),
    lambda a, x, s: (np.atleast_3d(a), np.atleast_3d(x), np.atleast_2d(s), *np.atleast_1d(x, s), np.squeeze(a[:2, :2])),
    lambda a: (a.ravel("F"), a.ravel("K"), a.T.flatten("A"), a.reshape(-1, len(a), order="F"), np.asfortranarray(a)),
    lambda t, x: (t[:4].reshape(2, 2, *t.shape[1:]) + 1, *np.broadcast_arrays(t, x), np.broadcast_shapes(t.shape, 1)),
    lambda t, n: (t.diagonal(), np.diagonal(t, -n, 1, 2), np.trace(t, 1, 2, 0), t[0].trace(), t[0].strides),
    lambda a, b, x: (np.dstack([a, b]), np.column_stack([x, a.T]), np.append(a, x), np.append(a, b, 1)),
    lambda a, b, x, s: (np.concatenate([a, b], None), np.stack([a, b], 1), np.hstack([s, x]), np.append(x, [1, s])),
    lambda a, t, n: (*np.array_split(a, 3), *np.split(a, [n, 3, 99], 1), *np.hsplit(a[:, :2], 2), *np.unstack(t[:2])),
    lambda a, x, n: (np.tile(x, n), np.tile(a, (n, 3)), np.tile(x, (2, 1, 1)), np.tile(a, 1), np.tile(3, 0)),
    lambda a, k, n: (a.repeat(n), np.repeat(a, 3, 0), a.repeat(n, -1), k.repeat(abs(k)), a[:, :3].repeat([0, n, 1], 1)),
    lambda t, n: (np.roll(t, n, 2), np.roll(t, (-1, 50), (0, 2)), np.roll(t, (1, n), 1), np.roll(t, -n)),
]
CREATION = [
    lambda n, s: (np.mgrid[:n, 1:7:2], np.mgrid[0:1:5j, -s:s:0.1], np.mgrid[s:5], np.mgrid[-1 : s : n * 3j]),
    lambda n, s: (*np.ogrid[:n, -1:s:4j], np.ogrid[1:9], np.indices((n, 3)), *np.indices((n, 3), float, sparse=True)),
    lambda x, a, n: (np.r_[x, 0, n], np.r_[1:n, 0:1:3j, [4, 5]], np.c_[x, x * 2], np.c_[a, a[:, 0]], np.r_[a, a]),
    lambda n, s: (np.logspace(0, n, 7), np.logspace(s, 3, 4, False, 2), np.tri(4, 5, -n), np.eye(3, 4, n, bool, "F")),
    lambda x, y, a: (*np.meshgrid(x, y[:3], indexing="ij"), *np.meshgrid(x, a, sparse=True), np.diag(x, -1)),
    lambda a, t, n: (np.tril(a), np.triu(t, n), np.triu(a[0], -1), np.diag(a, 1), *np.triu_indices(5, 1)),
    lambda n, s: (np.fromfunction(lambda i, j: i * s + j, (n, 3)), np.array(range(n)), np.eye(3)[range(n), range(n)]),
    lambda a, s: (np.zeros_like(a, order="A"), np.full((2, 3), s, a.dtype), np.array(a, ndmin=3), np.copy(a, "F")),
]
INDEXING = [
    lambda t, k: (t[:, :, k], t[..., k[:, None]], t[0, :, k], t[[0, 1], :, [[0], [-1]]], t[:, [0, -1], k[:2]]),
    lambda t, m: (t[:, m], t[0][m], t[m[0, :1].repeat(5)], t[1, m], t[..., m[0]], t[None, :, m[:, 0], 0]),
    lambda a, z, n: (a[True], a[:, False], z[z != 0], a[n > 1, 0], a[np.array(n - 2)], z[...], z[()], z[None]),
    lambda a, m, k: (a[np.ix_(m[:, 0], k)], np.argwhere(a), np.argwhere(m[0]), *m.nonzero(), np.flatnonzero(a)),
    lambda a, k: (a.take(k), np.take(a, k, 1), a.take(3 * k, 0, mode="wrap"), a.take(k, 0, mode="clip"), a.take(-1)),
    lambda a, b: (np.take_along_axis(a, b.real.argmax(1)[:, None], 1), np.unravel_index(a.real.argmax(), a.shape)),
    lambda a, m: (np.compress(m[0], a, 1), a.compress(m[:, 0]), np.extract(m, a), a[np.tril_indices(3, -1)]),
    lambda a, k, m, n: (a.flat[n], a.flat[1::n], a.flat[k], a.flat[m.ravel()], a.item(-1), a.item(0, 1), sum(a.flat)),
    lambda a, b, m: (np.select([m, m[0]], [a, 2], b), np.select([m], [1.5]), np.where(m, a, b[0]), np.where(m, 1, 2.0)),
]


def set_through_flat(a, k, x):
    a.flat[0] = 3
    a.flat[1::4] = x[:3]
    a.flat[k] += 1
    a.put(2, 5)
    np.put(a, k * 50, x, "wrap")


def set_diagonals(a, b, x):
    np.fill_diagonal(a, 2)
    np.fill_diagonal(b, x[:2])
    a[np.diag_indices(2)] += 1
    np.einsum("ii->i", b[:2, :2])[...] = 7


def set_where(a, b, m, x):
    np.copyto(a, x, where=m)
    np.copyto(b, 1, where=m[0])
    np.putmask(b, ~m, 4)
    a[~m] = b[~m]
    a[m] = x[:1]
    a[m.any()] += 1


def set_through_arrays(t, a, k, m):
    t[0, :, k] = a[:, 0]
    t[:, m] = a[m]
    t[1:, :, k] *= 2
    t[m[0, :1].repeat(5), 0] = a[0]
    np.put_along_axis(a, k[None, :3], t[0, :, :1], 1)
    np.multiply.at(a, (0, k), 2)
    np.add.at(a, (1, k), a[2, :1])
    np.square.at(a[0], k[:3])


def set_overlapping(a, x, k):
    x[k] = x[0:1]
    x[::-1] = x
    a[:, k[:2]] = a[:, :2]
    np.add(a[:, ::-1], a, out=a)
    np.cumsum(x[::-1], out=x)
    np.copyto(x[1:], x[:-1])
    a[:3, :3] = a[:3, :3].T


def set_attributes(a, x):
    z = a + 1j
    z.real, z.imag, a.flat = x, 2, x[:4]
    z **= 2
    return z


WRITING = [set_attributes, set_through_flat, set_diagonals, set_where, set_through_arrays, set_overlapping]
SIGNALS = [
    lambda a, x, s: (np.diff(a, prepend=0), np.diff(a, 2, 0, append=a[:1]), np.diff(x, 0), np.diff(x, append=s)),
    lambda a, x, s: (*np.gradient(a), np.gradient(x, s, edge_order=2), *np.gradient(a, s, 2, axis=(1, 0))),
    lambda a, x, s: (np.trapezoid(x), np.trapezoid(a, x), np.trapezoid(a, dx=s, axis=0), np.trapezoid(a, a)),
    lambda x, y: (np.convolve(x, y[:4]), np.convolve(x[:4], y, "same"), np.convolve(x, y[:5], mode="valid")),
    lambda x, y: (np.correlate(x, y), np.correlate(x[:4], y, "same"), np.correlate(x, y[:4], "same")),
    lambda a, x, s: (np.polyval(x[:4], a), np.polyval([1, 0, s], s), np.polyval(np.tile(x, 3), a / 9)),
    lambda a, x, s: (np.searchsorted(x.real.cumsum() * 0 + np.arange(len(x)), a * 4), np.searchsorted([0, 1], s)),
    lambda a, k: (np.searchsorted([-1, 0, 0, 2, np.nan], a, "right"), abs(k).cumsum().searchsorted(k * 3)),
    lambda a, s: (np.digitize(a, [-1, 0, s]), np.digitize(a, [2, 1, 1, -1], right=True), np.digitize(s, [0, 1])),
    lambda a, x, s: (np.interp(a, np.linspace(-1, 1, len(x)), x), np.interp(s, [0, 1], [2, 5]), np.interp(a, [0], [s])),
    lambda a, s: np.interp(a.round(), [-1, 0, 0, 1], [np.inf, 1, 2, 3], left=s, right=-1),
    lambda a, b: (*np.histogram(a), *np.histogram(a.round(1), 20, (-1, 1), weights=b.real.astype(float))),
    lambda a, s: (*np.histogram(a, [-1, 0, s, 3], density=True), *np.histogram(a * 0, 3), np.histogram(a, [1])[0]),
    lambda x, y: (*np.histogram2d(x, y), *np.histogram2d(x, y.round(), (3, 20), [None, (-1, 1)], weights=x * y)),
    lambda x, y, s: (*np.histogram2d(x, y, [-1, 0, s, 3], density=True), *np.histogram2d(x, y * 0, [[0, 1, 1], 2])),
    lambda a, x: (np.histogramdd(a[:, :3], (2, 3, 4)), np.histogramdd([x], [np.linspace(-2, 2, 30)], density=True)),
    lambda x, n: (np.vander(x, 4), np.vander(x[:5], increasing=True), np.vander(x, 0), np.vander(x / 9, n * 20)),
    lambda a, x, s: (np.unwrap(a * 4), np.unwrap(a * 4, 5, 0), np.unwrap(x.round(), period=2), np.unwrap(x, period=s)),
    lambda a, x, y: (np.cov(a), np.cov(x), np.cov(x, y, bias=True), np.cov(a, a[:, 0], False, ddof=3), np.cov(x[:1])),
    lambda a, x, y: (np.corrcoef(a), np.corrcoef(x, y), np.corrcoef(x), np.corrcoef(a, rowvar=False)),
    lambda a, x, k, s: (np.choose(a > 0, [x, 2]), np.choose(k % 3, (k, s, k * 2)), np.choose(1, [s, 2])),
    lambda k, n: (np.ravel_multi_index((k % 3, 1, k % n), (3, 2, n)), np.ravel_multi_index([1, 2], (n, 3))),
    lambda a, k: (np.isin(k, [1, -2]), np.isin(a.round(), a[0].round(), invert=True), np.isin(k, k[:0])),
    lambda a, x, s: (chebyshev.chebval(a, x[:6]), legendre.legval(s, x), polynomial.polyval(a, x[:3])),
    lambda a, x: (hermite.hermval(a, [1, 2]), hermite_e.hermeval(a, x[:5]), laguerre.lagval(a, x[:5])),
    lambda a, t: (np.sort(a[:, :5]), np.sort(t[:3], 0), np.sort(a[:2, :3], None), np.median(a[:3, :3])),
    lambda t: (np.median(t[:4], 0), np.median(t[..., :3], -1, keepdims=True), np.median(t[:2, :, :3], (0, 2))),
    lambda a: np.median(sliding_window_view(a, (3, 3)), axis=(2, 3)),
    lambda k, s: (np.bincount(abs(k)), np.bincount(abs(k), k * s, 40), np.bincount(k > 0), np.bincount(k[:0])),
]
ELEMENTWISE = [
    lambda a, b, s: (np.isclose(a, b, 0.5, equal_nan=True), np.isclose(a, s, atol=1), np.allclose(s, 0.75)),
    lambda a, b, x: (
        np.array_equal(a, a),
        np.array_equal(a, a * 1, True),
        np.array_equal(a, b[1:]),
        np.array_equal(a, x),
    ),
    lambda a, s: (np.nan_to_num(a / 2), np.nan_to_num(a * 1.0, nan=s, posinf=9), np.isposinf(a), np.isneginf(a)),
    lambda a, s: (np.round(a * 30, 1), np.round(a * 30.0, -1), np.around(s), np.fix(a), np.angle(a, True), np.sinc(s)),
    lambda a, b, x, n: (np.clip(a, x, n), a.clip(None, b), np.clip(n, 0, x), np.clip(a, 0, 1, out=b)),
    lambda a, b, m: (np.add(a, 1, out=b, where=m), *np.divmod(a, 3), *np.modf(a), *np.frexp(a), np.ldexp(a, m)),
    lambda a, b, s: (*np.modf(a * 1, a, b), a**s, a ** (s - 0.25), a**-1.0, np.add(1, 2, dtype=a.dtype), a.imag),
    lambda n, s, k: (n.bit_length(), (-n).bit_count(), s.is_integer(), np.gcd.reduce(k * 6), np.lcm.outer(k, k)),
]
CORNERS = [
    lambda a: (a.flags.c_contiguous, a.T.flags["F"], a[:, 1:].flags.contiguous, a.diagonal().flags.writeable),
    lambda a: (len(a.flat), a.flat[[]], a.flat[...], a[0, 0].fill(1)),
    lambda k, n: (np.clip(k.astype("u1"), -300, 2**70), k.clip(-n, 300), k < 2**70),
    lambda n, s: (np.arange(np.uint8(n + 7), 5), np.arange(0, s, np.inf), np.arange(-0.0 * s, 2), np.arange(n > 1)),
    lambda a, k: (a.reshape(k[0] * 0 - 1, 7), a[[[]]], a[:, []], np.array(np.broadcast_to(a[0], a.shape))),
    lambda z, s: (np.pad(z, 1), np.flip(z), np.roll(z, 1), z.reshape(()), np.linspace(z, s, 1, retstep=True)),
]
MISTAKES = [
    lambda x, n: np.pad(x, n * 2**61 - 1 + 2**62, "edge"),
    lambda x, n: np.broadcast_to(x[0], (n * 2**31, 2**32)).flatten(),
    lambda x, n: x[:0].reshape(n * 2**31, 2**32),
    lambda n: np.zeros((n * 2**40, 2**40)),
    lambda n: np.arange(-n, n, dtype=np.uint8),
    lambda s: np.arange(s * np.inf),
    lambda a, n: a.diagonal(n * -(2**62)),
    lambda a: a.flat[0, 1],
    lambda a: operator.setitem(a, 0, [[1]]),
    lambda a: np.rot90(a[0]),
    lambda a: a.transpose(0),
    lambda a: np.moveaxis(a, (0, 1), 0),
    lambda a: a.ravel("Z"),
    lambda a: np.split(a, 2),
    lambda a: np.stack([a, a[1:]]),
    lambda a: np.concatenate([a, a[0]]),
    lambda a: np.concatenate([a, a], dtype=int),
    lambda a, n: np.repeat(a, -n),
    lambda x, k: np.repeat(x, abs(k)),
    lambda a: a.take(999),
    lambda a: a.flat[999],
    lambda a, m: a[m[1:]],
    lambda a, k: a[k, k[1:]],
    lambda a: np.diag(a[None]),
    lambda a: np.copyto(a, 1j),
    lambda a: np.copyto(a[0], a),
    lambda a: np.unravel_index(999, a.shape),
    lambda a: np.gradient(a[:1]),
    lambda x: np.convolve(x, x[:0]),
    lambda x: np.digitize(0, x),
    lambda x: np.interp(0, x, x[1:]),
    lambda x: np.histogram(x, 0),
    lambda x: np.histogram(x, x),
    lambda x: np.histogram(x * np.inf),
    lambda x: np.histogram2d(x, x[1:]),
    lambda x: np.histogram2d(x, x, (3, 0)),
    lambda x: np.histogram2d(x, x * np.nan),
    lambda x: np.histogram2d(x, x, x),
    lambda a: np.vander(a),
    lambda x, n: np.vander(x, -n),
    lambda x: np.cov(x, x[1:]),
    lambda k: np.choose(k, [1, 2]),
    lambda k: np.ravel_multi_index((k, k), (2, 2)),
    lambda k: np.bincount(k),
    lambda a, k: np.add(k, 0.5, out=k),
    lambda a: np.modf(a, out=a),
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
TABLE = [
    *CONTRACTIONS,
    *PADDING,
    *REDUCTIONS,
    *SHAPES,
    *CREATION,
    *INDEXING,
    *WRITING,
    *SIGNALS,
    *ELEMENTWISE,
    *CORNERS,
]
INPUTS = [
    {},
    {"layout": "Fortran"},
    {"layout": "strided", "dtype": "f4"},
    {"dtype": "i4"},
    {"holes": True},
    {"dtype": "c16"},
    {"dtype": "u1", "rows": 3, "columns": 3},
    {"dtype": ">f8", "rows": 1},
]
EVERY_INPUT = bool(os.environ.get("EVERY_INPUT"))


def calls_library(kernel, arguments):
    return "call " in kernel.explain(*arguments).ir


@pytest.mark.parametrize("function", TABLE, ids=by_line)
def test_line(function):
    plain, kernel = INPUTS[0], hotloop.jit(function)
    for kind in INPUTS if EVERY_INPUT else [INPUTS[TABLE.index(function) % 5]]:
        # An error hides the rest of its line.
        if matches(function, arguments_for(function, **kind), kernel) is not None:
            kind = plain
            assert matches(function, arguments_for(function), kernel) is None
        if "dtype" not in kind:
            assert not calls_library(kernel, arguments_for(function, **kind))


@pytest.mark.parametrize("function", MISTAKES, ids=by_line)
def test_mistake_raises_what_numpy_raises(function):
    assert matches(function, arguments_for(function)) is not None


@pytest.mark.parametrize(
    ("side", "depth", "dtype", "by_blas"),
    [
        (63, 64, "c16", False),
        (64, 64, "c16", True),
        (17, 2048, "f4", False),
        (16, 2049, "f4", False),
        (17, 2049, "f4", True),
        (7, 6000, "f8", False),
    ],
)
def test_only_large_matrix_products_go_to_blas(side, depth, dtype, by_blas):
    def products(a, t):
        return np.maximum(a @ a.T, 0), t @ a.T, np.inner(a, a), np.tensordot(a, a.T, 1), a @ a[0]

    kernel, arguments = hotloop.jit(products), [random(side, depth, dtype=dtype), random(2, side, depth, dtype=dtype)]
    assert matches(products, arguments, kernel) is None
    assert calls_library(kernel, arguments) == by_blas


def test_matrix_product_whose_extents_are_computed_on_the_way():
    def blocks(a, sizes):
        for size in sizes:
            a[:size, :size] -= 0.01 * a[:size, :size] @ a[:size, :size]

    agree(blocks, random(80, 80), np.array([3, 80, 0, 20]), ulps=64)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("columns", [3, 7, 8, 300])
def test_strict_math_keeps_the_order_of_numpy(columns, dtype):
    def sums(a, b, x, y, k):
        np.add.at(y, k % 2, x[k])
        totals = a.sum(), a.sum(0), a.sum(1), (a * b).mean(1), a.std(1), np.nansum(x), a.prod(), a.prod(0), a.cumsum(1)
        products = (
            a @ b.T,
            x @ y,
            np.einsum("ij,ij->i", a, b),
            np.linalg.norm(x),
            np.convolve(x, y),
            np.polyval(x[:3], a),
        )
        return totals, products, np.bincount(k % 2, x[k]), np.trapezoid(x), np.linalg.norm(a, axis=1)

    agree(sums, *arguments_for(sums, 40, columns, dtype), ulps=0, kernel=hotloop.jit(sums, math="strict"))


def test_updates_of_float16_round_one_by_one():
    agree(set_through_arrays, *arguments_for(set_through_arrays, dtype="f2"), ulps=0)
    agree(lambda a: (np.vecdot(a, a, axis=0), np.matmul(a[0], a.T)), random(20, 20, dtype="f2"), ulps=0)


@pytest.mark.parametrize("shape", [(70_001,), (300, 257)])
def test_masks_longer_than_a_word_and_a_first_part(shape):
    def search(m, a):
        return m.any(), m.T.any(), np.all(a), a[m], np.nonzero(m)

    kernel = hotloop.jit(search)
    for places in [[], [0], [63, 64], [16_384], [16_385, 40_000], [-1], slice(None), slice(None, None, 3)]:
        mask = np.zeros(shape, bool)
        mask.flat[places] = True
        agree(search, mask, random(*shape) * ~mask, kernel=kernel)


@pytest.mark.parametrize("function", [np.repeat, np.tile])
def test_a_size_that_would_wrap_is_an_error(function):
    """NumPy is no oracle here: it crashes."""
    with pytest.raises(ValueError, match="too big"):
        hotloop.jit(lambda x, n: function(x, n))(np.ones(4), 2**62)


def test_sorting_networks_of_every_length():
    rows = random(50, sorting.LONGEST_SORT, dtype=int).tolist()
    for count, row in itertools.product(range(1, sorting.LONGEST_SORT + 1), rows):
        values = row[:count]
        for i, j in sorting.network(count):
            values[i], values[j] = sorted((values[i], values[j]))
        assert values == sorted(row[:count])
