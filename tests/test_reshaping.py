"""The passes that reshape whole nests: pairs visited once, strips, and time tiles beside a history."""

import numpy as np
import pytest
from oracle import agree

import hotloop
from hotloop.errors import Location
from hotloop.ir import ops
from hotloop.ir.expr import Var, constant, make
from hotloop.ir.program import Block, Load, Loop, Store, counter, fresh_buffer
from hotloop.ir.types import FLOAT64
from hotloop.ir.windows import windows_of

rng = np.random.default_rng(8)


def pulls(position, mass):
    offset = position[None, :, :] - position[:, None, :]
    return np.sum((mass * (np.sum(offset**2, axis=-1) + 0.1) ** -1.5)[:, :, None] * offset, axis=1)


def forces(position, mass):
    n, force, energy = len(mass), np.zeros(len(mass)), 0.0
    for i in range(n):
        for j in range(n):
            if i != j:
                gap = position[i, 0] - position[j, 0]
                bond = np.exp(-abs(gap)) / (1 + gap * gap)
                force[i] += mass[j] * bond * gap
                force[j] -= bond * (i - 2 * j)
                energy += bond
    return force, energy


def signed_zeros(position, mass):
    total = np.zeros(len(mass))
    for i in range(len(mass)):
        for j in range(len(mass)):
            gap = np.floor(position[i, 1]) - np.floor(position[j, 1])
            total[i] += np.exp(-gap * gap) * np.tanh(abs(gap) + 1) * np.copysign(mass[j], gap)
    return total


@pytest.mark.parametrize("function", [pulls, forces, signed_zeros])
def test_pairs(function):
    kernel = hotloop.jit(function)
    for count in (96, 131, 7):
        arguments = rng.normal(size=(count, 3)), rng.random(count)
        assert ("column" in kernel.explain(*arguments).ir) == (count > 7)
        agree(function, *arguments, kernel=kernel, ulps=100)


def pair_energy(x):
    gap = x[:, None] - x
    return np.sum(np.exp(-(gap**2)))


def test_the_gradient_of_a_pair_energy():
    x = rng.normal(size=101)
    gap, gradient = x[:, None] - x, hotloop.grad(pair_energy)
    assert "column" in gradient.explain(x).ir
    np.testing.assert_allclose(gradient(x), -4 * np.sum(gap * np.exp(-(gap**2)), axis=1), atol=1e-12)


def responses(rows, weights):
    pull = np.tanh(rows @ weights)
    return np.sum(np.exp(pull)), pull @ rows, rows * pull[:, None]


def summed_responses(rows, weights):
    return np.tanh(rows @ weights) @ rows


@pytest.mark.parametrize("function", [responses, summed_responses])
def test_strips_of_rows(function):
    kernel = hotloop.jit(function)
    assert "strip" in kernel.explain(np.ones((70, 9)), np.ones(9)).ir
    for shape in ((70, 9), (32, 40), (5, 5), (3000, 21), (0, 9)):
        agree(function, rng.normal(size=shape), rng.normal(size=shape[1]), kernel=kernel, ulps=200)


def echoes(x, steps):
    out = np.empty(len(x))
    for i in range(len(x)):
        path, value = np.empty(steps), x[i]
        for t in range(steps):
            path[t] = value = np.sin(value) + 0.1
        for t in range(steps):
            value = value * 0.5 + path[steps - 1 - t]
        out[i] = value
    return out


def test_scratch_arrays_get_an_axis_for_the_lanes():
    kernel = hotloop.jit(echoes)
    assert any(plan.lanes > 1 for plan in kernel.explain(np.ones(200), 20).plans)
    for count, steps in ((200, 20), (64, 9), (3, 30), (70, 0)):
        agree(echoes, rng.normal(size=count), steps, kernel=kernel, ulps=16)


def recorded(u, steps):
    history = np.empty((steps, len(u)))
    for t in range(steps):
        history[t] = u
        u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return history


def test_a_history_does_not_stop_tiling_in_time():
    assert "group" in hotloop.jit(recorded).explain(np.ones(5000), 70).ir
    agree(recorded, rng.random(5000), 70, ulps=16)


def test_windows_use_the_first_of_two_loads_of_one_element():
    at, i = Location("", 0), counter("i", constant(99))
    a, b, first, second = (fresh_buffer(name, FLOAT64, [constant(100)], [0]) for name in "abcd")
    left, right, early, late = (Var(name, FLOAT64) for name in ("left", "right", "early", "late"))
    body = (
        *(Load(at, left, a, (i,)), Load(at, right, a, (i + 1,)), Load(at, early, b, (i,))),
        Store(at, first, (i,), (make(ops.EXP, left) + make(ops.EXP, right)) * early),
        *(Load(at, late, b, (i,)), Store(at, second, (i,), late)),
    )
    found = windows_of(Loop(at, i, constant(99), Block(body), independent=True, shifts=1), 8)
    assert found.windows and [each.result for each in found.body.statements if isinstance(each, Load)] == [early]
    assert isinstance(found.body.statements[0], Load)


def test_short_loops_around_each_other_are_not_all_unrolled():
    def couple(a, b, total):
        for i in range(3):
            for j in range(3):
                for k in range(3):
                    for m in range(3):
                        total[i, m] += a[i, j] @ b[k, m] @ a[k, j]

    arguments = rng.random((3, 3, 3, 3)), rng.random((3, 3, 3, 3)), np.zeros((3, 3, 3, 3))
    kernel = hotloop.jit(couple)
    agree(couple, *arguments, kernel=kernel, ulps=64)
    assert len(kernel.explain(*arguments).ir.splitlines()) < 2000
