"""Attributes, and objects of the user's own classes."""

import dataclasses
import enum
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, Self

import numpy as np

from hotloop.frontend.builder import current, refuse
from hotloop.frontend.control import distribute
from hotloop.frontend.functions import Function
from hotloop.frontend.lessons import Level
from hotloop.frontend.methods import Bound
from hotloop.frontend.objects import hosts
from hotloop.frontend.objects.forms import (
    LIBRARIES,
    NOTHING,
    Live,
    constant_form,
    forms_of,
    held,
    is_from_library,
    learn,
    live_form,
    merge,
    stored_forms,
)
from hotloop.frontend.objects.records import Records
from hotloop.frontend.operators import operate, run_static
from hotloop.frontend.values import (
    Array,
    Mixed,
    Mutable,
    Object,
    Outside,
    Value,
    is_number,
    is_static,
    narrow,
    python_type,
    type_name,
    usable,
)

MISSING: Any = object()
# A class that cloudpickle has sent has its own instance of this.
_NO_DEFAULT = type(dataclasses.MISSING)


class Instance(Object, Mutable):
    """An object that is made inside the function, and whose attributes are variables."""

    def __init__(self, kind: type) -> None:
        self.stands_for, self.attributes = kind, dict[str, Value]()

    @property
    def layout(self) -> Hashable:
        return self.stands_for, tuple(self.attributes)

    @property
    def parts(self) -> tuple[Value, ...]:
        return tuple(self.attributes.values())

    def restore(self, layout: Any, parts: tuple[Value, ...]) -> None:
        self.attributes = dict(zip(layout[1], parts, strict=True))

    def blank(self) -> Self:
        return type(self)(self.stands_for)

    def recipe(self) -> tuple[Callable[..., Any], tuple[Value, ...]]:
        return functools.partial(_rebuild, self.stands_for, tuple(self.attributes)), self.parts


class Attributes:
    """Stands for the attributes of a function that is defined inside."""


def holder_of(owner: Value) -> Value:
    """Return the object that has a function's attributes. Any other object has its own."""
    if isinstance(owner, Outside) and owner.stands_for is FunctionType:
        return Outside(owner.example, current().inputs.first_source(owner.source, owner.example))
    return owner.attributes if isinstance(owner, Function) else owner


