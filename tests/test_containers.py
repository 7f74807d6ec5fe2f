"""Lists, dicts, sets, strings and iterators, in each of the ways that they are kept."""

import bisect
import copy
import functools
import heapq
import itertools
import operator
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple

import numpy as np
import pytest
from oracle import agree, random

import hotloop

X = random(50)
LABELS = np.abs(random(50, dtype=np.int64))
Event = namedtuple("Event", "time size")


def appended(x):
    found = []
    for i, v in enumerate(x):
        if v > 0:
            found.append(i)
    return found, np.array(found), len(found)


def mixed_types(x):
    sums = [0]
    for v in x:
        sums.append(sums[-1] + v if v > 0 else None if v < -1.5 else 0.5)
        if sums[-1] is None:
            sums[-1] = 1
    return sums


def tuples(x):
    events = [Event(i, v) for i, v in enumerate(x) if abs(v) > 1]
    return events, [(a, b) for a, b in events], sum(e.size for e in events)


def stack_and_queue(x):
    items, total = [], 0.0
    for i, v in enumerate(x):
        items.insert(i % 3, v)
        if i % 4 == 3:
            total += items.pop() - items.pop(0)
    del items[:0]
    return items, total


def edited(x):
    items = list(x)
    items += [1.0]
    items.extend(items)
    items.reverse()
    items.remove(1.0)
    del items[0]
    return (
        items[1:-1:2],
        items[::-1] + items,
        items * 2,
        items.index(1.0) if len(x) else 0,
        items.count(1.0),
        1.0 in items,
    )


def rows_swapped(x):
    previous = [0] * (len(x) + 1)
    for v in x:
        row = [1] * (len(x) + 1)
        for j in range(1, len(x) + 1):
            row[j] = max(row[j - 1], previous[j] + (v > x[j - 1]))
        previous = row
    return previous


def table_of_lists(x):
    table = [[0.0] * 3 for _ in range(len(x) + 1)]
    for i, v in enumerate(x):
        for j in range(3):
            table[i + 1][j] = table[i][j - 1] + v
    return table, np.array(table)


def cube_of_lists(x):
    cube = [[[i + j for j in range(len(x))] for _ in range(40)] for i in range(len(x))]
    for i, plane in enumerate(cube):
        plane[i % 40][i] = x[i] if i % 2 else None
    return cube, [sum(v for v in row if v) for plane in cube[:2] for row in plane]


def new_table_each_pass(x):
    n = len(x)
    grid = [[v * w for w in x] for v in x]
    for _ in range(n % 5):
        grid = [[grid[i - 1][j] + grid[i][j - 1] for j in range(n)] for i in range(n)]
    return grid, np.array(grid)


