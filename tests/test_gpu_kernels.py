"""Each kind of loop gives NumPy's answer on each kind of device, and in the form that its schedule is meant to have."""

import math
import os

import numpy as np
import pipelines
import programs
import pytest
from devices import agree_on
from numpy.testing import assert_array_equal
from oracle import agree, assert_same, random
from scipy import special
from test_generated_programs import load, summary

import hotloop
from hotloop.backends.gpu import operations
from hotloop.ir import ops


def test_every_op_has_a_spelling():
    structural = (ops.CONSTANT, ops.VARIABLE, ops.BUFFER, ops.RARE, ops.DERIVED)
    only_on_avx512 = (ops.SCALE, ops.RSQRT_ESTIMATE)
    plain = (*operations._SYMBOLS, *operations._FUNCTIONS, *operations._ORDERS, *structural, *only_on_avx512)
    everything = [each for each in vars(ops).values() if isinstance(each, ops.Op) and not each.elementary]
    assert [x for x in everything if x not in plain and not hasattr(operations.Speller, f"spell_{x.name}")] == []


def test_sizes_from_empty_to_ragged(device):
    def axpy(a, x, y):
        y += a * x
        return y - 1

    kernel = hotloop.jit(axpy)
    for size in (0, 1, 3, 4, 1025, 9001):
        assert agree(axpy, 0.5, *(random(size, dtype="f4", seed=k) for k in (0, 1)), kernel=kernel) is None
    assert kernel.stats().compiles <= 2


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8", "u8"])
def test_integers_wrap_and_never_trap(device, dtype):
    def mixed(a, b):
        bits = (a << b) ^ (a >> b) ^ ~a ^ np.bitwise_count(a).astype(a.dtype)
        return a * b + a - b, a // b, a % b, a // 7 + a % 8, bits, np.where(a < b, -a, abs(b)), np.minimum(a, b) > 0

    info = np.iinfo(dtype)
    edges = np.array([info.min, info.max, info.max - 1, 0, 1, 2, 7, 63, 64, 100, info.max // 3], dtype)
    edges = np.concatenate([edges, ~edges])
    assert agree_on(device, mixed, *(each.ravel() for each in np.meshgrid(edges, edges))) is None


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_special_values_are_kept(device, dtype):
    def careful(a, b):
        roundings = np.floor(a) + np.ceil(b), np.rint(a) - np.trunc(b)
        return a / b, np.sqrt(a), a * b, np.maximum(a, b), np.minimum(a, b), np.copysign(-a, b), a != b, roundings

    info = np.finfo(dtype)
    edges = np.array([0, info.smallest_subnormal, info.tiny, 0.1, 1, 2.5, 3, info.max, np.inf], dtype)
    a, b = (each.ravel() for each in np.meshgrid(np.append(edges, np.nan), np.append(-edges[1:], edges[1:])))
    assert agree_on(device, careful, a.astype(dtype), b, ulps=0) is None


def test_products_are_not_fused_behind_hotloops_back(device):
    def cross(a, b):
        return a * b - b * a[::-1]

    assert agree_on(device, cross, random(500), random(500, seed=1), ulps=0) is None


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_elementary_functions(device, dtype):
    def functions(x):
        return np.exp(x), np.log(abs(x)), np.sin(x * 1e18), np.arctan(x), special.erf(x), np.fmod(x * 1e30, 3)

    assert agree_on(device, functions, random(300, dtype=dtype), ulps=4) is None


def test_remainders_beside_special_values(device):
    edges = np.array([0, 1, -1, 0.3, 2.5, 7, 1e10, -1e-30, np.inf, np.nan])
    assert agree_on(device, lambda a, b: np.fmod(a, b), *(each.ravel() for each in np.meshgrid(edges, edges))) is None


def test_conversions(device):
    def convert(x, swapped, half, flags):
        wide = x.astype(np.int64), abs(x).astype(np.uint64), x.astype(np.int8), (x * np.nan).astype(np.int32) * 0
        return wide, (swapped * 2).astype(">i4"), half * half, flags & (x > 0), flags.astype(np.float32) + flags

    arguments = random(99) * 40, random(99, dtype=">f8"), random(99, dtype="f2"), random(99, dtype=bool)
    assert agree_on(device, convert, *arguments) is None


def test_python_ints_have_128_bits_in_an_expression(device):
    def scramble(n, factor, modulus, scale):
        out = np.zeros(n, np.int64)
        for i in range(n):
            out[i] = (factor * (i - 50) * scale + 12345) % modulus + (factor * i) // -modulus + (i * scale >> 2)
        return out

    kernel = hotloop.jit(scramble)
    assert agree_on(device, scramble, 100, 6364136223846793005, 2**61 - 1, 5, kernel=kernel) is None
    assert isinstance(agree(scramble, 100, 3, 7, 2**62, kernel=kernel), OverflowError)
    with pytest.raises(OverflowError):
        kernel(300, 2**63 - 1, 2**62, 2**57)


def test_complex_numbers(device):
    def rotate(z, w):
        return z * w / (w + 2j) + np.exp(1j * z.real), abs(z).sum()

    assert agree_on(device, rotate, random(300, dtype="c16"), random(300, dtype="c16", seed=1), ulps=64) is None


def test_layouts_and_packed_records(device):
    def blend(a, b, records):
        a[...] = a * b + records["value"][:, None]
        records["value"] += records["flag"]

    records = np.zeros(37, [("flag", "u1"), ("value", "f8")])
    records["flag"], records["value"] = 3, random(37)
    assert agree_on(device, blend, random(80, 90)[76:2:-2, ::3], random(30, 37).T, records, ulps=16) is None


def test_a_time_loop_runs_inside_one_launch(device):
    def push(x, v, steps):
        for _ in range(steps):
            v = v - 0.1 * np.sin(x)
            x = x + 0.1 * v
        return x, v

    launches = device.launches
    assert agree_on(device, push, random(333), random(333, seed=1), 20, ulps=256) is None
    assert device.launches == launches + 1


def test_iterations_that_stop_at_different_times(device):
    def escape(c, limit):
        counts = np.zeros(len(c), np.int32)
        for i in range(len(c)):
            z = 0j
            while abs(z) < 2 and counts[i] < limit:
                z = z * z + c[i]
                counts[i] += 1
        return counts

    assert agree_on(device, escape, random(400, dtype="c16") / 2, 30) is None


def test_reductions_of_everything(device):
    def totals(x, n):
        return (
            x.sum(),
            x.max(),
            (x > 2).any(),
            n.sum(),
            np.argmin(x),
            np.bitwise_xor.reduce(n.ravel()),
            (x * x)[::2].mean(),
        )

    x, n = random(131, 77), random(131, 77, dtype="i4")
    assert agree_on(device, totals, x, n, ulps=256, remark="reduces by a fixed tree") is None


def test_a_long_float32_sum_is_accurate_and_repeats(device):
    x, total = np.full(1_000_003, 0.1, np.float32), hotloop.jit(lambda x: x.sum())
    assert abs(total(x) / x.sum(dtype=np.float64) - 1) < 4e-6
    noisy = random(100_003, dtype="f4")
    assert len({total(noisy) for _ in range(5)}) == 1


@pytest.mark.parametrize("shape", [(7, 1500), (70, 45), (300, 9)])
def test_rows_that_are_reduced_and_used_again(device, shape):
    def softmax(x):
        weights = np.exp(x - x.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    remark = "a group for each iteration" if shape[1] > 32 else "one iteration in each thread"
    assert agree_on(device, softmax, random(*shape, dtype="f4"), ulps=16, remark=remark) is None


@pytest.mark.parametrize("shape", [(500, 70), (9, 700), (6, 50, 40)])
def test_sums_down_columns(device, shape):
    def columns(x):
        return x.sum(axis=-2), x.max(axis=-2)

    assert agree_on(device, columns, random(*shape), ulps=64) is None


def test_a_group_takes_turns_with_its_first_thread(device):
    def normalize(a):
        firsts = np.empty(len(a))
        for i in range(len(a)):
            a[i, 0] = a[i].sum()
            running = 0.0
            for j in range(5):
                running = running / 2 + a[i, j]
                a[i, j + 1] = running
            a[i] /= a[i, 3] + running
            firsts[i] = a[i, -1]
        return firsts

    assert agree_on(device, normalize, abs(random(11, 300)), ulps=64, remark="a group for each iteration") is None


def test_triangular_rows_have_scratch_of_their_own(device):
    def spread(a):
        out = np.zeros(len(a))
        for i in range(1, len(a)):
            row = np.sqrt(abs(a[i, :i]))
            out[i] = (row * row[::-1]).sum()
        return out

    assert agree_on(device, spread, random(90, 90), ulps=64) is None


def test_scans(device):
    def scans(n, x, rows):
        return np.cumsum(n), np.maximum.accumulate(x), np.cumsum(rows, axis=0), np.cumsum(rows, axis=1), np.cumsum(x)

    arguments = random(5003, dtype="i8"), random(4001), random(40, 50)
    assert agree_on(device, scans, *arguments, ulps=0, remark="the totals of a scan's parts") is None


def test_sweeps_take_one_launch_each(device):
    def sweep(a):
        for i in range(1, len(a)):
            a[i] = a[i] / 2 + a[i - 1]

    launches = device.launches
    assert agree_on(device, sweep, random(50, 70)) is None
    assert device.launches == launches + 1


def test_stencils_in_tiles(device):
    def diffuse(u, steps):
        for _ in range(steps):
            u[1:-1, 2:-2] = (u[:-2, 2:-2] + u[2:, 2:-2] + u[1:-1, :-4] + u[1:-1, 4:] + u[:-2, 1:-3]) / 5

    kernel = hotloop.jit(diffuse)
    for shape in ((70, 75), (5, 6), (34, 36)):
        assert agree_on(device, diffuse, random(*shape), 3, kernel=kernel, remark="halo of u in shared") is None


def test_stencils_in_three_dimensions_with_swapped_buffers(device):
    def wave(u, old, steps):
        for _ in range(steps):
            plane = u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:]
            old[1:-1, 1:-1, 1:-1] = plane + u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] - old[1:-1, 1:-1, 1:-1]
            u, old = old, u
        return u

    arguments = (random(6, 37, 41, dtype="i4", seed=k) for k in (0, 1))
    assert agree_on(device, wave, *arguments, 3, remark="shared memory") is None


def test_matrix_products(device):
    def gemm(a, b, c):
        c[...] = np.maximum(a @ b, 0) + 2 * c

    kernel = hotloop.jit(gemm)
    for rows, depth, columns in ((70, 300, 90), (130, 33, 65), (17, 0, 19)):
        arguments = (random(*shape, dtype="f4") for shape in ((rows, depth), (depth, columns), (rows, columns)))
        assert agree_on(device, gemm, *arguments, ulps=64, kernel=kernel, remark="squares of 64 x 64") is None


def test_other_contractions(device):
    def products(a, b, image, taps):
        windows = np.lib.stride_tricks.sliding_window_view(image, (3, 5))
        return a @ b.transpose(0, 2, 1), np.einsum("yxij,ijf->yxf", windows, taps)

    shapes = (5, 20, 21), (5, 35, 21), (9, 14), (3, 5, 18)
    assert agree_on(device, products, *(random(*x, dtype="i4") for x in shapes), remark="squares of") is None


def test_a_contraction_that_only_some_elements_compute(device):
    def lower_half(a, out):
        for i in range(len(a)):
            for j in range(len(a)):
                total = 0
                if j <= i:
                    for k in range(a.shape[1]):
                        total += a[i, k] * a[j, k]
                out[i, j] = total

    assert agree_on(device, lower_half, random(40, 20, dtype="i8"), np.ones((40, 40), int)) is None


def test_each_pinned_schedule_gives_the_same_bits(gpu):
    def both(a):
        smooth = a[:-2, 1:-1] + a[2:, 1:-1] * a[1:-1, :-2] - a[1:-1, 2:]
        return smooth @ smooth.T * 0.5, smooth[::-1] * 3

    a, kernel = random(72, 41), hotloop.jit(both)
    decisions, want = kernel.explain(a).schedule, kernel(a)
    assert {name.partition(".")[2] for name in decisions} == {"tile", "reach", "threads"}
    for values in ({"tile": 8, "reach": 2, "threads": 32}, {"tile": 0, "reach": 0, "threads": 64}):
        assert_same(kernel.with_schedule({x: values[x.partition(".")[2]] for x in decisions})(a), want, 0)
    with pytest.raises(ValueError, match="legal choices"):
        kernel.with_schedule(dict.fromkeys(decisions, 3))(a)


def deposit(grid, places, weights):
    for k in range(len(places)):
        grid[places[k]] += weights[k]
        grid[places[k] - 1] += 0.5 * weights[k]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_scattered_floats_are_accurate_and_repeat(device, dtype):
    places = np.random.default_rng(0).integers(1, 40, 20_000)
    # Each element has a scale of its own.
    weights = (abs(random(20_000)) * 4.0 ** (places - 20)).astype(dtype)
    kernel, exact = hotloop.jit(deposit), np.zeros(41, np.longdouble)
    deposit(exact, places, weights.astype(np.longdouble))
    results = [np.zeros(41, dtype) for _ in range(3)]
    for grid in results:
        kernel(grid, places, weights)
    np.testing.assert_allclose(results[0], exact.astype(dtype), rtol=32 * np.finfo(dtype).eps)
    assert_array_equal(results[1:], results[:-1])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_scattered_special_values(gpu, dtype):
    tiny, huge = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
    groups = [[np.inf, 1], [np.inf, -np.inf], [np.nan, 1], [-np.inf], [-0.0], [0.0, -0.0], [3, -3], [-tiny, -4 * tiny]]
    groups += [[huge, huge], [huge, -huge / 2], [], [1, -(2.0**-20)]]
    places = np.repeat(np.arange(len(groups)), list(map(len, groups)))

    def add(grid, places, weights):
        np.add.at(grid, places, weights)

    arguments = np.full(len(groups), -0.0, dtype), places, np.concatenate(groups).astype(dtype)
    assert agree_on(gpu, add, *arguments, ulps=0, remark="atomic integers") is None


def test_other_scatters(device):
    def scatters(places, x, small):
        counts, tops, bytes_ = np.zeros(20, np.int64), np.full(20, -np.inf), np.zeros(20, np.uint8)
        np.add.at(counts, places, 1)
        np.maximum.at(tops, places, x)
        np.add.at(bytes_, places, small)
        return counts, tops, bytes_, x[places]

    assert agree_on(device, scatters, random(3000, dtype="i8"), random(3000), random(3000, dtype="u1")) is None


def test_sparse_rows(device):
    def multiply(starts, columns, values, x):
        y = np.zeros(len(starts) - 1)
        for i in range(len(y)):
            for k in range(starts[i], starts[i + 1]):
                y[i] += values[k] * x[columns[k]]
        return y

    starts = np.cumsum(random(200, dtype="u1"), dtype=int)
    arguments = starts, random(starts[-1], dtype="u2"), random(starts[-1]), random(10)
    assert agree_on(device, multiply, *arguments, ulps=64) is None


def test_an_index_out_of_range_leaves_memory_as_python_would(device):
    def gather(out, x, places):
        total = 0.0
        for i in range(len(out)):
            out[i] += x[places[i]]
            total += out[i]
        return total

    kernel, places = hotloop.jit(gather), random(700, dtype="i8")
    assert agree_on(device, gather, random(700), random(10), places, kernel=kernel, ulps=256) is None
    places[[400, 600]] = 10, 2**50
    assert isinstance(agree_on(device, gather, random(700), random(10), places, kernel=kernel), IndexError)
    weights = np.ones(700)
    assert isinstance(agree_on(device, deposit, np.zeros(10), places, weights), IndexError)


def test_a_domain_error_after_a_write(device):
    def roots(x, y):
        y += 1
        return np.array([math.sqrt(x[i]) for i in range(len(x))])

    def in_place(x, y):
        y += 1
        for i in range(len(x)):
            y[i] = math.sqrt(x[i])

    x = np.linspace(5, -1, 400)
    assert isinstance(agree_on(device, roots, x, random(400)), ValueError)
    assert isinstance(agree_on(device, in_place, x, random(400)), ValueError)


def test_tables_and_random_streams(device):
    table = hotloop.Table(np.sin(np.linspace(0, 3, 30)), (0.0, 3.0), kind="cubic")

    def walk(x, seed):
        for step in range(3):
            x = x + table(x) * hotloop.random.normal(seed, np.arange(len(x)), step) / 10
        return x, hotloop.random.integers(seed, np.arange(len(x)), high=1000)

    same_as_on_the_cpu(device, walk, np.linspace(0, 3, 300), 7, ulps=16)


def same_as_on_the_cpu(context, function, *arguments, ulps):
    launches = context.launches
    assert_same(hotloop.jit(function)(*arguments), hotloop.jit(function, device="cpu")(*arguments), ulps)
    assert context.launches > launches


def test_derivatives(device):
    def loss(weights, features, places):
        hidden = np.tanh(features @ weights)
        return (hidden[places] ** 2).mean() + np.diff(weights).var()

    def final(x):
        for _ in range(12):
            x = x + 0.1 * np.sin(x)
        return x.sum()

    def both(weights, features, places):
        slope = hotloop.jvp(final, (features[0],), (weights,))[1]
        return hotloop.value_and_grad(loss)(weights, features, places), hotloop.grad(final)(features[:, 0]), slope

    same_as_on_the_cpu(device, both, random(40) / 6, random(300, 40), random(500, dtype="i8"), ulps=256)


def test_transforms_take_the_default_device(driver):
    x, launches = random(400), driver.launches
    assert_same(np.asarray(hotloop.grad(lambda x: (x * x).sum())(hotloop.to_device(x))), 2 * x, 0)
    assert_same(hotloop.jvp(np.square, (x,), (np.ones(400),))[1], 2 * x, 0)
    assert driver.launches == launches + 2


def test_newton_and_vmap(device):
    def solve(mean, eccentricity):
        root = hotloop.newton(lambda x, m, e: x - e * np.sin(x) - m, mean, (mean, eccentricity))
        return root.x, root.converged.all(), hotloop.vmap(lambda a, b: a * b if a > 1 else b)(mean, eccentricity)

    same_as_on_the_cpu(device, solve, np.linspace(0.1, 3, 300), np.linspace(0, 0.8, 300), ulps=16)


def test_more_numbers_than_a_launch_can_pass(device):
    def polynomial(x, coefficients):
        total = x * 0
        for each in coefficients:
            total = total * x + each
        return total

    assert agree_on(device, polynomial, random(300) / 5, tuple(random(140).tolist()), ulps=64) is None


def test_names_stay_text(device):
    def named(kernel, 内核, M_PI):
        return kernel + 内核 * M_PI

    named.__name__ = "*/ #error"
    assert agree_on(device, named, random(300), random(300, seed=1), 2.0) is None


def generated(choice):
    """The devices get different programs. DEVICE_PROGRAMS asks for more."""

    count = int(os.environ.get("DEVICE_PROGRAMS", 5))
    start = int(os.environ.get("PROGRAMS_SEED", 0)) + sum(map(ord, choice)) * 1000
    return range(start, start + count)


def test_generated_programs(device, request):
    for seed in generated(request.node.name):
        function, make = load(source := programs.source_of(seed)), programs.arguments_of(seed)
        (*got, ours), (*want, theirs) = (summary(each, make) for each in (hotloop.jit(function), function))
        assert got == want, source
        assert_same(ours, theirs, 0)


def test_generated_pipelines(device, request):
    for seed in generated(request.node.name)[::2]:
        function = load(pipelines.source_of(seed // 2))
        a, b = (random(45 + seed % 7, 70, dtype="i4", seed=k) for k in (0, 1))
        # Some have shapes that do not match.
        assert isinstance(agree(function, a, b, 3), ValueError | None)
