"""Recursive functions, which become routines of their own. All others are inlined."""

import ctypes
import math
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hotloop.errors import Location
from hotloop.frontend.builder import Raises, current, refuse
from hotloop.frontend.control import Header
from hotloop.frontend.joins import ABSENT
from hotloop.frontend.lessons import Level
from hotloop.frontend.values import Value, narrow
from hotloop.ir.expr import FALSE, TRUE, ZERO, Expr, Var
from hotloop.ir.program import STACK_USED, Block, Branch, Call, Program, Routine, Statement, walk
from hotloop.ir.rewriter import Rewriter, transform, twin
from hotloop.ir.summary import summarize
from hotloop.ir.types import INDEX

_MOST_TRACES = 12
_TOO_DEEP = "maximum recursion depth exceeded"


class _Stack(threading.local):
    """Users raise Python's recursion limit far past what a thread's stack holds, so half of that is the other limit."""

    def __init__(self) -> None:
        # The least that CPython's main thread has on Windows and macOS.
        size = ctypes.c_size_t(2 << 20)
        if sys.platform == "linux":
            library, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(256)
            if not library.pthread_getattr_np(ctypes.c_ulong(threading.get_ident()), attributes):
                library.pthread_attr_getstacksize(attributes, ctypes.byref(size))
                library.pthread_attr_destroy(attributes)
        # Rounding lets threads whose stacks are alike share their code.
        self.allowed = 1 << round(math.log2(min(size.value, 1 << 30))) - 1


_stack = _Stack()


def _limits() -> tuple[int, int]:
    return sys.getrecursionlimit(), _stack.allowed


class _Returned(Header):
    """A routine's result: a variable wherever the samples differ, or use what was computed inside."""

    def __init__(self, samples: list[Value], start: int) -> None:
        self.start = start
        super().__init__([*samples, ABSENT])

    def fixed(self, sides: list[Expr | None]) -> Expr | None:
        given = {side for side in sides if side is not None}
        outside = all(variable.serial < self.start for side in given for variable in side.variables)
        return given.pop() if len(given) == 1 and outside else None


class Recursion:
    """A routine is traced, from ever more general arguments and results, until all its own calls fit them."""

    def __init__(self, name: str, arguments: tuple[Value, ...]) -> None:
        self.routine, self.depth = Routine(name), Var("depth", INDEX)
        self.start = self.depth.serial
        self.arguments, self.results = [arguments], list[Value]()
        self.header = Header(self.arguments[:])
        self.misfits: list[tuple[Value, ...]] = []

    def _call(self, arguments: list[Expr]) -> Value:
        builder = current()
        if builder.catching:
            refuse("a recursive function cannot be called inside `try`", "move the `try` into the function's caller")
        returned = _Returned(self.results, self.start)
        builder.emit(Call(builder.at, self.routine, tuple(arguments), tuple(returned.initials)))
        if not self.results:
            # As far as is known, it never returns.
            builder.check(FALSE, RecursionError, _TOO_DEEP)
        return returned.value

    def call_again(self, arguments: tuple[Value, ...]) -> Value:
        values = self.header.yields_for(arguments)
        if values is None:
            self.misfits.append(arguments)
        return self._call([self.depth + 1, *(values or ())])

    def call_first(self, run: Callable[[tuple[Value, ...]], Value]) -> Value:
        builder, limits = current(), _limits()
        builder.inputs.guard(builder.inputs.constant(sys), "satisfies", lambda _: _limits() == limits)
        for _ in range(_MOST_TRACES):
            self.header, self.misfits, may_unroll = Header(self.arguments[:]), [], builder.may_unroll
            with builder.nested(loop=True) as statements:
                region, builder.may_unroll = builder.region, False
                try:
                    builder.emit(Call(builder.at, STACK_USED, (), (used := Var("stack", INDEX),)))
                    builder.check((self.depth < limits[0]) & (used < limits[1]), RecursionError, _TOO_DEEP)
                    value = narrow(run(self.header.value))
                except Raises:
                    value = ABSENT
                finally:
                    builder.may_unroll = may_unroll
            for changed in region.after.values():
                builder.lessons.require(changed.owner.sites, Level.LIVE)
                problem = f"`{self.routine.name}` is recursive and assigns a variable that is not its own"
                refuse(problem, "keep the value in a list or an array, or return it")
            if builder.will_restart:
                raise Raises
            returned = _Returned(self.results, self.start)
            yields = (
                tuple(returned.initials) if value is ABSENT else returned.yields_for(value) if self.results else None
            )
            if yields is not None and not self.misfits:
                body = Block(tuple(statements), tuple(x.like(0) if x in returned.initials else x for x in yields))
                parameters = (self.depth, *self.header.initials)
                self.routine.program = Program(self.routine.name, parameters, body, builder.assumptions)
                return self._call([ZERO, *self.header.initials.values()])
            self.arguments += self.misfits
            self.results += [value] * (yields is None)
        problem = f"the types that `{self.routine.name}` takes or returns keep changing as it calls itself"
        refuse(problem, "give each argument and the result one type, which does not nest deeper with each call")


def _callees(block: Block) -> list[Routine]:
    return [each.target for each in walk(block) if isinstance(each, Call) and isinstance(each.target, Routine)]


def close_routines(program: Program, at: Location) -> Program:
    """Pass each routine the variables that it uses from around it, and list the routines in `program`."""
    routines = list(dict.fromkeys(_callees(program.body)))
    for routine in routines:
        routines += [each for each in dict.fromkeys(_callees(routine.program.body)) if each not in routines]
    extras: dict[Routine, list[Var]] = {routine: [] for routine in routines}

    def passing(statement: Statement) -> list[Statement]:
        if isinstance(statement, Call) and isinstance(statement.target, Routine):
            return [replace(statement, arguments=(*statement.arguments, *extras[statement.target]))]
        return [statement]

    def free(inner: Program) -> list[Var]:
        body = transform(inner.body, passing)
        uses = summarize(Branch(at, TRUE, body, Block())).uses - set(inner.parameters)
        return sorted(uses, key=lambda variable: variable.serial)

    while (found := {routine: free(routine.program) for routine in routines}) != extras:
        extras = found
    for routine in routines:
        inner, inputs = routine.program, program.assumptions.inputs
        own: dict[Any, Any] = {each: each if each in inputs else twin(each) for each in extras[routine]}
        for variable in own.values():
            # To the routine, what its caller allocated is an argument like any other.
            variable.role = "argument" if variable.role == "fresh" else variable.role
        body = Rewriter(own).block(transform(inner.body, passing))
        routine.program = inner._replace(parameters=(*inner.parameters, *own.values()), body=body)
    return program._replace(body=transform(program.body, passing), routines=tuple(routines)) if routines else program
