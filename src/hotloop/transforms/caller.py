"""Finding the transforms' definitions. Most programs use none, so they are imported only once one is met."""

import sys
from typing import Any

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.entering import Stepper
from hotloop.frontend.values import Outside, Value
from hotloop.ir.program import Program

_MAKER = "hotloop.ufuncs.ufunc"
_HOME = "hotloop.derivatives"
# The rest of that module is stepped into.
_PRIMITIVES = ("transformed", "vjp", "stop_gradient", "_custom", "_partial")


def is_primitive(function: Any) -> bool:
    return getattr(function, "__module__", None) == _HOME and getattr(function, "__name__", None) in _PRIMITIVES


def _is_ufunc(function: Any) -> bool:
    return getattr(function, "__module__", None) == "hotloop.ufuncs.plain" and function.__name__ == "apply"


class Transformer(Stepper):
    has_transformed = False

    def finish(self, program: Program) -> Program:
        if not self.has_transformed:
            return program
        from hotloop.transforms.marks import without_marks

        for routine in program.routines:
            routine.program = without_marks(routine.program)
        return without_marks(program)

    def may_not_end(self, earlier: Any, arguments: dict[str, Value]) -> bool:
        """One transform inside another is no recursion."""
        return earlier.function.home.function.__module__ != _HOME and super().may_not_end(earlier, arguments)

    def knows(self, function: Any) -> bool:
        return is_primitive(function) or _is_ufunc(function) or super().knows(function)

    def call(self, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        if isinstance(function, Outside) and function.example is getattr(sys.modules.get(_MAKER), "vectorize", None):
            refuse("a ufunc cannot be made inside a compiled function", "call `vectorize` outside, or use `vmap`")
        if _is_ufunc(function):
            from hotloop.transforms import universal

            return universal.apply(*arguments, **keywords)
        if not (is_primitive(function) or current().differentiating):
            return super().call(function, arguments, keywords)
        from hotloop.transforms import definitions, libraries

        self.has_transformed = True
        if is_primitive(function):
            return definitions.call(function, arguments, keywords)
        served = libraries.definition_of(function, arguments, keywords)
        return served() if served else super().call(function, arguments, keywords)
