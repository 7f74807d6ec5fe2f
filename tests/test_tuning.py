"""`tune` and `borrow`, the schedules that they store, and the commands around them. The clock is a stand-in."""

import io
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import devices
import numpy as np
import pytest
from oracle import assert_same, random
from rich.console import Console
from targets import MACHINES
from test_database import RECORDS
from test_profile import is_rebuilt_exactly
from test_schedules import relax, smooth
from test_search import eager, heat  # noqa: F401
from typer.testing import CliRunner

import hotloop
from hotloop.cache import tunings
from hotloop.cache.database import Database, Row
from hotloop.cli.main import app
from hotloop.runtime import advice, compiler
from hotloop.schedule import nests
from hotloop.tuning import finalists, progress, search, trials


@pytest.fixture(autouse=True)
def fastest(monkeypatch):
    """The changes in this dict, by kind, each halve the time, and any other adds to it. Only those are looked for."""
    wanted, timed = {"vectors": 1}, trials.Trial.seconds_of

    def seconds_of(trial, candidate):
        assert candidate.seconds or timed(trial, candidate) > 0
        candidate.seconds = [1]
        changes = {(each.kind, each.value) for each in candidate.decisions if each.value != each.greedy}
        return 0.5 ** len(changes & wanted.items()) * 1.1 ** len(changes - wanted.items())

    def neighbours(decisions, hopeless):
        yield {x.name: wanted[x.kind] for x in decisions if wanted.get(x.kind, x.greedy) != x.greedy}

    monkeypatch.setattr(trials.Trial, "seconds_of", seconds_of)
    monkeypatch.setattr(search, "_neighbours", neighbours)
    monkeypatch.setattr(search._Tuner, "modelled", lambda *_: ([], set()))
    monkeypatch.setattr(advice, "unsaved", [])
    return wanted


def double(x):
    return x * 2 + 1


def mix(a, b):
    return a + b.T


def blend(first, second):
    out = np.empty_like(first)
    for i in range(first.shape[0]):
        for j in range(first.shape[1]):
            out[i, j] = first[i, j] * 0.3 - second[j, i]
    return out


def served(function, *arguments):
    """Return the changes that a new kernel starts with, by kind."""
    report = hotloop.jit(function).explain(*arguments)
    return {k.split(".")[1]: x for k, x in (report.searched or {}).items() if report.schedule.get(k, x) != x}


def test_tuning_keeps_its_winner_and_leaves_the_arguments_alone(fastest):
    fastest.update(vectors=-1, steps=4)
    kernel, whole = hotloop.jit(relax), random(120, 70)
    u, expected = whole[::2], random(120, 70)[::2]
    best = kernel.tune(u, 5, seconds=60)
    assert_same(whole, random(120, 70), 0)
    assert kernel.explain(u, 5).searched == best != kernel.explain(u, 5).schedule
    assert "tuned on this device serves" in str(kernel.explain(u, 5))
    kernel(u, 5), hotloop.jit(relax).with_schedule({})(expected, 5)
    assert_same(u, expected, 0)
    # More time steps only repeat the work.
    assert served(relax, u, 5000) == {"steps": 4}
    [(tuning, name, _, _)] = Database().rows()
    assert (name, tuning.gain, sorted(tuning.sizes)) == ("relax", 2, [5, 60, 70])


def test_neighbours_reach_every_legal_value(monkeypatch):
    monkeypatch.undo()
    decisions = trials.Trial(hotloop.jit(mix), (random(50, 50), random(50, 50)), {}).greedy.decisions
    tiles = [each["loop2.tile"] for each in search._neighbours(decisions, {("tile", 64)}) if "loop2.tile" in each]
    assert list(dict.fromkeys(tiles)) == [16, 32, 128, 256]
    assert {"loop2.order": 1, "loop2.tile": 128} in search._neighbours(decisions, set())


def test_a_change_that_only_came_along_with_a_good_one_is_taken_back(fastest, monkeypatch):
    fastest.update(vectors=-1, tile=32)
    monkeypatch.setattr(search, "_neighbours", lambda *_: [{"loop2.tile": 32, "loop2.order": 1}])
    hotloop.jit(mix).tune(random(90, 90), random(90, 90), seconds=60)
    [(tuning, *_)] = Database().rows()
    assert (tuning.schedule, tuning.nests[0].changes, tuning.gain) == ({"loop2.tile": 32}, {"tile": 32}, 2)


