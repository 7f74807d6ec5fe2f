"""Kernels call C through ctypes and cffi without Python, and do what the plain function does."""

import ctypes
import os
import sys
import sysconfig
import threading

import cffi
import numpy as np
import pytest
from exported import run, tool
from oracle import agree, random
from scipy.special import cython_special

import hotloop

SOURCE = """
#include <stdbool.h>
#include <string.h>
#include <unistd.h>
static long state;
double twice(double x) { return 2 * x; }
double thrice(double x) { return 3 * x; }
long step(long digit) { return state = digit < 0 ? 0 : state * 10 + digit; }
float mix(signed char a, unsigned short b, float c, bool d, long long e) { return a + b + c + d + e; }
bool is_odd(int n) { return n & 1; }
void scale(double *x, long n, double by) { while (n--) x[n] *= by; }
void split(double x, int *whole, double *rest) { *whole = x, *rest = x - *whole; }
double *largest(double *x, long n) { return n ? x + (x[n - 1] > *x ? n - 1 : 0) : 0; }
double at(double *x) { return *x; }
int length(const char *text) { return strlen(text); }
int await(volatile long *flag) { for (int k = 0; k < 5000 && !*flag; k++) usleep(1000); return *flag; }
"""
DOUBLES = ctypes.POINTER(ctypes.c_double)
PROTOTYPES = {
    "twice": (ctypes.c_double, ctypes.c_double),
    "thrice": (ctypes.c_double, ctypes.c_double),
    "step": (ctypes.c_long, ctypes.c_long),
    "mix": (ctypes.c_float, ctypes.c_byte, ctypes.c_ushort, ctypes.c_float, ctypes.c_bool, ctypes.c_longlong),
    "is_odd": (ctypes.c_bool, ctypes.c_int),
    "scale": (None, DOUBLES, ctypes.c_long, ctypes.c_double),
    "split": (None, ctypes.c_double, ctypes.POINTER(ctypes.c_int), DOUBLES),
    "largest": (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long),
    "at": (ctypes.c_double, ctypes.c_void_p),
    "length": (ctypes.c_int, ctypes.c_char_p),
    "await": (ctypes.c_int, ctypes.c_void_p),
}
ffi = cffi.FFI()
ffi.cdef("""double twice(double); float mix(signed char, unsigned short, float, bool, long long); long step(long);
void scale(double *, long, double); double *largest(double *, long); double at(double *); int length(const char *);""")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("foreign")
    (folder / "own.c").write_text(SOURCE)
    run(tool("cc"), "-O2", "-shared", "-fPIC", "own.c", "-o", "own.so", folder=folder)
    return str(folder / "own.so")


@pytest.fixture
def c(path):
    library = ctypes.CDLL(path)
    for name, (result, *parameters) in PROTOTYPES.items():
        getattr(library, name).restype, getattr(library, name).argtypes = result, parameters
    return library


def natively(function, *arguments):
    kernel = hotloop.jit(function)
    assert "through its C interface" in (report := str(kernel.explain(*arguments))) and "through Python" not in report
    return agree(function, *arguments, kernel=kernel)


@pytest.fixture(params=["ctypes", "cffi"])
def either(request, c, path):
    return c if request.param == "ctypes" else ffi.dlopen(path)


def test_numbers_cross_and_effects_keep_their_order(either):
    def use(x, n):
        either.step(-1)
        for k in range(n):
            x[k] = either.twice(x[k]) + either.twice(k)
            if k % 2:
                either.step(k)
        return either.step(0), either.mix(-n, 40000, x[0], True, np.int32(7)), either.length(b"four")

    natively(use, random(7), 7)
    # ctypes wraps an integer that does not fit, and cffi raises.
    natively(lambda n: either.mix(n, 0, 0.0, False, 0), 200)
    assert agree(lambda x: either.step(x), 1.5)


def test_ctypes_takes_arrays_and_variables(c):
    def use(x, by):
        y = x + 1
        address = y[1:].ctypes.data
        c.scale(y.ctypes.data_as(DOUBLES), len(y), by)
        c.scale(ctypes.cast(x.ctypes.data + 8, ctypes.POINTER(ctypes.c_double)), 2, x[0])
        whole, rest = ctypes.c_int(), ctypes.c_double(1)
        c.split(x[1] * 10, ctypes.byref(whole), rest)
        # Nothing but its address refers to `y` from here on, and its memory could be reused.
        z = np.sqrt(np.abs(x))
        c.scale(z.ctypes.data_as(DOUBLES), len(z), ctypes.c_double(2))
        found = c.at(c.largest(address, len(x) - 1)), c.largest(x.ctypes, 0), c.is_odd(whole.value)
        return z, whole.value, rest.value, found

    natively(use, random(5000), 3.0)
    assert agree(lambda x: c.scale(x.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), 1, 2.0), random(3))
    assert agree(lambda x: c.scale(x.ctypes.data, 1, 2.0), random(3))

    outside, buffer = ctypes.c_double(5), (ctypes.c_double * 2)(1, 2)
    read = hotloop.jit(lambda: c.at(ctypes.byref(outside)) + c.at(buffer))
    outside.value, buffer[0] = read() + 1, 10
    assert read() == 17

    c.scale.argtypes = [np.ctypeslib.ndpointer(np.float64, 1, flags="C"), ctypes.c_long, ctypes.c_double]
    for x in (random(4), random(8)[::2], random(4, dtype=np.float32), random(2, 2)):
        assert bool(agree(lambda x: c.scale(x, 4, 2.0), x)) == (x.strides != (8,))


