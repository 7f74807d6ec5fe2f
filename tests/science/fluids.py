from dataclasses import dataclass

import numpy as np
from numpy.fft import fftfreq, irfft2, rfft2, rfftfreq

from science import program

G = 9.81
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
VELOCITIES = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
OPPOSITE = [0, 3, 4, 1, 2, 7, 8, 5, 6]


@program(lambda rng, s: (21 * s, 10))
def lid_driven_cavity(n, nt, nit=20, rho=1, nu=0.1, dt=0.00001):
    dx = dy = 2 / (n - 1)
    u, v, p = (np.zeros((n, n)) for _ in range(3))

    def ddx(f):
        return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * dx)

    def ddy(f):
        return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * dy)

    def laplacian(f):
        return np.diff(f[1:-1], 2, axis=1) / dx**2 + np.diff(f[:, 1:-1], 2, axis=0) / dy**2

    inner = (slice(1, -1),) * 2
    for _ in range(nt):
        b = rho * ((ddx(u) + ddy(v)) / dt - ddx(u) ** 2 - 2 * ddy(u) * ddx(v) - ddy(v) ** 2)
        for _ in range(nit):
            p[inner] = (p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1] - b * dx**2) / 4
            p[:, -1], p[:, 0] = p[:, -2], p[:, 1]
            p[0, :], p[-1, :] = p[1, :], 0
        un, vn = u.copy(), v.copy()
        u[inner] += dt * (nu * laplacian(un) - un[inner] * ddx(un) - vn[inner] * ddy(un) - ddx(p) / rho)
        v[inner] += dt * (nu * laplacian(vn) - un[inner] * ddx(vn) - vn[inner] * ddy(vn) - ddy(p) / rho)
        u[-1, :] = 1
    return u, v, p


@program(lambda rng, s: (30 * s, 12 * s, 15))
def lattice_boltzmann(nx, ny, steps, tau=0.6):
    X, Y = np.meshgrid(range(nx), range(ny))
    cylinder = (X - nx / 4) ** 2 + (Y - ny / 2) ** 2 < (ny / 4) ** 2
    f = np.ones((ny, nx, 9)) * WEIGHTS
    f[:, :, 1] *= 1.5
    cxs, cys = np.array(VELOCITIES).T
    for _ in range(steps):
        for i, (cx, cy) in enumerate(VELOCITIES):
            f[:, :, i] = np.roll(f[:, :, i], (cy, cx), axis=(0, 1))
        bounced = f[cylinder, :][:, OPPOSITE]
        rho = np.sum(f, 2)
        ux, uy = np.sum(f * cxs, 2) / rho, np.sum(f * cys, 2) / rho
        feq = np.zeros(f.shape)
        for i, cx, cy, w in zip(range(9), cxs, cys, WEIGHTS, strict=True):
            cu = cx * ux + cy * uy
            feq[..., i] = rho * w * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2))
        f += -(1.0 / tau) * (f - feq)
        f[cylinder, :] = bounced
    return f


def _minmod(a, b):
    return 0.5 * (np.sign(a) + np.sign(b)) * np.minimum(np.abs(a), np.abs(b))


@program(lambda rng, s: (100 * s, 0.05))
def sod_shock_tube(n, t_end, gamma=1.4, cfl=0.4):
    x, dx = np.linspace(0, 1, n, retstep=True)
    U = np.array([np.where(x < 0.5, 1.0, 0.125), np.zeros(n), np.where(x < 0.5, 1.0, 0.1) / (gamma - 1)])

    def flux(U):
        rho, m, E = U
        u = m / rho
        p = (gamma - 1) * (E - 0.5 * rho * u**2)
        return np.stack([m, m * u + p, (E + p) * u]), abs(u) + np.sqrt(gamma * p / rho)

    t = 0
    while t < t_end:
        W = np.pad(U, ((0, 0), (2, 2)), mode="edge")
        slope = _minmod(W[:, 1:-1] - W[:, :-2], W[:, 2:] - W[:, 1:-1])
        left, right = (W[:, 1:-1] + slope / 2)[:, :-1], (W[:, 1:-1] - slope / 2)[:, 1:]
        (FL, aL), (FR, aR) = flux(left), flux(right)
        a = np.maximum(aL, aR)
        dt = min(cfl * dx / a.max(), t_end - t)
        U = U - dt / dx * np.diff(0.5 * (FL + FR) - 0.5 * a * (right - left), axis=1)
        t += dt
    return U


