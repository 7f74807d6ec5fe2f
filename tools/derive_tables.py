"""Derive the tables of the special functions, and write the files of src/hotloop/ir/math/tables.

Each polynomial is a Chebyshev series, cut where the rest is under a sixteenth of a unit in the last
place of float64. `ir/math/pieces.py` says how a table is laid out.

    python tools/derive_tables.py [family ...]
"""

import functools
import itertools
import sys
from pathlib import Path

import mpmath as mp
import numpy as np
from derive_coefficients import spell
from numpy.polynomial import Chebyshev, Polynomial

mp.mp.prec = 200
OUTPUT = Path(__file__).parent.parent / "src/hotloop/ir/math/tables"
ALLOWED = mp.mpf(2) ** -57
POINTS = 30
ANGLES = [mp.pi * (k + mp.mpf(0.5)) / POINTS for k in range(POINTS)]
COSINES = np.array([[mp.cos(order * angle) for angle in ANGLES] for order in range(POINTS)])


def points(low, high):
    return [(mp.mpf(low) + high) / 2 + (mp.mpf(high) - low) / 2 * cosine for cosine in COSINES[1]]


def series(values, allowed):
    """Return the Chebyshev series through `values`, and how many of its terms leave out less than `allowed`."""
    terms = COSINES @ np.array(values) * 2 / POINTS
    terms[0] /= 2
    return terms, next(count for count in range(1, POINTS - 2) if sum(map(abs, terms[count:])) < allowed)


def monomials(terms, low, high):
    variable = Polynomial(np.array([-(mp.mpf(low) + high) / (high - low), mp.mpf(2) / (high - low)]))
    return list(Chebyshev(terms)(variable).coef)


def plain(function, high, allowed=ALLOWED):
    """Return one polynomial from 0 to `high`, with an absolute error under `allowed`."""
    terms, count = series([function(x) for x in points(0, high)], allowed)
    return monomials(terms[:count], 0, high)


def split(value):
    return [float(value), value - float(value)]


def pieces(function, *, start=0, scale=1, shift=0, bits=2, zeros=(), below=None):
    """Return a table. A row near one of `zeros` is centred on it. `below` is a limit, and the function under it."""
    lowest = start * scale + shift
    edges = [(mp.ldexp(lowest, k >> bits) * (1 + k % 2**bits / 2**bits) - shift) / scale for k in range(17)]
    fits = []
    for low, high in itertools.pairwise(edges):
        part = below[1] if below and high < below[0] * 1.001 else function
        near = [zero for zero in zeros if low - (high - low) / 8 < zero < high + (high - low) / 8 and part is function]
        centre = mp.mpf(float(near[0] if near else 0 if low == 0 else (low + high) / 2))
        middle, offsets = part(centre), points(low - centre, high - centre)
        values = [part(centre + t) for t in offsets]
        allowed = ALLOWED * min(abs(value / t) for value, t in zip(values, offsets, strict=True))
        if part is not function:
            # It is added to a term that is not small.
            allowed = max(allowed, ALLOWED / (high - low) / 4)
        slopes = [(value - middle) / t for value, t in zip(values, offsets, strict=True)]
        head = [0, middle] if near else split(middle)
        fits.append(([centre, *head], *series(slopes, allowed), low - centre, high - centre))
    count = max(fit[2] for fit in fits)
    rows = []
    for head, terms, _, low, high in fits:
        slope, *rest = monomials(terms[:count], low, high)
        rows.append([*head, *split(slope), *rest])
    layout = {"start": start, "end": float(edges[-1]) * 0.999, "scale": scale, "shift": shift, "bits": bits}
    return layout, rows


def end_of(table):
    return mp.mpf(table[0]["end"])


def error_tables():
    def erfcx(x):
        return mp.erfc(x) * mp.exp(x * x)

    def dawson(x):
        return mp.erfi(x) * mp.exp(-x * x) * mp.sqrt(mp.pi) / 2

    def erfinv_ratio(w):
        p = mp.sqrt(-mp.expm1(-w))
        return mp.erfinv(p) / p if w else mp.sqrt(mp.pi) / 2

    def tail(function, limit):
        """Return the polynomial p, where function(x) = (limit + p(1 / x**2) / x**2) / x."""
        return plain(lambda u: (function(1 / mp.sqrt(u)) / mp.sqrt(u) - limit) / u, 1 / 14.9**2, ALLOWED * 100)

    return {
        "INVERSE_ROOT_PI": split(1 / mp.sqrt(mp.pi)),
        "ERFCX": pieces(erfcx, shift=1),
        "ERFCX_TAIL": tail(erfcx, 1 / mp.sqrt(mp.pi)),
        "DAWSON": pieces(dawson, shift=1, zeros=[0]),
        "DAWSON_TAIL": tail(dawson, mp.mpf(0.5)),
        "ERFINV": pieces(erfinv_ratio, shift=4),
        # Of the nodes k / 4, each standing for itself and its negative.
        "FADDEEVA_WEIGHTS": [mp.exp(-(mp.mpf(k) ** 2) / 16) / mp.pi / (1 if k else 2) for k in range(26)],
    }


