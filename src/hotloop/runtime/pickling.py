"""A kernel is pickled as its plain function would be: by name, or by value where cloudpickle does that.

Code objects alone cannot be compiled, so cloudpickle also gets the source that another process may be unable to read.
"""

import ast
import copyreg
import functools
import inspect
import linecache
import sys
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any

from hotloop.frontend import source

# Pairs of a file's name and its text.
Sources = tuple[tuple[str, str], ...]


class _Call:
    """Unpickles as the result of a call."""

    def __init__(self, *reduced: Any) -> None:
        self.reduced = reduced

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduced


def _named(module: str, name: str) -> Any:
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))


def reduce(kernel: Any, caller: FrameType | None) -> str | tuple[Any, ...]:
    """`caller` is the frame that has started the pickler, which is all that tells which one it is."""
    pickler = caller.f_globals if caller and "cloudpickle" in caller.f_globals.get("__name__", "") else None
    registered = pickler.get("list_registry_pickle_by_value", set)() if pickler else ()

    def by_name(thing: Any) -> bool:
        module = str(getattr(thing, "__module__", None))
        by_value = any(f"{module}.".startswith(f"{each}.") for each in ("__main__", *registered))
        return not (pickler and by_value) and _named(module, getattr(thing, "__qualname__", "")) is thing

    def portable(thing: Any) -> Any:
        """A decorated function's name leads to its kernel, and so does not serve the function itself."""
        if type(thing) is functools.partial:
            arguments, attributes = tuple(map(portable, thing.args)), {k: portable(x) for k, x in vars(thing).items()}
            return _Call(functools.partial, (thing.func,), (thing.func, arguments, thing.keywords, attributes))
        owner: Any = _named(thing.__module__, thing.__qualname__) if type(thing) is FunctionType else None
        if hasattr(owner, "_is_hotloop_kernel") and by_name(owner):
            path = owner
            while owner is not thing and hasattr(owner, "__wrapped__"):
                owner, path = owner.__wrapped__, _Call(getattr, (path, "__wrapped__"))
            return path if owner is thing else thing
        return thing

    sources = tuple(sorted({*_sources(kernel, by_name(kernel)), *kernel._sources})) if pickler else ()
    if by_name(kernel):
        return (_find, (kernel.__module__, kernel.__qualname__, sources)) if sources else str(kernel.__qualname__)
    # The parts come after the kernel itself, since a function's globals may hold its kernel.
    inherited = kernel._attributes_of(kernel.__wrapped__)
    own = {k: x for k, x in kernel._attributes_of(kernel).items() if k not in inherited or inherited[k] is not x}
    state = tuple(map(portable, kernel._parts())), sources, own
    return copyreg.__newobj__, (type(kernel),), state  # type: ignore[attr-defined]


def _find(module: str, name: str, sources: Sources) -> Any:
    __import__(module)
    kernel = functools.reduce(getattr, name.split("."), sys.modules[module])
    receive(kernel, sources)
    return kernel


def receive(kernel: Any, sources: Sources) -> None:
    """The kernel keeps them, as Dask's scheduler pickles it again."""
    kernel._sources = sources
    for file, text in sources:
        source.offer(file, text)


def _sources(kernel: Any, is_importable: bool) -> Iterator[tuple[str, str]]:
    """Any function of the script or notebook may be a helper or an argument."""
    spaces, own = [vars(sys.modules["__main__"])], inspect.unwrap(kernel)
    functions = [] if is_importable or type(own) is not FunctionType else [own]
    spaces += [each.__globals__ for each in functions]
    for space in spaces:
        found = (vars(x).get("__wrapped__") if _is_kernel(x) else x for x in list(space.values()))
        functions += [each for each in found if type(each) is FunctionType and each.__globals__ is space]
    files = {each.__code__.co_filename for each in functions}.union(source.main_files())
    texts = {file: "".join(linecache.getlines(file)) for file in files}
    # Those of a prompt or of `exec`. An unpickled kernel has brought its own.
    lost = [x for x in functions if not texts[x.__code__.co_filename] and not kernel._sources]
    typed = [(source.file_of(x.__code__), source.text_of(x)) for x in lost]
    return ((file, kept) for file, text in (*texts.items(), *typed) if (kept := _definitions(text)))


def _is_kernel(thing: Any) -> bool:
    return hasattr(type(thing), "_is_hotloop_kernel")


@functools.lru_cache(1024)
def _definitions(text: str) -> str:
    """Return the statements that define functions or import names, on the lines that they have. The rest stays here."""
    lines, kept, has_functions = text.split("\n"), set[int](), False
    for statement in source.statements_of(text):
        kinds = set(map(type, ast.walk(statement)))
        has_functions |= not kinds.isdisjoint((ast.FunctionDef, ast.Lambda))
        if not kinds.isdisjoint((ast.FunctionDef, ast.Lambda, ast.Import, ast.ImportFrom)):
            kept.update(range(source.first_line(statement), (statement.end_lineno or 0) + 1))
    return (
        "\n".join(line if k in kept else "" for k, line in enumerate(lines, 1)).rstrip() + "\n" if has_functions else ""
    )
