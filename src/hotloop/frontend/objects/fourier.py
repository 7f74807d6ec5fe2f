"""Which calls of `np.fft` are offered to `hotloop.fourier`, whose transforms are kernels themselves."""

import functools
from collections.abc import Callable
from typing import Any

NAMES = frozenset(f"{kind}fft{axes}" for kind in ("", "i", "r", "ir") for axes in ("", "2", "n"))
# NumPy is as fast on fewer elements.
LEAST_SIZE = 1024


@functools.cache
def _transform() -> Callable[..., Any]:
    # The one import against the order of the layers. A running kernel makes it, as it would of any other library.
    from hotloop import fourier

    return fourier.transform


def transform(name: str, *arguments: Any, **keywords: Any) -> Any:
    return _transform()(name, *arguments, **keywords)
