"""Finding a call's code without tracing it, which would be most of a warm start.

A variant's guards already say which calls it may take, by the identity of the objects that the
front end read. A *recipe* finds those objects' counterparts in another process, and accepts only
those that are certain to mean the same: equal code objects, and the same members of Python's and
NumPy's own modules. The entry then runs its guards. A call that involves any other object, such as
one of the user's classes, has no recipe on disk and is traced.

Within a process a class does stand for itself. A Dask worker unpickles a new kernel for each task, with new
functions but the same classes, so a recipe that keeps classes saves it all but the first trace.
"""

from __future__ import annotations

import builtins
import enum
import functools
import json
import marshal
import sys
from collections.abc import Sequence
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hotloop.cache import Cache, keys
from hotloop.errors import Location
from hotloop.ir import serialize
from hotloop.ir.interface import Guard, ObjectInput, Source
from hotloop.ir.serialize import Table
from hotloop.options import Options
from hotloop.runtime.methods import BoundKernel

if TYPE_CHECKING:
    from hotloop.runtime.traced import Traced

MOST_RECIPES = 16
_PYTHONS = ("builtins", "math", "cmath", "_operator")
_OURS = ("hotloop.derivatives", "hotloop.ufuncs.plain")
_INDEX_TRICKS = ("s_", "index_exp", "mgrid", "ogrid", "r_", "c_")
_PLAIN = (str, int, float, bytes)


class Recipe(NamedTuple):
    """`steps` each make one object, and `places` has for each object of the table the step that makes it."""

    key: Sequence[str]
    tag: str
    steps: Sequence[Any]
    places: Sequence[int]
    descriptions: Sequence[Any]


# By the function's name, and a digest of its code, its options and its arguments' types. The values are JSON.
recipes = Cache[bytes]("recipes", 1 << 19, weigh=len, codec=(bytes, bytes))
# Those that hold this process's objects.
local_recipes = Cache[tuple[Recipe, ...]]("local recipes", 256)


class _Unknown(Exception):
    """An object that cannot be found, or not be vouched for."""


def fingerprint(thing: Any) -> str:
    """Return a text that is the same in two processes only for objects that the front end takes alike."""
    kind = type(thing)
    if kind is CodeType:
        try:
            # Later versions of the format depend on reference counts.
            return keys.checksum(marshal.dumps(thing, 2))
        except ValueError:
            return keys.checksum(marshal.dumps(thing))
    if kind is dict or kind is ModuleType:
        # All that is read from a namespace has a guard of its own.
        return f"{kind.__name__} {(thing if kind is dict else vars(thing)).get('__name__')!r}"
    if kind is property:
        # Its functions have guards of their own.
        return f"property {[each is None for each in (thing.fget, thing.fset)]}"
    if kind in _PLAIN:
        return serialize.dump(thing, Table())
    home = _home_of(thing)
    if home is not None:
        version = getattr(sys.modules.get(home.partition(".")[0]), "__version__", "")
        return f"{kind.__name__} {home} {version} {getattr(thing, '__qualname__', thing.__name__)}"
    for name in _INDEX_TRICKS:
        if getattr(np, name) is thing and kind.__module__.startswith("numpy."):
            return f"numpy.{name}"
    raise _Unknown


def _home_of(thing: Any) -> str | None:
    """Return the module of a function that is Python's, NumPy's or SciPy's own."""
    kind = type(thing)
    if kind is np.ufunc:
        homes = (x for x in ("numpy", "scipy.special") if getattr(sys.modules.get(x), thing.__name__, None) is thing)
        return next(homes, None)
    if kind is FunctionType:
        home = "" if thing.__closure__ else thing.__globals__.get("__name__")
    elif kind is BuiltinFunctionType:
        home = thing.__module__ if isinstance(thing.__self__, ModuleType | None) else ""
    else:
        home = thing.__module__ if kind is type(np.sum) else ""
    return str(home) if home in (*_PYTHONS, *_OURS) or str(home).partition(".")[0] == "numpy" else None


def _follow(owner: Any, step: str, key: Any) -> Any:
    """Take one step of a `Source`, where that runs none of the user's code. A "member" is any attribute."""
    kind = type(owner)
    try:
        if (step, kind) in (("key", dict), ("element", tuple), ("element", list)):
            return owner[key]
        is_harmless = kind in (MethodType, BoundKernel, functools.partial) or hasattr(kind, "_is_hotloop_kernel")
        if step == "member" or (step == "attribute" and is_harmless):
            return getattr(owner, key)
        if step == "contents" and kind is CellType:
            return owner.cell_contents
        if step[0].isupper() and kind is FunctionType:
            return getattr(owner, f"__{step.lower()}__")
    except (LookupError, AttributeError, TypeError, ValueError):
        pass
    raise _Unknown


def _location(fields: Sequence[Any] | None) -> Location | None:
    return None if fields is None else Location(fields[0], fields[1], fields[2], _location(fields[3]))


def _make(step: Sequence[Any], made: Sequence[Any], function: Any, arguments: Sequence[Any]) -> Any:
    match step:
        case ["function"]:
            return function
        case ["builtins"]:
            return vars(builtins)
        case ["argument", position] if position < len(arguments):
            return arguments[position]
        case ["follow", owner, name, key]:
            return _follow(made[owner], name, key)
        case ["vouch", number, expected] if fingerprint(made[number]) == expected:
            return made[number]
        case ["keep", thing]:
            return thing
        case ["vars", number]:
            return vars(made[number])
        case ["type", number]:
            return type(made[number])
        case ["location", fields]:
            return _location(fields)
        case ["plain", text]:
            return serialize.load(text, Table())
        case ["options", text]:
            return Options(*serialize.load(text, Table()))
        case ["python", home, name]:
            return functools.reduce(getattr, name.split("."), __import__(home))
    raise _Unknown


