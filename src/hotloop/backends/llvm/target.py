"""LLVM itself: finding the host, compiling text to an object, and linking that into the process."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm

from hotloop.ir.schedule import Machine

_NEEDS = {"avx512": {"avx512f", "avx512dq", "avx512vl", "avx512bw"}, "avx2": {"avx2", "fma"}}

_LONGEST_FUNCTION = 1 << 20


@functools.cache
def host_machine() -> Machine:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    present = {name for name, enabled in features.items() if enabled}
    x86 = next((family for family, needs in _NEEDS.items() if needs <= present), "sse2")
    return Machine(triple, llvm.get_host_cpu_name(), features.flatten(), x86 if triple.startswith("x86") else "neon")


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


def _prepared(text: str, machine: Machine, target: Any) -> Any:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(target.target_data)
    # The vectors are explicit and the expressions placed, so LLVM's middle end has little to add but time.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_aggressive_dce_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(0)))
    return module


@contextmanager
def _options_for(text: str) -> Iterator[None]:
    """LLVM's instruction schedulers undo the interleaving of our vectors, and then spill.

    The options are the process's, so they are set back for other users of LLVM, such as Numba.
    """
    options = {"enable-misched": False, "disable-post-ra": True}
    if max(map(len, text.split("\ndefine "))) > _LONGEST_FUNCTION:
        # These take quadratic time, and find next to nothing in expressions that are shared and placed already.
        options.update({f"disable-{name}": True for name in ("machine-cse", "machine-sink", "peephole")})
    for name, value in options.items():
        llvm.set_option("hotloop", f"-{name}={value}")
    try:
        yield
    finally:
        for name, value in options.items():
            llvm.set_option("hotloop", f"-{name}={not value}")


def compile_object(text: str, machine: Machine, level: int = 2) -> bytes:
    target = _target_machine(machine, level)
    with _options_for(text):
        return bytes(target.emit_object(_prepared(text, machine, target)))


def assembly_of(text: str, machine: Machine) -> str:
    target = _target_machine(machine, 2)
    with _options_for(text):
        return str(target.emit_assembly(_prepared(text, machine, target)))


class Library:
    """Linked code, which is unloaded when this object dies."""

    def __init__(self, code: bytes, exports: Iterable[str], imports: dict[str, int]) -> None:
        _target_machine(host_machine(), 2)
        # One engine each, because unloading from a shared one leaks.
        self._engine = llvm.create_lljit_compiler()
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        self._tracker = builder.link(self._engine, "kernel")

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])
