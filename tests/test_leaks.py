"""What a compile leaves behind, when it ends and when Ctrl-C ends it. `benchmarks/soak.py` measures the memory."""

import contextlib
import ctypes
import faulthandler
import gc
import itertools
import os
import signal
import sys
import threading
import weakref
from collections import Counter

import llvmlite.binding as llvm
import numpy as np
import pytest
from test_generated_programs import load
from test_runtime import pooled_bytes

import hotloop
from hotloop.backends.llvm.target import compile_object, host_machine
from hotloop.cache import locking, store
from hotloop.ir import expr
from hotloop.runtime import background, locks


def test_llvm_keeps_nothing_of_a_module():
    text = "%Probe = type { i64 }\n@probe = global %Probe { i64 7 }"
    compile_object(text, host_machine())
    # A context renames a type whose name it has seen.
    assert "%Probe = type" in str(llvm.parse_assembly(text))


def test_all_that_is_made_in_llvm_is_disposed_of(monkeypatch):
    def counted(name):
        function = getattr(llvm.ffi.lib, f"LLVMPY_{name}")
        return lambda *arguments: (calls.update([name]), function(*arguments))[1]

    pairs = {
        "ContextCreate": "ContextDispose",
        "ParseAssembly": "DisposeModule",
        "CreateNewModulePassManager": "DisposeNewModulePassManger",
        "CreatePassBuilder": "DisposePassBuilder",
        "CreateLLJITCompiler": "LLJITDispose",
    }
    calls = Counter()
    hotloop.cache.clear()
    gc.collect()
    for name in (*pairs, *pairs.values()):
        monkeypatch.setitem(llvm.ffi.lib._fntab, f"LLVMPY_{name}", counted(name))
    kernel = hotloop.jit(lambda x: x * 17 + 4)
    assert kernel(1) == 21
    kernel = weakref.ref(kernel)
    hotloop.cache.clear()
    gc.collect()
    assert kernel() is None
    assert all(calls[made] == calls[disposed] > 0 for made, disposed in pairs.items()), calls


@pytest.mark.skipif(sys.platform != "linux" or not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="it asks glibc")
def test_the_callbacks_of_llvms_passes_are_freed():
    def in_use_after_compiles():
        for _ in range(200):
            compile_object("define void @probe() { ret void }", host_machine())
        gc.collect()
        return measure().words[7]

    measure = ctypes.CDLL(None).mallinfo2
    measure.restype = type("Words", (ctypes.Structure,), {"_fields_": [("words", ctypes.c_size_t * 10)]})
    hotloop.settle()
    # Each compile would leave 1,488 bytes. Tables grow now and then, but not in every round.
    assert min(np.diff([in_use_after_compiles() for _ in range(4)])) < 200 * 200


@pytest.mark.parametrize("decorator", [hotloop.jit, hotloop.vectorize])
def test_a_dropped_kernel_lets_go_of_its_arrays_at_once(decorator):
    def with_table(table):
        return decorator(lambda k: table[k] * 2)

    table = np.arange(9.0)
    kernel, table = with_table(table), weakref.ref(table)
    assert kernel(np.arange(9)).sum() == 72
    with pytest.raises(IndexError):
        kernel(np.arange(10))
    # This takes the compiler's own garbage, and puts the kernel where only a full collection would find it.
    gc.collect()
    del kernel
    assert table() is None


def test_a_compile_frees_the_buffers_that_wait_for_reuse():
    make = hotloop.jit(lambda n: np.empty(n, np.uint8))
    make(50 << 20)
    assert pooled_bytes() == 50 << 20
    hotloop.jit(lambda x: x * 19 + 4).precompile(1)
    assert pooled_bytes() == 0


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore::ResourceWarning")
def test_ctrl_c_at_any_point_of_a_compile_leaves_all_in_order():
    struck = set()

    def strike(frame, event, called):
        """Python runs a signal's handler where a function starts, and after a built-in one that `with` did not call."""
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        is_wanted = module in (store.__name__, locking.__name__, locks.__name__, "llvmlite.binding.module")
        is_wanted |= code.co_name in ("_weight", "forget_expressions", "emit_object")
        is_wanted |= code.co_name == "__exit__" and module in ("contextlib", "llvmlite.binding.ffi")
        is_checked = event == "call" or (event == "c_return" and called.__name__ != "__enter__")
        if is_wanted and is_checked and (code, frame.f_lasti) not in struck:
            struck.add((code, frame.f_lasti))
            raise KeyboardInterrupt

    for number in itertools.count(1000):
        kernel = hotloop.jit(load(f"def program(x):\n    return x + {number}\n", f"<struck {number}>"))
        before, kept = len(struck), None
        try:
            sys.setprofile(strike)
            kernel(1)
        except KeyboardInterrupt as interrupt:
            # As a prompt does.
            kept = interrupt
        finally:
            sys.setprofile(None)
        assert gc.isenabled() and not locks.compiler_lock._is_owned() and not locks._llvm_lock()._is_owned(), kept
        assert all(expr._interned.get(key) is each for key, each in expr._PERMANENT.items())
        for cache in store.all_caches():
            # The background thread may be storing another test's variant.
            with cache._lock:
                assert cache._size == sum(map(cache._weigh, cache._values.values())), cache.name
        assert kernel(1) == number + 1
        if len(struck) == before:
            break
    assert len(struck) > 50


