"""Cutting a long program into routines, since LLVM's time grows faster than the length of a function."""

from dataclasses import replace

from hotloop.ir.expr import Var
from hotloop.ir.program import Block, Call, Loop, Program, Routine, Statement
from hotloop.ir.schedule import THREADS
from hotloop.ir.summary import summarize

_PART = 600


def outline(program: Program) -> Program:
    routines = list(program.routines)

    def cut(block: Block, extra: frozenset[Var]) -> Block:
        if sum(summarize(each).size for each in block.statements) < 2 * _PART:
            return block
        later = set(extra).union(*(each.variables for each in block.yields))
        calls: list[Statement] = []
        for part in reversed(_parts(block.statements)):
            defined = {variable for each in part for variable in each.defines}
            used = {variable for each in part for variable in summarize(each).uses} - defined
            if len(part) == 1 and isinstance(loop := part[0], Loop) and loop.lanes == 1 and not loop.parallel:
                calls.append(replace(loop, body=cut(loop.body, loop.proceed.variables)))
            else:
                parameters, results = _in_order(used - {THREADS}), _in_order(defined & later)
                routines.append(routine := Routine(program.name))
                routine.program = Program(program.name, parameters, Block(part, results), program.assumptions)
                calls.append(Call(part[0].at, routine, parameters, results))
            later |= used
        return Block(tuple(reversed(calls)), block.yields)

    body = cut(program.body, frozenset())
    return program._replace(body=body, routines=tuple(routines))


def _parts(statements: tuple[Statement, ...]) -> list[tuple[Statement, ...]]:
    parts: list[list[Statement]] = []
    size = _PART
    for statement in statements:
        size += summarize(statement).size
        if size > _PART:
            parts.append([])
            size = summarize(statement).size
        parts[-1].append(statement)
    return list(map(tuple, parts))


def _in_order(variables: set[Var]) -> tuple[Var, ...]:
    return tuple(sorted(variables, key=lambda variable: variable.serial))
