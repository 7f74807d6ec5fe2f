"""Programs as JSON, to be hashed, stored and sent to another process.

The text is the same in every process. It holds no path, no input's value and no Python object: it
names those by their positions in a table. Code is generated with stand-ins for the objects, so it
can depend on nothing but the text. Named tuples and dataclasses of the IR need no code here.
"""

import dataclasses
import functools
import importlib
import json
import struct
import sys
import types as python_types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hotloop.errors import Location
from hotloop.ir import ops, types
from hotloop.ir.expr import Expr, Var, _intern, constant
from hotloop.ir.interface import Guard, Result, Source
from hotloop.ir.symbolic import Assumptions

_PLAIN = (type(None), bool, str)
_SINGLETONS: dict[str, Any] = {
    f"{type(each).__name__} {each.name}": each
    for each in (*vars(ops).values(), *vars(types).values(), *types.SIGNED.values(), *types.UNSIGNED.values())
    if isinstance(each, ops.Op | types.Type)
}
_SINGLETON_NAMES = {each: name for name, each in _SINGLETONS.items()}
# Built-in classes, such as that of None, which `builtins` has no name for.
_HIDDEN_CLASSES = {id(each): f"types:{name}" for name, each in vars(python_types).items() if isinstance(each, type)}
_CLASS_HOMES = ("builtins", "functools", "types", "numpy", "hotloop")


class Table:
    """`descriptions` say all that code may depend on about each of `objects`. `examples` are the inputs' values."""

    def __init__(
        self, objects: Sequence[Any] = (), descriptions: Sequence[Any] = (), examples: Sequence[Any] = ()
    ) -> None:
        self.objects, self.descriptions, self.examples = list(objects), list(descriptions), list(examples)
        # For each input that has been written or read, its position in `examples`.
        self.inputs: dict[Expr, int] = {}

    @classmethod
    def of_stand_ins(cls, descriptions: Sequence[Any], examples: Sequence[Any] = ()) -> "Table":
        objects: list[Any] = []
        for position, (kind, *details) in enumerate(descriptions):
            if kind == "class":
                bases = (objects[each] if isinstance(each, int) else _named(each) for each in details)
                objects.append(type("StandIn", tuple(bases), {"__module__": "hotloop"}))
            elif kind == "dtype":
                objects.append(
                    np.dtype([("fields", details[0])]) if details[2] else np.dtype(_dtype(details), copy=True)
                )
            else:
                objects.append(Location("", position) if kind == "location" else objects[details[0]]())
        return cls(objects, descriptions, examples)

    def values(self) -> dict[Expr, Any]:
        return {variable: self.examples[position] for variable, position in self.inputs.items()}


def dump(value: Any, table: Table, *, extend: bool = False) -> str:
    """Without `extend`, every object must be in the table already, or be a function of hotloop's own."""
    writer = _Writer(table, extend)
    body = writer.value(value)
    return json.dumps([writer.rows(), body], separators=(",", ":"), check_circular=False)


def load(text: str, table: Table) -> Any:
    rows, body = json.loads(text)
    return _Reader(table, rows).value(body)


def _name(thing: Any) -> str:
    return _HIDDEN_CLASSES.get(id(thing)) or f"{thing.__module__}:{thing.__qualname__}"


