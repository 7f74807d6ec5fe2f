"""Methods built on the fast Fourier transform. Numba has no `np.fft`."""

import numpy as np

from . import program


def pulse(rng, n, steps):
    t = np.linspace(-20, 20, n, endpoint=False)
    return 1.5 / np.cosh(t) * np.exp(0.01j * rng.standard_normal(n)), 40 / n, 0.005, steps


@program(pulse, check=(16, 3), race=(2048, 80))
def split_step_soliton(field, dt, dz, steps):
    """The nonlinear Schrödinger equation of a pulse in a fibre. Returns the field, and its peak along the way."""
    omega = 2 * np.pi * np.fft.fftfreq(len(field), dt)
    dispersion = np.exp(-0.5j * omega**2 * dz)
    peak = np.empty(steps)
    for step in range(steps):
        field = field * np.exp(1j * dz * np.abs(field) ** 2)
        field = np.fft.ifft(dispersion * np.fft.fft(field))
        peak[step] = np.max(field.real**2 + field.imag**2)
    return field, peak


def drifting_frames(rng, n, count):
    scene = rng.random((n, n))
    frames = [np.roll(scene, rng.integers(-2, 3, 2), (0, 1)) + rng.normal(0, 0.05, (n, n)) for _ in range(count)]
    return (np.array(frames),)


@program(drifting_frames, check=(16, 3), race=(128, 24))
def align_and_stack(frames):
    """Find each frame's drift by phase correlation, undo it, and average."""
    count, height, width = frames.shape
    window = np.outer(np.hanning(height), np.hanning(width))
    reference = np.fft.rfft2((frames[0] - frames[0].mean()) * window)
    stack = frames[0].copy()
    shifts = np.zeros((count, 2), np.int64)
    for k in range(1, count):
        cross = reference * np.conj(np.fft.rfft2((frames[k] - frames[k].mean()) * window))
        correlation = np.fft.irfft2(cross / (np.abs(cross) + 1e-12), s=(height, width))
        dy, dx = np.unravel_index(np.argmax(correlation), correlation.shape)
        shifts[k] = dy, dx
        stack += np.roll(frames[k], (dy, dx), axis=(0, 1))
    return stack / count, shifts


def stockham(signal, sign):
    """A radix-2 transform that sorts itself, a whole level of butterflies at a time."""
    n = len(signal)
    x = signal.reshape(1, n)
    while x.shape[0] < n:
        rows, half = x.shape[0], x.shape[1] // 2
        twiddle = np.exp(sign * 1j * np.pi * np.arange(rows) / rows).reshape(rows, 1)
        even, odd = x[:, :half], twiddle * x[:, half:]
        x = np.vstack((even + odd, even - odd))
    return x.ravel()


def echoes(rng, n):
    chirp = np.zeros(n, complex)
    chirp[: n // 4] = np.exp(4j * np.pi * np.arange(n // 4) ** 2 / n)
    return np.roll(chirp, n // 3) + 0.3 * (rng.standard_normal(n) + 1j * rng.standard_normal(n)), chirp


@program(echoes, check=(16,), race=(32768,))
def pulse_compression(received, chirp):
    """A radar's matched filter, with a transform of its own."""
    spectrum = stockham(received, -1) * np.conj(stockham(chirp, -1))
    power = np.abs(stockham(spectrum, 1) / len(received)) ** 2
    return power, np.argmax(power)
