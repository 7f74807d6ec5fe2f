"""Kernels on a device: the workloads' answers, CLBlast, bandwidth, threads and leaks, and the peers on an NVIDIA GPU.

    python benchmarks/gpu.py [--device cuda] [--races FOLDER] [PART ...]

FOLDER has `race.py` and `workloads/`. Data is on the device, and each timed call waits for its result.
"""

import argparse
import ctypes
import ctypes.util
import gc
import importlib
import inspect
import math
import os
import statistics
import subprocess
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from timing import medians

import hotloop
from hotloop.runtime.gpu.contexts import open_contexts

ROW_MAJOR, AS_IT_IS = 101, 111
SIZES = {"axpy": (1 << 16, 1 << 24), "dot": (1 << 16, 1 << 24), "gemv": (256, 4096), "gemm": (256, 1024)}


def axpy(a, x, y):
    y += a * x


def dot(x, y):
    return x @ y


def gemv(a, x, y):
    y[:] = a @ x


def gemm(a, b, c):
    c[:] = a @ b


def copy(x, y):
    y[:] = x


def triad(a, x, y, z):
    z[:] = a * x + y


def random(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape, dtype)


def waiting(context, function, *arguments):
    kernel = function if isinstance(function, hotloop.Kernel) else hotloop.jit(function)
    there = [hotloop.to_device(x) if isinstance(x, np.ndarray) else x for x in arguments]

    def run():
        result = kernel(*there)
        context.finish()
        return result

    return run, there


def settled(runs, seconds):
    for run in runs.values():
        run()
    medians(runs, 0.3 * len(runs), 1)
    hotloop.settle()
    return medians(runs, seconds)


class CLBlast:
    """It has a context of its own on the same device."""

    def __init__(self, index):
        import pyopencl

        from hotloop.runtime.gpu.opencl import _devices

        self.cl, self.library = pyopencl, ctypes.CDLL(ctypes.util.find_library("clblast"))
        self.queue = pyopencl.CommandQueue(pyopencl.Context([_devices()[index]]))

    def prepare(self, name, arguments):
        """Return a function that runs the routine and waits, and one that reads its result."""
        cl, size, arrays = self.cl, ctypes.c_size_t, [x for x in arguments if isinstance(x, np.ndarray)]
        letter, real = ("S", ctypes.c_float) if arrays[0].dtype == np.float32 else ("D", ctypes.c_double)
        arrays += [np.zeros(1, arrays[0].dtype)] * (name == "dot")
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        buffers, n = [cl.Buffer(self.queue.context, flags, hostbuf=x) for x in arrays], size(len(arrays[0]))
        a, b, *c = [
            (ctypes.c_void_p(x.int_ptr), size(0), n if y.ndim > 1 else size(1))
            for x, y in zip(buffers, arrays, strict=True)
        ]
        given = {
            "axpy": lambda: (n, real(arguments[0]), *a, *b),
            "dot": lambda: (n, *c[0][:2], *a, *b),
            "gemv": lambda: (ROW_MAJOR, AS_IT_IS, n, n, real(1), *a, *b, real(0), *c[0]),
            "gemm": lambda: (ROW_MAJOR, AS_IT_IS, AS_IT_IS, n, n, n, real(1), *a, *b, real(0), *c[0]),
        }[name]()
        routine = getattr(self.library, f"CLBlast{letter}{name}")
        queue, result = ctypes.byref(ctypes.c_void_p(self.queue.int_ptr)), np.empty_like(arrays[-1])

        def read():
            cl.enqueue_copy(self.queue, result, buffers[-1])
            return result

        def run():
            assert routine(*given, queue, None) == 0
            return read() if name == "dot" else self.queue.finish()

        return run, read


def blas(context, options):
    if not context.name.startswith("opencl") or not ctypes.util.find_library("clblast"):
        print("left out: it needs an OpenCL device and CLBlast (apt install libclblast-dev)")
        return
    peer, ratios, races = CLBlast(context.index), [], [(x, n) for x in options.routines for n in SIZES[x]]
    for dtype in map(np.dtype, options.dtypes):
        for name, n in races:
            shapes = {"axpy": [(n,)] * 2, "dot": [(n,)] * 2, "gemv": [(n, n), (n,), (n,)], "gemm": [(n, n)] * 3}[name]
            arguments = [0.5] * (name == "axpy") + [random(*x, dtype=dtype) + k for k, x in enumerate(shapes)]
            (ours, there), (theirs, read) = waiting(context, globals()[name], *arguments), peer.prepare(name, arguments)
            result, _ = ours(), theirs()
            got, want = np.ravel(there[-1] if result is None else result), read().ravel()
            assert np.linalg.norm(got - want) <= 1e-3 * np.linalg.norm(want)
            times = settled({"ours": ours, "theirs": theirs}, options.seconds)
            ratios.append(times["theirs"] / times["ours"])
            # Billions of bytes a second, or for gemm of operations.
            amount = (
                2 * n**3 if name == "gemm" else (sum(map(math.prod, shapes)) + n * (name == "axpy")) * dtype.itemsize
            )
            ours, theirs = (f"{x * 1e3:.3g} ms ({amount / x / 1e9:.1f} G/s)" for x in times.values())
            print(f"{name} {dtype} {n}: {ratios[-1]:.2f}x; hotloop {ours}, CLBlast {theirs}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x CLBlast, worst {min(ratios):.2f}x")


