"""What MPI's launchers, Slurm and Dask say about the other processes on this node."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

# A process's number on its node and the count of them there: in Open MPI, MPICH and Intel MPI, MVAPICH and Cray's.
_LOCAL = {
    "OMPI_COMM_WORLD_LOCAL_RANK": "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALRANKID": "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_RANK": "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_RANKID": "PALS_LOCAL_SIZE",
}


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() else None


def _launch() -> tuple[str, int, int] | None:
    """Return the variable that marks a rank, its local rank, and the number of ranks on the node."""
    for name, size in _LOCAL.items():
        if (rank := _number(name)) is not None:
            return name, rank, _number(size) or 1
    # Such as "4(x2),3". A batch script has a local rank too, but only the tasks of `srun` have this.
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    node, rank = _number("SLURM_NODEID") or 0, _number("SLURM_LOCALID")
    for count, repeats in groups if rank is not None else ():
        if (node := node - int(repeats or 1)) < 0:
            return "SLURM_LOCALID", rank or 0, int(count) or 1
    return None


def local_rank() -> int | None:
    launch = _launch()
    return launch and launch[1]


def _launchers_cpus(mark: str) -> int:
    """Return the CPUs of the nearest ancestor that is no rank. A rank's own may be a binding, which a script keeps."""
    process = os.getppid()
    with suppress(OSError):
        while f"\0{mark}=".encode() in b"\0" + Path(f"/proc/{process}/environ").read_bytes():
            process = int(Path(f"/proc/{process}/stat").read_text("latin-1").rpartition(")")[2].split()[1])
    with suppress(OSError, AttributeError):
        return len(os.sched_getaffinity(process))
    return os.cpu_count() or 1


def shares(quotas: list[int]) -> list[int]:
    """Return the limits on this process's threads that leave the others their cores. All share the `quotas`."""
    limits = []
    if launch := _launch():
        mark, _, count = launch
        given = [*quotas, _launchers_cpus(mark), _number("SLURM_CPUS_ON_NODE") or sys.maxsize]
        limits.append(max(min(given) // count, 1))
    # A Dask worker is given as many threads as it has cores.
    workers = getattr(getattr(sys.modules.get("distributed.worker"), "Worker", None), "_instances", ())
    if threads := sum(each.state.nthreads for each in list(workers) if each.status.name != "closed"):
        limits.append(threads)
    return limits
