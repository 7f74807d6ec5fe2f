"""Threads, forks, interrupts, cache eviction and background compiles, all at once in one process, on Linux.

Every result is compared with plain Python's. A second process watches for crashes, hangs and growth of memory. It
counts only the time in which it runs itself, so the two may be suspended together. SIGTERM ends it early.
"""

import argparse
import collections
import ctypes
import faulthandler
import gc
import itertools
import json
import linecache
import os
import random
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np
import oracle
import pipelines
import programs
from test_generated_programs import load, summary

import hotloop
from hotloop.runtime import buffers, layouts, native

ACTIVITIES = ["hot 0", "hot 1", "fresh", "forks", "interrupts", "housekeeping"]
# The last quarter of the run may use this much more than the second. The first fills the pools and the caches.
ALLOWED_GROWTH = {"resident MB": 1.05, "live MB": 1.05, "objects": 1.05, "mappings": 1.1, "files": 1.5, "threads": 1.5}
LARGEST_RESULT = 1 << 20


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def tell(kind, value=1):
    os.write(1, json.dumps([kind, value]).encode() + b"\n")


def live_megabytes():
    """Return what glibc has handed out, less the buffers that wait for reuse. Resident memory also has the gaps."""
    measure = ctypes.CDLL(None).mallinfo2
    measure.restype = type("Words", (ctypes.Structure,), {"_fields_": [("words", ctypes.c_size_t * 10)]})
    pool, words = native.runtime().library["buffer_pool"], measure().words
    places = range(buffers.Pool.BYTES, buffers.POOL_WORDS, buffers._WORDS_OF_EACH)
    return (words[4] + words[7] - sum(layouts.word_at(pool + 8 * each) for each in places)) / 1e6


class Case:
    """A generated program and its kernel. All arithmetic is on whole numbers, so results must match exactly."""

    def __init__(self, source):
        self.source, self.name = source, f"<soak {id(self)}>"
        self.function = load(source, self.name)
        self.kernel = hotloop.jit(self.function)

    def __del__(self):
        linecache.cache.pop(self.name, None)


class Fresh(Case):
    """Small arguments, with aliases, objects and errors."""

    def __init__(self, seed):
        super().__init__(programs.source_of(seed))
        self.seed, self.make = seed, programs.arguments_of(seed)

    def check(self):
        (*got, ours), (*want, theirs) = (summary(each, self.make) for each in (self.kernel, self.function))
        assert got == want, f"program {self.seed}"
        try:
            oracle.assert_same(ours, theirs, 0)
        except AssertionError as error:
            raise AssertionError(f"program {self.seed}") from error


class Hot(Case):
    """Large enough for the pool's threads, and called often enough to be specialized and searched."""

    def __init__(self, seeds):
        self.arguments, self.expected = [oracle.random(301, 269, dtype="i4", seed=k) for k in (0, 1)], None
        # Some of the programs only raise an error. A large result is held here, and so would look like growth.
        while self.expected is None or sum(each.nbytes for each in as_tuple(self.expected[0])) > LARGEST_RESULT:
            self.seed = next(seeds)
            super().__init__(pipelines.source_of(self.seed))
            self.expected, _ = oracle.outcome(self.run, [self.function], {})

    def run(self, function):
        arguments = [each.copy() for each in self.arguments]
        return function(*arguments, 7), arguments

    def check(self, calls=1):
        for _ in range(calls):
            result, arguments = self.run(self.kernel)
            found, wanted = as_tuple(result), as_tuple(self.expected[0])
            pairs = zip([*found, *arguments], [*wanted, *self.expected[1]], strict=True)
            assert all(np.array_equal(*pair) for pair in pairs), f"pipeline {self.seed}"


@hotloop.jit
def orbit(x, steps):
    for _ in range(steps):
        x = (x * x + np.roll(x, 1)) % 1009
    return x


@hotloop.jit
def filled(size, value):
    return np.full(size, value, np.uint8)


def exposed(action):
    action()


def interrupt(number, frame):
    """Strike anywhere inside `exposed`, and nowhere else."""
    if any(each.f_code is exposed.__code__ for each, _ in traceback.walk_stack(frame)):
        raise KeyboardInterrupt


