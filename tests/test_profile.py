"""The instrumentation plan and what a profile measures. The reports have their own file."""

import ctypes
import inspect
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from devices import simulated_driver, use
from numpy.testing import assert_array_equal

import hotloop
from hotloop.backends.llvm.target import assembly_of
from hotloop.backends.llvm.text import Code, Module
from hotloop.backends.llvm.timers import Timers
from hotloop.ir.schedule import Machine
from hotloop.lower import outline
from hotloop.lower.provenance import Provenance
from hotloop.lower.regions import Plan
from hotloop.profiling import accounts, recorder, twins
from hotloop.runtime import races, watcher
from hotloop.runtime.contest import Contest
from hotloop.runtime.locks import compiling
from hotloop.runtime.traced import trace_call

RANDOM = np.random.default_rng(0)
X, GRID = RANDOM.random(50_000), RANDOM.random((150, 200))


def line(function, text):
    lines, first = inspect.getsourcelines(function)
    [found] = (first + k for k, each in enumerate(lines) if text in each)
    return found


def by_line(profile):
    return {each.line: each for each in profile.regions}


def two_loops(a, b):
    s = t = 0.0
    for i in range(a.size):
        s += a[i] * a[i]
    for j in range(b.size):
        t += b[j] * b[j]
    return s, t


def sweeps(u, v, steps):
    for _ in range(steps):
        for i in range(1, u.size):
            u[i] = 0.5 * u[i - 1] + 0.25 * u[i]
        for j in range(1, v.size):
            v[j] = 0.5 * v[j - 1] + 0.25 * v[j]


def blur(image):
    across = image[:, :-2] + image[:, 1:-1] + image[:, 2:]
    across = np.sqrt(across) / 3
    return across[:-2] + across[1:-1] + across[2:]


