"""Where data is, when it moves, and how it is shared with other libraries and between devices."""

import copy
import dataclasses
import gc
import pickle
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pytest
from devices import agree_on
from numpy.testing import assert_array_equal
from oracle import agree, assert_same, random

import hotloop
from hotloop import DeviceArray, to_device


@contextmanager
def moving(context, *, to=0, back=0):
    """Expect exactly these bytes to go to the device, and to come back."""
    before = context.bytes_in, context.bytes_out
    yield
    assert (context.bytes_in - before[0], context.bytes_out - before[1]) == (to, back)


def double(x):
    return x * 2


def scale(x, factor):
    x *= factor
    return x


def test_numpy_arguments_move_only_as_far_as_needed(driver):
    def smooth(out, x, unused, steps):
        u = x.copy()
        for _ in range(steps):
            u[1:-1] = (u[:-2] + u[2:]) / 2
        out[:] = u

    x, out, kernel = random(5000)[1000:2000], np.zeros(1000), hotloop.jit(smooth)
    with moving(driver, to=8000, back=8000):
        kernel(out, x, random(1000), 10)
    smooth(want := np.zeros(1000), x, None, 10)
    assert_array_equal(out, want)


def test_a_partly_written_array_keeps_the_rest(driver):
    def fill(out, n):
        out[:n] = 7

    assert agree_on(driver, fill, random(1000), 600) is None
    assert agree_on(driver, fill, random(2000)[::2], 1000) is None


def test_results_own_their_data_and_views_stay_views(driver):
    def views(x):
        y = x + 1
        return y, y[::2], x[1:], x

    assert agree_on(driver, views, random(500)) is None
    assert hotloop.jit(double)(random(500)).flags.owndata


@pytest.mark.parametrize("pick", [lambda x: (x[1:], x[:-1]), lambda x: (x[::2], x[1::2]), lambda x: (x, x[::-1])])
def test_overlapping_arguments(driver, pick):
    def add(a, b):
        a += b
        return b * 1

    ours, theirs = random(600), random(600)
    assert_array_equal(hotloop.jit(add)(*pick(ours)), add(*pick(theirs)))
    assert_array_equal(ours, theirs)
    there = to_device(random(600))
    assert_array_equal(hotloop.jit(add)(*pick(there)), add(*pick(random(600))))
    assert_array_equal(there, theirs)


def test_single_elements_move_by_themselves(driver):
    def driven(u, steps):
        for t in range(steps):
            u[0] = u[-1] + t
            u *= 0.5

    u = to_device(want := random(1000))
    with moving(driver, to=5 * 8, back=5 * 8):
        hotloop.jit(driven)(u, 5)
    driven(want, 5)
    assert_array_equal(u, want)


def test_sequential_parts_and_libraries_see_what_the_device_wrote(driver):
    seen, shared = [], np.zeros(400)

    def peek():
        seen.append(shared.sum())
        shared[0] = -5

    def mixed(x):
        y = x * 2
        for i in range(1, len(y)):
            y[i] = y[i] - y[i - 1] / 2
        shared[:] = 1
        hotloop.callback(peek, None)
        return np.fft.rfft(y + shared).real * 2

    assert agree_on(driver, mixed, random(400), ulps=256) is None
    assert seen == [400, 400]


def test_explain_shows_every_transfer(driver):
    def mixed(x, out):
        y = x * 2
        for i in range(1, len(y)):
            y[i] -= y[i - 1] / 2
        out += np.sort(y)

    report = hotloop.jit(mixed).explain(random(400), random(400))
    copies = [line.partition("copies ")[2] for line in repr(report).splitlines() if "copies" in line]
    made = f"the array of test_gpu_data.py:{mixed.__code__.co_firstlineno + 1}"
    assert copies[:2] == ["`x` to the device", f"{made} to the host"]
    assert "`out`" in copies[2] and copies[2].endswith("to the device") and copies[3:] == ["`out` to the host"]
    assert "on the host" in repr(report) and len(report.kernels) == 2 and "parallel" in report.ir


