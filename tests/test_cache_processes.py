"""The disk cache and the background compiler in real processes, and with things going wrong."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import hotloop

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")

SQUARES = """
    import numpy as np, hotloop

    @hotloop.jit
    def squares(x):
        return (x * x).sum()

    print(squares(np.arange(100)), squares.stats().compiles)
"""
HOT = """
    import os, sys, time, numpy as np, hotloop

    @hotloop.jit
    def digits(x, base):
        return (x % base + x // base % base).sum()

    def heat():
        while "hotloop.runtime.background" not in sys.modules:
            assert digits(x, 10) == 900_000

    def worker():
        from hotloop.runtime import background
        while not background._state.process:
            time.sleep(0.001)
        return background._state.process.pid

    x = np.arange(100_000)
"""


class Project:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"

    def start(self, *sources, name="main.py", **variables):
        script = self.folder / name
        text = "".join(map(textwrap.dedent, sources))
        if not script.exists() or script.read_text() != text:
            script.parent.mkdir(exist_ok=True)
            script.write_text(text)
        environment = {**os.environ, "HOTLOOP_CACHE_DIR": str(self.cache), **variables}
        pipe = subprocess.PIPE
        return subprocess.Popen([sys.executable, script], env=environment, text=True, stdout=pipe, stderr=pipe)

    def finish(self, process, status=0):
        try:
            output, self.errors = process.communicate(timeout=120)
        finally:
            process.kill()
        assert process.returncode == status, self.errors
        return output.strip()

    def run(self, *sources, status=0, **options):
        return self.finish(self.start(*sources, **options), status)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_warm_start_loads_no_front_end_and_in_another_folder_no_optimizer(project):
    assert project.run(SQUARES) == "328350 1"
    heavy = """
        import sys
        unwanted = "hotloop.optimize", "hotloop.lower", "hotloop.schedule", "hotloop.runtime.compiler", "subprocess"
        print([name for name in sys.modules if name.startswith(unwanted)], squares.stats().disk_hits)
    """
    assert project.run(SQUARES, heavy.replace("hotloop.lower", "hotloop.frontend")) == "328350 0\n[] 1"
    assert project.run("# Lines have moved.\n", SQUARES, heavy, name="moved/other.py") == "328350 0\n[] 1"


def test_recipe_runs_no_old_code_whatever_changes_around_the_same_function(project):
    source = """
        import math, os, sys, types, numpy as np, hotloop

        def helper(x, shift=1):
            return x + shift

        def kernel(x, then):
            return then(helper(WAVE(x)) * settings.GAIN) + abs(x[0]) + math.pi + TABLE[1]

        settings, then = types.ModuleType("settings"), lambda x: x * 2
        settings.GAIN, WAVE, TABLE, x = 2.0, np.sqrt, np.arange(3), np.array([4.0, 9.0])
        exec(os.environ["CHANGE"])
        compiled = hotloop.jit(kernel)
        print(np.array_equal(compiled(x, then), kernel(x, then)), "hotloop.frontend" in sys.modules)
    """
    needs_tracing = {
        "first = True": True,
        "settings.GAIN, TABLE, helper.__defaults__, x = 3.0, np.arange(5, 9), (7,), np.ones(9)": False,
        "WAVE = np.square": True,
        "np.sqrt = WAVE = np.negative": True,
        "math.pi = 3.0": True,
        "abs = np.negative": True,
        "helper = lambda x: x - 1": True,
        "helper.__code__ = (lambda x, shift: x * shift).__code__": True,
        "then = np.negative": True,
        "settings = types.SimpleNamespace(GAIN=5.0)": True,
        "TABLE = TABLE / 2": True,
        "WAVE = np.sqrt": False,
    }
    outputs = {change: project.run(source, CHANGE=change) for change in needs_tracing}
    assert outputs == {change: f"True {traced}" for change, traced in needs_tracing.items()}


def test_functions_objects_and_notebook_cells_hit(project):
    source = '''
        import linecache, os, numpy as np, hotloop

        cell = """
        import dataclasses

        @dataclasses.dataclass
        class Spring:
            stiffness: float

            def force(self, x):
                return -self.stiffness * x

        def step(x, spring, damping):
            if len(x) > 99:
                raise Stuck("too long")
            return damping(spring.force(x))

        class Stuck(Exception):
            pass
        """
        name = f"/ipykernel_{os.getpid()}/cell.py"
        linecache.cache[name] = len(cell), None, cell.splitlines(keepends=True), name
        exec(compile(cell, name, "exec"))
        kernel, rate = hotloop.jit(step), float(os.environ["RATE"])
        print(kernel(np.ones(2), Spring(rate), lambda force: force / rate + rate), kernel.stats().compiles)
    '''
    assert [project.run(source, RATE=rate) for rate in ("2", "5")] == ["[1. 1.] 1", "[4. 4.] 0"]


def test_sixteen_processes_on_an_empty_cache_compile_once(project):
    outputs = [project.finish(each) for each in [project.start(SQUARES) for _ in range(16)]]
    assert sorted(outputs) == ["328350 0"] * 15 + ["328350 1"]


def test_writer_killed_while_it_holds_the_lock(project):
    killer = """
        import os, signal

        def die(partial, path):
            if "kernels" in str(path):
                os.truncate(partial, 100)
                os.kill(os.getpid(), signal.SIGKILL)
            return replace(partial, path)

        replace, os.replace = os.replace, die
    """
    project.run(killer, SQUARES, status=-signal.SIGKILL)
    assert list(project.cache.glob("kernels/*.partial"))
    assert [project.run(SQUARES, HOTLOOP_TRACE="1") for _ in range(2)] == ["328350 1", "328350 0"]
    assert "lock" not in project.errors


def test_writers_killed_at_any_moment_leave_whole_entries(project, monkeypatch):
    writer = """
        import itertools
        from hotloop.cache import Cache

        cache = Cache("blobs", 0, codec=(bytes, bytes))
        cache.store(("key",), bytes(1 << 20))
        print(flush=True)
        for k in itertools.count():
            cache.update(("key",), lambda old: bytes([k % 256]) * (1 << 20))
    """
    monkeypatch.setenv("HOTLOOP_CACHE_DIR", str(project.cache))
    writers = [project.start(writer) for _ in range(4)]
    for each in writers:
        each.stdout.readline()
    for k, each in enumerate(writers):
        time.sleep(0.003 * k)
        each.kill()
        project.finish(each, -signal.SIGKILL)
        value = hotloop.cache.Cache("blobs", 0, codec=(bytes, bytes)).get(("key",))
        assert value == value[:1] * (1 << 20)


def test_flipped_bits_are_rebuilt(project):
    project.run(SQUARES)
    for path in project.cache.glob("*/*.entry"):
        data = bytearray(path.read_bytes())
        data[-len(data) // 3] ^= 0x10
        path.write_bytes(data)
    assert [project.run(SQUARES) for _ in range(2)] == ["328350 1", "328350 0"]


@pytest.mark.parametrize("room", [0, 1000])
def test_disk_that_fills_up(project, room):
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))\n"
    assert project.run(limit, SQUARES, HOTLOOP_TRACE="1", PYTHONDONTWRITEBYTECODE="1") == "328350 1"
    assert "cannot write to the cache" in project.errors
    assert not [*project.cache.glob("kernels/*.entry"), *project.cache.glob("*/*.partial")]


def test_other_cpu_features_or_other_source_get_other_code(project, monkeypatch):
    monkeypatch.delenv("HOTLOOP_VECTORS", raising=False)
    lesser = """
        import llvmlite.binding as llvm

        features = llvm.get_host_cpu_features()
        wide = [name for name, on in features.items() if on and name.startswith(("avx512", "avx10", "sve"))]
        features.update(dict.fromkeys(wide or [max(name for name in features if features[name])], False))
        llvm.get_host_cpu_features = lambda: features
    """
    assert [project.run(*each, SQUARES) for each in ([], [lesser], [])] == ["328350 1", "328350 1", "328350 0"]
    copy = shutil.copytree(Path(hotloop.__file__).parent, project.folder / "site" / "hotloop")
    assert project.run(SQUARES, PYTHONPATH=str(copy.parent)) == "328350 0"
    with (copy / "optimize" / "fma.py").open("a") as file:
        file.write("# Edited.\n")
    assert project.run(SQUARES, PYTHONPATH=str(copy.parent)) == "328350 1"


def test_hot_kernel_is_specialized_and_the_next_run_starts_with_that(project):
    report = (
        "print([(each.folded, each.launches) for each in digits.stats().specializations][1:], *digits.stats()[1:3])"
    )
    first = """
        open(__file__ + ".log", "a").write("imported ")
        heat()
        hotloop.settle()
        digits(x, 10)
    """
    assert project.run(HOT, first, report) == "[({'base': 10}, 1)] 2 0"
    assert (project.folder / "main.py.log").read_text() == "imported "
    assert project.run(HOT, "assert digits(x, 10) == 900_000\n", report) == "[({'base': 10}, 1)] 0 1"
    assert project.run(HOT, "assert digits(x, 1) == 0\n", report) == "[] 0 1"


def test_background_compiler_has_low_priority_and_may_die(project):
    source = """
        heat()
        while os.getpriority(os.PRIO_PROCESS, worker()) == os.getpriority(os.PRIO_PROCESS, 0) < 19:
            time.sleep(0.001)
        os.kill(worker(), 9)
        hotloop.settle()
        print(digits(x, 10), len(digits.stats().specializations))
    """
    assert project.run(HOT, source, HOTLOOP_TRACE="1") == "900000 1"
    assert "a background job failed: status -9" in project.errors


def test_exit_and_fork_do_not_wait_for_a_stuck_background_compiler(project):
    source = """
        import signal, warnings

        # From 3.12 on, Python warns of a fork in any process that has threads.
        warnings.filterwarnings("ignore", ".*multi-threaded")
        heat()
        os.kill(worker(), signal.SIGSTOP)
        if os.fork() == 0:
            hotloop.settle()
            sys.exit(int(digits(x.astype(np.int32), 10) != 900_000))
        print(os.wait()[1], os.waitpid(worker(), os.WNOHANG)[0], worker())
    """
    child, ended, worker = project.run(HOT, source).split()
    assert (child, ended, project.errors) == ("0", "0", "")
    for _ in range(500):
        state = Path(f"/proc/{worker}/stat")
        if not state.exists() or " Z " in state.read_text():
            break
        time.sleep(0.01)
    else:
        pytest.fail("the background compiler outlived its program")


def test_forks_while_another_thread_compiles(project):
    source = """
        import os, threading, warnings, numpy as np, hotloop

        warnings.simplefilter("ignore", DeprecationWarning)
        double = hotloop.jit(lambda x: x + x)
        thread = threading.Thread(target=lambda: [double(np.ones(3, code)) for code in "bhiqBHIQfd"])
        thread.start()
        while thread.is_alive():
            if os.fork() == 0:
                os._exit(int(hotloop.jit(lambda x: x * 3)(2) != 6))
            assert os.wait()[1] == 0
        print(double.stats().compiles)
    """
    assert (project.run(source), project.errors) == ("10", "")


def test_trace_tells_why_and_sums_up_for_each_process(project):
    source = """
        import multiprocessing, numpy as np, hotloop

        def SHAPE(x):
            return x + 1

        @hotloop.jit
        def first(x, y):
            return SHAPE(x) + y

        second = hotloop.jit(lambda k: k, specialize="k")
        first(np.ones(5), 1.0), first(np.ones(5), 2.0), second(1), second(2)
        first(np.ones(5, int), 1.0)
        first(np.ones(9, int)[::2], 1.0)
        SHAPE = np.sqrt
        first(np.ones(9, int)[::2], 1.0)
        child = multiprocessing.get_context("fork").Process(target=second, args=(2,))
        child.start(), child.join()
    """
    project.run(source, HOTLOOP_TRACE="1", OMPI_COMM_WORLD_RANK="3")
    lines = [re.fullmatch(r"\[hotloop (\d+) rank 3\] (.*)", line).groups() for line in project.errors.splitlines()]
    assert [text.partition(" ms, as ")[2] for _, text in lines[:6]] == [
        "this is its first call",
        "this is its first call",
        "(k == 1) fails for k = 2",
        "argument 0 was a 1-dimensional array of float64, and is now a 1-dimensional array of int64",
        "x is now not contiguous",
        "__main__.SHAPE was of type function, and is now <ufunc 'sqrt'>",
    ]
    assert len({process for process, _ in lines}) == 2
    summary = [text for process, text in lines[6:] if process == lines[0][0]]
    assert "cache kernels: hits 0 (from disk 0), accesses 6" in summary
    assert [text for text in summary if text.startswith("kernel")] == [
        "kernel first: specializations 4, launches 5, compiles 4, disk hits 0",
        "kernel <lambda>: specializations 2, launches 2, compiles 2, disk hits 0",
    ]


def test_dump_has_every_pass_and_the_code_even_on_a_warm_cache(tmp_path, monkeypatch):
    hotloop.jit(lambda x: x * 2)(1.0)
    monkeypatch.setenv("HOTLOOP_DUMP", str(tmp_path / "dump"))
    assert hotloop.jit(lambda x: x * 2)(1.0) == 2.0
    [folder] = (tmp_path / "dump").iterdir()
    first, *passes, last, text, assembly = sorted(folder.iterdir())
    assert (first.name, last.name[3:], text.name, assembly.name) == ("00-trace.txt", "lower.txt", "code.ll", "code.s")
    assert all("program <lambda>(x: float64" in each.read_text() for each in passes)
    assert "entry:" in assembly.read_text()
    monkeypatch.setenv("HOTLOOP_DUMP", str(text))
    with pytest.warns(UserWarning, match="HOTLOOP_DUMP must name a folder"):
        assert hotloop.jit(lambda x: x * 3)(1.0) == 3.0


def test_command(project, monkeypatch):
    from typer.testing import CliRunner

    from hotloop.cli.main import app

    def run(*words, status=0):
        result = CliRunner().invoke(app, words)
        assert result.exit_code == status, result.output
        return json.loads(result.output) if "--json" in words else result.output

    monkeypatch.setenv("HOTLOOP_CACHE_DIR", str(project.cache))
    assert (run("cache", "list"), run("cache", "stats", "--json")["entries"]) == ("The cache is empty.\n", 0)
    blobs = hotloop.cache.Cache("blobs", 0, codec=(bytes, bytes))
    for days, name in [(9, "old"), (3, "[bold]\x1b"), (0, "new")]:
        blobs.store((name,), bytes(3000))
        os.utime(max(project.cache.glob("*/*.entry"), key=os.path.getmtime), (0, time.time() - days * 86400))
    assert [each["key"] for each in run("cache", "list", "--json")] == [["new"], ["[bold]\x1b"], ["old"]]
    assert r"[bold]\x1b" in run("cache", "list")
    size = sum(each.stat().st_size for each in project.cache.glob("*/*.entry"))
    assert run("cache", "stats", "--json")["caches"] == {"blobs": {"entries": 3, "size": size}}
    assert re.search(r"total +3 ", run("cache", "stats"))
    assert run("cache", "prune", "--days", "5", "--json")["deleted"] == 1
    assert run("cache", "prune", "--size", "4K").startswith("Deleted 1 entry")
    assert [each["key"] for each in run("cache", "list", "--json")] == [["new"]]
    assert "--size must be a size" in run("cache", "prune", "--size", "-1", status=2)
    assert "--days must be" in run("cache", "prune", "--days", "nan", status=2)
    assert run("cache", "clear", "--json")["deleted"] == 1
    assert hotloop.__version__ in run("info")
    assert run("--version") == f"hotloop {hotloop.__version__}\n"
    command = [sys.executable, "-m", "hotloop", "info", "--json"]
    assert json.loads(subprocess.check_output(command))["cache_folder"] == str(project.cache)
