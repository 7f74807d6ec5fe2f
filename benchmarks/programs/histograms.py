"""Histograms."""

import math

import numpy as np

from . import program


@program(lambda rng, n, bins: (rng.uniform(0, 10, (n, 3)), 10.0, bins), check=(20, 6), race=(1100, 100))
def radial_distribution(positions, box, bins):
    """The pair correlation g(r) of a periodic box."""
    n = len(positions)
    width = box / 2 / bins
    counts = np.zeros(bins, np.int64)
    for i in range(n - 1):
        for j in range(i + 1, n):
            squared = 0.0
            for axis in range(3):
                d = positions[i, axis] - positions[j, axis]
                d -= box * round(d / box)
                squared += d * d
            shell = int(math.sqrt(squared) / width)
            if shell < bins:
                counts[shell] += 2
    radii = width * np.arange(bins + 1)
    volumes = 4 / 3 * np.pi * (radii[1:] ** 3 - radii[:-1] ** 3)
    return counts / (volumes * n * n / box**3)


def detector(rng, n):
    return rng.poisson(40, (n, n)).astype(np.float32), rng.random((n, n)) > 0.05, 0.47 * n, 0.52 * n


@program(detector, check=(12,), race=(800,))
def azimuthal_profile(frame, valid, centre_x, centre_y):
    """The mean and the spread of the good pixels in each ring around the beam."""
    x = np.arange(frame.shape[1]) - centre_x
    y = np.arange(frame.shape[0]) - centre_y
    ring = np.sqrt(x[None, :] ** 2 + y[:, None] ** 2).astype(np.int64)
    good = valid.ravel()
    ring, signal = ring.ravel()[good], frame.ravel()[good].astype(np.float64)
    pixels = np.maximum(np.bincount(ring), 1)
    mean = np.bincount(ring, signal) / pixels
    return mean, np.sqrt(np.bincount(ring, (signal - mean[ring]) ** 2) / pixels)


@program(lambda rng, n: (rng.integers(0, 256, (n, n), np.uint8), 32), check=(10,), race=(600,))
def texture_features(image, levels):
    """Haralick's contrast, homogeneity and entropy, from grey-level co-occurrence in four directions."""
    height, width = image.shape
    offsets = ((0, 1), (1, 1), (1, 0), (1, -1))
    bucket = 256 // levels
    features = np.zeros((4, 3))
    for direction, (dy, dx) in enumerate(offsets):
        counts = np.zeros((levels, levels), np.int64)
        for y in range(height - dy):
            for x in range(max(0, -dx), min(width, width - dx)):
                counts[image[y, x] // bucket, image[y + dy, x + dx] // bucket] += 1
        total = counts.sum()
        for a in range(levels):
            for b in range(levels):
                p = counts[a, b] / total
                if p > 0:
                    features[direction, 0] += p * (a - b) ** 2
                    features[direction, 1] += p / (1 + abs(a - b))
                    features[direction, 2] -= p * math.log2(p)
    return features
