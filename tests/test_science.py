"""Whole programs run unchanged, and give what plain Python gives."""

import numpy as np
import pytest
from oracle import agree
from science import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    function, make = PROGRAMS[name]
    arguments = make()
    # Sums may be reordered, and iterations carry the rounding errors along.
    single = getattr(arguments[0], "dtype", None) == np.float32
    assert agree(function, *arguments, ulps=2**8 if single else 2**20) is None
