"""The cache class, its folder, and the text that keys are made from."""

import errno
import gc
import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import agree, forget_in_memory, random
from programs import arguments_of, source_of
from test_generated_programs import load

import hotloop
from hotloop.cache import ANY, Cache, disk
from hotloop.ir import ops, serialize
from hotloop.ir.expr import constant, make
from hotloop.ir.printer import format_program
from hotloop.ir.types import FLOAT32, FLOAT64
from hotloop.options import DEFAULTS
from hotloop.runtime import codes, variants
from hotloop.runtime.locks import compiling
from hotloop.runtime.traced import trace_call

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOTLOOP_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def on_disk():
    """A new one has nothing in memory, like that of another process."""
    return Cache("blobs", 10, codec=(bytes, bytes))


def test_least_recently_used_goes_first_and_accesses_are_counted():
    cache = Cache("words", 8, weigh=len)
    for word in ("one", "two"):
        cache.store((word,), word)
    assert cache.get(("one",)) == "one"
    cache.store(("three",), "three")
    assert [cache.get((word,)) for word in ("one", "two", "three")] == ["one", None, "three"]
    assert cache.stats() == hotloop.cache.stats()["words"] == (3, 4, 0, 2, 8)


def test_removing_by_key_by_part_of_a_key_and_all(folder):
    keys = [(device, kernel) for device in ("gpu0", "gpu1") for kernel in ("axpy", "dot", "gemm")]
    cache = on_disk()
    for key in keys:
        cache.store(key, b"x")

    def left():
        assert [cache.get(key) for key in keys] == [on_disk().get(key) for key in keys]
        return [" ".join(key) for key in keys if cache.get(key)]

    cache.remove(("gpu0", "axpy"))
    cache.remove_matching(ANY, "dot")
    assert left() == ["gpu0 gemm", "gpu1 axpy", "gpu1 gemm"]
    cache.remove_matching("gpu1")
    assert left() == ["gpu0 gemm"]
    cache.invalidate()
    assert left() == []


def test_threads_that_miss_together_build_once_and_other_keys_do_not_wait():
    cache, builds, other_done = Cache("slow", 4), [], threading.Event()

    def build(_):
        builds.append(1)
        assert other_done.wait(30)
        return "value"

    with ThreadPoolExecutor(8) as pool:
        answers = [pool.submit(cache.obtain, ("key",), build) for _ in range(8)]
        assert cache.obtain(("other",), lambda _: "quick") == ("quick", "built")
        other_done.set()
    assert sorted(each.result() for each in answers) == [("value", "built"), *[("value", "memory")] * 7]
    assert builds == [1]


def test_failed_build_is_not_remembered():
    cache = Cache("failing", 4)
    with pytest.raises(ZeroDivisionError):
        cache.obtain(("key",), lambda _: 1 / 0)
    assert cache.obtain(("key",), lambda _: 1) == (1, "built")


def test_updates_from_many_holders_are_all_kept(folder):
    on_disk().store(("log",), b"")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: on_disk().update(("log",), lambda old: old + bytes([k])), range(12)))
    assert sorted(on_disk().get(("log",))) == list(range(12))


def test_every_flipped_bit_and_every_cut_is_noticed(folder):
    on_disk().store(("key",), b"value")
    [path] = folder.glob("blobs/*.entry")
    whole = path.read_bytes()
    number = int.from_bytes(whole, "little")
    flipped = [(number ^ 1 << bit).to_bytes(len(whole), "little") for bit in range(8 * len(whole))]
    for damaged in [*flipped, *(whole[:size] for size in range(len(whole))), whole + b"\0"]:
        path.write_bytes(damaged)
        assert on_disk().get(("key",)) is None
    assert on_disk().obtain(("key",), lambda _: b"value") == (b"value", "built")
    assert path.read_bytes() == whole


def test_entry_under_another_keys_name_is_not_used(folder):
    for name in "ab":
        on_disk().store((name,), name.encode())
    first, second = folder.glob("blobs/*.entry")
    first.rename(second)
    assert [on_disk().get((name,)) for name in "ab"] == [None, None]


def test_folder_stays_under_its_limit_and_keeps_what_is_used(folder, monkeypatch):
    monkeypatch.setenv("HOTLOOP_CACHE_SIZE", "200K")
    for k in range(60):
        on_disk().store((str(k),), bytes(10_000))
        assert on_disk().get(("0",))
        assert sum(each.size for each in disk.entries()) <= 200 << 10
        # Coarse time stamps would tie.
        time.sleep(0.005)
        if k == 30:
            (folder / "hotloop.tally").unlink()
    kept = {each.key[0] for each in disk.entries()}
    assert {"0", *map(str, range(50, 60))} <= kept
    on_disk().store(("huge",), bytes(300_000))
    assert {each.key[0] for each in disk.entries()} == kept