@functools.cache
def _named(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if module.partition(".")[0] not in _CLASS_HOMES:
        raise ValueError(f"{name} cannot be part of a program")
    return getattr(importlib.import_module(module), attribute)


def _has_name(thing: Any, homes: tuple[str, ...]) -> bool:
    module, _, attribute = _name(thing).partition(":")
    return module.partition(".")[0] in homes and getattr(sys.modules.get(module), attribute, None) is thing


def _dtype(parts: Sequence[Any]) -> np.dtype[Any]:
    """Generated code tells "<" from "=", which `np.dtype` would merge."""
    dtype: np.dtype[Any] = np.dtype(parts[0])
    return dtype if dtype.byteorder == parts[1] else dtype.newbyteorder(parts[1])


@functools.cache
def _fields(kind: type) -> tuple[str, ...] | None:
    """Return the arguments that build a record of the IR, or None for a class with an identity."""
    if dataclasses.is_dataclass(kind):
        return tuple(each.name for each in dataclasses.fields(kind) if each.init)
    return getattr(kind, "_fields", None)


class _Writer:
    """A tuple becomes a list, and all else that JSON lacks becomes a dict with one key."""

    def __init__(self, table: Table, extend: bool) -> None:
        self.table, self.extend = table, extend
        self.positions = {self.identity(each): position for position, each in enumerate(table.objects)}
        self.numbers: dict[Expr, int] = {}
        self.nodes: list[Expr] = []
        self.instances: dict[int, int] = {}

    @staticmethod
    def identity(thing: Any) -> Any:
        return thing if type(thing) is Location else id(thing)

    def number(self, node: Expr) -> int:
        if node not in self.numbers:
            self.numbers[node] = len(self.nodes)
            self.nodes.append(node)
        return self.numbers[node]

    def rows(self) -> list[Any]:
        """List the expressions in the order of their birth, on which the choices of passes depend."""
        rows = []
        # The list grows as operands are found.
        for number, node in enumerate(self.nodes):
            if isinstance(node, Var):
                details = [self.table.inputs.get(node), [self.value(getattr(node, name)) for name in Var.__slots__]]
            else:
                details = [[self.number(each) for each in node.operands], self.value(node.value)]
            row = [number, _SINGLETON_NAMES[node.op], _SINGLETON_NAMES[node.type], *details]
            rows.append((-1 if node.is_constant else node.serial, number, row))
        return [row for _, _, row in sorted(rows)]

    def value(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is Expr or kind is Var:
            return {"e": self.number(thing)}
        if kind in _PLAIN:
            return thing
        if kind is tuple:
            return [self.value(each) for each in thing]
        if kind is int:
            return thing if abs(thing) < 1 << 256 else {"int": hex(thing)}
        if kind is float:
            return {"float": struct.pack(">d", thing).hex()}
        if kind is bytes:
            return {"bytes": thing.hex()}
        if kind is ops.Op or kind is types.Type:
            return {"singleton": _SINGLETON_NAMES[thing]}
        if str(kind.__module__).startswith("hotloop.ir."):
            return self.record(thing)
        return self.other(thing)

    def other(self, thing: Any) -> Any:
        kind = type(thing)
        if isinstance(thing, type) and _has_name(thing, _CLASS_HOMES):
            return {"named": _name(thing)}
        if isinstance(thing, np.dtype) and thing.kind in "biufc" and thing.isbuiltin != 2 and not thing.metadata:
            return {"dtype": [thing.char, thing.byteorder]}
        if kind is np.bool_:
            return {"flag": bool(thing)}
        if not self.extend and self.identity(thing) not in self.positions:
            if kind is functools.partial and not thing.keywords:
                return {"partial": self.value((thing.func, *thing.args))}
            if kind is Location:
                return self.record(thing)
            assert isinstance(thing, python_types.FunctionType) and _has_name(thing, ("hotloop",)), (
                f"{thing!r} cannot be stored: use a module's own function, or a `functools.partial` of one"
            )
            return {"named": _name(thing)}
        return self.live(thing)

    def live(self, thing: Any) -> Any:
        """Refer to the object itself. Only classes and locations are shared, since other identities may be chance."""
        if thing is None or type(thing) is bool:
            return thing
        if isinstance(thing, type) and _has_name(thing, _CLASS_HOMES):
            return {"named": _name(thing)}
        identity = self.identity(thing)
        if identity in self.positions and (not self.extend or isinstance(thing, type | Location)):
            return {"o": self.positions[identity]}
        if not self.extend:
            return self.value(thing)
        description: list[Any]
        if isinstance(thing, type):
            bases = (self.live(each) for each in thing.__bases__ if issubclass(each, BaseException))
            description = ["class", *(each.get("o", each.get("named")) for each in bases)]
        elif isinstance(thing, np.dtype) and thing.kind != "T":
            code = thing.char if thing.kind in "biufc" else thing.str
            description = ["dtype", code, thing.byteorder, thing.names is not None]
        elif type(thing) is Location:
            description = ["location"]
        else:
            description = ["object", self.add(type(thing), ["class"])]
        self.positions[identity] = self.add(thing, description)
        return {"o": self.positions[identity]}

    def add(self, thing: Any, description: list[Any]) -> int:
        self.table.objects.append(thing)
        self.table.descriptions.append(description)
        return len(self.table.objects) - 1

    def record(self, thing: Any) -> Any:
        kind: Any = type(thing)
        names = _fields(kind)
        if names is None:
            return self.instance(thing)
        # Generated code compares these by identity, even if they are numbers or strings.
        live = "expected" if kind is Guard and thing.test == "is" else ""
        live = "detail" if kind is Result and thing.form == "constant" else live
        return {"r": [_name(kind), *((self.live if x == live else self.value)(getattr(thing, x)) for x in names)]}

    def instance(self, thing: Any) -> Any:
        if id(thing) in self.instances:
            return {"again": self.instances[id(thing)]}
        number = self.instances[id(thing)] = len(self.instances)
        if isinstance(thing, Source):
            key = (self.live if thing.step == "constant" else self.value)(thing.key)
            return {"source": [number, thing.step, key, self.value(thing.parent)]}
        state = dict(vars(thing))
        if isinstance(thing, Assumptions):
            examples = state.pop("examples")
            for variable in _in_order(thing.inputs - self.table.inputs.keys()):
                self.table.inputs[variable] = len(self.table.examples)
                self.table.examples.append(examples[variable])
        return {"instance": [number, _name(type(thing)), {name: self.state(each) for name, each in state.items()}]}

    def state(self, thing: Any) -> Any:
        if type(thing) is dict:
            return {"dict": self.value(tuple(thing.items()))}
        if type(thing) is set:
            return {"set": self.value(tuple(_in_order(thing)))}
        return {"list": self.value(tuple(thing))} if type(thing) is list else self.value(thing)


def _in_order(variables: set[Any]) -> list[Any]:
    return sorted(variables, key=lambda each: each.serial)


_SIMPLE: dict[str, Callable[[Any], Any]] = {
    "int": lambda text: int(text, 16),
    "float": lambda text: struct.unpack(">d", bytes.fromhex(text))[0],
    "bytes": bytes.fromhex,
    "singleton": _SINGLETONS.__getitem__,
    "named": _named,
    "dtype": _dtype,
    "flag": np.bool_,
}
_CONTAINERS: dict[str, Callable[[Any], Any]] = {
    "dict": dict,
    "set": set,
    "list": list,
    "partial": lambda items: functools.partial(*items),
}


class _Reader:
    def __init__(self, table: Table, rows: list[Any]) -> None:
        self.table = table
        self.nodes: dict[int, Expr] = {}
        self.instances: dict[int, Any] = {}
        variables = []
        for number, op_name, type_name, first, second in rows:
            op, type = _SINGLETONS[op_name], _SINGLETONS[type_name]
            if op is ops.VARIABLE:
                node: Expr = Var("", type)
                variables.append((node, second))
                if first is not None:
                    table.inputs[node] = first
            elif op is ops.CONSTANT:
                node = constant(self.value(second), type)
            else:
                node = _intern(op, type, tuple([self.nodes[each] for each in first]), self.value(second))
            self.nodes[number] = node
        # A variable may be older than its bounds.
        for variable, state in variables:
            for name, each in zip(Var.__slots__, state, strict=True):
                setattr(variable, name, self.value(each))

    def value(self, data: Any) -> Any:
        if type(data) is list:
            return tuple([self.value(each) for each in data])
        if type(data) is not dict:
            # Generated code compares names by identity first.
            return sys.intern(data) if type(data) is str and data.isidentifier() else data
        [(tag, content)] = data.items()
        match tag:
            case "e":
                return self.nodes[content]
            case "o":
                return self.table.objects[content]
            case "r":
                return _named(content[0])(*[self.value(each) for each in content[1:]])
            case "again":
                return self.instances[content]
            case "source":
                self.instances[content[0]] = Source(*self.value(content[1:]))
                return self.instances[content[0]]
            case "instance":
                return self.instance(*content)
        return _SIMPLE[tag](content) if tag in _SIMPLE else _CONTAINERS[tag](self.value(content))

    def instance(self, number: int, name: str, state: dict[str, Any]) -> Any:
        thing = self.instances[number] = object.__new__(_named(name))
        vars(thing).update({name: self.value(each) for name, each in state.items()})
        if isinstance(thing, Assumptions):
            known = self.table.values() if self.table.examples else {}
            thing.examples = {each: known[each] for each in thing.inputs if each in known}
        return thing