def test_explain_knows_what_is_on_the_device(driver):
    def driven(u, steps):
        for t in range(steps):
            u[0] = u[-1] + t
            u *= 0.5
        return u + 1, np.median(u)

    report = repr(hotloop.jit(driven).explain(to_device(random(400)), 3))
    copies = [line.partition("copies ")[2] for line in report.splitlines() if "copies" in line]
    assert copies == ["one element of `u` to the host", "one element of `u` to the device", "`u` to the host"]


def test_device_arrays_stay_on_the_device(driver):
    x, first, second = random(30, 20), hotloop.jit(double), hotloop.jit(scale)
    with moving(driver, to=x.nbytes):
        there = to_device(x)
    with moving(driver):
        doubled = first(there)
        assert second(doubled, 3.0) is doubled
    assert type(doubled) is DeviceArray and doubled.wait() is doubled
    assert (doubled.shape, doubled.dtype, doubled.ndim, doubled.size, len(doubled)) == (
        (30, 20),
        np.float64,
        2,
        600,
        30,
    )
    assert doubled.device == driver.name and "(30, 20)" in repr(doubled)
    with moving(driver, back=x.nbytes + 8):
        assert_array_equal(np.asarray(doubled), x * 6, strict=True)
        assert doubled[3, -1] == x[3, -1] * 6
    np.asarray(there)[:] = 0
    assert_array_equal(there, x)


def test_views_of_device_arrays(driver):
    there, want = to_device(random(30, 20)), random(30, 20)
    hotloop.jit(scale)(there.T[::-2, 5:], 2.0), scale(want.T[::-2, 5:], 2.0)
    row = hotloop.jit(lambda x: x[4])(there)
    hotloop.jit(scale)(row, -1.0), scale(want[4], -1.0)
    assert_array_equal(there, want)
    assert_array_equal(there[::3, None, 1], want[::3, None, 1])
    with pytest.raises(TypeError, match="slices"):
        there[[1, 2]]
    with pytest.raises(IndexError):
        there[30]


def test_device_arrays_inside_objects(driver):
    @dataclasses.dataclass
    class State:
        u: object

        def step(self):
            self.u = self.u * weights
            return Pair(self.u + 1, self.u.shape[0])

    class Pair(NamedTuple):
        array: object
        length: int

    weights, state, step = to_device(np.full(500, 2.0)), State(to_device(random(500))), hotloop.jit(State.step)
    step(state)
    with moving(driver):
        result = step(state)
    assert type(state.u) is type(result.array) is DeviceArray and step.stats().compiles == 1
    assert_array_equal(result.array, random(500) * 4 + 1)


def test_host_parts_read_and_write_device_arrays(driver):
    def mixed(x, y):
        for i in range(1, len(x)):
            x[i] += x[i - 1]
        return np.sort(x * y), y, x.max()

    x, y = random(300), random(300, seed=1)
    there = hotloop.jit(double)(to_device(x))
    ordered, same, largest = hotloop.jit(mixed)(there, y)
    assert type(ordered) is DeviceArray and same is y
    assert_same((np.asarray(ordered), same, largest), mixed(x := x * 2, y), 0)
    assert_array_equal(hotloop.jit(double)(there), x * 2)


def test_a_specialized_device_array_is_never_stale(driver):
    kernel, taps = hotloop.jit(lambda x, taps: x * taps[0] + taps[1], specialize=["taps"]), to_device(np.ones(400))[:2]
    assert_array_equal(kernel(np.ones(400), taps), 2)
    hotloop.jit(scale)(taps, 3.0)
    assert_array_equal(kernel(np.ones(400), taps), 6)


