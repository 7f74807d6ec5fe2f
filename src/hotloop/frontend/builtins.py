"""Python's built-in functions, and the few of the standard library that work on iterables."""

import copy
import functools
import itertools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.frontend import control, iteration, numbers, sums
from hotloop.frontend.builder import Region, current, refuse
from hotloop.frontend.control import branch, distribute
from hotloop.frontend.iteration import Iterable, Series, Step, Stream, items_of, iterable_of, run_over, series_of
from hotloop.frontend.joins import in_one_type
from hotloop.frontend.numpy import selecting, table
from hotloop.frontend.objects import containers, hosts, instances, library, protocols, text
from hotloop.frontend.objects.forms import BOOLEAN, NOTHING, TEXT, Live, live_form
from hotloop.frontend.operators import either, operate, run_static, truth
from hotloop.frontend.values import (
    Array,
    Native,
    Object,
    Outside,
    Scalar,
    Value,
    as_index,
    as_scalar,
    is_number,
    is_static,
    narrow,
    number,
    python_type,
    static,
    type_name,
)
from hotloop.ir import ops
from hotloop.ir.expr import FALSE, TRUE, UNBOUNDED, ZERO, Expr, cast
from hotloop.ir.types import FLOAT64

Definition = Callable[..., Value]
_NOT_GIVEN: Any = object()


def is_iterator(value: Value) -> bool:
    return isinstance(value, Series | Stream)


def _call(function: Value, *arguments: Value) -> Value:
    return narrow(current().caller.call(function, list(arguments), {}))


def _of_values(function: Callable[..., Any], definition: Definition) -> Definition:
    """Objects go to their special methods. What `definition` refuses is left to Python."""

    def plain(*arguments: Value, **keywords: Value) -> Value:
        if any(isinstance(each, Object) or instances.is_users(each) for each in arguments[:1]) and not keywords:
            return protocols.operate(function, *arguments)
        return library.unless_refused(lambda: definition(*arguments, **keywords), function, arguments, keywords)

    return lambda *arguments, **keywords: distribute(functools.partial(plain, **keywords), *arguments)


def _length(value: Value, /) -> Value:
    if isinstance(value, Array) and value.ndim:
        return number(int, value.shape[0])
    return number(int, value.array.size) if isinstance(value, selecting.Flat) else run_static(len, value)


def _one_number(value: Value) -> Scalar:
    if isinstance(value, Array) and not value.ndim:
        return Scalar(value.dtype.type, value.read(()))
    if not is_number(value):
        refuse(f"a {type_name(value)} cannot be converted to a Python number", "convert one of its elements")
    return as_scalar(value)


def _int(value: Value, base: Value = None) -> Value:
    return numbers.rounding(ops.ROUNDED)(_one_number(value if base is None else None))


def _complex(real: Value = 0, imag: Value = None) -> Value:
    parts = [cast(part, FLOAT64) for each in (real, imag) if each is not None for part in _one_number(each).parts]
    if len(parts) > 2:
        refuse("`complex` of a complex number and a second argument is not supported", "write `a + 1j * b`")
    return number(complex, parts[0], parts[1] if len(parts) == 2 else parts[0].like(0))


def _round(number: Value, ndigits: Value = None) -> Value:
    if not is_number(number) or (ndigits is not None and as_scalar(number).is_python):
        refuse(f"`round` of this {type_name(number)} is not supported", "use `np.round`")
    return numbers.rounding(ops.RINT)(number) if ndigits is None else table.FUNCTIONS[np.round](number, ndigits)


def _power(base: Value, exp: Value, mod: Value = None) -> Value:
    if mod is not None:
        refuse("`pow` with a modulus is not supported for these types", "use `%`")
    return operate(operator.pow, base, exp)


