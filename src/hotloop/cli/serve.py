"""`hotloop serve`."""

import os
from contextlib import suppress
from typing import Annotated

import typer

from hotloop.cache.database import Database
from hotloop.cli.db import DatabasePath
from hotloop.cli.output import reporting_bad_settings
from hotloop.runtime.client import checked_token


def serve(
    database: DatabasePath = None,
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8377,
) -> None:
    """Share a tuning database over HTTP, with those who have the token that is in HOTLOOP_TOKEN."""
    with reporting_bad_settings():
        token, served = checked_token(os.environ.get("HOTLOOP_TOKEN", "")), Database(database)
        try:
            from hotloop.tuning.server import listening
        except ModuleNotFoundError as error:
            raise ValueError(f"the server needs {error.name}: pip install 'hotloop[server]'") from None
        try:
            server = listening(served, token, host, port)
        except OSError as error:
            raise ValueError(f"cannot listen on {host}, port {port}: {error}") from None
    # A name with several addresses has a socket for each.
    for address, number in getattr(server, "effective_listen", None) or [
        (server.effective_host, server.effective_port)
    ]:
        typer.echo(f"Serving {served.path} at http://{f'[{address}]' if ':' in address else address}:{number}")
    with suppress(KeyboardInterrupt):
        server.run()
