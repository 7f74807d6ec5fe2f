"""`hotloop db`: looking at the tuning database, and moving records between databases."""

import datetime
import os
from pathlib import Path
from typing import Annotated

import typer

from hotloop.cache import tunings
from hotloop.cache.database import Database, Row
from hotloop.cli.output import Json, print_json, print_table, reporting_bad_settings
from hotloop.runtime.client import Client, named_server

app = typer.Typer(help="List, export, import, merge or share tuned schedules.", no_args_is_help=True)
DatabasePath = Annotated[
    Path | None,
    typer.Option("--database", dir_okay=False, help="This file, in place of HOTLOOP_DATABASE or the default."),
]
Files = Annotated[list[Path], typer.Argument(exists=True, dir_okay=False)]
_SHORT = 8


def _count(number: int) -> str:
    return f"{number} record{'s' * (number != 1)}"


def _sound(path: Path | None) -> Database:
    database = Database(path)
    database.verify()
    return database


def _existing(path: Path | None) -> list[Row]:
    if path and not path.exists():
        raise ValueError(f"there is no database at {path}")
    return _sound(path).rows()


def _cells(row: Row) -> tuple[object, ...]:
    tuning, hardware = row.tuning, row.tuning.hardware
    origin = "(server)" if row.is_remote else row.name or "(imported)"
    device = f"{hardware.architecture} x{hardware.threads}" if hardware.backend == "cpu" else hardware.device
    sizes, when = " ".join(map(str, tuning.sizes)), datetime.datetime.fromtimestamp(tuning.time)
    return tuning.identity[:_SHORT], origin, sizes, device, f"{tuning.gain:.2f}x", f"{when:%Y-%m-%d}"


@app.command("list")
def list_records(database: DatabasePath = None, as_json: Json = False) -> None:
    """List the records, newest first. The gain is over the greedy schedule."""
    with reporting_bad_settings():
        rows = sorted(_existing(database), key=lambda each: -each.tuning.time)
    if as_json:
        print_json([{"id": x.identity, "name": name, "remote": remote, **x.data()} for x, name, remote, _ in rows])
    elif rows:
        print_table(map(_cells, rows), ("id", "kernel", "sizes", "hardware", "gain", "tuned"))
    else:
        typer.echo(f"There are no records in {Database(database).path}.")


@app.command()
def export(file: Annotated[Path, typer.Argument(dir_okay=False)], database: DatabasePath = None) -> None:
    """Write all records to a JSON file. It holds no name, source or code."""
    with reporting_bad_settings():
        rows = _existing(database)
        tunings.write_export(file, (each.tuning for each in rows))
    typer.echo(f"Exported {_count(len(rows))}.")


def _add(rows: list[Row], database: Path | None) -> None:
    new = _sound(database).add(rows)
    typer.echo(f"Added {_count(new)}, of {len(rows)}.")


@app.command("import")
def import_files(files: Files, database: DatabasePath = None) -> None:
    """Add the records of exported files: of all of them, or of none if one is damaged."""
    with reporting_bad_settings():
        _add([Row(each) for file in files for each in tunings.read_export(file)], database)


@app.command()
def merge(databases: Files, database: DatabasePath = None) -> None:
    """Add the records of other databases, which stay as they are."""
    with reporting_bad_settings():
        for each in databases:
            with open(each, "rb") as file:
                if tunings.FORMAT.encode() in file.read(64):
                    raise ValueError(f"{each} is an exported file, not a database: `hotloop db import` reads those")
        _add([row for each in databases for row in _existing(each)], database)


@app.command()
def remove(
    ids: Annotated[list[str], typer.Argument(help="As `list` shows them.")], database: DatabasePath = None
) -> None:
    """Delete records. An older one for the same call then counts again."""
    with reporting_bad_settings():
        known, found = [each.tuning.identity for each in _existing(database)], set[str]()
        for start in ids:
            matches = [each for each in known if len(start) >= _SHORT and each.startswith(start.lower())]
            if len(matches) != 1:
                raise ValueError(f"{len(matches) or 'no'} records have the id {start!r}")
            found.update(matches)
        Database(database).remove(sorted(found))
    typer.echo(f"Removed {_count(len(found))}.")


@app.command()
def sync(
    server: Annotated[str | None, typer.Argument(help="Its address. HOTLOOP_SERVER by default.")] = None,
    database: DatabasePath = None,
) -> None:
    """Exchange records with a server now. The token is that in HOTLOOP_TOKEN."""
    with reporting_bad_settings():
        if not (address := server or named_server()):
            raise ValueError("no server is named: give its address, or set HOTLOOP_SERVER")
        given, taken = Client(address, os.environ.get("HOTLOOP_TOKEN", "")).exchange(Database(database), whole=True)
    typer.echo(f"Sent {_count(given)}, and received {taken}.")
