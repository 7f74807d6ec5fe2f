"""Track charged particles through a magnetic mirror, in plain NumPy and with hotloop.

python examples/particles.py [--particles N] [--steps N]
"""

import argparse
import time

import numpy as np

import hotloop


def field(x, y, z):
    """The field grows along z, and its lines converge to keep it free of divergence."""
    return -x * z, -y * z, 1 + z * z


def push(x, y, z, vx, vy, vz, dt, steps):
    """Boris's method: a rotation of the velocity, which keeps its size."""
    for _ in range(steps):
        tx, ty, tz = (0.5 * dt * b for b in field(x, y, z))
        ux, uy, uz = vx + vy * tz - vz * ty, vy + vz * tx - vx * tz, vz + vx * ty - vy * tx
        s = 2 / (1 + tx * tx + ty * ty + tz * tz)
        vx, vy, vz = vx + s * (uy * tz - uz * ty), vy + s * (uz * tx - ux * tz), vz + s * (ux * ty - uy * tx)
        x, y, z = x + dt * vx, y + dt * vy, z + dt * vz
    return z


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def count(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number above zero, not {text!r}")
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--particles", type=count, default=50_000)
    parser.add_argument("--steps", type=count, default=400)
    options = parser.parse_args()
    arguments = (*np.random.default_rng(0).normal(0, 0.1, (6, options.particles)), 0.1, options.steps)

    fast = hotloop.jit(push)
    expected, plain = timed(push, *arguments)
    _, first = timed(fast, *arguments)
    z, compiled = timed(fast, *arguments)

    print(f"{options.particles:,} particles, {options.steps:,} steps: {np.mean(abs(z) < 1):.1%} are within |z| < 1")
    print(f"NumPy   {plain * 1e3:8.1f} ms")
    print(f"hotloop {compiled * 1e3:8.1f} ms, {plain / compiled:.0f}x as fast ({first * 1e3:.0f} ms with compiling)")
    print(f"largest difference: {abs(z - expected).max():.1e}")


if __name__ == "__main__":
    main()
