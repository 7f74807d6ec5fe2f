"""The cost model, the beam search, and the schedules that a hot kernel gets by itself."""

import importlib
import json
import random as chance
import re

import numpy as np
import programs
import pytest
from oracle import assert_same, random
from pipelines import source_of
from targets import MACHINES
from test_generated_programs import load
from test_schedules import relax, smooth

import hotloop
from hotloop.ir.schedule import loops_of
from hotloop.options import DEFAULTS
from hotloop.runtime import background, compiler, contest, races, rehearsal, searcher, watcher
from hotloop.runtime.traced import trace_call
from hotloop.schedule import portfolio
from hotloop.schedule.beam import Search, choices_for
from hotloop.schedule.features import FEATURES, Extractor
from hotloop.schedule.memo import Memo
from hotloop.schedule.model import Prediction
from hotloop.tuning import finalists


def predict(function, *arguments, threads=1, **wanted):
    found = compiler.translate(function, arguments, {}, choices=choices_for(wanted))
    program = found.program
    extractor = Extractor(found.machine, program.assumptions.examples, threads)
    return Prediction(extractor, program.body, dict(zip(loops_of(program.body), found.schedule, strict=True)))


def feature(prediction, name):
    return prediction.features[:, FEATURES.index(name)].sum()


def operations(prediction):
    return sum(each.operations for each in prediction.nests)


def test_operations_are_counted_with_all_that_is_computed_again():
    u, elements = np.empty((1002, 1026)), 1000 * 1024
    # Each stage is an addition and an FMA.
    assert operations(predict(smooth, u, joins=0, inline=0, jam=1)) == 3 * (1002 * 1024 + elements)
    assert operations(predict(smooth, u, inline=0)) == pytest.approx(6 * elements, rel=0.01)
    assert operations(predict(smooth, u, inline=1, jam=1)) == 12 * elements
    assert operations(predict(smooth, u, inline=0, slides=0, step=2)) == pytest.approx(9 * elements, rel=0.01)
    assert operations(predict(relax, u, 32)) == pytest.approx(4 * 32 * elements, rel=0.1)
    product = predict(lambda a, b: a @ b, np.empty((96, 100)), np.empty((100, 128)))
    assert operations(product) == pytest.approx(2 * 96 * 100 * 128, rel=0.01)


def test_tiles_keep_traffic_out_of_memory():
    u = np.empty((8000, 8000))
    fused, apart = (feature(predict(smooth, u, joins=x, inline=0, jam=1), "bytes_past_l3") for x in (1, 0))
    assert (fused, apart) == pytest.approx((2 * u.nbytes, 4 * u.nbytes), rel=0.05)
    assert feature(predict(smooth, u[:30, :30].copy()), "bytes_past_l2") < 100
    tiled, plain = (feature(predict(relax, u, 64, steps=x), "bytes_past_l3") for x in (16, 1))
    assert 5 * tiled < plain


def test_idle_lanes_threads_and_spills_show():
    narrow, wide = (predict(lambda u: u[:, 1:] * 3, np.empty((500, width), "f4")) for width in (34, 65))
    assert feature(narrow, "arithmetic") / operations(narrow) > feature(wide, "arithmetic") / operations(wide)
    u = np.empty((2000, 2000))
    assert [predict(smooth, u, threads=count).nests[0].share for count in (1, 4)] == [1, 0.25]
    assert predict(smooth, u[:9, :9].copy(), threads=4).nests[0].share == 1
    spills = [feature(predict(lambda u: u @ u, u, panel=x, rows=y), "spills") for x, y in ((1, 4), (4, 12))]
    assert spills[0] == 0 < spills[1]


def test_time_is_shared_out_by_loop():
    def two(a, b):
        return np.exp(a), np.exp(b)

    prediction = predict(two, np.empty(10_000), np.empty(1000))
    large, small = prediction.by_loop().values()
    assert (large.operations, small.operations) == (10_000, 1000)
    assert (large.bytes, small.bytes) == pytest.approx((160_000, 16_000), rel=0.02)
    assert large.seconds == pytest.approx(10 * small.seconds, rel=0.3)
    assert large.seconds + small.seconds < prediction.seconds


