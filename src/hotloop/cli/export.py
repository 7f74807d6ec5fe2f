"""`hotloop export`."""

import importlib
import re
import runpy
import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import hotloop
from hotloop.cli.output import reporting_bad_settings
from hotloop.cli.scripts import reporting_errors_of
from hotloop.exporting.names import identifier

_KERNEL = "The function, as model.py:push or package.module:push, or an expression such as 'model.py:hotloop.grad(f)'."
_EXAMPLES = "A Python expression for each argument, such as 0.1 or 'np.zeros((1000, 3))'."
# A negative number is an example, not an option.
SETTINGS = {"ignore_unknown_options": True}


def export(
    kernel: Annotated[str, typer.Argument(help=_KERNEL)],
    examples: Annotated[list[str] | None, typer.Argument(help=_EXAMPLES)] = None,
    output: Annotated[str | None, typer.Option("--output", "-o", help="The files' name, such as out/push.")] = None,
    name: Annotated[str | None, typer.Option(help="The function's name, if not that of the files.")] = None,
    cpu: Annotated[str | None, typer.Option(help="Such as avx2 or znver3. By default, this processor.")] = None,
    target: Annotated[str | None, typer.Option(help="Another system, such as aarch64-linux.")] = None,
) -> None:
    """Write a kernel as an object file, a C header and a Fortran module, and print their paths."""
    with reporting_bad_settings():
        if unknown := [each for each in examples or () if each.startswith("--")]:
            raise ValueError(f"there is no option {unknown[0]}")
        # A Windows path has a colon of its own.
        file = re.fullmatch(r"(?is)(.*?\.py):(.*)", kernel)
        home, expression = file.groups() if file else kernel.partition(":")[::2]
        if not home or not expression:
            raise ValueError(f"name the function as model.py:push or package.module:push, not as {kernel!r}")
        names = {"np": np, "hotloop": hotloop, **_names_in(home)}
        function, *arguments = (_value(each, names) for each in (expression, *(examples or ())))
        path = output or identifier(getattr(function, "__name__", "kernel"))
        try:
            files = hotloop.export(function, *arguments, path=path, name=name, cpu=cpu, target=target)
        except (hotloop.CompileError, TypeError, OSError) as error:
            raise ValueError(error) from None
    for each in filter(None, files[1:]):
        typer.echo(each)


def _names_in(home: str) -> dict[str, Any]:
    """A file runs as an imported module does, so its `__main__` part does not."""
    if home.lower().endswith(".py"):
        if not Path(home).is_file():
            raise ValueError(f"there is no file {home}")
        sys.path.insert(0, str(Path(home).resolve().parent))
        with reporting_errors_of(home):
            return runpy.run_path(home, run_name=Path(home).stem)
    sys.path.insert(0, "")
    try:
        return vars(importlib.import_module(home))
    except ModuleNotFoundError as error:
        raise ValueError(error) from None


def _value(expression: str, names: dict[str, Any]) -> Any:
    try:
        return eval(expression, names)
    except Exception as error:
        raise ValueError(f"{expression!r} gave {type(error).__name__}: {error}") from None
