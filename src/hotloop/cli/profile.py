"""`hotloop profile`."""

import os
from pathlib import Path
from typing import Annotated

import typer

import hotloop
from hotloop.cli.output import reporting_bad_settings
from hotloop.cli.scripts import Arguments, Script, run_script


def profile(
    script: Script,
    arguments: Arguments = None,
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
        plan = regions if regions.isalpha() else [each.strip() for each in regions.split(",")]
        measured = hotloop.profile(plan, repeat=repeat)
        for path in paths:
            format_of(path)
            if not (path.parent.is_dir() and os.access(path if path.exists() else path.parent, os.W_OK)):
                raise ValueError(f"{path} cannot be written")
    if perf_map:
        os.environ["HOTLOOP_PERF_MAP"] = "1"
    try:
        with measured:
            run_script(script, arguments)
    finally:
        typer.echo(str(measured), err=True)
        with reporting_bad_settings():
            for path in paths:
                measured.save(path)
