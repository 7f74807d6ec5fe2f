"""What every whole-array operation is made of: fresh arrays, broadcasting, conversion and loops over a box."""

import functools
import inspect
import math
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

import numpy as np

from hotloop.frontend import halves, numbers
from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import branch
from hotloop.frontend.objects import hosts
from hotloop.frontend.values import (
    WRAP_IN_PYTHON,
    Array,
    Axis,
    DType,
    Element,
    Scalar,
    Value,
    array_buffer,
    as_index,
    as_scalar,
    element_type,
    is_number,
    is_static,
    memory_order,
    number,
    static,
    type_name,
    usable,
)
from hotloop.ir.aliases import role
from hotloop.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, Var, all_of, any_of, cast, constant, maximum, select
from hotloop.ir.program import Allocate, Block, Loop, counter, dense_strides, memory_of, surely_apart
from hotloop.ir.symbolic import interval
from hotloop.ir.types import BOOL, FLOAT64, INDEX, MEMORY

Operand = Array | Scalar
Index = Sequence[Expr]
_LONG_SHIFT = 2**12


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def allocate(dtype: DType, shape: Sequence[Expr], order: Sequence[int] | None = None) -> Array:
    element_type(dtype)
    order = range(len(shape)) if order is None else order
    strides = dense_strides(dtype.itemsize, shape, order)
    buffer = array_buffer(dtype, Var("array", MEMORY, role="fresh"), ZERO, shape, strides)
    current().emit(Allocate(current().at, buffer, (*order, *[len(shape)] * (dtype.kind == "c"))))
    return Array.of(dtype, buffer, order, TRUE)


@contextmanager
def each(extent: Expr, *, independent: bool = True) -> Iterator[Expr]:
    """Run the statements emitted inside for each position along one axis."""
    builder, position = current(), counter("i", extent)
    with builder.nested(loop=True) as statements:
        yield position
    builder.emit(Loop(builder.at, position, extent, Block(tuple(statements)), independent=independent))


@contextmanager
def box(shape: Sequence[Expr], order: Sequence[int] | None = None, *, independent: bool = True) -> Iterator[list[Expr]]:
    """Run the statements emitted inside for each index. Axes that `order` leaves out stay at zero."""
    index = [ZERO] * len(shape)
    with ExitStack() as loops:
        for axis in range(len(shape)) if order is None else order:
            if shape[axis] is not ONE:
                index[axis] = loops.enter_context(each(shape[axis], independent=independent))
        yield index


def tabulate(
    dtype: DType, shape: Index, element: Callable[[Index], Element], order: Sequence[int] | None = None
) -> Array:
    result = allocate(dtype, shape, order)
    with box(shape, order) as index:
        result.write(index, element(index))
    return result


def as_operand(value: Value) -> Operand:
    if isinstance(usable(value), Array):
        return value  # type: ignore[no-any-return]
    return as_scalar(value) if is_number(value) else as_array(value)


def as_array(value: Value, dtype: DType | None = None) -> Array:
    """Return what `np.asarray` would."""
    if isinstance(usable(value), Array):
        return value if dtype is None or dtype == value.dtype else copy(value, dtype)
    leaves: dict[tuple[int, ...], Operand] = {}
    shape = _gather_leaves(value, (), leaves)
    if dtype is None:
        require_plain_integers(*leaves.values())
        dtype = np.result_type(*(leaf.dtype for leaf in leaves.values())) if leaves else np.dtype(float)
    result = allocate(dtype, shape)
    for position, leaf in leaves.items():
        origin = [*map(constant, position), *result.origin[len(position) :]]
        assign(result.view(result.axes[len(position) :], origin), leaf)
    return result


def require_plain_integers(*operands: Operand) -> None:
    if any(isinstance(each, Scalar) and each.wide is not None for each in operands):
        refuse("NumPy chooses the dtype of an integer past 63 bits by its value", "give a `dtype`")


