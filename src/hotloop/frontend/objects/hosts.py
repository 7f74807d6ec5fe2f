"""Calling Python from a kernel."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hotloop.errors import CompileError
from hotloop.frontend.builder import current
from hotloop.frontend.objects.forms import Form, Forms, Live, live_form, tuple_form
from hotloop.frontend.results import describe
from hotloop.frontend.values import (
    Array,
    Mixed,
    Value,
    alternatives_of,
    array_buffer,
    as_scalar,
    loaded_parts,
    number,
    stored_parts,
)
from hotloop.ir.expr import FALSE, TRUE, ZERO, Expr, Var, any_of, constant
from hotloop.ir.interface import Result
from hotloop.ir.program import Call, Failure, Foreign, HostFunction, dense_strides
from hotloop.ir.symbolic import LARGEST_EXTENT
from hotloop.ir.types import BOOL, INDEX, MEMORY, Type


def _possible(forms: Forms) -> Forms:
    """A tuple with an item of no form cannot occur, such as a pair from a dict that never holds a value."""
    return tuple(form for form in forms if form[0] != "tuple" or all(map(_possible, form[2])))


def assemble(forms: Forms, variables: list[Var]) -> tuple[Value, Result]:
    """Return a value of `forms` in new variables, which are added to `variables`, and how Python fills them."""

    def place(*new: Var) -> tuple[int, ...]:
        variables.extend(new)
        return tuple(range(len(variables) - len(new), len(variables)))

    if len(forms := _possible(forms)) != 1:
        conditions = [Var("kind", BOOL) for _ in forms]
        positions = place(*conditions)
        pairs = [assemble((form,), variables) for form in forms]
        choice = Result("choice", None, positions, tuple(result for _, result in pairs))
        return Mixed([(condition, value) for condition, (value, _) in zip(conditions, pairs, strict=True)]), choice
    ((what, key, detail),) = forms
    if what == "number":
        parts = [Var("number", part.type) for part in stored_parts(np.dtype(key), as_scalar(key(0)).parts)]
        return number(key, *loaded_parts(np.dtype(key), tuple(parts))), Result(what, key, place(*parts))
    if what == "tuple":
        pairs = [assemble(each, variables) for each in detail]
        items = tuple(result for _, result in pairs)
        return tuple.__new__(key[0], [value for value, _ in pairs]), Result(what, key[0], items=items)
    if what == "constant":
        inputs = current().inputs
        is_function = hasattr(detail, "__code__")
        return inputs.read(inputs.constant(detail), detail, "function") if is_function else detail, Result(what, detail)
    # An array that nothing else holds overlaps no other memory, just as an argument does not.
    memory = Var("result", MEMORY, role="argument" if what == "array" and detail is not None else "joined")
    if what == "live":
        return Live(key, memory, detail), Result("object", key, place(memory))
    (dtype, ndim), writeable = key, Var("writeable", BOOL)
    shape = [Var("extent", INDEX, ZERO, constant(LARGEST_EXTENT)) for _ in range(ndim)]
    strides = [Var("stride", INDEX) for _ in range(ndim)]
    layout = None if detail is None else "F" if detail and detail[0] else "C"
    result = Result(what, (*key, layout), place(memory, writeable, *shape, *strides))
    known = strides if detail is None else dense_strides(dtype.itemsize, shape, detail)
    buffer = array_buffer(dtype, memory, ZERO, shape, known)
    return Array.of(dtype, buffer, detail or range(ndim), TRUE, writeable), result


def split(value: Value, wanted: Callable[[Value], bool]) -> tuple[Expr, Value]:
    """Return the condition under which a value is not `wanted`, and what it is otherwise."""
    alternatives = alternatives_of(value)
    rest = [pair for pair in alternatives if wanted(pair[1])]
    unwanted = any_of(condition for condition, each in alternatives if not wanted(each))
    return unwanted if rest else TRUE, rest[0][1] if len(rest) == 1 else Mixed(rest)


def _with_keywords(function: Callable[..., Any], names: tuple[str, ...], *values: Any) -> Any:
    return function(*values[: -len(names)], **dict(zip(names, values[-len(names) :], strict=True)))


def with_keywords(function: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    """Return a function whose last arguments are passed on as keywords."""
    return functools.partial(_with_keywords, function, tuple(names)) if names else function


def built_in(target: Foreign, *operands: Expr, type: Type = INDEX) -> Var:
    current().emit(Call(current().at, target, operands, (result := Var("word", type),)))
    return result


def perform(target: Foreign, *operands: Expr) -> None:
    current().emit(Call(current().at, target, operands, ()))


class _Caught(tuple[int, BaseException]):
    """An exception, after the position of the first handled class that it belongs to."""


def _catching(function: Callable[..., Any], kinds: list[type[BaseException]], /, *arguments: Any, **named: Any) -> Any:
    try:
        return function(*arguments, **named)
    except CompileError:
        raise
    except tuple(kinds) as error:
        return _Caught((next(k for k, kind in enumerate(kinds) if isinstance(error, kind)), error))


def call(
    name: str,
    function: Callable[..., Any],
    arguments: Sequence[Value],
    forms: Forms | None,
    keywords: dict[str, Value] | None = None,
    *,
    safe: bool = False,
    repair: Any = None,
) -> Value:
    """Call `function` at run time. With no `forms` its result is dropped. If it is `safe`, it never raises."""
    builder, variables, exprs = current(), list[Var](), list[Expr]()
    kinds = [] if safe else [kind for catch in reversed(builder.catching) for kind in catch.kinds]
    if kinds:
        function = functools.partial(_catching, function, kinds)
        error = tuple_form((Form("number", int),), live_form(object, "exception"), kind=_Caught)
        forms = (*error, *(live_form(object) if forms is None else forms))
    keywords = keywords or {}
    boxing = describe((*arguments, *keywords.values()), exprs, passing=True)
    value: Value
    value, returns = (None, Result("ignored")) if forms is None else assemble(forms, variables)
    target = HostFunction(name, function, boxing, returns, repair=repair, keywords=tuple(keywords))
    builder.emit(Call(builder.at, target, tuple(exprs), tuple(variables)))
    if kinds:
        caught: Value
        raised, caught = (TRUE, value) if isinstance(value, _Caught) else value.alternatives[0]
        for position, kind in enumerate(kinds):
            builder.require(~(raised & caught[0].expr.equals(position)), Failure(kind, ()), error=caught[1])
        value = split(value, lambda each: each is not caught)[1]
    if isinstance(value, Mixed) and not value.alternatives:
        builder.refuse_unless(FALSE, f"`{name}` was expected to raise an error", "call it through `hotloop.callback`")
    return value
