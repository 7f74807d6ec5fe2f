"""Which calls of NumPy are offered to `hotloop.substitutes`, most of which are kernels themselves."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hotloop.frontend.builder import current
from hotloop.frontend.objects.homes import lives_in, name_of
from hotloop.frontend.values import Array, Value

# NumPy is as fast on fewer elements, in a transform and in a sort or a stack.
LEAST_SIZE, LEAST_SORT = 1024, 4096
# The shortest row whose values are sorted by radix, and the fewest elements that pay for a thread.
SHORTEST_SORT, LEAST_SLICE = 1024, 2**17
_BY_THREADS = "sort", "partition", "argpartition"
# For each substitute: NumPy's module, and the functions of it.
_OFFERED = {
    "fourier": ("numpy.fft", [f"{x}fft{axes}" for x in ("", "i", "r", "ir") for axes in ("", "2", "n")]),
    "quantiles": ("numpy", [f"{x}{y}" for x in ("", "nan") for y in ("median", "percentile", "quantile")]),
    "sorting": ("numpy", "sort argsort partition argpartition unique".split()),
    "stacks": ("numpy.linalg", "eigh eigvalsh pinv svd".split()),
}


def substitute_for(function: Any, values: Sequence[Value]) -> Callable[..., Any] | None:
    builder, name = current(), name_of(function)
    function = np.argsort if function is np.ndarray.argsort else function
    module = next((key for key, each in _OFFERED.items() if name in each[1] and lives_in(each[0], function)), None)
    if module is None or builder.errstate or not (values and isinstance(array := values[0], Array)):
        return None
    if (module == "fourier" and builder.assumptions.strict) or (module == "stacks" and array.ndim < 3):
        return None
    is_small = module != "quantiles" and builder.assumes(array.size < _least_size(module, name, array))
    return None if is_small else functools.partial(_call, module, name)


def _least_size(module: str, name: str, array: Array) -> int:
    """A sort that gains only by threads should not pay for being looked at."""
    if (
        name == "sort"
        and array.dtype.itemsize >= 4
        and not all(current().assumes(n < SHORTEST_SORT) for n in array.shape)
    ):
        return LEAST_SORT
    return LEAST_SIZE if module == "fourier" else 2 * LEAST_SLICE if name in _BY_THREADS else LEAST_SORT


@functools.cache
def _entry(module: str) -> Any:
    # The one import against the order of the layers. A running kernel makes it, as it would of any other library.
    from hotloop import substitutes

    return substitutes.entry(module)


def _call(module: str, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    return _entry(module)(name, *arguments, **keywords)
