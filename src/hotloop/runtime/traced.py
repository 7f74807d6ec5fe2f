"""A traced call, as the text that code is generated from and cached under.

The program holds all that the code depends on, so a key made from it cannot be stale. Tracing also
finds this process's own objects for the code to refer to.
"""

from typing import Any, NamedTuple

from hotloop.diagnostics import tracing
from hotloop.errors import CompileError, after_conversion
from hotloop.frontend.trace import trace
from hotloop.ir import serialize
from hotloop.ir.expr import evaluate
from hotloop.ir.interface import Interface
from hotloop.ir.serialize import Table
from hotloop.options import Options
from hotloop.runtime.locks import compiling
from hotloop.transforms.caller import Transformer


class Traced(NamedTuple):
    name: str
    # The program and its interface.
    text: str
    table: Table
    interface: Interface

    def satisfies(self, guards: str) -> bool:
        """Whether the call has the facts that were assumed when some code for this program was optimized."""
        table = Table(examples=self.table.examples)
        conditions, values = serialize.load(guards, table), table.values()
        return all(evaluate(each, values) for each in conditions)


def trace_call(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], options: Options) -> Traced:
    with compiling():
        try:
            program, interface = trace(function, arguments, keywords, options, Transformer)
        except CompileError as error:
            # The compiler's own frames would bury the user's line.
            remedy = after_conversion((*arguments, *keywords.values()), error.remedy)
            raise CompileError(error.problem, remedy, error.at) from (error if tracing() else None)
        table = Table()
        return Traced(program.name, serialize.dump((program, interface), table, extend=True), table, interface)
