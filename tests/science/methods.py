import logging
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, legendre
from scipy import ndimage, optimize, spatial, special, stats

from science import positive_definite, program

log = logging.getLogger(__name__)


class Fit(NamedTuple):
    parameters: np.ndarray
    cost: float
    converged: bool


def decay(t, amplitude, rate, offset):
    return amplitude * np.exp(-rate * t) + offset


@program(lambda rng, s: (decay, t := np.linspace(0, 4, 50 * s), decay(t, 2, 1.3, 0.5) + 0.01 * rng.random(len(t))))
def levenberg_marquardt(model, t, y, guess=(1, 1, 0), damping=1e-2):
    p = np.asarray(guess, dtype=float)
    cost = np.sum((y - model(t, *p)) ** 2)
    for iteration in range(6):
        r = y - model(t, *p)
        J = np.column_stack([(model(t, *(p + 1e-3 * e)) - model(t, *(p - 1e-3 * e))) / 2e-3 for e in np.eye(p.size)])
        A = J.T @ J
        try:
            step = np.linalg.solve(A + damping * np.diag(np.diag(A)), J.T @ r)
        except np.linalg.LinAlgError:
            return Fit(p, cost, False)
        trial = np.sum((y - model(t, *(p + step))) ** 2)
        log.debug("iteration %d: cost %g", iteration, trial)
        if trial < cost:
            p, cost, damping = p + step, trial, damping / 3
        else:
            damping *= 2
    return Fit(p, cost, converged=bool(cost < 1))


@program(lambda rng, s: (rng.random((4 * s, 6 * s)) + 0.1, rng.random(4 * s) + 1, rng.random(6 * s)))
def simplex_method(A, b, c):
    m, n = A.shape
    tableau = np.r_[np.c_[A, np.eye(m), b], [np.r_[-c, np.zeros(m + 1)]]]
    basis = list(range(n, n + m))
    while (tableau[-1, :-1] < -1e-12).any():
        column = tableau[-1, :-1].argmin()
        ratios = [row[-1] / row[column] if row[column] > 1e-12 else float("inf") for row in tableau[:-1]]
        pivot = ratios.index(min(ratios))
        tableau[pivot] /= tableau[pivot, column]
        for i in set(range(m + 1)) - {pivot}:
            tableau[i] -= tableau[i, column] * tableau[pivot]
        basis[pivot] = int(column)
    return tableau[-1, -1], {j: tableau[i, -1] for i, j in enumerate(basis) if j < n}


@program(lambda rng, s: (np.r_[rng.normal(-2, 1, 60 * s), rng.normal(3, 0.5, 40 * s)], 2))
def gaussian_mixture(x, k, iterations=10):
    weights, means, sigmas = np.ones(k) / k, np.quantile(x, np.linspace(0.2, 0.8, k)), np.repeat(x.std(), k)
    for _ in range(iterations):
        resp = np.stack([w * stats.norm.pdf(x, m, s) for w, m, s in zip(weights, means, sigmas, strict=True)], axis=1)
        resp /= resp.sum(axis=1, keepdims=True)
        counts = resp.sum(axis=0)
        weights, means = counts / len(x), resp.T @ x / counts
        sigmas = np.sqrt(np.einsum("nk,nk->k", resp, np.subtract.outer(x, means) ** 2) / counts)
    return weights, means, sigmas


@program(lambda rng, s: (8 * s,))
def spectral_collocation(N):
    x = np.cos(np.pi * np.arange(N + 1) / N)
    c = np.hstack([2, np.ones(N - 1), 2]) * (-1) ** np.arange(N + 1)
    X = np.tile(x, (N + 1, 1)).T
    D = np.outer(c, 1 / c) / (X - X.T + np.eye(N + 1))
    D -= np.diag(D.sum(axis=1))
    u = np.linalg.solve(np.linalg.matrix_power(D, 2)[1:N, 1:N], np.exp(4 * x[1:N]))
    coefficients = chebyshev.chebfit(x, np.concatenate(([0], u, [0])), N)
    nodes, weights = legendre.leggauss(N)
    return weights @ chebyshev.chebval(nodes, coefficients)


@dataclass
class Cell:
    centre: complex
    size: float
    mass: float = 0.0
    moment: complex = 0j
    children: list = field(default_factory=list)

    def insert(self, z, m):
        if self.mass and not self.children:
            self.children = [
                Cell(self.centre + self.size / 4 * d, self.size / 2) for d in (-1 - 1j, 1 - 1j, -1 + 1j, 1 + 1j)
            ]
            self.child_of(self.moment / self.mass).insert(self.moment / self.mass, self.mass)
        if self.children:
            self.child_of(z).insert(z, m)
        self.mass += m
        self.moment += m * z

    def child_of(self, z):
        return self.children[(z.real > self.centre.real) + 2 * (z.imag > self.centre.imag)]

    def potential(self, z, theta=0.5):
        if not self.mass:
            return 0
        distance = abs(z - self.moment / self.mass)
        if self.children and self.size > theta * distance:
            return sum(child.potential(z) for child in self.children)
        return -self.mass / distance if distance > 1e-9 else 0


