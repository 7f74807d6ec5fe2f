"""All that CUDA C++ and OpenCL C spell differently."""

from hotloop.ir import ops
from hotloop.ir.types import Type

ENTRY = "run"


def word(position: int) -> str:
    """Return the text by which a kernel reads a parameter. A constant may be put in its place."""
    return f"words.at[{position}]"


class Dialect:
    """Texts with `{}` are filled by the emitter. Only OpenCL computes on vectors."""

    header: str
    # With the threads of a group, the name and the parameters.
    entry: str
    helper: str
    table: str
    # The address spaces of a pointer to the host program's memory and to a group's, and of a group's array.
    everywhere: str
    in_group: str
    shared: str
    restrict: str
    group: str
    thread: str
    barrier: str
    integers: dict[int, str]
    unsigned: str
    long_suffix: str
    multiply_high: str
    count_bits: str

    def type(self, type: Type, width: int = 1) -> str:
        """A vector of Booleans has -1 or 0 in each 32-bit lane."""
        if type.kind == "b":
            return "bool" if width == 1 else f"int{width}"
        if type.bits > 64:
            return "wide"
        if type.is_float:
            name = "double" if type.bits == 64 else "float"
        else:
            name = self.integers[type.bits]
            name = self.unsigned + name.removeprefix("signed ") if type.kind == "u" else name
        return name if width == 1 else f"{name}{width}"

    def function(self, name: str, type: Type) -> str:
        """Return the name of a function of C's mathematical library."""
        raise NotImplementedError

    def reinterpret(self, value: str, type: str) -> str:
        raise NotImplementedError

    def atomic(self, op: ops.Op, type: Type, pointer: str, value: str) -> str:
        raise NotImplementedError

    def pack(self, type: Type, count: int) -> str:
        """Return the type of neighbouring elements that are loaded or stored at once."""
        raise NotImplementedError

    def member(self, pack: str, number: int) -> str:
        raise NotImplementedError

    def join(self, type: str, members: list[str]) -> str:
        raise NotImplementedError

    def load(self, count: int, pointer: str) -> str:
        """The pointer need only be aligned as one element is."""
        raise NotImplementedError

    def store(self, count: int, pointer: str, pack: str) -> str:
        raise NotImplementedError


ATOMIC_OPS = {ops.ADD: "add", ops.AND: "and", ops.OR: "or", ops.XOR: "xor", ops.MINIMUM: "min", ops.MAXIMUM: "max"}


class OpenCL(Dialect):
    header = """\
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#ifdef cl_khr_int64_extended_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#endif"""
    entry = "kernel __attribute__((reqd_work_group_size({}, 1, 1))) void {}({})"
    helper, table = "static inline", "constant"
    everywhere, in_group, shared, restrict = "global ", "local ", "local", "restrict"
    group, thread = "get_group_id(0)", "get_local_id(0)"
    barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
    unsigned, long_suffix, multiply_high, count_bits = "u", "L", "mul_hi", "popcount"

    def __init__(self) -> None:
        self.integers = {8: "char", 16: "short", 32: "int", 64: "long"}

    def function(self, name: str, type: Type) -> str:
        return name

    def reinterpret(self, value: str, type: str) -> str:
        return f"as_{type}({value})"

    def atomic(self, op: ops.Op, type: Type, pointer: str, value: str) -> str:
        return f"{'atom' if type.bits == 64 else 'atomic'}_{ATOMIC_OPS[op]}({pointer}, {value});"

    def pack(self, type: Type, count: int) -> str:
        return self.type(type, count)

    def member(self, pack: str, number: int) -> str:
        return f"{pack}.s{number:x}"

    def join(self, type: str, members: list[str]) -> str:
        return f"({type})({', '.join(members)})"

    def load(self, count: int, pointer: str) -> str:
        return f"vload{count}(0, {pointer})"

    def store(self, count: int, pointer: str, pack: str) -> str:
        return f"vstore{count}({pack}, 0, {pointer});"


class Cuda(Dialect):
    # NVRTC needs no header of NVIDIA's for any of this.
    header = """\
template <class To, class From> __device__ inline To bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
template <class T, int N> struct alignas(sizeof(T) * N) Pack { T s[N]; };
template <int N, class T> __device__ inline Pack<T, N> load(const T* from) {
  if ((size_t)from % sizeof(Pack<T, N>) == 0) return *(const Pack<T, N>*)from;
  Pack<T, N> pack;
  for (int k = 0; k < N; k++) pack.s[k] = from[k];
  return pack;
}
template <int N, class T> __device__ inline void store(T* to, Pack<T, N> pack) {
  if ((size_t)to % sizeof pack == 0) *(Pack<T, N>*)to = pack;
  else for (int k = 0; k < N; k++) to[k] = pack.s[k];
}"""
    entry = 'extern "C" __global__ void __launch_bounds__({}) {}({})'
    helper, table = "__device__ inline", "__device__ const"
    everywhere, in_group, shared, restrict = "", "", "__shared__", "__restrict__"
    group, thread, barrier = "blockIdx.x", "threadIdx.x", "__syncthreads();"
    unsigned, long_suffix, multiply_high, count_bits = "unsigned ", "LL", "__umul64hi", "__popcll"

    def __init__(self) -> None:
        # A `char` may be unsigned, and a `long` may have 32 bits.
        self.integers = {8: "signed char", 16: "short", 32: "int", 64: "long long"}

    def function(self, name: str, type: Type) -> str:
        return name + "f" * (type.bits == 32)

    def reinterpret(self, value: str, type: str) -> str:
        return f"bits_as<{type}>({value})"

    def atomic(self, op: ops.Op, type: Type, pointer: str, value: str) -> str:
        if type.bits == 64 and op not in (ops.MINIMUM, ops.MAXIMUM):
            pointer, value = f"(unsigned long long*)({pointer})", f"(unsigned long long){value}"
        return f"atomic{ATOMIC_OPS[op].title()}({pointer}, {value});"

    def pack(self, type: Type, count: int) -> str:
        return f"Pack<{self.type(type)}, {count}>"

    def member(self, pack: str, number: int) -> str:
        return f"{pack}.s[{number}]"

    def join(self, type: str, members: list[str]) -> str:
        return f"{type}{{{{{', '.join(members)}}}}}"

    def load(self, count: int, pointer: str) -> str:
        return f"load<{count}>({pointer})"

    def store(self, count: int, pointer: str, pack: str) -> str:
        return f"store<{count}>({pointer}, {pack});"


DIALECTS: dict[str, Dialect] = {"cuda": Cuda(), "opencl": OpenCL()}
