"""Command-line options that the applications share."""

from pathlib import Path
from typing import Annotated

import typer


def in_a_folder(path):
    """Better to learn this before the run than after it."""
    if not path.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {path.parent}")
    return path


Output = Annotated[Path, typer.Option(dir_okay=False, writable=True, callback=in_a_folder, help="A file to write.")]
Point = Annotated[tuple[float, float, float], typer.Option(help="x, y and z in m.")]
EquilibriumFile = Annotated[Path | None, typer.Option(help="NetCDF (.nc) or G-EQDSK. By default, an analytic one.")]
