import math

import numpy as np

from science import positive_definite, program


@program(lambda rng, s: (rng.standard_normal((20 * s, 20 * s)),))
def lu_with_pivoting(A):
    n = A.shape[0]
    U = A.astype(float)
    L = np.eye(n)
    perm = list(range(n))
    for k in range(n - 1):
        p = k + int(np.argmax(np.abs(U[k:, k])))
        if U[p, k] == 0:
            raise np.linalg.LinAlgError(f"singular at column {k}")
        if p != k:
            U[[k, p], :] = U[[p, k], :]
            L[[k, p], :k] = L[[p, k], :k]
            perm[k], perm[p] = perm[p], perm[k]
        L[k + 1 :, k] = U[k + 1 :, k] / U[k, k]
        U[k + 1 :, k:] -= np.outer(L[k + 1 :, k], U[k, k:])
    return perm, L, np.triu(U)


@program(lambda rng, s: (positive_definite(rng, 20 * s),))
def cholesky_banachiewicz(A):
    n = len(A)
    L = np.zeros_like(A)
    for i in range(n):
        for j in range(i + 1):
            s = sum(L[i][k] * L[j][k] for k in range(j))
            L[i][j] = math.sqrt(A[i][i] - s) if i == j else (A[i][j] - s) / L[j][j]
    return L


@program(lambda rng, s: (rng.standard_normal((24 * s, 10 * s)),))
def householder_qr(A):
    m, n = A.shape
    Q, R = np.identity(m), A.copy()
    for j in range(min(m - 1, n)):
        v = R[j:, j].copy()
        v[0] += np.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        R[j:, j:] -= 2.0 * v[:, np.newaxis] @ (v[np.newaxis, :] @ R[j:, j:])
        Q[:, j:] -= 2.0 * np.outer(Q[:, j:].dot(v), v)
    return Q, R


@program(lambda rng, s: (positive_definite(rng, 30 * s), rng.standard_normal(30 * s)))
def conjugate_gradient(A, b, x0=None, tol=1e-9, maxiter=None, verbose=False):
    x = np.zeros_like(b) if x0 is None else x0.copy()
    maxiter = maxiter or 10 * len(b)
    r = b - A @ x
    p = r.copy()
    rs_old = r @ r
    residuals = [np.sqrt(rs_old)]
    for it in range(maxiter):
        Ap = A @ p
        alpha = rs_old / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        rs_new = r @ r
        residuals.append(np.sqrt(rs_new))
        if verbose:
            print(f"iter {it:3d}: residual {residuals[-1]:.3e}")
        if residuals[-1] < tol:
            break
        p = r + (rs_new / rs_old) * p
        rs_old = rs_new
    else:
        raise RuntimeError("CG did not converge")
    return x, {"iterations": it + 1, "residuals": np.array(residuals)}


@program(lambda rng, s: (positive_definite(rng, 8 * s),))
def jacobi_eigenvalues(S, sweeps=30):
    a = np.array(S, dtype=np.float64)
    n = a.shape[0]
    for _ in range(sweeps):
        off = np.sqrt(np.sum(np.tril(a, -1) ** 2))
        if off < 1e-12:
            break
        for p in range(n - 1):
            for q in range(p + 1, n):
                if abs(a[p, q]) < 1e-15:
                    continue
                theta = 0.5 * math.atan2(2 * a[p, q], a[q, q] - a[p, p])
                c, s = math.cos(theta), math.sin(theta)
                G = np.array([[c, s], [-s, c]])
                a[:, [p, q]] = a[:, [p, q]] @ G
                a[[p, q], :] = G.T @ a[[p, q], :]
    return np.sort(np.diag(a))


@program(lambda rng, s: (rng.standard_normal((60 * s, 2)).cumsum(0), 0.1))
def kalman_filter(measurements, dt):
    F = np.block([[np.eye(2), dt * np.eye(2)], [np.zeros((2, 2)), np.eye(2)]])
    H = np.hstack([np.eye(2), np.zeros((2, 2))])
    Q, R = 0.01 * np.eye(4), np.diag([0.5, 0.5])
    x, P = np.zeros(4), np.eye(4) * 100
    states, loglik = [], 0
    for z in measurements:
        x = F @ x
        P = F @ P @ F.T + Q
        y = z - H @ x
        S = H @ P @ H.T + R
        K = P @ H.T @ np.linalg.inv(S)
        x = x + K @ y
        P = (np.eye(4) - K @ H) @ P
        loglik -= 0.5 * (y @ np.linalg.solve(S, y) + np.log(np.linalg.det(2 * np.pi * S)))
        states.append(x)
    return np.vstack(states), loglik


@program(lambda rng, s: (positive_definite(rng, 30 * s), rng.standard_normal(30 * s), 8))
def arnoldi(A, b, m):
    V = [b / np.linalg.norm(b)]
    H = np.zeros((m + 1, m))
    for j in range(m):
        w = A.dot(V[j])
        for i, v in enumerate(V):
            H[i, j] = np.vdot(v, w)
            w = w - H[i, j] * v
        H[j + 1, j] = np.linalg.norm(w)
        V.append(w / H[j + 1, j])
    return np.column_stack(V), H


@program(lambda rng, s: (12 * s,))
def finite_element_bar(n_elements, E=210e9, area=1e-4):
    nodes = np.linspace(0, 1, n_elements + 1) ** 1.5
    elements = [(i, i + 1) for i in range(n_elements)]
    K = np.zeros((len(nodes),) * 2)
    for a, b in elements:
        k = E * area / (nodes[b] - nodes[a]) * np.array([[1, -1], [-1, 1]])
        K[np.ix_([a, b], [a, b])] += k
    f = np.zeros(len(nodes))
    f[-1] = 1e3
    free = np.setdiff1d(np.arange(len(nodes)), [0])
    u = np.zeros(len(nodes))
    u[free] = np.linalg.solve(K[free][:, free], f[free])
    return u
