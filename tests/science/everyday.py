import functools
import itertools
import math
from collections import namedtuple
from enum import Enum

import numpy as np
import scipy.constants
import scipy.sparse as sp
from scipy.linalg import eigh_tridiagonal
from scipy.sparse.linalg import spsolve

from science import program

Body = namedtuple("Body", "name mass position velocity")


class Boundary(Enum):
    PERIODIC = "periodic"
    WALL = "wall"


def counted(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        wrapper.calls += 1
        return function(*args, **kwargs)

    wrapper.calls = 0
    return wrapper


def rosenbrock(x):
    return sum(100.0 * (x[1:] - x[:-1] ** 2.0) ** 2.0 + (1 - x[:-1]) ** 2.0)


@program(lambda rng, s: (rosenbrock, rng.random(3), 40 * s))
def nelder_mead(f, x0, iterations):
    simplex = [x0] + [x0 + 0.1 * e for e in np.eye(len(x0))]
    for _ in range(iterations):
        simplex.sort(key=f)
        best, *_, worst = simplex
        centroid = sum(simplex[:-1]) / (len(simplex) - 1)
        reflected = 2 * centroid - worst
        if f(reflected) < f(best):
            simplex[-1] = min(reflected, 3 * centroid - 2 * worst, key=f)
        elif f(reflected) < f(simplex[-2]):
            simplex[-1] = reflected
        else:
            simplex = [(best + point) / 2 for point in simplex]
    return min(simplex, key=f)


@program(lambda rng, s: ([Body(f"b{k}", 1.0 + k, rng.random(3) * 9, rng.random(3)) for k in range(4)], 20 * s))
def planets(bodies, steps, dt=1e-3):
    for _ in range(steps):
        for a, b in itertools.combinations(bodies, 2):
            d = a.position - b.position
            magnitude = dt / np.dot(d, d) ** 1.5
            a.velocity[:] -= d * b.mass * magnitude
            b.velocity[:] += d * a.mass * magnitude
        for body in bodies:
            body.position[...] += dt * body.velocity
    return {body.name: 0.5 * body.mass * (body.velocity**2).sum() for body in bodies}


@program(lambda rng, s: (60 * s,))
def quantum_well(n, depth=5.0):
    x = np.linspace(-5e-9, 5e-9, n)
    hopping = scipy.constants.hbar**2 / (2 * scipy.constants.m_e * (x[1] - x[0]) ** 2) / scipy.constants.e
    V = np.piecewise(x, [abs(x) < 1e-9, abs(x) >= 1e-9], [-depth, 0.0])
    energies, states = eigh_tridiagonal(2 * hopping + V, -hopping * np.ones(n - 1), select="i", select_range=(0, 2))
    density = np.abs(states[:, 0]) ** 2
    return energies, density / np.trapezoid(density, x)


@program(lambda rng, s: (rng.random(50 * s), Boundary.WALL, 10))
def crank_nicolson(u, boundary, steps, r=0.4):
    n = u.size
    D = sp.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(n, n), format="lil")
    if boundary == Boundary.PERIODIC:
        D[0, -1] = D[-1, 0] = 1
    elif boundary is not Boundary.WALL:
        raise NotImplementedError(boundary.name)
    left, right = (sp.identity(n) - r / 2 * D).tocsc(), (sp.identity(n) + r / 2 * D).tocsr()
    for _ in range(steps):
        u = spsolve(left, right @ u)
    return u


@program(lambda rng, s: (rng.random((40 * s, 2)),))
def convex_hull(points):
    pts = sorted(map(tuple, points))

    def cross(o, a, b):
        return (a[0] - o[0]) * (b[1] - o[1]) - (a[1] - o[1]) * (b[0] - o[0])

    def half(sequence):
        chain = []
        for p in sequence:
            while len(chain) >= 2 and cross(chain[-2], chain[-1], p) <= 0:
                chain.pop()
            chain.append(p)
        return chain[:-1]

    hull = half(pts) + half(reversed(pts))
    area = abs(sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in zip(hull, hull[1:] + hull[:1], strict=True))) / 2
    return np.array(hull), area


@program(lambda rng, s: (0.0, 2.0 * s))
def romberg(a, b, f=lambda x: math.exp(-x * x), tol=1e-10):
    R = [[0.5 * (b - a) * (f(a) + f(b))]]
    for n in itertools.count(1):
        h = (b - a) / 2**n
        R.append([None] * (n + 1))
        R[n][0] = 0.5 * R[n - 1][0] + h * math.fsum(f(a + (2 * k - 1) * h) for k in range(1, 2 ** (n - 1) + 1))
        for m in range(1, n + 1):
            R[n][m] = R[n][m - 1] + (R[n][m - 1] - R[n - 1][m - 1]) / (4**m - 1)
        if abs(R[n][n] - R[n - 1][n - 1]) < tol:
            return R[n][n], n


