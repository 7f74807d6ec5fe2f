"""OpenCL, through PyOpenCL."""

import ctypes
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from hotloop.backends.gpu.dialects import ENTRY
from hotloop.errors import DeviceError
from hotloop.ir.device import Device

try:
    import pyopencl
except ImportError as error:
    raise DeviceError(f'OpenCL needs PyOpenCL ({error}). In hotloop\'s folder, run: pip install ".[opencl]"') from None

cl: Any = pyopencl
P = ParamSpec("P")
R = TypeVar("R")
_NO_DRIVER = (
    "no OpenCL driver with a device was found. Install your GPU vendor's, or PoCL, which runs on the CPU: "
    "apt install pocl-opencl-icd, or conda install -c conda-forge pocl"
)


def _checked(function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
        try:
            return function(*arguments, **keywords)
        except cl.Error as error:
            full = isinstance(error, cl.MemoryError) or "OUT_OF_HOST_MEMORY" in str(error)
            raise (MemoryError if full else DeviceError)(f"OpenCL: {error}") from None

    return checked


def _devices() -> list[Any]:
    """GPUs come first, so that plain "opencl" is one if there is any."""
    try:
        found = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error:
        found = []
    usable = [each for each in found if each.available and each.compiler_available and each.endian_little]
    if not usable:
        raise DeviceError(_NO_DRIVER)
    return sorted(usable, key=lambda each: not each.type & cl.device_type.GPU)


def _host_bytes(address: int, size: int) -> Any:
    return (ctypes.c_char * size).from_address(address)


@_checked
def _seconds_of(event: Any) -> float:
    event.wait()
    return float(event.profile.end - event.profile.start) / 1e9


def compile_for(source: str, index: int) -> bytes:
    return Driver(index).compile(source)


class Driver:
    kind = 4

    @_checked
    def __init__(self, index: int) -> None:
        self._device = device = _devices()[index]
        self._context = cl.Context([device])
        self._queue = self._plain_queue = cl.CommandQueue(self._context)
        self._event: Any = None
        floats, extensions = device.single_fp_config, device.extensions.split()
        rounds = bool(floats & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)
        self._options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * rounds]
        self.identity = device.platform.name, device.name, f"{device.driver_version} ({device.platform.version})"
        self.compiler = f"{__name__}:compile_for", index
        self.memory_bytes: int = device.global_mem_size
        self.device = Device(
            "opencl",
            device.name.strip(),
            "gpu" if device.type & cl.device_type.GPU or not device.type & cl.device_type.CPU else "cpu",
            device.max_compute_units,
            vector_bytes=max(4 * device.native_vector_width_float, 16),
            most_threads=min(device.max_work_group_size, device.max_work_item_sizes[0], 1024),
            shared_bytes=min(device.local_mem_size, 48 << 10),
            has_doubles="cl_khr_fp64" in extensions,
            has_wide_atomics={"cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"} <= set(extensions),
            has_subnormals=bool(floats & cl.device_fp_config.DENORM),
            rounds_correctly=rounds,
            vendor=device.vendor,
            # Only NVIDIA tells it apart. The name that AMD gives, such as gfx1030, is that of the architecture.
            architecture=f"sm_{device.compute_capability_major_nv}{device.compute_capability_minor_nv}"
            if "cl_nv_device_attribute_query" in extensions
            else device.name,
        )

    @staticmethod
    def names() -> list[str]:
        return [f"{each.name.strip()} ({each.platform.name})" for each in _devices()]

    @_checked
    def allocate(self, size: int) -> Any:
        if size > self._device.max_mem_alloc_size:
            raise MemoryError(f"OpenCL: an array may have at most {self._device.max_mem_alloc_size:,} bytes")
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)

    def free(self, buffer: Any) -> None:
        buffer.release()

    @_checked
    def upload(self, buffer: Any, offset: int, address: int, size: int) -> None:
        self._event = cl.enqueue_copy(self._queue, buffer, _host_bytes(address, size), dst_offset=offset)

    @_checked
    def download(self, buffer: Any, offset: int, address: int, size: int) -> None:
        self._event = cl.enqueue_copy(self._queue, _host_bytes(address, size), buffer, src_offset=offset)

    def _built(self, *program: Any) -> Any:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return cl.Program(self._context, *program).build(self._options, cache_dir=False)

    @_checked
    def compile(self, source: str) -> bytes:
        return bytes(self._built(source).get_info(cl.program_info.BINARIES)[0])

    @_checked
    def load(self, binary: bytes) -> Any:
        return cl.Kernel(self._built([self._device], [binary]), ENTRY)

    @_checked
    def launch(self, program: Any, groups: int, threads: int, buffers: Sequence[Any], words: bytes) -> None:
        for position, buffer in enumerate(buffers):
            program.set_arg(position, buffer)
        # `set_arg` finds out that these are bytes by C++ exceptions, which take longer than the launch.
        getattr(program, "_set_arg_buf", program.set_arg)(len(buffers), words)
        self._event = cl.enqueue_nd_range_kernel(self._queue, program, (groups * threads,), (threads,))
        self._queue.flush()

    @_checked
    def finish(self) -> None:
        self._queue.finish()

    @_checked
    def timed(self, command: Callable[[], None]) -> Callable[[], float]:
        """Only a queue that was made for it gives times, and it may be slower."""
        if self._queue is self._plain_queue:
            self._continue_on(cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE))
        command()
        return functools.partial(_seconds_of, self._event)

    @_checked
    def stop_timing(self) -> None:
        self._continue_on(self._plain_queue)

    def _continue_on(self, queue: Any) -> None:
        """The device waits for the commands so far. The host does not."""
        marker = cl.enqueue_marker(self._queue)
        self._queue.flush()
        cl.enqueue_barrier(queue, wait_for=[marker])
        self._queue = queue

    def locate(self, buffer: Any, offset: int) -> tuple[int, int]:
        return buffer.int_ptr, offset

    @_checked
    def borrow(self, data: int, offset: int) -> tuple[Any, int]:
        buffer = cl.Buffer.from_int_ptr(data)
        if buffer.context != self._context:
            raise ValueError("this array belongs to another OpenCL context; copy it through NumPy")
        return buffer, offset
