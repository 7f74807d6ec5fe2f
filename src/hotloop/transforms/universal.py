"""A call of a ufunc that `vectorize` made: loops around its function, in the order of the operands' memory.

They are ordered loops, so effects and errors come as in Python, and dependence analysis finds the independent ones.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from hotloop.frontend.builder import Raises, current, refuse
from hotloop.frontend.control import branch, distribute, loop
from hotloop.frontend.numpy import shapes, stages, ufuncs
from hotloop.frontend.numpy.stages import Index, Operand
from hotloop.frontend.objects import protocols
from hotloop.frontend.values import (
    Array,
    DType,
    Mixed,
    Scalar,
    Value,
    as_scalar,
    is_number,
    is_numeric,
    memory_order,
    number,
    python_type,
    static,
    type_name,
)
from hotloop.ir.expr import ONE, TRUE, ZERO, Expr, Var, all_of, constant
from hotloop.ir.program import memory_of, surely_apart
from hotloop.ir.types import BOOL
from hotloop.transforms import leaves
from hotloop.ufuncs import signatures
from hotloop.ufuncs.signatures import Form


class _Result(NamedTuple):
    """What one call of the function gives."""

    dtype: DType
    shape: tuple[Expr, ...]


@contextmanager
def _as_failures() -> Iterator[None]:
    """The rules of a call raise while compiling, and the program must do so when it runs."""
    try:
        yield
    except (TypeError, ValueError) as error:
        stages.fail_as_numpy(error)


def apply(function: Value, form: Form, /, *arguments: Value, **keywords: Value) -> Value:
    with _as_failures():
        call = signatures.parse_call(form, arguments, keywords)
    return _Application(function, form, call).run()


def _operand(value: Value) -> Operand:
    plain = protocols.as_arrays((value,))
    if plain is None:
        refuse(f"a ufunc cannot take this {type_name(value)} inside a compiled function", "pass a NumPy array")
    operand = stages.as_operand(plain[0])
    if not is_numeric(operand.dtype):
        current().fail(TypeError(f"a vectorized function takes numbers, not {operand.dtype}"))
    return operand


def _joined(result: Value) -> Value:
    """Give one type to what the function returns on different paths. A Python int must fit it."""
    joined = leaves.settled(result)
    if isinstance(result, Mixed) and is_number(joined):

        def check(each: Value) -> None:
            if python_type(each) is int:
                stages.adopt(as_scalar(each), leaves.dtype_of(joined))

        distribute(check, result)
    return joined


def _nest(shape: Index, order: Sequence[int], action: Callable[[Index], object], index: Index = ()) -> None:
    order, index = [axis for axis in order if shape[axis] is not ONE], index or [ZERO] * len(shape)
    if not order:
        action(index)
        return

    def body(position: Expr, _: None) -> tuple[None, Expr]:
        _nest(shape, order[1:], action, [position if k == order[0] else i for k, i in enumerate(index)])
        return None, TRUE

    loop(shape[order[0]], None, body)


def _part(array: Array, index: Index) -> Array:
    """Return the view at an index of the leading axes."""
    return array.view(array.axes[len(index) :], array.position([*index, *[ZERO] * (array.ndim - len(index))]))


def _is_same(a: Array, b: Array) -> bool:
    return (a.buffer, a.origin, a.axes) == (b.buffer, b.origin, b.axes) and not stages.may_overlap_itself(a)


class _Application:
    def __init__(self, function: Value, form: Form, call: signatures.Call) -> None:
        self.function, self.form, self.call = function, form, call
        self.options = {k: x if k in ("out", "where") else static(x, f"`{k}`") for k, x in call.options.items()}
        self.mask = stages.as_mask(self.options["where"])
        # The extent of each core dimension, by its name.
        self.extents: dict[str, Expr] = {}
        given = {place: leaves.settled(x) for place, x in call.inputs.items()}
        operands = {place: _operand(x) for place, x in given.items() if signatures.is_operand(python_type(x))}
        typed = [stages.native(x.dtype) for x in operands.values() if not getattr(x, "is_python", False)]
        self.operands: dict[int, Operand] = {}
        for place, x in operands.items():
            if isinstance(x, Scalar) and x.is_python and (kind := signatures.type_of_number(x.kind, typed)) is not int:
                x = Scalar(kind, stages.adopt(x, np.dtype(kind)))
            self.operands[place] = self.cores_last(x, place)

    def cores_last(self, operand: Operand, place: int) -> Operand:
        """Return a view with the core axes at its end, and none of those that `keepdims` adds."""
        shape, core = stages.shape_of(operand), signatures.core_of(self.form, place)
        with _as_failures():
            axes = signatures.core_axes(self.form, self.options, place, len(shape))
        if isinstance(operand, Scalar):
            return operand
        self.require_extents(core or ["1"] * len(axes), [shape[k] for k in axes])
        return operand.view(
            [x for k, x in enumerate(operand.axes) if k not in axes] + [operand.axes[k] for k in axes[: len(core)]]
        )

    def require_extents(self, core: Sequence[str], shape: Index) -> None:
        for name, extent in zip(core, shape, strict=True):
            wanted = self.extents.setdefault(name, constant(int(name)) if name.isdecimal() else extent)
            if not current().unify(wanted, extent):
                message = f"the core dimension {name} should have the extent {{}}, not {{}}"
                current().check(wanted.equals(extent), ValueError, message, wanted, extent)

    def looped(self, operand: Operand, place: int) -> Operand:
        """Return the part of an operand that is broadcast."""
        count = len(signatures.core_of(self.form, place))
        return operand.view(operand.axes[:-count]) if isinstance(operand, Array) and count else operand

    def results_at(self, shape: Index, index: Index) -> list[Value]:
        inputs: dict[int, Value] = {}
        for place, x in self.operands.items():
            if isinstance(x, Scalar):
                inputs[place] = self.call.inputs[place] if x.wide is not None else number(x.kind, *x.parts)
                continue
            core = x.shape[x.ndim - len(signatures.core_of(self.form, place)) :]
            row = _part(stages.broadcast_to(x, (*shape, *core)), index)
            inputs[place] = row if core else stages.as_number(row)
        result = _joined(current().caller.call(self.function, *self.call.arguments(inputs)))
        outputs = self.form[3]
        is_row = outputs is not None and len(outputs) == 1 and bool(outputs[0])
        results = [_joined(x) for x in (result if isinstance(result, tuple) and not is_row else [result])]
        if not results or (outputs is not None and len(results) != len(outputs)):
            current().fail(ValueError(f"the function gives {len(results)} results, not {len(outputs or '1')}"))
        for place, x in enumerate(results, len(self.form[0])):
            if not (leaves.is_numeric(x) or signatures.is_operand(python_type(x))):
                current().fail(TypeError(f"a vectorized function must return numbers, not this {type_name(x)}"))
            ndim, wanted = len(stages.shape_of(_operand(x))), len(signatures.core_of(self.form, place))
            if ndim != wanted:
                rule = f"its `signature` says {wanted}" if outputs else "with no `signature` it must return numbers"
                problem = f"the function returns an array of {ndim} dimensions, but {rule}"
                current().fail(ValueError(problem))
        return [x if is_number(x) else _operand(x) for x in results]

    def rehearse(self, shape: Index) -> list[_Result]:
        """Trace one call and drop its statements, to learn what to allocate."""
        builder, start = current(), Var("start", BOOL).serial
        try:
            with builder.nested(loop=True), stages.box(shape) as index:
                results = self.results_at(shape, index)
        except Raises:
            _nest(shape, range(len(shape)), lambda index: self.results_at(shape, index))
            builder.fail(TypeError("this function always raises for operands of these types"))
        found = []
        for place, x in enumerate(results, len(self.form[0])):
            core = signatures.core_of(self.form, place)
            for name, extent in zip(core, stages.shape_of(stages.as_operand(x)), strict=True):
                is_inner = any(v.serial > start and v not in builder.assumptions.inputs for v in extent.variables)
                if name not in self.extents and is_inner and not name.isdecimal():
                    refuse(f"the extent {name} of this function's result may differ from row to row", "pass `out`")
                self.extents.setdefault(name, constant(int(name)) if name.isdecimal() else extent)
            found.append(_Result(leaves.dtype_of(x), tuple(self.extents[name] for name in core)))
        return found

    def convert_operands(self, natural: DType, dtype: DType) -> None:
        for place, x in self.operands.items():
            if not getattr(x, "is_python", False) and signatures.converts_first(x.dtype, natural):
                with _as_failures():
                    signatures.require_castable(x.dtype, dtype, self.options["casting"], f"input {place}")
                self.operands[place] = stages.as_operand(ufuncs.converted(x, dtype))

    def allocate(self, result: _Result, place: int, shape: Index, order: Sequence[int]) -> Array:
        """Return a new output, whose core axes are where the options put them, and innermost in memory."""
        with _as_failures():
            core = (*result.shape, *[ONE] * signatures.kept_axes(self.form, self.options, place))
            axes = signatures.core_axes(self.form, self.options, place, len(shape) + len(core))
        looped = [k for k in range(len(shape) + len(core)) if k not in axes]
        extents = dict(zip((*looped, *axes), (*shape, *core), strict=True))
        layout: Sequence[int] = [*(looped[k] for k in order), *axes]
        if self.options["order"] not in ("K", "k", None):
            arrays = [x for x in self.operands.values() if isinstance(x, Array)]
            is_free = self.options["order"] in ("A", "a")
            letter = "CF"[bool(arrays) and all(map(shapes.is_fortran, arrays))] if is_free else self.options["order"]
            layout = shapes.order_of(letter, len(layout))
        array = stages.allocate(result.dtype, [extents[k] for k in sorted(extents)], layout)
        if self.options["where"] is not True:
            stages.assign(array, False)
        return array

    def may_be_read(self, out: Array, others: Sequence[Value]) -> bool:
        """Whether storing in `out` could change what a later call of the function sees."""
        arrays = [x for x in (*self.call.shared.values(), *others) if isinstance(x, Array) and x is not out]
        for x in (*self.operands.values(), self.mask):
            # Each element of an operand that is `out` itself is read before it is stored.
            if isinstance(x, Array) and (len(others) > 1 or signatures.has_cores(self.form) or not _is_same(x, out)):
                arrays.append(x)
        memories = [memory_of(x.buffer) for x in arrays]
        return current().inputs.shared or not all(surely_apart(memory_of(out.buffer), each) for each in memories)

    def run(self) -> Value:
        options, first = self.options, len(self.form[0])
        outs = options["out"] if isinstance(options["out"], tuple) else ()
        if not all(x is None or isinstance(x, Array) for x in outs):
            current().fail(TypeError("return arrays must be of ArrayType"))
        if self.form[3] and outs:
            with _as_failures():
                signatures.given_outputs(self.call, len(self.form[3]))
        views = {place: self.cores_last(x, place) for place, x in enumerate(outs, first) if x is not None}
        looped = {place: self.looped(x, place) for place, x in (*self.operands.items(), *views.items())}
        arrays = [x for x in (*looped.values(), self.mask) if isinstance(x, Array)]
        shape = stages.broadcast_shapes(*(x.shape for x in arrays))
        order = memory_order(arrays, len(shape))
        results = self.rehearse(shape)
        dtype = None if options["dtype"] is None else stages.as_dtype(options["dtype"])
        if dtype is not None:
            self.convert_operands(results[0].dtype, dtype)
            results = self.rehearse(shape)
        with _as_failures():
            outputs = signatures.given_outputs(self.call, len(results))
            for result, out in zip(results, outputs, strict=True):
                given = dtype or result.dtype
                for source, target in ((result.dtype, given), (given, getattr(out, "dtype", given))):
                    signatures.require_castable(source, target, options["casting"], "output")
        targets: list[Any] = []
        for place, (result, out) in enumerate(zip(results, outputs, strict=True), first):
            if out is None:
                out = self.allocate(result._replace(dtype=dtype or result.dtype), place, shape, order)
                outputs[place - first] = out
                targets.append(self.cores_last(out, place))
                continue
            stages.require_writeable(out)
            stages.require_same_shape(shape, stages.shape_of(looped[place]), "non-broadcastable output operand")
            view: Any = views[place]
            if self.may_be_read(view, list(views.values())):
                is_partial = options["where"] is not True
                view = stages.copy(view) if is_partial else stages.allocate(view.dtype, view.shape, view.order)
            targets.append(view)
        self.emit_loops(shape, order, targets, dtype)
        for place, view in views.items():
            stages.assign(view, targets[place - first])
        as_arrays = options["out"] is ...
        finished = [
            x if x.ndim or as_arrays or k in views else stages.as_number(x) for k, x in enumerate(outputs, first)
        ]
        return finished[0] if len(finished) == 1 else tuple(finished)

    def emit_loops(self, shape: Index, order: Sequence[int], targets: list[Array], dtype: DType | None) -> None:
        counts = stages.reader(self.mask, shape, np.dtype(bool))

        def store(index: Index) -> None:
            results = self.results_at(shape, index)
            for place, (x, target) in enumerate(zip(results, targets, strict=True), len(self.form[0])):
                if is_number(x):
                    x = Scalar(leaves.dtype_of(x).type, stages.adopt(as_scalar(x), leaves.dtype_of(x)))
                self.require_extents(signatures.core_of(self.form, place), stages.shape_of(x))
                x = ufuncs.converted(ufuncs.converted(x, dtype or x.dtype), stages.native(target.dtype))
                if (row := _part(target, index)).ndim:
                    # The extents are known to be equal, so nothing is broadcast.
                    x = x.view([axis._replace(extent=n) for axis, n in zip(x.axes, row.shape, strict=True)])
                stages.assign(row, x)

        def element(index: Index) -> None:
            branch(all_of(counts(index)), lambda: store(index), lambda: None)

        _nest(shape, order, element)
