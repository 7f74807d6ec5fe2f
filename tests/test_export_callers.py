"""Real programs in C, C++ and Fortran call exported kernels, here and on other machines."""

import ctypes
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from devices import _SOURCES, simulated_driver, use
from exported import Failed, Loaded, run, tool
from oracle import random
from typer.testing import CliRunner

import hotloop
from hotloop.backends.llvm.target import PROCESSORS, host_machine
from hotloop.cli.main import app

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the commands are those of Linux")
STRICT = "-Wall", "-Wextra", "-pedantic", "-Werror"


def waves(x, k, seed):
    """It takes threads, temporaries, the C library, wide integers, a scatter and a check."""
    y = np.sin(x * 1e20) + np.exp(-x) * np.fmod(x, 0.3) + np.floor(x * 4)
    return np.bincount(k, y)[k[::-1]], y.sum() + seed * seed % 1_000_003 // 7


# It calls from several threads, also after the pool has gone to sleep and after a fork, and prints the results.
WAVES_IN_C = """
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include "waves.h"
#include "waves.h"
#define N 30000
static double x[N], y[4][N + 1];
static int64_t k[N];

static void *call(void *result) {
    double *out = (double *)result;
    for (int round = 0; round < 3; round++)
        if (waves(x, N, k, N, 1LL << 40, out, N, out + N)) exit(2);
    if (*waves_error()) exit(3);
    return NULL;
}

int main(void) {
    pthread_t threads[3];
    struct timespec pause = {0, 20000000};
    int status;
    for (int i = 0; i < N; i++) x[i] = i / 4096.0, k[i] = i % 7;
    if (waves_set_threads(3) != WAVES_OK) return 4;
    call(y[3]);
    k[5] = -1;
    if (waves(x, N, k, N, 1, y[0], N, y[0] + N) != WAVES_VALUE_ERROR || !strstr(waves_error(), "negative")) return 5;
    k[5] = 5;
    nanosleep(&pause, NULL);
    for (int t = 0; t < 3; t++) pthread_create(threads + t, NULL, call, y[t]);
    for (int t = 0; t < 3; t++) pthread_join(threads[t], NULL);
    for (int t = 0; t < 3; t++) if (memcmp(y[t], y[3], sizeof y[t])) return 6;
    if (FORKS) {
        if (!fork()) _exit(waves(x, N, k, N, 1LL << 40, y[0], N, y[0] + N) || memcmp(y[0], y[3], sizeof y[0]));
        if (wait(&status) < 0 || status) return 7;
    }
    for (int i = N - 7; i <= N; i++) printf("%a\\n", y[3][i]);
    return 0;
}
"""
WAVES = np.arange(30000) / 4096, np.arange(30000) % 7, 1 << 40


def printed_by_waves(folder, compiler, *emulator):
    (folder / "main.c").write_text(WAVES_IN_C)
    flags = ["-static", "-DFORKS=0"] if emulator else ["-DFORKS=1"]
    run(tool(compiler), "-std=c99", *STRICT, *flags, "main.c", "waves.o", "-lm", "-pthread", folder=folder)
    return [float.fromhex(each) for each in run(*emulator, "./a.out", folder=folder).split()]


def ending_of(results):
    return [*results[0][-7:], results[1]]


def test_c_gets_the_jits_bits_on_several_threads(tmp_path):
    hotloop.export(waves, *WAVES, path=tmp_path / "waves")
    assert printed_by_waves(tmp_path, "gcc") == ending_of(hotloop.jit(waves)(*WAVES))


def test_arm_code_runs(tmp_path):
    is_native = host_machine().family == "neon"
    files = hotloop.export(waves, *WAVES, path=tmp_path / "waves", target="aarch64-linux")
    commands = ["gcc"] if is_native else ["aarch64-linux-gnu-gcc", tool("qemu-aarch64")]
    np.testing.assert_allclose(printed_by_waves(tmp_path, *commands), ending_of(waves(*WAVES)), rtol=1e-13)
    machine_of_elf, aarch64 = files.library.read_bytes()[18], 183
    assert machine_of_elf == aarch64


