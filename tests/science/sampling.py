import math
import random

import numpy as np

from science import program


@program(lambda rng, s: (10 * s, 0.4, 3, 1))
def ising_metropolis(L, beta, sweeps, seed):
    rng = np.random.default_rng(seed)
    spins = rng.choice([-1, 1], size=(L, L))
    magnetization = []
    for _ in range(sweeps):
        for _ in range(L * L):
            i, j = rng.integers(L), rng.integers(L)
            field = spins[(i + 1) % L, j] + spins[i - 1, j] + spins[i, (j + 1) % L] + spins[i, j - 1]
            dE = 2 * spins[i, j] * field
            if dE <= 0 or rng.random() < math.exp(-beta * dE):
                spins[i, j] *= -1
        magnetization.append(abs(spins.mean()))
    return spins, np.mean(magnetization)


@program(lambda rng, s: (200 * s, 0.3, 0.1))
def gillespie_epidemic(population, beta, gamma):
    random.seed(4)
    S, I, R = population - 5, 5, 0  # noqa: E741
    t, history = 0.0, [(0.0, S, I, R)]
    while I > 0:
        infection, recovery = beta * S * I / population, gamma * I
        t += random.expovariate(infection + recovery)
        if random.random() < infection / (infection + recovery):
            S, I = S - 1, I + 1  # noqa: E741
        else:
            I, R = I - 1, R + 1  # noqa: E741
        history.append((t, S, I, R))
    times, *counts = zip(*history, strict=True)
    return times[-1], max(counts[1]), np.array(history)


@program(lambda rng, s: (rng.normal(3, 2, 50), 300 * s))
def metropolis_hastings(data, n_samples, step=0.3):
    np.random.seed(0)

    def log_posterior(theta):
        mu, sigma = theta
        if sigma <= 0:
            return -np.inf
        return -len(data) * np.log(sigma) - 0.5 * np.sum(((data - mu) / sigma) ** 2)

    chain = np.zeros((n_samples, 2))
    current = np.array([0.0, 1.0])
    logp, accepted = log_posterior(current), 0
    for i in range(n_samples):
        proposal = current + step * np.random.randn(2)
        logp_new = log_posterior(proposal)
        if np.log(np.random.rand()) < logp_new - logp:
            current, logp = proposal, logp_new
            accepted += 1
        chain[i] = current
    return np.percentile(chain[n_samples // 5 :], [16, 50, 84], axis=0), accepted / n_samples


@program(lambda rng, s: (500 * s, 10))
def american_put(paths, steps, S0=36.0, K=40.0, r=0.06, sigma=0.2, T=1.0):
    rng = np.random.Generator(np.random.PCG64(11))
    dt = T / steps
    z = rng.standard_normal((steps, paths))
    S = S0 * np.exp(np.cumsum((r - sigma**2 / 2) * dt + sigma * dt**0.5 * z, axis=0))
    value = np.maximum(K - S[-1], 0)
    for t in range(steps - 2, -1, -1):
        value *= np.exp(-r * dt)
        itm = S[t] < K
        if itm.any():
            continuation = np.polyval(np.polyfit(S[t, itm], value[itm], deg=2), S[t, itm])
            value[itm] = np.where(K - S[t, itm] > continuation, K - S[t, itm], value[itm])
    return value.mean() * np.exp(-r * dt), value.std() / np.sqrt(paths)


@program(
    lambda rng, s: (rng.random((20 * s, 3)) * 0.1 + np.indices((20 * s, 1, 1)).reshape(3, -1).T * 1.1, 22.0 * s, 10)
)
def molecular_dynamics(positions, box, steps, dt=0.002):
    def forces(r):
        F, energy = np.zeros_like(r), 0.0
        for i in range(len(r) - 1):
            d = r[i] - r[i + 1 :]
            d -= box * np.round(d / box)
            r2 = (d * d).sum(axis=1)
            close = r2 < 2.5**2
            inv6 = 1 / r2[close] ** 3
            f = (48 * inv6 * (inv6 - 0.5) / r2[close])[:, None] * d[close]
            F[i] += f.sum(0)
            F[i + 1 :][close] -= f
            energy += np.sum(4 * inv6 * (inv6 - 1))
        return F, energy

    v = np.zeros(positions.shape)
    F, _ = forces(positions)
    log = {"kinetic": [], "potential": []}
    for _ in range(steps):
        v += 0.5 * dt * F
        positions = (positions + dt * v) % box
        F, potential = forces(positions)
        v += 0.5 * dt * F
        log["kinetic"].append(0.5 * np.sum(v**2))
        log["potential"].append(potential)
    return positions, log


@program(lambda rng, s: (rng.standard_normal((150 * s, 2)) + rng.integers(0, 3, (150 * s, 1)) * 4, 3))
def k_means(X, k, max_iter=100):
    rng = np.random.RandomState(0)
    centers = X[rng.choice(len(X), k, replace=False)]
    labels = None
    for _ in range(max_iter):
        distances = np.linalg.norm(X[:, None, :] - centers[None], axis=-1)
        new_labels = distances.argmin(1)
        if labels is not None and np.array_equal(labels, new_labels):
            break
        labels = new_labels
        centers = np.array([X[labels == j].mean(axis=0) for j in range(k)])
    return centers, labels