def test_explain_shows_a_loop_nest_in_the_users_names():
    report = hotloop.jit(smooth).with_schedule({"loop2.inline": 0, "loop4.step": 8}).explain(random(82, 102))
    line = smooth.__code__.co_firstlineno
    assert re.search(r"Predicted time: [\d.]+ us on 3 threads\.\nresult = float64\[80, 100\]", str(report))
    assert re.search(rf"\n    across = float64\[10, \d+\] +# test_schedules.py:{line + 1}\n", str(report))
    inner = rf"for j in range\(100\), on \d x \d lanes: +# test_schedules.py:{line + 2}, loop3, [\d.]+ [nu]s\n"
    assert re.search(inner + r" +result = f\(across\)", str(report))
    assert 1e-7 < report.seconds < 1e-3


@pytest.mark.parametrize("seed", range(12))
def test_any_generated_program_gets_a_finite_prediction(seed):
    report = hotloop.jit(load(programs.source_of(seed))).explain(*programs.arguments_of(seed)())
    assert 0 < report.seconds < 1


def searched(function, arguments, effort, **options):
    """Nothing runs, so the predictions may be for one machine wherever the test is."""
    with compiler.frozen_program(trace_call(function, arguments, {}, DEFAULTS), MACHINES["avx512"]) as program:
        search = Search(program, MACHINES["avx512"], 2, **options)
        search.run(effort)
    return search


@pytest.mark.parametrize("seed", [1, 2, 3, 6, 7])
def test_search_gives_the_same_schedules_with_and_without_its_caches(seed):
    function, arguments = load(source_of(seed), f"<pipeline {seed}>"), (np.empty((700, 900)), np.empty((700, 900)), 20)
    on = searched(function, arguments, 1500)
    for name in ("tilings", "features"):
        off = searched(function, arguments, 1500, **{name: Memo(enabled=False)})
        assert [(x.schedule, x.seconds) for x in off.states.values()] == [
            (x.schedule, x.seconds) for x in on.states.values()
        ]
        assert getattr(off, name).hits == 0 < getattr(on, name).hits
        assert getattr(off, name).misses > getattr(on, name).misses
    assert len(on.states) > 3
    assert on.beam[0].seconds <= on.greedy.seconds


def test_search_leaves_a_bad_start_and_keeps_what_is_pinned():
    search = searched(smooth, (np.empty((3000, 3000)),), 3000, pinned={"jam": 1, "step": 1, "width": 128})
    assert search.beam[0].seconds < 0.8 * search.greedy.seconds
    [name] = [each for each in search.greedy.schedule if each.endswith(".step")]
    search = searched(smooth, (np.empty((3000, 3000)),), 1000, pinned={name: 1})
    assert {each.schedule.get(name, 1) for each in search.states.values()} == {1}


def test_finalists_are_few_unlike_and_not_predicted_to_be_slow():
    search = searched(smooth, (np.empty((300, 400)),), 3000)
    chosen = portfolio.finalists(search.greedy, search.states.values(), 4)
    assert len({each.changes for each in (search.greedy, *chosen)}) == 5
    assert len({kind for each in chosen for kind, _ in each.changes}) > 1
    assert (
        max(x.seconds for x in chosen) < 1.25 * search.greedy.seconds < max(x.seconds for x in search.states.values())
    )
    assert portfolio.finalists(search.greedy, [search.greedy], 4) == []


def winners(speeds, noise):
    generator, found = chance.Random(0), []
    for _ in range(200):
        race, spell = contest.Contest(len(speeds) - 1), 1.0
        while race.winner is None:
            spell = generator.choice([1.0, 1.5]) if generator.random() < 0.03 else spell
            race.record(0.01 * spell * generator.lognormvariate(0, noise) / speeds[race.current])
        found.append(race.winner)
    return [found.count(number) / len(found) for number in range(len(speeds))]


