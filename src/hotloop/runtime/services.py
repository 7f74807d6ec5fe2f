"""The text of the runtime's native library: the services that kernels call, and what joins them to CPython."""

from collections.abc import Iterator
from contextlib import contextmanager

from hotloop.backends.llvm.abi import Context, Status, saving_registers
from hotloop.backends.llvm.text import LIKELY, Module
from hotloop.ir.schedule import Machine
from hotloop.runtime import buffers, dispatcher, layouts, threads
from hotloop.runtime.words import Routine, Variable, Word

STATE = {"buffer_pool": buffers.POOL_WORDS, "team": threads.TEAM_WORDS}
_SIGNAL_NANOSECONDS = 50_000_000
# Every call runs some of these. Optimizing the others too would add 20 ms to a machine's first compile.
_OPTIMIZED = "dispatch allocate give_back retain release handler_free adopt wrap box_array".split()


def _dispatch(module: Module) -> None:
    """The vectorcall function of every kernel: try each variant, and call Python if none fits."""
    code = Routine(module, "dispatch", 4)
    kernel, arguments, flagged_count, keywords = code.parameters
    table = kernel.field(dispatcher.TABLE_OFFSET)
    items, result = table + layouts.TUPLE_ITEMS, Variable(code, dispatcher.MISS)
    variants, done = items[0] + layouts.BYTES_DATA, code.new_label()
    _count_references(code, table, 1)
    with code.each(0, variants[0]) as position:
        variant = variants + position * 16
        result.set(code.run(variant[1], variant[2], arguments, flagged_count & (2**63 - 1), keywords))
        code.branch(result.get().differs(dispatcher.MISS).truth, done)
    code.start(done)
    with code.given(result.get().equals(dispatcher.MISS) | result.get().equals(dispatcher.RERUN)):
        result.set(code.run("PyObject_Vectorcall", items[result.get()], arguments, flagged_count, keywords))
    _count_references(code, table, -1)
    code.end(result.get())


def _count_references(code: Routine, mortal: Word, change: int) -> None:
    """Under the GIL the count is a plain number, and only the last reference needs CPython."""
    done, count = code.new_label(), mortal.field(layouts.REFERENCES, 32) + change
    with code.given(count * layouts.HAS_GIL, LIKELY):
        code.store("i32", code.value(f"trunc i64 {count} to i32"), mortal.pointer(layouts.REFERENCES))
        code.leave(f"br label %{done}")
    code.run("Py_IncRef" if change > 0 else "Py_DecRef", mortal)
    code.start(done)


def _sampling(module: Module) -> None:
    code = Routine(module, "read_clock", 0)
    code.end(code.now())

    # It passes the call's result on, unless the observer raises: Ctrl-C may strike there.
    code = Routine(module, "report_sample", 4)
    observer, sample, count, result = code.parameters
    code.give_if(result.equals(0), 0)
    sample[0] = code.now() - sample[0]
    words = code.run("PyBytes_FromStringAndSize", sample, count * 8)
    with code.given(words):
        answer = code.run("PyObject_CallOneArg", observer, words)
        code.run("Py_DecRef", words)
        with code.given(answer):
            code.run("Py_DecRef", answer)
            code.give(result)
    code.run("Py_DecRef", result)
    code.end(0)


def _attend(module: Module) -> None:
    """A long call gives up the GIL, and takes it back only to look for Ctrl-C."""
    code = Routine(module, "attend", 1)
    (context,), now = code.parameters, code.now()
    with code.given(context[Context.HOST_STATE].equals(0)):
        context[Context.HOST_STATE] = code.run("PyEval_SaveThread")
        context[Context.NEXT_SIGNAL_CHECK] = now + _SIGNAL_NANOSECONDS
    wait = context[Context.NEXT_SIGNAL_CHECK] - now
    # The second test is for a clock that was set back.
    with code.given((wait < 0) | (wait > _SIGNAL_NANOSECONDS)):
        code.run("PyEval_RestoreThread", context[Context.HOST_STATE])
        raised = code.run("PyErr_CheckSignals", bits=32)
        context[Context.HOST_STATE] = code.run("PyEval_SaveThread")
        context[Context.NEXT_SIGNAL_CHECK] = code.now() + _SIGNAL_NANOSECONDS
        with code.given(raised):
            context.publish(Context.STOP, Status.INTERRUPTED.value)
    code.end()


def _python_as_host(module: Module) -> None:
    """Define what the pools ask of their host."""
    _attend(module)
    for name, function, count in (
        ("thread_number", "PyThread_get_thread_ident", 0),
        ("start_thread", "PyThread_start_new_thread", 2),
        ("ring", "PyThread_release_lock", 1),
    ):
        code = Routine(module, name, count)
        code.end(code.run(function, *code.parameters))

    code = Routine(module, "wait_for", 1)
    code.end(code.run("PyThread_acquire_lock", *code.parameters, 1, bits=32))

    code = Routine(module, "new_bell", 0)
    lock = code.run("PyThread_allocate_lock")
    with code.given(lock):
        code.run("@wait_for", lock)
    code.end(lock)

    code = Routine(module, "drop_object", 1)
    gil = code.run("PyGILState_Ensure", bits=32)
    code.run("Py_DecRef", *code.parameters)
    code.end(code.run("PyGILState_Release", gil))


def _rare_services(module: Module, machine: Machine) -> None:
    convention, attribute = saving_registers(machine)

    @contextmanager
    def service(name: str, count: int) -> Iterator[Routine]:
        code = Routine(module, name, count, f"{convention} void")
        code.attributes += f" {attribute}"
        if machine.family in ("avx2", "avx512"):
            # Left to itself, LLVM would clear the vector registers' upper halves just after restoring them.
            code.attributes += f' "target-features"="{machine.features},-vzeroupper"'
            code.call("void", "llvm.x86.avx.vzeroupper")
        yield code
        code.do("ret void")
        code.finish()

    with service("poll", 1) as code:
        code.parameters[0][Context.VALUES] = code.run("@check_in", code.parameters[0])
    with service("each_lane", 4) as code, code.repeat(0, "%p1", 8) as offset:
        function, _, *arrays = (each.pointer() for each in code.parameters)
        result = code.call("double", function, *(f"double {code.load('double', each, offset)}" for each in arrays))
        code.store("double", result, arrays[0], offset)


def _after_fork(module: Module) -> None:
    """The child has none of the threads, and another one may have been changing the pools."""
    code = Routine(module, "after_fork", 0)
    overflow = buffers.overflow_of(code)
    with code.given(overflow[buffers.Pool.LOCK].equals(0)):
        code.run("@empty_pool", overflow)
    for name, words in STATE.items():
        code.run("memset", code.address(f"@{name}"), 0, 8 * words)
    code.end()


def define_services(module: Module, machine: Machine) -> None:
    """Define a function for each `Service`, under its name. None of them needs Python."""
    buffers.define(module)
    threads.define(module, machine.family != "neon")
    _rare_services(module, machine)
    _after_fork(module)


def library_text(machine: Machine) -> str:
    module = Module(machine.system)
    define_services(module, machine)
    _python_as_host(module)
    buffers.define_arrays(module)
    _dispatch(module)
    _sampling(module)
    for name in module.parts.keys() - _OPTIMIZED:
        module.parts[name] = module.parts[name].replace(" #0", " #0 noinline optnone", 1)
    return module.text()