def _fold(source: Iterable, function: Definition, empty: Callable[[], Value]) -> Value:
    """Combine the items from the first one on. Without any, give what `empty` does."""
    if isinstance(source, Series):
        rest = Series(source.count - 1, lambda k: source.item(k + 1), range, source.static_only)
        return branch(
            source.count > 0,
            lambda: run_over(
                rest, narrow(source.item(ZERO)), lambda item, total: (function(total, narrow(item)), TRUE)
            ),
            empty,
        )

    def step(item: Value, total: Value) -> tuple[Value, Expr]:
        def onto(each: Value) -> Value:
            return narrow(item) if each is _NOT_GIVEN else function(each, narrow(item))

        return onto(total) if in_one_type(total) else distribute(onto, total), TRUE

    return distribute(lambda each: empty() if each is _NOT_GIVEN else each, run_over(source, _NOT_GIVEN, step))


def _extreme(beats: Callable[..., Any]) -> Definition:
    def function(*arguments: Value, key: Value = None, default: Value = _NOT_GIVEN) -> Value:
        def better(best: Value, item: Value) -> Value:
            if key is not None:
                return either(operate(beats, item[1], best[1]), lambda: item, lambda: best)
            return pick(item, best) if in_one_type(item, best) else distribute(pick, item, best)

        def pick(item: Value, best: Value) -> Value:
            return either(operate(beats, item, best), lambda: item, lambda: best)

        def empty() -> Value:
            if default is _NOT_GIVEN:
                current().fail(ValueError("the iterable argument is empty"))
            return default if key is None else (default, None)

        source = iterable_of(arguments[0] if len(arguments) == 1 else arguments)
        if key is None:
            return _fold(source, better, empty)
        return _fold(iteration.lazily(lambda item: (item, _call(key, item)), source), better, empty)[0]

    return function


def _reduce(function: Value, iterable: Value, /, initial: Value = _NOT_GIVEN) -> Value:
    if initial is not _NOT_GIVEN:
        return run_over(iterable_of(iterable), initial, lambda item, total: (_call(function, total, item), TRUE))
    error = TypeError("reduce() of empty iterable with no initial value")
    return _fold(iterable_of(iterable), functools.partial(_call, function), lambda: current().fail(error))


def _quantifier(decisive: bool) -> Definition:
    def step(item: Value, _: Value) -> tuple[Value, Expr]:
        holds = truth(item)
        return number(bool, holds), ~holds if decisive else holds

    return lambda iterable: run_over(iterable_of(iterable), not decisive, step)


def _next(iterator: Value, default: Value = _NOT_GIVEN, /) -> Value:
    if not is_iterator(iterator):
        refuse(f"`next` of a {type_name(iterator)} is not supported", "use a `for` loop")
    found = run_over(iterable_of(iterator), default, lambda item, _: (narrow(item), FALSE))
    error = RuntimeError("generator raised StopIteration") if current().caller.generating else StopIteration()
    return distribute(lambda each: current().fail(error) if each is _NOT_GIVEN else each, found)


def _tuple(iterable: Value = (), /) -> Value:
    if type(iterable) is tuple:
        return iterable
    source = iterable_of(iterable)
    source.region = current().region
    if isinstance(source, Stream):
        items = containers.collect(source)
        return tuple(items) if isinstance(items, list) else containers.filled(tuple, items)
    count = current().known(source.count)
    is_spread = count is not None and (count <= iteration.SHORT or source.static_only)
    return tuple(map(narrow, items_of(source))) if is_spread else containers.filled(tuple, source)


def transposed(rows: Series, strict: Value = False) -> Series:
    """Do `zip(*rows)`, for any number of rows."""

    def each_row(function: Definition) -> Iterable:
        return iteration.iterator(rows.count, lambda k: function(rows.item(k)), map, rows)

    shortest, longest = (as_index(FUNCTIONS[extreme](each_row(FUNCTIONS[len]), default=0)) for extreme in (min, max))
    current().check(shortest.equals(longest) | ~truth(strict), ValueError, "zip() got items of different lengths")
    return iteration.iterator(
        shortest, lambda k: _tuple(each_row(lambda row: operate(operator.getitem, row, number(int, k)))), zip
    )


