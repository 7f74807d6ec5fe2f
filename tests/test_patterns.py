"""`match` statements."""

import collections
import dataclasses
import enum

import numpy as np
import pytest
from oracle import agree, random

import hotloop

Pair = collections.namedtuple("Pair", "left right")


class Wall(enum.Enum):
    OPEN = 1
    SHUT = 2


@dataclasses.dataclass
class Circle:
    radius: float
    centre: tuple = (0.0, 0.0)


def describe(subject):
    match subject:
        case None | True:
            return "singleton"
        case 0 | 1.5 | "zero" | Wall.OPEN as known:
            return "known", known
        case int(n) if n > 10:
            return "large", n
        case float() | str():
            return "plain"
        case Pair(a, right=[b, *_]):
            return "pair", a, b
        case []:
            return "empty"
        case [x] | [0, x]:
            return "short", x
        case (first, *middle, (a, b)):
            return "nested", first, middle, a + b
        case [*most, last]:
            return "long", most, last
        case {"kind": "line", "at": [x, _], **rest}:
            return "line", x, rest
        case Circle(r, (0.0, y)) if r > y:
            return "circle", r, y
        case Circle(colour=colour):
            return colour
        case np.ndarray(ndim=2, shape=(rows, _)):
            return rows
    return "other"


@pytest.mark.parametrize(
    "subjects",
    [
        [None, True, False, 0, 7, 11, 1.5, 2.5, "zero", "ab", b"ab", Wall.OPEN, Wall.SHUT, np.int64(11), np.float64(2)],
        [(), [4], (0, 5), (1, 5), (1, 2, 3, (4, 5)), (1, (4, 5)), list(range(40)), range(3), collections.deque([1, 2])],
        [Pair(1, (2, 3)), Pair(1, 2), Circle(2.0), Circle(2.0, (0.0, 3.0)), Circle(2.0, (1.0, 0.0))],
        [{}, {"kind": "line", "at": (1, 2), "more": 3}, {"kind": "arc", "at": (1, 2)}, {"kind": "line"}],
        [np.ones((1, 1)), np.ones(1), np.ones(3)],
    ],
)
def test_each_kind_of_pattern(subjects):
    kernel = hotloop.jit(describe)
    for subject in subjects:
        agree(describe, subject, kernel=kernel)


def test_cases_that_the_data_decides_leave_loops_and_keep_their_names():
    def machine(codes, values):
        total, seen = 0.0, -1
        for code, value in zip(codes, values):  # noqa: B905
            match code % 5, (value if value > 0 else None):
                case 0, None:
                    continue
                case seen, float(x) if seen > 2:
                    total += x * seen
                case (1 | 2) as factor, _:
                    total -= factor
                case 4, None if total > 30:
                    break
            total += seen
        return total, seen

    agree(machine, random(60, dtype=int), random(60), ulps=64)


def test_a_name_is_bound_only_by_a_whole_match():
    def first(pair):
        match pair:
            case x, 0:
                pass
        return x

    assert agree(first, (1, 0)) is None
    assert isinstance(agree(first, (1, 2)), UnboundLocalError)


def test_too_many_positional_patterns_raise():
    def unpack(shape):
        match shape:
            case Circle(_, _, _):
                return 1

    assert isinstance(agree(unpack, Circle(1.0)), TypeError)
    assert agree(unpack, 3) is None


def test_a_match_on_numbers_keeps_its_loop_native():
    def limit(x, kinds):
        out = np.empty_like(x)
        for i in range(len(x)):
            match kinds[i]:
                case 0:
                    out[i] = x[i]
                case 1 | 2:
                    out[i] = -x[i]
                case other:
                    out[i] = other
        return out

    arguments = random(99), random(99, dtype=int)
    agree(limit, *arguments)
    assert " lanes" in str(hotloop.jit(limit).explain(*arguments))
