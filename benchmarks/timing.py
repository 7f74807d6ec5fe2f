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
    """Return the median seconds per call of each function in the dict `runs`."""
    samples = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            # Let the thread pool of the one before go to sleep.
            time.sleep(0.03)
            end = time.perf_counter() + seconds / rounds / len(runs)
            while True:
                start = time.perf_counter()
                run()
                samples[name].append(time.perf_counter() - start)
                if time.perf_counter() > end:
                    break
    return {name: statistics.median(each) for name, each in samples.items()}


def warm_up(run):
    """Call a kernel until it is hot, and wait for its variant and its search."""
    import hotloop

    end = time.perf_counter() + 0.7
    while time.perf_counter() < end:
        run()
    hotloop.settle()
