"""Marking, in a function that is being differentiated, the arrays whose derivative a rule gives."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hotloop.errors import CompileError
from hotloop.frontend.arithmetic import with_slopes
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.numpy import stages
from hotloop.frontend.objects import library
from hotloop.frontend.values import Array, DType, Value, array_buffer
from hotloop.ir import ops
from hotloop.ir.expr import TRUE, ZERO, Expr, Var, constant
from hotloop.ir.program import Call, Check, HostFunction, Program, Rule, dense_strides, memory_of
from hotloop.ir.rewriter import Rewriter
from hotloop.ir.summary import summarize
from hotloop.ir.types import FLOAT64


class Site(NamedTuple):
    """The arrays of one run of a rule. A cotangent has the slopes along the real and the imaginary part."""

    inputs: list[Array]
    outputs: list[Array]
    residuals: list[Array]
    cotangents: list[Array]


# Gives a cotangent, or None, for each input.
Backward = Callable[[Site], Sequence[Array | None]]


def dense_array(dtype: DType, memory: Expr, shape: Sequence[Expr], order: Sequence[int] | None = None) -> Array:
    order = range(len(shape)) if order is None else order
    buffer = array_buffer(dtype, memory, ZERO, shape, dense_strides(dtype.itemsize, shape, order))
    return Array.of(dtype, buffer, order, TRUE)


def in_c_order(array: Array) -> Array:
    return stages.copy(array, stages.native(array.dtype), range(array.ndim))


def zeros_like(array: Array) -> Array:
    """Adding to -0 changes nothing, so the first addition folds away."""
    zero = stages.convert((constant(-0.0, FLOAT64),) * 2, array.dtype)
    return stages.tabulate(array.dtype, array.shape, lambda _: zero, array.order)


def as_constant(array: Array, order: Sequence[int] | None = None) -> Array:
    """Return a copy that has no derivative."""
    order = array.order if order is None else order
    return stages.tabulate(array.dtype, array.shape, lambda index: tuple(map(with_slopes, array.read(index))), order)


def computed(function: Callable[..., Any], *arguments: Value, **keywords: Value) -> Value:
    """Call a pure function of a library. What it gives has no derivative."""
    builder = current()
    given = [as_constant(each) if isinstance(each, Array) else each for each in arguments]
    start, result = len(builder.statements), library.call(function, given, keywords)
    # A check of the result's shape would keep a call alive that nothing needs.
    builder.statements[start:] = (
        replace(each, target=each.target._replace(is_pure=not builder.catching))
        if isinstance(each, Call) and isinstance(each.target, HostFunction)
        else each
        for each in builder.statements[start:]
        if not (isinstance(each, Check) and each.failure and each.failure.kind is CompileError)
    )
    return result


def with_shape(array: Array, shape: Sequence[Expr]) -> Array:
    """Tell the extents that a library's result is known to have."""
    return array.view([axis._replace(extent=extent) for axis, extent in zip(array.axes, shape, strict=True)])


def mark(
    name: str,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    residuals: Sequence[Array],
    backward: Backward,
    captured: Sequence[Expr] = (),
) -> list[Array]:
    """Return copies of `outputs`, whose derivative along `inputs` is what `backward` says and no other."""
    if not current().differentiating:
        return list(outputs)
    # The rule has arrays of its own, so that nothing overwrites them before it runs.
    results = [as_constant(each, range(each.ndim)) for each in outputs]
    groups = list(map(in_c_order, inputs)), results, list(map(in_c_order, residuals))
    rule = Rule(name, tuple(tuple((each.dtype, each.ndim) for each in group) for group in groups), backward)
    arguments = [part for group in groups for each in group for part in (memory_of(each.buffer), *each.shape)]
    current().emit(Call(current().at, rule, (*arguments, *captured), ()))
    return [stages.copy(each, order=model.order) for each, model in zip(results, outputs, strict=True)]


def apply_rule(rule: Rule, site: Site, hidden: Container[Var]) -> Sequence[Array | None]:
    """`hidden` are the variables that the function was traced with, which the statements around no longer define."""
    builder = current()
    start = len(builder.statements)
    cotangents: Sequence[Array | None] = rule.backward(site)
    if any(variable in hidden for each in builder.statements[start:] for variable in summarize(each).uses):
        problem = f"the bwd of `{rule.name}` uses a value from inside the function that is differentiated"
        refuse(problem, "let the fwd give that value as a residual")
    return cotangents


def arrays_of(rule: Rule, arguments: Sequence[Expr]) -> list[list[Array]]:
    """Return the inputs, the outputs and the residuals."""
    rest = iter(arguments)
    return [[dense_array(x, next(rest), [next(rest) for _ in range(n)]) for x, n in group] for group in rule.arrays]


class _Unmarker(Rewriter):
    def finish(self, node: Expr) -> Expr:
        return node.operands[0] if node.op is ops.DERIVED else node

    def call(self, call: Call) -> None:
        if not isinstance(call.target, Rule):
            super().call(call)


def without_marks(program: Program) -> Program:
    """Remove all that only guides a derivative."""
    return program._replace(body=_Unmarker().block(program.body))


def memories_of(call: Call) -> list[list[Expr]]:
    """Return those of the inputs, the outputs and the residuals, and then the captured values."""
    assert isinstance(call.target, Rule)
    groups = arrays_of(call.target, call.arguments)
    captured = call.arguments[sum(1 + each.ndim for group in groups for each in group) :]
    return [*([memory_of(each.buffer) for each in group] for group in groups), list(captured)]
