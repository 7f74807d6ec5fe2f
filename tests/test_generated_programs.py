"""Generated programs give what plain Python gives.

For the long mode, set PROGRAMS to the number to run, and PROGRAMS_SEED to draw others.
"""

import linecache
import os

import pytest
from hypothesis import HealthCheck, assume, given, seed, settings, strategies
from oracle import assert_same, outcome, public_type, sharing
from programs import arguments_of, sources
from targets import TARGETS, kernel_for

COUNT, SEED, PARTS = int(os.environ.get("PROGRAMS", 120)), int(os.environ.get("PROGRAMS_SEED", 0)), 4


def load(source, name="<program>"):
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace = {}
    exec(compile(source, name, "exec"), namespace)
    return namespace["program"]


def summary(function, make):
    arguments = make()
    result, error = outcome(function, arguments, {})
    memory = [each if each.base is None else each.base for each in arguments[:6]]
    same = [a is b for a in result or () for b in (*result, arguments[-2]) if isinstance(a, list)]
    return public_type(error), sharing(result, arguments), same, (result, memory, arguments[-2:])


def check(source, number):
    function = load(source)
    kernel = kernel_for(function, TARGETS[number % len(TARGETS)])
    (*got, ours), (*want, theirs) = (summary(each, arguments_of(number)) for each in (kernel, function))
    assert got == want
    assert_same(ours, theirs, 0)


@pytest.mark.parametrize("part", range(PARTS))
def test_programs(part):
    passed = set()

    @seed(SEED * PARTS + part)
    @settings(max_examples=COUNT // PARTS, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(sources(), strategies.integers(0, 2**32))
    def test(source, number):
        # Hypothesis often varies only the arguments, which would not count as another program.
        assume(source not in passed)
        check(source, number)
        passed.add(source)

    test()
