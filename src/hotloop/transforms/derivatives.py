"""`grad`, `jvp`, `vjp` and `jacobian`, from the two modes.

A shadow holds the slopes along the real and the imaginary part. JAX's cotangents are the conjugates of those.
"""

import functools
from collections.abc import Sequence

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.numpy import stages
from hotloop.frontend.objects.trails import Trail
from hotloop.frontend.values import Array, Element, Native, Value, as_scalar, number, static, type_name
from hotloop.ir.expr import TRUE, ZERO, all_of, constant, select
from hotloop.ir.program import memory_of
from hotloop.ir.types import FLOAT64
from hotloop.transforms import leaves
from hotloop.transforms.capture import Captured
from hotloop.transforms.fingerprints import fingerprint
from hotloop.transforms.forward import Forward
from hotloop.transforms.marks import zeros_like
from hotloop.transforms.reverse import Reverse
from hotloop.transforms.trees import flatten

Keywords = dict[str, Value]


class _Leaves:
    """A tree, whose floats and complex numbers are differentiated."""

    def __init__(self, value: Value) -> None:
        self.tree, found = flatten(value)
        self.values = list(map(leaves.settled, found))
        self.places = [k for k, each in enumerate(self.values) if leaves.is_inexact(each)]
        self.kinds = [leaves.kind_of(self.values[k]) for k in self.places]
        self.arrays = [leaves.private_copy(self.values[k]) for k in self.places]

    def filled(self, parts: Sequence[Value], others: Sequence[Value] | None = None) -> list[Value]:
        """Return all the leaves. Those that are not differentiated are `others`, or None."""
        given = dict(zip(self.places, parts, strict=True))
        return [given.get(k, None if others is None else others[k]) for k in range(len(self.values))]

    def of(self, arrays: Sequence[Array], others: Sequence[Value] | None = None, *, constructed: bool = False) -> Value:
        return self.tree.build(
            self.filled(list(map(leaves.as_kind, arrays, self.kinds)), others), constructed=constructed
        )

    def matching(self, value: Value, models: Sequence[Array], what: str, *, conjugate: bool = False) -> list[Array]:
        given = self.tree.leaves_of(value, what)
        pairs = zip(models, self.places, strict=True)
        return [leaves.laid_out_as(model, given[k], what, conjugate=conjugate) for model, k in pairs]


class _Problem:
    """A function, traced along some of its arguments."""

    outputs: _Leaves

    def __init__(
        self,
        name: str,
        fun: Value,
        arguments: Sequence[Value],
        keywords: Keywords,
        argnums: Value,
        has_aux: Value,
        *,
        is_seen: bool = True,
    ) -> None:
        self.name, self.has_aux = name, bool(static(has_aux, "`has_aux`"))
        argnums = static(argnums, "`argnums`")
        self.is_single = not isinstance(argnums, tuple)
        positions = _positions(name, argnums, len(arguments))
        chosen = [leaves.settled(arguments[k]) for k in positions]
        for each in chosen:
            if not any(map(leaves.is_inexact, map(leaves.settled, flatten(each)[1]))):
                given = leaves.dtype_of(each) if leaves.is_numeric(each) else type_name(each)
                current().fail(TypeError(f"{name} needs real or complex arguments, such as 3.0 for 3, not {given}"))
        self.inputs = _Leaves(tuple(chosen))

        def run() -> tuple[list[Array], Value]:
            own = dict(
                zip(positions, self.inputs.of(self.inputs.arrays, self.inputs.values, constructed=True), strict=True)
            )
            result = current().caller.call(fun, [own.get(k, each) for k, each in enumerate(arguments)], keywords)
            if self.has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                current().fail(TypeError(f"with has_aux the function must give a pair, not this {type_name(result)}"))
            result, aux = result if self.has_aux else (result, None)
            self.outputs, (self.aux_tree, extras) = _Leaves(result), flatten(aux, fixed_only=True)
            others = [None if k in self.outputs.places else each for k, each in enumerate(self.outputs.values)]
            return self.outputs.arrays, tuple(tuple(map(_apart, each)) for each in (others, extras))

        originals = [self.inputs.values[k] for k in self.inputs.places]
        self.captured = Captured(self.inputs.arrays, run, originals, is_seen=is_seen or self.has_aux)

    def finish(self, yields: Sequence[Value]) -> tuple[Value, Value]:
        """Return the function's result, and what it gave beside."""
        others, extras = self.captured.finish(yields)
        return self.outputs.of(self.captured.outputs(yields), others), self.aux_tree.build(extras)

    def selected(self, value: Value) -> Value:
        return value[0] if self.is_single else value

    def require_complex_if(self, holomorphic: Value) -> bool:
        if not static(holomorphic, "`holomorphic`"):
            return False
        if any(each.dtype.kind != "c" for each in (*self.inputs.arrays, *self.outputs.arrays)):
            current().fail(TypeError(f"{self.name} with holomorphic=True needs complex arguments and results"))
        return True


