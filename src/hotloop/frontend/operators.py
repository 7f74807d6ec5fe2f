"""Python's operators, subscripts and truth, on any mix of static and staged values."""

import enum
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from hotloop.frontend import numbers
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import branch, distribute
from hotloop.frontend.halves import are_totalled
from hotloop.frontend.joins import in_one_type
from hotloop.frontend.lessons import Level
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
from hotloop.frontend.objects import hosts, library, pointers, records
from hotloop.frontend.objects.forms import BOOLEAN, Live
from hotloop.frontend.values import (
    WRAP_IN_PYTHON,
    Array,
    Container,
    List,
    Mixed,
    Mutable,
    Object,
    Outside,
    Scalar,
    Staged,
    Value,
    alternatives_of,
    as_index,
    as_scalar,
    is_number,
    is_numeric,
    is_static,
    new_container,
    number,
    python_type,
    static,
    type_name,
    usable,
)
from hotloop.ir.expr import FALSE, TRUE, Expr, all_of, cast, constant
from hotloop.ir.program import memory_of, surely_apart
from hotloop.ir.types import BOOL, INDEX, INT64

Operator = Callable[..., Any]
UFUNCS: dict[Operator, np.ufunc] = {
    operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply, operator.truediv: np.divide,
    operator.floordiv: np.floor_divide, operator.mod: np.remainder, operator.pow: np.power,
    operator.and_: np.bitwise_and, operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift, operator.rshift: np.right_shift, operator.invert: np.invert,
    operator.neg: np.negative, operator.pos: np.positive, operator.abs: np.absolute,
    **{function: getattr(np, name) for name, function in formulas.COMPARISONS.items()},
}  # fmt: skip
IN_PLACE = {
    function: getattr(operator, name)
    for function in (*UFUNCS, operator.matmul)
    if hasattr(operator, name := f"i{function.__name__.rstrip('_')}")
}
# Each item of a tuple that is put in order nests one more branch.
_LONGEST_ORDERED = 8
_PLAIN_FORMS = {in_place: function for function, in_place in IN_PLACE.items()}


