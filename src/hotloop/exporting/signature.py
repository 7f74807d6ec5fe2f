"""The parameters of an exported function: the numbers and arrays in its arguments, and then those in its result."""

import functools
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np

from hotloop.errors import CompileError, Location
from hotloop.exporting.names import FORTRAN_NAMES, Names
from hotloop.exporting.variants import Example, Variant
from hotloop.frontend.numpy.stages import convert
from hotloop.frontend.values import as_scalar, is_number, is_numeric, loaded_parts, stored_parts
from hotloop.ir.expr import Expr, select
from hotloop.ir.interface import ArrayInput, Guard, Result, Source

DType = np.dtype[Any]
Path = tuple[Any, ...]


@dataclass(eq=False)
class Parameter:
    """`role` is "in", "inout" or "out"; or "new", for a result whose size only running the function tells.

    It takes one word of a call, from `position`, and an array takes one more for each of its `extents`.
    """

    name: str
    dtype: DType
    # None for a number.
    ndim: int | None
    role: str
    # As the user wrote it.
    label: str
    extents: list[str] = field(default_factory=list)
    position: int = 0

    @property
    def is_by_value(self) -> bool:
        return self.ndim is None and self.role == "in" and self.dtype.kind != "c"


class Output(NamedTuple):
    """A leaf of a variant's result. `values` has a number's parts, or an array's memory, offset and extents."""

    path: Path
    dtype: DType
    ndim: int | None
    values: tuple[Expr, ...]


class Signature(NamedTuple):
    name: str
    inputs: dict[Path, Parameter]
    outputs: list[Parameter]
    # The arguments that are compiled in, as text.
    fixed: list[str]

    @property
    def parameters(self) -> list[Parameter]:
        return [*self.inputs.values(), *self.outputs]

    @property
    def words(self) -> int:
        return sum(1 + len(each.extents) for each in self.parameters)

    def fits(self, variant: Variant) -> bool:
        inputs = {path_of(each.source): _form(each) for each in variant.inputs if each.source.is_given}
        try:
            outputs = [(x.ndim, x.ndim is None or x.dtype) for x in outputs_of(variant)]
        except CompileError:
            return False
        return outputs == [(x.ndim, x.ndim is None or x.dtype) for x in self.outputs] and all(
            form == (self.inputs[path].dtype, self.inputs[path].ndim) for path, form in inputs.items()
        )


def path_of(source: Source) -> Path:
    return (*(path_of(source.parent) if source.parent else ()), source.key)


def _form(step: Any) -> tuple[DType, int | None]:
    return (step.dtype, len(step.shape)) if isinstance(step, ArrayInput) else (np.dtype(step.kind), None)


def _refuse(problem: str, remedy: str, at: Location | None = None) -> NoReturn:
    raise CompileError(problem, remedy, at)


def outputs_of(variant: Variant) -> list[Output]:
    yields = variant.program.body.yields

    def leaves(result: Result, path: Path) -> list[Output]:
        values = tuple(yields[k] for k in result.positions)
        if result.form == "number":
            return [Output(path, np.dtype(result.detail), None, values)]
        if result.form == "array":
            ndim = (len(values) - 4) // 2
            return [Output(path, result.detail, ndim, (*values[:2], *values[4 : 4 + ndim]))]
        if result.form == "tuple":
            pairs = zip(_keys(result), result.items, strict=True)
            return [leaf for key, item in pairs for leaf in leaves(item, (*path, key))]
        if result.form == "choice":
            return _chosen(values, [leaves(each, path) for each in result.items])
        if result.form == "constant" and is_number(result.detail):
            number = as_scalar(result.detail)
            return [Output(path, number.dtype, None, stored_parts(number.dtype, number.parts))]
        if result.form == "constant" and result.detail is None:
            return []
        _refuse("only numbers and arrays can be returned to C and Fortran", "return those, alone or in tuples or dicts")

    return leaves(variant.interface.result, ())


def _keys(result: Result) -> Sequence[Any]:
    """A dict or an instance is made by a partial function whose last argument has the keys."""
    maker = result.detail
    keys = maker.args[-1] if isinstance(maker, functools.partial) and maker.args else getattr(maker, "_fields", ())
    return keys if isinstance(keys, tuple) and len(keys) == len(result.items) else range(len(result.items))


def converted(output: Output, dtype: DType) -> tuple[Expr, ...]:
    return output.values if dtype == output.dtype else convert(loaded_parts(output.dtype, output.values), dtype)


