"""Time a compute-bound ensemble on one and on two single-threaded Dask workers, and on one and two MPI ranks.

python benchmarks/clusters.py [threads] [dask] [mpi]

The time runs from asking for the ensemble to holding all of its results in one process. One and two threads of a
plain call show what the machine itself allows. The cores at work are the seconds spent in kernels over that time.
"""

import os
import statistics
import subprocess
import sys
import sysconfig
import time
import zlib
from typing import NamedTuple

import numpy as np

import hotloop

MEMBERS, STEPS, ROUNDS = 2**16, 60_000, 3


@hotloop.jit
def ensemble(numbers, steps):
    """Driven, damped pendulums. They are chaotic, so a difference in any bit would grow."""
    angle, speed = hotloop.random.normal(0, numbers, 0), hotloop.random.normal(0, numbers, 1)
    for step in range(steps):
        speed = speed + 0.01 * (1.2 * np.cos(0.01 * step * 2 / 3) - 0.5 * speed - np.sin(angle))
        angle = angle + 0.01 * speed
    return angle


class Run(NamedTuple):
    seconds: float
    checksum: float
    in_kernels: float = np.nan


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - start


def on_threads():
    def run(threads):
        hotloop.set_threads(threads)
        result, seconds = timed(ensemble, np.arange(MEMBERS), STEPS)
        return Run(seconds, zlib.crc32(result))

    ensemble(np.arange(MEMBERS // 4), STEPS)
    hotloop.settle()
    return [[run(threads) for threads in (1, 2)] for _ in range(ROUNDS)]


def on_dask():
    import dask.array as da
    from dask.distributed import Client, get_task_stream

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        both = list(client.nthreads())

        def run(workers, members=MEMBERS):
            lazy = da.arange(members, chunks=members // 8).map_blocks(ensemble, STEPS, meta=np.empty(0))
            with get_task_stream() as tasks:
                result, seconds = timed(client.compute, lazy, workers=workers, sync=True)
            spans = [span for task in tasks.data if "ensemble" in str(task["key"]) for span in task["startstops"]]
            busy = sum(span["stop"] - span["start"] for span in spans if span["action"] == "compute")
            return Run(seconds, zlib.crc32(result), busy)

        for worker in both:
            run([worker], MEMBERS // 8)
        client.run(hotloop.settle)
        return [[run(both[:count]) for count in (1, 2)] for _ in range(ROUNDS)]


def as_rank():
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    numbers = np.array_split(np.arange(MEMBERS), world.size)[world.rank]
    ensemble(numbers[:1024], STEPS)
    world.barrier()
    parts, seconds = timed(lambda: world.gather(timed(ensemble, numbers, STEPS)))
    if world.rank == 0:
        results, busy = zip(*parts, strict=True)
        print(seconds, zlib.crc32(np.concatenate(results)), sum(busy))


def on_mpi():
    def run(ranks):
        mpiexec = os.path.join(sysconfig.get_path("scripts"), "mpiexec")
        command = [mpiexec, "-hosts", "127.0.0.1", "-bind-to", "core", "-n", str(ranks), sys.executable, __file__]
        return Run(*map(float, subprocess.check_output([*command, "rank"]).split()))

    return [[run(ranks) for ranks in (1, 2)] for _ in range(ROUNDS)]


if __name__ == "__main__" and sys.argv[1:] == ["rank"]:
    as_rank()
elif __name__ == "__main__":
    os.environ["HOTLOOP_THREADS"] = "1"
    checksums, engines = set(), {"threads": on_threads, "dask": on_dask, "mpi": on_mpi}
    for name in sys.argv[1:] or engines:
        rounds = engines[name]()
        one, two = (statistics.median(each[k].seconds for each in rounds) for k in (0, 1))
        cores = statistics.median(run.in_kernels / run.seconds for _, run in rounds)
        checksums.update(run.checksum for each in rounds for run in each)
        at_work = f", {cores:.2f} cores at work" * (name != "threads")
        each_round = ", ".join(f"{a.seconds:.2f}/{b.seconds:.2f}" for a, b in rounds)
        print(f"{name:8} one {one:.2f} s, two {two:.2f} s, {one / two:.2f}x{at_work} ({each_round})", flush=True)
    print("all results have the same bits" if len(checksums) == 1 else "THE RESULTS DIFFER")
