"""Testing before an ordered loop that its indices will stay in range, and running a copy without checks if so.

An index that might be negative might wrap round to any element, which hides how the iterations depend on each other.
"""

from collections.abc import Iterator

from hotloop.ir import ops
from hotloop.ir.expr import FALSE, TRUE, ZERO, Expr, all_of, maximum, minimum, postorder, substitute
from hotloop.ir.program import Block, Branch, Check, Loop, Program, Statement, expressions_in
from hotloop.ir.rewriter import Rewriter, with_blocks
from hotloop.ir.summary import WORLD, summarize
from hotloop.ir.symbolic import Assumptions, interval, slope
from hotloop.ir.types import INDEX
from hotloop.optimize.integers import as_polynomial

_MOST_STATEMENTS, _DEEPEST = 120, 3
# Of a count and of a step, so that no sum of their products overflows.
_LARGEST = 2**30
Nest = tuple[Loop, ...]


def hoist_checks(program: Program) -> Program:
    def search(block: Block) -> Block:
        return Block(
            tuple(_versioned(each, program.assumptions) or with_blocks(each, search) for each in block.statements),
            block.yields,
        )

    return program._replace(body=search(program.body))


def either_version(condition: Expr, fast: Block, loop: Loop) -> Branch:
    """Return a statement that runs `fast` in the place of `loop` where `condition` holds."""
    return Branch(loop.at, condition, fast, Rewriter().block(Block((loop,), loop.defines)), loop.defines)


def _checks_in(nest: Nest) -> Iterator[tuple[Check, Nest]]:
    """Yield the checks of indices and of overflow that every iteration makes, with the loops around each."""
    for statement in nest[-1].body.statements:
        if isinstance(statement, Loop):
            yield from _checks_in((*nest, statement))
        elif isinstance(statement, Check) and statement.condition.op in (ops.WITHIN, ops.FITS):
            yield statement, nest


def _steps(check: Check, nest: Nest) -> list[Expr] | None:
    """Return how far the index moves with each counter, if it sweeps a box that is known before the loops."""
    (position, extent), inner = check.condition.operands, summarize(nest[0]).inner
    if len(nest) > _DEEPEST or not all(x.proceed is TRUE and inner.isdisjoint(x.count.variables) for x in nest):
        return None
    counters, polynomial = {loop.counter for loop in nest}, as_polynomial(position)
    if not inner.isdisjoint(extent.variables | (position.variables - counters)):
        return None
    steps = [slope(polynomial, loop.counter, {loop.counter}) for loop in nest]
    known = [each for each in steps if each is not None and counters.isdisjoint(each.variables)]
    return known if len(known) == len(steps) else None


def _limits_for(check: Check, nest: Nest) -> list[Expr]:
    """Return tests, to be made before the loops, under which a Python int cannot overflow."""
    (wide,), inner = check.condition.operands, summarize(nest[0]).inner
    counts = {loop.counter: loop.count for loop in nest}
    values = {each: counts.get(each, each) for each in sorted(wide.variables, key=lambda each: each.serial)}
    if not all(each.type is INDEX and inner.isdisjoint(each.variables) for each in values.values()):
        return []
    low, high = interval(wide, dict.fromkeys(values, (-_LARGEST, _LARGEST)))
    fits = wide.type.bits > 64 and INDEX.low <= low and high <= INDEX.high
    return [test for each in values.values() for test in (each <= _LARGEST, each >= -_LARGEST)] * fits


def _versioned(loop: Statement, assumptions: Assumptions) -> Statement | None:
    summary = summarize(loop)
    if not isinstance(loop, Loop) or loop.independent or WORLD in summary.written or summary.size > _MOST_STATEMENTS:
        return None
    every = list(_checks_in((loop,)))
    checks = [(check, nest) for check, nest in every if check.condition.op is ops.WITHIN]
    found = [(check, nest, steps) for check, nest in checks if (steps := _steps(check, nest)) is not None]
    # A loop further in would get rid of more.
    if len(found) < sum(_steps(check, nest[-1:]) is not None for check, nest in checks):
        return None
    indices = {i for memory in summary.written for access in summary.accesses[memory] for i in access.index}
    written = {i.operands[0] if i.op is ops.WRAP else i for i in indices}
    if not any(
        check.condition.operands[0] in written and any(x is not ZERO for x in steps) for check, _, steps in found
    ):
        return None
    tests, plain = list[Expr](), dict[Expr, Expr]()
    for check, nest, steps in found:
        position, extent = check.condition.operands
        low = high = plain[position] = start = substitute(position, {each.counter: ZERO for each in nest})
        for each, step in zip(nest, steps, strict=True):
            span = step * (each.count - 1)
            low, high = low + minimum(span, 0), high + maximum(span, 0)
            plain[position] += step * each.counter
            tests += [each.count <= _LARGEST, step <= _LARGEST, step >= -_LARGEST] * (step is not ZERO)
        tests += [start >= 0, start < extent, low >= 0, high < extent]
    dropped = {check for check, _, _ in found}
    for check, nest in every:
        if check.condition.op is ops.FITS and (limits := _limits_for(check, nest)):
            tests += limits
            dropped.add(check)
    # Such as that a library's result may be written. They cost little, but no pass reorders a loop that may fail.
    steady = [
        x for x in loop.body.statements if isinstance(x, Check) and summary.inner.isdisjoint(x.condition.variables)
    ]
    if (steady := [each for each in steady if each not in dropped]) and assumptions.adopts(5):
        tests += [each.condition for each in steady]
        dropped.update(steady)
    if (condition := all_of(dict.fromkeys(tests))) is FALSE:
        return None
    whole = Block((loop,), loop.defines)
    wraps = (node for node in postorder(expressions_in(whole)) if node.op is ops.WRAP and node.operands[0] in plain)
    unchecked = _Unchecker(dropped, {node: plain[node.operands[0]] for node in wraps})
    return either_version(condition, unchecked.block(whole), loop)


class _Unchecker(Rewriter):
    def __init__(self, dropped: set[Check], unwrapped: dict[Expr, Expr]) -> None:
        super().__init__()
        self.dropped, self.unwrapped = dropped, unwrapped

    def expr(self, expr: Expr) -> Expr:
        return super().expr(substitute(expr, self.unwrapped))

    def check(self, check: Check) -> None:
        if check not in self.dropped:
            super().check(check)
