"""What the runtime asks of its host, supplied by the operating system in place of CPython."""

from collections.abc import Sequence

from hotloop.backends.llvm.abi import Service
from hotloop.backends.llvm.text import Module
from hotloop.cache import keys
from hotloop.ir.schedule import Machine
from hotloop.runtime.services import STATE, define_services
from hotloop.runtime.threads import MOST_THREADS
from hotloop.runtime.words import Routine, Variable, Word, state

# A POSIX bell has a count, a mutex and a condition variable, of up to 64 bytes each.
_MUTEX, _CONDITION, _BELL_BYTES = 64, 128, 192
_AFFINITY_WORDS = 128


def data(code: Routine, content: bytes) -> Word:
    """Return the address of constant bytes. All of them are escaped, so that users' text stays text."""
    name, escaped = f"data{keys.checksum(content)[:24]}", (content + b"\0").hex("\\")
    definition = f'@{name} = internal constant [{len(content) + 1} x i8] c"\\{escaped}", align '
    return code.address(code.module.once(name, lambda: definition + ("64" if len(content) >= 64 else "16")))


def variadic(code: Routine, function: str, fixed: Sequence[Word | int], *rest: str) -> Word:
    """Call a C function that takes any arguments and gives an int. Each of the `rest` is "type value"."""
    types = ", ".join(["i64"] * len(fixed))
    code.module.once(function, lambda: f"declare i32 @{function}({types}, ...)")
    result = code.call(f"i32 ({types}, ...)", f"@{function}", *(f"i64 {each}" for each in fixed), *rest)
    return code.word(f"sext i32 {result} to i64")


def services(code: Routine) -> Word:
    return code.address(state(code.module, "services", len(Service)))


def define(module: Module, machine: Machine) -> dict[str, str]:
    """Define the runtime, and `prepare()`, which comes first in every call.

    Return new names for the pools. Kernels whose runtime is the same share them, and so their threads.
    """
    define_services(module, machine)
    (_windows if module.system == "win32" else _posix)(module)
    Routine(module, "attend", 1).end()
    Routine(module, "drop_object", 1).end()
    _default_threads(module)
    _prepare(module)
    version = keys.digest(module.text(), machine)[:16]
    for name in STATE:
        shared = module.parts[name].replace("= global", "= weak_odr global")
        module.parts[name] = shared if module.system == "darwin" else f"${name} = comdat any\n{shared}, comdat"
    return {name: f"hotloop_{name}_{version}" for name in STATE}


def _posix(module: Module) -> None:
    code = Routine(module, "thread_number", 0)
    code.end(code.run("pthread_self"))

    code = Routine(module, "start_thread", 2)
    thread = code.words(1)
    code.give_if(code.run("pthread_create", thread, 0, *code.parameters, bits=32), 0)
    code.end(code.run("pthread_detach", thread[0], bits=32))

    code = Routine(module, "new_bell", 0)
    bell = code.run("calloc", 1, _BELL_BYTES)
    with code.given(bell):
        code.run("pthread_mutex_init", bell + _MUTEX, 0, bits=32)
        code.run("pthread_cond_init", bell + _CONDITION, 0, bits=32)
    code.end(bell)

    code = Routine(module, "ring", 1)
    (bell,) = code.parameters
    code.run("pthread_mutex_lock", bell + _MUTEX, bits=32)
    bell[0] = 1
    code.run("pthread_mutex_unlock", bell + _MUTEX, bits=32)
    code.end(code.run("pthread_cond_signal", bell + _CONDITION, bits=32))

    code = Routine(module, "wait_for", 1)
    (bell,) = code.parameters
    code.run("pthread_mutex_lock", bell + _MUTEX, bits=32)
    with code.forever() as rung:
        code.branch(bell[0].truth, rung)
        code.run("pthread_cond_wait", bell + _CONDITION, bell + _MUTEX, bits=32)
    bell[0] = 0
    code.end(code.run("pthread_mutex_unlock", bell + _MUTEX, bits=32))


def _windows(module: Module) -> None:
    code = Routine(module, "thread_number", 0)
    code.end(code.run("GetCurrentThreadId", bits=32))

    code = Routine(module, "start_thread", 2)
    thread = code.run("CreateThread", 0, 0, *code.parameters, 0, 0)
    with code.given(thread):
        code.run("CloseHandle", thread, bits=32)
    code.end()

    code = Routine(module, "new_bell", 0)
    code.end(code.run("CreateSemaphoreA", 0, 0, 1, 0))

    code = Routine(module, "ring", 1)
    code.end(code.run("ReleaseSemaphore", *code.parameters, 1, 0, bits=32))

    code, infinite = Routine(module, "wait_for", 1), 0xFFFFFFFF
    code.end(code.run("WaitForSingleObject", *code.parameters, infinite, bits=32))


def _default_threads(module: Module) -> None:
    """Follow `runtime.cores.default_count`, except that a bad setting is passed over: there is nobody to tell."""
    code = Routine(module, "default_threads", 0)
    count = Variable(code, MOST_THREADS)

    def limit(most: Word) -> None:
        with code.given(most > 0):
            count.set(count.get().at_most(most))

    for name in (b"HOTLOOP_THREADS", b"OMP_NUM_THREADS"):
        setting = code.run("getenv", data(code, name))
        with code.given(setting):
            limit(number := code.run("atoi", setting, bits=32))
            code.give_if((number > 0) & int(name == b"HOTLOOP_THREADS"), count.get())
    if module.system == "win32":
        all_groups = 0xFFFF
        limit(code.run("GetActiveProcessorCount", all_groups, bits=32))
    elif module.system == "darwin":
        processors_online = 58
        limit(code.run("sysconf", processors_online))
    else:
        mask, allowed = code.words(_AFFINITY_WORDS), Variable(code, 0)
        code.give_if(code.run("sched_getaffinity", 0, 8 * _AFFINITY_WORDS, mask, bits=32), 1)
        with code.each(0, _AFFINITY_WORDS) as position:
            allowed.set(allowed.get() + Word(code, code.call("i64", "llvm.ctpop.i64", f"i64 {mask[position]}")))
        limit(allowed.get())
        file, quota = code.run("fopen", data(code, b"/sys/fs/cgroup/cpu.max"), data(code, b"r")), code.words(2)
        with code.given(file):
            found = variadic(code, "fscanf", (file, data(code, b"%lld %lld")), f"i64 {quota}", f"i64 {quota + 8}")
            code.run("fclose", file, bits=32)
            with code.given(found.equals(2)):
                limit((quota[0] + quota[1] - 1) // quota[1])
    code.end(count.get())


def _prepare(module: Module) -> None:
    """The count of threads is set last, and shows that the table is ready. Two threads may both fill it."""
    code = Routine(module, "prepare", 0)
    table = services(code)
    code.give_if(table.watch(Service.THREADS), 0)
    for service in Service:
        if service is not Service.THREADS:
            table[service] = code.address(f"@{service.name.lower()}")
    if module.system != "win32":
        code.run("pthread_atfork", 0, 0, code.address("@after_fork"), bits=32)
    code.do(
        f"cmpxchg ptr {table.pointer(8 * Service.THREADS)}, i64 0, i64 {code.run('@default_threads')} seq_cst seq_cst"
    )
    code.end()
