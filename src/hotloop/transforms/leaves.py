"""The numbers and arrays that transforms take and give."""

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import distribute
from hotloop.frontend.numpy import stages
from hotloop.frontend.values import (
    Array,
    DType,
    Element,
    Mixed,
    Value,
    as_scalar,
    is_number,
    narrow,
    number,
    python_type,
    type_name,
    usable,
)
from hotloop.ir.expr import any_of


def settled(leaf: Value) -> Value:
    """Give one type to a value that starts as the int 0, say, and goes on as a float or an array."""
    if not isinstance(leaf := narrow(usable(leaf)), Mixed):
        return leaf
    numeric = [pair for pair in leaf.alternatives if is_numeric(pair[1])]
    if not numeric:
        return leaf
    ndim = max(getattr(each, "ndim", 0) for _, each in numeric)
    kept = [pair for pair in numeric if getattr(pair[1], "ndim", 0) == ndim]
    problem = "this function gives or takes different kinds of values on different paths"
    current().refuse_unless(any_of(condition for condition, _ in kept), problem, "use one type and shape on all paths")
    dtype = np.result_type(*(as_scalar(x).kind(0) if is_number(x) else x.dtype for _, x in kept))
    kind = (
        dtype.type
        if any(isinstance(x, Array) or not as_scalar(x).is_python for _, x in kept)
        else type(dtype.type(0).item())
    )

    def converted(each: Value) -> Value:
        return stages.as_array(each, dtype) if ndim else number(kind, *stages.convert(_parts(each), dtype))

    return distribute(converted, Mixed(kept) if len(kept) > 1 else kept[0][1])


def _parts(leaf: Value) -> Element:
    return leaf.read(()) if isinstance(leaf, Array) else as_scalar(leaf).parts


def is_numeric(leaf: Value) -> bool:
    return isinstance(leaf, Array) or is_number(leaf)


def dtype_of(leaf: Value) -> DType:
    return stages.native(stages.as_operand(leaf).dtype)


def is_inexact(leaf: Value) -> bool:
    return is_numeric(leaf) and dtype_of(leaf).kind in "fc"


def private_copy(leaf: Value) -> Array:
    """Return a new dense array. A number gives one with no axes."""
    if dtype_of(leaf).char not in "fdFD":
        refuse(f"{dtype_of(leaf)} has no derivative", "convert it to float32 or float64")
    return stages.copy(leaf, dtype_of(leaf)) if isinstance(leaf, Array) else stages.as_array(leaf)


def kind_of(leaf: Value) -> type | None:
    """Return a number's type, or None for an array."""
    return None if isinstance(leaf, Array) else python_type(leaf)


def as_kind(array: Array, kind: type | None) -> Value:
    return array if kind is None else number(kind, *array.read(()))


def laid_out_as(model: Array, leaf: Value, what: str, *, conjugate: bool = False) -> Array:
    """Return a tangent or cotangent as a new array like `model`."""
    if not is_numeric(leaf := settled(leaf)) or not np.can_cast(dtype_of(leaf), model.dtype, "same_kind"):
        given = dtype_of(leaf) if is_numeric(leaf) else type_name(leaf)
        current().fail(TypeError(f"{what} must be of {model.dtype}, not {given}"))
    array = stages.as_array(leaf)
    stages.require_same_shape(array.shape, model.shape, f"{what} must have the shape of the value that it belongs to")

    def element(index: stages.Index) -> Element:
        parts = stages.convert(array.read(index), model.dtype)
        return (parts[0], -parts[1]) if conjugate and len(parts) == 2 else parts

    return stages.tabulate(model.dtype, model.shape, element, model.order)


def finished(array: Array, *, conjugate: bool = False) -> Array:
    """Sums start from -0, which an element with no derivative should not show."""

    def element(index: stages.Index) -> Element:
        real, *rest = array.read(index)
        return real + 0.0, *(0.0 - each if conjugate else each + 0.0 for each in rest)

    return stages.tabulate(array.dtype, array.shape, element, array.order)