def table_of(recipe: Recipe, function: Any, arguments: Sequence[Any]) -> Table | None:
    """Return this process's objects for the recipe's code. `arguments` has the keywords' values at its end."""
    made: list[Any] = []
    try:
        for step in recipe.steps:
            made.append(_make(step, made, function, arguments))
    except _Unknown:
        return None
    return Table([made[number] for number in recipe.places], recipe.descriptions)


class _Writer:
    """An object is made once, so that wherever the traced call met it twice, the guards ask that again."""

    def __init__(self, function: Any, arguments: Sequence[Any], is_local: bool) -> None:
        self.function, self.arguments, self.is_local = function, arguments, is_local
        self.steps: list[Any] = []
        self.made: list[Any] = []
        self.vouched = {id(function): self.add("function"), id(vars(builtins)): self.add("builtins")}
        self.found: dict[Source, int] = {}

    def add(self, *step: Any) -> int:
        self.made.append(_make(step, self.made, self.function, self.arguments))
        self.steps.append(step)
        return len(self.steps) - 1

    def find(self, source: Source) -> int:
        if source not in self.found:
            if source.step == "constant":
                self.found[source] = self.number_of(source.key)
            elif source.parent is None:
                self.found[source] = self.add("argument", source.key)
            elif type(source.key) in (str, int, type(None)):
                step = "member" if self.is_local and source.step == "attribute" else source.step
                self.found[source] = self.add("follow", self.find(source.parent), step, source.key)
            else:
                raise _Unknown
        return self.found[source]

    def keeps(self, thing: Any) -> bool:
        return self.is_local and isinstance(thing, type | enum.Enum)

    def vouch(self, guard: Guard) -> None:
        if self.keeps(thing := guard.expected):
            return
        number = self.add("vouch", self.find(guard.source), fingerprint(thing))
        if self.made[number] is not thing:
            raise _Unknown
        if self.vouched.setdefault(id(thing), number) == number and type(thing) is ModuleType:
            self.vouched.setdefault(id(vars(thing)), self.add("vars", number))

    def number_of(self, thing: Any, *, may_call: bool = False) -> int:
        if id(thing) in self.vouched:
            return self.vouched[id(thing)]
        if self.keeps(thing):
            return self.add("keep", thing)
        if type(thing) is Location:
            return self.add("location", thing)
        if type(thing) in _PLAIN:
            return self.add("plain", fingerprint(thing))
        # These two are of a kernel that the function calls.
        if type(thing) is Options and thing.target is None:
            return self.add("options", serialize.dump(tuple(thing), Table()))
        if type(thing) is type and hasattr(thing, "_is_hotloop_kernel") and thing.__module__.startswith("hotloop."):
            return self.add("python", thing.__module__, f"{thing.__module__.removeprefix('hotloop.')}.{thing.__name__}")
        is_method = type(thing) is MethodDescriptorType and thing.__objclass__ in (list, dict, set, str)
        home = "builtins" if is_method else _home_of(thing) if type(thing) is BuiltinFunctionType else None
        if may_call and home in _PYTHONS and self.made[self.add("python", home, thing.__qualname__)] is thing:
            return len(self.steps) - 1
        raise _Unknown


def recipe_for(traced: Traced, key: Sequence[str], tag: str, function: Any, arguments: Sequence[Any]) -> Recipe | None:
    writers = (_Writer(function, arguments, is_local) for is_local in (False, True))
    return next(filter(None, (_write(each, traced, key, tag) for each in writers)), None)


def _write(writer: _Writer, traced: Traced, key: Sequence[str], tag: str) -> Recipe | None:
    table, steps = traced.table, traced.interface.steps
    in_table = set(map(id, table.objects))
    # What a live object holds is learned from an example rather than guarded, and the next process's may differ.
    may_call = not any(isinstance(step, ObjectInput) for step in steps)
    owners = {details[0]: position for position, (kind, *details) in enumerate(table.descriptions) if kind == "object"}
    try:
        for step in steps:
            if isinstance(step, Guard) and step.test == "is" and id(step.expected) in in_table:
                writer.vouch(step)
        places = {k: writer.number_of(x, may_call=may_call) for k, x in enumerate(table.objects) if k not in owners}
        places.update({k: writer.add("type", places[owner]) for k, owner in owners.items()})
    except (_Unknown, AttributeError):
        return None
    return Recipe(key, tag, writer.steps, [places[k] for k in sorted(places)], table.descriptions)


def key_of(function: Any, *context: object) -> tuple[str, str] | None:
    if type(function) is functools.partial and hasattr(function, "__wrapped__"):
        # A derivative, or a ufunc.
        function, context = function.__wrapped__, (*context, vars(function).get("__name__"))
    if type(function) is not FunctionType:
        return None
    return function.__name__, keys.digest(fingerprint(function.__code__), *context)


def known_recipes(key: tuple[str, str]) -> list[Recipe]:
    stored = [Recipe(*json.loads(line)) for line in (recipes.get(key) or b"").splitlines()]
    return [*stored, *(local_recipes.get(key) or ())]


def remember(key: tuple[str, str], recipe: Recipe) -> None:
    if any(step[0] == "keep" or step[::2] == ("follow", "member") for step in recipe.steps):
        local_recipes.update(key, lambda known: (recipe, *known)[:MOST_RECIPES], missing=())
        return
    line = json.dumps(recipe).encode()

    def with_line(known: bytes) -> bytes:
        return b"\n".join([line, *(each for each in known.splitlines() if each != line)][:MOST_RECIPES])

    recipes.update(key, with_line, missing=b"")
