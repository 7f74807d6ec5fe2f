"""Generated nests of scalar loops whose iterations depend on each other. They use integers, so every order is exact."""

import random
import textwrap


def sweep(choose):
    """Rows and columns in either direction, that read and write their neighbours."""

    def near():
        i, j = (name + choose(["", "", " - 1", " + 1", " - 2", " + 2"]) for name in "ij")
        return choose([f"{grid}[{i}, {j}]"] * 5 + [f"b[{i}, {j}]", f"x[{j}]", f"y[{i}]"])

    def span(extent):
        return choose(
            [f"2, {extent} - 2"] * 4 + [f"{extent} - 3, 1, -1", f"2, {extent} - 2, 2", f"p[0], {extent} - p[1]"]
        )

    grid = choose(["a", "a", "t"])
    edge = [f"{grid}[i, 1]", f"{grid}[i - 1, 1]", f"{grid}[i, m - 2]", f"{grid}[i - 1, m - 3]", "x[1]", "y[i]"]
    steps = [
        lambda: f"{grid}[i, j] = {near()} + {near()} * 3 - {near()}",
        lambda: f"{grid}[i, j] = min({near()}, {grid}[i, j - 1]) + max(0, {near()})",
        lambda: f"{near()} += {near()} >> 1",
        lambda: f"left = left * 3 + {near()}\nx[j] = left ^ x[j]",
        lambda: f"total += {near()} & 7",
        lambda: f"v = {near()} & 15\nif v > best:\n    best, place = v, i * m + j",
        lambda: f"if {near()} & 1:\n    {grid}[i, j] = {near()} + 1\nelse:\n    {grid}[i, j] = {near()} - left",
        lambda: f"if {choose(['j + 3 < m', 'j > 2', 'i > 3', 'i + 4 < n'])}:\n    {near()} += left + {near()}",
        lambda: f"{grid}[i, j] += y[{grid}[i, j - 1] % {choose([5, 5, 41])}]",
    ]
    body = "\n".join(choose(steps)() for _ in range(choose([1, 2, 2, 3])))
    before = choose(["left = np.int64(1)"] * 2 + [f"left = {choose(edge)}", f"left = y[i]\n{choose(edge)} = i"])
    after = choose(["pass", "pass", f"{choose(edge)} = left"])
    return f"for i in range({span('n')}):\n" + _inside(
        f"{before}\nfor j in range({span('m')}):\n{_inside(body)}\n{after}"
    )


def distances(choose):
    """One row, in which an iteration uses a fixed element, or one at a distance that the data give."""
    span = choose(
        ["max(d, 0), m + min(d, 0)", "m - 1 + min(d, 0), max(d, 0) - 1, -1", "p[0], m - 3", "abs(d), m - abs(d), 2"]
    )
    reads = ["x[j - d]", "x[j - d]", "x[k]", "x[j]", "a[k, j]", "a[i, k]", "a[i, j - d]", "x[j // 2]", "x[m - 1 - j]"]
    steps = [
        lambda: f"x[j] = {choose(reads)} * 3 + {choose(reads)} + 1",
        lambda: f"a[i, j] = min(a[i, j], {choose(reads)} + {choose(reads)})",
        lambda: f"if {choose(reads)} & 2:\n    {choose(reads)} += j",
        lambda: f"total += {choose(reads)} & 3",
    ]
    body = "\n".join(choose(steps)() for _ in range(choose([1, 1, 2])))
    head = f"d, k = shifts[i % len(shifts)], {choose(['i', 'p[0]', 'i // 2'])}"
    return f"for i in range(n):\n{_inside(head)}\n" + _inside(f"for j in range({span}):\n{_inside(body)}")


