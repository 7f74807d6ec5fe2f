"""Kernels on a real cluster of processes, and as pickles."""

import copy
import os
import pickle
import subprocess
import sys
import textwrap
from dataclasses import dataclass

import cloudpickle
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import hotloop
from hotloop.runtime import native, recall, traced

FIELD = np.random.default_rng(0).random((64, 48))


@hotloop.jit
def smooth(u):
    result = u.copy()
    result[1:-1] = (u[:-2] + u[2:]) / 2
    return result


@hotloop.jit
def spread(rows):
    return rows.max(axis=-1) - rows.min(axis=-1)


@hotloop.jit
def cube(x):
    return x**3


@hotloop.jit
def apply_twice(function, x):
    return function(function(x))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Dask leaves a user's own OMP_NUM_THREADS alone, so only the workers' sizes can hold hotloop back."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOTLOOP_CACHE_DIR", str(tmp_path_factory.mktemp("shared")))
        patch.setenv("OMP_NUM_THREADS", "64")
        patch.delenv("HOTLOOP_THREADS", raising=False)
        for name in ("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_", "PYTHONHASHSEED"):
            # Dask sets these in this process too.
            patch.setenv(name, os.environ.get(name, "1"))
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


def first_call():
    cube(FIELD)
    return cube.stats().compiles, cube.stats().disk_hits, native.thread_count()


def test_a_cluster(client, tmp_path):
    """It is one test, so that only one of pytest's processes starts a cluster."""
    calls = [client.submit(first_call, workers=each, pure=False) for each in client.nthreads()]
    assert sorted(client.gather(calls)) == [(0, 1, 1), (1, 0, 1)]

    lazy = da.from_array(FIELD, (16, 48))
    labelled = xr.DataArray(lazy, dims=("y", "x"))
    spreads = xr.apply_ufunc(spread, labelled, input_core_dims=[["x"]], dask="parallelized", output_dtypes=[float])
    results = lazy.map_blocks(cube), lazy.map_overlap(smooth, depth={0: 1}, boundary="none"), spreads.data
    for got, kernel in zip(client.compute(results, sync=True), (cube, smooth, spread), strict=True):
        assert_array_equal(got, kernel(FIELD), strict=True)

    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    command = [sys.executable, tmp_path / "script.py", client.scheduler.address, os.path.dirname(__file__)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr


# Each function branches on its data, which needs its source.
SCRIPT = """
    import linecache, os, sys
    from dataclasses import dataclass
    import dask.array as da
    import numpy as np
    from dask.base import tokenize
    from dask.distributed import Client
    import hotloop

    LIMIT = 2.0

    def clipped(x):
        return x if x < LIMIT else LIMIT

    @dataclass
    class Gain:
        factor: float
        least: float = 0.0

        def of(self, x):
            return self.factor * x if x > Gain(1.0).least else 0.0

    GAIN = Gain(10.0)

    @hotloop.jit
    def total(x):
        return GAIN.of(clipped(x[0])) + total(x[1:]) if len(x) else 0.0

    @hotloop.jit
    def beyond(x):
        return x[len(x)]

    # Dask's names for tasks come from pickling an object and loading it again.
    tokenize(GAIN)
    assert hotloop.jit(lambda x: GAIN.of(x))(2.0) == 20

    # The workers might be on another node.
    linecache.getlines(__file__)
    os.remove(__file__)
    client, x = Client(sys.argv[1]), np.array([-1.0, 1, 3])
    assert client.submit(total, x).result() == 30
    LIMIT = 3.0
    assert client.submit(total, x).result() == 40
    GAIN.factor = 1.0
    assert client.submit(total, x).result() == 4
    assert hotloop.vectorize(hotloop.grad(clipped))(da.from_array(x, 2)).compute().tolist() == [1, 1, 0]

    def clipped(x):
        return x if x < 0 else 7.0

    assert client.submit(total, x).result() == 14
    assert "return x[len(x)]" in client.submit(beyond, x).exception().__notes__[0]

    # A kernel that goes by name needs the source of its arguments.
    assert client.submit(hotloop.random.uniform, 1, 2).result() == hotloop.random.uniform(1, 2)
    sys.path.append(sys.argv[2])
    from test_dask import apply_twice
    assert client.submit(apply_twice, lambda x: x + 1 if x < 1 else 5 * x, 0.5).result() == 7.5
"""


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_kernels_made_from_a_decorated_function_pickle(pickler):
    assert pickler.loads(pickler.dumps(cube)) is copy.deepcopy(cube) is cube
    made = hotloop.grad(cube), hotloop.vectorize(cube), hotloop.jit(cube, math="strict"), cube.with_schedule({})
    for kernel, expected in zip(made, (12, 8, 8, 8), strict=True):
        twin = pickler.loads(pickler.dumps(kernel))
        assert (twin(2.0), twin.__name__, twin._options) == (expected, kernel.__name__, kernel._options)


def test_a_module_that_is_registered_goes_by_value():
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    try:
        twin = pickle.loads(cloudpickle.dumps(cube))
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[__name__])
    assert twin is not cube
    assert_allclose(twin(FIELD), FIELD**3)


def test_a_kernel_that_comes_again_is_not_traced_again(monkeypatch):
    offset = np.zeros(1)

    @dataclass
    class Line:
        slope: float

        @property
        def steep(self):
            return self.slope if self.slope > offset[0] else 0.0

        def at(self, x):
            return self.steep * x + offset[0]

    kernel, traces = hotloop.jit(lambda line, x: line.at(x)), []
    monkeypatch.setattr(traced, "trace", lambda *x, trace=traced.trace: traces.append(1) or trace(*x))

    def task(slope):
        twin, line = pickle.loads(cloudpickle.dumps((kernel, Line(slope))))
        return twin(line, 10.0), len(traces)

    assert [task(2.0), task(3.0)] == [(20, 1), (30, 1)]
    offset = np.ones(1)
    Line.at = lambda self, x: self.steep * x - offset[0]
    assert [task(2.0), task(3.0)] == [(19, 2), (29, 2)]


def test_a_kernel_that_calls_another_has_a_recipe_on_disk():
    assert hotloop.jit(lambda x: cube(x) + 1)(2.0) == 9
    assert (recall.recipes.stats().entries, recall.local_recipes.stats().entries) == (1, 0)


def test_only_definitions_travel_as_text():
    data = cloudpickle.dumps(hotloop.jit(lambda x: x))
    assert b"def smooth(u):" in data and b"FIELD = np.random." + b"default_rng" not in data


@pytest.mark.parametrize("function", [lambda x: x[0], lambda x: (x * x).sum()])
def test_a_labelled_array_is_refused_with_a_way_out(function):
    labelled = xr.DataArray(np.arange(3.0))
    for each in (labelled, labelled.to_series()):
        with pytest.raises(hotloop.CompileError, match=rf"np.asarray\(x\)` in place of the {type(each).__name__}"):
            hotloop.jit(function)(each)
