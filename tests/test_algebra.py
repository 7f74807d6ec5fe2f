"""The algebra of `math="fast"`: what it makes of small cases, and that it keeps the value of generated ones."""

import random as choices
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import agree, random

import hotloop
from hotloop.ir import ops
from hotloop.ir.expr import Var, evaluate, make, postorder
from hotloop.ir.program import Block, Loop, Program, expressions_in, walk
from hotloop.ir.symbolic import Assumptions
from hotloop.ir.types import FLOAT64
from hotloop.optimize.algebra import cost_of, use_algebra
from hotloop.optimize.identities import Identities
from hotloop.optimize.ledger import Depths
from hotloop.options import DEFAULTS
from hotloop.runtime import compiler
from hotloop.runtime.locks import compiling

NAMES = {"np": np, "exp": np.exp, "log": np.log, "sqrt": np.sqrt}


def function_of(text):
    """a, b, c and d are arrays, and p and q numbers."""
    return eval(f"lambda a, b, c, d, p, q: ({text})", NAMES)


def inputs(dtype=np.float64):
    return *(abs(random(37, seed=k, dtype=dtype)) + 0.5 for k in range(4)), 1.3, 0.6


def after_algebra(function, *arguments, math="fast"):
    steps = {}
    compiler.translate(function, arguments, {}, DEFAULTS._replace(math=math), observe=steps.__setitem__)
    return steps["use_algebra"]


def operations_in_loops(program):
    depths, nodes = Depths(program.body), postorder(expressions_in(program.body))
    return Counter(x.op.name for x in nodes if x.type.is_float and x.operands and x.op.cost and depths[x])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a*b + a*c", "add multiply"),
        ("a*b - c*a + a*d", "add subtract multiply"),
        ("a*b*c + c*b*a", "multiply multiply add"),
        ("2*a + 2*b - 2*c", "add subtract multiply"),
        ("p*a + q*a", "multiply"),
        ("a*b + a*c + d*b + d*c", "add add multiply"),
        ("b*a**3 + c*a**2 + d*a + 1", "add add add multiply multiply multiply"),
        ("a/c + b/c", "add divide"),
        ("a/b + c/d", "add multiply multiply multiply divide"),
        ("a/b/c", "multiply divide"),
        ("a/(b/c)", "multiply divide"),
        ("a - a + b", ""),
        ("(a + b) - a", ""),
        ("a*b/a", ""),
        ("exp(log(a)) + log(exp(b))", "add"),
        ("sqrt(a)**2", ""),
        ("sqrt((a - 1)**2)", "subtract absolute"),
        ("a + 0.0", ""),
        ("a*0 + b", ""),
        ("a*a*a**1.5", "multiply multiply multiply sqrt"),
        ("a**0.3 * a**0.7", ""),
        ("a**2.3 + a**1.3", "power add multiply"),
        ("a**p * a**q * a", "power"),
        ("a**b / a**c", "subtract power"),
        ("(a**1.7)**p", "power"),
        ("(abs(a)**p)**q", "absolute power"),
        ("((a - 1)**-2)**0.7", "subtract absolute power"),
        ("(a**p)**q", "power power"),
        ("exp(a)*exp(b)/exp(c)", "add subtract exp"),
        ("b/exp(a)", "negate exp multiply"),
        ("a*3*p*b*q/7", "multiply multiply"),
        ("a + p + b - q + 1", "add add"),
        ("a/p", "multiply"),
        ("a/d, b/d, c/d", "divide multiply multiply multiply"),
        ("a/(p*d), b/d**2", "divide multiply multiply multiply multiply"),
        ("b/sqrt(a)**3", "fixed_power multiply"),
        ("a**-12 - a**-6", "divide multiply multiply multiply multiply subtract"),
        # What is needed anyway is not taken apart.
        ("a*b + a*c, a*b, a*c", "add multiply multiply"),
        ("exp(a)*exp(b), exp(a), exp(b)", "exp exp multiply"),
    ],
)
def test_small_cases(text, expected):
    function = function_of(text)
    assert operations_in_loops(after_algebra(function, *inputs())) == Counter(expected.split())
    agree(function, *inputs(), ulps=32, kernel=hotloop.jit(function, math="fast"))


@pytest.mark.parametrize("math", ["default", "strict"])
def test_other_modes_do_no_algebra(math):
    program = after_algebra(function_of("a*b + a*c + d/p - a*0"), *inputs(), math=math)
    assert operations_in_loops(program) == {"multiply": 3, "add": 2, "subtract": 1, "divide": 1}


def generated(generator, size):
    """Return a program's lines. Operands are often used again, so that there is much to factor and to cancel."""
    names, lines = list("abcdpq"), []
    forms = [
        *["{} + {}", "{} - {}", "{} * {}", "{} / {}"] * 4,
        *["{0} * {1} + {0} * {2}", "{1} / {0} - {2} / {0}", "{0} * {1} / {0}", "({0} + {1}) - {0}", "-{}", "{} * 2.5"],
        *["{}**2", "{}**3", "{}**-2", "np.power({}, 1.5)", "np.power({}, 0.3)", "np.power({}, -0.5)", "{} + 1"],
        *["np.power({}, np.sin({}))", "np.power({}, np.rint(np.sin({}) * 3))", "sqrt({})", "abs({})", "log({})"],
        *["exp(np.sin({}))", "np.where({} > 0.123, {}, {})"],
    ]
    for number in range(size):
        operands = [generator.choice(names[-4:] if generator.random() < 0.6 else names) for _ in range(3)]
        lines.append(f"t{number} = {generator.choice(forms).format(*operands)}")
        names.append(f"t{number}")
    return lines, names[6:]


