"""The kernels of `tuning.py`: those that fill the database, and ten that it has not seen.

The ten were chosen by kind, before any was timed: two image pipelines, two time loops, two contractions, two changes of
layout, a sweep and an ensemble. Each entry is a function with its arguments, of which a tuple is an array's shape and
type.
"""

import numpy as np

LENDERS, UNSEEN = {}, {}


def listed(table, *arguments, name=None):
    def add(function):
        table[name or function.__name__] = function, arguments
        return function

    return add


def inputs(arguments):
    generator = np.random.default_rng(0)
    return [generator.random(each[:-1], each[-1]) if isinstance(each, tuple) else each for each in arguments]


@listed(LENDERS, (1200, 1600, "f4"))
def box(u):
    across = u[:, :-2] + u[:, 1:-1] + u[:, 2:]
    return (across[:-2] + across[1:-1] + across[2:]) / 9


@listed(LENDERS, (900, 1400, "f4"))
def curvature(u):
    middle = u[1:-1, 1:-1]
    xx, yy = u[1:-1, 2:] - 2 * middle + u[1:-1, :-2], u[2:, 1:-1] - 2 * middle + u[:-2, 1:-1]
    xy = u[2:, 2:] - u[2:, :-2] - u[:-2, 2:] + u[:-2, :-2]
    return np.sqrt(np.abs(xx * yy - xy * xy / 16))


@listed(LENDERS, (1400, 1800, "f4"))
def shrink(u):
    rows = u[:-2:2] + 2 * u[1:-1:2] + u[2::2]
    return rows[:, :-2:2] + 2 * rows[:, 1:-1:2] + rows[:, 2::2]


@listed(LENDERS, (600, 700, "f8"), 24)
def jacobi(u, steps):
    u, v = u.copy(), u.copy()
    for _ in range(steps):
        v[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
        u, v = v, u
    return u


@listed(LENDERS, (420, 560, "f8"), 16)
def shallow_water(h, steps):
    h, u, v = h.copy(), np.zeros_like(h), np.zeros_like(h)
    for _ in range(steps):
        u[:, :-1] -= 0.1 * (h[:, 1:] - h[:, :-1])
        v[:-1] -= 0.1 * (h[1:] - h[:-1])
        h[1:, 1:] -= 0.2 * (u[1:, 1:] - u[1:, :-1] + v[1:, 1:] - v[:-1, 1:])
    return h


@listed(LENDERS, (80, 110, 130, "f4"), 12)
def advect(u, steps):
    u, v = u.copy(), u.copy()
    for _ in range(steps):
        v[1:, 1:, 1:] = 0.4 * u[1:, 1:, 1:] + 0.1 * u[:-1, 1:, 1:] + 0.2 * u[1:, :-1, 1:] + 0.3 * u[1:, 1:, :-1]
        u, v = v, u
    return u


@listed(LENDERS, (300, 400, "f4"), (400, 350, "f4"), name="square_product")
@listed(LENDERS, (5000, 48, "f4"), (48, 40, "f4"), name="tall_product")
@listed(LENDERS, (6000, 8, 8, "f8"), (6000, 8, 8, "f8"), name="batch_of_8")
@listed(LENDERS, (20_000, 5, 7, "f4"), (20_000, 7, 5, "f4"), name="batch_of_5")
def product(a, b):
    return a @ b


@listed(LENDERS, (900, 40, "f8"), (500, 40, "f8"))
def gram(a, b):
    return (a @ b.T + 1) ** 2


@listed(LENDERS, (1024, 1536, "f4"), name="transpose_round")
@listed(LENDERS, (900, 1300, "f8"))
def transpose(a):
    return a.T.copy()


@listed(LENDERS, (1100, 1400, "f8"), (1400, 1100, "f8"))
def crossed(a, b):
    return a * b.T + a


@listed(LENDERS, (90, 120, 150, "f4"))
def reverse_axes(a):
    return a.transpose(2, 1, 0).copy()


@listed(LENDERS, (40, 150, 200, "f4"))
def swap_last_axes(a):
    return np.abs(a).transpose(0, 2, 1).copy()


@listed(LENDERS, (300, 4000, "f8"), (300, 4000, "f8"))
def substitute(a, b):
    u = a.copy()
    for i in range(1, len(u)):
        u[i] -= b[i] * u[i - 1]
    for i in range(len(u) - 2, -1, -1):
        u[i] -= b[i] * u[i + 1]
    return u


@listed(LENDERS, (700, 2500, "f4"))
def running_peak(x):
    peak = np.empty_like(x)
    peak[0] = x[0]
    for i in range(1, len(x)):
        peak[i] = np.maximum(x[i], 0.99 * peak[i - 1])
    return peak


@listed(LENDERS, (20_000, "f8"), (20_000, "f8"), 200)
def duffing(x, v, steps):
    for _ in range(steps):
        v = v + 0.01 * (x - x * x * x - 0.2 * v)
        x = x + 0.01 * v
    return x


@listed(LENDERS, (50_000, "f4"), 300)
def logistic(x, steps):
    for _ in range(steps):
        x = 3.7 * x * (1 - x)
    return x


@listed(UNSEEN, (1080, 1920, "f4"))
def sobel(image):
    down, across = image[:-2] + 2 * image[1:-1] + image[2:], image[:, :-2] + 2 * image[:, 1:-1] + image[:, 2:]
    x, y = down[:, 2:] - down[:, :-2], across[2:] - across[:-2]
    return np.sqrt(x * x + y * y)


@listed(UNSEEN, (1500, 2000, "f4"))
def gaussian_pyramid(image):
    rows = image[:-4:2] + 4 * image[1:-3:2] + 6 * image[2:-2:2] + 4 * image[3:-1:2] + image[4::2]
    return (rows[:, :-4:2] + 4 * rows[:, 1:-3:2] + 6 * rows[:, 2:-2:2] + 4 * rows[:, 3:-1:2] + rows[:, 4::2]) / 256


@listed(UNSEEN, (500, 640, "f8"), 20)
def membrane(start, steps):
    now, before = start.copy(), start.copy()
    for _ in range(steps):
        around = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2]
        before[1:-1, 1:-1] = 1.2 * now[1:-1, 1:-1] + 0.2 * around - before[1:-1, 1:-1]
        now, before = before, now
    return now


