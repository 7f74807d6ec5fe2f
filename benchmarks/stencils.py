"""Eight pipelines and solvers that the scheduler was not tuned on, beside parallel Numba loops written for each."""

import statistics
import sys

import numba
import numpy as np
from numba import prange
from timing import medians, warm_up

import hotloop

tuned = numba.njit(parallel=True, fastmath=True)
generator = np.random.default_rng(0)


def image(side, dtype=np.float32):
    return generator.random((side, side + 3)).astype(dtype)


class Opening:
    """A morphological opening: the least of each 3 x 3 square, and then the greatest."""

    def inputs(large):
        return ((image(6000 if large else 400) * 255).astype(np.uint8),)

    def plain(a):
        for pick in (np.minimum, np.maximum):
            a = pick(pick(a[:-2], a[1:-1]), a[2:])
            a = pick(pick(a[:, :-2], a[:, 1:-1]), a[:, 2:])
        return a

    @tuned
    def peer(a):
        n, m = a.shape
        low, out = np.empty((n - 2, m - 2), a.dtype), np.empty((n - 4, m - 4), a.dtype)
        for i in prange(n - 2):
            p, q, r = a[i], a[i + 1], a[i + 2]
            for j in range(m - 2):
                low[i, j] = min(p[j], p[j + 1], p[j + 2], q[j], q[j + 1], q[j + 2], r[j], r[j + 1], r[j + 2])
        for i in prange(n - 4):
            p, q, r = low[i], low[i + 1], low[i + 2]
            for j in range(m - 4):
                out[i, j] = max(p[j], p[j + 1], p[j + 2], q[j], q[j + 1], q[j + 2], r[j], r[j + 1], r[j + 2])
        return out


class Separable:
    """A separable filter of any length, as loops."""

    def inputs(large):
        return image(4000 if large else 250), generator.random(9, np.float32)

    def plain(a, taps):
        n, m = a.shape[0] - len(taps) + 1, a.shape[1] - len(taps) + 1
        down, out = np.zeros((n, a.shape[1]), a.dtype), np.zeros((n, m), a.dtype)
        for i in range(n):
            for j in range(a.shape[1]):
                for k in range(len(taps)):
                    down[i, j] += taps[k] * a[i + k, j]
        for i in range(n):
            for j in range(m):
                for k in range(len(taps)):
                    out[i, j] += taps[k] * down[i, j + k]
        return out

    @tuned
    def peer(a, taps):
        n, m = a.shape[0] - len(taps) + 1, a.shape[1] - len(taps) + 1
        out = np.empty((n, m), a.dtype)
        for i in prange(n):
            down, row = np.zeros(a.shape[1], a.dtype), out[i]
            row[:] = 0
            for k in range(len(taps)):
                tap, source = taps[k], a[i + k]
                for j in range(len(down)):
                    down[j] += tap * source[j]
            for k in range(len(taps)):
                tap, source = taps[k], down[k:]
                for j in range(m):
                    row[j] += tap * source[j]
        return out


class Jacobi:
    """Poisson's equation, as loops that swap two grids."""

    def inputs(large):
        return image(2500 if large else 120, float), image(2500 if large else 120, float), 20 if large else 100

    def plain(start, source, steps):
        u, new = start.copy(), start.copy()
        for _ in range(steps):
            for i in range(1, u.shape[0] - 1):
                for j in range(1, u.shape[1] - 1):
                    new[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - source[i, j])
            u, new = new, u
        return u

    @tuned
    def peer(start, source, steps):
        u, new = start.copy(), start.copy()
        for _ in range(steps):
            for i in prange(len(u) - 2):
                p, q, r, s, out = u[i], u[i + 1], u[i + 2], source[i + 1], new[i + 1]
                for j in range(len(q) - 2):
                    out[j + 1] = 0.25 * (p[j + 1] + r[j + 1] + q[j] + q[j + 2] - s[j + 1])
            u, new = new, u
        return u


class Maxwell:
    """Yee's scheme in two dimensions."""

    def inputs(large):
        return image(3000 if large else 150), 20 if large else 100

    def plain(start, steps):
        e, hx, hy = start.copy(), np.zeros_like(start), np.zeros_like(start)
        for _ in range(steps):
            hx[:, :-1] -= 0.5 * (e[:, 1:] - e[:, :-1])
            hy[:-1] += 0.5 * (e[1:] - e[:-1])
            e[1:, 1:] += 0.5 * (hy[1:, 1:] - hy[:-1, 1:] - hx[1:, 1:] + hx[1:, :-1])
        return e

    @tuned
    def peer(start, steps):
        e, hx, hy, half = start.copy(), np.zeros_like(start), np.zeros_like(start), np.float32(0.5)
        n, m = e.shape
        for _ in range(steps):
            for i in prange(n):
                here, below, x, y = e[i], e[min(i + 1, n - 1)], hx[i], hy[i]
                for j in range(m - 1):
                    x[j] -= half * (here[j + 1] - here[j])
                for j in range(m):
                    y[j] += half * (below[j] - here[j])
            for i in prange(n - 1):
                here, x, y, above = e[i + 1], hx[i + 1], hy[i + 1], hy[i]
                for j in range(m - 1):
                    here[j + 1] += half * (y[j + 1] - above[j + 1] - x[j + 1] + x[j])
        return e


