"""Runs a program one statement at a time. Tests use it to tell a fault in a pass from one in a back end."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hotloop.ir.expr import Expr, evaluate, fold
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Call,
    Check,
    Load,
    Loop,
    Program,
    Store,
    address_of,
    memory_of,
    shape_of,
)


class Rerun(Exception):
    """An attempt failed, and the call must run again in order."""


def interpret(program: Program, arguments: dict[Expr, Any]) -> list[Any]:
    """Return the program's yields. A memory is a pair: an array of bytes, and where offset 0 lies in it."""
    return _Interpreter(arguments).block(program.body)


class _Interpreter:
    def __init__(self, arguments: dict[Expr, Any]) -> None:
        self.values = dict(arguments)

    def get(self, exprs: Sequence[Expr]) -> list[Any]:
        values = {variable: self.values[variable] for expr in exprs for variable in expr.variables}
        return [evaluate(expr, values) for expr in exprs]  # type: ignore[arg-type]

    def element(self, access: Load | Store) -> np.ndarray[Any, Any]:
        index, shape = self.get(access.index), self.get(shape_of(access.buffer))
        assert all(0 <= i < n for i, n in zip(index, shape, strict=True)), f"unchecked index {index} in {shape}"
        (data, origin), offset = self.get([memory_of(access.buffer), address_of(access.buffer, access.index)])
        return np.ndarray((), access.buffer.type.dtype, data, origin + offset)

    def block(self, block: Block) -> list[Any]:
        for statement in block.statements:
            results: list[Any] = []
            match statement:
                case Allocate(buffer=buffer):
                    results = [(np.full(math.prod(self.get(shape_of(buffer))) * buffer.type.size, 0x55, np.uint8), 0)]
                case Load():
                    results = [self.element(statement).item()]
                case Store(value=expr, combine=combine):
                    element, [value] = self.element(statement), self.get([expr])
                    element[()] = (
                        fold(combine, expr.type, (expr, expr), None, [element.item(), value]) if combine else value
                    )
                case Check(failure=failure) if not self.get([statement.condition])[0]:
                    raise failure.build(self.get(statement.values)) if failure else Rerun()
                case Call():
                    raise NotImplementedError("the interpreter makes no calls")
                case Branch():
                    results = self.branch(statement)
                case Loop():
                    results = self.loop(statement)
            self.values.update(zip(statement.defines, results, strict=True))
        return self.get(block.yields)

    def branch(self, branch: Branch) -> list[Any]:
        if branch.condition is not None:
            return self.block(branch.then if self.get([branch.condition])[0] else branch.otherwise)
        caught = branch.catches or Exception
        try:
            return self.block(branch.then)
        except (AssertionError, NotImplementedError):
            raise
        except caught:
            return self.block(branch.otherwise)

    def loop(self, loop: Loop) -> list[Any]:
        count, *values = self.get(loop.operands)
        for position in range(count):
            self.values[loop.counter] = position
            self.values.update(zip([carry.variable for carry in loop.carries], values, strict=True))
            values = self.block(loop.body)
            if not self.get([loop.proceed])[0]:
                break
        return values