def triangle(choose):
    """Sums of products over squares and triangles, in any order of the loops, perhaps of what they write."""
    columns = choose(["n", "i", "i + 1", "i, n", "i + 1, n", "n - i", "n - 1, -1, -1"])
    terms = choose(["n", "n", "j", "j", "i", "j + 1, n", "j - 1"])
    target = choose(["t[i, j]", "a[i, j]", "a[i, j]", "a[j, i]", "x[j]"])
    left, right = (choose(["a", "b", "b"]) + choose(each) for each in (["[i, k]", "[k, i]"], ["[j, k]", "[k, j]"]))
    product = choose([f"{left} * {right}"] * 3 + [f"x[k] * {right}"])
    finish = choose(["pass", f"{target} ^= j", f"{target} += a[j, j]", f"t[j, i] = {target}"])
    if "j" not in terms and choose([True, False]):
        inner = f"for k in range({terms}):\n    for j in range({columns}):\n        {target} += {product}"
        body = f"for j in range({columns}):\n    {target} *= 3\n{inner}"
    elif choose([True, False]):
        body = f"for j in range({columns}):\n" + _inside(
            f"for k in range({terms}):\n    {target} -= {product}\n{finish}"
        )
    else:
        total = f"s = {choose([target, 'np.int64(0)'])}\nfor k in range({terms}):\n    s += {product}\n{target} = s"
        body = f"for j in range({columns}):\n" + _inside(f"{total}\n{finish}")
    return f"for i in range(n):\n{_inside(body)}"


def slices(choose):
    """Whole rows and columns, of arrays that are being overwritten."""
    steps = [
        "a[:] = np.minimum(a, a[:, k : k + 1] + a[k : k + 1, :])",
        "a -= x * a[k]",
        "a[k + 1 :, k:] += np.outer(a[k + 1 :, k], a[k, k:])",
        "a[:k] ^= a[k] + y[:k, None]",
        "a[:, k] = a[:, k - 1] * 3 + b[:, k]",
        "t[:, m - 1 - k] = t[:, m - k] + a[:, k - 1] * b[:, k]",
        "t[k, k:] = a[:, k] @ b[:, k:]",
        "t[k, :k] += b[k, :k] @ a[:k, :k]",
        "x += y[:k] @ b[:k]",
        "y[k] = a[k, :k] @ y[:k] + 1",
        "y[k:] += b[k:] @ x",
    ]
    loops = ("\n".join(choose(steps) for _ in range(choose([1, 1, 2]))) for _ in range(choose([1, 2])))
    return "\n".join(f"for k in range(1, n):\n{_inside(each)}" for each in loops)


def scratch(choose):
    """A work array that each iteration fills, wholly or not, and then reads."""
    fills = [
        "for j in range(m):\n    w[j] = a[i, j] + j",
        "w[:] = b[i] - i",
        "w[0] = y[i]\nfor j in range(1, m):\n    w[j] = w[j - 1] * 3 + a[i, j]",
        "w[m - 1] = i\nfor j in range(m - 2, -1, -1):\n    w[j] = w[j + 1] ^ b[i, j]",
        "for j in range(m // 2):\n    w[2 * j] = a[i, j]\n    w[2 * j + 1] = b[i, j]",
        "for j in range(m):\n    if a[i, j] & 1:\n        w[j] = j\n    else:\n        w[j] = x[j] // 3",
    ]
    gaps = [
        "for j in range(1, m):\n    w[j] = w[j - 1] + a[i, j]",
        "for j in range(0, m, 2):\n    w[j] = b[i, j]",
        "for j in range(m):\n    if a[i, j] & 1:\n        w[j] = j",
        "for j in range(m - 1):\n    w[j] = w[j + 1] + i",
        "for j in range(m):\n    w[j] = i\n    if a[i, j] > 7:\n        break",
        "w[p[0] :] = i",
        "w[: m - p[1]] += y[i]",
    ]
    reads = [
        "t[i] = w[::-1]",
        "total += w[a[i, 0] % m]",
        "for j in range(1, m - 1):\n    t[i, j] = w[j - 1] - w[j + 1] + t[i, j - 1]",
        "for j in range(p[0], m - 2):\n    total += w[j] & 15",
        "y[i] = w[shifts[i % 8]] + w[0]",
    ]
    steps = [choose(fills * 2 + gaps), choose(["pass", *gaps]), choose(reads)]
    after = choose(["pass"] * 3 + ["x[:] = w", "for i in range(n):\n" + _inside(f"{choose(fills + gaps)}\n{reads[0]}")])
    return "w = x * 5\nfor i in range(n):\n" + _inside("\n".join(steps)) + f"\n{after}"