def _gather_leaves(value: Value, position: tuple[int, ...], leaves: dict[tuple[int, ...], Operand]) -> tuple[Expr, ...]:
    if isinstance(usable(value), Array) or is_number(value):
        leaves[position] = as_operand(value)
        return shape_of(leaves[position])
    if not isinstance(value, tuple | list | range) or hasattr(value, "example"):
        refuse(f"an array cannot be made from this {type_name(value)}", WRAP_IN_PYTHON)
    shapes = [_gather_leaves(item, (*position, k), leaves) for k, item in enumerate(value)]
    for shape in shapes[1:]:
        require_same_shape(shapes[0], shape, "setting an array element with a sequence: the shape is inhomogeneous")
    return (constant(len(value)), *(shapes[0] if shapes else ()))


def as_number(value: Value) -> Value:
    """Return a number, or the one in a 0-d array."""
    if isinstance(usable(value), Array) and not value.ndim:
        return number(value.dtype.type, *value.read(()))
    if not is_number(value):
        refuse(f"a {type_name(value)} is not supported here", "pass one number")
    return value


def as_mask(where: Value) -> Operand:
    """Return the `where` of a ufunc."""
    if isinstance(where, Array) and where.dtype.kind != "b":
        current().fail(TypeError(f"Cannot cast array data from {where.dtype!r} to dtype('bool') safely"))
    return as_operand(where)


def _stand_in(value: Value) -> Any:
    if isinstance(usable(value), Array):
        return np.ones((1,) * value.ndim, value.dtype)
    if isinstance(value, Scalar):
        return value.kind(1)
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(_stand_in, value))
    return static(value, "this argument")


def rehearse(function: Callable[..., Any], /, *arguments: Value, **keywords: Value) -> Any:
    """Call NumPy itself with a 1 for each run-time number and extent, for the dtype that it gives or its error.

    The caller makes sure that neither depends on the true values.
    """
    arguments, keywords = _stand_in(arguments), {name: _stand_in(value) for name, value in keywords.items()}
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return function(*arguments, **keywords)
    except (TypeError, ValueError, IndexError) as error:
        fail_as_numpy(error)


def fail_as_numpy(error: Exception) -> NoReturn:
    """Raise what NumPy did, as the nearest class that it makes public."""
    kind = next(each for each in type(error).__mro__ if "._" not in each.__module__)
    current().fail(error if kind is type(error) else kind(str(error)))


def call_with(definition: Callable[..., Value], /, *arguments: Value, **keywords: Value) -> Value:
    """Hand the user's arguments on to another definition, which may not take them all."""
    try:
        inspect.signature(definition).bind(*arguments, **keywords)
    except TypeError as error:
        refuse(f"this call is not supported: it {error}", "leave out that argument")
    return definition(*arguments, **keywords)


def require_countable(factors: Sequence[Expr], itemsize: int = 1) -> None:
    """Fail as NumPy does where the bytes of an array would not fit an index, and so before their number wraps."""
    if math.prod(max(map(abs, interval(each))) for each in factors) * itemsize > INDEX.high:
        size = math.prod((maximum(abs(cast(n, FLOAT64)), 1) for n in factors), start=constant(itemsize, FLOAT64))
        current().check(current().settle(size < 2.0**63), ValueError, "array is too big")


def require_same_shape(
    a: Sequence[Expr], b: Sequence[Expr], message: str, failure: type[Exception] = ValueError
) -> None:
    if len(a) != len(b):
        current().fail(failure(message))
    current().check(
        all_of(x.equals(y) for x, y in zip(a, b, strict=True) if not current().unify(x, y)), failure, message
    )


def shape_of(operand: Operand) -> tuple[Expr, ...]:
    return operand.shape if isinstance(operand, Array) else ()


def _shape_text(shape: Sequence[Expr]) -> str:
    return "(" + ",".join("{}" for _ in shape) + "," * (len(shape) == 1) + ")"


