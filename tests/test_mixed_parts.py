"""A value whose type depends on the data may be part of a slice or of a tuple."""

import numpy as np
import pytest
from oracle import agree
from test_generated_programs import load

import hotloop

SOURCE = """import math
import numpy as np
def program(a, choices):
    k, items = int(choices[0]), [1.0, 2.0, 3.0]
    bound, target = k or None, a if k else None
    whole, real = 1 if k else choices[0] + 2, 1.5 if k else a[0, 1]
    {}
    return items
"""
READS = [
    "a[1:bound]", "a[bound:]", "a[::bound]", "a[:bound, 1:bound]", "a[: -k or None]", "a[np.s_[1:bound], [0, 2]]",
    "items[:bound]", "sum(items[bound:])", "np.pad(a, (1, whole))", "np.pad(a, ((whole, 1), (0, whole)), 'edge')",
    "math.dist((real, whole), (0, 0))", "np.add(a, 1, out=(target,))", "np.zeros((whole, 2))",
]  # fmt: skip
WRITES = ["a[:bound] = 5", "a[1, bound:] += 5", "items[:bound] = [7.0]", "del items[bound:]"]


@pytest.mark.parametrize("statement", [*(f"return {each}" for each in READS), *WRITES])
def test_each_path_gives_what_python_does(statement):
    function = load(SOURCE.format(statement), f"<{statement}>")
    kernel = hotloop.jit(function)
    for k in (2, 0):
        assert agree(function, np.arange(9.0).reshape(3, 3), np.array([k]), kernel=kernel) is None


def test_a_list_may_turn_out_to_extend_itself():
    def function(choices):
        items = [1, 2]
        items.extend([3] if choices[0] else items)
        return items

    kernel = hotloop.jit(function)
    assert [kernel(np.array([k])) for k in (1, 0)] == [[1, 2, 3], [1, 2, 1, 2]]


def test_a_dict_that_a_branch_chose_is_merged_by_its_items():
    def function(choices):
        chosen = {(1, 2): 3} if choices[0] else {(4, 5): 6, (7, 8): 9}
        return list({**chosen}.items())

    kernel = hotloop.jit(function)
    assert [kernel(np.array([k])) for k in (1, 0)] == [[((1, 2), 3)], [((4, 5), 6), ((7, 8), 9)]]


def test_the_identity_of_views_that_branches_chose_is_not_guessed():
    def function(a, choices):
        first = a[::-1] if choices[0] else a
        second = first if choices[1] else a
        return first is second

    kernel, a = hotloop.jit(function), np.ones(3)
    assert [kernel(a, np.array(each)) for each in ([0, 1], [1, 0])] == [True, False]
    with pytest.raises(hotloop.CompileError, match="between views"):
        kernel(a, np.array([1, 1]))
