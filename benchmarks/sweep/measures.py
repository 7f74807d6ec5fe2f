"""Timing two functions in turn, and the memory that one needs. Both read Linux's /proc."""

import multiprocessing
import re
import statistics
import time
import timeit
from pathlib import Path

_TURN, _ROUNDS, _LONG = 0.0003, 3, 0.004


def _let_threads_rest():
    """Threads spin for a while after their work, and would take a core from the other side."""
    end = time.monotonic() + 0.02
    while time.monotonic() < end and sum(") R" in x.read_text() for x in Path("/proc/self/task").glob("*/stat")) > 1:
        time.sleep(0.0002)


def best_times(functions, arguments, clock):
    """Return the least seconds for a call of each. They take turns, so that a slow spell hits both."""
    names = {f"x{k}": each for k, each in enumerate(arguments)}
    timers = [timeit.Timer(f"f({', '.join(names)})", timer=clock, globals={"f": f, **names}) for f in functions]
    best = [float("inf")] * len(functions)
    for round in range(_ROUNDS):
        for k, timer in enumerate(timers):
            best[k] = min(best[k], timer.timeit(1))
            if best[k] < _LONG:
                count = max(int(_TURN / max(best[k], 2e-7)), 1)
                best[k] = min(best[k], min(timer.repeat(1 + (count > 1), count)) / count)
            if best[k] > 2e-6:
                _let_threads_rest()
        if round and max(best) > _LONG:
            break
    return best


def growth(function, small, large, rounds):
    """Return the median over turns of how many times as long the second arguments take, and their least seconds.

    The speed of shared memory swings within minutes. A turn starts with calls that leave buffers to be reused.
    """

    def least(arguments, count):
        return min(timeit.repeat(lambda: function(*arguments), number=1, repeat=count))

    turns = [(least(small, 2 * rounds), least(large, rounds + 1)) for _ in range(rounds)]
    return statistics.median(b / a for a, b in turns), min(b for _, b in turns)


def _status(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_bytes(function, arguments):
    """Return how far one call raises the resident memory. It runs in a child, which has no buffers to reuse."""

    def child():
        Path("/proc/self/clear_refs").write_text("5")
        before = _status("VmRSS")
        function(*arguments)
        answers.put(_status("VmHWM") - before)

    context = multiprocessing.get_context("fork")
    answers, process = context.SimpleQueue(), context.Process(target=child)
    process.start()
    process.join()
    assert not process.exitcode, "the child has failed"
    return answers.get()
