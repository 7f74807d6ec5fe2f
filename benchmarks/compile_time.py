"""How the time to the first result grows with the length of a function."""

import linecache
import random
import sys
import time

import numpy as np
import timing  # noqa: F401

import hotloop

SIZES = 200, 2000
# One statement of each style, in three of its variables.
STYLES = {
    "scalars": "{0} = {1} * 0.5 + {2} * {c}",
    "elementary": "{0} = np.sin({1}) * {c} + {2}",
    "branches": "if {1} > {c}: {0} = {2} - {c}",
    "arrays": "{0} = {1} * 0.5 + {2} * {c}",
    "updates": "{0}[1:] += {1}[:-1] * {c}",
    "reductions": "{0} = {1} - {2}.mean() * {c}",
    "loop body": "{0}[i] = {1}[i] * 0.5 + {2}[i] * {c}",
    "loops": "for i in range(len(a)): {0}[i] += {1}[i] * {c}",
}


def first_call(style, count, seed):
    chooser, indent = random.Random(seed), "    " * (1 + (style == "loop body"))
    lines = ["def function(a, b, c, d):", *["    for i in range(len(a)):"] * (style == "loop body")]
    lines += [indent + STYLES[style].format(*chooser.sample("abcd", 3), c=chooser.random() / 9) for _ in range(count)]
    source, name, namespace = "\n".join([*lines, "    return a, b, c, d\n"]), f"<{style} {count} {seed}>", {"np": np}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), namespace)
    values = np.random.default_rng(0).random((4, 100))
    arguments = values[:, 0].tolist() if style in ("scalars", "elementary", "branches") else map(np.copy, values)
    start = time.process_time()
    hotloop.jit(namespace["function"])(*arguments)
    return time.process_time() - start


def main():
    first_call("arrays", 5, 0)
    print(f"{'seconds':12}{SIZES[0]:8}{SIZES[1]:8}   ratio")
    for style in sys.argv[1:] or STYLES:
        short = sum(first_call(style, SIZES[0], seed) for seed in range(3)) / 3
        long = first_call(style, SIZES[1], 0)
        print(f"{style:12}{short:8.2f}{long:8.2f}{long / short:8.1f}", flush=True)


if __name__ == "__main__":
    main()
