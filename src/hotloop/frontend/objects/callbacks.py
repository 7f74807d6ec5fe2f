"""The user's functions when Python runs them: through `hotloop.callback`, or when a library calls them back."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hotloop.errors import CompileError, Location
from hotloop.frontend.builder import Raises, current, refuse
from hotloop.frontend.functions import Function
from hotloop.frontend.lessons import Level
from hotloop.frontend.numpy import stages
from hotloop.frontend.objects import hosts
from hotloop.frontend.objects.examples import Sampler, is_users_function
from hotloop.frontend.objects.forms import (
    ITEM,
    Form,
    Forms,
    Live,
    forms_of,
    held,
    is_from_library,
    learn,
    number_form,
    survey,
    tuple_form,
)
from hotloop.frontend.results import recipe_of
from hotloop.frontend.values import (
    Array,
    List,
    Mixed,
    Mutable,
    Outside,
    Scalar,
    Value,
    is_number,
    python_type,
    type_name,
)
from hotloop.ir.expr import constant
from hotloop.ir.interface import ObjectInput, Source
from hotloop.ir.program import Block, Call, HostFunction, Loop, Statement, Store, memory_of, walk


def _inside(value: Value) -> list[Value]:
    """Return a value and all that its real object would be made of."""
    if isinstance(value, Mixed):
        return [each for _, alternative in value.alternatives for each in _inside(alternative)]
    recipe = None if isinstance(value, Scalar | Array | Live | Outside) else recipe_of(value)
    return [value, *(each for part in (recipe[1] if recipe else ()) for each in _inside(part))]


def _share(values: tuple[Value, ...]) -> None:
    """Python may change these, so it needs the objects themselves."""
    for each in _inside(values):
        if isinstance(each, Mutable):
            current().lessons.require(each.sites, Level.LIVE)
        if (
            isinstance(each, Outside)
            and not is_from_library(each.stands_for)
            and not hasattr(each.example, "__wrapped__")
        ):
            current().lessons.require((each.source,), Level.LIVE)
        if isinstance(each, Live):
            current().inputs.changed_kinds.add(each.stands_for)


def share_if_called_back(values: tuple[Value, ...]) -> None:
    if any(isinstance(each, List) and any(isinstance(x, Function) for x in each) for each in values):
        # No real list can hold a function that is defined inside. So `np.piecewise` gets copies of its lists.
        values = tuple(tuple(x) if isinstance(x, List) and not all(map(is_number, x)) else x for x in values)
    if any(map(is_users_function, _inside(values))):
        _share(values)


def callback(function: Value, result_like: Value, /, *arguments: Value) -> Value:
    _share((function, *arguments))
    forms = _forms_like(result_like)
    run = functools.partial(_called, forms, current().at)
    return call_watched("callback", run, [function, *arguments], None if result_like is None else forms, {})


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

    layouts = [(each, each.shape, each.dtype) for each in arguments if isinstance(each, np.ndarray)]
    result = function(*arguments)
    if any((each.shape, each.dtype) != (shape, dtype) for each, shape, dtype in layouts):
        raise CompileError("the callback has changed an array's shape or dtype", "let it return a view instead", at)
    return converted(result, forms[0])


def call_watched(
    name: str,
    run: Callable[..., Any],
    arguments: Sequence[Value],
    forms: Forms | None,
    keywords: dict[str, Value],
    repair: Any = None,
) -> Value:
    """Call Python. A function of the user's must not rebind what the kernel read when it started."""
    builder = current()
    if name != "callback" and not any(map(is_users_function, _inside((*arguments, *keywords.values())))):
        return hosts.call(name, run, arguments, forms, keywords, repair=repair)
    if builder.lessons.watched is None:
        builder.lessons.watched = {}
    sources = {source: spread for source, spread in builder.lessons.watched.items() if source.parent or spread}
    roots = list(dict.fromkeys(root for each in sources if (root := each.root).step == "argument"))
    owners = tuple(Live(object, builder.inputs.reference(root), None) for root in roots)
    watching = functools.partial(_watching, run, sources, roots, builder.at)
    return hosts.call(name, watching, [owners, *arguments], forms, keywords, repair=repair)


