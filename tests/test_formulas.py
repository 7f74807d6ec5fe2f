"""`explain(...).latex` and `.graphviz`."""

import math
import re

import numpy as np
import pytest
from science import PROGRAMS

import hotloop

VECTOR, MATRIX = np.ones(9), np.ones((9, 9))
MARKUP = 'a$}\\input{x}%#"&amp;^~_\n'


def rows(function, *arguments, **keywords):
    """Return the rows without their spacing."""
    kernel = function if isinstance(function, hotloop.Kernel) else hotloop.jit(function)
    first, *lines, last = kernel.explain(*arguments, **keywords).latex.split("\n")
    assert (first, last) == (r"\begin{aligned}", r"\end{aligned}")
    return [re.sub(r"\\left|\\right|\\, |\\qquad | \\\\$|^&|&(?=[=\\](?!text))", "", line) for line in lines]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x - (y + z)", "x - (y + z)"),
        ("x + (y - z)", "x + y - z"),
        ("x + (-y - z)", "x - y - z"),
        ("x - (-y)", "x + y"),
        ("-(x + y) * z", "-z (x + y)"),
        ("(x + y) / (y * z)", r"\frac{x + y}{y z}"),
        ("x / 2 + 3 * y * 5", r"\frac{x}{2} + 3 \cdot 5 y"),
        ("(-x) ** 3", "(-x)^{3}"),
        ("(x / y) ** z", r"(\frac{x}{y})^{z}"),
        ("(x**y) ** z", "(x^{y})^{z}"),
        ("x ** (y + 1)", "x^{y + 1}"),
        ("np.sqrt(x * x + y) + z**-1.5", r"\sqrt{y + x^{2}} + \frac{1}{z^{3/2}}"),
        ("2 * np.pi * np.log1p(x) * 1e-9", r"2 \cdot 10^{-9} \pi \ln(1 + x)"),
        ("abs(x) + np.floor(y)", r"|x| + \lfloor y\rfloor"),
        ("x if 0 < y else z", r"\begin{cases} x & \text{if } y > 0 \\ z & \text{otherwise} \end{cases}"),
        ("(x < y) & ((y < z) | (x == z))", r"(x < y \land (y < z \lor x = z))"),
    ],
)
def test_notation(text, expected):
    # Without its source, a function shows only the branch that this call takes.
    source = f"lambda x, y, z: {text}"
    function = eval(source)
    assert rows(function, *np.array([1.0, 2.0, 3.0])) == [rf"\mathrm{{result}} = {expected}"]


def test_names_are_the_users_own():
    def total(theta, omega_p, x0, lambda_, Δt, speed, ray, z):
        return theta * omega_p * x0 * lambda_ * Δt * speed * ray[1] * z.imag

    names = r"\theta \omega_{p} x_{0} \lambda \mathrm{{\Delta}t} \mathrm{speed} \mathrm{ray}_{1} \operatorname{Im} z"
    (row,) = rows(total, *[1.0] * 6, (1.0, 2.0), 1j)
    assert sorted(row.split()[2:]) == sorted(names.split())


def test_a_gradient_is_written_as_partial_derivatives():
    def f(x, theta):
        return x * x * math.sin(theta)

    expected = [
        r"\frac{\partial f}{\partial x} = 2 x \sin(\theta)",
        r"\frac{\partial f}{\partial \theta} = x^{2} \cos(\theta)",
    ]
    assert rows(hotloop.grad(f, (0, 1)), 1.0, 2.0) == expected
    assert rows(hotloop.value_and_grad(f, 1), 1.0, 2.0) == [r"f = x^{2} \sin(\theta)", expected[1]]


def test_a_shared_part_gets_a_name_that_is_free():
    def f(t, y):
        part = np.exp(t * y + 1)
        return part / (part + y)

    assert rows(f, 1.0, 2.0) == [r"s_{1} = \exp(t y + 1)", r"\mathrm{result} = \frac{s_{1}}{y + s_{1}}"]


def test_the_mode_shows():
    def f(a, b, c):
        return a * b + a * c

    assert rows(f, 1.0, 2.0, 3.0) == [r"\mathrm{result} = a b + a c"]
    assert rows(hotloop.jit(f, math="fast"), 1.0, 2.0, 3.0) == [r"\mathrm{result} = a (b + c)"]