def driver_copy(context, source, target):
    """The driver's own copy within the device."""
    driver, buffers = context.driver, [each._mirror.block.buffer for each in (target, source)]
    if context.name.startswith("cuda"):
        from cuda.bindings.driver import cuMemcpyDtoD

        with driver._context:
            assert not cuMemcpyDtoD(*buffers, source.nbytes)[0]
    else:
        importlib.import_module("pyopencl").enqueue_copy(driver._queue, *buffers)
    context.finish()


def streams(context, options):
    x = random(1 << 24 if context.driver.device.style == "cpu" else 1 << 27)
    jobs = {"copy": (copy, x, x), "axpy": (axpy, 0.5, x, x), "triad": (triad, 0.5, x, x, x), "dot": (dot, x, x)}
    prepared = {name: waiting(context, *job) for name, job in jobs.items()}
    runs = {"driver's copy": lambda: driver_copy(context, *prepared["copy"][1])} | {
        k: v[0] for k, v in prepared.items()
    }
    passes = {"axpy": 3, "triad": 3}
    rates = {name: passes.get(name, 2) * x.nbytes / each for name, each in settled(runs, 3 * options.seconds).items()}
    best = max(rates["driver's copy"], rates["copy"])
    for name, rate in rates.items():
        print(f"{name}: {rate / 1e9:.1f} GB/s, {rate / best:.0%} of the faster copy")


def overheads(context, options):
    run, there = waiting(context, axpy, 0.5, random(1000), random(1000))
    kernel, x, y = hotloop.jit(axpy), random(1000), random(1000)
    queued = lambda: ([kernel(*there) for _ in range(100)], context.finish())  # noqa: E731
    times = settled(
        {"launch and wait": run, "NumPy arguments": lambda: kernel(0.5, x, y), "queued": queued}, options.seconds
    )
    times["queued"] /= 100
    print("; ".join(f"{name} {each * 1e6:.1f} us" for name, each in times.items()))


def leaks(context, options):
    """A second device of the same kind has no other user, so its context is made and dropped in every round."""
    name = f"{context.name.partition(':')[0]}:{len(context.driver.names()) - 1}"
    x = np.arange(100_000)

    def work(kernel, k):
        for _ in range(10):
            assert kernel(hotloop.to_device(x, name), x * k) == k * (x @ x)

    def resident():
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

    sizes = []
    with ThreadPoolExecutor(16) as pool:
        for _ in range(options.rounds):
            list(pool.map(work, [hotloop.jit(dot, device=name)] * 16, range(16)))
            sizes.append(resident())
    programs, quarter = hotloop.cache.stats()["programs"].entries, len(sizes) // 4
    print(f"{160 * len(sizes)} right results in 16 threads on {name}; {programs} programs are left")
    print(
        "resident MiB in each quarter:", *(f"{statistics.median(sizes[k * quarter :][:quarter]):.0f}" for k in range(4))
    )


def workloads(options):
    sys.path.insert(0, str(options.races))
    race = importlib.import_module("race")
    paths = sorted((options.races / "workloads").glob("*.py"))
    return race, {x.stem: race.load(x) for x in paths if not options.only or x.stem in options.only}


def answers(context, options):
    race, found = workloads(options)
    for name, workload in found.items():
        launches, start = context.launches, time.perf_counter()
        got, want = (
            race.prepare(workload, who, workload.inputs("check", np.random.default_rng(0)))()
            for who in ("hotloop", "python")
        )
        error, launches = race.error(race.as_arrays(got), race.as_arrays(want)), context.launches - launches
        verdict = "right" if error <= workload.TOLERANCE and launches else "FAILED"
        print(
            f"{name}: {verdict}, error {error:.1e}, {launches} launches, {time.perf_counter() - start:.1f} s",
            flush=True,
        )
        options.failures += verdict != "right"


