"""The devices that the tests of GPU code run on.

OpenCL runs in both styles. CUDA runs on a GPU if there is one. Otherwise NVIDIA's bindings load a
stand-in for the driver, which runs what the host's compiler makes of each kernel. Either way NVRTC
compiles each kernel for sm_80 and sm_90. With DEVICES=required, a device that is missing fails its tests.
Each test of kernels runs on one of the three, which keeps the suite short. With EVERY_DEVICE=1 it runs on all.
"""

import ctypes
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import pytest
from oracle import agree

import hotloop
from hotloop.cache import keys

# Two devices to split work over, and one compile of each kernel rather than two.
os.environ.setdefault("POCL_DEVICES", "pthread pthread")
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
# The sanitizer of the stand-in's kernels would otherwise swallow the report of any later crash in this process.
os.environ.setdefault("UBSAN_OPTIONS", "handle_segv=0:handle_sigbus=0:handle_sigfpe=0")
_STYLES = ["opencl as a cpu", "opencl as a gpu", "cuda"]
_SOURCES = Path(__file__).parent / "cuda"
_scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
# A subprocess keeps to this folder too, since the stand-in's binaries are paths.
_SCRATCH = os.environ.setdefault("DEVICES_FOLDER", _scratch.name)
os.environ.setdefault("POCL_CACHE_DIR", _SCRATCH)
CAPABILITIES = [80, 90]


def _missing(reason):
    (pytest.fail if os.environ.get("DEVICES") == "required" else pytest.skip)(str(reason))


@functools.cache
def simulated_driver():
    """Return the stand-in, or None if there is a real driver."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        return None
    except OSError:
        if sys.platform != "linux" or not shutil.which("g++"):
            raise hotloop.DeviceError("there is neither an NVIDIA GPU, nor Linux with g++ to simulate one") from None
    path = f"{_scratch.name}/libcuda.so.1"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path, _SOURCES / "driver.c"], check=True
    )
    return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)


def _for_the_host(source):
    """Undefined behaviour, such as a misaligned load or a signed overflow, stops the process."""
    path = f"{_SCRATCH}/{keys.checksum(source.encode())}.so"
    source += 'extern "C" void unpack_and_run(void** parameters) { unpack(run, parameters); }\n'
    checks = "-fsanitize=undefined,float-cast-overflow", "-fno-sanitize=pointer-overflow", "-fno-sanitize-recover"
    command = ["g++", "-shared", "-fPIC", "-w", "-ffp-contract=off", *checks, "-include", _SOURCES / "kernel.h"]
    subprocess.run(
        [*command, "-x", "c++", "-", "-o", own := f"{path}.{os.getpid()}"], input=source, text=True, check=True
    )
    os.replace(own, path)
    return path.encode()


@functools.cache
def prepare_cuda():
    from hotloop.runtime.gpu import cuda

    is_simulated, for_the_gpu = simulated_driver(), cuda.Driver.compile

    def compile_for_all(driver, source):
        for capability in CAPABILITIES:
            assert cuda.compile_for(source, capability).startswith(b"\x7fELF")
        return _for_the_host(source) if is_simulated else for_the_gpu(driver, source)

    cuda.Driver.compile = compile_for_all


@functools.cache
def _kept_open(name):
    from hotloop.runtime.gpu.contexts import open_contexts

    if name == "cuda":
        prepare_cuda()
    return open_contexts(name)[0]


def use(choice, monkeypatch):
    """Make a device the default one, and return its context."""
    name, _, style = choice.partition(" as a ")
    monkeypatch.setenv("HOTLOOP_DEVICE", name)
    monkeypatch.setenv("HOTLOOP_DEVICE_STYLE", style)
    return require(name)


def require(name):
    try:
        return _kept_open(name)
    except hotloop.DeviceError as error:
        _missing(error)


def pytest_collection_modifyitems(items):
    def has_its_turn(item):
        style = getattr(item, "callspec", None) and item.callspec.params.get("device")
        if item.path.name != "test_gpu_kernels.py" or style not in _STYLES:
            return True
        return style == _STYLES[zlib.crc32(item.name.replace(style, "").encode()) % len(_STYLES)]

    if not os.environ.get("EVERY_DEVICE"):
        items[:] = filter(has_its_turn, items)


@pytest.fixture(params=_STYLES)
def device(request, monkeypatch):
    return use(request.param, monkeypatch)


@pytest.fixture(params=["opencl as a gpu", "cuda"])
def gpu(request, monkeypatch):
    return use(request.param, monkeypatch)


@pytest.fixture(params=["opencl", "cuda"])
def driver(request, monkeypatch):
    """For what does not depend on the style."""
    return use(request.param, monkeypatch)


def agree_on(context, function, *arguments, remark="", **keywords):
    """The function must also launch something, and its report must have `remark` if the device is a GPU."""
    kernel, launches = keywords.pop("kernel", None) or hotloop.jit(function), context.launches
    raised = agree(function, *arguments, kernel=kernel, **keywords)
    assert context.launches > launches
    if remark and " as a GPU" in (report := repr(kernel.explain(*arguments))):
        assert remark in report
    return raised
