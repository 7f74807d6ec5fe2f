"""Generated programs give what plain Python gives. Set PROGRAMS=first:last to run others, or more."""

import linecache
import os

import numpy as np
import pytest
from oracle import outcome, sharing
from programs import arguments_of, source_of
from targets import TARGETS, kernel_for

SEEDS = range(*map(int, os.environ.get("PROGRAMS", "0:120").split(":")))


def load(source, name):
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace = {}
    exec(compile(source, name, "exec"), namespace)
    return namespace["program"]


def summary(function, make):
    arguments = make()
    result, error = outcome(function, arguments, {})
    values = [*(result or ()), *(each if each.base is None else each.base for each in arguments[:6])]
    return type(error), [type(each) for each in values], sharing(result, arguments), values


@pytest.mark.parametrize("seed", SEEDS)
def test_program(seed):
    source = source_of(seed)
    function = load(source, f"<program {seed}>")
    kernel = kernel_for(function, TARGETS[seed % len(TARGETS)])
    for call in range(2):
        (*got, ours), (*want, theirs) = (summary(each, arguments_of(seed, call)) for each in (kernel, function))
        assert got == want, source
        for pair in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(*pair, err_msg=source, strict=True)
