"""The instrumentation plan: which statements of a scheduled program are timed, and which loops are counted.

The program keeps its form, so its code is the usual code with probes around it. A chosen statement
only gets a location of its own, equal to the one that it had. Lowering hands that object on to all
the loops that it makes of the statement, and so they can be found again.
"""

from dataclasses import replace
from typing import NamedTuple

from hotloop.errors import Location
from hotloop.ir.expr import TRUE, Var
from hotloop.ir.interface import Interface
from hotloop.ir.probes import Probes
from hotloop.ir.program import Block, Branch, Call, Load, Loop, Program, Routine, Statement, walk
from hotloop.ir.rewriter import with_blocks
from hotloop.ir.schedule import LoopPlan, Schedule, loops_of
from hotloop.ir.summary import USUAL_COUNT
from hotloop.lower.provenance import Line, Provenance, takes_time

NO_ROW = -1


class Row(NamedTuple):
    """What one row of the readings measures. `parent` is the timer around it.

    `kind` is "loop" or "call" for a timer, or "count". A "repeat" times the repeats of its parent, and "apart" all
    that goes with them. A "launch" is a call that starts a device, and "plumbing" another that serves it.
    """

    kind: str
    region: Line | None = None
    parent: int = NO_ROW


class Seat(NamedTuple):
    """The timer that a loop's time goes to, and the row in which its iterations are counted."""

    timer: int
    counter: int = NO_ROW


class Plan:
    """The compiler shows it each step, has it `mark` the scheduled program, and asks for the `probes` in the end."""

    # The compiler sets it, to the one whose variables are the program's.
    interface: Interface

    def __init__(self, provenance: Provenance) -> None:
        self.provenance = provenance
        self.rows: list[Row] = []
        self.seats: dict[Loop, Seat] = {}
        self.plans: dict[Loop, LoopPlan] = {}
        # The rows that each marked statement of the scheduled program is timed in.
        self.timers: dict[Statement, int] = {}
        self.unmarked: dict[Statement, Statement] = {}
        self._marks: dict[int, tuple[Location, Seat]] = {}

    def observe(self, step: str, program: Program) -> None:
        pass

    def add(self, row: Row) -> int:
        self.rows.append(row)
        return len(self.rows) - 1

    def marked(self, at: Location, timer: int, count: int = NO_ROW) -> Location:
        own = Location(*at)
        self._marks[id(own)] = own, Seat(timer, count)
        return own

    def mark(self, program: Program, schedule: Schedule) -> tuple[Program, Schedule]:
        self.plans = dict(zip(loops_of(program.body), schedule, strict=True))
        self._from_data, self._recursive = loops_steered_by_data(program.body), program.routines
        return program._replace(body=self._block(program.body, NO_ROW, can_time=True)), schedule

    def _block(self, block: Block, around: int, *, can_time: bool) -> Block:
        return Block(tuple(self._statement(each, around, can_time) for each in block.statements), block.yields)

    def _statement(self, statement: Statement, around: int, can_time: bool) -> Statement:
        if not takes_time(statement):
            return with_blocks(statement, lambda inner: self._block(inner, around, can_time=can_time))
        row = self.row_for(statement, around) if can_time else None
        timer, count = self.add(row) if row else NO_ROW, NO_ROW
        new = statement
        if isinstance(statement, Loop):
            owner = timer if row else around
            if statement in self._from_data and owner != NO_ROW:
                count = self.add(Row("count"))
            self.seats[statement] = Seat(owner, count)
            # Lanes cannot be timed apart, and a stage's function returns too often to hand in readings.
            goes_on = bool(row) and self.plans[statement].lanes == 1 and statement.role != "call"
            # Ragged rows are often too short to time, and all else in the loop around them is a few instructions.
            inside = [each for each in walk(statement.body) if takes_time(each)]
            goes_on &= not (len(inside) == 1 and inside[0] in self._from_data and statement.independent)
            new = with_blocks(statement, lambda inner: self._block(inner, owner, can_time=goes_on))
        if row or count != NO_ROW:
            new = replace(new, at=self.marked(statement.at, timer, count))
            self.unmarked[new] = statement
            self.timers.update({new: timer} if row else {})
        return new

    def row_for(self, statement: Statement, around: int) -> Row | None:
        """Return nothing if the timer around it will do."""
        inside = [each for each in walk(Block((statement,))) if takes_time(each)]
        region, places = None if around == NO_ROW else self.rows[around].region, [each.at for each in inside]
        # A loop that the user has named may have been fused into one that is in no region.
        places += [at for each in inside for at in getattr(each, "fused", ()) if region is None]
        if set(map(self.provenance.region_of, places)) == {region}:
            return None
        if isinstance(statement, Call):
            return Row("call", self.provenance.region_of(statement.at), around)
        assert isinstance(statement, Loop)
        is_brief = len(inside) == 1 and statement.count.is_constant and statement.count.value <= USUAL_COUNT
        return None if is_brief and around != NO_ROW else Row("loop", self.provenance.region_of(statement.at), around)

    def probes(self, lowered: Program) -> Probes | None:
        probes, parents = Probes({}, {}, {}), {each.parent for each in self.rows if each.kind in ("loop", "call")}

        def visit(block: Block, running: int) -> None:
            for each in block.statements:
                _, (timer, count) = self._marks.get(id(each.at), (None, Seat(NO_ROW)))
                # A routine that was cut out of a long program has the location of its first statement.
                part = each.target if isinstance(each, Call) and isinstance(each.target, Routine) else None
                is_cut = part is not None and part not in self._recursive
                starts = timer not in (NO_ROW, running) and takes_time(each) and not is_cut
                if starts:
                    probes.timed[each] = timer
                    probes.tasks.update({each: timer} if getattr(each, "parallel", False) and timer in parents else {})
                if isinstance(each, Loop) and count != NO_ROW and not any(x.at is each.at for x in loops_of(each.body)):
                    probes.counted[each] = count
                for inner in (part.program.body,) if part and is_cut else each.blocks:
                    visit(inner, timer if starts else running)

        visit(lowered.body, NO_ROW)
        return probes if self.rows else None


def loops_steered_by_data(body: Block) -> set[Loop]:
    """Return those whose iterations do not follow from the parameters."""
    data, found = set[Var](), set[Loop]()

    def visit(block: Block) -> None:
        for each in block.statements:
            if isinstance(each, Loop):
                if each.proceed is not TRUE or not data.isdisjoint(each.count.variables):
                    found.add(each)
                data.update(x for carry in each.carries for x in (carry.variable, carry.result) if x.role != "bound")
            elif isinstance(each, Load | Call):
                data.update(each.defines)
            for inner in each.blocks:
                visit(inner)
            if isinstance(each, Branch):
                for result, *values in zip(each.results, each.then.yields, each.otherwise.yields, strict=True):
                    data.update([result] * any(not data.isdisjoint(x.variables) for x in (*values, *each.operands)))

    visit(body)
    return found
