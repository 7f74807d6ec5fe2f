"""`hotloop.random` is Philox4x32-10, and gives the same numbers however the work is written or split."""

import math

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from targets import TARGETS, kernel_for

import hotloop
from hotloop.random import integers, normal, philox, uniform

# Counter, key and result, as published with Salmon, Moraes, Dror and Shaw's Random123.
KNOWN_ANSWERS = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


@pytest.mark.parametrize("target", TARGETS)
def test_known_answers(target):
    for counter, key, answer in KNOWN_ANSWERS:
        assert philox(counter, key) == philox.__wrapped__(counter, key) == answer
    counters, keys, answers = (np.tile(np.array(each, np.uint32).T, 20) for each in zip(*KNOWN_ANSWERS, strict=True))
    got = kernel_for(lambda counters, keys: philox(counters, keys), target)(tuple(counters), tuple(keys))
    assert_array_equal(np.array(got), answers, strict=True)


def bits(seed, index, draw, distribution):
    """Return the 128 bits behind a number, as the manual lays them out."""
    counter = index % 2**64 + ((draw % 2**64 ^ distribution << 62) << 64)
    words = philox.__wrapped__([counter >> k & 2**32 - 1 for k in (0, 32, 64, 96)], divmod(seed % 2**64, 2**32)[::-1])
    return sum(int(word) << k for word, k in zip(words, (96, 64, 32, 0), strict=True))


@pytest.mark.parametrize("place", [(0, 0, 0), (7, 3, 2), (-1, 2**40 + 5, -3), (2**64 - 9, -(2**63), 2**50)])
def test_each_number_is_what_the_manual_says(place):
    assert uniform(*place) == (bits(*place, 0) >> 75) / 2**53
    assert uniform(*place, dtype=np.float32) == (bits(*place, 0) >> 104) / 2**24
    radius, angle = divmod(bits(*place, 1), 2**64)
    want = math.sqrt(-2 * math.log((radius | 1) / 2**64)) * math.cos(2 * math.pi * (angle >> 11) / 2**53)
    assert normal(*place) == pytest.approx(want, rel=1e-14)
    assert normal(*place, dtype=np.float32) == pytest.approx(want, abs=1e-5)
    for low, high in ((0, 1), (-3, 4), (5, 2**40), (-(2**63), 2**63 - 1)):
        assert integers(*place, low=low, high=high) == low + (bits(*place, 2) * (high - low) >> 128)


def everything(index, draw):
    return uniform(5, index, draw), normal(5, index, draw), hotloop.random.integers(5, index, draw, low=-9, high=2**35)


def test_the_same_numbers_in_any_style_split_or_number_of_threads():
    @hotloop.jit
    def loops(count, draw):
        out = np.empty((3, count))
        for i in range(count):
            out[0, i], out[1, i], out[2, i] = everything(i, draw)
        return out

    index, arrays = np.arange(100_003), hotloop.jit(everything)
    want = np.array(everything(index, 4))
    for threads in (1, 2, 3):
        hotloop.set_threads(threads)
        assert_array_equal(arrays(index, 4), want)
        assert_array_equal(loops(index.size, 4), want)
    assert_array_equal(np.hstack([arrays(part, 4) for part in np.array_split(index, 7)]), want)
    assert_array_equal(everything(77, 4), want[:, 77])
    assert_array_equal(normal(5, index[:9, None], np.arange(6, dtype=np.uint8))[:, 4], want[1, :9])
    assert_array_equal(uniform.__wrapped__(5, index, 4), want[0])
    assert_allclose(normal.__wrapped__(5, index, 4), want[1], rtol=1e-14)
    assert_array_equal(integers.__wrapped__(5, index, 4, low=-9, high=2**35), want[2])
    assert "vectorized: " in str(loops.explain(9, 4)).replace("not vectorized", "")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distributions(dtype):
    index = np.arange(200_000)
    flat, bell, die = uniform(1, index, dtype=dtype), normal(1, index, dtype=dtype), integers(1, index, high=6)
    assert (flat.dtype, bell.dtype, die.dtype) == (dtype, dtype, np.int64)
    assert scipy.stats.kstest(flat, "uniform").pvalue > 0.01
    assert scipy.stats.kstest(bell, "norm").pvalue > 0.01
    assert scipy.stats.chisquare(np.bincount(die)).pvalue > 0.01
    rows = [flat, abs(bell), die, uniform(2, index), uniform(1, index, 1), uniform(1, index + 1)]
    assert abs(np.corrcoef(rows) - np.eye(6)).max() < 4 / math.sqrt(index.size)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: uniform(1.0, 0), TypeError, "seed must be an integer"),
        (lambda: uniform(2**64, 0), TypeError, "seed must be an integer"),
        (lambda: normal(1, np.zeros(3)), TypeError, "index must be an integer"),
        (lambda: uniform(1, 0, dtype=int), TypeError, "float32 or float64"),
        (lambda: integers(1, 0, high=0), ValueError, "less than high"),
        (lambda: integers(1, 0, low=2**63, high=5), ValueError, "int64"),
        (lambda: uniform(1, np.arange(3), np.arange(4)), ValueError, "broadcast"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()
