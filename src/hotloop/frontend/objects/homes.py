"""Tables of library functions that are keyed by where each lives, so that no library is imported to fill them."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Entry = TypeVar("Entry")


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def takes(definition: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> bool:
    try:
        inspect.signature(definition).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def lives_in(home: str, function: Any) -> bool:
    """`home` is a module, or a class as in "numpy:ndarray". Another function of the same name does not count."""
    module, _, kind = home.partition(":")
    owner = sys.modules.get(module)
    return getattr(getattr(owner, kind, None) if kind else owner, name_of(function), None) is function


def entry_for(function: Any, table: Mapping[str, Mapping[str, Entry]]) -> Entry | None:
    """Look a function up by its home, and then by its name."""
    name = name_of(function)
    return next(
        (entries[name] for home, entries in table.items() if name in entries and lives_in(home, function)), None
    )
