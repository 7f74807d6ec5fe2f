"""Compiling for other instruction sets than the host's best, and with other schedules than the greedy one."""

import hotloop
from hotloop.backends.llvm.target import host_machine
from hotloop.ir.schedule import Machine
from hotloop.runtime import compiler, native

HOST = host_machine()
MACHINES = {
    "avx512": Machine("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f", "avx512"),
    "avx2": Machine("x86_64-unknown-linux-gnu", "haswell", "+avx2", "avx2"),
    "sse2": Machine("x86_64-unknown-linux-gnu", "x86-64", "+sse2", "sse2"),
    "neon": Machine("aarch64-unknown-linux-gnu", "generic", "+neon", "neon"),
}
# The host, and AVX2 too if the host has more.
TARGETS = ["host", *["avx2"] * (HOST.family == "avx512")]


def kernel_for(function, target="host", **options):
    machine = HOST if target == "host" else MACHINES[target]._replace(triple=HOST.triple)
    kernel, plain, variants = hotloop.Kernel(function), hotloop.Kernel(function), []

    def compile_more(*arguments, **keywords):
        variants.append(compiler.load(compiler.translate(function, arguments, keywords, machine=machine, **options)))
        kernel._install(native.runtime().dispatch, variants, compile_more, plain._careful)
        return kernel(*arguments, **keywords)

    kernel._install(native.runtime().dispatch, variants, compile_more, plain._careful)
    return kernel
