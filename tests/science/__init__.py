"""Programs as scientists write them, with no regard for what compiles. Each comes with a maker of its arguments."""

import numpy as np

PROGRAMS = {}


def program(make):
    """`make(rng, scale)` gives the arguments. A larger scale means more work."""

    def register(function):
        PROGRAMS[function.__name__] = function, lambda scale=1: make(np.random.default_rng(7), scale)
        return function

    return register


def positive_definite(rng, n):
    a = rng.standard_normal((n, n))
    return a @ a.T + n * np.eye(n)


from science import algebra, discrete, everyday, fluids, methods, models, networks, sampling, signals  # noqa: E402, F401
