"""Time a compute-bound ensemble on one and on two single-threaded Dask workers, and on one and two MPI ranks.

python benchmarks/clusters.py [threads] [dask] [mpi]

The time runs from asking for the ensemble to holding all of its results in one process. One and two threads of a
plain call show what the machine itself allows.
"""

import functools
import os
import statistics
import subprocess
import sys
import sysconfig
import time
import zlib

import numpy as np

import hotloop

MEMBERS, STEPS, ROUNDS = 2**16, 25_000, 5


@hotloop.jit
def ensemble(numbers, steps):
    """Driven, damped pendulums. They are chaotic, so a difference in any bit would grow."""
    angle, speed = hotloop.random.normal(0, numbers, 0), hotloop.random.normal(0, numbers, 1)
    for step in range(steps):
        speed = speed + 0.01 * (1.2 * np.cos(0.01 * step * 2 / 3) - 0.5 * speed - np.sin(angle))
        angle = angle + 0.01 * speed
    return angle


def timed(run):
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, zlib.crc32(result)


def on_threads():
    def run(threads):
        hotloop.set_threads(threads)
        return timed(lambda: ensemble(np.arange(MEMBERS), STEPS))

    ensemble(np.arange(MEMBERS // 4), STEPS)
    hotloop.settle()
    return [[run(threads) for threads in (1, 2)] for _ in range(ROUNDS)]


def on_dask():
    import dask.array as da
    from dask.distributed import Client

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        both = list(client.nthreads())

        def run(workers, members=MEMBERS):
            numbers = da.arange(members, chunks=members // 8)
            results = numbers.map_blocks(ensemble, STEPS, meta=np.empty(0))
            return client.compute(results, workers=workers, sync=True)

        for worker in both:
            run([worker], MEMBERS // 8)
        client.run(hotloop.settle)
        return [[timed(functools.partial(run, both[:count])) for count in (1, 2)] for _ in range(ROUNDS)]


def as_rank():
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    numbers = np.array_split(np.arange(MEMBERS), world.size)[world.rank]
    ensemble(numbers[:1024], STEPS)
    world.barrier()
    seconds, checksum = timed(lambda: np.concatenate(world.gather(ensemble(numbers, STEPS)) or [[]]))
    if world.rank == 0:
        print(seconds, checksum)


def on_mpi():
    def run(ranks):
        mpiexec = os.path.join(sysconfig.get_path("scripts"), "mpiexec")
        command = [mpiexec, "-hosts", "127.0.0.1", "-bind-to", "core", "-n", str(ranks), sys.executable, __file__]
        seconds, checksum = subprocess.run([*command, "rank"], check=True, stdout=subprocess.PIPE).stdout.split()
        return float(seconds), int(checksum)

    return [[run(ranks) for ranks in (1, 2)] for _ in range(ROUNDS)]


if __name__ == "__main__" and sys.argv[1:] == ["rank"]:
    as_rank()
elif __name__ == "__main__":
    os.environ["HOTLOOP_THREADS"] = "1"
    checksums, engines = set(), {"threads": on_threads, "dask": on_dask, "mpi": on_mpi}
    for name in sys.argv[1:] or engines:
        runs = list(zip(*engines[name](), strict=True))
        one, two = (statistics.median(seconds for seconds, _ in each) for each in runs)
        checksums.update(checksum for each in runs for _, checksum in each)
        rounds = ", ".join(f"{a:.2f}/{b:.2f}" for (a, _), (b, _) in zip(*runs, strict=True))
        print(f"{name:8} one {one:.3f} s, two {two:.3f} s, {one / two:.2f}x  (rounds: {rounds})", flush=True)
    print("all results have the same bits" if len(checksums) == 1 else "THE RESULTS DIFFER")
