"""`np.vectorize` and `np.apply_along_axis` become loops, with NumPy's dtypes, layouts, errors and calls."""

import math

import numpy as np
import pytest
from oracle import agree, random
from samples import arguments_for, by_line, matches

import hotloop


@np.vectorize
def bent(value, slope=2):
    return value * slope if value > 0 else math.expm1(value)


def spread(row, power=1, *, less=0):
    return (row.max() - row.min()) ** power - less


clipped = np.vectorize(lambda value: 0 if value < 0 else value)
NATIVE = [
    lambda a, x, s: (bent(a), bent(a, x), bent(s, a.T), np.vectorize(math.erf)(a)),
    lambda a, k: (np.vectorize(lambda v: v * 99, otypes=[np.int16])(a), np.vectorize(lambda n: n // 2 > 1)(k)),
    lambda a: np.vectorize(lambda v: 0 if v < 0 else v, "f")(a),
    lambda k: np.vectorize(lambda n: type(n) is int)(k),
    lambda a: np.vectorize(lambda v, w: type(w) is np.float32, [bool])(a, np.float32(2)),
    lambda a: np.vectorize(lambda v, w: (v > 0) + w + w)(a, np.int8(100)),
    lambda a: np.vectorize(abs, [float])(a[:0]),
    lambda a, t: (np.apply_along_axis(spread, 0, a), np.apply_along_axis(spread, -2, t, 2, less=1)),
    lambda a, t: (np.apply_along_axis(np.cumsum, 0, a), np.apply_along_axis(lambda r: np.outer(r, r[:2]), 1, t)),
    lambda a: np.apply_along_axis(lambda row: [row[0], row.sum()], 1, a),
    lambda a: (clipped(a * 9) + 1, clipped(a * -9) + 1),
    lambda a: [np.apply_along_axis(lambda row: row[0] if row[0] > 0 else 0, 1, x * 9) for x in (a, -a)],
]
BY_NUMPY = [
    lambda a: np.vectorize(lambda v: (v, v > 0))(a),
    lambda a: np.vectorize(lambda row: row.sum(), signature="(n)->()")(a),
    lambda a, s: (bent(s), bent(a, slope=3), bent(np.array(s))),
    lambda x: np.apply_along_axis(np.sum, 0, x),
    lambda a: np.vectorize(lambda v: v if v > 0 else None, otypes=[float])(a),
]
MISTAKES = [
    lambda a: bent(a[:0]),
    lambda a: bent(a, a[1:]),
    lambda a: np.vectorize(lambda v: 1 / v)(a * (a > 0) + (a == a[0, 0])),
    lambda a: np.vectorize(lambda v: v * np.inf - v * np.inf, [int])(a),
    lambda a: np.apply_along_axis(np.sum, 1, a[:0]),
    lambda a: np.apply_along_axis(np.sum, 2, a),
    lambda a: np.apply_along_axis(lambda row: row[row > 0], 1, a),
]


@pytest.mark.parametrize("function", NATIVE, ids=by_line)
def test_the_function_is_compiled_into_a_loop(function):
    kernel = hotloop.jit(function)
    for kind in ({}, {"layout": "Fortran", "dtype": "f4"}):
        assert matches(function, arguments_for(function, **kind), kernel) is None
        assert "call " not in kernel.explain(*arguments_for(function, **kind)).ir


@pytest.mark.parametrize("function", BY_NUMPY, ids=by_line)
def test_other_forms_are_left_to_numpy(function):
    assert matches(function, arguments_for(function)) is None


@pytest.mark.parametrize("function", MISTAKES, ids=by_line)
def test_a_mistake_raises_what_numpy_raises(function):
    assert matches(function, arguments_for(function)) is not None


@pytest.mark.parametrize("result", [lambda x: 1.5, lambda x: 1 if x > 0 else 1.5, np.float16])
def test_the_calls_come_as_often_and_in_the_order_of_numpy_s(result):
    def notes(a):
        seen = []

        def note(value):
            seen.append(float(np.sum(value)))
            return result(seen[-1])

        np.vectorize(note)(a)
        np.apply_along_axis(note, 0, a)
        return seen

    agree(notes, random(3, 4).round())
    agree(notes, random(3, 4).round().T)


def test_the_elements_are_read_before_the_calls():
    def overwrites(x):
        def spoil(value):
            x[:] += 1
            return value

        return np.vectorize(spoil)(x)

    agree(overwrites, random(9))


def test_a_changed_vectorize_is_seen():
    def changes_its_own(x):
        own = np.vectorize(lambda value, table: value * np.size(table))
        own.excluded.add(1)
        return own(x, x)

    agree(changes_its_own, random(5))
    outer = np.vectorize(lambda value, table: value * np.size(table))
    kernel = hotloop.jit(lambda x: outer(x, x))
    for change in (lambda: None, lambda: setattr(outer, "otypes", "i"), lambda: outer.excluded.add(1)):
        change()
        agree(kernel.__wrapped__, random(5) * 9, kernel=kernel)
    outer.excluded.clear()
    outer.otypes, outer.pyfunc = None, lambda value, table: value - 1
    agree(kernel.__wrapped__, random(5), kernel=kernel)
