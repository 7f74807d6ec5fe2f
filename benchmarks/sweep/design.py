"""Which points of the product of cases, dtypes, layouts, shapes, sizes and interfaces are run."""

import itertools
import random
import re
from typing import NamedTuple

from arguments import DTYPES, LAID_OUT, LAYOUTS, MAKERS, SHAPED, SHAPES, TYPED, Data, private
from cases import FORMS, function_of, parameters_of

SIZES = tuple(10**k for k in range(1, 8))
# A sample takes one size from each of these.
_SIZE_CHOICES = ((10, 100), (10**3, 10**4, 10**5), (*[10**6] * 11, 10**7))
# The chance that a form is also run through an interface other than `jit`. Some are slow to compile, or suit few.
_CHANCES = {"opencl": 0.06, "export": 0.12, "vectorize": 0.5}
_USUAL_CHANCE, _GROWN_SHARE = 0.25, 0.07
# A sum of float64 on Zen 5 slows down until a tenth of this. It needs some 22 GB.
GROWN_SIZE = 250_000_000
_NOT_LINEAR = r"sort|unique|fft|isin|interp|digitize|histogram\(x, s|\b[cd]\b"


class Point(NamedTuple):
    form: str
    interface: str
    dtype: str
    layout: str
    shape: str
    size: int

    @property
    def data(self):
        return Data(self.size, self.dtype, self.layout, self.shape)


def _takes(form, dtype):
    try:
        function_of(form)(*(private(MAKERS[name](Data(100, dtype))) for name in parameters_of(form)))
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def _choices(form, dtypes, layouts, shapes):
    """Return those of each list that NumPy takes, and that make a difference."""
    names = set(parameters_of(form))
    dtypes = [each for each in (dtypes or DTYPES)[: None if names & TYPED else 1] if _takes(form, each)]
    layouts = [each for each in layouts or LAYOUTS if each != "Fortran" or names & (LAID_OUT - set("xyuwmr"))]
    return dtypes, layouts[: None if names & LAID_OUT else 1], (shapes or SHAPES)[: None if names & SHAPED else 1]


def forms(patterns):
    return [form for form, family in FORMS.items() if any(x == family or re.search(x, form) for x in patterns or [""])]


def points(options, interfaces):
    """Yield all that the filters let through, or a sample that depends only on them and on the seed.

    A sample has each form's plainest point, and then others that go through the choices without repeats.
    """
    for form in forms(options.patterns):
        choices = _choices(form, options.dtype, options.layout, options.shape)
        if not all(choices):
            continue
        if options.all:
            product = itertools.product([form], options.interface or interfaces, *choices, options.size or SIZES)
            yield from itertools.starmap(Point, product)
            continue
        generator = random.Random(f"{options.seed} {form}")
        # The commonest dtypes come first, and are drawn more often.
        turns = [[a[0], *sorted(a[1:], key=lambda x, a=a: generator.random() * (1 + a.index(x)))] for a in choices[:1]]
        turns += [[each[0], *generator.sample(each, len(each))] for each in choices[1:]]
        samples = dict.fromkeys(tuple(each[k % len(each)] for each in turns) for k in range(options.samples))
        for interface in options.interface or interfaces:
            generator = random.Random(f"{options.seed} {form} {interface}")
            if interface != "jit" and not options.interface:
                if generator.random() > _CHANCES.get(interface, _USUAL_CHANCE):
                    continue
            _, *others = next(iter(samples)) if interface == "export" else generator.choice([*samples])
            for sample in samples if interface == "jit" else [(choices[0][0], *others)]:
                for size in options.size or map(generator.choice, _SIZE_CHOICES):
                    yield Point(form, interface, *sample, size)


def growing(options):
    """Yield a sample of the forms that take linear time, each at the larger of its two sizes."""
    for form in forms(options.patterns):
        dtypes, layouts, shapes = _choices(form, options.dtype, options.layout, options.shape)
        is_drawn = options.all or options.patterns or random.Random(f"{options.seed} {form}").random() < _GROWN_SHARE
        if dtypes and is_drawn and not re.search(_NOT_LINEAR, form):
            yield from (Point(form, "jit", dtypes[0], layouts[0], shapes[0], x) for x in options.size or [GROWN_SIZE])
