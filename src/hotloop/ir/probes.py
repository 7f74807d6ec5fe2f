"""Where instrumented code measures, and the words in which it leaves what it found."""

from enum import IntEnum
from typing import NamedTuple

from hotloop.ir.program import Statement


class Reading(IntEnum):
    """Each probe adds to one row of these. Before the rows is one word: the ticks to leave between two timed runs."""

    TICKS = 0
    # The runs of a timed statement, or the iterations of a counted loop.
    COUNT = 1
    # The ticks of its tasks, over all threads.
    TASK_TICKS = 2


class Probes(NamedTuple):
    """The row of each statement that is `timed`, of each loop whose `tasks` are, and of each that is `counted`."""

    timed: dict[Statement, int]
    tasks: dict[Statement, int]
    counted: dict[Statement, int]
