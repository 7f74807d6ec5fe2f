"""Timing on a noisy machine: contestants take turns, so that a slow spell hits them all."""

import os
import statistics
import tempfile
import time

# Every run starts on an empty cache, so that none is served by what an earlier one compiled or specialized.
CACHE = tempfile.TemporaryDirectory()
os.environ["HOTLOOP_CACHE_DIR"] = CACHE.name
os.environ["HOTLOOP_DATABASE"] = os.path.join(CACHE.name, "tuning.sqlite")
os.environ.pop("HOTLOOP_SERVER", None)


def medians(runs, seconds=1.0, rounds=5):
    """Return the median seconds per call of each function in the dict `runs`.

    The machine's speed drifts by more than many contestants differ, so each round is scaled to the usual one first.
    """
    table = [{name: _turn(run, seconds / rounds / len(runs)) for name, run in runs.items()} for _ in range(rounds)]
    paces = [statistics.geometric_mean(row.values()) for row in table]
    scales = [statistics.median(paces) / each for each in paces]
    return {name: statistics.median(row[name] * x for row, x in zip(table, scales, strict=True)) for name in runs}


def _turn(run, seconds):
    # Let the thread pool of the one before go to sleep.
    time.sleep(0.03)
    samples, end = [], time.perf_counter() + seconds
    while not samples or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def warm_up(run):
    """Call a kernel until it is hot, and wait for its variant and its search."""
    import hotloop

    # The time to compile makes no kernel hot, and a variant is searched only once it is hot itself.
    run()
    for _ in range(2):
        end = time.perf_counter() + 0.5
        while time.perf_counter() < end:
            run()
        hotloop.settle()