def test_cffi_takes_arrays(path):
    c, kept = ffi.dlopen(path), ffi.new("double[]", [4.0])

    def use(x):
        y = x * x
        c.scale(ffi.from_buffer("double[]", y), len(y), c.at(kept))
        c.scale(ffi.cast("double *", x.ctypes.data), 1, -1)
        c.scale(ffi.NULL, 0, 1.0)
        return y, c.at(c.largest(ffi.cast("double *", ffi.from_buffer(x)), len(x)))

    natively(use, random(9))
    assert isinstance(agree(use, random(9)[::2]), ValueError)
    assert isinstance(agree(lambda x: c.at(ffi.from_buffer("float[]", x)), random(3)), TypeError)


def test_a_compiled_cffi_module_is_called_natively(tmp_path, monkeypatch):
    headers = sysconfig.get_path("include")
    if sys.platform != "linux" or not os.path.exists(f"{headers}/Python.h"):
        pytest.skip("it needs Linux, and Python's headers")
    builder = cffi.FFI()
    builder.cdef("void scale(double *, long, double);")
    builder.set_source("compiled_own", SOURCE)
    builder.emit_c_code(str(tmp_path / "own.c"))
    run(tool("cc"), "-shared", "-fPIC", f"-I{headers}", "own.c", "-o", "compiled_own.so", folder=tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    from compiled_own import ffi, lib

    natively(lambda x: lib.scale(ffi.from_buffer("double[]", x), len(x), 3), random(5))


def test_a_changed_pointer_or_prototype_is_never_stale(c):
    function = c.twice
    kernel, apply = hotloop.jit(lambda x: function(x)), hotloop.jit(lambda f, x: f(x))
    assert kernel(1.0) == 2
    function = c.thrice
    assert kernel(1.0) == 3
    ctypes.c_void_p.from_buffer(function).value = ctypes.cast(c.twice, ctypes.c_void_p).value
    assert kernel(1.0) == 2
    function.restype = None
    assert kernel(1.0) is None
    prototype = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)
    assert [apply(prototype(lambda x, k=k: x + k), 1.0) for k in range(3)] == [1, 2, 3]
    assert [apply(ffi.callback(f"{each}(double)", lambda x: 5), 1.0) for each in ("double", "int")] == [5, 5]
    assert apply.stats().compiles == 3
    with pytest.raises(ValueError, match="null pointer"):
        apply(prototype(), 1.0)


def test_scipys_own_functions_are_called_by_their_pointers():
    capsule, python = cython_special.__pyx_capi__["owens_t"], ctypes.PyDLL(None, handle=ctypes.pythonapi._handle)
    python.PyCapsule_GetName.restype, python.PyCapsule_GetPointer.restype = ctypes.c_char_p, ctypes.c_void_p
    address = python.PyCapsule_GetPointer(held := ctypes.py_object(capsule), python.PyCapsule_GetName(held))
    owens_t = ctypes.CFUNCTYPE(*[ctypes.c_double] * 3, ctypes.c_int)(address)
    natively(lambda x: sum(owens_t(each, 0.5, 0) for each in x), random(20))


def test_the_gil_is_released(c):
    flag, wait = np.zeros(1, ctypes.c_long), getattr(c, "await")
    kernel = hotloop.jit(lambda: wait(flag.ctypes.data))
    kernel.precompile()
    threading.Timer(0.05, flag.fill, [1]).start()
    assert kernel() == 1


def test_what_cannot_be_kept_right_is_refused(c, tmp_path):
    def either_one(x):
        address = (x + 1).ctypes.data if x[0] > 0 else x.ctypes.data
        return c.at(address)

    c.thrice.errcheck = lambda result, *_: result
    for function, problem in [
        (hotloop.jit(either_one), "cannot be kept alive"),
        (hotloop.jit(lambda x: c.thrice(x[0])), "errcheck"),
        (hotloop.grad(lambda x: c.twice(x[0])), "twice"),
        (hotloop.grad(lambda x: c.at((x * 2).ctypes.data)), "`at`"),
        (lambda x: hotloop.export(lambda x: c.twice(x[0]), x, path=tmp_path / "f"), "`twice` needs Python"),
    ]:
        with pytest.raises(hotloop.CompileError, match=problem):
            function(random(3))
    np.testing.assert_array_equal(hotloop.grad(lambda x: (x * c.twice(2.0)).sum())(random(3)), 4)


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's C library")
def test_a_function_with_no_prototype_goes_by_its_arguments():
    libc = ctypes.CDLL(None)

    def show(x):
        text = np.zeros(16, np.uint8)
        size = libc.snprintf(text.ctypes, 16, b"%d %.1f", 42, ctypes.c_double(x))
        return text[:size]

    natively(show, 2.5)