@program(lambda rng, s: (rng.random((80 * s, 2)), 0.15))
def cell_lists(xy, cutoff):
    cells = {}
    for index, (x, y) in enumerate(xy):
        cells.setdefault((int(x // cutoff), int(y // cutoff)), []).append(index)
    pairs = 0
    for (cx, cy), members in cells.items():
        for dx, dy in itertools.product((-1, 0, 1), repeat=2):
            for j in cells.get((cx + dx, cy + dy), ()):
                pairs += sum(1 for i in members if i < j and math.dist(xy[i], xy[j]) < cutoff)
    return pairs


@program(lambda rng, s: (np.where(rng.random((48 * s, 5)) < 0.1, np.nan, rng.normal(15, 5, (48 * s, 5))),))
def monthly_anomalies(temperature):
    filled = temperature.copy()
    t = np.arange(len(filled))
    for column in filled.T:
        missing = np.isnan(column)
        column[missing] = np.interp(t[missing], t[~missing], column[~missing])
    climatology = np.nanmean(temperature.reshape(-1, 12, temperature.shape[1]), axis=0)
    anomalies = filled - np.tile(climatology, (len(filled) // 12, 1))
    trend, _ = np.polyfit(t, anomalies.mean(axis=1), 1)
    return dict(trend=round(trend * 120, 4), extremes=np.argwhere(abs(anomalies) > 2 * anomalies.std()))  # noqa: C408


@program(lambda rng, s: (4 + s,))
def quantum_fourier_state(qubits):
    state = np.zeros((2,) * 3 + (2 ** (qubits - 3),), dtype=np.complex128)
    state.flat[5] = 1
    H = np.array([[1, 1], [1, -1]]) / np.sqrt(2)
    for q in range(3):
        state = np.moveaxis(np.tensordot(H, state, axes=(1, q)), 0, q)
        for k in range(q + 1, 3):
            index = [slice(None)] * state.ndim
            index[q] = index[k] = 1
            state[tuple(index)] *= np.exp(2j * np.pi / 2 ** (k - q + 1))
    return state.ravel()


@program(lambda rng, s: (rng.random((12 * s, 12 * s)) < 0.4, 8))
def game_of_life(board, generations):
    seen = {}
    for generation in range(generations):
        key = board.tobytes()
        if key in seen:
            return board, generation - seen[key]
        seen[key] = generation
        neighbours = sum(np.roll(np.roll(board, i, 0), j, 1) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
        board = (neighbours == 3) | (board & (neighbours == 2))
    return board, None


@program(lambda rng, s: (200 * s, 12345))
def xorshift_samples(n, seed):
    state = np.uint64(seed)
    out = np.empty(n)
    with np.errstate(over="ignore"):
        for i in range(n):
            state ^= state >> np.uint64(12)
            state ^= state << np.uint64(25)
            state ^= state >> np.uint64(27)
            out[i] = int(state * np.uint64(0x2545F4914F6CDD1D) >> np.uint64(11)) / (1 << 53)
    return out


@program(lambda rng, s: (np.array([1.0, 0.0]), 3.0 * s))
def adaptive_oscillator(y0, t_end, rtol=1e-5):
    @counted
    def rhs(t, y, mu=1.5):
        x, v = y
        return np.array([v, mu * (1 - x**2) * v - x])

    t, y, h = 0, y0, 0.1
    ts, ys = [t], [y]
    while t < t_end:
        h = min(h, t_end - t)
        k1 = rhs(t, y)
        k2 = rhs(t + h, y + h * k1)
        error = np.linalg.norm(h / 2 * (k2 - k1), ord=np.inf)
        if error <= rtol * 100:
            t, y = t + h, y + h / 2 * (k1 + k2)
            ts.append(t)
            ys.append(y)
        h *= float(np.clip(0.9 * (rtol * 100 / error) ** 0.5, 0.2, 5))
    return np.array(ts), np.array(ys).T, rhs.calls


@counted
def potential(x):
    return x**4 - x**2


@program(lambda rng, s: (-0.2, 2.0, 30 * s))
def golden_section(a, b, iterations):
    before = potential.calls
    ratio = (5**0.5 - 1) / 2
    for _ in range(iterations):
        c, d = b - ratio * (b - a), a + ratio * (b - a)
        a, b = (a, d) if potential(c) < potential(d) else (c, b)
        if math.isclose(a, b, rel_tol=1e-5):
            break
    return (a + b) / 2, potential.calls - before
