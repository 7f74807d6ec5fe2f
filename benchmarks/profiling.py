"""What profiling costs, and how right its regions are.

python benchmarks/profiling.py shares                   # two loops with work in the ratio 1:10, and a call's overhead
python benchmarks/profiling.py cost WORKLOAD.py ...     # profiled calls beside plain ones

A workload is a file with `inputs(size, generator)`, and `kernel` or else `with_hotloop(*inputs)`.
"""

import argparse
import os
import runpy
import statistics
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import timing  # noqa: F401

import hotloop

# Background work would take a core from whichever call is running then.
os.environ["HOTLOOP_AUTO_SPECIALIZE"] = "0"
TURN_SECONDS = 0.02


def seconds_of(run, profile, calls=1):
    with profile:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        return (time.perf_counter() - start) / calls


def cost(paths, size, seconds):
    """Each pair of turns is in the other order than the last. The interval is the median's, at 95%."""
    print("workload | plain ms | pairs | cost | interval | regions | their sum over the time of the calls")
    for path in paths:
        workload = runpy.run_path(path)
        inputs, kernel = workload["inputs"](size, np.random.default_rng(0)), hotloop.jit(workload["kernel"])
        run = workload["with_hotloop"](*inputs) if "with_hotloop" in workload else lambda: kernel(*inputs)  # noqa: B023
        seconds_of(run, hotloop.profile(), 2)
        calls = max(round(TURN_SECONDS / seconds_of(run, nullcontext())), 1)
        profile, pairs, end = hotloop.profile(), [], time.perf_counter() + seconds
        while len(pairs) < 6 or time.perf_counter() < end:
            order = -1 if len(pairs) % 2 else 1
            pairs.append([seconds_of(run, each, calls) for each in (nullcontext(), profile)[::order]][::order])
        costs, reach = sorted(b / a - 1 for a, b in pairs), round(0.98 * len(pairs) ** 0.5)
        low, high = costs[(len(costs) - 1) // 2 - reach], costs[len(costs) // 2 + reach]
        covered = sum(each.seconds for each in profile.regions) / sum(b * calls for _, b in pairs)
        print(
            f"{Path(path).stem} | {statistics.median(a for a, _ in pairs) * 1e3:.3g} | {len(pairs)}",
            f"| {statistics.median(costs):+.1%} | {low:+.1%} to {high:+.1%} | {len(profile.regions)} | {covered:.1%}",
            flush=True,
        )


def in_turn(a, b):
    s = t = 0.0
    for i in range(a.size):
        s += np.sin(a[i])
    for i in range(b.size):
        t += np.sin(b[i])
    return s, t


def in_a_time_loop(a, b):
    for _ in range(2000):
        for i in range(1, a.size):
            a[i] = 0.5 * a[i - 1] + 0.5 * a[i]
        for i in range(1, b.size):
            b[i] = 0.5 * b[i - 1] + 0.5 * b[i]


def in_threads(a, b):
    for row in range(a.shape[0]):
        for i in range(a.shape[1]):
            a[row, i] = np.sin(a[row, i])
        for i in range(b.shape[1]):
            b[row, i] = np.sin(b[row, i])


def fused(a, b):
    s = t = 0.0
    for i in range(a.size):
        s += np.sin(a[i])
    for i in range(a.size):
        for k in range(10):
            t += np.sin(a[i] + k)
    return s, t


def shares():
    print("loops | lines | share of the smaller, which has 9.1% of the work")
    shapes = {in_turn: (400_000,), in_a_time_loop: (400,), in_threads: (64, 4000), fused: (400_000,)}
    for function, (*rows, size) in shapes.items():
        kernel, a, b = hotloop.jit(function), *(np.random.default_rng(0).random((*rows, n)) for n in (size, 10 * size))
        seconds_of(lambda: kernel(a, b), hotloop.profile(), 3)  # noqa: B023
        seconds_of(lambda: kernel(a, b), profile := hotloop.profile(), 50)  # noqa: B023
        large, small, *_ = profile.regions
        print(f"{function.__name__} | {small.line}, {large.line} | {small.seconds / profile.seconds:.1%}")
    kernel, x = hotloop.jit(in_turn), np.ones(8)
    for name, each in (("plain", nullcontext), ("profiled", hotloop.profile), ("plain again", nullcontext)):
        least = min(seconds_of(lambda: kernel(x, x), each(), 2000) for _ in range(5))
        print(f"a call on 8 elements, {name}: {least * 1e6:.2f} us")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["shares", "cost"])
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--size", default="large")
    parser.add_argument("--seconds", type=float, default=3, help="for each workload")
    options = parser.parse_intermixed_args()
    shares() if options.what == "shares" else cost(options.workloads, options.size, options.seconds)