def rows_that_are_shared(x):
    row = list(x)
    same, table, ragged = [row for _ in x], [[0] * len(x) for _ in x], [[0] * i for i in range(len(x))]
    grown, copied = [[v] for v in x], [[v, 1] for v in x]
    again = [each for each in copied]  # noqa: C416
    for i in range(len(x)):
        same[0][i] += 1
        table[i] = table[0]
        table[i][i] = 1
        grown[i // 2].append(i)
        again[i][0] = 7
    return same, table, ragged, grown, copied, row


def state_in_a_list(x):
    state = [0.0, 1.0]
    for v in x:
        if v > 0:
            state[0] += v
        else:
            state[1] *= 0.5
    return state


def two_names(x):
    a = [0.0]
    b = a if len(x) and x[0] > 0 else [1.0]
    a.append(2.0)
    c = [a, a]
    c[0].append(3.0)
    return a, b, c, b is a


def one_of_two(x):
    a, b = [0.0], [1.0]
    return a if len(x) and x[0] > 0 else b, a, b


def list_of_arrays(x):
    history, state = [], x.copy()
    for _ in range(len(x) // 10 + 1):
        state *= 0.5
        history.append(state.copy())
        history.append(state)
    return history, np.array(history), np.concatenate(history), history[-1] + 1


def rebuilt_each_pass(x):
    items = []
    for v in x:
        items = items + [v]  # noqa: RUF005
    return items


def grows_while_iterated(x):
    queue = [len(x)]
    for n in queue:
        if n > 1:
            queue.append(n // 2)
    return queue


def as_an_index(x):
    chosen, table = [i for i, v in enumerate(x) if v > 0], np.outer(x, x)
    table[chosen, chosen] = 0
    return x[chosen], table[chosen, :1], table


def starred(x):
    first, *middle, last = [0.0, *x, 1.0]
    return first, middle, last, tuple(x[x > 0])


def sorting(x):
    items = [(v, i) for i, v in enumerate(x)]
    items.sort(key=lambda pair: abs(pair[0]), reverse=True)
    return items, sorted(x), sorted([len(x), 3, 1])[1], sorted(items, key=operator.itemgetter(1))


def extremes(x):
    return (
        max((v for v in x if v < 0), default=None),
        min(range(len(x)), key=lambda i: x[i], default=-1),
        next((i for i, v in enumerate(x) if v > 1), -1),
        any(a > b for a in x for b in x if a < -1),
        functools.reduce(lambda a, b: a * 0.5 + b, x, 0.0),
        list(filter(lambda v: v > 0, map(abs, x))),
    )


def iterators(x):
    n = min(len(x), 4)
    for k in itertools.count(3):
        if k * k > len(x):
            break
    return (
        k,
        list(itertools.product(range(n), (1.0, 2.0))),
        list(itertools.combinations(x[:4], 2)),
        [b - a for a, b in itertools.pairwise(x)],
        list(itertools.chain(x[:2], range(n))),
        list(np.ndindex(n, 2)),
        [index for index, v in np.ndenumerate(x) if v > 1],
    )


def generators(x):
    def crossings(level):
        for i in range(1, len(x)):
            if x[i - 1] < level <= x[i]:
                yield i
        yield from range(2)

    def doubling():
        n = 1
        while True:
            yield n
            n *= 2

    total = 0
    for k, n in enumerate(doubling()):
        if n > len(x):
            break
        total += k * n
    return list(crossings(0.0)), total, [a * b for a, b in zip(x[:9], doubling(), strict=False)]


def walrus_and_nonlocal(x):
    calls = 0

    def square(v):
        nonlocal calls
        if v > 0:
            calls += 1
        return v * v

    last = 0.0
    return [last := square(v) for v in x], last, calls


def heap(x):
    items, kept = [], []
    for i, v in enumerate(x):
        heapq.heappush(items, (v, i))
        bisect.insort(kept, v)
    return [heapq.heappop(items)[1] for _ in range(len(x) // 2)], kept, bisect.bisect(kept, 0.0)


def window(x):
    recent, means = deque(maxlen=4), []
    for v in x:
        recent.append(v)
        means.append(sum(recent) / len(recent))
    return means, recent


def settings(x):
    state = {"total": 0.0, "count": 0, "name": "run", "scale": np.ones(2)}
    for v in x:
        if v > 0:
            state["total"] += v
            state["count"] += 1
    return state, copy.deepcopy(state), state | {"extra": 1}, list(state.items())[:2]


@pytest.mark.parametrize(
    "function",
    [
        *(appended, mixed_types, tuples, stack_and_queue, edited, rows_swapped, table_of_lists, state_in_a_list),
        *(two_names, list_of_arrays, rebuilt_each_pass, grows_while_iterated, starred, sorting, extremes, iterators),
        *(
            generators,
            walrus_and_nonlocal,
            as_an_index,
            cube_of_lists,
            new_table_each_pass,
            rows_that_are_shared,
            heap,
            window,
            settings,
        ),
    ],
)
def test_lists_of_any_length(function):
    kernel = hotloop.jit(function)
    for x in (X, -X[:7], X[:0]):
        assert agree(function, x, kernel=kernel, ulps=16) is None


def counted(labels):
    counts = {}
    for label in labels:
        counts[label] = counts.get(label, 0) + 1
    return counts, max(counts, key=counts.get), sum(counts.values()), [k * v for k, v in counts.items()]


def grouped(labels):
    groups, totals, first = defaultdict(list), defaultdict(lambda: 0.5), {}
    for i, label in enumerate(labels):
        groups[int(label)].append(i)
        totals[label % 2, 1] += i
        first.setdefault(label, []).append(0.5)
    return dict(groups), dict(totals), first, {k: len(v) for k, v in groups.items()}


def sets(labels):
    seen, repeats = set(), []
    for label in labels:
        if label in seen and label not in {1, 2}:
            repeats.append(label)
        seen.add(label)
    return seen, repeats, seen & {1, 99}, sorted(seen - {label % 3 for label in labels}), frozenset(labels)


def counters(labels):
    counts, recent = Counter(labels), OrderedDict()
    counts.update([1, 1])
    for label in labels:
        recent[label] = True
        recent.move_to_end(label)
    return counts.most_common(3), counts[-5], recent.popitem(last=False), recent.pop(77, None)


def looked_up(labels):
    masses = {0: 1.0, 1: 4.0, 2: 7}
    return [masses[label % 3] for label in labels], [label in masses for label in labels]


@pytest.mark.parametrize("function", [counted, grouped, sets, counters, looked_up])
def test_dicts_and_sets(function):
    assert agree(function, LABELS) is None


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x: [v for v in x if v > 9][0], IndexError),  # noqa: RUF015
        (lambda x: {0: 1.0, 1: 2.0}[x[3] + 20], KeyError),
        (lambda x: {v: 1 for v in x}[77], KeyError),  # noqa: C420
        (lambda x: list(x).index(77), ValueError),
        (lambda x: max(v for v in x if v > 9), ValueError),
        (lambda x: next(v for v in x if v > 9), StopIteration),
        (lambda x: [v for v in x if v > 9].pop(), IndexError),
    ],
)
def test_errors(function, kind):
    assert isinstance(agree(function, LABELS), kind)


def test_popping_too_often():
    def drain(n, steps):
        items = [1.0]
        for _ in range(n):
            items.pop()
        for _ in range(steps):
            items[-1] = 2.0

    assert isinstance(agree(drain, 40, 3), IndexError)


def test_callers_containers_are_changed_in_place():
    def record(log, totals, x):
        for v in x:
            log.append(v)
            totals["sum"] += v
        return len(log), log[0], totals["name"]

    kernel = hotloop.jit(record)
    for log in ([], [1], list(range(100)), ["start"]):
        assert agree(record, log, {"sum": 0, "name": "a"}, X, kernel=kernel, ulps=16) is None


def test_one_list_under_two_names():
    for x in (X, -X):
        chosen, a, b = hotloop.jit(one_of_two)(x)
        assert chosen is (a if x[0] > 0 else b)

    def grow(a, b):
        a.append(1.0)
        return len(b), b[-1]

    kernel, a = hotloop.jit(grow), [2.0]
    assert kernel([2.0], [3.0]) == (1, 3.0)
    assert kernel(a, a) == (2, 1.0)

    def inside(a, rows):
        rows[20].append(1.0)
        return len(a)

    rows = [[0.0] for _ in range(30)]
    kernel = hotloop.jit(inside)
    assert (kernel([0.0], rows), kernel(rows[20], rows)) == (1, 3)


def test_long_lists_share_one_variant():
    def total(values, weights):
        return sum(v * w for v, w in zip(values, weights, strict=False)) + np.mean(values)

    kernel = hotloop.jit(total)
    for n in range(20, 40):
        agree(total, [0.5 * k for k in range(n)], list(range(5000)), kernel=kernel, ulps=16)
    assert kernel.stats().compiles <= 2
    agree(total, [1, 2.5] * 20, tuple(range(2000)), kernel=kernel, ulps=16)


def test_graph_of_the_callers():
    def distances(graph, start):
        found, queue = {start: 0.0}, deque([start])
        while queue:
            node = queue.popleft()
            for other, weight in graph[node]:
                if other not in found:
                    found[other] = found[node] + weight
                    queue.append(other)
        return found

    graph = {k: [((k * 7 + 1) % 100, 0.5), ((k + 3) % 100, 2)] for k in range(100)}
    assert agree(distances, graph, 0) is None


def test_strings_are_read_natively_and_do_not_recompile():
    def distance(a, b):
        previous = list(range(len(b) + 1))
        for i, first in enumerate(a):
            row = [i + 1]
            for j in range(len(b)):
                row.append(min(previous[j + 1] + 1, row[j] + 1, previous[j] + (first != b[j])))
            previous = row
        return previous[-1]

    kernel = hotloop.jit(distance)
    for a, b in [("kitten", "sitting"), ("Ångström", "angstrom"), ("", "x"), ("ab" * 40, "ba\U0001f600" * 9)]:
        assert agree(distance, a, b, kernel=kernel) is None
    assert kernel.stats().compiles <= 4


def test_text_and_bytes():
    def summary(sequence, data):
        complement = {"A": "T", "C": "G", "G": "C", "T": "A"}
        checksum = 0
        for byte in data:
            checksum = (checksum * 31 + byte) % 65521
        strong = sum(base in "GC" for base in sequence)
        mirrored = "".join(complement[base] for base in reversed(sequence))
        return checksum, f"{strong / len(sequence):.1%} of {sequence[:3]!r}", mirrored.lower(), "%d" % ord(sequence[0])  # noqa: UP031

    assert agree(summary, "GATTACA", b"\x00\xff123") is None


def test_the_items_of_a_mapping_that_is_empty_at_first():
    def total(table):
        found = 0
        for _, pair in table.items():
            found += pair[0]
        return found

    kernel = hotloop.jit(total)
    assert [kernel(OrderedDict(each)) for each in ({}, {"a": (2, 0), "b": (3, 0)}, {})] == [0, 5, 0]
