"""Derive the polynomials of the elementary functions, and write src/hotloop/ir/math/coefficients.py.

Each polynomial interpolates its function at Chebyshev points, in 400-bit arithmetic, and has the
lowest degree that keeps the error within a stated fraction of the format's precision.

    python tools/derive_coefficients.py
"""

import itertools
import textwrap
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.prec = 400
FORMATS = {32: (np.float32, mp.mpf(2) ** -24), 64: (np.float64, mp.mpf(2) ** -53)}
OUTPUT = Path(__file__).parent.parent / "src/hotloop/ir/math/coefficients.py"
TINY = mp.mpf(2) ** -80


def fit(function, low, high, allowed):
    """Return the coefficients, constant first, of the shortest polynomial that is within `allowed`."""
    for terms in range(2, 40):
        coefficients, error = mp.chebyfit(function, [low, high], terms, error=True, asc=True)
        if error <= allowed:
            return coefficients
    raise ArithmeticError("no polynomial is close enough")


def off_zero(x):
    """A difference quotient cannot be taken at zero, where one Chebyshev point may fall."""
    return x if abs(x) > TINY else TINY


def odd_tail(function):
    """Return g, where function(x) = x + x**3 * g(x**2)."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def pieces(function, intervals, allowed):
    """Fit (function(x + t) - function(x)) / t on each (x, low, high), all with one degree."""
    slopes = [(lambda t, x=x: (function(x + off_zero(t)) - function(x)) / off_zero(t)) for x, _, _ in intervals]
    jobs = [(slope, low, high, allowed(x)) for slope, (x, low, high) in zip(slopes, intervals, strict=True)]
    terms = max(len(fit(*job)) for job in jobs)
    return [mp.chebyfit(slope, [low, high], terms, asc=True) for slope, low, high, _ in jobs]


def reciprocals(kind):
    """Cut the floats from sqrt(1/2) to sqrt(2) into sixteen equal runs. Yield a reach and a c near 1 / m for each.

    c has so few bits that m * c - 1 is exact, and the reach is the largest size of that.
    """
    info, lowest = np.finfo(kind), np.array(np.sqrt(0.5), kind)
    whole = lowest.view(f"i{lowest.itemsize}")
    edges = (whole + (np.arange(17, dtype=whole.dtype) << info.nmant - 4)).view(kind).tolist()
    for low, high in itertools.pairwise(edges):
        options = [
            (max(abs(m * k / 2**bits - 1) for m in (low, high)), k, bits) for bits in range(8) for k in range(200)
        ]
        last_place = float(np.spacing(kind(low)))
        exact = [(reach, k / 2**bits) for reach, k, bits in options if reach * 2**bits < last_place * 2 / info.eps]
        yield (max(1 - low, high - 1), 1) if low < 1 < high else min(exact)


def derive(bits):
    kind, unit = FORMATS[bits]

    def split(value, parts):
        """Return floats whose sum is `value`, each holding what the ones before it left out."""
        first = mp.mpf(float(kind(float(value))))
        return [first, *split(value - first, parts - 1)] if parts > 1 else [first]

    def scaled_erfc(x):
        return mp.erfc(x) * mp.exp(x * x)

    def coarse(value):
        """Return two parts. The first has a fixed last place, so that such parts add up exactly."""
        first = mp.nint(value / unit / 2**11) * unit * 2**11
        return [first, value - first]

    def exp_tail(r):
        return (mp.expm1(off_zero(r)) - off_zero(r)) / off_zero(r) ** 2

    steps = [split(mp.mpf(2) ** (mp.mpf(k) / 16), 2) for k in range(16)]
    reaches, inverses = zip(*reciprocals(kind), strict=True)
    half_ln2, quarter_pi, largest_s = mp.ln2 / 2 * 1.001, mp.pi / 4 * 1.04, 3 - 2 * mp.sqrt(2)
    log_tail = odd_tail(mp.atanh)
    step = mp.mpf(3) / 8 if bits == 64 else mp.mpf(1) / 4
    erf_intervals = [(k * step, -TINY, step) for k in range(16)]
    erf_rows = pieces(mp.erf, erf_intervals, lambda x: unit * (0.25 if x == 0 else 0.6))
    erf_rows[0][0] -= 1
    # Two intervals to each power of two, from 1/4 up.
    erfc_intervals = [
        (mp.mpf(2) ** (k // 2 - 2) * (1.25 + k % 2 / 2), *[s * mp.mpf(2) ** (k // 2 - 4) for s in (-1, 1)])
        for k in range(14)
    ]
    erfc_rows = pieces(scaled_erfc, erfc_intervals, lambda x: unit * scaled_erfc(x) / x)
    return {
        "LN2": split(mp.ln2, 2),
        "LOG2_E": split(1 / mp.ln2, 2),
        "LOG10_E": split(1 / mp.ln10, 2),
        "HALF_PI": split(mp.pi / 2, 3),
        "TWO_THIRDS": split(mp.mpf(2) / 3, 2),
        "EXP": fit(exp_tail, -half_ln2, half_ln2, unit * 2),
        "EXP_STEPS": [[high, low / high] for high, low in steps],
        "EXP_SHORT": fit(exp_tail, -half_ln2 / 16, half_ln2 / 16, unit * 600),
        "LN2_COARSE": coarse(mp.ln2),
        "LOG_STEPS": [[each, *coarse(-mp.log(each))] for each in inverses],
        "LOG_SHORT": fit(
            lambda r: (mp.log1p(off_zero(r)) - off_zero(r) + off_zero(r) ** 2 / 2) / off_zero(r) ** 3,
            -max(reaches),
            max(reaches),
            unit / 2,
        ),
        "LOG": fit(lambda z: 2 * log_tail(z), TINY, largest_s**2, unit * 10),
        "LOG_PRECISE": fit(lambda z: (2 * log_tail(z) - mp.mpf(2) / 3) / z, TINY, largest_s**2, unit / 2),
        "SIN": fit(odd_tail(mp.sin), TINY, quarter_pi**2, unit * 0.55),
        "COS": fit(lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2, TINY, quarter_pi**2, unit * 0.5),
        "ARCSIN": fit(odd_tail(mp.asin), TINY, 0.25, unit * 1.3),
        "ARCTAN": fit(odd_tail(mp.atan), TINY, 1, unit * 0.3),
        "SINH": fit(odd_tail(mp.sinh), TINY, 1, unit * 0.5),
        "TANH": fit(odd_tail(mp.tanh), TINY, 0.75**2, unit * 0.5),
        "CBRT": fit(mp.cbrt, mp.sqrt(0.5), mp.sqrt(2), mp.sqrt(unit) / 8),
        "ERF_STEP": [step],
        "ERF": [[mp.erf(x), *row] for (x, _, _), row in zip(erf_intervals, erf_rows, strict=True)],
        "ERFC": [[*split(scaled_erfc(x), 2), *row] for (x, _, _), row in zip(erfc_intervals, erfc_rows, strict=True)],
    }


def spell(values, kind, indent):
    if isinstance(values[0], list):
        rows = [spell(row, kind, indent + "    ") for row in values]
        return "".join(
            f"{indent}({x.strip()[:-1]}),\n" if len(x) < 120 else f"{indent}(\n{x}{indent}),\n" for x in rows
        )
    text = " ".join(f"{kind(float(value))!s}," for value in values)
    return textwrap.fill(text, 120, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False) + "\n"


def main():
    tables = {bits: derive(bits) for bits in FORMATS}
    lines = [
        '"""By bits of the format, constant term first. Written by tools/derive_coefficients.py."""\n\n# fmt: off\n'
    ]
    for name in tables[32]:
        lines.append(f"{name} = {{\n")
        lines += [f"    {bits}: (\n{spell(tables[bits][name], FORMATS[bits][0], ' ' * 8)}    ),\n" for bits in FORMATS]
        lines.append("}\n")
    OUTPUT.write_text("".join(lines))


if __name__ == "__main__":
    main()
