"""Choosing how the threads of a device share one independent loop."""

from dataclasses import replace
from typing import NamedTuple

from hotloop.ir.contractions import contraction_of
from hotloop.ir.expr import minimum
from hotloop.ir.program import Loop, Statement, memory_of
from hotloop.ir.schedule import loops_of
from hotloop.ir.stages import is_free
from hotloop.ir.summary import summarize
from hotloop.schedule.gpu import scatters
from hotloop.schedule.gpu.contractions import tiled_contraction
from hotloop.schedule.gpu.groups import Group
from hotloop.schedule.gpu.lanes import CHAIN, in_lanes, inner_rows, lanes_for, with_inner_lanes
from hotloop.schedule.gpu.nests import Target, in_items, iterations, meeting_places, nest_of
from hotloop.schedule.gpu.scatters import Scatter
from hotloop.schedule.gpu.stencils import tiled_stencil
from hotloop.schedule.gpu.teams import can_be_dealt, in_team

# The elements in one item of a CPU.
_CHUNK = 4096
_GROUP_SIZES = (32, 64, 128, 256, 512, 1024)


class _Work(NamedTuple):
    """The nest that is split, and the targets in which its iterations meet."""

    nest: list[Loop]
    scatters: list[Scatter]


def _work_of(loop: Loop, target: Target) -> _Work | None:
    nest = nest_of(loop, target.aliases)
    # An outer loop whose iterations keep apart is enough for a CPU, and an inner one's are best left in a row.
    meets = [bool(meeting_places(each)) for each in nest]
    if any(meets) and not meets[0] and target.device.style == "cpu":
        nest = nest[: meets.index(True)]
    elif any(meets):
        nest = nest[: len(meets) - meets[::-1].index(True)]
    memories = dict.fromkeys(memory for each in nest for memory in meeting_places(each))
    found = [scatters.scatter_into(loop, memory) for memory in memories]
    return _Work(nest, [each for each in found if each]) if all(found) else None


def as_grids(loop: Loop, target: Target) -> list[Statement] | None:
    """Return statements for the loop. Among them may be further loops for the device, that prepare or finish."""
    work = _work_of(loop, target)
    if work is None:
        return None
    if target.device.style == "cpu":
        return _on_cores(work, target)
    contraction = contraction_of(loop) if is_free(loop) else None
    tiled = tiled_contraction(loop, contraction, target) if contraction else tiled_stencil(work.nest, target)
    if tiled := tiled or _in_teams(work, target):
        return tiled
    floats = [each for each in work.scatters if not scatters.is_atomic(each, target)]
    if not floats:
        return _on_threads(work, target)
    if scatters.suits_integers(loop, floats, target):
        return scatters.in_integers(loop, floats)
    return _on_cores(work, target)


def _group_size(target: Target, wanted: int) -> int:
    return min(wanted, 1 << target.device.most_threads.bit_length() - 1)


def _on_threads(work: _Work, target: Target) -> list[Statement]:
    nest, loop = work.nest, work.nest[0]
    _, vectors = (1, 1) if work.scatters else lanes_for(nest[-1], target)
    size = _group_size(target, 128 if loops_of(nest[-1].body) else 256)
    if not loop.carries:
        size = target.choices.pick(loop, "threads", [x for x in _GROUP_SIZES if x <= target.device.most_threads], size)
    group, items = Group(loop, size, target, together=False), in_items(nest, vectors, lambda x: in_lanes(x, 1, vectors))
    remarks = [f"{vectors} neighbouring elements in each thread" if vectors > 1 else "one iteration in each thread"]
    remarks += ["reduces by a fixed tree"] * bool(loop.carries) + ["scatters by atomic integers"] * bool(work.scatters)
    return group.grid(items, group.groups_for(items), remarks, frozenset(memory_of(x.buffer) for x in work.scatters))


def _in_teams(work: _Work, target: Target) -> list[Statement] | None:
    """Long inner loops are dealt out if they walk along rows, or if the outer ones alone would not fill the device."""
    loop, last = work.nest[0], work.nest[-1]
    inner = [each for each in loops_of(last.body) if can_be_dealt(each)]
    if summarize(loop).raises or not inner:
        return None
    rows = [each for each in inner_rows(last) if each in inner]
    if not rows and (work.scatters or not target.expects(iterations(work.nest) < target.device.units * 256, False)):
        return None
    length = (rows or inner)[0].count
    if not target.expects(length >= (32 if rows else 256), length.variables.isdisjoint(summarize(loop).inner)):
        return None
    group = Group(loop, _group_size(target, 256 if target.expects(length >= 1024, True) else 64), target, together=True)
    items = in_items(work.nest, 1, lambda each: [each])
    items = replace(items, body=in_team(items.body, group))
    remark = "a group for each iteration, whose threads share the loops inside"
    return _with_copies(work, group, items, [remark]) if group.fits else None


def _on_cores(work: _Work, target: Target) -> list[Statement]:
    """Few groups of one thread. A GPU gets them only for scatters that can be ordered in no other way."""
    nest, is_cpu = work.nest, target.device.style == "cpu"
    lanes, vectors = lanes_for(nest[-1], target) if is_cpu and not work.scatters else (1, 1)
    if lanes > 1 and nest[-1].lanes == 1 and not any(each.carries for each in nest):
        vectors = target.choices.pick(nest[0], "vectors", (1, 2, 4), vectors)
    step = lanes * vectors
    width = step * CHAIN if any(each.pairwise for each in nest[-1].carries) else _CHUNK
    width = step if loops_of(nest[-1].body) else width

    def finish(chunk: Loop) -> list[Statement]:
        return in_lanes(chunk, lanes, vectors) if step > 1 else [replace(chunk, lanes=1, vectors=1)]

    if is_cpu and step == 1:
        inside = with_inner_lanes(nest[-1].body, target)
        nest = [*nest[:-1], replace(nest[-1], body=inside)]
    items = in_items(nest, width, finish, widen=is_cpu and target.device.has_doubles)
    remarks = [f"vectorized: {lanes} lanes, {vectors} in flight"] * (step > 1)
    remarks += [
        f"line {each.at.line} is vectorized: {each.lanes} lanes, {each.vectors} in flight"
        for each in loops_of(nest[-1].body)
        if each.lanes > 1 and step == 1
    ][:1]
    return _with_copies(work, Group(work.nest[0], 1, target, together=False), items, remarks)


def _with_copies(work: _Work, group: Group, items: Loop, remarks: list[str]) -> list[Statement]:
    groups, device = group.groups_for(items), group.target.device
    if not work.scatters:
        return group.grid(items, groups, remarks)
    groups = minimum(
        groups, scatters.most_copies(work.nest[0], work.scatters, device.units * (1 if device.style == "cpu" else 8))
    )
    before, items, after = scatters.with_copies(items, work.scatters, group.worker, groups)
    return [*before, *group.grid(items, groups, [*remarks, "each group scatters into a copy of its own"]), *after]
