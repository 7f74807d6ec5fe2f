"""Turning round an independent loop that walks backwards through its arrays, which saves reversing every vector."""

from dataclasses import replace

from hotloop.ir.program import Loop, Program, Statement, address_of, counter, walk
from hotloop.ir.rewriter import Rewriter, transform
from hotloop.ir.stages import accesses_in, is_free
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import slope


def run_forwards(program: Program) -> Program:
    return program._replace(body=transform(program.body, lambda each: [_turned(each)]))


def _turned(loop: Statement) -> Statement:
    if not (isinstance(loop, Loop) and is_free(loop)) or any(isinstance(each, Loop) for each in walk(loop.body)):
        return loop
    inner = summarize(loop).inner
    steps = (slope(address_of(each.buffer, each.index), loop.counter, inner) for each, _ in accesses_in(loop.body))
    moving = [each for each in steps if each is None or not each.is_constant or each.value]
    if not moving or not all(each is not None and each.is_constant and each.value < 0 for each in moving):
        return loop
    position = counter(loop.counter.name, loop.count)
    return replace(loop, counter=position, body=Rewriter({loop.counter: loop.count - 1 - position}).block(loop.body))