def test_copies_and_pickles_are_arrays_of_their_own(driver):
    there = to_device(random(400))
    copies = [pickle.loads(pickle.dumps(there)), copy.deepcopy(there)]
    hotloop.jit(scale)(there, 0.0)
    for each in copies:
        assert_array_equal(each, random(400))
    kernel = pickle.loads(pickle.dumps(hotloop.jit(double)))
    assert type(kernel(copies[0])) is DeviceArray


def test_device_arrays_are_not_compared_by_identity(driver):
    zeros = to_device(np.zeros((1, 1)), driver.name)
    for compare in (lambda: zeros != 0, lambda: zeros == zeros, lambda: 0 in zeros, lambda: zeros + 1):
        with pytest.raises(TypeError, match="outside a kernel"):
            compare()
    assert float(zeros[0, 0, ...]) == 0


def test_a_real_container_cannot_hold_a_device_array(driver):
    def counts(state):
        state["n"] += 1
        return np.where(state["u"] == 0, 1.0, 2.0).sum()

    def keeps(a, kept):
        kept.append(a[1:])
        a += 1

    there = to_device(np.zeros(400))
    for function, *arguments in ((counts, {"u": there, "n": 0}), (keeps, there, [])):
        with pytest.raises(hotloop.CompileError, match="a DeviceArray cannot be in a list"):
            hotloop.jit(function)(*arguments)


def test_arrays_in_the_wrong_place(driver):
    there = to_device(random(400))
    with pytest.raises(hotloop.CompileError, match=f"is on {driver.name}"):
        hotloop.jit(double, device="cpu")(there)
    assert type(to_device(there, "cpu")) is np.ndarray and to_device(there) is there
    for bad in (np.array(["a"]), np.ma.masked_array([1.0])):
        with pytest.raises(TypeError):
            to_device(bad)


def test_memory_is_pooled_and_can_run_out(driver, monkeypatch):
    def relax(x, steps):
        for _ in range(steps):
            x = x[::-1] + x[0]
        return x

    kernel, x = hotloop.jit(relax), to_device(np.zeros(10_000))
    kernel(x, 3)
    gc.collect()
    allocated = driver.pool.allocated
    kernel(x, 200)
    assert driver.pool.allocated <= allocated + 2 * 90_000
    driver.pool.trim(0)
    monkeypatch.setattr(driver.pool, "limit", driver.pool.allocated + 1_000_000)
    with pytest.raises(MemoryError):
        hotloop.jit(double)(np.zeros(100_000))
    with pytest.raises(MemoryError):
        to_device(np.zeros(200_000))
    # The spare buffers make room.
    assert to_device(np.zeros(110_000)).shape == (110_000,)
    assert_array_equal(kernel(x, 3), 0)


class Foreign:
    """An array of another library's, which speaks only DLPack."""

    def __init__(self, array, *, is_old=False):
        self.array, self.is_old = array, is_old

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **keywords):
        if self.is_old and "max_version" in keywords:
            raise TypeError("unexpected keyword")
        return self.array.__dlpack__(**keywords)


def test_dlpack_passes_arrays_without_a_copy(driver):
    there, kernels = to_device(random(40, 30)), (hotloop.jit(scale), hotloop.jit(double))
    foreign = Foreign(there[3:, ::2])
    with moving(driver):
        assert kernels[0](foreign, 2.0) is foreign
        result, wrapped = kernels[1](Foreign(there, is_old=True)), to_device(foreign)
    want = random(40, 30)
    want[3:, ::2] *= 2
    del there, foreign
    gc.collect()
    to_device(np.zeros((40, 30)))
    assert_array_equal(result, want * 2)
    assert_array_equal(wrapped, want[3:, ::2])
    assert_array_equal(np.from_dlpack(result, device="cpu"), want * 2)
    with pytest.raises(ValueError, match="read-only"):
        kernels[0](Foreign(result, is_old=True), 2.0)


