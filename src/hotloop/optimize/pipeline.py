"""The optimizer, as a list of passes."""

from collections.abc import Callable

from hotloop.ir.program import Program
from hotloop.ir.schedule import Machine
from hotloop.optimize.across import share_scratch
from hotloop.optimize.ahead import compute_ahead
from hotloop.optimize.algebra import use_algebra
from hotloop.optimize.chains import order_contractions
from hotloop.optimize.columns import sum_columns_in_strips, sum_shared_columns
from hotloop.optimize.dead import drop_dead
from hotloop.optimize.dependence import find_independent_loops
from hotloop.optimize.directions import run_forwards
from hotloop.optimize.distances import split_dependences
from hotloop.optimize.flatten import flatten_reductions
from hotloop.optimize.fma import fuse_multiply_adds
from hotloop.optimize.fuse import fuse
from hotloop.optimize.inline import inline_stages
from hotloop.optimize.leaders import expose_searches
from hotloop.optimize.narrow import narrow_integers
from hotloop.optimize.pairs import halve_pairs
from hotloop.optimize.private import make_scratch_private
from hotloop.optimize.promote import promote
from hotloop.optimize.ranges import hoist_checks
from hotloop.optimize.records import search_on_lanes
from hotloop.optimize.reuse import reuse_across_iterations
from hotloop.optimize.rows import detach_rows
from hotloop.optimize.selects import flatten_branches
from hotloop.optimize.short_loops import mark_short_loops
from hotloop.optimize.sifting import sift_iterations
from hotloop.optimize.simplify import simplify
from hotloop.optimize.sink import sink_time_loops
from hotloop.optimize.snapshots import copy_broadcast_rows
from hotloop.optimize.speculate import keep_errors_in_order, speculate
from hotloop.optimize.strips import take_in_strips
from hotloop.optimize.substitution import block_recurrences
from hotloop.optimize.transposing import transpose_for_columns
from hotloop.optimize.windows import split_windows

Pass = Callable[[Program], Program]


def drop_dead_code(program: Program) -> Program:
    return program._replace(body=drop_dead(program.body))


def run_in_order(program: Program) -> Program:
    return program._replace(body=keep_errors_in_order(program.body))


def fuse_around_time_loops(program: Program) -> Program:
    """Sink time loops and fuse, again while that brings an outer time loop within reach."""
    while True:
        sunk = sink_time_loops(program)
        if sunk.body == program.body:
            return program
        program = drop_dead_code(simplify(fuse(sunk)))


def _fused(program: Program, changed: Program) -> Program:
    return program if changed.body == program.body else drop_dead_code(simplify(fuse(drop_dead_code(changed))))


def _tidied(program: Program, changed: Program) -> Program:
    if changed.body == program.body:
        return program
    return drop_dead_code(simplify(promote(drop_dead_code(simplify(changed)))))


def inline_and_fuse(program: Program) -> Program:
    return _fused(program, inline_stages(program))


def copy_and_fuse(program: Program) -> Program:
    return _fused(program, copy_broadcast_rows(program))


def free_from_scratch(program: Program) -> Program:
    return _fused(program, make_scratch_private(program))


def form_contractions(program: Program) -> Program:
    return _fused(program, sum_shared_columns(program))


def free_ordered_loops(program: Program) -> Program:
    """Remove what holds up loops that must run in order: checks, branches, and dependences that are far apart."""
    for step in (hoist_checks, flatten_branches):
        if (changed := step(program)).body != program.body:
            program = find_independent_loops(drop_dead_code(simplify(promote(simplify(changed)))))
    program = _tidied(program, share_scratch(program))
    program = _tidied(program, expose_searches(program))
    return search_on_lanes(detach_rows(run_forwards(split_dependences(program))))


def reshape_for_lanes(program: Program) -> Program:
    program = _tidied(program, split_windows(program))
    reshaped = compute_ahead(sum_columns_in_strips(take_in_strips(halve_pairs(block_recurrences(program)))))
    return mark_short_loops(_tidied(program, sift_iterations(reshaped)))


def passes_for(machine: Machine, caution: int = 0, *, can_rerun: bool = True, for_cpu: bool = True) -> list[Pass]:
    """Each time that a call's attempt fails, it runs again with one more degree of `caution`.

    At 1, negative indices are expected. At 2 nothing moves, so the first error is the one that Python meets.
    """

    def choose_fmas(program: Program) -> Program:
        return fuse_multiply_adds(program, machine)

    def attempt_loops(program: Program) -> Program:
        return speculate(program, hopeful=not caution, can_rerun=can_rerun)

    if caution >= 2:
        return [simplify, drop_dead_code, run_in_order]
    return [
        drop_dead_code,
        simplify,
        drop_dead_code,
        promote,
        find_independent_loops,
        fuse,
        simplify,
        drop_dead_code,
        inline_and_fuse,
        copy_and_fuse,
        fuse_around_time_loops,
        promote,
        simplify,
        drop_dead_code,
        find_independent_loops,
        *[free_from_scratch, form_contractions, free_ordered_loops, transpose_for_columns] * for_cpu,
        *[reshape_for_lanes, flatten_reductions] * for_cpu,
        use_algebra,
        reuse_across_iterations,
        order_contractions,
        *[choose_fmas] * machine.has_fma,
        attempt_loops,
        *[narrow_integers] * for_cpu,
    ]
