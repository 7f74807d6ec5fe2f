"""`specialize=`, and the variants that a hot kernel gets by itself."""

import json
import math
import os
import random as chance
from dataclasses import dataclass

import numpy as np
import pipelines
import pytest
from oracle import agree, outcome, random
from programs import arguments_of, source_of
from test_generated_programs import load

import hotloop
from hotloop.runtime import background, compiler, contest, specializer, watcher

SEEDS = range(*map(int, os.environ.get("VARIANTS", "0:24").split(":")))


@pytest.fixture
def eager(monkeypatch):
    """Every kernel is hot by its second call. Its variant is built in this process, verified, and always kept."""
    failures = []

    def run(function, *arguments):
        try:
            return compiler.build_variant(*json.loads(json.dumps(arguments)))
        except Exception as error:
            failures.append(error)
            raise

    monkeypatch.setenv("HOTLOOP_AUTO_SCHEDULE", "0")
    monkeypatch.setattr(watcher, "HOT_SECONDS", 1e-9)
    monkeypatch.setattr(watcher.Trial, "consider", lambda self, sample: watcher.NEVER)
    monkeypatch.setattr(background, "run", run)
    yield
    hotloop.settle()
    if failures:
        raise failures[0]


def variants_of(kernel):
    return [each for each in kernel.stats().specializations if each.folded]


def bits(function, arguments):
    result, error = outcome(function, arguments, {})
    values = [*(result if isinstance(result, tuple) else (result,)), *arguments]
    # The hardware decides the sign and the payload of a NaN by the order of operands, which LLVM is free to choose.
    values = [
        np.where(np.isnan(x), np.nan, x) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x for x in values
    ]
    return repr(error), [x.tobytes() if isinstance(x, np.ndarray) else repr(getattr(x, "__dict__", x)) for x in values]


def same_bits(function, make, **options):
    """Compare the general code with its variant, and return what the variant folded, if one served."""
    kernel = hotloop.jit(function, **options)
    general = [bits(kernel, make()) for _ in range(2)]
    hotloop.settle()
    assert bits(kernel, make()) == general[0] == general[1]
    return next((each.folded for each in variants_of(kernel) if each.launches), None)


