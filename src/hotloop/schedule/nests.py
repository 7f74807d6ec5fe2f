"""Loop nests in a normal form, by which a schedule that was measured on one can serve others.

They are taken before scheduling, where array code and scalar loops already look alike. Names, lines and the values of
floats play no part. A *digest* tells whether two programs are the same in that form, and *features* how alike two nests
are. Stored records hold features by name, so a feature that changes its meaning must get a new name.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hotloop.errors import Location
from hotloop.ir.aliases import role
from hotloop.ir.contractions import contraction_of
from hotloop.ir.expr import Expr, Var, from_terms, postorder, terms_of
from hotloop.ir.lanes import lane_stride
from hotloop.ir.program import Block, Load, Loop, Program, Store, memory_of, shape_of, strides_of, walk
from hotloop.ir.schedule import loops_of
from hotloop.ir.summary import iteration_cost, level, summarize
from hotloop.schedule.arrange import labelled
from hotloop.schedule.choices import Decision
from hotloop.schedule.places import Place

# What it counts in a distance if a feature doubles. Most are means over the iterations of the innermost loops.
WEIGHTS = {
    # The iterations in all, those of one innermost loop, and of the outermost independent one.
    "iterations": 0.15,
    "inner_extent": 0.3,
    "outer_extent": 0.05,
    "depth": 1.5,
    # The innermost loops in this nest, and the nests in its program.
    "stages": 0.4,
    "nests": 0.3,
    # The passes of ordered loops around independent ones, and those of an innermost loop that carries values.
    "outer_passes": 0.4,
    "inner_passes": 0.3,
    "is_contraction": 3.0,
    # What one iteration does. `rows` are those that it reads, and `halo` how many of them only a neighbour writes.
    "operations": 0.3,
    "loads": 0.3,
    "stores": 0.5,
    "rows": 0.3,
    "halo": 0.5,
    # Accesses that stay in place, that jump from row to row, and whose places depend on the data.
    "steady": 0.5,
    "crossing": 1.5,
    "gathered": 1.0,
    # The memory that it touches, and the largest power of two, up to a page, in the distance between rows.
    "element_bytes": 0.5,
    "bytes": 0.3,
    "row_alignment": 0.05,
    # Whether it reads what another nest has made, and makes what another reads.
    "consumes": 1.5,
    "produces": 1.5,
    "threads": 0.3,
}
_PAGE = 4096


def digest_of(program: Program, *context: object) -> str:
    """It makes no expression, since the choices of later passes depend on the order in which those are born."""
    numbers: dict[Expr, int] = {}
    lines: list[object] = [context]
    for statement in walk(program.body):
        roots = (*statement.operands, *(each for block in statement.blocks for each in block.yields))
        for node in postorder(roots, numbers):
            numbers[node] = len(numbers)
            value = None if isinstance(node, Var) or node.type.is_float else node.value
            lines.append((node.op.name, node.type.name, value, [numbers[each] for each in node.operands]))
        own = (statement.counter, *(x.variable for x in statement.carries)) if isinstance(statement, Loop) else ()
        defined = [numbers.setdefault(each, len(numbers)) for each in (*own, *statement.defines)]
        shape = [len(each.statements) for each in statement.blocks], getattr(statement, "independent", None)
        lines.append((type(statement).__name__, [numbers[each] for each in roots], defined, shape))
    return hashlib.sha256(repr(lines).encode()).hexdigest()[:32]


def distance(ours: Mapping[str, float], theirs: Mapping[str, float]) -> float:
    """Features that only one has are left out, since another compiler may have described the other."""
    common = [name for name in WEIGHTS if name in ours and name in theirs]
    if 2 * len(common) < len(WEIGHTS):
        return math.inf
    squares = sum((WEIGHTS[name] * math.log2((1 + ours[name]) / (1 + theirs[name]))) ** 2 for name in common)
    return math.sqrt(squares * len(WEIGHTS) / len(common))


class NormalNest(NamedTuple):
    """An outermost loop with all that is inside it. `labels` are those by which the host's decisions name its loops."""

    features: dict[str, float]
    labels: frozenset[int]
    places: tuple[Location, ...]


def nests_of(program: Program, threads: int) -> list[NormalNest]:
    """Describe the nests for the sizes of the call that is being compiled."""
    body = labelled(program.body)
    outermost = [each for each in level(body) if isinstance(each, Loop)]
    place, nests = Place(dict(program.assumptions.examples)), []
    place.define(level(body))
    for loop in outermost:
        own, others = summarize(loop), [summarize(each) for each in outermost if each is not loop]
        made = {memory for memory in own.accesses if role(memory) == "fresh"}
        features = _features(loop, place) | {
            "nests": len(outermost),
            "consumes": any(made & each.written - own.written for each in others),
            "produces": any(made & own.written & each.accesses.keys() for each in others),
            "threads": threads,
        }
        labels = frozenset(() if program.assumptions.device else (each.label for each in loops_of(Block((loop,)))))
        nests.append(NormalNest({name: float(f"{features[name]:.4g}") for name in WEIGHTS}, labels, _places_of(loop)))
    return nests