def _apart(leaf: Value) -> Value:
    if isinstance(leaf, Trail):
        return leaf.settled()
    is_merged = isinstance(leaf, Array) and memory_of(leaf.buffer) in current().merged_views
    return stages.copy(leaf) if is_merged else leaf


def _positions(name: str, argnums: Value, count: int) -> list[int]:
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not all(isinstance(each, int | np.integer) for each in numbers):
        current().fail(TypeError(f"argnums must be an int or a tuple of ints, not {argnums!r}"))
    if not all(-count <= each < count for each in numbers):
        current().fail(TypeError(f"{name} has argnums={argnums!r}, but is called with {count} positional arguments"))
    positions = [int(each) % count for each in numbers]
    if len(set(positions)) < len(positions):
        current().fail(ValueError(f"argnums={argnums!r} names an argument twice"))
    return positions


_COMPLEX_RESULT = "{} needs a real result. For a complex one, pass holomorphic=True, or use vjp or jvp"


def value_and_grad(
    fun: Value, settings: Value, arguments: Sequence[Value], keywords: Keywords, *, is_seen: bool = True
) -> Value:
    argnums, has_aux, holomorphic = settings
    problem = _Problem("grad", fun, arguments, keywords, argnums, has_aux, is_seen=is_seen)
    outputs = problem.outputs
    if outputs.tree.kind or not leaves.is_numeric(outputs.values[0]) or stages.shape_of(outputs.values[0]):
        given = outputs.tree.kind.__name__ if outputs.tree.kind else type_name(outputs.values[0])
        current().fail(
            TypeError(f"grad needs a function that gives one number, not a {given}. Use jacobian, or sum it")
        )
    if not outputs.arrays:
        current().fail(TypeError(f"grad needs a function that gives a float, not {leaves.dtype_of(outputs.values[0])}"))
    if not problem.require_complex_if(holomorphic) and outputs.arrays[0].dtype.kind == "c":
        current().fail(TypeError(_COMPLEX_RESULT.format("grad")))
    reverse = Reverse(problem.captured)
    value, aux = problem.finish(reverse.yields)
    gradient = problem.selected(problem.inputs.of(reverse.gradients([_unit(reverse.outputs[0], ())])))
    return ((value, aux) if problem.has_aux else value), gradient