class Life:
    """Conway's game on a torus."""

    def inputs(large):
        return (image(5000 if large else 300) < 0.4).astype(np.uint8), 10

    def plain(cells, steps):
        for _ in range(steps):
            rows = cells + np.roll(cells, 1, 0) + np.roll(cells, -1, 0)
            around = rows + np.roll(rows, 1, 1) + np.roll(rows, -1, 1)
            cells = ((around == 3) | ((around == 4) & (cells == 1))).astype(np.uint8)
        return cells

    @tuned
    def peer(start, steps):
        cells, new = start.copy(), np.empty_like(start)
        n, m = cells.shape
        for _ in range(steps):
            for i in prange(n):
                p, q, r, out, rows = (
                    cells[(i + n - 1) % n],
                    cells[i],
                    cells[(i + 1) % n],
                    new[i],
                    np.empty(m + 2, np.uint8),
                )
                for j in range(m):
                    rows[j + 1] = p[j] + q[j] + r[j]
                rows[0], rows[m + 1] = rows[m], rows[1]
                for j in range(m):
                    around = np.uint8(rows[j] + rows[j + 1] + rows[j + 2])
                    out[j] = (around == 3) | ((around == 4) & (q[j] == 1))
            cells, new = new, cells
        return cells


class Recursive:
    """An exponential blur: down and up each column, then along each row."""

    def inputs(large):
        return (image(4000 if large else 250),)

    def plain(a):
        u = a.copy()
        for i in range(1, len(u)):
            u[i] += 0.3 * (u[i - 1] - u[i])
        for i in range(len(u) - 2, -1, -1):
            u[i] += 0.3 * (u[i + 1] - u[i])
        for j in range(1, u.shape[1]):
            u[:, j] += 0.3 * (u[:, j - 1] - u[:, j])
        return u

    @tuned
    def peer(a):
        u, (n, m), share = np.empty_like(a), a.shape, np.float32(0.3)
        for half in prange(2):
            v, source = u[:, half * m // 2 : (half + 1) * m // 2], a[:, half * m // 2 : (half + 1) * m // 2]
            v[0] = source[0]
            for i in range(1, n):
                for j in range(v.shape[1]):
                    v[i, j] = source[i, j] + share * (v[i - 1, j] - source[i, j])
            for i in range(n - 2, -1, -1):
                for j in range(v.shape[1]):
                    v[i, j] += share * (v[i + 1, j] - v[i, j])
        for block in prange((n + 7) // 8):
            v = u[8 * block : 8 * block + 8]
            for j in range(1, m):
                for i in range(len(v)):
                    v[i, j] += share * (v[i, j - 1] - v[i, j])
        return u


class Perceptron:
    """Two dense layers. The peer calls BLAS."""

    def inputs(large):
        shapes = (20_000 if large else 100, 96), (96, 200), (200, 40)
        return tuple(generator.standard_normal(shape, np.float32) for shape in shapes)

    def plain(x, first, second):
        return np.maximum(x @ first, 0) @ second

    @numba.njit(fastmath=True)
    def peer(x, first, second):
        hidden = x @ first
        for i in range(len(hidden)):
            for j in range(hidden.shape[1]):
                hidden[i, j] = max(hidden[i, j], np.float32(0))
        return hidden @ second


class Distances:
    """The squared distances between two sets of points."""

    def inputs(large):
        return tuple(generator.standard_normal((3000 if large else 150, 24)) for _ in range(2))

    def plain(a, b):
        return ((a[:, None] - b[None]) ** 2).sum(axis=2)

    @tuned
    def peer(a, b):
        out, columns = np.empty((len(a), len(b))), b.T.copy()
        for i in prange(len(a)):
            row = out[i]
            row[:] = 0
            for k in range(a.shape[1]):
                x, column = a[i, k], columns[k]
                for j in range(len(row)):
                    row[j] += (x - column[j]) ** 2
        return out


def main(names):
    ratios = []
    print(f"{'milliseconds':18} {'Numba':>8} {'hotloop':>8}")
    for job in (Opening, Separable, Jacobi, Maxwell, Life, Recursive, Perceptron, Distances):
        kernel = hotloop.jit(job.plain)
        for large in (False, True) if job.__name__ in names or not names else ():
            arguments = job.inputs(large)
            got, want = kernel(*arguments), job.peer(*arguments)
            assert np.abs(got.astype(float) - want).max() <= 1e-4 * np.abs(want).max(), job.__name__
            runs = {"peer": lambda: job.peer(*arguments), "ours": lambda: kernel(*arguments)}  # noqa: B023
            warm_up(runs["ours"])
            times = medians(runs, seconds=0.6, rounds=3)
            ratios.append(times["peer"] / times["ours"])
            name = f"{job.__name__}/{'large' if large else 'small'}"
            print(f"{name:18} {times['peer'] * 1e3:8.3g} {times['ours'] * 1e3:8.3g} {ratios[-1]:6.2f}x", flush=True)
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main(sys.argv[1:])