def trusted(scope, names, lines, generator):
    """Return where every step is finite, and barely moves when each step's result is disturbed."""
    good = True
    for _ in range(3):
        other = dict(scope)
        for name, line in zip(names, lines, strict=True):
            exec(line, other)
            other[name] = other[name] * (1 + 1e-13 * generator.uniform(-1, 1))
            size = abs(scope[name])
            good &= (abs(other[name] - scope[name]) < 1e-10 * size) & (size > 1e-30) & (size < 1e30)
    return good


def check_generated(seed):
    generator = choices.Random(seed)
    arguments = *(random(400, seed=k) + 1 for k in range(4)), np.float64(1.3), np.float64(-0.6)
    scope, lines, names = {**NAMES, **dict(zip("abcdpq", arguments, strict=True))}, [], []
    with np.errstate(all="ignore"):
        while True:
            lines, names = generated(generator, generator.randint(4, 14))
            exec("\n".join(lines), scope)
            if np.sum(good := trusted(scope, names, lines, generator) & np.ones(400, bool)) >= 20:
                break
    results = [names[-1], *generator.sample(names, 2)]
    body = "\n    ".join([*lines, f"return {', '.join(results)}"])
    exec(f"def function(a, b, c, d, p, q):\n    {body}", defined := dict(NAMES))
    for got, name in zip(hotloop.jit(defined["function"], math="fast")(*arguments), results, strict=True):
        got, want = (np.broadcast_to(each, 400)[good] for each in (got, scope[name]))
        assert_allclose(got, want, rtol=1e-9, err_msg=body)


@pytest.mark.parametrize("seed", range(40))
def test_generated_expressions_keep_their_values(seed):
    check_generated(seed)


def test_reductions_keep_their_form():
    def totals(a, b, p):
        first, second, third, unchanged = 0.0, 1.0, 0.0, 2.0
        for i in range(len(a)):
            first += a[i] * b[i] + p + a[i] * p
            second *= a[i] / b[i] * p
            third -= a[i] / b[i]
            unchanged *= a[i] / a[i]
        return first, second, third, unchanged

    a, b, _, _, p, _ = inputs()
    (loop,) = (each for each in walk(after_algebra(totals, a, b, p).body) if isinstance(each, Loop) and each.carries)
    assert sum(bool(carry.combine) for carry in loop.carries) == 4
    for carry, following in zip(loop.carries, loop.body.yields, strict=True):
        assert not carry.combine or (following.op is carry.combine and carry.variable in following.operands)
    agree(totals, a, b, p, ulps=64, kernel=hotloop.jit(totals, math="fast"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "text",
    [
        "1/(1 + exp(900*a)) + 1/(1 + exp(b))",
        "1/np.where(a > 1, np.inf, a)**12 - 1/np.where(a > 1, np.inf, a)**6",
        "np.where(a > 1, b/sqrt(a - 1), c/(a - 1)), d/sqrt(a - 1)",
        "a*1e-25*1e30*1e20 if a.itemsize == 4 else a*1e-300*1e200*1e200",
        "a/(b*1e15)/(c*1e15)*1e15",
        " + ".join(f"1/(a + {k}e9)" for k in range(1, 50)),
        "((-a)**2)**p, ((-a)**(p - p + 2))**0.5",
        "(a.astype(np.float16) + b.astype(np.float16)).astype(a.dtype)",
        "np.ldexp(a, 3), np.round(a*100), (a*7) % b, (a*7) // b",
    ],
)
def test_range_and_domain_are_kept(text, dtype):
    function = function_of(text)
    agree(function, *inputs(dtype), ulps=64, kernel=hotloop.jit(function, math="fast"))


def test_lengths_and_decimals_are_not_rounded_differently():
    def steps(span):
        return np.zeros(int(span / 49.0))

    assert len(hotloop.jit(steps, math="fast")(49.0)) == 1
    assert hotloop.jit(lambda x: np.round(x, 1), math="fast")(np.array([0.31])) == 0.3


def test_a_gradient_agrees_with_the_default_mode():
    def energy(x, y, depth):
        r = np.sqrt(x * x + y * y)
        return (depth * ((1 / r) ** 12 - (1 / r) ** 6) + np.exp(-r) / r).sum()

    x, y, _, _, depth, _ = inputs()
    fast = hotloop.grad(hotloop.jit(energy, math="fast"), (0, 1))
    assert_allclose(fast(x, y, depth), hotloop.grad(energy, (0, 1))(x, y, depth), rtol=1e-12)


def test_work_is_linear_and_the_result_is_repeatable(monkeypatch):
    visits, identities = [], Identities.of
    monkeypatch.setattr(Identities, "of", lambda self, node: visits.append(node) or identities(self, node))

    def run(length):
        visits.clear()
        with compiling():
            x, y = Var("x", FLOAT64), Var("y", FLOAT64)
            value = x
            for step in range(length):
                value = (value * x + value * y) / (make(ops.SIN, value) + (step + 2)) + 1
            program = use_algebra(Program("chain", (x, y), Block((), (value,)), Assumptions("fast")))
            costs = [cost_of([each], Depths(Block())) for each in (value, *program.body.yields)]
            assert costs[1] <= costs[0] - length
            before, after = (evaluate(each, {x: 0.3, y: 0.4}) for each in (value, *program.body.yields))
            assert after == pytest.approx(before, rel=1e-13)
            return len(visits), after

    assert run(400)[0] <= 4.2 * run(100)[0]
    assert_array_equal(run(50), run(50))
