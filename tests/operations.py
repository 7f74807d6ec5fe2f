"""Seeded programs that put one heap, sorted list, dict, set or deque through a sequence of operations."""

import random

HEADER = """
import bisect, heapq
from collections import Counter, defaultdict, deque, namedtuple
import numpy as np
Pair = namedtuple("Pair", "a b")
"""
# Each list has expressions that can meet in one container. `a` and `b` are NumPy's integers, and `x` is its float.
KEYS = [
    ["a", "b", "a + b"],
    ["a", "int(b)", "i % 9", "3", "a > b"],
    ["np.uint8(abs(a))", "np.int32(b)", "np.uint64(a)", "a", "int(a) << 40"],
    ["(a, b)", "(b % 3, a)", "(1, 2)", "Pair(a, 2)"],
    ["(a, (b % 2, i % 2))", "(int(b), (0, a > 0))"],
    ["a", "b", "float(a)", "(a, b)", "None", "'k'"],
]
NUMBERS = [["i", "1"], ["x", "0", "0.5"], ["a", "np.float32(b)", "x > 0"]]
VALUES = [*NUMBERS, ["(x, i)", "(a, None)", "None"], ["x * 1j", "np.float16(a)"], ["i", "[i]"]]
ORDERED = [
    ["x", "-x"],
    ["a", "int(b)", "float(a)", "np.float32(b)", "a > 0"],
    ["(a, i)", "(b, a)", "(0.0, 0)"],
    ["(a % 3, (x, b))", "Pair(b % 2, (0, i))"],
    ["x", "x * np.nan", "0.0", "-0.0"],
    ["(a % 2, None)", "(i + 2, None)", "(a, b, i)"],
]
HEAP = """
heapq.heappush(c, {k})|heapq.heappush(c, {k})|heapq.heappush(c, {k})|c.append({k})|out.append(heapq.heappushpop(c, {k}))
if c: out.append(heapq.heappop(c))|if c: out.append(heapq.heapreplace(c, {k}))|if i % 16 == 9: heapq.heapify(c)
if i > 40: heapq.heappop(c)|try: heapq.heappop(c);except IndexError: n += 1
"""
SORTED = """
bisect.insort(c, {k})|bisect.insort_left(c, {k})|bisect.insort_right(c, {k}, len(c) // 3)|if i % 3 == 0 and c: c.pop(0)
out.append(bisect.bisect_left(c, {k}))|out.append(bisect.bisect(c, {k}, i % 3, len(c)))
out.append(bisect.bisect_right(c, {k}, hi=min(i % 5, len(c)) - 1))|bisect.insort(c, {k}, lo=1, hi=len(c) - 1)
"""
MAPPING = """
c[{k}] = {v}|c[{k}] = {v}|c[{k}] = {v}|out.append(c.get({k}))|out.append(c.setdefault({k}, {v}))|n += {k} in c
n += len(c)|out.append(c.pop({k}, {v}))|k = {k};if k in c: del c[k]|k = {k};if k in c: out.append(c[k]);else: c[k] = {v}
try: out.append(c[{k}]);except KeyError: n += 1|try: del c[{k}];except KeyError as e: out.append(e.args[0] is None)
if i == 50: c.clear()|if i % 40 == 7: out.extend(c)|for k in c: c[k] = {v}|for k, v in c.items(): n += v is None
if i > 90: out.append(c[{k}])|c.update({{{k}: {v}}})|if i == 70: c = c.copy()|if i == 60 and c: out.append(c.popitem())
if i == 95:;    for k in c: c[{k}] = {v}|k = {k};c[k] = {v};c.pop({k}, 0);n += k in c|n += {k} in c.keys()
"""
COUNTS = "|k = {k};c[k] = c.get(k, 0) + {v}" * 3 + "|k = {k};if k in c: c[k] += {v}|n += sum(v > 1 for v in c.values())"
SET = """
c.add({k})|c.add({k})|c.add({k})|n += {k} in c|n += len(c)|k = {k};if k not in c: c.add(k);else: out.append(k)
c.discard({k})|k = {k};if k in c: c.remove(k)|if i == 50: c.clear()|c.update([{k}, {k}])|if i == 80: c.remove({k})
if i == 70: c.update({{{k}, {k}}})|if i == 30: out.extend(c)
"""
QUEUE = """
c.append({v})|c.append({v})|c.appendleft({v})|if c: out.append(c.popleft())|if len(c) > 2: out.append(c.pop())
if c: out.append(c[i % len(c) - 1])|if c: c[-1] = {v}|n += len(c)|if i == 50: c.clear()|c.extend([{v}, {v}])
if i % 40 == 7: out.extend(c)|if i > 90: c.popleft()|if i == 70: c.rotate(2)|try: c.pop();except IndexError: n += 1
if i == 95:;    for v in c: c.append({v})
"""
ENDS = {
    "list": ["c", "c", "c[:5]"],
    "dict": ["c", "c", "list(c.items())", "[*c.values(), *c]", "list(reversed(c))", "dict(c)", "c, c", "len(c)"],
    "set": ["list(c)", "c", "len(c)", "len(c)", "list(c & {0, 1, n})", "list(set(c)), list(frozenset(c))"],
    "deque": ["list(c), len(c)", "c", "list(reversed(c))", "c.maxlen, c"],
}


def program(seed):
    """Return the source of a module whose function `run` takes two arrays of integers and one of floats."""
    generator = random.Random(seed)
    pick = generator.choice
    keys, values = pick(KEYS), pick(VALUES)
    match seed % 6:
        case 0 | 1:
            kind, keys, operations = "list", pick(ORDERED), (HEAP, SORTED)[seed % 6]
            start = pick(["[]", "[{k}]"])
        case 2:
            kind, operations, start = "dict", MAPPING, pick(["{{}}", "{{{k}: {v}}}", "{{{k}: {v} for a in p[:40]}}"])
        case 3:
            kind, values, operations = "dict", pick(NUMBERS), MAPPING + COUNTS * 2 + "|c[{k}] += {v}" * 8
            start = pick(["defaultdict(int)", "defaultdict(float)", "defaultdict(lambda: np.inf)", "Counter()"])
        case 4:
            kind, operations, start = "set", SET, pick(["set()", "{{{k}}}", "{{{k} for a in p[:40]}}"])
        case _:
            kind, operations, start = "deque", QUEUE, pick(["deque()", "deque([{v}])", "deque(maxlen=len(p) % 23)"])
    keys, values = (generator.sample(each, generator.randint(1, min(len(each), 3))) for each in (keys, values))

    def filled(text):
        for name, choices in (("{k}", keys), ("{v}", values)):
            while name in text:
                text = text.replace(name, f"({pick(choices)})", 1)
        return text.replace("{{", "{").replace("}}", "}")

    choices, body = [each for each in operations.replace("\n", "|").split("|") if each], []
    for operation in (choices[0], *(pick(choices) for _ in range(generator.randint(1, 4)))):
        guard = pick([[], [], ["if x > 0:"], ["if i % 3:"]])
        body += [*guard, *("    " * len(guard) + line for line in filled(operation).split(";"))]
    lines = [
        "i, a, b, x, n, out = 0, p[0], q[0], r[0], 0, []",
        f"c = {filled(start)}",
        "for i in range(len(p)):",
        "    a, b, x = p[i], q[i], r[i]",
        *("    " + line for line in body),
        f"return n, out, {pick(ENDS[kind])}",
    ]
    return HEADER + "def run(p, q, r):\n" + "".join(f"    {line}\n" for line in lines)
