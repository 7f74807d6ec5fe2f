"""Source is used only when it is the loaded function's, however its file was saved."""

import ast
import importlib.util
import linecache

import numpy as np
import pytest
from test_generated_programs import load

import hotloop

SOURCE = '''import numpy as np


def décalage(x):
    """Ajoute un décalage."""
    π = 3

    if x[0] > 0:
        return np.abs(x) + π
    return x
'''


def module_at(path, data):
    path.write_bytes(data)
    specification = importlib.util.spec_from_file_location("sample", path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    "data",
    [
        SOURCE.encode(),
        SOURCE.encode("utf-8-sig"),
        SOURCE.replace("\n", "\r\n").encode(),
        SOURCE.replace("\n", "\r").encode(),
        SOURCE.replace("    ", "\t").rstrip().encode(),
        SOURCE.replace("\n\n\n", "\n\f\n").encode(),
        ("# coding: latin-1\n" + SOURCE.replace("π", "p")).encode("latin-1"),
        ("from __future__ import annotations\n" + SOURCE).encode(),
    ],
)
def test_file_as_people_save_it(tmp_path, data):
    kernel = hotloop.jit(module_at(tmp_path / 'mesures "été" %1.py'.replace('"', ""), data).décalage)
    assert kernel(np.array([1, -2])).tolist() == [4, 5]
    assert "décalage" in str(kernel.explain(np.ones(2)))


def test_notebook_cell_is_compiled_statement_by_statement():
    name, namespace = "<cell 1>", {}
    linecache.cache[name] = len(SOURCE), None, SOURCE.splitlines(keepends=True), name
    for statement in ast.parse(SOURCE).body:
        exec(compile(ast.Module([statement], []), name, "exec"), namespace)
    assert hotloop.jit(namespace["décalage"])(np.array([1, -2])).tolist() == [4, 5]


def test_lambdas_in_several_statements_of_one_line():
    text = "import math; a = lambda x: x * 3; b = lambda x: math.floor(x) if x > 0 else 1; program = a, b, lambda: 5\n"
    first, second, third = map(hotloop.jit, load(text, "<semicolons>"))
    assert (first(2.5), second(2.5), second(-1.0), third()) == (7.5, 2, 1, 5)


def test_lambdas_on_one_line():
    rise, fall, make = (lambda x: x + 1), (lambda x: x - 1), (lambda n: lambda x: x * n)
    assert [hotloop.jit(each)(5) for each in (rise, fall, make(3))] == [6, 4, 15]


def test_edited_file_is_not_taken_for_the_loaded_function(tmp_path):
    module = module_at(tmp_path / "edited.py", SOURCE.encode())
    (tmp_path / "edited.py").write_text(SOURCE.replace("= 3", "= 4"), encoding="utf-8")
    assert hotloop.jit(module.décalage)(np.array([1, -2])).tolist() == [4, 5]
