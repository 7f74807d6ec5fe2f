"""A traced call, as the text that code is generated from and cached under.

Tracing runs on a warm start too. It is cheap, and the program that it gives holds all that the code
depends on, so no key can be stale. It also finds this process's own objects for the code to refer to.
"""

from typing import Any, NamedTuple

from hotloop.frontend.trace import trace
from hotloop.ir import serialize
from hotloop.ir.expr import evaluate
from hotloop.ir.interface import Guard, Interface
from hotloop.ir.serialize import Table
from hotloop.options import Options
from hotloop.runtime.locks import compiling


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

    def anchors(self) -> tuple[int, ...]:
        """Return the identities that the guards test. Calls of one code with the same anchors share a variant."""
        guards = [each for each in self.interface.steps if isinstance(each, Guard)]
        things = [each.expected for each in guards if each.test in ("is", "type", "satisfies")]
        for step in self.interface.steps:
            source = step.source
            while source.parent:
                source = source.parent
            things += [source.key] * (source.step == "constant")
        return tuple(map(id, things))


def trace_call(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], options: Options) -> Traced:
    with compiling():
        program, interface = trace(function, arguments, keywords, options)
        table = Table()
        return Traced(program.name, serialize.dump((program, interface), table, extend=True), table, interface)
