"""Switches in the environment, and the lines that `HOTLOOP_TRACE` prints."""

import os
import sys
from contextlib import suppress

# As set by Open MPI, MPICH and Intel MPI, PMIx, MVAPICH and Slurm.
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID")


def switch(name: str, *, default: bool = False) -> bool:
    setting = os.environ.get(name, "").strip().lower()
    return setting not in ("0", "false", "no", "off") if setting else default


def tracing() -> bool:
    return switch("HOTLOOP_TRACE")


def dump_folder() -> str | None:
    """While there is one, the caches are passed by, so that there is something to dump."""
    return os.environ.get("HOTLOOP_DUMP") or None


def note(*lines: str) -> None:
    if tracing() and sys.stderr:
        rank = next((f" rank {os.environ[name]}" for name in _RANKS if name in os.environ), "")
        # One write, so that the lines of different processes do not mix.
        with suppress(OSError, ValueError):
            sys.stderr.write("".join(f"[hotloop {os.getpid()}{rank}] {line}\n" for line in lines))
            sys.stderr.flush()