def test_arrays_have_subscripts_and_sums():
    assert rows(lambda A, x: np.tanh(A @ x), MATRIX, VECTOR) == [
        r"\mathrm{result}_{i} = \tanh(\sum_{0 \le k < N_{A,1}} A_{i,k} x_{k}) (0 \le i < N_{A,0})"
    ]
    assert rows(lambda u: u[1:] - u[:-1], VECTOR) == [r"\mathrm{result}_{i} = u_{i + 1} - u_{i} (0 \le i < N_{u} - 1)"]
    assert rows(lambda A: A.ravel() * 2, MATRIX)[0].startswith(r"\mathrm{result}_{i} = 2 \operatorname{flat}(A)_{i}")


def test_a_loop_in_order_is_a_recurrence():
    def logistic(x, r, n):
        for k in range(n):
            x = r * x * (k - x)
        return x

    assert rows(logistic, 0.5, 3.0, 100) == [
        r"{x'}^{(0)} = x",
        r"\text{for }0 \le k < n\text{, in order:}",
        r"\quad {x'}^{(k+1)} = r {x'}^{(k)} (k - {x'}^{(k)})",
        r"\mathrm{result} = {x'}^{(n)}",
    ]


def test_an_element_is_named_before_it_is_overwritten():
    def swap(a, b):
        a[0], b[0] = b[0], a[0]

    assert rows(swap, VECTOR, VECTOR + 1) == ["t_{1} = a_{0}", r"a_{0} \gets b_{0}", r"b_{0} \gets t_{1}"]


def test_strings_stay_text():
    def f(table, **others):
        return table[MARKUP] * others[MARKUP], MARKUP

    f.__name__ = MARKUP
    report = hotloop.jit(f).explain({MARKUP: 2.0}, **{MARKUP: 3.0})
    escaped = r'\text{a\$\}\textbackslash{}input\{x\}\%\#"\&amp;\textasciicircum{}\textasciitilde{}\_ }'
    assert report.latex.count(escaped) == 2 and r"\input" not in report.latex
    assert report.graphviz.count(r'label="a$}\\input{x}%#\"&amp;amp;^~_ "') == 2


def parse_dot(text):
    """Return each node's label with the labels of its clusters, and the edges."""
    nodes, edges, clusters = {}, [], [None]
    first, *lines, last = (line.strip() for line in text.split("\n"))
    assert (first, last) == ("digraph {", "}")
    for line in lines:
        assert '"' not in re.sub(r'"(\\.|[^"\\])*"', "", line)
        if line.startswith("subgraph cluster_"):
            clusters.append(None)
        elif line == "}":
            clusters.pop()
        elif line.startswith("label="):
            clusters[-1] = line[7:-1]
        elif found := re.match(r'(n\d+) \[label="((\\.|[^"\\])*)"', line):
            nodes[found[1]] = found[2], clusters[1:]
        elif found := re.match(r"(n\d+) -> (n\d+)", line):
            edges.append(found.groups())
    assert len(clusters) == 1 and {each for edge in edges for each in edge} <= nodes.keys()
    return nodes, edges


def test_the_graph_has_loops_as_clusters():
    def norms(A, scale):
        return np.exp(scale) * np.sqrt((A * A).sum(axis=1))

    nodes, edges = parse_dot(hotloop.jit(norms).explain(MATRIX, 2.0).graphviz)
    around = {label.split("\\n")[0]: clusters for label, clusters in nodes.values()}
    assert [len(around[each]) for each in ("exp", "sqrt", "+", "result")] == [0, 1, 2, 0]
    assert f"test_formulas.py:{norms.__code__.co_firstlineno + 1}  return np.exp(scale)" in around["sqrt"][0]
    assert {("scale", "exp"), ("exp", "*"), ("sqrt", "*")} <= {(nodes[a][0], nodes[b][0]) for a, b in edges}


@pytest.mark.parametrize("name", list(PROGRAMS)[::12])
def test_whole_programs_are_well_formed(name):
    function, make = PROGRAMS[name]
    report = hotloop.jit(function).explain(*make())
    assert parse_dot(report.graphviz)[1]
    for row in report.latex.split("\n"):
        plain = re.sub(r"\\[{}]", "", row)
        assert plain.count("{") == plain.count("}") and row.count(r"\left") == row.count(r"\right")


def test_a_long_chain_is_written_in_rows_of_bounded_length():
    lines = "\n    ".join(["x = np.sin(x) * y + 1"] * 300)
    exec(f"def chain(x, y):\n    {lines}\n    return x", scope := {"np": np})
    written = rows(scope["chain"], 1.0, 2.0)
    assert "".join(written).count(r"\sin") == 300 and max(map(len, written)) < 200