def _map(function: Value, *iterables: Value, strict: Value = False) -> Iterable:
    source = iterable_of(iterables[0] if len(iterables) == 1 else iteration.make_zip(*iterables, strict=strict))
    return iteration.lazily(lambda item: _call(function, *([item] if len(iterables) == 1 else item)), source, map)


def _filter(function: Value, iterable: Value, /) -> Stream:
    source = iterable_of(iterable)

    def visit(step: Step, item: Value, state: Value) -> tuple[Value, Expr]:
        wanted = truth(item if function is None else _call(function, item))
        return iteration.step_if(wanted, lambda: step(item, state), state, TRUE)

    return iteration.stream(lambda state, step: run_over(source, state, functools.partial(visit, step)), filter, source)


def _nested(choices: Callable[[tuple[Value, ...]], Iterable | None], finish: Definition, kind: type) -> Stream:
    """Return a stream over nested loops. `choices` gives the next loop from the items so far, or None at the end."""

    def visit(chosen: tuple[Value, ...], state: Value, step: Step) -> tuple[Value, Expr]:
        source = choices(chosen)
        if source is None:
            return step(finish(chosen), state)
        return iteration.run_nested(source, state, lambda item, each: visit((*chosen, item), each, step))

    return iteration.stream(lambda state, step: visit((), state, step)[0], kind)


def _snapshot(iterable: Value) -> Series:
    """Take the items now. Rows of an array are views either way."""
    is_fixed = isinstance(iterable, tuple | iteration.Range) or (isinstance(iterable, Array) and iterable.ndim > 1)
    if isinstance(iterable, Array) and not is_fixed:
        return series_of(_call(np.copy, iterable))
    items = iterable if is_fixed else containers.collect(iterable)
    return series_of(tuple(items) if isinstance(items, list) else items)


def _product(*iterables: Value, repeat: Value = 1) -> Stream:
    parts = list(map(_snapshot, iterables)) * static(repeat, "`repeat`")
    return _nested(lambda chosen: parts[len(chosen)] if len(chosen) < len(parts) else None, tuple, itertools.product)


def _combinations(iterable: Value, r: Value) -> Stream:
    source, length = _snapshot(iterable), static(r, "the length of the combinations")

    def choices(chosen: tuple[Value, ...]) -> Iterable | None:
        first = as_index(chosen[-1]) + 1 if chosen else ZERO
        rest = Series(source.count - first, lambda k: number(int, first + k), range, source.static_only)
        return rest if len(chosen) < length else None

    return _nested(choices, lambda chosen: tuple(source.item(as_index(k)) for k in chosen), itertools.combinations)


def _chain(*iterables: Value) -> Stream:
    parts = tuple(map(iterable_of, iterables))
    return _nested(
        lambda chosen: (iteration.unrolled(parts), *chosen[:1], None)[len(chosen)], lambda x: x[1], itertools.chain
    )


def _count(start: Value = 0, step: Value = 1) -> Stream:
    def drive(state: Value, visit: Step) -> Value:
        def body(_: Expr, pair: tuple[Value, Value]) -> tuple[Value, Expr]:
            following, proceed = visit(pair[1], pair[0])
            return (following, narrow(operate(operator.add, pair[1], step))), proceed

        return control.loop(UNBOUNDED, (state, start), body)[0]

    return iteration.stream(drive, itertools.count, lazy=True)


def _with_memory(iterable: Value, start: Value, react: Definition, kind: type) -> Stream:
    """Return a stream in which `react(last, item)` gives what to remember, and what to pass on, if anything."""
    source = iterable_of(iterable)

    def drive(state: Value, step: Step) -> Value:
        def visit(item: Value, pair: tuple[Value, Value]) -> tuple[Value, Expr]:
            def one(last: Value) -> tuple[Value, Expr]:
                kept, emitted = react(last, narrow(item))
                following, proceed = (pair[0], TRUE) if emitted is _NOT_GIVEN else step(emitted, pair[0])
                return (following, kept), proceed

            return distribute(one, pair[1])  # type: ignore[no-any-return]

        return run_over(source, (state, start), visit)[0]

    return iteration.stream(drive, kind, source)