def with_cupy(workload, arguments):
    """The NumPy text itself, with CuPy as `np`."""
    import cupy

    scope = {**vars(workload), "np": cupy}
    for name, each in vars(workload).items():
        if inspect.isfunction(each) and each.__module__ == workload.__name__:
            scope[name] = types.FunctionType(each.__code__, scope, name, each.__defaults__)
    there = [cupy.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments]
    return lambda: (scope["kernel"](*there), cupy.cuda.Device().synchronize())[0]


def with_torch(workload, arguments):
    import torch

    compiled = torch.compile(torch.compiler.wrap_numpy(workload.kernel), fullgraph=True)
    there = [torch.as_tensor(x, device="cuda") if isinstance(x, np.ndarray) else x for x in arguments]

    def run():
        with torch.device("cuda"):
            return compiled(*there), torch.cuda.synchronize()

    return lambda: run()[0]


def with_jax(workload, arguments):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    assert importlib.import_module("jax").default_backend() == "gpu"
    return workload.with_jax(*arguments)


def on_host(results):
    results = results if isinstance(results, tuple | list) else [results]
    return [np.asarray(x.cpu() if hasattr(x, "cpu") else x.get() if hasattr(x, "get") else x) for x in results]


def has_loops_over_elements(workload):
    """CuPy would launch for each element, and torch.compile would unroll them all."""
    return any(text in inspect.getsource(workload.kernel) for text in ("range(len(", "enumerate(", ".size)", "while "))


def races(context, options):
    (race, found), ratios = workloads(options), []
    for name, workload in found.items():
        arguments = workload.inputs("large", np.random.default_rng(0))
        if hasattr(workload, "with_hotloop"):
            there = [hotloop.to_device(x) if isinstance(x, np.ndarray) else x for x in arguments]
            launch = workload.with_hotloop(*there)
            runs = {"hotloop": lambda launch=launch: (launch(), context.finish())[0]}
        else:
            runs = {"hotloop": waiting(context, workload.kernel, *arguments)[0]}
        want, failed = on_host(runs["hotloop"]()), []
        peers = (with_jax, *(() if has_loops_over_elements(workload) else (with_cupy, with_torch)))
        for peer in peers if context.name.startswith("cuda") else ():
            try:
                run = peer(workload, arguments)
                assert race.error(on_host(run()), want) <= workload.TOLERANCE, "another result"
                runs[peer.__name__[5:]] = run
            except Exception as error:
                failed.append(f"{peer.__name__[5:]} FAILED ({type(error).__name__}: {str(error)[:60]})")
        times = settled(runs, options.seconds)
        ratios += [min(list(times.values())[1:]) / times["hotloop"]] if len(times) > 1 else []
        entries = [f"{ratios[-1]:.2f}x"] if len(times) > 1 else []
        print(
            f"{name}:",
            "; ".join([*entries, *(f"{who} {x * 1e3:.4g} ms" for who, x in times.items()), *failed]),
            flush=True,
        )
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x the fastest peer over {len(ratios)} races")


def tests(context, options):
    folder = Path(__file__).parents[1] / "tests"
    environment = {name: value for name, value in os.environ.items() if name != "HOTLOOP_DEVICE"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *folder.glob("test_gpu_*.py")], env={**environment, "EVERY_DEVICE": "1"}
    )
    options.failures += done.returncode != 0


PARTS = {each.__name__: each for each in (tests, answers, blas, streams, overheads, leaks, races)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument("--device", help="default: CUDA if there is a GPU for it, else OpenCL")
    parser.add_argument("--races", type=Path, default=Path(__file__).parents[2] / "shared" / "bench")
    parser.add_argument("--only", nargs="+", help="the workloads to run")
    parser.add_argument("--routines", nargs="+", default=list(SIZES), choices=list(SIZES))
    parser.add_argument("--dtypes", nargs="+", default=["float32", "float64"], choices=["float32", "float64"])
    parser.add_argument("--seconds", type=float, default=1.0, help="the timing budget of each race")
    parser.add_argument("--rounds", type=int, default=100, help="the contexts that `leaks` makes")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    options.failures = 0
    try:
        context = open_contexts(options.device or "cuda")[0]
    except hotloop.DeviceError:
        context = open_contexts(options.device or "opencl")[0]
    os.environ["HOTLOOP_DEVICE"] = context.name
    for name in options.parts or PARTS:
        print(f"\n{name} on {context.name}, {context.driver.device.name}", flush=True)
        if name in ("answers", "races") and not (options.races / "race.py").exists():
            print("left out: --races must name the folder of race.py")
        else:
            PARTS[name](context, options)
    return int(options.failures > 0)


if __name__ == "__main__":
    sys.exit(main())
