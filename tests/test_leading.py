"""Long chains whose first half runs a pass ahead."""

import numpy as np
import pytest
from guards import between_guard_pages
from oracle import agree, assert_same, random
from targets import TARGETS, kernel_for

from hotloop.backends.llvm import leading, loops


def nested(x, y):
    return np.exp(np.sin(x * 3)) + y


def summed(x, y):
    return np.sum(np.exp(np.sin(x)) * y)


def backwards(x, y):
    return np.exp(np.sin(x[::-1])) * y


def forces(x, y):
    points = np.stack([x, y, x * y], 1)
    offset = points[:, None] - points
    return (offset * ((offset**2).sum(-1) + 0.1)[..., None] ** -1.5).sum(1)


def in_place(x, y):
    for i in range(40, len(x)):
        x[i] = np.exp(np.sin(x[i - 40])) + y[i]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("function", [nested, summed, backwards, forces])
def test_a_lead_changes_no_bit_and_reads_nothing_past_the_end(function, target, monkeypatch):
    leads, sizes = [], [200, 256, 257, 1000, 31, 32, 33, 64, 5]
    cases = [[between_guard_pages(random(n, seed=k))[end] for k in (0, 1)] for n in sizes for end in (0, 1)]
    monkeypatch.setattr(loops, "lead_of", lambda *given: leads.append(leading.lead_of(*given)) or leads[-1])
    kernel = kernel_for(function, target)
    found = [kernel(*each) for each in cases]
    assert any(leads)
    monkeypatch.setattr(loops, "lead_of", lambda *_: None)
    plain = kernel_for(function, target)
    for got, each in zip(found, cases, strict=True):
        assert_same(got, plain(*each), 0)
        assert_same(got, function(*each), 256)


def test_a_loop_that_reads_what_it_wrote_a_pass_before_has_no_lead():
    agree(in_place, random(500), random(500, seed=1), ulps=4096)
