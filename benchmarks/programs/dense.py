"""Dense linear algebra, as loops and as slices."""

import numpy as np

from . import program


def dominant(rng, n):
    a = rng.uniform(-1, 1, (n, n))
    return a + a.T + 2 * n * np.eye(n)


@program(lambda rng, n, m: (np.tril(dominant(rng, n)), rng.standard_normal((n, m))), check=(9, 5), race=(400, 200))
def triangular_solve(lower, b):
    """Solve L L' X = B for many right-hand sides."""
    n = lower.shape[0]
    x = b.copy()
    for i in range(n):
        x[i] -= lower[i, :i] @ x[:i]
        x[i] /= lower[i, i]
    for i in range(n - 1, -1, -1):
        x[i] /= lower[i, i]
        x[:i] -= np.outer(lower[i, :i], x[i])
    return x


@program(lambda rng, n: (dominant(rng, n), rng.standard_normal(n)), check=(11,), race=(300,))
def ldl_solve(a, b):
    """Factor a symmetric matrix as L D L' and solve one system."""
    n = len(b)
    lower = np.eye(n)
    d = np.zeros(n)
    for j in range(n):
        total = a[j, j]
        for k in range(j):
            total -= lower[j, k] ** 2 * d[k]
        d[j] = total
        for i in range(j + 1, n):
            total = a[i, j]
            for k in range(j):
                total -= lower[i, k] * lower[j, k] * d[k]
            lower[i, j] = total / d[j]
    x = b.copy()
    for i in range(n):
        for k in range(i):
            x[i] -= lower[i, k] * x[k]
    x /= d
    for i in range(n - 1, -1, -1):
        for k in range(i + 1, n):
            x[i] -= lower[k, i] * x[k]
    return x


def update_inputs(rng, n, k):
    return 1.5, rng.standard_normal((n, k)), rng.standard_normal((n, k)), 0.8, dominant(rng, n)


@program(update_inputs, check=(10, 7), race=(220, 160))
def symmetric_rank_2k_update(alpha, a, b, beta, c):
    """C = alpha (A B' + B A') + beta C, computed on the lower triangle and mirrored."""
    n, depth = a.shape
    for i in range(n):
        for j in range(i + 1):
            c[i, j] *= beta
            for k in range(depth):
                c[i, j] += alpha * (a[i, k] * b[j, k] + b[i, k] * a[j, k])
            c[j, i] = c[i, j]


@program(lambda rng, n, m: (rng.normal(3, 2, (n, m)), rng.uniform(0.5, 2, n)), check=(30, 6), race=(1200, 120))
def weighted_correlation(samples, weights):
    """The covariance and correlation of the columns, a row of the upper triangle at a time."""
    m = samples.shape[1]
    w = weights / weights.sum()
    centred = samples - w @ samples
    covariance = np.zeros((m, m))
    for i in range(m):
        row = (w * centred[:, i]) @ centred[:, i:]
        covariance[i, i:] = row
        covariance[i:, i] = row
    covariance /= 1 - np.sum(w**2)
    deviation = np.sqrt(np.diag(covariance))
    return covariance, covariance / np.outer(deviation, deviation)


@program(lambda rng, n, m: (rng.standard_normal((n, m)),), check=(14, 6), race=(300, 120))
def modified_gram_schmidt(a):
    q = a.copy()
    m = q.shape[1]
    r = np.zeros((m, m))
    for k in range(m):
        r[k, k] = np.sqrt(np.sum(q[:, k] ** 2))
        q[:, k] /= r[k, k]
        for j in range(k + 1, m):
            r[k, j] = np.dot(q[:, k], q[:, j])
            q[:, j] -= r[k, j] * q[:, k]
    return q, r


@program(lambda rng, n: (rng.permutation(dominant(rng, n)),), check=(9,), race=(160,))
def gauss_jordan_inverse(a):
    n = len(a)
    work = np.hstack((a, np.eye(n)))
    for k in range(n):
        pivot = k + np.argmax(np.abs(work[k:, k]))
        if work[pivot, k] == 0:
            raise ValueError("the matrix is singular")
        if pivot != k:
            row = work[k].copy()
            work[k] = work[pivot]
            work[pivot] = row
        work[k] /= work[k, k]
        factors = work[:, k].copy()
        factors[k] = 0.0
        work -= factors[:, None] * work[k]
    return work[:, n:].copy()


@program(lambda rng, n, m: (dominant(rng, n), rng.standard_normal((n, m))), check=(9, 6), race=(160, 120))
def change_of_basis(operator, basis):
    """B' A B by the textbook's loops, as ported from Fortran."""
    n, m = basis.shape
    half = np.zeros((n, m))
    for i in range(n):
        for j in range(m):
            for k in range(n):
                half[i, j] += operator[i, k] * basis[k, j]
    result = np.empty((m, m))
    for j in range(m):
        for i in range(m):
            total = 0.0
            for k in range(n):
                total += basis[k, i] * half[k, j]
            result[i, j] = total
    return result
