"""Heaps, dicts, sets and queues that a kernel makes, against Numba and plain Python.

    python benchmarks/containers.py [name ...]

Each time is the best of several calls. Numba has no `deque` or `bisect`, so it gets the loops that its users write.
"""

import bisect
import heapq
import os
import sys
import time
from collections import deque

import numba
import numpy as np

os.environ["HOTLOOP_CACHE_SIZE"] = "0"

import hotloop


def top_hundred(x):
    heap = [x[i] for i in range(100)]
    heapq.heapify(heap)
    for i in range(100, len(x)):
        if x[i] > heap[0]:
            heapq.heapreplace(heap, x[i])
    return np.array(heap)


def heap_sort(x):
    heap = [x[0]]
    for i in range(1, len(x)):
        heapq.heappush(heap, x[i])
    out = np.empty(len(x))
    for i in range(len(x)):
        out[i] = heapq.heappop(heap)
    return out


def dijkstra(targets, weights):
    distances = np.full(len(targets), np.inf)
    distances[0] = 0.0
    heap = [(0.0, 0)]
    while heap:
        distance, node = heapq.heappop(heap)
        if distance > distances[node]:
            continue
        for k in range(targets.shape[1]):
            other, further = targets[node, k], distance + weights[node, k]
            if further < distances[other]:
                distances[other] = further
                heapq.heappush(heap, (further, other))
    return distances


def rising_run(x):
    tails = [x[0]]
    for value in x:
        place = bisect.bisect_left(tails, value)
        if place == len(tails):
            tails.append(value)
        else:
            tails[place] = value
    return len(tails)


def rising_run_for_numba(x):
    tails = [x[0]]
    for value in x:
        place, high = 0, len(tails)
        while place < high:
            middle = (place + high) >> 1
            if tails[middle] < value:
                place = middle + 1
            else:
                high = middle
        if place == len(tails):
            tails.append(value)
        else:
            tails[place] = value
    return len(tails)


def count_keys(keys):
    counts = {}
    for key in keys:
        if key in counts:
            counts[key] += 1
        else:
            counts[key] = 1
    most = 0
    for count in counts.values():
        most = max(most, count)
    return len(counts), most


def count_and_return(keys):
    counts = {}
    for key in keys:
        if key in counts:
            counts[key] += 1
        else:
            counts[key] = 1
    return counts


def sum_by_pair(keys, x):
    totals = {(keys[0], keys[0]): 0.0}
    for i in range(1, len(keys)):
        pair = keys[i - 1] % 300, keys[i] % 300
        totals[pair] = totals.get(pair, 0.0) + x[i]
    return len(totals)


def repeats(keys):
    seen, count = set(), 0
    for key in keys:
        if key in seen:
            count += 1
        else:
            seen.add(key)
    return count


def breadth_first(targets):
    depths = np.full(len(targets), -1)
    depths[0] = 0
    queue = deque([0])
    while queue:
        node = queue.popleft()
        for other in targets[node]:
            if depths[other] < 0:
                depths[other] = depths[node] + 1
                queue.append(other)
    return depths


def breadth_first_for_numba(targets):
    depths = np.full(len(targets), -1)
    depths[0] = 0
    queue, head = [0], 0
    while head < len(queue):
        node = queue[head]
        head += 1
        for other in targets[node]:
            if depths[other] < 0:
                depths[other] = depths[node] + 1
                queue.append(other)
    return depths


def races(n):
    generator = np.random.default_rng(n)
    x, small = generator.random(n), generator.integers(0, n // 10, n)
    keys = generator.integers(0, 2**62, n // 10)[small]
    targets, weights = generator.integers(0, n // 4, (n // 4, 4)), generator.random((n // 4, 4))
    return {
        "top_hundred": (top_hundred, x),
        "heap_sort": (heap_sort, x),
        "dijkstra": (dijkstra, targets, weights),
        "rising_run": (rising_run, x),
        "count_keys": (count_keys, keys),
        "count_and_return": (count_and_return, keys),
        "sum_by_pair": (sum_by_pair, keys, x),
        "repeats": (repeats, keys),
        # Numba's hash of an integer is the integer, so these two never collide there.
        "repeats_small": (repeats, small),
        "repeats_strided": (repeats, small * 7919),
        "breadth_first": (breadth_first, targets),
    }


def best(function, arguments, seconds):
    times, end = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    sizes = {n: races(n) for n in (1000, 300_000)}
    print(f"{'':18}{'items':>8}{'ms':>9}{'x Numba':>9}{'x Python':>9}{'compile s':>11}{'Numba s':>9}")
    for name, (function, *first) in sizes[1000].items():
        if sys.argv[1:] and name not in sys.argv[1:]:
            continue
        ours, theirs = hotloop.jit(function), numba.njit(globals().get(f"{name}_for_numba", function))
        firsts = [best(each, first, 0) for each in (ours, theirs)]
        for n, arguments in ((n, each[name][1:]) for n, each in sizes.items()):
            np.testing.assert_equal(ours(*arguments), function(*arguments))
            hotloop.settle()
            own, peer, plain = (best(each, arguments, 0.1) for each in (ours, theirs, function))
            print(f"{name:18}{n:8}{own * 1e3:9.3f}{peer / own:9.2f}{plain / own:9.1f}{firsts[0]:11.2f}{firsts[1]:9.2f}")


if __name__ == "__main__":
    main()