def _state(source: Source, roots: dict[Source, Any], spread: bool) -> tuple[Any, list[int]]:
    try:
        thing = source.follow(roots)
    except (AttributeError, LookupError, TypeError, ValueError):
        return None, []
    return thing, list(map(id, thing)) if spread else []


def _watching(
    run: Callable[..., Any],
    sources: dict[Source, bool],
    roots: list[Source],
    at: Location,
    owners: Any,
    /,
    *arguments: Any,
    **keywords: Any,
) -> Any:
    objects = dict(zip(roots, owners, strict=True))
    before = [_state(source, objects, spread) for source, spread in sources.items()]
    result = run(*arguments, **keywords)
    for (source, spread), (old, contents) in zip(sources.items(), before, strict=True):
        new, changed = _state(source, objects, spread)
        # Each reading of an attribute may give a new method or number.
        if changed != contents or not (new is old or ((callable(new) or is_number(new)) and new == old)):
            problem = f"Python code that is called here has changed `{source.key}`, which the compiled code also reads"
            raise CompileError(problem, "keep the value in an array, or return it from the call", at)
    return result


def stand_in(value: Value, real: Callable[..., Any], sampler: Sampler) -> Callable[..., Any]:
    """Return what a library calls in a trial: the real function if that is harmless, else a maker of examples."""
    makers: dict[str, Callable[[], Any] | None] = {}

    @functools.wraps(real)
    def function(*arguments: Any, **keywords: Any) -> Any:
        given = (*arguments, *keywords.values())
        forms = survey(given, (current().at, "arguments"), sampler.site_of)
        shapes = [each.shape if isinstance(each, np.ndarray) else () for each in given]
        if (key := repr((forms, shapes, list(keywords)))) not in makers:
            values = map(_with_shape, hosts.assemble(forms, [])[0], shapes)
            makers[key] = _maker_unless_harmless(value, list(values), list(keywords), sampler)
        make = makers[key]
        return make() if make else real(*arguments, **keywords)

    return function


def _with_shape(value: Value, shape: tuple[int, ...]) -> Value:
    if not isinstance(value, Array):
        return value
    return value.view([axis._replace(extent=constant(extent)) for axis, extent in zip(value.axes, shape, strict=True)])


def _maker_unless_harmless(
    function: Value, values: list[Value], names: list[str], sampler: Sampler
) -> Callable[[], Any] | None:
    """A function must not run on made-up values if it has effects, or loops until some condition holds."""
    builder, count = current(), len(values) - len(names)
    with builder.nested() as statements:
        region = builder.region
        try:
            result = builder.caller.call(function, values[:count], dict(zip(names, values[count:], strict=True)))
        except Raises:
            result = None
    for changed in region.after.values():
        builder.lessons.require(changed.owner.sites, Level.LIVE)
    outside = {step.memory for step in builder.inputs.steps.values() if isinstance(step, ObjectInput)}

    def is_harmless(statement: Statement) -> bool:
        if isinstance(statement, Loop):
            return not statement.is_unbounded
        if isinstance(statement, Call):
            is_host = isinstance(statement.target, HostFunction)
            acts = statement.target.name.startswith(("assign", "callback"))
            return is_host and not acts and outside.isdisjoint(statement.arguments)
        return not isinstance(statement, Store) or getattr(memory_of(statement.buffer), "role", "") == "fresh"

    maker = Sampler(sampler.fill, False, sampler.unknown)
    return None if all(map(is_harmless, walk(Block(tuple(statements))))) else lambda: maker.of(result)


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
    return call_watched("callback", operator.call, [function, *arguments], held(site, ITEM), keywords)
