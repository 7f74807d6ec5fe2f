"""Ten programs, each as whole-array NumPy and as loops, timed beside NumPy and Numba.

hotloop gets both forms unchanged. Numba gets the loops, with `parallel`, `fastmath` and `prange`.

    python benchmarks/ensembles.py [name ...]
"""

import math
import statistics
import sys
import types

import numba
import numpy as np
from timing import medians

import hotloop

prange = range
PROGRAMS = {}


def program(inputs, small, large):
    def register(pair):
        PROGRAMS[pair.__name__] = (pair.arrays, pair.loops, inputs, small, large)

    return register


@program(lambda n, rng: (rng.uniform(-2, 2, n), rng.uniform(-1, 1, n), 0.01, 100), 1_000, 200_000)
class DrivenPendulums:
    def arrays(self, speed, dt, steps):
        for step in range(steps):
            speed = speed + dt * (1.2 * math.cos(0.66 * step * dt) - np.sin(self) - 0.5 * speed)
            self = self + dt * speed
        return self

    def loops(self, speed, dt, steps):
        out = np.empty_like(self)
        for i in prange(len(self)):
            a, s = self[i], speed[i]
            for step in range(steps):
                s += dt * (1.2 * math.cos(0.66 * step * dt) - math.sin(a) - 0.5 * s)
                a += dt * s
            out[i] = a
        return out


@program(lambda n, rng: (rng.standard_normal((n, 64)), 100.0, 0.2, 105.0), 500, 200_000)
class AsianOption:
    def arrays(self, spot, volatility, strike):
        dt = 1 / self.shape[1]
        paths = spot * np.exp(np.cumsum(-0.5 * volatility**2 * dt + volatility * math.sqrt(dt) * self, axis=1))
        return np.maximum(paths.mean(axis=1) - strike, 0).mean()

    def loops(self, spot, volatility, strike):
        count, steps = self.shape
        dt, total = 1 / steps, 0.0
        for i in prange(count):
            price, mean = spot, 0.0
            for t in range(steps):
                price *= math.exp(-0.5 * volatility**2 * dt + volatility * math.sqrt(dt) * self[i, t])
                mean += price / steps
            total += max(mean - strike, 0.0)
        return total / count


