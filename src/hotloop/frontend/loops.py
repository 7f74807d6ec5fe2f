"""Running a body over a series: as a run-time loop where that works, and unrolled where it does not."""

from collections.abc import Callable

from hotloop.frontend import control
from hotloop.frontend.builder import NeedsUnrolling, current
from hotloop.frontend.iteration import MOST_UNROLLED, Series, positions
from hotloop.frontend.values import Value, as_scalar, number
from hotloop.ir.expr import FALSE, TRUE, Expr

# Takes an item and the state; gives the next state, and whether to go on.
Step = Callable[[Value, Value], tuple[Value, Expr]]
_SHORT = 32


def run_over(series: Series, state: Value, step: Step, name: str = "i") -> Value:
    builder = current()
    if not series.static_only and not (series.count.is_constant and series.count.value <= 1):
        known, before = builder.known(series.count), builder.may_unroll
        builder.may_unroll = series.count.is_constant and series.count.value <= _SHORT
        try:
            return control.loop(series.count, state, lambda k, each: step(series.item(k), each), name)
        except NeedsUnrolling:
            if known is None or known > MOST_UNROLLED:
                raise
        finally:
            builder.may_unroll = before
    going = TRUE
    for position in positions(series):
        if going is FALSE:
            break

        def advance(state: Value = state, position: Expr = position) -> Value:
            following, proceed = step(series.item(position), state)
            return following, number(bool, proceed)

        state, flag = control.branch(going, advance, lambda state=state: (state, False))  # type: ignore[misc]
        going = as_scalar(flag).expr
    return state
