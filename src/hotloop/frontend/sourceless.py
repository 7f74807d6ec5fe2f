"""Functions whose source cannot be found. Their own code runs, on stand-ins that record what it does."""

import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, GeneratorType
from typing import Any, NoReturn

from hotloop.errors import CompileError, Location
from hotloop.frontend import iteration, operators
from hotloop.frontend.builder import NeedsUnrolling, Raises, current
from hotloop.frontend.functions import Loaded
from hotloop.frontend.lessons import Restart
from hotloop.frontend.objects import instances
from hotloop.frontend.source import nested_codes
from hotloop.frontend.values import (
    UNBOUND,
    Dict,
    List,
    Native,
    Staged,
    Value,
    alternatives_of,
    as_index,
    as_scalar,
    is_number,
    is_static,
    narrow,
    python_type,
    static,
)

_WAY_OUT = "define the function in a file or a notebook cell, and import the file again after editing it"


def _refuse(what: str) -> NoReturn:
    problem = f"the source of this function cannot be found or has changed since it was loaded, and {what} needs it"
    raise CompileError(problem, _WAY_OUT, current().at)


@dataclass
class _Run:
    """One call of such a function."""

    at: Location | None
    proxies: dict[int, Any]
    decisions: int = 0

    def wrap(self, value: Value) -> Any:
        if type(value) is tuple:
            return tuple(map(self.wrap, value))
        # The code may test these with `is`, which no stand-in can answer.
        if python_type(value) is bool and current().known(as_scalar(value).expr) is not None:
            return static(value, "a flag")
        if any(isinstance(value, Staged) and python_type(x) in (bool, type(None)) for _, x in alternatives_of(value)):
            _refuse("a truth value that depends on the data")
        is_plain = isinstance(value, str | bytes | None) or (is_number(value) and is_static(value))
        if is_plain or (isinstance(value, type) and issubclass(value, BaseException)):
            return value
        return self.proxies.setdefault(id(value), _Proxy(self, value))

    def unwrap(self, thing: Any) -> Value:
        """The code's own lists and dicts have no site, so a function that would change the copy is refused."""
        if type(thing) is _Proxy:
            return _value_of(thing)
        if type(thing) in (list, GeneratorType):
            return List(map(self.unwrap, thing)).born()
        if type(thing) is dict:
            return Dict({self.unwrap(key): self.unwrap(item) for key, item in thing.items()}).born()
        if type(thing) is FunctionType:
            return Native(lambda *arguments, **keywords: self.apply(thing, arguments, keywords))
        if type(thing) is set:
            _refuse("a set")
        if type(thing) is slice:
            return slice(*map(self.unwrap, (thing.start, thing.stop, thing.step)))
        return tuple(map(self.unwrap, thing)) if type(thing) is tuple else thing

    def apply(self, function: Callable[..., Any], arguments: Any, keywords: dict[str, Value]) -> Value:
        try:
            return narrow(
                self.unwrap(function(*map(self.wrap, arguments), **{k: self.wrap(v) for k, v in keywords.items()}))
            )
        except NeedsUnrolling as error:
            raise CompileError(
                f"{error.problem}, since this function's source cannot be found", _WAY_OUT, error.at
            ) from None
        except (CompileError, Raises, Restart, RecursionError):
            raise
        except Exception as error:
            # These two may be Python's complaints about a stand-in.
            if isinstance(error, TypeError | AttributeError) or not is_static(self.unwrap(error.args)):
                _refuse(f"this ({type(error).__name__})")
            current().fail(error)


def _value_of(proxy: Any) -> Value:
    return object.__getattribute__(proxy, "value")


