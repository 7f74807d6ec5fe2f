"""`hotloop tune`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Annotated

import typer

from hotloop.cache.database import Database
from hotloop.cli.output import print_table, reporting_bad_settings
from hotloop.cli.scripts import Arguments, Script, run_script

if TYPE_CHECKING:
    from hotloop.tuning.search import Outcome


def tune(
    script: Script,
    arguments: Arguments = None,
    seconds: Annotated[float, typer.Option(help="The budget for each kernel and size.")] = 10.0,
    kernel: Annotated[list[str] | None, typer.Option(help="Tune only the kernels of this name.")] = None,
    borrow: Annotated[bool, typer.Option("--borrow", help="Time only what similar loops lend.")] = False,
) -> None:
    """Run a script, tune its kernels on their own calls, and store the best schedules."""
    from hotloop.tuning.script import tuning_calls

    database, rows = Database(), list[tuple[object, ...]]()
    with reporting_bad_settings():
        if not seconds >= 0:
            raise ValueError(f"--seconds must be zero or more, not {seconds}")
        database.verify()
        database.require_writable()

    def report(name: str, arrays: str, outcome: Outcome) -> None:
        rows.append((name, arrays, outcome.timed or "-", _verdict(outcome)))

    # The script may change the folder, and background work would spoil the times.
    os.environ.update(HOTLOOP_DATABASE=str(database.path), HOTLOOP_AUTO_SPECIALIZE="0", HOTLOOP_AUTO_SCHEDULE="0")
    try:
        with tuning_calls(seconds, borrow, kernel or (), report):
            run_script(script, arguments)
    finally:
        if rows:
            print_table(rows, ("kernel", "arrays", "timed", "result"), stderr=True)
        else:
            typer.echo(f"No kernel{' of that name' * bool(kernel)} was called.", err=True)


def _verdict(outcome: Outcome) -> str:
    if outcome.remark:
        return outcome.remark
    if outcome.is_greedy:
        return "the greedy schedule stays"
    lender = "" if outcome.distance is None else f", borrowed from a distance of {outcome.distance:.3g}"
    return f"{outcome.gain:.2f}x the greedy schedule{lender}"