@dataclass
class Basin:
    depth: float = 100.0
    coriolis: float = 1e-4
    dx: float = 1e4

    @property
    def dt(self):
        return 0.2 * self.dx / np.sqrt(G * self.depth)


@program(lambda rng, s: (rng.standard_normal((16 * s, 20 * s)), Basin(), 20))
def shallow_water(eta, basin, steps, every=5):
    u, v = np.zeros_like(eta), np.zeros_like(eta)
    snapshots = {}
    for step in range(1, steps + 1):
        u[:, :-1] += basin.dt * (basin.coriolis * v[:, :-1] - G * np.diff(eta, axis=1) / basin.dx)
        v[:-1] -= basin.dt * (basin.coriolis * u[:-1] + G * np.diff(eta, axis=0) / basin.dx)
        eta = eta - basin.dt * basin.depth * (np.diff(u, axis=1, prepend=0) + np.diff(v, axis=0, prepend=0)) / basin.dx
        if not np.all(np.isfinite(eta)):
            raise FloatingPointError("blew up at step %d" % step)  # noqa: UP031
        if step % every == 0:
            snapshots[step] = eta.copy()
    return snapshots


@program(lambda rng, s: (rng.standard_normal((16 * s, 16 * s)), 5))
def spectral_vorticity(omega, steps, nu=1e-3, dt=1e-3):
    n = omega.shape[0]
    kx, ky = np.meshgrid(fftfreq(n, 1 / n), rfftfreq(n, 1 / n), indexing="ij")
    k2 = kx**2 + ky**2
    inverse = np.divide(1.0, k2, out=np.zeros_like(k2), where=k2 != 0)
    dealias = (np.abs(kx) < n / 3) & (np.abs(ky) < n / 3)
    w = rfft2(omega)
    for _ in range(steps):
        u, v, wx, wy = map(irfft2, (1j * ky * w * inverse, -1j * kx * w * inverse, 1j * kx * w, 1j * ky * w))
        w = (w - dt * dealias * rfft2(u * wx + v * wy)) * np.exp(-nu * k2 * dt)
    return irfft2(w, s=omega.shape)


def _v_cycle(u, f, h):
    for _ in range(2):
        u[1:-1] = (u[1:-1] + (u[:-2] + u[2:] + h * h * f[1:-1])) / 3
    if len(u) <= 3:
        return u
    r = np.zeros_like(u)
    r[1:-1] = f[1:-1] + (u[:-2] - 2 * u[1:-1] + u[2:]) / h**2
    e = _v_cycle(np.zeros(len(u) // 2 + 1), r[::2], 2 * h)
    u += np.interp(np.arange(len(u)), np.arange(0, len(u), 2), e)
    return u


@program(lambda rng, s: (rng.standard_normal(64 * s + 1),))
def multigrid(f):
    u = np.zeros_like(f)
    for _ in range(5):
        u = _v_cycle(u, f, 1 / (f.size - 1))
    return u


def _runge_kutta(f, y, t, dt, *args):
    k1 = f(t, y, *args)
    k2 = f(t + dt / 2, y + dt / 2 * k1, *args)
    k3 = f(t + dt / 2, y + dt / 2 * k2, *args)
    k4 = f(t + dt, y + dt * k3, *args)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


@program(lambda rng, s: (8 + rng.standard_normal((10 * s, 40)), 20))
def weather_ensemble(members, steps, forcing=8):
    def tendency(t, x, F):
        return (np.roll(x, -1, -1) - np.roll(x, 2, -1)) * np.roll(x, 1, -1) - x + F

    spread = np.empty(steps)
    for k, t in enumerate(np.arange(steps) * 0.01):
        members = _runge_kutta(tendency, members, t, 0.01, forcing)
        spread[k] = members.std(axis=0, ddof=1).mean()
    return members, spread