def run_static(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Value:
    """Run a pure function now. What it raises is raised by the compiled code."""
    try:
        with np.errstate(all="ignore"):
            result = function(*arguments, **keywords)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        current().fail(error)
    return new_container(result) if type(result) in (list, dict) else result


def _has_methods(function: Operator, operands: tuple[Value, ...]) -> bool:
    """Whether an operation is one for an object's own methods, rather than on numbers and arrays."""
    first = operands[0]
    if function in _SUBSCRIPTS:
        key = operands[1] if type(operands[1]) is tuple else operands[1:2]
        return (
            isinstance(first, Object | Container | tuple | frozenset)
            or (isinstance(first, str | bytes) and not is_static(operands))
            or any(isinstance(each, Object | enum.Enum) for each in (*key, *operands[2:]))
        )
    if function in (operator.add, operator.mul) and not any(isinstance(each, Array) for each in operands):
        if any(isinstance(each, List) for each in operands) and not any(
            is_number(each) and not as_scalar(each).is_python and function is operator.add for each in operands
        ):
            return True
    return any(
        isinstance(each, Object | enum.Enum) or (isinstance(each, tuple) and type(each) is not tuple)
        for each in operands
    )


def operate(function: Operator, *operands: Value) -> Value:
    """Apply any function of the module `operator`."""
    if function in numbers.COMPARISONS and not is_static(operands) and (pair := in_one_type(*operands)):
        holds = numbers.COMPARISONS[function](*pair)
        return distribute(lambda *each: number(np.bool_ if any(map(is_numpy, each)) else bool, holds), *operands)
    if function is operator.setitem and isinstance(base := operands[0], Array) and isinstance(operands[2], Mixed):
        # An array of signed integers takes every kind of integer alike, unless an index array picks its elements.
        if base.dtype.kind == "i" and _is_element(base, operands[1]) and (value := in_one_type(operands[2])):
            operands = *operands[:2], number(np.int64, cast(value[0], INT64))
    if function in (operator.getitem, operator.setitem) and isinstance(operands[0], Array):
        operands = operands[0], _untagged(operands[1]), *operands[2:]
    if function in (operator.getitem, operator.setitem, operator.delitem):
        operands = operands[0], _with_plain_bounds(operands[1]), *operands[2:]
    # A container can hold a value of mixed type as it is.
    plain = operands[:2] if function is operator.setitem and not isinstance(operands[0], Array) else operands
    if any(isinstance(usable(each), Mixed) for each in plain):
        return distribute(lambda *each: operate(function, *each, *operands[len(plain) :]), *plain)
    if _has_methods(function, operands):
        return current().caller.operate(function, *operands)
    return on_values(function, *operands)


def _untagged(key: Value) -> Value:
    """As an index of an array, all types of integers are alike."""
    if type(key) is tuple:
        return tuple(map(_untagged, key))
    if not isinstance(key, Mixed) or any(python_type(each) in (bool, np.bool_) for _, each in key.alternatives):
        return key
    return number(int, cast(index[0], INDEX)) if (index := in_one_type(key)) else key


def _with_plain_bounds(key: Value) -> Value:
    """Turn a key with a bound that may be None, as in `a[: -n or None]`, into one key for each case."""
    if isinstance(key, slice):
        parts, rebuild = [key.start, key.stop, key.step], slice
        cases = [alternatives_of(x) if any(y is None for _, y in alternatives_of(x)) else [(TRUE, x)] for x in parts]
    elif type(key) is tuple:
        parts, rebuild = [*key], lambda *items: items  # type: ignore[assignment]
        cases = [alternatives_of(_with_plain_bounds(x)) if isinstance(x, slice) else [(TRUE, x)] for x in parts]
    else:
        return key
    keys = [(all_of(c for c, _ in each), rebuild(*(x for _, x in each))) for each in itertools.product(*cases)]
    return Mixed(keys) if len(keys) > 1 else key


def _is_element(array: Array, key: Value) -> bool:
    items = key if type(key) is tuple else (key,)
    return len(items) == array.ndim and in_one_type(*items) is not None


def on_values(function: Operator, *operands: Value) -> Value:
    if function in (operator.eq, operator.ne) and all(python_type(each) is MethodType for each in operands):
        # Python would be given new objects for them.
        refuse("methods and partial functions cannot be compared", "keep a name or a number that tells them apart")
    if current().errstate and function not in _SUBSCRIPTS and any(map(is_numpy, operands)):
        return library.call(function, operands)
    return library.unless_refused(lambda: _on_values(function, *operands), function, operands)


def _require_numeric(*values: Value) -> None:
    for each in values:
        if isinstance(each, str | bytes) or (isinstance(each, Array | np.generic) and not is_numeric(each.dtype)):
            refuse(f"this is not supported for this {type_name(each)}", WRAP_IN_PYTHON)


def is_numpy(value: Value) -> bool:
    return isinstance(value, Array) or (is_number(value) and not as_scalar(value).is_python)


def _on_values(function: Operator, *operands: Value) -> Value:
    if function in _SUBSCRIPTS:
        return _SUBSCRIPTS[function](*operands)
    if not is_static(operands):
        _require_numeric(*operands)
    if function in _PLAIN_FORMS:
        return _in_place(_PLAIN_FORMS[function], *operands)
    staged = [each for each in operands if isinstance(each, Staged)]
    if not staged and (function in (operator.add, operator.mul) or is_static(operands)):
        return run_static(function, *operands)
    if function is operator.matmul:
        with current().with_halves(are_totalled(each.dtype for each in operands if isinstance(each, Array))):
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


def _equality(a: Value, b: Value) -> Expr | None:
    """Compare two values that are not both numbers. Return None to leave that to Python."""
    if isinstance(a, dict) and isinstance(b, dict):
        return _all_equal([(a[key], b[key]) for key in a]) if a.keys() == b.keys() else FALSE
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        is_alike = isinstance(a, list) == isinstance(b, list) and len(a) == len(b)
        return _all_equal(list(zip(a, b, strict=True))) if is_alike else FALSE
    if all(isinstance(each, pointers.Pointer) and pointers.is_cdata(each.example) for each in (a, b)):
        return as_index(a.address).equals(as_index(b.address))
    kinds = {python_type(a), python_type(b)}
    if np.flatiter in kinds or (any(map(is_number, (a, b))) and any(isinstance(x, tuple | list) for x in (a, b))):
        return None
    return FALSE if len(kinds) > 1 else constant(a is b, BOOL) if FunctionType in kinds else None


def _all_equal(pairs: list[tuple[Value, Value]]) -> Expr:
    """Among items, Python takes an object to equal itself, and stops at the first pair that differs."""
    equal = TRUE
    for a, b in pairs:
        compare = functools.partial(_items_equal, a, b)
        if is_number(a) and is_number(b):
            # This cannot fail, so it needs no branch.
            equal &= truth(compare())
        elif a is not b:
            equal = truth(branch(equal, compare, lambda: False))
    return equal


def _items_equal(a: Value, b: Value) -> Value:
    return number(bool, truth(operate(operator.eq, a, b)))


def _ordering(function: Operator, a: Sequence[Value], b: Sequence[Value]) -> Value:
    """The first pair of items that differ decides, or else the lengths."""
    if not (a and b):
        return function(len(a), len(b))
    same = _all_equal([(a[0], b[0])])
    return branch(same, lambda: _ordering(function, a[1:], b[1:]), lambda: operate(function, a[0], b[0]))


def _on_objects(function: Operator, a: Value, b: Value = None) -> Value:
    plain = not any(isinstance(each, Array) for each in (a, b))
    sequences = [each for each in (a, b) if isinstance(each, tuple | list)]
    if plain and function in (operator.eq, operator.ne) and (equal := _equality(a, b)) is not None:
        return number(bool, equal if function is operator.eq else ~equal)
    is_alike = len(sequences) == 2 and isinstance(a, list) == isinstance(b, list)
    if function in numbers.COMPARISONS and is_alike and len(a) <= _LONGEST_ORDERED:
        return _ordering(function, a, b)
    if plain and function is operator.mul and sequences:
        return run_static(function, *(x if x is sequences[0] else static(x, "the number of repeats") for x in (a, b)))
    if plain and (a is None or b is None):
        current().fail(TypeError(f"unsupported operand type(s): '{type_name(a)}' and '{type_name(b)}'"))
    refuse(f"`{function.__name__}` is not supported between {type_name(a)} and {type_name(b)}", WRAP_IN_PYTHON)


def operate_in_place(function: Operator, target: Value, value: Value) -> Value:
    if isinstance(target, Container) and not isinstance(value, Mixed):
        return current().caller.operate(IN_PLACE[function], target, value)
    return operate(IN_PLACE[function], target, value) if not is_number(target) else operate(function, target, value)


def _in_place(function: Operator, target: Value, value: Value) -> Value:
    if isinstance(target, Container):
        return operate_in_place(function, target, value)
    if not isinstance(target, Array):
        return operate(function, target, value)
    if function is operator.matmul:
        return ufuncs.apply(np.positive, operate(function, target, value), out=target)
    if function is operator.pow:
        return ufuncs.raise_array(target, value, out=target)
    return ufuncs.apply(UFUNCS[function], target, value, out=target)


def truth(value: Value) -> Expr:
    if isinstance(usable(value), Mixed):
        return as_scalar(distribute(lambda each: number(bool, truth(each)), value)).expr
    if isinstance(value, Array):
        message = "The truth value of an array with other than one element is ambiguous. Use a.any() or a.all()"
        current().check(current().settle(value.size.equals(1)), ValueError, message)
        return stages.convert(value.read([constant(0)] * value.ndim), np.dtype(bool))[0]
    if isinstance(value, Scalar):
        return stages.convert(value.parts if value.wide is None else (value.wide,), np.dtype(bool))[0]
    if isinstance(value, Object):
        return truth(current().caller.operate(bool, value))
    return value.truth() if isinstance(value, Staged) else constant(bool(value), BOOL)


def identical(a: Value, b: Value) -> Value:
    if isinstance(a, Mixed) or isinstance(b, Mixed):
        return distribute(identical, a, b)
    if a is b and not is_number(a):
        return True
    if object in (python_type(a), python_type(b)) and isinstance(a if python_type(a) is object else b, Live):
        return hosts.call("is", operator.is_, [a, b], BOOLEAN, safe=True)
    if python_type(a) is not python_type(b):
        return False
    if python_type(a) is bool:
        return number(bool, as_scalar(a).expr.equals(as_scalar(b).expr))
    if is_number(a) or python_type(a) in (str, tuple):
        refuse(f"`is` between two values of type {type_name(a)} depends on the interpreter", "compare with `==`")
    if isinstance(a, Mutable) or isinstance(b, Mutable):
        for each in (a, b):
            if isinstance(each, Mutable) and (each.frozen or each.source):
                each.outgrow(Level.LIVE)
        return False
    if isinstance(a, Array | Live | Outside) and isinstance(b, Array | Live | Outside):
        if isinstance(a, Array) and isinstance(b, Array):
            is_apart = surely_apart(memory_of(a.buffer), memory_of(b.buffer))
            problem = "`is` between views of one array is not supported", "compare them with `np.shares_memory`"
            if FALSE in (a.whole, b.whole):
                return False if is_apart else refuse(*problem)
            # Python would be given a new object for each view.
            current().refuse_unless(TRUE if is_apart else a.whole | b.whole, *problem)
        return hosts.call("is", operator.is_, [a, b], BOOLEAN, safe=True)
    if isinstance(a, Staged) or isinstance(b, Staged):
        refuse(f"`is` is not supported for a {type_name(a)}", "compare with `==`")
    return a is b


def _contains(container: Value, item: Value) -> Value:
    if is_static((container, item)):
        return run_static(operator.contains, container, item)
    if isinstance(container, Array):
        return number(bool, truth(reductions.any(operate(operator.eq, container, item))))
    refuse(f"`in` is not supported for a {type_name(container)}", "use a list or an array")


def _plain_key(key: Value, use: Callable[[Value], Value]) -> Value:
    """Call `use` with a key in which no item has a mixed type."""
    return distribute(lambda *items: use(items), *key) if type(key) is tuple else distribute(use, key)


def _subscript(base: Value, key: Value) -> Value:
    if is_numpy(base):
        _require_numeric(*(key if isinstance(key, list) else ()))
        return _plain_key(key, lambda each: records.get(stages.as_array(base), each))
    if isinstance(base, selecting.Flat | shapes.Flags):
        return _plain_key(key, base.get)
    for maker, make_array in grids.SUBSCRIPTS.items():
        if base is maker:
            return _plain_key(key, make_array)
    if is_number(base):
        current().fail(TypeError(f"'{type_name(base)}' object is not subscriptable"))
    if not is_static((base, key)):
        refuse(f"indexing a {type_name(base)} in this way is not supported", "pass its values as a NumPy array")
    return usable(run_static(operator.getitem, base, key))


def _store(base: Value, key: Value, value: Value) -> None:
    if isinstance(base, selecting.Flat):
        distribute(base.set, key, value)
        return
    if not isinstance(base, Array):
        current().fail(TypeError(f"'{type_name(base)}' object does not support item assignment"))
    if base.dtype.names and isinstance(key, str):
        base, key = records.field(base, key), Ellipsis
    _require_numeric(base, value)
    _plain_key(key, lambda each: indexing.put(base, each, value))


def _delete(base: Value, key: Value) -> None:
    kind = ValueError if isinstance(base, Array) else TypeError
    current().fail(kind(f"'{type_name(base)}' object does not support item deletion"))


_SUBSCRIPTS: dict[Operator, Operator] = {
    operator.getitem: _subscript,
    operator.setitem: _store,
    operator.delitem: _delete,
    operator.contains: _contains,
}


def update(function: Operator, base: Value, key: Value, operand: Callable[[], Value]) -> None:
    """Do `base[key] op= operand()`."""
    if isinstance(base, Array) and indexing.sole_mask(base, key):
        # With a number on the right, the picked elements need not be gathered.
        indexing.select_from(base, key)
        with current().nested() as statements:
            region, value = current().region, operand()
        if is_number(value) and not statements and not region.after and not current().errstate:
            ufuncs.apply(UFUNCS[function], base, value, out=base, where=key)
            return
    operate(operator.setitem, base, key, operate_in_place(function, operate(operator.getitem, base, key), operand()))


def either(condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    return branch(truth(condition), then, otherwise)
