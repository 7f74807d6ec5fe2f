"""Dynamic programming."""

import numpy as np

from . import program


def road_map(rng, n):
    distance = np.where(rng.random((n, n)) < 0.3, rng.uniform(1, 10, (n, n)), np.inf)
    np.fill_diagonal(distance, 0)
    return (distance,)


@program(road_map, check=(9,), race=(200,))
def all_shortest_paths(distance):
    """Floyd and Warshall's method. Returns the diameter."""
    for k in range(len(distance)):
        distance[:] = np.minimum(distance, distance[:, k : k + 1] + distance[k : k + 1, :])
    return np.where(np.isfinite(distance), distance, 0.0).max()


def proteins(rng, n, m):
    scores = rng.integers(-4, 2, (20, 20))
    scores = (scores + scores.T) // 2 + 7 * np.eye(20, dtype=np.int64)
    return rng.integers(0, 20, n, np.uint8), rng.integers(0, 20, m, np.uint8), scores, 5, 1


@program(proteins, check=(13, 17), race=(900, 1000))
def local_alignment(first, second, scores, gap_open, gap_extend):
    """Smith and Waterman's best score and its place, with affine gaps."""
    n, m = len(first), len(second)
    h = np.zeros((n + 1, m + 1), np.int32)
    e = np.zeros((n + 1, m + 1), np.int32)
    f = np.zeros((n + 1, m + 1), np.int32)
    best, best_i, best_j = 0, 0, 0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            e[i, j] = max(e[i, j - 1] - gap_extend, h[i, j - 1] - gap_open)
            f[i, j] = max(f[i - 1, j] - gap_extend, h[i - 1, j] - gap_open)
            h[i, j] = max(0, h[i - 1, j - 1] + scores[first[i - 1], second[j - 1]], e[i, j], f[i, j])
            if h[i, j] > best:
                best, best_i, best_j = int(h[i, j]), i, j
    return best, best_i, best_j


@program(lambda rng, n: (rng.integers(0, 4, n), 3), check=(18,), race=(300,))
def rna_folding(bases, shortest_loop):
    """Nussinov's table of the most base pairs that each stretch can form."""
    n = len(bases)
    pairs = np.zeros((n, n), np.int64)
    for span in range(shortest_loop + 1, n):
        for i in range(n - span):
            j = i + span
            best = max(pairs[i + 1, j], pairs[i, j - 1])
            if bases[i] + bases[j] == 3:
                best = max(best, pairs[i + 1, j - 1] + 1)
            for k in range(i + 1, j):
                best = max(best, pairs[i, k] + pairs[k + 1, j])
            pairs[i, j] = best
    return pairs


@program(lambda rng, n, seams: (rng.random((n, n + 4)), seams), check=(8, 2), race=(320, 10))
def seam_carving(image, seams):
    """Narrow an image by removing its dullest paths from top to bottom."""
    image = image.copy()
    height, width = image.shape
    for _ in range(seams):
        view = image[:, :width]
        energy = np.zeros((height, width))
        energy[:, 1:] += np.abs(view[:, 1:] - view[:, :-1])
        energy[1:] += np.abs(view[1:] - view[:-1])
        cost = np.full((height, width + 2), np.inf)
        cost[0, 1:-1] = energy[0]
        for y in range(1, height):
            above = cost[y - 1]
            cost[y, 1:-1] = energy[y] + np.minimum(np.minimum(above[:-2], above[1:-1]), above[2:])
        x = np.argmin(cost[-1])
        for y in range(height - 1, -1, -1):
            x += np.argmin(cost[y, x - 1 : x + 2]) - 1
            image[y, x - 1 : width - 1] = image[y, x:width].copy()
        width -= 1
    return image[:, :width].copy()


def markov_model(rng, states, length):
    transition, emission = rng.dirichlet(np.ones(states), states), rng.dirichlet(np.ones(6), states)
    return transition, emission, rng.integers(0, 6, length)


@program(markov_model, check=(3, 12), race=(16, 5000))
def baum_welch_step(transition, emission, observed):
    """One re-estimate of a hidden Markov model, by the scaled forward and backward passes."""
    length, states = len(observed), len(transition)
    alpha = np.empty((length, states))
    beta = np.ones((length, states))
    scale = np.empty(length)
    belief = np.full(states, 1 / states)
    for t in range(length):
        belief = belief * emission[:, observed[t]]
        scale[t] = belief.sum()
        alpha[t] = belief / scale[t]
        belief = alpha[t] @ transition
    counts = np.zeros((states, states))
    for t in range(length - 2, -1, -1):
        ahead = emission[:, observed[t + 1]] * beta[t + 1] / scale[t + 1]
        beta[t] = transition @ ahead
        counts += np.outer(alpha[t], ahead) * transition
    return counts / counts.sum(axis=1)[:, None], alpha * beta, np.log(scale).sum()
