"""Every legal schedule gives NumPy's answer, and the same bits. Set PIPELINES=first:last to run others, or more."""

import ctypes
import json
import os
import random as randomness
from pathlib import Path

import numpy as np
import pytest
from guards import between_guard_pages
from oracle import agree, assert_same, random
from pipelines import source_from, source_of
from targets import TARGETS, kernel_for
from test_generated_programs import load
from test_specialization import bits, float_arguments, float_source

import hotloop
from hotloop.backends.llvm.abi import Service
from hotloop.optimize.candidates import find_candidates
from hotloop.runtime import compiler, native
from hotloop.schedule import skew
from hotloop.schedule.choices import Choices

SEEDS = range(*map(int, os.environ.get("PIPELINES", "0:20").split(":")))
# Several bands, several tiles of columns, and ragged ends. Then sizes at which stages are nearly or quite empty.
SHAPES = [(301, 269), (45, 1111), (37, 41)]
SMALL_SHAPES = [(9, 10), (5, 6), (0, 8), (7, 1)]


@pytest.fixture(autouse=True)
def tile_small_grids(monkeypatch):
    """Their ragged ends and narrow wedges are the hard cases."""
    monkeypatch.setattr(skew, "is_small", lambda *_: False)


def at_random(seed):
    generator = randomness.Random(seed)
    # Stages that do not join, or a time loop that is not tiled, would leave little to test.
    keeps = (".joins", ".tiled", ".split")
    return Choices(otherwise=lambda x: x.greedy if x.name.endswith(keeps) else generator.choice(x.legal))


