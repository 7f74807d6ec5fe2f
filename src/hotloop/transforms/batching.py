"""`vmap`: a loop around a function, which the optimizer then treats as it does any other."""

from collections.abc import Callable, Sequence

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import loop
from hotloop.frontend.numpy import shapes, stages
from hotloop.frontend.values import Array, Value, is_static, number, static, type_name
from hotloop.ir.expr import TRUE, Expr, Var
from hotloop.ir.types import BOOL
from hotloop.transforms import leaves
from hotloop.transforms.trees import Tree, flatten


def stacked(count: Expr, function: Callable[[Value], Value], out_axes: Value = 0) -> Value:
    """Call `function` with each position, and stack each of its results along an axis."""
    builder, start = current(), Var("start", BOOL).serial
    outside, tree, results = builder.statements, Tree(), list[Value]()

    def is_inner(*exprs: Expr) -> bool:
        return any(x.serial > start and x not in builder.assumptions.inputs for each in exprs for x in each.variables)

    def result_for(leaf: Value, axis: Value, position: Value) -> Value:
        if axis is None or not leaves.is_numeric(leaf):
            parts = (leaf.buffer, *leaf.origin) if isinstance(leaf, Array) else getattr(leaf, "parts", ())
            if not (is_static(leaf) or leaves.is_numeric(leaf)) or is_inner(*parts):
                problem = "differs along the mapped axis" if axis is None else "cannot be stacked"
                builder.fail(ValueError(f"a result of vmap is a {type_name(leaf)} that {problem}"))
            return leaf
        shape = list(stages.shape_of(stages.as_operand(leaf)))
        if is_inner(*shape):
            refuse("the shape of this function's result may differ along the mapped axis", "give it a fixed shape")
        shape.insert(along := stages.as_axis(axis, len(shape) + 1), count)
        inside, builder.statements = builder.statements, outside
        result = stages.allocate(leaves.dtype_of(leaf), shape)
        builder.statements = inside
        stages.assign(shapes.moveaxis(result, along, 0)[position, ...], leaf)
        return result

    def body(position: Expr, _: None) -> tuple[None, Expr]:
        nonlocal tree
        tree, found = flatten(function(number(int, position)))
        axes = tree.leaves_of(out_axes, "out_axes", prefix=True)
        results[:] = (
            result_for(leaves.settled(x), axis, number(int, position)) for x, axis in zip(found, axes, strict=True)
        )
        return None, TRUE

    loop(count, None, body)
    if len(results) != tree.size:
        # The function always raises, unless there is nothing to call it on.
        builder.fail(ValueError("vmap has an empty axis, and a function that gives no result"))
    return tree.build(results)


def vmap(fun: Value, settings: Value, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
    in_axes, out_axes = settings
    if isinstance(in_axes, tuple | list) and len(in_axes) != len(arguments):
        current().fail(ValueError(f"vmap has {len(in_axes)} in_axes, but {len(arguments)} positional arguments"))
    per_argument = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(arguments)
    extents: list[Expr] = []
    pairs = zip((*arguments, *keywords.values()), (*per_argument, *[0] * len(keywords)), strict=True)
    getters = [_getter(value, axes, extents) for value, axes in pairs]
    if not extents:
        current().fail(ValueError("vmap needs at least one argument whose axis is not None"))
    stages.require_same_shape(extents, extents[:1] * len(extents), "the axes that vmap maps have different lengths")

    def call(position: Value) -> Value:
        values = [get(position) for get in getters]
        named = dict(zip(keywords, values[len(arguments) :], strict=True))
        return current().caller.call(fun, values[: len(arguments)], named)

    return stacked(current().canonical(extents[0]), call, out_axes)


def _getter(value: Value, axes: Value, extents: list[Expr]) -> Callable[[Value], Value]:
    if axes is None:
        return lambda _: value
    tree, found = flatten(value)
    moved: dict[int, Array] = {}
    for k, axis in enumerate(tree.leaves_of(axes, "in_axes", prefix=True)):
        if (
            axis is not None
            and (leaves.is_numeric(leaf := leaves.settled(found[k])) or not tree.kind)
            and leaf is not None
        ):
            if not (isinstance(leaf, Array) and -leaf.ndim <= static(axis, "`in_axes`") < leaf.ndim):
                problem = f"vmap cannot map axis {static(axis, '`in_axes`')} of this {type_name(leaf)}"
                current().fail(ValueError(f"{problem}. An argument that all the calls share needs None in in_axes"))
            moved[k] = shapes.moveaxis(leaf, axis, 0)
            extents.append(moved[k].shape[0])
    return lambda position: tree.build(
        [moved[k][position] if k in moved else x for k, x in enumerate(found)], constructed=True
    )
