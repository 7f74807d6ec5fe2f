"""Generated programs to fit the cost model on, with arguments of several sizes and random schedules."""

import itertools
import linecache
import math
import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hotloop.schedule.choices import Choices, Decision

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import pipelines

KINDS = ["filters", "mixed", "steps", "product", "filters", "mixed", "volume", "sweeps", "product", "crossing"]
# The elements of an argument: for the second cache, for the third, and for neither.
SIZES = (50_000, 700_000, 9_000_000)
# These are nearly always much slower when changed, and the model is needed most where schedules are close.
_RARELY_CHANGED = ("lanes", "slides", "split", "threads", "tiled", "swap")
_POINTWISE = ["{}", "{}", "{}", "np.maximum({}, 0)", "({}) / (1 + x[{}] ** 2)", "np.sqrt(np.abs({}))", "np.tanh({})"]


class Pipeline(NamedTuple):
    """`shapes` has, for each size, the shapes of the two arrays."""

    source: str
    dtype: str
    shapes: list[tuple[tuple[int, ...], tuple[int, ...]]]
    steps: int

    def function(self) -> Callable[..., Any]:
        name, namespace = f"<pipeline {hash(self.source)}>", dict[str, Any]()
        linecache.cache[name] = len(self.source), None, self.source.splitlines(keepends=True), name
        exec(compile(self.source, name, "exec"), namespace)
        return namespace["program"]

    def arguments(self, size: int) -> tuple[Any, ...]:
        return (*(np.ones(shape, self.dtype) for shape in self.shapes[size]), self.steps)


def _shifted(name: str, offsets: tuple[int, ...], reach: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(f'{k}:{k - most or None}' for k, most in zip(offsets, reach, strict=True))}]"


def stencil(generator: random.Random, name: str, reach: tuple[int, ...], *, star: bool) -> str:
    """Return a weighted sum over a box, or over the axes through its middle."""
    points = itertools.product(*(range(each + 1) for each in reach))
    kept = [x for x in points if not star or sum(k != most // 2 for k, most in zip(x, reach, strict=True)) <= 1]
    weights = [f"{generator.uniform(0.5, 1.5) / len(kept):.3f} * " if generator.random() < 0.7 else "" for _ in kept]
    return " + ".join(weight + _shifted(name, point, reach) for weight, point in zip(weights, kept, strict=True))


def random_filter(generator: random.Random) -> str:
    reach = generator.choice([(2, 0), (0, 2), (2, 2), (2, 2), (4, 0), (0, 4), (1, 1), (6, 0), (3, 3), (4, 2)])
    terms = stencil(generator, "x", reach, star=generator.random() < 0.3)
    return "x = " + generator.choice(_POINTWISE).format(terms, _shifted("x", (0, 0), reach)[2:-1])


def _grid(generator: random.Random, elements: float, dimensions: int = 2) -> tuple[int, ...]:
    ratios = [2 ** generator.uniform(-1, 1) for _ in range(dimensions)]
    return tuple(round(each * (elements / math.prod(ratios)) ** (1 / dimensions)) for each in ratios)


def _product(generator: random.Random) -> tuple[str, tuple[tuple[int, ...], tuple[int, ...]]]:
    def between(low: int, high: int) -> int:
        return round(low * (high / low) ** generator.random())

    form, work = generator.choice(["a @ b", "a @ b", "a @ b.T", "batch", "window"]), between(10**6, 10**9)
    if form == "batch":
        rows, depth, columns = (between(6, 48) for _ in range(3))
        count = max(min(work, 10**8) // (rows * depth * columns), 8)
        return "a @ b", ((count, rows, depth), (count, depth, columns))
    if form == "window":
        channels, features = between(6, 64), between(8, 128)
        image = (*_grid(generator, max(work // (25 * channels * features), 200)), channels)
        return "np.einsum('yxcij,ijcf->yxf', windows(a, (5, 5), (0, 1)), b)", (image, (5, 5, channels, features))
    depth, columns = between(24, 1200), between(16, 1200)
    right = (depth, columns) if form == "a @ b" else (columns, depth)
    return form, ((min(max(work // (depth * columns), 24), 20_000), depth), right)


def pipeline_of(seed: int) -> Pipeline:
    generator, kind = random.Random(f"pipeline {seed}"), KINDS[seed % len(KINDS)]
    dtype, steps = generator.choice(["f4", "f4", "f8"]), generator.choice([8, 16, 24])
    sizes = [each * 2 ** generator.uniform(-1, 0.5) * 4 / np.dtype(dtype).itemsize for each in SIZES]
    shapes = [(_grid(generator, each, 3 if kind == "volume" else 2),) * 2 for each in sizes]
    if kind in ("filters", "mixed"):
        count = generator.randint(2, 6) if kind == "filters" else generator.randint(1, 3)
        stages = [random_filter(generator) for _ in range(count)]
        stages += generator.choices(pipelines.FILTERS, k=generator.randint(1, 3) * (kind == "mixed"))
        lines = [f"x = kept = {generator.choice(['a', 'a * b'])}", *generator.sample(stages, len(stages)), "return x"]
    elif kind in ("steps", "volume"):
        reach = (generator.choice([2, 2, 4, 6]),) * len(shapes[0][0])
        inside = _shifted("v", tuple(each // 2 for each in reach), reach)
        terms = stencil(generator, "u", reach, star=reach != (2, 2) or generator.random() < 0.5)
        step = generator.choice([f"{inside} = {terms}; u, v = v, u", f"{inside.replace('v', 'u')} = {terms}"])
        more = generator.choices(pipelines.STEPS[:10], k=generator.randint(0, 1) * (kind == "steps"))
        lines = ["u, v, w = a.copy(), b.copy(), a + b", "for t in range(steps):", *(f"    {x}" for x in (step, *more))]
        lines.append("return u")
    elif kind == "sweeps":
        sweeps = generator.choices(pipelines.SWEEPS[:3], k=generator.randint(2, 3))
        lines = ["u, v, w = a.copy(), b.copy(), a + b", *sweeps, "return u, v"]
        shapes = [((height := generator.randint(30, 400), round(each / height)),) * 2 for each in sizes]
    elif kind == "crossing":
        lines = [f"x = {generator.choice(['a + b.T', 'a * b.T + a', 'np.ascontiguousarray(b.T)'])}", "return x"]
        shapes = [(first, first[::-1]) for first, _ in shapes]
    else:
        formula, shape = _product(generator)
        lines, shapes = [f"return {generator.choice(['{}', 'np.abs({}) + 1']).format(formula)}"], [shape]
    return Pipeline(pipelines.source_from(lines), dtype, shapes, steps)  # type: ignore[arg-type]


def random_choices(generator: random.Random) -> Choices:
    """Change about a third of the kinds of decision, mostly in all the stages alike."""
    places: dict[str, float | None] = {}

    def answer(decision: Decision) -> int:
        if decision.kind not in places or generator.random() < 0.1:
            changes = generator.random() < (0.07 if decision.kind in _RARELY_CHANGED else 0.5)
            places[decision.kind] = generator.random() if changes else None
        place = places[decision.kind]
        return decision.greedy if place is None else decision.legal[int(place * len(decision.legal))]

    return Choices(otherwise=answer)
