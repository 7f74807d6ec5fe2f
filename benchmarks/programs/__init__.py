"""Forty whole programs, a file per family, written as scientists write them and with no regard for what runs fast."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass
class Program:
    function: Callable
    maker: Callable
    sizes: dict
    # What a user of Numba would write, where Numba refuses the function itself.
    port: Callable | None = None

    def arguments(self, size):
        """Return fresh arguments of the size "check" or "race", the same every time."""
        return self.maker(np.random.default_rng(40), *self.sizes[size])


PROGRAMS = {}


def program(maker, check, race):
    """`maker(rng, *check)` gives tiny arguments, and `maker(rng, *race)` some that keep Numba busy for milliseconds."""

    def register(function):
        PROGRAMS[function.__name__] = Program(function, maker, {"check": check, "race": race})
        return function

    return register


def port_of(original):
    def register(function):
        PROGRAMS[original.__name__].port = function
        return function

    return register


from . import (  # noqa: E402, F401
    dense,
    dynamic,
    fluids,
    fourier,
    histograms,
    integers,
    networks,
    sparse,
    sweeps,
)
