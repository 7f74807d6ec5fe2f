"""Programs: structured SSA over interned expressions.

Statements are never changed once built. A *stage*, `buffer[index] = expression` over a box, is a
nest of loops marked `independent`: whole-array code is born that way, and dependence analysis
gives scalar loops the same mark.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hotloop.errors import CompileError, Location
from hotloop.ir import ops
from hotloop.ir.expr import FALSE, TRUE, UNBOUNDED, ZERO, Expr, Var, constant, make, product, select
from hotloop.ir.interface import Result
from hotloop.ir.symbolic import Assumptions
from hotloop.ir.types import INDEX, MEMORY, Type


def make_buffer(type: Type, memory: Expr, offset: Expr, shape: Sequence[Expr], strides: Sequence[Expr]) -> Expr:
    return make(ops.BUFFER, memory, offset, *shape, *strides, type=type)


def dense_strides(size: int, shape: Sequence[Expr], order: Sequence[int]) -> list[Expr]:
    """Return byte strides with no gaps. `order` lists the axes from outermost to innermost."""
    strides, step = [ZERO] * len(shape), constant(size)
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return strides


def fresh_buffer(name: str, type: Type, shape: Sequence[Expr], order: Sequence[int]) -> Expr:
    return make_buffer(type, Var(name, MEMORY, role="fresh"), ZERO, shape, dense_strides(type.size, shape, order))


def memory_of(buffer: Expr) -> Expr:
    return buffer.operands[0]


def shape_of(buffer: Expr) -> tuple[Expr, ...]:
    return buffer.operands[2 : len(buffer.operands) // 2 + 1]


def bytes_of(buffer: Expr) -> Expr:
    """Return the size of its elements together, without any gaps."""
    return product(shape_of(buffer)) * buffer.type.size


def strides_of(buffer: Expr) -> tuple[Expr, ...]:
    return buffer.operands[len(buffer.operands) // 2 + 1 :]


def address_of(buffer: Expr, index: Sequence[Expr]) -> Expr:
    """Return an element's distance in bytes from the start of its memory."""
    return sum((i * stride for i, stride in zip(index, strides_of(buffer), strict=True)), buffer.operands[1])


def counter(name: str, count: Expr) -> Var:
    return Var(name, INDEX, ZERO, count - 1)


class Block(NamedTuple):
    statements: tuple[Statement, ...] = ()
    yields: tuple[Expr, ...] = ()


class Failure(NamedTuple):
    """An exception to raise. If the check has values, they fill the `{}` in the one argument, or else they are it."""

    kind: type[BaseException]
    arguments: tuple[Any, ...]
    # The scalar type that each value is shown as, if they are not all ints.
    kinds: tuple[type, ...] = ()
    # Whether it reports a limit of hotloop's, such as the width of an int.
    is_limit: bool = False

    def is_caught_by(self, kinds: tuple[type[BaseException], ...]) -> bool:
        """The plain function would not have raised hotloop's own error, so its handlers must not hide one."""
        return issubclass(self.kind, kinds) and self.kind is not CompileError and not self.is_limit

    def build(self, values: Sequence[Any]) -> BaseException:
        values = [kind(value) for kind, value in zip(self.kinds, values, strict=True)] if self.kinds else values
        if values and not self.arguments:
            return self.kind(values[0] if len(values) == 1 else tuple(values))
        return self.kind(self.arguments[0].format(*values)) if values else self.kind(*self.arguments)


@dataclass(slots=True, eq=False)
class Statement:
    at: Location
    summary: Any = field(default=None, init=False, repr=False)

    @property
    def operands(self) -> tuple[Expr, ...]:
        """The expressions that this reads itself, apart from those in its blocks."""
        raise NotImplementedError

    @property
    def defines(self) -> tuple[Var, ...]:
        """The variables that later statements can use."""
        return ()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()


@dataclass(slots=True, eq=False)
class Allocate(Statement):
    """Define the memory of a dense buffer, with undefined contents."""

    buffer: Expr
    order: tuple[int, ...]

    @property
    def memory(self) -> Var:
        memory = memory_of(self.buffer)
        assert isinstance(memory, Var)
        return memory

    @property
    def operands(self) -> tuple[Expr, ...]:
        return shape_of(self.buffer)

    @property
    def defines(self) -> tuple[Var, ...]:
        return (self.memory,)


@dataclass(slots=True, eq=False)
class Load(Statement):
    result: Var
    buffer: Expr
    index: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.buffer, *self.index)

    @property
    def defines(self) -> tuple[Var, ...]:
        return (self.result,)


