"""CUDA, through NVIDIA's bindings of the driver and of NVRTC.

It uses the device's primary context and the legacy default stream, as CuPy and PyTorch do unless told otherwise.
"""

import ctypes
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from hotloop.backends.gpu.dialects import ENTRY
from hotloop.errors import DeviceError
from hotloop.ir.device import Device

_INSTALL = 'In hotloop\'s folder, run: pip install ".[cuda]"'
try:
    from cuda.bindings import driver, nvrtc
except ImportError as error:
    raise DeviceError(f"CUDA needs NVIDIA's Python bindings ({error}). {_INSTALL}") from None

# The numerics are frozen before this compiler sees them, and the binaries have a cache of their own.
_OPTIONS = ("--fmad=false", "--prec-div=true", "--prec-sqrt=true", "--ftz=false", "--std=c++17", "-w", "--no-cache")
_NO_DRIVER = "Install NVIDIA's driver, version 580 or later; on Ubuntu: sudo ubuntu-drivers install"


def _result(outcome: tuple[Any, ...]) -> Any:
    """Every function of the bindings returns its status, followed by its results."""
    status, *results = outcome
    if status:
        raise (MemoryError if status.name.endswith("OUT_OF_MEMORY") else DeviceError)(f"CUDA: {status.name}")
    return results[0] if len(results) == 1 else results


def compiler_version() -> str:
    try:
        return ".".join(map(str, _result(nvrtc.nvrtcVersion())))
    except RuntimeError:
        raise DeviceError(f"CUDA needs NVRTC, which was not found. {_INSTALL}") from None


def compile_for(source: str, capability: int) -> bytes:
    """Return a cubin, or PTX for a device that is newer than NVRTC. No device is needed."""
    known = _result(nvrtc.nvrtcGetSupportedArchs())
    if capability < min(known):
        raise DeviceError(f"NVRTC {compiler_version()} needs a GPU of sm_{min(known)} or later, not sm_{capability}")
    is_exact = capability in known
    target = f"sm_{capability}" if is_exact else f"compute_{max(each for each in known if each < capability)}"
    options = [each.encode() for each in (f"--gpu-architecture={target}", *_OPTIONS)]
    program = _result(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))

    def output(what: str) -> bytes:
        data = bytearray(_result(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
        _result(getattr(nvrtc, f"nvrtcGet{what}")(program, data))
        return bytes(data)

    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            raise DeviceError(f"NVRTC: {output('ProgramLog')[:-1].decode(errors='replace')}")
        return output("CUBIN" if is_exact else "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _name(device: Any) -> str:
    return str(_result(driver.cuDeviceGetName(256, device)).partition(b"\0")[0].decode(errors="replace"))


class _Context:
    """It is current only inside `with`, so that other users of CUDA in the thread keep theirs."""

    def __init__(self, device: Any) -> None:
        self.handle = _result(driver.cuDevicePrimaryCtxRetain(device))
        weakref.finalize(self, driver.cuDevicePrimaryCtxRelease, device).atexit = False

    def __enter__(self) -> None:
        _result(driver.cuCtxPushCurrent(self.handle))

    def __exit__(self, *_: object) -> None:
        driver.cuCtxPopCurrent()


def _unload(context: _Context, module: Any) -> None:
    if not driver.cuCtxPushCurrent(context.handle)[0]:
        driver.cuCtxSynchronize()
        driver.cuModuleUnload(module)
        driver.cuCtxPopCurrent()


class _Program:
    def __init__(self, context: _Context, binary: bytes) -> None:
        with context:
            module = _result(driver.cuModuleLoadData(binary))
            weakref.finalize(self, _unload, context, module).atexit = False
            self.function = _result(driver.cuModuleGetFunction(module, ENTRY.encode()))


class Driver:
    kind = 2

    def __init__(self, index: int) -> None:
        device = _result(driver.cuDeviceGet(index))

        def attribute(name: str) -> int:
            key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_result(driver.cuDeviceGetAttribute(key, device)))

        self._capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
        versions = f"{_result(driver.cuDriverGetVersion())} NVRTC {compiler_version()}"
        self.identity = "CUDA", f"{_name(device)} sm_{self._capability}", versions
        self.compiler = f"{__name__}:compile_for", self._capability
        self.memory_bytes: int = _result(driver.cuDeviceTotalMem(device))
        self.device = Device("cuda", _name(device), "gpu", attribute("MULTIPROCESSOR_COUNT"))
        self.device = self.device._replace(vendor="NVIDIA", architecture=f"sm_{self._capability}")
        self._context = _Context(device)

    @staticmethod
    def names() -> list[str]:
        try:
            _result(driver.cuInit(0))
        except RuntimeError as error:
            raise DeviceError(f"no NVIDIA GPU with a driver was found ({error}). {_NO_DRIVER}") from None
        return [_name(_result(driver.cuDeviceGet(each))) for each in range(_result(driver.cuDeviceGetCount()))]

    def allocate(self, size: int) -> int:
        with self._context:
            return int(_result(driver.cuMemAlloc(size)))

    def free(self, buffer: int) -> None:
        with self._context:
            _result(driver.cuMemFree(buffer))

    def upload(self, buffer: int, offset: int, address: int, size: int) -> None:
        with self._context:
            _result(driver.cuMemcpyHtoD(buffer + offset, address, size))

    def download(self, buffer: int, offset: int, address: int, size: int) -> None:
        with self._context:
            _result(driver.cuMemcpyDtoH(address, buffer + offset, size))

    def compile(self, source: str) -> bytes:
        return compile_for(source, self._capability)

    def load(self, binary: bytes) -> _Program:
        return _Program(self._context, binary)

    def launch(self, program: _Program, groups: int, threads: int, buffers: Sequence[int], words: bytes) -> None:
        count = len(buffers)
        values = ctypes.create_string_buffer(struct.pack(f"{count}Q", *buffers) + words)
        start = ctypes.addressof(values)
        places = (ctypes.c_void_p * (count + 1))(*range(start, start + 8 * count + 1, 8))
        with self._context:
            shape = groups, 1, 1, threads, 1, 1
            _result(driver.cuLaunchKernel(program.function, *shape, 0, 0, ctypes.addressof(places), 0))

    def finish(self) -> None:
        with self._context:
            _result(driver.cuStreamSynchronize(0))

    def timed(self, command: Callable[[], None]) -> Callable[[], float]:
        with self._context:
            start, end = (_result(driver.cuEventCreate(0)) for _ in range(2))
            _result(driver.cuEventRecord(start, 0))
            command()
            _result(driver.cuEventRecord(end, 0))

        def seconds() -> float:
            with self._context:
                _result(driver.cuEventSynchronize(end))
                milliseconds = _result(driver.cuEventElapsedTime(start, end))
                for each in (start, end):
                    _result(driver.cuEventDestroy(each))
            return float(milliseconds) / 1e3

        return seconds

    def stop_timing(self) -> None:
        """Any stream takes events."""

    def locate(self, buffer: int, offset: int) -> tuple[int, int]:
        return buffer + offset, 0

    def borrow(self, data: int, offset: int) -> tuple[int, int]:
        return data + offset, 0
