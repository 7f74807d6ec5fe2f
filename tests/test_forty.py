"""The forty programs that `benchmarks/forty.py` races give what plain Python gives."""

import pytest
from oracle import agree

from benchmarks.programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    program = PROGRAMS[name]
    # Sums may be reordered, and iterations carry the rounding errors along.
    assert agree(program.function, *program.arguments("check"), ulps=2**12) is None
