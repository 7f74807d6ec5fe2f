"""A matrix that a loop goes through by columns is transposed for that time, and nobody can tell."""

import numpy as np
import pytest
from oracle import agree, random

import hotloop


def descend(a, residual, sweeps):
    for _ in range(sweeps):
        for j in range(a.shape[1]):
            residual -= a[:, j] * (a[:, j] @ residual / 500)


def orthogonalize_in_place(a, _, sweeps):
    for _ in range(sweeps):
        for j in range(1, a.shape[1]):
            a[:, j] -= a[:, j - 1] * np.sum(a[:, j] * a[:, j - 1]) / 500


def orthogonalize(a, residual, sweeps):
    own = a.copy()
    row = own[3]
    orthogonalize_in_place(own, residual, sweeps)
    return own, row.sum()


def orthogonalize_until_an_error(a, residual, sweeps):
    own = a.copy()
    try:
        for k in range(sweeps):
            for j in range(1, a.shape[1]):
                own[:, j] -= own[:, j - 1] * np.sum(own[:, j] * own[:, j - 1]) / 500 * residual[k * j]
    except IndexError:
        pass
    return own


@pytest.mark.parametrize(
    ("function", "is_transposed"),
    [(descend, True), (orthogonalize, True), (orthogonalize_in_place, False), (orthogonalize_until_an_error, False)],
)
def test_columns_are_made_rows_unless_that_could_show(function, is_transposed):
    kernel, a, residual = hotloop.jit(function), random(53, 21), random(53)
    for sweeps in (5, 0):
        agree(function, a, residual, sweeps, kernel=kernel, ulps=256)
    assert ("transposed" in kernel.explain(a, residual, 5).ir) == is_transposed
    assert "transposed" not in kernel.explain(a[:, :9].copy(), residual, 5).ir


def test_a_matrix_that_shares_memory_with_what_is_written_stays():
    got, want = random(53, 21), random(53, 21)
    hotloop.jit(descend)(got, got[:, 4], 5)
    descend(want, want[:, 4], 5)
    np.testing.assert_allclose(got, want, atol=1e-12)


def test_the_rows_of_a_matrix_in_fortran_order_are_its_columns():
    kernel, a = hotloop.jit(lambda a, residual: descend(a.T, residual, 5)), np.asfortranarray(random(21, 53))
    agree(kernel.__wrapped__, a, random(53), kernel=kernel, ulps=256)
    assert "transposed" in kernel.explain(a, random(53)).ir
