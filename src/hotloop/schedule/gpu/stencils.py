"""Stencils on a GPU: a group loads a tile and its halo into shared memory once, and computes from there."""

from dataclasses import replace
from typing import Any

from hotloop.ir.expr import Expr, Var, from_terms, minimum, product, terms_of
from hotloop.ir.grids import barrier
from hotloop.ir.program import Block, Branch, Load, Loop, Statement, Store, counter, memory_of
from hotloop.ir.rewriter import Rewriter
from hotloop.ir.stages import disturbs, is_free
from hotloop.ir.summary import summarize
from hotloop.schedule.gpu.groups import Group
from hotloop.schedule.gpu.nests import Target, at_position, digits, iterations, pieces

_WIDTH, _HEIGHTS, _WIDEST_HALO, _LEAST_LOADS = 32, (0, 8, 16, 32), 16, 4


class _Window:
    """Loads of one buffer at constant distances from each other, along the two `axes` that the tile spans."""

    def __init__(self, buffer: Expr, origin: tuple[Expr, ...], axes: tuple[int, int]) -> None:
        self.buffer, self.origin, self.axes = buffer, origin, axes
        self.offsets: dict[Load, list[int]] = {}

    def least(self) -> list[int]:
        return [min(each) for each in zip(*self.offsets.values(), strict=True)]

    def halo(self) -> list[int]:
        return [max(each) - min(each) for each in zip(*self.offsets.values(), strict=True)]


def _windows(stage: Loop, rows: Loop, columns: Loop, target: Target) -> list[_Window]:
    windows, inner = dict[Any, _Window](), summarize(rows).inner
    for load in columns.body.statements:
        if not isinstance(load, Load) or disturbs(stage, [memory_of(load.buffer)], target.aliases):
            continue
        splits, origin, axes, offsets = [terms_of(each) for each in load.index], list(load.index), [], []
        for loop in (rows, columns):
            axis = next((k for k, (terms, _) in enumerate(splits) if terms.get(loop.counter) == 1), None)
            if axis is not None and axis not in axes:
                origin[axis] = from_terms(splits[axis][0], 0) - loop.counter
                axes.append(axis)
                offsets.append(splits[axis][1])
        if len(axes) == 2 and all(inner.isdisjoint(each.variables) for each in (load.buffer, *origin)):
            key = load.buffer, tuple(origin), (axes[0], axes[1])
            windows.setdefault(key, _Window(*key)).offsets[load] = offsets
    wide = (each for each in windows.values() if len(each.offsets) >= _LEAST_LOADS)
    return [each for each in wide if each.halo()[0] > 0 and max(each.halo()) <= _WIDEST_HALO]


def tiled_stencil(nest: list[Loop], target: Target) -> list[Statement] | None:
    stage, size = nest[0], min(target.device.most_threads, 256)
    if len(nest) < 2 or size < 256 or not is_free(stage):
        return None
    *outer, rows, columns = nest
    windows = _windows(stage, rows, columns, target)
    height = target.choices.pick(stage, "tile", _HEIGHTS, 32) if windows else 0
    if not height or not all(isinstance(each, Load | Store | Branch) for each in columns.body.statements):
        return None
    at, group = stage.at, Group(stage, size, target, together=True)
    extents = [iterations([each]) for each in outer] + [pieces(rows.count, height), pieces(columns.count, _WIDTH)]
    item = counter("tile", product(extents))
    *positions, down, across = digits(item, extents)
    corner, counts = (down * height, across * _WIDTH), (rows.count, columns.count)
    statements, cells = list[Statement](), dict[Statement, tuple[Expr, list[int]]]()
    for window in windows:
        tile, copy = _staged(window, group, height, corner, counts)
        statements.append(copy)
        for load, offsets in window.offsets.items():
            cells[load] = tile, [a - b for a, b in zip(offsets, window.least(), strict=True)]

    def element(cell: Expr) -> list[Statement]:
        y, x = cell // _WIDTH, cell % _WIDTH
        body = [
            replace(each, buffer=cells[each][0], index=(y + cells[each][1][0], x + cells[each][1][1]))
            if isinstance(each, Load) and each in cells
            else each
            for each in columns.body.statements
        ]
        place = Rewriter({rows.counter: corner[0] + y, columns.counter: corner[1] + x})
        inside = (corner[0] + y < rows.count) & (corner[1] + x < columns.count)
        return [Branch(at, inside, place.block(Block((*rows.body.statements[:-1], *body))), Block())]

    statements += [barrier(at), group.for_all(height * _WIDTH, element), barrier(at)]
    items = Loop(at, item, product(extents), Block(tuple(at_position(outer, positions, statements))))
    names = ", ".join(dict.fromkeys(getattr(memory_of(each.buffer), "name", "an array") for each in windows))
    remark = f"tiles of {height} x {_WIDTH}, with the halo of {names} in shared memory"
    return group.grid(items, group.groups_for(items), [remark]) if group.fits else None


def _staged(
    window: _Window, group: Group, height: int, corner: tuple[Expr, Expr], counts: tuple[Expr, Expr]
) -> tuple[Expr, Statement]:
    """Past the last element that the stencil reads, the tile repeats that one."""
    halo, at = window.halo(), group.at
    shape = height + halo[0], _WIDTH + halo[1]
    tile = group.array("tile", window.buffer.type, *shape)

    def copy(cell: Expr) -> list[Statement]:
        place, index, value = (cell // shape[1], cell % shape[1]), list(window.origin), Var("element", tile.type)
        for k, axis in enumerate(window.axes):
            index[axis] += window.least()[k] + minimum(corner[k] + place[k], counts[k] - 1 + halo[k])
        return [Load(at, value, window.buffer, tuple(index)), Store(at, tile, place, value)]

    return tile, group.for_all(shape[0] * shape[1], copy)
