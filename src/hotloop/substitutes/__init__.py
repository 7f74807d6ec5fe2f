"""What compiled code calls in the place of some of NumPy's functions. Each leaves to NumPy what it cannot take."""

import importlib
from typing import Any


def entry(module: str) -> Any:
    """Return a module's `call(name, *arguments, **keywords)`."""
    return importlib.import_module(f"{__name__}.{module}").call
