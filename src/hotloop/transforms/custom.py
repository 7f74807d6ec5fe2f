"""`stop_gradient` and `custom_vjp`."""

from collections.abc import Sequence
from types import FunctionType

from hotloop.frontend.arithmetic import with_slopes
from hotloop.frontend.builder import current
from hotloop.frontend.functions import Function, Loaded, bind
from hotloop.frontend.numpy import stages
from hotloop.frontend.source import definition_of
from hotloop.frontend.values import Array, Outside, Scalar, Value, static, type_name
from hotloop.ir.expr import Var
from hotloop.ir.summary import summarize
from hotloop.ir.types import BOOL
from hotloop.transforms import leaves
from hotloop.transforms.marks import Site, as_constant, mark
from hotloop.transforms.trees import flatten


def stop_gradient(x: Value) -> Value:
    def constant(leaf: Value) -> Value:
        if isinstance(leaf := leaves.settled(leaf), Scalar) and leaves.is_inexact(leaf):
            return Scalar(leaf.kind, tuple(map(with_slopes, leaf.parts)))
        return as_constant(leaf) if isinstance(leaf, Array) else leaf

    tree, found = flatten(x)
    return tree.build(list(map(constant, found)), constructed=True)


class _Carried:
    """A tree whose run-time numbers and arrays are handed over as new arrays."""

    def __init__(self, value: Value) -> None:
        self.tree, found = flatten(value)
        self.values = list(map(leaves.settled, found))
        self.places = [k for k, x in enumerate(self.values) if isinstance(x, Array | Scalar) or leaves.is_inexact(x)]
        self.arrays = [stages.copy(stages.as_array(self.values[k])) for k in self.places]

    def of(self, arrays: Sequence[Array | None], *, alone: bool = False) -> Value:
        """If `alone`, the other leaves are None."""
        given = {
            k: x if x is None else leaves.as_kind(x, leaves.kind_of(self.values[k]))
            for k, x in zip(self.places, arrays, strict=True)
        }
        others = [None] * len(self.values) if alone else self.values
        return self.tree.build([given.get(k, each) for k, each in enumerate(others)], constructed=not alone)


def _in_order(fun: Value, arguments: list[Value], keywords: dict[str, Value]) -> list[Value]:
    """The rules take every argument by position, those with defaults too."""
    if isinstance(fun, Outside) and fun.stands_for is FunctionType:
        home = Loaded(fun.example, fun.source)
        definition = definition_of(home.code, fun.example.__globals__)
        fun = Function(definition, home, home, home.default) if definition else fun
    if isinstance(fun, Function) and not (fun.definition.args.vararg or fun.definition.args.kwarg):
        bound, signature = bind(fun, arguments, keywords), fun.definition.args
        return [bound[each.arg] for each in (*signature.posonlyargs, *signature.args, *signature.kwonlyargs)]
    if keywords:
        current().fail(TypeError("this custom_vjp function takes its arguments by position"))
    return arguments


def custom(fun: Value, rules: Value, nondiff_argnums: Value, /, *given: Value, **keywords: Value) -> Value:
    builder, caller, identity = current(), current().caller, getattr(fun, "example", fun)
    # `fwd` usually calls the function itself, which only the derivatives further out need a rule for.
    if builder.differentiating <= builder.inside_rules.count(identity):
        return caller.call(fun, list(given), keywords)
    arguments = _in_order(fun, list(given), keywords)
    name = str(getattr(getattr(fun, "example", None), "__name__", getattr(fun, "name", "function")))
    if rules is None:
        builder.fail(AttributeError(f"the custom_vjp function `{name}` has no rules: call its `defvjp`"))
    (forward, backward), fixed = rules, static(nondiff_argnums, "`nondiff_argnums`")
    varying = [k for k in range(len(arguments)) if k not in fixed]
    inputs, settings = _Carried(tuple(arguments[k] for k in varying)), _Carried(tuple(arguments[k] for k in fixed))
    own = dict(zip((*varying, *fixed), (*inputs.of(inputs.arrays), *settings.of(settings.arrays)), strict=True))
    before, first = list(map(stages.copy, inputs.arrays)), len(builder.statements)
    start = Var("start", BOOL).serial
    builder.inside_rules.append(identity)
    try:
        pair = caller.call(forward, [own[k] for k in range(len(arguments))], {})
    finally:
        builder.inside_rules.pop()
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        builder.fail(TypeError(f"the fwd of `{name}` must give its result and residuals, not this {type_name(pair)}"))
    outputs, residuals = _Carried(pair[0]), _Carried((settings.of(settings.arrays), pair[1]))
    own_values = {
        x
        for k in own.values()
        for leaf in flatten(k)[1]
        if isinstance(leaf, Scalar)
        for part in leaf.parts
        for x in part.variables
    }
    own_values.update(x for each in (*inputs.arrays, *settings.arrays) for x in each.buffer.variables)
    used = {x for each in builder.statements[first:] for x in summarize(each).uses if x.serial < start}
    captured = sorted((x for x in used - own_values if not x.type.is_integer), key=lambda x: x.serial)

    def pull_back(site: Site) -> list[Array | None]:
        cotangents = [leaves.finished(x, conjugate=True) if leaves.is_inexact(x) else None for x in site.cotangents]
        extras, kept = residuals.of(site.residuals)
        result = caller.call(backward, [*extras, kept, outputs.of(cotangents, alone=True)], {})
        if not (isinstance(result, tuple) and len(result) == len(varying)):
            builder.fail(TypeError(f"the bwd of `{name}` must give a tuple of {len(varying)}, one for each argument"))
        what = f"a result of the bwd of `{name}`"
        found = inputs.tree.leaves_of(result, what, prefix=True)
        return [
            leaves.laid_out_as(x, found[k], what, conjugate=True)
            if leaves.is_inexact(x) and found[k] is not None
            else None
            for x, k in zip(site.inputs, inputs.places, strict=True)
        ]

    return outputs.of(mark(name, before, outputs.arrays, residuals.arrays, pull_back, captured))
