"""The largest error of each elementary function, in ULP, over far more points than the tests take.

The reference is the C library's, in long double, so this needs x86-64 or Arm Linux. The worst
points, and `erf` and `erfc` throughout, are then measured against mpmath.

    python benchmarks/accuracy.py [points per range]
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import test_elementary_functions as tests

import hotloop


def suspects(kernel, function, arguments):
    """Return the points where the kernel is furthest from a wider evaluation."""
    dtype = arguments[0].dtype
    special = function.__name__.startswith("erf")
    if special and dtype == np.float64:
        return [each[:: each.size // 60_000 + 1] for each in arguments]
    truth = function(*(each.astype(float if special else np.longdouble) for each in arguments))
    error = np.abs(kernel(*arguments) - truth) / np.spacing(np.abs(truth).astype(dtype))
    return [each[np.argsort(np.nan_to_num(error, nan=0, posinf=0))[-200:]] for each in arguments]


def main():
    count, generator = int(sys.argv[1]) if sys.argv[1:] else 400_000, np.random.default_rng(1)
    cases = [(f.__name__, tests.applied(f), f, exact) for f, exact in {**tests.UNARY, **tests.BINARY}.items()]
    cases += [(f"x**{p}", f, f, lambda x, p=p: tests.mp.power(x, p)) for p, f in tests.FIXED_POWERS.items()]
    print(f"{'':10}float32 float64")
    for name, source, function, exact in cases:
        errors = []
        for dtype in tests.FLOATS:
            arguments = [tests.samples(dtype, count)]
            if function is np.power:
                x = np.abs(arguments[0][np.abs(arguments[0]) != 1])
                arguments = [
                    x,
                    (generator.uniform(-1, 1, x.size) * np.log(np.finfo(dtype).max) / np.log(x)).astype(dtype),
                ]
            elif function in tests.BINARY:
                arguments.append(arguments[0] * generator.uniform(-3, 3, arguments[0].size).astype(dtype))
                arguments = [each[np.isfinite(arguments[1]) & (arguments[1] != 0)] for each in arguments]
            kernel = hotloop.jit(source)
            errors.append(tests.worst_error(kernel, function, exact, *suspects(kernel, function, arguments)))
        print(f"{name:10}{errors[0]:7.2f} {errors[1]:7.2f}", flush=True)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
