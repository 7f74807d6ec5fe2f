"""Kernels as Python objects, and as citizens of a process."""

import gc
import inspect
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import agree, random

import hotloop
from hotloop.runtime import background, buffers, cores, kernel, layouts, native, variants


@hotloop.jit
def centred(x, scale=1.0):
    """Subtract the mean."""
    return (x - x.mean()) * scale


def run_script(folder, source, **environment):
    (folder / "script.py").write_text(textwrap.dedent(source))
    command = [sys.executable, str(folder / "script.py")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env={**os.environ, **environment})
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_kernel_looks_like_its_function():
    assert (centred.__name__, centred.__doc__) == ("centred", "Subtract the mean.")
    assert str(inspect.signature(centred)) == "(x, scale=1.0)"
    assert hotloop.jit()(centred) is centred
    assert pickle.loads(pickle.dumps(centred)) is centred
    assert pickle.loads(pickle.dumps(hotloop.jit(np.sqrt)))(4.0) == 2.0
    assert centred.__call__(np.array([1.0, 3.0]), scale=2).tolist() == [-2, 2]


def test_new_lengths_and_values_do_not_recompile():
    def relax(u, rate, steps):
        for _ in range(steps):
            u = u + rate * (1 - u)
        return u[1:] - u[:-1]

    compiled = hotloop.jit(relax)
    for size in range(2, 60):
        agree(relax, random(size), size / 100, size % 7, kernel=compiled, ulps=64)
    assert compiled.stats().compiles == 1


def test_arrays_of_one_length_may_differ_later():
    compiled = hotloop.jit(lambda a, b: (a * 2, b * 2))
    assert [len(each) for n in (5, 6) for each in compiled(np.ones(5), np.ones(n))] == [5, 5, 5, 6]
    assert compiled.stats().compiles == 1


def test_variants_are_bounded(monkeypatch):
    monkeypatch.setattr(variants, "MOST_VARIANTS", 3)
    compiled = hotloop.jit(lambda name: len(name))
    assert [compiled("x" * n) for n in (*range(6), 0)] == [*range(6), 0]
    assert len(compiled._variants) == 3


def test_nothing_leaks():
    table = np.ones(50)

    def work(x, fail):
        for _ in range(3):
            x = np.concatenate((x[1:], table[:1])) * 2
        if fail:
            raise ValueError("no")
        return x[::2], {"all": x}, table

    def call_both_ways():
        compiled(argument, False)
        with pytest.raises(ValueError, match="no"):
            compiled(argument, True)

    compiled, argument = hotloop.jit(work), np.ones(30_000)
    call_both_ways()
    gc.collect()
    before = [sys.getrefcount(each) for each in (table, argument, argument.dtype)], pooled_bytes()
    tracemalloc.start()
    for _ in range(500):
        call_both_ways()
    gc.collect()
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    # Every buffer came back to the pool, or its size would have changed.
    assert ([sys.getrefcount(each) for each in (table, argument, argument.dtype)], pooled_bytes()) == before
    assert grown < 20_000


def pooled_bytes():
    return layouts.word_at(native.runtime().library["buffer_pool"] + 8 * buffers.Pool.BYTES)


def test_buffer_pool_is_capped():
    make = hotloop.jit(lambda n: np.empty(n, np.uint8))
    arrays = [make((40 + k) << 20) for k in range(10)]
    del arrays
    assert buffers.POOL_BYTES / 2 < pooled_bytes() <= buffers.POOL_BYTES


def overflow_bytes():
    place = buffers.POOL_WORDS - buffers._WORDS_OF_EACH + buffers.Pool.BYTES
    return layouts.word_at(native.runtime().library["buffer_pool"] + 8 * place)


def test_buffers_past_the_cap_are_reused_in_a_loop_and_freed_after_it():
    make, size = hotloop.jit(lambda n: np.empty(n, np.uint8)), buffers.POOL_BYTES + 1

    def fill_overflow():
        # A stalled machine may let the second pass between two calls.
        assert any((make(size), None)[1] or overflow_bytes() == size for _ in range(20))

    fill_overflow()
    held = make(size)
    held[:: 1 << 20] = 7
    assert (overflow_bytes(), held[:: 1 << 20].sum()) == (0, 7 * 257)
    fill_overflow()
    larger = make(2 * size)
    assert (overflow_bytes(), larger.size) == (0, 2 * size)
    del held, larger
    end = time.monotonic() + 30
    while overflow_bytes() and time.monotonic() < end:
        time.sleep(0.05)
    assert overflow_bytes() == 0
    # One that nobody has been waiting for goes at once.
    make(size)
    assert overflow_bytes() == 0


