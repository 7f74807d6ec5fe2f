"""Heaps, dicts, sets and deques that a kernel keeps in arrays, and the real objects that it falls back on."""

import bisect
import heapq
import os
import re
import runpy
from collections import Counter, defaultdict, deque

import numpy as np
import operations
import pytest
from oracle import agree, assert_same, random

import hotloop

X = random(3000)
KEYS = np.random.default_rng(0).integers(-400, 400, 3000)
SEEDS = range(*map(int, os.environ.get("OPERATIONS", "0:6").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_operations(seed, tmp_path):
    (path := tmp_path / "generated.py").write_text(source := operations.program(seed))
    print(source)
    function, generator = runpy.run_path(str(path))["run"], np.random.default_rng(seed)
    kernel = hotloop.jit(function)
    for count, largest in ((89, 60), (89, 4), (300, 100)):
        arguments = *generator.integers(-largest, largest, (2, count)), generator.standard_normal(count)
        if agree(function, *map(np.copy, arguments), kernel=kernel, ulps=0) is None:
            # This also shows the order of a set, and the types inside a set or a deque.
            got, want = (re.sub("<function.*?0x[0-9a-fA-F]+>", "", repr(f(*arguments))) for f in (kernel, function))
            assert got == want


def shortest_paths(keys, x):
    distances, done, heap = {0: 0.0}, set(), [(0.0, 0)]
    while heap:
        distance, node = heapq.heappop(heap)
        if node not in done:
            done.add(node)
            for k in range(3):
                other, further = keys[3 * node + k], distance + abs(x[3 * node + k])
                if further < distances.get(other, np.inf):
                    distances[other] = further
                    heapq.heappush(heap, (further, other))
    return distances, done


def ties_keep_their_order(keys, x):
    heap = [key if value > 0 else float(key) for key, value in zip(keys % 7, x, strict=True)]
    heapq.heapify(heap)
    return [heapq.heappushpop(heap, key % 9) for key in keys[:100]], heap


def searched(keys, x):
    edges, grid = [-1.0, 0.0, 0.5], np.arange(-400, 400, 7)
    return [bisect.bisect(edges, value) for value in x], [bisect.bisect_left(grid, key) for key in keys]


def window(keys, x):
    counts, recent, most = Counter(), deque(), 0
    for key in keys:
        recent.append(key)
        counts[key] += 1
        if len(recent) > 50:
            counts[old := recent.popleft()] -= 1
            if not counts[old]:
                del counts[old]
        most = max(most, len(counts))
    return most, counts, recent


def normalized(keys, x):
    totals = defaultdict(float)
    for i in range(1, len(keys)):
        totals[keys[i] % 5, i % 7] += abs(x[i])
    for pair in totals:
        totals[pair] /= 2
    return totals


def generations(keys, x):
    alive = {keys[0]: 1}
    for step in range(len(keys) // 100):
        following = {}
        for key, count in alive.items():
            for move in (1, step):
                following[key + move] = following.get(key + move, 0) + count
        alive = following
    return alive


def caught(keys, x):
    counts = {}
    for key in keys:
        try:
            counts[key] += 1
        except KeyError:
            counts[key] = 1
    return counts


@pytest.mark.parametrize(
    "function", [shortest_paths, ties_keep_their_order, searched, window, normalized, generations, caught]
)
def test_no_step_goes_through_python(function):
    kernel = hotloop.jit(function)
    assert agree(function, KEYS, X, kernel=kernel, ulps=0) is None
    assert "through Python" not in str(kernel.explain(KEYS, X))


def shared(keys):
    a, b = {}, {}
    for key in keys:
        (a if key > 0 else b)[key] = len(a)
    return a, b


def visited(keys):
    seen = set()

    def visit(node):
        if node not in seen:
            seen.add(node)
            visit(keys[node] % 50)

    visit(0)
    return list(seen)


def views(keys):
    counts = {}
    items = counts.items() if keys[0] else counts.keys()
    for key in keys:
        counts[key] = 1
    return list(items)


def wide(keys):
    counts = {2**70: 1}
    for key in keys:
        counts[key] = 1
    return len(counts)


def whole_tables(keys):
    counts, larger = Counter(keys), Counter(keys[:900] // 2)
    larger |= counts
    seen = {int(key) * 64 for key in keys[:19]}
    return counts.most_common(3), larger, list(set(seen)), list(frozenset(seen)), list(seen - {0})


@pytest.mark.parametrize("function", [shared, visited, views, wide, whole_tables])
def test_what_only_real_objects_can_do(function):
    assert agree(function, KEYS) is None
    assert "through Python" in str(hotloop.jit(function).explain(KEYS))


@pytest.mark.parametrize("key", [999, np.int16(999), (1, np.int64(2)), ((1,), 2)])
def test_a_key_error_has_the_key(key):
    def look_up(keys, key):
        return {each if isinstance(key, int | np.integer) else (each, each): 1 for each in keys}[key]

    assert_same(agree(look_up, KEYS, key).args, (key,), 0)


def test_the_callers_array_is_as_python_leaves_it_after_an_error():
    def drain(x):
        heap, queue, places = list(x[:100]), deque(x[:200]), {i: v for i, v in enumerate(x[:300])}  # noqa: C416
        for i in range(len(x)):
            x[i] = places[i]
            x[i] += queue.popleft() if x[0] > 0 else heapq.heappop(heap) if x[1] > 0 else 1

    kernel = hotloop.jit(drain)
    for x, kind in ((abs(X) + 1, IndexError), (np.r_[-9, abs(X) + 9], IndexError), (-abs(X) - 2, KeyError)):
        assert isinstance(agree(drain, x, kernel=kernel), kind)


def test_the_callers_list_stays_the_callers():
    def push(items, x):
        heapq.heapify(items)
        return heapq.heapreplace(items, x[0])

    def either(items, x):
        (items if x[0] > 0 else [float(v) for v in x])[0] = 7.0

    for function in (push, either):
        assert agree(function, X[:99].tolist(), abs(X)) is None


def test_an_array_of_a_list_is_its_own():
    def twice(x):
        found = [v for v in x if v > 0]
        first = np.array(found)
        found[0] = 5.0
        first[1] = 6.0
        return first, np.array(found, np.float32, ndmin=2), found

    assert agree(twice, X) is None
