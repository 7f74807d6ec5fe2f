"""Choosing and opening devices, their caches, threads, processes, and what a device cannot do."""

import _thread
import ctypes
import gc
import json
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from devices import agree_on, simulated_driver
from numpy.testing import assert_array_equal
from oracle import agree, random

import hotloop
from hotloop.runtime import background
from hotloop.runtime.gpu import programs


def affine(x, k):
    return x * k + 1


def python(script, tmp_path, **environment):
    (path := tmp_path / "script.py").write_text("import sys, numpy as np, hotloop\n" + script)
    paths = os.pathsep.join([str(Path(hotloop.__file__).parents[1]), str(Path(__file__).parent)])
    environment = {**os.environ, "PYTHONPATH": paths, "HOTLOOP_CACHE_DIR": str(tmp_path / "cache"), **environment}
    done = subprocess.run([sys.executable, path], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "opencl:one", "cpu:0", "CUDA", "cuda:٣"])
def test_a_bad_name_is_refused(name, monkeypatch):
    with pytest.raises(ValueError, match='"cpu", "cuda" or "opencl"'):
        hotloop.jit(affine, device=name)
    monkeypatch.setenv("HOTLOOP_DEVICE", name)
    with pytest.raises(ValueError, match="a device must be"):
        hotloop.to_device([1.0])


def test_a_device_that_is_not_there(driver):
    with pytest.raises(hotloop.DeviceError, match=f"{driver.name} is "):
        hotloop.jit(affine, device=driver.name.replace(":0", ":99"))(random(400), 2.0)


def test_what_is_missing_is_named_with_its_command(tmp_path):
    script = """
from typer.testing import CliRunner
from hotloop.cli.main import app
assert not [each for each in sys.modules if ".gpu" in each]
sys.modules["pyopencl"] = sys.modules["cuda"] = sys.modules["cuda.bindings"] = None
kernel = hotloop.jit(lambda x: x + 1, device="opencl")
try:
    kernel(np.ones(3))
except hotloop.DeviceError as error:
    assert 'pip install ".[opencl]"' in str(error)
    print(CliRunner().invoke(app, ["info", "--json"]).stdout)
"""
    facts = json.loads(python(script, tmp_path))
    assert facts["devices"] == [] and 'pip install ".[cuda]"' in facts["missing"]["cuda"]


def test_info_lists_devices_or_the_missing_driver(tmp_path):
    pytest.importorskip("pyopencl")
    script = "from hotloop.cli.main import app\napp(['info', '--json'])"
    facts = json.loads(python(script, tmp_path))
    assert {each["device"][:4] for each in facts["devices"]} | {x[:4] for x in facts["missing"]} == {"cuda", "open"}
    facts = json.loads(python(script, tmp_path, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES=""))
    assert sys.platform != "linux" or "apt install pocl-opencl-icd" in facts["missing"]["opencl"]


def test_disabled_kernels_take_plain_arrays(monkeypatch):
    monkeypatch.setenv("HOTLOOP_DISABLE", "1")
    assert_array_equal(hotloop.jit(affine, device="cuda:7")(hotloop.to_device([1, 2], "cuda:7"), 2), [3, 5])


def test_a_kernel_keeps_its_device_inside_another(driver):
    inner, default = hotloop.jit(affine, device=driver.name), hotloop.jit(affine)
    launches = driver.launches
    hotloop.jit(lambda x: default(x, 2.0), device="cpu")(random(400))
    assert driver.launches == launches
    assert (
        agree_on(
            driver, lambda x: affine(x, 2.0), random(400), kernel=hotloop.jit(lambda x: inner(x, 2.0), device="cpu")
        )
        is None
    )
    outer = hotloop.jit(lambda x: inner(inner(x, 2.0), 3.0))
    assert len(outer.explain(random(400)).kernels) == 1


def test_a_device_without_float64(driver, monkeypatch):
    monkeypatch.setattr(driver.driver, "device", driver.driver.device._replace(has_doubles=False))

    def wave(x, k):
        return (np.sin(x * (k / 3)) + 1).sum()

    assert agree_on(driver, wave, random(400, dtype="f4"), 0.7, ulps=16) is None
    assert "double" not in hotloop.jit(wave).explain(random(400, dtype="f4"), 0.7).source
    with pytest.raises(hotloop.CompileError, match=r"(?s)has no float64.*np\.sin.*float32"):
        hotloop.jit(wave)(random(400), 0.7)


@pytest.mark.parametrize("lacks", ["has_subnormals", "rounds_correctly"])
def test_a_device_with_careless_float32(driver, monkeypatch, lacks):
    monkeypatch.setattr(driver.driver, "device", driver.driver.device._replace(**{lacks: False}))
    x = random(400, dtype="f4")
    with pytest.raises(hotloop.CompileError, match='math="fast"'):
        hotloop.jit(np.reciprocal)(x)
    assert agree_on(driver, np.reciprocal, x, kernel=hotloop.jit(np.reciprocal, math="fast")) is None
    assert lacks == "has_subnormals" or agree_on(driver, affine, x, 2.0) is None


