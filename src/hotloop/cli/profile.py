"""`hotloop profile`."""

import os
import runpy
import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

import hotloop
from hotloop.cli.output import reporting_bad_settings

# All that follows the script's name is the script's.
SETTINGS = {"allow_interspersed_args": False}


def profile(
    script: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The Python file to run.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="Its arguments.")] = None,
    output: Annotated[
        list[Path] | None, typer.Option("--output", "-o", dir_okay=False, help="Save a .json trace or an .html page.")
    ] = None,
    regions: Annotated[str, typer.Option(help="source, outermost, none, or lines such as 12,model.py:30.")] = "source",
    repeat: Annotated[float, typer.Option(help="Seconds that each short region may take to repeat.")] = 0.0,
    perf_map: Annotated[bool, typer.Option("--perf-map", help="Name the kernels for Linux perf.")] = False,
) -> None:
    """Run a script, and show where its kernels spent their time."""
    from hotloop.profiling.profile import format_of

    # The script may change the folder.
    paths = [each.absolute() for each in output or ()]
    with reporting_bad_settings():
        measured = hotloop.profile(regions if regions.isalpha() else regions.split(","), repeat=repeat)
        for path in paths:
            format_of(path)
            if not os.access(path if path.exists() else path.parent, os.W_OK):
                raise ValueError(f"{path} cannot be written")
    if perf_map:
        os.environ["HOTLOOP_PERF_MAP"] = "1"
    sys.argv, sys.path[0] = [str(script), *(arguments or ())], str(script.resolve().parent)
    try:
        with measured:
            _run(str(script.absolute()))
    finally:
        typer.echo(str(measured), err=True)
        for path in paths:
            measured.save(path)


def _run(script: str) -> None:
    """It ends as Python would, with a traceback that starts in the script."""
    try:
        runpy.run_path(script, run_name="__main__")
    except (Exception, KeyboardInterrupt) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        raise typer.Exit(130 if isinstance(error, KeyboardInterrupt) else 1) from None