def moving_median(x, width):
    out = np.empty(len(x) - width + 1)
    for i in range(len(out)):
        window = x[i : i + width].copy()
        for sweep in range(width):
            for k in range(sweep % 2, width - 1, 2):
                window[k], window[k + 1] = min(window[k], window[k + 1]), max(window[k], window[k + 1])
        out[i] = window[width // 2]
    return out


def smooth(x, width, scale):
    out = np.empty(len(x) - width)
    for i in range(len(out)):
        total = 0.0
        for k in range(width):
            total += np.exp(-0.3 * k * k) * np.sin(k + 0.1) * x[i + k]
        out[i] = total * scale
    return out


def deposit(grid, cells, weights, width):
    for i in range(len(cells)):
        grid[cells[i] % width] += weights[i]


def nested_sines(x, n):
    for i in range(n):
        for j in range(n):
            x = np.sin(x + i) + j
    return x


CASES = {
    "scratch array": (moving_median, (random(500), 5), {"width": 5}),
    "functions of constants": (smooth, (random(500), 7, 0.3), {"width": 7}),
    "exponent in a sum on threads": (lambda x, p: (abs(x) ** p).sum(), (random(300_000), 3.0), {"p": 3.0}),
    "half exponent": (lambda x, p: x**p, (random(99, dtype="f4"), np.float32(2.5)), {"p": 2.5}),
    "short rows": (lambda v: (v * v).sum(axis=1), (random(999, 11, dtype="f4"),), {"v_extent1": 11}),
    "short rows, summed on threads": (lambda v: np.sqrt((v * v).sum(1)).sum(), (random(50_000, 6),), {"v_extent1": 6}),
    "zeros of both signs": (lambda v: (v * 0).max(axis=1), (random(99, 13),), {"v_extent1": 13}),
    "modulus": (lambda k, m: (k * 31 + 7) % m, (random(99, dtype="i8") << 40, -1009), {"m": -1009}),
    "flag": (lambda x, flag: np.where(flag, x, np.tanh(x)), (random(99), False), {"flag": False}),
    "stride": (lambda x: x * 2, (random(999)[::5],), {"x_stride0": 40}),
    "power of two": (lambda x, h: x / h, (random(99), 0.25), {"h": 0.25}),
    "scatter": (deposit, (random(50), np.arange(400_000), random(400_000), 50), {"width": 50}),
    "too much code": (nested_sines, (random(99), 13), None),
    "nothing that pays": (lambda x, h: x / h, (random(99), 0.3), None),
}


@pytest.mark.parametrize("name", CASES)
def test_variant_folds_what_pays_and_gives_the_same_bits(eager, name):
    function, arguments, folded = CASES[name]
    fresh = [0] if function is deposit else []
    assert same_bits(function, lambda: [x.copy() if k in fresh else x for k, x in enumerate(arguments)]) == folded


def float_source(seed):
    """Nests of sums, products and extremes, whose roundings show any change of order."""
    pick = chance.Random(seed).choice

    def term(*indices):
        i, k = pick(indices), pick(indices)
        a, b = (pick([f"x[{i}]", f"x[{i} + {k}]", f"m[{indices[0]}, {indices[-1]} % w]", f"c[{k} % w]"]) for _ in "ab")
        return pick([a, f"{a} * {b}", f"abs({a}) ** p", f"np.sin({k} + p) * {b}", f"({a} if flag else {b} / p)"])

    def fold(name, value):
        return pick([f"{name} += {value}"] * 4 + [f"{name} *= 1 + {value} / 999", f"{name} = {name} * 0.5 + {value}"])

    whole = pick(["(m * c)", "(abs(m) ** p)", "(m * x[:n, None] + c)", "(m * 0)"])
    axis, method = pick(["0", "1", "1", "None"]), pick(["sum", "sum", "mean", "max", "min", "std"])
    row = pick(["(m[i] * c).sum()", "m[i].sum(initial=p)", "x[i : i + w] @ c", "np.cumsum(m[i] * c)[w // 2]"])
    return f"""import numpy as np
def program(x, m, c, out, cells, p, flag, steps):
    n, w = m.shape
    total = x[0]
    for step in range({pick(["1", "1", "steps"])}):
        for i in range(n):
            inner = {pick(["x[i]", "x[0] * 0", row])}
            for k in range({pick(["w", "w", "steps", "w + 2"])}):
                {fold("inner", term("i", "k"))}
                {pick(["pass"] * 5 + ["out[i + k] += inner", "out[k] += " + term("i", "k")])}
            {pick([fold("total", "inner"), "out[i] = inner", "out[i] += inner", "out[cells[i]] += inner"])}
    return total, {whole}.{method}(axis={axis})
"""


def float_arguments(seed):
    pick = chance.Random(f"arguments {seed}").choice
    n, w, dtype = pick([7, 20, 300, 20_000, 20_000]), pick([5, 6, 9, 16, 19, 32]), pick(["f8", "f8", "f4"])
    scalars = np.dtype(dtype).type(pick([2, 3, 0.5, 1.5, -2, 0.7])), pick([True, False]), pick([1, 3, 5])

    def make():
        x, m, c, out = (random(*shape, dtype=dtype) for shape in ((2 * n + 70,), (n, w), (w,), (n + 40,)))
        return x, m, c, out, np.arange(n) * 7 % 11, *scalars

    return make


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_sums_keep_their_order(eager, seed):
    same_bits(load(float_source(seed), f"<sums {seed}>"), float_arguments(seed))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_generated_programs_give_the_same_bits(eager, seed):
    def make():
        arguments = arguments_of(seed)()
        for each in arguments[:5]:
            if each.dtype.kind == "f":
                each += random(*each.shape) / 3
        return arguments

    same_bits(load(source_of(seed), f"<program {seed}>"), make)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_run_time_powers_are_within_2_ulp(dtype):
    tiny, huge = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
    special = np.array([0, 1, np.inf, np.nan, tiny, huge, huge**0.25, tiny**0.25], dtype)
    spread = np.exp(random(4000) * np.log(huge) / 12).astype(dtype)
    x = np.concatenate([special, -special, spread, -spread])
    power = hotloop.jit(lambda x, p: np.power(x, p))
    for p in [*range(-17, 18), *np.arange(-1.5, 17)]:
        with np.errstate(all="ignore"):
            want = np.power(x.astype(np.longdouble), np.full(len(x), p, np.longdouble)).astype(dtype)
        got = power(x, np.full(len(x), p, dtype))
        np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
        assert not x[(np.signbit(got) != np.signbit(want)) & (want == want)].size, p
        np.testing.assert_array_max_ulp(got[want == want], want[want == want], 1)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8", "u8"])
def test_division_by_a_constant_is_exact(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    divisors = (3, 7, 100, high // 3, high // 2 + 2, high - 1, high)
    edges = [q * d + r for d in divisors for q in (low // d, -1, 1, high // d) for r in (-1, 0, 1)]
    spread = (
        np.random.default_rng(0).integers(low, high, 500, dtype) >> np.arange(500, dtype=np.uint16).astype(dtype) % 7
    )
    x = np.concatenate([np.array([each for each in (low, high, *edges) if low <= each <= high], dtype), spread])

    def divide(x, divisors):
        return [(x // d, x % d, x[1] // d) for d in divisors]

    agree(divide, x, divisors, kernel=hotloop.jit(divide, specialize="divisors"))


def test_wide_product_by_a_constant_modulus_is_exact():
    for m in (1_000_003, 2**61 - 1):
        kernel = hotloop.jit(lambda a, b, m: (a * b % m, a * b // m % m), specialize="m")
        for a, b in [(5, 7), (-5, 7), (2**32, 2**32 - 1), (2**32, 2**32), (-(2**32), 2**32), (2**62 + 3, -(2**61) - 9)]:
            assert kernel(a, b, m) == (a * b % m, a * b // m % m)


def call_until_settled(kernel, *arguments):
    for _ in range(6):
        kernel(*arguments)
        hotloop.settle()


def test_general_code_takes_the_calls_that_the_variant_does_not(eager):
    kernel = hotloop.jit(moving_median)
    call_until_settled(kernel, random(200), 3)
    general, variant = kernel.stats().specializations
    agree(moving_median, random(300), 3, kernel=kernel)
    agree(moving_median, random(200), 5, kernel=kernel)
    assert [each.launches for each in kernel.stats().specializations[:2]] == [
        general.launches + 1,
        variant.launches + 1,
    ]
    assert kernel.stats().calls == 8


def test_value_that_keeps_changing_stops_being_tried(eager):
    kernel, keys = hotloop.jit(lambda keys, m, flag: np.where(flag, keys % m, keys)), np.arange(99)
    for m in range(2, 40):
        call_until_settled(kernel, keys, m, True)
    folded = [each.folded for each in variants_of(kernel)]
    assert folded == [*({"m": m, "flag": True} for m in (2, 3, 4)), {"flag": True}]
    assert kernel.stats().compiles == 1 + specializer.MOST_AUTOMATIC


def test_two_callers_each_get_a_variant(eager):
    kernel = hotloop.jit(lambda keys, m: keys % m)
    for _ in range(12):
        assert (kernel(np.arange(99), 7)[-1], kernel(np.arange(99), 10)[-1]) == (0, 8)
        hotloop.settle()
    assert {each.folded["m"] for each in variants_of(kernel)} == {7, 10}


def test_switch_turns_it_off(eager, monkeypatch):
    monkeypatch.setenv("HOTLOOP_AUTO_SPECIALIZE", "0")
    assert same_bits(lambda keys, m: keys % m, lambda: (np.arange(99), 7)) is None


@pytest.mark.parametrize(("times", "is_rejected"), [([2.0] * 16, True), ([2.0] * 15 + [0.9], False)])
def test_trial_doubts_only_a_variant_that_is_always_slower(times, is_rejected):
    rejections = []
    general = [watcher.Sample(each, (5,), b"") for each in (0.5, 1.0, 9.0)]
    trial = watcher.Trial([("w", "count", "q")], general, rejections.append)
    # A call of another size says nothing.
    gaps = [trial.consider(watcher.Sample(x, (w,), b"")) for x, w in [(0.1, 6), *((each, 5) for each in times)]]
    assert gaps == [1] * 16 + [watcher.NEVER]
    assert bool(rejections) == is_rejected


@pytest.mark.parametrize("seconds_of_variant", [0.5, 2.0])
def test_doubted_variant_is_dropped_and_forgotten_only_if_it_loses_in_turns(eager, monkeypatch, seconds_of_variant):
    record = contest.Contest.record
    monkeypatch.setattr(contest.Contest, "record", lambda self, _: record(self, self.current or seconds_of_variant))
    monkeypatch.setattr(watcher.Trial, "consider", lambda self, sample: self.doubt(self.meter) or watcher.NEVER)
    kernel, x = hotloop.jit(moving_median), random(200)
    call_until_settled(kernel, x, 3)
    for _ in range(2 * contest.ROUNDS):
        agree(moving_median, x, 3, kernel=kernel)
    hotloop.settle()
    (later := hotloop.jit(moving_median))(x, 3)
    assert bool(variants_of(kernel)) == bool(variants_of(later)) == (seconds_of_variant < 1)


def test_named_scalars_become_constants():
    def scale(x, factor, offset=1, *, power=2):
        return (x * factor + offset) ** power

    kernel = hotloop.jit(scale, specialize=("factor", "offset", "power"))
    for factor, keywords in [(2.5, {}), (2.5, {}), (0.5, {}), (2.5, {"offset": 7}), (2.5, {"power": 3})]:
        agree(scale, random(9), factor, kernel=kernel, ulps=16, **keywords)
    assert [each.launches for each in kernel.stats().specializations] == [2, 1, 1, 1]
    assert kernel.stats().specializations[3].signature == "(float64[:], 2.5, power=3)"
    body = kernel.explain(random(9), 2.5).ir.partition("\n")[2]
    assert "2.5" in body
    assert not any(name in body for name in ("factor", "offset", "power"))


def test_guards_tell_zeros_apart_and_find_nan_again():
    kernel = hotloop.jit(lambda x, y: math.copysign(x, y) + 0 * y, specialize="y")
    assert [repr(kernel(2.0, y)) for y in (0.0, -0.0, math.nan, math.nan)] == ["2.0", "-2.0", "nan", "nan"]
    assert len(kernel.stats().specializations) == 3


def test_tuples_and_objects_are_specialized_throughout():
    @dataclass
    class Model:
        gain: float
        table: np.ndarray

    def apply(x, shifts, model):
        return sum(np.roll(x, shift) for shift in shifts) * model.gain + model.table[0]

    kernel, model = hotloop.jit(apply, specialize=("shifts", "model")), Model(0.125, random(1000))
    for shifts in [(1, -2), (1, -2), (1, 3)]:
        agree(apply, random(9), shifts, model, kernel=kernel)
        model.table[0] += 1
    assert len(kernel.stats().specializations) == 2
    assert "0.125" in kernel.explain(random(9), (1, 3), model).ir


def convolve(x, taps):
    out = np.zeros(len(x) - len(taps) + 1, np.result_type(x, taps))
    for i in range(len(out)):
        for k in range(len(taps)):
            out[i] += taps[k] * x[i + k]
    return out


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "c16", ">f8", "?"])
@pytest.mark.parametrize("step", [1, -2])
def test_small_array_becomes_constants_and_a_changed_one_is_noticed(dtype, step):
    kernel, taps = hotloop.jit(convolve, specialize=["taps"]), random(12 * abs(step), dtype=dtype)[::step]
    for change in (False, False, True):
        if change:
            taps[5] = not taps[5]
        agree(convolve, random(40), taps, kernel=kernel, ulps=64)
    assert [each.launches for each in kernel.stats().specializations] == [2, 1]
    assert "taps[" not in kernel.explain(random(40), taps).ir


def test_specialized_array_is_still_the_callers_array():
    def update(x, taps):
        x[0] += 1
        return taps[1:], taps[0] * 2, taps[int(x[1])]

    kernel = hotloop.jit(update, specialize="taps")
    agree(update, np.ones(3), np.ones(3), kernel=kernel)
    both = np.ones(3)
    view, doubled, _ = kernel(both, both)
    assert (doubled, view.base is both) == (4, True)
    assert hotloop.jit(update, specialize="x")(np.ones(3), np.arange(3))[2] == 1


def test_bad_uses_of_specialize():
    with pytest.raises(ValueError, match="cannot specialize 'tap': the function's parameters are x, taps"):
        hotloop.jit(convolve, specialize="tap")
    with pytest.raises(TypeError, match="names of parameters"):
        hotloop.jit(specialize=1)
    with pytest.raises(hotloop.CompileError, match="`taps` has 300 elements"):
        hotloop.jit(convolve, specialize="taps")(random(400), random(300))
    with pytest.raises(TypeError, match="positional"):
        hotloop.jit(convolve, specialize="taps")(1, 2, 3)


@pytest.mark.parametrize("seed", [3, 7, 11, 12, 15, 19, 20])
def test_time_loops_and_contractions_give_the_same_bits_with_their_rows_known(eager, seed):
    function = load(pipelines.source_of(seed), f"<pipeline {seed}>")
    folded = same_bits(function, lambda: [*(random(70, 45, dtype="f4", seed=k) / 4 for k in (0, 1)), 9])
    assert 45 in folded.values()


def test_a_product_beside_a_vector_of_sums_is_tiled_whatever_its_variant_folds(eager):
    def normal_equations(x, y):
        x = np.column_stack([np.ones(len(x)), x])
        weights = np.exp(-x @ x[0])
        return x.T @ (weights[:, None] * x) + np.eye(x.shape[1]), x.T @ (y - weights)

    kernel = hotloop.jit(normal_equations)
    agree(normal_equations, random(500, 12), random(500), kernel=kernel, ulps=64)
    assert any(name.endswith(".panel") for name in kernel.explain(random(500, 12), random(500)).schedule)
    same_bits(normal_equations, lambda: [random(500, 12), random(500)])
