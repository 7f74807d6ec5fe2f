"""Finding out, while a kernel runs, whether threads speed up its brief loops.

That depends on how far apart the system has put the cores, and on where the code around the loops leaves their data. So
now and then a run of such loops is timed each way. The tasks are the same both ways, and so are the results.
"""

from enum import IntEnum

from hotloop.backends.llvm.abi import Probation
from hotloop.backends.llvm.text import LIKELY, Module
from hotloop.runtime.words import Routine


class _Phase(IntEnum):
    RESTING = 0
    TIMING = 1
    # The other way has its turn. First the data moves, and the workers wake.
    WARMING = 2
    CHALLENGING = 3


# In loops. The steps of most time loops divide the window.
_WINDOW, _MOVING, _WAKING = 48, 8, 96
_SHORTEST_REST, _LONGEST_REST = 512, 16384
# The other way must save one part in this many.
_MARGIN = 16


def define(module: Module) -> None:
    """goes_alone(probation*) counts a brief loop, and tells whether the caller is to run all of its tasks."""
    code = Routine(module, "goes_alone", 1)
    (state,) = code.parameters
    phase, alone = state[Probation.PHASE], state[Probation.ALONE]
    done = state[Probation.DONE] = state[Probation.DONE] + 1

    def begin(following: _Phase, *, turns: bool = False) -> None:
        state[Probation.PHASE], state[Probation.DONE], state[Probation.START] = following.value, 0, code.now()
        state[Probation.ALONE] = alone.equals(0) if turns else alone
        code.give(state[Probation.ALONE])

    with code.given(phase.equals(_Phase.RESTING.value), LIKELY):
        code.give_if(done < state[Probation.REST] + _WAKING, alone)
        begin(_Phase.TIMING)
    with code.given(phase.equals(_Phase.TIMING.value)):
        code.give_if(done < _WINDOW, alone)
        state[Probation.TIME] = code.now() - state[Probation.START]
        begin(_Phase.WARMING, turns=True)
    with code.given(phase.equals(_Phase.WARMING.value)):
        code.give_if(done < alone * (_MOVING - _WAKING) + _WAKING, alone)
        begin(_Phase.CHALLENGING)
    with code.given(code.now() - state[Probation.START] > state[Probation.TIME] // _MARGIN * (_MARGIN - 1)):
        state[Probation.REST] = (state[Probation.REST] * 4 + _SHORTEST_REST).at_most(_LONGEST_REST)
        begin(_Phase.RESTING, turns=True)
    code.give_if(done < _WINDOW, alone)
    # Chance may have decided, so the next trial comes soon.
    state[Probation.REST] = _SHORTEST_REST
    begin(_Phase.RESTING)
    code.end()