def _chosen(conditions: Sequence[Expr], alternatives: list[list[Output]]) -> list[Output]:
    """A number whose type depends on the values is given in a type that holds them all."""
    if len(set(map(len, alternatives))) > 1 or any(x.ndim is not None for each in alternatives for x in each):
        _refuse("the type of the result depends on the values", "return the same types on every path")
    outputs = []
    for leaves in zip(*alternatives, strict=True):
        dtype = np.result_type(*(each.dtype for each in leaves))
        values = converted(leaves[-1], dtype)
        for condition, leaf in reversed(list(zip(conditions, leaves, strict=False))):
            values = tuple(select(condition, a, b) for a, b in zip(converted(leaf, dtype), values, strict=True))
        outputs.append(leaves[0]._replace(dtype=dtype, values=values))
    return outputs


def _argument_names(function: Any, example: Example) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD][: len(example.arguments)]
    rest = next((each.name for each in parameters if each.kind == each.VAR_POSITIONAL), "argument")
    return [*names, *(f"{rest}{k}" for k in range(len(example.arguments) - len(names))), *example.keywords]


def _place(source: Source, example: Example, arguments: list[str]) -> tuple[tuple[Any, ...], list[str], str]:
    """Return what orders an input as its argument holds it, the parts of its name, and how Python would write it."""
    if source.parent is None:
        return (source.key,), [arguments[source.key]], arguments[source.key]
    (order, parts, label), owner = _place(source.parent, example, arguments), example.find(source.parent)
    key = owner._fields[source.key] if source.step == "element" and hasattr(owner, "_fields") else source.key
    if source.step == "element":
        rank = source.key
    else:
        keys = list(owner if source.step == "key" else getattr(owner, "__dict__", getattr(owner, "__slots__", ())))
        rank = keys.index(key) if key in keys else len(keys)
    step = f"[{key!r}]" if source.step == "key" or type(key) is int else f".{key}"
    return (*order, rank, str(key)), [*parts, str(key)], label + step


def signature_of(name: str, function: Any, variants: list[Variant]) -> Signature:
    """The first variant decides. Numbers are given in a type that holds those of all the variants that fit it."""
    first, arguments = variants[0], _argument_names(function, variants[0].example)
    names = Names(name, *FORTRAN_NAMES)
    found: dict[Path, tuple[tuple[Any, ...], list[str], Parameter]] = {}
    for variant in variants:
        for step in (each for each in variant.inputs if each.source.is_given):
            order, parts, label = _place(step.source, variant.example, arguments)
            entry = found.setdefault(path_of(step.source), (order, parts, Parameter("", *_form(step), "in", label)))
            if isinstance(step, ArrayInput) and step.memory in variant.written:
                entry[2].role = "inout"
    inputs = {}
    for path, (_, parts, parameter) in sorted(found.items(), key=lambda item: item[1][0]):
        parameter.name, inputs[path] = names.like("_".join(parts)), parameter
    outputs, given = [], first.program.assumptions.inputs
    for output in outputs_of(first):
        is_known = output.ndim is None or all(each.variables <= given for each in output.values[2:])
        label = "result" + "".join(f"[{key!r}]" for key in output.path)
        title = names.like("_".join(map(str, ("result", *output.path))))
        outputs.append(Parameter(title, output.dtype, output.ndim, "out" if is_known else "new", label))
    fixed = [
        f"{_place(each.source, first.example, arguments)[2]} = {_shown(each.expected)}"
        for each in first.interface.steps
        if isinstance(each, Guard) and each.test in ("is", "equals") and each.source.is_given
    ]
    signature, position = Signature(name, inputs, outputs, fixed), 0
    for variant in filter(signature.fits, variants):
        for parameter, output in zip(outputs, outputs_of(variant), strict=True):
            parameter.dtype = np.result_type(parameter.dtype, output.dtype)
    for parameter in signature.parameters:
        _require_plain(parameter)
        parameter.extents = [names.exact(f"{parameter.name.rstrip('_')}_extent{k}") for k in range(parameter.ndim or 0)]
        parameter.position, position = position, position + 1 + len(parameter.extents)
    return signature


def _shown(thing: object) -> str:
    return getattr(thing, "__name__", repr(thing))


def _require_plain(parameter: Parameter) -> None:
    dtype = parameter.dtype
    if not is_numeric(dtype) or not dtype.isnative or dtype.char == "e":
        _refuse(
            f"{parameter.label} has the dtype {dtype}, for which C and Fortran have no common type",
            "use bool, integers, float32, float64 or complex numbers, in the machine's byte order",
        )
    if (parameter.ndim or 0) > 15:
        _refuse(f"{parameter.label} has more than the 15 dimensions that Fortran allows", "reshape it")
