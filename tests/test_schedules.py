"""Every legal schedule gives NumPy's answer, and the same bits. Set PIPELINES=first:last to run others, or more."""

import os
import random as randomness

import numpy as np
import pytest
from oracle import agree, assert_same, random
from pipelines import source_of
from targets import TARGETS, kernel_for
from test_generated_programs import load

from hotloop.schedule.choices import Choices

SEEDS = range(*map(int, os.environ.get("PIPELINES", "0:32").split(":")))
# Several bands, several tiles of columns, and ragged ends. Then sizes at which stages are nearly or quite empty.
SHAPES = [(301, 269), (45, 1111), (37, 41)]
SMALL_SHAPES = [(9, 10), (5, 6), (0, 8), (7, 1)]


def at_random(seed):
    generator = randomness.Random(seed)
    # Stages that do not join, or a time loop that is not tiled, would leave little to test.
    keeps = (".joins", ".tiled", ".split")
    return Choices(otherwise=lambda x: x.greedy if x.name.endswith(keeps) else generator.choice(x.legal))


@pytest.mark.parametrize("seed", SEEDS)
def test_any_schedule_of_a_generated_program_gives_numpy_s_integers(seed):
    function = load(source_of(seed), f"<pipeline {seed}>")
    kernel = kernel_for(function, TARGETS[seed // 8 % len(TARGETS)], choices=at_random(seed) if seed % 3 else None)
    for number, shape in enumerate([*SHAPES, SMALL_SHAPES[seed % len(SMALL_SHAPES)]]):
        a, b = (random(*shape, dtype=["i4", "i8", "i2"][seed // 3 % 3], seed=k) for k in (0, 1))
        agree(function, a, b, (37, 5, 2, 0)[number], kernel=kernel, ulps=0)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_any_schedule_gives_the_same_floats(seed):
    function = load(source_of(seed), f"<pipeline {seed}>")
    results = []
    for choices in (None, at_random(seed), Choices(otherwise=lambda decision: decision.legal[0])):
        a, b = (random(203, 311, dtype=np.float32, seed=k) / 4 for k in (0, 1))
        results.append((kernel_for(function, choices=choices)(a, b, 9), a))
    assert_same(results[1:], [results[0]] * 2, 0)
