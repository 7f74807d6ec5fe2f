"""Derivatives through loops, branches and updates in place."""

import math
import os
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from slopes import curvature_agrees, slopes_agree

import hotloop
from hotloop.transforms import tapes

rng = np.random.default_rng(7)
X, Y = rng.uniform(0.2, 1.0, (2, 11))
PLACES = rng.integers(0, 11, 23)
STEPS = 13


def updates(x, y):
    z = x * y
    z[1:] += z[:-1] * x[1:]
    z[::2] *= np.sin(z[::2])
    view = z[3:9].reshape(2, 3)
    view[1] = view[0] ** 2
    x *= z
    return x + z


def scatters(x, y):
    z = np.sin(x)
    np.add.at(z, PLACES, y[PLACES] * z[PLACES[::-1]])
    z[PLACES] = z[PLACES] * np.arange(23)
    np.maximum.at(z, PLACES[:11], 9 * y)
    np.multiply.at(z, PLACES[:11], x)
    return z


def tridiagonal(x, y):
    n, c, d = len(x), np.empty(len(x)), y.copy()
    c[0] = x[0] / 3
    for i in range(1, n):
        pivot = 3 - x[i] * c[i - 1]
        c[i] = x[i] / pivot
        d[i] = (d[i] - x[i] * d[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        d[i] -= c[i] * d[i + 1]
    return d


def factorization(x, y):
    a = np.outer(x, y) + 5 * np.eye(len(x))
    for k in range(len(x)):
        for i in range(k + 1, len(x)):
            a[i, k] /= a[k, k]
            for j in range(k + 1, len(x)):
                a[i, j] -= a[i, k] * a[k, j]
    return a


def rebinding(x, y):
    old, new = x, x * y
    for t in range(STEPS):
        old, new = new, 0.5 * np.sin(new + np.roll(old, 1)) + y * t / 10
        if new[t % 5] > 1.1:
            new = new * 0.7
    return old * new


def swapping(x, y):
    u, v = x.copy(), x.copy()
    for _ in range(STEPS):
        v[1:-1] = u[1:-1] + 0.1 * y[1:-1] * u[1:-1] * (u[2:] - 2 * u[1:-1] + u[:-2])
        u, v = v, u
    return u


def history(x, y):
    path = np.zeros((STEPS + 1, len(x)))
    path[0] = x
    for t in range(STEPS):
        path[t + 1] = path[t] + 0.1 * np.cos(path[t] * y) * path[t].mean()
    return path


def ensemble(x, y):
    for _ in range(STEPS):
        y = y - 0.1 * np.sin(x)
        x = x + 0.1 * y
    return x * y


def iterations(x, y):
    out = np.empty(len(x))
    for i in range(len(x)):
        root = 1 + y[i]
        while abs(root * root - x[i]) > 1e-13:
            root = (root + x[i] / root) / 2
        out[i] = root
    return out


def relaxation(x, y):
    u = x.copy()
    for _ in range(STEPS // 4):
        count = 0
        while count < 2 + int(u[0] * 3):
            u[1:] = 0.5 * (u[1:] + np.sin(u[:-1]) * y[1:])
            count += 1
        u[0] = 0.3 + 0.5 * u[-1]
    return u


def exits(x, y):
    total = 0
    for i in range(len(x)):
        if x[i] < 0.3:
            continue
        for j in range(len(y)):
            total += math.sqrt(x[i]) * y[j] / (1 + total)
            if y[j] > 0.9:
                break
        if total > 4:
            return total * x[i]
    return total


def ragged(x, y):
    z = x.copy()
    for row in range(len(x)):
        for k in range(PLACES[row], PLACES[row] + PLACES[row + 1]):
            z[row] = z[row] * 0.5 + np.sin(z[PLACES[k]]) * y[row]
    return z


def attempts(x, y):
    total = 0.0
    for i in range(len(x)):
        try:
            term = math.log(x[i] - 0.5) * y[i]
        except ValueError:
            term = y[i] ** 2
        total += term
    return total


def table(x, y):
    cost = np.zeros((len(x) + 1, len(y) + 1))
    for i in range(len(x)):
        for j in range(len(y)):
            cost[i + 1, j + 1] = (x[i] - y[j]) ** 2 + np.logaddexp(cost[i, j + 1], 0.5 * cost[i + 1, j])
    return cost[-1]


def running(x, y):
    product, most, least = 1.0, -np.inf, np.inf
    for i in range(len(x)):
        product, most, least = product * 2 * x[i], max(most, y[i] * y[i]), np.minimum(least, x[i])
    return product + most * least


def spectral(x, y):
    for _ in range(STEPS):
        x = np.fft.irfft(np.fft.rfft(np.sin(x) * y) * np.exp(-0.1j * np.arange(6)), len(x))
    return x


def growing(x, y):
    values, rows = [x[0]], []
    for t in range(STEPS + 20):
        values.append(values[-1] * math.cos(y[t % 11]) + x[t % 11])
        x = np.sin(x) * y
        rows.append(x)
    return np.array(values).sum() * np.array(rows)


PROGRAMS = [
    updates, scatters, tridiagonal, factorization, rebinding, swapping, history, ensemble, iterations, relaxation,
    exits, ragged, attempts, table, running, spectral, growing,
]  # fmt: skip


@pytest.fixture
def small_tapes(monkeypatch):
    monkeypatch.setattr(tapes, "LARGEST_TAPE", 4)
    monkeypatch.setattr(tapes, "LARGEST_TAPE_OF_AN_ELEMENT", 4)


@pytest.mark.parametrize("function", PROGRAMS)
def test_programs(function):
    slopes_agree(function, X, Y, step=1e-5)


@pytest.mark.parametrize("function", [rebinding, swapping, ensemble, factorization, spectral])
def test_checkpoints_change_nothing(function, request):
    def gradient():
        return hotloop.grad(lambda x, y: np.sum(function(x, y) ** 2), (0, 1))

    whole, before = gradient()(X, Y), gradient().explain(X, Y).ir
    request.getfixturevalue("small_tapes")
    assert gradient().explain(X, Y).ir.count("segment") > before.count("segment")
    assert_allclose(gradient()(X, Y), whole, rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize("function", [updates, tridiagonal, rebinding, iterations, spectral])
def test_second_derivatives(function):
    curvature_agrees(lambda x: np.sum(function(x, Y * 1) ** 3), X, step=1e-5)


def test_an_argument_that_is_differentiated_is_not_changed():
    x = X.copy()
    hotloop.grad(lambda x: updates(x, Y).sum())(x)
    assert_array_equal(x, X)


def test_other_arrays_are_changed_once():
    def function(x, work, calls):
        calls[0] += 1
        work[:] = x * work
        work *= work
        return work.sum()

    work, calls = Y.copy(), np.zeros(1, int)
    assert_allclose(hotloop.grad(function)(X, work, calls), 2 * X * Y**2)
    assert_allclose(work, (X * Y) ** 2)
    assert calls[0] == 1


def test_effects_happen_once_and_in_order(capsys):
    def price(scale, generator):
        path = np.ones(5)
        for t in range(STEPS):
            path = path * (1 + scale * generator.standard_normal(5)) + scale * generator.random()
            print(t)
        return path.sum()

    ours, theirs = np.random.default_rng(1), np.random.default_rng(1)
    gradient = hotloop.grad(price)(0.1, ours)
    assert capsys.readouterr().out.split() == list(map(str, range(STEPS)))
    assert_allclose(gradient, price(0.1 + 1e-30j, theirs).imag * 1e30)
    assert ours.random() == theirs.random()


class Writer:
    """Random programs over arrays a, b and c, a matrix m, and numbers s and t. All values stay near one."""

    def __init__(self, seed):
        self.random, self.lines, self.counters = random.Random(seed), [], []

    def index(self):
        choices = [str(self.random.randrange(5)), "-1"]
        choices += [text.format(i) for i in self.counters for text in ("{}", "{}", "({} + 1) % n", "places[{}]")]
        return self.random.choice(choices)

    def number(self, depth=2):
        pick = self.random.choice
        if not depth or self.random.random() < 0.2:
            return pick(["s", "t", f"{pick('abc')}[{self.index()}]", f"m[{self.index()}, {self.index()}]"])
        if self.random.random() < 0.2:
            return pick(["np.mean({})", "np.max({})", "np.dot({}, b) / n"]).format(self.array(depth - 1))
        return self.combined(self.number(depth - 1), self.number(depth - 1))

    def array(self, depth=2):
        pick = self.random.choice
        if not depth or self.random.random() < 0.2:
            name = pick("abc")
            return pick(
                [
                    name,
                    name,
                    f"{name}[::-1]",
                    f"np.roll({name}, 1)",
                    f"{name}[places]",
                    f"m[{self.index()}]",
                    f"m[:, {self.index()}]",
                ]
            )
        if self.random.random() < 0.15:
            return pick(["(m @ {} / n)", "(np.cumsum({}) / n)", "(m * {}).mean(axis=0)"]).format(self.array(depth - 1))
        return self.combined(self.array(depth - 1), pick([self.array, self.number])(depth - 1))

    def combined(self, x, y):
        forms = [
            "np.sin({} * {})",
            "(0.5 * ({} + {}))",
            "np.tanh({} - {})",
            "({} / (1.5 + {} ** 2))",
            "np.cos({} + 0.3 * {})",
        ]
        return self.random.choice([*forms, "np.where({0} > 0.37, {1} * 0.5, np.cos({0}))[()]"]).format(x, y)

    def block(self, indent, count):
        for _ in range(count):
            self.statement(indent)

    def statement(self, indent):
        pick, name = self.random.choice, self.random.choice("abc")
        simple = [
            lambda: f"{pick('st')} = {self.number()}",
            lambda: f"s += 0.1 * {self.number()}",
            lambda: f"{name}[{self.index()}] = {self.number()}",
            lambda: f"m[{self.index()}, {self.index()}] {pick('+*')}= 0.3 * {self.number()}",
            lambda: f"{name} = 1.0 * {self.array()}",
            lambda: f"{name}[1:] = {self.array()}[:-1]",
            lambda: f"{name} *= np.cos({self.array()})",
            lambda: f"m[{self.index()}] = {self.array()}",
            lambda: f"np.add.at({name}, places, 0.1 * {self.array()})",
            lambda: "a, b = b, a",
        ]
        kind = self.random.random() if len(indent) < 12 else 1
        if kind > 0.4:
            self.lines.append(indent + pick(simple)())
        elif kind < 0.12:
            self.lines.append(f"{indent}if {self.number(1)} > 0.41:")
            self.block(indent + "    ", 2)
            self.lines.append(f"{indent}else:")
            self.block(indent + "    ", 1)
        else:
            i = f"i{len(self.lines)}"
            if kind < 0.19:
                self.lines += [
                    f"{indent}{i} = 0",
                    f"{indent}while {i} < 1 or ({i} < 4 and t < 0.73):",
                    f"{indent}    {i} += 1",
                ]
            else:
                self.lines.append(f"{indent}for {i} in range({pick(['n', 'n - 1, 1, -1', *self.counters])}):")
            self.counters.append(i)
            self.block(indent + "    ", self.random.randint(1, 3))
            self.counters.pop()

    def source(self):
        self.block("    ", 3)
        start = ["import numpy as np", "places = np.array([4, 0, 0, 2, 4])", "def program(a, b, s):"]
        start.append("    n, c, t, m = len(a), a * b, np.float64(0.6), np.outer(a, b)")
        return "\n".join([*start, *self.lines, "    return np.sin(m) * s + np.outer(a + t, b * c)", ""])


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("DERIVATIVES", "43:47").split(":"))))
def test_generated_programs(seed, tmp_path, request):
    path, namespace = tmp_path / "program.py", {}
    path.write_text(Writer(seed).source())
    print(path.read_text())
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    if seed % 3 == 0:
        request.getfixturevalue("small_tapes")
    slopes_agree(namespace["program"], X[:5], Y[:5], np.float64(0.8), step=1e-6, tolerance=1e-5)
