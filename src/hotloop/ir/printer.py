"""Programs as text."""

from collections import Counter
from collections.abc import Iterable

from hotloop.ir import ops
from hotloop.ir.expr import TRUE, Expr, Var, postorder, terms_of
from hotloop.ir.program import (
    Allocate,
    Block,
    Branch,
    Call,
    Check,
    Load,
    Loop,
    Prefetch,
    Program,
    Statement,
    Store,
    expressions_in,
    memory_of,
)

INFIX = {
    ops.ADD: "+", ops.SUBTRACT: "-", ops.MULTIPLY: "*", ops.DIVIDE: "/", ops.FLOOR_DIVIDE: "//",
    ops.REMAINDER: "%", ops.AND: "&", ops.OR: "|", ops.XOR: "^", ops.LESS: "<", ops.LESS_EQUAL: "<=",
    ops.EQUAL: "==", ops.NOT_EQUAL: "!=",
}  # fmt: skip
_LONGEST_INLINE = 60


def format_program(program: Program) -> str:
    printer = _Printer(program.body)
    parameters = ", ".join(f"{printer.name(each)}: {each.type}" for each in program.parameters)
    printer.lines.append(f"program {program.name}({parameters}):")
    printer.block(program.body, "return")
    return "\n".join([*printer.lines, *(format_program(each.program) for each in program.routines)])


def format_expression(expr: Expr) -> str:
    printer = _Printer(Block((), (expr,)))
    text = printer.expr(expr)
    return "; ".join([*printer.lines, text])


class _Printer:
    def __init__(self, body: Block) -> None:
        roots = list(expressions_in(body))
        self.uses = Counter(roots) + Counter(x for node in postorder(roots) for x in node.operands)
        self.texts: dict[Expr, str] = {}
        self.names: dict[Var, str] = {}
        self.taken: Counter[str] = Counter()
        self.lines: list[str] = []
        self.depth = 0

    def unique(self, stem: str) -> str:
        self.taken[stem] += 1
        return stem if self.taken[stem] == 1 else f"{stem}.{self.taken[stem]}"

    def name(self, variable: Var) -> str:
        if variable not in self.names:
            self.names[variable] = self.unique(variable.name)
        return self.names[variable]

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    def expr(self, root: Expr) -> str:
        for node in postorder((root,), self.texts):
            text = self.spell(node, [self.texts[operand] for operand in node.operands])
            shared = self.uses[node] > 1 and node.op not in (ops.SUM, ops.BUFFER)
            if node.operands and (shared or len(text) > _LONGEST_INLINE):
                name = self.unique("t")
                self.line(f"{name} = {text}")
                text = name
            self.texts[node] = text
        return self.texts[root]

    def exprs(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(map(self.expr, exprs))

    def spell(self, node: Expr, operands: list[str]) -> str:
        if isinstance(node, Var):
            return self.name(node)
        if node.is_constant:
            return repr(node.value)
        if node.op is ops.SUM:
            terms, offset = terms_of(node)
            parts = [x if c == 1 else f"{c}*{x}" for x, c in zip(operands, terms.values(), strict=True)]
            return "(" + " + ".join(parts + [str(offset)] * bool(offset)).replace("+ -", "- ") + ")"
        if node.op in INFIX:
            return "(" + f" {INFIX[node.op]} ".join(operands) + ")"
        name = node.type.name if node.op in (ops.CAST, ops.EXACT_CAST) else node.op.name
        return f"{name}({', '.join(operands + [str(node.value)] * (node.op is ops.FIXED_POWER))})"

    def element(self, access: Load | Store | Prefetch) -> str:
        return f"{self.expr(memory_of(access.buffer))}[{self.exprs(access.index)}]"

    def block(self, block: Block, keyword: str = "yield", proceed: Expr = TRUE) -> None:
        outer = dict(self.texts)
        self.depth += 1
        for statement in block.statements:
            self.statement(statement)
        if block.yields:
            self.line(f"{keyword} {self.exprs(block.yields)}")
        if proceed is not TRUE:
            self.line(f"stop unless {self.expr(proceed)}")
        self.depth -= 1
        self.texts = outer

    def statement(self, statement: Statement) -> None:
        target = f"{', '.join(map(self.name, statement.defines))} = " if statement.defines else ""
        match statement:
            case Allocate():
                self.line(f"{target}allocate {statement.buffer.type}[{self.exprs(statement.operands)}]")
            case Load():
                self.line(target + self.element(statement))
            case Store(value=value, combine=combine):
                self.line(
                    f"{self.element(statement)} {INFIX.get(combine, combine) if combine else ''}= {self.expr(value)}"
                )
            case Prefetch():
                self.line(f"prefetch {self.element(statement)}")
            case Check(condition=condition, failure=failure):
                self.line(f"check {self.expr(condition)} else {failure.kind.__name__ if failure else 'rerun'}")
            case Call():
                self.line(f"{target}call {statement.target.name}({self.exprs(statement.arguments)})")
            case Branch(condition=condition):
                self.line(target + ("attempt:" if condition is None else f"if {self.expr(condition)}:"))
                self.block(statement.then)
                if statement.otherwise != Block():
                    self.line("else:")
                    self.block(statement.otherwise)
            case Loop():
                carries = "".join(
                    f", {self.name(carry.variable)} {f'by {carry.combine} ' * bool(carry.combine)}"
                    f"from {self.expr(carry.initial)}"
                    for carry in statement.carries
                )
                keyword = "parallel" if statement.parallel else "each" if statement.independent else "for"
                lanes = f" on {statement.vectors} x {statement.lanes} lanes" * (statement.lanes > 1)
                self.line(
                    f"{target}{keyword} {self.name(statement.counter)} < {self.expr(statement.count)}{carries}{lanes}:"
                    f"  # line {statement.at.line}"
                )
                self.block(statement.body, proceed=statement.proceed)
