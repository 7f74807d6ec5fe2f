"""A program's flow of data as DOT text, with a cluster for each loop and for each side of a branch."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from hotloop.errors import Location, short_name
from hotloop.ir import ops
from hotloop.ir.expr import TRUE, Expr, Var, postorder
from hotloop.ir.interface import Interface, Result
from hotloop.ir.printer import INFIX, format_expression
from hotloop.ir.program import Allocate, Block, Branch, Call, Load, Loop, Program, Store, memory_of
from hotloop.ir.types import MEMORY

_LONGEST_LINE = 80


def format_graphviz(program: Program, interface: Interface) -> str:
    graph = _Graph()
    graph.block(program.body)
    for path, result in interface.result.leaves():
        if fields := _fields(result):
            label = "result" + "".join(f"[{position}]" for position in path)
            graph.node([label], "shape=box, peripheries=2", [program.body.yields[each] for each in fields])
    head = ["labelloc=t", f"label={_quoted(program.name)}", "node [margin=0.05, width=0.4, height=0.3]"]
    return "\n".join(["digraph {", *(f"  {line}" for line in (*head, *graph.clusters[0].lines, *graph.edges)), "}"])


def _fields(result: Result) -> list[int]:
    """An array's memory stands for its layout too."""
    own = result.positions[:1] if result.form == "array" else result.positions
    return [*own, *(position for item in result.items for position in _fields(item))]


def _quoted(*lines: str) -> str:
    """In a label, a backslash starts an escape and an ampersand an entity."""
    short = (line if len(line) <= _LONGEST_LINE else line[: _LONGEST_LINE - 3] + "..." for line in lines)
    plain = ("".join(each if each.isprintable() else " " for each in line) for line in short)
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in plain)
    return '"' + "\\n".join(escaped) + '"'


def _source(at: Location) -> str:
    return f"{short_name(at.file)}:{at.line}  {at.text.strip()}".strip()


class _Cluster(NamedTuple):
    depth: int
    lines: list[str]


