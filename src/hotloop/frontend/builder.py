"""The program under construction, and what is known at the point where it grows."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from hotloop.errors import CompileError, Location
from hotloop.frontend.lessons import Lessons
from hotloop.ir import ops
from hotloop.ir.expr import FALSE, TRUE, Expr, Var, constant, make, postorder, substitute, terms_of
from hotloop.ir.program import Check, Failure, Load, Statement, Store
from hotloop.ir.symbolic import Assumptions, Prover, facts_from, interval
from hotloop.ir.types import BOOL, INDEX, SIGNED

if TYPE_CHECKING:
    from hotloop.frontend.calls import Caller
    from hotloop.frontend.inputs import Inputs
    from hotloop.frontend.numpy.masks import Chosen
    from hotloop.frontend.objects.trails import Room
    from hotloop.frontend.values import Mutable, Snapshot

MOST_STATEMENTS = 200_000


class Raises(Exception):
    """The code that is being traced always raises here. The check that does so has been emitted."""


class NeedsUnrolling(CompileError):
    """Something must be known while compiling, which it might be if a loop around it were unrolled."""


class Region:
    """A block that may run any number of times. Objects that are older get their state back when it closes."""

    def __init__(self) -> None:
        self.is_open = True
        # Set if its statements have become part of the region around it.
        self.merged_into: Region | None = None
        self.before: dict[int, Snapshot] = {}
        self.after: dict[int, Snapshot] = {}

    @property
    def home(self) -> Region:
        return self.merged_into.home if self.merged_into else self

    def close(self) -> None:
        self.is_open = False
        self.after = {key: old.owner.snapshot() for key, old in self.before.items()}
        for old in self.before.values():
            old.owner.restore(old.layout, old.parts)


@dataclass(slots=True, eq=False)
class Catch:
    """A handler of a `try` whose body is being traced. `remember` keeps the exception, if the handler needs it."""

    kinds: tuple[type[BaseException], ...]
    remember: Callable[[Any], None] | None
    loop_depth: int
    region: Region
    caught: int = 0
    # Each object that the body has changed, with `caught` at that time, or -1 if that was inside a loop.
    changed: list[tuple[Mutable, int]] = field(default_factory=list)


class Builder:
    inputs: Inputs
    caller: Caller

    def __init__(self, at: Location, assumptions: Assumptions, equalities: dict[Var, Expr], lessons: Lessons) -> None:
        self.at, self.assumptions, self.lessons = at, assumptions, lessons
        # Inputs that are known to equal something else. The next trace starts from these.
        self.equalities = equalities
        self._known_at_start = len(equalities)
        self.prologue: list[Statement] = []
        self._made_at_start: dict[Hashable, Any] = {}
        self.statements: list[Statement] = []
        self.facts: list[Expr] = []
        self.root = self.region = Region()
        self.loop_depth = 0
        # Whether a loop around this point is short and fixed, so that asking to unroll it would work.
        self.may_unroll = False
        self.emitted = 0
        self.catching: list[Catch] = []
        # The settings of the `np.errstate` blocks around this point, if any of them raises.
        self.errstate: dict[str, str] = {}
        # The expressions that hold a float16 exactly, each with the bits that it was read from, if any.
        self.halves: dict[Expr, Expr | None] = {}
        # Whether the definition that is running can round to one.
        self.takes_halves = True
        self.tracing_wrapped: set[Any] = set()
        # How many derivatives are being taken of this point, and meanwhile each view that a merge has made.
        self.differentiating = 0
        self.inside_rules: list[object] = []
        # For each address that has been taken: its variable, its memory, and where that was.
        self.addresses: list[tuple[Var, Expr, Region]] = []
        self.trails: list[Room] = []
        # The assignments whose order would matter if their two memories overlapped, which only the whole trace shows.
        self.unplaced: list[tuple[Location, Expr, Expr]] = []
        # For each mask: the last statement of its latest count, and what that found.
        self.selections: dict[Hashable, tuple[Statement, Chosen]] = {}
        self.merged_views: dict[Expr, dict[Expr, tuple[int, ...]]] = {}

    @property
    def will_restart(self) -> bool:
        """A trace that learns that two extents are equal is repeated, so that they are one from the start."""
        return len(self.equalities) > self._known_at_start or self.lessons.outdated

    def restart_here(self) -> None:
        self._known_at_start = len(self.equalities)
        self.prologue.clear()
        self._made_at_start.clear()

    def emit(self, statement: Statement) -> None:
        self.emitted += 1
        if self.emitted > MOST_STATEMENTS:
            refuse(f"the function grows past {MOST_STATEMENTS:,} operations", "compile it in smaller parts")
        self.statements.append(statement)

    @property
    def is_plain(self) -> bool:
        """Whether what is emitted will run on the host as it stands, so that it may be shaped for that."""
        return not (self.differentiating or self.assumptions.device)

    @contextmanager
    def nested(self, condition: Expr = TRUE, *, loop: bool = False) -> Iterator[list[Statement]]:
        """Collect the statements of a block that runs only where `condition` holds."""
        saved = self.statements, self.facts, self.region, self.loop_depth
        self.statements, self.facts, self.region = [], self.facts + facts_from(condition), Region()
        self.loop_depth += loop
        try:
            yield self.statements
        finally:
            self.region.close()
            self.statements, self.facts, self.region, self.loop_depth = saved

    def adopt(self, statements: list[Statement], region: Region) -> None:
        """Make a closed region part of this one."""
        self.statements += statements
        region.merged_into = self.region
        for new in region.after.values():
            new.owner.change(new.layout, new.parts)

    @contextmanager
    def at_start(self) -> Iterator[None]:
        """Emit statements that run once, before all others."""
        saved = self.statements, self.facts, self.region, self.loop_depth, self.catching
        self.statements, self.facts, self.region, self.loop_depth, self.catching = self.prologue, [], self.root, 0, []
        try:
            yield
        finally:
            self.statements, self.facts, self.region, self.loop_depth, self.catching = saved

    def once(self, key: Hashable, produce: Callable[[], Any]) -> Any:
        """Return a value that is computed at the start, and shared by all who ask with the same key."""
        if key not in self._made_at_start:
            with self.at_start():
                self._made_at_start[key] = produce()
        return self._made_at_start[key]

    @contextmanager
    def located(self, at: Location) -> Iterator[None]:
        before, self.at = self.at, at
        try:
            yield
        finally:
            self.at = before

    @contextmanager
    def with_halves(self, allowed: bool) -> Iterator[None]:
        before, self.takes_halves = self.takes_halves, allowed
        try:
            yield
        finally:
            self.takes_halves = before

    def load(self, buffer: Expr, index: Sequence[Expr]) -> Var:
        result = Var("value", buffer.type)
        self.emit(Load(self.at, result, buffer, tuple(index)))
        return result

    def store(self, buffer: Expr, index: Sequence[Expr], value: Expr, combine: ops.Op | None = None) -> None:
        self.emit(Store(self.at, buffer, tuple(index), value, combine))

    def check(self, condition: Expr, kind: type[BaseException], message: str, *values: Expr) -> None:
        self.require(condition, Failure(kind, (message,)), values)

    def limit(self, condition: Expr, message: str, kind: type[BaseException] = OverflowError) -> None:
        """Check what plain Python would not need, so that no handler takes the error."""
        self.require(condition, Failure(kind, (message,), is_limit=True))

    def require(self, condition: Expr, failure: Failure, values: Sequence[Expr] = (), error: Any = None) -> None:
        """`error` is the exception itself, where the failure only stands for it."""
        if condition is TRUE:
            return
        catch = next((each for each in reversed(self.catching) if failure.is_caught_by(each.kinds)), None)
        if catch:
            catch.caught += 1
            if catch.remember:
                self.caller.on_failure(~condition, (failure, values) if error is None else error, catch.remember)
        self.emit(Check(self.at, condition, failure, tuple(values)))
        if condition is FALSE:
            raise Raises

    def fail(self, error: BaseException) -> NoReturn:
        self.require(FALSE, Failure(type(error), error.args))
        raise AssertionError

    def refuse_unless(self, condition: Expr, problem: str, remedy: str) -> None:
        """Raise CompileError at run time, for a case that only some values reach."""
        self.require(condition, Failure(CompileError, (problem, remedy, self.at)))

    def proves(self, condition: Expr) -> bool:
        return Prover(self.facts).holds(condition)

    def assumes(self, condition: Expr) -> bool:
        """Whether `condition` holds, if need be by guarding the inputs."""
        return Prover(self.facts, self.assumptions).holds(self.canonical(condition))

    def relies_on(self, condition: Expr) -> bool:
        """Like `assumes`, for what cannot be compiled otherwise. So general code guards it too."""
        return self.assumes(condition) or (self.assumptions.gives(condition) and self.assumptions.decide(condition))

    def canonical(self, expr: Expr) -> Expr:
        return expr if expr.variables.isdisjoint(self.equalities) else substitute(expr, self.equalities)

    def unify(self, a: Expr, b: Expr) -> bool:
        """Whether two indices are equal. If only the inputs say so, one input becomes the other."""
        gap = self.canonical(a - b)
        if gap.is_constant:
            return not gap.value
        if not self.assumptions.gives(gap):
            return self.assumes(gap.equals(0)) or self._unify_inside(self.canonical(a), self.canonical(b))
        if self.assumptions.example(gap):
            return not self.assumptions.general and self.assumptions.decide(gap.equals(0))
        for atom, factor in reversed(terms_of(gap)[0].items()):
            value = atom - gap * factor
            if isinstance(atom, Var) and abs(factor) == 1 and atom not in value.variables:
                for variable, other in self.equalities.items():
                    self.equalities[variable] = substitute(other, {atom: value})
                self.equalities[atom] = value
                return True
        return self.assumptions.decide(gap.equals(0))

    def _unify_inside(self, a: Expr, b: Expr) -> bool:
        """The same slice of two arrays has one length, if they have."""
        own = a.variables - b.variables, b.variables - a.variables
        if self.assumptions.general or any(len(each) != 1 for each in own):
            return False
        (x,), (y,) = own
        is_alike = x.type is y.type and self.known(x) is not None and self.known(x) == self.known(y)
        return is_alike and substitute(a, {x: y}) is b and self.assumptions.adopts(2) and self.unify(x, y)

    def known(self, expr: Expr) -> Any:
        """Return this call's value of `expr` if the inputs give it, else None. Nothing is guarded."""
        return self.assumptions.example(expr) if self.assumptions.gives(expr) else None

    def settle(self, condition: Expr) -> Expr:
        """Return `condition`, as a guarded constant if the inputs decide it."""
        return constant(self.assumptions.decide(condition), BOOL) if self.assumptions.knows(condition) else condition

    def fix(self, expr: Expr, what: str) -> Any:
        """Return the value of `expr`, and compile again for any other."""
        value = self.known(expr)
        if value is None:
            raise NeedsUnrolling(
                f"{what} must be known before the function runs, but it is computed on the way",
                "use a constant, an argument or an array's shape",
                self.at,
            )
        if expr.type is INDEX:
            self.unify(expr, constant(value))
        else:
            self.assumptions.decide(expr.equals(value) if value == value else expr.differs(expr))
        return value

    def fits(self, wide: Expr) -> Expr:
        """Return the condition that a wide integer fits half its width."""
        half = SIGNED[wide.type.bits // 2]
        low, high = interval(wide)
        if (low < half.low or high > half.high) and self.loop_depth and self.fits_with_usual_inputs(wide):
            return TRUE
        return TRUE if half.low <= low and high <= half.high else make(ops.FITS, wide)

    def fits_with_usual_inputs(self, wide: Expr) -> bool:
        """Guard that the inputs in `wide` are under 2**31, where that is so and is enough."""
        inputs: set[Var] = set()
        pending, seen = [wide], set[Expr]()
        while pending:
            for node in list(postorder((pending.pop(),), seen)):
                seen.add(node)
                if isinstance(node, Var) and node.type is INDEX:
                    pending += [bound for bound in (node.low, node.high) if bound is not None]
                    inputs |= node.variables & self.assumptions.inputs
        limit = 2**31
        usual = {each: (max(interval(each)[0], -limit), limit) for each in sorted(inputs, key=lambda x: x.serial)}
        low, high = interval(wide, dict(usual))  # type: ignore[arg-type]
        half = SIGNED[wide.type.bits // 2]
        return half.low <= low and high <= half.high and all(self.assumes((x <= limit) & (x >= -limit)) for x in usual)


_active: list[Builder] = []


def current() -> Builder:
    return _active[-1]


@contextmanager
def building(builder: Builder) -> Iterator[None]:
    _active.append(builder)
    try:
        yield
    finally:
        _active.pop()


def refuse(problem: str, remedy: str) -> NoReturn:
    raise CompileError(problem, remedy, current().at)
