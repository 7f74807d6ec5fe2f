"""Running the user's script, for `hotloop profile`, `tune` and `export`."""

import builtins
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

# All that follows the script's name is the script's.
SETTINGS = {"allow_interspersed_args": False}


def _no_notebook(script: Path) -> Path:
    if script.suffix.lower() == ".ipynb":
        raise typer.BadParameter("this is a notebook; `jupyter nbconvert --to script` makes a Python file of it")
    return script


Script = Annotated[
    Path, typer.Argument(exists=True, dir_okay=False, callback=_no_notebook, help="The Python file to run.")
]
Arguments = Annotated[list[str] | None, typer.Argument(help="Its arguments.")]


@contextmanager
def reporting_errors_of(path: str) -> Iterator[None]:
    """End as Python would if the file raises, with a traceback that starts in it."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        raise typer.Exit(130 if isinstance(error, KeyboardInterrupt) else 1) from None


def run_script(script: Path, arguments: list[str] | None) -> None:
    """It ends as Python would, once its threads have ended."""
    sys.argv, sys.path[0] = [str(script), *(arguments or ())], str(script.resolve().parent)
    path, earlier = str(script.absolute()), set(threading.enumerate())
    # `runpy` would take the module away again, while the script's threads and exit handlers still need it.
    module = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __loader__=loader, __builtins__=builtins)
    try:
        with reporting_errors_of(path):
            exec(compile(script.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    finally:
        if any(not each.daemon for each in set(threading.enumerate()) - earlier):
            # Python's own wait at exit. Joining them would hang on an idle executor, which only this tells to stop.
            threading._shutdown()  # type: ignore[attr-defined]
