"""LLVM itself: finding the host, compiling text to an object, and linking that into the process."""

import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm

from hotloop.backends.llvm import passes
from hotloop.ir.schedule import Machine
from hotloop.signals import uninterrupted

_NEEDS = {"avx512": {"avx512f", "avx512dq", "avx512vl", "avx512bw"}, "avx2": {"avx2", "fma"}}

# LLVM's names for the processors of each family. It ends the process on a name that it does not know.
PROCESSORS = {
    "sse2": "x86-64 x86-64-v2 nehalem westmere sandybridge ivybridge".split(),
    "avx2": "x86-64-v3 haswell broadwell skylake alderlake raptorlake sierraforest znver1 znver2 znver3".split(),
    "avx512": (
        "x86-64-v4 skylake-avx512 cascadelake icelake-server sapphirerapids emeraldrapids graniterapids znver4 znver5"
    ).split(),
    "neon": (
        "generic cortex-a72 cortex-a76 neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2 grace a64fx ampere1 "
        "apple-m1 apple-m2 apple-m3 apple-m4"
    ).split(),
}
_LEAST_FEATURES = {"sse2": "+sse2", "avx2": "+avx2,+fma", "avx512": "+avx512f", "neon": "+neon"}
_ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_SYSTEMS = {
    "linux": "unknown-linux-gnu",
    "macos": "apple-macosx11.0.0",
    "darwin": "apple-macosx11.0.0",
    "mingw": "w64-windows-gnu",
    "windows-gnu": "w64-windows-gnu",
    "windows": "pc-windows-msvc",
}
_LONGEST_FUNCTION = 1 << 20


@functools.cache
def _processor() -> Machine:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    present = {name for name, enabled in features.items() if enabled}
    x86 = next((family for family, needs in _NEEDS.items() if needs <= present), "sse2")
    return Machine(triple, llvm.get_host_cpu_name(), features.flatten(), x86 if triple.startswith("x86") else "neon")


@functools.cache
def host_machine() -> Machine:
    """Return this processor, or a lesser one if HOTLOOP_VECTORS says so."""
    machine, held = _processor(), os.environ.get("HOTLOOP_VECTORS", "").strip().lower()
    families = list(PROCESSORS)
    legal = ["neon"] if machine.family == "neon" else families[: families.index(machine.family) + 1]
    if held and held not in legal:
        raise ValueError(f"HOTLOOP_VECTORS must be {' or '.join(legal)} on this processor, not {held!r}")
    return _named(machine.triple, held) if held else machine


def _named(triple: str, cpu: str) -> Machine:
    families = ["neon"] if triple.startswith(("aarch64", "arm64")) else ["sse2", "avx2", "avx512"]
    for family in families:
        if cpu == family or cpu in PROCESSORS[family]:
            return Machine(triple, PROCESSORS[family][0] if cpu == family else cpu, _LEAST_FEATURES[family], family)
    known = ", ".join([*families, *(name for family in families for name in PROCESSORS[family])])
    raise ValueError(f"the cpu for {triple} must be one of {known}; not {cpu!r}")


def machine_for(cpu: str | None, target: str | None) -> Machine:
    """Return the machine that a user names. Another system's processor is the least that it may have, unless named."""
    host = host_machine()
    if not isinstance(cpu, str | None) or not isinstance(target, str | None):
        raise TypeError(f"the cpu and the target are strings, not {cpu!r} and {target!r}")
    if target is None:
        return host if cpu in (None, "native", host.cpu) else _named(host.triple, cpu.strip().lower())
    architecture, _, rest = target.strip().lower().replace("x86-64", "x86_64").partition("-")
    system = next((triple for name, triple in _SYSTEMS.items() if name in rest), None)
    if architecture not in _ARCHITECTURES or system is None:
        raise ValueError(f"the target must be x86_64 or aarch64, then -linux, -macos or -windows; not {target!r}")
    architecture = _ARCHITECTURES[architecture]
    least = "sse2" if architecture == "x86_64" else "apple-m1" if "apple" in system else "neon"
    return _named(f"{architecture}-{system}", least if cpu is None else cpu.strip().lower())


@functools.cache
def _target_machine(machine: Machine, level: int) -> Any:
    if machine.triple == llvm.get_process_triple():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(
        cpu=machine.cpu, features=machine.features, opt=level, reloc="pic", codemodel="small"
    )


def _prepared(text: str, machine: Machine, target: Any, context: Any) -> Any:
    module = llvm.parse_assembly(text, context)
    module.triple, module.data_layout = machine.triple, str(target.target_data)
    passes.simplify(module, text, target)
    return module


@contextmanager
def _options_for(text: str, machine: Machine) -> Iterator[None]:
    """LLVM's instruction schedulers undo the interleaving of our vectors, and then spill.

    The options are the process's, so they are set back for other users of LLVM, such as Numba.
    """
    options = {"enable-misched": False, "disable-post-ra": True}
    if machine.family != "neon":
        # It turns selects into branches, which data mispredicts.
        options["x86-cmov-converter"] = False
    if max(each.find("\n}") for each in text.split("\ndefine ")) > _LONGEST_FUNCTION:
        # These take quadratic time, and find next to nothing in expressions that are shared and placed already.
        options.update({f"disable-{name}": True for name in ("machine-cse", "machine-sink", "peephole")})
    for name, value in options.items():
        llvm.set_option("hotloop", f"-{name}={value}")
    try:
        yield
    finally:
        for name, value in options.items():
            llvm.set_option("hotloop", f"-{name}={not value}")


@uninterrupted()
def _generate(emit: Callable[[Any, Any], Any], text: str, machine: Machine, level: int) -> Any:
    import traceback

    # The global context would keep each constant and type of every module for ever.
    target, context = _target_machine(machine, level), llvm.create_context()
    try:
        with _options_for(text, machine):
            return emit(target, _prepared(text, machine, target, context))
    except BaseException as error:
        # A context destroys its modules, so one that a traceback held might be destroyed twice.
        traceback.clear_frames(error.__traceback__)
        raise


def compile_object(text: str, machine: Machine, level: int = 2) -> bytes:
    return bytes(_generate(llvm.TargetMachine.emit_object, text, machine, level))


def assembly_of(text: str, machine: Machine) -> str:
    return str(_generate(llvm.TargetMachine.emit_assembly, text, machine, 2))


class Library:
    """Linked code, which is unloaded when this object dies."""

    @uninterrupted()
    def __init__(self, code: bytes, exports: Iterable[str], imports: dict[str, int]) -> None:
        _target_machine(host_machine(), 2)
        # One engine each, because unloading from a shared one leaks. JITLink, which llvmlite lacks on Windows, maps all
        # sections at once. The older linker maps each apart, and aborts if a large array lies between two of them.
        self._engine = llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32")
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        self._tracker = builder.link(self._engine, "kernel")

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])
