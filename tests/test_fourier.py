"""Fourier transforms in compiled code agree with NumPy's, whoever computes them."""

import numpy as np
import pytest
from oracle import agree, assert_same, random

import hotloop
from hotloop.substitutes import fourier

OURS = [
    ("fft", (2048,), {}),
    ("ifft", (3, 1024), {"norm": "ortho"}),
    ("fft", (32, 45), {"axis": 0, "norm": "forward"}),
    ("fft2", (64, 32), {}),
    ("ifftn", (16, 16, 32), {}),
    ("ifft2", (16, 32, 9), {"axes": (1, 0)}),
    ("rfft", (300, 128), {"n": 128}),
    ("rfft2", (512, 64), {}),
    ("irfft2", (1024, 33), {"s": (1024, 64)}),
    ("irfft", (17, 2000), {"axis": -2}),
]
NUMPY_S = [
    ("fft", (1500,), {}),
    ("fft", (2048,), {"n": 1024}),
    ("fft2", (64, 48), {}),
    ("rfft", (65536,), {}),
    ("irfft2", (1024, 33), {"s": (1024, 65)}),
    ("fftn", (32, 32), {"axes": (0, 0)}),
]


def signal(name, shape):
    return random(*shape, dtype=float if name[0] == "r" else complex)


@pytest.mark.parametrize(("name", "shape", "keywords"), OURS + NUMPY_S)
def test_a_transform_is_numpy_s(name, shape, keywords):
    a, before = signal(name, shape), fourier._columns.stats().calls
    got, want = fourier.call(name, a, **keywords), getattr(np.fft, name)(a, **keywords)
    assert_same(got, want, 8)
    assert got.strides == want.strides
    assert (fourier._columns.stats().calls > before) == ((name, shape, keywords) in OURS)


@pytest.mark.parametrize("value", [np.nan, np.inf, complex(0, -np.inf), 1e308])
def test_what_is_not_finite_spreads_as_in_numpy(value):
    a = signal("fft", (64, 32))
    a[5, 7] = a[5, 9] = value
    with np.errstate(all="ignore"):
        assert_same(fourier.call("fft2", a), np.fft.fft2(a), 0)


def smoothed(a, axis):
    return np.fft.ifft(np.fft.fft(a, axis=axis) * 0.5, None, axis).real


def test_compiled_code_uses_it_unless_math_is_strict():
    a, before = signal("fft", (64, 32)), fourier._columns.stats().calls
    agree(smoothed, a, 0, kernel=hotloop.jit(smoothed, math="strict"), ulps=0)
    assert fourier._columns.stats().calls == before
    agree(smoothed, a, 0, ulps=8)
    assert fourier._columns.stats().calls == before + 2
    assert isinstance(agree(smoothed, a, 2), IndexError)
