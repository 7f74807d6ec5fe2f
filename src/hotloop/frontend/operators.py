"""Python's operators, subscripts and truth, on any mix of static and staged values."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend import numbers
from hotloop.frontend.builder import NeedsUnrolling, current, refuse
from hotloop.frontend.control import branch, choose, distribute
from hotloop.frontend.numpy import (
    contractions,
    formulas,
    grids,
    indexing,
    reductions,
    selecting,
    shapes,
    stages,
    ufuncs,
)
from hotloop.frontend.values import (
    WRAP_IN_PYTHON,
    Array,
    Container,
    Mixed,
    Outside,
    Scalar,
    Staged,
    Value,
    as_index,
    as_scalar,
    is_number,
    is_static,
    narrow,
    new_container,
    number,
    static,
    type_name,
    usable,
)
from hotloop.ir import ops
from hotloop.ir.expr import FALSE, TRUE, Expr, all_of, any_of, constant, make
from hotloop.ir.types import BOOL

Operator = Callable[..., Any]
UFUNCS: dict[Operator, np.ufunc] = {
    operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply, operator.truediv: np.divide,
    operator.floordiv: np.floor_divide, operator.mod: np.remainder, operator.pow: np.power,
    operator.and_: np.bitwise_and, operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift, operator.rshift: np.right_shift, operator.invert: np.invert,
    operator.neg: np.negative, operator.pos: np.positive, operator.abs: np.absolute,
    **{function: getattr(np, name) for name, function in formulas.COMPARISONS.items()},
}  # fmt: skip


def run_static(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Value:
    """Run a pure function now. What it raises is raised by the compiled code."""
    try:
        with np.errstate(all="ignore"):
            result = function(*arguments, **keywords)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        current().fail(error)
    return new_container(result) if type(result) in (list, dict) else result


def operate(function: Operator, *operands: Value) -> Value:
    if any(isinstance(usable(each), Mixed) for each in operands):
        return distribute(lambda *each: operate(function, *each), *operands)
    if function is operator.getitem:
        return _subscript(*operands)
    staged = [each for each in operands if isinstance(each, Staged | Outside)]
    if not staged and (function in (operator.add, operator.mul) or is_static(operands)):
        return run_static(function, *operands)
    if function is operator.matmul:
        return contractions.matmul(*operands)
    if any(isinstance(each, Array) for each in staged) and not any(each is None for each in operands):
        if function is operator.pow:
            return ufuncs.raise_array(*operands)
        return ufuncs.apply(UFUNCS[function], *operands)
    if not all(map(is_number, operands)):
        return _on_objects(function, *operands)
    scalars = [as_scalar(each) for each in operands]
    # np.float64 is a Python float too, so a complex number on its left handles it.
    if [each.kind for each in scalars] == [complex, np.float64]:
        scalars[1] = Scalar(float, scalars[1].parts)
    if all(each.is_python for each in scalars):
        return numbers.apply(function, *scalars)
    return ufuncs.apply(UFUNCS[function], *scalars)


def _on_objects(function: Operator, a: Value, b: Value = None) -> Value:
    plain = not any(isinstance(each, Outside | Array) for each in (a, b))
    sequences = [each for each in (a, b) if isinstance(each, tuple | list)]
    if (
        plain
        and function in (operator.eq, operator.ne)
        and (len(sequences) != 1 or not is_number(a if b is sequences[0] else b))
    ):
        equal = FALSE
        if len(sequences) == 2 and isinstance(a, list) == isinstance(b, list) and len(a) == len(b):
            equal = all_of(truth(operate(operator.eq, x, y)) for x, y in zip(a, b, strict=True))
        return number(bool, equal if function is operator.eq else ~equal)
    if plain and function is operator.mul and sequences:
        return run_static(function, *(x if x is sequences[0] else static(x, "the number of repeats") for x in (a, b)))
    if plain and (a is None or b is None):
        current().fail(TypeError(f"unsupported operand type(s): '{type_name(a)}' and '{type_name(b)}'"))
    refuse(f"`{function.__name__}` is not supported between {type_name(a)} and {type_name(b)}", WRAP_IN_PYTHON)


def operate_in_place(function: Operator, target: Value, value: Value) -> Value:
    if isinstance(target, Mixed) or isinstance(value, Mixed):
        return distribute(lambda *pair: operate_in_place(function, *pair), target, value)
    if isinstance(target, Array):
        if function is operator.matmul:
            return ufuncs.apply(np.positive, contractions.matmul(target, value), out=target)
        return ufuncs.apply(UFUNCS[function], target, value, out=target)
    if isinstance(target, Container):
        target.before_change()
        in_place = getattr(operator, f"i{function.__name__.rstrip('_')}")
        return in_place(target, shapes.items_of(value) if function is operator.add else static(value, "this operand"))
    return operate(function, target, value)


def truth(value: Value) -> Expr:
    if isinstance(usable(value), Mixed):
        return as_scalar(distribute(lambda each: number(bool, truth(each)), value)).expr
    if isinstance(value, Array):
        message = "The truth value of an array with other than one element is ambiguous. Use a.any() or a.all()"
        current().check(current().settle(value.size.equals(1)), ValueError, message)
        return stages.convert(value.read([constant(0)] * value.ndim), np.dtype(bool))[0]
    if isinstance(value, Scalar):
        return stages.convert(value.parts if value.wide is None else (value.wide,), np.dtype(bool))[0]
    if isinstance(value, Outside) and any(hasattr(value.example, name) for name in ("__bool__", "__len__")):
        refuse(f"the truth of a {type_name(value)} is not supported", WRAP_IN_PYTHON)
    if hasattr(value, "count") and isinstance(value.count, Expr):
        return value.count > 0 if value.stands_for is range else TRUE
    return TRUE if isinstance(value, Staged | Outside) else constant(bool(value), BOOL)


def identical(a: Value, b: Value) -> Value:
    if isinstance(a, Mixed) or isinstance(b, Mixed):
        return distribute(identical, a, b)
    for one, other in ((a, b), (b, a)):
        if isinstance(one, bool) and isinstance(other, Scalar):
            return other.kind is bool and number(bool, other.expr.equals(one))
        if one is None or one is Ellipsis or isinstance(one, bool | type):
            return a is b
    if isinstance(a, Staged | Outside) or isinstance(b, Staged | Outside) or is_number(a):
        refuse("`is` is supported only against None, True, False, classes and enum members", "compare with `==`")
    return a is b


def contains(container: Value, item: Value) -> Value:
    if is_static(item) and (isinstance(container, dict) or is_static(container)):
        return run_static(operator.contains, container, item)
    if isinstance(container, Array):
        return number(bool, truth(reductions.any(operate(operator.eq, container, item))))
    if isinstance(container, set | frozenset | dict):
        container = list(container)
    return number(bool, any_of(truth(operate(operator.eq, each, item)) for each in shapes.items_of(container)))


def _plain_key(key: Value, use: Callable[[Value], Value]) -> Value:
    """Call `use` with a key in which no item has a mixed type."""
    return distribute(lambda *items: use(items), *key) if type(key) is tuple else distribute(use, key)


def _subscript(base: Value, key: Value) -> Value:
    if isinstance(base, Array) or (is_number(base) and not as_scalar(base).is_python):
        return _plain_key(key, lambda each: indexing.get(stages.as_array(base), each))
    if isinstance(base, selecting.Flat):
        return _plain_key(key, base.get)
    for maker, make_array in grids.SUBSCRIPTS.items():
        if base is maker:
            return _plain_key(key, make_array)
    if is_number(base):
        current().fail(TypeError(f"'{type_name(base)}' object is not subscriptable"))
    if isinstance(base, Outside) or (isinstance(base, Staged) and not isinstance(base, Scalar)):
        refuse(f"indexing a {type_name(base)} is not supported", "pass its values as a NumPy array or a tuple")
    if isinstance(base, tuple | list) and isinstance(key, Scalar):
        return _pick(base, as_index(key))
    return usable(run_static(operator.getitem, base, static_key(key)))


def static_key(key: Value) -> Any:
    if isinstance(key, slice):
        return slice(*static((key.start, key.stop, key.step), "a slice of a tuple or list"))
    return static(key, "the index of a list or the key of a dict")


def _pick(items: Value, position: Expr) -> Value:
    """Index a tuple or list at a position that is known only at run time."""
    if not all(is_number(item) or isinstance(item, Array) for item in items):
        return items[current().fix(position, "the index of this tuple or list")]
    if current().known(position) is None and current().loop_depth and current().may_unroll:
        raise NeedsUnrolling("a tuple or list is indexed by a loop's variable", "use an array", current().at)
    count = constant(len(items))
    current().check(make(ops.WITHIN, position, count), IndexError, f"{type_name(items)} index out of range")
    position = make(ops.WRAP, position, count)
    if len(items) > 8 and all(map(is_number, items)) and len({as_scalar(item).kind for item in items}) == 1:
        kind = as_scalar(items[0]).kind
        parts = stages.as_array(items).read([position])
        return number(kind, *(make(ops.CAST, part, type=as_scalar(items[0]).expr.type) for part in parts))
    return choose([(position.equals(k), item) for k, item in enumerate(items)], lambda item: item)


def store(base: Value, key: Value, value: Value) -> None:
    if isinstance(usable(base), Mixed) or (isinstance(value, Mixed) and isinstance(base, Array)):
        distribute(lambda target, item: store(target, key, item), base, value)
    elif isinstance(base, Array):
        _plain_key(key, lambda each: indexing.put(base, each, value))
    elif isinstance(base, selecting.Flat):
        distribute(base.set, key, value)
    elif isinstance(base, Container):
        base.before_change()
        run_static(operator.setitem, base, static_key(key), narrow(value))
    elif isinstance(base, Outside):
        refuse(f"assigning into a {type_name(base)} is not supported", "use a NumPy array")
    else:
        current().fail(TypeError(f"'{type_name(base)}' object does not support item assignment"))


def update(function: Operator, base: Value, key: Value, operand: Callable[[], Value]) -> None:
    """Do `base[key] op= operand()`."""
    if isinstance(base, Array) and indexing.sole_mask(base, key):
        # With a number on the right, the picked elements need not be gathered.
        indexing.select_from(base, key)
        with current().nested() as statements:
            value = operand()
        if is_number(value) and not statements:
            ufuncs.apply(UFUNCS[function], base, value, out=base, where=key)
            return
    store(base, key, operate_in_place(function, operate(operator.getitem, base, key), operand()))


def either(condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    return branch(truth(condition), then, otherwise)
