"""Fluid and weather solvers."""

import math

import numpy as np

from . import port_of, program


def mixing_inputs(rng, n, levels):
    return rng.standard_normal((n + 4, n + 4, levels)), rng.uniform(0.01, 0.03, (n, n, levels))


@program(mixing_inputs, check=(5, 3), race=(110, 60))
def horizontal_diffusion(field, coefficient):
    """Fourth-order diffusion on each model level, with fluxes limited to run downhill."""
    laplacian = 4 * field[1:-1, 1:-1] - (field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2])
    east = laplacian[1:, 1:-1] - laplacian[:-1, 1:-1]
    east = np.where(east * (field[2:-1, 2:-2] - field[1:-2, 2:-2]) > 0, 0.0, east)
    north = laplacian[1:-1, 1:] - laplacian[1:-1, :-1]
    north = np.where(north * (field[2:-2, 2:-1] - field[2:-2, 1:-2]) > 0, 0.0, north)
    return field[2:-2, 2:-2] - coefficient * (east[1:] - east[:-1] + north[:, 1:] - north[:, :-1])


def weno_face(a, b, c, d, e):
    rough_0 = 13 / 12 * (a - 2 * b + c) ** 2 + (a - 4 * b + 3 * c) ** 2 / 4
    rough_1 = 13 / 12 * (b - 2 * c + d) ** 2 + (b - d) ** 2 / 4
    rough_2 = 13 / 12 * (c - 2 * d + e) ** 2 + (3 * c - 4 * d + e) ** 2 / 4
    w0, w1, w2 = 0.1 / (1e-6 + rough_0) ** 2, 0.6 / (1e-6 + rough_1) ** 2, 0.3 / (1e-6 + rough_2) ** 2
    blend = w0 * (2 * a - 7 * b + 11 * c) + w1 * (-b + 5 * c + 2 * d) + w2 * (2 * c + 5 * d - e)
    return blend / (6 * (w0 + w1 + w2))


def burgers_tendency(u, dx):
    speed = np.abs(u).max()
    right, left = (u * u / 2 + speed * u) / 2, (u * u / 2 - speed * u) / 2
    flux = weno_face(np.roll(right, 2), np.roll(right, 1), right, np.roll(right, -1), np.roll(right, -2))
    flux += weno_face(np.roll(left, -3), np.roll(left, -2), np.roll(left, -1), left, np.roll(left, 1))
    return (np.roll(flux, 1) - flux) / dx


def wave(rng, n, steps):
    x = np.arange(n) / n
    return np.sin(2 * np.pi * x) + 0.3 * np.cos(6 * np.pi * x + rng.random()), 1 / n, 0.3 / n, steps


@program(wave, check=(21, 2), race=(4000, 20))
def weno_burgers(u, dx, dt, steps):
    """Fifth order in space and third in time, on a ring."""
    for _ in range(steps):
        first = u + dt * burgers_tendency(u, dx)
        second = 0.75 * u + 0.25 * (first + dt * burgers_tendency(first, dx))
        u = u / 3 + 2 / 3 * (second + dt * burgers_tendency(second, dx))
    return u


def winds(rng, n, steps):
    y, x = np.mgrid[:n, : 2 * n] * (2 * np.pi / n)
    return rng.random((n, 2 * n)), 3 * np.sin(y) + np.cos(x), 2 * np.sin(x) * np.cos(y), 0.7, steps


@program(winds, check=(6, 2), race=(160, 8))
def semi_lagrangian_tracer(tracer, u, v, dt, steps):
    """Follow the wind back from each point and interpolate. Longitude wraps, and latitude stops at the poles."""
    rows, columns = tracer.shape
    old, new = tracer.copy(), np.empty_like(tracer)
    for _ in range(steps):
        for j in range(rows):
            for i in range(columns):
                x = i - dt * u[j, i]
                y = min(max(j - dt * v[j, i], 0.0), rows - 1.001)
                west, south = math.floor(x), int(y)
                s, t = x - west, y - south
                east = (west + 1) % columns
                west %= columns
                below = (1 - s) * old[south, west] + s * old[south, east]
                above = (1 - s) * old[south + 1, west] + s * old[south + 1, east]
                new[j, i] = (1 - t) * below + t * above
        old, new = new, old
    return old


