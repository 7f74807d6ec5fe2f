"""The memory that a loop touches, and how much of it has to come from beyond each level of the caches."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.ir import ops
from hotloop.ir.expr import Expr, terms_of
from hotloop.ir.lanes import is_streamed
from hotloop.ir.program import memory_of, shape_of, strides_of
from hotloop.ir.schedule import Machine
from hotloop.schedule.instructions import LINE, LaneAxis, Window
from hotloop.schedule.places import Place

# In elements: how near two accesses are that share their lines, and the most that an index from the data ranges over.
_NEAR, _LONGEST_TABLE = 32, 2**20
# A footprint has a column for each depth. It says what is touched while the loops up to that depth stand still:
# the bytes over all runs, the bytes to move over all runs, the separate stretches of memory, and one run's bytes.
BYTES, MOVED, STRETCHES, AT_ONCE = range(4)
Footprints = dict[Expr, NDArray[Any]]


@functools.cache
def cache_sizes(machine: Machine) -> NDArray[Any]:
    """Return the bytes of the three levels, as the system gives them or else as such processors have."""
    sizes = {1: 32 << 10, 2: machine.cache_bytes, 3: 16 << 20}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, level, size = ((folder / name).read_text().strip() for name in ("type", "level", "size"))
            if kind != "Instruction" and int(level) in sizes:
                sizes[int(level)] = int(size.removesuffix("K")) << 10 or sizes[int(level)]
        except (OSError, ValueError):
            continue
    return np.array(list(sizes.values()), float)


def fitting(size: float, capacities: NDArray[Any]) -> NDArray[Any]:
    """Return the share of its reuse that each level catches, for a loop that comes back after `size` bytes."""
    shares: NDArray[Any] = 1 / (1 + (size / (0.8 * capacities)) ** 3)
    return shares


def include(footprints: Footprints, others: Footprints, depths: int) -> None:
    """Stages that share a memory mostly touch the same part of it."""
    for memory, footprint in others.items():
        known = footprints.get(memory)
        footprints[memory] = footprint[:, :depths] if known is None else np.maximum(known, footprint[:, :depths])


def footprints_of(windows: list[Window], place: Place, axis: LaneAxis | None) -> Footprints:
    buffers: dict[Expr, list[Window]] = {}
    for window in windows:
        buffers.setdefault(window.buffer, []).append(window)
    footprints: Footprints = {}
    for buffer, group in buffers.items():
        if shape_of(buffer):
            include(footprints, {memory_of(buffer): _footprint(group, place, axis)}, len(place.weights))
    return footprints


def _number(place: Place, expr: Expr, otherwise: float) -> float:
    value = place.value(expr)
    return otherwise if value is None else abs(float(value.max() if type(value) is np.ndarray else value))


def _box(window: Window, place: Place, axis: LaneAxis | None, shape: list[float]) -> NDArray[Any]:
    """Return, at each sample, the least index along each axis and then the negated greatest."""
    count = len(shape)
    box = np.empty((*place.weights[-1].shape, 2 * count))
    for k, (base, low, high) in enumerate(zip(window.bases, window.lows, window.highs, strict=True)):
        # A ring is as if it never wrapped, up to its size.
        base = base.operands[0] if base.op is ops.WRAP else base
        start = place.value(base)
        if start is None:
            start, low, high = 0, 0, int(min(shape[k], _LONGEST_TABLE)) - 1
        elif axis and axis.counter in base.variables:
            reach = terms_of(base)[0].get(axis.counter, 1) * (axis.lanes * axis.vectors - 1)
            low, high = low + min(reach, 0), high + max(reach, 0)
        box[..., k], box[..., count + k] = start + low, -high - start
    return box


def _merged(boxes: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """Join the boxes that stay near each other, as the rows of a stencil do."""
    merged: list[NDArray[Any]] = []
    for box in boxes:
        near = next((each for each in merged if np.abs(each - box).max() <= _NEAR), None)
        if near is None:
            merged.append(box)
        else:
            np.minimum(near, box, out=near)
    return merged


def _footprint(windows: list[Window], place: Place, axis: LaneAxis | None) -> NDArray[Any]:
    buffer = windows[0].buffer
    shape = [_number(place, each, np.inf) for each in shape_of(buffer)]
    strides = [_number(place, each, 2**40) for each in strides_of(buffer)]
    boxes, count = [np.stack(_merged([_box(each, place, axis, shape) for each in windows]), axis=-2)], len(shape)
    boxes[0][place.weights[-1] == 0] = np.inf
    while boxes[-1].ndim > 2:
        boxes.append(boxes[-1].min(axis=0))
    # All depths go through the arithmetic together.
    box = np.concatenate([each.reshape(-1, *each.shape[-2:]) for each in reversed(boxes)])
    extents = np.minimum(np.maximum(1 - box[..., count:] - box[..., :count], 0), shape)
    length, stretches = np.full(box.shape[:2], float(buffer.type.size)), np.minimum(extents[..., 0], 1)
    for k in sorted(range(count), key=strides.__getitem__):
        joins = strides[k] <= length + LINE
        length = np.where(joins, length + np.maximum(extents[..., k] - 1, 0) * strides[k], length)
        stretches = np.where(joins, stretches, stretches * extents[..., k])
    sizes = stretches * (length + LINE // 2)
    size = np.minimum(sizes.sum(axis=1), np.maximum(sizes.max(axis=1), math.prod(shape) * buffer.type.size))
    weight = np.concatenate([each.ravel() for each in place.weights])
    starts = np.cumsum([0, *(each.size for each in place.weights[:-1])])
    total, squares, runs = np.add.reduceat(weight * np.array([size, size**2, stretches.sum(axis=1)]), starts, axis=1)
    # A box around a few far elements holds much that is never touched.
    touched = np.minimum.accumulate(total[::-1])[::-1].clip(max=place.runs * sum(x.most_bytes for x in windows))
    # A store reads its line first, unless it can bypass the caches.
    written = sum(window.rows_written for window in windows)
    moves = 2 if written > 1 or (written and not _number(place, is_streamed(buffer), 0)) else 1
    return np.array([touched, touched * moves, runs, squares * touched / np.maximum(total, 1e-9) ** 2])
