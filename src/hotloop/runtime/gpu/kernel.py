"""A kernel whose parallel loops run on a device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from hotloop.options import Options
from hotloop.runtime.dispatcher import Variant
from hotloop.runtime.gpu import calls
from hotloop.runtime.gpu.arrays import DeviceArray, is_foreign, taken_in
from hotloop.runtime.gpu.contexts import Context, forced_style, open_contexts, require_own_process
from hotloop.runtime.gpu.sessions import Session
from hotloop.runtime.kernel import Kernel
from hotloop.runtime.locks import compiler_lock
from hotloop.runtime.records import Stats

if TYPE_CHECKING:
    from hotloop.runtime.explain import Explanation
    from hotloop.tuning.search import Outcome

_FAMILIAR = frozenset((np.ndarray, DeviceArray, int, float, bool, complex, np.float32, np.float64, str, type(None)))


class DeviceKernel(Kernel[..., Any]):
    """The host's part is an ordinary kernel, which this one calls within a session. The first call opens the device."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        super().__init__(function, options)
        self._opened: tuple[list[Context], Kernel[..., Any]] | None = None

    def _open(self) -> tuple[list[Context], Kernel[..., Any]]:
        require_own_process()
        if self._opened is None:
            contexts = open_contexts(self._options.device)
            device = contexts[0].driver.device
            style = (device.dialect == "opencl" and forced_style()) or device.style
            target = device._replace(style=style, ways=len(contexts))
            with compiler_lock:
                self._opened = self._opened or (
                    contexts,
                    Kernel(self.__wrapped__, self._options._replace(target=target)),
                )
        return self._opened

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if self._disabled:
            return self.__wrapped__(*arguments, **keywords)
        contexts, host = self._open()
        arguments, keywords = _as_ours(arguments, keywords, contexts[0])
        with Session(contexts):
            return host(*arguments, **keywords)

    def explain(self, /, *arguments: Any, **keywords: Any) -> Explanation:
        from hotloop.runtime.gpu.explain import DeviceExplanation

        contexts, host = self._open()
        arguments, keywords = _as_ours(arguments, keywords, contexts[0])
        with Session(contexts):
            report = DeviceExplanation(self.__wrapped__, arguments, keywords, host._options, contexts[0])
            report.include_serving(host, arguments, keywords)
        return report

    def precompile(self, /, *arguments: Any, **keywords: Any) -> None:
        if self._disabled:
            return
        contexts, host = self._open()
        arguments, keywords = _as_ours(arguments, keywords, contexts[0])
        with Session(contexts):
            host.precompile(*arguments, **keywords)
            variant = host._serving(arguments, keywords)
        assert variant
        for source in _sources(variant):
            contexts[0].program(source)

    def _tune(self, arguments: tuple[Any, ...], keywords: dict[str, Any], seconds: float, borrows: bool) -> Outcome:
        contexts, host = self._open()
        return host._tune(*_as_ours(arguments, keywords, contexts[0]), seconds, borrows)

    def stats(self) -> Stats:
        return self._opened[1].stats() if self._opened else super().stats()


def _sources(variant: Variant) -> Iterator[str]:
    for each in variant.constants:
        if isinstance(each, functools.partial) and each.func in (calls.launch, calls.launch_share):
            yield each.args[0][0]


def _as_ours(
    arguments: tuple[Any, ...], keywords: dict[str, Any], context: Context
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Take in the arguments that are other libraries' arrays, also inside tuples."""
    if _FAMILIAR.issuperset(map(type, arguments)) and _FAMILIAR.issuperset(map(type, keywords.values())):
        return arguments, keywords

    def leaves(thing: Any) -> Iterator[Any]:
        yield from (leaf for each in thing for leaf in leaves(each)) if type(thing) is tuple else [thing]

    foreign = {id(each): each for each in leaves((arguments, tuple(keywords.values()))) if is_foreign(each)}
    taken = dict(zip(foreign, taken_in(list(foreign.values()), context), strict=True))

    def replaced(thing: Any) -> Any:
        return tuple(map(replaced, thing)) if type(thing) is tuple else taken.get(id(thing), thing)

    return (
        (replaced(arguments), {name: replaced(x) for name, x in keywords.items()}) if taken else (arguments, keywords)
    )