def _rebuild(kind: Any, names: tuple[str, ...], *values: Any) -> Any:
    made: Any = kind.__new__(kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(made, name, value)
    return made


@dataclass(slots=True, eq=False)
class Super(Object):
    after: type
    owner: Value
    stands_for = super


def is_users(value: Value) -> bool:
    """Whether a value's methods are stepped into."""
    return isinstance(value, Object | tuple | enum.Enum) and not is_from_library(python_type(value))


def member_of(kind: type, name: str, after: type | None = None) -> tuple[type, Any]:
    """Return the class that defines a name, and what it holds."""
    inputs, classes = current().inputs, kind.__mro__
    for home in classes[classes.index(after) + 1 if after else 0 :]:
        if name in vars(home):
            if not after and not is_from_library(home) and isinstance(vars(home)[name], property):
                inputs.guard(inputs.constant(kind).then("attribute", name), "is", vars(home)[name])
            return home, vars(home)[name]
    if not is_from_library(kind) and not after and not hasattr(kind, name):
        inputs.guard(inputs.constant(kind).then("attribute", name), "absent")
    return kind, MISSING


def _through(member: property, part: str, *arguments: Value) -> Value:
    inputs = current().inputs
    if getattr(member, part) is None:
        current().fail(AttributeError(f"property of '{type_name(arguments[0])}' object cannot be used in this way"))
    return current().caller.call(inputs.read_attribute(member, inputs.constant(member), part), list(arguments), {})


def _from_class(owner: Value, kind: type, member: Any, name: str) -> Value:
    inputs = current().inputs
    if member is MISSING or isinstance(member, MemberDescriptorType):
        if name != "__getattr__" and hasattr(kind, "__getattr__"):
            return current().caller.call(attribute(owner, "__getattr__"), [name], {})
        current().fail(AttributeError(f"'{type_name(owner)}' object has no attribute '{name}'"))
    if isinstance(member, functools.cached_property):
        value = current().caller.call(inputs.read_attribute(member, inputs.constant(member), "func"), [owner], {})
        put(owner, name, value)
        return value
    found = inputs.read_attribute(kind, inputs.constant(kind), name)
    if isinstance(member, classmethod) and isinstance(found, Bound):
        return Bound(found.function, (python_type(owner),), {})
    if hasattr(member, "__get__") and not isinstance(member, staticmethod):
        if not callable(member):
            refuse(f"`{name}` is a {type(member).__name__}, which is not supported", "use a property")
        return Bound(found, (owner,), {})
    return found


def attribute(owner: Value, name: str) -> Value:
    """Return an attribute of one of the user's objects."""
    kind = python_type(owner.owner if isinstance(owner, Super) else owner)
    if name == "__class__":
        return kind
    home, member = member_of(kind, name, owner.after if isinstance(owner, Super) else None)
    if isinstance(owner, Super):
        if (home, name) == (object, "__init__"):
            return type(None)
        owner, kind = owner.owner, home
    elif isinstance(owner, Outside) and not isinstance(member, property):
        return current().inputs.read_attribute(owner.example, owner.source, name)
    elif isinstance(owner, Instance) and name in owner.attributes:
        return owner.attributes[name]
    elif isinstance(owner, tuple) and (
        name in getattr(kind, "_fields", ()) or name in ("_fields", "_asdict", "_replace")
    ):
        return run_static(getattr, owner, name)
    elif (
        isinstance(owner, Live)
        and not isinstance(member, property)
        and ((forms := held(owner.site, f".{name}")) or (member is MISSING and not hasattr(kind, "__getattr__")))
    ):
        if member is not MISSING and not hasattr(member, "__get__"):
            forms = merge(forms, forms_of(_from_class(owner, kind, member, name)))
        return hosts.call(f"{kind.__name__}.{name}", getattr, [owner, name], forms)
    if isinstance(kind.__getattribute__, FunctionType):
        refuse(f"{kind.__name__} has a `__getattribute__`, which is not supported", "use properties")
    return _through(member, "fget", owner) if isinstance(member, property) else _from_class(owner, kind, member, name)


def assign(owner: Value, name: str, value: Value) -> None:
    """Do `owner.name = value`."""
    kind = python_type(owner := holder_of(usable(owner)))
    if isinstance(owner, Mixed):
        distribute(lambda each: assign(each, name, value), owner)
    elif isinstance(owner, ModuleType) and owner.__name__.partition(".")[0] not in LIBRARIES:
        current().inputs.write_global(vars(owner), name, value)
    elif isinstance(owner, Records) and kind is not np.void and name in (owner.array.dtype.names or ()):
        operate(operator.setitem, owner, name, value)
    elif isinstance(owner, Outside) and kind is FunctionType:
        current().inputs.write_attribute(owner, name, value)
    elif isinstance(owner, Array) and name in ("real", "imag", "flat"):
        if name == "imag" and owner.dtype.kind != "c":
            current().fail(TypeError("array does not have imaginary part to set"))
        operate(operator.setitem, current().caller.attribute(owner, name), ..., value)
    elif owner is None or is_number(owner) or kind in (str, tuple, list, dict):
        current().fail(AttributeError(f"'{type_name(owner)}' object has no attribute '{name}' that can be set"))
    elif not is_users(owner) or isinstance(owner, enum.Enum):
        refuse(f"assigning to an attribute of this {type_name(owner)} is not supported", "return the value instead")
    elif dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        current().fail(dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}"))
    elif isinstance(member_of(kind, "__setattr__")[1], FunctionType):
        refuse(f"{kind.__name__} has a `__setattr__`, which is not supported", "use properties")
    else:
        put(owner, name, value)


def put(owner: Value, name: str, value: Value) -> None:
    """Do what `object.__setattr__` does."""
    builder, kind, value = current(), python_type(owner), narrow(value)
    member = member_of(kind, name)[1]
    if isinstance(member, property):
        _through(member, "fset", owner, value)
    elif isinstance(owner, tuple) or not (isinstance(member, MemberDescriptorType) or kind.__dictoffset__):
        builder.fail(AttributeError(f"'{kind.__name__}' object has no attribute '{name}' that can be set"))
    elif hasattr(member, "__set__") and not isinstance(member, MemberDescriptorType):
        refuse(f"`{name}` is a {type(member).__name__}, which is not supported", "use a property")
    elif isinstance(owner, Instance):
        if owner.attributes.get(name, MISSING) is not value:
            owner.before_change()
            owner.attributes[name] = value
    elif isinstance(owner, Outside):
        builder.inputs.write_attribute(owner, name, value)
    else:
        builder.inputs.changed_kinds.add(kind)
        learn(owner.site, f".{name}", stored_forms(value))
        function = object.__setattr__ if isinstance(kind.__setattr__, FunctionType) else setattr
        hosts.call(f"{kind.__name__}.{name}", function, [owner, name, value], NOTHING)


def blank(kind: type) -> Value:
    builder, site = current(), (current().at, kind)
    if builder.lessons.level(site) is not Level.LIVE:
        return Instance(kind).born(site)
    return hosts.call(kind.__name__, kind.__new__, [kind], live_form(kind, site), safe=True)


def construct(kind: type, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    """Call one of the user's classes."""
    caller, inputs = current().caller, current().inputs
    if issubclass(kind, enum.Enum):
        if is_static(arguments):
            return run_static(kind, *arguments)
        return hosts.call(kind.__name__, kind, arguments, merge(*map(constant_form, kind)))
    if issubclass(kind, tuple) and "_fields" in vars(member_of(kind, "__new__")[0]):
        return run_static(kind, *arguments, **keywords)
    if kind is getattr(sys.modules.get("numba"), "prange", None):
        # To Python it is a `range`, and code that comes from Numba is full of it.
        return caller.call(range, arguments, keywords)
    if kind is SimpleNamespace and not arguments:
        made = blank(kind)
        for name, value in keywords.items():
            put(made, name, value)
        return made
    if kind.__module__.partition(".")[0] in sys.stdlib_module_names:
        refuse(f"`{kind.__name__}` is not supported inside a compiled function", "use it outside, or in a callback")
    if kind.__new__ is not object.__new__ or type(kind).__call__ is not type.__call__ or hasattr(kind, "__del__"):
        problem = f"{kind.__name__} has its own way of being made or destroyed, which is not supported"
        refuse(problem, "make the object outside, and pass it in")
    if inspect.isabstract(kind):
        current().fail(TypeError(f"Can't instantiate abstract class {kind.__name__}"))
    made = blank(kind)
    if member_of(kind, "__init__")[0] is not object:
        caller.call(inputs.read_attribute(kind, inputs.constant(kind), "__init__"), [made, *arguments], keywords)
    elif arguments or keywords:
        current().fail(TypeError(f"{kind.__name__}() takes no arguments"))
    return made


def dataclass_of(function: FunctionType, owner: Value) -> Any:
    """Return the dataclass that `function` was generated for as its `__init__`, if there is one."""
    if function.__name__ != "__init__" or not function.__code__.co_qualname.startswith("__create_fn__."):
        return None
    classes = python_type(owner).__mro__
    return next((x for x in classes if "__dataclass_fields__" in vars(x) and vars(x).get("__init__") is function), None)


def initialize(kind: Any, owner: Value, arguments: list[Value], keywords: dict[str, Value]) -> None:
    """Do what the generated `__init__` of a dataclass does. It has no source."""
    caller, inputs = current().caller, current().inputs
    given = run_static(inspect.signature(kind.__init__).bind, owner, *arguments, **keywords).arguments
    stored, extras = {field.name for field in dataclasses.fields(kind)}, []
    for name, field in kind.__dataclass_fields__.items():
        if name in given:
            value = given[name]
        elif not isinstance(field.default_factory, _NO_DEFAULT):
            value = caller.call(inputs.read_attribute(field, inputs.constant(field), "default_factory"), [], {})
        elif not isinstance(field.default, _NO_DEFAULT) and (field.init or "__slots__" in vars(kind)):
            value = inputs.read_attribute(field, inputs.constant(field), "default")
        else:
            continue
        if name in stored:
            put(owner, name, value)
        elif name in inspect.signature(kind.__init__).parameters:
            extras.append(value)
    if hasattr(kind, "__post_init__"):
        caller.call(attribute(owner, "__post_init__"), extras, {})


def replace(owner: Value, /, **changes: Value) -> Value:
    kind = python_type(owner)
    if not dataclasses.is_dataclass(kind):
        current().fail(TypeError("replace() should be called on dataclass instances"))
    kept = {x.name: attribute(owner, x.name) for x in dataclasses.fields(kind) if x.init and x.name not in changes}
    return construct(kind, [], {**kept, **changes})