def gamma_tables():
    def stirling(u):
        x = 1 / mp.sqrt(u)
        return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x

    def digamma_tail(u):
        x = 1 / mp.sqrt(u)
        return (mp.digamma(x) - mp.log(x) + 1 / (2 * x)) / u

    logarithm = pieces(mp.loggamma, shift=0.5, zeros=[1, 2], below=(0.5, lambda x: mp.loggamma(1 + x)))
    root = mp.findroot(mp.digamma, 1.46)
    return {
        "LOG_GAMMA": logarithm,
        "STIRLING_CONSTANT": split((mp.log(2 * mp.pi) - 1) / 2),
        "STIRLING": plain(stirling, 1 / end_of(logarithm) ** 2),
        "SINE": pieces(lambda x: mp.sinpi(x) / mp.pi, scale=1.875, shift=1, bits=4, zeros=[0]),
        "DIGAMMA": pieces(mp.digamma, shift=0.5, zeros=[root], below=(0.5, lambda x: mp.digamma(1 + x))),
        "DIGAMMA_TAIL": plain(digamma_tail, 1 / end_of(logarithm) ** 2, ALLOWED * 50),
    }


def bessel_tables():
    def of_order(n):
        j, y = functools.partial(mp.besselj, n), functools.partial(mp.bessely, n)

        def regular_y(x):
            if x == 0:
                return 0 if n else (mp.euler - mp.ln2) * 2 / mp.pi
            return y(x) - (mp.log(x) * j(x) - n / x) * 2 / mp.pi

        def hankel(u):
            """Return P + i Q, where J + i Y is that times exp(i (x - n pi / 2 - pi / 4)) sqrt(2 / (pi x))."""
            x = 1 / mp.sqrt(u)
            return mp.mpc(j(x), y(x)) * mp.expj(mp.pi * (2 * n + 1) / 4 - x) * mp.sqrt(x / 2)

        # Rows of width pi / 2 have by turns a zero and an extreme near their middle.
        layout = {"scale": float(1 / (8 * mp.pi)), "shift": 1, "bits": 4}
        first = pieces(j, zeros=[*[0] * n, *(mp.besseljzero(n, k) for k in range(1, 9))], **layout)
        largest = 1 / end_of(first) ** 2
        return {
            "J": first,
            "Y": pieces(y, zeros=[mp.besselyzero(n, k) for k in range(1, 9)], below=(mp.pi, regular_y), **layout),
            "P": plain(lambda u: hankel(u).real, largest),
            "Q": plain(lambda u: hankel(u).imag / mp.sqrt(u), largest),
        }

    return {"TWO_OVER_PI": split(2 / mp.pi), **by_order(of_order)}


def modified_bessel_tables():
    def of_order(n):
        def scaled_i(x):
            return mp.besseli(n, x) * mp.exp(-x)

        def scaled_k(x):
            return mp.besselk(n, x) * mp.exp(x)

        def regular_k(z):
            x = mp.sqrt(z)
            return (mp.besselk(n, x) + (-1) ** n * mp.log(x) * mp.besseli(n, x) - n / x) / x**n

        def tail(function, limit, table):
            """Return `limit` in two parts and a polynomial p, where function(x) = (limit + p(1 / x) / x) / sqrt(x)."""
            rest = plain(lambda u: (function(1 / u) / mp.sqrt(u) - limit) / u, 1 / end_of(table), ALLOWED * 8)
            return [*split(limit), *rest]

        first, second = pieces(scaled_i, shift=2, zeros=[0] * n), pieces(scaled_k, start=0.5)
        return {
            "I_SCALED": first,
            "I_TAIL": tail(scaled_i, 1 / mp.sqrt(2 * mp.pi), first),
            "I_SERIES": plain(lambda z: (mp.besseli(n, mp.sqrt(z)) / mp.sqrt(z) ** n - 0.5**n) / z, 0.25),
            "K_SCALED": second,
            "K_TAIL": tail(scaled_k, mp.sqrt(mp.pi / 2), second),
            "K_SERIES": plain(regular_k, 0.25),
        }

    return by_order(of_order)


def by_order(of_order):
    orders = of_order(0), of_order(1)
    return {name: dict(enumerate(each[name] for each in orders)) for name in orders[0]}


def text_of(value, indent=""):
    inner = indent + "    "
    if isinstance(value, dict):
        return "{\n" + "".join(f"{inner}{key}: {text_of(each, inner)},\n" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"(\n{spell(value, np.float64, inner)}{indent})"
    layout, rows = value
    return f"Pieces({''.join(f'{key}={each}, ' for key, each in layout.items())}rows={text_of(rows, indent)})"


FAMILIES = {
    "error": error_tables,
    "gamma": gamma_tables,
    "bessel": bessel_tables,
    "modified_bessel": modified_bessel_tables,
}


def main():
    head = '"""Written by tools/derive_tables.py."""\n\nfrom hotloop.ir.math.pieces import Pieces\n\n# fmt: off\n'
    for family in sys.argv[1:] or FAMILIES:
        lines = [f"{name} = {text_of(value)}\n" for name, value in FAMILIES[family]().items()]
        (OUTPUT / f"{family}.py").write_text(head + "".join(lines))


if __name__ == "__main__":
    main()