def guarded(choose):
    """Iterations that do something only if a test of the data passes."""
    tests = [
        "a[i, j] > 5",
        "b[i, j] & 1",
        "a[i, j] < x[j] and b[i, j] != 0",
        "t[i, j] > 0",
        "a[i, j] > 0 and total & 1",
    ]
    tests += ["a[i, j] == 9 or j == 3", "a[i, j + p[1] - 1] > 2", "y[i] // max(x[j], 1) == b[i, j]", "a[i, j] > 9"]
    effects = [
        "t[i, place % m] = j\nplace += 1",
        "total = total * 3 + j",
        "t[i - 1, j] += t[i, j - 1]",
        "best = best * 5 + j\nbreak",
        "x[b[i, j] * 5] ^= total + j",
        "if b[i, j] > 0:\n    continue\ntotal = total * 7 + a[i, j]",
    ]
    body = f"if {choose(['', '', 'not '])}({choose(tests)}):\n{_inside(choose(effects))}\n"
    body += choose(["pass"] * 4 + ["best = a[i, j]", "total ^= j", f"if {choose(tests)}:\n{_inside(choose(effects))}"])
    columns = choose(["m", "m", "i, m", "m - 1, -1, -1", "p[0], m"])
    return "for i in range(n):\n" + _inside(f"for j in range({columns}):\n{_inside(body)}\nplace += {choose('1j')}")


def windows(choose):
    """Sums over a window that the edges cut short, clamp or wrap round, and stores at periodic places."""
    half = choose(["2", "p[0]", "len(p)", "len(shifts) + 1"])
    place = choose(["min(max(j + d, 0), m - 1)", "(j + d) % m", "j - abs(d)", "max(j - d, 0) // 2", "j + d"])
    terms = [
        f"for d in range(-h, h + 1):\n    s += b[i, {place}] * (d + 3)",
        "for k in range(max(j - h, 0), min(j + h + 1, m)):\n    s = s * 3 + b[i, k]",
        "for d in range(-h, h):\n    if 0 <= j + d < m and d != i:\n        s += b[i, j + d] ^ d",
        "s += b[max(i - 1, 0) : i + 2, max(j - h, 0) : j + h].sum()",
        "for k in range(j + 1, min(j + h, m)):\n    if b[i, k] > 6:\n        break\n    s += 100 // b[i, k]",
    ]
    rows = choose(["i", "i", "(i + 1) % n", "i + 1 if i < n - 1 else 0", "(i - 1) % 5"])
    columns = choose(["j", "j", "(j - 1) % m", "(j + h) % m", "(2 * j) % m"])
    body = f"s = np.int64(1)\n{choose(terms)}\n{choose('tta')}[{rows}, {columns}] {choose(['=', '^='])} s"
    return f"h = {half}\nfor i in range(n):\n" + _inside(f"for j in range(m):\n{_inside(body)}")


def _inside(lines):
    return textwrap.indent(lines, "    ")


FAMILIES = (sweep, distances, triangle, sweep, slices, scratch, guarded, windows)


def source_of(seed):
    """The function takes two grids `a` and `b`, a row `x`, a column `y`, two margins `p` and some `shifts`."""
    body = FAMILIES[seed % len(FAMILIES)](random.Random(seed).choice)
    head = "n, m = a.shape\nt = a + b\ntotal, best, place = np.int64(0), np.int64(3), -1"
    return (
        "import numpy as np\ndef program(a, b, x, y, p, shifts):\n"
        + _inside(f"{head}\n{body}\nreturn t, total, best, place")
        + "\n"
    )
