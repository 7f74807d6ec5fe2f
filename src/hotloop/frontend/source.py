"""Finding the syntax tree that a loaded function was compiled from."""

import __future__

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

Definition = ast.FunctionDef | ast.Lambda
_FUTURE_FLAGS = __future__.annotations.compiler_flag
_trees: dict[tuple[str, CodeType], Definition] = {}
_MOST_TREES = 4096


def definition_of(code: CodeType, namespace: dict[str, Any]) -> Definition | None:
    """Return the tree of `code`, only if its source still compiles to exactly that code."""
    key = code.co_filename, code
    for stale in (False, True):
        if key not in _trees:
            if stale:
                linecache.checkcache(code.co_filename)
            if len(_trees) >= _MOST_TREES:
                _trees.clear()
            found = _search(code, "".join(linecache.getlines(code.co_filename, namespace)))
            if found:
                _trees[key] = found
    return _trees.get(key)


def _search(code: CodeType, text: str) -> Definition | None:
    flags = code.co_flags & _FUTURE_FLAGS
    for statement in _parse(text):
        if _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0):
            # A notebook compiles each statement by itself. In a file, the module's imports also shape the code.
            imports = [each for each in _parse(text) if not isinstance(each, ast.FunctionDef | ast.ClassDef)]
            for body in ([*(each for each in imports if each is not statement), statement], [statement]):
                body.sort(key=_first_line)
                if code in _compiled(body, flags):
                    return _node_of(code, statement)
    return None


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text).body
    except (SyntaxError, ValueError):
        return []


def _compiled(body: list[ast.stmt], flags: int) -> list[CodeType]:
    try:
        with warnings.catch_warnings(action="ignore"):
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            return list(_nested(compile(ast.Module(body, []), "<source>", "exec", flags, dont_inherit=True)))
    except SyntaxError:
        return []


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _nested(each)


def _first_line(node: ast.stmt | ast.Lambda) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])


def _node_of(code: CodeType, statement: ast.stmt) -> Definition | None:
    candidates = [
        node
        for node in ast.walk(statement)
        if isinstance(node, Definition)
        and _first_line(node) == code.co_firstlineno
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
