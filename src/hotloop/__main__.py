"""`python -m hotloop`."""

from hotloop.cli.main import app

app(prog_name="hotloop")