def test_dlpack_arrays_that_overlap(driver):
    def shift(a, b):
        a[:] = b + 1

    there, want, kernel = to_device(random(600)), random(600), hotloop.jit(shift)
    kernel(Foreign(there[1:]), Foreign(there[:-1])), shift(want[1:], want[:-1])
    assert_array_equal(there, want)
    with pytest.raises(ValueError, match="overlap"):
        kernel(there[1:], Foreign(there[:-1]))


def test_dlpack_arrays_on_the_host(driver):
    x = random(400)
    hotloop.jit(scale)(Foreign(x), 2.0)
    assert_array_equal(x, random(400) * 2)


@pytest.mark.parametrize("library", ["cupy", "torch", "jax.numpy"])
def test_other_libraries(driver, library):
    module = pytest.importorskip(library)
    x = module.arange(400, dtype=module.float32)
    if library == "torch" and driver.name == "cuda:0" and module.cuda.is_available():
        x = x.cuda()
    if x.__dlpack_device__()[0] not in (1, driver.driver.kind):
        pytest.skip("its arrays are on another kind of device")
    result = hotloop.jit(double)(x)
    assert_array_equal(result, np.arange(400) * 2)
    assert float(module.from_dlpack(result).sum()) == 399 * 400


@pytest.fixture
def several(driver):
    from hotloop.runtime.gpu.contexts import open_contexts

    name = driver.name.replace(":0", ":all")
    if len(contexts := open_contexts(name)) < 2:
        pytest.skip("there is only one such device")
    return name, contexts


def test_an_ensemble_is_split_over_all_devices(several):
    def lorenz(state, rho, table, steps):
        for k in range(state.shape[1]):
            x, y, z = state[:, k]
            for _ in range(steps):
                x, y, z = x + 0.1 * (y - x), y + 0.01 * (x * (rho[k] - z) - y), z + 0.01 * (x * y - table[k % 3] * z)
            state[0, k], state[1, k], state[2, k] = x, y, z

    (name, contexts), table = several, np.array([1.0, 2.0, 3.0])
    kernel, single = hotloop.jit(lorenz, device=name), hotloop.jit(lorenz)
    for members in (1, 1001):
        ours, theirs, rho = random(3, members), random(3, members), random(members) + 20
        launches = [each.launches for each in contexts]
        kernel(ours, rho, table, 30)
        assert [each.launches for each in contexts] == [each + 1 for each in launches]
        single(theirs, rho, table, 30)
        assert_array_equal(ours, theirs)
    there = to_device(random(3, members), name)
    kernel(there, rho, table, 30)
    assert_array_equal(there, theirs)
    assert "its share of" in repr(kernel.explain(ours, rho, table, 30))
    assert isinstance(agree(lorenz, ours, rho[:900], table, 30, kernel=kernel, ulps=2**20), IndexError)


def test_no_device_is_given_more_of_an_array_than_there_is(several):
    def grow(out, members, steps):
        for k in range(members):
            x = 1.0 + k
            for _ in range(steps):
                x = x * x % 7
            if k < len(out):
                out[k] = x

    (name, contexts), before = several, sum(each.bytes_out for each in several[1])
    assert agree(grow, np.zeros(300), 1000, 5, kernel=hotloop.jit(grow, device=name)) is None
    assert 2400 <= sum(each.bytes_out for each in contexts) - before <= 2400 + 4 * len(contexts)


def test_an_ensemble_with_lookups_and_a_reduction(several):
    def chase(places, links, steps):
        for _ in range(steps):
            places = links[places]
        return places, places.sum()

    kernel, links = hotloop.jit(chase, device=several[0]), np.random.default_rng(0).permutation(500)
    assert agree(chase, np.arange(500), links, 7, kernel=kernel) is None
    links[77] = 500
    assert isinstance(agree(chase, np.arange(500), links, 7, kernel=kernel), IndexError)
    with pytest.raises(ValueError, match="but the kernel runs on"):
        kernel(to_device(links, several[1][1].name), links, 1)