@program(lambda rng, s: (rng.random((30 * s, 2)),))
def tree_code(xy):
    root = Cell(0.5 + 0.5j, 1.0)
    points = [complex(x, y) for x, y in xy]
    for z in points:
        root.insert(z, 1.0)
    return np.array([root.potential(z) for z in points], dtype=float)


@program(lambda rng, s: (rng.random((20 * s, 20 * s)),))
def count_blobs(image, sigma=1.0):
    smooth = ndimage.gaussian_filter(image, sigma)
    labels, count = ndimage.label(smooth > smooth.mean() + 0.5 * smooth.std())
    blobs = []
    for label in range(1, count + 1):
        ys, xs = np.where(labels == label)
        if len(xs) >= 3:
            blobs.append({"area": len(xs), "centre": (ys.mean(), xs.mean()), "peak": image[ys, xs].max()})
    return sorted(blobs, key=lambda blob: -blob["peak"])


@program(lambda rng, s: (rng.random((15 * s, 2)),))
def two_opt_tour(cities):
    distance = spatial.distance.cdist(cities, cities)
    n, tour, left = len(cities), [0], set(range(1, len(cities)))
    while left:
        tour.append(min(left, key=lambda city: distance[tour[-1], city]))
        left.remove(tour[-1])
    improved = True
    while improved:
        improved = False
        for i in range(1, n - 1):
            for j in range(i + 1, n):
                a, b, c, d = tour[i - 1], tour[i], tour[j], tour[(j + 1) % n]
                if distance[a, c] + distance[b, d] < distance[a, b] + distance[c, d] - 1e-12:
                    tour[i : j + 1] = reversed(tour[i : j + 1])
                    improved = True
    return tour, distance[tour, np.roll(tour, -1)].sum()


@program(lambda rng, s: (np.linspace(0.05, 0.95, 5 * s),))
def equation_of_state(fractions):
    def pressure(volume, temperature):
        return 8 * temperature / (3 * volume - 1) - 3 / volume**2

    volumes = np.empty_like(fractions)
    for i, x in enumerate(fractions):
        volumes[i] = optimize.brentq(lambda v, p: pressure(v, 1.2) - p, 0.4, 200, args=(x,))
    entropy = -special.xlogy(fractions, fractions) - special.xlog1py(1 - fractions, -fractions)
    return volumes, entropy + math.lgamma(len(fractions) + 1)


@program(lambda rng, s: (positive_definite(rng, 6 * s) / (12 * s), 2))
def self_consistent_field(core, electrons, mixing=0.5):
    n = len(core)
    i, j, k, m = np.ogrid[:n, :n, :n, :n]
    repulsion = 0.1 / (1 + abs(i - k) + abs(j - m)) * (i == j) * (k == m)
    density, energies = np.zeros((n, n)), []
    while len(energies) < 2 or (abs(energies[-1] - energies[-2]) > 1e-6 and len(energies) < 50):
        fock = core + 2 * np.einsum("pqrs,rs->pq", repulsion, density) - np.einsum("prqs,rs->pq", repulsion, density)
        _, orbitals = np.linalg.eigh(fock)
        occupied = orbitals[:, :electrons]
        density = (1 - mixing) * density + mixing * occupied @ occupied.conj().T
        energies += [np.trace(density @ (core + fock))]
    return energies[-1], len(energies)


@program(lambda rng, s: (rng.integers(0, 6, 200 * s).astype(np.uint8),))
def run_lengths_and_entropy(symbols):
    runs, start = [], 0
    for position in range(1, len(symbols) + 1):
        if position == len(symbols) or symbols[position] != symbols[start]:
            runs.append([int(symbols[start]), position - start])
            start = position
    values, counts = np.unique(symbols, return_counts=True)
    probabilities = dict(zip(values.tolist(), counts / counts.sum(), strict=True))
    bits = -sum(p * math.log2(p) for p in probabilities.values())
    decoded = np.repeat(*np.array(runs).T)
    return max(length for _, length in runs), bits, (decoded == symbols).all()


@program(lambda rng, s: (rng.random((6 * s, 6 * s, 6 * s)).astype(np.float32), 4))
def maxwell_leapfrog(permittivity, steps, courant=0.5):
    fields = {name: np.zeros_like(permittivity) for name in ("Ex", "Ey", "Ez", "Hx", "Hy", "Hz")}

    def difference(name, axis, shift):
        return shift * (fields[name] - np.roll(fields[name], shift, axis))

    for step in range(steps):
        for target, source, shift, scale in (("H", "E", -1, -courant), ("E", "H", 1, courant / (1 + permittivity))):
            for axis, (a, b, c) in enumerate(["xyz", "yzx", "zxy"]):
                curl = difference(source + c, (axis + 1) % 3, shift) - difference(source + b, (axis + 2) % 3, shift)
                fields[target + a] += scale * curl
        fields["Ez"][tuple(n // 2 for n in permittivity.shape)] += np.sin(0.3 * step)
    return sum(np.square(value).sum() for value in fields.values())
