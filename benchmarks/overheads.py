"""What hotloop costs beside Numba before any real work: a call, the first result, and memory.

python benchmarks/overheads.py
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))


def combine(a, b):
    return a * b + a


def inner(a, b):
    return (a * b).sum()


def calls():
    import numba

    import hotloop

    x, y = np.ones(8), np.ones(8)
    cases = {
        "two floats": (combine, 1.0, 2.0),
        "two arrays to an array": (combine, x, y),
        "two arrays to a sum": (inner, x, y),
    }
    for label, (function, a, b) in cases.items():
        timers = [
            timeit.Timer("f(a, b)", globals={"f": jit(function), "a": a, "b": b}) for jit in (hotloop.jit, numba.njit)
        ]
        ours, theirs = np.min([[timer.timeit(50_000) / 50_000 for timer in timers] for _ in range(20)], axis=0)
        print(f"call, {label}: {ours * 1e9:.0f} ns; Numba {theirs * 1e9:.0f} ns; ratio {ours / theirs:.2f}")


def first_result(who):
    start = time.perf_counter()
    module = __import__(who)
    (module.jit if who == "hotloop" else module.njit)(inner)(np.ones(1000), np.ones(1000))
    print(time.perf_counter() - start)


def memory():
    """The peak of the whole process, beyond the arrays that go in and come out."""
    import particles

    import hotloop

    state = np.random.default_rng(0).standard_normal((6, 2_000_003), np.float32)
    result = hotloop.jit(particles.push)(*state, 0.01, 200)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"peak memory beyond inputs and outputs: {(peak - state.nbytes - result.nbytes) / 1e6:.0f} MB")


def fresh_process(*arguments):
    with tempfile.TemporaryDirectory() as empty:
        command, variables = [sys.executable, __file__, *arguments], {**os.environ, "HOTLOOP_CACHE_DIR": empty}
        return subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stdout


if __name__ == "__main__":
    if sys.argv[1:]:
        {"first": first_result, "memory": memory}[sys.argv[1]](*sys.argv[2:])
    else:
        print(fresh_process("memory"), end="")
        ours, theirs = np.median(
            [[float(fresh_process("first", who)) for who in ("hotloop", "numba")] for _ in range(5)], axis=0
        )
        print(f"import, compile and first result: {ours:.2f} s; Numba {theirs:.2f} s; ratio {ours / theirs:.2f}")
        calls()