@dataclass(slots=True, eq=False)
class Store(Statement):
    """With `combine`, update the element by that op; such updates of one memory may be reordered."""

    buffer: Expr
    index: tuple[Expr, ...]
    value: Expr
    combine: ops.Op | None = None

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.buffer, *self.index, self.value)


@dataclass(slots=True, eq=False)
class Prefetch(Statement):
    """A hint that an element will be read soon. It has no effect, and may lie outside its buffer."""

    buffer: Expr
    index: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.buffer, *self.index)


@dataclass(slots=True, eq=False)
class Check(Statement):
    """Raise `failure` unless `condition` holds. With no failure, have the call rerun in order."""

    condition: Expr
    failure: Failure | None
    values: tuple[Expr, ...] = ()

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.condition, *self.values)


@dataclass(slots=True, eq=False)
class Branch(Statement):
    """Run one of two blocks, whose yields become `results`.

    With no condition, `then` is an attempt: if a check in it fails, `otherwise` runs instead. With
    `catches` it is the user's own `try`: only those exceptions count, and what `then` wrote stays.
    """

    condition: Expr | None
    then: Block
    otherwise: Block
    results: tuple[Var, ...] = ()
    catches: tuple[type[BaseException], ...] = ()

    @property
    def operands(self) -> tuple[Expr, ...]:
        return () if self.condition is None else (self.condition,)

    @property
    def defines(self) -> tuple[Var, ...]:
        return self.results

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise


def bind(at: Location, variables: Sequence[Var], values: Sequence[Expr]) -> Branch:
    """Return a statement that only defines `variables`."""
    return Branch(at, TRUE, Block((), tuple(values)), Block((), tuple(values)), tuple(variables))


class HostFunction(NamedTuple):
    """A Python function. `arguments` says how to box a call's arguments, and `returns` how to fill its results."""

    name: str
    function: Any
    arguments: Result
    returns: Result
    # It only computes its result, so it may run again, or not at all.
    is_pure: bool = False
    # Given a result and the arguments, it copies the arrays that had to be dense and held by nothing else.
    repair: Any = None
    # The names by which the last of its arguments are passed.
    keywords: tuple[str, ...] = ()


class Routine:
    """A recursive function. Its program is set once it has been traced."""

    program: Program

    def __init__(self, name: str) -> None:
        self.name = name


class Foreign(NamedTuple):
    """A C function of numbers, with one result or none.

    A call's first argument is its address. A memory among the others is only kept alive.
    """

    name: str
    # One of the user's may use those memories, take long, and wait for a thread that needs the GIL.
    is_users: bool = False
    releases_gil: bool = False


class Rule(NamedTuple):
    """Does nothing, but gives the derivative of some arrays. It appears only inside a function being differentiated.

    A call's arguments are the memory and the extents of each dense array, and then the other values that the
    results were computed from. `arrays` has their dtypes and dimensions: inputs, outputs, and what `backward` needs.
    """

    name: str
    arrays: tuple[tuple[tuple[Any, int], ...], ...]
    backward: Callable[..., Any]


# Takes no arguments, and gives the bytes of stack that the kernel has used so far.
STACK_USED = Foreign("stack used")
# These take one argument, and give a memory's address, that of its host's object, and the number at an address.
ADDRESS_OF, OBJECT_OF, WORD_AT = Foreign("address of"), Foreign("object of"), Foreign("word at")
# Takes an address, and the number to put there.
STORE_AT = Foreign("store at")
# Takes the address of a Python lock. The kernel holds that until it takes another, calls Python or ends.
HOLD_LOCK = Foreign("hold lock")
# Takes no arguments, and gives zero while the kernel has the GIL.
THREAD_STATE = Foreign("thread state")
# The C library's own, for results that must have NumPy's or Python's very bits.
C_LOG, C_EXP = Foreign("log"), Foreign("exp")
BUILT_IN = (STACK_USED, ADDRESS_OF, OBJECT_OF, WORD_AT, STORE_AT, HOLD_LOCK, THREAD_STATE, C_LOG, C_EXP)


