"""Finding the syntax tree that a loaded function was compiled from."""

import __future__

import ast
import copy
import functools
import linecache
import re
import sys
import textwrap
import traceback
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from hotloop.errors import cell_name

Definition = ast.FunctionDef | ast.Lambda
_FUTURE_FLAGS = __future__.annotations.compiler_flag
# From the least to the most recently used.
_trees: dict[tuple[str, CodeType], Definition] = {}
_MOST_TREES = 256
# The files and texts that came with pickled kernels, from the oldest to the newest.
_offered: dict[tuple[str, str], None] = {}
_MOST_OFFERED = 4096
_UNPICKLED = "<dynamic-code>"


def definition_of(code: CodeType, namespace: dict[str, Any]) -> Definition | None:
    """Return the tree of `code`, only if its source still compiles to exactly that code."""
    key = code.co_filename, code
    searches = (_search(code, text, namespace) for text in _candidates(code, namespace))
    found = _trees.pop(key, None) or next(filter(None, searches), None)
    if found:
        _trees[key] = found
        if len(_trees) > _MOST_TREES:
            del _trees[next(iter(_trees))]
    return found


def text_of(function: FunctionType) -> str:
    """Return a text that a function was compiled from, or an empty one."""
    code, namespace = function.__code__, function.__globals__
    return next((text for text in _candidates(code, namespace) if _search(code, text, namespace)), "")


def offer(file: str, text: str) -> None:
    """Take another process's text of a file. Like any other, it serves only the code that it compiles to."""
    if (file, text) not in _offered:
        _origin_of.cache_clear()
    _offered[file, text] = _offered.pop((file, text), None)
    if len(_offered) > _MOST_OFFERED:
        _offered.pop(next(iter(_offered)), None)
    # Errors quote their line from here.
    if file not in ("<string>", "<stdin>") and not linecache.getlines(file):
        linecache.cache[file] = (len(text), None, [f"{line}\n" for line in text.split("\n")], file)


def file_of(code: CodeType) -> str:
    """cloudpickle gives all code one made-up file."""
    return _origin_of(code) if code.co_filename == _UNPICKLED else code.co_filename


@functools.lru_cache(_MOST_TREES)
def _origin_of(code: CodeType) -> str:
    # Loading a class in the process that it came from replaces its methods there too.
    texts = [*reversed(list(_offered)), *((file, "".join(linecache.getlines(file))) for file in main_files())]
    return next((file for file, text in texts if _opening(code) in text and _search(code, text, {})), _UNPICKLED)


def main_files() -> list[str]:
    """Return the script's file, or the notebook's cells."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    return [*filter(None, [script]), *filter(cell_name, list(linecache.cache))]


def _opening(code: CodeType) -> str:
    return "lambda" if code.co_name == "<lambda>" else f"def {code.co_name}"


def _candidates(code: CodeType, namespace: dict[str, Any]) -> Iterator[str]:
    """Yield texts that may hold a function: its file, and where `exec`, `python -c` and the prompt leave theirs."""
    yield "".join(linecache.getlines(code.co_filename, namespace))
    origin = file_of(code)
    yield from (text for file, text in reversed(list(_offered)) if file == origin)
    yield "".join(linecache.getlines(origin))
    linecache.checkcache(code.co_filename)
    yield "".join(linecache.getlines(code.co_filename, namespace))
    texts = [*sys.orig_argv, *namespace.values()]
    for frame, _ in traceback.walk_stack(None):
        texts += [*frame.f_code.co_consts, *frame.f_locals.values(), *frame.f_globals.values()]
    if readline := sys.modules.get("readline"):
        lines = map(readline.get_history_item, range(1, readline.get_current_history_length() + 1))
        texts += re.findall(r"(?m)^(?:@.*\n)*\S.*\n(?:[ \t)\]}].*\n)*", "".join(f"{line}\n" for line in lines))[::-1]
    for text in dict.fromkeys(each for each in texts if type(each) is str and _opening(code) in each):
        yield from dict.fromkeys((text, textwrap.dedent(text)))


def _search(code: CodeType, text: str, namespace: dict[str, Any]) -> Definition | None:
    flags = code.co_flags & _FUTURE_FLAGS
    # With semicolons, a line has several.
    on_line = [x for x in statements_of(text) if first_line(x) <= code.co_firstlineno <= (x.end_lineno or 0)]
    for statement in on_line:
        # A notebook compiles each statement by itself. In a file, the module's imports also shape the code.
        imports = [each for each in statements_of(text) if not isinstance(each, ast.FunctionDef | ast.ClassDef)]
        for body in ([*(each for each in imports if each is not statement), statement], [statement]):
            body.sort(key=first_line)
            if code in _compiled(body, flags) or code in _compiled(_as_pytest_loads(body, text, namespace), flags):
                return _node_of(code, on_line)
    return None


@functools.lru_cache(maxsize=16)
def statements_of(text: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text).body
    except (SyntaxError, ValueError):
        return []


def _as_pytest_loads(body: list[ast.stmt], text: str, namespace: dict[str, Any]) -> list[ast.stmt]:
    """In a file of tests, pytest changes each `assert` to word its message, and nothing else."""
    if "@pytest_ar" not in namespace:
        return []
    module = ast.Module(copy.deepcopy(body), [])
    namespace["@pytest_ar"].rewrite_asserts(module, text.encode(), namespace.get("__file__"))
    return module.body


def _compiled(body: list[ast.stmt], flags: int) -> list[CodeType]:
    try:
        with warnings.catch_warnings(action="ignore"):
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            return list(nested_codes(compile(ast.Module(body, []), "<source>", "exec", flags, dont_inherit=True)))
    except SyntaxError:
        return []


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from nested_codes(each)


def first_line(node: ast.stmt | ast.Lambda) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])


def _node_of(code: CodeType, statements: list[ast.stmt]) -> Definition | None:
    candidates = [
        node
        for statement in statements
        for node in ast.walk(statement)
        if isinstance(node, Definition)
        and first_line(node) == code.co_firstlineno
        and getattr(node, "name", "<lambda>") == code.co_name
    ]
    if len(candidates) == 1:
        return candidates[0]
    # Several lambdas on a line: take the innermost one whose body holds all of the code's positions.
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and b and c is not None and d]
    for node in reversed(candidates):
        body: Any = node.body
        start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        if spans and all(start <= first and last <= end for first, last in spans):
            return node
    return None