def test_a_real_search_keeps_the_bits_and_shows_its_progress(monkeypatch):
    monkeypatch.undo()
    screen, neighbours = io.StringIO(), search._neighbours
    monkeypatch.setattr(progress, "Console", lambda **_: Console(file=screen, force_terminal=True, _environ={}))
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_FRAMES", 0)
    monkeypatch.setattr(search, "_neighbours", lambda *given: list(neighbours(*given))[:1])
    kernel, x = hotloop.jit(double), random(5000)
    assert kernel.tune(x, seconds=60).keys() == kernel.explain(x).schedule.keys()
    assert_same(kernel(x), hotloop.jit(double).with_schedule({})(x), 0)
    assert "Tuning double" in screen.getvalue() and "1 timed" in screen.getvalue()
    assert len(Database().rows()) == 1


def test_tuning_does_not_repeat_an_effect(capsys):
    total = np.zeros((20, 30))

    def accumulate(u):
        total[...] += smooth(u)

    def talks(u):
        print("once")
        return u * 2

    for kernel in map(hotloop.jit, (accumulate, talks)):
        with pytest.warns(RuntimeWarning, match=f"{kernel.__name__}` was not tuned: it") as warned:
            assert kernel.tune(u := random(22, 32), seconds=60) == kernel.explain(u).schedule
        assert warned[0].filename == __file__
    assert (total.any(), capsys.readouterr().out, Database().rows()) == (False, "", [])


def test_arrays_inside_arguments_are_copied_unless_a_copy_would_share_them():
    class State:
        common = np.zeros(5000)

    def bump(state, fields):
        state.common[:] += 1
        fields["u"][:] += 1

    state, fields = State(), {"u": np.zeros(5000)}
    hotloop.jit(lambda fields: np.add(fields["u"], 1, out=fields["u"])).tune(fields, seconds=60)
    assert len(Database().rows()) == 1
    with pytest.warns(RuntimeWarning, match="cannot be copied"):
        hotloop.jit(bump).tune(state, fields, seconds=60)
    assert (len(Database().rows()), State.common.any(), fields["u"].any()) == (1, False, False)


def test_a_wrong_call_is_not_taken_for_one_with_nothing_to_tune():
    kernel, a = hotloop.jit(mix), random(30, 30)
    for method in (kernel.tune, kernel.borrow):
        with pytest.raises(TypeError, match="missing"):
            method(a)
        with pytest.raises(ValueError, match="broadcast"):
            method(a, a[:5])
    assert "This call raises TypeError" in str(kernel.explain(a))
    assert "raises" not in str(kernel.explain(a, a))


