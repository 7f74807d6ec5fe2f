"""What the search costs and what it gains.

python benchmarks/scheduling.py memo [--stages 32]      # a long pipeline, with and without the memo caches
python benchmarks/scheduling.py race WORKLOAD.py ...    # the greedy schedule beside the searched one

A workload is a file with `kernel` and `inputs(size, generator)`.
"""

import argparse
import os
import random
import runpy
import sys
import time
from pathlib import Path

import numpy as np
from timing import medians

import hotloop
from hotloop.backends.llvm.target import host_machine
from hotloop.options import DEFAULTS
from hotloop.runtime import compiler
from hotloop.runtime.traced import trace_call
from hotloop.runtime.watcher import HOT_SECONDS
from hotloop.schedule.beam import Search
from hotloop.schedule.memo import Memo

sys.path.append(str(Path(__file__).resolve().parents[1] / "tools"))
from random_pipelines import Pipeline, pipelines, random_filter


def memo(stages, settings):
    generator = random.Random(0)
    source = pipelines.source_from(["x = a", *(random_filter(generator) for _ in range(stages)), "return x"])
    pipeline = Pipeline(source, "f4", [((2000, 3000),) * 2], 0)
    traced, schedules = trace_call(pipeline.function(), pipeline.arguments(0), {}, DEFAULTS), []
    for setting in settings:
        caches = {name: Memo(enabled=setting in (name, "both")) for name in ("tilings", "features")}
        with compiler.frozen_program(traced, host_machine()) as program:
            start = time.process_time()
            search = Search(program, host_machine(), 2, **caches)
            best = search.run()
            seconds = time.process_time() - start
        schedules.append(best.schedule)
        counts = "; ".join(f"{name} {each.hits} hits, {each.misses} misses" for name, each in caches.items())
        print(f"{setting:9}{seconds:6.2f} s, {len(search.states)} states; {counts}", flush=True)
    gain = search.greedy.seconds / best.seconds
    print(f"{len(best.decisions)} decisions, {search.greedy.size} statements, predicted gain {gain:.2f}x")
    assert all(each == schedules[0] for each in schedules)


def heated(function, arguments, searches):
    """Return a kernel that has been hot, with or without the search."""
    os.environ["HOTLOOP_AUTO_SCHEDULE"] = str(int(searches))
    kernel = hotloop.jit(function)
    kernel(*arguments)
    end, calls = time.perf_counter() + 2 * HOT_SECONDS, 0
    while time.perf_counter() < end or calls < 3:
        kernel(*arguments)
        calls += 1
    return kernel


def race(path, size):
    """The first call's code is timed too. A hot kernel may be specialized, with or without the search."""
    workload = runpy.run_path(str(path))
    function, arguments = workload["kernel"], workload["inputs"](size, np.random.default_rng(0))
    kernels = {"first": hotloop.jit(function).with_schedule({})}
    for name in ("greedy", "searched"):
        kernels[name] = heated(function, arguments, name == "searched")
        hotloop.settle()
    results = [each(*arguments) for each in kernels.values()]
    assert all(np.array_equal(each, results[0]) for each in results)
    del results
    times = medians({name: lambda kernel=kernel: kernel(*arguments) for name, kernel in kernels.items()}, 1.0)
    figures = "".join(f"{name} {1e3 * each:9.4f} ms   " for name, each in times.items())
    ratios = " ".join(f"{times[name] / times['searched']:.2f}x" for name in ("first", "greedy"))
    print(f"{path.stem:22}{size:7}{figures}{ratios}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["memo", "race"])
    parser.add_argument("workloads", nargs="*", type=Path)
    parser.add_argument("--stages", type=int, default=32)
    parser.add_argument("--caches", nargs="+", default=["both", "tilings", "features", "neither"])
    parser.add_argument("--size", nargs="+", default=["small", "large"])
    options = parser.parse_args()
    if options.what == "memo":
        memo(options.stages, options.caches)
    for path in options.workloads:
        for size in options.size:
            race(path, size)