def _check_shapes(
    condition: Expr, message: str, *shapes: Sequence[Expr], failure: type[Exception] = ValueError
) -> None:
    current().check(
        current().settle(condition), failure, message.format(*map(_shape_text, shapes)), *(n for s in shapes for n in s)
    )


def _is_one(extent: Expr) -> bool:
    return current().known(extent) == 1 and current().unify(extent, ONE)


def broadcast_shapes(*shapes: Sequence[Expr], failure: type[Exception] = ValueError) -> tuple[Expr, ...]:
    ndim = max(map(len, shapes), default=0)
    result = [ONE] * ndim
    for shape in shapes:
        for axis, extent in enumerate(shape, ndim - len(shape)):
            other = result[axis]
            if other is ONE or extent is ONE:
                result[axis] = extent if other is ONE else other
            elif current().unify(other, extent) or _is_one(extent):
                result[axis] = current().canonical(other)
            elif _is_one(other):
                result[axis] = extent
            else:
                message = "operands could not be broadcast together with shapes " + "{} " * len(shapes)
                _check_shapes(
                    any_of((other.equals(extent), other.equals(1), extent.equals(1))), message, *shapes, failure=failure
                )
                result[axis] = select(other.equals(1), extent, other)
    return tuple(result)


def broadcast_to(array: Array, shape: Sequence[Expr]) -> Array:
    """Return a view of `array` with `shape`. Leading axes of extent one may be dropped, as in an assignment."""
    message = "could not broadcast input array from shape {} into shape {}"
    extra = max(array.ndim - len(shape), 0)
    _check_shapes(all_of(extent.equals(1) for extent in array.shape[:extra]), message, array.shape, shape)
    axes = [Axis(ONE)] * (len(shape) - array.ndim) + list(array.axes[extra:])
    for k, (axis, extent) in enumerate(zip(axes, shape, strict=True)):
        if axis.extent is not ONE and current().unify(axis.extent, extent):
            axes[k] = axis._replace(extent=extent)
        elif axis.extent is ONE or _is_one(axis.extent):
            axes[k] = Axis(extent)
        else:
            _check_shapes(axis.extent.equals(extent) | axis.extent.equals(1), message, array.shape, shape)
            axes[k] = axis._replace(extent=extent, step=select(axis.extent.equals(1), ZERO, axis.step))
    return array.view(axes)


def convert(element: Element, dtype: DType) -> Element:
    """Convert as `astype` does."""
    type = element_type(dtype)
    if type is BOOL:
        return (any_of(part if part.type is BOOL else part.differs(0) for part in element),)
    real = halves.rounded(element[0]) if halves.is_half(dtype) else cast(element[0], type)
    return (real, cast(element[1], type) if len(element) == 2 else real.like(0)) if dtype.kind == "c" else (real,)


def adopt(scalar: Scalar, dtype: DType) -> Element:
    """Convert one number as storing it in an array does, which unlike `astype` may raise."""
    builder, type = current(), element_type(dtype)
    if scalar.kind is complex and dtype.kind not in "cb":
        builder.fail(TypeError("a complex number cannot be converted to a real one"))
    if dtype.kind == "i" or (dtype.kind == "u" and scalar.is_python):
        value = scalar.expr if scalar.wide is None else scalar.wide
        if value.type.is_float and type.high < 2**63:
            value = numbers.float_to_int(cast(value, FLOAT64))
        if value.type.is_float:
            builder.check(value.equals(value), ValueError, "cannot convert float NaN to integer")
            builder.check((value > -1) & (value < 2.0**64), OverflowError, f"a float is out of bounds for {dtype}")
        elif not type.holds(value.type):
            inside = (value >= max(type.low, value.type.low)) & (value <= min(type.high, value.type.high))
            builder.check(inside, OverflowError, f"Python integer {{}} out of bounds for {dtype}", cast(value, INDEX))
        return (cast(value, type),)
    return convert((numbers.as_float(scalar),) if scalar.kind is int else scalar.parts, dtype)


