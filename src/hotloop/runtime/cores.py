"""How many cores this process may use."""

import math
import os
from pathlib import Path

from hotloop import launchers
from hotloop.runtime.threads import MOST_THREADS


def default_count() -> int:
    """Return the threads that this process may use: as set, or as its affinity, quota and neighbours allow."""
    setting = os.environ.get("HOTLOOP_THREADS", "").strip()
    if setting and not (setting.isdecimal() and int(setting) > 0):
        raise ValueError(f"HOTLOOP_THREADS must be a whole number above zero, not {setting!r}")
    own, quotas = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, _quotas()
    limits = [own, *quotas, *launchers.shares(quotas)]
    # OpenMP's variable may list a count for each level of nesting. It is not ours to reject.
    shared = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limits += [int(shared)] if shared.isdecimal() and int(shared) else []
    return min(int(setting) if setting else min(limits), MOST_THREADS)


def _quotas(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> list[int]:
    """Return the CPU limits of this process's control group and those above it, in both of Linux's formats."""

    def read(path: Path) -> list[str]:
        return path.read_text().split() if os.access(path, os.R_OK) else []

    groups = [root / line[4:] for line in read(membership) if line.startswith("0::/")]
    folders = {root, *groups, *(parent for group in groups for parent in group.parents if parent.is_relative_to(root))}
    pairs = [read(folder / "cpu.max") for folder in folders]
    pairs.append(read(root / "cpu/cpu.cfs_quota_us") + read(root / "cpu/cpu.cfs_period_us"))
    return [math.ceil(int(pair[0]) / int(pair[1])) for pair in pairs if len(pair) == 2 and pair[0].isdecimal()]
