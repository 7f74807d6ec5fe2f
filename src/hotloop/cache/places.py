"""Where the user's cache and database are."""

import os
from contextlib import suppress
from pathlib import Path


def named_by(variable: str) -> Path | None:
    setting = os.environ.get(variable)
    return Path(os.path.expanduser(setting)) if setting else None


def users_folder(kind: str) -> Path:
    """`kind` is "cache" or "data"."""
    import platformdirs

    with suppress(RuntimeError):
        if (path := Path(getattr(platformdirs, f"user_{kind}_dir")("hotloop", appauthor=False))).is_absolute():
            return path
    # A container's user may have no home. Nothing can be read or written here.
    return Path(os.devnull, "hotloop")
