import cmath
import math
from collections import deque

import numpy as np
from scipy.integrate import cumulative_trapezoid, odeint
from scipy.linalg import solve_banded

from science import program

MASSES = {"H": 1.008, "C": 12.011, "N": 14.007, "O": 15.999}


@program(lambda rng, s: (rng.normal(2.0, 1.5, (300 * s, 20)), 0.1))
def spiking_neurons(current, dt, tau=10.0, threshold=1.0, refractory=20):
    steps, n = current.shape
    v, last = np.zeros(n), np.full(n, -refractory)
    spikes = [[] for _ in range(n)]
    for t in range(steps):
        active = t - last >= refractory
        v[active] += dt * (current[t, active] - v[active]) / tau
        (fired,) = np.nonzero(v > threshold)
        for neuron in fired:
            spikes[neuron].append(t * dt)
        v[fired], last[fired] = 0, t
    return spikes, [np.diff(times).mean() if len(times) > 1 else math.nan for times in spikes]


@program(
    lambda rng, s: ([1.0, *(1.4 + rng.random(4 * s)), 1.52], 100 + 50 * rng.random(4 * s), np.linspace(400, 700, 30))
)
def thin_film_reflectance(indices, thicknesses, wavelengths):
    reflectance = []
    for wavelength in wavelengths:
        M = np.identity(2, dtype=complex)
        for n, d in zip(indices[1:-1], thicknesses, strict=True):
            phase = 2 * math.pi * n * d / wavelength
            M @= np.array(
                [[cmath.cos(phase), 1j * cmath.sin(phase) / n], [1j * n * cmath.sin(phase), cmath.cos(phase)]]
            )
        B, C = M @ [1, indices[-1]]
        reflectance.append(abs((indices[0] * B - C) / (indices[0] * B + C)) ** 2)
    return np.array(reflectance)


@program(lambda rng, s: (list("CHHHCHHOH") * s, rng.standard_normal((9 * s, 3))))
def moments_of_inertia(elements, coordinates):
    m = np.array([MASSES[element] for element in elements])
    r = coordinates - np.average(coordinates, axis=0, weights=m)
    tensor = sum(mass * (x.dot(x) * np.eye(3) - np.outer(x, x)) for mass, x in zip(m, r, strict=True))
    formula = "".join(f"{e}{elements.count(e)}" for e in sorted(set(elements)))
    return formula, np.linalg.eigvalsh(tensor)


@program(lambda rng, s: (rng.integers(0, 30 * s, (90 * s, 2)), 30 * s))
def page_rank_and_reach(edges, n, damping=0.85):
    source, target = edges[:, 0], edges[:, 1]
    degree = np.bincount(source, minlength=n)
    rank = np.full(n, 1 / n)
    for _ in range(20):
        new = np.zeros(n)
        np.add.at(new, target, rank[source] / degree[source])
        rank = (1 - damping) / n + damping * (new + rank[degree == 0].sum() / n)
    depth, queue = {0: 0}, deque([0])
    while queue:
        node = queue.popleft()
        for other in target[source == node].tolist():
            if other not in depth:
                depth[other] = depth[node] + 1
                queue.append(other)
    return rank, max(depth.values()), len(depth)


@program(lambda rng, s: (40 * s, 12))
def soil_temperature(layers, months, diffusivity=0.03):
    r = diffusivity * 30 / (5 / layers) ** 2
    bands = np.zeros((3, layers))
    bands[0, 2:], bands[1], bands[2, :-1] = -r, 1 + 2 * r, -r
    bands[1, 0], bands[1, -1] = 1, 1 + r
    T = 10 * np.ones(layers)
    record = np.empty((0, layers))
    for month in range(months):
        T[0] = 10 - 12 * math.cos(math.radians(30 * month))
        T = solve_banded((1, 1), bands, T)
        record = np.vstack([record, T])
    return record.min(axis=0), (record < 0).any(axis=0).sum()


def predator_and_prey(state, t, a, b, c, d):
    prey, predators = state
    return [a * prey - b * prey * predators, d * prey * predators - c * predators]


