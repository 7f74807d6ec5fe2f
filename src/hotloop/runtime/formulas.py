"""What a call computes, for `Explanation.latex` and `Explanation.graphviz`."""

import functools
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hotloop.ir import ops, serialize
from hotloop.ir.expr import Expr
from hotloop.ir.graphviz import format_graphviz
from hotloop.ir.interface import Interface
from hotloop.ir.latex import Path, format_latex
from hotloop.ir.notation import Symbol
from hotloop.ir.program import Check, Program
from hotloop.ir.rewriter import Rewriter
from hotloop.optimize.algebra import use_algebra
from hotloop.optimize.dependence import find_independent_loops
from hotloop.optimize.pipeline import drop_dead_code, passes_for
from hotloop.runtime.compiler import Translation
from hotloop.runtime.locks import compiling
from hotloop.runtime.sketch import name_given_at
from hotloop.transforms.caller import is_primitive


def latex_of(translation: Translation) -> str:
    with _readable(translation) as (program, interface):
        return format_latex(program, interface, _titles(translation.function), name_given_at)


def graphviz_of(translation: Translation) -> str:
    with _readable(translation) as (program, interface):
        return format_graphviz(program, interface)


@contextmanager
def _readable(translation: Translation) -> Iterator[tuple[Program, Interface]]:
    """Give the program once it is simplified and fused, but before anything is done for the machine's sake."""
    with compiling():
        program, interface = serialize.load(translation.traced.text, translation.traced.table)
        passes = passes_for(translation.machine)
        while passes[-1] is not find_independent_loops:
            passes.pop()
        for step in passes:
            program = step(program)
        program = drop_dead_code(program._replace(body=_UsualPath().block(program.body)))
        yield drop_dead_code(use_algebra(program)), interface


class _UsualPath(Rewriter):
    """Leaves out checks, and what is done only for infinities, signed zeros and the ends of the range."""

    def check(self, check: Check) -> None:
        pass

    def finish(self, node: Expr) -> Expr:
        if node.op is ops.ADD and node.operands[1].is_constant and not node.operands[1].value:
            return node.operands[0]
        return node.operands[2] if node.op is ops.RARE else node


def _titles(function: Any) -> dict[Path, Symbol]:
    """Write the results of a gradient as partial derivatives."""
    if not isinstance(function, functools.partial) or not is_primitive(function.func) or len(function.args) < 3:
        return {}
    kind, plain, settings = function.args[:3]
    code = getattr(inspect.unwrap(plain), "__code__", None)
    if kind not in ("grad", "value_and_grad") or not inspect.isfunction(plain) or not code:
        return {}
    (positions, has_aux, _), names = settings, code.co_varnames[: code.co_argcount]
    value = Symbol.named(plain.__name__ if plain.__name__.isidentifier() else "f")
    start = (1,) if kind == "value_and_grad" else (0,) * has_aux
    titles = {(0,) + (0,) * has_aux: value} if kind == "value_and_grad" else {}
    places = {start: positions} if isinstance(positions, int) else {(*start, k): x for k, x in enumerate(positions)}
    around = rf"\frac{{\partial {value.at().text}}}{{\partial ", "}"
    return titles | {
        path: Symbol.named(names[position])._replace(around=around)
        for path, position in places.items()
        if 0 <= position < len(names)
    }
