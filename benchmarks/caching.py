"""What the caches and the background compiler cost and save.

python benchmarks/caching.py [warm] [changing] [dropped] [overhead]
"""

import linecache
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import timing  # noqa: F401  It gives this run an empty cache.

import hotloop

SCRIPTS = {
    "one kernel": """
@jit
def heat(u, steps):
    for _ in range(steps):
        u = u.copy()
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
    return u.sum()

print(round(heat(np.eye(100), 10), 6))
"""
}
SCRIPTS["three kernels"] = (
    SCRIPTS["one kernel"]
    + """
@jit
def swing(angle, speed, dt, steps):
    for _ in range(steps):
        speed = speed - dt * np.sin(angle)
        angle = angle + dt * speed
    return angle

@jit
def energy(positions):
    total = 0.0
    for i in range(len(positions)):
        for j in range(i):
            total += 1 / np.sqrt(((positions[i] - positions[j]) ** 2).sum())
    return total

print(round(swing(np.linspace(0, 3, 1000), np.zeros(1000), 0.01, 10)[-1], 6))
print(round(energy(np.arange(90.0).reshape(30, 3)), 6))
"""
)
SCRIPTS["a named tuple, which needs tracing"] = """
import collections

Spring = collections.namedtuple("Spring", "stiffness damping")

@jit
def oscillate(x, v, spring, dt, steps):
    for _ in range(steps):
        v = v - dt * (spring.stiffness * x + spring.damping * v)
        x = x + dt * v
    return x.sum()

print(round(oscillate(np.ones(1000), np.zeros(1000), Spring(2.0, 0.1), 0.01, 10), 6))
"""
HEADS = {
    "hotloop": "import numpy as np\nfrom hotloop import jit\n",
    "numba": "import numpy as np\nimport numba\njit = numba.njit(cache=True)\n",
    "numpy": "import numpy as np\njit = lambda function: function\n",
}


def warm():
    """Whole scripts, from the start of Python to its exit. They take turns, after a run that fills each cache."""
    for label, body in SCRIPTS.items():
        with tempfile.TemporaryDirectory() as folder:
            variables = {**os.environ, "XDG_CACHE_HOME": folder} if sys.platform == "linux" else dict(os.environ)
            if "XDG_CACHE_HOME" in variables:
                # Finding the default folder is part of the cost.
                del variables["HOTLOOP_CACHE_DIR"]
            times, outputs = {name: [] for name in HEADS}, set()
            for name, head in HEADS.items():
                Path(folder, f"with_{name}.py").write_text(head + body)
            for _ in range(8):
                for name in HEADS:
                    start = time.perf_counter()
                    outputs.add(subprocess.check_output([sys.executable, f"{folder}/with_{name}.py"], env=variables))
                    times[name].append(time.perf_counter() - start)
        assert len(outputs) == 1, outputs
        ours, theirs, plain = (statistics.median(each[1:]) for each in times.values())
        print(
            f"warm script, {label}: {ours:.3f} s; Numba {theirs:.3f} s; ratio {ours / theirs:.2f}; NumPy {plain:.3f} s"
        )


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def mixed(x, width, p, modulus, mode):
    total = 0.0
    for i in range(len(x) - width):
        for k in range(width):
            total += x[i + k] ** p if mode else (i + k) % modulus
    return total


def changing():
    """First every value is drawn anew for each call. Then each stays for long enough to be folded, and moves on."""
    for label, period in (("with every call", 1), ("every 50,000 calls", 50_000)):
        hotloop.cache.clear()
        kernel, x, rng, memory = hotloop.jit(mixed), np.linspace(1, 2, 2000), random.Random(period), []
        for _ in range(10):
            for _ in range(100_000 // period):
                length, width, p, modulus, mode = (rng.randrange(top) for top in (2000, 12, 8, 10**6, 2))
                for _ in range(period):
                    kernel(x[:length], width, (p + 1) / 2, modulus + 1, mode)
            hotloop.settle()
            memory.append(resident_megabytes())
        calls, compiles, _, variants = kernel.stats()
        print(
            f"values that change {label}: {calls:,} calls, {compiles} compiles, {len(variants)} variants; "
            f"{memory[1]:.1f} MB after a fifth, {memory[-1]:.1f} MB at the end"
        )


def dropped():
    """Every kernel has a source of its own, and so is really compiled."""
    memory, x = [], np.ones(9)
    for k in range(2000):
        source = f"def scale(x, m):\n    return x * {k}.5 // m\n"
        linecache.cache["<made>"] = len(source), None, source.splitlines(keepends=True), "<made>"
        exec(compile(source, "<made>", "exec"), namespace := {})
        kernel = hotloop.jit(namespace["scale"])
        assert (kernel(x, 1)[0], kernel.stats().compiles) == (k, 1)
        memory += [f"{resident_megabytes():.1f}"] * (k % 250 == 249)
    print(f"MB after every 250 of 2,000 kernels: {' '.join(memory)}")


def combine(a, b):
    return a * b + a


def inner(a, b):
    return (a * b).sum()


def overhead():
    """Medians of turns. For the second figure, the background compiler has a queue of real jobs all the while."""
    import numba

    from hotloop.runtime import background, watcher

    def make_work():
        hot_seconds, watcher.HOT_SECONDS = watcher.HOT_SECONDS, 1e-9
        while len(background._state.jobs) < 8:
            kernel, modulus = hotloop.jit(lambda keys, m: keys % m), 3 + len(busy)
            busy.append((kernel, kernel(np.arange(99), modulus), kernel(np.arange(99), modulus)))
        watcher.HOT_SECONDS = hot_seconds

    x, y, busy = np.ones(8), np.ones(8), []
    cases = {"two floats": (combine, 1.0, 2.0), "to an array": (combine, x, y), "to a sum": (inner, x, y)}
    for label, (function, a, b) in cases.items():
        timers = [
            timeit.Timer("f(a, b)", globals={"f": jit(function), "a": a, "b": b}) for jit in (hotloop.jit, numba.njit)
        ]
        figures = []
        for is_busy in (False, True):
            for each in timers:
                each.timeit(1)
            make_work() if is_busy else hotloop.settle()
            turns = np.array([[each.timeit(20_000) / 20_000 for each in timers] for _ in range(40)])
            assert background._state.jobs or not is_busy
            ours, theirs = np.median(turns, axis=0)
            figures.append(f"{ours * 1e9:.0f} ns, Numba {theirs * 1e9:.0f} ns, ratio {ours / theirs:.2f}")
        print(f"call, {label}: {figures[0]}; while compiling: {figures[1]}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("warm", "changing", "dropped", "overhead"):
        {"warm": warm, "changing": changing, "dropped": dropped, "overhead": overhead}[name]()
