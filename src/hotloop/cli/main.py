"""The command itself, and `hotloop info`."""

import platform
from typing import Annotated

import numpy as np
import typer

import hotloop
from hotloop.cache import disk
from hotloop.cache.database import default_path
from hotloop.cli import cache, db, export, profile, scripts, serve, tune
from hotloop.cli.output import Json, describe_size, print_json, print_table, reporting_bad_settings
from hotloop.options import chosen_device

app = typer.Typer(help=hotloop.__doc__, no_args_is_help=True, add_completion=False)
app.add_typer(cache.app, name="cache")
app.add_typer(db.app, name="db")
app.command(context_settings=scripts.SETTINGS)(profile.profile)
app.command(context_settings=scripts.SETTINGS)(tune.tune)
app.command()(serve.serve)
app.command(context_settings=export.SETTINGS)(export.export)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"hotloop {hotloop.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def info(as_json: Json = False) -> None:
    """Show the versions, the CPU, the threads, the cache and the devices that kernels would use."""
    import llvmlite
    from llvmlite.binding import llvm_version_info

    from hotloop.backends.llvm.target import host_machine
    from hotloop.cli.devices import survey
    from hotloop.runtime.cores import default_count

    with reporting_bad_settings():
        machine, shared = host_machine(), disk.shared_folder()
        threads, limit, device = default_count(), disk.limit(), chosen_device(None)
    facts = {
        "hotloop": hotloop.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "llvmlite": llvmlite.__version__,
        "llvm": ".".join(map(str, llvm_version_info)),
        "target": machine.triple,
        "cpu": machine.cpu,
        "vectors": machine.family,
        "threads": threads,
        "cache_folder": str(disk.folder()),
        "cache_limit": limit,
        "shared_cache_folder": shared and str(shared),
        "tuning_database": str(default_path()),
        "default_device": device,
    }
    devices, missing = survey()
    if as_json:
        features = sorted(each[1:] for each in machine.features.split(",") if each[:1] == "+")
        print_json({**facts, "features": features, "devices": devices, "missing": missing})
    else:
        facts["cache_limit"] = describe_size(limit)
        for each in devices:
            float64 = "" if each["float64"] else ", no float64"
            memory = describe_size(each["memory"])
            facts[each["device"]] = f"{each['name']}: {each['units']} units, {memory}{float64}, {each['driver']}"
        facts.update((kind, f"unavailable: {reason}") for kind, reason in missing.items())
        print_table((name.replace("_", " "), value or "none") for name, value in facts.items())
