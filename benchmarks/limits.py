"""What this machine can do at best, on all threads: the bounds that the races are held against.

Each figure is the best of many runs of a loop that is written directly in LLVM's language.
"""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from hotloop.backends.llvm.target import Library, compile_object, host_machine
from hotloop.runtime.cores import default_count

MACHINE, THREADS = host_machine(), default_count()
LANES = MACHINE.vector_bytes // 8
VECTOR = f"<{LANES} x double>"
CHAINS = 12
REGISTER = "w" if MACHINE.family == "neon" else "v"


def loop(step, chains=CHAINS):
    """Compile `run(a, b, count)`. In each pass, `step(k)` gives the lines that turn %old{k} into %new{k}."""
    heads = [f"%old{k} = phi {VECTOR} [%first, %start], [%new{k}, %top]" for k in range(chains)]
    ends = [f"store volatile {VECTOR} %new{k}, ptr %sink" for k in range(chains)]
    lines = [
        "define void @run(ptr %a, ptr %b, i64 %count) #0 {\nstart:",
        f"%sink = alloca {VECTOR}\n%first = load {VECTOR}, ptr %a, align 1\nbr label %top\ntop:",
        "%i = phi i64 [0, %start], [%next, %top]",
        *heads,
        *(f"%n{k} = add i64 %i, {k}\n{step(k)}" for k in range(chains)),
        f"%next = add i64 %i, {chains}\n%more = icmp slt i64 %next, %count\nbr i1 %more, label %top, label %end\nend:",
        *ends,
        'ret void\n}\nattributes #0 = { "min-legal-vector-width"="512" "prefer-vector-width"="512" }',
    ]
    return Library(compile_object("\n".join(lines), MACHINE), ["run"], {})


def at(array, k, mask=-1):
    """With a `mask`, the loop goes round and round a few vectors, which stay in the first cache."""
    name = f"%{array}{k}"
    return f"{name}.n = and i64 %n{k}, {mask}\n{name} = getelementptr {VECTOR}, ptr %{array}, i64 {name}.n\n"


def fma(k):
    operands = f"{VECTOR} %first, {VECTOR} %first, {VECTOR} %old{k}"
    # The empty assembly hides from LLVM that every chain is the same.
    return (
        f"%sum{k} = call {VECTOR} @llvm.fma.v{LANES}f64({operands})\n"
        f'%new{k} = call {VECTOR} asm sideeffect "", "={REGISTER},0"({VECTOR} %sum{k})'
    )


def divide(k):
    return at("a", k, 63) + f"%x{k} = load {VECTOR}, ptr %a{k}\n%new{k} = fdiv {VECTOR} %old{k}, %x{k}"


def read(k):
    return at("a", k) + f"%x{k} = load {VECTOR}, ptr %a{k}\n%new{k} = fadd {VECTOR} %old{k}, %x{k}"


def copy(hint):
    return lambda k: (
        f"{at('a', k)}{at('b', k)}%new{k} = load {VECTOR}, ptr %a{k}\nstore {VECTOR} %new{k}, ptr %b{k}{hint}"
    )


def gather(k):
    operands = f"<{LANES} x ptr> %p{k}, <{LANES} x i1> splat (i1 1), {VECTOR} %first"
    return (
        f"{at('b', k, 63)}%j{k} = load <{LANES} x i64>, ptr %b{k}\n"
        f"%p{k} = getelementptr double, ptr %a, <{LANES} x i64> %j{k}\n"
        f"%x{k} = call {VECTOR} @llvm.masked.gather.v{LANES}f64.v{LANES}p0({operands})\n"
        f"%new{k} = fadd {VECTOR} %old{k}, %x{k}"
    )


def aligned(values):
    spare = np.empty(len(values) + 8, values.dtype)
    result = spare[-spare.ctypes.data % 64 // 8 :][: len(values)]
    result[:] = values
    return result


def rate(step, elements, *, stored=None, indices=False):
    """Return the most elements per second. `stored` is the length of each thread's arrays, if less than `elements`."""
    library, stored = loop(step), stored or elements
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(library["run"])
    second = np.random.default_rng(0).integers(0, 2048, stored) if indices else np.ones(stored)
    arrays = [(aligned(np.ones(stored)), aligned(second)) for _ in range(THREADS)]
    best = float("inf")
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(15):
            start = time.perf_counter()
            list(pool.map(lambda pair: run(pair[0].ctypes.data, pair[1].ctypes.data, elements // LANES), arrays))
            best = min(best, time.perf_counter() - start)
    return THREADS * elements / best


def main():
    many = CHAINS * 2**21
    print(f"{MACHINE.cpu}, {MACHINE.family}, {THREADS} threads")
    print(f"float64 FMAs        {rate(fma, 16 * many, stored=LANES) / 1e9:6.1f} G/s (float32: twice that)")
    print(f"float64 divisions   {rate(divide, many, stored=2048) / 1e9:6.1f} G/s")
    print(f"gathers from L1     {rate(gather, many, stored=2048, indices=True) / 1e9:6.1f} G/s")
    print(f"reading             {8 * rate(read, many) / 1e9:6.1f} GB/s")
    print(f"copying             {16 * rate(copy(''), many) / 1e9:6.1f} GB/s, read and written together")
    print(f"copying, streamed   {16 * rate(copy(', !nontemporal !{i32 1}'), many) / 1e9:6.1f} GB/s")


if __name__ == "__main__":
    main()