class _Graph:
    def __init__(self) -> None:
        self.clusters, self.edges = [_Cluster(0, [])], list[str]()
        self.names: dict[Expr, str] = {}
        self.homes: dict[Var, _Cluster] = {}
        self.numbers = itertools.count()

    def node(self, label: Sequence[str], style: str, inputs: Sequence[Expr] = (), home: _Cluster | None = None) -> str:
        name = f"n{next(self.numbers)}"
        (home or self.clusters[-1]).lines.append(f"{name} [label={_quoted(*label)}, {style}]")
        for each in inputs:
            self.edge(each, name)
        return name

    def edge(self, source: Expr, target: str, style: str = "") -> None:
        if source.is_constant:
            name = self.node([repr(source.value)], "shape=plaintext")
        else:
            name = self.expr(source)
        self.edges.append(f"{name} -> {target}" + f" [{style}]" * bool(style))

    def expr(self, root: Expr) -> str:
        """Constants are written into the labels of their users."""
        for node in postorder((root,), self.names):
            if isinstance(node, Var):
                shape = "cylinder" if node.type is MEMORY else "box"
                self.names[node] = self.node([node.name], f"shape={shape}, style=bold", home=self.clusters[0])
            elif not node.is_constant:
                homes = (self.homes.get(each, self.clusters[0]) for each in node.variables)
                home = max(homes, key=lambda each: each.depth, default=self.clusters[0])
                inputs = [each for each in node.operands if not each.is_constant]
                # Where the order of the operands matters, letters tell them apart.
                is_ordered = len(inputs) > 1 and not node.op.commutes
                marks = {each: chr(ord("a") + k % 26) if is_ordered else "·" for k, each in enumerate(inputs)}
                self.names[node] = name = self.node([_label(node, marks)], "shape=ellipse", home=home)
                for each in inputs:
                    self.edge(each, name, f"label={marks[each]}" * is_ordered)
        return self.names[root]

    def define(self, variable: Var, name: str) -> str:
        self.names[variable], self.homes[variable] = name, self.clusters[-1]
        return name

    @contextmanager
    def cluster(self, *label: str) -> Iterator[None]:
        self.clusters.append(inner := _Cluster(len(self.clusters), [f"label={_quoted(*label)}", "style=rounded"]))
        yield
        self.clusters.pop()
        lines = [f"subgraph cluster_{next(self.numbers)} {{", *(f"  {line}" for line in inner.lines), "}"]
        self.clusters[-1].lines.extend(lines)

    def access(self, access: Load | Store, sign: str, inputs: Sequence[Expr]) -> str:
        index = ", ".join(format_expression(each) for each in access.index)
        label = f"{getattr(memory_of(access.buffer), 'name', 'array')}[{index}]{sign}"
        name = self.node([label, f"line {access.at.line}"], f"shape=box, tooltip={_quoted(_source(access.at))}", inputs)
        for variable in sorted({x for each in access.index for x in each.variables}, key=lambda each: each.serial):
            self.edge(variable, name, "style=dotted")
        return name

    def block(self, block: Block) -> None:
        for statement in block.statements:
            match statement:
                case Allocate(memory=memory):
                    self.define(memory, self.node([memory.name, f"line {statement.at.line}"], "shape=cylinder"))
                case Load():
                    self.define(statement.result, self.access(statement, "", [memory_of(statement.buffer)]))
                case Store(combine=combine):
                    sign = f" {INFIX.get(combine, combine) if combine else ''}="
                    name = self.access(statement, sign, [statement.value])
                    self.edges.append(f"{name} -> {self.expr(memory_of(statement.buffer))}")
                case Call():
                    inputs = [each for each in statement.arguments if not each.is_constant]
                    name = self.node([f"call {statement.target.name}", _source(statement.at)], "shape=box", inputs)
                    for result in statement.results:
                        self.define(result, name)
                case Branch():
                    self.branch(statement)
                case Loop():
                    self.loop(statement)

    def branch(self, branch: Branch) -> None:
        test = self.node(["try" if branch.condition is None else "if"], "shape=diamond", branch.operands)
        joins = [self.define(each, self.node([each.name], "shape=invtriangle")) for each in branch.results]
        for title, block in zip(("then", "otherwise"), branch.blocks, strict=True):
            if block != Block():
                with self.cluster(title, _source(branch.at)):
                    self.edges.append(f"{test} -> {self.node([title], 'shape=plaintext')} [style=dotted]")
                    self.block(block)
                    for value, join in zip(block.yields, joins, strict=True):
                        self.edge(value, join, f"label={title}")

    def loop(self, loop: Loop) -> None:
        limit = "" if loop.is_unbounded else f" < {format_expression(loop.count)}"
        heading = f"{'each' if loop.independent else 'for'} {loop.counter.name}{limit}"
        places = dict.fromkeys(map(_source, (loop.at, *loop.fused)))
        with self.cluster(heading, *places):
            self.define(loop.counter, self.node([loop.counter.name], "shape=plaintext"))
            for carry in loop.carries:
                self.define(
                    carry.variable, self.node([carry.variable.name], "shape=box, style=rounded", [carry.initial])
                )
            self.block(loop.body)
            for carry, following in zip(loop.carries, loop.body.yields, strict=True):
                self.edge(following, self.names[carry.variable], "style=dashed, constraint=false")
            if loop.proceed is not TRUE:
                self.node(["go on?"], "shape=diamond", [loop.proceed])
        for carry in loop.carries:
            self.define(carry.result, self.names[carry.variable])


def _label(node: Expr, marks: dict[Expr, str]) -> str:
    operands = [marks.get(each) or repr(each.value) for each in node.operands]
    if node.op is ops.SUM:
        weights, offset = node.value
        return " + ".join([*(f"{c} * {x}" for c, x in zip(weights, operands, strict=True)), str(offset)])
    if node.op in INFIX:
        return INFIX[node.op] if set(operands) == {"·"} else f" {INFIX[node.op]} ".join(operands)
    name = node.type.name if node.op in (ops.CAST, ops.EXACT_CAST) else node.op.name
    operands += [str(node.value)] * (node.value is not None)
    return name if operands == ["·"] else f"{name}({', '.join(operands)})"
