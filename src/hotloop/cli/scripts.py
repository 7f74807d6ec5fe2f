"""Running the user's script, for `hotloop profile` and `hotloop tune`."""

import runpy
import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

# All that follows the script's name is the script's.
SETTINGS = {"allow_interspersed_args": False}
Script = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The Python file to run.")]
Arguments = Annotated[list[str] | None, typer.Argument(help="Its arguments.")]


def run_script(script: Path, arguments: list[str] | None) -> None:
    """It ends as Python would, with a traceback that starts in the script."""
    sys.argv, sys.path[0] = [str(script), *(arguments or ())], str(script.resolve().parent)
    path = str(script.absolute())
    try:
        runpy.run_path(path, run_name="__main__")
    except (Exception, KeyboardInterrupt) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        raise typer.Exit(130 if isinstance(error, KeyboardInterrupt) else 1) from None
