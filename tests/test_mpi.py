"""The examples, and hotloop's manners, on real ranks."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import devices
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hotloop
from hotloop import launchers

EXAMPLES = Path(__file__).parents[1] / "examples"
CPUS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


@pytest.fixture
def mpiexec(tmp_path):
    program = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
    if not program:
        devices._missing("MPICH has no wheel for this system")
    environment = {k: v for k, v in os.environ.items() if k not in ("HOTLOOP_THREADS", "OMP_NUM_THREADS")}
    environment["HOTLOOP_CACHE_DIR"] = str(tmp_path / "cache")

    def run(ranks, *command, binding="none"):
        start = [program, "-hosts", "127.0.0.1", "-bind-to", binding, "-n", str(ranks), sys.executable]
        result = subprocess.run(
            [*start, *command], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def test_heat_is_the_same_on_any_number_of_ranks(mpiexec, tmp_path):
    plates = []
    for ranks in (1, 3):
        mpiexec(ranks, "-m", "mpi4py", EXAMPLES / "heat_mpi.py", "--size=50", "--steps=30", "--halo=7", "--seed=4")
        plates.append(np.load(tmp_path / "heat.npy"))
    u = hotloop.random.uniform(4, np.arange(50)[:, None], np.arange(50))
    for _ in range(30):
        u[1:-1, 1:-1] = 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + u[1:-1, 1:-1])
    assert_allclose(plates[0], u, rtol=1e-13)
    assert_array_equal(*plates)


def test_rays_are_the_same_on_any_number_of_ranks(mpiexec, tmp_path):
    ends = []
    for ranks in (1, 2):
        output = mpiexec(ranks, "-m", "mpi4py", EXAMPLES / "rays_mpi.py", "--rays=37", "--steps=900")
        assert output.count("37 of 37 rays were launched") == 1
        ends.append(np.load(tmp_path / "rays.npy"))
    assert_array_equal(*ends)
    assert ends[0][:, 0].tolist() == list(range(37)) and len(set(ends[0][:, 3])) == 37
    assert 0 < ends[0][:, -1].mean() < 0.99


REPORT = """
import json, numpy as np, hotloop
from hotloop.runtime import native
from mpi4py import MPI

kernel = hotloop.jit(lambda x: np.exp(x).sum())
MPI.COMM_WORLD.barrier()
kernel(np.ones(9))
facts = MPI.COMM_WORLD.gather([kernel.stats().compiles, native.thread_count()])
facts and print(json.dumps(facts))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux binds ranks")
def test_ranks_share_the_cores_and_one_compile(mpiexec):
    share = max(CPUS // 2, 1)
    (first, threads), (second, others) = json.loads(mpiexec(2, "-c", REPORT))
    assert first + second == 1 and threads == others <= share
    assert json.loads(mpiexec(1, "-c", REPORT, binding="hwthread")) == [[0, 1]]


SENDING = """
import hotloop
from mpi4py import MPI

world = MPI.COMM_WORLD
try:
    hotloop.jit(lambda x: world.isend(x, 0) and None)(2.0)
except hotloop.CompileError as error:
    print(error.problem)
hotloop.jit(lambda x: hotloop.callback(world.isend, None, x + 1, 0))(2.0)
print(world.recv(), world.iprobe())
"""


def test_compiling_sends_no_message(mpiexec):
    assert mpiexec(1, "-c", SENDING) == "`isend` is not supported inside a compiled function\n3.0 False\n"


def test_ranks_take_the_devices_in_turn(mpiexec):
    devices.require("opencl")
    from hotloop.runtime.gpu.contexts import open_contexts

    names = [each.name for each in open_contexts("opencl:all")]
    script = """
import os, numpy as np, hotloop
result = hotloop.jit(lambda x: x + 1, device="opencl")(hotloop.to_device(np.ones(9), "opencl"))
os.write(1, f"{os.environ['PMI_RANK']} {result.device} {hotloop.to_device([1], 'opencl:0').device}\\n".encode())
"""
    lines = sorted(mpiexec(3, "-c", script).splitlines())
    assert lines == [f"{rank} {names[rank % len(names)]} opencl:0" for rank in range(3)]


@pytest.mark.parametrize(
    ("variables", "rank", "share"),
    [
        ({}, None, []),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "2", "OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 2, [6]),
        ({"PALS_LOCAL_RANKID": "0", "PALS_LOCAL_SIZE": "100"}, 0, [1]),
        ({"SLURM_LOCALID": "0"}, None, []),
        ({"SLURM_LOCALID": "1", "SLURM_NODEID": "1", "SLURM_STEP_TASKS_PER_NODE": "4(x2),3"}, 1, [6]),
        ({"SLURM_LOCALID": "1", "SLURM_NODEID": "2", "SLURM_STEP_TASKS_PER_NODE": "4(x2),3"}, 1, [8]),
        ({"SLURM_LOCALID": "0", "SLURM_CPUS_ON_NODE": "8", "SLURM_STEP_TASKS_PER_NODE": "4"}, 0, [2]),
        ({"MPI_LOCALRANKID": "x"}, None, []),
    ],
)
def test_other_launchers(monkeypatch, variables, rank, share):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(launchers, "_launchers_cpus", lambda mark: 32)
    monkeypatch.delitem(sys.modules, "distributed.worker", raising=False)
    assert (launchers.local_rank(), launchers.shares([24])) == (rank, share)
