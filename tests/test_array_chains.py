"""Random chains of NumPy calls, views and writes, which then fuse. Set CHAINS=first:last to run others, or more."""

import linecache
import os
import random
import warnings

import numpy as np
import oracle
import pytest
from samples import LAYOUTS, matches

import hotloop

SEEDS = range(*map(int, os.environ.get("CHAINS", "0:20").split(":")))
# v, w: earlier variables. i, j: axes. c: a small integer, which may be known only at run time. s: a slice.
VALUES = """
{v}.T; {v}[{s}]; {v}[..., {s}]; {v}[{s}, {s}]; {v}[{c}]; {v}[:, {c}]; {v}[None]; {v}[..., None]; {v}.swapaxes({i}, {j})
np.flip({v}, {i}); np.rot90({v}); {v}.ravel(); {v}.reshape({c}, -1); {v}.reshape(-1, {v}.shape[{i}]); {v}.copy()
{v}.diagonal({c}); np.moveaxis({v}, {i}, {j}); np.ascontiguousarray({v}); {v}.flatten("F"); {v}.real; {v}.astype("f8")
np.lib.stride_tricks.sliding_window_view({v}, 2, {i}); np.array_split({v}, 2, {i})[1]; np.atleast_2d({v})
{v} + {w}; {v} * {w}; {v} - {c}; {v} + {w}.T; {v} - {v}.max({i}, keepdims=True); np.maximum({v}, {w}); abs({v}) % 5
{v} > {c}; {v} == {w}; np.where({v} > 0, {w}, {c}); np.clip({v}, -2, {c}); np.add.outer({v}[{c}], {w}[{c}])
{v}.sum({i}); {v}.sum(); {v}.min({i}); {v}.argmax({i}); {v}.any({i}); {v}.sum(({i}, {j}), keepdims=True); np.ptp({v})
{v}.sum({i}, where={v} > 1); {v}.cumsum({i}); np.maximum.accumulate({v}, {i}); np.subtract.reduce({v}, {i})
{v} @ {w}; {v} @ {v}.mT; {v}.T.dot({v}); np.einsum("...i,...i", {v}, {w}); np.einsum("ij,ik->kj", {v}, {w})
np.pad({v}, {c}); np.pad({v}, (1, {c}), "edge"); np.pad({v}, {c}, "reflect"); np.pad({v}, {c}, "wrap")
np.roll({v}, {c}, {i}); np.roll({v}, {c}) + {v}; np.diff({v}, axis={i}); np.tile({v}, {c}); {v}.repeat({c}, {i})
np.concatenate([{v}, {w}], {i}); np.stack([{v}, {w}], {i}); np.append({v}, {w}); np.kron({v}[:2], {w}[:2])
{v}[{v} > {c}]; {v}[{w} > 0]; {v}[k]; {v}[..., k]; {v}[k, k]; {v}[k, ..., :2]; {v}.take(k, {i}); np.argwhere({v} > 1)
np.convolve({v}.ravel(), {w}.ravel()[:3], "same"); np.bincount(abs({v}).astype(int).ravel()); {v}.flat[{s}]
np.searchsorted([-3, 0, 1, 4], {v}); np.histogram({v}, 4, (-4, 4))[0]; np.zeros_like({v}); np.diag({v})
np.arange({v}.size).reshape({v}.shape); k.repeat(abs(k)); np.gradient({v}, axis={i}) * 2; np.triu({v}, {c})
"""
WRITES = """
{v}[{s}] = {c}; {v}[...] = {w}; {v} += {w}; {v}[{s}] -= {w}[{s}]; {v}[1:] += {v}[:-1]; {v}[{v} > {c}] = {c}; {v} *= -1
{v}[{w} > 0] += 1; {v}[{v} < 0] = -{v}[{v} < 0]; {v}[k] = {c}; {v}[..., k] += 1; np.add.at({v}, k, {c}); {v}.fill({c})
np.maximum.at({v}, k, {w}[k]); np.add({v}, {w}, out={v}, where={w} > 0); np.copyto({v}, np.roll({v}, 1, {i}))
np.fill_diagonal({v}, {c}); {v}.flat[{s}] = {c}; {v}[...] = {v}.T; {v}[{c}] = {v}.sum(0); {v}[...] = np.flip({v})
for _ in range(n): {v}[...] = np.roll({v}, 1, {i}) - {w}; for q in range(len({v})): {v}[q] += {v}[q - 1].max()
"""


def arguments_of(seed, call):
    choices = random.Random(seed)
    rows, columns = choices.choice([(5, 7), (6, 6), (9, 21), (3, 3), (17, 3), (2, 35)])
    rows, columns = (rows, columns) if not call else choices.choice([(rows + 2, columns + 2), (1, columns), (rows, 1)])

    def array(number, *shape):
        dtype, layout = choices.choice(["f8", "f8", "f4", "i8", "i2"]), choices.choice(["C", *LAYOUTS])
        return LAYOUTS[layout](lambda n: (oracle.random(*n, dtype=int, seed=number) // 2).astype(dtype), shape)

    arrays = array(0, rows, columns), array(1, rows, columns), array(2, columns), array(3, 3, rows, columns)
    return [*arrays, np.array([1, 0, -1, 1]), 2 - call]


def load(lines, results, name):
    source = "".join(f"    {line}\n" for line in [*lines, f"return {', '.join(results)},"])
    source = f"def chain(a, b, x, t, k, n):\n{source}"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace = {"np": np}
    exec(compile(source, name, "exec"), namespace)
    return namespace["chain"], source


def chain_of(seed):
    """Keep each random step that NumPy accepts, and whose numbers stay small enough to be exact in any order."""
    choices, lines, names = random.Random(seed), [], ["a", "b", "x", "t"]
    fields = {
        **dict.fromkeys("vw", lambda: choices.choice(names + names[4:][-2:] * 3)),
        **dict.fromkeys("ij", lambda: choices.choice([0, 1, -1, -2])),
        "c": lambda: choices.choice([0, 1, 2, -1, "n", "(n - 1)"]),
        "s": lambda: choices.choice(["1:", ":-1", "::2", "::-1", "n:", "1:-1", ":n"]),
    }
    while len(lines) < 7:
        writes, name = choices.random() < 0.25, f"v{len(lines)}"
        template = choices.choice((WRITES if writes else VALUES).strip().replace("\n", "; ").split("; "))
        line = template.format(**{key: draw() for key, draw in fields.items()})
        line, following = (line, names) if writes else (f"{name} = {line}", [*names, name])
        values, error = oracle.outcome(load([*lines, line], following, "<trial>")[0], arguments_of(seed, 0), {})
        if not error and all(0 < np.size(v) < 3000 and np.abs(v * 1.0).max() < 120 for v in values):
            lines, names = [*lines, line], following
    return load(lines, [name for name in names[4:-1] if choices.random() < 0.3] + names[-1:], f"<chain {seed}>")


@pytest.mark.parametrize("seed", SEEDS)
def test_chain(seed):
    function, source = chain_of(seed)
    print(source)
    kernel = hotloop.jit(function)
    with warnings.catch_warnings(action="ignore"):
        for call in range(2):
            matches(function, arguments_of(seed, call), kernel, ulps=8)
