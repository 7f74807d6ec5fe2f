"""How a program meets Python: where its inputs come from, what is guarded, how results are boxed."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hotloop.ir.expr import Expr, Var


class Source:
    """A path to a Python object, followed again on every call.

    `step` is "argument" or "constant" at the root. Further on it is "key" or "keys" (of a dict), "element"
    (of a tuple or list), "attribute", "contents" (of a cell), or a part of a function: "Code",
    "Globals", "Closure", "Defaults" or "KwDefaults".
    """

    __slots__ = ("children", "depth", "key", "parent", "step")

    def __init__(self, step: str, key: Any = None, parent: Source | None = None) -> None:
        self.step, self.key, self.parent = step, key, parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: dict[tuple[str, Any], Source] = {}

    @property
    def is_given(self) -> bool:
        """Whether this is an argument or data inside one, rather than something that a function has captured."""
        if self.parent is None:
            return self.step == "argument"
        return self.step in ("key", "element", "attribute") and self.parent.is_given

    @property
    def root(self) -> Source:
        return self.parent.root if self.parent else self

    def follow(self, roots: dict[Source, Any]) -> Any:
        """Return the object at the end of the path. `roots` has the arguments."""
        if not self.parent:
            return roots.get(self, self.key)
        owner = self.parent.follow(roots)
        if self.step in ("key", "element"):
            return owner[self.key]
        names = {"attribute": self.key, "contents": "cell_contents"}
        return getattr(owner, names.get(self.step, f"__{self.step.lower()}__"))

    def then(self, step: str, key: Any = None) -> Source:
        return self.children.setdefault((step, key), Source(step, key, self))


class Guard(NamedTuple):
    """`test` is "is", "equals", "type", "length", "satisfies" or "absent"; or "same" or "apart", from a source."""

    # The test "holds" is of an array's elements, and expects its shape, its strides and its bytes in C order.
    source: Source
    test: str
    expected: Any = None


class NumberInput(NamedTuple):
    """A number whose type is guarded. It gives two parameters if it is complex."""

    source: Source
    kind: type
    parts: tuple[Var, ...]


class ObjectInput(NamedTuple):
    """Any object, as the memory that owns it."""

    source: Source
    memory: Var


class ArrayInput(NamedTuple):
    source: Source
    kind: type
    dtype: np.dtype[Any]
    memory: Var
    shape: tuple[Var, ...]
    strides: tuple[Var, ...]
    flags: Var
    address: Var
    # The axes from the largest stride to the smallest.
    order: tuple[int, ...]


class Result(NamedTuple):
    """How to build a Python object from the program's yields at `positions`.

    | form | detail | positions | items |
    | "constant" | the object | | |
    | "object" | its type | its memory | |
    | "number" | its type | its parts | |
    | "array" | its dtype | memory, offset, whole, writeable, *shape, *strides | |
    | "tuple" | None, or a function to call with the items | | the items |
    | "choice" | | a condition for each item but the last | the alternatives |

    Read the other way, it takes a host function's result apart. Then an array's detail is its dtype
    and dimensions, and its positions are memory, writeable, *shape, *strides. A tuple's detail is
    its type, a choice sets every item's condition, and the form "ignored" matches anything.
    """

    form: str
    detail: Any = None
    positions: tuple[int, ...] = ()
    items: tuple[Result, ...] = ()

    def leaves(self, path: tuple[int, ...] = ()) -> list[tuple[tuple[int, ...], Result]]:
        """Return the results inside nested tuples, each with the positions of the items that lead to it."""
        if self.form != "tuple":
            return [(path, self)]
        return [leaf for position, item in enumerate(self.items) for leaf in item.leaves((*path, position))]


class Interface(NamedTuple):
    positional: int
    keywords: tuple[str, ...]
    steps: tuple[Guard | NumberInput | ArrayInput | ObjectInput, ...]
    result: Result
    # Conditions on parameters that were replaced by what they were found to equal.
    equalities: tuple[Expr, ...]
    # If SciPy calls it natively: the kind of callback, and how many of the arguments follow SciPy's own.
    callback: tuple[str, int] | None = None