def grad(fun: Value, settings: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    value, gradient = value_and_grad(fun, settings, arguments, keywords, is_seen=False)
    return (gradient, value[1]) if static(settings[1], "`has_aux`") else gradient


def jvp(fun: Value, settings: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    if not all(isinstance(each, tuple | list) for each in arguments):
        current().fail(TypeError("the primals and tangents of jvp must be tuples or lists"))
    primals, tangents = map(tuple, arguments)
    problem = _Problem("jvp", fun, primals, {}, tuple(range(len(primals))), settings[0])
    given = problem.inputs.matching(tangents, problem.inputs.arrays, "a tangent")
    yields, slopes = Forward(problem.captured, problem.inputs.arrays).run(given)
    value, aux = problem.finish(yields)
    return (value, problem.outputs.of(list(map(leaves.finished, slopes))), aux)[: 2 + problem.has_aux]


def vjp(fun: Value, *primals: Value, has_aux: Value = False) -> Value:
    """Inside a kernel, the pullback reads what the one run of the function has recorded."""
    problem = _Problem("vjp", fun, primals, {}, tuple(range(len(primals))), has_aux)
    reverse = Reverse(problem.captured, is_deferred=True)
    value, aux = problem.finish(reverse.yields)
    return (value, Native(functools.partial(_pulled_back, problem, reverse)), aux)[: 2 + problem.has_aux]


def _pulled_back(problem: _Problem, reverse: Reverse, /, *arguments: Value, **keywords: Value) -> Value:
    if len(arguments) != 1 or keywords:
        current().fail(TypeError("the function that vjp gives takes one argument, which is like the result"))
    given = problem.outputs.matching(arguments[0], reverse.outputs, "a cotangent", conjugate=True)
    return problem.inputs.of(reverse.gradients(given))


def _repeatable(fun: Value, has_aux: Value, primals: Sequence[Value]) -> _Problem:
    problem = _Problem("vjp", fun, primals, {}, tuple(range(len(primals))), has_aux)
    if problem.captured.has_effects:
        refuse(
            "outside a kernel, each pullback of `vjp` runs the function again, and this one has effects",
            "call `vjp` and its pullback inside one `jit` function",
        )
    return problem


def primal(fun: Value, settings: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    """Outside a kernel, return the function's result and what `pullback` needs to run it again."""
    problem = _repeatable(fun, settings[0], arguments)
    copies = problem.inputs.of(list(map(stages.copy, problem.inputs.arrays)), problem.inputs.values, constructed=True)
    value, aux = problem.finish(Reverse(problem.captured).yields)
    return (value, aux) if problem.has_aux else value, (copies, number(np.uint64, fingerprint(problem.captured.body)))


def pullback(fun: Value, settings: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    (primals, before), *rest = arguments
    problem = _repeatable(fun, settings[0], primals)
    message = "a number or an array that the function reads has changed since vjp was called"
    current().check(fingerprint(problem.captured.body).equals(as_scalar(before).expr), RuntimeError, message)
    return _pulled_back(problem, Reverse(problem.captured), *rest, **keywords)


def _unit(model: Array, place: stages.Index) -> Array:
    def element(index: stages.Index) -> Element:
        here = all_of(i.equals(j) for i, j in zip(index, place, strict=True))
        return stages.convert((select(here, constant(1, FLOAT64), 0),), model.dtype)

    return stages.tabulate(model.dtype, model.shape, element, model.order)


def jacobian(fun: Value, settings: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    argnums, has_aux, holomorphic = settings
    problem = _Problem("jacobian", fun, arguments, keywords, argnums, has_aux, is_seen=False)
    holomorphic, reverse = problem.require_complex_if(holomorphic), Reverse(problem.captured)
    aux, inputs, outputs = problem.finish(reverse.yields)[1], problem.inputs.arrays, reverse.outputs
    blocks = [
        [stages.allocate(np.result_type(x.dtype, y.dtype), (*y.shape, *x.shape)) for x in inputs] for y in outputs
    ]
    complex_inputs, complex_outputs = (
        any(x.dtype.kind == "c" for x in each) and not holomorphic for each in (inputs, outputs)
    )
    may_repeat = not (problem.captured.has_effects or any(map(problem.captured.writes, inputs)) or complex_inputs)
    if complex_outputs and not may_repeat:
        current().fail(TypeError(_COMPLEX_RESULT.format("jacobian")))
    fewer = sum((each.size for each in inputs), ZERO) <= sum((each.size for each in outputs), ZERO)
    is_forward = complex_outputs or (may_repeat and current().settle(fewer) is TRUE)
    for k, source in enumerate(inputs if is_forward else outputs):
        with stages.box(source.shape, independent=False) as index:
            place, unit = tuple(number(int, i) for i in index), _unit(source, index)
            if is_forward:
                for row, slopes in zip(blocks, Forward(problem.captured, [source]).run([unit])[1], strict=True):
                    stages.assign(row[k][(..., *place)], leaves.finished(slopes))
            else:
                seeds = [unit if each is source else zeros_like(each) for each in outputs]
                for block, slopes in zip(blocks[k], reverse.gradients(seeds), strict=True):
                    stages.assign(block[(*place, ...)], slopes)
    rows = [
        problem.selected(problem.inputs.tree.build(problem.inputs.filled([x if x.ndim else x[()] for x in row])))
        for row in blocks
    ]
    result = problem.outputs.tree.build(problem.outputs.filled(rows))
    return (result, aux) if problem.has_aux else result


def hessian(fun: Value, settings: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    return jacobian(
        Native(lambda *given, **named: jacobian(fun, settings, given, named)), settings, arguments, keywords
    )
