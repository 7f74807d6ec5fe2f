"""Timing code when no call is coming: on arrays of its own, laid out as those of a real call were."""

import ctypes
import time
from collections.abc import Sequence

import numpy as np

from hotloop.backends.llvm.abi import CONTEXT_WORDS, FUEL, Context, Memory
from hotloop.backends.llvm.target import Library
from hotloop.runtime import background
from hotloop.runtime.codes import Layout
from hotloop.runtime.contest import Contest
from hotloop.runtime.native import runtime

# A contest takes some fifty calls.
MOST_BYTES, LONGEST_CALL = 1 << 30, 0.5
# A rehearsal says nothing about the real calls if its time differs from theirs by more than this factor.
_UNLIKE, _CALL_SECONDS = 3, 5e-6
_REHEARSE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


class _Stage:
    """The parameters of a call, with arrays of ones in place of its own."""

    def __init__(self, layout: Layout, parameters: bytes) -> None:
        self.words, self.arrays = np.frombuffer(parameters, np.int64).copy(), list[object]()
        room = MOST_BYTES
        for position, code, shape, strides in layout[1]:
            dtype, reaches = np.dtype(code), np.maximum(self.words[shape] - 1, 0) * self.words[strides]
            before, size = -int(reaches[reaches < 0].sum()), int(np.abs(reaches).sum()) + dtype.itemsize
            if (room := room - size) < 0:
                raise background.Failed("its arrays are too large to rehearse")
            array, record = np.zeros(size // dtype.itemsize + 1, dtype), np.zeros(len(Memory), np.int64)
            # Pages that have never been written all share one page of the cache.
            array.view(dtype if dtype.kind in "biufc" else np.uint8).fill(dtype.kind in "biufc")
            record[Memory.DATA], self.words[position] = array.ctypes.data + before, record.ctypes.data
            self.arrays += array, record
        self.context, self.parent = np.zeros((2, CONTEXT_WORDS), np.int64)
        # A context with a parent is a worker's, and so leaves the GIL and the signals alone.
        self.context[[Context.SERVICES, Context.PARENT]] = ctypes.addressof(runtime().services), self.parent.ctypes.data
        self.context[Context.FUEL] = FUEL
        self.addresses = self.context.ctypes.data, self.words.ctypes.data

    def seconds_of(self, library: Library) -> float:
        function = _REHEARSE(library["rehearse"])
        start = time.perf_counter()
        if function(*self.addresses):
            raise background.Failed("it fails on other data than that of its calls")
        return time.perf_counter() - start


def rehearse(images: Sequence[bytes], layout: Layout, parameters: bytes, real_seconds: float) -> Contest:
    """Return the finished contest of the codes, whose first took `real_seconds` on a call with these parameters."""
    if real_seconds > LONGEST_CALL:
        raise background.Failed("its calls are too long to rehearse")
    with background.unless_exiting():
        libraries = [Library(each, ["rehearse"], runtime().imports) for each in images]
    stage, contest = _Stage(layout, parameters), Contest(len(images) - 1)
    seconds = min(stage.seconds_of(libraries[0]) for _ in range(3 if real_seconds > 1e-3 else 30))
    if not 1 / _UNLIKE < (seconds + _CALL_SECONDS) / (real_seconds + _CALL_SECONDS) < _UNLIKE:
        raise background.Failed("its time depends on its data")
    while contest.winner is None:
        contest.record(stage.seconds_of(libraries[contest.current]))
    return contest