def test_size_of_zero_turns_the_folder_off_and_a_bad_size_is_an_error(folder, monkeypatch):
    monkeypatch.setenv("HOTLOOP_CACHE_SIZE", "0")
    assert hotloop.jit(lambda x: x + 1)(1) == 2
    assert not folder.exists()
    monkeypatch.setenv("HOTLOOP_CACHE_SIZE", "plenty")
    with pytest.raises(ValueError, match="HOTLOOP_CACHE_SIZE must be a size"):
        hotloop.jit(lambda x: x + 2)(1)


def test_full_disk_leaves_no_litter(folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert hotloop.jit(lambda x: x + 1)(1) == 2
    assert not [*folder.glob("*/*.entry"), *folder.glob("*/*.partial")]


def test_folder_that_cannot_be_made_costs_only_the_caching(folder):
    folder.write_text("a file is in the way")
    assert hotloop.jit(lambda x: x + 1)(1) == 2
    hotloop.cache.clear()
    assert folder.read_text() == "a file is in the way"


@posix
def test_user_without_a_home_goes_without_a_folder(tmp_path, monkeypatch):
    for name in ("HOTLOOP_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert hotloop.jit(lambda x: x + 1)(1) == 2
    assert (disk.entries(), list(tmp_path.iterdir())) == ([], [])


def test_lock_that_is_never_released_is_not_waited_for_long(folder, monkeypatch):
    monkeypatch.setattr(disk, "LONGEST_WAIT", 0.1)
    with disk.locked("blobs", ("key",)), ThreadPoolExecutor(1) as pool:
        assert pool.submit(on_disk().obtain, ("key",), lambda _: b"value").result(30) == (b"value", "built")


@posix
def test_folder_is_private_and_an_entry_that_others_can_write_is_ignored(folder, monkeypatch):
    on_disk().store(("key",), b"value")
    [path] = folder.glob("blobs/*.entry")
    assert [each.stat().st_mode & 0o777 for each in (folder, path.parent, path)] == [0o700, 0o700, 0o600]
    for mode, expected in [(0o620, None), (0o602, None), (0o644, b"value")]:
        path.chmod(mode)
        assert on_disk().get(("key",)) == expected
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert on_disk().get(("key",)) is None


def test_shared_folder_is_read_and_never_changed(folder, tmp_path, monkeypatch):
    def snapshot():
        return {each: each.stat().st_mtime_ns for each in folder.rglob("*")}

    on_disk().store(("key",), b"value")
    before = snapshot()
    monkeypatch.setenv("HOTLOOP_SHARED_CACHE_DIR", str(folder))
    monkeypatch.setenv("HOTLOOP_CACHE_DIR", str(tmp_path / "own"))
    assert on_disk().obtain(("key",), lambda _: b"other") == (b"value", "disk")
    on_disk().update(("key",), lambda old: old + b"!")
    assert on_disk().get(("key",)) == b"value!"
    hotloop.cache.clear()
    assert (on_disk().get(("key",)), snapshot()) == (b"value", before)


def test_clear_spares_the_users_files(folder):
    on_disk().store(("key",), b"value")
    mine = [folder / "notes.entry", folder / "blobs" / "data.entry"]
    for each in mine:
        each.write_text("mine")
    hotloop.cache.clear()
    assert (disk.entries(), [each.read_text() for each in mine]) == ([], ["mine", "mine"])


@pytest.mark.parametrize("seed", range(10))
def test_program_survives_being_written_and_read(seed):
    arguments = arguments_of(seed)()
    traced = trace_call(load(source_of(seed), f"<program {seed}>"), arguments, {}, DEFAULTS)
    moved = trace_call(load("\n\n" + source_of(seed), f"<elsewhere {seed}>"), arguments_of(seed)(), {}, DEFAULTS)
    assert (moved.text, moved.table.descriptions) == (traced.text, traced.table.descriptions)
    with compiling():
        table = serialize.Table.of_stand_ins(traced.table.descriptions, traced.table.examples)
        copy = serialize.load(traced.text, table)
        assert serialize.dump(copy, table) == traced.text
        assert format_program(copy[0]).startswith("program program(")


def test_text_cannot_name_other_modules():
    with pytest.raises(ValueError, match="os:getcwd cannot be part of a program"):
        serialize.load('[[], {"r": ["os:getcwd"]}]', serialize.Table())


def test_folded_fma_is_rounded_once():
    with compiling():
        a = constant(1 + 2.0**-12, FLOAT32)
        assert make(ops.FMA, a, a, constant(2.0**-80, FLOAT32)).value == 1 + 2.0**-11 + 2.0**-23
        big = constant(1.5e308, FLOAT64)
        assert make(ops.FMA, big, big.like(2), -big).value == 1.5e308


def test_kernels_that_share_code_keep_their_own_objects_and_lines():
    def make_kernel(table, problem):
        def look_up(k):
            if k < 0:
                raise problem("negative")
            return table[k]

        return hotloop.jit(look_up)

    problems = [type(name, (Exception,), {}) for name in ("First", "Second")]
    kernels = [make_kernel(np.arange(5) * scale, problem) for scale, problem in zip((1, 10), problems, strict=True)]
    assert [(each(3), each.stats().compiles) for each in kernels] == [(3, 1), (30, 0)]
    for kernel, problem in zip(kernels, problems, strict=True):
        with pytest.raises(problem, match="negative"):
            kernel(-1)
    for shift in (0, 7):
        with pytest.raises(IndexError) as caught:
            hotloop.jit(load("\n" * shift + "def program(x):\n    return x[9]\n", f"<cell {shift}>"))(np.ones(2))
        assert f'"<cell {shift}>", line {shift + 2}' in caught.value.__notes__[0]


def test_recipe_keeps_apart_namespaces_that_were_one():
    text = "def program(x, other):\n    return other(x, None) if other else x * GAIN, GAIN\n"
    first, second = load(text, "<gain>"), load(text, "<gain>")
    first.__globals__["GAIN"], second.__globals__["GAIN"] = 2, 3
    results = [hotloop.jit(a)(10, b) for a, b in [(first, first), (first, second), (second, second)]]
    assert results == [((20, 2), 2), ((30, 3), 2), ((30, 3), 3)]


def test_one_program_has_a_code_for_each_set_of_assumptions(folder):
    def shifted(x, k):
        out = np.empty(len(x) // 2)
        for i in range(len(out)):
            out[i] = x[i + k]
        return out

    for compiles in (1, 0):
        for k in (1, -9):
            forget_in_memory(codes.kernels)
            kernel = hotloop.jit(shifted)
            agree(shifted, random(20), k, kernel=kernel)
            assert kernel.stats()[:3] == (1, compiles, 1 - compiles)
    assert [each.cache for each in disk.entries()].count("kernels") == 1


@pytest.mark.parametrize("dtype", [np.dtype("f8").newbyteorder("<"), np.dtype(">i2"), np.dtype("q"), np.dtype("?")])
def test_dtypes_that_compare_equal_are_guarded_as_they_are(dtype):
    agree(lambda x: (x[0], x.copy(), x.dtype), np.ones(3, dtype))


def test_evicted_code_is_freed_but_not_under_a_running_call(monkeypatch):
    def wait_for(flag, label):
        turns = 0
        while flag[flag[1]] == 0 and turns < 10**11:
            flag[turns % 2 + 2] += 1
            turns += 1
        return flag[1] + len(label)

    monkeypatch.setattr(variants, "MOST_VARIANTS", 1)
    kernel, flag = hotloop.jit(wait_for), np.zeros(4, int)
    kernel.precompile(flag, "a")
    library = weakref.ref(kernel._variants[0].library)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(kernel, flag, "a")
        while not flag[2]:
            time.sleep(0.001)
        kernel(np.array([1, 0, 0, 0]), "bb")
        codes.libraries.invalidate()
        gc.collect()
        was_kept, flag[0] = library() is not None, 1
    assert (was_kept, running.result(), library(), kernel.stats().calls) == (True, 1, None, 2)


def test_dropped_kernel_frees_its_function_and_what_that_captured():
    table = np.arange(9)
    kernel = hotloop.jit(lambda keys, m, table=table: keys % m + table[0])
    kernel(np.arange(5), 3)
    references = [weakref.ref(each) for each in (kernel, table, kernel.__wrapped__)]
    del kernel, table
    gc.collect()
    assert [each() for each in references] == [None] * 3


def test_precompile_runs_nothing_and_stats_count_each_call_once():
    def bump(x, k):
        for i in range(len(k)):
            x[i] = x[k[i] + 5] + 1

    def gather(x, k):
        return x[k]

    kernel, x = hotloop.jit(bump), np.zeros(9)
    for _ in range(2):
        kernel.precompile(x, np.arange(3))
    assert (x.any(), kernel.stats()) == (False, (0, 1, 0, (("(float64[:], int64[:])", {}, 0),)))
    kernel(x, np.arange(3))
    assert (x.sum(), kernel.stats()[:2]) == (3, (1, 1))
    kernel = hotloop.jit(gather)
    # A negative index sends the call on to more cautious code.
    assert [kernel(np.arange(9), np.full(20, k))[0] for k in (1, -1)] == [1, 8]
    assert (kernel.stats().calls, [each.launches for each in kernel.stats().specializations]) == (2, [2, 1])