def reader(operand: Operand, shape: Sequence[Expr], dtype: DType) -> Callable[[Index], Element]:
    """Return a function that gives the operand's element at an index of `shape`, converted to `dtype`."""
    if isinstance(operand, Scalar):
        element = adopt(operand, dtype) if operand.is_python else convert(operand.parts, dtype)
        return lambda _: element
    view = broadcast_to(operand, shape)
    return lambda index: convert(view.read(index), dtype)


def elementwise(
    function: Callable[..., Element], operands: Sequence[Operand], dtypes: Sequence[DType], result: DType
) -> Value:
    """Apply `function` to the broadcast operands, each converted to its dtype. No axes give a scalar."""
    shape = broadcast_shapes(*map(shape_of, operands))
    readers = [reader(operand, shape, dtype) for operand, dtype in zip(operands, dtypes, strict=True)]
    if not shape:
        return number(result.type, *convert(function(*(read(()) for read in readers)), result))
    order = memory_order([operand for operand in operands if isinstance(operand, Array)], len(shape))
    return tabulate(result, shape, lambda index: function(*(read(index) for read in readers)), order)


def copy(array: Array, dtype: DType | None = None, order: Sequence[int] | None = None) -> Array:
    target = array.dtype if dtype is None else dtype
    order = array.order if order is None else order
    return tabulate(target, array.shape, lambda index: convert(array.read(index), target), order)


def require_writeable(array: Array) -> None:
    current().check(current().settle(array.writeable), ValueError, "assignment destination is read-only")


def apart_from(target: Array, operand: Operand) -> Operand:
    """Return `operand`, or a copy of it if writing `target` could change it. Fusion drops a needless copy."""
    if isinstance(operand, Scalar) or surely_apart(memory_of(target.buffer), memory_of(operand.buffer)):
        return operand
    return copy(operand)


def may_overlap_itself(array: Array) -> bool:
    if getattr(memory_of(array.buffer), "role", "") == "shared":
        return True
    return len({axis.along for axis in array.axes if axis.extent is not ONE} - {None}) < sum(
        axis.extent is not ONE for axis in array.axes
    )


def stored_form(value: Value, dtype: DType) -> Operand:
    """Return the right side of an assignment, with the checks that storing numbers makes."""
    if is_number(value):
        return Scalar(dtype.type, adopt(as_scalar(value), dtype))
    if value is None or isinstance(value, str):
        refuse(f"storing a {type_name(value)} in a numeric array is not supported", "store a number, such as np.nan")
    return value if isinstance(value, Array) else as_array(value, dtype)


def assign(target: Array, value: Value) -> None:
    """Do `target[...] = value`."""
    require_writeable(target)
    source = stored_form(value, target.dtype)
    if isinstance(source, Array):
        if source.ndim > target.ndim and not (target.ndim and isinstance(value, Array)):
            current().fail(ValueError("setting an array element with a sequence."))
        if (source.buffer, source.origin, source.axes) == (target.buffer, target.origin, target.axes):
            return

    def at_once() -> None:
        read = reader(apart_from(target, source), target.shape, target.dtype)
        with box(target.shape, target.order, independent=not may_overlap_itself(target)) as index:
            target.write(index, read(index))

    def by_numpy() -> None:
        hosts.call("assign", operator.setitem, [target, Ellipsis, source], None, safe=True)

    if isinstance(source, Array) and _is_long_shift(target, source):
        return by_numpy()
    if not (isinstance(source, Array) and target.ndim == 1 <= source.ndim and _numpy_copies_in_order()):
        return at_once()
    builder, memories = current(), (memory_of(source.buffer), memory_of(target.buffer))
    if surely_apart(*memories):
        return at_once()
    view, gap = broadcast_to(source, target.shape), _distance(source, target)
    (ours,), (theirs,) = target.strides, view.strides
    order_shows = ((ours > 0) & (theirs > 0) | (ours < 0) & (theirs < 0)) & ours.differs(theirs) & (target.size > 1)
    if gap is None:
        if order_shows is not FALSE and not builder.differentiating:
            builder.unplaced.append((builder.at, *memories))
        if builder.at not in builder.lessons.overlapping:
            return at_once()
        # Should they be different memories after all, any order serves.
        gap = target.offset - source.offset if builder.lessons.overlapping[builder.at] else None

    def in_order() -> None:
        if gap is None:
            by_numpy()
        else:
            _one_by_one(target, view, gap)

    branch(builder.settle(order_shows), in_order, at_once)


