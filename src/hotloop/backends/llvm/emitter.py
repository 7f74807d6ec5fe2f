"""Emitting a lowered program: its statements, the ownership of its memory, its failures and its tasks."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from hotloop.backends.llvm.abi import FUEL, MOST_FAILURE_VALUES, Context, Memory, Probation, Service, Status
from hotloop.backends.llvm.grouping import group_accesses, group_fills
from hotloop.backends.llvm.loops import Loops
from hotloop.backends.llvm.redundancy import chosen_again, needed_twice
from hotloop.backends.llvm.text import UNLIKELY, Code, Module, type_text
from hotloop.backends.llvm.timers import Timers
from hotloop.backends.llvm.values import Slot
from hotloop.ir import ops
from hotloop.ir.expr import TRUE, Expr, Var, constant, make, postorder
from hotloop.ir.probes import Probes, Reading
from hotloop.ir.program import (
    ADDRESS_OF,
    BUILT_IN,
    C_EXP,
    C_LOG,
    HOLD_LOCK,
    OBJECT_OF,
    STACK_USED,
    STORE_AT,
    THREAD_STATE,
    Allocate,
    Block,
    Branch,
    Call,
    Check,
    Failure,
    Foreign,
    Load,
    Loop,
    Prefetch,
    Program,
    Routine,
    Statement,
    Store,
    address_of,
    expressions_in,
    memory_of,
)
from hotloop.ir.schedule import THREADS, Machine
from hotloop.ir.summary import summarize
from hotloop.ir.symbolic import interval
from hotloop.ir.types import BOOL, MEMORY, Type
from hotloop.optimize.promote import escaping_memory

_LARGEST_ON_STACK = 2048
# The first temporaries of unknown size each get these bytes of the stack, and use the allocator only if they need more.
_ROOMS, _ROOM = 12, 1024


class Links(NamedTuple):
    """What the host must supply: an exception for each status after RERUN, and `host0`, `host1` and so on."""

    checks: list[Check]
    hosts: list[Call]
    # If there are any, the host also defines `status hold_lock(context*, lock*)`.
    locks: list[Call]
    # Whether the code is instrumented, and so needs the address of its readings.
    has_probes: bool


class _Shared(NamedTuple):
    module: Module
    machine: Machine
    used: set[Var]
    escaping: set[Expr]
    links: Links
    routines: list[Routine]
    tasks: dict[str, str]
    probes: Probes


def emit_program(module: Module, program: Program, machine: Machine, probes: Probes | None = None) -> Links:
    """Define `body` in `module`."""
    links, routines = Links([], [], [], probes is not None), list(program.routines)
    probes = probes or Probes({}, {}, {})
    for name, each in [("body", program), *((f"routine{k}", routine.program) for k, routine in enumerate(routines))]:
        used = {variable for expr in expressions_in(each.body) for variable in expr.variables}
        emitter = _Emitter(
            _Shared(module, machine, used, escaping_memory(each.body), links, routines, {}, probes),
            name,
            "ptr %results",
        )
        emitter.receive([parameter for parameter in each.parameters if parameter is not THREADS])
        if THREADS in used:
            emitter.bind(THREADS, emitter.code.value(f"ptrtoint ptr {emitter.scalars.service(Service.THREADS)} to i64"))
        results = [Slot(emitter, value.type, False) for value in each.body.yields]
        if name != "body":
            # Recursion can run for ever without a loop.
            emitter.spend(100)
        emitter.block(each.body, results)
        for position, slot in enumerate(results):
            store_word(emitter.code, slot.type, str(slot.get()), "%results", position)
        emitter.finish()
    return links


def store_word(code: Code, type: Type, value: str, words: str, position: int) -> None:
    text = "i64" if type is BOOL else type_text(type)
    code.store(text, code.value(f"zext i1 {value} to i64") if type is BOOL else value, words, 8 * position)


def load_word(code: Code, type: Type, words: str, position: int) -> str:
    if type is BOOL:
        return code.value(f"trunc i8 {code.load('i8', words, 8 * position)} to i1")
    return code.load(type_text(type), words, 8 * position)


def _with_merged_checks(block: Block) -> Block:
    """Testing a mask costs more than combining two. Prefetches are left out."""
    statements: list[Statement] = []
    for statement in (each for each in block.statements if not isinstance(each, Prefetch)):
        if isinstance(statement, Check) and statements and isinstance(last := statements[-1], Check):
            statements[-1] = Check(last.at, last.condition & statement.condition, last.failure)
        else:
            statements.append(statement)
    return Block(tuple(statements), block.yields)


class _Emitter(Loops):
    """One function. Each memory variable owns a reference, kept in a slot that an early exit can release."""

    def __init__(self, shared: _Shared, name: str, last_parameter: str) -> None:
        code = Code(shared.module, name, "i64", f"ptr %context, ptr %inputs, {last_parameter}", "internal")
        # Without a frame pointer, LLVM cannot align the stack, and every spilled vector straddles two cache lines.
        code.attributes += ' "frame-pointer"="all"'
        super().__init__(code, shared.machine, shared.used)
        self.shared, self.timers = shared, Timers(code)
        self.owners: dict[Expr, int] = {}
        # A recursive function needs its stack for depth.
        self.spare_rooms = 0 if shared.routines else _ROOMS
        # The memories that the next block takes over.
        self.inherited: list[Expr] = []
        # The selects that the next branch gives beside its results.
        self.chosen: list[Expr] = []
        # The attempts around this point: what each catches, or nothing for every check, and where it goes on.
        self.attempts: list[tuple[tuple[type[BaseException], ...], str]] = []

    def fallback(self, failure: Failure | None) -> str | None:
        caught = (
            label for kinds, label in reversed(self.attempts) if not kinds or (failure and failure.is_caught_by(kinds))
        )
        return next(caught, None)

    def receive(self, variables: Sequence[Var]) -> None:
        for position, variable in enumerate(variables):
            if variable in self.used:
                self.bind(variable, load_word(self.code, variable.type, "%inputs", position))

    def finish(self) -> None:
        code, count = self.code, len(self.owners)
        code.store("i64", Status.DONE.value, self.status)
        code.start("exit")
        self.timers.hand_in()
        status = code.load("i64", self.status)
        if count:
            code.slots += [f"%owned = alloca [{count} x ptr]", f"store [{count} x ptr] zeroinitializer, ptr %owned"]
            code.call("i64", self.scalars.service(Service.RELEASE_ALL), "ptr %owned", f"i64 {count}")
        self.give_fuel()
        code.do(f"ret i64 {status}")
        code.finish()

    def own(self, memory: Expr, record: str) -> None:
        place = 8 * self.owners.setdefault(memory, len(self.owners))
        if self.attempts and record != "null":
            # A caught exception may have left last time's memory here.
            self.code.call(
                "i64", self.scalars.service(Service.RELEASE_ALL), f"ptr {self.code.at('%owned', place)}", "i64 1"
            )
        self.code.store("ptr", record, "%owned", place)

    def release(self, memory: Expr) -> None:
        if memory in self.owners:
            self.code.call("i64", self.scalars.service(Service.RELEASE), f"ptr {self.scalar(memory)}")
            self.own(memory, "null")

    def hand_over(self, memories: Sequence[Expr]) -> None:
        for memory in memories:
            if memory.type is MEMORY:
                self.code.call("i64", self.scalars.service(Service.RETAIN), f"ptr {self.scalar(memory)}")

    def block(
        self, block: Block, results: Sequence[Slot], owned: Sequence[Var] = (), then: Callable[[], None] | None = None
    ) -> None:
        """Emit the statements, then `then`, and put the yields in `results`.

        Memory is released after its last use. If that is a yield or a branch, its reference moves on instead:
        counting it up and down costs more than a short loop's body.
        """
        for hint in (each for each in block.statements if isinstance(each, Prefetch) and self.lanes):
            if not self.varies(address := address_of(hint.buffer, hint.index)):
                self.prefetch_lines(self.pointer(memory_of(hint.buffer), address), 1)
        block = _with_merged_checks(block) if self.lanes else block
        last_use: dict[Expr, int] = {variable: -1 for variable in owned if variable.type is MEMORY}
        for variable in last_use:
            self.own(variable, self.scalar(variable))
        last_use.update(dict.fromkeys(self.inherited, -1))
        self.inherited = []
        for position, statement in enumerate(block.statements):
            last_use.update((each, position) for each in statement.defines if each.type is MEMORY)
            last_use.update((each, position) for each in summarize(statement).uses if each in last_use)
        last_use.update((each, len(block.statements)) for x in block.yields for each in x.variables if each in last_use)
        dying: dict[int, list[Expr]] = {}
        for memory, position in last_use.items():
            dying.setdefault(max(position, 0) if block.statements else 0, []).append(memory)
        groups = (
            group_accesses(block.statements, self.lanes)
            if self.lanes
            else group_fills(block.statements, self.machine.vector_bytes)
        )
        grouped = {member for group in groups.values() for member in group}
        followers = self.followers(block) if self.lanes else {}
        early = needed_twice(block) if self.loop_depths else {}
        choices = chosen_again(block) if self.loop_depths and not self.lanes else {}
        for position, statement in enumerate(block.statements):
            for node in early.get(statement, ()):
                self.get(node)
            if self.lanes and isinstance(statement, Store) and not self.find(statement.value):
                run = itertools.takewhile(lambda each: isinstance(each, Store), block.statements[position:])
                self.prepare([each.operands[-1] for each in run])
            if isinstance(statement, Branch) and statement.condition is not None and not self.lanes:
                ending = dying.get(position, [])
                self.inherited = [each for each in ending if each not in statement.defines]
                self.chosen = [x for x in choices.get(statement, ()) if all(map(self.find, x.variables))]
                dying[position] = [each for each in ending if each in statement.defines]
            if statement in groups or statement not in grouped:
                row = self.shared.probes.timed.get(statement)
                with nullcontext() if row is None else self.timers.timing(row):
                    self.statement(statement, groups.get(statement) or [statement])  # type: ignore[arg-type]
            for node in followers.get(statement, ()):
                self.get(node)
            for memory in dying.get(position, ()):
                self.release(memory)
        if then:
            then()
        for slot, value in [(slot, slot.value_of(expr)) for slot, expr in zip(results, block.yields, strict=True)]:
            slot.put(value)
        shared, ending = list(block.yields), dying.get(len(block.statements), [])
        moved = [memory for memory in ending if memory in shared and memory in self.owners]
        for memory in moved:
            shared.remove(memory)
            self.own(memory, "null")
        # A yield may be a choice among the memories that end here.
        self.hand_over(shared)
        for memory in ending:
            if memory not in moved:
                self.release(memory)

    def followers(self, block: Block) -> dict[Statement, list[Expr]]:
        """Where a block has more loads than registers, return what to compute after each, so that it can be let go."""
        assert self.lanes
        loads = list(itertools.takewhile(lambda each: isinstance(each, Load), block.statements))
        stores = block.statements[len(loads) :]
        held = (*(each.defines[0] for each in loads), *block.yields)
        registers = sum(self.lanes.vectors if self.varies(each) else 1 for each in held)
        if 2 * registers <= self.machine.registers or not all(isinstance(each, Store) for each in stores):
            return {}
        nodes = list(postorder([*(each.operands[-1] for each in stores), *block.yields]))
        if sum(node.op.cost for node in nodes) > 8 * len(loads) + len(block.yields):
            return {}
        last: dict[Expr, int] = {each.defines[0]: position for position, each in enumerate(loads)}
        found: dict[Statement, list[Expr]] = {}
        for node in nodes:
            if node.operands and (position := max(last.get(each, -1) for each in node.operands)) >= 0:
                last[node] = position
                found.setdefault(loads[position], []).append(node)
        return {} if any(node.op is ops.RARE for node in nodes) else found

    def statement(self, statement: Statement, group: list[Load] | list[Store]) -> None:
        match statement:
            case Load():
                self.load(group)  # type: ignore[arg-type]
            case Store():
                self.store(group)  # type: ignore[arg-type]
            case Prefetch():
                address = address_of(statement.buffer, statement.index)
                self.prefetch_lines(self.pointer(memory_of(statement.buffer), address), 1)
            case Allocate():
                self.allocate(statement)
            case Check():
                self.check(statement)
            case Call():
                self.call(statement)
            case Branch():
                self.branch(statement)
            case Loop():
                row = self.shared.probes.counted.get(statement)
                # Reading the passes keeps a counter alive that LLVM would otherwise drop. And a ragged loop's end is
                # mispredicted, so all that follows it is waited for.
                is_known = row is not None and statement.proceed is TRUE and not self.varies(statement.count)
                if row is not None and is_known:
                    self.timers.count(row, self.scalar(statement.count))
                (
                    self.parallel_loop
                    if statement.parallel or statement.role == "call"
                    else self.lane_loop
                    if statement.lanes > 1
                    else self.ordered_loop
                )(statement)
                if row is not None and not is_known:
                    self.timers.count(row, self.code.load("i64", self.passes))
        if statement.blocks or isinstance(statement, Call):
            for variable in statement.defines:
                if variable.type is MEMORY:
                    self.own(variable, self.scalar(variable))

    def allocate(self, allocate: Allocate) -> None:
        code, memory, shape, size = self.code, allocate.memory, allocate.operands, allocate.buffer.type.size
        self.aligned.update([memory] * bool(self.loop_depths))
        fixed = size * math.prod(extent.value for extent in shape if extent.is_constant)
        is_local = memory not in self.shared.escaping
        if is_local and all(extent.is_constant for extent in shape) and 0 <= fixed <= _LARGEST_ON_STACK:
            record, data = self.on_stack(fixed)
            self.bind(memory, record)
            self.bind((memory, "data"), data)
            return
        total = str(min(fixed, 2**63 - 1))
        for extent in (self.scalar(each) for each in shape if not each.is_constant):
            # A size that overflows becomes one that no allocator grants.
            wide = [code.value(f"zext i64 {each} to i128") for each in (total, extent)]
            product = code.call(
                "i128", "llvm.umin.i128", f"i128 {code.value(f'mul i128 {wide[0]}, {wide[1]}')}", f"i128 {2**62}"
            )
            total = code.value(f"trunc i128 {product} to i64")
        chosen, is_large = code.slot("ptr"), "true"
        if is_local and self.spare_rooms and fixed <= _ROOM:
            self.spare_rooms -= 1
            code.store("ptr", self.on_stack(_ROOM)[0], chosen)
            is_large = code.value(f"icmp ugt i64 {total}, {_ROOM}")
        with code.when(is_large):
            record = code.call("ptr", self.scalars.service(Service.ALLOCATE), f"i64 {total}")
            is_refused = code.value(f"icmp eq ptr {record}, null")
            self.exit_on(code.value(f"select i1 {is_refused}, i64 {Status.OUT_OF_MEMORY.value}, i64 0"))
            code.store("ptr", record, chosen)
        record = code.load("ptr", chosen)
        self.bind(memory, record)
        self.own(memory, record)

    def on_stack(self, size: int) -> tuple[str, str]:
        """Return a memory that has no references to count, and its data."""
        code = self.code
        record, data = code.slot(f"[{len(Memory)} x i64]"), code.slot(f"[{max(size, 1)} x i8]", 64)
        code.store("ptr", data, record, 8 * Memory.DATA)
        code.store("i64", 0, record, 8 * Memory.REFERENCES)
        return record, data

    def call(self, call: Call) -> None:
        code, target, values = self.code, call.target, [self.scalar(each) for each in call.arguments]
        if target in BUILT_IN:
            self.call_built_in(call, values)
            return
        if isinstance(target, Foreign):
            self.call_foreign(call, target, values)
            return
        inputs, results = (code.slot(f"[{len(each) + 1} x i64]") for each in (values, call.results))
        for position, (argument, value) in enumerate(zip(call.arguments, values, strict=True)):
            store_word(code, argument.type, value, inputs, position)
        if isinstance(target, Routine):
            function = f"@routine{self.shared.routines.index(target)}"
        else:
            function = f"@host{len(self.shared.links.hosts)}"
            self.shared.links.hosts.append(call)
        self.give_fuel()
        pointers = ["%context", inputs, results]
        if isinstance(target, Routine):
            status = code.call("i64", function, *(f"ptr {each}" for each in pointers))
        else:
            status = code.call(
                "i64", function, *(f"i64 {code.value(f'ptrtoint ptr {each} to i64')}" for each in pointers)
            )
        self.take_fuel()
        self.exit_on(status)
        for position, result in enumerate(call.results):
            self.bind(result, load_word(code, result.type, results, position))

    def call_built_in(self, call: Call, values: list[str]) -> None:
        code, target = self.code, call.target
        if target == STACK_USED:
            # The context is in the entry's frame.
            top, bottom = (code.value(f"ptrtoint ptr {each} to i64") for each in ("%context", code.slot("i8")))
            self.bind(call.results[0], code.value(f"sub i64 {top}, {bottom}"))
        elif target == THREAD_STATE:
            self.bind(call.results[0], code.load("i64", "%context", 8 * Context.HOST_STATE))
        elif target == HOLD_LOCK:
            self.shared.links.locks.append(call)
            held = code.load("i64", "%context", 8 * Context.HOST_LOCK)
            with code.when(code.value(f"icmp ne i64 {held}, {values[0]}"), UNLIKELY):
                context = code.value("ptrtoint ptr %context to i64")
                self.exit_on(code.call("i64", "@hold_lock", f"i64 {context}", f"i64 {values[0]}"))
        elif target in (C_LOG, C_EXP):
            self.bind(call.results[0], code.call("double", target.name, f"double {values[0]}"))
        elif target == STORE_AT:
            code.store(type_text(call.arguments[1].type), values[1], self.pointer_of(call.arguments[0]))
        else:
            offset = 8 * (Memory.OBJECT if target == OBJECT_OF else Memory.DATA if target == ADDRESS_OF else 0)
            (result,), pointer = call.results, self.pointer_of(call.arguments[0])
            self.bind(result, code.load(type_text(result.type), pointer, offset))

    def pointer_of(self, address: Expr) -> str:
        value = self.scalar(address)
        return value if address.type is MEMORY else self.code.value(f"inttoptr i64 {value} to ptr")

    def call_foreign(self, call: Call, target: Foreign, values: list[str]) -> None:
        code, address = self.code, self.pointer_of(call.arguments[0])
        if target.releases_gil:
            with code.when(
                code.value(f"icmp eq i64 {code.load('i64', '%context', 8 * Context.HOST_STATE)}, 0"), UNLIKELY
            ):
                self.spend(2 * FUEL)
        pairs = [
            (each.type, x) for x, each in zip(values[1:], call.arguments[1:], strict=True) if each.type is not MEMORY
        ]
        words = [
            f"{type_text(type)} {('signext ' if type.kind == 'i' else 'zeroext ') * (type.bits < 32)}{value}"
            for type, value in pairs
        ]
        result = type_text(call.results[0].type) if call.results else "void"
        # It may take any number of arguments, and on x86-64 it then expects to be told of the floats.
        if target.is_users and self.machine.family != "neon":
            result += f" ({', '.join([*(type_text(type) for type, _ in pairs), '...'])})"
        instruction = f"call {result} {address}({', '.join(words)})"
        if call.results:
            self.bind(call.results[0], code.value(instruction))
        else:
            code.do(instruction)

    def check(self, check: Check) -> None:
        code, condition = self.code, check.condition
        if condition.op is not ops.WITHIN or self.varies(condition) or interval(condition.operands[0])[0] >= 0:
            self.fail_if(self.holds_anywhere(~condition), check)
            return
        # A negative index is rare. Wrapping it out of line takes three instructions off the way to each element.
        position, extent = map(self.scalar, condition.operands)
        code.store("i64", position, wrapped := code.slot("i64"))
        with self.scope_if(code.value(f"icmp uge i64 {position}, {extent}"), UNLIKELY):
            code.store("i64", moved := code.value(f"add i64 {position}, {extent}"), wrapped)
            self.fail_if(code.value(f"icmp uge i64 {moved}, {extent}"), check)
        if (node := make(ops.WRAP, *condition.operands)).op is ops.WRAP and not self.find(node):
            self.bind(node, code.load("i64", wrapped))

    def fail_if(self, failed: str, check: Check) -> None:
        code = self.code
        if fallback := self.fallback(check.failure):
            code.branch(failed, fallback, UNLIKELY)
            return
        assert not self.lanes, "a loop on lanes may raise only inside an attempt"
        with self.scope_if(failed, UNLIKELY):
            for position, value in enumerate(check.values[:MOST_FAILURE_VALUES]):
                store_word(code, value.type, self.scalar(value), "%context", Context.VALUES + position)
            self.shared.links.checks.extend([check] * bool(check.failure))
            self.exit_on(str(Status.RERUN + (len(self.shared.links.checks) if check.failure else 0)))

    def branch(self, branch: Branch) -> None:
        code, inherited, chosen = self.code, self.inherited, [each for each in self.chosen if not self.find(each)]
        results, self.chosen = [self.slot_for(each) for each in (*branch.results, *chosen)], []

        def side(block: Block, *, taken: bool) -> None:
            self.inherited = inherited
            yields = (*block.yields, *(each.operands[1 if taken else 2] for each in chosen))
            # With a constant, LLVM jumps straight to where the result would lead.
            yields = tuple(constant(taken, BOOL) if each is branch.condition else each for each in yields)
            with self.scope():
                self.block(Block(block.statements, yields), results)

        if branch.condition is None:
            fallback, after = code.new_label(), code.new_label()
            self.attempts.append((branch.catches, fallback))
            side(branch.then, taken=True)
            self.attempts.pop()
            code.lines += [f"br label %{after}", f"{fallback}:"]
            side(branch.otherwise, taken=False)
            code.start(after)
        elif branch.condition.is_constant:
            side(branch.then if branch.condition.value else branch.otherwise, taken=branch.condition.value)
        elif isinstance(condition := self.get(branch.condition), str):
            code.either(condition, lambda: side(branch.then, taken=True), lambda: side(branch.otherwise, taken=False))
        else:
            self.divergent_branch(branch, branch.condition, results)
        for value, slot in zip((*branch.results, *chosen), results, strict=True):
            self.bind(value, slot.get())

    def divergent_branch(self, branch: Branch, condition: Expr, results: list[Slot]) -> None:
        """Run each side that some lane takes, under a mask."""
        for slot in results:
            slot.set(constant(0, slot.type))
        for taken, block in ((condition, branch.then), (~condition, branch.otherwise)):
            if block != Block():
                mask = self.active(taken)

                def blend(mask: tuple[str, ...] = mask, block: Block = block) -> None:
                    for slot, value in zip(results, block.yields, strict=True):
                        slot.blend(mask, value)

                with self.scope_if(self.any_lane(mask)), self.under(mask):
                    self.block(Block(block.statements), (), (), blend)

    def parallel_loop(self, loop: Loop) -> None:
        code, captured = (
            self.code,
            sorted(summarize(loop).uses, key=lambda variable: (variable is THREADS, variable.serial)),
        )
        task = _Emitter(self.shared, f"task{len(self.shared.module.parts)}", "i64 %number")
        task.aligned = self.aligned
        task.receive(captured)
        task.bind(loop.counter, "%number")
        task.attempts.append(((), "failed"))
        row = self.shared.probes.tasks.get(loop)
        with nullcontext() if row is None else task.timers.timing(row, Reading.TASK_TICKS):
            task.block(loop.body, ())
        task.code.lines += ["br label %done", "failed:"]
        task.exit_on(str(Status.RERUN.value))
        task.code.start("done")
        task.finish()

        frame, status, count = code.slot(f"[{len(captured)} x i64]"), code.slot("i64"), self.scalar(loop.count)
        for position, variable in enumerate(captured):
            store_word(code, variable.type, self.scalar(variable), frame, position)
        self.give_fuel()
        # Functions that are the same but for their names are compiled once.
        parts, name = self.shared.module.parts, task.code.name
        function = self.shared.tasks.setdefault(parts[name].replace(f"@{name}(", "@(", 1), f"@{name}")
        parts[name] = parts[name] if function == f"@{name}" else ""

        probation = code.module.once(
            "probation", lambda: f"@probation = internal global [{len(Probation)} x i64] zeroinitializer, align 64"
        )

        def call(*arguments: str) -> None:
            code.store("i64", code.call("i64", *arguments), status)

        code.either(
            code.value(f"icmp eq i64 {count}, 1"),
            lambda: call(function, "ptr %context", f"ptr {frame}", "i64 0"),
            lambda: call(
                self.scalars.service(Service.PARALLEL),
                "ptr %context",
                f"ptr {function}",
                f"ptr {frame}",
                f"i64 {count}",
                f"ptr {self.scalars.choose(MEMORY, self.scalar(loop.is_brief), probation, 'null')}",
            ),
        )
        self.take_fuel()
        outcome = code.load("i64", status)
        if fallback := self.fallback(None):
            code.branch(code.value(f"icmp eq i64 {outcome}, {Status.RERUN.value}"), fallback, UNLIKELY)
        self.exit_on(outcome)
