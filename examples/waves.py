"""Plasma waves for rays.py: dispersion relations, and the damping of a wave that obeys one.

A relation takes the wave vector k, the frequency w = omega / c (both in 1/m), and the plasma at one point.
It gives a number that is zero for a wave. All its derivatives are automatic.
"""

import numpy as np
from scipy.special import wofz
from tokamak import CHARGE, ELECTRON_MASS, EPSILON_0, ION_MASS, LIGHT

REST_ENERGY = ELECTRON_MASS * LIGHT**2 / CHARGE


def indices(k, w, field):
    """Return the squares of the refractive index along the field and across it."""
    total, strength = k @ k / w**2, field @ field
    along = (k @ field) ** 2 / (strength * w**2) if strength > 0 else total
    return along, total - along


def plasma_ratio(w, density, mass=ELECTRON_MASS):
    """X, the square of the plasma frequency over the wave's."""
    return CHARGE**2 / (EPSILON_0 * mass * LIGHT**2) * density / w**2


def cyclotron_ratio(w, field, mass=ELECTRON_MASS):
    """Y, the cyclotron frequency over the wave's."""
    return CHARGE / (mass * LIGHT) * np.sqrt(field @ field) / w


def o_mode(k, w, field, density, temperature):
    return 1 - plasma_ratio(w, density) - indices(k, w, field)[1]


def bohm_gross(k, w, field, density, temperature):
    return w**2 * (plasma_ratio(w, density) + 3 * indices(k, w, field)[0] * temperature / REST_ENERGY - 1)


def cold_plasma(k, w, field, density, temperature):
    along, across = indices(k, w, field)
    S, D, P = 1.0, 0.0, 1.0
    for sign, mass in (-1, ELECTRON_MASS), (1, ION_MASS):
        X, Y = plasma_ratio(w, density, mass), sign * cyclotron_ratio(w, field, mass)
        S, D, P = S - X / (1 - Y**2), D + X * Y / (1 - Y**2), P - X
    rest = S - along - across
    return ((S - along) * rest - D**2) * (P - across) - rest * along * across


def damping(k, w, field, density, temperature):
    """Return the share of its power that a weakly damped wave gives to the electrons, for each metre of c * time.

    They are Maxwellian, with Landau damping and the first two cyclotron harmonics, each to lowest order in the
    Larmor radius. Vectors are in the basis (left-handed, right-handed, along the field).
    """
    if density <= 0 or temperature < 1:
        return 0.0
    along, across = np.maximum(indices(k, w, field), 0)
    X, Y, heat = plasma_ratio(w, density), cyclotron_ratio(w, field), temperature / REST_ENERGY
    larmor = np.sqrt(across * heat) / np.maximum(Y, 1e-9)
    # Adding `heat` stands in for the relativistic width of a resonance, which is left when the Doppler width vanishes.
    sharpness = 1 / np.sqrt(2 * heat * (along + heat))

    def resonance(harmonic, right, parallel):
        zeta = (1 - harmonic * Y) * sharpness
        Z = 1j * np.sqrt(np.pi) * wofz(zeta)
        mixed, last = right * parallel * (1 + zeta * Z), parallel**2 * zeta * (1 + zeta * Z)
        return X * sharpness * np.array([[0, 0, 0], [0, right**2 * Z, mixed], [0, mixed, last]])

    response = np.diag([-X / (1 + Y), 0, 0]) + resonance(0, 0, np.sqrt(2)) + resonance(1, 1, larmor)
    n = np.sqrt(np.array([across / 2, across / 2, along]))
    rows = (1 - n @ n) * np.eye(3) + np.outer(n, n) + response
    # The wave's electric field is the vector that `rows` takes nearest to zero, and so that its adjugate favours.
    adjugate = np.array([np.cross(rows[1], rows[2]), np.cross(rows[2], rows[0]), np.cross(rows[0], rows[1])])
    E = adjugate @ (adjugate @ (adjugate @ np.array([1, 1j, 1])))
    heating = np.vdot(E, (response + resonance(2, larmor, larmor**2 / 2)).imag @ E).real
    # That of the electric and magnetic fields, and of the electrons' motion.
    energy = (1 + n @ n) * squared(E) - squared(n @ E) + squared(response @ E) / X
    return 2 * w * heating / energy if energy > 0 else 0.0


def squared(z):
    return np.sum(z.real**2 + z.imag**2)
