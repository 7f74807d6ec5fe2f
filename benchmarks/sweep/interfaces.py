"""Each way to call hotloop, as a race with NumPy. One that does not suit a case gives None."""

import ctypes
import functools
import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from arguments import MAKERS, TYPED, private
from cases import FORMS, function_of, parameters_of

import hotloop

_BATCH = 8
_STEP = 1e-6
_COMPARED = 100_000


class Race(NamedTuple):
    """`check` calls both on the arguments, and tells whether they agree."""

    plain: Callable
    ours: Callable
    arguments: list
    check: Callable


def writes(form):
    return bool(re.search(r" [-+]?= |out=|\.at\(|fill|put|copyto", form))


def agree(got, want, looseness):
    if isinstance(want, tuple | list):
        return len(got) == len(want) and all(agree(a, b, looseness) for a, b in zip(got, want, strict=True))
    if not isinstance(want, np.ndarray | np.generic):
        return got == want
    if (type(got), got.dtype, got.shape) != (type(want), want.dtype, want.shape):
        return False
    if (same := np.array_equal(got, want)) or want.dtype.kind not in "fc":
        return same
    # Comparing with a tolerance is slower than most cases, so a long result is sampled.
    places = np.linspace(0, want.size - 1, min(want.size, _COMPARED), dtype=int)
    got, want = (np.asarray(each).flat[places] for each in (got, want))
    tolerance = min(np.finfo(want.dtype).eps.item() * looseness, 0.05)
    scale = max(np.abs(want[np.isfinite(want)]).max(initial=0).item(), 1)
    return np.allclose(got.astype(complex), want.astype(complex), tolerance, tolerance * scale, equal_nan=True)


def _looseness(data):
    """Sums in another order differ by about this many units in the last place."""
    return 64 + 8 * data.size**0.5


def _race(form, data, plain, ours, arguments):
    def outcome(function):
        given = [*map(private, arguments)] if writes(form) else arguments
        return function(*given), given if writes(form) else ()

    own = [*map(private, arguments)] if writes(form) else arguments
    return Race(plain, ours, own, lambda: agree(outcome(ours), outcome(plain), _looseness(data)))


def _arguments(form, data):
    return [MAKERS[name](data) for name in parameters_of(form)]


@functools.lru_cache(maxsize=4)
def _kernel(function, transform, **options):
    return transform(function, **options)


def jit(form, data, device="cpu"):
    plain = function_of(form)
    return _race(form, data, plain, _kernel(plain, hotloop.jit, device=device), _arguments(form, data))


def _gives_one_array(form, data):
    sample = None if writes(form) else function_of(form)(*_arguments(form, data._replace(size=100)))
    return isinstance(sample, np.ndarray | np.generic) and "n" not in parameters_of(form)


def _batched(function):
    return hotloop.jit(hotloop.vmap(function))


def _over_rows(function):
    return hotloop.vectorize(function, ",".join(["(n)"] * function.__code__.co_argcount) + "->()")


def vectorize(form, data):
    """A function of numbers becomes a ufunc, and one from vectors to a number becomes one over rows."""
    names, plain = set(parameters_of(form)), function_of(form)
    sample = None if writes(form) else plain(*_arguments(form, data._replace(size=100)))
    if names <= set("xy") and isinstance(sample, np.generic):
        return vmap(form, data, _over_rows)
    if names <= set("abpq") and FORMS[form] in ("ufuncs", "elementwise") and np.ndim(sample) == 2:
        return _race(form, data, plain, _kernel(plain, hotloop.vectorize), _arguments(form, data))
    return None


def vmap(form, data, transform=_batched):
    """NumPy loops over a batch of eight, and stacks the results."""
    plain = function_of(form)
    # Results whose length depends on the data cannot be stacked.
    if not _gives_one_array(form, data) or re.search(r"\b[mMr]\b|[>!]|nonzero|unique|bincount|&", form):
        return None
    one = _arguments(form, data._replace(size=max(data.size // _BATCH, 10)))

    def looped(*batches):
        return np.stack([plain(*each) for each in zip(*batches, strict=True)])

    return _race(form, data, looped, _kernel(plain, transform), [np.stack([each] * _BATCH) for each in one])


def _gradient(function):
    return hotloop.jit(hotloop.grad(function))


def grad(form, data):
    """NumPy evaluates the sum of the result's squares twice, which gives it one slope. hotloop gives them all."""
    # A step would put the points of a long sorted vector out of order.
    if data.dtype != "float64" or not _gives_one_array(form, data) or parameters_of(form)[0] not in TYPED - {"o"}:
        return None
    if np.result_type(function_of(form)(*_arguments(form, data._replace(size=100)))) != np.float64:
        return None
    loss, (first, *rest) = function_of(form, "np.sum(np.square({}))"), _arguments(form, data)
    ours = _kernel(loss, _gradient)

    def check():
        generator, direction = np.random.default_rng(0), np.zeros(first.shape)
        direction.flat[generator.integers(0, first.size, 20)] = generator.uniform(-1, 1, 20)
        above, below = (loss(first + sign * _STEP * direction, *rest) for sign in (1, -1))
        slope = np.sum((ours(first, *rest) * direction)[direction != 0])
        return np.isclose(slope, (above - below) / (2 * _STEP), 1e-3, 1e-6 + 1e-7 * abs(above))

    return Race(lambda *given: (loss(*given), loss(*given)), ours, [first, *rest], check)


def _exported(form, data):
    """Exports are not cached, so the warm-up leaves them beside the cache."""
    name = f"export{zlib.crc32(repr((form, data[1:])).encode())}"
    path = Path(os.environ["HOTLOOP_CACHE_DIR"]).parent / name / "kernel"
    if not path.with_suffix(".h").exists():
        path.parent.mkdir(exist_ok=True)
        hotloop.export(function_of(form), *_arguments(form, data._replace(size=1000)), path=path)
    return ctypes.CDLL(str(next(path.parent.glob("*.so")))), "**result," in path.with_suffix(".h").read_text()


def _words(array):
    return [ctypes.c_void_p(array.ctypes.data), *map(ctypes.c_int64, array.shape)]


def export(form, data):
    """The call goes through ctypes, which would hide the time of a small one. Exports take no gaps and no library."""
    if data.size < 10_000 or data.layout != "C" or FORMS[form] == "library" or not _gives_one_array(form, data):
        return None
    plain, arguments, (library, allocates) = function_of(form), _arguments(form, data), _exported(form, data)
    want = np.asarray(plain(*arguments))
    got, address = np.empty(want.shape, want.dtype), ctypes.c_void_p()
    result = [*map(ctypes.byref, (address, *map(ctypes.c_int64, got.shape)))] if allocates else _words(got)
    words = [word for each in arguments for word in _words(each)] + result

    def ours(*_, keeping=False):
        assert not library.kernel(*words)
        if allocates:
            ctypes.memmove(got.ctypes.data, address, got.nbytes) if keeping else None
            library.kernel_free(address)
        return got

    if any(np.may_share_memory(want, each) for each in arguments):
        # A caller in C gets no view.
        plain = function_of(form, "np.array({}, order='C')")
    return Race(plain, ours, arguments, lambda: agree(ours(keeping=True), want, _looseness(data)))


INTERFACES = {
    "jit": jit,
    "vectorize": vectorize,
    "export": export,
    "vmap": vmap,
    "grad": grad,
    "opencl": functools.partial(jit, device="opencl"),
}