def clouds(rng, columns, levels):
    shape = columns, levels
    height = np.linspace(0, 8000, levels)
    temperature = 295 - 0.0065 * height + rng.normal(0, 1, shape)
    vapour = 0.016 * np.exp(-height / 2500) * rng.uniform(0.7, 1.3, shape)
    cloud, rain = (np.maximum(rng.normal(0, 1e-3, shape), 0) for _ in range(2))
    return temperature, vapour, cloud, rain, 1e5 * np.exp(-height / 8000), 250.0, 10.0


@program(clouds, check=(5, 6), race=(2500, 40))
def warm_rain(temperature, vapour, cloud, rain, pressure, dz, dt):
    """Kessler's microphysics, from the top of each column down. Returns the rain that reaches the ground."""
    columns, levels = temperature.shape
    surface = np.zeros(columns)
    for i in range(columns):
        falling = 0.0
        for k in range(levels - 1, -1, -1):
            density = pressure[k] / (287.0 * temperature[i, k])
            rain[i, k] += falling * dt / (density * dz)
            falling = 0.0
            if rain[i, k] > 1e-9:
                speed = 36.34 * (1e-3 * density * rain[i, k]) ** 0.1364 * math.sqrt(1.2 / density)
                falling = density * rain[i, k] * min(speed, dz / dt)
                rain[i, k] -= falling * dt / (density * dz)
            collected = 1e-3 * max(cloud[i, k] - 1e-3, 0.0) + 2.2 * cloud[i, k] * max(rain[i, k], 0.0) ** 0.875
            collected = min(collected * dt, cloud[i, k])
            cloud[i, k] -= collected
            rain[i, k] += collected
            t = temperature[i, k]
            saturated = 380.0 / pressure[k] * math.exp(17.27 * (t - 273.0) / (t - 36.0))
            condensed = (vapour[i, k] - saturated) / (1 + saturated * 4093 * 2.5e6 / 1004 / (t - 36.0) ** 2)
            condensed = max(condensed, -cloud[i, k])
            vapour[i, k] -= condensed
            cloud[i, k] += condensed
            temperature[i, k] += 2.5e6 / 1004 * condensed
        surface[i] = falling * dt
    return surface


def reagents(rng, n, steps):
    v = 0.25 * (rng.random((n, n)) < 0.2)
    return 1 - 2 * v, v, 0.035, 0.06, steps


def ring_laplacian(a):
    return np.roll(a, 1, axis=0) + np.roll(a, -1, axis=0) + np.roll(a, 1, axis=1) + np.roll(a, -1, axis=1) - 4 * a


@program(reagents, check=(7, 3), race=(200, 50))
def gray_scott(u, v, feed, kill, steps):
    """Two chemicals react and diffuse on a torus."""
    for _ in range(steps):
        reaction = u * v * v
        u += 0.16 * ring_laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * ring_laplacian(v) + reaction - (feed + kill) * v
    return v.mean()


def looped_laplacian(a):
    rows, columns = a.shape
    result = np.empty_like(a)
    for i in range(rows):
        south = i + 1 if i + 1 < rows else 0
        for j in range(columns):
            east = j + 1 if j + 1 < columns else 0
            result[i, j] = a[i - 1, j] + a[south, j] + a[i, j - 1] + a[i, east] - 4 * a[i, j]
    return result


@port_of(gray_scott)
def gray_scott_without_roll(u, v, feed, kill, steps):
    for _ in range(steps):
        reaction = u * v * v
        u += 0.16 * looped_laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * looped_laplacian(v) + reaction - (feed + kill) * v
    return v.mean()