C_LIBRARY = "atoi calloc floor fma fmod free getenv malloc memcmp memcpy memmove memset sin strlen trunc"
SYMBOLS = {
    "macos": f"{C_LIBRARY} _tlv_bootstrap __bzero bzero madvise sched_yield snprintf sysconf timespec_get usleep "
    "pthread_\\w+",
    "windows": f"{C_LIBRARY} CloseHandle CreateSemaphoreA CreateThread GetActiveProcessorCount GetCurrentThreadId "
    "ReleaseSemaphore Sleep SwitchToThread WaitForSingleObject __chkstk __stdio_common_vsprintf _fltused "
    "_timespec64_get _tls_index",
}


@pytest.mark.parametrize("system", ["macos", "windows"])
@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_other_systems_objects_need_only_their_own_libraries(tmp_path, architecture, system):
    files = hotloop.export(waves, *WAVES, path=tmp_path / "waves", target=f"{architecture}-{system}")

    def symbols(*flags):
        names = run(tool("llvm-nm"), "--just-symbol-name", *flags, files.object).split()
        return {each.removeprefix("_" * (system == "macos")) for each in names}

    needed = symbols("--undefined-only")
    assert {"malloc", "sin"} <= needed
    assert [each for each in needed if not re.fullmatch(SYMBOLS[system].replace(" ", "|"), each)] == []
    # The others are constants, which a linker for Windows merges by name.
    public = {each for each in symbols("--defined-only", "--extern-only") if not re.match(r"hotloop_|__\w+@", each)}
    assert public == {"waves", "waves_error", "waves_set_threads"}