def test_too_large_an_array_raises_memory_error():
    make = hotloop.jit(lambda n: np.empty((n, n)))
    # As in NumPy, a size that does not even fit 64 bits is a ValueError.
    for n, kind in ((2**24, MemoryError), (2**32, ValueError), (2**40, ValueError)):
        with pytest.raises(kind):
            make(n)
    assert make(5).shape == (5, 5)


def test_threads_share_a_kernel():
    compiled = hotloop.jit(lambda x: np.sin(x).sum())
    inputs = [random(200_000 + k) for k in range(8)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(compiled, inputs * 10))
    assert together == [compiled(each) for each in inputs] * 10
    assert compiled.stats().compiles == 1


def test_other_threads_run_during_a_long_call():
    def wait_for(flag, index):
        turns = 0
        while flag[index] == 0 and turns < 10**10:
            flag[turns % 2 + 2] += 1
            turns += 1
        return flag[index]

    compiled, flag = hotloop.jit(wait_for), np.ones(4, int)
    compiled(flag, 0)
    flag[0] = 0
    threading.Timer(0.05, flag.__setitem__, (0, 7)).start()
    assert compiled(flag, 0) == 7


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
@pytest.mark.parametrize("argument", ["0.3", "np.full(1000, 0.3)"])
def test_ctrl_c_stops_a_kernel_which_then_works_again(tmp_path, argument):
    source = f"""
        import signal, numpy as np, hotloop

        @hotloop.jit
        def orbit(x, steps):
            for _ in range(steps):
                x = 3.75 * x * (1 - x)
            return np.max(x)

        orbit({argument}, 1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            orbit({argument}, 10**15)
        except KeyboardInterrupt:
            print(round(orbit({argument}, 1), 4))
    """
    assert run_script(tmp_path, source, HOTLOOP_THREADS="3") == "0.7875"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_has_a_working_pool(tmp_path):
    source = """
        import multiprocessing, numpy as np, hotloop

        @hotloop.jit
        def total(x):
            return (x * x).sum()

        def task(dtype):
            return int(total(np.full(1_000_000, 2, dtype)))

        first = task(float)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(first, *pool.map(task, [float, int]))
    """
    assert run_script(tmp_path, source, HOTLOOP_THREADS="2") == "4000000 4000000 4000000"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_waits_for_a_thread_that_is_inside_llvm(tmp_path):
    source = """
        import os, signal, threading, time, llvmlite.binding.ffi, hotloop

        def unload():
            with llvmlite.binding.ffi.lib._lock:
                inside.set()
                time.sleep(0.3)

        inside = threading.Event()
        threading.Thread(target=unload).start()
        inside.wait()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(hotloop.jit(lambda x: x * 3)(2))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_script(tmp_path, source) == "6"


@pytest.mark.parametrize(("caller", "callee"), [("ffi.py", "acquire"), ("locks.py", "disable")])
def test_ctrl_c_at_a_delicate_point_of_a_compile_leaves_nothing_behind(caller, callee):
    def strike(frame, event, function):
        if event == "c_return" and function.__name__ == callee and frame.f_code.co_filename.endswith(caller):
            raise KeyboardInterrupt

    triple, results = hotloop.jit(lambda x: x * 3), []
    gc.collect()
    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(strike)
        triple(2)
    other = threading.Thread(target=lambda: results.append(triple(2)), daemon=True)
    other.start()
    other.join(60)
    assert results == [6] and gc.isenabled()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workers_start_only_for_large_calls_and_then_sleep(tmp_path):
    source = """
        import os, time, numpy as np, hotloop

        def states():
            new = set(os.listdir("/proc/self/task")) - before
            return [open(f"/proc/self/task/{each}/stat").read().split()[2] for each in new]

        before, double = set(os.listdir("/proc/self/task")), hotloop.jit(lambda x: x * 2)
        double(np.ones(100))
        print(states(), end=" ")
        double(np.ones(10**6))
        while states() != ["S", "S"] and time.process_time() < 20:
            time.sleep(0.05)
        print(states())
    """
    assert run_script(tmp_path, source, HOTLOOP_THREADS="3") == "[] ['S', 'S']"


def test_thread_count_follows_the_environment(monkeypatch):
    monkeypatch.delenv("HOTLOOP_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1,4")
    assert cores.default_count() == 1
    monkeypatch.setenv("HOTLOOP_THREADS", " 5 ")
    assert cores.default_count() == 5
    monkeypatch.setenv("HOTLOOP_THREADS", "many")
    with pytest.raises(ValueError, match="HOTLOOP_THREADS"):
        cores.default_count()


def test_cpu_quota_of_a_parent_group_counts(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/cpu.max").write_text("250000 100000\n")
    (tmp_path / "job/step/cpu.max").write_text("max 100000\n")
    (tmp_path / "membership").write_text("0::/job/step\n")
    assert cores._quotas(tmp_path, tmp_path / "membership") == [3]


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (10**6, ValueError), (2.0, TypeError), (True, TypeError)]
)
def test_bad_thread_counts(count, error):
    with pytest.raises(error, match="number of threads"):
        hotloop.set_threads(count)


def test_settle_waits_for_a_compile_in_another_thread():
    finished = []

    def compile_slowly():
        with kernel.compiler_lock:
            started.set()
            time.sleep(0.1)
            finished.append(True)

    started = threading.Event()
    threading.Thread(target=compile_slowly).start()
    started.wait()
    hotloop.settle()
    assert finished


def test_settle_does_not_wait_for_the_compile_that_calls_it():
    def job():
        with background.unless_exiting():
            pass

    class Settling(dict):
        def __missing__(self, key):
            background.submit(job)
            hotloop.settle()
            return 2.0

    table, results = Settling(), []
    caller = threading.Thread(target=lambda: results.append(hotloop.jit(lambda x: x * table["k"])(3.0)), daemon=True)
    caller.start()
    caller.join(30)
    assert results == [6.0]


def test_disable_runs_plain_python(monkeypatch):
    monkeypatch.setenv("HOTLOOP_DISABLE", "1")
    plain = hotloop.jit(lambda: sys._getframe().f_code.co_name)
    assert (plain(), plain.stats().compiles) == ("<lambda>", 0)


def test_importing_loads_no_compiler(tmp_path):
    source = "import sys, hotloop; hotloop.jit(len); print('llvmlite' in sys.modules, 'hotloop.ir' in sys.modules)"
    assert run_script(tmp_path, source) == "False False"


@pytest.mark.parametrize("size", [0, 5, 100, 3000, 50_000])
def test_globals_are_found_in_a_namespace_of_any_size_and_history(size):
    """The entry probes the dict by itself. Its slots have one, two or four bytes, and some keys are deleted."""
    source, namespace = "def read(x): return abs(x) + offset", {f"name{k}": k for k in range(size)}
    exec(source, namespace)
    read = hotloop.jit(namespace["read"])
    for step in range(60):
        namespace.update({f"more{step}_{k}": k for k in range(step % 7)})
        for name in ("offset", "abs", f"name{step}", f"more{step - 1}_0"):
            namespace.pop(name, None)
        # An equal key need not be the same string, and one that is no string changes the dict's layout.
        namespace["".join(["off", "set"]) if step % 2 else "offset"] = step
        namespace.update({"abs": np.negative} if step % 3 == 0 else {7: 7} if step == 40 else {})
        assert read(5) == step + (5 if step % 3 else -5)
    assert read.stats().compiles <= 2
    del namespace["offset"]
    with pytest.raises(NameError):
        read(5)


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="it needs two cores on Linux")
def test_a_worker_keeps_off_its_callers_core_and_obeys_an_affinity_that_is_set_for_it(tmp_path):
    source = """
        import os, time
        import numpy as np
        import hotloop

        first, second = both = sorted(os.sched_getaffinity(0))[:2]
        os.sched_setaffinity(0, both)
        kernel, x, before = hotloop.jit(lambda x: np.sin(x)), np.ones(200_000), set(os.listdir("/proc/self/task"))
        kernel(x)
        (worker,) = map(int, set(os.listdir("/proc/self/task")) - before)
        assert os.sched_getaffinity(0) == set(both)

        def workers_cores_with_caller_on(core):
            os.sched_setaffinity(0, [core])
            for _ in range(50):
                kernel(x)
                time.sleep(0.01)
            return os.sched_getaffinity(worker)

        assert workers_cores_with_caller_on(first) == {second}
        assert workers_cores_with_caller_on(second) == {first}
        os.sched_setaffinity(worker, [second])
        assert workers_cores_with_caller_on(first) == workers_cores_with_caller_on(second) == {second}
    """
    run_script(tmp_path, source, HOTLOOP_THREADS="2", HOTLOOP_AUTO_SCHEDULE="0", HOTLOOP_AUTO_SPECIALIZE="0")
