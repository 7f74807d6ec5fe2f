"""Imports follow the order of the layers, also those inside functions. Annotations may name any type."""

import ast
from pathlib import Path

import pytest

import hotloop

ROOT = Path(hotloop.__file__).parent
# A module is in the layer that has its longest prefix, and imports only from that layer and earlier ones.
LAYERS = [
    "errors diagnostics launchers options signals ufuncs.__init__ ufuncs.signatures",
    "ir",
    "frontend",
    "optimize",
    "transforms",
    "schedule",
    "lower",
    "backends",
    "cache",
    "runtime",
    "tuning",
    "runtime.kernel runtime.gpu.kernel",
    "derivatives low_level random substitutes tables threadpools ufuncs",
    "profiling exporting",
    "__init__",
    "cli",
    "__main__",
]
# A running kernel calls these as it calls a library. The compiler itself never imports them.
CALLED_BY_KERNELS = {("frontend.objects.substitutes", "hotloop.substitutes")}
RANKS = {name: rank for rank, layer in enumerate(LAYERS) for name in layer.split()}
MODULES = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in sorted(ROOT.rglob("*.py"))}


def rank_of(name):
    while name and name not in RANKS:
        name = name.rpartition(".")[0]
    return RANKS.get(name)


def imported(node):
    """Yield the line and the full name of all that is imported at run time."""
    match node:
        case ast.If(test=ast.Name("TYPE_CHECKING")):
            children = node.orelse
        case _:
            children = ast.iter_child_nodes(node)
    match node:
        case ast.Import(names):
            yield from ((node.lineno, each.name) for each in names)
        case ast.ImportFrom(module, names, level):
            assert not level, "imports are absolute"
            yield from ((node.lineno, f"{module}.{each.name}") for each in names)
        case (
            ast.Call(ast.Attribute(attr="import_module"), [ast.Constant(name)])
            | ast.Call(args=[ast.Attribute(attr="import_module"), ast.Constant(name)])
        ):
            yield node.lineno, name
    for child in children:
        yield from imported(child)


def upward_imports(module, source):
    for line, name in imported(ast.parse(source)):
        package, _, rest = name.partition(".")
        rank = RANKS["__init__"] if rank_of(rest) is None else rank_of(rest)
        if (module, name) in CALLED_BY_KERNELS:
            continue
        if package == "hotloop" and rest not in ("__version__", "__path__") and rank > rank_of(module):
            yield f"{module}:{line} imports {name}"


def test_every_module_has_a_layer():
    assert [name for name in MODULES if rank_of(name) is None] == []


def test_no_module_imports_from_a_later_layer():
    sources = {name: path.read_text("utf-8") for name, path in MODULES.items() if rank_of(name) is not None}
    assert [problem for each in sources.items() for problem in upward_imports(*each)] == []


@pytest.mark.parametrize(
    "source",
    [
        "from hotloop.lower import tasks",
        "from hotloop import jit",
        "def f():\n    import hotloop.runtime.kernel",
        "importlib.import_module('hotloop.cli.main')",
        "functools.partial(importlib.import_module, 'hotloop.substitutes')",
    ],
)
def test_an_upward_import_is_noticed(source):
    assert list(upward_imports("optimize.fuse", source))


def test_no_file_is_too_long():
    assert [name for name, path in MODULES.items() if len(path.read_bytes().splitlines()) > 600] == []