def test_a_second_process_compiles_nothing(driver, tmp_path):
    script = """
import devices, json, os
if os.environ["HOTLOOP_DEVICE"] == "cuda":
    devices.prepare_cuda()
kernel, x = hotloop.jit(lambda x: (x * 3).sum() + x[::-1]), np.arange(500.0)
kernel.precompile(x)
before = hotloop.cache.stats()["binaries"]
assert (kernel(x) == 3 * x.sum() + x[::-1]).all() and hotloop.cache.stats()["binaries"] == before
has_compiler = "hotloop.runtime.compiler" in sys.modules
print(json.dumps([kernel.stats().compiles, before.accesses, before.disk_hits, has_compiler]))
"""
    assert json.loads(python(script, tmp_path)) == [1, 2, 0, True]
    assert json.loads(python(script, tmp_path)) == [0, 2, 2, False]


def test_binaries_are_keyed_as_the_device_and_the_precision_are(driver):
    kernel = hotloop.jit(affine)
    for dtype in ("float32", "float64"):
        (source,) = kernel.explain(random(400, dtype=dtype), 2.0).kernels
        key = programs.key_of(driver.driver, source)
        kernel(random(400, dtype=dtype), 2.0)
        assert key[:4] == (*driver.driver.identity, dtype) and programs.binaries.get(key)


def test_sixteen_threads_share_a_kernel(driver):
    def work(shared, own, k):
        own += shared * k
        return own.sum(), own[::-1] - shared

    kernel, start, shared = hotloop.jit(work), threading.Barrier(16), hotloop.to_device(np.arange(3000))

    def run(k):
        own = np.zeros(3000, int) if k % 2 else hotloop.to_device(np.zeros(3000, int))
        start.wait()
        for count in range(1, 21):
            total, rest = kernel(shared, own, k)
            assert total == count * k * 2999 * 1500
            assert_array_equal(rest, np.arange(3000)[::-1] * count * k - np.arange(3000))

    gc.collect()
    driver.pool.trim(0)
    allocated = driver.pool.allocated
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(run, range(16)))
    driver.pool.trim(0)
    assert driver.pool.allocated == allocated and kernel.stats().compiles == 2


def test_a_context_takes_its_programs_and_memory_with_it(driver):
    name, stand_in = driver.name.replace(":0", ":1"), driver.name == "cuda:0" and simulated_driver()
    if len(driver.driver.names()) < 2:
        pytest.skip("the only device is kept open")

    def use(k):
        there = hotloop.to_device(random(400), name)
        assert_array_equal(hotloop.jit(affine, device=name)(there, 2.0**k), affine(random(400), 2.0**k))
        return weakref.ref(there._mirror.context)

    def held():
        gc.collect()
        counts = [ctypes.c_int.in_dll(stand_in, x).value for x in ("live_allocations", "live_modules") if stand_in]
        return programs.programs.stats().entries, counts

    before = held()
    for k in range(3):
        with ThreadPoolExecutor(4) as pool:
            opened = list(pool.map(use, range(k, k + 4)))
        assert held() == before and not any(each() for each in opened)


def test_a_hot_kernel_is_specialized_and_gives_the_same_bits(driver, monkeypatch):
    def rows(x):
        return (x * x).sum(axis=1)

    monkeypatch.setattr(programs, "HOT_SECONDS", 0)
    monkeypatch.setattr(programs, "HOT_LAUNCHES", 3)
    if driver.name == "cuda:0" and simulated_driver():
        monkeypatch.setattr(background, "run", lambda _, source, capability: driver.driver.compile(source))
    kernel, x, other = hotloop.jit(rows), random(300, 7), random(200, 9)
    results = [kernel(x) for _ in range(3)]
    hotloop.settle()
    program = driver.program(kernel.explain(x).kernels[0])
    assert len(program.variants) == 1
    monkeypatch.setattr(program, "general", None)
    assert_array_equal(kernel(x), results[0])
    monkeypatch.undo()
    assert agree(rows, other, kernel=kernel, ulps=16) is None


def test_named_arguments_become_constants(driver):
    kernel = hotloop.jit(affine, specialize=["k"])
    assert agree_on(driver, affine, random(400), 2.75, kernel=kernel, ulps=16) is None
    source = kernel.explain(random(400), 2.75).source
    assert "2.75" in source and ("__launch_bounds__(" in source or "reqd_work_group_size(" in source)


def test_ctrl_c_stops_the_launches(driver, request):
    def forever(x):
        while True:
            x[:] = x[::-1] + 1

    kernel, x = hotloop.jit(forever), hotloop.to_device(np.zeros(400))
    kernel.precompile(x)
    # A process that a shell starts in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        kernel(x)
    assert x[0] > 0
    assert agree_on(driver, affine, random(400), 2.0) is None


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_gets_an_error_rather_than_hanging(driver, tmp_path):
    script = """
import devices, os
if os.environ["HOTLOOP_DEVICE"] == "cuda":
    devices.prepare_cuda()
kernel = hotloop.jit(lambda x: x + 1)
there = kernel(hotloop.to_device(np.ones(400)))
if not os.fork():
    for use in (lambda: kernel(there), lambda: np.asarray(there), lambda: hotloop.to_device([1])):
        try:
            use()
        except hotloop.DeviceError as error:
            print("spawn" in str(error), end=" ", flush=True)
    os._exit(0)
os.wait()
print(kernel(there)[0])
"""
    assert python(script, tmp_path) == "True True True 3.0\n"
