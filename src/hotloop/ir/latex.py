"""A program as a LaTeX `aligned` block: equations over ranges of indices, sums, and recurrences."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from hotloop.errors import Location
from hotloop.ir import ops
from hotloop.ir.expr import NO_MEMORY, TRUE, ZERO, Expr, Var, make, postorder
from hotloop.ir.interface import ArrayInput, Interface, NumberInput, Result, Source
from hotloop.ir.notation import FUNCTIONS, Formula, Level, Symbol, applied, choice, formula, operator_name, spell, words
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Call,
    Carry,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    address_of,
    expressions_in,
    identity,
    memory_of,
    shape_of,
    strides_of,
    surely_apart,
    walk,
)
from hotloop.ir.summary import summarize
from hotloop.ir.types import MEMORY

# In symbols. A longer formula gets a name if it is used twice, or in any case.
_LONGEST_REPEATED, _LONGEST = 4, 30
_SERIES = {ops.ADD: r"\sum", ops.MULTIPLY: r"\prod", ops.AND: r"\bigwedge", ops.OR: r"\bigvee", ops.XOR: r"\bigoplus"}
_PARTS = (r"\operatorname{Re} ", r"\operatorname{Im} ")
# The compiler's own names, which say nothing.
_MADE_UP = ("value", "total", "element", "array", "temporary", "result")
# The steps to an object that the user has a name for.
_NAMED = ("argument", "element", "key", "attribute", "contents")

Path = tuple[int, ...]
E = TypeVar("E", bound=Expr)


def format_latex(
    program: Program, interface: Interface, titles: Mapping[Path, Symbol], name_at: Callable[[Location], str | None]
) -> str:
    """`titles` name the results at some places in nested tuples, and `name_at` the array that a place makes."""
    rows = _Writer(program, interface, titles, name_at).rows()
    if any(row.indent or not row.left for row in rows):
        lines = ["&" + r"\quad " * row.indent + row.spelled(" ") for row in rows]
    else:
        lines = [row.spelled(" &") for row in rows]
    return "\n".join([r"\begin{aligned}", " \\\\\n".join(lines), r"\end{aligned}"])


class _Row(NamedTuple):
    """An equation or, with no left side, a heading."""

    left: str
    right: str
    relation: str = "="
    ranges: tuple[str, ...] = ()
    indent: int = 0

    def spelled(self, gap: str) -> str:
        text = f"{self.left}{gap}{self.relation} {self.right}" if self.left else self.right
        return text + (rf" \qquad \left({', '.join(self.ranges)}\right)" if self.ranges else "")


class _Scope(NamedTuple):
    """`indices` are the subscripts of a value that is defined here, and `counters` all the letters in use."""

    rows: list[_Row]
    depth: int = 0
    indices: tuple[str, ...] = ()
    counters: tuple[str, ...] = ()


class _Value(NamedTuple):
    """`size` counts symbols. The formula is out of date once one of the memories that it `reads` is written."""

    formula: Formula
    size: int = 1
    reads: frozenset[Expr] = frozenset()


def _joined(text: Formula, parts: Sequence[_Value], *memories: Expr) -> _Value:
    return _Value(text, 1 + sum(x.size for x in parts), frozenset(memories).union(*(x.reads for x in parts)))


def _written_by(statement: Statement) -> list[Expr]:
    """`NO_MEMORY` is not surely apart from any."""
    inside = walk(Block((statement,)))
    return [memory_of(x.buffer) if isinstance(x, Store) else NO_MEMORY for x in inside if isinstance(x, Store | Call)]


class _Writer:
    def __init__(
        self,
        program: Program,
        interface: Interface,
        titles: Mapping[Path, Symbol],
        name_at: Callable[[Location], str | None],
    ) -> None:
        self.body, self.interface, self.titles, self.name_at = program.body, interface, titles, name_at
        roots = list(expressions_in(program.body))
        self.uses = Counter(roots) + Counter(x for node in postorder(roots) for x in node.operands)
        self.unread = Counter(variable for root in roots for variable in root.variables)
        self.values: dict[Expr, _Value] = {}
        # The variables whose formulas stand in for them, and read memory.
        self.inlined: dict[Var, None] = {}
        self.scopes, self.homes = [_Scope([])], dict[Expr, _Scope]()
        self.symbols: dict[Expr, Symbol] = {}
        self.taken: set[Symbol] = set()
        self.is_own_buffer: dict[Expr, Callable[[Expr], bool]] = {}
        self.complex: set[Expr] = set()
        self.series_results: set[Var] = set()
        self._name_inputs(program.parameters)
        counters = [each.counter for each in walk(self.body) if isinstance(each, Loop)]
        stems = {Symbol.named(each.name).stem for each in (*self.unread, *counters)}
        self.stores = Counter(memory_of(each.buffer) for each in walk(self.body) if isinstance(each, Store))
        self.letter = next(each for each in (*"tsuvw", r"\tau", r"\mathcal{T}") if each not in stems)
        self.numbers = itertools.count(1)

    def _unique(self, symbol: Symbol) -> Symbol:
        variants = (symbol._replace(stem=f"{{{symbol.stem}{chr(39) * k}}}") for k in (1, 2))
        numbered = (symbol._replace(labels=(*symbol.labels, str(k))) for k in itertools.count(3))
        found = next(each for each in itertools.chain([symbol], variants, numbered) if each not in self.taken)
        self.taken.add(found)
        return found

    def _name_inputs(self, parameters: Sequence[Var]) -> None:
        for step in self.interface.steps:
            if isinstance(step, NumberInput) and any(part in self.unread for part in step.parts):
                symbol = self._unique(_symbol_of(step.parts[0].name, step.source))
                for part, prefix in zip(step.parts, _PARTS if len(step.parts) > 1 else ("",), strict=True):
                    self.values[part] = _Value(symbol._replace(around=(prefix, "")).at())
            elif isinstance(step, ArrayInput):
                self._name_array(step)
        for parameter in parameters:
            if parameter not in self.values and parameter in self.unread:
                self.values[parameter] = _Value(Symbol.named(parameter.name).at())

    def _name_array(self, array: ArrayInput) -> None:
        self.symbols[array.memory] = symbol = self._unique(_symbol_of(array.memory.name, array.source))
        self.values[array.memory] = _Value(symbol.at())
        for axis, extent in enumerate(array.shape):
            labels = (symbol.at().text, *[str(axis)] * (len(array.shape) > 1))
            self.values[extent] = _Value(self._unique(Symbol("N", labels)).at())
        self.complex.update([array.memory] * (array.dtype.kind == "c"))

        def is_own(buffer: Expr) -> bool:
            pairs = zip(array.shape, shape_of(buffer), strict=False)
            return (
                buffer.operands[1] is ZERO
                and len(shape_of(buffer)) == len(array.shape) + (array.dtype.kind == "c")
                and all(a is b or a.equals(b) in self.interface.equalities for a, b in pairs)
            )

        self.is_own_buffer[array.memory] = is_own

    def title(self, path: Path) -> Symbol:
        return self.titles.get(path) or Symbol(r"\mathrm{result}", tuple(map(str, path)))

    def rows(self) -> list[_Row]:
        buffers = {x.memory: x.buffer for x in walk(self.body) if isinstance(x, Allocate)}
        others = []
        for path, result in self.interface.result.leaves():
            fields = [self.body.yields[position] for position in result.positions]
            if result.form == "array" and fields[0] not in self.symbols and _is_all_of(fields, buffers):
                self.symbols[fields[0]] = self.title(path)
                self.complex.update([fields[0]] * (result.detail.kind == "c"))
            else:
                others.append((path, result))
        self.block(self.body)
        for path, result in others:
            self.result(path, result)
        return self.scopes[0].rows

    def result(self, path: Path, result: Result) -> None:
        name, fields = self.title(path).at(), [self.body.yields[position] for position in result.positions]
        if result.form == "number":
            for part, prefix in zip(fields, _PARTS if len(fields) > 1 else ("",), strict=True):
                self.assign(formula(prefix + name.text, Level.POWER) if prefix else name, part)
        elif result.form == "array":
            self.equate(
                name, formula(words("a view of ") * (fields[2] is not TRUE) + self.read(fields[0]).formula.text)
            )
        elif result.form == "constant" and isinstance(result.detail, int | float | complex | str):
            self.equate(name, formula(words(repr(result.detail))))
        elif result.form == "choice":
            alternatives = []
            for item in result.items:
                with self.inside() as rows:
                    for leaf in item.leaves(path):
                        self.result(*leaf)
                alternatives.append(rows)
            # They often differ only in the type of a number.
            if all(rows == alternatives[0] for rows in alternatives):
                self.scopes[-1].rows.extend(alternatives[0])
                return
            headings = [_heading("if ", self.read(each).formula.text) for each in fields]
            for heading, rows in zip([*headings, words("otherwise:")], alternatives, strict=True):
                self.under(heading, rows)

    def assign(self, name: Formula, root: Expr) -> None:
        """Let `name` stand for the value from here on, if that is needed again."""
        is_local = self.home_of(root) is self.scopes[-1]
        value = self.read(root, is_named=is_local)
        self.equate(name, value.formula)
        if is_local and value.size > _LONGEST_REPEATED and root.operands:
            self.values[root] = _Value(name)

    def equate(self, left: Formula, right: Formula, relation: str = "=", scope: _Scope | None = None) -> None:
        (scope or self.scopes[-1]).rows.append(
            _Row(left.text, right.text if right.cases else right.at(Level.SUM), relation)
        )

    def fresh(self, name: str = "") -> Symbol:
        if name.isidentifier() and name not in _MADE_UP:
            return self._unique(Symbol.named(name))
        return self._unique(Symbol(self.letter, (str(next(self.numbers)),)))

    def home_of(self, node: Expr) -> _Scope:
        """Return the outermost scope that has all its variables."""
        homes = (self.homes.get(each, self.scopes[0]) for each in node.variables)
        return max(homes, key=lambda each: each.depth, default=self.scopes[0])

    def give_name(self, node: Expr) -> None:
        scope = self.home_of(node)
        name = self.fresh(getattr(node, "name", "")).at(*scope.indices)
        self.equate(name, self.values[node].formula, scope=scope)
        self.values[node] = _Value(name)

    def define(self, variable: Var, value: _Value) -> None:
        self.homes[variable], self.values[variable] = self.scopes[-1], value
        if self.uses[variable] > 1 and value.size > _LONGEST_REPEATED:
            self.give_name(variable)
        elif value.reads:
            self.inlined[variable] = None

    def declare(self, variable: Var) -> Formula:
        name = self.fresh(variable.name).at(*self.scopes[-1].indices)
        self.define(variable, _Value(name))
        return name

    def spell(self, root: Expr, *, is_named: bool = False) -> _Value:
        values = self.values
        for node in postorder((root,), values):
            for position, operand in enumerate(node.operands):
                if values[operand].formula.cases and not (node.op is ops.SELECT and position == 2):
                    self.give_name(operand)
            while sum(values[x].size for x in node.operands) > _LONGEST + len(node.operands):
                self.give_name(max(node.operands, key=lambda each: values[each].size))
            parts = [values[operand] for operand in node.operands]
            values[node] = value = _joined(spell(node, [each.formula for each in parts]), parts)
            is_shared = self.uses[node] > 1 and not (is_named and node is root)
            if is_shared and value.size > _LONGEST_REPEATED * (1 + node.type.is_integer):
                self.give_name(node)
        return values[root]

    def read(self, root: Expr, *, is_named: bool = False) -> _Value:
        self.unread.subtract(root.variables)
        return self.spell(root, is_named=is_named)

    def protect(self, written: Sequence[Expr]) -> None:
        """Name what has been read from these memories and is still needed, before they change."""

        def is_stale(value: _Value) -> bool:
            return any(not surely_apart(a, b) for a in value.reads for b in written)

        self.inlined = {each: None for each in self.inlined if self.unread[each] > 0}
        if stale := [each for each in self.inlined if is_stale(self.values[each])]:
            for variable in stale:
                self.give_name(variable)
                del self.inlined[variable]
            self.values = {node: x for node, x in self.values.items() if not (node.operands and is_stale(x))}

    def element(self, access: Load | Store) -> _Value:
        buffer, index, memory = access.buffer, access.index, memory_of(access.buffer)
        for each in (buffer, *index):
            self.unread.subtract(each.variables)
        symbol = self.symbols.get(memory) or Symbol(f"{{{self.spell(memory).formula.at(Level.ATOM)}}}")
        if not self.is_own_buffer.get(memory, lambda _: True)(buffer):
            symbol = Symbol(applied(operator_name("flat"), symbol.at()).text)
            index = (address_of(buffer, index) // buffer.type.size,)
        elif memory in self.complex and index[-1].is_constant:
            before, after = symbol.around
            symbol, index = symbol._replace(around=(_PARTS[index[-1].value] + before, after)), index[:-1]
        parts = [self.spell(each) for each in index]
        return _joined(symbol.at(*(each.formula.text for each in parts)), parts, memory)._replace(size=1)

    def block(self, block: Block) -> None:
        for statement in block.statements:
            match statement:
                case Allocate(memory=memory):
                    if memory not in self.symbols:
                        symbol = self.fresh(self.name_at(statement.at) or memory.name)
                        self.symbols[memory] = symbol._replace(labels=symbol.labels + self.scopes[-1].indices)
                    self.is_own_buffer[memory] = _same_as(statement.buffer)
                    self.define(memory, _Value(self.symbols[memory].at()))
                case Load():
                    self.define(statement.result, self.element(statement))
                case Store():
                    self.store(statement)
                case Call():
                    self.call(statement)
                case Branch() | Loop():
                    self.protect(_written_by(statement))
                    getattr(self, type(statement).__name__.lower())(statement)

    def store(self, store: Store) -> None:
        left, memory = self.element(store).formula, memory_of(store.buffer)
        is_fresh = getattr(memory, "role", "") == "fresh"
        index = tuple(self.spell(each).formula.text for each in store.index)
        if is_fresh and self.stores[memory] == 1 and not store.combine and index == self.scopes[-1].indices:
            # Nothing else is ever put there.
            self.protect([memory])
            self.assign(left, store.value)
            return
        right = self.read(store.value).formula
        self.protect([memory])
        if store.combine is ops.ADD:
            self.equate(
                left, -right if right.is_negative else right, rf"\mathrel{{{{{'+-'[right.is_negative]}}}{{=}}}}"
            )
        elif store.combine:
            self.equate(left, _combined(store.combine, store.value, left, right), r"\gets")
        else:
            self.equate(left, right, "=" if is_fresh else r"\gets")

    def call(self, call: Call) -> None:
        given = {each: self.read(each).formula for each in call.arguments if not each.is_constant}
        right = applied(operator_name(call.target.name), *(given[each] for each in _without_layouts(list(given))))
        self.protect([NO_MEMORY])
        names = {each: self.declare(each).text for each in call.results if each in self.unread}
        left = ", ".join(names[each] for each in _without_layouts(list(names)))
        self.scopes[-1].rows.append(_Row(left, right.text))

    @contextmanager
    def inside(self, counter: str = "", *, is_index: bool = False) -> Iterator[list[_Row]]:
        _, depth, indices, counters = self.scopes[-1]
        self.scopes.append(scope := _Scope([], depth + 1, indices + (counter,) * is_index, (*counters, counter)))
        yield scope.rows
        self.scopes.pop()

    def under(self, heading: str, rows: Sequence[_Row]) -> None:
        if rows:
            self.scopes[-1].rows.extend([_Row("", heading), *(row._replace(indent=row.indent + 1) for row in rows)])

    def branch(self, branch: Branch) -> None:
        condition = None if branch.condition is None else self.read(branch.condition).formula
        sides = []
        for block in branch.blocks:
            with self.inside() as rows:
                self.block(block)
                sides.append((rows, [self.read(each).formula for each in block.yields]))
        (then, firsts), (otherwise, seconds) = sides
        has_steps = bool(then or otherwise)
        for name, a, b in zip(map(self.declare, branch.results), firsts, seconds, strict=True):
            if condition is None or has_steps:
                then.append(_Row(name.text, a.text))
                otherwise.append(_Row(name.text, b.text))
            else:
                self.equate(name, choice(condition, a, b))
        if condition is None:
            self.under(words("try:"), then)
            self.under(words("if that fails:"), otherwise)
        else:
            self.under(_heading("if ", condition.text), then)
            self.under(words("otherwise:") if then else _heading("unless ", condition.text), otherwise)

    def loop(self, loop: Loop) -> None:
        outer = self.scopes[-1]
        # A series that is the same in each iteration is clearer by itself.
        for variable in sorted(summarize(loop).uses & self.series_results, key=lambda each: each.serial):
            if self.values[variable].size > 1:
                self.give_name(variable)
        is_bounded = not loop.is_unbounded
        count = self.read(loop.count) if is_bounded else _Value(formula(r"\infty"))
        runs_through = is_bounded and loop.proceed is TRUE
        recurrences = {x: self.fresh(x.variable.name) for x in loop.carries if not (x.combine and runs_through)}
        for carry, symbol in recurrences.items():
            self.equate(symbol.at(*outer.indices, step="0"), self.read(carry.initial).formula)
        wanted = [Symbol.named(loop.counter.name).at().text] * (loop.counter.name != "pass")
        letters = itertools.chain(wanted, "ijklmnpq", (f"i_{{{k}}}" for k in itertools.count(1)))
        index = next(x for x in letters if x not in outer.counters and Symbol(x) not in self.taken)
        terms: dict[Carry, _Value] = {}
        with self.inside(index, is_index=loop.independent or len(recurrences) < len(loop.carries)) as rows:
            self.define(loop.counter, _Value(formula(index)))
            for carry, symbol in recurrences.items():
                self.define(carry.variable, _Value(symbol.at(*outer.indices, step=index)))
            self.block(loop.body)
            # A later iteration may write what this one's terms have read.
            self.protect([] if loop.independent else _written_by(loop))
            for carry, following in zip(loop.carries, loop.body.yields, strict=True):
                if carry in recurrences:
                    self.assign(recurrences[carry].at(*outer.indices, step=f"{index}+1"), following)
                else:
                    rest = [each for each in following.operands if each is not carry.variable]
                    terms[carry] = self.read(rest[0] if rest else identity(carry.combine or ops.ADD, following.type))
            if loop.proceed is not TRUE:
                rows.append(_Row("", words("stop unless ") + self.read(loop.proceed).formula.text))
        extent = rf"0 \le {index} < {count.formula.text}"
        if loop.independent and all(row.left and not row.indent for row in rows):
            outer.rows.extend(row._replace(ranges=(extent, *row.ranges)) for row in rows)
        elif is_bounded:
            self.under(f"{words('for ')}{extent}{words(':' if loop.independent else ', in order:')}", rows)
        else:
            entry = self.read(loop.count.operands[0]).formula.text if loop.count.op is ops.SELECT else ""
            heading = rf"{words('for ')}{index} = 0, 1, \dots" + (words(" if ") + entry) * bool(entry)
            self.under(heading + words(":"), rows)
        for carry, symbol in recurrences.items():
            last = count.formula.text if runs_through else words("last")
            self.define(carry.result, _Value(symbol.at(*outer.indices, step=last)))
        for carry, term in terms.items():
            self.series_results.add(carry.result)
            self.define(carry.result, self.series(carry, term, extent, count))

    def series(self, carry: Carry, term: _Value, extent: str, count: _Value) -> _Value:
        combine, initial = carry.combine or ops.ADD, self.read(carry.initial)
        sign = _SERIES.get(combine) or FUNCTIONS[combine]
        body = term.formula.text if term.formula.cases else term.formula.at(Level.SERIES)
        total = formula(f"{sign}_{{{extent}}} {body}", Level.SERIES)
        start = carry.initial
        if not (start.is_constant and start.value == identity(combine, start.type).value):
            total = _combined(combine, start, initial.formula, total)
        return _joined(total, [initial, term, count, count])


def _combined(combine: ops.Op, model: Expr, a: Formula, b: Formula) -> Formula:
    return spell(make(combine, Var("a", model.type), Var("b", model.type)), [a, b])


def _heading(keyword: str, condition: str) -> str:
    return words(keyword) + condition + words(":")


def _without_layouts(values: Sequence[E]) -> list[E]:
    """An array stands for its extents and strides."""
    has_arrays = any(each.type is MEMORY for each in values)
    return [each for each in values if not has_arrays or each.type is MEMORY or each.type.is_float]


def _same_as(buffer: Expr) -> Callable[[Expr], bool]:
    return lambda other: other is buffer


def _symbol_of(name: str, source: Source) -> Symbol:
    """The items of a tuple, a list or a dict all have its name."""
    labels: list[str] = []
    while source.step in ("element", "key") and source.parent and source.parent.step in _NAMED:
        labels.append(Symbol.named(str(source.key)).at().text)
        source = source.parent
    symbol = Symbol.named(name)
    return symbol._replace(labels=(*symbol.labels, *reversed(labels)))


def _is_all_of(fields: Sequence[Expr], buffers: Mapping[Var, Expr]) -> bool:
    """Whether an array result is one of `buffers`, and not a view of it."""
    memory, offset, _, _, *layout = fields
    if not isinstance(memory, Var) or memory not in buffers or offset is not ZERO:
        return False
    axes = len(layout) // 2
    return layout == [*shape_of(buffers[memory])[:axes], *strides_of(buffers[memory])[:axes]]
