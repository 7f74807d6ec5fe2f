"""Tuning the kernels of a running script, each just before the first call of some kind."""

import itertools
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hotloop.runtime import codes
from hotloop.runtime.dispatcher import Dispatcher
from hotloop.runtime.locks import is_compiling
from hotloop.runtime.native import runtime
from hotloop.runtime.variants import Variants
from hotloop.tuning.search import Outcome, tune

# For each kernel. Calls are of one kind if their arrays have like types, and extents between the same powers of two.
MOST_KINDS = 4


def _arrays_in(thing: Any, depth: int = 3) -> list[Any]:
    if isinstance(thing, np.ndarray) or hasattr(type(thing), "_is_hotloop_array"):
        return [thing] if thing.shape else []
    members = thing if isinstance(thing, dict) else {} if callable(thing) else getattr(thing, "__dict__", {})
    inside = itertools.islice(thing if isinstance(thing, tuple | list) else members.values(), 64 * bool(depth))
    return [array for each in inside for array in _arrays_in(each, depth - 1)]


@contextmanager
def tuning_calls(
    seconds: float, borrows: bool, names: Collection[str], report: Callable[[str, str, Outcome], None]
) -> Iterator[None]:
    """Tune the kernels that have one of these names, or all. `report` gets the name, the arrays and the outcome."""
    kinds, lock = weakref.WeakKeyDictionary[Variants, set[object]](), threading.RLock()

    def tune_and_report(kernel: Variants, shapes: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        outcome = Outcome({}, remark="interrupted; the best so far is kept")
        try:
            outcome = tune(kernel, arguments, keywords, seconds, borrows=borrows)
        except Exception as error:
            # If it is the call's own, the script gets it from the real call, with all that this writes before.
            outcome = Outcome({}, remark=f"not tuned: {type(error).__name__}: {error}")
        finally:
            report(kernel._record.name, shapes, outcome)

    def call(kernel: Variants, /, *arguments: Any, **keywords: Any) -> Any:
        name = kernel._record.name
        if not kernel._caution and not is_compiling() and (not names or name.rpartition(".")[2] in names):
            arrays = _arrays_in((*arguments, *keywords.values()))
            kind = tuple((each.dtype, *map(codes.magnitude, each.shape)) for each in arrays)
            # The calls of other threads wait, as they would spoil the times.
            with lock:
                if kind not in (seen := kinds.setdefault(kernel, set())) and len(seen) < MOST_KINDS:
                    seen.add(kind)
                    shapes = ", ".join(dict.fromkeys(f"{each.dtype}{list(each.shape)}" for each in arrays))
                    tune_and_report(kernel, shapes, arguments, keywords)
        plain = Dispatcher()
        plain._install(runtime().dispatch, kernel._variants, kernel._compile, kernel._careful or kernel._compile)
        return plain(*arguments, **keywords)

    Variants._tuner = call
    try:
        yield
    finally:
        Variants._tuner = None
