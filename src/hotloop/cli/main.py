"""The command itself, and `hotloop info`."""

import platform

import numpy as np
import typer

import hotloop
from hotloop.cache import disk
from hotloop.cli import cache
from hotloop.cli.output import Json, describe_size, print_json, print_table, reporting_bad_settings

app = typer.Typer(help=hotloop.__doc__, no_args_is_help=True, add_completion=False)
app.add_typer(cache.app, name="cache")


@app.command()
def info(as_json: Json = False) -> None:
    """Show the versions, the CPU, the threads and the cache that kernels would use."""
    import llvmlite
    from llvmlite.binding import llvm_version_info

    from hotloop.backends.llvm.target import host_machine
    from hotloop.runtime.threads import default_count

    machine, shared = host_machine(), disk.shared_folder()
    with reporting_bad_settings():
        threads, limit = default_count(), disk.limit()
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
    }
    if as_json:
        print_json({**facts, "features": sorted(each[1:] for each in machine.features.split(",") if each[:1] == "+")})
    else:
        facts["cache_limit"] = describe_size(limit)
        print_table((name.replace("_", " "), value or "none") for name, value in facts.items())