@program(lambda n, rng: (rng.standard_normal((n, 3)), rng.standard_normal((24, 3))), 2_000, 500_000)
class NearestCentre:
    def arrays(self, centres):
        return ((self[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)

    def loops(self, centres):
        labels = np.empty(len(self), np.int64)
        for i in prange(len(self)):
            best, label = math.inf, 0
            for j in range(len(centres)):
                distance = 0.0
                for k in range(self.shape[1]):
                    distance += (self[i, k] - centres[j, k]) ** 2
                if distance < best:
                    best, label = distance, j
            labels[i] = label
        return labels


@program(lambda n, rng: (np.linspace(-4, 4, n), rng.standard_normal(n), 0.3), 200, 5_000)
class KernelDensity:
    def arrays(self, data, width):
        return np.exp(-0.5 * ((self[:, None] - data) / width) ** 2).mean(axis=1) / (width * np.sqrt(2 * np.pi))

    def loops(self, data, width):
        out = np.zeros(len(self))
        for i in prange(len(self)):
            for value in data:
                out[i] += math.exp(-0.5 * ((self[i] - value) / width) ** 2)
        return out / (len(data) * width * math.sqrt(2 * math.pi))


@program(lambda n, rng: (rng.standard_normal((n, 384), "f4"), *rng.standard_normal((2, 384), "f4")), 64, 50_000)
class LayerNorm:
    def arrays(self, gain, bias):
        return (self - self.mean(-1, keepdims=True)) / np.sqrt(self.var(-1, keepdims=True) + 1e-5) * gain + bias

    def loops(self, gain, bias):
        out, width = np.empty_like(self), self.shape[1]
        for i in prange(len(self)):
            mean = spread = np.float32(0)
            for j in range(width):
                mean += self[i, j]
            mean /= np.float32(width)
            for j in range(width):
                spread += (self[i, j] - mean) ** 2
            scale = np.float32(1 / math.sqrt(spread / width + 1e-5))
            for j in range(width):
                out[i, j] = (self[i, j] - mean) * scale * gain[j] + bias[j]
        return out


@program(lambda n, rng: (rng.random((65, 81)), rng.uniform(0, 64, n), rng.uniform(0, 80, n)), 5_000, 5_000_000)
class BilinearLookup:
    def arrays(self, x, y):
        i, j = x.astype(int), y.astype(int)
        u, v = x - i, y - j
        return (1 - u) * ((1 - v) * self[i, j] + v * self[i, j + 1]) + u * (
            (1 - v) * self[i + 1, j] + v * self[i + 1, j + 1]
        )

    def loops(self, x, y):
        out = np.empty_like(x)
        for p in prange(len(x)):
            i, j = int(x[p]), int(y[p])
            u, v = x[p] - i, y[p] - j
            out[p] = (1 - u) * ((1 - v) * self[i, j] + v * self[i, j + 1]) + u * (
                (1 - v) * self[i + 1, j] + v * self[i + 1, j + 1]
            )
        return out


@program(lambda n, rng: (rng.standard_normal((n, 3)), rng.random(n), 200), 10_000, 5_000_000)
class RadialProfile:
    def arrays(self, mass, bins):
        shell = np.minimum((np.linalg.norm(self, axis=1) * 40).astype(int), bins - 1)
        return np.bincount(shell, mass, minlength=bins)

    def loops(self, mass, bins):
        profile = np.zeros(bins)
        for i in range(len(mass)):
            radius = math.sqrt(self[i, 0] ** 2 + self[i, 1] ** 2 + self[i, 2] ** 2)
            profile[min(int(radius * 40), bins - 1)] += mass[i]
        return profile


@program(lambda n, rng: (10 ** rng.uniform(4, 8, n), rng.uniform(0, 0.05, n)), 2_000, 1_000_000)
class PipeFriction:
    def arrays(self, roughness):
        x, change = np.full_like(self, 7.0), np.inf
        while change > 1e-12:
            new = -2 * np.log10(roughness / 3.7 + 2.51 * x / self)
            x, change = new, np.abs(new - x).max()
        return 1 / x**2

    def loops(self, roughness):
        out = np.empty_like(self)
        for i in prange(len(out)):
            x, change = 7.0, math.inf
            while change > 1e-12:
                new = -2 * math.log10(roughness[i] / 3.7 + 2.51 * x / self[i])
                x, change = new, abs(new - x)
            out[i] = 1 / x**2
        return out


@program(lambda n, rng: (rng.uniform(3, 12, n).astype("f4"), 200), 1_000, 200_000)
class SpikingNeurons:
    def arrays(self, steps):
        v, u, spikes = np.full_like(self, -65), np.full_like(self, -13), np.zeros(len(self), np.int32)
        for _ in range(steps):
            v += 0.25 * (0.04 * v * v + 5 * v + 140 - u + self)
            u += 0.005 * (0.2 * v - u)
            fired = v >= 30
            v[fired] = -65
            u[fired] += 8
            spikes += fired
        return spikes

    def loops(self, steps):
        spikes, single = np.zeros(len(self), np.int32), np.float32
        for i in prange(len(self)):
            v, u = single(-65), single(-13)
            for _ in range(steps):
                v += single(0.25) * (single(0.04) * v * v + single(5) * v + single(140) - u + self[i])
                u += single(0.005) * (single(0.2) * v - u)
                if v >= 30:
                    v, u = single(-65), u + single(8)
                    spikes[i] += 1
        return spikes


def rays(n, rng):
    directions = rng.standard_normal((n, 3))
    return directions / np.linalg.norm(directions, axis=1)[:, None], rng.uniform(-9, 9, (40, 3)), rng.uniform(1, 2, 40)


@program(rays, 1_000, 300_000)
class RaysAndSpheres:
    def arrays(self, centres, radii):
        nearest = np.full(len(self), 100.0)
        for centre, radius in zip(centres, radii):  # noqa: B905
            along = self @ centre
            room = along * along - centre @ centre + radius * radius
            distance = along - np.sqrt(np.maximum(room, 0))
            nearest = np.where((room > 0) & (distance > 0), np.minimum(nearest, distance), nearest)
        return nearest

    def loops(self, centres, radii):
        nearest = np.full(len(self), 100.0)
        for i in prange(len(self)):
            x, y, z = self[i, 0], self[i, 1], self[i, 2]
            for s in range(len(radii)):
                a, b, c = centres[s, 0], centres[s, 1], centres[s, 2]
                along = x * a + y * b + z * c
                room = along * along - (a * a + b * b + c * c) + radii[s] ** 2
                if room <= 0:
                    continue
                distance = along - math.sqrt(room)
                if 0 < distance < nearest[i]:
                    nearest[i] = distance
        return nearest


def main():
    ratios = {"numpy": [], "numba": []}
    print(f"{'milliseconds':24}{'NumPy':>9}{'Numba':>9}{'arrays':>9}{'loops':>9}   best peer / each form")
    for name in sys.argv[1:] or PROGRAMS:
        arrays, loops, inputs, *sizes = PROGRAMS[name]
        threaded = types.FunctionType(loops.__code__, {**globals(), "prange": numba.prange})
        peer = numba.njit(
            parallel="prange" in loops.__code__.co_names, fastmath={"contract", "reassoc", "arcp", "afn", "nsz"}
        )(threaded)
        contestants = {"numpy": arrays, "numba": peer, "arrays": hotloop.jit(arrays), "loops": hotloop.jit(loops)}
        for label, size in zip(("small", "large"), sizes, strict=True):
            arguments = inputs(size, np.random.default_rng(0))
            want, *others = (np.asarray(each(*arguments)) for each in contestants.values())
            for got in others:
                assert np.linalg.norm(got - want) <= (1e-9 if want.itemsize == 8 else 1e-3) * np.linalg.norm(want), name
            times = medians({who: lambda f=f, a=arguments: f(*a) for who, f in contestants.items()})
            gains = [min(times["numpy"], times["numba"]) / times[form] for form in ("arrays", "loops")]
            for who, each in ratios.items():
                each += [times[who] / times[form] for form in ("arrays", "loops")]
            cells = "".join(f"{seconds * 1e3:9.3g}" for seconds in times.values())
            print(f"{name + '/' + label:24}{cells}   {gains[0]:5.2f}x {gains[1]:5.2f}x", flush=True)
    print("geometric mean:", ", ".join(f"{statistics.geometric_mean(each):.1f}x {who}" for who, each in ratios.items()))


if __name__ == "__main__":
    main()
