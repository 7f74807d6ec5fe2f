"""Sparse matrices and graphs."""

import numpy as np

from . import port_of, program


def edges(rng, n, degree):
    """The two ends of each edge of a random undirected graph, in both directions, sorted."""
    a, b = rng.integers(0, n, (2, n * degree // 2))
    a, b = a[a != b], b[a != b]
    return np.divmod(np.unique(np.concatenate([a * n + b, b * n + a])), n)


def adjacency(rng, n, degree):
    tails, heads = edges(rng, n, degree)
    return np.searchsorted(tails, np.arange(n + 1)).astype(np.int32), heads.astype(np.int32)


@program(lambda rng, n, degree, roots: (*adjacency(rng, n, degree), roots), check=(14, 3, 4), race=(3000, 8, 30))
def betweenness(starts, neighbours, roots):
    """Brandes's centrality, from breadth-first searches out of the first few nodes."""
    n = len(starts) - 1
    centrality = np.zeros(n)
    queue = np.empty(n, np.int64)
    for root in range(roots):
        depth = np.full(n, -1)
        paths = np.zeros(n)
        depth[root], paths[root], queue[0] = 0, 1.0, root
        head, tail = 0, 1
        while head < tail:
            node = queue[head]
            head += 1
            for other in neighbours[starts[node] : starts[node + 1]]:
                if depth[other] < 0:
                    depth[other] = depth[node] + 1
                    queue[tail] = other
                    tail += 1
                if depth[other] == depth[node] + 1:
                    paths[other] += paths[node]
        share = np.zeros(n)
        for position in range(tail - 1, 0, -1):
            node = queue[position]
            for other in neighbours[starts[node] : starts[node + 1]]:
                if depth[other] == depth[node] - 1:
                    share[other] += paths[other] / paths[node] * (1 + share[node])
            centrality[node] += share[node]
    return centrality


def sparse_matrix(rng, n, degree):
    starts, columns = adjacency(rng, n, degree)
    return starts, columns, rng.standard_normal(len(columns))


@program(sparse_matrix, check=(12, 3), race=(6000, 10))
def sparse_square(starts, columns, values):
    """Gustavson's product of a CSR matrix with itself: count each row, then fill it."""
    n = len(starts) - 1
    seen = np.full(n, -1)
    new_starts = np.zeros(n + 1, np.int64)
    for i in range(n):
        count = 0
        for p in range(starts[i], starts[i + 1]):
            k = columns[p]
            for q in range(starts[k], starts[k + 1]):
                if seen[columns[q]] != i:
                    seen[columns[q]] = i
                    count += 1
        new_starts[i + 1] = new_starts[i] + count
    new_columns = np.empty(new_starts[n], np.int32)
    new_values = np.zeros(new_starts[n])
    slot = np.full(n, -1)
    for i in range(n):
        end = new_starts[i]
        for p in range(starts[i], starts[i + 1]):
            k = columns[p]
            for q in range(starts[k], starts[k + 1]):
                j = columns[q]
                if slot[j] < new_starts[i]:
                    slot[j] = end
                    new_columns[end] = j
                    end += 1
                new_values[slot[j]] += values[p] * values[q]
    return new_starts, new_columns, new_values


@program(adjacency, check=(12, 6), race=(2500, 16))
def clustering_coefficients(starts, neighbours):
    """Count the triangles at each node by merging sorted lists of neighbours."""
    n = len(starts) - 1
    result = np.zeros(n)
    for node in range(n):
        links = 0
        for p in range(starts[node], starts[node + 1]):
            other = neighbours[p]
            a, b = starts[node], starts[other]
            while a < starts[node + 1] and b < starts[other + 1]:
                if neighbours[a] < neighbours[b]:
                    a += 1
                elif neighbours[a] > neighbours[b]:
                    b += 1
                else:
                    links += 1
                    a += 1
                    b += 1
        degree = starts[node + 1] - starts[node]
        if degree > 1:
            result[node] = links / (degree * (degree - 1))
    return result


def weighted_edges(rng, n, degree):
    tails, heads = edges(rng, n, degree)
    return tails, heads, rng.uniform(1, 10, len(tails)), n


@program(weighted_edges, check=(13, 4), race=(20000, 8))
def bellman_ford(tails, heads, lengths, n):
    distance = np.full(n, np.inf)
    distance[0] = 0.0
    for _ in range(n):
        relaxed = distance.copy()
        np.minimum.at(relaxed, heads, distance[tails] + lengths)
        if np.array_equal(relaxed, distance):
            break
        distance = relaxed
    return distance


@port_of(bellman_ford)
def bellman_ford_without_at(tails, heads, lengths, n):
    distance = np.full(n, np.inf)
    distance[0] = 0.0
    for _ in range(n):
        relaxed = distance.copy()
        for e in range(len(tails)):
            relaxed[heads[e]] = min(relaxed[heads[e]], distance[tails[e]] + lengths[e])
        if np.array_equal(relaxed, distance):
            break
        distance = relaxed
    return distance


def network(rng, n, degree, steps):
    tails, heads, conductance, _ = weighted_edges(rng, n, degree)
    return tails, heads, conductance, rng.standard_normal(n), steps


@program(network, check=(13, 4, 3), race=(10000, 8, 25))
def resistor_network(tails, heads, conductance, injected, steps):
    """Voltages on a leaky network, by damped Jacobi steps on its list of edges, and the power lost."""
    n = len(injected)
    diagonal = 1.0 + np.bincount(tails, weights=conductance, minlength=n)
    voltage = np.zeros(n)
    for _ in range(steps):
        current = conductance * (voltage[tails] - voltage[heads])
        residual = injected - voltage - np.bincount(tails, weights=current, minlength=n)
        voltage += 0.8 * residual / diagonal
    return voltage, 0.5 * np.sum(conductance * (voltage[tails] - voltage[heads]) ** 2)