@listed(UNSEEN, (100, 100, 100, "f4"), 10)
def diffusion_3d(u, steps):
    u, v = u.copy(), u.copy()
    for _ in range(steps):
        sides = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        v[1:-1, 1:-1, 1:-1] = 0.4 * u[1:-1, 1:-1, 1:-1] + 0.1 * (sides + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2])
        u, v = v, u
    return u


@listed(UNSEEN, (3000, 32, "f4"), (100, 32, "f4"))
def distances(points, centres):
    return np.sqrt(((points[:, None] - centres[None]) ** 2).sum(axis=2))


@listed(UNSEEN, (10_000, 6, 6, "f8"), (10_000, 6, 6, "f8"))
def propagate(jacobians, covariances):
    return np.einsum("nij,njk->nik", jacobians, covariances) + covariances


@listed(UNSEEN, (1200, 1200, "f8"))
def symmetrize(a):
    return (a + a.T) / 2


@listed(UNSEEN, (64, 160, 160, "f4"))
def channels_last(x):
    out = np.empty((x.shape[1], x.shape[2], x.shape[0]), x.dtype)
    for i in range(x.shape[1]):
        for j in range(x.shape[2]):
            for channel in range(x.shape[0]):
                out[i, j, channel] = 2 * x[channel, i, j] - 1
    return out


@listed(UNSEEN, (500, 3000, "f4"))
def zero_phase_filter(x):
    y = x.copy()
    for t in range(1, len(y)):
        y[t] = 0.9 * y[t - 1] + 0.1 * y[t]
    for t in range(len(y) - 2, -1, -1):
        y[t] = 0.9 * y[t + 1] + 0.1 * y[t]
    return y


@listed(UNSEEN, (30_000, "f8"), (30_000, "f8"), 150)
def van_der_pol(x, v, steps):
    for _ in range(steps):
        x, v = x + 0.01 * v, v + 0.01 * (1.5 * (1 - x * x) * v - x)
    return x, v
