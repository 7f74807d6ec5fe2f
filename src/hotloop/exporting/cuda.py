"""Exporting a CUDA kernel: the object file has the host's part, and calls a launcher that comes as source.

    status launcher(number of a step, words*)

The steps are those of `runtime.gpu.calls`, which `launcher.cu` does without Python.
"""

import contextlib
from importlib import resources

from hotloop.backends.gpu.dialects import ENTRY
from hotloop.backends.llvm.abi import Status
from hotloop.backends.llvm.emitter import Links
from hotloop.backends.llvm.text import UNLIKELY, Module
from hotloop.errors import DeviceError
from hotloop.exporting.bound import Bound
from hotloop.exporting.calls import OUT_OF_MEMORY, Call
from hotloop.exporting.linkage import Linker
from hotloop.exporting.messages import Outcome, message
from hotloop.exporting.signature import Signature
from hotloop.exporting.system import data
from hotloop.ir import program
from hotloop.ir.device import Device
from hotloop.ir.schedule import Machine
from hotloop.ir.types import INDEX
from hotloop.runtime.gpu import calls
from hotloop.runtime.gpu.contexts import open_contexts
from hotloop.runtime.words import Routine, Word

# The numerics are frozen before nvcc sees them.
NVCC = ("nvcc", "--fmad=false")
_INCLUDES = "algorithm cstdlib cstring iterator map new vector cuda_runtime.h".split()
_SWITCH = """
}}  // namespace

extern "C" Word {name}(Word step, Word* words) {{
  try {{
    switch (step) {{
{cases}
    }}
  }} catch (cudaError_t error) {{
    last_error = error;
    return error == cudaErrorMemoryAllocation ? OUT_OF_MEMORY : FAILED;
  }} catch (const std::bad_alloc&) {{
    return OUT_OF_MEMORY;
  }}
  return DONE;
}}
"""


def device_for(name: str) -> Device:
    """The order of a sum depends on the number of multiprocessors. With no GPU at hand, it is an A100's."""
    with contextlib.suppress(DeviceError):
        return open_contexts(name)[0].driver.device
    return Device("cuda", "a GPU", "gpu", 108)


class DeviceLinker(Linker):
    def __init__(self, signature: Signature, machine: Machine) -> None:
        super().__init__(signature, machine)
        self.launcher = f"hotloop_launcher_of_{signature.name}"
        # Statements of C++ and kernels' sources, with their numbers.
        self.steps: dict[str, int] = {}
        self.kernels: dict[str, int] = {}
        self.define_failure()

    def source(self, heading: str) -> str:
        kernels = (
            f"namespace kernel{number} {{\n" + text.replace('extern "C" __global__', "__global__") + "}\n"
            for text, number in self.kernels.items()
        )
        cases = "\n".join(f"      case {number}: {text}; break;" for text, number in self.steps.items())
        launcher = resources.files(__package__).joinpath("launcher.cu").read_text("utf-8")
        includes = "".join(f"#include <{each}>\n" for each in _INCLUDES)
        ending = _SWITCH.format(name=self.launcher, cases=cases)
        return "\n".join([heading, includes, "namespace {\n", *kernels, launcher + ending])

    def step(self, code: Routine, statement: str, words: Word) -> Word:
        return code.run(self.launcher, self.steps.setdefault(statement, len(self.steps)), words)

    def perform(self, code: Routine, statement: str, *values: Word | int) -> Word:
        """Run a step on these words, and return an `Outcome`."""
        words = code.words(len(values))
        for position, value in enumerate(values):
            words[position] = value
        return code.run("@device_outcome", self.step(code, statement, words))

    def define_failure(self) -> None:
        code = Routine(self.module, "device_outcome", 1)
        (status,), text = code.parameters, code.words(1)
        code.give_if(status.equals(0), 0)
        with code.given(status.equals(Status.OUT_OF_MEMORY.value)):
            code.give(code.run("@fail", data(code, OUT_OF_MEMORY), 0))
        self.step(code, "words[0] = (Word)cudaGetErrorString(last_error)", text)
        code.end(code.run("@fail", data(code, message(Outcome.DEVICE_ERROR, "CUDA: {:s}", [INDEX])), text))

    def call_of(self, name: str, bound: Bound) -> Call:
        return _DeviceCall(self.module, name, bound, self.machine, self)

    def copy_out(self, code: Routine, target: Word, source: Word, size: Word) -> Word:
        return self.perform(code, "copy((void*)words[0], (void*)words[1], words[2])", target, source, size)

    def define_host(self, name: str, call: program.Call) -> None:
        assert isinstance(call.target, program.HostFunction)
        function, fixed = call.target.function.func, call.target.function.args
        if function is calls.launch:
            (source, threads, _), uses = fixed
            kernel, count = self.kernels.setdefault(source, len(self.kernels)), len(call.arguments) - 1 - 2 * len(uses)
            statement = f'launch(kernel{kernel}::{ENTRY}, {threads}, "{uses}", {count}, words)'
        else:
            statement = {
                calls.fresh: "fresh(words)",
                calls.fetch: 'fetch("{}", words)',
                calls.lend: f'fetch("{calls.WRITES * len(call.arguments)}", words)',
                calls.read: "touch(false, {}, words)",
                calls.wrote: "touch(true, {}, words)",
            }[function].format(*fixed)
        code = Routine(self.module, name, 3)
        code.end(self.step(code, statement, code.parameters[1]))


class _DeviceCall(Call):
    def __init__(self, module: Module, name: str, bound: Bound, machine: Machine, linker: DeviceLinker) -> None:
        super().__init__(module, name, bound, machine)
        self.linker = linker

    def perform(self, statement: str, *values: Word | int) -> None:
        """The first failure is the one that counts."""
        outcome = self.linker.perform(self.code, statement, *values)
        with self.code.given(outcome.differs(0) & (self.status.get() < 1), UNLIKELY):
            self.status.set(outcome)

    def lend(self, links: Links) -> None:
        code = self.code
        for number, call in enumerate(links.hosts):
            self.linker.define_host(f"{code.name}_host{number}", call)
        self.perform("release = (Word (*)(Record*))words[0]", code.address("@release"))
        for each in self.lent:
            self.perform("lend(words)", *each)
            code.branch(self.status.get().truth, "done", UNLIKELY)

    def close(self) -> None:
        self.perform("finish()")

    def move(self, target: Word, source: Word, offset: Word, size: Word) -> None:
        self.perform("move(words)", target, source, offset, size)

    def differs(self, address: Word, content: bytes) -> Word:
        answer = self.code.words(1)
        answer[0] = 0
        self.perform("compare(words)", address, data(self.code, content), len(content), answer)
        return answer[0]

    def stopped(self, status: Word, context: Word, links: Links) -> None:
        self.code.either(
            status.equals(Status.INTERRUPTED.value).truth,
            lambda: self.status.set(self.code.run("@device_outcome", status)),
            lambda: Call.stopped(self, status, context, links),
        )
