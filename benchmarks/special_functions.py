"""The special functions beside SciPy's: nanoseconds for each element on one thread, or the largest errors in ULP.

python benchmarks/special_functions.py [--errors POINTS] [name ...]
"""

import argparse
import functools
import sys
from pathlib import Path

import numpy as np
import scipy.special
from timing import medians

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import test_special_functions as tests

import hotloop

COUNT = 20_000


def timed(name, x):
    function = getattr(scipy.special, name)
    kernel = hotloop.jit(tests.applied(function))
    kernel(x)
    runs = {"hotloop": functools.partial(kernel, x), "SciPy": functools.partial(function, x)}
    ours, theirs = (seconds / COUNT * 1e9 for seconds in medians(runs, 0.1, 2).values())
    print(f"{name:8} {x.dtype!s:11}{ours:8.2f}{theirs:8.1f}{theirs / ours:7.1f}x", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--errors", type=int, metavar="POINTS", help="points in each range")
    parser.add_argument("names", nargs="*", default=[*dict.fromkeys([*tests.REAL, *tests.COMPLEX])])
    options, generator = parser.parse_args(), np.random.default_rng(0)
    hotloop.set_threads(1)
    print(f"{'':20} hotloop   SciPy")
    for name in (name for name in options.names if name in tests.REAL):
        function = getattr(scipy.special, name)
        if options.errors:
            x = tests.samples(name, options.errors, seed=1)
            ours, theirs = tests.errors(name, x, hotloop.jit(tests.applied(function))(x), function(x))
            print(f"{name:20}{ours:8.2f}{theirs:8.2g}", flush=True)
        else:
            # Wide enough that nearly every vector needs both the table and the tail.
            timed(name, generator.uniform(0, 1 if name == "erfinv" else 26 if name == "erfi" else 40, COUNT))
    for name in (name for name in options.names if name in tests.COMPLEX):
        function = getattr(scipy.special, name)
        if options.errors:
            z = tests.complex_samples(options.errors, seed=1)
            ours, theirs = (
                tests.complex_errors(name, z, f(z)) for f in (hotloop.jit(tests.applied(function)), function)
            )
            for k, what in enumerate(("whole", "each part")):
                print(f"{name:8} {what:11}{ours[k]:8.2f}{theirs[k]:8.2g}", flush=True)
        else:
            timed(name, generator.uniform(-6, 6, (COUNT, 2)).view(complex).ravel())


if __name__ == "__main__":
    main()