def _pairwise(iterable: Value, /) -> Stream:
    def react(last: Value, item: Value) -> tuple[Value, Value]:
        return item, _NOT_GIVEN if last is _NOT_GIVEN else (last, item)

    return _with_memory(iterable, _NOT_GIVEN, react, itertools.pairwise)


def _running(iterable: Value, func: Value = None) -> Stream:
    def react(last: Value, item: Value) -> tuple[Value, Value]:
        total = item if last is _NOT_GIVEN else _call(operator.add if func is None else func, last, item)
        return total, total

    return _with_memory(iterable, _NOT_GIVEN, react, itertools.accumulate)


def _first_items(iterable: Value, stop: Value, /) -> Stream:
    source, count = iterable_of(iterable), UNBOUNDED if stop is None else as_index(stop)
    current().check(count >= 0, ValueError, "Stop argument for islice() must be an integer from 0 on")

    def visit(position: Expr, item: Value, state: Value, step: Step) -> tuple[Value, Expr]:
        following, proceed = step(item, state)
        return following, proceed & (position + 1 < count)

    limited = iteration.numbered(source, visit, itertools.islice)
    return iteration.stream(
        lambda state, step: branch(count > 0, lambda: limited.drive(state, step), lambda: state), itertools.islice
    )


def _ndindex(*shape: Value) -> Stream:
    return _product(*map(iteration.make_range, shape[0] if shape and isinstance(shape[0], tuple) else shape))


def _ndenumerate(arr: Value) -> Iterable:
    array = _call(np.asarray, arr)
    return iteration.lazily(
        lambda index: (index, array[index]), _ndindex(table.FUNCTIONS[np.shape](array)), np.ndenumerate
    )


def _iter(iterable: Value, /) -> Iterable:
    return iteration.lazily(lambda item: item, iterable_of(iterable))


def _print(*values: Value, **keywords: Value) -> None:
    hosts.call("print", print, values, NOTHING, keywords)


def _rendered(function: Callable[..., str]) -> Definition:
    return lambda *arguments: hosts.call(function.__name__, function, arguments, TEXT)


def _about_type(function: Callable[..., Any], definition: Definition) -> Definition:
    def plain(value: Value, *rest: Value) -> Value:
        if protocols.is_unknown(value):
            return hosts.call(
                function.__name__, function, [value, *rest], live_form(object) if function is type else BOOLEAN
            )
        return definition(value, *rest)

    return lambda value, *rest: distribute(plain, value, *rest)


def _has_attribute(owner: Value, name: Value) -> Value:
    name, inputs = static(name, "an attribute's name"), current().inputs
    if isinstance(owner, Outside) or (
        is_static(owner) and not isinstance(owner, tuple | list | dict) and not is_number(owner)
    ):
        return inputs.has_attribute(
            *((owner.example, owner.source) if isinstance(owner, Outside) else (owner, inputs.constant(owner))), name
        )
    if hasattr(python_type(owner), name) or name in getattr(owner, "attributes", ()):
        return True
    return hosts.call("hasattr", hasattr, [owner, name], BOOLEAN) if hasattr(owner, "site") else False


def _get_attribute(owner: Value, name: Value, default: Value = _NOT_GIVEN, /) -> Value:
    name = static(name, "an attribute's name")
    present = True if default is _NOT_GIVEN else distribute(_has_attribute, owner, name)
    return either(present, lambda: current().caller.attribute(owner, name), lambda: default)


