"""The library functions that have derivatives. The library still computes their values."""

import functools
from collections.abc import Callable

from hotloop.frontend.control import distribute
from hotloop.frontend.objects.homes import entry_for, takes
from hotloop.frontend.values import Value
from hotloop.transforms import algebra, spectra

Definition = Callable[..., Value]
_MODULES: dict[str, dict[str, Definition]] = {
    "numpy": {"sort": algebra.sort, "median": algebra.median},
    "numpy.linalg": algebra.NUMPY,
    "scipy.linalg": algebra.SCIPY,
    "numpy.fft": spectra.FUNCTIONS,
    "scipy.fft": spectra.FUNCTIONS,
}


def definition_of(function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Callable[[], Value] | None:
    """Return None for any other function, or for arguments that its definition does not take."""
    definition = entry_for(function, _MODULES)
    if definition is None or not takes(definition, *arguments, **keywords):
        return None
    return functools.partial(distribute, functools.partial(definition, **keywords), *arguments)