@dataclass(slots=True, eq=False)
class Call(Statement):
    """It may raise, and may read and write any memory that has been handed to a call."""

    target: HostFunction | Routine | Foreign | Rule
    arguments: tuple[Expr, ...]
    results: tuple[Var, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.arguments

    @property
    def defines(self) -> tuple[Var, ...]:
        return self.results


class Carry(NamedTuple):
    """A value handed from one iteration to the next.

    With `combine`, the next value is `combine(variable, something else)`, and nothing else reads it.
    """

    variable: Var
    initial: Expr
    result: Var
    combine: ops.Op | None = None
    # NumPy sums these pairwise, so one long chain of additions would be less accurate.
    pairwise: bool = False


@dataclass(slots=True, eq=False)
class Loop(Statement):
    """Run `body` for `counter` in range(count), and stop early after an iteration where `proceed` is false.

    The body yields the next value of each carry.
    """

    counter: Var
    count: Expr
    body: Block
    carries: tuple[Carry, ...] = ()
    proceed: Expr = TRUE
    # Iterations can run in any order, apart from the carries and stores that combine.
    independent: bool = False
    obstacle: str = ""
    # The other loops and whole-array operations that were fused into this one.
    fused: tuple[Location, ...] = ()
    # Iteration k of a float sum goes to partial sum k % partials. 0 leaves the choice open.
    partials: int = 0
    # "sum" or "scatter", if a specialized variant must keep the plan below because a float result shows it.
    pinned: str = ""
    # For a pinned loop on threads, the instructions of one iteration, by the parameters alone.
    work: Expr | None = None
    # Set by scheduling: the number that its decisions go by, about how many iterations it has if the count does
    # not tell, how many of the program's iterations each does, and what it is for if the program has no such loop.
    label: int = 0
    usual: int = 0
    jam: int = 1
    role: str = ""
    # Also set by scheduling. On lanes, shifts between registers replace the arithmetic that neighbours share (1), or
    # their loads too (2). With `in_phase`, those loads run ahead until they are whole vectors from the store.
    shifts: int = 0
    in_phase: bool = False
    # Set by lowering, from the schedule, unless they are settled before.
    lanes: int = 1
    vectors: int = 1
    masked: bool = False
    parallel: bool = False
    # Where this holds of a parallel loop, threads may cost it more than they save.
    is_brief: Expr = FALSE

    @property
    def is_unbounded(self) -> bool:
        """Whether it may run until `proceed` ends it, as a `while` loop does."""
        return UNBOUNDED in (self.count, *self.count.operands)

    @property
    def enters(self) -> Expr:
        """Whether it has a first iteration."""
        return self._by_case(lambda count: count > 0)

    @property
    def goes_on(self) -> Expr:
        """Whether an iteration is followed by another."""
        return self.proceed & self._by_case(lambda x: TRUE if x in (ZERO, UNBOUNDED) else self.counter + 1 < x)

    def _by_case(self, test: Callable[[Expr], Expr]) -> Expr:
        if self.is_unbounded and self.count.op is ops.SELECT:
            return select(self.count.operands[0], *map(test, self.count.operands[1:]))
        return test(self.count)

    @property
    def initials(self) -> tuple[Expr, ...]:
        return tuple(carry.initial for carry in self.carries)

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.count, *self.initials, *[self.is_brief] * self.parallel)

    @property
    def defines(self) -> tuple[Var, ...]:
        return tuple(carry.result for carry in self.carries)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


class Program(NamedTuple):
    name: str
    parameters: tuple[Var, ...]
    body: Block
    assumptions: Assumptions
    routines: tuple[Routine, ...] = ()


def walk(block: Block) -> Iterator[Statement]:
    """Yield every statement in `block`, each before those inside it."""
    pending = list(reversed(block.statements))
    while pending:
        statement = pending.pop()
        yield statement
        for inner in reversed(statement.blocks):
            pending += reversed(inner.statements)


def expressions_in(block: Block) -> Iterator[Expr]:
    """Yield every expression that `block` reads, once for each place that reads it."""
    for statement in walk(block):
        yield from statement.operands
        for inner in statement.blocks:
            yield from inner.yields
        if isinstance(statement, Loop):
            yield statement.proceed
    yield from block.yields


def identity(combine: ops.Op, type: Type) -> Expr:
    """Return the value that `combine` leaves every other unchanged with."""
    if combine in (ops.MINIMUM, ops.SMALLER):
        return constant(float("inf") if type.is_float else type.high, type)
    if combine in (ops.MAXIMUM, ops.LARGER):
        return constant(float("-inf") if type.is_float else type.low, type)
    return constant({ops.ADD: -0.0, ops.MULTIPLY: 1, ops.AND: -1, ops.OR: 0, ops.XOR: 0}[combine], type)


def start_of(carry: Carry) -> Expr:
    assert carry.combine
    return identity(carry.combine, carry.variable.type)


def surely_apart(a: Expr, b: Expr) -> bool:
    """Whether two memories are known not to overlap, by their roles alone."""
    roles = {getattr(a, "role", "joined"), getattr(b, "role", "joined")}
    return a is not b and "joined" not in roles and roles != {"shared"}
