import cmath

import numpy as np
from scipy import signal

from science import program


@program(lambda rng, s: (rng.standard_normal(256 * s),))
def iterative_fft(x):
    n = len(x)
    assert n & (n - 1) == 0, "the length must be a power of two"
    bits = n.bit_length() - 1
    a = np.array([x[int(format(i, f"0{bits}b")[::-1], 2)] for i in range(n)], dtype=complex)
    size = 2
    while size <= n:
        step = cmath.exp(-2j * cmath.pi / size)
        for start in range(0, n, size):
            w = 1
            for k in range(start, start + size // 2):
                t = w * a[k + size // 2]
                a[k], a[k + size // 2] = a[k] + t, a[k] - t
                w *= step
        size *= 2
    return a


@program(lambda rng, s: (rng.standard_normal(1000 * s), 100.0))
def welch_spectrum(x, fs, nperseg=128, overlap=0.5):
    window = np.hanning(nperseg)
    hop = int(nperseg * (1 - overlap))
    segments = [x[i : i + nperseg] for i in range(0, len(x) - nperseg + 1, hop)]
    power = np.mean([np.abs(np.fft.rfft((s - s.mean()) * window)) ** 2 for s in segments], axis=0)
    power[1:-1] *= 2
    return np.fft.rfftfreq(nperseg, d=1 / fs), 10 * np.log10(power / (fs * (window**2).sum()))


class Biquad:
    def __init__(self, b0, b1, b2, a0, a1, a2):
        self.b, self.a = (b0 / a0, b1 / a0, b2 / a0), (a1 / a0, a2 / a0)
        self.z1 = self.z2 = 0

    def process(self, x):
        y = self.b[0] * x + self.z1
        self.z1 = self.b[1] * x - self.a[0] * y + self.z2
        self.z2 = self.b[2] * x - self.a[1] * y
        return y


@program(lambda rng, s: (rng.standard_normal(500 * s).astype(np.float32),))
def cascaded_filter(samples):
    sections = [Biquad(*row) for row in signal.butter(6, 0.2, output="sos")]
    out = np.empty_like(samples)
    for n, sample in enumerate(samples):
        for section in sections:
            sample = section.process(sample)
        out[n] = sample
    return out


@program(lambda rng, s: (rng.standard_normal(400 * s), rng.standard_normal(400 * s), 8))
def adaptive_lms(x, desired, taps, mu=0.05):
    w = np.zeros(taps)
    errors = np.zeros(len(x))
    for n in range(taps, len(x)):
        u = x[n : n - taps : -1]
        errors[n] = desired[n] - np.dot(w, u)
        w += mu * errors[n] * u / (1e-8 + u @ u)
    return w, errors


@program(lambda rng, s: (rng.standard_normal(300 * s), 10))
def levinson_durbin(x, order):
    r = np.correlate(x, x, mode="full")[len(x) - 1 :][: order + 1]
    a, error = np.array([1.0]), r[0]
    for k in range(1, order + 1):
        reflection = -np.dot(a, r[k:0:-1]) / error
        a = np.append(a, 0)
        a = a + reflection * a[::-1]
        error *= 1 - reflection**2
    return a, error


@program(lambda rng, s: (rng.integers(0, 256, (20 * s, 24 * s, 3), dtype=np.uint8),))
def otsu_and_median(image):
    gray = (image @ [0.299, 0.587, 0.114] + 0.1234567).astype(np.uint8)
    padded = np.pad(gray, 1, mode="reflect")
    smooth = np.zeros_like(gray)
    for i in range(gray.shape[0]):
        for j in range(gray.shape[1]):
            smooth[i, j] = np.median(padded[i : i + 3, j : j + 3])
    hist, _ = np.histogram(smooth, bins=256, range=(0, 256))
    p = hist / hist.sum()
    weight, mean = np.cumsum(p), np.cumsum(p * np.arange(256))
    with np.errstate(divide="ignore", invalid="ignore"):
        between = np.where(
            (weight > 1e-6) & (weight < 1 - 1e-6), (mean[-1] * weight - mean) ** 2 / (weight * (1 - weight)), np.nan
        )
    return smooth > np.nanargmax(between)
