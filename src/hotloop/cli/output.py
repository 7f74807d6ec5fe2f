"""What the commands print: JSON for programs, or a table for people."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from hotloop.errors import printable

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def print_json(data: Any) -> None:
    typer.echo(json.dumps(data, indent=2))


def print_table(rows: Iterable[Sequence[object]], headings: Sequence[str] = (), *, stderr: bool = False) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(each, overflow="fold") for each in headings or ("", "")]
    table = Table(*columns, box=None, show_header=bool(headings), pad_edge=False)
    for row in rows:
        # Names and paths may look like markup.
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(stderr=stderr).print(table)


def describe_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} GiB"


@contextmanager
def reporting_bad_settings() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        typer.echo(f"hotloop: {error}", err=True)
        raise typer.Exit(2) from None