def test_only_a_rival_that_is_really_faster_wins():
    assert winners([1, 1], 0.1)[1] < 0.06
    assert winners([1, 0.9, 0.5], 0.1)[0] == 1
    assert winners([1, 1.02], 0.001) == [1, 0]
    assert winners([1, 1.05, 1.3, 0.7, 1], 0.05)[2] > 0.95


@pytest.fixture
def eager(monkeypatch):
    """Every kernel is hot by its second call. It is searched briefly in this process, and the last finalist wins."""
    jobs, failures, record = [], [], contest.Contest.record

    def run(function, *arguments, **_):
        module, _, name = function.partition(":")
        jobs.append(name)
        return getattr(importlib.import_module(module), name)(*json.loads(json.dumps(arguments)))

    monkeypatch.setenv("HOTLOOP_AUTO_SPECIALIZE", "0")
    monkeypatch.setenv("HOTLOOP_AUTO_SCHEDULE", "1")
    monkeypatch.setattr(watcher, "HOT_SECONDS", 1e-9)
    monkeypatch.setattr(watcher, "_SECONDS_BETWEEN_SAMPLES", 0)
    monkeypatch.setattr(background, "run", run)
    monkeypatch.setattr(background, "note", failures.append)
    monkeypatch.setattr(finalists, "_MOST", 2)
    monkeypatch.setattr(rehearsal, "_UNLIKE", 1e9)
    monkeypatch.setattr(Search, "run", lambda self, run=Search.run: run(self, 700))
    monkeypatch.setattr(contest.Contest, "record", lambda self, seconds: record(self, 1 / (1 + self.current)))
    yield jobs
    hotloop.settle()
    assert not failures


def heat(kernel, *arguments):
    for _ in range(4):
        result = kernel(*arguments)
    background.wait()
    return result


def test_finalists_are_timed_on_real_calls_which_each_run_once(eager):
    kernel, plain = hotloop.jit(relax), hotloop.jit(relax).with_schedule({})
    u, expected, entries = random(150, 200), random(150, 200), set()
    for _ in range(50):
        kernel(u, 5), plain(expected, 5)
        background.wait()
        entries.add(kernel._variants[0].entry)
    assert_same(u, expected, 0)
    assert len(entries) == 3
    assert kernel.stats()[:2] == (50, 1)
    assert [each.launches for each in kernel.stats().specializations] == [50]
    report = kernel.explain(u, 5)
    assert report.searched not in (None, report.schedule)
    assert kernel.with_schedule(report.searched).explain(u, 5).schedule == report.searched


def test_settle_decides_without_the_callers_arrays_and_a_warm_start_has_the_winner(eager):
    kernel, u, expected = hotloop.jit(relax), random(300, 400)[::-2, 1::2], random(300, 400)[::-2, 1::2]
    heat(kernel, u, 5), heat(hotloop.jit(relax).with_schedule({}), expected, 5)
    hotloop.settle()
    assert_same(u, expected, 0)
    assert kernel.stats().calls == 4
    winner, warm = kernel.explain(u, 5).searched, hotloop.jit(relax)
    warm.precompile(u, 5)
    assert warm.explain(u, 5).searched == winner is not None
    assert eager == ["build_finalists"]


def test_other_sizes_get_a_search_of_their_own_up_to_a_limit(eager, monkeypatch):
    monkeypatch.setattr(searcher, "MOST_SEARCHES", 2)
    kernel = hotloop.jit(smooth)
    for width, serves in [(200, True), (900, True), (2000, False)]:
        u = random(100, width)
        assert kernel.explain(u).searched is None
        for _ in range(10):
            result = heat(kernel, u)
            hotloop.settle()
        assert (kernel.explain(random(101, width + 1)).searched is not None) == serves
        assert_same(result, hotloop.jit(smooth).with_schedule({})(u), 0)


