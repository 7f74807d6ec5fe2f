"""A kernel as the method of an instance."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, cast

from hotloop.runtime.dispatcher import enable_native_calls

if TYPE_CHECKING:
    from hotloop.runtime.explain import Explanation
    from hotloop.runtime.kernel import Kernel

P = ParamSpec("P")
R = TypeVar("R")


class _ModuleName(str):
    """The class's module, which pickling needs, but on an instance that of the kernel."""

    def __get__(self, instance: BoundKernel[..., Any], owner: type | None = None) -> str:
        return instance.func.__module__

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class BoundKernel(functools.partial[R], Generic[P, R]):
    """Python's own bound method would hand out its function's `tune` and `explain`, which lack the instance."""

    _is_hotloop_method = True
    __func__: Any = functools.partial.func
    # So `inspect`, `weakref` and test tools take it for any other method.
    __class__ = MethodType  # type: ignore[assignment]
    __doc__ = property(lambda self: self.__func__.__doc__)
    __module__ = _ModuleName(__name__)

    if TYPE_CHECKING:

        def __call__(self, /, *arguments: P.args, **keywords: P.kwargs) -> R: ...

    @property
    def __self__(self) -> Any:
        return self.args[0]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__func__, name)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        return type(other) is BoundKernel and other.__func__ is self.__func__ and other.__self__ is self.__self__

    def __hash__(self) -> int:
        return hash((id(self.__func__), id(self.__self__)))

    def __repr__(self) -> str:
        return repr(MethodType(self.__func__, self.__self__))

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundKernel, (self.__func__, self.__self__)

    def __deepcopy__(self, copies: dict[int, Any]) -> Self:
        return type(self)(self.__func__, copy.deepcopy(self.__self__, copies))

    def _kernel(self) -> Kernel[..., R]:
        return cast("Kernel[..., R]", self.func)

    def explain(self, /, *arguments: P.args, **keywords: P.kwargs) -> Explanation:
        return self._kernel().explain(self.__self__, *arguments, **keywords)

    def precompile(self, /, *arguments: P.args, **keywords: P.kwargs) -> None:
        self._kernel().precompile(self.__self__, *arguments, **keywords)

    def with_schedule(self, schedule: Mapping[str, int]) -> Self:
        return type(self)(self._kernel().with_schedule(schedule), self.__self__)

    def tune(self, /, *arguments: Any, seconds: float = 5.0, **keywords: Any) -> dict[str, int]:
        return self._kernel()._best_schedule((self.__self__, *arguments), keywords, seconds, False)

    def borrow(self, /, *arguments: Any, seconds: float = 5.0, **keywords: Any) -> dict[str, int]:
        return self._kernel()._best_schedule((self.__self__, *arguments), keywords, seconds, True)


enable_native_calls(BoundKernel)