def _is_long_shift(target: Array, source: Array) -> bool:
    """NumPy moves the bytes of a vector along itself once, where a temporary would move them twice."""
    builder, memory = current(), memory_of(target.buffer)
    assumptions = builder.assumptions
    if builder.loop_depth or not builder.is_plain or assumptions.exported:
        return False
    is_alike = target.ndim == 1 and (source.dtype, source.shape, source.strides) == (
        target.dtype,
        target.shape,
        target.strides,
    )
    if not (is_alike and memory is memory_of(source.buffer) and role(memory) == "argument"):
        return False
    gap, (stride,) = source.offset - target.offset, target.strides
    # Towards the end of a dense vector it goes one by one, and two passes on lanes are quicker.
    overlaps = (gap > 0 if stride is constant(target.dtype.itemsize) else TRUE) & (abs(gap) < target.size * abs(stride))
    return builder.assumes((target.size > _LONG_SHIFT) & overlaps) and assumptions.adopts(2)


def _distance(a: Array, b: Array) -> Expr | None:
    """Return the bytes from one array's first element to the other's, if that is known."""
    memories, inputs = (memory_of(a.buffer), memory_of(b.buffer)), current().inputs.arrays
    if memories[0] is memories[1]:
        return b.offset - a.offset
    # Only guards can read an argument's address.
    known = all(map(current().assumptions.knows, (a.offset, b.offset, *a.strides, *b.strides, *b.shape)))
    if not (known and all(each in inputs for each in memories)):
        return None
    return b.offset - a.offset + inputs[memories[1]][0].address - inputs[memories[0]][0].address


@functools.cache
def _numpy_copies_in_order() -> bool:
    """It makes no temporary for two vectors that run the same way, even where their strides differ and that shows."""
    probe = np.arange(6)
    probe[::2] = probe[:3]
    return bool(probe[4] != 2)


def _one_by_one(target: Array, source: Array, gap: Expr) -> None:
    """Go up in memory, or down if the target starts inside the source."""
    (count,), (ours,), (theirs,) = target.shape, target.strides, source.strides
    descends = ours < 0
    gap += select(descends, (count - 1) * (ours - theirs), 0)
    backwards = current().settle(descends ^ ((gap > 0) & (count * abs(theirs) > gap)))
    with each(count, independent=False) as position:
        index = [select(backwards, count - 1 - position, position)]
        target.write(index, convert(source.read(index), target.dtype))


def as_dtype(value: Value, default: Any = None) -> DType:
    if not is_static(value):
        refuse("a dtype must be known before the function runs", "use a constant, or an array's `dtype`")
    try:
        dtype: DType = np.dtype(default if value is None else value)
    except TypeError as error:
        current().fail(error)
    element_type(dtype)
    return dtype


def as_count(value: Value) -> Expr:
    """Return an extent or an axis for one of NumPy's C functions that take no Boolean."""
    return as_index(value, ())


def as_amount(value: Value) -> Expr:
    """Return an integer that NumPy does arithmetic on before it is used, so that a Boolean of either kind counts."""
    return as_index(value, (bool, np.bool_))


def as_axis(value: Value, ndim: int, convert: Callable[[Value], Expr] = as_index) -> int:
    value = static(number(int, convert(value)), "an axis")
    if not -ndim <= value < ndim:
        current().fail(np.exceptions.AxisError(f"axis {value} is out of bounds for array of dimension {ndim}"))
    return int(value % ndim)
