"""Integer and bit work."""

import numpy as np

from . import program


@program(lambda rng, n: (rng.integers(0, 2**32, n, np.uint32),), check=(37,), race=(300000,))
def radix_sort(keys):
    """Sort by one byte at a time, the lowest first."""
    source, target = keys.copy(), np.empty_like(keys)
    for shift in range(0, 32, 8):
        offsets = np.zeros(257, np.int64)
        for key in source:
            offsets[((key >> shift) & 255) + 1] += 1
        for digit in range(256):
            offsets[digit + 1] += offsets[digit]
        for key in source:
            digit = (key >> shift) & 255
            target[offsets[digit]] = key
            offsets[digit] += 1
        source, target = target, source
    return source


def count_bits(word):
    word = word - ((word >> 1) & 0x55555555)
    word = (word & 0x33333333) + ((word >> 2) & 0x33333333)
    word = (word + (word >> 4)) & 0x0F0F0F0F
    return ((word * 0x01010101) & 0xFFFFFFFF) >> 24


def descriptors(rng, n, m):
    return rng.integers(0, 2**32, (n, 8), np.uint32), rng.integers(0, 2**32, (m, 8), np.uint32)


@program(descriptors, check=(5, 9), race=(400, 700))
def match_descriptors(queries, library):
    """The nearest 256-bit descriptor by Hamming distance, or -1 where the second best is nearly as good."""
    matches = np.full(len(queries), -1)
    for i in range(len(queries)):
        best, second, where = 257, 257, -1
        for j in range(len(library)):
            distance = 0
            for k in range(queries.shape[1]):
                distance += count_bits(int(queries[i, k] ^ library[j, k]))
            if distance < best:
                best, second, where = distance, best, j
            elif distance < second:
                second = distance
        if 100 * best < 98 * second:
            matches[i] = where
    return matches


def spread_bits(v):
    v = (v | (v << 16)) & 0x030000FF
    v = (v | (v << 8)) & 0x0300F00F
    v = (v | (v << 4)) & 0x030C30C3
    return (v | (v << 2)) & 0x09249249


@program(lambda rng, n: (rng.standard_normal((n, 3)), 4), check=(23,), race=(400000,))
def morton_cells(points, depth):
    """Each point's place on a Z-order curve, and how many cells of an octree are occupied at `depth`."""
    low, high = points.min(), points.max()
    grid = np.minimum((points - low) / (high - low) * 1024, 1023).astype(np.int64)
    codes = spread_bits(grid[:, 0]) | (spread_bits(grid[:, 1]) << 1) | (spread_bits(grid[:, 2]) << 2)
    occupied = np.zeros(8**depth, np.bool_)
    occupied[codes >> (30 - 3 * depth)] = True
    return codes, np.count_nonzero(occupied)


PRIME = 998244353


def modular_power(base, exponent):
    result = 1
    while exponent:
        if exponent & 1:
            result = result * base % PRIME
        base = base * base % PRIME
        exponent >>= 1
    return result


def modular_transform(a, generator):
    n = len(a)
    j = 0
    for i in range(1, n):
        bit = n >> 1
        while j & bit:
            j ^= bit
            bit >>= 1
        j ^= bit
        if i < j:
            a[i], a[j] = a[j], a[i]
    half = 1
    while half < n:
        root = modular_power(generator, (PRIME - 1) // (2 * half))
        for start in range(0, n, 2 * half):
            w = 1
            for k in range(start, start + half):
                u, v = a[k], a[k + half] * w % PRIME
                a[k], a[k + half] = (u + v) % PRIME, (u - v) % PRIME
                w = w * root % PRIME
        half *= 2


@program(lambda rng, n: (rng.integers(0, PRIME, n), rng.integers(0, PRIME, n)), check=(7,), race=(16000,))
def polynomial_product(p, q):
    """Multiply exactly modulo a prime, by the number-theoretic transform."""
    length = len(p) + len(q) - 1
    n = 1
    while n < length:
        n *= 2
    a, b = np.zeros(n, np.int64), np.zeros(n, np.int64)
    a[: len(p)], b[: len(q)] = p, q
    modular_transform(a, 3)
    modular_transform(b, 3)
    a = a * b % PRIME
    modular_transform(a, modular_power(3, PRIME - 2))
    return a[:length] * modular_power(n, PRIME - 2) % PRIME
