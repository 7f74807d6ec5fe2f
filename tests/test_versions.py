"""What later versions of Python added or changed. Each test takes the running one as its oracle."""

import itertools
import math
import operator
import sys
import textwrap

import numpy as np
import pytest
from oracle import agree, outcome, public_type, random
from test_generated_programs import load

import hotloop

# The version that a program needs, and its source.
PROGRAMS = {
    "type parameters": (12, """
        def program[T](x: T) -> T:
            type Vector = list[T]
            def shifted[U](y: U, by: int = 2) -> U:
                return y + by
            doubled: Vector = shifted(x) * 2
            return doubled, hotloop.callback(shifted, x, x)
    """),
    "placeholders": (14, """
        halve = functools.partial(lambda a, b: a / b, functools.Placeholder, 2)
        def program(x):
            return halve(x), functools.partial(lambda a, b, c: a - b * c, functools.Placeholder, x)(1, 3)
    """),
    "new keywords": (14, """
        def program(x):
            return functools.reduce(max, x, initial=0.5), list(map(lambda a, b: a * b, x, x[::-1], strict=True))
    """),
    "unpacking in comprehensions": (15, """
        def program(x):
            return [*row for row in (x[:2], x[1:])], {**each for each in ({"a": x[0]}, {"b": x[1], "a": x[2]})}
    """),
    "lazy imports": (15, """
        lazy import cmath
        lazy from math import sqrt
        def program(x):
            return sqrt(abs(x[0])), cmath.sqrt(-4)
    """),
}  # fmt: skip


@pytest.mark.parametrize("name", PROGRAMS)
def test_newer_syntax_and_functions(name):
    version, source = PROGRAMS[name]
    if sys.version_info < (3, version):
        pytest.skip(f"needs Python 3.{version}")
    function = load("import functools, hotloop\n" + textwrap.dedent(source), f"<{name}>")
    kernel = hotloop.jit(function)
    kernel.precompile(random(5))
    agree(function, random(5), kernel=kernel)


@pytest.mark.parametrize(
    "terms",
    [
        [0.1] * 10,
        [0.1] * 100,
        [1e100, 1.0, -1e100],
        [1e100, 1.0, 3, True, -1e100],
        [1e100, 1.0, -1e100, np.float64(2), 0.1],
        [1e308, 1e308, -1e308],
        [math.inf, 1.0],
        [-0.0],
        [1e100 + 1j, 1 + 1e100j, 2.0, -1e100 - 1e100j],
        [],
    ],
)
def test_sum_of_python_s_floats_is_as_exact_as_python_s(terms):
    def totals(terms):
        return sum(terms), sum((each * 1 for each in terms), -0.0)

    # Python 3.11 rounds at each step, so its sums may be reordered.
    mode = "strict" if sys.version_info < (3, 12) else "default"
    agree(totals, terms, kernel=hotloop.jit(totals, math=mode), ulps=0)


@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_python_s_complex_arithmetic_on_special_values(function):
    reals = [0.0, -0.0, 2.0, -0.5, 2.0**1000, math.inf, -math.inf, math.nan]
    numbers = [*reals, 3, *itertools.starmap(complex, itertools.product(reals, reals))]
    kernel = hotloop.jit(lambda a, b: function(a, b), math="strict")
    for pair in itertools.product(numbers, numbers):
        (got, raised), (want, expected) = outcome(kernel, pair, {}), outcome(function, pair, {})
        assert (repr(got), public_type(raised)) == (repr(want), public_type(expected)), pair
