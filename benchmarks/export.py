"""Exported code beside the JIT: its time, from a C loop, and whether its bits are the same.

The JIT has been warmed until its variant and its search are done, and the kernel is exported after that.
"""

import argparse
import ctypes
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from timing import medians, warm_up

import hotloop


def swing(angle, speed, dt, steps):
    for _ in range(steps):
        speed = speed - dt * np.sin(angle)
        angle = angle + dt * speed
    return angle


def diffuse(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def layer(x, weights):
    return np.tanh(x @ weights)


def blend(x, y, a):
    return a * x + y


def histogram(places, weights):
    counts = np.zeros(512)
    for k in range(len(places)):
        counts[places[k]] += weights[k]
    return counts


def energy(x):
    gaps = x[:, None] - x[None]
    return (1 / np.sqrt((gaps**2).sum(-1) + 0.01)).sum()


def cases(large):
    random, n = np.random.default_rng(0), 1000 if large else 30
    return {
        "swing": (swing, random.random(n * 30), random.random(n * 30), 0.01, 50),
        "diffuse": (diffuse, random.random((n, n)), 10),
        "layer": (layer, random.random((n, n // 3 + 8)), random.random((n // 3 + 8, n // 3 + 8)) / n),
        "blend": (blend, random.random(2 * n * n), random.random(2 * n * n), 1.5),
        "histogram": (histogram, random.integers(0, 512, n * n), random.random(n * n)),
        "gradient": (hotloop.grad(energy), random.random((n, 3))),
    }


def in_c(kernel, arguments, result, folder, repeats):
    """Return a function that makes that many calls from C."""
    files = hotloop.export(kernel, *arguments, path=folder / "kernel")
    words = [
        ", ".join([f"(void *){each.ctypes.data}", *map(str, each.shape)]) if np.ndim(each) else repr(each)
        for each in (*arguments, result)
    ]
    call = f"if (kernel({', '.join(words)})) return 1;"
    text = f'#include "kernel.h"\nint repeat(void) {{ for (int k = 0; k < {repeats}; k++) {call} return 0; }}'
    (folder / "caller.c").write_text(text)
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", "caller.c", files.object, "-o", "caller.so"], cwd=folder, check=True
    )
    return ctypes.CDLL(folder / "caller.so").repeat


def race(function, arguments, folder, repeats, seconds):
    kernel = hotloop.jit(function)

    def jitted():
        for _ in range(repeats):
            kernel(*arguments)

    warm_up(jitted)
    wanted = kernel(*arguments)
    # As the JIT's own results do, it starts on a cache line.
    room = np.empty(wanted.size + 8)
    result = room[-room.ctypes.data % 64 // 8 :][: wanted.size].reshape(wanted.shape)
    exported = in_c(kernel, arguments, result, folder, repeats)
    assert exported() == 0
    times = medians({"jit": jitted, "exported": exported}, seconds, rounds=31)
    return times["jit"] / repeats, times["exported"] / repeats, result.tobytes() == wanted.tobytes()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(cases(False)))
    parser.add_argument("--seconds", type=float, default=2)
    options, ratios = parser.parse_args(), []
    print(f"{'':18}{'JIT':>12}{'exported':>12}{'ratio':>7}  bits")
    for size in ("small", "large"):
        for name, (function, *arguments) in cases(size == "large").items():
            if name in options.names:
                with tempfile.TemporaryDirectory() as folder:
                    repeats = 100 if size == "small" else 1
                    jit, exported, same = race(function, arguments, Path(folder), repeats, options.seconds)
                ratios.append(exported / jit)
                times = f"{jit * 1e6:9.2f} µs{exported * 1e6:9.2f} µs"
                print(f"{name:12}{size:6}{times}{ratios[-1]:7.2f}  {'same' if same else 'DIFFERENT'}", flush=True)
    print(f"exported over JIT: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
