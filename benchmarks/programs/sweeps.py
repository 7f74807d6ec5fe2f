"""Sweeps in which each point needs the one before."""

import math

import numpy as np

from . import program


def poisson_inputs(rng, n, sweeps):
    return np.zeros((n, n)), rng.standard_normal((n, n)), 1 / (n - 1), 1.7, sweeps


@program(poisson_inputs, check=(9, 4), race=(250, 16))
def successive_over_relaxation(u, source, h, omega, sweeps):
    rows, columns = u.shape
    change = 0.0
    for _ in range(sweeps):
        change = 0.0
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                target = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - h * h * source[i, j])
                step = omega * (target - u[i, j])
                u[i, j] += step
                change = max(change, abs(step))
        if change < 1e-12:
            break
    return change


def implicit_lines(rhs, r):
    """Solve (1 + 2r) x[i] - r (x[i-1] + x[i+1]) = rhs[i] down every column at once."""
    n = rhs.shape[0]
    upper = np.empty(n)
    x = np.empty(rhs.shape)
    upper[0] = -r / (1 + 2 * r)
    x[0] = rhs[0] / (1 + 2 * r)
    for i in range(1, n):
        pivot = 1 + 2 * r + r * upper[i - 1]
        upper[i] = -r / pivot
        x[i] = (rhs[i] + r * x[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[i] -= upper[i] * x[i + 1]
    return x


@program(lambda rng, n, steps: (np.pad(rng.random((n, n + 2)), 1), 0.8, steps), check=(7, 2), race=(256, 10))
def alternating_direction_heat(u, r, steps):
    """Peaceman and Rachford's scheme, with cold walls."""
    for _ in range(steps):
        rhs = u[1:-1, 1:-1] + r * (u[1:-1, 2:] - 2 * u[1:-1, 1:-1] + u[1:-1, :-2])
        u[1:-1, 1:-1] = implicit_lines(rhs, r)
        rhs = u[1:-1, 1:-1] + r * (u[2:, 1:-1] - 2 * u[1:-1, 1:-1] + u[:-2, 1:-1])
        u[1:-1, 1:-1] = implicit_lines(rhs.T, r).T
    return u.sum()


@program(lambda rng, n: (rng.uniform(0.5, 1.5, (n, n + 3)), n // 3, n // 2, 0.1), check=(8,), race=(220,))
def travel_times(slowness, source_row, source_column, h):
    """Solve the eikonal equation by fast sweeping, from each corner in turn."""
    rows, columns = slowness.shape
    time = np.full((rows + 2, columns + 2), 1e9)
    time[source_row + 1, source_column + 1] = 0.0
    for sweep in range(8):
        first_i, last_i, step_i = (1, rows + 1, 1) if sweep % 2 == 0 else (rows, 0, -1)
        first_j, last_j, step_j = (1, columns + 1, 1) if sweep % 4 < 2 else (columns, 0, -1)
        for i in range(first_i, last_i, step_i):
            for j in range(first_j, last_j, step_j):
                a = min(time[i - 1, j], time[i + 1, j])
                b = min(time[i, j - 1], time[i, j + 1])
                cost = slowness[i - 1, j - 1] * h
                if abs(a - b) >= cost:
                    arrival = min(a, b) + cost
                else:
                    arrival = (a + b + math.sqrt(2 * cost * cost - (a - b) ** 2)) / 2
                if arrival < time[i, j]:
                    time[i, j] = arrival
    return time[1:-1, 1:-1].copy()


@program(lambda rng, n: (rng.integers(0, 256, (n, n + 5), np.uint8),), check=(9,), race=(700,))
def error_diffusion(image):
    """Dither to black and white with Floyd and Steinberg's weights."""
    height, width = image.shape
    work = image.astype(np.float64)
    result = np.zeros((height, width), np.uint8)
    for y in range(height):
        for x in range(width):
            level = 255 if work[y, x] > 127.5 else 0
            result[y, x] = level
            error = work[y, x] - level
            if x + 1 < width:
                work[y, x + 1] += error * 7 / 16
            if y + 1 < height:
                if x > 0:
                    work[y + 1, x - 1] += error * 3 / 16
                work[y + 1, x] += error * 5 / 16
                if x + 1 < width:
                    work[y + 1, x + 1] += error / 16
    return result


def atmosphere(rng, columns, levels):
    shape = columns, levels
    return rng.uniform(0.01, 0.3, shape), rng.uniform(210, 300, shape), rng.uniform(270, 310, columns), 0.95


@program(atmosphere, check=(7, 5), race=(4000, 60))
def longwave_heating(optical_depth, temperature, surface_temperature, emissivity):
    """Grey two-stream fluxes in each column, down and then up, and their convergence."""
    sigma = 5.670374e-8
    columns, levels = temperature.shape
    transmission = np.exp(-1.66 * optical_depth)
    emission = sigma * temperature**4 * (1 - transmission)
    down = np.zeros((columns, levels + 1))
    up = np.zeros((columns, levels + 1))
    for k in range(levels):
        down[:, k + 1] = down[:, k] * transmission[:, k] + emission[:, k]
    up[:, -1] = emissivity * sigma * surface_temperature**4 + (1 - emissivity) * down[:, -1]
    for k in range(levels - 1, -1, -1):
        up[:, k] = up[:, k + 1] * transmission[:, k] + emission[:, k]
    net = up - down
    return net[:, 1:] - net[:, :-1], up[:, 0].mean()