def heat(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u.sum()


def scatter(places, weights):
    totals = np.zeros(16)
    for k in range(places.size):
        totals[places[k]] += weights[k]
    return totals


def powers(x, count):
    total = np.zeros_like(x)
    for _ in range(count):
        total = total * x + 1
    return total


def copied(arguments):
    return [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]


def is_rebuilt_exactly(kernel, *arguments):
    """Whether the plan "none" gives the very bytes that serve the call."""
    lineage = next(each for each in kernel._variants if each.accepts(arguments, {})).lineage
    with compiling():
        traced = trace_call(kernel.__wrapped__, arguments, {}, kernel._options)
        code, _ = twins.rebuild(kernel, lineage, traced, lambda body, real: Plan(Provenance(body, "none", real)))
    return code.image == lineage.code.image


@pytest.mark.parametrize(
    "function, arguments",
    [
        (two_loops, (X[:999].astype(np.float32), X)),
        (blur, (GRID,)),
        (heat, (GRID, 9)),
        (scatter, (RANDOM.integers(-16, 16, X.size), X)),
        (lambda a, b: np.maximum(a @ b.T, 0), (GRID, GRID)),
    ],
)
def test_every_plan_gives_the_same_bits_and_none_the_same_code(function, arguments):
    kernel, changed = hotloop.jit(function), copied(arguments)
    expected = kernel(*changed)
    assert is_rebuilt_exactly(kernel, *arguments)
    for settings in ({}, {"regions": "none"}, {"repeat": 0.01}):
        given = copied(arguments)
        with hotloop.profile(**settings) as profile:
            assert_array_equal(kernel(*given), expected, strict=True)
        for a, b in zip(given, changed, strict=True):
            assert_array_equal(a, b)
        assert [each.calls for each in profile.kernels] == [1]
        assert bool(profile.regions) == bool(profile.instrument_seconds) == ("regions" not in settings)
    assert kernel.stats().calls == 4


def test_the_twin_has_the_schedule_that_was_pinned():
    schedule = {name: 0 for name in hotloop.jit(blur).explain(GRID).schedule if name.endswith("threads")}
    kernel = hotloop.jit(blur).with_schedule(schedule)
    kernel(GRID)
    assert schedule and is_rebuilt_exactly(kernel, GRID)


def test_the_twin_has_the_schedule_that_a_search_found(monkeypatch):
    monkeypatch.setattr(watcher, "HOT_SECONDS", 1e-9)
    monkeypatch.setattr(races.Race, "rehearse", lambda race: None)
    monkeypatch.setattr(Contest, "current", property(lambda contest: 1, lambda contest, value: None), raising=False)
    monkeypatch.setattr(Contest, "record", lambda contest, seconds: None)
    kernel = hotloop.jit(lambda image: image[:-2] + image[2:] * 2)
    for _ in range(400):
        expected = kernel(GRID)
    hotloop.settle()
    assert kernel._variants[0].schedule is not None and is_rebuilt_exactly(kernel, GRID)
    with hotloop.profile() as profile:
        assert_array_equal(kernel(GRID), expected)
    assert [each.lineage for each in kernel._twins.values() if hasattr(each, "lineage")] == [
        kernel._variants[0].lineage
    ]
    assert profile.regions


def test_a_profiled_kernel_is_still_specialized_and_its_twin_follows(monkeypatch):
    monkeypatch.setattr(watcher, "HOT_SECONDS", 0.001)
    monkeypatch.setattr(watcher, "TRIAL_SAMPLES", 10**9)
    monkeypatch.setenv("HOTLOOP_AUTO_SCHEDULE", "0")
    kernel = hotloop.jit(powers)
    with hotloop.profile() as profile:
        for _ in range(200):
            expected = kernel(X, 3)
        hotloop.settle()
        assert_array_equal(kernel(X, 3), expected)
    general, folded = kernel.stats().specializations
    assert list(folded.folded.values()) == [3] and folded.launches and general.launches + folded.launches == 201
    assert [each.calls for each in profile.kernels] == [201] and is_rebuilt_exactly(kernel, X, 3)


def test_two_loops_are_named_by_their_lines_with_their_work():
    kernel = hotloop.jit(two_loops)
    with hotloop.profile() as profile:
        for _ in range(3):
            kernel(X[:4096].copy(), X[:40960])
        kernel(X[:0].copy(), X[:4096])
    small, large = (by_line(profile)[line(two_loops, text)] for text in ("for i", "for j"))
    assert len(profile.regions) == 2 and (small.file, small.kernel, large.calls) == (__file__, "two_loops", 4)
    assert (small.operations, large.operations) == (2 * 3 * 4096, 2 * (3 * 40960 + 4096))
    assert large.bytes == pytest.approx(8 * (3 * 40960 + 4096), rel=0.01)
    assert 0 < small.expected < large.expected and small.distance is None and not small.is_apportioned
    assert 0 < small.seconds and 0 < large.seconds and profile.compile_seconds > 0


@pytest.mark.parametrize(
    "regions, names",
    [
        ("source", ["for _", "for i", "for j"]),
        ("outermost", ["for _"]),
        ([line(sweeps, "for j")], ["for j"]),
        ([f"tests/test_profile.py:{line(sweeps, 'for i')}", f"other.py:{line(sweeps, 'for j')}"], ["for i"]),
    ],
)
def test_a_plan_chooses_the_regions(regions, names):
    with hotloop.profile(regions) as profile:
        hotloop.jit(sweeps)(X[:301].copy(), X[:3001].copy(), 100)
    work = {"for _": 0 if len(names) > 1 else 3300, "for i": 300, "for j": 3000}
    assert {k: x.operations for k, x in by_line(profile).items()} == {line(sweeps, x): 300 * work[x] for x in names}


def test_each_run_is_counted_though_few_are_timed():
    with hotloop.profile() as profile:
        hotloop.jit(sweeps)(X[:30].copy(), X[:3].copy(), 12345)
    [account] = profile._accounts()
    assert account.readings[:, 1].tolist() == [1, 12345, 12345]


def test_regions_stay_the_same_across_schedules():
    kernel, image = hotloop.jit(blur), RANDOM.random((700, 900))
    greedy, found = kernel.explain(image), []
    flipped = {x.name: x.legal[-1] if x.value == x.legal[0] else x.legal[0] for x in greedy._translation.decisions[:1]}
    for each in (kernel, kernel.with_schedule(flipped)):
        with hotloop.profile() as profile:
            each(image)
        found.append({k for x in profile.regions for k in (x.line, *(other.line for other in x.fused))})
    assert flipped and all({line(blur, "sqrt"), line(blur, "return")} <= each for each in found)


def test_fused_loops_share_their_time_by_their_work():
    def both(a):
        s = t = 0.0
        for i in range(a.size):
            s += np.sin(a[i])
        for j in range(a.size):
            t += np.cos(a[j]) + np.exp(a[j]) * np.tanh(a[j])
        return s, t

    with hotloop.profile() as profile:
        hotloop.jit(both)(X)
    large, small = profile.regions
    assert (small.line, large.line) == (line(both, "for i"), line(both, "for j"))
    assert small.is_apportioned and 3 < large.seconds / small.seconds < 4
    assert [each.line for each in small.fused] == [large.line]


def test_a_tiled_product_has_one_timer_for_each_pass_and_the_operations_of_its_formula():
    with hotloop.profile() as profile:
        hotloop.jit(lambda a, b: np.maximum(a @ b, 0))(X[:48_000].reshape(24, -1), np.ones((2000, 64)))
    assert sum(each.operations for each in profile.regions) == pytest.approx(2 * 24 * 2000 * 64, rel=0.1)
    assert {each.parent for each in profile._accounts()[0].layout.rows} == {-1}


def test_iterations_that_depend_on_the_data_are_counted():
    def rows(starts, values):
        out = np.empty(starts.size - 1)
        for i in range(out.size):
            x = 1.0
            for k in range(starts[i], starts[i + 1]):
                x = x / values[k]
            out[i] = x
        return out

    kernel = hotloop.jit(rows)
    for length in (3, 100):
        with hotloop.profile() as profile:
            kernel(np.arange(257) * length, X + 1)
        assert profile.regions[0].operations == pytest.approx(256 * length, rel=0.01)


def test_repeats_leave_memory_and_effects_alone(capsys):
    def noisy(u, generator):
        print("once")
        for i in range(1, u.size):
            u[i] += u[i - 1] * 0.5
        for k in range(3):
            print(k)
        return u.sum() + generator.random()

    expected, actual = X[:4000].copy(), X[:4000].copy()
    result = noisy(expected[::-2], np.random.default_rng(1))
    printed = capsys.readouterr().out
    with hotloop.profile(repeat=5) as profile:
        assert hotloop.jit(noisy)(actual[::-2], np.random.default_rng(1)) == pytest.approx(result, rel=1e-12)
    assert_array_equal(actual, expected)
    assert capsys.readouterr().out == printed
    repeated, printing = (by_line(profile)[line(noisy, text)] for text in ("for i", "for k"))
    assert repeated.repeats >= 8 and repeated.calls == 1 and repeated.error >= 0
    assert (printing.repeats, printing.error, printing.operations) == (0, None, None)


def test_repeats_stop_when_the_budget_is_spent():
    with hotloop.profile(repeat=1e-12) as profile:
        hotloop.jit(two_loops)(X[:100].copy(), X)
    assert [each.repeats for each in profile.regions] == [0, 0]


@pytest.mark.parametrize("repeat", [0, 0.01])
def test_an_exception_leaves_memory_as_python_would(repeat):
    def add(totals, places):
        for k in range(places.size):
            totals[places[k]] += 1

    totals, places = np.zeros(4), np.array([0, -1, 2, 9, 1] * 20)
    with hotloop.profile(repeat=repeat) as profile, pytest.raises(IndexError, match="index 9"):
        hotloop.jit(add)(totals, places=places)
    assert totals.tolist() == [1, 0, 1, 1]
    assert [each.calls for each in profile.kernels] == [1] and profile.regions[0].line == line(add, "for k")


def test_nested_profiles_and_threads_get_their_own_calls():
    kernel, arguments = hotloop.jit(two_loops), (X[:100].copy(), X)
    kernel(*arguments)
    with hotloop.profile() as outer:
        kernel(*arguments)
        with hotloop.profile() as inner:
            threads = [threading.Thread(target=lambda: [kernel(*arguments) for _ in range(50)]) for _ in range(4)]
            for each in threads:
                each.start()
            for each in threads:
                each.join()
        kernel(*arguments)
        with pytest.raises(RuntimeError, match="open already"):
            outer.__enter__()
    references = sys.getrefcount(result := kernel(*arguments))
    assert [[each.calls for each in x.regions] for x in (outer, inner)] == [[202, 202], [200, 200]]
    assert kernel._table[3] == kernel._variants and kernel.stats().calls == 204
    with hotloop.profile():
        assert sys.getrefcount(result := kernel(*arguments)) == references and result


def test_a_kernel_that_is_reached_through_python_is_counted_once():
    inner = hotloop.jit(sweeps)

    def in_python():
        inner(X.copy(), X.copy(), 20)

    def outer(u):
        hotloop.callback(in_python, None)
        return u.sum()

    with hotloop.profile() as profile:
        hotloop.jit(outer)(X)
    [account] = (each for each in profile._accounts() if each.layout.kernel != "sweeps")
    assert account.nested > next(each.seconds for each in profile.kernels if each.name == "sweeps") > 0


def test_a_program_that_is_cut_into_routines_keeps_its_regions(monkeypatch):
    monkeypatch.setattr(outline, "_PART", 2)
    with hotloop.profile() as profile:
        hotloop.jit(sweeps)(X[:301].copy(), X[:3001].copy(), 100)
    assert profile._accounts()[0].readings[:, 1].tolist() == [1, 100, 100]


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def test_a_recursion_is_a_region():
    with hotloop.profile() as profile:
        assert hotloop.jit(lambda n: fibonacci(n) + 1)(20) == 6766
    assert profile.regions and {(each.file, each.operations) for each in profile.regions} == {(__file__, None)}


def test_a_derivative_has_the_lines_of_its_function():
    def loss(x):
        total = 0.0
        for i in range(1, x.size):
            total += np.sin(x[i] * x[i - 1])
        return total

    kernel = hotloop.grad(loss)
    expected = kernel(X)
    with hotloop.profile() as profile:
        assert_array_equal(kernel(X), expected)
    assert {each.file for each in profile.regions} == {__file__} and profile.kernels[0].name == "grad(loss)"
    assert by_line(profile)[line(loss, "for i")].operations > 20 * X.size


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(accounts, "MOST_EVENTS", 10)
    monkeypatch.setattr(accounts, "MOST_SIZES", 2)
    kernel = hotloop.jit(two_loops)
    with hotloop.profile() as profile:
        for size in range(64, 128):
            kernel(X[:size].copy(), X)
    assert (len(profile._accounts()), len(profile._books.calls), profile.regions[0].calls) == (3, 10, 64)


@pytest.mark.parametrize(
    "regions, repeat",
    [("all", 0), (12, 0), ([1.5], 0), (["model.py"], 0), ([True], 0), ([0], 0), ("none", -1), ("none", True)],
)
def test_bad_settings_are_refused(regions, repeat):
    with pytest.raises((TypeError, ValueError), match=r"must be|named by its line"):
        hotloop.profile(regions, repeat=repeat)


def test_a_device_is_timed_by_events_that_are_read_after_the_call(driver, monkeypatch):
    kernel, reads, timed = hotloop.jit(heat), [], driver.driver.timed
    expected = kernel(GRID.copy(), 5)

    def spying(command):
        seconds = timed(command)
        return lambda: reads.append(seconds) or seconds()

    monkeypatch.setattr(driver.driver, "timed", spying)
    launches, size = driver.launches, driver.bytes_in
    with hotloop.profile() as profile:
        assert kernel(GRID.copy(), 5) == expected and not reads
    on_device = [each for each in profile.regions if each.device == driver.name]
    copies = {each.direction: each for each in profile.transfers}
    assert len(reads) == len(set(reads)) == driver.launches - launches + sum(each.copies for each in copies.values())
    assert copies["to"].bytes == driver.bytes_in - size and copies["from"].seconds > 0
    assert {each.line for each in on_device} == {line(heat, "for _"), line(heat, "sum")}
    assert all(each.seconds > 0 and each.calls == 1 and each.expected is None for each in on_device)
    stencil = next(each for each in on_device if each.line == line(heat, "for _"))
    assert stencil.operations == pytest.approx(5 * 4 * 148 * 198, rel=0.5)
    assert kernel(GRID.copy(), 5) == expected
    if driver.name.startswith("cuda") and simulated_driver():
        assert ctypes.c_int.in_dll(simulated_driver(), "live_events").value == 0


def test_a_long_call_on_a_device_keeps_few_events(monkeypatch):
    use("opencl", monkeypatch)
    monkeypatch.setattr(recorder, "_MOST_PENDING", 4)
    with hotloop.profile() as profile:
        hotloop.jit(heat)(GRID.copy(), 50)
    launches = profile._books.launches
    assert len(launches) < 10 and sum(x.seconds for x in launches) == pytest.approx(
        sum(x.seconds for x in profile.regions if x.device != "cpu")
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_runs_unprofiled():
    kernel = hotloop.jit(blur)
    with hotloop.profile() as profile:
        expected = kernel(GRID)
        if not (child := os.fork()):
            os._exit(0 if kernel._table[3] and np.array_equal(kernel(GRID), expected) else 1)
    assert os.waitpid(child, 0)[1] == 0 and profile.kernels[0].calls == 1


def test_arm_reads_the_timer_that_programs_may_read():
    module, machine = Module(), Machine("aarch64-unknown-linux-gnu", "generic", "+neon", "neon")
    code = Code(module, "body", "void", "ptr %context")
    timers = Timers(code)
    with timers.timing(0):
        pass
    timers.hand_in()
    code.do("ret void")
    code.finish()
    assert "cntvct" in assembly_of(module.text(), machine).lower()


@pytest.mark.skipif(sys.platform != "linux", reason="perf is Linux's")
def test_perf_gets_names_only_on_request(monkeypatch, tmp_path):
    from hotloop.runtime import perf

    monkeypatch.setattr(perf, "map_path", lambda: str(tmp_path / "map"))
    monkeypatch.setattr(perf, "_lines", {})
    hotloop.jit(blur)(GRID)
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv("HOTLOOP_PERF_MAP", "1")
    (kernel := hotloop.jit(blur))(GRID)
    entries = {
        x[2]: (int(x[0], 16), int(x[1], 16))
        for x in (y.split(" ", 2) for y in (tmp_path / "map").read_text().splitlines())
    }
    assert entries["hotloop blur [entry]"][0] == kernel._variants[0].entry and "hotloop blur [body]" in entries
    for start, size in entries.values():
        assert size and ctypes.string_at(start, 4) in kernel._variants[0].lineage.code.image

    (tmp_path / "map").rename(tmp_path / "other")
    (tmp_path / "map").symlink_to(tmp_path / "other")
    with pytest.warns(UserWarning, match="cannot be written"):
        hotloop.jit(two_loops)(X, X)
    assert "two_loops" not in (tmp_path / "other").read_text()


def test_unprofiled_code_imports_no_profiler():
    script = "import sys, hotloop; assert not [x for x in sys.modules if 'profiling' in x or x.endswith('timers')]"
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ)