def _places_of(nest: Loop) -> tuple[Location, ...]:
    return tuple(dict.fromkeys(at for each in loops_of(Block((nest,))) for at in (each.at, *each.fused)))


def lent_places(program: Program, distances: Sequence[float | None]) -> tuple[tuple[Location, float], ...]:
    """Return the places in the source of each nest that has borrowed its schedule, with the distance to the lender."""
    pairs = zip((each for each in level(program.body) if isinstance(each, Loop)), distances, strict=False)
    return tuple((at, far) for nest, far in pairs if far is not None for at in _places_of(nest))


def owner_of(decision: Decision, nests: list[NormalNest]) -> int | None:
    """Return the position of a decision's nest. A device's launches have labels of their own, and so go by place."""
    label = int(decision.name.partition(".")[0].removeprefix("loop").removeprefix("rows"))
    by_label = (k for k, nest in enumerate(nests) if label in nest.labels)
    return next(by_label, next((k for k, nest in enumerate(nests) if decision.at in nest.places), None))


def _innermost(loop: Loop, place: Place, around: tuple[tuple[Loop, float], ...]) -> Iterator[tuple[Any, Place]]:
    """Yield for each innermost loop the loops down to it, each with its mean count, and its body."""
    count = place.count(loop)
    path, body = (*around, (loop, place.total(count) / (place.runs or 1))), place.inside(loop, count, 1, 2)
    body.define(level(loop.body))
    inner = [each for each in level(loop.body) if isinstance(each, Loop)]
    if not inner:
        yield path, body
    for each in inner:
        yield from _innermost(each, body, path)


def _features(nest: Loop, place: Place) -> dict[str, float]:
    stages, sums, sizes = list(_innermost(nest, place, ())), Counter[str](), dict[Expr, float]()
    for path, body in stages:
        for name, amount in _stage_features(path, body).items():
            sums[name] += amount * body.runs  # type: ignore[assignment]
        for access in _accesses(path[-1][0]):
            size = math.prod(_mean(body, each) for each in shape_of(access.buffer)) * access.buffer.type.size
            sizes[memory_of(access.buffer)] = max(sizes.get(memory_of(access.buffer), 0), size)
    iterations = sum(body.runs for _, body in stages)
    means = {name: sums[name] / (iterations or 1) for name in WEIGHTS}
    return means | {"iterations": iterations, "stages": len(stages), "bytes": min(sum(sizes.values()), 1e30)}


def _accesses(loop: Loop) -> list[Load | Store]:
    return [x for x in level(loop.body) if isinstance(x, Load | Store)]


def _mean(place: Place, number: Expr) -> float:
    value = place.value(number)
    return 1.0 if value is None else abs(place.total(value)) / (place.runs or 1)


def _stage_features(path: tuple[tuple[Loop, float], ...], body: Place) -> dict[str, float]:
    (loop, extent), accesses = path[-1], _accesses(path[-1][0])
    first = next((k for k, (each, _) in enumerate(path) if each.independent), 0)
    found: dict[str, float] = dict.fromkeys(("steady", "crossing", "gathered"), 0)
    rows, alignment = dict[object, set[object]](), 1
    for access in accesses:
        stride, size = lane_stride(access, loop.counter, summarize(loop).inner), access.buffer.type.size
        step = None if stride is None else _mean(body, stride)
        found["gathered"] += step is None
        found["crossing"] += (step or 0) > 4 * size
        found["steady"] += step == 0
        if isinstance(access, Load):
            parts = [terms_of(each) for each in access.index]
            moving = tuple(from_terms(terms, 0) for terms, _ in parts)
            offsets = tuple(
                offset for (_, offset), x in zip(parts, moving, strict=True) if loop.counter not in x.variables
            )
            rows.setdefault((access.buffer, moving), set()).add(offsets)
        pitch = round(max((_mean(body, each) for each in strides_of(access.buffer)), default=1))
        alignment = max(alignment, min(pitch & -pitch, _PAGE))
    widths = [each.buffer.type.size for each in accesses] or [x.variable.type.size for x in loop.carries] or [8]
    return found | {
        "inner_extent": extent,
        "outer_extent": path[first][1],
        "depth": len(path),
        "outer_passes": math.prod(count for _, count in path[:first]) if first else 0,
        "inner_passes": extent if loop.carries or not loop.independent else 0,
        "is_contraction": any(each.independent and contraction_of(each) for each, _ in path),
        "operations": iteration_cost(loop),
        "loads": sum(isinstance(each, Load) for each in accesses),
        "stores": sum(isinstance(each, Store) for each in accesses),
        "rows": sum(map(len, rows.values())),
        "halo": sum(map(len, rows.values())) - len(rows),
        "element_bytes": sum(widths) / len(widths),
        "row_alignment": alignment,
    }
