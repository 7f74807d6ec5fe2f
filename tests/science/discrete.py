import heapq
import math
from collections import Counter

import numpy as np

from science import program

CRC_TABLE = []
for byte in range(256):
    for _ in range(8):
        byte = (byte >> 1) ^ 0xEDB88320 if byte & 1 else byte >> 1
    CRC_TABLE.append(byte)


def dna(rng, n):
    return "".join(rng.choice(list("ACGT"), n))


@program(lambda rng, s: (dna(rng, 40 * s), dna(rng, 35 * s)))
def needleman_wunsch(seq1, seq2, match=1, mismatch=-1, gap=-2):
    n, m = len(seq1), len(seq2)
    score = np.zeros((n + 1, m + 1), dtype=int)
    score[:, 0] = gap * np.arange(n + 1)
    score[0, :] = gap * np.arange(m + 1)
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            diagonal = score[i - 1, j - 1] + (match if seq1[i - 1] == seq2[j - 1] else mismatch)
            score[i, j] = max(diagonal, score[i - 1, j] + gap, score[i, j - 1] + gap)
    top, bottom = "", ""
    i, j = n, m
    while i > 0 or j > 0:
        if i > 0 and score[i, j] == score[i - 1, j] + gap:
            top, bottom, i = seq1[i - 1] + top, "-" + bottom, i - 1
        elif j > 0 and score[i, j] == score[i, j - 1] + gap:
            top, bottom, j = "-" + top, seq2[j - 1] + bottom, j - 1
        else:
            top, bottom, i, j = seq1[i - 1] + top, seq2[j - 1] + bottom, i - 1, j - 1
    return score[n, m], top, bottom


@program(lambda rng, s: (rng.integers(1, 20, 25 * s).tolist(), rng.integers(1, 99, 25 * s).tolist(), 80 * s))
def knapsack(weights, values, capacity):
    n = len(weights)
    dp = [[0] * (capacity + 1) for _ in range(n + 1)]
    for i in range(1, n + 1):
        for w in range(capacity + 1):
            dp[i][w] = dp[i - 1][w]
            if weights[i - 1] <= w:
                dp[i][w] = max(dp[i][w], dp[i - 1][w - weights[i - 1]] + values[i - 1])
    chosen, w = [], capacity
    for i in reversed(range(1, n + 1)):
        if dp[i][w] != dp[i - 1][w]:
            chosen.append(i - 1)
            w -= weights[i - 1]
    return dp[n][capacity], chosen[::-1]


@program(lambda rng, s: (rng.integers(0, 4, 80 * s), rng.dirichlet(np.ones(5), 5), rng.dirichlet(np.ones(4), 5)))
def viterbi(observations, transition, emission):
    T, K = len(observations), transition.shape[0]
    with np.errstate(divide="ignore"):
        logA, logB = np.log(transition), np.log(emission)
    delta = np.full((T, K), -np.inf)
    psi = np.zeros((T, K), dtype=np.int32)
    delta[0] = -np.log(K) + logB[:, observations[0]]
    for t in range(1, T):
        candidates = delta[t - 1][:, None] + logA
        psi[t] = candidates.argmax(axis=0)
        delta[t] = candidates.max(axis=0) + logB[:, observations[t]]
    path = [int(delta[-1].argmax())]
    for t in range(T - 1, 0, -1):
        path.insert(0, psi[t, path[0]])
    return np.asarray(path), delta[-1].max()


@program(lambda rng, s: (rng.standard_normal(30 * s), rng.standard_normal(33 * s)))
def dynamic_time_warping(s, t, window=None):
    n, m = len(s), len(t)
    w = max(window or max(n, m), abs(n - m))
    cost = np.ones((n + 1, m + 1)) * float("inf")
    cost[0, 0] = 0
    for i in range(1, n + 1):
        for j in range(max(1, i - w), min(m, i + w) + 1):
            cost[i, j] = abs(s[i - 1] - t[j - 1]) + np.min([cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1]])
    return cost[-1, -1]


@program(lambda rng, s: (rng.bytes(500 * s),))
def checksums(data):
    crc, a, b, fnv = 0xFFFFFFFF, 1, 0, 0x811C9DC5
    for byte in data:
        crc = CRC_TABLE[(crc ^ byte) & 0xFF] ^ (crc >> 8)
        a = (a + byte) % 65521
        b = (b + a) % 65521
        fnv = ((fnv ^ byte) * 0x01000193) & 0xFFFFFFFF
    return f"{crc ^ 0xFFFFFFFF:08x}", (b << 16) | a, fnv


@program(lambda rng, s: (rng.random((12 * s, 15 * s)), (0, 0)))
def dijkstra_on_a_grid(cost, start):
    rows, cols = cost.shape
    dist = np.full(cost.shape, math.inf)
    dist[start] = 0
    queue, visited = [(0, start)], set()
    while queue:
        d, (r, c) = heapq.heappop(queue)
        if (r, c) in visited:
            continue
        visited.add((r, c))
        for dr, dc in [(-1, 0), (1, 0), (0, -1), (0, 1)]:
            nr, nc = r + dr, c + dc
            if 0 <= nr < rows and 0 <= nc < cols and d + cost[nr, nc] < dist[nr, nc]:
                dist[nr, nc] = d + cost[nr, nc]
                heapq.heappush(queue, (dist[nr, nc], (nr, nc)))
    return dist


@program(lambda rng, s: (rng.random((15 * s, 15 * s)) < 0.55,))
def percolation_clusters(grid):
    parent = list(range(grid.size))

    def find(i):
        if parent[i] != i:
            parent[i] = find(parent[i])
        return parent[i]

    n = grid.shape[1]
    for i, j in zip(*np.nonzero(grid), strict=True):
        for a, b in ((i - 1, j), (i, j - 1)):
            if a >= 0 and b >= 0 and grid[a, b]:
                parent[find(i * n + j)] = find(a * n + b)
    sizes = Counter(find(k) for k in np.flatnonzero(grid))
    return len(sizes), sorted(sizes.values(), reverse=True)[:3]


@program(lambda rng, s: (2000 * s,))
def prime_gaps(limit):
    is_prime = [True] * (limit + 1)
    is_prime[0] = is_prime[1] = False
    for p in range(2, int(limit**0.5) + 1):
        if is_prime[p]:
            for multiple in range(p * p, limit + 1, p):
                is_prime[multiple] = False
    primes = [i for i, flag in enumerate(is_prime) if flag]
    return len(primes), np.bincount(np.diff(primes))