def _copy(value: Value, each: Definition = lambda item: item, real: Callable[..., Any] = copy.copy) -> Value:
    """`each` gives what the copy has in the place of an item."""
    kind = python_type(value)
    if isinstance(value, Array):
        return _call(np.copy, value)
    if isinstance(value, tuple):
        return tuple.__new__(kind, map(each, value))
    if kind in (list, tuple):
        return _call(kind, iteration.lazily(each, iterable_of(value)))
    if kind is dict:
        pairs = iterable_of(containers.invoke(value, "items"))
        return containers.make_dict(iteration.lazily(lambda pair: (pair[0], each(pair[1])), pairs))
    if instances.is_users(value) and isinstance(value, Object):
        refuse(f"copying a {kind.__name__} is not supported", "use `dataclasses.replace`, or call the class")
    return library.call(real, [value]) if isinstance(value, Object) else value


def _deep_copy(value: Value) -> Value:
    """What occurs twice is copied once."""
    copies: dict[int, tuple[Value, Value, Region]] = {}

    def one(item: Value) -> Value:
        if id(item) not in copies or not copies[id(item)][2].home.is_open:
            # Only Python knows which of a real object's items are one.
            made = library.call(copy.deepcopy, [item]) if isinstance(item, Live) else _copy(item, each, copy.deepcopy)
            copies[id(item)] = item, made, current().region
        return copies[id(item)][1]

    each = functools.partial(distribute, one)
    return each(value)


_ON_VALUES: dict[Any, Definition] = {
    len: _length,
    abs: lambda x: operate(operator.abs, x),
    pow: _power,
    divmod: lambda a, b: (narrow(operate(operator.floordiv, a, b)), operate(operator.mod, a, b)),
    int: _int,
    float: lambda x: number(float, numbers.as_float(_one_number(x))),
    complex: _complex,
    round: _round,
    chr: text.make_character,
    ord: functools.partial(run_static, ord),
}
FUNCTIONS: dict[Any, Definition] = {
    **{function: _of_values(function, definition) for function, definition in _ON_VALUES.items()},
    **{function: _rendered(function) for function in (str, repr, format)},
    range: iteration.make_range,
    enumerate: iteration.make_enumerate,
    zip: iteration.make_zip,
    reversed: iteration.make_reversed,
    map: _map,
    filter: _filter,
    iter: _iter,
    next: _next,
    bool: lambda x: number(bool, truth(x)),
    min: _extreme(operator.lt),
    max: _extreme(operator.gt),
    sum: sums.total_of,
    any: _quantifier(True),
    all: _quantifier(False),
    tuple: _tuple,
    slice: lambda *parts: slice(*parts),
    print: _print,
    getattr: _get_attribute,
    setattr: lambda owner, name, value: instances.assign(owner, static(name, "an attribute's name"), value),
    hasattr: _about_type(hasattr, _has_attribute),
    type: _about_type(type, python_type),
    isinstance: _about_type(isinstance, lambda value, kinds: run_static(issubclass, python_type(value), kinds)),
    callable: _about_type(callable, lambda value: any("__call__" in vars(x) for x in python_type(value).__mro__)),
    object.__setattr__: lambda owner, name, value: instances.put(owner, static(name, "an attribute's name"), value),
    copy.copy: lambda value: distribute(_copy, value),
    copy.deepcopy: _deep_copy,
    functools.reduce: _reduce,
    itertools.accumulate: _running,
    itertools.chain: _chain,
    itertools.islice: _first_items,
    itertools.combinations: _combinations,
    itertools.count: _count,
    itertools.pairwise: _pairwise,
    itertools.product: _product,
    operator.itemgetter: lambda key: Native(lambda owner: operate(operator.getitem, owner, key)),
    operator.truth: lambda x: number(bool, truth(x)),
    operator.not_: lambda x: number(bool, ~truth(x)),
    sys.exit: lambda *status: current().caller.throw(_call(SystemExit, *status)),
    np.isscalar: _about_type(np.isscalar, lambda value: is_number(value) or python_type(value) in (str, bytes)),
    np.ndenumerate: _ndenumerate,
    np.ndindex: _ndindex,
}