def test_llvm_knows_every_processor_as_its_family():
    """A name that it does not know would end the process."""
    script = """
from hotloop.backends.llvm.target import PROCESSORS, assembly_of, machine_for
text = "define <8 x i64> @f(<8 x i64> %a) { %b = add <8 x i64> %a, %a ret <8 x i64> %b }"
signs = {"avx512": "%zmm", "avx2": "vpaddq\\t%ymm", "sse2": "%xmm", "neon": ".2d"}
for family, names in PROCESSORS.items():
    for name in names:
        machine = machine_for(name, "aarch64-linux" if family == "neon" else "x86_64-linux")._replace(features="")
        found = assembly_of(text, machine)
        print(next(x for x, sign in signs.items() if sign in found))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stderr, done.stdout.split()) == ("", [family for family, names in PROCESSORS.items() for _ in names])


@pytest.mark.skipif(host_machine().family not in ("avx2", "avx512"), reason="it needs AVX2")
@pytest.mark.parametrize(("family", "register", "wider"), [("sse2", "xmm", "ymm"), ("avx2", "ymm", "zmm")])
def test_the_jit_can_be_held_to_the_vectors_of_an_export(tmp_path, family, register, wider):
    (tmp_path / "model.py").write_text(
        "import numpy as np, hotloop\n"
        "f = hotloop.jit(lambda x: (np.exp(x) * x + np.sin(x * 1e20)).sum())\n"
        "x = np.arange(5000) / 4096\n"
        "if __name__ == '__main__':\n"
        "    print(f(x).hex(), f.explain(x).assembly)\n"
    )
    held = run(sys.executable, "model.py", folder=tmp_path, HOTLOOP_VECTORS=family, HOTLOOP_THREADS="3")
    assert register in held and wider not in held
    result = CliRunner().invoke(app, ["export", f"{tmp_path}/model.py:f", "x", "-o", f"{tmp_path}/f", "--cpu", family])
    assert result.output.split() == [f"{tmp_path}/{each}" for each in ("f.o", "f.h", "f.f90", "libf.so")]
    assert wider not in run(tool("objdump"), "-d", tmp_path / "f.o")
    library, x, total = ctypes.CDLL(tmp_path / "libf.so"), np.arange(5000) / 4096, ctypes.c_double()
    library.f_set_threads(3)
    assert library.f(ctypes.c_void_p(x.ctypes.data), ctypes.c_int64(5000), ctypes.byref(total)) == 0
    assert total.value.hex() == held.split()[0]


def awkward(double, I, i, size, status, θ, _, *new):  # noqa: E741
    """Ends */ here? /* ??/
    #error A line that runs on \\
    !$omp barrier, ünïcode \u202e and a null \0, then 100%.
    """
    return (double + I + i + size + status + θ + _ + new[0]) * 1j


def transform(a, picks, scale, flag):
    a[0, 1] = scale
    return a @ a.T, a[:, 0][a[:, 0] > 1], a[picks].sum() if flag else 0.0


IN_CPP = """
#include <complex.h>
#include <cstdio>
#include <vector>
#include "dönüş 1.h"
#include "transform.h"

int main() {
    std::vector<double> a = {1, 2, 3, 4, 5, 6}, square(4);
    std::complex<double> z;
    double *kept, total;
    int64_t count, picks[] = {1, -1};
    if (donus_1(1, 2, 3, 4, 5, 6, 7, 8, &z)) return 1;
    if (transform(a.data(), 2, 3, picks, 2, 9, true, square.data(), 2, 2, &kept, &count, &total)) return 2;
    std::printf("%g %g %g %g %g %d", z.imag(), a[1], square[1], kept[0], total, (int)count);
    transform_free(kept);
}
"""
IN_FORTRAN = """
program main
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use donus_1_module
  use transform_module
  implicit none
  real(real64) :: a(2, 6), square(2, 2), total
  real(real64), allocatable :: kept(:)
  complex(real64) :: z
  integer :: status
  a = 0
  a(1, ::2) = [1, 2, 3]
  a(2, ::2) = [4, 5, 6]
  call donus_1(1, 2, 3, 4, 5, 6, 7, 8, z)
  call transform_set_threads(2)
  call transform(a(:, ::2), [1_int64, -1_int64], 9_int64, .true., square, kept, total)
  print "(6(i0, 1x))", nint([aimag(z), a(1, 3), square(1, 2), kept(1), total]), size(kept)
  call transform(a, [2_int64], 9, .true., square, kept, total, status)
  if (status /= TRANSFORM_INDEX_ERROR .or. allocated(kept)) stop 2
  print "(a)", transform_error()
  call transform(a, [1_int64], 9, .true., square(:1, :), kept, total)
end program
"""


@pytest.fixture(scope="module")
def two_kernels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two kernels é")
    hotloop.export(awkward, *range(8), path=folder / "dönüş 1")
    hotloop.export(transform, np.ones((2, 3)), np.ones(2, int), 9, True, path=folder / "transform")
    return folder


@pytest.mark.parametrize("kernels", [["dönüş 1.o", "transform.o"], ["-L.", "-ldönüş 1", "-ltransform"]])
def test_cpp_links_two_kernels_that_share_their_threads(two_kernels, kernels):
    (two_kernels / "main.cpp").write_text(IN_CPP, "utf-8")
    run(tool("g++"), "-std=c++11", *STRICT, "main.cpp", *kernels, "-pthread", folder=two_kernels)
    assert run("./a.out", folder=two_kernels, LD_LIBRARY_PATH=".") == "36 9 67 4 30 1"
    assert len(re.findall("hotloop_team", run("nm", "a.out", folder=two_kernels))) == (kernels[0] != "-L.")
    assert "int64_t theta" in (two_kernels / "dönüş 1.h").read_text("utf-8")


def test_fortran_indexes_as_python_does(two_kernels):
    (two_kernels / "main.f90").write_text(IN_FORTRAN)
    files = "dönüş 1.f90", "transform.f90", "main.f90", "dönüş 1.o", "transform.o"
    run(tool("gfortran"), "-std=f2008", "-cpp", "-fopenmp", "-fcheck=bounds", *STRICT, *files, folder=two_kernels)
    done = subprocess.run("./a.out", cwd=two_kernels, capture_output=True, text=True)
    assert done.stdout.splitlines()[0] == "36 9 67 4 30 1"
    assert "IndexError: index 2 is out of bounds" in done.stdout
    assert done.returncode == 1 and "result_0_extent0 must be 2, not 1" in done.stderr


def test_the_manuals_programs_run(tmp_path):
    manual = (Path(__file__).parent.parent / "docs/export.md").read_text("utf-8")
    blocks = re.findall(r"```(\w+)\n(.*?)```", manual, re.DOTALL)
    (tmp_path / "model.py").write_text(blocks[0][1].partition("files =")[0])
    run("sh", "-c", f"{sys.executable} -m {blocks[1][1].splitlines()[0]}", folder=tmp_path)
    push = runpy.run_path(tmp_path / "model.py")["push"].__wrapped__
    wanted = [f"{each:.2f}" for each in push(np.eye(2, 3) * [1, 2, 0], np.zeros((2, 3)), 0.01, 100)]
    for name, (_, source), (_, command) in (("main.c", *blocks[2:4]), ("main.f90", *blocks[4:6])):
        (tmp_path / "out" / name).write_text(source)
        tool(command.split()[0])
        assert run("sh", "-c", f"{command.strip()} && ./a.out", folder=tmp_path / "out").split() == wanted


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["model.py"], "name the function as"),
        (["missing.py:f"], "there is no file"),
        (["missing:f"], "No module named"),
        (["math:nothing"], "NameError"),
        (["math:sqrt", "np.zeros("], "SyntaxError"),
        (["math:sqrt", "-1.0", "--cpus", "avx2"], "no option --cpus"),
        (["builtins:print", "-1.0", "-o", "show"], "needs Python"),
    ],
)
def test_the_command_explains_what_is_wrong(tmp_path, monkeypatch, words, problem):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    result = CliRunner().invoke(app, ["export", *words])
    assert result.exit_code == 2 and problem in result.output


@pytest.mark.parametrize("line, problem", [("x = 1 +", "SyntaxError"), ("float('a')", "ValueError")])
@pytest.mark.parametrize("name", ["model.py", "MODEL.PY"])
def test_the_command_shows_the_line_of_a_model_that_fails(tmp_path, monkeypatch, name, line, problem):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / name).write_text(f"import math\n{line}\n")
    result = CliRunner().invoke(app, ["export", f"{name}:f"])
    assert result.exit_code == 1 and f'"{name}", line 2' in result.output and problem in result.output
    assert "runpy" not in result.output


SCALE = np.linspace(1, 2, 5)[::-1]


def relax(u, k, steps):
    u[0] = 1.0
    for _ in range(steps):
        u[1:-1] = (u[:-2] + u[2:]) / 2
    return u * SCALE[k], u.sum(), u[2:]


def test_a_cuda_kernel_runs_from_its_source(tmp_path, monkeypatch):
    use("cuda", monkeypatch)
    driver = simulated_driver()
    if driver is None and not shutil.which("nvcc"):
        pytest.skip("there is a GPU, but no nvcc")

    def simulated(files):
        assert bool(files.library) == bool(shutil.which("nvcc"))
        command = ["g++", "-shared", "-fPIC", "-w", "-ffp-contract=off", f"-I{_SOURCES}", "-x", "c++", files.source]
        run(*command, "-x", "none", files.object, driver._name, "-o", tmp_path / "simulated.so")
        return tmp_path / "simulated.so"

    kernel, u, k = hotloop.jit(relax, device="cuda"), random(3000), np.arange(3000) % 5
    loaded = Loaded(tmp_path, kernel, u, k, 2, library=driver and simulated)
    loaded.agrees(kernel, u, k, 2, exactly=True)
    loaded.agrees(relax, u[:100], k[:100] - 5, 0)
    changed, like = u.copy(), relax(u.copy(), k, 2)
    with pytest.raises(Failed, match="IndexError: index 5"):
        loaded(changed, k + 1, 2, like=like)
    np.testing.assert_array_equal(changed[2:], like[2])
    if driver is None:
        return

    def count(name, library=loaded.library):
        return ctypes.c_int.in_dll(library, name)

    # Arrays that are on the device stay there.
    arrays = [hotloop.to_device(each, "cuda") for each in (u, k, np.zeros(3000), np.zeros(2998))]
    places = [(ctypes.c_void_p(x._mirror.block.buffer), ctypes.c_int64(len(x))) for x in arrays]
    total, allocations = ctypes.c_double(), count("live_allocations", driver).value
    count("bytes_across").value = count("launches").value = 0
    words = (*places[0], *places[1], ctypes.c_int64(2), *places[2], ctypes.byref(total), *places[3])
    assert loaded.library.kernel(*words) == 0
    assert count("launches").value > 2 and count("bytes_across").value < 1000
    for got, want in zip((arrays[2], total, arrays[3], arrays[0]), (*like, changed), strict=True):
        np.testing.assert_allclose(np.asarray(got), want, rtol=1e-12)
    count("launches_fail").value = 1
    with pytest.raises(Failed, match="8, 'CUDA: invalid argument'"):
        loaded(u, k, 2, like=like)
    assert count("live_allocations", driver).value == allocations
