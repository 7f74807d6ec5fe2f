"""Which programs are searched in the background, and where a call's parameters hold their sizes and arrays."""

from hotloop.ir.expr import Expr
from hotloop.ir.interface import ArrayInput, Interface, ObjectInput
from hotloop.ir.program import Branch, Call, Load, Loop, Program, Store, walk
from hotloop.ir.schedule import sizes_of
from hotloop.ir.types import MEMORY
from hotloop.runtime.codes import Layout


def follows_from_sizes(program: Program) -> bool:
    """Whether the parameters alone give the counts of all loops and the addresses of all accesses.

    The cost model can then predict the program, and it does the same work on any data.
    """
    known = set(program.parameters)
    for statement in walk(program.body):
        if isinstance(statement, Call):
            return False
        if isinstance(statement, Branch):
            sources = (*statement.operands, *statement.then.yields, *statement.otherwise.yields)
            known.update(statement.results if all(each.variables <= known for each in sources) else ())
            continue
        if isinstance(statement, Loop):
            known.add(statement.counter)
            # The bounds that scheduling carries are made of sizes.
            known.update(x for each in statement.carries for x in (each.variable, each.result) if x.role == "bound")
            steering: tuple[Expr, ...] = statement.count, statement.proceed
        elif isinstance(statement, Load | Store):
            steering = statement.buffer, *statement.index
        else:
            steering = statement.operands if statement.defines else ()
        if any(x.type is not MEMORY for each in steering for x in each.variables - known):
            return False
    return True


def layout_of(program: Program, interface: Interface) -> Layout | None:
    """Return nothing for a program that is not searched."""
    if any(isinstance(each, ObjectInput) for each in interface.steps) or not follows_from_sizes(program):
        return None
    places = {variable: position for position, variable in enumerate(program.parameters)}
    arrays = [
        (places[x.memory], x.dtype.str, [places[n] for n in x.shape], [places[n] for n in x.strides])
        for x in interface.steps
        if isinstance(x, ArrayInput)
    ]
    sizes = sizes_of(program)
    return [(places[x], x.type.size, x in sizes) for x in program.parameters if x.type.is_integer], arrays