def test_specialized_variant_is_searched_too_and_exported_with_its_winner(eager, monkeypatch, tmp_path):
    def scale(x, divisor):
        return smooth(x // divisor)

    monkeypatch.setenv("HOTLOOP_AUTO_SPECIALIZE", "1")
    monkeypatch.setattr(watcher, "TRIAL_SAMPLES", 1000)
    kernel, x = hotloop.jit(scale), random(100, 200, dtype="i4")
    expected = heat(kernel, x, 7)
    hotloop.settle()
    assert eager == ["build_variant", "build_finalists"]
    winner, variant, _ = kernel._variants
    assert (winner.meter is variant.meter, winner.entry != variant.entry) == (True, True)
    assert_same(kernel(x, 7), expected, 0)
    warm = hotloop.jit(scale)
    assert_same(warm(x, 7), expected, 0)
    assert warm._variants[0].entry == winner.entry
    used, lower = [], compiler.lowered_for
    monkeypatch.setattr(compiler, "lowered_for", lambda *arguments: used.append(arguments[4]) or lower(*arguments))
    hotloop.export(kernel, x, 7, path=tmp_path / "scale")
    changes = {name: each.value for name, each in used[0].made.items() if each.value != each.greedy}
    assert changes and changes.items() <= winner.lineage.code.schedule.items()


def test_rehearsal_that_fails_leaves_the_verdict_to_real_calls(eager, monkeypatch):
    def divide(u):
        out = np.empty_like(u)
        for i in range(len(u)):
            out[i] = 1.0 / (float(u[i]) - 1.0)
        return out

    kernel, u, notes = hotloop.jit(divide), random(100_000), []
    monkeypatch.setattr(races, "note", notes.append)
    heat(kernel, u)
    hotloop.settle()
    assert "fails on other data" in notes.pop()
    for _ in range(10):
        assert_same(heat(kernel, u), 1 / (u - 1), 0)
    assert kernel.explain(u).searched


@pytest.mark.parametrize("limit", ["MOST_BYTES", "LONGEST_CALL"])
def test_settle_does_not_rehearse_a_large_or_long_call(eager, monkeypatch, limit):
    monkeypatch.setattr(rehearsal, limit, 0)
    kernel, u = hotloop.jit(smooth), random(100, 200)
    heat(kernel, u)
    hotloop.settle()
    assert (eager, kernel.explain(u).searched) == (["build_finalists"], None)


def test_calls_of_changing_sizes_end_the_contest_undecided(eager, monkeypatch):
    monkeypatch.setattr(races, "_MOST_UNLIKE_CALLS", 3)
    kernel = hotloop.jit(smooth)
    heat(kernel, random(100, 200))
    assert len(kernel._variants) == 2
    for rows in range(101, 106):
        kernel(random(rows, 200))
    assert (len(kernel._variants), kernel.stats().calls) == (1, 9)


@pytest.mark.parametrize(
    "function", [lambda u: u[u > 0] * 2, lambda u: u[np.abs(u).astype(int)] * 2, lambda u: np.fft.fft(u * 2)]
)
def test_work_that_depends_on_the_data_is_not_searched(eager, function):
    heat(hotloop.jit(function), random(1000))
    assert "build_finalists" not in eager


@pytest.mark.parametrize("name", ["HOTLOOP_AUTO_SCHEDULE", "HOTLOOP_AUTO_SPECIALIZE"])
def test_switches_turn_the_search_off(eager, monkeypatch, name):
    monkeypatch.delenv("HOTLOOP_AUTO_SPECIALIZE"), monkeypatch.delenv("HOTLOOP_AUTO_SCHEDULE")
    monkeypatch.setenv(name, "0")
    heat(hotloop.jit(smooth), random(100, 200))
    assert "build_finalists" not in eager
