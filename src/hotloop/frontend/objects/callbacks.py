"""The user's functions when Python runs them: through `hotloop.callback`, or when a library calls them back."""

import functools
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from hotloop.errors import CompileError, Location
from hotloop.frontend.builder import Raises, current, refuse
from hotloop.frontend.lessons import Level
from hotloop.frontend.numpy import stages
from hotloop.frontend.objects import hosts
from hotloop.frontend.objects.examples import Sampler
from hotloop.frontend.objects.forms import (
    ITEM,
    Form,
    Forms,
    Live,
    forms_of,
    held,
    learn,
    number_form,
    survey,
    tuple_form,
)
from hotloop.frontend.results import recipe_of
from hotloop.frontend.values import Array, Mixed, Mutable, Outside, Scalar, Value, is_number, python_type, type_name
from hotloop.ir.interface import ObjectInput, Source
from hotloop.ir.program import Block, Call, HostFunction, Store, memory_of, walk


def _inside(value: Value) -> list[Value]:
    """Return a value and all that its real object would be made of."""
    if isinstance(value, Mixed):
        return [each for _, alternative in value.alternatives for each in _inside(alternative)]
    recipe = None if isinstance(value, Scalar | Array | Live | Outside) else recipe_of(value)
    return [value, *(each for part in (recipe[1] if recipe else ()) for each in _inside(part))]


def _is_users_function(value: Value) -> bool:
    return python_type(value) is FunctionType and not isinstance(value, FunctionType)


def _share(values: tuple[Value, ...]) -> None:
    """Python may change these, so it needs the objects themselves."""
    for each in _inside(values):
        if isinstance(each, Mutable):
            current().lessons.require(each.sites, Level.LIVE)
        if isinstance(each, Live):
            current().inputs.changed_kinds.add(each.stands_for)


def callback(function: Value, result_like: Value, /, *arguments: Value) -> Value:
    _share((function, *arguments))
    forms = _forms_like(result_like)
    run = functools.partial(_called, forms, current().at)
    return call_watched("callback", run, [function, *arguments], None if result_like is None else forms)


def _forms_like(example: Value) -> Forms:
    if isinstance(example, tuple):
        return tuple_form(*map(_forms_like, example))
    if isinstance(example, Array):
        return (Form("array", (stages.native(example.dtype), example.ndim), tuple(range(example.ndim))),)
    if example is not None and not is_number(example):
        refuse(f"a {type_name(example)} cannot be the example of a result", "give None, a number, an array or a tuple")
    return number_form(python_type(example)) if example is not None else forms_of(None)


def _called(forms: Forms, at: Location, function: Callable[..., Any], *arguments: Any) -> Any:
    def converted(thing: Any, form: Form) -> Any:
        if form.what == "constant":
            return None
        if form.what == "tuple" and isinstance(thing, tuple) and len(thing) == len(form.detail):
            return tuple(converted(each, forms[0]) for each, forms in zip(thing, form.detail, strict=True))
        dtype, ndim = (np.dtype(form.key), 0) if form.what == "number" else form.key
        if form.what == "tuple" or np.ndim(thing) != ndim or not np.can_cast(np.asarray(thing).dtype, dtype):
            problem = f"the callback gave a {type(thing).__name__} that is not like the example of its result"
            raise CompileError(problem, "give an example with the result's own dtype and dimensions", at)
        return form.key(thing) if form.what == "number" else np.array(thing, dtype, order="C")

    return converted(function(*arguments), forms[0])


def call_watched(name: str, run: Callable[..., Any], arguments: Sequence[Value], forms: Forms | None) -> Value:
    """Call Python. A function of the user's must not rebind what the kernel read when it started."""
    builder = current()
    if name != "callback" and not any(map(_is_users_function, _inside(tuple(arguments)))):
        return hosts.call(name, run, arguments, forms)
    if builder.lessons.watched is None:
        builder.lessons.watched = {}
    sources = {source: spread for source, spread in builder.lessons.watched.items() if source.parent or spread}
    roots = list(dict.fromkeys(root for each in sources if (root := _root(each)).step == "argument"))
    owners = tuple(Live(object, builder.inputs.reference(root), None) for root in roots)
    return hosts.call(name, functools.partial(_watching, run, sources, roots, builder.at), [owners, *arguments], forms)