def _method(action: Callable[..., Value], *, wraps: bool = True) -> Callable[..., Any]:
    def method(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        run, frame = object.__getattribute__(self, "run"), sys._getframe(1)
        current().at = Location(frame.f_code.co_filename, frame.f_lineno, 0, run.at)
        values = {name: run.unwrap(each) for name, each in keywords.items()}
        result = action(_value_of(self), *map(run.unwrap, arguments), **values)
        return run.wrap(narrow(result)) if wraps else result

    return method


def _text(function: Callable[..., str]) -> Callable[..., Any]:
    return _method(lambda *values: function(*values) if is_static(values) else _refuse("formatting a value"))


class _Proxy:
    __slots__ = ("run", "value")
    __array_ufunc__ = None

    def __init__(self, run: _Run, value: Value) -> None:
        object.__setattr__(self, "run", run)
        object.__setattr__(self, "value", value)

    __call__ = _method(
        lambda function, /, *arguments, **keywords: current().caller.call(function, [*arguments], keywords)
    )
    __getattribute__ = _method(lambda owner, name: current().caller.attribute(owner, name))
    __setattr__ = _method(instances.assign)
    __index__ = _method(lambda value: current().fix(as_index(value), "this index"))
    __hash__ = _method(lambda value: hash(value) if is_static(value) else _refuse("a key that is computed"))
    __str__, __repr__, __format__ = _text(str), _text(repr), _text(format)

    def __iter__(self) -> Iterator[Any]:
        run: _Run = object.__getattribute__(self, "run")
        series = iteration.series_of(_value_of(self))
        return (run.wrap(series.item(position)) for position in iteration.positions(series))

    def __bool__(self) -> bool:
        run: _Run = object.__getattribute__(self, "run")
        condition = current().settle(operators.truth(_value_of(self)))
        run.decisions += 1
        if not condition.is_constant or run.decisions > iteration.MOST_UNROLLED:
            _refuse("a branch or loop that depends on the data")
        return bool(condition.value)


def _define_operators() -> None:
    subscripts = operator.getitem, operator.setitem, operator.delitem, operator.contains
    for function in (*operators.UFUNCS, operator.matmul, *subscripts):
        name = function.__name__.rstrip("_")
        setattr(_Proxy, f"__{name}__", _method(lambda *values, f=function: operators.operate(f, *values)))
        if function in operators.IN_PLACE:
            setattr(_Proxy, f"__r{name}__", _method(lambda b, a, f=function: operators.operate(f, a, b)))
            setattr(_Proxy, f"__i{name}__", _method(lambda a, b, f=function: operators.operate_in_place(f, a, b)))


_define_operators()


class _Globals(dict[str, Any]):
    def __init__(self, run: _Run, home: Loaded) -> None:
        def load(name: str, _: Any, __: Any, names: Any, level: int) -> Any:
            return run.wrap(current().caller.imported(home, name, names or (), level))

        super().__init__(__builtins__={"__import__": load})
        self.run, self.home = run, home

    def __missing__(self, name: str) -> Any:
        return self.run.wrap(current().inputs.read_global(self.home.namespace, name))


def call(home: Loaded, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    builder, code = current(), home.code
    run = _Run(builder.at if builder.at[:2] != (code.co_filename, code.co_firstlineno) else None, {})
    outer, builder.at = builder.at, Location(code.co_filename, code.co_firstlineno, 0, run.at)
    try:
        if any(map(_has_handlers, nested_codes(code))):
            _refuse("`try` or `with`")
        namespace, values = _Globals(run, home), [run.wrap(home.lookup(name)) for name in code.co_freevars]
        cells = tuple(map(CellType, values))
        defaults = {name: home.default(name) for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
        given = {name: run.wrap(value) for name, value in defaults.items() if value is not UNBOUND}
        positional = tuple(given[name] for name in code.co_varnames[: code.co_argcount] if name in given)
        function = FunctionType(code, namespace, None, positional, cells)
        function.__kwdefaults__ = given
        result = run.apply(function, arguments, keywords)
        if len(namespace) > 1 or any(cell.cell_contents is not old for cell, old in zip(cells, values, strict=True)):
            _refuse("`global` or `nonlocal`")
        return result
    finally:
        builder.at = outer


def _has_handlers(code: CodeType) -> bool:
    """A handler would not see the errors that come at run time. Generator expressions have hidden ones."""
    return bool(code.co_exceptiontable) and code.co_name != "<genexpr>"
