"""This machine's limits, measured once with hotloop's own kernels and then kept in the cache."""

import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from hotloop.backends.llvm.target import host_machine
from hotloop.cache import Cache, keys
from hotloop.profiling.running import local
from hotloop.runtime import background
from hotloop.runtime.kernel import jit, set_threads
from hotloop.runtime.native import thread_count
from hotloop.schedule.footprints import cache_sizes

_SECONDS, _ROUNDS, _RUNS = 0.002, 6, 3
_LEAST_MEMORY, _MOST_MEMORY = 128 << 20, 1 << 30
_CHAINS = 6
# It does more work for a larger number, and returns how much.
Run = Callable[[int], float]
# By the device, and a digest of what it is.
rooflines = Cache[bytes]("rooflines", 16, codec=(bytes, bytes))


class Roofline(NamedTuple):
    """`operations` in a second by precision, and `bandwidths` in bytes by level. `capacities` are the caches'."""

    name: str
    operations: dict[str, float]
    bandwidths: dict[str, float]
    capacities: dict[str, float]

    def level_for(self, footprint: float) -> str:
        return next((level for level, size in self.capacities.items() if footprint <= size), "memory")


def _multiply_and_add(x: Any, factor: Any, term: Any, steps: int) -> None:
    for i in range(x.size):
        a = x[i]
        b, c, d, e, f = a + 1, a + 2, a + 3, a + 4, a + 5
        for _ in range(steps):
            a, b, c = a * factor + term, b * factor + term, c * factor + term
            d, e, f = d * factor + term, e * factor + term, f * factor + term
        x[i] = a + b + c + d + e + f


def _read_rows(rows: Any, out: Any) -> None:
    for i in range(rows.shape[0]):
        bits = np.uint64(0)
        for j in range(rows.shape[1]):
            bits ^= rows[i, j]
        out[i] = bits


def _negated(x: Any) -> Any:
    return -x


def _best_rates(runs: dict[str, Run]) -> dict[str, float]:
    """They take turns, so that a busy spell of the machine spoils none for good."""

    def timed(name: str) -> tuple[float, float]:
        start = time.perf_counter()
        work = runs[name](numbers[name])
        return work, time.perf_counter() - start

    numbers, rates = dict.fromkeys(runs, 64), dict.fromkeys(runs, 0.0)
    for name in runs:
        while min(timed(name)[1], timed(name)[1]) < _SECONDS and numbers[name] < 1 << 20:
            numbers[name] *= 2
    for name in list(runs) * _ROUNDS:
        rates[name] = max(rates[name], *(work / seconds for work, seconds in map(timed, [name] * _RUNS)))
    return rates


def _arithmetic(device: str, x: Any, wait: Callable[[], None]) -> Run:
    kernel = jit(_multiply_and_add, device=device)

    def run(steps: int) -> float:
        kernel(x, x.dtype.type(0.5), x.dtype.type(0.25), steps)
        wait()
        return float(2 * _CHAINS * steps * x.size)

    return run


def _roofline(name: str, peaks: dict[str, Run], levels: dict[str, Run], capacities: dict[str, float]) -> Roofline:
    """A narrower type or a nearer cache is never slower, whatever a measurement has met."""
    rates = _best_rates(peaks | levels)
    falling = ({x: max(rates[y] for y in list(runs)[k:]) for k, x in enumerate(runs)} for runs in (peaks, levels))
    return Roofline(name, next(falling), next(falling), capacities)


def _measure_cpu(threads: int) -> Roofline:
    machine, read = host_machine(), jit(_read_rows, device="cpu")
    first, second, third = map(int, cache_sizes(machine))
    large = np.ones(min(max(4 * third, _LEAST_MEMORY), _MOST_MEMORY) // 8, np.uint64)
    large = large[-large.ctypes.data % 64 // 8 :]

    def bandwidth(size: int, step: int, rows: int = 0) -> Run:
        """Each row has `size` bytes, and starts `step` after the one before."""

        def run(number: int) -> float:
            view = as_strided(large, (rows or min(number * threads, 1 << 16), size // 8), (step, 8))
            read(view, np.empty(len(view), np.uint64))
            return view.nbytes

        return run

    row = 1 << 18
    bandwidths = {
        "L1": bandwidth(first // 2, 64),
        "L2": bandwidth(second // 2, 64),
        "L3": bandwidth(min(4 * second, third // 2), 64, 32 * threads),
        "memory": bandwidth(row, row, large.nbytes // row),
    }
    arrays = (np.ones(8192 * threads, each) for each in ("float32", "float64"))
    peaks = {each.dtype.name: _arithmetic("cpu", each, lambda: None) for each in arrays}
    name = f"{machine.cpu}, {threads} thread{'s' * (threads > 1)}"
    return _roofline(name, peaks, bandwidths, {"L1": first, "L2": second * threads, "L3": third})


def measure_apart(threads: int) -> bytes:
    """A subprocess's job. Here, another number of threads would change the sums of kernels that are running."""
    set_threads(threads)
    return json.dumps(_measure_cpu(threads)).encode()


def _measure_device(context: Any) -> Roofline:
    from hotloop.runtime.gpu.arrays import to_device

    device, name, negated = context.driver.device, context.name, jit(_negated, device=context.name)
    items = device.units * (8192 if device.style == "gpu" else 2048)
    dtypes = [np.float32, *[np.float64] * device.has_doubles]
    peaks = {x.__name__: _arithmetic(name, to_device(np.ones(items, x), name), context.finish) for x in dtypes}
    size = min(_MOST_MEMORY // 2 if device.units > 16 else _LEAST_MEMORY, context.driver.memory_bytes // 8)
    large = to_device(np.ones(size // 4, np.float32), name)

    def run(_: int) -> float:
        negated(large)
        context.finish()
        return 2.0 * size

    return _roofline(device.name, peaks, {"memory": run}, {})


def roofline_of(device: str, threads: int) -> Roofline:
    """The CPU's is for so many `threads`."""
    if device == "cpu":
        identity: Any = host_machine(), cache_sizes(host_machine()).tolist(), threads
    else:
        from hotloop.runtime.gpu.contexts import open_contexts

        context = open_contexts(device)[0]
        identity = context.driver.identity

    def measure(_: bytes | None) -> bytes:
        if device == "cpu" and threads != thread_count():
            return background.run(f"{__name__}:measure_apart", threads)
        local.is_paused = True
        try:
            return json.dumps(_measure_cpu(threads) if device == "cpu" else _measure_device(context)).encode()
        finally:
            local.is_paused = False

    data, _ = rooflines.obtain((device.partition(":")[0], keys.checksum(repr(identity).encode())), measure)
    return Roofline(*json.loads(data))