def _root(source: Source) -> Source:
    return _root(source.parent) if source.parent else source


def _follow(source: Source, roots: dict[Source, Any]) -> Any:
    if not source.parent:
        return roots.get(source, source.key)
    owner = _follow(source.parent, roots)
    if source.step in ("key", "element"):
        return owner[source.key]
    names = {"attribute": source.key, "contents": "cell_contents"}
    return getattr(owner, names.get(source.step, f"__{source.step.lower()}__"))


def _state(source: Source, roots: dict[Source, Any], spread: bool) -> tuple[Any, list[int]]:
    try:
        thing = _follow(source, roots)
    except (AttributeError, LookupError, TypeError, ValueError):
        return None, []
    return thing, list(map(id, thing)) if spread else []


def _watching(
    run: Callable[..., Any],
    sources: dict[Source, bool],
    roots: list[Source],
    at: Location,
    owners: Any,
    *arguments: Any,
) -> Any:
    objects = dict(zip(roots, owners, strict=True))
    before = [_state(source, objects, spread) for source, spread in sources.items()]
    result = run(*arguments)
    for (source, spread), (old, contents) in zip(sources.items(), before, strict=True):
        new, changed = _state(source, objects, spread)
        # Each reading of an attribute may give a new method or number.
        if changed != contents or not (new is old or ((callable(new) or is_number(new)) and new == old)):
            problem = f"Python code that is called here has changed `{source.key}`, which the compiled code also reads"
            raise CompileError(problem, "keep the value in an array, or return it from the call", at)
    return result


def stand_in(value: Value, real: Callable[..., Any], sampler: Sampler) -> Callable[..., Any]:
    """Return what a library calls in a trial: the real function if it has no effects, else a maker of examples."""
    results: dict[str, Forms | None] = {}

    def function(*arguments: Any, **keywords: Any) -> Any:
        forms = survey((*arguments, *keywords.values()), (current().at, "arguments"))
        if (key := repr((forms, list(keywords)))) not in results:
            results[key] = _result_unless_pure(value, forms, list(keywords))
        found = results[key]
        return real(*arguments, **keywords) if found is None else sampler.of_forms(found)

    return function


def _result_unless_pure(function: Value, forms: Forms, names: list[str]) -> Forms | None:
    builder = current()
    with builder.nested() as statements:
        region, values = builder.region, hosts.assemble(forms, [])[0]
        keywords = dict(zip(names, values[len(values) - len(names) :], strict=True))
        try:
            result = forms_of(builder.caller.call(function, list(values[: len(values) - len(names)]), keywords))
        except Raises:
            result = ()
    for changed in region.after.values():
        builder.lessons.require(changed.owner.sites, Level.LIVE)
    outside = {step.memory for step in builder.inputs.steps.values() if isinstance(step, ObjectInput)}
    for each in walk(Block(tuple(statements))):
        if isinstance(each, Store) and getattr(memory_of(each.buffer), "role", "") != "fresh":
            return result
        if isinstance(each, Call) and (
            not isinstance(each.target, HostFunction)
            or each.target.name.startswith(("assign", "callback"))
            or not outside.isdisjoint(each.arguments)
        ):
            return result
    return None


def call_wrapper(function: Outside, wrapped: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    """Call a wrapper that must run itself, such as a cache. Tracing what it wraps gives the forms of its result."""
    builder, site = current(), (id(function.example), "wrapped")
    if site not in builder.tracing_wrapped:
        builder.tracing_wrapped.add(site)
        try:
            with builder.nested():
                learn(site, ITEM, forms_of(builder.caller.call(wrapped, arguments, keywords)))
        except Raises:
            pass
        finally:
            builder.tracing_wrapped.discard(site)
    _share((*arguments, *keywords.values()))
    run = hosts.with_keywords(operator.call, list(keywords))
    return call_watched("callback", run, [function, *arguments, *keywords.values()], held(site, ITEM))
