"""The passes against the interpreter, the verifier, the prover, and code for machines other than this one."""

import re

import numpy as np
import pytest
import test_loops
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import agree, assert_same, random
from targets import MACHINES

import hotloop
from hotloop.backends.llvm.target import assembly_of
from hotloop.errors import Location
from hotloop.ir.expr import Var, constant, evaluate, maximum, minimum
from hotloop.ir.interpreter import interpret
from hotloop.ir.program import Block, Check, Program
from hotloop.ir.schedule import THREADS
from hotloop.ir.symbolic import Assumptions, Prover, interval
from hotloop.ir.types import BOOL, INDEX, MEMORY
from hotloop.ir.verifier import verify
from hotloop.lower import outline
from hotloop.runtime import compiler, services


@pytest.mark.parametrize("function", test_loops.FUNCTIONS)
def test_every_pass_keeps_the_meaning(function):
    """The interpreter also asserts that every access is in range."""
    x, v, outcomes = random(11), random(11, seed=1), []

    def run(name, program):
        if name == "lower":
            return
        memories = {"x": x.copy(), "v": v.copy()}
        arguments = {**program.assumptions.examples, THREADS: 2}
        arguments.update({p: (memories[p.name].view(np.uint8), 0) for p in program.parameters if p.type is MEMORY})
        results = [
            each[0].view(np.int16 if len(each[0]) == 22 else float) if isinstance(each, tuple) else each
            for each in interpret(program, arguments)
        ]
        outcomes.append((results, memories))

    compiler.translate(function, (x, v, 0.01, 3), {}, caution=1, observe=run)
    function(x, v, 0.01, 3)
    for outcome in outcomes:
        assert_same(outcome, (outcomes[0][0], {"x": x, "v": v}), 64)


def test_verifier_rejects_an_undefined_variable_and_a_wrong_type():
    at, flag = Location("", 0), Var("flag", BOOL)
    with pytest.raises(AssertionError, match="undefined"):
        verify(Program("bad", (), Block((Check(at, flag, None),)), Assumptions()))
    with pytest.raises(AssertionError, match="Boolean"):
        verify(Program("bad", (), Block((Check(at, constant(1), None),)), Assumptions()))


OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a // b,
    lambda a, b: a % b,
    minimum,
    maximum,
]
TREES = st.recursive(
    st.sampled_from(["n", "i", "j", -1, 1, 2, 3]),
    lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=6,
)


@settings(max_examples=400, deadline=None, derandomize=True)
@given(TREES)
def test_what_the_prover_proves_is_true(tree):
    n = Var("n", INDEX, constant(0), constant(100))
    i = Var("i", INDEX, constant(0), n - 1)
    j = Var("j", INDEX, i + 1, n)

    def build(node):
        return (
            node[0](*map(build, node[1:]))
            if isinstance(node, tuple)
            else {"n": n, "i": i, "j": j}.get(node)
            if isinstance(node, str)
            else constant(node)
        )

    index = build(tree)
    values = [evaluate(index, {n: a, i: b, j: c}) for a in range(7) for b in range(a) for c in range(b + 1, a + 1)]
    assert interval(index)[0] <= min(values) <= max(values) <= interval(index)[1]
    assert not Prover().nonnegative(index - min(values) - 1)
    assert not Prover().nonnegative(max(values) - 1 - index)


def everything(x, k, n):
    hashed = (n * n + 7) % 1_000_003 + float(n * n)
    return np.tan(x) + x**x + np.fmod(x, 3) + hashed, x[k].sum(), k // 7, np.bincount(k), x.astype(np.uint64)


@pytest.mark.parametrize(
    ("family", "vectors"), [("avx512", r"%zmm"), ("avx2", r"%ymm"), ("sse2", r"%xmm"), ("neon", r"v\d+\.2d")]
)
def test_each_target_has_its_vectors_and_needs_no_compiler_helper(family, vectors):
    machine = MACHINES[family]
    assembly = assembly_of(
        compiler.translate(everything, (np.ones(9), np.ones(9, int), 5), {}, machine=machine).text, machine
    )
    assert re.search(vectors, assembly)
    assert not re.findall(r"\b__\w+[tdsh][if]\d?\b", assembly + assembly_of(services.library_text(machine), machine))


def test_body_names_nothing_of_python():
    source = hotloop.jit(everything).explain(np.ones(9), np.ones(9, int), 5).source
    functions = re.findall(r"^define[^@]*@(\w+)(.*?)^}", source, re.MULTILINE | re.DOTALL)
    assert [name for name, text in functions if "Py" in text] == ["entry", "search_namespace"]
    assert [name for name, text in functions if "@search_namespace" in text] == ["entry"]


def test_explain_tells_by_line_what_fused_and_what_held_a_loop_back():
    def smooth(x):
        y = x * 2
        y = np.exp(y)
        for i in range(1, len(y)):
            y[i] += y[i - 1]
        return y

    line, report = smooth.__code__.co_firstlineno, hotloop.jit(smooth).explain(np.ones(9))
    assert f"test_compiler.py:{line + 1}: y = x * 2\n  - fused with test_compiler.py:{line + 2}\n" in str(report)
    assert re.search(
        r"len\(y\)\):\n  - not vectorized: an iteration may use an element of .* that another", str(report)
    )
    assert "exp(" in report.ir
    assert "entry:" in report.assembly


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_long_function_is_cut_into_routines(monkeypatch, in_a_loop):
    monkeypatch.setattr(outline, "_PART", 8)

    def steps(a, b, k):
        total = a.sum()
        c = np.sort(a) - a.mean()
        b[1:] += c[:-1]
        total += b[k] * c.max()
        return c[::-1].cumsum() + total, total

    def repeated(a, b, k):
        while b[0] < 9:
            b[0] += 3
            a, total = steps(a, b, k)
        return a, total

    function = repeated if in_a_loop else steps
    assert "@routine1" in hotloop.jit(function).explain(np.arange(9.0), np.ones(9), 2).source
    for k in (2, 9):
        agree(function, np.arange(9.0), np.ones(9), k, ulps=16)
