"""Selections by one mask share its count, for as long as the mask stays the same."""

import numpy as np
import pytest
from oracle import agree, assert_same, random

import hotloop


def keeps(x, y, mask):
    first = x[mask]
    first += 1
    y[mask] = first * x[mask] - y[mask]
    return np.flatnonzero(mask) * first


def changes(x, y, mask):
    own = mask & (y > -9)
    first = x[own]
    own[::3] = True
    return first, y[own]


def changes_by_another_name(x, y, mask):
    own = mask.copy()
    other = own if x[0] > -9 else mask
    first = x[own]
    other[::3] = True
    return first, y[own]


def changes_itself(x, _, mask):
    mask[mask] = x[mask] > 0
    return x[mask]


def changes_in_a_loop(x, y, mask):
    total = x[mask].sum()
    for k in range(len(x) // 40):
        total += y[mask].sum()
        mask[k] = not mask[k]
    return total, x[mask]


def changes_in_python(x, y, mask):
    own = mask.copy()
    first = x[own]
    np.place(own, y > 0, [True])
    return first, y[own]


def counts_in_a_branch(x, y, mask):
    total = x[mask].sum() if x[0] > 9 else 0.0
    return total, y[mask]


def takes_other_parts(x, y, mask):
    return x[1:][mask[1:]], y[:-1][mask[:-1]], x[mask[::-1]], y[mask]


CHANGING = [changes, changes_by_another_name, changes_itself, changes_in_a_loop, changes_in_python]


@pytest.mark.parametrize("function", [keeps, *CHANGING, counts_in_a_branch, takes_other_parts])
def test_each_selection_sees_the_mask_as_it_is_then(function):
    for size in (200, 40_000):
        agree(function, random(size).round(), random(size, seed=1).round(), random(size, seed=2) > 0)


def test_a_mask_that_shares_memory_with_what_is_written():
    def overwrites(x, flags, mask):
        first = x[mask]
        flags[::2] = True
        return first, x[mask]

    x, ours, theirs = random(99), random(99) > 0, random(99) > 0
    assert_same(hotloop.jit(overwrites)(x, ours[::-1], ours), overwrites(x, theirs[::-1], theirs), 0)


def test_selections_by_one_mask_need_no_check_of_their_lengths():
    assert "ValueError" not in hotloop.jit(keeps).explain(random(200), random(200), random(200) > 0).ir


def test_explain_gives_each_array_a_name_of_its_own():
    lines = str(hotloop.jit(takes_other_parts).explain(random(200), random(200), random(200) > 0)).splitlines()
    names = [line.split()[0] for line in lines if " = float64[" in line or " = uint64[" in line]
    assert len(set(names)) == len(names) >= 8