@pytest.mark.parametrize("numbers", [[signal.SIGINT], [signal.SIGTERM], [signal.SIGINT, signal.SIGTERM]])
def test_signals_inside_llvm_wait_until_what_that_made_is_disposed_of(monkeypatch, numbers):
    def emit(*arguments):
        made.append(functions["LLVMPY_TargetMachineEmitToMemory"](*arguments))
        for number in numbers:
            signal.raise_signal(number)
        return made[0]

    def disposing(name):
        return lambda thing: (events.append(name), functions[name](thing))[1]

    def stop(number, frame):
        events.append(number)
        raise TimeoutError

    made, events, handlers = [], [], {number: signal.signal(number, stop) for number in numbers}
    disposals = ["LLVMPY_DisposeMemoryBuffer", "LLVMPY_DisposeModule", "LLVMPY_ContextDispose"]
    stand_ins = {"LLVMPY_TargetMachineEmitToMemory": emit, **{name: disposing(name) for name in disposals}}
    functions = {name: getattr(llvm.ffi.lib, name) for name in stand_ins}
    hotloop.settle()
    for name, function in stand_ins.items():
        monkeypatch.setitem(llvm.ffi.lib._fntab, name, function)
    with pytest.raises(TimeoutError):
        compile_object("@probe = global i64 7", host_machine())
    assert [signal.signal(*each) for each in handlers.items()] == [stop] * len(numbers)
    assert events[:3] == disposals and sorted(events[3:]) == numbers


def test_a_compile_keeps_a_handler_that_c_code_has_put_before_pythons(tmp_path):
    arrived = []
    handler = signal.signal(signal.SIGUSR1, lambda number, frame: arrived.append(number))
    with open(tmp_path / "stack", "w") as file:
        faulthandler.register(signal.SIGUSR1, file, all_threads=False, chain=True)
        compile_object("@probe = global i64 7", host_machine())
        signal.raise_signal(signal.SIGUSR1)
        faulthandler.unregister(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, handler)
    assert arrived == [signal.SIGUSR1]
    assert "in test_a_compile_keeps" in (tmp_path / "stack").read_text()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore::ResourceWarning")
def test_ctrl_c_as_the_cache_opens_a_file_loses_no_descriptor(monkeypatch):
    def interrupted_open(*arguments, **keywords):
        opened.append(real_open(*arguments, **keywords))
        if len(opened) == turn:
            signal.raise_signal(signal.SIGINT)
        return opened[-1]

    cache, real_open = store.Cache("probes", 0, codec=(bytes, bytes)), os.open
    hotloop.settle()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(os, "open", interrupted_open)
    for turn in itertools.count(1):
        opened = []
        with contextlib.suppress(KeyboardInterrupt):
            cache.obtain((str(turn),), lambda _: b"value")
            assert cache.get((str(turn),)) == b"value"
        gc.collect()
        for descriptor in opened:
            with pytest.raises(OSError, match="Bad file descriptor"):
                os.fstat(descriptor)
        if len(opened) < turn:
            break
    signal.signal(signal.SIGINT, handler)
    # The lock, the tally, the new entry, and that entry again.
    assert turn > 4


def test_ctrl_c_while_the_background_thread_starts_leaves_one_that_works(monkeypatch):
    def interrupted(thread):
        start(thread), started.append(thread)
        raise KeyboardInterrupt

    start, started, failures, done = threading.Thread.start, [], [], []
    hotloop.settle()
    monkeypatch.setattr(threading, "excepthook", failures.append)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", interrupted)
        background.submit(lambda: done.append("lost"))
    started[0].join()
    background.submit(lambda: done.append("next"))
    background.wait()
    assert (failures, done) == ([], ["next"])
