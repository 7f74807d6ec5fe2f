"""What users expect of any function: its name, its help, its errors in a notebook, and limits on its threads."""

import copy
import inspect
import pickle
import pydoc
import re
import subprocess
import sys
import traceback
import weakref
from pathlib import Path
from types import SimpleNamespace

import nbformat
import numpy as np
import pytest
import threadpoolctl
from nbclient import NotebookClient

import hotloop
from hotloop.runtime import native


def area(radius: float, *, scale: float = 1.0) -> float:
    """Of a circle."""
    return scale * np.pi * radius**2


@pytest.mark.parametrize("decorator", [hotloop.jit, hotloop.vectorize, hotloop.custom_vjp, hotloop.grad, hotloop.vmap])
def test_the_name_the_docstring_and_the_signature_are_kept(decorator):
    made = decorator(area)
    assert made.__name__ in ("area", f"{decorator.__name__}(area)")
    assert (made.__doc__, made.__module__, inspect.unwrap(made)) == ("Of a circle.", __name__, area)
    assert inspect.signature(made) == inspect.signature(area)
    assert inspect.getsource(made) == inspect.getsource(area)
    assert "Of a circle." in pydoc.render_doc(made)


def test_a_compile_error_is_not_buried():
    with pytest.raises(hotloop.CompileError) as caught:
        hotloop.jit(lambda x: np.exp(x) + float(input()))(1.0)
    assert type(caught.value) is hotloop.CompileError
    assert "".join(traceback.format_exception(caught.value)).count("  File ") <= 4


def test_numbas_prange_is_a_range(monkeypatch):
    class prange:
        def __new__(cls, *limits):
            return range(*limits)

    monkeypatch.setitem(sys.modules, "numba", SimpleNamespace(prange=prange))
    assert hotloop.jit(lambda n: sum(k for k in prange(1, n)))(5) == 10


def test_threadpoolctl_sees_and_limits_the_pool():
    (pool,) = threadpoolctl.ThreadpoolController().select(user_api="hotloop").info()
    assert (pool["num_threads"], pool["version"]) == (3, hotloop.__version__)
    with threadpoolctl.threadpool_limits(1):
        assert native.thread_count() == 1
        with threadpoolctl.threadpool_limits(2, user_api="hotloop"):
            assert native.thread_count() == 2
    assert native.thread_count() == 3


@pytest.mark.skipif(sys.platform != "linux", reason="threads are counted in /proc")
@pytest.mark.parametrize("imports", ["hotloop, threadpoolctl", "threadpoolctl, hotloop"])
def test_a_limit_holds_from_the_first_call(imports, monkeypatch):
    monkeypatch.setenv("HOTLOOP_THREADS", "3")
    script = f"""
import os, numpy as np, {imports}
x, before = np.ones(10**6), len(os.listdir("/proc/self/task"))
with threadpoolctl.threadpool_limits(1, user_api="hotloop"):
    hotloop.jit(np.exp)(x)
assert len(os.listdir("/proc/self/task")) == before
hotloop.jit(np.exp)(x)
assert len(os.listdir("/proc/self/task")) == before + 2
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="threads are counted in /proc")
def test_other_callers_take_threads_from_the_pool(monkeypatch):
    monkeypatch.setenv("HOTLOOP_THREADS", "4")
    script = """
import ctypes, os, numpy as np, hotloop
from concurrent.futures import ThreadPoolExecutor
from hotloop.runtime import native, threads

kernel, x = hotloop.jit(lambda x, k: np.exp(x[k])), np.ones(10**6)
callers = ctypes.c_int64.from_address(native.runtime().library["team"] + 8 * threads.Team.CALLERS)
before = len(os.listdir("/proc/self/task"))
for callers.value, workers in ((5, 0), (2, 1), (0, 3)):
    kernel(x, np.arange(10**6))
    assert len(os.listdir("/proc/self/task")) == before + workers
with ThreadPoolExecutor(4) as pool:
    calls = [pool.submit(kernel, x, np.arange(10**6) + n % 2) for n in range(24)]
assert [type(each.exception()) for each in calls] == [type(None), IndexError] * 12 and callers.value == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(Path(__file__).parents[1] / "examples" / "tour.ipynb", 4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [each for cell in notebook.cells for each in cell.get("outputs", [])]
    errors = [re.sub(r"\x1b\[[\d;]*m", "", "\n".join(each.traceback)) for each in outputs if "traceback" in each]
    refused, failed = errors
    assert re.search(r"CompileError: `open`.*\n  Cell In\[6\], line 3\n    return x \* float.*\n +\^\nWay out", refused)
    assert re.search(r"IndexError: .*\n  Cell In\[7\], line 3\n    return x\[len\(x\)\]", failed)
    assert all(each.count("\nFile ") <= 1 for each in errors)
    shown = "".join(each.get("text") or each.get("data", {}).get("text/plain", "") for each in outputs)
    assert "In[3]:5: while angle > 0" in shown
    earth, moon, spring = map(float, re.findall(r": ([\d.]+) s", shown))
    assert moon / earth == pytest.approx((9.81 / 1.62) ** 0.5, 1e-3)
    assert spring == pytest.approx(2 * np.pi / 1.62**0.5, 1e-3)


class Circle:
    def __init__(self, radius):
        self.radius = radius

    @hotloop.jit
    def arc(self, angle: float) -> float:
        """Its length."""
        return self.radius * angle


def test_a_bound_kernel_is_like_any_method():
    circle = Circle(2.0)
    arc = circle.arc
    assert inspect.ismethod(arc) and arc.__self__ is circle and arc.__func__ is Circle.arc
    assert (arc.__name__, arc.__doc__, arc.__module__) == ("arc", "Its length.", __name__)
    assert str(inspect.signature(arc)) == "(angle: float) -> float" and "bound method Circle.arc" in repr(arc)
    assert arc == circle.arc == weakref.WeakMethod(arc)() != Circle(2.0).arc and len({arc, circle.arc}) == 1
    copies = [pickle.loads(pickle.dumps(arc)), copy.deepcopy(arc), copy.copy(arc), type("Holder", (), {"f": arc})().f]
    circle.radius = 3.0
    assert [each(angle=2.0) for each in copies] == [4.0, 4.0, 6.0, 6.0]
    assert hotloop.jit(lambda f, c: f(1.0) + c.arc(2.0) + circle.arc(4.0))(arc, Circle(1.0)) == 17.0
    assert hotloop.grad(arc)(1.0) == hotloop.jit(arc)(1.0) == 3.0


def test_a_kernel_binds_only_where_a_function_would():
    kernel = hotloop.jit(lambda *arguments: len(arguments))
    kinds = {"method": kernel, "static": staticmethod(kernel), "of_class": classmethod(kernel), "__call__": kernel}
    holder = type("Holder", (), kinds)()
    holder.own = kernel
    # The interpreter rewrites a call that it has run often.
    for _ in range(100):
        counts = (
            holder.method(1),
            holder.static(1),
            holder.of_class(1),
            holder(1),
            holder.own(1),
            type(holder).method(1),
        )
        assert counts == (2, 1, 2, 2, 1, 1)


def test_a_derivative_of_a_method_is_made_once_and_keeps_its_options():
    class Spring:
        @hotloop.jit(math="fast")
        def energy(self, x):
            return x * x

    spring = Spring()
    assert hotloop.grad(spring.energy) is hotloop.grad(spring.energy) is not hotloop.grad(Spring().energy)
    assert (hotloop.grad(spring.energy)(3.0), hotloop.grad(spring.energy)._options.math) == (6.0, "fast")
