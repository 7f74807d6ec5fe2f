"""`hotloop cache`: looking at the cache folder, and emptying it."""

import datetime
import math
from typing import Annotated

import typer

from hotloop.cache import disk
from hotloop.cli.output import Json, describe_size, print_json, print_table, reporting_bad_settings

app = typer.Typer(help="Look at the disk cache, or empty it.", no_args_is_help=True)
_SECONDS_PER_DAY = 86_400


@app.command("list")
def list_entries(as_json: Json = False) -> None:
    """List the entries, most recently used first."""
    rows = [(each, datetime.datetime.fromtimestamp(each.used).astimezone()) for each in reversed(disk.entries())]
    if as_json:
        print_json([{**each._asdict(), "used": used.isoformat(timespec="seconds")} for each, used in rows])
    elif rows:
        cells = [
            (each.cache, each.key[0] if each.key else "(damaged)", describe_size(each.size), f"{used:%Y-%m-%d %H:%M}")
            for each, used in rows
        ]
        print_table(cells, ("cache", "name", "size", "last used"))
    else:
        typer.echo("The cache is empty.")


@app.command()
def stats(as_json: Json = False) -> None:
    """Show the number and the size of the entries in each cache."""
    with reporting_bad_settings():
        limit = disk.limit()
    entries, caches = disk.entries(), dict[str, dict[str, int]]()
    for each in sorted(entries):
        counts = caches.setdefault(each.cache, {"entries": 0, "size": 0})
        counts.update(entries=counts["entries"] + 1, size=counts["size"] + each.size)
    total = {"entries": len(entries), "size": sum(each.size for each in entries)}
    damaged = sum(not each.key for each in entries)
    if as_json:
        print_json({"folder": str(disk.folder()), "limit": limit, **total, "damaged": damaged, "caches": caches})
        return
    print_table([("folder", disk.folder()), ("limit", describe_size(limit)), ("damaged", damaged)])
    typer.echo()
    rows = [(name, each["entries"], describe_size(each["size"])) for name, each in [*caches.items(), ("total", total)]]
    print_table(rows, ("cache", "entries", "size"))


@app.command()
def prune(
    size: Annotated[
        str | None, typer.Option(help="Keep at most this much, such as 200M. The limit by default.")
    ] = None,
    days: Annotated[float | None, typer.Option(help="Also delete what has not been used for this long.")] = None,
    as_json: Json = False,
) -> None:
    """Delete the least recently used entries."""
    with reporting_bad_settings():
        most = disk.limit() if size is None else disk.parse_size(size, "--size")
        if days is not None and not days >= 0:
            raise ValueError(f"--days must be zero or more, not {days}")
    _report(*disk.prune(most, unused_for=math.inf if days is None else days * _SECONDS_PER_DAY), as_json)


@app.command()
def clear(as_json: Json = False) -> None:
    """Delete every entry. The shared folder, and files that are not hotloop's, are left alone."""
    _report(*disk.prune(0), as_json)


def _report(count: int, size: int, as_json: bool) -> None:
    if as_json:
        print_json({"deleted": count, "size": size})
    else:
        typer.echo(f"Deleted {count} {'entry' if count == 1 else 'entries'}, {describe_size(size)}.")