@program(lambda rng, s: (np.linspace(0, 10, 50 * s), {"a": 1.0, "b": 0.1, "c": 1.5, "d": 0.075}))
def harvest(t, rates):
    solution = odeint(predator_and_prey, [10, 5], t, args=tuple(rates[name] for name in "abcd"))
    prey = solution[:, 0]
    peaks = (prey[1:-1] > prey[:-2]) & (prey[1:-1] > prey[2:])
    return t[1:-1][peaks], cumulative_trapezoid(prey, t, initial=0)[-1]


@program(lambda rng, s: (rng.random((4, 3)) + np.array([0, 0, 2.0]), 12 * s))
def render_spheres(centres, size, radius=0.4):
    def hit(origin, direction):
        nearest, which = math.inf, None
        for k, centre in enumerate(centres):
            b = direction @ (origin - centre)
            discriminant = b * b - ((origin - centre) ** 2).sum() + radius**2
            if discriminant > 0 and 1e-6 < (t := -b - discriminant**0.5) < nearest:
                nearest, which = t, k
        return nearest, which

    def shade(origin, direction, bounces):
        t, k = hit(origin, direction)
        if k is None:
            return 0.2
        point = origin + t * direction
        normal = (point - centres[k]) / radius
        colour = max(-normal[2], 0)
        return (
            colour
            if bounces == 0
            else colour + 0.5 * shade(point, direction - 2 * (direction @ normal) * normal, bounces - 1)
        )

    image = np.zeros((size, size))
    for (i, j), _ in np.ndenumerate(image):
        ray = np.array([i / size - 0.3, j / size - 0.3, 1])
        image[i, j] = shade(np.zeros(3), ray / np.linalg.norm(ray), 2)
    return image


@program(lambda rng, s: (rng.standard_normal(64 * s), 3))
def wavelet_denoise(x, levels):
    details = []
    for _ in range(levels):
        x, detail = (x[::2] + x[1::2]) / 2**0.5, (x[::2] - x[1::2]) / 2**0.5
        details.append(detail)
    cut = np.median(np.abs(details[0])) / 0.6745
    while details:
        detail = details.pop()
        detail = np.sign(detail) * np.clip(np.abs(detail) - cut, 0, None)
        x = np.ravel([x + detail, x - detail], order="F") / 2**0.5
    return x


@program(lambda rng, s: (rng.integers(0, 2, (20 * s, 4)), 3))
def hamming_code(messages, seed):
    generator = np.array([[1, 0, 0, 0, 1, 1, 0], [0, 1, 0, 0, 1, 0, 1], [0, 0, 1, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1, 1]])
    check = np.hstack((generator[:, 4:].T, np.eye(3, dtype=int)))
    syndromes = {tuple(column): position for position, column in enumerate(check.T)}
    received = (messages @ generator % 2) ^ (np.random.default_rng(seed).random((len(messages), 7)) < 0.1)
    for word in received:
        syndrome = tuple(check @ word % 2)
        if any(syndrome):
            word[syndromes[syndrome]] ^= 1
    return np.count_nonzero(received[:, :4] != messages), np.packbits(received.astype(np.uint8), axis=1)


@program(lambda rng, s: (100.0, 60 * s))
def binomial_tree(spot, steps, strike=95, rate=0.05, volatility=0.3, kind="put"):
    if kind not in ("call", "put"):
        raise ValueError(f"unknown kind {kind!r}")
    sign = {"call": 1, "put": -1}[kind.lower()]
    up = math.exp(volatility / math.sqrt(steps))
    p = (math.exp(rate / steps) - 1 / up) / (up - 1 / up)
    values = [max(sign * (spot * up ** (2 * j - steps) - strike), 0) for j in range(steps + 1)]
    for i in range(steps - 1, -1, -1):
        values = [
            max(math.exp(-rate / steps) * (p * high + (1 - p) * low), sign * (spot * up ** (2 * j - i) - strike))
            for j, (low, high) in enumerate(zip(values, values[1:], strict=False))  # noqa: RUF007
        ]
    (price,) = values
    return price