@pytest.mark.parametrize("seed", SEEDS)
def test_any_schedule_of_a_generated_program_gives_numpy_s_integers(seed):
    function = load(source_of(seed), f"<pipeline {seed}>")
    kernel = kernel_for(function, TARGETS[seed // 8 % len(TARGETS)], choices=at_random(seed) if seed % 3 else None)
    for number, shape in enumerate([*SHAPES, SMALL_SHAPES[seed % len(SMALL_SHAPES)]]):
        a, b = (random(*shape, dtype=["i4", "i8", "i2"][seed // 3 % 3], seed=k) for k in (0, 1))
        agree(function, a, b, (37, 5, 2, 0)[number], kernel=kernel, ulps=0)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_any_schedule_gives_the_same_floats(seed):
    function = load(source_of(seed), f"<pipeline {seed}>")
    results = []
    for choices in (None, at_random(seed), Choices(otherwise=lambda decision: decision.legal[0])):
        a, b = (random(203, 311, dtype=np.float32, seed=k) / 4 for k in (0, 1))
        results.append((kernel_for(function, choices=choices)(a, b, 9), a))
    assert_same(results[1:], [results[0]] * 2, 0)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_no_choice_of_lanes_or_threads_reorders_a_sum_or_a_scatter(seed):
    function, make = load(float_source(seed), f"<sums {seed}>"), float_arguments(seed)
    other = Choices(otherwise=lambda x: x.legal[(x.legal.index(x.greedy) + 1 + seed % 2) % len(x.legal)])
    assert bits(kernel_for(function, choices=other), make()) == bits(kernel_for(function), make())


def smooth(u):
    across = u[:, :-2] + u[:, 1:-1] * 0.3 + u[:, 2:]
    return across[:-2] + across[1:-1] * 0.3 + across[2:]


def relax(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4


def sweep(u):
    for i in range(1, len(u)):
        u[i] -= u[i - 1] / 2


@pytest.mark.parametrize(
    ("function", "more", "loop"),
    [(smooth, (), "steps"), (relax, (5,), "bands"), (sweep, (), "tiles"), (lambda u: u @ u.T, (), "register tiles")],
)
def test_explain_shows_the_loops_that_scheduling_made(function, more, loop):
    assert f"loop over {loop}" in str(hotloop.jit(function).explain(random(40, 70), *more))


def test_a_schedule_can_be_read_edited_and_pinned():
    kernel, u = hotloop.jit(smooth), random(90, 700)
    report = kernel.explain(u)
    [step] = [name for name in report.schedule if name.endswith(".step")]
    assert f"'{step}': 4,  # test_schedules.py:" in str(report)
    pinned = kernel.with_schedule(report.schedule | {step: 8})
    assert pinned.explain(u).schedule[step] == 8
    assert pinned.explain(u).source != report.source
    assert_same(pinned(u), kernel(u), 0)
    with pytest.raises(ValueError, match=r"legal choices are \(1, 2, 4, 8, 16\)"):
        kernel.with_schedule({step: 3})(u)
    with pytest.raises(ValueError, match=f"'loop99.jam', which this call does not have.*{step} in"):
        kernel.with_schedule({"loop99.jam": 2})(u)
    with pytest.raises(TypeError, match="dict from names to ints"):
        kernel.with_schedule([step])


def test_an_edit_may_leave_other_decisions_of_the_schedule_idle():
    kernel, u = hotloop.jit(smooth), random(90, 700)
    greedy = kernel.explain(u).schedule
    apart = kernel.with_schedule(greedy | {"loop2.joins": 0})
    assert "loop4.step" in greedy.keys() - apart.explain(u).schedule.keys()
    assert_same(apart(u), kernel(u), 0)
    with pytest.raises(ValueError, match="legal choices"):
        kernel.with_schedule({"loop2.joins": 0, "loop4.step": 3})(u)


def reuses_a_temporary(a):
    rows = a[1:] + a[:-1]
    first, second = np.empty_like(rows[1:]), np.empty_like(rows[1:])
    for i in range(len(first)):
        line = rows[i] * rows[i + 1]
        first[i] = line + line[::-1]
        line[2:] = rows[i, :-2]
        second[i] = line - line[::-1]
    return first, second


def test_a_result_that_a_later_stage_must_wait_for_is_computed_in_full():
    agree(reuses_a_temporary, random(300, 200, dtype="i4"), ulps=0)


def test_edges_are_found_for_any_threshold():
    def after(a, k):
        out = np.empty_like(a)
        for i in range(len(a)):
            out[i] = a[i] if i + k >= 5 else 0
        return out

    kernel = hotloop.jit(after)
    for k in (0, 7, -40, 2**62, 1 - 2**63):
        agree(after, random(100), k, kernel=kernel, ulps=0)


def test_a_long_product_is_as_accurate_as_blas_in_any_schedule():
    a, b = np.abs(random(13, 2000, dtype="f4")), np.abs(random(2000, 75, dtype="f4"))
    exact = a.astype(float) @ b
    results = [kernel_for(lambda a, b: a @ b, choices=choices)(a, b) for choices in (None, at_random(0), at_random(1))]
    assert np.abs(results[0] / exact - 1).max() < 2 * np.abs(a @ b / exact - 1).max() + 2 * np.finfo("f4").eps
    assert_same(results[1:], [results[0]] * 2, 0)


@pytest.mark.parametrize(("order", "tile"), [(1, 0), (0, 16), (1, 32)])
def test_a_stage_that_crosses_its_arrays_can_be_reordered_and_tiled(order, tile):
    def mix(a, b):
        return a + b.transpose(2, 1, 0) * a[:, :, :1]

    wanted = {"order": order, "tile": tile}
    choices = Choices(otherwise=lambda decision: wanted.get(decision.kind, decision.greedy))
    kernel = kernel_for(mix, choices=choices)
    for shape in [(70, 5, 45), (16, 7, 32), (9, 6, 0)]:
        agree(mix, random(*shape, dtype="i4"), random(*shape[::-1], dtype="i4"), kernel=kernel, ulps=0)
    assert wanted.items() <= {each.kind: each.value for each in choices.made.values()}.items()


def scatters_into_each_row(x):
    weights, sums = np.sinh(x) * np.cos(x) + np.arctan(x), np.empty((len(x) - 1, x.shape[1] - 2))
    for row in range(len(sums)):
        grid = np.ones(x.shape[1])
        for i in range(x.shape[1] - 2):
            grid[i + 2] += weights[row, i]
            grid[i] += weights[row + 1, i + 1]
            grid[i + 1] += weights[row, i + 2]
        sums[row] = grid[1:-1]
    return sums


def test_several_scatters_in_one_block_keep_their_order_in_any_schedule():
    every = [Choices(otherwise=lambda decision, k=k: decision.legal[k]) for k in (0, -1)]
    results = [kernel_for(scatters_into_each_row, choices=each)(random(40, 300)) for each in (None, *every)]
    assert_same(results[1:], [results[0]] * 2, 0)


@pytest.mark.parametrize("saved", json.loads(Path(__file__).with_name("saved_schedules.json").read_text()))
def test_a_schedule_that_the_first_release_saved_still_opens(saved):
    kernel = hotloop.jit(load(source_from(saved["body"]))).with_schedule(saved["schedule"])
    a, b = (random(90, 130, dtype="f4", seed=k) for k in (0, 1))
    assert kernel.explain(a, b, 20).schedule.items() >= saved["schedule"].items()


def test_a_saved_schedule_may_name_its_version_and_a_later_one_is_refused():
    saved = json.loads((Path(__file__).with_name("formats") / "schedule-1.json").read_text())
    kernel, a = hotloop.jit(load(source_from(saved["body"]))), random(90, 130, dtype="f4")
    pinned = kernel.with_schedule(saved["schedule"]).explain(a, a.copy(), 20).schedule
    assert (pinned | {"version": 1}).items() >= saved["schedule"].items()
    with pytest.raises(ValueError, match="format version 7, and this hotloop reads 1 to 6"):
        kernel.with_schedule(saved["schedule"] | {"version": 7})


def windows_of_two(a, b, reach):
    result = np.empty(len(a))
    for i in range(len(a)):
        result[i] = (a[max(i - reach, 0) : i + reach + 1] * b[max(i - reach, 0) : i + reach + 1]).sum()
    return result


def series_and_misfit(rates, observed, _):
    misfit = np.empty(len(rates))
    for m in range(len(rates)):
        series, level = np.empty(len(observed)), 0.0
        for t in range(len(observed)):
            series[t] = level = level * rates[m] / 4 + 1
        misfit[m] = ((series - observed) ** 2).sum()
    return misfit


def permutes(a, b, _):
    result = np.zeros(len(a))
    result[np.arange(len(a)) * 7 % len(a)] = b * 2 + a
    return result


def repeats_by_counts(a, b, most):
    return np.repeat(a, (abs(b) * 100).astype(int) % most)


def sums_few_rows(a, _, rows):
    return a.reshape(rows, -1).sum(0)


def sums_with_gaps(a, _, rows):
    return a.reshape(rows * 6 + 2, -1)[:, ::5].sum(0)


def largest_complex(a, b, _):
    return a + np.outer(a, b + 1j).max()


def alternates(a, _, most):
    return a * (-1) ** (np.arange(len(a)) % most) + np.median(a[: most + 2])


def sums_segments(a, b, step):
    return np.add.reduceat(a * b, np.arange(0, len(a), step)) + 1


def sets_columns(a, b, most):
    table = np.outer(a, b)
    table[:, np.arange(most) * 2] = 1
    return table.sum(1)


def finds_complex(a, b, _):
    return a + (a + 1j * b).argmax()


def weighs_bins(a, b, _):
    return np.histogram(a + 1, 9, weights=b.astype(np.float32))[0] * 2


def sweeps_columns(a, b, sweeps):
    table, residual = np.outer(a, b), a.copy()
    for _ in range(sweeps):
        for j in range(len(b)):
            residual -= table[:, j] * (table[:, j] @ residual / 1e6)
    return residual


def shrinks(a, _, steps):
    for _ in range(steps):
        a = a[1:] - a[:-1] * 2
    return a


def looks_up(a, b, _):
    table = np.cumsum(abs(b))
    return np.interp(a * 9, table, b) + np.searchsorted(table, a * 9) + np.histogram(a, table)[0][0]


def counts_bytes(a, b, bins):
    return np.histogram(np.outer(a, b).astype(np.int8), bins)[0] * 2


def selects_twice(a, b, _):
    chosen = a > 0
    return a[chosen] * b[chosen] + 1


def selects_from_many(a, b, _):
    table = np.outer(a, b)
    table[table > 0] = table[table > 0] * 2
    return table.sum(0)


def correlates(a, b, _):
    return np.cov(a * 2, b)[0, 1] * a


def maps(a, b, _):
    return np.vectorize(abs)(a * 2) + np.polynomial.chebyshev.chebval(a, b[:4])


def totals_halves(a, b, _):
    return a * b.astype(np.float16).max() + np.cumsum(a.astype(np.float16))


def picks_columns(a, b, step):
    return np.add.outer(a, b).cumsum(0)[:, np.argsort(b)[::step]]


def turns(a, b, _):
    return np.rot90(np.add.outer(a, b).cumsum(0)).copy()


def finds_nearest(a, b, _):
    best, where = np.inf, -1
    for i in range(len(a)):
        if abs(a[i] - b[i]) < best:
            best, where = abs(a[i] - b[i]), i
    return a * where + b.sum()


def skips_nan(a, b, _):
    return np.nanmax(np.add.outer(a, b).cumsum(0), 0) + np.nanmin(a)


def finds_leader(a, b, _):
    leader = -1
    for i in range(len(a)):
        if b[i] > 0 and (leader < 0 or a[i] > a[leader]):
            leader = i
    return a * leader + b.sum()


def fills_columns(a, b, count):
    table = np.empty((len(a), count))
    for k in range(count):
        table[:, k] = np.sin(a * k)
    return table + b.sum()


def shrinks_both(a, b, count):
    b = a + b
    for _ in range(count * 9):
        a, b = a[1:] / 2, b[:-1] + a[1:]
    return a + b


def reads_ahead(a, b, _):
    c = a + b
    for i in range(len(c) - 1):
        c[i] += c[i + 1]
    return c


def slopes_an_extreme(a, b, _):
    return hotloop.grad(lambda x: np.max(np.add.outer(np.tile(x, 2), b)))(a) + a.sum()


def stores_beside_a_product(a, b, _):
    rows = np.sin(np.add.outer(a, b[:20]))
    gram, first = np.empty((20, 20)), np.empty(20)
    for i in range(rows.shape[1]):
        for j in range(rows.shape[1]):
            gram[i, j] = np.sum(rows[:, i] * rows[:, j])
        first[i] = a[i]
    return gram, first


def raises_a_diagonal(a, b, _):
    table = np.add.outer(a, a)
    table[np.diag_indices_from(table)] += b.sum()
    return table * 2


SAMPLES = Path(__file__).with_name("formats").glob("schedules-*.json")


@pytest.mark.parametrize("name, saved", [each for x in sorted(SAMPLES) for each in json.loads(x.read_text()).items()])
def test_schedules_of_each_version_keep_the_loops_that_they_name(name, saved):
    function = globals()[name]
    kernel, arguments = hotloop.jit(function), (random(300), random(300, seed=1), 3)
    agree(function, *arguments, kernel=kernel, ulps=64)
    for schedule in [*saved, kernel.explain(*arguments).schedule]:
        pinned = kernel.with_schedule(schedule)
        agree(function, *arguments, kernel=pinned, ulps=64)
        kept = pinned.explain(*arguments).schedule
        assert kept.get("version") == schedule.get("version")
        # Narrower vectors than the samples' offer fewer choices.
        optional = ".vectors", ".narrow"
        assert all(kept.get(name, x if name.endswith(optional) else None) == x for name, x in schedule.items())
    assert kernel.explain(*arguments).schedule.get("version") == saved[-1].get("version")


def allocated_bytes(kernel, *arguments):
    """Return the sizes of all that one call asks the allocator for."""
    kernel(*arguments)
    services, signature, sizes = native.runtime().services, ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64), []
    saved, allocate = services[:], signature(services[Service.ALLOCATE])
    spy = signature(lambda size: sizes.append(size) or allocate(size))
    services[Service.THREADS], services[Service.ALLOCATE] = 1, ctypes.cast(spy, ctypes.c_void_p).value
    try:
        kernel(*arguments)
    finally:
        services[:] = saved
    return sizes


def test_small_temporaries_lie_on_the_stack():
    def function(x):
        for _ in range(3):
            x = x[:-1] + np.cumsum(np.cumsum(x)[::-1])[1:]
        return x.sum()

    kernel = hotloop.jit(function)
    for length in (9, 127, 128, 129, 130, 131, 500, 10):
        agree(function, random(length, dtype=np.int64), kernel=kernel, ulps=0)
    assert len(allocated_bytes(kernel, np.arange(100))) < len(allocated_bytes(kernel, np.arange(200)))


def squares_of_slopes(u):
    squares = np.diff(smooth(u), axis=0) ** 2
    return squares[1:, 1:] * squares[:-1, :-1] + squares[1:, :-1]


@pytest.mark.parametrize(
    ("function", "larger"),
    [
        (smooth, [(500, 20_000), (50, 200_000)]),
        (squares_of_slopes, [(500, 20_000), (50, 200_000)]),
        # These need whole rows, so their tiles are as wide as the image.
        (lambda u: smooth(u - np.roll(u, 5, 1) * np.roll(u, -3, 1)), [(500, 20_000)]),
        (lambda u: (np.diff(smooth(u), axis=0) ** 2).sum(axis=1), [(500, 20_000)]),
    ],
)
def test_scratch_memory_does_not_grow_with_the_image(function, larger):
    kernel, largest = kernel_for(function), []
    for shape in [(50, 20_000), *larger]:
        u = np.ones(shape, np.float32)
        sizes = allocated_bytes(kernel, u)
        sizes.remove(kernel(u).nbytes)
        largest.append(max(sizes))
    assert max(largest) < 1.3 * largest[0] < 1 << 20


@pytest.mark.parametrize(
    ("function", "more", "uses"),
    [
        (relax, (5,), {"u_extent0": "count", "u_extent1": "row"}),
        (lambda u: u @ u.T, (), {"u_extent0": "row", "u_extent1": "row"}),
    ],
)
def test_the_counts_of_tiled_loops_are_offered_only_as_the_lengths_of_rows(function, more, uses):
    seen = {}
    compiler.translate(function, (random(9, 8), *more), {}, observe=seen.__setitem__)
    offered = {each.name: use for each, use in find_candidates(seen["attempt_loops"]).items()}
    assert offered == uses


def far_and_near(a, w):
    """Shifted copies of formulas inside formulas, and one that is too far off to be cut from the same vectors."""
    slope = a[:, 1:] * w[0] - a[:, :-1]
    bend = slope[:, :-3] * slope[:, 3:] + a[:, 2:-2]
    return bend[:, 70:] - bend[:, :-70] + bend[:, 1:-69] * w[1], a[:, 2:] + a[:, :-2]


@pytest.mark.parametrize("dtype", ["i1", "i2", "f4", "f8"])
@pytest.mark.parametrize(("shifts", "in_phase"), [(1, 0), (2, 0), (2, 1)])
def test_shifts_between_registers_give_the_same_and_read_nothing_past_a_row(dtype, shifts, in_phase):
    def answers(**given):
        return Choices(otherwise=lambda x: given.get(x.name.partition(".")[2], x.greedy))

    plain = kernel_for(far_and_near, choices=answers(shifts=0, inline=1))
    shifting = kernel_for(far_and_near, choices=answers(shifts=shifts, in_phase=in_phase, inline=1))
    for length in (75, 76, 90, 139, 1000):
        for a in between_guard_pages(random(5, length, dtype=dtype)):
            assert_same(shifting(a, a[0, :2].copy()), plain(a, a[0, :2].copy()), 0)


@pytest.mark.parametrize("seed", [each for each in SEEDS if "for t in" in source_of(each)][::2])
def test_steep_bands_on_padded_grids_give_numpy_s_integers(monkeypatch, seed):
    """Only a large grid's bands slope at its edges, and are so steep that their wedges nearly meet."""
    monkeypatch.setattr(skew, "_LARGE_WORK", 0)
    function = load(source_of(seed), f"<pipeline {seed}>")
    kernel = kernel_for(function, choices=Choices(otherwise=lambda x: 1 if x.name.endswith(".pad") else x.greedy))
    for shape in [(61, 900), (18, 2500)]:
        agree(function, *(random(*shape, dtype="i4", seed=k) for k in (0, 1)), 37, kernel=kernel, ulps=0)


def leapfrog(start, steps):
    old, u = start.copy(), start * 2
    for _ in range(steps):
        around = u[4:, 1:-1, 1:-1] + u[:-4, 1:-1, 1:-1] + u[2:-2, 2:, 1:-1] - u[2:-2, 1:-1, :-2] + u[2:-2, 1:-1, 2:]
        old[2:-2, 1:-1, 1:-1] += around
        old, u = u, old
    return old, u, u[1:]


@pytest.mark.parametrize("seed", range(4))
def test_any_schedule_of_a_volume_gives_numpy_s_integers(seed):
    kernel = kernel_for(leapfrog, choices=at_random(seed))
    for shape in [(41, 37, 50), (5, 3, 3), (0, 4, 4)]:
        agree(leapfrog, random(*shape, dtype="i4"), 11, kernel=kernel, ulps=0)


def torus(u, v, steps):
    for _ in range(steps):
        u, v = u + np.roll(v, 1, 0) - np.roll(u, -2, 0), v - np.roll(u, 1, 1)
    return u, v


def ghost_rows(u, v, steps):
    for _ in range(steps):
        u[0], u[-1] = u[-2], u[1]
        v[1:-1] += u[2:] - u[:-2]
        u[1:-1] -= v[1:-1]


def ring_of_loops(u, start, steps):
    u, v = u.copy(), u + start
    for _ in range(steps):
        for i in range(len(u)):
            for j in range(u.shape[1]):
                v[i, j] = u[(i + 1) % len(u), j] - u[i - 1, j] + v[i, j]
        u, v = v, u
    return u


def driven(u, v, steps):
    force, phase = u.dtype.type(1), 0
    for t in range(steps):
        u[1:-1, 1:-1] += u[2:, 1:-1] - u[1:-1, :-2] + force
        force, phase = force * u.dtype.type(3) + v[0, 0], (phase + t) & 7
    return force, phase


def renewed(u, v, steps):
    for _ in range(steps):
        u = u * 3 + v
        u[1:] -= v[:-1]
    return u


@pytest.mark.parametrize("function", [torus, ghost_rows, ring_of_loops, driven, renewed])
@pytest.mark.parametrize("seed", [None, 1, 2])
def test_time_tiles_wrap_around_carry_numbers_and_reuse_arrays(monkeypatch, function, seed):
    monkeypatch.setattr(skew, "_LARGE_WORK", 0 if seed == 1 else skew._LARGE_WORK)
    kernel = kernel_for(function, choices=seed and at_random(seed))
    shapes = [(90, 300), (23, 41)] if function is not ring_of_loops else [(60, 40), (17, 9)]
    if seed is None:
        assert "loop over bands" in str(hotloop.jit(function).explain(*(random(50, 60, dtype="i4") for _ in "uv"), 9))
    for shape, steps in [*zip(shapes, (21, 70), strict=True), ((40, 9), 0), ((5, 6), 3)]:
        with np.errstate(over="ignore"):
            agree(function, *(random(*shape, dtype="i4", seed=k) for k in (0, 1)), steps, kernel=kernel, ulps=0)


ENDINGS = {
    "sum": lambda u: (smooth(u)[1:] * smooth(u)[:-1]).sum(),
    "two": lambda u: ((d := np.diff(smooth(u), axis=0)).max(), (d * d).mean()),
    "rows": lambda u: (np.diff(smooth(u), axis=0) ** 2).sum(axis=1),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_a_pipeline_that_ends_in_a_reduction_keeps_its_bits(name):
    apart = Choices(otherwise=lambda x: 0 if x.name.endswith((".joins", ".rows_apart")) else x.greedy)
    kernels = [kernel_for(ENDINGS[name], choices=each) for each in (None, at_random(0), apart)]
    assert "loop over steps" in str(hotloop.jit(ENDINGS[name]).explain(random(50, 60, dtype="f4")))
    for shape in [(700, 900), (9, 7)]:
        results = [kernel(random(*shape, dtype="f4")) for kernel in kernels]
        assert_same(results[1:], [results[0]] * 2, 0)
        np.testing.assert_allclose(results[0], ENDINGS[name](random(*shape, dtype="f4")), rtol=1e-4)


def test_lanes_across_a_batch_give_the_same_bits():
    def multiply(a, b):
        return a.reshape(-1, 9, 9) @ b.reshape(-1, 9, 9)

    a, b = random(37 * 81), random(37 * 81, seed=1)
    choices = [Choices(otherwise=lambda x, k=k: k if x.name.endswith(".across") else x.greedy) for k in (0, 1)]
    assert_same(*(kernel_for(multiply, choices=each)(a, b) for each in choices), 0)
    assert any(name.endswith(".across") for name in choices[1].made)


PRODUCTS = {
    "gram": (lambda a, w: a.T @ a, True),
    "kernel": (lambda a, w: np.maximum(a @ a.T, 1) + np.eye(len(a), dtype=a.dtype), True),
    "shifted": (lambda a, w: a[1:].T @ a[:-1], False),
    "rows scaled": (lambda a, w: (a.T @ a) * w[: a.shape[1], None], False),
    "rows less columns": (lambda a, w: a.T @ a + (w[: a.shape[1], None] - w[: a.shape[1]]), False),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_only_a_symmetric_product_is_mirrored_and_it_keeps_its_bits(name):
    function, is_symmetric = PRODUCTS[name]
    choices = [Choices(otherwise=lambda x, k=k: k if x.name.endswith(".mirror") else x.greedy) for k in (0, 1)]
    whole, half = (kernel_for(function, choices=each) for each in choices)
    for shape in [(75, 101), (16, 9), (8, 40)] if is_symmetric else [(75, 101)]:
        a, w = random(*shape, dtype="f4"), random(101, dtype="f4")
        assert_same(half(a, w), whole(a, w), 0)
        np.testing.assert_allclose(half(a, w), function(a, w), atol=1e-3)
    assert any(each.endswith(".rows") for each in choices[1].made)
    assert any(each.endswith(".mirror") for each in choices[1].made) == is_symmetric


def with_raised_diagonal(a, picks):
    product = a @ a.T
    product[np.diag_indices_from(product)] += picks
    return product


@pytest.mark.parametrize("function", [with_raised_diagonal, lambda a, picks: (a @ a.T, a[picks, 0])])
def test_a_product_is_tiled_beside_a_loop_that_checks_indices(function):
    kernel, a, picks = hotloop.jit(function), random(40, 30), np.arange(40)[::-1].copy()
    assert agree(function, a, picks, kernel=kernel, ulps=64) is None
    assert any(name.endswith(".rows") for name in kernel.explain(a, picks).schedule)
    agree(function, a, picks + 1, kernel=kernel, ulps=64)


def down_and_up(a):
    made, begun = np.empty_like(a), np.empty_like(a)
    begun[1:] = 7
    made[0] = begun[0] = a[0]
    for i in range(1, len(a)):
        made[i] = made[i - 1] * 3 + a[i]
        begun[i] += begun[i - 1]
    for i in range(len(a) - 2, -1, -1):
        made[i] -= made[i + 1] * begun[i]
    return made, begun


def test_only_a_result_that_holds_nothing_yet_is_swept_in_scratch():
    kernel = hotloop.jit(down_and_up)
    assert [x for name, x in kernel.explain(random(9, 70, dtype="i4")).schedule.items() if "staged" in name] == [1]
    for shape in [(61, 3001), (9, 70), (1, 5), (4, 0)]:
        agree(down_and_up, random(*shape, dtype="i4"), kernel=kernel, ulps=0)
