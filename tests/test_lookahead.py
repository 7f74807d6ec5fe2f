"""Loops that fetch ahead through an array of indices."""

import numpy as np
import pytest
from guards import between_guard_pages
from oracle import agree, assert_same, random

import hotloop
from hotloop.ir.schedule import Machine
from hotloop.lower import lookahead


@pytest.fixture(autouse=True)
def versions(monkeypatch):
    """Hint at any size and distance, and collect the statements that replace loops."""
    made, make = [], lookahead._versions
    monkeypatch.setattr(lookahead, "_versions", lambda *given: made.append(make(*given)) or made[-1])
    monkeypatch.setattr(Machine, "last_cache_bytes", 0)
    monkeypatch.setattr(lookahead, "_FAR", -1)
    return made


def gathered(x, k):
    return x[k] * 2


def counted(x, k):
    return np.bincount(np.abs(k), minlength=len(x))


def added(x, k):
    np.add.at(x, k, 1.5)


def chained(x, k):
    total = 0.0
    for i in range(1, len(k)):
        total = total / 2 + x[k[i]]
        x[k[i - 1]] = total
    return total


def backwards(x, k):
    for i in range(len(k) - 1, -1, -1):
        x[k[i]] = x[k[i]] / 2 + i


def rewritten(x, k):
    for i in range(len(k) - 100):
        x[k[i]] += 1
        k[i + 100] = (k[i + 100] + k[i]) % len(x)


def by_rows(x, k):
    starts, sums = np.arange(0, len(k), 7), np.zeros(len(k) // 7)
    for row in range(len(starts) - 1):
        for j in range(starts[row], starts[row + 1]):
            sums[row] += x[k[j]]
    return sums


FUNCTIONS = [gathered, counted, added, chained, backwards, rewritten, by_rows]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_hints_change_nothing_and_read_no_index_past_the_end(function, versions):
    kernel, generator = hotloop.jit(function), np.random.default_rng(0)
    for count in (5000, 200_000, 129, 128, 30, 1, 0):
        x, k = random(900), generator.integers(-900, 900, count)
        wanted = [x.copy(), k.copy()]
        want = function(*wanted)
        for given in zip(between_guard_pages(x), between_guard_pages(k), strict=True):
            assert_same((kernel(*given), *given), (want, *wanted), 64)
    assert any(versions)


@pytest.mark.parametrize("function", [gathered, added, chained, backwards, by_rows])
@pytest.mark.parametrize("index", [900, -901, 2**62, -(2**63)])
def test_a_bad_index_fails_only_when_it_is_reached(function, index):
    k = np.random.default_rng(0).integers(0, 900, 5000)
    k[2500] = index
    assert isinstance(agree(function, random(900), k, ulps=64), IndexError)


def test_a_loop_over_a_small_array_has_one_version(versions, monkeypatch):
    def tally(k):
        counts = np.zeros(256)
        for each in k:
            counts[each] = counts[each] / 2 + 1
        return counts

    monkeypatch.setattr(Machine, "last_cache_bytes", 2048)
    agree(tally, np.arange(5000) % 256)
    assert versions and not any(versions)