class Soak:
    def __init__(self, seed):
        self.seeds, self.chooser = itertools.count((seed << 32) + 100), random.Random(seed)
        self.shared = [Hot(self.seeds) for _ in range(3)]

    def hot(self):
        self.chooser.choice(self.shared).check(40)
        tell("checked calls", 40)

    def fresh(self):
        # Some are met again, when their code may be in memory, on disk, or evicted.
        Fresh(next(self.seeds) - self.chooser.choice([0, 0, 3, 40])).check()
        tell("new kernels")
        tell("live MB", live_megabytes())
        tell("objects", sys.getallocatedblocks())

    def forks(self):
        seed = next(self.seeds)
        if (child := os.fork()) == 0:
            try:
                self.shared[seed % 3].check(5)
                Fresh(seed).check()
                hotloop.settle()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        tell("child", child)
        assert (status := os.waitpid(child, 0)[1]) == 0, f"a forked child ended with the status {status}"
        tell("child", None)

    def interrupts(self):
        case, x = Fresh(next(self.seeds)), np.arange(self.chooser.choice([50, 200_000]))
        for kind, action in (("compile", lambda: case.kernel(*case.make())), ("kernel", lambda: orbit(x, 10**15))):
            # It repeats, as Python drops an exception that is raised in a finalizer.
            signal.setitimer(signal.ITIMER_REAL, self.chooser.uniform(0.001, 0.2), 1)
            try:
                oracle.outcome(exposed, [action], {})
            except KeyboardInterrupt:
                tell(f"interrupts of a {kind}")
            signal.setitimer(signal.ITIMER_REAL, 0)
        case.check()
        assert np.array_equal(orbit(x, 3), orbit.__wrapped__(x, 3))

    def housekeeping(self):
        place = self.chooser.randrange(len(self.shared))
        old = self.shared[place]
        if old.kernel.stats().calls > 1500:
            hotloop.settle()
            old.check()
            tell("background variants", sum(bool(each.folded) for each in old.kernel.stats().specializations))
            tell("searched schedules", int(old.kernel.explain(*old.arguments, 7).searched is not None))
            self.shared[place] = Hot(self.seeds)
        if self.chooser.random() < 0.03:
            hotloop.cache.clear()
            tell("clears of the cache")
        if self.chooser.random() < 0.03:
            for value in range(4):
                assert (filled(buffers.POOL_BYTES + 1, value)[::4096] == value).all()
                tell("results past the pool's cap")
        hotloop.set_threads(self.chooser.randint(2, 4))
        time.sleep(1)

    def repeat(self, name, stop, rest):
        while not stop.is_set():
            start = time.monotonic()
            try:
                getattr(self, name.split()[0])()
            except Exception:
                tell("fault", f"in {name}: {traceback.format_exc()}")
            tell(name)
            stop.wait(min(rest * (time.monotonic() - start), 20))


def work(options):
    warnings.simplefilter("ignore")
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    soak, stop = Soak(options.seed), threading.Event()
    threading.Thread(target=lambda: (os.read(0, 1), stop.set())).start()
    threads = [threading.Thread(target=soak.repeat, args=(name, stop, options.rest)) for name in ACTIVITIES]
    del threads[ACTIVITIES.index("interrupts")]
    for each in threads:
        each.start()
    soak.repeat("interrupts", stop, options.rest)
    for each in threads:
        each.join()
    hotloop.settle()
    assert gc.isenabled(), "the garbage collector was left off"


def usage_of(pid):
    process = Path(f"/proc/{pid}")
    return {
        "resident MB": int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6,
        "mappings": len((process / "maps").read_bytes().splitlines()),
        "files": len(os.listdir(process / "fd")),
        "threads": len(os.listdir(process / "task")),
    }


def watch(worker, options):
    """Return the counts of what was done, the samples of what was in use, the faults, and the seconds that it ran."""
    counts, samples, faults, unread = collections.Counter(), [], [], b""
    latest = {"child": None, "live MB": 0, "objects": 0}
    ran, before, last_seen = 0.0, time.monotonic(), dict.fromkeys(ACTIVITIES, 0.0)
    while worker.poll() is None:
        if select.select([worker.stdout], [], [], 0.2)[0]:
            *lines, unread = (unread + worker.stdout.read(1 << 16)).split(b"\n")
            for kind, value in map(json.loads, lines):
                if kind == "fault":
                    faults.append(value)
                    print(value, flush=True)
                elif kind in latest:
                    latest[kind] = value
                else:
                    counts[kind] += value
                    last_seen[kind] = ran
        ran, before = ran + min((now := time.monotonic()) - before, 0.5), now
        if ran > options.minutes * 60:
            worker.stdin.close()
        elif ran > len(samples):
            samples.append(usage_of(worker.pid) | {name: latest[name] for name in latest if name != "child"})
            if len(samples) % 300 == 0:
                print(f"{ran / 60:.0f} min: {samples[-1]}, {len(faults)} faults", flush=True)
        if stuck := [name for name in ACTIVITIES if ran - last_seen[name] > options.patience]:
            faults.append(f"no progress in {', '.join(stuck)} for {options.patience:g} s")
            for pid in filter(None, (latest["child"], worker.pid)):
                os.kill(pid, signal.SIGUSR1)
                time.sleep(2)
                os.kill(pid, signal.SIGKILL)
            worker.wait()
    return counts, samples, faults + [f"it ended with the status {worker.returncode}"] * bool(worker.returncode), ran


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--patience", type=float, default=300, help="the seconds without progress that are a hang")
    parser.add_argument("--rest", type=float, default=0, help="each activity rests this many times as long as it works")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(options)
    signal.signal(signal.SIGTERM, lambda *_: setattr(options, "minutes", 0))
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "HOTLOOP_CACHE_DIR": folder, "HOTLOOP_CACHE_SIZE": "400K"}
        command, pipe = [sys.executable, *sys.argv, "--worker"], subprocess.PIPE
        with subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, env=environment) as worker:
            counts, samples, faults, ran = watch(worker, options)
    print(f"ran for {ran / 60:.1f} of {(time.monotonic() - start) / 60:.1f} minutes, with {len(faults)} faults")
    print(f"CPU time: {sum(os.times()[2:4]) / 60:.1f} minutes")
    print(*(f"{count:10,} {kind}" for kind, count in sorted(counts.items())), sep="\n")
    quarter = len(samples) // 4
    for name in samples[0] if quarter else ():
        medians = [statistics.median(each[name] for each in samples[k * quarter :][:quarter]) for k in range(4)]
        print(f"{name} by quarter: {', '.join(f'{each:.1f}' for each in medians)}")
        faults += [f"{name} grew"] * (name in ALLOWED_GROWTH and medians[3] > ALLOWED_GROWTH[name] * medians[1])
    sys.exit("\n".join(each.splitlines()[-1] for each in faults) or None)


if __name__ == "__main__":
    main()