def test_an_interrupt_keeps_the_best_so_far_and_shows_no_frames_of_the_search(fastest, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(search._Tuner, "confirm", interrupted)
    with pytest.raises(KeyboardInterrupt) as raised:
        hotloop.jit(double).tune(x := random(5000), seconds=60)
    assert raised.traceback[-1].name == "tune"
    assert served(double, x) == {"vectors": 1}


def test_no_time_changes_nothing_and_a_bad_budget_is_refused():
    kernel, x = hotloop.jit(double), random(5000)
    best = kernel.tune(x, seconds=float("inf"))
    assert best["loop1.vectors"] == 1
    assert (kernel.tune(x, seconds=0), len(Database().rows())) == (best, 1)
    for seconds in (-1, float("nan"), "3", True):
        with pytest.raises(ValueError, match="seconds must be"):
            kernel.tune(x, seconds=seconds)


def test_a_tune_that_is_cut_short_stores_no_greedy_record(fastest, monkeypatch):
    monkeypatch.setattr(search, "_neighbours", lambda *_: iter([{"vectors": 1}]))
    fastest.clear()
    x, shares = random(5000), iter([True])
    with monkeypatch.context() as patch:
        patch.setattr(progress.Budget, "has_left", lambda *_: next(shares, False))
        assert hotloop.jit(double)._tune((x,), {}, 60, False).timed == 1
    assert not Database().rows()
    hotloop.jit(double).tune(x, seconds=60)
    assert [each.tuning.schedule for each in Database().rows()] == [{}]


def test_code_that_was_only_briefly_tuned_is_still_searched(request):
    best = hotloop.jit(relax).tune(u := random(150, 200), 5, seconds=60)
    jobs, kernel = request.getfixturevalue("eager"), hotloop.jit(relax)
    assert "tuned on this device" in str(kernel.explain(u, 5))
    heat(kernel, u, 5)
    hotloop.settle()
    report = kernel.explain(u, 5)
    assert jobs == ["build_finalists"] and report.searched != best and "A searched schedule" in str(report)
    assert is_rebuilt_exactly(kernel, u, 5)


def test_a_method_is_tuned_and_explained_with_its_instance():
    class Model:
        scale = 3

        @hotloop.jit
        def step(self, x):
            return x * self.scale

    model, x = Model(), random(5000)
    model.step.precompile(x)
    assert model.step.stats()[:2] == (0, 1)
    best = model.step.tune(x, seconds=60)
    assert best["loop1.vectors"] == 1
    assert model.step.borrow(x, seconds=60) == model.step.explain(x).searched == best
    assert Model.step.explain(model, x).searched == best
    pinned = model.step.with_schedule(best)
    assert pinned.explain(x).schedule == best
    assert_same(pinned(x), x * 3, 0)


def test_a_fresh_result_serves_despite_cached_code_and_outlasts_the_cache(fastest):
    x = random(5000)
    hotloop.jit(double)(x)
    for vectors in (1, 2):
        fastest["vectors"] = vectors
        hotloop.jit(double).tune(x, seconds=60)
        warm = hotloop.jit(double)
        warm(x)
        assert (warm.explain(x).searched["loop1.vectors"], warm.stats().compiles) == (vectors, 0)
    hotloop.cache.clear()
    assert served(double, x) == {"vectors": 2}
    fastest.clear()
    hotloop.jit(double).tune(x, seconds=60)
    assert served(double, x) == {}
    Database().remove([Database().rows()[-1].tuning.identity])
    assert served(double, x) == {"vectors": 2}


def test_another_process_finds_the_result_and_no_other_program_is_compiled_again(tmp_path):
    (script := tmp_path / "other.py").write_text(
        "import hotloop, numpy as np, sys\n"
        "renamed, other, x = hotloop.jit(lambda y: y * 2 + 3), hotloop.jit(lambda y: y / y), np.ones(6000)\n"
        "renamed(x), other(x)\n"
        "print(renamed._variants[0].schedule, other.stats().compiles, 'hotloop.optimize' in sys.modules)"
    )

    def run():
        return subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout.strip()

    assert run() == "None 1 True"
    best = hotloop.jit(double).tune(random(5000), seconds=60)
    assert (run(), run()) == (f"{best} 0 True", f"{best} 0 False")


def test_each_size_gets_its_own_record_in_any_order_of_calls(fastest):
    for size, fastest["vectors"] in ((1000, 1), (100_000, 2)):
        hotloop.jit(double).tune(random(size), seconds=60)
    kernel, found = hotloop.jit(double), []
    for size in (10_000, 2000, 50_000, 2001, 500, 499):
        kernel(x := random(size))
        found.append((kernel.explain(x).searched or {}).get("loop1.vectors"))
    assert (found, len(kernel._variants)) == ([None, 1, 2, None, 1, None], 3)


def test_lookup_falls_back_from_the_device_to_its_architecture_and_its_vendor(fastest):
    fastest.update(vectors=-1, tile=16)
    hotloop.jit(mix).tune(*(arguments := (random(90, 90), random(90, 90))), seconds=60)
    [own], database = [each.tuning for each in Database().rows()], Database()
    database.remove([own.identity])
    differences = [{"vendor": "Other"}, {"architecture": "older", "device": "x"}, {"device": "x"}, {"threads": 7}, {}]
    found = []
    for age, (different, tile) in enumerate(zip(differences, (16, 32, 64, 64, 128), strict=True)):
        schedule = {"loop2.tile": tile, "loop2.threads": 0, "loop2.future": 1, "loop1.vectors": 3}
        time = own.time - age + 2 * ("threads" in different)
        database.add([Row(own._replace(hardware=own.hardware._replace(**different), schedule=schedule, time=time))])
        found.append(served(mix, *arguments))
    alone = {"threads": 0}
    assert found == [{}, {"tile": 32} | alone, {"tile": 64} | alone, {"tile": 64}, {"tile": 128} | alone]


def test_a_pinned_kernel_tunes_only_the_rest(fastest):
    fastest.update(vectors=-1, tile=32, order=1)
    a, b = random(90, 90), random(90, 90)
    best = hotloop.jit(mix).with_schedule({"loop2.order": 0}).tune(a, b, seconds=60)
    assert (best["loop2.order"], best["loop2.tile"], served(mix, a, b)) == (0, 32, {})
    assert hotloop.jit(mix).with_schedule({"loop2.order": 0}).explain(a, b).searched == best


def test_tuned_code_is_still_specialized_and_keeps_its_schedule(request, monkeypatch):
    def divide(x, k):
        return x // k

    monkeypatch.setattr(tunings, "THOROUGH", 1)
    best = hotloop.jit(divide).tune(x := random(5000, dtype="i4"), 7, seconds=60)
    jobs, kernel = request.getfixturevalue("eager"), hotloop.jit(divide)
    monkeypatch.setenv("HOTLOOP_AUTO_SPECIALIZE", "1")
    assert_same(heat(kernel, x, 7), x // 7, 0)
    assert (jobs, kernel.stats().specializations[-1].folded) == (["build_variant"], {"k": 7})
    assert kernel.explain(x, 7).searched == best
    with hotloop.profile() as profile:
        assert_same(kernel(x, 7), x // 7, 0)
    assert profile.regions[0].calls == 1 and is_rebuilt_exactly(kernel, x, 7) and is_rebuilt_exactly(kernel, x, 8)


def test_features_are_those_of_the_nest_however_it_is_written():
    def features(function, *arguments):
        return trials.Trial(hotloop.jit(function), arguments, {}).subject.nests[-1].features

    a, b = random(200, 300), random(300, 200)
    arrays, loops, larger = features(mix, a, b), features(blend, a, b), features(mix, a.repeat(4, 0), b.repeat(4, 1))
    assert (arrays["iterations"], arrays["crossing"], arrays["bytes"], arrays["inner_extent"]) == (
        60_000,
        1,
        1.44e6,
        300,
    )
    distances = [
        nests.distance(arrays, each) for each in (arrays, loops, larger, features(smooth, a), features(np.dot, a, b))
    ]
    assert distances == sorted(set(distances)) and distances[0] == 0
    later = {name: x for name, x in larger.items() if name != "threads"} | {"future": 9}
    assert nests.distance(arrays, later) == pytest.approx(distances[2], rel=0.05)
    assert nests.distance(arrays, {"depth": 2}) == np.inf


@pytest.mark.parametrize("function", [mix, np.dot, lambda a, b: smooth(a) + b.sum()])
def test_a_program_has_one_digest_on_a_vendors_processors(function):
    arguments = random(50, 50), random(50, 50)
    machines = MACHINES["avx2"], MACHINES["avx512"]
    assert len({compiler.translate(function, arguments, {}, machine=each).digest for each in machines}) == 1


@pytest.fixture
def lender(fastest):
    """`mix` is tuned, and its record also has what is not legal or not known."""
    fastest.update(vectors=-1, tile=32)
    hotloop.jit(mix).tune(random(300, 300), random(300, 300), seconds=60)
    [(tuning, *_)] = Database().rows()
    tuning.nests[0].changes.update(vectors=3, future=1)
    Database().add([Row(tuning._replace(time=tuning.time + 1), is_remote=True)])
    Database().remove([Database().rows()[0].tuning.identity])
    return random(250, 400), random(400, 250)


def test_a_new_nest_borrows_and_the_reports_show_the_distance(lender):
    kernel = hotloop.jit(blend)
    assert served(blend, *lender) == {}
    best = kernel.borrow(*lender, seconds=60)
    assert served(blend, *lender) == {"tile": 32}
    kernel = hotloop.jit(blend)
    with hotloop.profile() as profile:
        assert_same(kernel(*lender), hotloop.jit(blend).with_schedule({})(*lender), 0)
    [region], report = profile.regions, kernel.explain(*lender)
    assert report.searched == best
    assert 0 < region.distance == report.distances[region.file, region.line] < 1
    for text in (str(report), str(profile), profile._repr_html_()):
        assert f"test_tuning.py:{region.line} borrowed" in text and f"distance of {region.distance:.3g}" in text
    # Nothing in the database is like a product.
    assert hotloop.jit(np.dot).borrow(*lender, seconds=60) == hotloop.jit(np.dot).explain(*lender).schedule


def test_a_servers_record_serves_only_once_it_has_won_here(lender, fastest):
    arguments = random(300, 300), random(300, 300)
    fastest.clear()
    hotloop.jit(mix).borrow(*arguments, seconds=60)
    assert served(mix, *arguments) == {}
    fastest["tile"] = 32
    hotloop.jit(mix).borrow(*arguments, seconds=60)
    assert set(hotloop.jit(mix).explain(*arguments).distances.values()) == {0}


def test_a_hot_kernel_borrows_by_itself(lender, request, monkeypatch):
    request.getfixturevalue("eager")
    monkeypatch.setattr(finalists, "_MOST", 1)
    monkeypatch.setattr(finalists, "_SLOWEST_LOAN", 100)
    # A search that found nothing is repeated once there is something to borrow.
    with monkeypatch.context() as patch:
        patch.setenv("HOTLOOP_DATABASE", os.path.join(os.devnull, "x"))
        patch.setattr(finalists, "_MOST", 0)
        heat(hotloop.jit(blend), *lender)
        hotloop.settle()
    kernel = hotloop.jit(blend)
    expected = heat(kernel, *lender)
    hotloop.settle()
    with hotloop.profile() as profile:
        assert_same(kernel(*lender), expected, 0)
    assert kernel.explain(*lender).searched["loop2.tile"] == 32
    assert 0 < profile.regions[0].distance == max(kernel.explain(*lender).distances.values())


@pytest.mark.parametrize("resides", [False, True])
def test_tuning_on_a_device(gpu, fastest, resides):
    def scale(x):
        x *= 3

    fastest.update(vectors=-1, threads=64)
    x = hotloop.to_device(random(5000)) if resides else random(5000)
    assert hotloop.jit(scale).tune(x, seconds=60)["loop1001.threads"] == 64
    assert served(scale, x) == {"threads": 64}
    kernel = hotloop.jit(scale)
    kernel(x)
    assert_same(np.asarray(x), random(5000) * 3, 0)
    assert "tuned on this device" in str(kernel.explain(x))
    assert Database().rows()[0].tuning.hardware.backend == f"{gpu.driver.device.dialect} gpu"
    y = random(7000)
    assert hotloop.jit(double).borrow(y, seconds=60)["loop1001.threads"] == 64
    assert hotloop.jit(double, device="cpu").explain(y).searched is None


def test_a_ufunc_borrows_for_its_own_device(gpu):
    ufunc, x = hotloop.vectorize(double), random(5000)
    assert ufunc.borrow(x, seconds=0) == ufunc.tune(x, seconds=0) == ufunc.explain(x).schedule
    assert not ufunc._variants


def test_a_device_that_is_a_cpu_tunes_its_vectors_and_keeps_the_bits(fastest, monkeypatch):
    def row_sums(x):
        return np.exp(x).sum(axis=0)[::-1] + x[0]

    devices.use("opencl as a cpu", monkeypatch)
    fastest["vectors"], kernel, x = 4, hotloop.jit(row_sums), random(9, 5003)
    expected = kernel(x)
    assert 4 in kernel.tune(x, seconds=60).values()
    assert_same(kernel(x), expected, 0)


def test_a_damaged_database_stops_tuning_but_no_call():
    Database().path.write_text(text := "my notes\n" * 20)
    with pytest.warns(RuntimeWarning, match="goes on without its tuning database.*damaged"):
        assert_same(hotloop.jit(double)(x := random(5000)), x * 2 + 1, 0)
    with pytest.raises(hotloop.DatabaseError, match="damaged"):
        hotloop.jit(double).tune(x)
    assert Database().path.read_text() == text


def test_a_locked_database_holds_up_no_call_and_leaves_nothing_stale():
    hotloop.jit(double).tune(x := random(5000), seconds=60)
    hotloop.cache.clear()
    with closing(sqlite3.connect(Database().path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert_same(hotloop.jit(double)(x), x * 2 + 1, 0)
    assert served(double, x) == {"vectors": 1}


def test_with_nowhere_to_store_it_a_result_serves_this_process(monkeypatch):
    monkeypatch.setenv("HOTLOOP_DATABASE", os.path.join(os.devnull, "x"))
    with pytest.warns(RuntimeWarning, match="serves only this process: cannot write"):
        hotloop.jit(double).tune(x := random(5000), seconds=60)
    assert served(double, x) == {"vectors": 1}


def command(*words, status=0):
    result = CliRunner().invoke(app, list(map(str, words)), env={"COLUMNS": "200"})
    assert result.exit_code == status, result.output
    return result.output


def test_the_command_tunes_each_size_of_a_script_whose_calls_run_once(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", []), monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setenv("HOTLOOP_AUTO_SPECIALIZE", "0"), monkeypatch.setenv("HOTLOOP_AUTO_SCHEDULE", "0")
    (script := tmp_path / "model.py").write_text(
        "import hotloop, numpy as np, sys\n@hotloop.jit\ndef bump(x):\n    x += 1\n"
        "@hotloop.jit\ndef add(a, b):\n    return a + b\n"
        "for x in np.zeros(100), np.zeros(9000):\n    bump(x), bump(x), print(add(x.max(), 1), sys.argv[1])\n"
        "@hotloop.jit\ndef fails(x):\n    x += 1\n    x[10_000] = 0\n"
        "try:\n    fails(x)\nexcept IndexError:\n    print('then', x.max())\n"
    )
    output = " ".join(command("tune", "--seconds", 60, script, "--mine").split())
    assert "3.0 --mine 3.0 --mine" in output and "not tuned: it has no decisions" in output
    assert "then 3.0" in output and "not tuned: IndexError" in output
    assert "bump float64[9000] 1 2.00x the greedy schedule" in output
    assert [each["sizes"] for each in json.loads(command("db", "list", "--json"))] == [[9000], [100]]
    assert "No kernel of that name" in command("tune", "--kernel", "other", script, "x")


def test_the_command_does_not_start_on_results_that_it_could_not_store(tmp_path, monkeypatch):
    Database().add([])
    (script := tmp_path / "model.py").write_text("print('started')")
    connect = sqlite3.connect
    # Permissions do not stop root.
    monkeypatch.setattr(sqlite3, "connect", lambda x, **rest: connect(x.replace("=rwc", "=ro"), **rest))
    output = command("tune", script, status=2)
    assert "cannot write" in output and "started" not in output
    with pytest.warns(RuntimeWarning, match="only this process") as warned:
        hotloop.jit(double).tune(random(5000), seconds=60)
    assert warned[0].filename == __file__


def test_records_move_by_export_import_and_merge(tmp_path):
    first, second, file = (tmp_path / name for name in ("a.sqlite", "b.sqlite", "x.json"))
    Database(first).add([Row(RECORDS[0], "[bold]secret"), Row(RECORDS[1])])
    Database(second).add(map(Row, RECORDS[1:]))
    assert "There are no records" in command("db", "list")
    assert "Exported 2" in command("db", "export", file, "--database", first)
    assert "secret" not in file.read_text()
    (damaged := tmp_path / "y.json").write_text(file.read_text()[:-9])
    assert "y.json is damaged" in command("db", "import", file, damaged, status=2)
    assert "Added 2 records, of 2" in command("db", "import", file)
    assert "Added 1 record, of 4" in command("db", "merge", first, second)
    assert [each.tuning for each in Database().rows()] == RECORDS
    assert "[bold]secret" in command("db", "list")
    assert "`hotloop db merge` reads those" in command("db", "import", first, status=2)
    assert "`hotloop db import` reads those" in command("db", "merge", file, status=2)
    assert "not overwriting" in command("db", "export", second, status=2)
    assert "no records have the id" in command("db", "remove", RECORDS[0].identity[:8], "12345678", status=2)
    assert "Removed 1 record" in command("db", "remove", RECORDS[0].identity[:8])
    command("cache", "clear")
    assert [len(Database(each).rows()) for each in (None, first, second)] == [2, 2, 2]
